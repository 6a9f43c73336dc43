"""Choose a method by cross-validation inside the cohort, so that the test set plays no part."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.comparisons import Comparisons
from fairnorm_spark.pipeline.fitting import fit_methods
from fairnorm_spark.pipeline.inputs import Inputs, Population, split
from fairnorm_spark.pipeline.measuring import measure
from fairnorm_spark.pipeline.results import rate_tables
from fairnorm_spark.pipeline.run import Journal, Run
from fairnorm_spark.results.result import as_arrow
from fairnorm_spark.verdict.recommendation import no_recommendation, recommend


def recommendation(comparisons: Comparisons, groups: pd.DataFrame) -> dict[str, Any]:
    """At the case's first operating point. `groups` is the test set's table."""
    case, cohort = comparisons.case, comparisons.inputs.cohort
    target = groups["target_fmr"].iloc[0]
    target_fmr = None if pd.isna(target) else float(target)
    groups = groups[groups["target_fmr"].fillna(0) == (target_fmr or 0)]
    # Scores of the test samples against the cohort say nothing of the cohort's own samples.
    methods = [m for m in case.methods if not (cohort.scores and case.profiles_of(m))]
    try:
        if not cohort or len(methods) < 2:
            raise InputError("it needs a cohort, and a method that can be fitted on the cohort alone")
        with comparisons.journal.stage("cross-validating"):
            folds = _folds(
                comparisons.run, case, replace(cohort, embeddings=None) if cohort.scores else cohort, methods
            )
    except InputError as error:
        reason = str(error).splitlines()[0].rstrip(":.")
        comparisons.journal.warn(
            f"no method can be recommended, as the cohort cannot be cross-validated: {reason}"
        )
        return no_recommendation(case.system_name, case.protocol_name, target_fmr, reason, groups)
    return recommend(folds, groups, max_tmr_loss=case.config.recommend_tmr_loss)


def _folds(run: Run, case: Case, cohort: Population, methods: list[str]) -> list[pd.DataFrame]:
    # Half of a small group may be too few to fit, which must not end the audit.
    settings = {"on_missing_cohort": "pooled", "fit_fmr": case.fit_options.fit_fmr}
    first = [] if case.system.threshold is not None else run.config.targets(case.system)[:1]
    config = run.config.model_copy(update=settings | {"fmr": first or None})
    run, case = replace(run, config=config), replace(case, config=config)
    halves = split(run, case, Journal(quiet=True), cohort, 0.5)
    folds = []
    for number, (test, other) in enumerate((halves, halves[::-1]), 1):
        journal = Journal(
            ", ".join(filter(None, [case.label, f"cross-validation {number} of 2"])), quiet=True
        )
        comparisons = Comparisons(run, case, journal, Inputs(test.under(""), other.under("cohort_")))
        normalizers = {name: fitted.normalizer for name, fitted in fit_methods(comparisons, methods).items()}
        measured = measure(comparisons, comparisons.test, normalizers, intervals=True, curves=False)
        summary = rate_tables(case, measured)["summary"].assign(
            system=case.system_name, protocol=case.protocol_name
        )
        folds.append(as_arrow("summary", summary).to_pandas())
    return folds
