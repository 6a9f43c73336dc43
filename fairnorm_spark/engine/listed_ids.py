"""From the ids of listed pairs to the addresses of their samples."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.cluster import Cluster, load, save
from fairnorm_spark.engine.row_groups import RowGroups
from fairnorm_spark.engine.tables import PAIR_IDS, SIDES, Table
from fairnorm_spark.errors import EXAMPLES
from fairnorm_spark.stats.arrays import Ints, in_batches
from fairnorm_spark.storage.files import Location

# What stands for the address of a sample that was left out, and of one that the embeddings lack.
UNLABELLED, UNKNOWN = -1, -2
# Up to this size every task holds all the ids, which is several times faster than a join.
MAX_HELD_BYTES = 1 << 27
_BYTES_PER_ENTRY = 32  # of a hash table

# For some pairs: the addresses of their galleries and of their probes, then the hashes of those ids.
Addresses = Callable[[pa.Table], list[Ints]]


@dataclass(frozen=True)
class _Held:
    files: list[Location]

    @cached_property
    def _index(self) -> tuple[pa.Array, list[Ints]]:
        index = pa.Table.from_batches([batch for file in self.files for batch in load(file)])
        return index["id"].combine_chunks(), [
            np.append(index[name].to_numpy(), UNKNOWN) for name in ("address", "hash")
        ]

    def __call__(self, pairs: pa.Table) -> list[Ints]:
        ids, columns = self._index
        asked = pa.chunked_array([chunk for name in PAIR_IDS for chunk in pairs[name].chunks])
        places = pc.index_in(asked, ids).fill_null(-1).to_numpy().astype(np.intp)
        return [half for column in columns for half in np.split(column.take(places), 2)]


def _keep(folder: Location, index: Iterable[pa.RecordBatch]) -> list[tuple[Location, int]]:
    """Files of the index's rows, and the memory that each takes in a task."""
    return [
        (
            save(lot, folder / uuid.uuid4().hex),
            sum(rows.nbytes + len(rows) * _BYTES_PER_ENTRY for rows in lot),
        )
        for lot in in_batches(index, MAX_HELD_BYTES // 4)
    ]


def _joined(pairs: pa.Table) -> list[Ints]:
    return [pairs[side + part].fill_null(UNKNOWN).to_numpy() for part in ("", "_hash") for side in SIDES]


def addressed(
    cluster: Cluster, pairs: Table, packed: Blocks, unlabelled: DataFrame | None
) -> tuple[DataFrame | RowGroups, Addresses]:
    """A row for each pair, and the function that finds such rows' samples."""
    index, frame = _index(cluster, packed, unlabelled).withColumn("hash", F.xxhash64("id")), pairs.frame
    if sum(block.ends[3] for block in packed.blocks) * _BYTES_PER_ENTRY <= MAX_HELD_BYTES:
        parts = [
            part
            for parts in cluster.consume(index, partial(_keep, cluster.folder("index")))
            for part in parts
        ]
        if sum(size for _, size in parts) <= MAX_HELD_BYTES:
            return pairs.stored or frame, _Held([file for file, _ in parts])
    for side in SIDES:
        frame = frame.join(index.toDF(f"{side}_id", side, f"{side}_hash"), f"{side}_id", "left")
    return frame.drop(*PAIR_IDS), _joined


def unknown_ids(
    cluster: Cluster, pairs: DataFrame, packed: Blocks, unlabelled: DataFrame | None
) -> list[str]:
    """Some of the pairs' ids that no sample has."""
    asked = pairs.select(F.explode(F.array(*PAIR_IDS)).alias("id"))
    rows = asked.join(_index(cluster, packed, unlabelled), "id", "left_anti").distinct().take(EXAMPLES + 1)
    return sorted("(empty)" if row.id is None else row.id for row in rows)


def _index(cluster: Cluster, packed: Blocks, unlabelled: DataFrame | None) -> DataFrame:
    def addresses(places: list[int]) -> Iterator[pa.RecordBatch]:
        for place in places:
            ids = packed.rows(packed.blocks[place]).sample_id.cast(pa.string())
            yield pa.record_batch([ids, np.arange(len(ids)) + (place << packed.row_bits)], ["id", "address"])

    tasks = cluster.plan([block.ends[3] * 1e-6 for block in packed.blocks])
    index = cluster.frame(addresses, tasks, "id string, address long")
    if unlabelled is None:
        return index
    return index.union(unlabelled.select("sample_id", F.lit(UNLABELLED).cast("long")))
