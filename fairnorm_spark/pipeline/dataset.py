"""Check a case's tables and load them. The result is a `Dataset`, which no later step changes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.schema import Draw
from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.labels import SIDES, label_columns
from fairnorm_spark.methods.base import ROLES, TAGS, Profile, score_range
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.pairs.listed import ListedPairs
from fairnorm_spark.pairs.packing import Packing
from fairnorm_spark.pairs.scores import profile_columns
from fairnorm_spark.pairs.shards import ReadSummary, Shards
from fairnorm_spark.passes.census import TableCensus
from fairnorm_spark.passes.uncompared import GenuinesAcross
from fairnorm_spark.pipeline.inputs import (
    Inputs,
    Population,
    count_labels,
    dealt_key,
    score_reader,
    tag_attributes,
    with_listed_scores,
)
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.one_sided import with_original_ids
from fairnorm_spark.spark import sources
from fairnorm_spark.spark.scoring import score_chunks
from fairnorm_spark.spark.tables import INVALID_HINT, Table, count_spellings, with_groups
from fairnorm_spark.stats.sums import total

FAILURE = "failure to acquire"
# False matches of all methods that one tile may hold in memory.
_TILE_ERRORS = 8_000_000


@dataclass(frozen=True)
class Comparisons:
    """The test set or the cohort. `blocks` and `source` are None until loaded, or if nothing needs them."""

    tables: Population
    grouping: Grouping
    in_cohort: bool
    sizes: Mapping[str, Counter[int]]  # by a table's identity: its samples, or sides of pairs, by group
    blocks: Blocks | None = None
    source: AllPairs | Shards | None = None
    profiles: Sequence[Profile] = ()  # those that its samples have
    subjects: Mapping[int, int] | None = None  # the people of each group, if the tables name them
    mixed: bool = False  # whether some subject has samples in several groups
    tags: Mapping[str, Grouping] = field(default_factory=dict)  # what the codes of each of its `TAGS` mean

    @property
    def groups(self) -> list[str]:
        return self.grouping.names[: None if self.in_cohort else self.grouping.tested]

    @property
    def kind(self) -> str:
        return "scores" if self.tables.scores else "listed pairs" if self.tables.pairs else "all-against-all"

    @property
    def independent(self) -> bool:
        return bool(self.tables.scores and not self.tables.scores.has("gallery_subject_id"))


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs  # the tables as the protocol made them
    test: Comparisons
    cohort: Comparisons

    @property
    def required(self) -> list[str]:
        """List the groups that a method must serve: the test set's or, with none, all."""
        return self.test.groups or self.cohort.groups

    def small_cohorts(self, least: int) -> dict[str, int]:
        """Return the groups that have some people in the cohort, but fewer than this, and their numbers."""
        people = sorted((self.cohort.subjects or {}).items())
        return {self.cohort.groups[code]: count for code, count in people if count < least}


def check_tables(job: CaseRun, inputs: Inputs, *, to_load: bool = True, tags: bool = True) -> Dataset:
    """Check the ids and form the groups. If `load` is to follow, it may find its scores already read."""
    with job.journal.stage("checking the tables"):
        test, cohort = (
            replace(people, scores=with_listed_scores(people), pairs=None) if people.scores else people
            for people in (inputs.test, inputs.cohort)
        )
        tags = tags and bool(tag_attributes(job))
        found = count_labels(job, replace(inputs, test=test, cohort=cohort), to_load=to_load and not tags)
        labels = (sum((Counter(own.labels) for own in half.values()), Counter()) for half in found)
        grouping = Grouping.of(job.case.protocol.group_by, *labels)
        sizes = {identity: grouping.sizes(own.labels) for half in found for identity, own in half.items()}
        tested, others = (
            _with_people(job, Comparisons(tables, grouping, in_cohort, sizes), found[in_cohort])
            for tables, in_cohort in ((test, False), (cohort, True))
        )
        return Dataset(inputs, _with_tags(job, tested) if tags else tested, others)


def _with_people(job: CaseRun, compared: Comparisons, found: Mapping[str, TableCensus]) -> Comparisons:
    """Add each group's number of people. Under `group_side`, only that side's people are the group's own."""
    table, side = compared.tables.scores or compared.tables.embeddings, job.case.protocol.group_side
    if table and side != "both" and not compared.independent:
        prefix = table.prefixes([side])[0]
        own = with_groups(
            table.frame if prefix else table.frame.where(F.col("role") == side), compared.grouping, prefix
        )
        rows = own.groupBy(f"{prefix}group").agg(F.count_distinct(f"{prefix}subject_id")).dropna().collect()
        return replace(compared, subjects={row[0]: row[1] for row in rows})
    code_of, censuses = compared.grouping.code_of_hash(), [found[table.identity]] if table else found.values()
    subjects = {code_of[group]: count for own in censuses for group, count in own.subjects.items()}
    return replace(
        compared, subjects=subjects or None, mixed=any("mixed" in own.problems for own in censuses)
    )


def _with_tags(job: CaseRun, test: Comparisons) -> Comparisons:
    """Give each test sample the codes of its `TAGS`, as profiles. With no label, the code is UNLABELLED."""
    table, wanted, groupings = test.tables.scores or test.tables.embeddings, tag_attributes(job), {}
    assert table
    frame, prefixes = table.frame, table.prefixes(SIDES)
    profiles = [Profile(kind, role) for kind in TAGS if kind in wanted for role in ROLES]
    for kind, attributes in wanted.items():
        own = [f"{prefix}{kind}_" for prefix in prefixes]
        if not table.has(*label_columns(1, own[0])):
            raise InputError(
                f"The model's groups, by {attributes[0].name}, must be among those of a fused system."
            )
        counts = (count_spellings(table.frame, label_columns(len(attributes), prefix)) for prefix in own)
        groupings[kind] = Grouping.of([a.name for a in attributes], sum(map(Counter, counts), Counter()), {})
        frame = with_groups(frame, groupings[kind], *own).fillna(
            UNLABELLED, [f"{prefix}group" for prefix in own]
        )
    for profile in profiles if test.tables.scores else ():
        values = F.col(f"{profile.key}_group").cast("double"), F.lit(1.0)
        frame = frame.withColumns(dict(zip(profile_columns([profile]), values, strict=True)))
    tagged = table.with_frame(frame, "tagged")
    tables = (
        replace(test.tables, scores=tagged) if test.tables.scores else replace(test.tables, embeddings=tagged)
    )
    sizes = {tagged.identity: test.sizes[table.identity]}
    return replace(test, tables=tables, sizes=sizes, profiles=profiles, tags=groupings)


def load(job: CaseRun, compared: Comparisons, *, pairs: bool = True) -> Comparisons:
    """Read, check and store the embeddings and, with `pairs`, the scores or the listed pairs."""
    tables, config, groups = compared.tables, job.config, len(compared.groups)
    blocks = pack_embeddings(job, compared) if tables.embeddings else None
    source: AllPairs | Shards | None = None
    if pairs and tables.scores:
        source = read_scores(job, compared)
    elif pairs and blocks and tables.pairs:
        source = _score_listed(job, compared, tables.pairs, blocks)
    elif blocks and not (tables.scores or tables.pairs):
        reject = config.on_invalid == "reject"
        source = AllPairs(blocks, groups, job.case.protocol.across_groups, reject, config.kernel)
    return replace(compared, blocks=blocks, source=source)


def pack_embeddings(job: CaseRun, compared: Comparisons, *, only_check: bool = False) -> Blocks:
    table, grouping, config, cluster = compared.tables.embeddings, compared.grouping, job.config, job.cluster
    assert table
    similarity, sizes = job.case.system.similarity, compared.sizes[table.identity]
    error_share = 0 if job.case.is_search else sum(job.case.targets) * len(job.case.methods)
    block_size = min(config.block_size, math.isqrt(int(_TILE_ERRORS / max(error_share, 1e-3))))

    def pack() -> tuple[Blocks, ReadSummary]:
        folder = None if only_check else cluster.folder("blocks")
        described = [sizes[code] for code in range(len(grouping.labels))], similarity, table.has("role")
        packing = Packing(
            grouping, *described, *sources.first_length(table), block_size, folder, compared.profiles
        )
        return sources.pack(cluster, table, packing)

    with job.journal.stage(f"packing {table.key.replace('_', ' ')}"):
        blocks, found = job.run.once(pack, table.identity, grouping.codes, similarity, block_size)
    _require_unchanged(table, sizes.total(), found)
    if found.failed and config.on_invalid == "error":
        raise table.error(
            f"{counted(sum(found.failed.values()), 'sample')} with a null, non-finite or all-zero embedding: "
            f"{examples(sorted(found.examples))}.\n{INVALID_HINT}"
        )
    if found.twins:
        job.journal.warn(
            f"{table.name}: {counted(found.twins, 'sample')} have the very embedding of another subject's "
            f"sample, such as {examples(sorted(found.twin_examples))}. If that is how the matcher reports no "
            "face, make those embeddings null and set on_invalid. Otherwise, check their subject ids"
        )
    _record(job, compared, table, found, "sample")
    return blocks


def _score_listed(job: CaseRun, compared: Comparisons, table: Table, blocks: Blocks) -> Shards:
    cluster, reject, groups = job.cluster, job.config.on_invalid == "reject", len(compared.groups)

    def score() -> tuple[Shards, ReadSummary]:
        if not (pairs := table.count()):
            raise table.error("it has no rows.")
        listed = ListedPairs(blocks, pairs, groups, reject, compared.in_cohort, cluster.folder("shards"))
        return sources.score_listed(cluster, table, listed)

    with job.journal.stage(f"scoring {table.key.replace('_', ' ')}"):
        source, found = job.run.once(score, table.identity, blocks.blocks[0], groups, compared.in_cohort)
    if found.unknown:
        shown = examples(sorted(set(found.examples)))
        raise table.error(f"{counted(found.unknown, 'pair')} with an id that the embeddings lack: {shown}.")
    _record(job, compared, table, found, "pair")
    return source


def read_scores(job: CaseRun, compared: Comparisons) -> Shards:
    table, sign, shared = compared.tables.scores, job.case.sign, job.run.shared
    assert table
    rows, key = compared.sizes[table.identity].total() // 2, dealt_key(job, table)
    if key not in shared:  # unless the census has done it
        with job.journal.stage(f"reading {table.key.replace('_', ' ')}"):
            reader = score_reader(job, table, rows, compared.profiles)
            shared[key] = reader, sources.deal_scores(job.cluster, table, reader)
    (reader, dealt), groups, code_of = shared[key], len(compared.groups), compared.grouping.code_of_hash()
    source, found, piles = sources.score_shards(table, reader, dealt, groups, code_of)
    _require_unchanged(table, rows, found)
    if found.unknown:
        has_subjects = table.has("gallery_subject_id")
        problem = (
            "disagrees with the subject ids" if has_subjects else "is not true or false, 1 or 0, yes or no"
        )
        shown = table.pair_examples(~F.coalesce(table.is_genuine() == F.col("genuine"), F.lit(False)))
        raise table.error(f"in {counted(found.unknown, 'row')}, `genuine` {problem}: {shown}.")
    refuse_failures(job, table, sum(found.failed.values()))
    for end, count in piles:
        score = 0.0 + sign * end
        job.journal.warn(
            f"{table.name}: {counted(count, 'pair')} have the score {score:g}, far from all others. "
            f"If that is how the matcher reports no face, set `invalid_scores: [{score!r}]` and on_invalid"
            + ". If it stands for no candidate, leave it"
            * job.case.is_search
        )
    _check_scale(job, table, source, found)
    _record(job, compared, table, found, "pair")
    return source


def _require_unchanged(table: Table, rows: int, found: ReadSummary) -> None:
    if (now := found.fingerprint.rows) != rows:
        raise table.error(f"it had {rows:,} rows and then {now:,}; it must not change during a run.")


def refuse_failures(job: CaseRun, table: Table, failed: int) -> None:
    if failed and job.config.on_invalid == "error":
        kind = "a null or non-finite score" + ", or one of invalid_scores" * bool(table.invalid)
        shown = table.pair_examples(table.usable_score().isNull())
        raise table.error(f"{counted(failed, 'pair')} with {kind}: {shown}.\n{INVALID_HINT}")


def _check_scale(job: CaseRun, table: Table, source: Shards, found: ReadSummary) -> None:
    score_type = job.case.score_type
    low, high = score_range(score_type)
    if len(source.landmarks) and (source.landmarks[0] < low or source.landmarks[-1] > high):
        shown = table.pair_examples(~table.usable_score().between(low, high))
        raise table.error(
            f"a {score_type} score must lie from {low:g} to {high:g}, unlike those of {shown}. "
            "If the matcher writes a placeholder where it found no face, name it in invalid_scores."
        )
    if found.ranked_right < found.ranked / 2 and not table.hardest:
        side, other = ("higher", "similarity") if score_type == "distance" else ("lower", "distance")
        raise table.error(
            f"genuine pairs score {side} than impostor pairs, which is the wrong side for the score type "
            f"{score_type}. If these scores are a {other}, use --score-type {other} (score_type: {other})."
        )


def _record(job: CaseRun, compared: Comparisons, table: Table, found: ReadSummary, unit: str) -> None:
    job.journal.read(table, found.fingerprint)
    job.journal.leave_out(table, "no label", unit, {None: found.unlabelled})
    if not (job.case.is_search and table.key == "scores"):  # a search counts these by the probe's group
        job.journal.leave_out(
            table, FAILURE, unit, {compared.groups[g]: found.failed[g] for g in sorted(found.failed)}
        )
    for count, noun in ((found.repeated, "repeated pair"), (found.self_pairs, "self pair")):
        if count:
            job.journal.warn(f"{table.name}: {counted(count, noun)}, kept")


def count_genuines_across(job: CaseRun, test: Comparisons) -> None:
    """Record the genuine pairs that a protocol never compares, because it pairs samples within groups."""
    protocol, table = job.case.protocol, test.tables.embeddings
    within_groups = isinstance(protocol.pairs, Draw) or not (protocol.pairs or protocol.cross_group)
    if table and test.blocks and test.mixed and within_groups:
        counting = GenuinesAcross(test.blocks, len(test.groups), job.config.on_invalid == "reject")
        with job.journal.stage("checking the tables"):
            counts = total(job.cluster.run_by_key(counting, test.blocks).values())
        job.journal.leave_out_across(table, dict(zip(test.groups, counts.tolist(), strict=True)))


def oriented(job: CaseRun, table: Table, grouping: Grouping, sides: Sequence[str] = SIDES) -> DataFrame:
    """Make a score frame of a table of scores."""
    frame = with_groups(table.frame, grouping, *(f"{side}_" for side in sides))
    return frame.withColumn("score", table.usable_score(job.case.sign))


def with_own_ids(job: CaseRun, compared: Comparisons, pairs: DataFrame) -> DataFrame:
    """Undo the renaming of embeddings under `group_side`, in a frame of pairs."""
    return pairs if compared.tables.scores else with_original_ids(pairs, job.case.protocol.group_side)


def score_frame(job: CaseRun, compared: Comparisons) -> DataFrame:
    """Make a score frame of the pairs that the audit counts."""
    if not (table := compared.tables.scores):
        assert compared.source
        return with_own_ids(job, compared, score_chunks(job.cluster, compared.source, compared.profiles))
    labelled = F.col("gallery_group").isNotNull() & F.col("probe_group").isNotNull()
    rejected = table.is_genuine() & F.lit(job.config.on_invalid == "reject")
    return oriented(job, table, compared.grouping).where(labelled & (F.col("score").isNotNull() | rejected))
