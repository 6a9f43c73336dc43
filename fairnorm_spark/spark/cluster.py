"""The cluster as fairnorm uses it: plan work into tasks, and run passes and other jobs on them.

Only what Spark 3.5 and Spark Connect both have is used, and no session setting is changed.
"""

from __future__ import annotations

import math
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.parquet import footers
from fairnorm_spark.pairs.chunks import PairChunk, PairSource
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.spark.jobs import Job, Rows, Work, shuffled
from fairnorm_spark.spark.parquet import RowGroups, frame_writer, read_parquet
from fairnorm_spark.spark.tasks import Batches, Keyed, Merge, by_key, merged_at_once, numbers
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.files import Location

TASK_SECONDS = 4.0  # how long a task should take, on average
TASKS_PER_SLOT = 32  # at most; a slot is a core that runs one task at a time
_STEADY_SLOTS = 8  # what a plan assumes, if it must be the same on every cluster
_ONE_TASK_SECONDS = 0.5  # less work does not repay a shuffle
NEEDS_SCRATCH = "On a cluster, set `out` or `scratch` to a folder that the driver and all executors reach."


def _local_threads(master: str) -> int:
    """Count the threads of `local`, `local[K]` or `local[K, F]`. K may be `*`, and F counts retries."""
    threads = re.match(r"local\[\s*(\d+|\*)", master)
    if not threads:
        return 1
    if threads[1] == "*":
        return os.cpu_count() or 1
    return int(threads[1])


@dataclass
class UnsavedShards(Shards):
    """Shards that each pass makes again from their table, because there is no scratch folder."""

    rows: Rows
    chunks: Callable[
        [int, Iterator[Any]], Iterable[PairChunk]
    ]  # makes a shard's chunks from its key and values


@dataclass(frozen=True)
class Cluster(Runner):
    """The `Runner` that runs passes and other map-reduce jobs on Spark, split into tasks of a few seconds.

    It holds the Spark session, and the run's scratch folder if there is one.
    """

    spark: SparkSession
    scratch: Location | None

    def _setting(self, key: str) -> str:
        """Return the value of a Spark setting, or "" if it is not set or cannot be read."""
        try:
            return self.spark.conf.get(key) or ""
        except PySparkException:  # not set, or hidden on serverless compute
            return ""

    @cached_property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"local(\[.*)?", self._setting("spark.master")))

    @cached_property
    def slots(self) -> int:
        """Estimate how many Spark tasks run at once: the local threads, or else the shuffle partitions.

        Spark Connect cannot report a cluster's cores, so `spark.sql.shuffle.partitions` stands in.
        """
        if self.is_local:
            return _local_threads(self._setting("spark.master"))
        width = self._setting("spark.sql.shuffle.partitions")
        return int(width) if width.isdigit() else 200

    def folder(self, name: str) -> Location:
        """Create a new folder in scratch, whose name begins with `name`."""
        if not self.scratch:
            raise InputError(NEEDS_SCRATCH)
        folder = self.scratch / f"{name}-{uuid.uuid4().hex[:12]}"
        folder.make_folder()
        return folder

    def task_count(self, seconds: float, *, steady: bool = False) -> int:
        """Choose how many tasks should share `seconds` of work, so that each takes a few seconds.

        Unless the work is small, each core gets the same number of tasks. A `steady` count is the same on
        every cluster.
        """
        slots = _STEADY_SLOTS if steady else self.slots
        rounds = min(math.ceil(seconds / (slots * TASK_SECONDS)), TASKS_PER_SLOT)
        return max(min(slots * rounds, math.ceil(seconds / _ONE_TASK_SECONDS)), 1)

    def plan(self, seconds: Floats, *, steady: bool = False) -> list[Ints]:
        """Group consecutive pieces of work into tasks, and return each task's piece numbers.

        `seconds` estimates each piece's time. Pieces that take no time are left out. The tasks of one round,
        one for each core, are of even length. Later rounds are shorter, so that the cores finish together.
        """
        pieces = np.flatnonzero(seconds)
        count = self.task_count(seconds.sum(), steady=steady)
        rounds = np.arange(count) // (_STEADY_SLOTS if steady else self.slots)
        lengths = rounds[-1] + 1 - rounds
        # A piece goes to the task in whose share of the total time its middle falls.
        middles = (np.cumsum(seconds) - seconds / 2)[pieces] / seconds.sum()
        task = np.searchsorted(np.cumsum(lengths)[:-1] / lengths.sum(), middles, "right")
        return np.split(pieces, np.flatnonzero(np.diff(task)) + 1)

    def run_by_key(self, work: Pass[Any, Any], source: Any) -> dict[int, Any]:
        """Run a pass over all chunks of a source, and return `work.finish` of each key's summed states.

        A key is any integer by which the pass splits its state, such as a group's number.
        """

        def finish(key: int, states: Iterator[Any]) -> Any:
            return work.finish(key, total(states))

        def scan(chunk_numbers: Sequence[int]) -> Keyed:
            return work.scan_all(map(source.chunk, chunk_numbers))

        if isinstance(source, UnsavedShards):
            return self._run_on_unsaved(work, source, finish)
        unit = "pairs" if isinstance(source, PairSource) else "samples"
        scans = Work(on_pieces=scan, seconds=work.seconds(source), unit=unit)
        if scans.seconds.sum() <= _ONE_TASK_SECONDS:
            return self._in_one_task(scans, finish)
        job = self._job(scans, steady=work.steady)
        states = job.added(job.sent(), senders=len(job.plan))
        width = min(self.task_count(scans.seconds.sum()), self.slots)
        return job.collect(job.merged(states, finish, width))

    def _run_on_unsaved(self, work: Pass[Any, Any], source: UnsavedShards, finish: Merge) -> dict[int, Any]:
        """Run a pass with no scratch folder: rebuild the shards from their table and scan them, in one job.

        Return each key's state, as `finish` merges it.
        """
        make_chunks = source.chunks  # tasks must not refer to `source`, which holds a DataFrame

        def scan(batches: Batches) -> Keyed:
            chunks = (chunk for shard, values in by_key(batches) for chunk in make_chunks(shard, values))
            return work.scan_all(chunks)

        job = self._job(Work.sending([source.rows]))
        shard_count = max(len(source.saved), 1)
        shards = shuffled(job.sent(), width=shard_count, route=F.col("key"))
        states = job.added(job.step(shards, scan), senders=shard_count)
        return job.collect(job.merged(states, finish, width=min(shard_count, self.slots)))

    def deal(self, inputs: Sequence[Rows], merge: Merge, keys: int, seconds: float) -> dict[int, Any]:
        """Run a map-reduce over tables' rows, and return a dict of each key's merged value.

        Each input's `send` turns batches of rows into (key, value) pairs, and `merge` combines one key's
        values. `keys` estimates the number of keys, and `seconds` the time that all the merges take.
        """
        work = Work.sending(inputs)
        width = min(keys, self.task_count(seconds)) if self.scratch else keys
        if not work.frames and work.seconds.sum() <= _ONE_TASK_SECONDS and width <= 1:
            return self._in_one_task(work, merge)
        job = self._job(work)
        return job.collect(job.merged(job.sent(), merge, width=max(width, 1)))

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply `function` to each item on the executors, and return the results in the items' order.

        Tasks are sized as if each item took about a second.
        """

        def apply(item_numbers: Sequence[int]) -> Keyed:
            return ((number, function(items[number])) for number in item_numbers)

        job = self._job(Work(on_pieces=apply, seconds=np.ones(len(items)), unit="parts"))
        return list(job.collect(job.sent()).values())

    def _in_one_task(self, work: Work, merge: Merge) -> dict[int, Any]:
        """Do a small job's work and its merges in one Spark task, and return each key's value."""
        job = self._job(replace(work, on_pieces=partial(merged_at_once, work.on_pieces, merge)))
        return job.collect(job.sent()) if job.plan else {}

    def _job(self, work: Work, *, steady: bool = False) -> Job:
        """Plan the tasks for some work, and return it as a `Job` with the scratch folders that it needs."""
        plan = self.plan(work.seconds, steady=steady) if work.seconds.any() else []
        is_long = work.seconds.sum() > 2 * TASK_SECONDS * self.slots
        return Job(
            spark=self.spark,
            work=work,
            plan=plan,
            folder=self.folder("sent") if self.scratch else None,
            done=self.folder("done") if self.scratch and is_long else None,
        )

    def frame(self, work: Callable[[Sequence[int]], Batches], seconds: Floats, schema: str) -> DataFrame:
        """Build a lazy DataFrame of the Arrow batches that `work` yields on the executors.

        Each task calls `work` with the numbers of its pieces of work. `seconds` estimates each piece's time,
        to balance the tasks, and pieces with 0 are skipped.
        """
        plan = self.plan(seconds)

        def produce(batches: Batches) -> Iterator[pa.RecordBatch]:
            return (rows for task in numbers(batches) for rows in work(plan[task].tolist()))

        return self.spark.range(0, len(plan), numPartitions=len(plan)).mapInArrow(produce, schema)

    def materialize(self, frame: DataFrame, name: str) -> DataFrame:
        """Write a frame to scratch as Parquet and return it as read back, so that it is computed once.

        This stands in for `cache`, which serverless Spark refuses.
        """
        return self._write(frame, self.folder(name) / "rows")

    def write_rows(self, frame: DataFrame, name: str) -> tuple[DataFrame, RowGroups]:
        """Compute a frame into scratch. Return it as read from there, and the row groups that hold it.

        On Databricks a retried task leaves uncommitted parts in the folder, and only Spark knows to skip
        them. So Spark is asked which files it reads, and the folder is never listed.
        """
        folder = self.folder(name) / "rows"
        written = self._write(frame, folder)
        counts = written.groupBy("_metadata.file_name").count().collect()
        rows_by_file = {row["file_name"]: row["count"] for row in counts}
        row_groups: RowGroups = []
        for footer in footers([folder / file_name for file_name in sorted(rows_by_file)]):
            if sum(footer.sizes) != rows_by_file[footer.file.name]:
                raise RuntimeError(
                    f"Spark reads {rows_by_file[footer.file.name]:,} rows from {footer.file}, "
                    f"which holds {sum(footer.sizes):,}."
                )
            row_groups += [(footer.file, number, rows) for number, rows in enumerate(footer.sizes)]
        return written, row_groups

    def _write(self, frame: DataFrame, folder: Location) -> DataFrame:
        """Write a frame to a folder as Parquet, and return a frame that reads it back."""
        frame_writer(frame, folder).parquet(folder.spark_path)
        return read_parquet(self.spark, folder, frame.schema)
