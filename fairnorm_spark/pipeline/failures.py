"""Count each group's failures to acquire, person by person."""

from __future__ import annotations

import numpy as np
from pyspark.sql import functions as F

from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.passes.failures import FailureCounts, FailurePass
from fairnorm_spark.pipeline.dataset import Comparisons, oriented
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.spark.dates import with_periods
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.stats.arrays import Floats


def needs_failure_counts(job: CaseRun, failures: int) -> bool:
    """Tell whether to count failures to acquire: if there are any, or if a policy limits their rate."""
    policy = job.config.policy
    return bool(failures or (policy and policy.max_group_failure_rate))


def count_failures(job: CaseRun, test: Comparisons) -> FailureCounts | None:
    """Count each test group's people, samples and failures to acquire, with the sums that an interval needs.

    For scores, the samples are the probes. Return None if nothing failed and no policy limits the failure
    rate.
    """
    if not needs_failure_counts(job, test.failures):
        return None
    with job.journal.step("counting failures"):
        if test.tables.scores:
            return _of_scores(job, test, test.tables.scores)
        assert test.blocks
        return _of_embeddings(job, test.blocks, len(test.groups))


def _of_embeddings(job: CaseRun, blocks: Blocks, groups: int) -> FailureCounts:
    """Count each group's samples and failures to acquire; under `group_side`, only those on that side."""
    side = job.case.protocol.group_side
    return job.cluster.run(FailurePass(groups, None if side == "both" else side), blocks)


def failures_by_period(job: CaseRun, test: Comparisons) -> dict[int, FailureCounts]:
    """Count each group's probes and failures to acquire in each period of the test scores.

    A period's key is its first day since 1970. The result is empty if the scores have no periods, or if
    nothing failed.
    """
    scores = test.tables.main
    if not (scores.calendar and test.failures):
        return {}
    with job.journal.step("counting failures"):
        return _by_period(job, test, scores.with_frame(with_periods(scores.frame, scores.calendar)))


def _of_scores(job: CaseRun, test: Comparisons, scores: Table) -> FailureCounts:
    """Count each group's failures to acquire in a whole table of scores, taken as one period."""
    return _by_period(job, test, scores.with_frame(scores.frame.withColumn("period", F.lit(0))))[0]


def _by_period(job: CaseRun, test: Comparisons, scores: Table) -> dict[int, FailureCounts]:
    """Count the probes, and those that failed to acquire, by period and group, with sums over people.

    A probe failed if all its scores did. With no probe ids, each row counts as a probe.
    """
    rows = oriented(job, scores, test.grouping).where(
        F.col("probe_group").isNotNull() & ~scores.meets_itself()
    )
    keys = ["period", "probe_group"]
    person = [*keys, "probe_subject_id"] if scores.has("probe_subject_id") else keys
    if scores.has("probe_id"):
        rows = rows.groupBy(*person, "probe_id").agg(F.max("score").alias("score"))
    if person == keys:  # with no subject ids, each probe or row is someone else
        people = rows.select(*keys, F.lit(1.0).alias("n"), F.col("score").isNull().cast("double").alias("f"))
    else:
        failed = F.count_if(F.col("score").isNull())
        people = rows.groupBy(*person).agg(
            F.count("*").cast("double").alias("n"), failed.cast("double").alias("f")
        )
    terms = {
        "people": "1",
        "samples": "n",
        "failures": "f",
        "failures_squared": "f * f",
        "failures_by_samples": "f * n",
        "samples_squared": "n * n",
    }
    sums: dict[int, dict[str, Floats]] = {}
    for row in (
        people.groupBy(*keys)
        .agg(*(F.expr(f"sum({term}) AS {name}") for name, term in terms.items()))
        .collect()
    ):
        of_period = sums.setdefault(row.period, {name: np.zeros(len(test.groups)) for name in terms})
        for name, values in of_period.items():
            values[row.probe_group] = row[name]
    return {period: FailureCounts(**of_period) for period, of_period in sums.items()}
