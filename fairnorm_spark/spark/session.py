"""The Spark session: the caller's or the platform's, or else a local one sized to the machine."""

from __future__ import annotations

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from fairnorm_spark.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_log = logging.getLogger(__name__)
# Set by Spark Connect's users and by Databricks.
_PLATFORMS = ("SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION")
# The Java versions that Spark's documentation lists, from each release on.
_JAVAS = {(4, 2): (17, 21, 25), (4, 0): (17, 21), (0, 0): (8, 11, 17)}
_JAVA_HINT = "Install Java 17, which every supported Spark runs on, or set JAVA_HOME to it."


def get_spark(settings: Mapping[str, Any] | None = None) -> SparkSession:
    """Return the active or the platform's Spark session, or else start a local one.

    `settings`, without their `spark.` prefix, apply only to a new local one.
    """
    from pyspark.sql import SparkSession

    if "SPARK_REMOTE" in os.environ:
        _check_connect_client()
    if active := SparkSession.getActiveSession():
        return active
    if any(name in os.environ for name in _PLATFORMS):
        return SparkSession.builder.getOrCreate()
    _log.info("starting Spark")
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _submitted_session()
    return _local_session(settings or {})


def _check_connect_client() -> None:
    """Stop if the packages that Spark Connect needs, which a plain pyspark lacks, are not installed."""
    try:
        import_module("grpc")  # first, since under `python -c` pyspark would exit with 0 for want of it
        import_module("pyspark.sql.connect.session")
    except ImportError as error:
        raise InputError(
            f"SPARK_REMOTE is set, and Spark Connect lacks a package: {error}\n"
            "Install the extra `connect`, as in: pip install 'fairnorm-spark[connect]'."
        ) from None


def _submitted_session() -> SparkSession:
    """Return the Spark session of a job that spark-submit started, with that job's settings kept."""
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    SparkContext._ensure_initialized()  # until then, SparkConf does not see spark-submit's settings
    conf = SparkConf().setIfMissing("spark.log.level", "ERROR").setIfMissing("spark.app.name", "fairnorm")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _local_session(settings: Mapping[str, Any]) -> SparkSession:
    """Start Spark on this machine, with the user's settings over fairnorm's."""
    from pyspark.sql import SparkSession

    _check_java()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    if os.environ.get("LC_ALL", os.environ.get("LANG", "C")) in ("", "C", "POSIX"):
        os.environ["LC_ALL"] = "C.UTF-8"  # else Java cannot name files in other scripts
    with tempfile.TemporaryFile() as log, _stderr_to(log), _private_umask():
        try:
            return SparkSession.builder.config(map=_session_settings(settings)).getOrCreate()
        except Exception as error:
            log.seek(0)
            end_of_log = log.read()[-1500:].decode(errors="replace")
            raise RuntimeError(f"Spark did not start: {end_of_log or error}") from error


def _session_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the settings of a session that fairnorm starts: the user's, over those for this machine."""
    given = {f"spark.{key}": str(value) for key, value in _dotted(settings)}
    defaults = _local_settings()
    # Other executors may get this package only once their workers run, too late to start them from it.
    is_local = re.fullmatch(r"local(\[.*)?", given.get("spark.master", "local"))
    if is_local and "spark.executorEnv.PYTHONPATH" not in given:
        defaults["spark.python.daemon.module"] = "fairnorm_spark.spark.daemon"
    return defaults | given


def _local_settings() -> dict[str, Any]:
    """Return the settings of a local Spark session, sized to this machine's cores and memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    gigabytes = psutil.virtual_memory().total >> 30
    # Each core's Python worker may take 1 GB, beside the heap.
    heap = min(max(gigabytes // 4, 1), 16)
    cores = max(min(cores, gigabytes - heap), 1)
    # Java refuses to start with two collectors.
    has_collector = re.search(r"Use\w+GC", os.environ.get("JAVA_TOOL_OPTIONS", ""))
    collector = "" if has_collector else "-XX:+UseParallelGC"
    # Java's optimizing compiler would take a core from the workers, for code that runs only at the start.
    thresholds = {"Invocation": 200_000, "MinInvocation": 20_000, "Compile": 500_000, "BackEdge": 1_000_000}
    compiler = " ".join(f"-XX:Tier4{name}Threshold={count}" for name, count in thresholds.items())
    return {
        "spark.app.name": "fairnorm",
        "spark.master": f"local[{cores}]",
        "spark.driver.memory": f"{heap}g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"{collector} {compiler} -XX:-UsePerfData",
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[2]),
        "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
        # Workers then keep the memory that they free, and do not fault in new pages for every array.
        "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(1 << 28),
        "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": str(2 * cores),
        "spark.shuffle.compress": "false",  # vectors do not compress, and nothing crosses a network
        # Under any lower limit, Spark 4 measures the batch again after each row.
        "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "4096",
        # ICU takes seconds to build its tables, and only ASCII words are ever put in lower case.
        "spark.sql.icu.caseMappings.enabled": "false",
        "spark.sql.catalogImplementation": "in-memory",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }


def _dotted(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Flatten nested settings into keys such as `driver.memory`, without a leading `spark.`."""
    for key, value in settings.items():
        key = key.removeprefix("spark.")
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", item) for inner, item in _dotted(value))
        else:
            yield key, value


def _check_java() -> None:
    """Stop unless there is a Java that the installed Spark supports."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if not java:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(f"Spark needs Java, and there is none {where}. {_JAVA_HINT}")
    from pyspark import __version__

    release = tuple(map(int, __version__.split(".")[:2]))
    supported = next(javas for since, javas in _JAVAS.items() if release >= since)
    # Java 8 calls itself 1.8, and macOS has a `java` that only says that there is none.
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if not version or int(version[1]) not in supported:
        problem = f"is Java {version[1]}" if version else "does not run"
        needed = " or ".join(map(str, supported))
        raise InputError(f"Spark {__version__} needs Java {needed}, and {java} {problem}. {_JAVA_HINT}")


@contextmanager
def _private_umask() -> Iterator[None]:
    """Make new files private for a while. A JVM that starts meanwhile keeps that umask.

    Its shuffle and spill files hold embeddings, and are then private wherever Spark puts them. Tables that it
    writes keep the usual modes, which Hadoop sets itself.
    """
    previous = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous)


@contextmanager
def _stderr_to(log: IO[bytes]) -> Iterator[None]:
    """Send standard error to a file for a while. A JVM that starts meanwhile keeps logging there."""
    sys.stderr.flush()
    terminal = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
