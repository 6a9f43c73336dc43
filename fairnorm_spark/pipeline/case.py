"""The audit of one system under one protocol: read, check, fit, score, threshold, count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import Case
from fairnorm_spark.engine.score_frames import normalized, public_columns, selected
from fairnorm_spark.methods.model_files import write_model
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pipeline.comparisons import Comparisons
from fairnorm_spark.pipeline.fitting import Fitted, fit_methods
from fairnorm_spark.pipeline.fusion import fused_inputs
from fairnorm_spark.pipeline.inputs import open_tables, read_inputs
from fairnorm_spark.pipeline.measuring import Measurement, measure
from fairnorm_spark.pipeline.pair_lists import repeats, with_drawn_pairs
from fairnorm_spark.pipeline.recommending import recommendation
from fairnorm_spark.pipeline.results import (
    Tables,
    curve_tables,
    model_thresholds,
    rate_tables,
    warn_of_dominant_subjects,
    warn_of_figures,
)
from fairnorm_spark.pipeline.run import Journal, Run
from fairnorm_spark.results.result import as_arrow
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.uris import safe_name


@dataclass(frozen=True)
class CaseResult:
    tables: Tables
    record: dict[str, Any]  # its entry in the manifest
    warnings: list[str]
    recommendation: dict[str, Any] | None


def open_case(run: Run, case: Case, journal: Journal, repeat: int = 0) -> Comparisons:
    if case.system.fuse:
        return Comparisons(run, case, journal, fused_inputs(run, case, journal, repeat))
    with journal.stage("opening the tables"):
        inputs = read_inputs(run, case, journal)
    return Comparisons(run, case, journal, with_drawn_pairs(run, case, journal, inputs, repeat))


def audit_cases(run: Run, cases: Sequence[Case]) -> list[CaseResult]:
    journals = [Journal(case.label) for case in cases]
    # A mistake in the last case must not show only after hours of work on the others.
    for case, journal in zip(cases, journals, strict=True) if len(cases) > 1 else ():
        with journal.stage("opening the tables"):
            for system in case.members or [case]:
                open_tables(run, system, journal)
    return [audit_case(run, case, journal) for case, journal in zip(cases, journals, strict=True)]


def audit_case(run: Run, case: Case, journal: Journal) -> CaseResult:
    comparisons = open_case(run, case, journal)
    test, fitted = comparisons.test, fit_methods(comparisons, case.methods)
    normalizers = {name: method.normalizer for name, method in fitted.items()}
    measured = measure(comparisons, test, normalizers, intervals=run.config.intervals, curves=True)
    with journal.stage("working out the figures"):
        tables = rate_tables(case, measured) | curve_tables(measured, test.source().sizes)
    warn_of_figures(tables, test.independent and run.config.intervals, journal.warn)
    warn_of_dominant_subjects(measured, journal.warn)
    tables["repeats"] = _over_repeats(run, case, tables["summary"])
    keys = {"system": case.system_name, "protocol": case.protocol_name}
    tables = {name: as_arrow(name, rows.assign(**keys)).to_pandas() for name, rows in tables.items()}

    models = _write_models(case, journal, fitted, measured, run.output.staging) if run.output else {}
    if run.output and run.config.write_scores:
        with journal.stage("writing the scores"):
            _write_scores(comparisons, normalizers, run.output.staging / "scores")
    advice = recommendation(comparisons, tables["groups"]) if run.config.recommend else None
    record = keys | {
        "comparison": test.comparison,
        "score_type": case.system.similarity if case.of_embeddings else case.score_type,
        "group_by": case.protocol.group_by,
        "groups": measured.groups,
        "impostors": int(measured.totals.impostors.sum()),
        "genuines": int(measured.totals.genuines.sum()),
        "independent": test.independent,
        "inputs": journal.inputs,
        "left_out": journal.left_out,
        "skipped_methods": case.skipped_methods,
        "models": models,
        "selection_passes": measured.passes,
        "timings": journal.timings,
    }
    return CaseResult(tables, record, journal.warnings, advice)


def _over_repeats(run: Run, case: Case, first: pd.DataFrame) -> pd.DataFrame:
    """The mean and the sample standard deviation of TMR and WERM over a protocol's draws."""
    summaries, draws = [first], repeats(case)
    if draws == 1:
        return pd.DataFrame()
    for repeat in range(1, draws):
        label = ", ".join(filter(None, [case.label, f"draw {repeat + 1} of {draws}"]))
        comparisons = open_case(run, case, Journal(label, quiet=True), repeat)
        normalizers = {
            name: fitted.normalizer for name, fitted in fit_methods(comparisons, case.methods).items()
        }
        measured = measure(comparisons, comparisons.test, normalizers, intervals=False, curves=False)
        summaries.append(rate_tables(case, measured)["summary"])
    table = first[["method", "target_fmr"]].assign(splits=draws)
    for figure in ("tmr", "werm"):
        values = pd.concat([summary[figure] for summary in summaries], axis=1)
        table[f"{figure}_mean"], table[f"{figure}_std"] = (
            values.mean(axis=1, skipna=False),
            values.std(axis=1, skipna=False),
        )
    return table


def _write_models(
    case: Case, journal: Journal, fitted: Mapping[str, Fitted], measured: Measurement, folder: Location
) -> dict[str, str]:
    paths = {}
    with journal.stage("writing the models"):
        for name, method in fitted.items():
            if method.model:
                paths[name] = "/".join(
                    ["models", *map(safe_name, (case.system_name, case.protocol_name, name))]
                )
                model = replace(method.model, thresholds=model_thresholds(case, measured, name, "test set"))
                write_model(model, folder / paths[name], journal.warn)
    return paths


def _write_scores(comparisons: Comparisons, normalizers: Mapping[str, Normalizer], folder: Location) -> None:
    case, frame = comparisons.case, comparisons.test.frame()
    # Every protocol's files get the same attributes, so that the folder reads as one table.
    attributes = list(
        dict.fromkeys(a for protocol in case.config.protocols.values() for a in protocol.group_by)
    )
    outputs = frame.withColumn("outputs", normalized(list(normalizers.values()), comparisons.test.profiles))
    by_method = F.create_map(
        *(c for i, name in enumerate(normalizers) for c in (F.lit(name), F.col(f"outputs.n{i}")))
    )
    rows = outputs.select("*", F.explode(by_method).alias("method", "normalized_score"))
    columns = public_columns(frame, comparisons.grouping, attributes, case.sign)
    columns |= {"normalized_score": F.col("normalized_score"), "method": F.col("method")}
    target = folder / f"system={safe_name(case.system_name)}" / f"protocol={safe_name(case.protocol_name)}"
    selected(rows, columns).write.partitionBy("method").parquet(target.spark_path)
    (target / "_SUCCESS").delete()
