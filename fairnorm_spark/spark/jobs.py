"""One map-reduce on Spark: tasks send values under keys, and executors merge each key's values."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.progress import reporting
from fairnorm_spark.spark import tasks
from fairnorm_spark.spark.parquet import ParquetColumns, in_tables
from fairnorm_spark.spark.tasks import Batches, Keyed, Merge
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.sums import total
from fairnorm_spark.storage.files import Location

_REPORTING_TASKS = 64  # at most so many, evenly spread, tell of their progress
_FAN_IN = 64  # tasks whose states one executor adds up


@dataclass(frozen=True)
class Rows:
    """One input of a map-reduce: a table's `columns`, and `send`, which maps rows to (key, value) pairs."""

    columns: DataFrame | ParquetColumns
    send: Callable[[pa.Table], Keyed]


@dataclass(frozen=True)
class Work:
    """The map step of a Spark job, as functions that yield (key, value) pairs.

    `on_pieces` does numbered pieces of work, such as chunks or row groups, whose times `seconds` estimates.
    Each of `frames` is a DataFrame with the function to run on its rows.
    """

    on_pieces: Callable[[Sequence[int]], Keyed]  # does the pieces that have these numbers
    seconds: Floats  # an estimate for each piece
    unit: str  # what a line of progress counts
    frames: Sequence[tuple[DataFrame, Callable[[Batches], Keyed]]] = ()

    @classmethod
    def sending(cls, inputs: Sequence[Rows]) -> "Work":
        """Build the `Work` that calls each table's `send` on its rows. A Parquet row group is one piece."""
        files = [(rows.columns, rows.send) for rows in inputs if isinstance(rows.columns, ParquetColumns)]
        frames = [
            (rows.columns, rows.send) for rows in inputs if not isinstance(rows.columns, ParquetColumns)
        ]

        def on_pieces(numbers: Sequence[int]) -> Keyed:
            # The pieces are numbered on from one table to the next.
            for columns, send in files:
                count = len(columns.row_groups)
                yield from _send_all(send, columns.read([n for n in numbers if 0 <= n < count]))
                numbers = [number - count for number in numbers]

        seconds = np.concatenate([np.empty(0), *(columns.seconds() for columns, _ in files)])
        return cls(
            on_pieces=on_pieces,
            seconds=seconds,
            unit="rows",
            frames=[(frame, partial(_send_all, send)) for frame, send in frames],
        )


def _send_all(send: Callable[[pa.Table], Keyed], batches: Batches) -> Keyed:
    """Gather batches into larger tables, call `send` on each, and yield the keyed values that it makes."""
    return (keyed for table in in_tables(batches) for keyed in send(table))


@dataclass(frozen=True)
class Job:
    """One map-reduce on Spark, built by calling `sent`, then any of `added` and `merged`, then `collect`.

    Each step but the last returns a lazy DataFrame of keyed values, in the schema `tasks.SENT`.
    """

    spark: SparkSession
    work: Work
    plan: list[Ints]  # the pieces of each task
    folder: Location | None  # for large values
    done: Location | None  # where finished tasks leave a file, if the job is long enough to follow

    def sent(self) -> DataFrame:
        """Build the map step: a lazy DataFrame of the keyed values that the job's work yields."""
        # Tasks must not refer to `self`, whose session cannot be sent to an executor.
        plan = self.plan
        on_pieces = self.work.on_pieces

        def do_planned_pieces(batches: Batches) -> Keyed:
            task = next(tasks.numbers(batches))
            return on_pieces(plan[task].tolist())

        steps = []
        if plan:
            report = partial(_mark_done, self.done, self._reporting_stride) if self.done else None
            task_numbers = self.spark.range(0, len(plan), numPartitions=len(plan))
            steps.append(self.step(task_numbers, do_planned_pieces, done=report))
        steps += [self.step(frame, send) for frame, send in self.work.frames]
        return reduce(lambda left, right: left.union(right), steps)

    def step(
        self, frame: DataFrame, work: Callable[[Batches], Keyed], done: Callable[[int], None] | None = None
    ) -> DataFrame:
        """Build a lazy DataFrame of the (key, value) pairs that `work` yields for each partition of `frame`.

        The values are serialized, in the schema `tasks.SENT`. Each task calls `done` with its number at the
        end.
        """
        return frame.mapInArrow(partial(tasks.run_task, work, self.folder, done), tasks.SENT)

    def added(self, states: DataFrame, senders: int) -> DataFrame:
        """Sum each key's states over sets of about 64 tasks, so that no later task has to add up thousands.

        `senders` is the number of tasks that made the states. If they are few, the states are returned as
        they are.
        """
        if senders <= 2 * _FAN_IN:
            return states
        group_of_sender = F.expr(f"(position >> 32) div {_FAN_IN}")
        grouped = shuffled(states, width=math.ceil(senders / _FAN_IN), route=group_of_sender)
        return self.step(grouped, partial(tasks.merged, lambda _, parts: total(parts)))

    def merged(self, sent: DataFrame, merge: Merge, width: int) -> DataFrame:
        """Build the reduce step: shuffle the values by key to about `width` tasks, and `merge` each key's.

        The result is a lazy DataFrame with one row for each key.
        """
        return self.step(shuffled(sent, width, route=F.col("key")), partial(tasks.merged, merge))

    def collect(self, sent: DataFrame) -> dict[int, Any]:
        """Run the job that ends in the frame `sent`, and return a dict of each key's decoded value.

        Bad input that a task found is raised as `InputError`. On success the job's scratch folder is deleted.
        """
        with reporting(self._share_done, self.work.unit) if self.done else nullcontext():
            rows = sorted(sent.collect(), key=lambda row: (row.key, row.position))
        try:
            values = {row.key: tasks.received(row.key, row.saved, bytes(row.value)) for row in rows}
        except InputError as error:
            raise InputError(str(error)) from None
        if self.folder:
            with suppress(OSError):  # a late attempt may still be writing; all of scratch goes at the end
                self.folder.delete()
        return values

    @property
    def _reporting_stride(self) -> int:
        """Return N such that every Nth task reports its progress."""
        return math.ceil(len(self.plan) / _REPORTING_TASKS)

    def _share_done(self) -> float:
        """Estimate the share of the work that is done, from the tasks that report."""
        finished = {file.name for file in self.done.children()} if self.done else set()
        reporting_tasks = range(0, len(self.plan), self._reporting_stride)
        seconds = {str(task): self.work.seconds[self.plan[task]].sum() for task in reporting_tasks}
        return float(sum(seconds.get(name, 0) for name in finished) / sum(seconds.values()))


def _mark_done(folder: Location, stride: int, task: int) -> None:
    """Record that a task has finished, as an empty file in `folder`, if its number is a multiple of `stride`.

    The driver reads these files to show progress.
    """
    if task % stride == 0:
        (folder / str(task)).write_bytes(b"")


def shuffled(sent: DataFrame, width: int, route: Column) -> DataFrame:
    """Shuffle rows to about `width` tasks, so that rows with the same `route` meet, sorted by key."""
    if hasattr(type(sent), "repartitionById") and sent.sparkSession.version >= "4.1":
        sent = sent.repartitionById(width, F.pmod(route, F.lit(width)).cast("int"))
    else:  # a hash is uneven, which more and smaller tasks make up for
        sent = sent.repartition(2 * width - 1, route)
    return sent.sortWithinPartitions("key", "position")
