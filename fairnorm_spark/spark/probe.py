"""Prove, in a run's first seconds, that the executors can import fairnorm and can read and write scratch."""

import re
from collections.abc import Iterator
from dataclasses import astuple

import pyarrow as pa
from pyspark.errors import PySparkException

from fairnorm_spark._version import __version__
from fairnorm_spark.errors import InputError
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.tasks import Batches
from fairnorm_spark.storage.files import Location

_MOST_TASKS = 16
_INSTALL = (
    "Install the driver's fairnorm and its dependencies on every executor: as a cluster library, or by "
    "--py-files and spark.pyspark.python, as docs/deploy.md shows."
)
_SHARE = "Set `scratch`, or `out`, to a folder that the driver and all executors reach."


def probe_executors(cluster: Cluster) -> None:
    count, version = min(cluster.slots, _MOST_TASKS), __version__
    folder = cluster.scratch and cluster.folder("probe")
    if folder:
        (folder / "driver").write_bytes(b"")
    place = folder and astuple(folder)

    # It must refer to nothing of the package's, or it could not even be unpacked where that is missing.
    def look(batches: Batches) -> Iterator[pa.RecordBatch]:
        from importlib import import_module

        for number in [number for batch in batches for number in batch.column(0).to_pylist()]:
            step = "import"
            try:
                if (theirs := import_module("fairnorm_spark").__version__) != version:
                    raise ImportError(f"they have version {theirs}, and the driver has {version}")
                import_module("fairnorm_spark.spark.sources")
                if place:
                    step, shared = "read", import_module("fairnorm_spark.storage.files").Location(*place)
                    (shared / "driver").read_bytes()
                    step = "write"
                    (shared / str(number)).write_bytes(b"")
            except Exception as error:
                yield pa.record_batch([[step], [str(error)]], ["step", "cause"])

    try:
        failures = (
            cluster.spark.range(0, count, 1, count).mapInArrow(look, "step string, cause string").collect()
        )
    except PySparkException as error:
        causes = re.findall(r"^\S*(?:Error|Exception): (.+)", str(error), re.MULTILINE) or [str(error)]
        raise InputError(f"The executors cannot run Python tasks: {causes[-1][:300]}\n{_INSTALL}") from None
    for step, cause in failures[:1]:
        if step == "import":
            raise InputError(f"The executors cannot import fairnorm_spark: {cause}.\n{_INSTALL}")
        raise InputError(
            f"The executors cannot {step} the scratch folder {_parent(cluster)}: {cause}\n{_SHARE}"
        )
    if folder and len(folder.children()) <= count:
        raise InputError(f"The driver does not see what executors write to {_parent(cluster)}.\n{_SHARE}")


def _parent(cluster: Cluster) -> Location | None:
    return cluster.scratch and cluster.scratch.parent
