"""Collect many runs' results in one flat table, for dashboards and trends."""

import hashlib
import json
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.config.schema import Config, Protocol, System
from fairnorm_spark.results.records import CaseRecord
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import MAIN_TABLES, POINT_KEYS
from fairnorm_spark.results.storing import as_arrow
from fairnorm_spark.storage.files import Location, writing
from fairnorm_spark.vocabulary import VOCABULARIES

# The settings that change what a case's rates mean. The paths of its tables do not.
_OF_SYSTEM = (
    "similarity",
    "pool_by",
    "score_type",
    "threshold",
    "invalid_scores",
    "score_cutoff",
    "transaction_by",
    "fuse",
)
_NOT_OF_PROTOCOL = ("exclude", "cohort_pairs", "adjust_for", "min_subjects", "fpir")
_OF_AUDIT = ("on_invalid", "threshold_from")
_DEFAULTS = {
    key: field.default
    for section in (Config, System, Protocol)
    for key, field in section.model_fields.items()
}


def history_rows(result: AuditResult) -> pa.Table:
    """Flatten one audit's summary, group and period rows into a single table, to append to a history of runs.

    Each row gets the run's id, time and verdict, and a hash of its case's settings. A summary's row has a
    null `group`. Every run has the columns of all tasks, so that a folder of runs reads as one table. Under
    `period_by`, the rows of the whole audit have no `period`.
    """
    manifest = result.manifest
    whole = pa.concat_tables(
        [as_arrow(name, result.table(name)) for name in MAIN_TABLES], promote_options="default"
    )
    period = (
        None if manifest["config"].get("period_by") else manifest.get("period") or manifest["finished"][:10]
    )
    whole = whole.append_column("period", pa.repeat(pa.scalar(period, pa.string()), len(whole)))
    rows = pa.concat_tables([whole, *_period_rows(result)], promote_options="default")
    settings = {(case.system, case.protocol): _settings_id(manifest["config"], case) for case in result.cases}
    cases = zip(rows["system"].to_pylist(), rows["protocol"].to_pylist(), strict=True)
    rows = rows.append_column("settings_id", pa.array(map(settings.get, cases), pa.string(), size=len(rows)))
    run = {
        "run_id": pa.scalar(manifest["run_id"], pa.string()),
        "finished": pa.scalar(pd.Timestamp(manifest["finished"]).to_pydatetime(), pa.timestamp("us", "UTC")),
        "out": pa.scalar(result.out, pa.string()),
        "verdict": pa.scalar(result.verdict, pa.string()),
        "format_version": pa.scalar(manifest["format_version"], pa.int64()),
    }
    columns = {name: pa.repeat(value, len(rows)) for name, value in run.items()}
    return pa.table(columns | {name: rows[name] for name in [*POINT_KEYS, "group", *rows.column_names]})


def _period_rows(result: AuditResult) -> list[pa.Table]:
    """List each task's `periods` table, with `threshold` and `threshold_given` joined from its summary."""
    tables = []
    for vocabulary in VOCABULARIES.values():
        name = vocabulary.table("periods")
        if len(periods := result.tables.get(name, ())):
            found = pd.DataFrame(periods)[POINT_KEYS].merge(
                result.table(vocabulary.table("summary")), "left", POINT_KEYS
            )
            table = as_arrow(name, periods).append_column(
                "threshold", pa.array(found["threshold"], pa.float64())
            )
            tables.append(
                table.append_column("threshold_given", pa.array(found["threshold_given"], pa.bool_()))
            )
    return tables


def _settings_id(config: dict[str, Any], case: CaseRecord) -> str:
    """Hash the settings that change what a case's rates mean, and its deployed model, to 16 hex digits.

    A trend compares these ids to notice that runs were set up differently. The tables' paths do not count.
    """
    system = config.get("systems", {}).get(case.system, {})
    protocol = config.get("protocols", {}).get(case.protocol, {})
    settings = {key: system.get(key) for key in _OF_SYSTEM} | {key: config.get(key) for key in _OF_AUDIT}
    settings |= {key: value for key, value in protocol.items() if key not in _NOT_OF_PROTOCOL}
    if not isinstance(pairs := settings.get("pairs"), dict) or "path" in pairs:  # a list, and not a draw
        settings["pairs"] = True if pairs else None
    settings["model"] = case.deployed.fingerprint if case.deployed else None
    given = {key: value for key, value in settings.items() if _is_set(key, value)}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:16]


def _is_set(key: str, value: object) -> bool:
    """Tell whether a setting has a value, and so enters a history's `settings_id` hash.

    None and empty values do not, and 0 or False only if that is not the default. A later release can thus add
    a setting without changing the hash.
    """
    if value == 0:  # or False. A cut-off of 0 is set, and a switch that is off by default is not.
        return value != _DEFAULTS.get(key)
    return bool(value)


def append_history(result: AuditResult, folder: Location) -> None:
    """Write an audit's summary, group and period rows into a history folder, as `<run id>.parquet`.

    A rerun with the same id replaces that file.
    """
    rows = history_rows(result)
    with writing(folder):
        folder.make_folder()
        with (folder / f"{result.manifest['run_id']}.parquet").create() as stream:
            pq.write_table(rows, stream)
