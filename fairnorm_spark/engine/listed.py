"""Listed pairs: join their ids to block addresses, then score them beside their vectors.

The blocks are dealt into stripes, and the pairs of two stripes make one shard. A task gathers only the
rows that its pairs use, so the work follows the number of pairs, however sparse they are.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.engine.blocks import Blocks, fingerprint_of
from fairnorm_spark.engine.cluster import Cluster, runs
from fairnorm_spark.engine.intake import Intake
from fairnorm_spark.engine.shards import (
    ROW_BITS,
    SHARD_PAIRS,
    Content,
    Shard,
    Shards,
    rows_by_block,
    write_shard,
)
from fairnorm_spark.engine.tables import SIDES, Table
from fairnorm_spark.engine.units import FAILED, Pairs
from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.io.files import Location
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.stats.arrays import Ints
from fairnorm_spark.stats.similarity import exact_scores

BLOCK_ROWS = 1024
_STRIPE_BYTES = 1 << 27
_BROADCAST_SAMPLES = 500_000
_UNLABELLED, _UNKNOWN = -1, -2


@dataclass(frozen=True)
class _Job:
    packed: Blocks
    folder: Location
    groups: int
    shards: int
    reject: bool


def score_listed(
    cluster: Cluster, packed: Blocks, unlabelled: DataFrame | None, table: Table, groups: int, reject: bool
) -> tuple[Shards, Intake]:
    """Score a table of pairs. `unlabelled` holds the ids of the samples that were left out."""
    pairs, samples = table.frame.count(), sum(block.ends[3] for block in packed.blocks)
    if not pairs:
        raise table.error("it has no rows.")
    for_pairs = math.sqrt(2 * max(pairs / SHARD_PAIRS, min(pairs / 1e5, 4)))
    for_memory = samples * packed.length * np.dtype(packed.dtype).itemsize / _STRIPE_BYTES
    stripes = min(math.ceil(max(for_pairs, for_memory)), len(packed.blocks))
    shards = stripes * (stripes + 1) // 2

    index = _index(cluster, packed, unlabelled)
    addressed = table.frame
    for side in SIDES:
        of_side = index.toDF(f"{side}_id", side)
        addressed = addressed.join(
            F.broadcast(of_side) if samples <= _BROADCAST_SAMPLES else of_side, f"{side}_id", "left"
        )
    gallery, probe = (F.coalesce(side, F.lit(_UNKNOWN)) for side in SIDES)
    first, second = (F.shiftright(address, ROW_BITS) % stripes for address in (gallery, probe))
    fault = F.least(gallery, probe)
    row_hash = F.xxhash64("gallery_id", "probe_id")
    # Pairs that cannot be scored are only counted, under negative numbers.
    shard = F.when(fault < 0, -1 - F.pmod(row_hash, F.lit(shards))).otherwise(
        F.least(first, second) * stripes + F.greatest(first, second)
    )
    keyed = addressed.select(
        shard.alias("shard"), gallery.alias("gallery"), probe.alias("probe"), row_hash.alias("hash")
    )
    spread = keyed.repartition(shards, "shard").sortWithinPartitions("shard")

    job = _Job(packed, cluster.folder("shards"), groups, shards, reject)
    scored = [entry for part in cluster.consume(spread, partial(_score_all, job)) for entry in part]
    intake = sum((entry[1] for entry in scored), Intake.empty(groups))
    if intake.unknown:
        missing = F.when(F.col("gallery").isNull(), F.col("gallery_id")).otherwise(F.col("probe_id"))
        rows = addressed.where(fault == _UNKNOWN).select(missing).distinct().limit(EXAMPLES + 1).collect()
        shown = examples(sorted("(empty)" if row[0] is None else row[0] for row in rows))
        raise table.error(f"{counted(intake.unknown, 'pair')} with an id that the embeddings lack: {shown}.")
    return Shards.of([entry[0] for entry in scored if entry[0]], groups, packed), intake


def _index(cluster: Cluster, packed: Blocks, unlabelled: DataFrame | None) -> DataFrame:
    def addresses(places: list[int]) -> Iterator[pa.RecordBatch]:
        for place in places:
            ids = packed.rows(packed.blocks[place]).sample_id.cast(pa.string())
            yield pa.record_batch([ids, np.arange(len(ids)) + (place << ROW_BITS)], ["id", "address"])

    tasks = cluster.plan([block.ends[3] * 1e-6 for block in packed.blocks])
    index = cluster.frame(addresses, tasks, "id string, address long")
    return (
        index
        if unlabelled is None
        else index.union(unlabelled.select("sample_id", F.lit(_UNLABELLED).cast("long")))
    )


def _score_all(job: _Job, batches: Iterable[pa.RecordBatch]) -> list[tuple[Shard | None, Intake]]:
    scored: list[tuple[Shard | None, Intake]] = []
    for number, rows in runs(batches, "shard"):
        gallery, probe = rows["gallery"].to_numpy(), rows["probe"].to_numpy()
        intake = Intake.empty(job.groups, fingerprint_of(rows["hash"]))
        if number < 0:
            intake.unknown = int((np.minimum(gallery, probe) == _UNKNOWN).sum())
            intake.unlabelled = len(rows) - intake.unknown
            scored.append((None, intake))
        else:
            content = _score(job, gallery, probe, intake)
            scored.append((write_shard(job.folder, content, number, job.groups, job.shards), intake))
    return scored


def _score(job: _Job, gallery: Ints, probe: Ints, intake: Intake) -> Content:
    packed = job.packed
    codes, addresses = pd.factorize(np.concatenate([gallery, probe]), sort=True)
    # Sorted pairs have an order that no partitioning changes, and reuse each gallery vector while it is hot.
    keys = np.sort(codes[: len(gallery)] * len(addresses) + codes[len(gallery) :])
    gallery, probe = np.divmod(keys, len(addresses))
    intake.repeated, intake.self_pairs = int((np.diff(keys) == 0).sum()), int((gallery == probe).sum())

    vectors = np.empty((len(addresses), packed.length), packed.dtype)
    subject, squares, group = (
        np.empty_like(addresses),
        np.empty(len(addresses)),
        np.empty(len(addresses), np.int32),
    )
    start = 0
    for place, rows in rows_by_block(addresses):
        block, target = packed.blocks[place], slice(start, start + len(rows))
        known = packed.rows(block)
        vectors[target], group[target] = packed.vectors(block)[rows], block.group
        subject[target], squares[target] = known.subject[rows], known.squares[rows]
        start = target.stop

    usable = (squares[gallery] > 0) & (squares[probe] > 0)
    scores = np.full(len(keys), FAILED)
    scores[usable] = exact_scores(
        packed.similarity, vectors, gallery[usable], vectors, probe[usable], (squares, squares)
    )
    pairs, genuine = Pairs(gallery, probe, scores), subject[gallery] == subject[probe]
    return Content(
        Sides(group), subject, pairs[~genuine & usable], pairs[genuine & (usable | job.reject)], addresses
    )
