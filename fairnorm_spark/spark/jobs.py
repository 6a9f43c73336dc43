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
    """Some columns of a table, and the function that turns a batch of its rows into values with keys."""

    columns: DataFrame | ParquetColumns
    send: Callable[[pa.Table], Keyed]


@dataclass(frozen=True)
class Work:
    """What a job's first tasks do: numbered pieces of work, and a function on any frames' partitions."""

    on_pieces: Callable[[Sequence[int]], Keyed]
    seconds: Floats  # for each piece
    unit: str  # what a line of progress counts
    frames: Sequence[tuple[DataFrame, Callable[[Batches], Keyed]]] = ()

    @classmethod
    def sending(cls, inputs: Sequence[Rows]) -> "Work":
        """Describe the sending of tables, whose pieces are the row groups of their Parquet files."""
        files = [(rows.columns, rows.send) for rows in inputs if isinstance(rows.columns, ParquetColumns)]
        frames = [
            (rows.columns, rows.send) for rows in inputs if not isinstance(rows.columns, ParquetColumns)
        ]

        def on_pieces(numbers: Sequence[int]) -> Keyed:
            for columns, send in files:
                count = len(columns.row_groups)
                yield from _send_all(send, columns.read([n for n in numbers if 0 <= n < count]))
                numbers = [number - count for number in numbers]

        seconds = np.concatenate([np.empty(0), *(columns.seconds() for columns, _ in files)])
        return cls(on_pieces, seconds, "rows", [(frame, partial(_send_all, send)) for frame, send in frames])


def _send_all(send: Callable[[pa.Table], Keyed], batches: Batches) -> Keyed:
    return (keyed for table in in_tables(batches) for keyed in send(table))


@dataclass(frozen=True)
class Job:
    """The steps of one Spark action. Each makes a frame of keyed values, as `tasks.run_task` sends them."""

    spark: SparkSession
    work: Work
    plan: list[Ints]  # the pieces of each task
    folder: Location | None  # for large values
    done: Location | None  # where finished tasks leave a file, if the job is long enough to follow

    def sent(self) -> DataFrame:
        plan, on_pieces, steps = self.plan, self.work.on_pieces, []
        if plan:
            report = partial(_report, self.done, self._stride) if self.done else None
            numbers = self.spark.range(0, len(plan), 1, len(plan))
            steps.append(
                self.step(numbers, lambda n: on_pieces(plan[next(tasks.numbers(n))].tolist()), report)
            )
        steps += [self.step(frame, send) for frame, send in self.work.frames]
        return reduce(lambda left, right: left.union(right), steps)

    def step(
        self, frame: DataFrame, work: Callable[[Batches], Keyed], done: Callable[[int], None] | None = None
    ) -> DataFrame:
        return frame.mapInArrow(partial(tasks.run_task, work, self.folder, done), tasks.SENT)

    def added(self, states: DataFrame, senders: int) -> DataFrame:
        """Add up the states of many tasks in branches, so that no one task adds up thousands."""
        if senders <= 2 * _FAN_IN:
            return states
        branch, width = F.expr(f"(position >> 32) div {_FAN_IN}"), math.ceil(senders / _FAN_IN)
        return self.step(
            shuffled(states, width, branch), partial(tasks.merged, lambda _, parts: total(parts))
        )

    def merged(self, sent: DataFrame, merge: Merge, width: int) -> DataFrame:
        return self.step(shuffled(sent, width, F.col("key")), partial(tasks.merged, merge))

    def collect(self, sent: DataFrame) -> dict[int, Any]:
        with reporting(self._share_done, self.work.unit) if self.done else nullcontext():
            rows = sorted(sent.collect(), key=lambda row: (row.key, row.position))
        try:
            found = {row.key: tasks.received(row.key, row.saved, bytes(row.value)) for row in rows}
        except InputError as error:
            raise InputError(str(error)) from None
        if self.folder:
            with suppress(OSError):  # a late attempt may still be writing; all of scratch goes at the end
                self.folder.delete()
        return found

    @property
    def _stride(self) -> int:
        return math.ceil(len(self.plan) / _REPORTING_TASKS)

    def _share_done(self) -> float:
        done = {file.name for file in self.done.children()} if self.done else ()
        seconds = {
            str(n): self.work.seconds[self.plan[n]].sum() for n in range(0, len(self.plan), self._stride)
        }
        return float(sum(seconds.get(name, 0) for name in done) / sum(seconds.values()))


def _report(folder: Location, stride: int, task: int) -> None:
    if task % stride == 0:
        (folder / str(task)).write_bytes(b"")


def shuffled(sent: DataFrame, width: int, route: Column) -> DataFrame:
    """Bring the rows of each route to one of `width` tasks, sorted by key."""
    if hasattr(type(sent), "repartitionById") and sent.sparkSession.version >= "4.1":
        sent = sent.repartitionById(width, F.pmod(route, F.lit(width)).cast("int"))
    else:  # a hash is uneven, which more and smaller tasks make up for
        sent = sent.repartition(2 * width - 1, route)
    return sent.sortWithinPartitions("key", "position")
