"""Verification, or 1:1: each pair of samples is accepted or not."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.notices import Notice
from fairnorm_spark.pairs.shards import Shards
from fairnorm_spark.pairs.tally import GIVEN
from fairnorm_spark.passes.base import ErrorPass
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.passes.periods import PeriodCounts
from fairnorm_spark.passes.recounting import RecountPass
from fairnorm_spark.passes.sampling import Sampled
from fairnorm_spark.pipeline.dataset import Comparisons, Dataset, check_tables
from fairnorm_spark.pipeline.explaining import check_explainable, explaining_passes, with_explanations
from fairnorm_spark.pipeline.failures import count_failures, failures_by_period
from fairnorm_spark.pipeline.fusion import fused_inputs
from fairnorm_spark.pipeline.ledgers import pair_ledger
from fairnorm_spark.pipeline.measuring import Normalizers, has_intervals, measure_pairs
from fairnorm_spark.pipeline.reading.pair_lists import protocol_inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.tasks.base import Measured, Task
from fairnorm_spark.pipeline.tasks.truth import check_truth
from fairnorm_spark.results.accounting import Accounting, Ledger, judged_pairs
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.tables.curves import cross_group_table, curve_tables, ending_at
from fairnorm_spark.results.tables.periods import period_table
from fairnorm_spark.results.tables.rates import rate_tables
from fairnorm_spark.vocabulary import VERIFICATION


@dataclass(frozen=True, kw_only=True)
class NoSubjectIds(Notice):
    """A notice that the scores have no subject ids, so the audit gives no confidence intervals."""

    code = "no_subject_ids"

    def wording(self) -> str:
        return (
            "the scores have no subject ids, so chance cannot be told from a gap, and there are no "
            "intervals. Add the ids or, if nobody is in two pairs, set `independent_pairs: true`"
        )


class Verification(Task):
    """The task that audits 1:1 verification, counting each group's FMR and FNMR.

    The pairs are all-against-all or listed pairs of embeddings, or the rows of a table of scores.
    """

    vocabulary = VERIFICATION
    has_curves = True

    def check(self, job: CaseRun, repeat: int = 0) -> Dataset:
        inputs = (
            fused_inputs(job, repeat)
            if job.case.system.fuse
            else protocol_inputs(job, self.open(job), repeat)
        )
        dataset = check_tables(job, inputs)
        check_explainable(job, dataset.test)
        return dataset

    def measure(
        self, job: CaseRun, dataset: Dataset, normalizers: Normalizers, like: ErrorCounts | None
    ) -> Measured:
        case, test = job.case, dataset.test
        ledger = pair_ledger(job, test)
        if job.config.intervals and not has_intervals(job, test):
            job.notice(NoSubjectIds(table=test.tables.main.name))
        measured = measure_pairs(
            job,
            test,
            normalizers,
            like=like,
            intervals=has_intervals(job, test),
            curves=self.has_curves,
            followers=partial(_followers, job, test, ledger),
        )
        errors = measured.errors
        with job.journal.step("working out the figures"):
            tables = rate_tables(case, errors, ledger.never_compared) | self.more_tables(job, test, measured)
            tables = with_explanations(job, test, measured, tables)
        for follower, (state, *_) in measured.followed:
            if isinstance(follower, PeriodCounts):
                failures = failures_by_period(job, test)
                tables["periods"] = period_table(
                    errors, follower, state, failures, job.config.every, job.notice
                )
        return Measured(
            errors=errors,
            tables=tables,
            accounting=Accounting.close(ledger, judged_pairs(errors.counts, errors.groups)),
            failures=count_failures(job, test),
            comparison=test.kind,
            recounted=_followed_by(measured, RecountPass),
            kernels=dict(measured.found.kernels),
            selection_passes=measured.found.passes,
        )

    def more_tables(self, job: CaseRun, test: Comparisons, measured: Measurement) -> Tables:
        """Build the tables of score curves and distributions, and the `cross_group` table of FMRs, by name.

        The curves end at the system's `score_cutoff`, if it has one. For a table of scores, this also gives
        notice if the genuine and impostor labels seem to come from the matcher's own decisions.
        """
        curves = curve_tables(measured)
        if isinstance(test.source, Shards) and test.tables.scores:
            _check_truth(job, test.source, measured.errors, curves["quantiles"])
        if (cutoff := job.case.system.score_cutoff) is not None:
            curves = ending_at(curves, cutoff, job.case.sign)
        return curves | {"cross_group": cross_group_table(measured)}


def _followers(
    job: CaseRun, test: Comparisons, ledger: Ledger, points: list[OperatingPoint], samples: list[Sampled]
) -> list[ErrorPass[Any]]:
    """List the extra passes that run alongside the count of errors, as far as this case needs them.

    They serve `explain`, the strata of `adjust_for`, the counts by period, and the recount of repeated pairs
    and of genuine pairs across groups.
    """
    passes = explaining_passes(job, test, points, samples)
    if job.config.period_by:
        passes.append(PeriodCounts(points, len(test.groups)))
    has_copies = test.pairs_read and test.pairs_read.copies
    if has_copies or ledger.rows.get((GIVEN, "genuine", None)):
        passes.append(RecountPass(points, len(test.groups)))
    return passes


def _followed_by(measured: Measurement, kind: type) -> Any:
    """Return the result of the extra pass of class `kind` that ran with the count of errors, or None."""
    return next((parts[0] for follower, parts in measured.followed if isinstance(follower, kind)), None)


def _check_truth(job: CaseRun, source: Shards, errors: ErrorCounts, quantiles: pd.DataFrame) -> None:
    """Give notice if the genuine and impostor labels seem to come from the matcher's own decisions.

    The sign is no error at a fixed threshold, with almost no margin between the two classes in the baseline's
    score `quantiles`.
    """
    rows = quantiles[quantiles["method"] == errors.points[0].method]
    impostors, genuines = (
        job.case.sign * rows.loc[rows["pairs"] == kind, "score"].to_numpy(float)
        for kind in ("impostor", "genuine")
    )
    medians = rows[rows["quantile"] == 0.5].groupby("pairs")["score"].mean()
    if len(medians) == 2:
        distance = float(np.ptp(medians.to_numpy()))
        check_truth(job, errors, impostors.max(), genuines.min(), distance, source.landmarks)
