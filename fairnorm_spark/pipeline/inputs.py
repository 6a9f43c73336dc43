"""The tables of one system under one protocol: opened, and their ids checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.schema import Keep, TableRef
from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.formats import GENUINE_WORDS
from fairnorm_spark.formats.ijb import is_pair_list
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import load_model
from fairnorm_spark.pairs.scores import GivenScores
from fairnorm_spark.passes.census import TableCensus
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.columns import Attribute
from fairnorm_spark.spark.reading import Reader, unknown_ids
from fairnorm_spark.spark.sources import take_census
from fairnorm_spark.spark.tables import Table


@dataclass(frozen=True)
class Population:
    """The test set or the cohort. Its pairs are its scores if it has any, else its list, else all."""

    embeddings: Table | None = None
    scores: Table | None = None
    pairs: Table | None = None

    def __bool__(self) -> bool:
        return bool(self.embeddings or self.scores)

    def under(self, prefix: str) -> Population:
        """Give its tables the keys of the test set's or, with the prefix `cohort_`, the cohort's."""
        tables = {key: getattr(self, key) for key in ("embeddings", "scores", "pairs")}
        return Population(
            **{key: table and replace(table, key=prefix + key) for key, table in tables.items()}
        )


@dataclass(frozen=True)
class Inputs:
    test: Population
    cohort: Population
    gallery_cohort_scores: Table | None = None
    probe_cohort_scores: Table | None = None
    exclude: Table | None = None
    samples: Table | None = None  # for a search given as scores, if that table has roles

    @property
    def described(self) -> list[tuple[Table, bool, Sequence[str]]]:
        """List the tables that describe people, with whether those are the cohort's, and on which sides."""
        given = [(table, False, SIDES) for table in (self.test.embeddings, self.test.scores)]
        given += [(table, True, SIDES) for table in (self.cohort.embeddings, self.cohort.scores)]
        against = [(self.gallery_cohort_scores, True, SIDES[1:]), (self.probe_cohort_scores, True, SIDES[:1])]
        return [(table, in_cohort, sides) for table, in_cohort, sides in (*given, *against) if table]


def match_columns(case: Case) -> dict[str, str]:
    """Name the internal column of each attribute that a draw matches on."""
    return {attribute: f"match_{index}" for index, attribute in enumerate(case.protocol.matched)}


def keep_columns(case: Case) -> dict[str, Keep]:
    """Give each rule of `keep` under the internal column that it looks at."""
    return {f"keep_{index}": rule for index, rule in enumerate(case.protocol.keep.values())}


def deployed_model(job: CaseRun) -> Model | None:
    """Open the system's `model`, if it has one."""
    given = job.case.system.model

    def load() -> Model:
        return load_model(given)

    return job.run.once(load, given) if isinstance(given, str) else given


def tag_attributes(job: CaseRun) -> dict[str, list[Attribute]]:
    """List, for each of `TAGS` that the test set needs, the attributes that make its labels."""
    protocol, model = job.case.protocol, deployed_model(job)
    tags = {"stratum": [Attribute(name, protocol.bands.get(name, ())) for name in protocol.adjust_for]}
    if model and model.needs_group:
        own = [Attribute(name, model.bands.get(name, ()), side=model._role) for name in model.group_by]
        # A curve needs the group of one side. A per-sample method needs that of both, and by the same rule.
        sides = [model.group_side] if model.needs_embeddings else ["both", model._role]
        alike = all(a.name in protocol.group_by and [*a.edges] == protocol.bands.get(a.name, []) for a in own)
        tags["model"] = [] if alike and protocol.group_side in sides else own
    return {kind: attributes for kind, attributes in tags.items() if attributes}


def _attributes(job: CaseRun) -> dict[str, Attribute]:
    """Say how to read each internal column that both the test set and the cohort have."""
    protocol, bands = job.case.protocol, job.case.protocol.bands
    labels = zip(label_columns(len(protocol.group_by)), protocol.group_by, strict=True)
    found = {
        column: Attribute(name, bands.get(name, ()), side=protocol.group_side) for column, name in labels
    }
    found |= {
        column: Attribute(name, bands.get(name, ())) for name, column in match_columns(job.case).items()
    }
    for name, (column, rule) in zip(protocol.keep, keep_columns(job.case).items(), strict=True):
        found[column] = Attribute(name, bands.get(name, ())) if rule.labels else Attribute(name, numeric=True)
    return found


def attribute_names(job: CaseRun) -> dict[str, str]:
    """Give the user's name for each internal column that holds an attribute."""
    return {column: attribute.name for column, attribute in (_attributes(job) | _tags(job)).items()}


def _tags(job: CaseRun) -> dict[str, Attribute]:
    """Say how to read each internal column that only the test set has."""
    return {
        column: attribute
        for kind, own in tag_attributes(job).items()
        for column, attribute in zip(label_columns(len(own), f"{kind}_"), own, strict=True)
    }


def open_tables(job: CaseRun) -> Inputs:
    """Open the tables as they were given. This finds a missing file or column."""
    system, protocol, used = job.case.system, job.case.protocol, list[str]()
    for case in (job.case, *cases(job.config)):
        model = deployed_model(replace(job, case=case))
        used += [*case.protocol.attributes, *(model.group_by if model and model.needs_group else ())]
    renamed, opened = job.config.columns | system.columns, job.run.shared.setdefault("opened", {})
    settings = renamed, _attributes(job), job.journal.warn, list(dict.fromkeys(used)), opened
    of_cohort = Reader(job.cluster, job.case.label, *settings)

    def population(prefix: str, reader: Reader) -> Population:
        embeddings, scores = getattr(system, f"{prefix}embeddings"), getattr(system, f"{prefix}scores")
        pairs = getattr(protocol, f"{prefix}pairs")
        beside_test_set = bool(prefix and system.embeddings)
        listed = None
        if isinstance(pairs, TableRef):
            # Checking a list's labels takes a join, which only lists of templates are put through.
            of_templates = bool(system.pool_by) or pairs.format == "ijb" or is_pair_list(pairs.shown)
            listed = reader.pairs(f"{prefix}pairs", pairs, with_genuine=of_templates)
        return Population(
            embeddings
            and reader.embeddings(f"{prefix}embeddings", embeddings, system.pool_by, beside_test_set),
            scores
            and reader.scores(f"{prefix}scores", scores, system, search=job.case.is_search and not prefix),
            listed,
        )

    def against(key: str, described: str) -> Table | None:
        return of_cohort.scores(key, ref, system, [described]) if (ref := getattr(system, key)) else None

    return Inputs(
        population("", replace(of_cohort, attributes={**of_cohort.attributes, **_tags(job)})),
        population("cohort_", of_cohort),
        against("gallery_cohort_scores", "probe"),
        against("probe_cohort_scores", "gallery"),
        of_cohort.exclusions(protocol.exclude) if protocol.exclude else None,
        of_cohort.roles(system.samples) if system.samples and job.case.is_search else None,
    )


def score_reader(job: CaseRun, table: Table, rows: int, profiles: Sequence[Profile] = ()) -> GivenScores:
    rules = job.case.sign, table.invalid, GENUINE_WORDS, job.config.on_invalid == "reject", profiles
    folder = job.cluster.folder("shards") if job.cluster.scratch else None
    return GivenScores(
        job.case.protocol.group_by, rows, *rules, folder, job.config.explain and table.key == "scores"
    )


def dealt_key(job: CaseRun, table: Table) -> str:
    """Name the place in `Run.shared` of a table of scores that has been dealt into shards."""
    return f"dealt {table.identity} {job.case.sign} {job.config.explain and table.key}"


def count_labels(
    job: CaseRun, inputs: Inputs, ignored: Sequence[str] = (), *, to_load: bool = False
) -> tuple[dict[str, TableCensus], ...]:
    """Check the ids, and count the labels of the test set's tables and of the cohort's, by their identity.

    Files of scores that are `to_load` next are dealt in the same reading.
    """
    tables, attributes = inputs.described, job.case.protocol.group_by

    def census() -> dict[tuple[str, str], TableCensus]:
        # If one table is both the test set and the cohort, the cohort's entry is kept, which has the overlap.
        keys = [(table.identity, sides[0]) for table, _, sides in tables]
        readers = {
            number: score_reader(job, table, table.stored.rows)
            for number, (table, _, sides) in enumerate(tables)
            if to_load and table.stored and table.has("score") and sides == SIDES
        }
        counted, dealt = take_census(job.cluster, tables, attributes, readers)
        for number, reader in readers.items():
            job.run.shared[dealt_key(job, tables[number][0])] = reader, dealt[number]
        return dict(zip(keys, counted, strict=True))

    # Two halves pass the same checks whichever of them is the cohort.
    halves = [sorted(table.identity for table, own, _ in tables if own == half) for half in (False, True)]
    found, stops = job.run.once(census, sorted(halves)), []
    labels: tuple[dict[str, TableCensus], ...] = {}, {}
    for table, in_cohort, sides in tables:
        own = found[table.identity, sides[0]]
        if not own.labels:
            raise table.error("it has no rows.")
        if not any(map(all, own.labels)):
            raise table.error(f"no row has a label for {examples(attributes)}.")
        labels[in_cohort][table.identity] = own
        for problem in sorted(own.problems.keys() - ignored):
            if problem == "mixed":
                if job.case.protocol.group_side == "both":  # else a subject meets every group
                    job.journal.warn(f"{table.name}: {own.describe(problem)}")
            elif in_cohort or problem != "shared":
                stops.append(f"{table.name}: {own.describe(problem)}")
    if stops:
        raise InputError("\n".join(stops))
    return labels


def require_known_ids(pairs: Table, embeddings: Table) -> None:
    if unknown := unknown_ids(pairs.frame, embeddings.frame.select("sample_id")):
        raise pairs.error(f"it has ids that the embeddings lack: {unknown}.")


def with_checked_labels(job: CaseRun, population: Population) -> Population:
    """Stop if the `genuine` of the list of pairs contradicts the subjects. It is of no use after that."""
    pairs, known = population.pairs, population.scores or population.embeddings
    if not pairs or not pairs.has("genuine"):
        return population

    def check() -> None:
        assert known
        if population.scores:
            truth = known.frame.select(*PAIR_IDS, known.is_genuine().alias("truth"))
            frame = pairs.frame.join(truth, PAIR_IDS)
        else:
            frame, samples = pairs.frame, known.frame.select("sample_id", "subject_id")
            for side in SIDES:
                frame = frame.join(samples.toDF(f"{side}_id", side), f"{side}_id")
            frame = frame.withColumn("truth", F.col("gallery") == F.col("probe"))
        wrong = F.col("truth").isNotNull() & ~F.col("genuine").eqNullSafe(F.col("truth"))
        if shown := pairs.with_frame(frame).pair_examples(wrong):
            rows = counted(frame.where(wrong).count(), "row")
            raise pairs.error(f"in {rows}, `genuine` disagrees with the subject ids: {shown}.")

    if known and (known.has("sample_id") or known.has(*PAIR_IDS)):  # a later step says what is missing
        job.run.once(check, pairs.identity, known.identity)
    return replace(population, pairs=pairs.without("genuine"))


def with_listed_scores(population: Population) -> Table:
    """Keep the scores that the pairs select, each once however often it is named. With no pairs, keep all."""
    scores, pairs = population.scores, population.pairs
    assert scores
    if not pairs:
        return scores
    if not scores.has(*PAIR_IDS):
        raise scores.error("a table of pairs selects rows by gallery_id and probe_id, which it lacks.")
    unscored = pairs.with_frame(pairs.frame.join(scores.frame, PAIR_IDS, "left_anti"))
    if unknown := unscored.pair_examples(F.lit(True)):
        raise pairs.error(f"it has pairs that the scores lack: {unknown}.")
    chosen = scores.frame.join(pairs.frame, PAIR_IDS, "left_semi")
    return scores.with_frame(chosen, f"select {pairs.identity}")
