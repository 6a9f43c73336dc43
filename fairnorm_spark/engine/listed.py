"""Listed pairs: deal them by their samples' addresses, then score them beside their vectors.

The blocks are dealt into stripes, and the pairs of two stripes make one shard. A task gathers only the
rows that its pairs use, so the work follows the number of pairs, however sparse they are. Where they are
dense it multiplies those rows in float32, and later passes rescore what lies near a threshold.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from fairnorm_spark.engine.addresses import Gathered
from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.intake import Intake
from fairnorm_spark.engine.listed_ids import UNKNOWN, UNLABELLED, Addresses, addressed, unknown_ids
from fairnorm_spark.engine.regrouping import by_key_in_bundles
from fairnorm_spark.engine.shards import SHARD_PAIRS, Content, Shard, Shards, write_shard
from fairnorm_spark.engine.tables import SIDES, Fingerprint, Table
from fairnorm_spark.engine.units import FAILED, Pairs
from fairnorm_spark.errors import counted, examples
from fairnorm_spark.stats.arrays import Ints, distinct, positions_by_code
from fairnorm_spark.storage.files import Location

BLOCK_ROWS = 1024
_STRIPE_BYTES = 1 << 27
_TALLIES = -1  # the key of what is only counted


@dataclass(frozen=True)
class _Job:
    packed: Blocks
    folder: Location
    groups: int
    shards: int
    reject: bool
    exact: bool


def score_listed(
    cluster: Cluster,
    packed: Blocks,
    unlabelled: DataFrame | None,
    table: Table,
    groups: int,
    *,
    reject: bool,
    exact: bool,
) -> tuple[Shards, Intake]:
    """Score a table of pairs. `unlabelled` holds the ids of the samples that were left out.

    Without `exact`, dense impostor pairs get rough scores, whose last bits differ between machines.
    """
    pairs = sum(table.stored.sizes) if table.stored else table.frame.count()
    samples = sum(block.ends[3] for block in packed.blocks)
    if not pairs:
        raise table.error("it has no rows.")
    for_pairs = math.sqrt(2 * max(pairs / SHARD_PAIRS, min(pairs / 1e5, 4)))
    for_memory = samples * packed.length * np.dtype(packed.dtype).itemsize / _STRIPE_BYTES
    stripes = min(math.ceil(max(for_pairs, for_memory)), len(packed.blocks))
    shards = stripes * (stripes + 1) // 2

    rows, addresses = addressed(cluster, table, packed, unlabelled)
    job = _Job(packed, cluster.folder("shards"), groups, shards, reject, exact)
    scored = by_key_in_bundles(
        cluster, rows, partial(_shard, job), shards, partial(_dealt, addresses, packed, stripes)
    )
    intake = sum((entry[1] for entry in scored), Intake.empty(groups))
    if intake.unknown:
        shown = examples(unknown_ids(cluster, table.frame, packed, unlabelled))
        raise table.error(f"{counted(intake.unknown, 'pair')} with an id that the embeddings lack: {shown}.")
    return Shards.of([entry[0] for entry in scored if entry[0]], groups, packed), intake


def _dealt(
    addresses: Addresses, packed: Blocks, stripes: int, rows: pa.Table
) -> Iterator[tuple[int, pa.Table]]:
    gallery, probe, gallery_hash, probe_hash = addresses(rows)
    # Neither symmetric nor a sum of two parts, so a fingerprint changes if pairs turn or swap partners.
    hashes, lower = gallery_hash ^ probe_hash * (gallery_hash >> 31 | 1), np.minimum(gallery, probe)
    tally = [len(rows), hashes.sum(), (lower == UNKNOWN).sum(), (lower == UNLABELLED).sum()]
    yield _TALLIES, pa.table([[number] for number in tally], ["rows", "hashes", "unknown", "unlabelled"])

    if lower.min(initial=0) < 0:
        gallery, probe = gallery[lower >= 0], probe[lower >= 0]
    stripe = np.arange(len(packed.blocks), dtype=np.int32) % stripes
    first, second = (stripe.take(side >> packed.row_bits) for side in (gallery, probe))
    later = np.maximum(first, second)
    narrow = np.int32 if len(packed.blocks) << packed.row_bits <= 1 << 31 else np.int64
    sides = gallery.astype(narrow), probe.astype(narrow)
    for shard, positions in positions_by_code((later * (later + 1) >> 1) + np.minimum(first, second)):
        yield shard, pa.table([side.take(positions) for side in sides], list(SIDES))


def _shard(job: _Job, number: int, rows: pa.Table) -> tuple[Shard | None, Intake]:
    intake = Intake.empty(job.groups)
    if number == _TALLIES:
        pairs, hashes, intake.unknown, intake.unlabelled = (
            sum(column.to_pylist()) for column in rows.columns
        )
        intake.fingerprint += Fingerprint(pairs, hashes)
        return None, intake
    content = _score(job, rows["gallery"].to_numpy(), rows["probe"].to_numpy(), intake)
    return write_shard(job.folder, content, number, job.groups, job.shards), intake


def _score(job: _Job, gallery: Ints, probe: Ints, intake: Intake) -> Content:
    limit = len(job.packed.blocks) << job.packed.row_bits
    addresses, codes = distinct(np.concatenate([gallery, probe], dtype=np.int64), limit)
    # Sorted pairs have an order that no partitioning changes, and reuse each gallery vector while it is hot.
    bits = len(addresses).bit_length()
    keys = np.sort(
        (codes[: len(gallery)] << bits | codes[len(gallery) :]).astype(np.uint32 if bits <= 16 else np.int64)
    )
    gallery, probe = (keys >> bits).astype(np.intp), (keys & (1 << bits) - 1).astype(np.intp)
    intake.repeated, intake.self_pairs = int((keys[1:] == keys[:-1]).sum()), int((gallery == probe).sum())

    samples = Gathered(job.packed, addresses)
    subject, squares = samples.subjects_and_squares
    usable, genuine = (squares[gallery] > 0) & (squares[probe] > 0), subject[gallery] == subject[probe]
    pairs = Pairs(gallery, probe, np.full(len(keys), FAILED))
    exact, slack = usable & (genuine | job.exact), 0.0
    pairs.score[exact] = samples.exact(gallery[exact], probe[exact])
    impostors = pairs[usable & ~genuine]
    if not job.exact:
        impostors.score[:], slack = samples.quickest(impostors.gallery, impostors.probe)
    return Content(
        samples.sides, subject, impostors, pairs[genuine & (usable | job.reject)], addresses, slack
    )
