"""Hold a finished audit in memory, and read and write its folder."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.errors import InputError
from fairnorm_spark.notices import NoticeRecord
from fairnorm_spark.results.migration import migrated
from fairnorm_spark.results.records import CaseRecord
from fairnorm_spark.results.schema import FORMAT_VERSION, MAIN_TABLES, MANIFEST, SCHEMAS, TABLES
from fairnorm_spark.results.storing import as_arrow
from fairnorm_spark.storage.files import Location


@dataclass(frozen=True, eq=False)
class AuditResult:
    """A finished audit, as `audit` and `load_result` return it. A notebook shows it as a short report.

    Parameters
    ----------
    tables : dict of pandas.DataFrame
        Every table of the output folder, by its name without `.parquet`. Rates are fractions.
    manifest : dict
        The content of `manifest.json`: the settings, inputs, notices and verdict.
    out : str or None
        The output folder, if there is one.

    Examples
    --------
    >>> result = fairnorm.load_result(audit_folder)
    >>> sorted(set(result.groups["group"]))
    ['a', 'b']
    >>> result.verdict is None  # it had no policy
    True
    """

    tables: dict[str, pd.DataFrame] = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)
    out: str | None = None

    # Draws a result for a notebook. The package sets it, since the report is built on top of this module.
    display: ClassVar[Callable[[AuditResult], str] | None] = None

    @property
    def summary(self) -> pd.DataFrame:
        """The table of overall error rates and fairness figures.

        It has a row for each system, protocol, method and operating point.
        """
        return self.tables["summary"]

    @property
    def groups(self) -> pd.DataFrame:
        """The table of each group's error rates.

        It has a row for each system, protocol, method, operating point and group.
        """
        return self.tables["groups"]

    @property
    def search_summary(self) -> pd.DataFrame:
        """The table of overall rates, like `summary`, for 1:N searches (`task: identification`)."""
        return self.table("search_summary")

    @property
    def search_groups(self) -> pd.DataFrame:
        """The table of each group's rates, like `groups`, for 1:N searches (`task: identification`)."""
        return self.table("search_groups")

    def table(self, name: str) -> pd.DataFrame:
        """Return a result table by name, such as `det`; empty, with its columns, if this audit lacks it."""
        return self.tables[name] if name in self.tables else _no_rows(name).copy()

    @property
    def has_intervals(self) -> bool:
        """Whether any overall figure of the audit has a confidence interval."""
        summaries = (self.table(name) for name in MAIN_TABLES if name.endswith("summary"))
        return any(rows.filter(like="_low").notna().any(axis=None) for rows in summaries)

    @property
    def cases(self) -> list[CaseRecord]:
        """A `CaseRecord` for each system under each protocol, with its settings, inputs and pair counts."""
        return [CaseRecord.from_json(entry) for entry in self.manifest["cases"]]

    @property
    def notices(self) -> list[NoticeRecord]:
        """The run's warnings as records, each with its `code`, its `text` and whether it `blocks_pass`."""
        return [NoticeRecord(**entry) for entry in self.manifest["notices"]]

    @property
    def warnings(self) -> list[str]:
        """The run's warnings as plain sentences. `notices` has them as records."""
        return list(self.manifest["warnings"])

    @property
    def verdict(self) -> str | None:
        """The policy's verdict: `pass`, `fail` or `inconclusive`. None if the audit had no policy."""
        verdict = self.manifest["verdict"]
        return str(verdict["outcome"]) if verdict else None

    def _repr_html_(self) -> str | None:
        return AuditResult.display(self) if AuditResult.display else None


@cache
def _no_rows(name: str) -> pd.DataFrame:
    return SCHEMAS[name].empty_table().to_pandas()


def write_tables(result: AuditResult, folder: Location) -> None:
    """Write each of a result's tables as a Parquet file."""
    for name, rows in result.tables.items():
        with (folder / f"{name}.parquet").create() as stream:
            pq.write_table(as_arrow(name, rows), stream)


def read_manifest(folder: Location) -> dict[str, Any]:
    """Parse the `manifest.json` of an audit's folder, without upgrading an older format.

    Raise `InputError` if it is missing or damaged, or if its format is newer than this release reads.
    """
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
    """Open the output folder of a finished audit, of any released format. This needs no Spark.

    Parameters
    ----------
    out : str or Path
        The folder, as a path or a URI.

    Returns
    -------
    AuditResult

    Examples
    --------
    >>> list(fairnorm.load_result(audit_folder).summary["method"].unique())[:1]
    ['baseline']
    """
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
    tables, manifest = migrated(tables, manifest)
    return AuditResult(tables, manifest, str(folder))
