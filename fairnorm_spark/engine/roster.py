"""Who is in the tables: their groups, and the checks on their ids, before any vector is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.tables import SIDES, Table, constant, label_columns, look_up
from fairnorm_spark.errors import InputError, Warn, counted, examples
from fairnorm_spark.labels import fold, group_name
from fairnorm_spark.limits import MAX_GROUPS, MAX_SAMPLES_PER_SUBJECT

_MAX_SPELLINGS = 50 * MAX_GROUPS


@dataclass(frozen=True)
class Member:
    """A table on the roster. Of a table of scores, `sides` are those whose samples belong here."""

    table: Table
    in_cohort: bool
    sides: tuple[str, ...] = SIDES


@dataclass(frozen=True)
class Grouping:
    """Group codes count from 0, the test set's groups first, each part in alphabetical order."""

    attributes: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # of each group, in their commonest spelling
    tested: int  # how many of the groups are the test set's
    spellings: dict[tuple[str, ...], int]  # the code of each spelling that occurs
    sizes: dict[str, Counter[int | None]]  # by table key: samples, or sides of pairs, by code

    @property
    def names(self) -> list[str]:
        return [group_name(labels) for labels in self.labels]

    def coded(self, frame: DataFrame, prefix: str = "") -> DataFrame:
        """Add `{prefix}group`, which is null for a sample with no label."""
        columns = label_columns(len(self.attributes), prefix)
        if not columns:
            return frame.withColumn(f"{prefix}group", F.lit(0))
        fields = ", ".join([*(f"{column}: string" for column in columns), f"{prefix}group: int"])
        rows = [
            {**dict(zip(columns, spelling, strict=True)), f"{prefix}group": code}
            for spelling, code in self.spellings.items()
        ]
        codes = frame.sparkSession.range(1).select(F.inline(constant(rows, f"array<struct<{fields}>>")))
        return frame.join(F.broadcast(codes), columns, "left")

    def label(self, attribute: int, code: Column) -> Column:
        return look_up([labels[attribute] for labels in self.labels], "string", code)


def take_roster(
    cluster: Cluster, members: Sequence[Member], attributes: Sequence[str], warn: Warn
) -> Grouping:
    labels = label_columns(len(attributes))
    people = reduce(
        lambda left, right: left.unionByName(right),
        [_people(cluster, member, labels).withColumn("member", F.lit(i)) for i, member in enumerate(members)],
    )
    census = people.groupBy("member", *labels).agg(F.sum("rows")).limit(_MAX_SPELLINGS + 1).collect()
    grouping = _grouping(members, tuple(attributes), [(row[0], tuple(row[1:-1]), row[-1]) for row in census])
    _check_ids(members, grouping.coded(people), warn)
    return grouping


def _people(cluster: Cluster, member: Member, labels: list[str]) -> DataFrame:
    table = member.table
    if table.has("sample_id"):
        return table.frame.select("sample_id", "subject_id", *labels, F.lit(1).cast("long").alias("rows"))

    def side(name: str) -> Column:
        subject = F.col(f"{name}_subject_id") if table.has(f"{name}_subject_id") else F.lit(None)
        return F.struct(
            subject.cast("string").alias("subject_id"), *(F.col(f"{name}_{c}").alias(c) for c in labels)
        )

    people = table.frame.select(F.inline(F.array(*map(side, member.sides))))
    people = cluster.materialize(
        people.groupBy("subject_id", *labels).agg(F.count("*").alias("rows")), "people"
    )
    return people.withColumn("sample_id", F.lit(None).cast("string"))


def _grouping(
    members: Sequence[Member], attributes: tuple[str, ...], census: list[tuple[int, tuple[str, ...], int]]
) -> Grouping:
    labelled = [entry for entry in census if all(label and label.strip() for label in entry[1])]
    keys = {spelling: tuple(map(fold, spelling)) for _, spelling, _ in labelled}
    if len(census) > _MAX_SPELLINGS or len(set(keys.values())) > MAX_GROUPS:
        raise members[0].table.error(
            f"grouping by {examples(attributes)} makes more than {MAX_GROUPS:,} groups, the limit. "
            "Group by a demographic attribute, not by an id or an unrounded number."
        )
    tested = {keys[spelling] for member, spelling, _ in labelled if not members[member].in_cohort}
    ordered = sorted(set(keys.values()), key=lambda key: (key not in tested, key))
    code_of = {key: code for code, key in enumerate(ordered)}
    spellings = {spelling: code_of[key] for spelling, key in keys.items()}

    sizes: dict[str, Counter[int | None]] = {member.table.key: Counter() for member in members}
    for member, spelling, rows in census:
        sizes[members[member].table.key][spellings.get(spelling)] += rows
    for entry in members:
        if not sizes[entry.table.key]:
            raise entry.table.error("it has no rows.")
        if set(sizes[entry.table.key]) == {None}:
            raise entry.table.error(f"no row has a label for {examples(attributes)}.")

    shown = [_commonest(members, labelled, index) for index in range(len(attributes))]
    labels = tuple(tuple(shown[index][label] for index, label in enumerate(key)) for key in ordered)
    clashes = [
        name for name, times in Counter(fold(group_name(group)) for group in labels).items() if times > 1
    ]
    if clashes:
        raise InputError(f"Different labels join into the same group name: {examples(clashes)}. Rename one.")
    return Grouping(attributes, labels, len(tested), spellings, sizes)


def _commonest(
    members: Sequence[Member], census: list[tuple[int, tuple[str, ...], int]], attribute: int
) -> dict[str, str]:
    """The commonest spelling of each folded label: the test set's, if it has the label."""
    uses: Counter[tuple[bool, str]] = Counter()
    for member, spelling, rows in census:
        uses[members[member].in_cohort, spelling[attribute].strip()] += rows
    shown: dict[str, str] = {}
    for _, label in sorted(uses, key=lambda use: (use[0], -uses[use], use[1])):
        shown.setdefault(fold(label), label)
    return shown


_STOPS = {
    "no id": "{count} without a sample_id or a subject_id.",
    "repeated": "sample_id must be unique, but {count} occur more than once: {examples}.",
    "shared": "{count} also in the test set: {examples}. The cohort must hold other people.",
    "huge": f"{{count}} with more than {MAX_SAMPLES_PER_SUBJECT:,} samples, the limit: {{examples}}. "
    "Check subject_id, or set max_samples.",
    "collision": "different subject ids have the same 64-bit hash: {examples}. Rename these subjects.",
}
_NOUNS = {"no id": "row", "repeated": "id"}


def _check_ids(members: Sequence[Member], people: DataFrame, warn: Warn) -> None:
    """Every check in one query, which gives a count and example ids for each kind of problem."""
    member, subject, sample = F.col("member"), F.col("subject_id"), F.col("sample_id")
    in_cohort = member.isin([i for i, entry in enumerate(members) if entry.in_cohort])
    of_samples = member.isin([i for i, entry in enumerate(members) if entry.table.has("sample_id")])
    with_subjects = member.isin([i for i, m in enumerate(members) if m.table.has(f"{m.sides[0]}_subject_id")])

    def problem(kind: str, where: Column, owner: Column, example: Column, count: Column) -> Column:
        found = F.struct(
            F.lit(kind).alias("kind"), owner.alias("member"), example.alias("id"), count.alias("n")
        )
        return F.when(where, found)

    one = F.lit(1).cast("long")
    nameless = (of_samples & sample.isNull()) | ((of_samples | with_subjects) & subject.isNull())
    by_sample = people.where(of_samples | nameless).groupBy("member", "sample_id")
    samples = by_sample.agg(
        F.count("*").alias("times"), F.sum(F.when(nameless, F.col("rows"))).alias("nameless")
    )
    sample_problems = [
        problem("no id", F.col("nameless") > 0, member, sample, F.col("nameless")),
        problem("repeated", (F.col("times") > 1) & sample.isNotNull(), member, sample, one),
    ]
    subjects = (
        people.where(subject.isNotNull())
        .groupBy(F.xxhash64(subject))
        .agg(
            F.min(subject).alias("first"),
            (F.min(subject) != F.max(subject)).alias("collision"),
            F.min(member).alias("member"),
            F.min(F.when(in_cohort, member)).alias("cohort"),
            F.bool_or(~in_cohort).alias("tested"),
            (F.min("group") != F.max("group")).alias("mixed"),
            F.count(sample).alias("samples"),
        )
    )
    first = F.col("first")
    subject_problems = [
        problem("collision", F.col("collision"), member, first, one),
        problem("shared", F.col("tested") & F.col("cohort").isNotNull(), F.col("cohort"), first, one),
        problem("huge", F.col("samples") > MAX_SAMPLES_PER_SUBJECT, member, first, one),
        problem("mixed", F.col("mixed"), member, first, one),
    ]
    problems = samples.select(F.inline(F.array_compact(F.array(*sample_problems)))).unionByName(
        subjects.select(F.inline(F.array_compact(F.array(*subject_problems))))
    )
    some = F.array_distinct(F.array_compact(F.array(F.min("id"), F.min_by("id", F.hash("id")), F.max("id"))))
    found = problems.groupBy("kind", "member").agg(F.sum("n").alias("n"), some.alias("ids")).collect()

    stops = []
    for row in sorted(found, key=lambda row: (row.member, row.kind)):
        table, count = members[row.member].table, counted(row.n, _NOUNS.get(row.kind, "subject"))
        if row.kind == "mixed":
            warn(f"{table.name}: {count} with more than one label; each sample keeps its own.")
        else:
            stops.append(
                f"{table.name}: " + _STOPS[row.kind].format(count=count, examples=examples(sorted(row.ids)))
            )
    if stops:
        raise InputError("\n".join(stops))
