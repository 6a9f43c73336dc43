"""Run the jobs that turn checked tables into blocks and shards. What each task does is in `pairs/`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import PairChunk
from fairnorm_spark.pairs.listed import ListedPairs, address_index
from fairnorm_spark.pairs.packing import Packing
from fairnorm_spark.pairs.scores import GivenScores, profile_columns, score_piles
from fairnorm_spark.pairs.shards import ReadSummary, Shard, ShardChunk, Shards
from fairnorm_spark.passes.census import Census, TableCensus
from fairnorm_spark.spark.cluster import Cluster, UnsavedShards
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.stats.sums import ByKey, total

_BUCKET_ROWS = 500_000
# Up to this size every task holds all the sample ids, which is several times faster than a join.
MAX_HELD_BYTES = 1 << 27


def take_census(
    cluster: Cluster, tables: Sequence[tuple[Table, bool, Sequence[str]]], attributes: Sequence[str]
) -> list[TableCensus]:
    """Count the labels and check the ids of tables, each with whether it is the cohort's, and its sides."""
    rows = sum(table.stored.rows if table.stored else cluster.slots * _BUCKET_ROWS for table, _, _ in tables)
    buckets = min(math.ceil(rows / _BUCKET_ROWS), cluster.task_count(rows * 1e-6))
    census, inputs = Census(attributes, [in_cohort for _, in_cohort, _ in tables], buckets), []
    person = ["subject_id", *label_columns(len(attributes))]
    for number, (table, _, sides) in enumerate(tables):
        prefixes = [""] if table.has("sample_id") else [f"{side}_" for side in sides]
        columns = [prefix + name for prefix in prefixes for name in person]
        inputs.append(table.rows(["sample_id", *columns], partial(census.send, number, prefixes)))
    merged = cluster.deal(inputs, census.merge, 2 * buckets, rows * 1e-6)
    found = sum(merged.values(), ByKey[int, TableCensus]())
    return [found.get(number, TableCensus()) for number in range(len(tables))]


def first_length(table: Table) -> tuple[int, str]:
    """Return the length of the first embedding that has any values, and its sample's id."""
    length, sample = next(_lengths(table), (0, ""))
    if not length:
        raise table.error("every embedding is null or empty.")
    if length > MAX_EMBEDDING_LENGTH:
        raise table.error(f"embeddings have {length:,} values, and the limit is {MAX_EMBEDDING_LENGTH:,}.")
    return length, sample


def _lengths(table: Table) -> Iterator[tuple[int, str]]:
    if not table.stored:
        size = F.size("embedding")
        yield from ((row[0], row[1]) for row in table.frame.where(size > 0).select(size, "sample_id").take(1))
        return
    for rows in table.stored.read(range(len(table.stored.row_groups))):
        lengths = pc.list_value_length(rows["embedding"]).fill_null(0).to_numpy()
        yield from (
            (int(lengths[row]), str(rows["sample_id"][row].as_py())) for row in np.flatnonzero(lengths)
        )


def pack(cluster: Cluster, table: Table, packing: Packing) -> tuple[Blocks, ReadSummary]:
    labels = label_columns(len(packing.grouping.attributes))
    rows = table.rows(["sample_id", "subject_id", *labels, "role", "embedding"], packing.send)
    keys, seconds = int(packing.blocks_by_group().sum()), sum(packing.sizes) * (packing.length * 2e-8 + 2e-6)
    return packing.finish(cluster.deal([rows], packing.merge, keys, seconds))


def score_listed(cluster: Cluster, table: Table, listed: ListedPairs) -> tuple[Shards, ReadSummary]:
    blocks = listed.table
    held = sum(block.saved_rows.size + 16 * block.size for block in blocks.blocks)
    if held + 2 * (blocks.unlabelled.size if blocks.unlabelled else 0) > MAX_HELD_BYTES:
        seconds = np.array([block.size * 1e-6 for block in blocks.blocks])
        index = cluster.frame(partial(address_index, blocks), seconds, "id string, address long")
        frame = table.frame
        for side in SIDES:
            frame = frame.join(index.toDF(f"{side}_id", side), f"{side}_id", "left")
        table = table.with_frame(frame)
    rows = table.rows([*PAIR_IDS, *SIDES], listed.send)
    merging = listed.pairs * (2e-7 + blocks.length * 1e-9)
    shards, summary = _gathered(cluster.deal([rows], listed.merge, listed.shards, merging))
    return Shards.of(shards, listed.groups, blocks), summary


def read_scores(
    cluster: Cluster, table: Table, scores: GivenScores
) -> tuple[Shards, ReadSummary, list[tuple[float, int]]]:
    """Return the shards, what reading them found, and any piles of scores that look like placeholders."""
    people = ["id", "subject_id", *label_columns(len(scores.grouping.attributes))]
    columns = ["score", "genuine", *(f"{side}_{name}" for side in SIDES for name in people)]
    rows = table.rows([*columns, *profile_columns(scores.profiles)], scores.send)
    merged = cluster.deal([rows], scores.merge, scores.shards, scores.rows * 5e-7)
    shards, summary = _gathered(merged)
    source = Shards.of(shards, scores.groups)
    ends = total([ByKey[float, int](), *(shard.ends for shard in shards)])
    piles = list(score_piles(ends, source.landmarks))
    if scores.folder:
        return source, summary, piles

    numbers = iter(range(len(shards)))
    expected = {key: [(next(numbers), shard.checksum) for shard in own] for key, (own, _) in merged.items()}
    changed = f"{table.name}: its rows changed from one pass to the next. Save it first, and read that."

    def chunks(key: int, parts: Iterator[Any]) -> Iterator[PairChunk]:
        known = iter(expected.get(key, []))
        for content in scores.contents(parts, ReadSummary.empty(0)) if key >= 0 else ():
            number, checksum = next(known, (0, None))
            if content.checksum() != checksum:
                raise InputError(changed)
            yield ShardChunk(number, content)

    return UnsavedShards(**vars(source), rows=rows, chunks=chunks), summary, piles


def _gathered(merged: dict[int, tuple[list[Shard], ReadSummary]]) -> tuple[list[Shard], ReadSummary]:
    return [shard for shards, _ in merged.values() for shard in shards], total(s for _, s in merged.values())
