"""Bring the rows that share a key to one task, as one Arrow table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.row_groups import RowGroups
from fairnorm_spark.engine.tables import look_up
from fairnorm_spark.stats.arrays import Ints, in_batches, positions_by_code

Result = TypeVar("Result")
Deal = Callable[[pa.Table], Iterable[tuple[int, pa.Table]]]

_BUNDLED_BYTES = 1 << 24
_SECONDS_PER_ROW = 3e-7


def by_key(
    cluster: Cluster, frame: DataFrame, work: Callable[[int, pa.Table], Result], tasks: int
) -> list[Result]:
    """The result of `work` on each value of the integer column `key`, and its rows.

    Consecutive keys go to different tasks. Left to Spark's hash, one task would get several times its share.
    """

    def each_key(batches: Iterable[pa.RecordBatch]) -> list[Result]:
        return [work(key, rows) for key, rows in _runs(batches)]

    route = look_up(_routes(tasks), "int", F.pmod(F.col("key"), F.lit(tasks)))
    spread = frame.repartition(tasks, route).sortWithinPartitions("key")
    return [result for results in cluster.consume(spread, each_key) for result in results]


def split_by_key(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    rows = table.drop_columns("key").combine_chunks()
    return ((key, rows.take(positions)) for key, positions in positions_by_code(table["key"].to_numpy()))


def by_key_in_bundles(
    cluster: Cluster,
    rows: DataFrame | RowGroups,
    work: Callable[[int, pa.Table], Result],
    tasks: int,
    deal: Deal = split_by_key,
) -> list[Result]:
    """The same for many narrow rows. A shuffle costs by the row, so they travel by the thousand.

    `deal` turns some of the rows into the tables to send, each with its key.
    """

    def unbundled(key: int, bundles: pa.Table) -> Result:
        tables = [pa.ipc.open_stream(bundle.as_buffer()).read_all() for bundle in bundles["rows"]]
        return work(key, pa.concat_tables(tables))

    schema = "key long, rows binary"
    if isinstance(rows, RowGroups):
        plan = cluster.plan([size * _SECONDS_PER_ROW for size in rows.sizes])
        sent = cluster.frame(lambda task: _bundles(deal, rows.read(task)), plan, schema)
    else:
        sent = rows.mapInArrow(partial(_bundles, deal), schema)
    return by_key(cluster, sent, unbundled, tasks)


def _routes(tasks: int) -> list[int]:
    """For each partition, an integer that Spark sends there: by MurmurHash3 with seed 42."""

    def rotated(words: Ints, bits: int) -> Ints:
        return words << np.uint32(bits) | words >> np.uint32(32 - bits)

    words = np.arange(64 * tasks, dtype=np.uint32)
    state: Ints = rotated(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593) ^ np.uint32(42)
    state = (rotated(state, 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> np.uint32(shift)) * np.uint32(factor)
    return list(np.unique(state.view(np.int32) % tasks, return_index=True)[1].tolist())


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Table]]:
    current, pieces = 0, list[pa.RecordBatch]()
    for batch in batches:
        keys = batch.column("key").to_numpy()
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        for start, stop in zip(starts, [*starts[1:], len(keys)], strict=False):
            if pieces and keys[start] != current:
                yield current, pa.Table.from_batches(pieces)
                pieces = []
            current = int(keys[start])
            pieces.append(batch.slice(start, stop - start))
    if pieces:
        yield current, pa.Table.from_batches(pieces)


def _bundles(deal: Deal, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for lot in in_batches(batches, _BUNDLED_BYTES):
        for key, rows in deal(pa.Table.from_batches(lot)):
            bundle = pa.BufferOutputStream()
            with pa.ipc.new_stream(bundle, rows.schema) as stream:
                stream.write_table(rows)
            yield pa.record_batch([[key], [bundle.getvalue().to_pybytes()]], ["key", "rows"])
