"""From what a task measured to a case's findings, and to its entry in the manifest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairnorm_spark import omissions
from fairnorm_spark.errors import examples
from fairnorm_spark.notices import Notice
from fairnorm_spark.omissions import LeftOut
from fairnorm_spark.pipeline.deployed import describe
from fairnorm_spark.pipeline.fitting import Fit
from fairnorm_spark.pipeline.reading.inputs import deployed_model
from fairnorm_spark.pipeline.run import CaseRun, Notes, stage
from fairnorm_spark.pipeline.tasks.base import Measured
from fairnorm_spark.results.records import CaseRecord, LeftOutRecord
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.tables.buckets import bucket_table
from fairnorm_spark.results.tables.cautions import cautions
from fairnorm_spark.results.tables.failures import with_failures
from fairnorm_spark.results.tables.harm import with_measured_harm
from fairnorm_spark.results.tables.recounts import loosened_thresholds, recount_table
from fairnorm_spark.verdict.finding import with_findings_held_back


@dataclass(frozen=True, kw_only=True)
class NotCovered(Notice):
    """A notice that the policy has no limit for this case's task, and so cannot judge the case.

    The verdict is then inconclusive, but the finding is not held back.
    """

    code = "not_covered"
    task: str

    def wording(self) -> str:
        return f"the policy has no limit for {self.task}, so it cannot judge this protocol"


@dataclass(frozen=True, kw_only=True)
class SettingsIgnored(Notice):
    """A notice that some settings serve only verification, and do nothing for this case's task."""

    code = "settings_ignored"
    blocks_pass = False
    settings: tuple[str, ...]
    task: str

    def wording(self) -> str:
        return f"{examples(self.settings)} serves verification, and does nothing for {self.task}"


@stage
def conclude_case(job: CaseRun, measured: Measured, earlier: Sequence[Notice]) -> Tables:
    """Complete a case's measured tables, give notices about its counts, and hold back doubtful findings.

    The tables gain the failures to acquire, each method's harm, `recounts`, and the counts by hash bucket of
    subjects. A finding of `even` becomes `cannot tell` if a recount or a notice, `earlier` ones too, puts it
    in doubt.
    """
    case, config, errors = job.case, job.config, measured.errors
    with job.journal.step("working out the figures"):
        tables = with_failures(measured.tables, measured.failures, intervals=errors.evidence is not None)
        tables = with_measured_harm(case, errors, tables, allowed_loss=config.recommend_tmr_loss)
        if len(recounts := recount_table(case, errors, tables, measured.accounting, measured.recounted)):
            tables["recounts"] = recounts
        if errors.evidence:
            tables["buckets"] = bucket_table(errors, private=True)
    notices = [*cautions(case, tables, errors), *loosened_thresholds(errors, measured.recounted)]
    records = [job.record(notice) for notice in (*earlier, *notices)]
    tables = with_findings_held_back(tables, records, config.gap_tolerance)
    if ignored := tuple(key for key in case.vocabulary.ignored_settings if getattr(config, key)):
        notices.append(SettingsIgnored(settings=ignored, task=case.vocabulary.task))
    if config.policy and not config.policy.for_task(case.vocabulary):
        notices.append(NotCovered(task=case.vocabulary.task))
    for notice in notices:
        job.notice(notice)
    return tables


def case_record(
    job: CaseRun, fit: Fit, measured: Measured, models: Mapping[str, str], notes: Notes
) -> CaseRecord:
    """Build a finished case's entry in the manifest: its settings, inputs, counts, omissions and timings.

    `models` maps each method whose model was saved to that model's folder.
    """
    case, errors, model = job.case, measured.errors, deployed_model(job)
    left_out = [notice for notice in notes.notices if isinstance(notice, LeftOut)]
    with_models = {name: method.model for name, method in fit.methods.items() if method.model}
    return CaseRecord(
        system=case.system_name,
        protocol=case.protocol_name,
        task=case.vocabulary.task,
        comparison=measured.comparison,
        score_type=case.system.similarity if case.of_embeddings else case.score_type,
        group_by=case.protocol.group_by,
        group_side=case.protocol.group_side,
        min_subjects=case.protocol.min_subjects,
        threshold_from=case.threshold_from,
        deployed=describe(job, model) if model else None,
        groups=errors.groups,
        impostors=int(errors.counts.impostors.sum()),
        genuines=int(errors.counts.genuines.sum()),
        independent=fit.dataset.test.independent,
        inputs=notes.inputs,
        left_out=[
            LeftOutRecord(
                table=notice.table_key,
                reason=notice.reason.words,
                code=notice.reason.code,
                group=group,
                count=count,
                unit=notice.unit,
            )
            for notice in left_out
            for group, count in notice.by_group.items()
        ],
        accounting=measured.accounting.accounts,
        unlabelled_share=_unlabelled_share(fit, notes, left_out),
        cohort_impostors=fit.cohort_impostors,
        skipped_methods=case.skipped_methods,
        small_cohorts=fit.small_cohorts,
        methods_with_models=list(with_models),
        models=dict(models),
        models_with_embeddings=[name for name in models if with_models[name].holds_embeddings],
        selection_passes=measured.selection_passes,
        kernels=measured.kernels,
        timings=job.journal.timings,
        of_task=measured.record,
    )


def _unlabelled_share(fit: Fit, notes: Notes, left_out: Sequence[LeftOut]) -> float:
    """Return the share of the test table's samples, or of its scores, that have no label."""
    key = fit.dataset.test.tables.main.key
    rows = sum(entry.rows for entry in notes.inputs if entry.table == key)
    unlabelled = sum(
        notice.rows
        for notice in left_out
        if (notice.table_key, notice.reason) == (key, omissions.NO_LABEL) and notice.unit != "probe"
    )
    return unlabelled / rows if rows else 0.0
