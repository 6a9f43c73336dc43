"""Run the jobs that turn checked tables into blocks and shards. What each task does is in `pairs/`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import PairChunk
from fairnorm_spark.pairs.grouping import Described
from fairnorm_spark.pairs.listed import ListedPairs, address_index
from fairnorm_spark.pairs.packing import Packing
from fairnorm_spark.pairs.scores import GivenScores, profile_columns
from fairnorm_spark.pairs.shards import Shard, Shards
from fairnorm_spark.pairs.tally import NO_GROUP, ReadSummary
from fairnorm_spark.passes.census import Census, TableCensus
from fairnorm_spark.spark.cluster import Cluster, UnsavedShards
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.spark.tasks import Keyed
from fairnorm_spark.stats.piles import Pile, distant_ends
from fairnorm_spark.stats.sums import ByKey, total

Merged = dict[int, tuple[list[Shard], ReadSummary]]  # what the merge of each key returned
_BUCKET_ROWS = 500_000
# Up to this size every task holds all the sample ids, which is several times faster than a join.
MAX_HELD_BYTES = 1 << 27


@dataclass(frozen=True)
class Dealt:
    """A table of scores after its split into shards, while its groups are still known only by their hashes.

    `merged` has each key's shards and `ReadSummary`, and `reader` made them. `score_shards` turns this into a
    source of pairs.
    """

    reader: GivenScores
    merged: Merged


def take_census(
    cluster: Cluster,
    tables: Sequence[tuple[Table, bool, Sequence[str]]],
    attributes: Sequence[str],
    readers: Mapping[int, GivenScores],
) -> tuple[list[TableCensus], dict[int, Dealt]]:
    """Count the labels and check the ids of several tables, in one Spark job.

    Each entry of `tables` is a table, whether it is the cohort's, and the sides to read. A table of scores
    whose position is a key of `readers` is split into shards in the same job. Return each table's census, and
    the shards by position.
    """
    rows = sum(table.stored.rows if table.stored else cluster.slots * _BUCKET_ROWS for table, _, _ in tables)
    buckets = min(math.ceil(rows / _BUCKET_ROWS), cluster.task_count(rows * 1e-6))
    census, inputs = Census(attributes, [in_cohort for _, in_cohort, _ in tables], buckets), []

    # A key's high bits say whose it is: 0 for the census, and a table's number plus 1 for its shards.
    def both(number: int, batch: pa.Table) -> Keyed:
        people = Described.of(batch, attributes, [f"{side}_" for side in SIDES])
        yield from census.count(number, people)
        yield from ((key + (number + 1 << 32), part) for key, part in readers[number].send(batch, people))

    def merge(key: int, parts: Iterator[Any]) -> Any:
        owner = round(key / 2**32)
        return readers[owner - 1].merge(key - (owner << 32), parts) if owner else census.merge(key, parts)

    person = ["subject_id", *label_columns(len(attributes))]
    for number, (table, _, sides) in enumerate(tables):
        prefixes = table.prefixes(sides)
        columns = ["sample_id", *(prefix + name for prefix in prefixes for name in person)]
        send = partial(both, number) if number in readers else partial(census.send, number, prefixes)
        inputs.append(table.rows(_score_columns(readers[number]) if number in readers else columns, send))
    keys = 2 * buckets + sum(reader.shards for reader in readers.values())
    by_owner: list[dict[int, Any]] = [{} for _ in range(len(tables) + 1)]
    for key, value in cluster.deal(inputs, merge, keys, rows * 1e-6).items():
        by_owner[owner := round(key / 2**32)][key - (owner << 32)] = value
    found = sum(by_owner[0].values(), ByKey[int, TableCensus]())
    dealt = {number: Dealt(reader, by_owner[number + 1]) for number, reader in readers.items()}
    return [found.get(number, TableCensus()) for number in range(len(tables))], dealt


def first_length(table: Table) -> tuple[int, str]:
    """Return the number of dimensions of a table's first non-empty embedding, and that sample's id.

    Raise `InputError` if there is no such embedding, or if it is longer than the limit.
    """
    length, sample = next(_lengths(table), (0, ""))
    if not length:
        raise table.error("every embedding is null or empty.")
    if length > MAX_EMBEDDING_LENGTH:
        raise table.error(f"embeddings have {length:,} values, and the limit is {MAX_EMBEDDING_LENGTH:,}.")
    return length, sample


def _lengths(table: Table) -> Iterator[tuple[int, str]]:
    """Yield the length and sample id of each non-empty embedding, or of just one if Spark reads the table."""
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
    """Run the Spark job that checks a table of embeddings and packs its vectors into blocks.

    Return the blocks, and a summary of what the reading found, such as failures to acquire.
    """
    labels = label_columns(len(packing.grouping.attributes))
    tags = {f"{tag.kind}_group" for tag in packing.tags}
    rows = table.rows(["sample_id", "subject_id", *labels, *tags, "role", "embedding"], packing.send)
    keys, seconds = int(packing.blocks_by_group().sum()), sum(packing.sizes) * (packing.length * 2e-8 + 2e-6)
    return packing.finish(cluster.deal([rows], packing.merge, keys, seconds))


def score_listed(cluster: Cluster, table: Table, listed: ListedPairs) -> tuple[Shards, ReadSummary]:
    """Score a list of pairs from their embeddings, and return the shards and a summary of the reading."""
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


def _score_columns(scores: GivenScores) -> list[str]:
    """Name the columns that this reader takes from a table of scores, if the table has them."""
    person = ["id", "subject_id", *label_columns(len(scores.attributes))]
    return [
        "score",
        "genuine",
        *(f"{s}_{name}" for s in SIDES for name in person),
        *profile_columns(scores.profiles),
        *(["period"] if scores.calendar else []),
    ]


def deal_scores(cluster: Cluster, table: Table, reader: GivenScores) -> Dealt:
    """Run the Spark job that reads a table of scores and splits its pairs into shards, for `score_shards`."""
    rows = table.rows(_score_columns(reader), reader.send)
    return Dealt(reader, cluster.deal([rows], reader.merge, reader.shards, reader.rows * 5e-7))


def score_shards(
    table: Table, dealt: Dealt, groups: int, code_of: Mapping[int, int]
) -> tuple[Shards, ReadSummary, list[tuple[float, int]]]:
    """Turn the shards from `deal_scores` into a source of pairs, with group codes in place of groups' hashes.

    `code_of` maps each hash to its code. Return the source, what reading the table found, and a list of
    (score, count) for a lowest or highest score that is common and far from the rest, as a failure code is.
    """
    shards, summary = _gathered(dealt.merged)
    source = Shards.of(shards, groups, code_of=code_of)
    ends = total([ByKey[float, int](), *(shard.ends for shard in shards)])
    if not dealt.reader.folder:
        source = _read_for_each_pass(table, dealt, source)
    return source, _with_codes(summary, code_of), list(distant_ends(ends, source.landmarks))


def _with_codes(summary: ReadSummary, code_of: Mapping[int, int]) -> ReadSummary:
    """Return the summary with each group's hash replaced by its integer code."""
    code = {**code_of, NO_GROUP: NO_GROUP}
    piles = {
        value: Pile(ByKey({(genuine, code[group]): n for (genuine, group), n in pile.pairs.items()}))
        for value, pile in summary.piles.items()
    }
    return replace(
        summary,
        failed=ByKey({code[group]: n for group, n in summary.failed.items()}),
        pairs=ByKey({(kind, genuine, code[group]): n for (kind, genuine, group), n in summary.pairs.items()}),
        piles=ByKey(piles),
    )


def _read_for_each_pass(table: Table, dealt: Dealt, source: Shards) -> Shards:
    """Return shards that each pass builds again from the table, for a run with no scratch folder.

    A pass stops with an `InputError` if the table's rows have changed.
    """
    reader, numbers = dealt.reader, iter(range(len(source.saved)))
    known = {
        key: [(next(numbers), shard.checksum, shard.groups) for shard in shards]
        for key, (shards, _) in dealt.merged.items()
    }
    changed = f"{table.name}: its rows changed from one pass to the next. Save it first, and read that."

    def chunks(key: int, parts: Iterator[Any]) -> Iterator[PairChunk]:
        for place, (groups, content) in enumerate(reader.contents(parts, ReadSummary()) if key >= 0 else ()):
            if place >= len(known.get(key, [])):
                raise InputError(changed)
            number, checksum, groups_before = known[key][place]
            if content.checksum() != checksum or not np.array_equal(groups, groups_before):
                raise InputError(changed)
            yield source.chunk(number, content)

    return UnsavedShards(**vars(source), rows=table.rows(_score_columns(reader), reader.send), chunks=chunks)


def _gathered(merged: Merged) -> tuple[list[Shard], ReadSummary]:
    """Flatten a job's (shards, `ReadSummary`) by key into one list of shards and one total summary."""
    all_shards = [shard for shards, _ in merged.values() for shard in shards]
    return all_shards, total(summary for _, summary in merged.values())
