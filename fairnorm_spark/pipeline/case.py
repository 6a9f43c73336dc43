"""The audit of one system under one protocol: read, check, fit, score, threshold, count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import DEPLOYED
from fairnorm_spark.errors import examples
from fairnorm_spark.labels import PAIR_IDS
from fairnorm_spark.methods.model_files import write_model
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.pipeline.dataset import (
    Comparisons,
    Dataset,
    check_tables,
    count_genuines_across,
    score_frame,
)
from fairnorm_spark.pipeline.deployed import as_normalizer, check_fits, describe
from fairnorm_spark.pipeline.explaining import check_explainable, with_explanations
from fairnorm_spark.pipeline.fitting import Fitted, fit_methods, load_for
from fairnorm_spark.pipeline.fusion import fused_inputs
from fairnorm_spark.pipeline.inputs import deployed_model, open_tables
from fairnorm_spark.pipeline.measuring import Audited, measure_methods
from fairnorm_spark.pipeline.pair_lists import protocol_inputs, repeats
from fairnorm_spark.pipeline.recommending import recommendation
from fairnorm_spark.pipeline.run import CaseRun, Journal, Run
from fairnorm_spark.pipeline.search.audit import audit_searches
from fairnorm_spark.pipeline.search.searches import check_search
from fairnorm_spark.results import measured as figures
from fairnorm_spark.results.buckets import bucket_table
from fairnorm_spark.results.measured import Tables
from fairnorm_spark.spark.normalizing import normalized
from fairnorm_spark.spark.scoring import public_columns
from fairnorm_spark.spark.tables import selected
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.uris import safe_name


@dataclass(frozen=True)
class CaseResult:
    tables: Tables
    record: dict[str, Any]  # its entry in the manifest
    warnings: list[str]
    recommendation: dict[str, Any] | None
    audited: Audited


def check_case(job: CaseRun, repeat: int = 0) -> Dataset:
    inputs = fused_inputs(job, repeat) if job.case.system.fuse else protocol_inputs(job, repeat)
    return check_search(job, inputs) if job.case.is_search else check_tables(job, inputs)


def audit_cases(run: Run, cases: Sequence[Case]) -> list[CaseResult]:
    """Audit the cases, starting with any that give thresholds to others, and return them in order."""
    jobs = [CaseRun(run, case, Journal(case.label)) for case in cases]
    # A mistake in the last case must not show only after hours of work on the others.
    for job in jobs:
        if model := deployed_model(job):
            check_fits(job, model)
    for job in jobs if len(jobs) > 1 else ():
        with job.journal.stage("opening the tables"):
            for system in job.case.members or [job.case]:
                scores = open_tables(replace(job, case=system)).test.scores
                paired = run.config.reference_system and not job.case.is_search
                if scores and paired and not scores.has(*PAIR_IDS):
                    raise scores.error(
                        "reference_system matches pairs by gallery_id and probe_id, which it lacks."
                    )
    results: dict[tuple[str, str | None], CaseResult] = {}
    for job in sorted(jobs, key=lambda job: bool(job.case.threshold_from)):
        source = results.get((job.case.system_name, job.case.threshold_from))
        results[job.case.system_name, job.case.protocol_name] = audit_case(
            job, source.audited if source else None
        )
    return [results[case.system_name, case.protocol_name] for case in cases]


def _fit(job: CaseRun, repeat: int = 0) -> tuple[Dataset, dict[str, Fitted]]:
    """Check and load the tables, fit the methods, and add the system's saved model to them."""
    methods, checked = job.case.methods, check_case(job, repeat)
    check_explainable(job, checked.test)
    dataset, fitted = fit_methods(job, load_for(job, checked, methods), methods)
    if model := deployed_model(job):
        test, normalizer = as_normalizer(job, dataset.test, model)
        deployed = {"baseline": fitted["baseline"], DEPLOYED: Fitted(normalizer, None)}
        return replace(dataset, test=test), deployed | fitted
    return dataset, fitted


def audit_case(job: CaseRun, thresholds_of: Audited | None = None) -> CaseResult:
    case, config, journal, output = job.case, job.config, job.journal, job.run.output
    dataset, fitted = _fit(job)
    test, like, model, advice = dataset.test, None, deployed_model(job), None
    if thresholds_of:
        like = thresholds_of.measured
        _warn_of_refitting(job, thresholds_of.job.case, fitted)
    if config.policy and not config.policy.for_task(case.task):
        journal.warn(
            f"the policy has no limit for {case.task.name}, so its verdict does not cover this protocol"
        )
    measured, tables = (audit_searches if case.is_search else _audit_pairs)(job, dataset, fitted, like)
    tables = figures.as_stored(
        case, tables | ({"buckets": bucket_table(measured)} if measured.evidence else {})
    )
    models = _write_models(job, fitted, measured, output.staging) if output else {}
    if output and config.write_scores and not case.is_search:
        with journal.stage("writing the scores"):
            _write_scores(job, test, fitted, output.staging / "scores")
    if config.recommend and not case.is_search:
        advice = recommendation(job, dataset, tables["groups"])
    record = {
        "system": case.system_name,
        "protocol": case.protocol_name,
        "task": case.task.name,
        "comparison": "searches" if case.is_search else test.kind,
        "score_type": case.system.similarity if case.of_embeddings else case.score_type,
        "group_by": case.protocol.group_by,
        "group_side": case.protocol.group_side,
        "min_subjects": case.protocol.min_subjects,
        "threshold_from": case.threshold_from,
        "deployed": model and describe(job, model),
        "groups": measured.groups,
        case.task.term("impostors"): int(measured.totals.impostors.sum()),
        case.task.term("genuines"): int(measured.totals.genuines.sum()),
        "independent": test.independent,
        "inputs": journal.inputs,
        "left_out": journal.left_out,
        "cohort_impostors": journal.cohort_impostors,
        "skipped_methods": case.skipped_methods,
        "small_cohorts": journal.small_cohorts,
        "models": models,
        "models_with_embeddings": [
            name for name in models if (own := fitted[name].model) and own.holds_embeddings
        ],
        "selection_passes": measured.passes,
        "kernels": dict(measured.kernels),
        "timings": journal.timings,
    }
    if case.is_search:
        size = tables["search_summary"]["gallery_subjects"].iloc[0]
        rules = {"rank": case.protocol.rank, "non_mated_searches": case.protocol.non_mated}
        record |= rules | {
            "gallery_subjects": None if pd.isna(size) else int(size),
            "candidates": journal.candidates,
        }
    return CaseResult(tables, record, journal.warnings, advice, Audited(job, test, fitted, measured))


def _audit_pairs(
    job: CaseRun, dataset: Dataset, fitted: Mapping[str, Fitted], like: Measurement | None
) -> tuple[Measurement, Tables]:
    case, journal, test = job.case, job.journal, dataset.test
    count_genuines_across(job, test)
    measured = measure_methods(
        job, test, fitted, like=like, intervals=job.config.intervals, curves=True, explain=True
    )
    with journal.stage("working out the figures"):
        tables = figures.rate_tables(case, measured, journal.genuines_across) | figures.curve_tables(measured)
        tables = with_explanations(job, test, measured, tables)
    figures.warn_of_figures(tables, measured, journal.warn)
    return measured, tables | {"repeats": _over_repeats(job, tables["summary"], like)}


def _warn_of_refitting(job: CaseRun, source: Case, fitted: Mapping[str, Fitted]) -> None:
    def uses_groups(name: str) -> bool:
        kinds = {profile.kind for profile in job.case.profiles_of(name)}
        return not (model := fitted[name].model) or model.needs_group or bool(kinds & {"fair", "cluster"})

    by_group, keys = list(filter(uses_groups, job.case.methods[1:])), ("group_by", "bands", "group_side")
    if by_group and any(getattr(source.protocol, key) != getattr(job.case.protocol, key) for key in keys):
        job.journal.warn(
            f"{examples(by_group, 25)} take their thresholds from {source.protocol_name!r}, but are "
            "fitted to this protocol's own groups. To see one model under every grouping, audit it as `model`"
        )


def _over_repeats(job: CaseRun, first: pd.DataFrame, like: Measurement | None) -> pd.DataFrame:
    """Compute the mean and the sample standard deviation of TMR and WERM over a protocol's draws."""
    case, summaries, draws = job.case, [first], repeats(job.case)
    if draws == 1:
        return pd.DataFrame()
    for repeat in range(1, draws):
        again = job.quietly(step=f"draw {repeat + 1} of {draws}")
        dataset, fitted = _fit(again, repeat)
        summaries.append(
            figures.rate_tables(case, measure_methods(again, dataset.test, fitted, like=like))["summary"]
        )
    table = first[["method", "target_fmr"]].assign(splits=draws)
    for figure in ("tmr", "werm"):
        values = pd.concat([summary[figure] for summary in summaries], axis=1)
        table[f"{figure}_mean"] = values.mean(axis=1, skipna=False)
        table[f"{figure}_std"] = values.std(axis=1, skipna=False)
    return table


def _write_models(
    job: CaseRun, fitted: Mapping[str, Fitted], measured: Measurement, folder: Location
) -> dict[str, str]:
    case, journal, paths = job.case, job.journal, {}
    with journal.stage("writing the models"):
        for name, method in fitted.items():
            wanted = job.config.write_models
            if method.model and wanted != "none" and (wanted == "all" or not method.model.holds_embeddings):
                paths[name] = "/".join(
                    ["models", *map(safe_name, (case.system_name, case.protocol_name, name))]
                )
                # A search's threshold holds for one gallery, and a model's is for a pair.
                own = () if case.is_search else figures.model_thresholds(case, measured, name, "test set")
                model = replace(method.model, thresholds=own)
                write_model(model, folder / paths[name], journal.warn)
    return paths


def _write_scores(job: CaseRun, test: Comparisons, fitted: Mapping[str, Fitted], folder: Location) -> None:
    case, frame = job.case, score_frame(job, test)
    # Every protocol's files get the same attributes, so that the folder reads as one table.
    attributes = list(
        dict.fromkeys(a for protocol in case.config.protocols.values() for a in protocol.group_by)
    )
    outputs = frame.withColumn(
        "outputs", normalized([method.normalizer for method in fitted.values()], test.profiles)
    )
    by_method = F.create_map(
        *(c for i, name in enumerate(fitted) for c in (F.lit(name), F.col(f"outputs.n{i}")))
    )
    rows = outputs.select("*", F.explode(by_method).alias("method", "normalized_score"))
    columns = public_columns(frame, test.grouping, attributes, case.sign, case.protocol.group_side)
    columns |= {"normalized_score": F.col("normalized_score"), "method": F.col("method")}
    target = folder / f"system={safe_name(case.system_name)}" / f"protocol={safe_name(case.protocol_name)}"
    selected(rows, columns).write.partitionBy("method").parquet(target.spark_path)
    (target / "_SUCCESS").delete()
