"""Follow a matcher over time: read a history of audits, test it for drift, and draw it."""

from __future__ import annotations

import html
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.config.schema import CATALOG
from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.folders import visible
from fairnorm_spark.formats.request import reading
from fairnorm_spark.report.trend import TrendView
from fairnorm_spark.results.history import history_rows
from fairnorm_spark.results.result import AuditResult, load_result
from fairnorm_spark.results.schema import MANIFEST
from fairnorm_spark.storage.files import Location, refuse_inside
from fairnorm_spark.storage.output import claim
from fairnorm_spark.verdict.outcomes import EXIT_STATUS
from fairnorm_spark.verdict.trend.alarms import watch
from fairnorm_spark.verdict.trend.series import tidy
from fairnorm_spark.vocabulary import VOCABULARIES

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

PAGE = "trend.html"
_KEYS = [(name, pa.string()) for name in ("system", "protocol", "method")]
_KEYS += [("target_fmr", pa.float64()), ("target_fpir", pa.float64())]
_KEYS += [(name, pa.string()) for name in ("group", "figure", "period")]
SCHEMAS = {
    "trend": pa.schema([*_KEYS, *((name, pa.float64()) for name in ("value", "low", "high", "reference"))]),
    "alarms": pa.schema([*_KEYS, ("since", pa.string()), ("ratio", pa.float64()), ("active", pa.bool_())]),
}


@dataclass(frozen=True, eq=False)
class Trend:
    """What `trend` found. A notebook shows it as the page.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each series and period, with its `value`, `low`, `high` and `reference`.
    alarms : pandas.DataFrame
        A row for each rise beyond the noise and the tolerance, with its `period`, `since`, `ratio`, and
        whether it is still `active`.
    """

    table: pd.DataFrame = field(repr=False)
    alarms: pd.DataFrame = field(repr=False)
    view: TrendView = field(repr=False)

    @property
    def exit_status(self) -> int:
        """3 with an active alarm, 4 if there are too few periods to tell, and otherwise 0."""
        return EXIT_STATUS[self.view.outcome]

    def page(self) -> str:
        """Return the content of `trend.html`."""
        from fairnorm_spark.report.trend_page import render  # matplotlib is slow to import

        return render(self.view)

    def _repr_html_(self) -> str:
        frame = (
            f'<iframe srcdoc="{html.escape(self.page())}" sandbox style="width:100%;height:720px;border:0">'
        )
        return f"{frame}</iframe>"


def trend(
    source: Any,
    out: str | Path | None = None,
    *,
    reference_periods: int = 3,
    tolerance: float = 1.1,
    spark: SparkSession | None = None,
) -> Trend:
    """Follow each group's rates through a history of audits, and raise an alarm if one rises.

    Parameters
    ----------
    source : str, Path, DataFrame or AuditResult
        A `history`, as a folder, `table:name` or a DataFrame; or an audit with `period_by`.
    out : str or Path, optional
        A folder for `trend.html`, `trend.parquet` and `alarms.parquet`. An earlier trend there is replaced.
    reference_periods : int, default 3
        How many of a series' first periods make its reference.
    tolerance : float, default 1.1
        The ratio to the reference up to which a rise raises no alarm.
    spark : SparkSession, optional
        The session that reads a `table:name`. A folder needs none.

    Returns
    -------
    Trend

    Examples
    --------
    >>> found = fairnorm.trend(history_folder)
    >>> found.alarms.loc[found.alarms["figure"] == "fnmr", "group"].dropna().tolist()
    ['b']
    """
    if not (isinstance(reference_periods, int) and reference_periods >= 1):
        raise InputError(f"reference_periods should be a whole number from 1 up, not {reference_periods!r}.")
    if not 1 <= tolerance < np.inf:
        raise InputError(f"tolerance should be a ratio of 1 or more, such as 1.1, not {tolerance!r}.")
    watched = watch(tidy(_history(source, spark)), reference_periods, tolerance)
    tables = {"trend": _as_stored("trend", watched.rows), "alarms": _as_stored("alarms", watched.alarms)}
    view = TrendView(watched=watched, reference_periods=reference_periods, tolerance=tolerance)
    found = Trend(tables["trend"].to_pandas(), tables["alarms"].to_pandas(), view)
    if out is not None:
        if isinstance(source, str | Path) and not str(source).startswith(CATALOG):
            refuse_inside(Location.of(out), [Location.of(source)])
        with claim(
            Location.of(out), PAGE, [PAGE, *(f"{name}.parquet" for name in tables)], overwrite=True
        ) as output:
            for name, table in tables.items():
                with (output.staging / f"{name}.parquet").create() as stream:
                    pq.write_table(table, stream)
            (output.staging / PAGE).write_bytes(found.page().encode())
            output.commit()
    return found


def _history(source: Any, spark: SparkSession | None) -> pd.DataFrame:
    """Return a history's rows as a pandas frame, from a folder, catalog table, DataFrame or audit result."""
    if isinstance(source, str) and source.startswith(CATALOG):
        from fairnorm_spark.spark.catalog import read_table

        source = read_table(spark, source.removeprefix(CATALOG))
    if hasattr(type(source), "sparkSession"):
        # As a number, since Spark would give a timestamp in the session's time zone.
        seconds = (
            source.selectExpr("*", "unix_micros(finished) AS micros")
            if "finished" in source.columns
            else source
        )
        rows = seconds.toPandas()
        return (
            rows.assign(finished=pd.to_datetime(rows.pop("micros"), unit="us")) if "micros" in rows else rows
        )
    if isinstance(source, pd.DataFrame):
        return source.reset_index(drop=True)
    if not isinstance(source, AuditResult):
        place = Location.of(source)
        if not place.exists():
            raise InputError(f"There is no history {place}.")
        if not (place / MANIFEST).exists():
            return _read_folder(place)
        source = load_result(source)
    return history_rows(source).to_pandas()


def _read_folder(folder: Location) -> pd.DataFrame:
    """Read all the Parquet files of a history folder into one frame.

    Files of older formats lack the newer columns, which are null in their rows.
    """
    tables = []
    for file in visible(folder, folder.files()):
        with reading(file):
            tables.append(pq.read_table(io.BytesIO(file.read_bytes())))
    try:
        return pa.concat_tables(tables, promote_options="permissive").to_pandas()
    except pa.ArrowException as error:
        raise InputError(f"{folder} is not a history of audits: {error}.") from None


def _as_stored(name: str, rows: pd.DataFrame) -> pa.Table:
    """Convert rows to the schema of the table `trend` or `alarms`, with the names that their task uses.

    For a search, the figure `fmr` becomes `fpir`, and the target goes into the column `target_fpir`.
    """
    stored = rows.assign(
        group=rows["group"].where(rows["group"] != ""), target_fmr=np.nan, target_fpir=np.nan
    )
    for task, vocabulary in VOCABULARIES.items():
        of_task = stored["task"] == task
        figures = stored.loc[of_task, "figure"]
        stored.loc[of_task, "figure"] = figures.map(
            {figure: vocabulary.column(figure) for figure in figures.unique()}
        )
        stored.loc[of_task & (stored["target"] > 0), vocabulary.column("target_fmr")] = stored["target"]
    return pa.Table.from_pandas(stored[SCHEMAS[name].names], SCHEMAS[name], preserve_index=False)
