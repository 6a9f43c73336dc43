"""Hold a finished audit in memory, and read and write its folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.errors import InputError
from fairnorm_spark.results.migration import from_format_1
from fairnorm_spark.results.schema import FORMAT_VERSION, MANIFEST, SCHEMAS, TABLES
from fairnorm_spark.storage.files import Location
from fairnorm_spark.tasks import VERIFICATION, Task


@dataclass(frozen=True, eq=False)
class AuditResult:
    """The tables of an audit, as pandas frames by name, and its manifest."""

    tables: dict[str, pd.DataFrame] = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)
    out: str | None = None

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each system, protocol, method and operating point."""
        return self.tables["summary"]

    @property
    def groups(self) -> pd.DataFrame:
        """A row for each of those and each group."""
        return self.tables["groups"]

    @property
    def search_summary(self) -> pd.DataFrame:
        """The same as `summary`, for the protocols with `task: identification`."""
        return self._optional("search_summary")

    @property
    def search_groups(self) -> pd.DataFrame:
        """The same as `groups`, for those protocols."""
        return self._optional("search_groups")

    @property
    def has_intervals(self) -> bool:
        return any(
            rows.filter(like="_low").notna().any(axis=None) for rows in (self.summary, self.search_summary)
        )

    def _optional(self, name: str) -> pd.DataFrame:
        return self.tables[name] if name in self.tables else SCHEMAS[name].empty_table().to_pandas()

    @property
    def warnings(self) -> list[str]:
        return list(self.manifest["warnings"])

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail` or `inconclusive`; None if the audit had no policy."""
        verdict = self.manifest["verdict"]
        return str(verdict["outcome"]) if verdict else None

    def _repr_html_(self) -> str:
        from fairnorm_spark.report.page import notebook_html  # matplotlib is slow to import

        return notebook_html(self)


def of_task(tables: Mapping[str, pd.DataFrame], name: str, task: Task) -> pd.DataFrame:
    """Return one task's rows of `summary`, `groups` or `det`, under verification's names."""
    if task is VERIFICATION:
        return tables[name]
    rows = tables.get(f"search_{name}", pd.DataFrame())
    ours = {task.term(column): column for column in SCHEMAS[name].names}
    rows = rows[rows.columns.intersection(list(ours))].rename(columns=ours)
    return as_arrow(name, rows.assign(exact=True) if name == "det" else rows).to_pandas()


def as_arrow(name: str, rows: pd.DataFrame) -> pa.Table:
    """Convert a result table to its stored schema. A column that it lacks is null."""
    schema = SCHEMAS[name]
    unknown = set(rows.columns) - set(schema.names)
    if unknown:
        raise KeyError(f"{name} has no column {sorted(unknown)}")
    columns = [
        pa.array(rows[column.name], column.type, from_pandas=True)
        if column.name in rows and rows[column.name].notna().any()
        else pa.nulls(len(rows), column.type)
        for column in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def write_tables(result: AuditResult, folder: Location) -> None:
    for name, rows in result.tables.items():
        with (folder / f"{name}.parquet").create() as stream:
            pq.write_table(as_arrow(name, rows), stream)


def read_manifest(folder: Location) -> dict[str, Any]:
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} has no {MANIFEST}, so it is not a finished audit.")
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged, or is not the manifest of an audit.") from error
    if newer:
        raise InputError(
            f"{folder} has format {manifest['format_version']}, and this fairnorm reads up to "
            f"{FORMAT_VERSION}. Upgrade fairnorm."
        )
    return manifest


def load_result(out: str | Path) -> AuditResult:
    """Open the output folder of a finished audit. This needs no Spark."""
    folder = Location.of(out)
    manifest = read_manifest(folder)
    tables = {}
    for name in SCHEMAS:
        file = folder / f"{name}.parquet"
        if name not in TABLES and file.name not in manifest.get("files", []):
            continue
        try:
            tables[name] = pq.read_table(pa.BufferReader(file.read_bytes())).to_pandas()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is missing or damaged. Restore it, or run the audit again.") from error
    if manifest["format_version"] == 1:
        tables |= {name: as_arrow(name, rows).to_pandas() for name, rows in from_format_1(tables).items()}
    return AuditResult(tables, manifest, str(folder))
