"""Open users' tables, wherever they are, as `Table`s. A column that the audit does not use is never read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from fairnorm_spark.config.schema import CATALOG, System, TableRef
from fairnorm_spark.errors import EXAMPLES, EmptyTableError, InputError, Warn, examples
from fairnorm_spark.formats import Kind, as_parquet, is_spark_readable, spark_readable
from fairnorm_spark.formats.column_types import stored_type
from fairnorm_spark.formats.folders import partition_values, visible
from fairnorm_spark.formats.parquet import footers, write_parquet
from fairnorm_spark.formats.parquet import read_parquet as read_with_arrow
from fairnorm_spark.labels import PAIR_IDS, SIDES
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.columns import NO_VALUE, Attribute, Columns, Field, Opened
from fairnorm_spark.spark.parquet import ParquetColumns, read_parquet, write_table
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.storage.files import Location


def open_parquet(spark: SparkSession, where: Location) -> Opened:
    """Open Parquet by its footers. Left to infer a schema, Spark would trip on columns that no one uses."""
    found = footers(visible(where, where.files()))
    # Left to guess the type, Spark reads the folders subject_id=007 and subject_id=7 as one subject.
    keys = list(partition_values(where, found[0].file))
    own = [column for column in found[0].schema if column.name not in keys]
    names = [column.name for column in own] + keys
    types = [_spark_type(column.type) for column in own] + [T.StringType()] * len(keys)

    def read(places: Sequence[int]) -> DataFrame:
        places = sorted({*places, *range(len(own), len(names))})
        schema = T.StructType([T.StructField(names[place], types[place]) for place in places])  # type: ignore[arg-type]
        return read_parquet(spark, where, schema).toDF(*(f"c{place}" for place in places))

    row_groups = [(footer.file, number, rows) for footer in found for number, rows in enumerate(footer.sizes)]
    # Tasks gather batches of several files, which must agree to the last detail.
    schemas = {tuple(map(str, footer.arrow_schema)) for footer in found}
    alike = set.intersection(*map(set, schemas))
    stored = {
        names.index(c.name): c.name for c in found[0].arrow_schema if str(c) in alike and c.name not in keys
    }
    halves = [column.name for column in own if b"float16" in (column.metadata or {})]
    return Opened(str(where), names, types, read, stored, row_groups, halves)


def saved(cluster: Cluster, table: Table) -> Table:
    """Compute a table once, into scratch if there is any, where tasks can then read it for themselves."""
    if not cluster.scratch:
        return table
    folder = cluster.folder("table") / "rows"
    table.frame.write.parquet(folder.spark_path)
    stored = ParquetColumns(
        {name: name for name in table.columns}, open_parquet(cluster.spark, folder).row_groups
    )
    return replace(
        table, plan=cache(partial(read_parquet, cluster.spark, folder, table.frame.schema)), stored=stored
    )


def _spark_type(kind: pa.DataType) -> T.DataType | str:
    if not is_spark_readable(kind):
        return str(kind)
    return from_arrow_type(stored_type(kind), prefer_timestamp_ntz=True)


@dataclass(frozen=True)
class Reader:
    """Reads the tables of one system under one protocol."""

    cluster: Cluster
    label: str  # how messages call the system and the protocol
    renamed: Mapping[str, str]
    attributes: Mapping[str, Attribute]  # by internal column, such as `label_0`
    warn: Warn
    # Those of all protocols, so that they share a converted file. With None, it keeps all its columns.
    all_attributes: Sequence[str] | None = None
    opened: dict[str, Opened] = field(default_factory=dict)  # shared by a run's readers

    def open(self, key: str, ref: TableRef, kind: Kind, more: Sequence[str] = ()) -> Columns:
        """Open a table. If it must be converted, the copy keeps `more` columns beside the attributes."""
        where = [self.label, ref.path and ref.shown]
        name = key.replace("_", " ") + (f" ({', '.join(filter(None, where))})" if any(where) else "")
        renamed = {**self.renamed, **ref.columns}
        known = repr((ref.path, ref.format, ref.metadata, kind, renamed, more) if ref.path else id(ref.frame))
        try:
            if known not in self.opened:
                self.opened[known] = self._opened(ref, kind, name, renamed, more)
        except AnalysisException as error:
            raise InputError(f"{name}: Spark cannot read it: {str(error).splitlines()[0]}") from None
        return Columns(self.opened[known], name, renamed)

    def _opened(
        self, ref: TableRef, kind: Kind, name: str, renamed: Mapping[str, str], more: Sequence[str]
    ) -> Opened:
        cluster, spark = self.cluster, self.cluster.spark
        if isinstance(ref.frame, pd.DataFrame):
            return self._from_pandas(ref.frame, name)
        if not ref.path:
            return Opened.of(ref.frame)
        if ref.path.startswith(CATALOG):
            return Opened.of(spark.table(ref.path.removeprefix(CATALOG)), ref.path)
        parquet = as_parquet(
            Location.of(ref.path),
            kind,
            cluster.folder("input") / "table",
            table=name,
            columns=renamed,
            attributes=[*(self.all_attributes or [own.name for own in self.attributes.values()]), *more],
            format=ref.format,
            metadata=Location.of(ref.metadata) if ref.metadata else None,
            warn=self.warn,
            used_only=self.all_attributes is not None,
            run=cluster.map,
        )
        opened = open_parquet(spark, parquet)
        return opened if self.all_attributes is not None else self._with_all_columns(opened, parquet)

    def _with_all_columns(self, opened: Opened, parquet: Location) -> Opened:
        """Make every column readable, for a table that is written out again."""
        if not any(isinstance(kind, str) for kind in opened.types):
            return opened
        spark, folder = self.cluster.spark, self.cluster.folder("input")
        # Spark knows its own timestamps and vectors. Its errors for a type that it lacks have no one class.
        with suppress(Exception):
            own, known = read_parquet(spark, parquet).schema, zip(opened.names, opened.types, strict=True)
            fields = [
                own[name] if isinstance(kind, str) else T.StructField(name, kind) for name, kind in known
            ]
            return Opened.of(read_parquet(spark, parquet, T.StructType(fields)))
        for file in visible(parquet, parquet.files()):
            copy = folder / ("/".join(file.parts[len(parquet.parts) :]) or file.name)
            write_parquet(map(spark_readable, read_with_arrow(file)), copy)
        return open_parquet(spark, folder)

    def _from_pandas(self, frame: pd.DataFrame, name: str) -> Opened:
        if frame.empty:
            raise EmptyTableError(f"{name}: it has no rows.")
        columns, faults = {}, {}
        for place, (_, values) in enumerate(frame.items()):
            try:
                columns[f"c{place}"] = _as_arrow(values)
            except (pa.ArrowException, ValueError, OverflowError):
                columns[f"c{place}"], faults[place] = pa.nulls(len(frame)), "values of several types"
        file = write_table(spark_readable(pa.table(columns)), self.cluster.folder("input"))
        opened, names = open_parquet(self.cluster.spark, file), list(map(str, frame.columns))
        types = [faults.get(place, kind) for place, kind in enumerate(opened.types)]
        halves = [name for name, kind in zip(names, frame.dtypes, strict=True) if str(kind) == "float16"]
        return replace(opened, names=names, types=types, halves=halves)

    def embeddings(
        self, key: str, ref: TableRef, pool_by: str | None = None, may_lack: bool = False
    ) -> Table:
        """Open embeddings. Their `template_id` is the column `pool_by` or, if they `may_lack` it, the id."""
        found = self.open(key, ref, "embeddings", [pool_by, "media_id"] if pool_by else ())
        found.require("sample_id", "subject_id", *(own.name for own in self.attributes.values()))
        fields = {name: found.identifier(name) for name in ("sample_id", "subject_id")}
        fields |= {
            name: own.read(found.label(own.name), found.table) for name, own in self.attributes.items()
        }
        fields |= {"role": found.word("role")} if found.has("role") else {}
        if pool_by and may_lack and not found.has(pool_by):
            self.warn(f"{found.table}: there is no column {pool_by!r}, so each sample is a template alone")
            fields["template_id"] = fields["sample_id"]
        elif pool_by:
            fields["template_id"] = found.identifier(pool_by)
            fields |= {"media_id": found.identifier("media_id")} if found.has("media_id") else {}
        return found.as_table(key, ref.shown, fields | {"embedding": found.embedding()})

    def roles(self, ref: TableRef) -> Table | None:
        """Open a table of samples for who is in the gallery; None if it does not say."""
        found = self.open("samples", ref, "samples")
        if not found.has("role", "subject_id"):
            return None
        found.require("sample_id")
        fields = {name: found.identifier(name) for name in ("sample_id", "subject_id")}
        for name, own in self.attributes.items():
            fields[name] = own.read(found.label(own.name), found.table) if found.has(own.name) else NO_VALUE
        return found.as_table("samples", ref.shown, fields | {"role": found.word("role")})

    def pairs(self, key: str, ref: TableRef, *, with_genuine: bool = False) -> Table:
        found = self.open(key, ref, "pairs")
        found.require(*PAIR_IDS)
        fields = {name: found.identifier(name) for name in PAIR_IDS}
        fields |= {"genuine": found.truth("genuine")} if with_genuine and found.has("genuine") else {}
        return found.as_table(key, ref.shown, fields)

    def exclusions(self, ref: TableRef) -> Table | None:
        """Open a list of samples and subjects to leave out. It needs only one of its columns, and no row."""
        try:
            found = replace(self, attributes={}, all_attributes=[]).open("exclude", ref, "samples")
        except InputError as error:
            if not _is_caused_by(error, EmptyTableError):
                raise
            self.warn(f"exclude: {ref.shown} has no rows, so nothing is excluded")
            return None
        if not found.has("subject_id"):
            found.require("sample_id", otherwise="A `subject_id` column would do too. ")
        fields = {name: found.identifier(name) for name in ("sample_id", "subject_id") if found.has(name)}
        return found.as_table("exclude", ref.shown, fields)

    def scores(
        self,
        key: str,
        ref: TableRef,
        system: System,
        described: Sequence[str] = SIDES,
        *,
        search: bool = False,
    ) -> Table:
        """Open a table of scores. The `described` sides need labels, here or in the system's `samples`.

        The scores of a `search` need none for the gallery.
        """
        found = self.open(key, ref, "scores")
        (score, precision), both = found.score(), len(described) == 2
        found.require(*(f"{side}_id" for side in SIDES if side not in described))
        fields = {"score": score} | {name: found.identifier(name) for name in PAIR_IDS if found.has(name)}
        fields |= {"genuine": found.truth("genuine")} if found.has("genuine") and both else {}
        fields |= {"mated": found.truth("mated")} if search and found.has("mated") else {}

        people = self.open("samples", system.samples, "samples") if system.samples else None
        looked_up = {}
        for column, own in {"subject_id": Attribute("subject_id"), **self.attributes}.items():
            name, is_id = own.name, column == "subject_id"
            read = Columns.identifier if is_id else Columns.label
            sides = {side: own.side if both and own.side in SIDES else side for side in described}
            listed = people and people.has(name) and found.has("gallery_id")
            if search and not (is_id or listed or found.has(f"gallery_{name}") or own.side == "gallery"):
                fields[f"gallery_{column}"] = NO_VALUE
                del sides["gallery"]
            theirs = [f"{side}_{name}" for side in dict.fromkeys(sides.values())]
            if found.has(*theirs) or (not is_id and found.has(name) and not (people and people.has(name))):
                for side, source in sides.items():
                    label = read(found, f"{source}_{name}") if is_id else found.side_label(source, name)
                    fields[f"{side}_{column}"] = own.read(label, found.table)
            elif people and people.has(name):
                looked_up[column] = own.read(read(people, name), people.table), sides
            elif people and (not is_id or (both and "genuine" not in fields)):
                people.require(name)
            elif not is_id or (both and "genuine" not in fields):
                stand_in = "A `genuine` column may stand in for subject ids. " * is_id
                found.require(*theirs, otherwise=f"{stand_in}--samples can name a table that holds them. ")
        table = found.as_table(key, ref.shown, fields)
        invalid = tuple(as_saved(value, precision) for value in system.invalid_scores)
        identity = f"{table.identity} but {invalid}"
        table = replace(table, precision=precision, invalid=invalid, identity=identity)
        if people and looked_up:
            ids = sorted({f"{side}_id" for _, sides in looked_up.values() for side in sides.values()})
            found.require(*ids, otherwise="--samples is joined by these ids. ")
            table = _described(table, people, looked_up)
        return table


def _is_caused_by(error: BaseException | None, kind: type) -> bool:
    return error is not None and (isinstance(error, kind) or _is_caused_by(error.__cause__, kind))


def as_saved(score: float, precision: str) -> float:
    """Round a score that a user typed to the type of a score column, so that 0.7 equals a float32 0.7."""
    return float(np.dtype(precision).type(score)) if abs(score) < np.finfo(precision).max else score


def _as_arrow(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException:
        if not values.dropna().map(lambda value: isinstance(value, str | int | float)).all():
            raise
        return pa.array(values.map(str, na_action="ignore"))  # ids or labels, some of them numbers


def require_unique_ids(samples: DataFrame, table: str) -> None:
    if twice := samples.groupBy("id").count().where(F.col("count") > 1).take(EXAMPLES + 1):
        shown = examples(sorted(str(row.id) for row in twice))
        raise InputError(f"{table}: sample_id must be unique, unlike {shown}.")


def unknown_ids(pairs: DataFrame, known: DataFrame, sides: Sequence[str] = SIDES) -> str:
    """Show some of the pairs' ids that a frame of ids lacks; nothing if it has them all."""
    used = pairs.select(F.explode(F.array(*(f"{side}_id" for side in sides))).alias("id"))
    rows = used.join(known.toDF("id"), "id", "left_anti").distinct().take(EXAMPLES + 1)
    return examples(sorted("(empty)" if row.id is None else row.id for row in rows))


def _described(table: Table, people: Columns, looked_up: Mapping[str, tuple[Field, dict[str, str]]]) -> Table:
    """Join columns of the samples table to the scores. Each side takes the value of the side it maps to."""
    fields = {column: own for column, (own, _) in looked_up.items()}
    sides = sorted({source for _, sources in looked_up.values() for source in sources.values()})
    samples = people.select({"id": people.identifier("sample_id"), **fields})
    require_unique_ids(samples, people.table)
    if unknown := unknown_ids(table.frame, samples.select("id"), sides):
        raise table.error(f"it has ids that the samples table lacks: {unknown}.")
    frame = table.frame
    for side in sides:
        columns = [
            F.col(column).alias(f"{taker}_{column}")
            for column, (_, sources) in looked_up.items()
            for taker, source in sources.items()
            if source == side
        ]
        frame = frame.join(samples.select(F.col("id").alias(f"{side}_id"), *columns), f"{side}_id", "left")
    steps = [(column, own.places, own.detail, sources) for column, (own, sources) in looked_up.items()]
    return table.with_frame(frame, (people.opened.identity, steps))
