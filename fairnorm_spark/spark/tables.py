"""Users' tables, from wherever they are, as DataFrames with fairnorm's own column names and types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fairnorm_spark.config.cases import suggestion
from fairnorm_spark.config.schema import CATALOG, TableRef
from fairnorm_spark.engine.cluster import Cluster, read_parquet
from fairnorm_spark.engine.row_groups import RowGroups
from fairnorm_spark.engine.tables import PAIR_IDS, SIDES, Table
from fairnorm_spark.errors import EXAMPLES, InputError, Warn, examples
from fairnorm_spark.formats import GENUINE_WORDS, Kind, as_parquet, dimension_columns, header_key
from fairnorm_spark.formats.folders import partition_values, visible
from fairnorm_spark.storage.files import Location

_UNREADABLE = re.compile(
    r"(?:while reading file|read footer for file:?|while reading) (?:\S*path=)?(\w+:/[^\s;]+?)\.?[\s;]"
)


@dataclass(frozen=True)
class Opened:
    frame: DataFrame
    files: Sequence[Location] = ()  # the Parquet files that it reads, if that is all it does
    partition_keys: Sequence[str] = ()

    @classmethod
    def of(cls, spark: SparkSession, parquet: Location) -> Opened:
        frame, files = read_parquet(spark, parquet), visible(parquet, parquet.files())
        if keys := list(partition_values(parquet, files[0])):
            # Left to guess the type, Spark reads the folders subject_id=007 and subject_id=7 as one subject.
            fields = [column for column in frame.schema.fields if column.name not in keys]
            fields += [T.StructField(key, T.StringType()) for key in keys]
            frame = read_parquet(spark, parquet, T.StructType(fields))
        return cls(frame, files, keys)


class Columns:
    """Finds a user's columns. They are renamed by position, so no name of theirs enters a query."""

    def __init__(self, opened: Opened, table: str, renamed: Mapping[str, str]) -> None:
        self._opened, frame = opened, opened.frame
        self.table, self.names = table, frame.columns
        self.frame = frame.toDF(*(f"c{index}" for index in range(len(self.names))))
        self._types = [column.dataType for column in frame.schema.fields]
        self._renamed = {header_key(ours): theirs for ours, theirs in renamed.items()}

    def _find(self, name: str) -> int | None:
        theirs = self._renamed.get(header_key(name))
        side, _, rest = name.partition("_")
        if theirs is None and side in SIDES and header_key(rest) in self._renamed:
            theirs = f"{side}_{self._renamed[header_key(rest)]}"
        for wanted in (theirs, name) if theirs else (name,):
            found = [i for i, known in enumerate(self.names) if known == wanted]
            found = found or [
                i for i, known in enumerate(self.names) if header_key(known) == header_key(wanted)
            ]
            if len(found) > 1:
                raise InputError(f"{self.table}: {len(found)} columns could be {wanted!r}. Keep one.")
            if found:
                return found[0]
        return None

    def has(self, *names: str) -> bool:
        return all(self._find(name) is not None for name in names)

    def require(self, *names: str, otherwise: str = "") -> None:
        if missing := [name for name in names if not self.has(name)]:
            raise InputError(
                f"{self.table}: there is no column {examples(missing)}.{suggestion(missing[0], self.names)}\n"
                f"It has {examples(self.names, 12)}. {otherwise}"
                f"To use another name: --set columns.{missing[0]}=NAME, or `columns` in a config."
            )

    def _typed(self, name: str, allowed: tuple[type, ...], wanted: str) -> tuple[Column, T.DataType]:
        self.require(name)
        index = self._find(name)
        assert index is not None
        kind = self._types[index]
        if not isinstance(kind, (*allowed, T.NullType)):
            raise InputError(
                f"{self.table}: {self.names[index]!r} must hold {wanted}, not {kind.simpleString()}."
            )
        return F.col(f"c{index}"), kind

    def identifier(self, name: str) -> Column:
        column, kind = self._typed(name, (T.StringType, T.IntegralType, T.DecimalType), "strings or integers")
        return (
            F.when(F.trim(column) != "", column) if isinstance(kind, T.StringType) else column.cast("string")
        )

    def label(self, name: str) -> Column:
        column, kind = self._typed(name, (T.AtomicType,), "labels")
        return (F.when(~F.isnan(column), column) if isinstance(kind, T.FractionalType) else column).cast(
            "string"
        )

    def score(self) -> Column:
        return self._typed("score", (T.NumericType,), "numbers")[0].cast("double")

    def genuine(self) -> Column:
        word = F.lower(F.trim(self.label("genuine")))
        yes, no = ([text for text, truth in GENUINE_WORDS.items() if truth is side] for side in (True, False))
        return F.when(word.isin(yes), True).when(word.isin(no), False)

    def _dimensions(self) -> list[str]:
        try:
            return dimension_columns(self.names)
        except InputError as error:
            raise InputError(f"{self.table}: {error}") from None

    def embedding(self) -> Column:
        if not self.has("embedding") and (dimensions := self._dimensions()):
            places = [self.names.index(name) for name in dimensions]
            if odd := [self.names[i] for i in places if not isinstance(self._types[i], T.NumericType)]:
                raise InputError(
                    f"{self.table}: the embedding's columns must hold numbers, unlike {examples(odd)}."
                )
            narrow = all(isinstance(self._types[place], T.FloatType) for place in places)
            return F.expr(f"array({', '.join(f'c{p}' for p in places)})").cast(
                f"array<{'float' if narrow else 'double'}>"
            )
        column, kind = self._typed("embedding", (T.ArrayType, T.UserDefinedType), "arrays of numbers")
        if type(kind).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array  # slow to import

            return F.when(column.isNotNull(), vector_to_array(column))
        if not (isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.NumericType)):
            raise InputError(
                f"{self.table}: 'embedding' must hold arrays of numbers, not {kind.simpleString()}."
            )
        return column.cast("array<float>" if isinstance(kind.elementType, T.FloatType) else "array<double>")

    def stored(self, *names: str) -> RowGroups | None:
        theirs = {name: self.names[index] for name in names if (index := self._find(name)) is not None}
        if not self._opened.files or set(theirs.values()) & set(self._opened.partition_keys):
            return None
        return RowGroups.of(self._opened.files, theirs)

    def select(self, columns: Mapping[str, Column]) -> DataFrame:
        return self.frame.select(*(column.alias(name) for name, column in columns.items()))


@dataclass(frozen=True)
class Reader:
    """Reads the tables of one system under one protocol.

    `attributes` maps each internal column, such as `label_0`, to the user's attribute.
    """

    cluster: Cluster
    label: str
    renamed: Mapping[str, str]
    attributes: Mapping[str, str]
    warn: Warn
    opened: dict[str, Opened] = field(default_factory=dict)  # shared by a run's readers

    def open(self, key: str, ref: TableRef, kind: Kind) -> Columns:
        where = [self.label, ref.path and ref.shown]
        name = key.replace("_", " ") + (f" ({', '.join(filter(None, where))})" if any(where) else "")
        renamed = {**self.renamed, **ref.columns}
        if ref.path is None and not isinstance(ref.frame, pd.DataFrame):
            return Columns(Opened(ref.frame), name, renamed)
        how = ref.path, ref.format, ref.metadata, kind, renamed, list(self.attributes.values())
        known = repr(how if ref.path else id(ref.frame))
        if known not in self.opened:
            self.opened[known] = (
                self._read(ref, ref.path, kind, name, renamed)
                if ref.path
                else self._from_pandas(ref.frame, name)
            )
        return Columns(self.opened[known], name, renamed)

    def _read(self, ref: TableRef, path: str, kind: Kind, name: str, renamed: Mapping[str, str]) -> Opened:
        spark = self.cluster.spark
        try:
            if path.startswith(CATALOG):
                opened = Opened(spark.table(path.removeprefix(CATALOG)))
            else:
                parquet = as_parquet(
                    Location.of(path),
                    kind,
                    self.cluster.folder("input") / "table",
                    table=name,
                    columns=renamed,
                    attributes=list(self.attributes.values()),
                    format=ref.format,
                    metadata=Location.of(ref.metadata) if ref.metadata else None,
                    warn=self.warn,
                )
                opened = Opened.of(spark, parquet)
            _ = opened.frame.schema  # Connect resolves a table only now
        except AnalysisException as error:
            raise InputError(f"{name}: Spark cannot read it: {str(error).splitlines()[0]}") from None
        return opened

    def _from_pandas(self, frame: pd.DataFrame, name: str) -> Opened:
        try:
            table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"{name}: its columns must each hold one type: {error.args[-1]}") from None
        return Opened.of(self.cluster.spark, self.cluster.stage(table))

    def _people(self, found: Columns) -> dict[str, Column]:
        ids = {name: found.identifier(name) for name in ("sample_id", "subject_id")}
        return ids | {column: found.label(attribute) for column, attribute in self.attributes.items()}

    def embeddings(self, key: str, ref: TableRef) -> Table:
        found = self.open(key, ref, "embeddings")
        found.require("sample_id", "subject_id", *self.attributes.values())
        role = {"role": F.lower(F.trim(found.label("role")))} if found.has("role") else {}
        return Table(
            key,
            found.table,
            ref.shown,
            found.select(self._people(found) | role | {"embedding": found.embedding()}),
        )

    def pairs(self, key: str, ref: TableRef) -> Table:
        found = self.open(key, ref, "pairs")
        found.require(*PAIR_IDS)
        frame = found.select({name: found.identifier(name) for name in PAIR_IDS})
        return Table(key, found.table, ref.shown, frame, stored=found.stored(*PAIR_IDS))

    def scores(
        self, key: str, ref: TableRef, samples: TableRef | None, described: Sequence[str] = SIDES
    ) -> Table:
        """`described` are the sides whose labels are needed, here or in `samples`."""
        found = self.open(key, ref, "scores")
        columns = {"score": found.score()}
        if len(described) == 1:
            found.require(*(f"{side}_id" for side in SIDES if side not in described))
        columns |= {name: found.identifier(name) for name in PAIR_IDS if found.has(name)}
        if found.has("genuine") and len(described) == 2:
            columns["genuine"] = found.genuine()

        people = self.open("samples", samples, "samples") if samples else None
        looked_up = {}
        for column, name in {"subject_id": "subject_id", **self.attributes}.items():
            theirs = [f"{side}_{name}" for side in described]
            read = Columns.identifier if column == "subject_id" else Columns.label
            if found.has(*theirs):
                columns |= {f"{side}_{column}": read(found, f"{side}_{name}") for side in described}
            elif people and people.has(name):
                looked_up[column] = read(people, name)
            elif column != "subject_id" or (len(described) == 2 and "genuine" not in columns):
                stand_in = (
                    "A `genuine` column may stand in for subject ids. " if column == "subject_id" else ""
                )
                (people or found).require(
                    *([name] if people else theirs),
                    otherwise=f"{stand_in}--samples can name a table that holds them. " * (not people),
                )
        table = Table(key, found.table, ref.shown, found.select(columns))
        if people and looked_up:
            found.require(
                *(f"{side}_id" for side in described), otherwise="--samples is joined by these ids. "
            )
            table = _described(table, people, looked_up, described)
        return table


def require_unique_ids(samples: DataFrame, table: str) -> None:
    if twice := samples.groupBy("id").count().where(F.col("count") > 1).take(EXAMPLES + 1):
        raise InputError(
            f"{table}: sample_id must be unique, unlike {examples(sorted(str(r.id) for r in twice))}."
        )


def _described(table: Table, people: Columns, looked_up: dict[str, Column], sides: Sequence[str]) -> Table:
    samples = people.select({"id": people.identifier("sample_id"), **looked_up})
    require_unique_ids(samples, people.table)
    used = table.frame.select(F.explode(F.array(*(f"{side}_id" for side in sides))).alias("id"))
    if unknown := used.join(samples, "id", "left_anti").distinct().limit(EXAMPLES + 1).collect():
        raise table.error(
            f"it has ids that the samples table lacks: {examples(sorted(str(r.id) for r in unknown))}."
        )
    frame = table.frame
    for side in sides:
        frame = frame.join(
            samples.toDF(*(f"{side}_{name}" for name in samples.columns)), f"{side}_id", "left"
        )
    return table.with_frame(frame)


@contextmanager
def naming_damaged_files(scratch: Location) -> Iterator[None]:
    """Damage inside a Parquet file shows only when Spark reads it, deep in a job's stack trace."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        file = _UNREADABLE.search(str(error))
        if not file or scratch.path in unquote(file[1]):
            raise
        raise InputError(
            f"{unquote(file[1])} cannot be read: it is damaged, or its columns' types differ from those of "
            "the table's other files."
        ) from None
