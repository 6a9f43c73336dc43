"""The few shapes of Spark job that the engine runs, and the scratch folder that they share.

Only what Spark 3.5 and Spark Connect both have is used, and no session setting is changed.
"""

from __future__ import annotations

import heapq
import math
import os
import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location

Task = TypeVar("Task")
Part = TypeVar("Part")
Result = TypeVar("Result")

TASK_SECONDS = 4.0
MAX_TASKS = 4096
# Larger results go through scratch, so that neither the driver nor a merge holds them all at once.
_INLINE_BYTES = 1 << 16


def save(value: object, file: Location) -> Location:
    with file.create() as stream:
        pickle.dump(value, stream, protocol=5)
    return file


def load(file: Location) -> Any:
    with file.open() as stream:
        return pickle.loads(stream.read_buffer())


@dataclass(frozen=True)
class _Spilled:
    file: Location


def _parcel(value: object, folder: Location) -> bytes:
    content = pickle.dumps(value, protocol=5)
    if len(content) <= _INLINE_BYTES:
        return content
    file = folder / uuid.uuid4().hex
    file.write_bytes(content)
    return pickle.dumps(_Spilled(file))


def _unpack(parcel: bytes) -> Any:
    value = pickle.loads(parcel)
    if isinstance(value, InputError):
        raise value
    return load(value.file) if isinstance(value, _Spilled) else value


def _attempt(work: Callable[..., object], *arguments: object) -> object:
    """Bad input comes back as a value, or Spark would retry it and bury it in a stack trace."""
    try:
        return work(*arguments)
    except InputError as error:
        return error


def _numbers(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
    return (number for batch in batches for number in batch.column(0).to_pylist())


@dataclass(frozen=True)
class Cluster:
    spark: SparkSession
    scratch: Location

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
        """About how many tasks run at once. Connect cannot say, so the shuffle width stands in."""
        if self.is_local:
            threads = re.search(r"\d+", self._setting("spark.master"))
            return int(threads[0]) if threads else os.cpu_count() or 1
        width = self._setting("spark.sql.shuffle.partitions")
        return int(width) if width.isdigit() else 200

    def folder(self, name: str) -> Location:
        folder = self.scratch / f"{name}-{uuid.uuid4().hex[:12]}"
        folder.make_folder()
        return folder

    def task_count(self, seconds: float, slots: int | None = None) -> int:
        """Tasks for this much work: a few seconds each, in whole rounds."""
        slots = slots or self.slots
        return min(slots * max(math.ceil(seconds / (slots * TASK_SECONDS)), 1), max(MAX_TASKS, slots))

    def plan(self, seconds: Sequence[float], *, steady: bool = False) -> list[list[int]]:
        """Deal pieces of work, by their estimated times, into even tasks, the longest first.

        A `steady` plan is the same on every cluster, so that sums of floats round alike.
        """
        count = min(self.task_count(sum(seconds), 4 if steady else None), len(seconds))
        tasks: list[list[int]] = [[] for _ in range(count)]
        loads = [(0.0, task) for task in range(count)]
        for piece in sorted(range(len(seconds)), key=lambda piece: -seconds[piece]):
            total, task = loads[0]
            heapq.heapreplace(loads, (total + seconds[piece] + 1e-4, task))
            tasks[task].append(piece)
        return [sorted(task) for task in tasks]

    def frame(
        self, work: Callable[[Task], Iterable[pa.RecordBatch]], tasks: Sequence[Task], schema: str
    ) -> DataFrame:
        """The rows that the tasks produce, as a lazy DataFrame."""

        def produce(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in _numbers(batches):
                yield from work(tasks[number])

        return self.spark.range(0, len(tasks), 1, max(len(tasks), 1)).mapInArrow(produce, schema)

    def run(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """The result of each task, in order."""
        numbers = self.spark.range(0, len(tasks), 1, max(len(tasks), 1))
        for results in self.consume(numbers, lambda batches: [work(tasks[n]) for n in _numbers(batches)]):
            yield from results

    def consume(
        self, frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Result]
    ) -> Iterator[Result]:
        """The result of `work` on each partition's rows, in order."""
        folder = self.folder("results")

        def produce(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            parcel = _parcel(_attempt(work, batches), folder)
            for _ in batches:  # Spark reuses a Python worker only if it has read all its input
                pass
            yield pa.record_batch([pa.array([parcel], pa.binary())], ["parcel"])

        for row in frame.mapInArrow(produce, "parcel binary").collect():
            yield _unpack(row.parcel)
        folder.delete()

    def aggregate(
        self,
        work: Callable[[Task], Iterable[tuple[int, Part]]],
        tasks: Sequence[Task],
        merge: Callable[[int, Iterator[Part]], Result],
    ) -> dict[int, Result]:
        """Tasks emit parts under keys; a groupBy brings each key's parts, in task order, to `merge`."""
        folder = self.folder("parts")

        def emit(number: int) -> Iterator[pa.RecordBatch]:
            for place, (key, part) in enumerate(work(tasks[number])):
                columns = [[key], [number << 32 | place], pa.array([_parcel(part, folder)], pa.binary())]
                yield pa.record_batch(columns, ["key", "position", "parcel"])

        def gather(rows: pd.DataFrame) -> pd.DataFrame:
            key, parts = int(rows["key"].iloc[0]), map(_unpack, rows.sort_values("position")["parcel"])
            return pd.DataFrame({"key": [key], "parcel": [_parcel(_attempt(merge, key, parts), folder)]})

        parts = self.frame(emit, range(len(tasks)), "key long, position long, parcel binary")
        # The rows are tiny and the merges are not, so Spark must not coalesce them by size.
        merged = parts.repartition(min(2 * self.slots, 256), "key").groupBy("key")
        rows = merged.applyInPandas(gather, "key long, parcel binary").collect()
        results = {row.key: _unpack(row.parcel) for row in sorted(rows, key=lambda row: row.key)}
        folder.delete()
        return results

    def materialize(self, frame: DataFrame, name: str) -> DataFrame:
        """Compute a frame once. Serverless Spark refuses `cache`, so this goes through scratch."""
        rows = self.folder(name) / "rows"
        frame.write.parquet(rows.spark_path)
        return read_parquet(self.spark, rows, frame.schema)

    def stage(self, table: pa.Table) -> Location:
        """A Parquet file in scratch for Spark to read, since a Connect message has a limit on its size."""
        file = self.folder("input") / "table.parquet"
        with file.create() as stream:
            pq.write_table(
                table, stream, row_group_size=50_000, coerce_timestamps="us", allow_truncated_timestamps=True
            )
        return file


def read_parquet(spark: SparkSession, where: Location, schema: StructType | None = None) -> DataFrame:
    """Spark's readers take a glob, in which a name's own brackets and stars must be escaped."""
    reader = spark.read.schema(schema) if schema else spark.read
    return reader.parquet(re.sub(r"([\\*?\[\]{}])", r"\\\1", where.spark_path))
