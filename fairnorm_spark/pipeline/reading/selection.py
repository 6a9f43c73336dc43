"""Which rows take part, and on which side: every step of a protocol but the drawing of pairs."""

from collections.abc import Callable
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark import omissions
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import label_columns
from fairnorm_spark.limits import MAX_COPIED_SAMPLES
from fairnorm_spark.pairs.grouping import Grouping
from fairnorm_spark.pipeline.ledgers import unlabelled_listed_pairs
from fairnorm_spark.pipeline.reading.checks import (
    check_ids,
    require_known_ids,
    require_roles,
    require_roles_to_agree,
    with_key_applied,
    with_listed_scores,
)
from fairnorm_spark.pipeline.reading.filtering import not_excluded, only_kept
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population
from fairnorm_spark.pipeline.reading.left_out import fewer_pairs
from fairnorm_spark.pipeline.reading.preparing import as_transactions, pooled, without_attacks
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols import one_sided
from fairnorm_spark.protocols.samples import capped, cohort_subjects, enrolled, within, without
from fairnorm_spark.spark.cohort_scores import OTHER
from fairnorm_spark.spark.reading import saved, unknown_ids
from fairnorm_spark.spark.tables import Table, count_spellings


def selected_rows(job: CaseRun, inputs: Inputs) -> Inputs:
    """Apply to the opened tables every step of the system and the protocol, except the drawing of pairs.

    The steps pool templates, drop attacks, apply `keep` and `exclude`, merge transactions, thin samples,
    split off a cohort, and copy samples for `group_side`.
    """
    protocol = job.case.protocol
    thins = bool(protocol.max_samples or protocol.enrolment)
    copies_a_side = protocol.group_side != "both" and job.case.of_embeddings

    inputs = _on_each(pooled, job, inputs)
    inputs = _on_each(with_key_applied, job, inputs)
    inputs = without_attacks(job, inputs)
    if inputs.samples and inputs.test.scores:
        require_roles_to_agree(inputs.test.scores, inputs.samples)
    if protocol.keep or protocol.exclude or protocol.split or thins or copies_a_side:
        _check_before_leaving_out(job, inputs)
    if protocol.keep:
        inputs = only_kept(job, inputs)
    if protocol.exclude:
        inputs = not_excluded(job, inputs)
    inputs = _on_each(as_transactions, job, inputs)
    if thins:
        inputs = _on_each(_thinned, job, inputs)
    if protocol.split:
        inputs = _with_split_cohort(job, inputs)
    if copies_a_side:
        inputs = _on_each(_one_sided, job, inputs)
    return inputs


def _on_each(step: Callable[[CaseRun, Population], Population], job: CaseRun, inputs: Inputs) -> Inputs:
    """Apply `step` to the test set and to the cohort, and return the inputs with both results."""
    return replace(inputs, test=step(job, inputs.test), cohort=step(job, inputs.cohort))


def _check_before_leaving_out(job: CaseRun, inputs: Inputs) -> None:
    """Check the ids in the whole tables, before filtering or splitting them could hide a fault."""
    check_ids(job.quietly(), inputs, ignored=["huge"])
    for people in (inputs.test, inputs.cohort):
        if people.pairs and people.embeddings and not people.scores:
            require_known_ids(people.pairs, people.embeddings)


def _thinned(job: CaseRun, population: Population) -> Population:
    """Keep at most `max_samples` embeddings of each subject, and under `enrolment` assign their roles anew.

    `enrolment` keeps one gallery sample and up to that many probes. The choice is by seeded hash. The other
    samples, and the listed pairs that name them, are left out with a notice.
    """
    table, pairs, protocol, seed = population.embeddings, population.pairs, job.case.protocol, job.config.seed
    if not table:
        return population
    ids = table.frame.select("sample_id", "subject_id", *(["role"] if table.has("role") else []))
    kept = capped(ids, protocol.max_samples, seed) if protocol.max_samples else ids
    kept = enrolled(kept, protocol.enrolment, seed) if protocol.enrolment else kept
    kept = job.cluster.materialize(kept, "kept")
    gone = job.cluster.materialize(ids.join(kept, "sample_id", "left_anti").select("sample_id"), "gone")
    job.leave_out(table, omissions.THINNED, "sample", {None: gone.count()})
    frame, step = table.frame.join(gone, "sample_id", "left_anti"), (protocol.max_samples, protocol.enrolment)
    if protocol.enrolment:
        frame = frame.drop("role").join(kept.select("sample_id", "role"), "sample_id", "left")
    pairs = pairs and fewer_pairs(job, pairs, without(pairs.frame, gone, "id"))
    return replace(population, embeddings=table.with_frame(frame, step), pairs=pairs)


def _with_split_cohort(job: CaseRun, inputs: Inputs) -> Inputs:
    protocol = job.case.protocol
    assert protocol.split
    test, cohort = split(job, inputs.test, protocol.split)
    return replace(
        inputs,
        test=test,
        cohort=replace(cohort, pairs=inputs.cohort.pairs) if protocol.cohort_pairs else cohort,
    )


def split(job: CaseRun, whole: Population, share: float) -> tuple[Population, Population]:
    """Split tables by subject into a test set and a cohort, which gets `share` of each group's subjects.

    Pairs with one subject in each part are left out, with a notice.
    """
    table = whole.embeddings or whole.scores
    assert table
    if whole.scores and not whole.scores.has("gallery_subject_id"):
        raise InputError(f"{whole.scores.name}: it cannot be split by subject, as it has no subject ids.")
    labels = label_columns(len(job.case.protocol.group_by))
    subjects = job.cluster.materialize(
        cohort_subjects(table.frame, labels, share, job.config.seed, job.case.protocol.group_side), "split"
    )
    test: dict[str, Table] = {}
    cohort: dict[str, Table] = {}

    def keep(key: str, given: Table, first: DataFrame, second: DataFrame) -> None:
        step, name = f"split {share} of {table.identity}", f"the cohort split from {given.name}"
        test[key] = given.with_frame(first, f"{step}: test")
        cohort[key] = replace(given.with_frame(second, f"{step}: cohort"), name=name)
        if key != "embeddings":
            across = given.frame.count() - first.count() - second.count()
            job.leave_out(given, omissions.SPLIT, "pair", {None: across})

    if samples := whole.embeddings:
        halves = (samples.frame.join(subjects, "subject_id", how) for how in ("left_anti", "left_semi"))
        keep("embeddings", samples, *halves)
    if whole.scores:
        scores = with_listed_scores(whole)
        keep("scores", scores, *(half(scores.frame, subjects, "subject_id") for half in (without, within)))
    elif whole.pairs:
        chosen = cohort["embeddings"].frame.select("sample_id")
        keep("pairs", whole.pairs, *(half(whole.pairs.frame, chosen, "id") for half in (without, within)))
    test_set, cohort_set = (
        Population(embeddings=half.get("embeddings"), scores=half.get("scores"), pairs=half.get("pairs"))
        for half in (test, cohort)
    )
    return test_set.under(""), cohort_set.under("cohort_")


def _one_sided(job: CaseRun, population: Population) -> Population:
    """Copy one side's embeddings into every group, so that a pair's group is that of its `group_side` sample.

    With `group_side: probe`, each group gets a copy of the whole gallery, and the reverse with `gallery`.
    Listed pairs are renamed to use the copies. With `both`, or with no embeddings, nothing changes.
    """
    table, side, attributes = population.embeddings, job.case.protocol.group_side, job.case.protocol.group_by
    if not table or side == "both":
        return population
    pairs, frame = None if population.scores else population.pairs, table.frame
    if table.has("role"):
        require_roles(table)
        labelled, others = (frame.where(F.col("role") == role) for role in (side, OTHER[side]))
        for role, samples in ((side, labelled), (OTHER[side], others)):
            if pairs and (unknown := unknown_ids(pairs.frame, samples.select("sample_id"), [f"{role}_id"])):
                raise pairs.error(
                    f"under group_side, each {role}_id needs the role {role}, unlike {unknown}."
                )
    elif pairs:
        labelled, others = one_sided.serving(frame, pairs.frame, side, len(attributes)), frame
    else:
        raise table.error(
            "group_side needs to know the probes. Add a `role` column, or set pairs or enrolment."
        )
    grouping = Grouping.of(attributes, count_spellings(labelled, label_columns(len(attributes))), {})
    if not grouping.labels:
        raise table.error(f"no {side} sample has a label for {examples(attributes)}.")
    if (copies := others.count() * len(grouping.labels)) > MAX_COPIED_SAMPLES:
        raise table.error(
            f"group_side would make {copies:,} copies of its samples, one for each group, and the limit is "
            f"{MAX_COPIED_SAMPLES:,}. Use fewer groups, or audit the scores."
        )
    if pairs:
        pairs = _without_self_pairs(job, pairs)  # the ids of the copies would hide them
        renamed = saved(
            job.cluster, pairs.with_frame(one_sided.pairs_of_copies(pairs.frame, labelled, grouping, side))
        )
        if unlabelled := pairs.count() - renamed.count():
            job.leave_out(pairs, omissions.NO_LABEL, "pair", {None: unlabelled})
            set_aside = unlabelled_listed_pairs(pairs.frame, frame, len(attributes), (side,))
            population = replace(population, set_aside=population.set_aside + set_aside)
        population = replace(population, pairs=renamed)
    with_copies = table.with_frame(one_sided.with_copies(labelled, others, grouping, side))
    return replace(population, embeddings=saved(job.cluster, with_copies))


def _without_self_pairs(job: CaseRun, pairs: Table) -> Table:
    meets_itself = F.col("gallery_id") == F.col("probe_id")
    job.leave_out(
        pairs, omissions.SELF_PAIR, "pair", {None: (count := pairs.frame.where(meets_itself).count())}
    )
    return pairs.with_frame(pairs.frame.where(~meets_itself), "without self pairs") if count else pairs
