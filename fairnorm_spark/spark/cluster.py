"""Map-reduce on Spark: tasks send values under keys, and executors merge each key's values.

Only what Spark 3.5 and Spark Connect both have is used, and no session setting is changed.
"""

from __future__ import annotations

import math
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.pairs.chunks import PairChunk, PairSource
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.progress import reporting
from fairnorm_spark.spark import tasks
from fairnorm_spark.spark.parquet import ParquetColumns, in_tables, read_parquet
from fairnorm_spark.spark.tasks import Batches, Keyed, Merge
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.files import Location

TASK_SECONDS = 4.0
TASKS_PER_SLOT = 32
_STEADY_SLOTS = 8  # what a plan assumes, if it must be the same on every cluster
_ONE_TASK_SECONDS = 0.5  # less work does not repay a shuffle
_FAN_IN = 64  # tasks whose states one executor adds up
NEEDS_SCRATCH = "On a cluster, set `out` or `scratch` to a folder that the driver and all executors reach."


@dataclass(frozen=True)
class Rows:
    """Some columns of a table, and the function that turns a batch of its rows into values with keys."""

    columns: DataFrame | ParquetColumns
    send: Callable[[pa.Table], Keyed]


@dataclass
class UnsavedShards(Shards):
    """Shards that each pass makes again from their table, because there is no scratch folder."""

    rows: Rows
    chunks: Callable[[int, Iterator[Any]], Iterable[PairChunk]]  # from the values of one key


@dataclass(frozen=True)
class Cluster(Runner):
    spark: SparkSession
    scratch: Location | None

    def _setting(self, key: str) -> str:
        try:
            return self.spark.conf.get(key) or ""
        except PySparkException:  # not set, or hidden on serverless compute
            return ""

    @cached_property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"local(\[.*)?", self._setting("spark.master")))

    @cached_property
    def slots(self) -> int:
        """Estimate how many tasks run at once. Connect cannot say, so the shuffle width stands in."""
        if self.is_local:
            threads = re.search(r"\d+", self._setting("spark.master"))
            return int(threads[0]) if threads else os.cpu_count() or 1
        width = self._setting("spark.sql.shuffle.partitions")
        return int(width) if width.isdigit() else 200

    def folder(self, name: str) -> Location:
        if not self.scratch:
            raise InputError(NEEDS_SCRATCH)
        folder = self.scratch / f"{name}-{uuid.uuid4().hex[:12]}"
        folder.make_folder()
        return folder

    def task_count(self, seconds: float, *, steady: bool = False) -> int:
        """Choose the number of tasks for this much work: a few seconds each, in whole rounds."""
        slots = _STEADY_SLOTS if steady else self.slots
        rounds = min(math.ceil(seconds / (slots * TASK_SECONDS)), TASKS_PER_SLOT)
        return max(min(slots * rounds, math.ceil(seconds / _ONE_TASK_SECONDS)), 1)

    def plan(self, seconds: Floats, *, steady: bool = False) -> list[Ints]:
        """Cut numbered pieces of work into tasks of even length. Those that take no time are left out."""
        pieces = np.flatnonzero(seconds)
        middles = (np.cumsum(seconds) - seconds / 2)[pieces] / seconds.sum()
        task = np.floor(middles * self.task_count(seconds.sum(), steady=steady))
        return np.split(pieces, np.flatnonzero(np.diff(task)) + 1)

    def run_by_key(self, work: Pass[Any, Any], source: Any) -> dict[int, Any]:
        def finish(key: int, parts: Iterator[Any]) -> Any:
            return work.finish(key, total(parts))

        if not isinstance(source, UnsavedShards):
            job = _Job(
                self,
                work.seconds(source),
                "pairs" if isinstance(source, PairSource) else "samples",
                work.steady,
            )
            return job.run(lambda numbers: work.scan_all(map(source.chunk, numbers)), finish, adds=True)

        job, chunks, count = (
            _Job(self, _seconds([source.rows]), "rows"),
            source.chunks,
            max(len(source.saved), 1),
        )
        dealt = _shuffled(job.sent(*_senders([source.rows])), count, F.col("key"))
        states = job.step(
            dealt, lambda rows: work.scan_all(c for own in tasks.by_key(rows) for c in chunks(*own))
        )
        return job.collect(job.merged(states, count, finish, min(count, self.slots), adds=True))

    def deal(self, inputs: Sequence[Rows], merge: Merge, keys: int, seconds: float) -> dict[int, Any]:
        """Send tables' rows by key, and return what `merge` makes of each of about so many keys.

        `seconds` estimates all the merges.
        """
        work, frames = _senders(inputs)
        width = min(keys, self.task_count(seconds)) if self.scratch else keys
        return _Job(self, _seconds(inputs), "rows").run(work, merge, frames=frames, width=width)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply a function to items that each take about a second."""
        job = _Job(self, np.ones(len(items)), "parts")
        found = job.collect(job.sent(lambda numbers: ((n, function(items[n])) for n in numbers), []))
        return list(found.values())

    def frame(self, work: Callable[[Sequence[int]], Batches], seconds: Floats, schema: str) -> DataFrame:
        """Return the rows that some numbered pieces of work produce, as a lazy DataFrame."""
        plan = self.plan(seconds)

        def produce(batches: Batches) -> Iterator[pa.RecordBatch]:
            return (rows for task in tasks.numbers(batches) for rows in work(plan[task].tolist()))

        return self.spark.range(0, len(plan), 1, len(plan)).mapInArrow(produce, schema)

    def materialize(self, frame: DataFrame, name: str) -> DataFrame:
        """Compute a frame once. Serverless Spark refuses `cache`, so this goes through scratch."""
        rows = self.folder(name) / "rows"
        frame.write.parquet(rows.spark_path)
        return read_parquet(self.spark, rows, frame.schema)


Work = Callable[[Sequence[int]], Keyed]
Frames = Sequence[tuple[DataFrame, Callable[[Batches], Keyed]]]


class _Job:
    """One Spark action over numbered pieces of work, and over the partitions of any frames."""

    def __init__(self, cluster: Cluster, seconds: Floats, unit: str, steady: bool = False) -> None:
        self._cluster, self._seconds, self._unit = cluster, seconds, unit
        self._plan = cluster.plan(seconds, steady=steady) if seconds.any() else []
        self._folder = cluster.scratch and cluster.folder("sent")
        is_long = cluster.scratch and seconds.sum() > 2 * TASK_SECONDS * cluster.slots
        self._done = cluster.folder("done") if is_long else None

    def run(
        self, work: Work, merge: Merge, *, frames: Frames = (), width: int = 0, adds: bool = False
    ) -> dict[int, Any]:
        """Merge what the work sends, in `width` tasks. If it `adds`, sums of its parts are merged."""
        if not (frames or self._plan):
            return {}
        if not frames and self._seconds.sum() <= _ONE_TASK_SECONDS and width <= 1:
            return self.collect(self.sent(partial(tasks.merged_at_once, work, merge), []))  # type: ignore[arg-type]
        width = width or min(self._cluster.task_count(self._seconds.sum()), self._cluster.slots)
        return self.collect(self.merged(self.sent(work, frames), len(self._plan), merge, width, adds))

    def step(
        self, frame: DataFrame, work: Callable[[Batches], Keyed], done: Location | None = None
    ) -> DataFrame:
        return frame.mapInArrow(partial(tasks.run_task, work, self._folder, done), tasks.SENT)

    def sent(self, work: Work, frames: Frames) -> DataFrame:
        plan, steps = self._plan, [self.step(frame, send) for frame, send in frames]
        if plan:
            numbers = self._cluster.spark.range(0, len(plan), 1, len(plan))
            own = self.step(numbers, lambda rows: work(plan[next(tasks.numbers(rows))].tolist()), self._done)
            steps.insert(0, own)
        for step in steps[1:]:
            steps[0] = steps[0].union(step)
        return steps[0]

    def merged(self, sent: DataFrame, senders: int, merge: Merge, width: int, adds: bool) -> DataFrame:
        if adds and senders > 2 * _FAN_IN:
            # A tree, so that no task adds up thousands of states.
            branches = _shuffled(
                sent, math.ceil(senders / _FAN_IN), F.expr(f"(position >> 32) div {_FAN_IN}")
            )
            sent = self.step(branches, partial(tasks.merged, lambda _, parts: total(parts)))
        return self.step(_shuffled(sent, width, F.col("key")), partial(tasks.merged, merge))

    def collect(self, sent: DataFrame) -> dict[int, Any]:
        shares = [self._seconds[task].sum() / self._seconds.sum() for task in self._plan]

        def share_done() -> float:
            names = [file.name for file in self._done.children()] if self._done else []
            return float(sum(shares[int(name)] for name in names if name.isdigit()))

        with reporting(share_done, self._unit) if self._done else nullcontext():
            rows = sorted(sent.collect(), key=lambda row: (row.key, row.position))
        try:
            found = {row.key: tasks.received(row.key, row.saved, bytes(row.value)) for row in rows}
        except InputError as error:
            raise InputError(str(error)) from None
        if self._folder:
            with suppress(OSError):  # a late attempt may still be writing; all of scratch goes at the end
                self._folder.delete()
        return found


def _shuffled(sent: DataFrame, width: int, route: Column) -> DataFrame:
    """Bring the rows of each route to one of `width` tasks, sorted by key."""
    if hasattr(type(sent), "repartitionById") and sent.sparkSession.version >= "4.1":
        sent = sent.repartitionById(width, F.pmod(route, F.lit(width)).cast("int"))
    else:  # a hash is uneven, which more and smaller tasks make up for
        sent = sent.repartition(2 * width - 1, route)
    return sent.sortWithinPartitions("key", "position")


def _seconds(inputs: Sequence[Rows]) -> Floats:
    files = [rows.columns.seconds() for rows in inputs if isinstance(rows.columns, ParquetColumns)]
    return np.concatenate([np.empty(0), *files])


def _senders(inputs: Sequence[Rows]) -> tuple[Work, Frames]:
    """Return the work that sends the numbered row groups of Parquet inputs, and that of each frame."""
    files = [rows for rows in inputs if isinstance(rows.columns, ParquetColumns)]

    def sender(send: Callable[[pa.Table], Keyed]) -> Callable[[Batches], Keyed]:
        return lambda batches: (keyed for table in in_tables(batches) for keyed in send(table))

    def work(numbers: Sequence[int]) -> Keyed:
        for rows in files:
            assert isinstance(rows.columns, ParquetColumns)
            count = len(rows.columns.row_groups)
            yield from sender(rows.send)(rows.columns.read([n for n in numbers if 0 <= n < count]))
            numbers = [number - count for number in numbers]

    frames = [
        (rows.columns, sender(rows.send)) for rows in inputs if not isinstance(rows.columns, ParquetColumns)
    ]
    return work, frames
