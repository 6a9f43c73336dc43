"""Open a user's table, wherever it is, so that its columns are known and none is read yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from fairnorm_spark.config.schema import CATALOG, TableRef
from fairnorm_spark.errors import EmptyTableError, InputError
from fairnorm_spark.formats import Kind, as_parquet, is_spark_readable, spark_readable
from fairnorm_spark.formats.column_types import stored_type
from fairnorm_spark.formats.folders import partition_values, visible
from fairnorm_spark.formats.parquet import footers, write_parquet
from fairnorm_spark.formats.parquet import read_parquet as read_with_arrow
from fairnorm_spark.notices import Notice
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.columns import Opened
from fairnorm_spark.spark.parquet import read_parquet, write_table
from fairnorm_spark.storage.files import Location


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """A request to open a user's table: where it is, its kind and name, and which columns are needed.

    If the table has to be converted to Parquet, the copy keeps those columns.
    """

    ref: TableRef
    kind: Kind
    name: str  # how messages call it
    renamed: Mapping[str, str]  # the user's name for each of fairnorm's columns
    attributes: Sequence[str]  # the columns to keep, beside those that its kind always has
    all_columns: bool = False  # whether it will be written out again, and so must keep every column


def open_table(cluster: Cluster, wanted: Wanted) -> tuple[Opened, list[Notice]]:
    """Open a path, catalog table or frame, and return it with the notices from reading its files.

    Files that Spark cannot read as they are, and pandas frames, are first copied to scratch as Parquet.
    """
    ref, notices = wanted.ref, list[Notice]()
    try:
        if isinstance(ref.frame, pd.DataFrame):
            return _from_pandas(cluster, ref.frame, wanted.name), notices
        if not ref.path:
            return Opened.of(ref.frame), notices
        if ref.path.startswith(CATALOG):
            return Opened.of(cluster.spark.table(ref.path.removeprefix(CATALOG)), ref.path), notices
        parquet = as_parquet(
            Location.of(ref.path),
            wanted.kind,
            cluster.folder("input") / "table",
            table=wanted.name,
            columns=wanted.renamed,
            attributes=wanted.attributes,
            format=ref.format,
            metadata=Location.of(ref.metadata) if ref.metadata else None,
            notify=notices.append,
            used_only=not wanted.all_columns,
            run=cluster.map,
        )
        opened = open_parquet(cluster.spark, parquet)
        all_columns = cache(partial(_with_all_columns, cluster, opened, parquet))
        return (all_columns() if wanted.all_columns else _falling_back(opened, all_columns)), notices
    except AnalysisException as error:
        raise InputError(f"{wanted.name}: Spark cannot read it: {str(error).splitlines()[0]}") from None


def open_parquet(spark: SparkSession, where: Location) -> Opened:
    """Open a Parquet file or folder, taking its columns and row groups from the files' footers.

    Left to infer a schema, Spark would trip on columns that no one uses.
    """
    files = footers(visible(where, where.files()))
    # Left to guess the type, Spark reads the folders subject_id=007 and subject_id=7 as one subject.
    partition_keys = list(partition_values(where, files[0].file))
    in_files = [column for column in files[0].schema if column.name not in partition_keys]
    names = [column.name for column in in_files] + partition_keys
    types = [_spark_type(column.type) for column in in_files] + [T.StringType()] * len(partition_keys)

    def read(places: Sequence[int]) -> DataFrame:
        places = sorted({*places, *range(len(in_files), len(names))})
        schema = T.StructType([T.StructField(names[place], types[place]) for place in places])  # type: ignore[arg-type]
        return read_parquet(spark, where, schema).toDF(*(f"c{place}" for place in places))

    # Tasks gather batches of several files, which must agree to the last detail.
    alike = set.intersection(*(set(map(str, file.arrow_schema)) for file in files))
    return Opened(
        identity=str(where),
        names=names,
        types=types,
        read=read,
        stored={
            names.index(column.name): column.name
            for column in files[0].arrow_schema
            if str(column) in alike and column.name not in partition_keys
        },
        row_groups=[(file.file, number, rows) for file in files for number, rows in enumerate(file.sizes)],
        halves=[column.name for column in in_files if b"float16" in (column.metadata or {})],
    )


def _spark_type(kind: pa.DataType) -> T.DataType | str:
    """Return the type that Spark reads a column as or, if it cannot, the name of Arrow's type."""
    if not is_spark_readable(kind):
        return str(kind)
    return from_arrow_type(stored_type(kind), prefer_timestamp_ntz=True)


def _falling_back(opened: Opened, all_columns: Callable[[], Opened]) -> Opened:
    """Wrap `opened` so that a read of any column whose type Spark lacks goes to the table `all_columns()`.

    That is the same table, reopened or converted on demand. A timestamp in nanoseconds is such a type.
    """

    def read(places: Sequence[int]) -> DataFrame:
        is_readable = not any(isinstance(opened.types[place], str) for place in places)
        return opened.read(places) if is_readable else all_columns().read(places)

    return replace(opened, read=read)


def _with_all_columns(cluster: Cluster, opened: Opened, parquet: Location) -> Opened:
    """Reopen a Parquet table so that Spark can read every column, by a converted copy if need be."""
    if not any(isinstance(kind, str) for kind in opened.types):
        return opened
    spark, folder = cluster.spark, cluster.folder("input")
    # Spark knows its own timestamps and vectors. Its errors for a type that it lacks have no one class.
    with suppress(Exception):
        inferred = read_parquet(spark, parquet).schema
        fields = [
            inferred[name] if isinstance(kind, str) else T.StructField(name, kind)
            for name, kind in zip(opened.names, opened.types, strict=True)
        ]
        return Opened.of(read_parquet(spark, parquet, T.StructType(fields)))
    for file in visible(parquet, parquet.files()):
        copy = folder / ("/".join(file.parts[len(parquet.parts) :]) or file.name)
        write_parquet(map(spark_readable, read_with_arrow(file)), copy)
    return open_parquet(spark, folder)


def _from_pandas(cluster: Cluster, frame: pd.DataFrame, name: str) -> Opened:
    """Write a pandas frame to scratch as Parquet, and open that.

    A column that Arrow cannot convert is an error only if it is used.
    """
    if frame.empty:
        raise EmptyTableError(f"{name}: it has no rows.")
    columns, faults = {}, {}
    for place, (_, values) in enumerate(frame.items()):
        try:
            columns[f"c{place}"] = _as_arrow(values)
        except (pa.ArrowException, ValueError, OverflowError):
            columns[f"c{place}"], faults[place] = pa.nulls(len(frame)), "values of several types"
    file = write_table(spark_readable(pa.table(columns)), cluster.folder("input"))
    opened, names = open_parquet(cluster.spark, file), list(map(str, frame.columns))
    types = [faults.get(place, kind) for place, kind in enumerate(opened.types)]
    halves = [name for name, kind in zip(names, frame.dtypes, strict=True) if str(kind) == "float16"]
    return replace(opened, names=names, types=types, halves=halves)


def _as_arrow(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException:
        if not values.dropna().map(lambda value: isinstance(value, str | int | float)).all():
            raise
        return pa.array(values.map(str, na_action="ignore"))  # ids or labels, some of them numbers
