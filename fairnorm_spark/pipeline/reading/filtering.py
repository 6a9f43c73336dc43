"""Leave out the rows that a protocol's `keep` and `exclude` name, in every table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark import omissions
from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.labels import SIDES, fold
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline.reading.checks import with_listed_scores
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, keep_columns
from fairnorm_spark.pipeline.reading.left_out import count_by_group, fewer_pairs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols import filters
from fairnorm_spark.protocols.filters import KEPT
from fairnorm_spark.protocols.samples import within
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import Table, fingerprint

# Adds the column KEPT to a frame, whose people's columns have these prefixes.
Mark = Callable[[DataFrame, Sequence[str]], DataFrame]


@dataclass(frozen=True, kw_only=True)
class KeptLabelAbsent(Notice):
    """A group that was asked for is not in the data, perhaps through a slip, and so was not judged."""

    code = "kept_label_absent"
    attribute: str
    labels: tuple[str, ...]

    def wording(self) -> str:
        return f"keep: no sample has the {self.attribute} {examples(self.labels)}. Correct it, or remove it"


@dataclass(frozen=True, kw_only=True)
class BlankExclusions(Notice):
    """A notice that some rows of the `exclude` list name no sample and no subject."""

    code = "blank_exclusions"
    blocks_pass = False
    rows: int

    def wording(self) -> str:
        return f"{counted(self.rows, 'row')} named no sample and no subject"


@dataclass(frozen=True, kw_only=True)
class UnmatchedExclusions(Notice):
    """A notice that some ids of the `exclude` list are in no table, so that nothing was left out for them."""

    code = "unmatched_exclusions"
    blocks_pass = False
    ids: int

    def wording(self) -> str:
        return f"{counted(self.ids, 'id')} matched no sample and no subject"


def only_kept(job: CaseRun, inputs: Inputs) -> Inputs:
    """Filter a case's tables to the rows whose attributes have the labels or ranges that `keep` asks for.

    Give notice of the rows left out, and of any label in `keep` that no sample has.
    """
    keep, rules, seen = job.case.protocol.keep, keep_columns(job.case), set[tuple[str, str]]()
    inputs = _filtered(job, inputs, partial(filters.mark_kept, rules, seen), omissions.NOT_KEPT, str(keep))
    for attribute, (column, rule) in zip(keep, rules.items(), strict=True):
        if absent := tuple(label for label in rule.labels if (column, fold(label)) not in seen):
            job.notice(KeptLabelAbsent(attribute=attribute, labels=absent))
    return inputs


def not_excluded(job: CaseRun, inputs: Inputs) -> Inputs:
    """Keep the rows whose samples and subjects are not on the `exclude` list."""
    if not inputs.exclude:  # the list is empty
        return inputs
    mark = partial(filters.mark_not_excluded, _checked_exclusions(job, inputs, inputs.exclude))
    return _filtered(job, inputs, mark, omissions.EXCLUDED, inputs.exclude.identity)


def _checked_exclusions(job: CaseRun, inputs: Inputs, table: Table) -> DataFrame:
    """Return the `exclude` list as rows of `column` and `id`, and give notice of blank or unmatched entries.

    `column` says whether the id is a sample's or a subject's. Raise `InputError` if the list names a kind of
    id that a test table lacks.
    """
    rows = job.cluster.materialize(filters.exclusions(table.frame), "exclude")
    listed = rows.dropna().drop("count")
    job.read(table, fingerprint(listed))
    for blank in rows.where(F.col("id").isNull()).collect():
        job.notice(BlankExclusions(table=table.name, rows=blank["count"]))
    wanted, unmatched = {row.column for row in listed.select("column").distinct().collect()}, listed
    for described, in_cohort, sides in inputs.described:
        prefixes = described.prefixes(sides)
        for column in sorted(wanted):
            if described.has(*(names := [filters.id_column(prefix, column) for prefix in prefixes])):
                ids = described.frame.select(
                    F.lit(column).alias("column"), F.explode(F.array(*names)).alias("id")
                )
                unmatched = unmatched.join(ids, ["column", "id"], "left_anti")
            elif not in_cohort:
                raise table.error(f"it names a {column}, but {described.name} lacks {' and '.join(names)}.")
    if count := unmatched.count():
        shown = tuple(row.id for row in unmatched.orderBy("id").take(EXAMPLES + 1))
        job.notice(UnmatchedExclusions(table=table.name, ids=count, example_ids=shown))
    return listed


def _filtered(job: CaseRun, inputs: Inputs, mark: Mark, reason: omissions.Reason, step: str) -> Inputs:
    """Keep the rows that `mark` keeps in every table, and give notice of the rest. Stop if none is kept."""

    def filtered(table: Table, sides: Sequence[str] = SIDES) -> Table:
        prefixes = table.prefixes(sides)
        marked = mark(table.frame, prefixes)
        gone = count_by_group(job, marked.where(~F.col(KEPT)), prefixes)
        job.leave_out(table, reason, "sample" if prefixes == [""] else "pair", gone)
        kept = saved(job.cluster, table.with_frame(marked.where(KEPT).drop(KEPT), step))
        if not kept.count():
            raise table.error(f"every row is {reason.words}.")
        return kept

    def population(given: Population) -> Population:
        samples = given.embeddings and filtered(given.embeddings)
        if given.scores:
            return Population(samples, filtered(with_listed_scores(given)))
        if given.pairs and samples:
            remaining = within(given.pairs.frame, samples.frame.select("sample_id"), "id")
            return Population(samples, pairs=fewer_pairs(job, given.pairs, remaining))
        return replace(given, embeddings=samples)

    galleries, probes = inputs.gallery_cohort_scores, inputs.probe_cohort_scores
    return replace(
        inputs,
        test=population(inputs.test),
        cohort=population(inputs.cohort),
        gallery_cohort_scores=galleries and filtered(galleries, ["probe"]),
        probe_cohort_scores=probes and filtered(probes, ["gallery"]),
    )
