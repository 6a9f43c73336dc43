"""Check the ids and labels of a case's tables, and that the tables agree with one another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, InputError, counted, examples
from fairnorm_spark.formats import GENUINE_WORDS
from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.scores import GivenScores
from fairnorm_spark.passes.census import TableCensus
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.reading import saved, unknown_ids
from fairnorm_spark.spark.sources import Dealt, take_census
from fairnorm_spark.spark.tables import Table


@dataclass(frozen=True, kw_only=True)
class MixedLabels(Notice):
    """A notice that some subjects have samples in more than one group. Each sample keeps its own label."""

    code = "mixed_labels"
    blocks_pass = False
    subjects: int

    def wording(self) -> str:
        return f"{counted(self.subjects, 'subject')} with more than one label; each sample keeps its own"


@dataclass(frozen=True)
class CheckedTables:
    """Each test and cohort table's census of labels, subjects and id problems, keyed by the table's identity.

    `dealt` has the shards of any scores that were written to scratch during the same reading.
    """

    test: dict[str, TableCensus]
    cohort: dict[str, TableCensus]
    dealt: dict[str, Dealt]  # the files of scores that were sorted into shards in the same reading


def score_reader(job: CaseRun, table: Table, rows: int, profiles: Sequence[Profile] = ()) -> GivenScores:
    """Build the reader that sorts a table of scores, with this many `rows`, into shards."""
    sign = job.case.sign
    return GivenScores(
        attributes=job.case.protocol.group_by,
        rows=rows,
        sign=sign,
        invalid=table.invalid,
        genuine_words=GENUINE_WORDS,
        reject=job.config.on_invalid == "reject",
        profiles=profiles,
        folder=job.cluster.folder("shards") if job.cluster.scratch else None,
        with_ids=job.config.explain and table.key == "scores",
        calendar=table.calendar if table.key == "scores" else None,
        unreported=None if table.unreported is None else sign * table.unreported,
    )


def check_ids(
    job: CaseRun, inputs: Inputs, ignored: Sequence[str] = (), *, to_load: bool = False
) -> CheckedTables:
    """Check the ids in a case's embeddings and scores, and count each table's labels and subjects.

    Raise `InputError` for a table with no labelled rows, or for a problem that is not `ignored`, such as
    missing or repeated ids, or people in both the test set and the cohort. A subject with two labels only
    gets a notice. With `to_load`, files of scores are sorted into shards in the same reading.
    """
    tables, attributes = inputs.described, job.case.protocol.group_by

    def census() -> tuple[dict[tuple[str, str], TableCensus], dict[str, Dealt]]:
        readers = {
            number: score_reader(job, table, table.stored.rows)
            for number, (table, _, sides) in enumerate(tables)
            if to_load and table.stored and table.has("score") and sides == SIDES
        }
        found, dealt = take_census(job.cluster, tables, attributes, readers)
        # If one table is both the test set and the cohort, the cohort's entry is kept, which has the overlap.
        keys = [(table.identity, sides[0]) for table, _, sides in tables]
        by_identity = {tables[number].table.identity: shards for number, shards in dealt.items()}
        return dict(zip(keys, found, strict=True)), by_identity

    # Two halves pass the same checks whichever of them is the cohort.
    halves = [
        sorted(people.table.identity for people in tables if people.in_cohort == half)
        for half in (False, True)
    ]
    found, dealt = job.run.once(census, sorted(halves), job.case.sign)
    checked, stops = CheckedTables({}, {}, dealt), []
    for table, in_cohort, sides in tables:
        of_table = found[table.identity, sides[0]]
        if not of_table.labels:
            raise table.error("it has no rows.")
        if not any(map(all, of_table.labels)):
            raise table.error(f"no row has a label for {examples(attributes)}.")
        (checked.cohort if in_cohort else checked.test)[table.identity] = of_table
        for problem in sorted(of_table.problems.keys() - ignored):
            if problem == "mixed":
                # Under `group_side` a subject meets every group, and one person's attempts may be in several.
                if job.case.protocol.group_side == "both" and not job.case.vocabulary.one_person_per_row:
                    job.notice(MixedLabels(table=table.name, subjects=of_table.problems[problem]))
            elif in_cohort or problem != "shared":
                stops.append(f"{table.name}: {of_table.describe(problem)}")
    if stops:
        raise InputError("\n".join(stops))
    return checked


def require_known_ids(pairs: Table, embeddings: Table) -> None:
    """Raise `InputError` if a list of pairs names a sample that the embeddings lack."""
    if unknown := unknown_ids(pairs.frame, embeddings.frame.select("sample_id")):
        raise pairs.error(f"it has ids that the embeddings lack: {unknown}.")


def require_roles(samples: Table) -> None:
    """Raise `InputError` if any sample's `role` is missing, or is neither `gallery` nor `probe`."""
    if odd := samples.frame.where(~F.coalesce(F.col("role").isin(*SIDES), F.lit(False))).take(1):
        raise samples.error(f"role must be gallery or probe, unlike that of {examples([odd[0].sample_id])}.")


def require_roles_to_agree(scores: Table, samples: Table) -> None:
    """Raise `InputError` if a score's `gallery_id` has the role of probe in `samples`, or the reverse."""
    for side, other in (SIDES, SIDES[::-1]):
        if not scores.has(f"{side}_id"):
            continue
        of_other = samples.frame.where(F.col("role") == other).select(F.col("sample_id").alias(f"{side}_id"))
        misplaced = scores.frame.select(f"{side}_id").join(of_other, f"{side}_id", "left_semi")
        if rows := misplaced.distinct().take(EXAMPLES + 1):
            raise scores.error(
                f"its {side}_id names samples whose role in `samples` is {other}: "
                f"{examples(sorted(row[0] for row in rows))}.\nIf its two sides are the other way round, "
                "swap them: --set columns.gallery_id=probe_id --set columns.probe_id=gallery_id."
            )


def with_key_applied(job: CaseRun, population: Population) -> Population:
    """Copy `genuine` from a list of pairs to scores that lack the truth, or else check it and drop it.

    The check stops if that column disagrees with the subject ids, or with the scores' own `genuine`.
    """
    pairs, scores = population.pairs, population.scores
    if not (pairs and pairs.has("genuine") and population):
        return population
    if scores and not (scores.has("genuine") or scores.has("gallery_subject_id")):
        key = pairs.frame.distinct()
        twice = key.groupBy(*PAIR_IDS).count()
        if shown := pairs.with_frame(twice).pair_examples(F.col("count") > 1):
            raise pairs.error(f"it calls some pairs both genuine and not: {shown}.")
        keyed = with_listed_scores(population).frame.join(key, PAIR_IDS)
        scores = saved(job.cluster, scores.with_frame(keyed, f"keyed by {pairs.identity}"))
        return replace(population, scores=scores, pairs=None)
    if population.main.has("sample_id") or population.main.has(
        *PAIR_IDS
    ):  # a later step says what is missing
        job.run.once(
            lambda: _require_key_to_agree(pairs, population.main), pairs.identity, population.main.identity
        )
    return replace(population, pairs=pairs.without("genuine"))


def _require_key_to_agree(pairs: Table, known: Table) -> None:
    """Stop if the `genuine` of a list of pairs disagrees with the `known` table of scores or embeddings."""
    if known.has("score"):
        frame = pairs.frame.join(known.frame.select(*PAIR_IDS, known.is_genuine().alias("truth")), PAIR_IDS)
    else:
        frame, samples = pairs.frame, known.frame.select("sample_id", "subject_id")
        for side in SIDES:
            frame = frame.join(samples.toDF(f"{side}_id", side), f"{side}_id")
        frame = frame.withColumn("truth", F.col("gallery") == F.col("probe"))
    wrong = F.col("truth").isNotNull() & ~F.col("genuine").eqNullSafe(F.col("truth"))
    if shown := pairs.with_frame(frame).pair_examples(wrong):
        rows = counted(frame.where(wrong).count(), "row")
        raise pairs.error(f"in {rows}, `genuine` disagrees with the subject ids: {shown}.")


def with_listed_scores(population: Population) -> Table:
    """Return the rows of `scores` that the list of pairs names, or all of them if there is no list.

    A pair that is listed twice is not doubled. Raise `InputError` if a listed pair has no row in the scores.
    """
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
