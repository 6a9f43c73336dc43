"""Prove, in a run's first seconds, that the executors can import fairnorm and can read and write scratch."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException

from fairnorm_spark._version import __version__
from fairnorm_spark.errors import InputError
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.tasks import Batches

_MOST_TASKS = 16
_INSTALL = (
    "Install the driver's fairnorm and its dependencies on every executor: as a cluster library, or by "
    "--py-files and spark.pyspark.python, as docs/deploy.md shows."
)
_SHARE = "Set `scratch`, or `out`, to a folder that the driver and all executors reach."
_OPEN_TO_GROUP = "If the executors run as another user, set `scratch_mode: group`."
_JOIN_GROUP = (
    "With `scratch_mode: group`, the executors' user must be in the driver's primary group, or in the "
    "folder's group if that folder has the setgid bit (chmod g+s)."
)


def probe_executors(cluster: Cluster) -> None:
    """Check with a few tiny tasks that the executors can import fairnorm, and read and write scratch.

    If they cannot, raise an `InputError` that says what to set.
    """
    task_count = min(cluster.slots, _MOST_TASKS)
    folder = cluster.folder("probe") if cluster.scratch else None
    if folder:
        (folder / "driver").write_bytes(b"")
    probe = _probe_task(__version__, asdict(folder) if folder else None)
    try:
        task_numbers = cluster.spark.range(0, task_count, numPartitions=task_count)
        failures = task_numbers.mapInArrow(probe, "step string, cause string").collect()
    except Exception as error:
        # If Python cannot even be started, the error is Java's, and is no PySparkException.
        if not isinstance(error, PySparkException) and "Job aborted due to stage failure" not in str(error):
            raise
        raise InputError(f"The executors cannot run Python tasks: {_cause(error)}\n{_INSTALL}") from None
    if failures and failures[0].step == "import":
        raise InputError(f"The executors cannot import fairnorm_spark: {failures[0].cause}.\n{_INSTALL}")
    if not cluster.scratch or not folder:
        return
    parent = cluster.scratch.parent
    if failures:
        step, cause = failures[0]
        permissions = _JOIN_GROUP if folder.scratch_mode == "group" else _OPEN_TO_GROUP
        raise InputError(
            f"The executors cannot {step} the scratch folder {parent}: {cause}\n{_SHARE} {permissions}"
        )
    if len(folder.children()) <= task_count:
        raise InputError(f"The driver does not see what executors write to {parent}.\n{_SHARE}")


def _probe_task(
    driver_version: str, folder_fields: dict[str, Any] | None
) -> Callable[[Batches], Iterator[pa.RecordBatch]]:
    """Return the function that executors run. It yields a row for each failure, with its step and cause.

    It refers to nothing of this package's, or an executor that lacks the package could not even load it.
    """

    def probe(batches: Batches) -> Iterator[pa.RecordBatch]:
        from importlib import import_module

        for task in [number for batch in batches for number in batch.column(0).to_pylist()]:
            step = "import"
            try:
                version = import_module("fairnorm_spark").__version__
                if version != driver_version:
                    raise ImportError(f"they have version {version}, and the driver has {driver_version}")
                import_module("fairnorm_spark.spark.sources")
                if folder_fields:
                    step = "read"
                    folder = import_module("fairnorm_spark.storage.files").Location(**folder_fields)
                    (folder / "driver").read_bytes()
                    step = "write"
                    (folder / str(task)).write_bytes(b"")
            except Exception as error:
                yield pa.record_batch([[step], [str(error)]], names=["step", "cause"])

    return probe


def _cause(error: Exception) -> str:
    """Pick the line of a Java or Python stack trace that says what went wrong."""
    causes = re.findall(r"Cannot run program .+", str(error))
    causes = causes or re.findall(r"^\S*(?:Error|Exception): (.+)", str(error), re.MULTILINE)
    return str(causes[-1] if causes else error)[:300]
