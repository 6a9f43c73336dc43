"""A whole audit: every system under every protocol, then the verdict and the output folder."""

from __future__ import annotations

import hashlib
import json
import platform
import threading
import time
from dataclasses import asdict, replace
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
from fairnorm_spark.pipeline.comparing.differences import system_differences
from fairnorm_spark.pipeline.run import Journal, Run, SparkSource, start
from fairnorm_spark.pipeline.tracking import log_run, require_mlflow
from fairnorm_spark.results.evidence import SEAL, results_digest, sealed
from fairnorm_spark.results.history import append_history, history_rows
from fairnorm_spark.results.result import AuditResult, write_tables
from fairnorm_spark.results.schema import (
    EXPLANATIONS,
    FORMAT_VERSION,
    MAIN_TABLES,
    MANIFEST,
    REPORT,
    SCHEMAS,
    TABLES,
    Tables,
)
from fairnorm_spark.results.storing import as_arrow, as_stored
from fairnorm_spark.spark.catalog import append_run
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.storage.files import Location
from fairnorm_spark.storage.leases import leased_folder
from fairnorm_spark.storage.output import Output
from fairnorm_spark.storage.uris import without_credentials
from fairnorm_spark.verdict.policy import judge
from fairnorm_spark.vocabulary import VERIFICATION

_DRIVER_HASHES_BYTES = 1 << 30  # more than this is hashed by the executors


def run_audit(config: Config, spark: SparkSource) -> AuditResult:
    """Audit every system under every protocol, judge any policy, and return the tables and the manifest.

    Where the config asks, also write the output folder with its report, append to the history and to catalog
    tables, and log the run to MLflow.
    """
    started, clock, journal = _now(), time.perf_counter(), Journal()
    if config.write_scores and not config.out:
        raise InputError("write_scores needs `out`, the folder to write them to.")
    if config.mlflow:
        require_mlflow()
    if config.out:  # matplotlib loads while Java starts
        threading.Thread(target=import_module, args=["fairnorm_spark.report.page"], daemon=True).start()
    with start(config, spark, MANIFEST, _files(config)) as run:
        if config.history and not config.history.startswith(CATALOG):
            with leased_folder(Location.of(config.history)):
                pass  # it can be written
        results = _with_differences(config, audit_cases(run, cases(config)))
        tables = _stacked([result.tables for result in results])
        manifest = _manifest(run, results, tables) | {"started": started, "finished": _now()}
        manifest["period"] = None if config.period_by else config.period or started[:10]
        manifest["timings"] = {"total": round(time.perf_counter() - clock, 3)}
        result = AuditResult(tables, manifest, str(run.output.folder) if run.output else None)
        if run.output:
            with journal.step("writing the report"):
                _write(result, run.output, run.cluster, clock)
        _publish(run, result)
    if config.mlflow:
        log_run(result, config.mlflow)
    return result


def _files(config: Config) -> list[str]:
    """List the file names that an audit may write at the top of `out`: the manifest, report and tables."""
    names = [*TABLES, "recounts"]
    if config.intervals:
        names.append("buckets")
    if config.reference_system:
        names.append("system_differences")
    if config.period_by:
        names.append("periods")
    if config.explain:
        names += EXPLANATIONS
    if any(protocol.adjust_for for protocol in config.protocols.values()):
        names.append("strata")
    prefixes = tuple(filter(None, {case.vocabulary.table_prefix for case in cases(config)}))
    names += [name for name in SCHEMAS if name.startswith(prefixes)]
    return [MANIFEST, REPORT, *(f"{name}.parquet" for name in names)]


def _with_differences(config: Config, results: list[CaseResult]) -> list[CaseResult]:
    """Return the results, with a `system_differences` table added to those compared with `reference_system`.

    Each other system is compared with the reference under the same protocol. Other results stay as they are.
    """
    references = {
        result.record.protocol: result
        for result in results
        if result.record.system == config.reference_system
    }

    def compared(result: CaseResult) -> CaseResult:
        job, reference = result.job, references.get(result.record.protocol)
        if not (job.case.asks_for("reference_system") and reference) or reference is result:
            return result
        rows, notes = system_differences(job, result, reference)
        added = as_stored({"system_differences": rows}, job.case.system_name, job.case.protocol_name)
        notices = [*result.notices, *map(job.record, notes.notices)]
        return replace(result, tables=result.tables | added, notices=notices)

    return [compared(result) for result in results]


def _stacked(by_case: list[Tables]) -> Tables:
    """Concatenate the cases' tables of each name into one table for the whole audit.

    A table that every audit has is included even if it has no rows.
    """
    tables = {}
    for name, schema in SCHEMAS.items():
        parts = [as_arrow(name, case[name]) for case in by_case if name in case]
        if parts or name in TABLES:
            tables[name] = pa.concat_tables([schema.empty_table(), *parts]).to_pandas()
    return tables


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _spelt_out(config: Config) -> Config:
    """Return the config with its default `methods` and `fmr` filled in, so that the manifest shows them.

    A setting stays as it was if filling it in would change any case's methods or targets.
    """
    before = cases(config)
    spelt = {
        "methods": before[0].methods,
        "fmr": next((c.targets for c in before if c.vocabulary is VERIFICATION), None),
    }
    for key, value in spelt.items():
        changed = config.model_copy(update={key: value or None})
        if all(
            (a.methods, a.targets) == (b.methods, b.targets)
            for a, b in zip(before, cases(changed), strict=True)
        ):
            config = changed
    return config


def _manifest(run: Run, results: list[CaseResult], tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    config = run.config
    settings = json.loads(without_credentials(_spelt_out(config).model_dump_json()))
    records = [result.record.as_json() for result in results]
    notices = [notice for result in results for notice in result.notices]
    identity = [{**settings, "overwrite": None, "scratch": None}, [record["inputs"] for record in records]]
    identity += [record["deployed"] for record in records if record["deployed"]]
    libraries = {"numpy": np, "pandas": pd, "pyarrow": pa, "scipy": scipy}
    return {
        "format_version": FORMAT_VERSION,
        "run_id": hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16],
        "fingerprint_version": 2,  # only fingerprints of one version can be compared
        "results_digest": results_digest(tables),
        "config": settings,
        "versions": {
            "fairnorm": __version__,
            "python": platform.python_version(),
            "spark": run.cluster.spark.version,
        }
        | {name: library.__version__ for name, library in libraries.items()},
        "cases": records,
        "notices": json.loads(json.dumps([asdict(notice) for notice in notices])),  # as it will be read back
        "warnings": list(dict.fromkeys(notice.warning for notice in notices)),
        "verdict": judge(config.policy, tables, notices) if config.policy else None,
        "recommendations": [result.recommendation for result in results if result.recommendation],
    }


def _write(result: AuditResult, output: Output, cluster: Cluster, clock: float) -> None:
    """Write the audit's tables, HTML report and manifest to a staging folder, and commit that as the output.

    The manifest comes last, since it lists the SHA-256 of every other file.
    """
    from fairnorm_spark.report.page import render  # matplotlib is slow to import

    write_tables(result, output.staging)
    (output.staging / REPORT).write_bytes(render(result).encode())
    result.manifest["files"] = names = output.staged()
    files = [output.staging / name for name in names]
    is_large = sum(file.info().size for file in files) > _DRIVER_HASHES_BYTES
    digests = cluster.map(Location.sha256, files) if is_large else [file.sha256() for file in files]
    result.manifest["sha256"] = dict(zip(names, digests, strict=True))
    result.manifest["timings"]["total"] = round(time.perf_counter() - clock, 3)
    content = sealed(result.manifest)
    result.manifest[SEAL] = json.loads(content)[SEAL]
    (output.staging / MANIFEST).write_bytes(content)
    output.commit()


def _publish(run: Run, result: AuditResult) -> None:
    """Add the run to the `history` and to the catalog tables of `out_tables`, if those are set."""
    history, prefix, run_id = run.config.history, run.config.out_tables, result.manifest["run_id"]
    if history and history.startswith(CATALOG):
        append_run(run.cluster, history.removeprefix(CATALOG), history_rows(result), run_id)
    elif history:
        append_history(result, Location.of(history))
    for name in [name for name in MAIN_TABLES if prefix and len(result.tables.get(name, ()))]:
        rows = as_arrow(name, result.tables[name])
        rows = rows.add_column(0, "run_id", pa.array([run_id] * len(rows), pa.string()))
        append_run(run.cluster, f"{str(prefix).removeprefix(CATALOG)}_{name}", rows, run_id)
