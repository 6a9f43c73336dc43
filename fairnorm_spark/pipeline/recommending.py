"""Choose a method by cross-validation inside the cohort, so that the test set can only veto it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline.dataset import check_tables
from fairnorm_spark.pipeline.fitting import Fit, fit_methods, load_for
from fairnorm_spark.pipeline.measuring import measure_pairs
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population
from fairnorm_spark.pipeline.reading.selection import split
from fairnorm_spark.pipeline.run import CaseRun, stage
from fairnorm_spark.results.basis import as_judged
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.storing import as_stored
from fairnorm_spark.results.tables.harm import with_measured_harm
from fairnorm_spark.results.tables.rates import rate_tables
from fairnorm_spark.verdict.recommendation import no_recommendation, recommend


@dataclass(frozen=True, kw_only=True)
class NoRecommendation(Notice):
    """A notice that no method can be recommended, since the cohort cannot be cross-validated, and why not."""

    code = "no_recommendation"
    blocks_pass = False
    cause: str

    def wording(self) -> str:
        return f"no method can be recommended, as the cohort cannot be cross-validated: {self.cause}"


@stage
def recommend_method(job: CaseRun, fit: Fit, tables: Tables) -> dict[str, Any] | None:
    """Choose a method by two-fold cross-validation inside the cohort, and return the manifest's entry for it.

    Methods are compared at the case's first operating point. `tables` are the test set's, which can only veto
    a method. If the cohort cannot be cross-validated, the entry says why. Without `recommend`, return None.
    """
    case, cohort = job.case, fit.dataset.inputs.cohort
    if not case.asks_for("recommend"):
        return None
    target_fmr = None if case.system.threshold is not None else case.targets[0]
    summary, groups = (
        rows[(rows["target_fmr"].fillna(0) == (target_fmr or 0)) & (rows["method"] != DEPLOYED)]
        for rows in _judged(job, tables)
    )
    # Scores of the test samples against the cohort say nothing of the cohort's own samples.
    methods = [name for name in case.methods if not (cohort.scores and case.profiles_of(name))]
    try:
        if not cohort or len(methods) < 2:
            raise InputError("it needs a cohort, and a method that can be fitted on the cohort alone")
        with job.journal.step("cross-validating"):
            folds = _folds(job, replace(cohort, embeddings=None) if cohort.scores else cohort, methods)
    except InputError as error:
        # The cohort has passed every check of its rows, so what stops one of its halves quotes no id.
        cause = str(error).splitlines()[0].rstrip(":.")
        job.notice(NoRecommendation(cause=cause))
        return no_recommendation(case.system_name, case.protocol_name, target_fmr, cause, groups)
    return recommend(
        folds,
        groups,
        max_tmr_loss=case.config.recommend_tmr_loss,
        without_model=[name for name, method in fit.methods.items() if not method.model],
        harmful=list(summary.loc[summary["harmful"], "method"]),
    )


def _judged(job: CaseRun, tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a case's (`summary`, `groups`) tables with the FNMR, TMR and WERM that its findings rest on.

    Those are the figures per person if the case's `fnmr_basis` is `people`, and otherwise those per pair.
    """
    main = {name: tables[name] for name in ("summary", "groups")}
    stored = as_stored(main, job.case.system_name, job.case.protocol_name)
    return as_judged(stored["summary"], stored["groups"])


def _folds(job: CaseRun, cohort: Population, methods: list[str]) -> list[pd.DataFrame]:
    """Cross-validate the methods on two halves of the cohort, and return each fold's `summary` table.

    The cohort is split by subject. Each half is measured with the methods fitted on the other half.
    """
    settings = {
        "on_missing_cohort": "pooled",  # half of a small group may be too few to fit, which must not stop it
        "fit_fmr": job.case.fit_options.fit_fmr,
        "fmr": None if job.case.system.threshold is not None else job.case.targets[:1],
        "min_cohort_subjects": job.config.min_cohort_subjects // 2,
    }
    # Each fold has half of each group's people.
    protocol = job.case.protocol.model_copy(update={"min_subjects": job.case.protocol.min_subjects // 2})
    case = replace(job.case, config=job.config.model_copy(update=settings), protocol=protocol)
    halves, folds = split(job.quietly(case), cohort, 0.5), []
    for number, (test, other) in enumerate((halves, halves[::-1]), 1):
        fold = job.quietly(case, f"cross-validation {number} of 2")
        checked = check_tables(fold, Inputs(test.under(""), other.under("cohort_")), tags=False)
        fit = fit_methods(fold, load_for(fold, checked, methods), methods)
        errors = measure_pairs(fold, fit.dataset.test, fit.normalizers, intervals=True).errors
        # The loss of TMR is judged over both folds together.
        tables = with_measured_harm(case, errors, rate_tables(case, errors), allowed_loss=math.inf)
        folds.append(_judged(fold, tables)[0])
    return folds
