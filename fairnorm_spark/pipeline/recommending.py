"""Choose a method by cross-validation inside the cohort, so that the test set plays no part."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.dataset import Dataset, check_tables
from fairnorm_spark.pipeline.fitting import fit_methods, load_for
from fairnorm_spark.pipeline.inputs import Inputs, Population
from fairnorm_spark.pipeline.measuring import measure_methods
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.selection import split
from fairnorm_spark.results.measured import as_stored, rate_tables
from fairnorm_spark.verdict.recommendation import no_recommendation, recommend


def recommendation(job: CaseRun, dataset: Dataset, groups: pd.DataFrame) -> dict[str, Any]:
    """Recommend a method at the case's first operating point. `groups` is the test set's table."""
    case, cohort = job.case, dataset.inputs.cohort
    target_fmr = None if case.system.threshold is not None else case.targets[0]
    groups = groups[(groups["target_fmr"].fillna(0) == (target_fmr or 0)) & (groups["method"] != DEPLOYED)]
    # Scores of the test samples against the cohort say nothing of the cohort's own samples.
    methods = [m for m in case.methods if not (cohort.scores and case.profiles_of(m))]
    try:
        if not cohort or len(methods) < 2:
            raise InputError("it needs a cohort, and a method that can be fitted on the cohort alone")
        with job.journal.stage("cross-validating"):
            folds = _folds(job, replace(cohort, embeddings=None) if cohort.scores else cohort, methods)
    except InputError as error:
        reason = str(error).splitlines()[0].rstrip(":.")
        job.journal.warn(f"no method can be recommended, as the cohort cannot be cross-validated: {reason}")
        return no_recommendation(case.system_name, case.protocol_name, target_fmr, reason, groups)
    return recommend(folds, groups, max_tmr_loss=case.config.recommend_tmr_loss)


def _folds(job: CaseRun, cohort: Population, methods: list[str]) -> list[pd.DataFrame]:
    # Half of a small group may be too few to fit, which must not end the audit.
    settings = {"on_missing_cohort": "pooled", "fit_fmr": job.case.fit_options.fit_fmr}
    first = [] if job.case.system.threshold is not None else job.case.targets[:1]
    settings |= {"fmr": first or None, "min_cohort_subjects": job.config.min_cohort_subjects // 2}
    # Each fold has half of each group's people.
    protocol = job.case.protocol.model_copy(update={"min_subjects": job.case.protocol.min_subjects // 2})
    case = replace(job.case, config=job.config.model_copy(update=settings), protocol=protocol)
    halves, folds = split(job.quietly(case), cohort, 0.5), []
    for number, (test, other) in enumerate((halves, halves[::-1]), 1):
        fold = job.quietly(case, f"cross-validation {number} of 2")
        checked = check_tables(fold, Inputs(test.under(""), other.under("cohort_")), tags=False)
        dataset, fitted = fit_methods(fold, load_for(fold, checked, methods), methods)
        measured = measure_methods(fold, dataset.test, fitted, intervals=True)
        folds.append(as_stored(case, rate_tables(case, measured))["summary"])
    return folds
