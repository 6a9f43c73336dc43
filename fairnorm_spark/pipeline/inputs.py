"""The tables of one system under one protocol: read, thinned and split as the protocol says."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.schema import Draw, TableRef
from fairnorm_spark.engine.tables import PAIR_IDS, Table, label_columns
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.run import Journal, Run
from fairnorm_spark.protocols.samples import capped, cohort_subjects, enrolled, within, without
from fairnorm_spark.spark.tables import Reader


@dataclass(frozen=True)
class Population:
    """The test set or the cohort. Its pairs are its scores if it has any, else its list, else all."""

    embeddings: Table | None = None
    scores: Table | None = None
    pairs: Table | None = None

    def __bool__(self) -> bool:
        return bool(self.embeddings or self.scores)

    def under(self, prefix: str) -> Population:
        """With the keys of the test set's tables, or with `cohort_`, the cohort's."""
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
    """The internal column of each attribute that a draw matches on."""
    draws = [draw for draw in (case.protocol.pairs, case.protocol.cohort_pairs) if isinstance(draw, Draw)]
    attributes = dict.fromkeys(attribute for draw in draws for attribute in draw.match)
    return {attribute: f"match_{index}" for index, attribute in enumerate(attributes)}


def open_tables(run: Run, case: Case, journal: Journal) -> Inputs:
    """As they were given. This finds a missing file or column."""
    system, protocol = case.system, case.protocol
    attributes = dict(zip(label_columns(len(protocol.group_by)), protocol.group_by, strict=True))
    attributes |= {column: attribute for attribute, column in match_columns(case).items()}
    reader = Reader(
        run.cluster, case.label, run.config.columns | system.columns, attributes, journal.warn, run.opened
    )

    def population(prefix: str) -> Population:
        embeddings, scores = getattr(system, f"{prefix}embeddings"), getattr(system, f"{prefix}scores")
        pairs = getattr(protocol, f"{prefix}pairs")
        return Population(
            embeddings and reader.embeddings(f"{prefix}embeddings", embeddings),
            scores and reader.scores(f"{prefix}scores", scores, system.samples),
            reader.pairs(f"{prefix}pairs", pairs) if isinstance(pairs, TableRef) else None,
        )

    test, cohort = population(""), population("cohort_")
    against = [
        reader.scores(key, ref, system.samples, [described]) if ref else None
        for key, ref, described in (
            ("gallery_cohort_scores", system.gallery_cohort_scores, "probe"),
            ("probe_cohort_scores", system.probe_cohort_scores, "gallery"),
        )
    ]
    return Inputs(test, cohort, *against)


def read_inputs(run: Run, case: Case, journal: Journal) -> Inputs:
    given, protocol = open_tables(run, case, journal), case.protocol
    test, cohort = (_thinned(run, case, journal, population) for population in (given.test, given.cohort))
    if protocol.split:
        test, made = split(run, case, journal, test, protocol.split)
        cohort = replace(made, pairs=cohort.pairs) if protocol.cohort_pairs else made
    return replace(given, test=test, cohort=cohort)


def _thinned(run: Run, case: Case, journal: Journal, population: Population) -> Population:
    table, protocol = population.embeddings, case.protocol
    if not table or not (protocol.max_samples or protocol.enrolment):
        return population
    ids = table.frame.select("sample_id", "subject_id", *(["role"] if table.has("role") else []))
    kept = capped(ids, protocol.max_samples, run.config.seed) if protocol.max_samples else ids
    kept = enrolled(kept, protocol.enrolment, run.config.seed) if protocol.enrolment else kept
    kept = run.cluster.materialize(kept, "kept")
    # Only sound rows may go: one with no id, or a repeated one, stays for the checks to find.
    once = ids.groupBy("sample_id").agg(F.count("*").alias("times"), F.count("subject_id").alias("named"))
    sound = once.where((F.col("times") == 1) & (F.col("named") == 1)).select("sample_id").dropna()
    gone = run.cluster.materialize(sound.join(kept, "sample_id", "left_anti"), "gone")
    journal.leave_out(table, "beyond the protocol's samples for each subject", "sample", {None: gone.count()})
    frame = table.frame.join(gone, "sample_id", "left_anti")
    if protocol.enrolment:
        frame = frame.drop("role").join(kept.select("sample_id", "role"), "sample_id", "left")
    pairs = population.pairs
    if pairs:
        remaining = without(pairs.frame, gone, "id")
        journal.leave_out(
            pairs,
            "a sample that the protocol leaves out",
            "pair",
            {None: pairs.frame.count() - remaining.count()},
        )
        pairs = pairs.with_frame(remaining)
    return replace(population, embeddings=table.with_frame(frame), pairs=pairs)


def split(
    run: Run, case: Case, journal: Journal, whole: Population, share: float
) -> tuple[Population, Population]:
    """A test set, and a cohort of this share of each group's subjects."""
    table = whole.embeddings or whole.scores
    assert table
    if whole.scores and not whole.scores.has("gallery_subject_id"):
        raise InputError(f"{whole.scores.name}: it cannot be split by subject, as it has no subject ids.")
    labels = label_columns(len(case.protocol.group_by))
    subjects = run.cluster.materialize(cohort_subjects(table.frame, labels, share, run.config.seed), "split")
    test, cohort = Population(), Population()

    def halves(key: str, pairs: Table, values: DataFrame, column: str) -> tuple[Population, Population]:
        first, second = without(pairs.frame, values, column), within(pairs.frame, values, column)
        across = pairs.frame.count() - first.count() - second.count()
        journal.leave_out(pairs, "one subject in the test set and one in the cohort", "pair", {None: across})
        return replace(test, **{key: pairs.with_frame(first)}), replace(
            cohort, **{key: _of_cohort(pairs, second)}
        )

    if whole.embeddings:
        samples, chosen = whole.embeddings, whole.embeddings.frame.join(subjects, "subject_id", "left_semi")
        test = Population(samples.with_frame(samples.frame.join(subjects, "subject_id", "left_anti")))
        cohort = Population(_of_cohort(samples, chosen))
    if whole.scores:
        test, cohort = halves("scores", with_listed_scores(whole), subjects, "subject_id")
    elif whole.pairs:
        test, cohort = halves("pairs", whole.pairs, chosen.select("sample_id"), "id")
    return test.under(""), cohort.under("cohort_")


def _of_cohort(table: Table, frame: DataFrame) -> Table:
    return replace(table.with_frame(frame), name=f"the cohort split from {table.name}")


def with_listed_scores(population: Population) -> Table:
    """The rows of its scores that its pairs select; all of them if it has no pairs."""
    scores, pairs = population.scores, population.pairs
    assert scores
    if not pairs:
        return scores
    if not scores.has(*PAIR_IDS):
        raise scores.error("a table of pairs selects rows by gallery_id and probe_id, which it lacks.")
    unscored = pairs.with_frame(pairs.frame.join(scores.frame, PAIR_IDS, "left_anti"))
    if unknown := unscored.pair_examples(F.lit(True)):
        raise pairs.error(f"it has pairs that the scores lack: {unknown}.")
    return scores.with_frame(pairs.frame.select(*PAIR_IDS).join(scores.frame, PAIR_IDS))
