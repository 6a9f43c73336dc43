"""Log a finished audit to the user's MLflow: its settings, each group's rates, the verdict and the report."""

import json
import logging
import math
import os
import re
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from fairnorm_spark.errors import InputError
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import REPORT
from fairnorm_spark.results.storing import of_task
from fairnorm_spark.storage.uris import without_credentials
from fairnorm_spark.vocabulary import VOCABULARIES

_LONGEST_VALUE = 500  # of a parameter, in its older versions
_log = logging.getLogger(__name__)


def require_mlflow() -> None:
    """Raise `InputError` if MLflow is not installed, so that an audit fails before it does any work."""
    if not find_spec("mlflow"):
        raise InputError("mlflow: MLflow is not installed. Install fairnorm with the extra `mlflow`.")


def log_run(result: AuditResult, experiment: str) -> None:
    """Log an audit's settings, figures, verdict and report as one run of the named MLflow experiment.

    A failure is only logged as a warning, since the result is already saved.
    """
    try:
        _log_run(result, experiment)
    except Exception as error:  # MLflow's stores and their drivers share no class of error
        cause = without_credentials(str(error).strip().partition("\n")[0] or type(error).__name__)
        _log.warning("The audit is complete, but could not be logged to MLflow: %s", cause)


def _log_run(result: AuditResult, experiment: str) -> None:
    """Create an MLflow run with the audit's settings, figures, report and verdict. Any error is raised."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = (
        "true"  # before the import, or MLflow reports its use to its makers
    )
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    from fairnorm_spark.report.page import render  # matplotlib is slow to import

    client, manifest = MlflowClient(), result.manifest
    known = client.get_experiment_by_name(experiment)
    tags = {
        "run_id": manifest["run_id"],
        "period": manifest["period"],
        "verdict": result.verdict,
        "out": result.out,
    }
    run = client.create_run(
        known.experiment_id if known else client.create_experiment(experiment),
        tags={f"fairnorm.{name}": without_credentials(value) for name, value in tags.items() if value},
        run_name=manifest["period"] or manifest["run_id"],
    ).info
    status = "FAILED"
    try:
        settings = [Param(name, value[:_LONGEST_VALUE]) for name, value in _flattened(manifest["config"])]
        metrics = [Metric(name, value, run.start_time, step=0) for name, value in _metrics(result)]
        client.log_batch(run.run_id, metrics=metrics, params=settings)
        client.log_text(run.run_id, render(result), REPORT)
        client.log_dict(run.run_id, {key: manifest[key] for key in ("config", "verdict")}, "audit.json")
        status = "FINISHED"
    finally:
        client.set_terminated(run.run_id, status)


def _as_name(*parts: object) -> str:
    """Join the parts with dots into a name that MLflow accepts. A part that had to change ends in a hash."""
    texts = [str(part) for part in parts]
    safe = [re.sub(r"[^\w -]+", "_", text)[:40] for text in texts]
    return ".".join(
        short if short == text else f"{short}-{zlib.crc32(text.encode()):08x}"
        for short, text in zip(safe, texts, strict=True)
    )[:250]


def _flattened(settings: dict[str, Any], *keys: str) -> Iterator[tuple[str, str]]:
    """Flatten nested settings into (dotted name, value as text) pairs, skipping None and empty lists."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, *keys, key)
        elif value not in (None, []):
            yield _as_name(*keys, key), value if isinstance(value, str) else json.dumps(value)


def _metrics(result: AuditResult) -> Iterator[tuple[str, float]]:
    """Yield (name, value) for each finite overall or group error rate, TMR and WERM, as MLflow metrics.

    A name has the form `system.protocol.method.point[.group].figure`.
    """
    figures = {"summary": ("fmr", "tmr", "werm", "failure_rate"), "groups": ("fmr", "fnmr", "failure_rate")}
    for vocabulary in VOCABULARIES.values():
        for table, names in figures.items():
            for row in of_task(result.tables, table, vocabulary).to_dict("records"):
                point = "fixed" if math.isnan(row["target_fmr"]) else f"1 in {1 / row['target_fmr']:.0f}"
                keys = [row["system"], row["protocol"], row["method"].replace(".", "_"), point]
                keys += [row["group"]] if "group" in row else []
                yield from (
                    (_as_name(*keys, vocabulary.column(name)), row[name])
                    for name in names
                    if math.isfinite(row[name])
                )
