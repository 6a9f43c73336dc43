"""A whole audit: every system under every protocol, then the verdict and the output folder."""

from __future__ import annotations

import hashlib
import json
import platform
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy

from fairnorm_spark._version import __version__
from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import CATALOG, Config
from fairnorm_spark.errors import InputError
from fairnorm_spark.pipeline.case import CaseResult, audit_cases
from fairnorm_spark.pipeline.differences import system_differences
from fairnorm_spark.pipeline.run import Journal, Run, SparkSource, start
from fairnorm_spark.results.history import append_history, history_rows
from fairnorm_spark.results.measured import Tables, as_stored
from fairnorm_spark.results.result import AuditResult, as_arrow, write_tables
from fairnorm_spark.results.schema import (
    EXPLANATIONS,
    FORMAT_VERSION,
    MAIN_TABLES,
    MANIFEST,
    REPORT,
    SCHEMAS,
    SEARCH_TABLES,
    TABLES,
)
from fairnorm_spark.spark.catalog import append_run
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.leases import leased_folder
from fairnorm_spark.storage.output import Output
from fairnorm_spark.storage.uris import without_credentials
from fairnorm_spark.verdict.policy import judge


def run_audit(config: Config, spark: SparkSource) -> AuditResult:
    started, clock, journal = _now(), time.perf_counter(), Journal()
    if config.write_scores and not config.out:
        raise InputError("write_scores needs `out`, the folder to write them to.")
    if config.out:  # matplotlib loads while Java starts
        threading.Thread(target=import_module, args=["fairnorm_spark.report.page"], daemon=True).start()
    with start(config, spark, MANIFEST, _files(config)) as run:
        if config.history and not config.history.startswith(CATALOG):
            with leased_folder(Location.of(config.history)):
                pass  # it can be written
        results = audit_cases(run, cases(config))
        parts = [*(result.tables for result in results), *_differences(config, results)]
        tables = {
            name: pa.concat_tables([schema.empty_table(), *own]).to_pandas()
            for name, schema in SCHEMAS.items()
            if (own := [as_arrow(name, part[name]) for part in parts if name in part]) or name in TABLES
        }
        manifest = _manifest(run, results, tables) | {"started": started, "finished": _now()}
        manifest["timings"] = {"total": round(time.perf_counter() - clock, 3)}
        result = AuditResult(tables, manifest, str(run.output.folder) if run.output else None)
        if run.output:
            with journal.stage("writing the report"):
                _write(result, run.output, clock)
        _publish(run, result)
    return result


def _files(config: Config) -> list[str]:
    """Name the files that the run writes at the top of its folder."""
    optional = ["buckets"] * config.intervals + ["system_differences"] * bool(config.reference_system)
    optional += [*EXPLANATIONS] * config.explain + ["strata"] * any(
        p.adjust_for for p in config.protocols.values()
    )
    optional += [*SEARCH_TABLES] * any(case.is_search for case in cases(config))
    return [MANIFEST, REPORT, *(f"{name}.parquet" for name in (*TABLES, *optional))]


def _differences(config: Config, results: list[CaseResult]) -> Iterator[Tables]:
    """Compare each other system with the reference system, under each protocol that both have."""
    audits = [result.audited for result in results if not result.audited.job.case.is_search]
    references = {
        a.job.case.protocol_name: a for a in audits if a.job.case.system_name == config.reference_system
    }
    for audited in audits:
        case = audited.job.case
        if (reference := references.get(case.protocol_name)) and reference is not audited:
            yield as_stored(case, {"system_differences": system_differences(audited, reference)})


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _manifest(run: Run, results: list[CaseResult], tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    config, summary = run.config, tables["summary"]
    settings = json.loads(without_credentials(config.model_dump_json()))
    settings |= {
        "methods": list(dict.fromkeys(name for result in results for name in result.audited.fitted)),
        "fmr": summary["target_fmr"].dropna().unique().tolist(),
    }
    records = [result.record for result in results]
    identity = [{**settings, "overwrite": None, "scratch": None}, [record["inputs"] for record in records]]
    identity += [record["deployed"] for record in records if record["deployed"]]
    libraries = {"numpy": np, "pandas": pd, "pyarrow": pa, "scipy": scipy}
    return {
        "format_version": FORMAT_VERSION,
        "run_id": hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16],
        "fingerprint_version": 2,  # only fingerprints of one version can be compared
        "config": settings,
        "versions": {
            "fairnorm": __version__,
            "python": platform.python_version(),
            "spark": run.cluster.spark.version,
        }
        | {name: library.__version__ for name, library in libraries.items()},
        "cases": records,
        "warnings": list(dict.fromkeys(text for result in results for text in result.warnings)),
        "verdict": judge(config.policy, tables, config.alpha) if config.policy else None,
        "recommendations": [result.recommendation for result in results if result.recommendation],
    }


def _write(result: AuditResult, output: Output, clock: float) -> None:
    from fairnorm_spark.report.page import render  # matplotlib is slow to import

    write_tables(result, output.staging)
    (output.staging / REPORT).write_bytes(render(result).encode())
    result.manifest["files"] = output.staged()
    result.manifest["timings"]["total"] = round(time.perf_counter() - clock, 3)
    text = json.dumps(result.manifest, indent=1, ensure_ascii=False, allow_nan=False)
    (output.staging / MANIFEST).write_bytes(text.encode())
    output.commit()


def _publish(run: Run, result: AuditResult) -> None:
    history, prefix, run_id = run.config.history, run.config.out_tables, result.manifest["run_id"]
    if history and history.startswith(CATALOG):
        append_run(run.cluster, history.removeprefix(CATALOG), history_rows(result), run_id)
    elif history:
        append_history(result, Location.of(history))
    for name in [name for name in MAIN_TABLES if prefix and len(result.tables.get(name, ()))]:
        rows = as_arrow(name, result.tables[name])
        rows = rows.add_column(0, "run_id", pa.array([run_id] * len(rows), pa.string()))
        append_run(run.cluster, f"{str(prefix).removeprefix(CATALOG)}_{name}", rows, run_id)
