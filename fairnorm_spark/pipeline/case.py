"""The audit of one system under one protocol. `audit_case` shows it whole, and the stages follow it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import BASELINE, DEPLOYED
from fairnorm_spark.errors import examples
from fairnorm_spark.labels import PAIR_IDS
from fairnorm_spark.notices import Notice, NoticeRecord
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.pipeline.concluding import case_record, conclude_case
from fairnorm_spark.pipeline.dataset import Dataset
from fairnorm_spark.pipeline.deployed import (
    as_fitted,
    as_normalizer,
    check_fits,
    check_label_free,
    note_model,
)
from fairnorm_spark.pipeline.fitting import Fit, Fitted, fit_methods, load_for
from fairnorm_spark.pipeline.measuring import measure_pairs
from fairnorm_spark.pipeline.reading.inputs import deployed_model
from fairnorm_spark.pipeline.reading.pair_lists import repeats
from fairnorm_spark.pipeline.recommending import recommend_method
from fairnorm_spark.pipeline.run import CaseRun, Journal, Run, stage
from fairnorm_spark.pipeline.tasks.base import Measured
from fairnorm_spark.pipeline.tasks.registry import task_of
from fairnorm_spark.pipeline.writing import write_case
from fairnorm_spark.results.records import CaseRecord
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.storing import as_stored
from fairnorm_spark.results.tables.rates import rate_tables

# Further checks of the data, for every task. Each sees the chosen rows, and yields what it notices.
DATA_CHECKS: list[Callable[[CaseRun, Dataset], Iterable[Notice]]] = []


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """The audit of one system under one protocol: its tables, manifest record, notices and recommendation.

    It also keeps the job, the fitted methods and the error counts, so that another case can take its
    thresholds or be compared with it.
    """

    tables: Tables  # as they are stored
    record: CaseRecord
    notices: list[NoticeRecord]
    recommendation: dict[str, Any] | None
    job: CaseRun
    fit: Fit
    errors: ErrorCounts


def audit_case(job: CaseRun, thresholds_of: CaseResult | None = None) -> CaseResult:
    """Audit one system under one protocol, at its own thresholds or at those of another case."""
    dataset, checking = check_case(job)
    fit, fitting = fit_case(job, dataset)
    measured, measuring = measure_case(job, fit, thresholds_of)
    tables, concluding = conclude_case(job, measured, (checking + fitting + measuring).notices)
    advice, advising = recommend_method(job, fit, tables)
    models, writing = write_case(job, fit, measured.errors)
    notes = checking + fitting + measuring + concluding + advising + writing
    return CaseResult(
        tables=as_stored(tables, job.case.system_name, job.case.protocol_name, job.case.vocabulary),
        record=case_record(job, fit, measured, models, notes),
        notices=[job.record(notice) for notice in notes.notices],
        recommendation=advice,
        job=job,
        fit=fit,
        errors=measured.errors,
    )


@stage
def check_case(job: CaseRun, repeat: int = 0) -> Dataset:
    """Open a case's tables, choose their rows, check their ids and form the groups, as the case's task does.

    Then run each of `DATA_CHECKS`, and give its notices. `repeat` numbers the draw, if pairs are drawn.
    """
    dataset = task_of(job.case).check(job, repeat)
    for check in DATA_CHECKS:
        for notice in check(job, dataset):
            job.notice(notice)
    return dataset


@stage
def fit_case(job: CaseRun, dataset: Dataset) -> Fit:
    """Load a case's tables into scratch, and fit its methods on the cohort.

    If the system has a saved `model`, that is added as the method `deployed`, with no refitting.
    """
    fit = fit_methods(job, load_for(job, dataset, job.case.methods), job.case.methods)
    if not (model := deployed_model(job)):
        return fit
    note_model(job, model)
    test, normalizer = as_normalizer(job, fit.dataset.test, model)
    methods = {BASELINE: fit.methods[BASELINE], DEPLOYED: Fitted(normalizer, model=None)} | fit.methods
    return replace(fit, dataset=replace(fit.dataset, test=test), methods=methods)


@stage
def measure_case(job: CaseRun, fit: Fit, thresholds_of: CaseResult | None) -> Measured:
    """Find each method's thresholds on the test set, or take those of `thresholds_of`, and count errors.

    If the protocol repeats its draw of pairs, the further draws are audited too, into the table `repeats`.
    """
    like = thresholds_of.errors if thresholds_of else None
    if thresholds_of:
        _note_refitting(job, thresholds_of.job.case, fit)
    measured = task_of(job.case).measure(job, fit.dataset, fit.normalizers, like)
    if repeats(job.case) == 1:
        return measured
    over_draws = _over_repeats(job, measured.tables["summary"], like)
    return replace(measured, tables=measured.tables | {"repeats": over_draws})


def audit_cases(run: Run, cases: Sequence[Case]) -> list[CaseResult]:
    """Audit every case, and return the results in the order of `cases`.

    Saved models and tables are checked first, so that a mistake shows early. A case with `threshold_from`
    runs after the case whose thresholds it takes.
    """
    jobs = [CaseRun(run, case, Journal(case.label)) for case in cases]
    # A mistake in the last case must not show only after hours of work on the others.
    for place, job in enumerate(jobs):
        if model := deployed_model(job):
            check_label_free(job, model)
            check_fits(job, model)
            jobs[place] = replace(job, case=as_fitted(job, model))
    for job in jobs if len(jobs) > 1 else ():
        _open_early(job)
    results: dict[tuple[str, str | None], CaseResult] = {}
    for job in sorted(jobs, key=lambda job: bool(job.case.threshold_from)):
        source = results.get((job.case.system_name, job.case.threshold_from))
        results[job.case.system_name, job.case.protocol_name] = audit_case(job, source)
    return [results[case.system_name, case.protocol_name] for case in cases]


def _open_early(job: CaseRun) -> None:
    """Open a case's tables before any case is audited, so that a missing file or column shows early."""
    with job.journal.step("opening the tables"):
        for system in job.case.members or [job.case]:
            scores = task_of(system).open(job.quietly(system)).test.scores
            if scores and job.case.asks_for("reference_system") and not scores.has(*PAIR_IDS):
                raise scores.error(
                    "reference_system matches pairs by gallery_id and probe_id, which it lacks."
                )


@dataclass(frozen=True, kw_only=True)
class Refitted(Notice):
    """A notice that some methods take another protocol's thresholds, but are fitted to this one's groups.

    No deployed service would pair a threshold with a different fit, so the notice blocks a pass.
    """

    code = "refitted"
    source: str

    def wording(self) -> str:
        return (
            f"{examples(self.methods, 25)} take their thresholds from {self.source!r}, but are fitted to "
            "this protocol's own groups. To see one model under every grouping, audit it as `model`"
        )


def _note_refitting(job: CaseRun, source: Case, fit: Fit) -> None:
    """Give a `Refitted` notice if the case takes its thresholds from a `source` case with other groups.

    The notice names the methods whose fit depends on the groups. With no such method, none is given.
    """

    def uses_groups(name: str) -> bool:
        model, kinds = fit.methods[name].model, {profile.kind for profile in job.case.profiles_of(name)}
        return not model or model.needs_group or bool(kinds & {"fair", "cluster"})

    keys = "group_by", "bands", "group_side"
    groups_differ = any(getattr(source.protocol, key) != getattr(job.case.protocol, key) for key in keys)
    if groups_differ and (by_group := tuple(filter(uses_groups, job.case.methods[1:]))):
        job.notice(Refitted(methods=by_group, source=source.protocol_name))


def _over_repeats(job: CaseRun, first: pd.DataFrame, like: ErrorCounts | None) -> pd.DataFrame:
    """Audit a protocol's further draws, and tabulate the mean and standard deviation of TMR and WERM.

    `first` is the summary of the first draw, which counts too. The deviation is the sample one.
    """
    summaries, draws = [first], repeats(job.case)
    for repeat in range(1, draws):
        again = job.quietly(step=f"draw {repeat + 1} of {draws}")
        dataset, _ = check_case(again, repeat)
        fit, _ = fit_case(again, dataset)
        errors = measure_pairs(again, fit.dataset.test, fit.normalizers, like=like).errors
        summaries.append(rate_tables(job.case, errors)["summary"])
    table = first[["method", "target_fmr"]].assign(splits=draws)
    for figure in ("tmr", "werm"):
        values = pd.concat([summary[figure] for summary in summaries], axis=1)
        table[f"{figure}_mean"] = values.mean(axis=1, skipna=False)
        table[f"{figure}_std"] = values.std(axis=1, skipna=False)
    return table
