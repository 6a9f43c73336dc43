"""A system whose score is the mean of other systems' converted scores."""

from __future__ import annotations

from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import InputError
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.methods.normalizer import GroupNormalizer, Normalizer
from fairnorm_spark.pipeline.dataset import Comparisons, check_tables, score_frame
from fairnorm_spark.pipeline.fitting import fit_methods, load_for
from fairnorm_spark.pipeline.ledgers import pair_ledger
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, open_tables
from fairnorm_spark.pipeline.reading.pair_lists import protocol_inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.scoring import public_columns
from fairnorm_spark.spark.tables import Table, folded, selected


def fused_inputs(job: CaseRun, repeat: int) -> Inputs:
    """Build a fused system's test and cohort scores, as the mean of its members' normalized scores.

    Each member is first loaded, and fitted with the method that `fuse` names for it.
    """
    case, tests, cohorts, ledgers = job.case, [], [], []
    for member, method in zip(map(job.quietly, case.members), case.system.fuse.values(), strict=True):
        checked = check_tables(member, protocol_inputs(member, open_tables(member), repeat), tags=False)
        loaded = load_for(member, checked, [method], cohort_pairs=case.has_cohort_pairs)
        fit = fit_methods(member, loaded, [method])
        tests.append(_converted(member, method, fit.dataset.test, fit.normalizers[method]))
        if case.has_cohort_pairs:
            cohorts.append(_converted(member, method, fit.dataset.cohort, fit.normalizers[method]))
        ledgers.append(pair_ledger(member, fit.dataset.test).set_aside_only())
        job.take_over(member.notes)
    # The members have the same pairs, so the one that set most aside stands for them all.
    set_aside = max(ledgers, key=lambda ledger: sum(ledger.rows.values()))
    with job.journal.step("fusing"):
        cohort = Population(scores=_mean(job, "cohort_scores", cohorts)) if cohorts else Population()
        return Inputs(Population(scores=_mean(job, "scores", tests), set_aside=set_aside), cohort)


def _converted(member: CaseRun, method: str, compared: Comparisons, normalizer: Normalizer) -> DataFrame:
    """Return a member system's pairs, with their ids and labels, and with scores normalized by `method`."""
    frame, attributes = score_frame(member, compared), member.case.protocol.group_by
    if not {*PAIR_IDS, "gallery_subject_id"} <= set(frame.columns):
        raise InputError(
            f"To be fused, the scores of system {member.case.system_name!r} need sample ids and subject ids."
        )
    if isinstance(normalizer, GroupNormalizer):
        # A cohort may hold groups that the test set lacks, and that nothing was fitted for.
        frame = frame.where(F.greatest("gallery_group", "probe_group") < len(normalizer.curves))
    public = public_columns(frame, compared.grouping, attributes, 1.0)
    names = {f"{side}_{name}": f"{side}_{name}" for side in SIDES for name in ("id", "subject_id")}
    for side in SIDES:
        names |= dict(
            zip(label_columns(len(attributes), f"{side}_"), (f"{side}_{a}" for a in attributes), strict=True)
        )
    score = F.col("score") if method == "baseline" else normalized([normalizer], compared.profiles)["n0"]
    return selected(frame, {ours: public[theirs] for ours, theirs in names.items()} | {"score": score})


def _mean(job: CaseRun, key: str, frames: list[DataFrame]) -> Table:
    """Fuse the member systems' `frames` into one table of scores, with each pair's mean score.

    A pair that any member lacks gets a null score, which is a failure to acquire. Raise `InputError` if a
    member repeats a pair, or if the members disagree on a pair's subjects or labels.
    """
    numbered = [frame.withColumn("member", F.lit(index)) for index, frame in enumerate(frames)]
    described = [column for column in frames[0].columns if column not in (*PAIR_IDS, "score")]
    of_member = [F.col("member") == index for index in range(len(frames))]
    total = reduce(lambda a, b: a + b, (F.max(F.when(rows, F.col("score"))) for rows in of_member))
    clashes = [F.count_if(rows) > 1 for rows in of_member]
    compared = [folded(column) if "_label_" in column else F.col(column) for column in described]
    clashes += [F.min(column) != F.max(column) for column in compared]
    pairs = reduce(lambda a, b: a.unionByName(b), numbered).groupBy(*PAIR_IDS)
    fused = pairs.agg(
        (total / len(frames)).alias("score"),
        reduce(lambda a, b: a | b, clashes).alias("clash"),
        *(F.min(column).alias(column) for column in described),
    )
    name = f"the fused {key.replace('_', ' ')} of system {job.case.system_name!r}"
    table = Table.of(key, name, "fused", job.cluster.materialize(fused, "fused"))
    if shown := table.pair_examples(F.col("clash")):
        raise table.error(f"its systems repeat a pair, or disagree on its subjects or labels: {shown}.")
    return table.with_frame(table.frame.drop("clash"))
