"""The tables of one system under one protocol, opened as they were given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pyspark.sql import DataFrame

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.schema import Keep, TableRef
from fairnorm_spark.formats.ijb import is_pair_list
from fairnorm_spark.labels import SIDES, label_columns
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import load_model
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.results.accounting import Ledger
from fairnorm_spark.spark.columns import Attribute, Opened
from fairnorm_spark.spark.dates import calendar_of
from fairnorm_spark.spark.opening import Wanted, open_table
from fairnorm_spark.spark.reading import Reader
from fairnorm_spark.spark.tables import Table


@dataclass(frozen=True)
class Population:
    """The embeddings, scores and list of pairs of the test set or of the cohort. Any of them may be absent.

    The pairs to compare are the rows of `scores` if there are any, else the listed `pairs`, else all against
    all. `set_aside` counts the pairs that were given but have been removed from these tables.
    """

    embeddings: Table | None = None
    scores: Table | None = None
    pairs: Table | None = None
    set_aside: Ledger = field(default_factory=Ledger)  # pairs that were given, and that these tables lack

    def __bool__(self) -> bool:
        return bool(self.embeddings or self.scores)

    @property
    def main(self) -> Table:
        """The table that says who is compared: the scores if there are any, else the embeddings."""
        table = self.scores or self.embeddings
        assert table
        return table

    def under(self, prefix: str) -> Population:
        """Return a copy whose tables are keyed as the settings `{prefix}embeddings`, `scores` and `pairs`.

        The prefix is `cohort_` to make them a cohort's, and empty for a test set. No rows change.
        """
        return replace(
            self,
            embeddings=self.embeddings and replace(self.embeddings, key=f"{prefix}embeddings"),
            scores=self.scores and replace(self.scores, key=f"{prefix}scores"),
            pairs=self.pairs and replace(self.pairs, key=f"{prefix}pairs"),
        )


class PeopleTable(NamedTuple):
    """A table of embeddings or scores, with whether its people are the cohort's, and on which sides."""

    table: Table
    in_cohort: bool
    sides: Sequence[str]  # of a table of pairs, those whose people it describes


@dataclass(frozen=True)
class Inputs:
    """A case's opened input tables: the test set's, the cohort's, and any further ones.

    Those are the test samples' scores against the cohort, the `exclude` list, the samples' roles, and the
    searches that returned no candidate.
    """

    test: Population
    cohort: Population = field(default_factory=Population)
    gallery_cohort_scores: Table | None = None
    probe_cohort_scores: Table | None = None
    exclude: Table | None = None
    samples: Table | None = None  # beside scores, if that table has roles
    without_candidates: DataFrame | None = None  # the searches that returned nothing, or failed

    @property
    def described(self) -> list[PeopleTable]:
        """The tables of embeddings and of scores that the case has, each with whose people it describes."""
        given = [
            (self.test.embeddings, False, SIDES),
            (self.test.scores, False, SIDES),
            (self.cohort.embeddings, True, SIDES),
            (self.cohort.scores, True, SIDES),
            (self.gallery_cohort_scores, True, ("probe",)),
            (self.probe_cohort_scores, True, ("gallery",)),
        ]
        return [PeopleTable(table, in_cohort, sides) for table, in_cohort, sides in given if table]


def match_columns(case: Case) -> dict[str, str]:
    """Name the internal column of each attribute that a draw matches on."""
    return {attribute: f"match_{index}" for index, attribute in enumerate(case.protocol.matched)}


def keep_columns(case: Case) -> dict[str, Keep]:
    """Map the internal column of each `keep` rule, such as `keep_0`, to that rule."""
    return {f"keep_{index}": rule for index, rule in enumerate(case.protocol.keep.values())}


def deployed_model(job: CaseRun) -> Model | None:
    """Return the saved model in the system's `model` setting, or None. A path is loaded once in a run."""
    given = job.case.system.model

    def load() -> Model:
        return load_model(given)

    return job.run.once(load, given) if isinstance(given, str) else given


def tag_attributes(job: CaseRun) -> dict[str, list[Attribute]]:
    """Return the attributes that test samples need beside their group, under the keys `stratum` and `model`.

    `stratum` lists those of `adjust_for`. `model` lists those that a deployed model groups by, unless the
    protocol's groups already tell the model's group. A key that is not needed is absent.
    """
    protocol, model, tags = job.case.protocol, deployed_model(job), {}
    if protocol.adjust_for:
        tags["stratum"] = [Attribute(name, protocol.bands.get(name, ())) for name in protocol.adjust_for]
    if model and model.needs_group:
        of_model = [Attribute(name, model.bands.get(name, ()), side=model.role) for name in model.group_by]
        # A curve needs the group of one side. A per-sample method needs that of both, and by the same rule.
        sides = [model.group_side] if model.needs_embeddings else ["both", model.role]
        among_the_groups = all(
            attribute.name in protocol.group_by
            and [*attribute.edges] == protocol.bands.get(attribute.name, [])
            for attribute in of_model
        )
        if not (among_the_groups and protocol.group_side in sides):
            tags["model"] = of_model
    return tags


def _attributes(job: CaseRun) -> dict[str, Attribute]:
    """Map the internal columns for `group_by`, a draw's `match` and `keep` to their attributes."""
    protocol, bands, attributes = job.case.protocol, job.case.protocol.bands, {}
    for column, name in zip(label_columns(len(protocol.group_by)), protocol.group_by, strict=True):
        attributes[column] = Attribute(name, bands.get(name, ()), side=protocol.group_side)
    for name, column in match_columns(job.case).items():
        attributes[column] = Attribute(name, bands.get(name, ()))
    for name, (column, rule) in zip(protocol.keep, keep_columns(job.case).items(), strict=True):
        attributes[column] = (
            Attribute(name, bands.get(name, ())) if rule.labels else Attribute(name, numeric=True)
        )
    return attributes


def _tags(job: CaseRun) -> dict[str, Attribute]:
    """Map the test set's internal columns for strata and a deployed model's groups to their attributes."""
    return {
        column: attribute
        for kind, attributes in tag_attributes(job).items()
        for column, attribute in zip(label_columns(len(attributes), f"{kind}_"), attributes, strict=True)
    }


def attribute_names(job: CaseRun) -> dict[str, str]:
    """Give the user's name for each internal column that holds an attribute."""
    return {column: attribute.name for column, attribute in (_attributes(job) | _tags(job)).items()}


def _used_columns(job: CaseRun) -> list[str]:
    """List, sorted, the user's columns that any case of the audit reads, beside the standard ones.

    They are the attributes of protocols and models, and the columns for templates, transactions and periods.
    """
    used: set[str] = set()
    for case in (job.case, *cases(job.config)):
        model, system = deployed_model(replace(job, case=case)), case.system
        used.update(case.protocol.attributes, model.group_by if model and model.needs_group else ())
        if system.pool_by:
            used.update([system.pool_by, "media_id"])
        used.update(filter(None, [system.transaction_by, job.config.period_by]))
    return sorted(used)


def reader_for(job: CaseRun, *, test_set: bool) -> Reader:
    """Make the `Reader` that opens a case's tables, with its renamed columns and the attributes to read.

    A reader for the `test_set` also reads periods, strata and a deployed model's labels. Cases that name the
    same file share its converted copy.
    """

    def open_once(wanted: Wanted) -> tuple[Opened, list[Notice]]:
        ref = wanted.ref
        file = (ref.path, ref.format, ref.metadata, wanted.kind, wanted.renamed, wanted.attributes)
        return job.run.once(lambda: open_table(job.cluster, wanted), file if ref.path else id(ref.frame))

    renamed = job.config.columns | job.case.system.columns
    attributes = _attributes(job) | (_tags(job) if test_set else {})
    if job.case.vocabulary.one_person_per_row:  # who then stands on both sides of the pair
        names = ["subject_id", *(attribute.name for attribute in attributes.values())]
        renamed |= {f"{side}_{name}": renamed.get(name, name) for side in SIDES for name in names}
    return Reader(
        open_table=open_once,
        notify=job.notice,
        label=job.case.label,
        renamed=renamed,
        attributes=attributes,
        used_columns=_used_columns(job),
        period_by=job.config.period_by if test_set else None,
    )


def open_tables(job: CaseRun, *, search: bool = False) -> Inputs:
    """Open all of a case's input tables, unfiltered, and raise `InputError` for a missing file or column.

    The test scores of a `search` need no labels for the gallery.
    """
    system, protocol = job.case.system, job.case.protocol
    of_cohort = reader_for(job, test_set=False)

    def against(key: str, described: str) -> Table | None:
        ref = getattr(system, key)
        return of_cohort.scores(key, ref, system, [described]) if ref else None

    return Inputs(
        test=_open_population(job, reader_for(job, test_set=True), "", search=search),
        cohort=_open_population(job, of_cohort, "cohort_"),
        gallery_cohort_scores=against("gallery_cohort_scores", "probe"),
        probe_cohort_scores=against("probe_cohort_scores", "gallery"),
        exclude=of_cohort.exclusions(protocol.exclude) if protocol.exclude else None,
        samples=of_cohort.roles(system.samples) if system.samples and system.scores else None,
    )


def _open_population(job: CaseRun, reader: Reader, prefix: str, *, search: bool = False) -> Population:
    system = job.case.system
    embeddings_ref, scores_ref = getattr(system, f"{prefix}embeddings"), getattr(system, f"{prefix}scores")
    pairs_ref = getattr(job.case.protocol, f"{prefix}pairs")
    embeddings = scores = pairs = None
    if isinstance(pairs_ref, TableRef):
        # Checking a list's `genuine` takes a join, which a list of plain embeddings is spared.
        of_templates = system.pool_by or pairs_ref.format == "ijb" or is_pair_list(pairs_ref.shown)
        pairs = reader.pairs(f"{prefix}pairs", pairs_ref, with_genuine=bool(of_templates or scores_ref))
    if embeddings_ref:
        beside_test_set = bool(prefix and system.embeddings)
        embeddings = reader.embeddings(
            f"{prefix}embeddings", embeddings_ref, system, beside_test_set=beside_test_set
        )
    if scores_ref:
        has_key = bool(pairs and pairs.has("genuine"))
        scores = reader.scores(f"{prefix}scores", scores_ref, system, search=search, has_key=has_key)
        if reader.period_by:
            scores = _with_calendar(job, scores, reader.period_by)
    return Population(embeddings, scores, pairs)


def _with_calendar(job: CaseRun, scores: Table, column: str) -> Table:
    calendar = job.run.once(lambda: calendar_of(scores, column, job.config.every), scores.identity)
    return replace(scores, calendar=calendar)
