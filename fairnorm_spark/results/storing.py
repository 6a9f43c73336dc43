"""Convert result tables between verification's column names, which the code uses, and each task's own."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import pandas as pd
import pyarrow as pa

from fairnorm_spark.results.schema import SCHEMAS, TASK_TABLES, Tables
from fairnorm_spark.vocabulary import VERIFICATION, Vocabulary


def as_arrow(name: str, rows: pd.DataFrame) -> pa.Table:
    """Convert a pandas result table to Arrow, in the schema that the table `name` is stored with.

    Missing columns are filled with nulls. A column that the schema lacks raises `KeyError`.
    """
    schema = SCHEMAS[name]
    if unknown := set(rows.columns) - set(schema.names):
        raise KeyError(f"{name} has no column {sorted(unknown)}")
    given = dict(rows.items())
    columns = [_as_array(given.get(column.name), column.type, len(rows)) for column in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def _as_array(values: pd.Series | None, kind: pa.DataType, size: int) -> pa.Array:
    if values is not None and values.dtype == float and kind == pa.float64():  # the usual case, and quick
        return pa.array(values.to_numpy(), from_pandas=True)
    if values is None or pd.isna(values.to_numpy()).all():
        return pa.nulls(size, kind)
    return pa.array(values, kind, from_pandas=True)


def as_stored(tables: Tables, system: str, protocol: str, vocabulary: Vocabulary = VERIFICATION) -> Tables:
    """Convert one case's result tables to their stored schemas, filling in `system` and `protocol`.

    For a task other than verification, tables and columns get the task's names, as `search_summary` for
    `summary`, and those that the task does not store are dropped.
    """
    stored = {}
    for name, rows in tables.items():
        if name in TASK_TABLES and vocabulary.table_prefix:
            name, rows = vocabulary.table(name), rows.rename(columns=vocabulary.column)
            if name not in SCHEMAS:  # every task has a summary and groups, and may do without the others
                continue
            rows = rows[rows.columns.intersection(SCHEMAS[name].names)]
        stored[name] = as_arrow(name, rows.assign(system=system, protocol=protocol)).to_pandas()
    return stored


def of_task(tables: Mapping[str, pd.DataFrame], name: str, vocabulary: Vocabulary) -> pd.DataFrame:
    """Fetch a task's own `summary`, `groups` or `det`, such as `search_summary`, in verification's schema.

    Columns get verification's names, so that one code serves all tasks. The frame is empty if the audit has
    no such rows.
    """
    rows = tables.get(vocabulary.table(name), pd.DataFrame())
    if not len(rows):  # most audits have one task, and a wide table is slow to convert even if it is empty
        return _no_rows(name).copy()
    general = {vocabulary.column(column): column for column in SCHEMAS[name].names}
    rows = rows[rows.columns.intersection(list(general))].rename(columns=general)
    if name == "det" and "exact" not in rows:
        rows = rows.assign(exact=True)
    return as_arrow(name, rows).to_pandas()


@cache
def _no_rows(name: str) -> pd.DataFrame:
    return as_arrow(name, pd.DataFrame()).to_pandas()
