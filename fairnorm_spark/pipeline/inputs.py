"""The tables of one system under one protocol: read, thinned and split as the protocol says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case, cases
from fairnorm_spark.config.schema import Draw, TableRef
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats import GENUINE_WORDS
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.pairs.scores import GivenScores
from fairnorm_spark.pairs.texts import Spelling
from fairnorm_spark.passes.census import TableCensus
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols.samples import capped, cohort_subjects, enrolled, within, without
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


def match_columns(case: Case) -> dict[str, str]:
    """Name the internal column of each attribute that a draw matches on."""
    draws = [draw for draw in (case.protocol.pairs, case.protocol.cohort_pairs) if isinstance(draw, Draw)]
    attributes = dict.fromkeys(attribute for draw in draws for attribute in draw.match)
    return {attribute: f"match_{index}" for index, attribute in enumerate(attributes)}


def _attributes(case: Case) -> list[str]:
    return [*case.protocol.group_by, *match_columns(case)]


def open_tables(job: CaseRun) -> Inputs:
    """Open the tables as they were given. This finds a missing file or column."""
    system, protocol = job.case.system, job.case.protocol
    attributes = dict(zip(label_columns(len(protocol.group_by)), protocol.group_by, strict=True))
    attributes |= {column: attribute for attribute, column in match_columns(job.case).items()}
    used = [name for case in (job.case, *cases(job.config)) for name in _attributes(case)]
    renamed, opened = job.config.columns | system.columns, job.run.shared.setdefault("opened", {})
    reader = Reader(
        job.cluster, job.case.label, renamed, attributes, job.journal.warn, list(dict.fromkeys(used)), opened
    )

    def population(prefix: str) -> Population:
        embeddings, scores = getattr(system, f"{prefix}embeddings"), getattr(system, f"{prefix}scores")
        pairs = getattr(protocol, f"{prefix}pairs")
        return Population(
            embeddings and reader.embeddings(f"{prefix}embeddings", embeddings),
            scores and reader.scores(f"{prefix}scores", scores, system),
            reader.pairs(f"{prefix}pairs", pairs) if isinstance(pairs, TableRef) else None,
        )

    def against(key: str, described: str) -> Table | None:
        return reader.scores(key, ref, system, [described]) if (ref := getattr(system, key)) else None

    test, cohort = population(""), population("cohort_")
    return Inputs(
        test, cohort, against("gallery_cohort_scores", "probe"), against("probe_cohort_scores", "gallery")
    )


def score_reader(job: CaseRun, table: Table, rows: int, profiles: Sequence[Profile] = ()) -> GivenScores:
    rules = job.case.sign, table.invalid, GENUINE_WORDS, job.config.on_invalid == "reject", profiles
    folder = job.cluster.folder("shards") if job.cluster.scratch else None
    return GivenScores(job.case.protocol.group_by, rows, *rules, folder)


def dealt_key(job: CaseRun, table: Table) -> str:
    """Name the place in `Run.shared` of a table of scores that has been dealt into shards."""
    return f"dealt {table.identity} {job.case.sign}"


def count_labels(
    job: CaseRun, inputs: Inputs, ignored: Sequence[str] = (), *, to_load: bool = False
) -> tuple[dict[str, dict[Spelling, int]], ...]:
    """Check the ids, and count the labels of the test set's tables and of the cohort's, by their identity.

    Files of scores that are `to_load` next are dealt in the same reading.
    """
    test, cohort, attributes = inputs.test, inputs.cohort, job.case.protocol.group_by
    given = [(test.embeddings, False, SIDES), (test.scores, False, SIDES)]
    given += [(cohort.embeddings, True, SIDES), (cohort.scores, True, SIDES)]
    against = [(inputs.gallery_cohort_scores, True, SIDES[1:]), (inputs.probe_cohort_scores, True, SIDES[:1])]
    tables = [(table, in_cohort, sides) for table, in_cohort, sides in (*given, *against) if table]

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
    labels: tuple[dict[str, dict[Spelling, int]], ...] = {}, {}
    for table, in_cohort, sides in tables:
        own = found[table.identity, sides[0]]
        if not own.labels:
            raise table.error("it has no rows.")
        if not any(map(all, own.labels)):
            raise table.error(f"no row has a label for {examples(attributes)}.")
        labels[in_cohort][table.identity] = own.labels
        for problem in sorted(own.problems.keys() - ignored):
            if problem == "mixed":
                job.journal.warn(f"{table.name}: {own.describe(problem)}")
            elif in_cohort or problem != "shared":
                stops.append(f"{table.name}: {own.describe(problem)}")
    if stops:
        raise InputError("\n".join(stops))
    return labels


def read_inputs(job: CaseRun) -> Inputs:
    """Open the tables, and thin and split them as the protocol says."""
    given, protocol = open_tables(job), job.case.protocol
    if protocol.split or protocol.max_samples or protocol.enrolment:
        # A fault must be found before its row can be left out, or parted from the row that it clashes with.
        count_labels(job.quietly(), given, ignored=["huge"])
        for people in (given.test, given.cohort):
            if people.pairs and people.embeddings and not people.scores:
                require_known_ids(people.pairs, people.embeddings)
    test, cohort = _thinned(job, given.test), _thinned(job, given.cohort)
    if protocol.split:
        test, made = split(job, test, protocol.split)
        cohort = replace(made, pairs=cohort.pairs) if protocol.cohort_pairs else made
    return replace(given, test=test, cohort=cohort)


def require_known_ids(pairs: Table, embeddings: Table) -> None:
    if unknown := unknown_ids(pairs.frame, embeddings.frame.select("sample_id")):
        raise pairs.error(f"it has ids that the embeddings lack: {unknown}.")


def _thinned(job: CaseRun, population: Population) -> Population:
    table, pairs, protocol, seed = population.embeddings, population.pairs, job.case.protocol, job.config.seed
    if not table or not (protocol.max_samples or protocol.enrolment):
        return population
    ids = table.frame.select("sample_id", "subject_id", *(["role"] if table.has("role") else []))
    kept = capped(ids, protocol.max_samples, seed) if protocol.max_samples else ids
    kept = enrolled(kept, protocol.enrolment, seed) if protocol.enrolment else kept
    kept, reason = job.cluster.materialize(kept, "kept"), "beyond the protocol's samples for each subject"
    gone = job.cluster.materialize(ids.join(kept, "sample_id", "left_anti").select("sample_id"), "gone")
    job.journal.leave_out(table, reason, "sample", {None: gone.count()})
    frame, step = table.frame.join(gone, "sample_id", "left_anti"), (protocol.max_samples, protocol.enrolment)
    if protocol.enrolment:
        frame = frame.drop("role").join(kept.select("sample_id", "role"), "sample_id", "left")
    if pairs:
        remaining = without(pairs.frame, gone, "id")
        lost = pairs.frame.count() - remaining.count()
        job.journal.leave_out(pairs, "a sample that the protocol leaves out", "pair", {None: lost})
        pairs = pairs.with_frame(remaining)
    return replace(population, embeddings=table.with_frame(frame, step), pairs=pairs)


def split(job: CaseRun, whole: Population, share: float) -> tuple[Population, Population]:
    """Make a test set, and a cohort of this share of each group's subjects."""
    table = whole.embeddings or whole.scores
    assert table
    if whole.scores and not whole.scores.has("gallery_subject_id"):
        raise InputError(f"{whole.scores.name}: it cannot be split by subject, as it has no subject ids.")
    labels = label_columns(len(job.case.protocol.group_by))
    subjects = job.cluster.materialize(cohort_subjects(table.frame, labels, share, job.config.seed), "split")
    test, cohort = {}, {}

    def keep(key: str, given: Table, first: DataFrame, second: DataFrame) -> None:
        step, name = f"split {share} of {table.identity}", f"the cohort split from {given.name}"
        test[key] = given.with_frame(first, f"{step}: test")
        cohort[key] = replace(given.with_frame(second, f"{step}: cohort"), name=name)
        if key != "embeddings":
            across = given.frame.count() - first.count() - second.count()
            reason = "one subject in the test set and one in the cohort"
            job.journal.leave_out(given, reason, "pair", {None: across})

    if samples := whole.embeddings:
        halves = (samples.frame.join(subjects, "subject_id", how) for how in ("left_anti", "left_semi"))
        keep("embeddings", samples, *halves)
    if whole.scores:
        scores = with_listed_scores(whole)
        keep("scores", scores, *(half(scores.frame, subjects, "subject_id") for half in (without, within)))
    elif whole.pairs:
        chosen = cohort["embeddings"].frame.select("sample_id")
        keep("pairs", whole.pairs, *(half(whole.pairs.frame, chosen, "id") for half in (without, within)))
    return Population(**test).under(""), Population(**cohort).under("cohort_")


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
