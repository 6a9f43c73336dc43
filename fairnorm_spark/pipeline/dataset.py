"""A case's checked tables with their groups. No step changes a `Dataset`: each returns a fuller one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import SIDES, label_columns
from fairnorm_spark.methods.base import ROLES, TAGS, Profile
from fairnorm_spark.pairs.all_pairs import AllPairs
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.grouping import UNLABELLED, Grouping
from fairnorm_spark.pairs.scores import profile_columns
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.pairs.tally import ReadSummary
from fairnorm_spark.passes.census import TableCensus
from fairnorm_spark.pipeline.reading.checks import check_ids, with_listed_scores
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, tag_attributes
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.one_sided import with_original_ids
from fairnorm_spark.spark.scoring import score_chunks
from fairnorm_spark.spark.sources import Dealt
from fairnorm_spark.spark.tables import Table, count_spellings, with_groups


@dataclass(frozen=True, kw_only=True)
class Comparisons:
    """The test set or the cohort: its tables and groups and, once it is loaded, its blocks and pairs."""

    tables: Population
    grouping: Grouping
    in_cohort: bool
    sizes: Mapping[str, Counter[int]]  # by a table's identity: its samples, or sides of pairs, by group
    subjects: Mapping[int, int] | None = None  # the people of each group, if the tables name them
    mixed: bool = False  # whether some subject has samples in several groups
    tags: Mapping[str, Grouping] = field(default_factory=dict)  # what the codes of each of its `TAGS` mean
    dealt: Dealt | None = None  # its scores, if checking their ids has read them already
    # The rest is None, or empty, until it is loaded, or if nothing needs it.
    blocks: Blocks | None = None
    source: AllPairs | Shards | None = None
    samples_read: ReadSummary | None = None  # what reading the embeddings found
    pairs_read: ReadSummary | None = None  # and the scores, or the listed pairs
    profiles: Sequence[Profile] = ()  # those that its samples have

    @property
    def groups(self) -> list[str]:
        """The group names, in the order of their codes. A cohort lists the test set's first, then its own."""
        return self.grouping.names[: None if self.in_cohort else self.grouping.tested]

    @property
    def kind(self) -> str:
        """Where the pairs come from: `scores`, `listed pairs` or `all-against-all`."""
        if self.tables.scores:
            return "scores"
        return "listed pairs" if self.tables.pairs else "all-against-all"

    @property
    def independent(self) -> bool:
        """Whether these are scores with no subject ids, so that pairs must be treated as independent."""
        return bool(self.tables.scores and not self.tables.scores.has("gallery_subject_id"))

    @property
    def failures(self) -> int:
        """The number of failures to acquire: failed scores if scores are given, else failed embeddings.

        It is 0 until the tables are loaded.
        """
        read = self.pairs_read if self.tables.scores else self.samples_read
        return sum(read.failed.values()) if read else 0


@dataclass(frozen=True)
class Dataset:
    """The test set and the cohort of one case."""

    inputs: Inputs  # the tables as the protocol made them
    test: Comparisons
    cohort: Comparisons

    @property
    def required(self) -> list[str]:
        """The names of the groups that a method must be fitted for: the test set's, or else the cohort's."""
        return self.test.groups or self.cohort.groups

    def small_cohorts(self, least: int) -> dict[str, int]:
        """Return the number of cohort people in each group that has some, but fewer than `least`."""
        people = sorted((self.cohort.subjects or {}).items())
        return {self.cohort.groups[code]: count for code, count in people if count < least}


def check_tables(job: CaseRun, inputs: Inputs, *, to_load: bool = True, tags: bool = True) -> Dataset:
    """Check the ids of a case's tables, form the groups, and count each group's people.

    With `to_load`, files of scores may be sorted into shards in the same reading, to spare a second one. With
    `tags`, test samples also get their `adjust_for` stratum and their group in a deployed model.
    """
    with job.journal.step("checking the tables"):
        test, cohort = (
            replace(people, scores=with_listed_scores(people), pairs=None) if people.scores else people
            for people in (inputs.test, inputs.cohort)
        )
        tags = tags and bool(tag_attributes(job))
        checked = check_ids(job, replace(inputs, test=test, cohort=cohort), to_load=to_load and not tags)
        grouping = Grouping.of(job.case.protocol.group_by, _labels(checked.test), _labels(checked.cohort))
        sizes = {
            identity: grouping.sizes(census.labels)
            for identity, census in (checked.test | checked.cohort).items()
        }

        def comparisons(
            tables: Population, censuses: Mapping[str, TableCensus], in_cohort: bool
        ) -> Comparisons:
            dealt = checked.dealt.get(tables.scores.identity) if tables.scores else None
            compared = Comparisons(
                tables=tables, grouping=grouping, in_cohort=in_cohort, sizes=sizes, dealt=dealt
            )
            return _with_people(job, compared, censuses)

        tested = comparisons(test, checked.test, in_cohort=False)
        others = comparisons(cohort, checked.cohort, in_cohort=True)
        return Dataset(inputs, _with_tags(job, tested) if tags else tested, others)


def _labels(censuses: Mapping[str, TableCensus]) -> Counter[tuple[str | None, ...]]:
    """Add up the tables' counts of each combination of labels."""
    return sum((Counter(census.labels) for census in censuses.values()), Counter())


def _with_people(job: CaseRun, compared: Comparisons, censuses: Mapping[str, TableCensus]) -> Comparisons:
    """Return `compared` with `subjects`, each group's number of people, and `mixed`: whether any is in two.

    If `group_side` is `gallery` or `probe`, only that side's people are counted, and `mixed` is left as it
    is.
    """
    side = job.case.protocol.group_side
    if compared.tables and side != "both" and not compared.independent:
        table = compared.tables.main
        prefix = table.prefixes([side])[0]
        of_side = table.frame if prefix else table.frame.where(F.col("role") == side)
        by_group = with_groups(of_side, compared.grouping, prefix).groupBy(f"{prefix}group")
        rows = by_group.agg(F.count_distinct(f"{prefix}subject_id")).dropna().collect()
        return replace(compared, subjects={row[0]: row[1] for row in rows})
    relevant = [censuses[compared.tables.main.identity]] if compared.tables else censuses.values()
    code_of = compared.grouping.code_of_hash()
    subjects = {code_of[group]: count for census in relevant for group, count in census.subjects.items()}
    mixed = any("mixed" in census.problems for census in relevant)
    return replace(compared, subjects=subjects or None, mixed=mixed)


def _with_tags(job: CaseRun, test: Comparisons) -> Comparisons:
    """Give each test sample the integer codes of its `adjust_for` stratum and its group in a deployed model.

    The codes are stored as profiles, so that they travel with the sample. A missing label gets UNLABELLED.
    """
    table, wanted, groupings = test.tables.main, tag_attributes(job), {}
    frame = table.frame
    profiles = [Profile(kind, role) for kind in TAGS if kind in wanted for role in ROLES]
    for kind, attributes in wanted.items():
        prefixes = [f"{prefix}{kind}_" for prefix in table.prefixes(SIDES)]
        if not table.has(*label_columns(1, prefixes[0])):
            raise InputError(
                f"The model's groups, by {attributes[0].name}, must be among those of a fused system."
            )
        spellings: Counter[tuple[str | None, ...]] = Counter()
        for prefix in prefixes:
            spellings.update(count_spellings(table.frame, label_columns(len(attributes), prefix)))
        groupings[kind] = Grouping.of([attribute.name for attribute in attributes], spellings, {})
        frame = with_groups(frame, groupings[kind], *prefixes)
        frame = frame.fillna(UNLABELLED, [f"{prefix}group" for prefix in prefixes])
    for profile in profiles if test.tables.scores else ():
        centre, scale = profile_columns([profile])
        frame = frame.withColumns({centre: F.col(f"{profile.key}_group").cast("double"), scale: F.lit(1.0)})
    tagged = table.with_frame(frame, "tagged")
    tables = (
        replace(test.tables, scores=tagged) if test.tables.scores else replace(test.tables, embeddings=tagged)
    )
    sizes = {tagged.identity: test.sizes[table.identity]}
    return replace(test, tables=tables, sizes=sizes, profiles=profiles, tags=groupings, dealt=None)


def oriented(job: CaseRun, table: Table, grouping: Grouping, sides: Sequence[str] = SIDES) -> DataFrame:
    """Return a table's scores with the group codes of these `sides`, and with higher meaning more alike.

    A distance is negated, and a failure to acquire becomes null.
    """
    frame = with_groups(table.frame, grouping, *(f"{side}_" for side in sides))
    return frame.withColumn("score", table.usable_score(job.case.sign))


def with_original_sample_ids(job: CaseRun, compared: Comparisons, pairs: DataFrame) -> DataFrame:
    """Strip the copy suffix from the sample ids in a frame of pairs, to give the ids that the user gave.

    Only a one-sided `group_side` on embeddings copies samples. Other pairs are returned as they are.
    """
    return pairs if compared.tables.scores else with_original_ids(pairs, job.case.protocol.group_side)


def score_frame(job: CaseRun, compared: Comparisons) -> DataFrame:
    """Return a row for each pair that the audit counts, with its group codes and its raw score.

    The scores are the given ones or are computed from the embeddings, and higher means more alike.
    """
    if not (table := compared.tables.scores):
        assert compared.source
        pairs = score_chunks(job.cluster, compared.source, compared.profiles)
        return with_original_sample_ids(job, compared, pairs)
    labelled = F.col("gallery_group").isNotNull() & F.col("probe_group").isNotNull()
    rejected = table.is_genuine() & F.lit(job.config.on_invalid == "reject")
    counted = labelled & ~table.meets_itself() & (F.col("score").isNotNull() | rejected)
    return oriented(job, table, compared.grouping).where(counted)
