"""Find a user's columns, and read each as what it is for: an id, a label, a score or an embedding.

Columns are renamed by position, to `c0`, `c1` and so on, so that no name of the user's enters a query.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.errors import InputError, examples, suggestion
from fairnorm_spark.formats import GENUINE_WORDS, dimension_columns, vectors_from_text
from fairnorm_spark.formats.request import Request
from fairnorm_spark.labels import (
    MISSING_LABELS,
    ROUNDED_ID,
    ROUNDED_ID_ADVICE,
    SIDES,
    SPACES,
    WHOLE_NUMBER,
    band_names,
)
from fairnorm_spark.spark.parquet import ParquetColumns
from fairnorm_spark.spark.tables import Table, selected
from fairnorm_spark.storage.files import Location

_PLAIN = (T.StringType, T.IntegralType, T.BooleanType)  # types that Arrow writes as text as Spark does
# Finds all labels but those like `group 2`: an ASCII letter first, no odd character, and no space last.
_MAY_NEED_CLEANING = f"(?i)^([^a-z]|({'|'.join(MISSING_LABELS)})?$)|[^a-z0-9 _-]| $"


@dataclass(frozen=True)
class Opened:
    """A user's table before any row is read: its columns' names and types, and a function to read them.

    `read` takes column positions, and returns a DataFrame whose columns are named `c0`, `c1`, ... by
    position. For Parquet, `stored` and `row_groups` also let tasks read the files directly.
    """

    identity: str
    names: Sequence[str]
    types: Sequence[T.DataType | str]  # or what a column holds, if it cannot be read
    read: Callable[[Sequence[int]], DataFrame]  # at least the columns in these places
    stored: Mapping[int, str] = field(default_factory=dict)  # the columns that its files hold, by place
    row_groups: list[tuple[Location, int, int]] = field(default_factory=list)
    halves: Sequence[str] = ()  # the columns that were saved as float16

    @classmethod
    def of(cls, frame: DataFrame, identity: str = "") -> Opened:
        types = [column.dataType for column in frame.schema.fields]
        renamed = frame.toDF(*(f"c{place}" for place in range(len(types))))
        return cls(identity or f"frame {id(frame)}", frame.columns, types, lambda _: renamed)


@dataclass(frozen=True)
class Field:
    """How to compute one of fairnorm's columns from a user's table: a SQL expression, and an optional step.

    `sql` refers to the user's columns at the positions `places`, and `then` transforms its result. A `plain`
    field can also be read straight from the files, without Spark.
    """

    sql: str
    places: Sequence[int]
    plain: bool  # whether `pairs.texts` and its like can read the user's column as it is
    then: Callable[[Column], Column] = field(default=lambda column: column)
    detail: object = None  # what tells it from another reading of the same columns

    def column(self) -> Column:
        return self.then(F.expr(self.sql))


NO_VALUE = Field("string(NULL)", [], False)


@dataclass(frozen=True)
class Attribute:
    """How to read one of the user's attributes: as a label, as the name of its band, or as a number."""

    name: str
    edges: Sequence[float] = ()
    numeric: bool = False
    side: str = "both"  # in a table of scores, the one side whose value stands for the pair

    def read(self, label: Field, table: str) -> Field:
        """Convert a field of labels to the names of their bands, or to numbers, if the attribute asks for it.

        Otherwise return it as it is. A value that is neither a number nor a band's name fails the query.
        """
        if not (self.edges or self.numeric):
            return label
        # A spreadsheet may write a decimal comma. With three digits after it, it could mean thousands.
        text, comma = label.sql, "^([-+]?0|[-+]?[0-9]+(?!,[0-9]{3}$)),([0-9]+)$"
        number = f"try_cast(regexp_replace({text}, '{comma}', '$1.$2') AS DOUBLE)"
        advice = "which is not a number. Save it as a number, or leave it empty."
        odd, value = _refuse_sql(f"{table}: {self.name}", advice, text), number
        if self.edges:
            names = [f"'{name}'" for name in band_names(self.edges)]
            bands = (
                f"WHEN {number} < {edge!r}D THEN {n}" for edge, n in zip(self.edges, names, strict=False)
            )
            value = f"CASE {' '.join(bands)} ELSE {names[-1]} END"
            odd = f"if({text} IN ({', '.join(names)}), {text}, {odd})"  # as in an audit's written scores
        empty = f"{text} IS NULL OR isnan({number})"
        return Field(
            f"CASE WHEN {empty} THEN NULL WHEN {number} IS NULL THEN {odd} ELSE {value} END",
            label.places,
            False,
            detail=(self.edges, label.detail),
        )


def _refuse_sql(subject: str, advice: str, value: str) -> str:
    """Write a SQL `raise_error` call whose message says that the column `subject` holds a bad `value`.

    `value` is a SQL expression, and `advice` ends the message. `parquet.naming_bad_input` turns the error
    into an `InputError`.
    """
    start = f"fairnorm refuses {subject} holds '".encode().hex()
    return f"raise_error(concat(string(X'{start}'), left({value}, 80), chr(39), ', {advice}'))"


def canonical_sql(column: str, kind: T.DataType, refusal: str | None = None) -> str:
    """Write the SQL that converts an id or label column to trimmed text, with `17.0` read as `17`.

    As in `labels.canonical`, `007` stays as it is. NaN and blank text become null. With a `refusal`, which
    names the column, an id that was rounded as a float fails the query.
    """

    text = f"string({column})"
    refuse = partial(_refuse_sql, str(refusal), ROUNDED_ID_ADVICE)
    if isinstance(kind, T.IntegralType | T.BooleanType):
        return text
    if isinstance(kind, T.DecimalType):
        return f"if({column} = floor({column}), string(floor({column})), {text})"
    if isinstance(kind, T.FractionalType):
        exact = 2 ** (62 if not refusal else 24 if isinstance(kind, T.FloatType) else 53)
        large = refuse(text) if refusal else text
        return (
            f"CASE WHEN isnan({column}) THEN NULL WHEN abs({column}) >= {exact} THEN {large} "
            f"WHEN {column} = floor({column}) THEN string(floor({column})) ELSE {text} END"
        )
    text = f"btrim({text}, '{SPACES}')"
    rounded = f"WHEN {text} RLIKE '{ROUNDED_ID}' THEN {refuse(text)}" if refusal else ""
    return (
        f"CASE WHEN NOT (endswith({text}, '.0') OR contains({column}, '+')) THEN nullif({text}, '') "
        f"{rounded} ELSE regexp_replace({text}, '{WHOLE_NUMBER}', '$1$2') END"
    )


def _label_sql(column: str, kind: T.DataType) -> str:
    """Write the SQL that converts a label column to trimmed text, or null if blank or in `MISSING_LABELS`."""
    text = canonical_sql(column, kind)
    if not isinstance(kind, T.StringType):
        return text
    missing = ", ".join(f"'{label}'" for label in MISSING_LABELS)
    cleaned = f"if(lower(btrim({column}, '{SPACES}')) IN ({missing}), NULL, {text})"
    # Spark trims a set of characters slowly, and most labels need no cleaning.
    return f"if({column} RLIKE '{_MAY_NEED_CLEANING}', {cleaned}, {column})"


def _vectors_of_text(table: str, text: Column) -> Column:
    """Convert a column of embeddings written as text into arrays of doubles; bad text fails the query."""

    def parse(cells: pd.Series) -> pd.Series:
        try:
            return vectors_from_text(pa.array(cells, pa.string())).to_pandas()
        except InputError as error:
            raise ValueError(f"fairnorm refuses {table}: {error} Save the vectors as arrays.") from None

    vectors: Column = pandas_udf(parse, "array<double>")(text)  # type: ignore[call-overload]
    return vectors


class Columns:
    """Finds fairnorm's columns in a user's table, checks their types, and builds a `Field` to read each.

    `renamed` maps fairnorm's names to the user's. `select` and `as_table` then read the chosen fields.
    """

    def __init__(self, opened: Opened, table: str, renamed: Mapping[str, str]) -> None:
        self.opened, self.table, self.names = opened, table, list(opened.names)
        self._request = Request(None, renamed)

    def _find(self, name: str) -> int | None:
        """Return the position of the user's column for one of fairnorm's names, or None if there is none."""
        try:
            found = self._request.find(name, self.names)
        except InputError as error:
            raise InputError(f"{self.table}: {error}") from None
        return None if found is None else self.names.index(found)

    def has(self, *names: str) -> bool:
        return all(self._find(name) is not None for name in names)

    def require(self, *names: str, otherwise: str = "") -> None:
        """Raise `InputError` if the table lacks any of these columns, with the advice in `otherwise`."""
        if missing := [name for name in names if not self.has(name)]:
            raise InputError(
                f"{self.table}: there is no column {examples(missing)}.{suggestion(missing[0], self.names)}\n"
                f"It has {examples(self.names, 12)}. {otherwise}"
                f"To use another name: --set columns.{missing[0]}=NAME, or `columns` in a config."
            )

    def _typed(self, name: str, allowed: tuple[type, ...], wanted: str) -> tuple[int, Any]:
        """Return a column's position and Spark type; raise `InputError` if it is missing or not `allowed`.

        `wanted` describes the allowed types in the message.
        """
        self.require(name)
        place = self._find(name)
        assert place is not None
        if not isinstance(kind := self.opened.types[place], (*allowed, T.NullType)):
            held = kind if isinstance(kind, str) else kind.simpleString()
            raise InputError(f"{self.table}: {self.names[place]!r} must hold {wanted}, not {held}.")
        return place, kind

    def identifier(self, name: str) -> Field:
        """Return the `Field` that reads a column of string or numeric ids as trimmed text, `17.0` as `17`."""
        place, kind = self._typed(name, (T.StringType, T.NumericType), "strings or integers")
        return Field(
            canonical_sql(f"c{place}", kind, f"{self.table}: {name}"), [place], isinstance(kind, _PLAIN)
        )

    def label(self, name: str) -> Field:
        """Return the `Field` that reads a column of labels as trimmed text, with null for a missing label."""
        place, kind = self._typed(name, (T.AtomicType,), "labels")
        return Field(_label_sql(f"c{place}", kind), [place], isinstance(kind, _PLAIN))

    def side_label(self, side: str, attribute: str) -> Field:
        """Return the `Field` for the gallery's or the probe's label, from a column such as `probe_gender`.

        Without that column, the pair's column, such as `gender`, is used. It may hold one value for both
        sides, as `Asian`, or two, as `Asian x Indian`.
        """
        if self.has(f"{side}_{attribute}") or not self.has(attribute):
            return self.label(f"{side}_{attribute}")
        both = self.label(attribute)
        parts = f"split({both.sql}, ' [x×] ')"
        of_side = f"if(size({parts}) = 2, element_at({parts}, {SIDES.index(side) + 1}), {both.sql})"
        return Field(_label_sql(of_side, T.StringType()), both.places, False, detail=side)

    def word(self, name: str) -> Field:
        """Return the `Field` that reads a column of keywords, such as roles, as trimmed lower-case text."""
        label = self.label(name)
        return Field(f"lower({label.sql})", label.places, label.plain)

    def truth(self, name: str) -> Field:
        """Return the `Field` that reads a yes-or-no column, such as `genuine`, as booleans.

        Any of the usual spellings will do, and anything else is null.
        """
        word = self.word(name)
        yes, no = ([text for text, truth in GENUINE_WORDS.items() if truth is side] for side in (True, False))
        return Field(
            word.sql, word.places, word.plain, lambda c: F.when(c.isin(yes), True).when(c.isin(no), False)
        )

    def date(self, name: str) -> Field:
        """Return the `Field` that passes a column of dates on unparsed, after checking the column's type.

        Dates, timestamps, text and numbers are allowed. A `Calendar` parses them later.
        """
        self.require(name)
        place = self._find(name)
        assert place is not None
        if not str(self.opened.types[place]).startswith("timestamp[ns"):  # which only tasks can read as it is
            times = T.DateType, T.TimestampType, T.TimestampNTZType
            self._typed(name, (*times, T.StringType, T.NumericType), "dates or timestamps")
        return Field(f"c{place}", [place], plain=True)

    def score(self) -> tuple[Field, str]:
        """Return the `Field` that reads `score` as a double, and its saved precision, such as `float32`."""
        place, kind = self._typed("score", (T.NumericType,), "numbers")
        bits = 16 if self.names[place] in self.opened.halves else 32 if isinstance(kind, T.FloatType) else 64
        return Field(
            f"double(c{place})", [place], not isinstance(kind, T.DecimalType | T.NullType)
        ), f"float{bits}"

    def embedding(self) -> Field:
        """Return the `Field` that reads each embedding as an array of floats.

        The table may hold it as an array, a Spark ML vector or text, or in a column for each dimension.
        """
        try:
            places = (
                [] if self.has("embedding") else list(map(self.names.index, dimension_columns(self.names)))
            )
        except InputError as error:
            raise InputError(f"{self.table}: {error}") from None
        if places:
            kinds = [self.opened.types[place] for place in places]
            if odd := [self.names[p] for p in places if not isinstance(self.opened.types[p], T.NumericType)]:
                raise InputError(
                    f"{self.table}: the embedding's columns must hold numbers, unlike {examples(odd)}."
                )
            values = f"array({', '.join(f'c{place}' for place in places)})"
        else:
            allowed = T.ArrayType, T.UserDefinedType, T.StringType
            place, kind = self._typed("embedding", allowed, "arrays of numbers")
            if isinstance(kind, T.StringType):
                return Field(f"c{place}", [place], False, partial(_vectors_of_text, self.table))
            if type(kind).__name__ == "VectorUDT":
                from pyspark.ml.functions import vector_to_array  # slow to import

                return Field(f"c{place}", [place], False, lambda c: F.when(c.isNotNull(), vector_to_array(c)))
            places, kinds, values = [place], [getattr(kind, "elementType", kind)], f"c{place}"
            if not isinstance(kinds[0], T.NumericType):
                raise InputError(
                    f"{self.table}: 'embedding' must hold arrays of numbers, not {kind.simpleString()}."
                )
        wide = "float" if all(isinstance(kind, T.FloatType) for kind in kinds) else "double"
        plain = len(places) == 1 and not isinstance(kinds[0], T.DecimalType)
        return Field(f"cast({values} AS array<{wide}>)", places, plain)

    def select(self, fields: Mapping[str, Field]) -> DataFrame:
        """Read the table as a DataFrame with one column for each of these fields, under its name."""
        frame = self.opened.read(sorted({place for item in fields.values() for place in item.places}))
        return selected(frame, {name: item.column() for name, item in fields.items()})

    def as_table(self, key: str, source: str, fields: Mapping[str, Field]) -> Table:
        """Build a lazy `Table` with a column for each of `fields`; `key` is the table's key in the config.

        If no field needs converting, Spark's tasks can read the table's Parquet files directly.
        """
        opened, stored = self.opened, None
        if all(item.plain and item.places[0] in opened.stored for item in fields.values()):
            stored = ParquetColumns(
                {n: opened.stored[item.places[0]] for n, item in fields.items()}, opened.row_groups
            )
        identity = (
            f"{opened.identity} as {[(name, item.places, item.detail) for name, item in fields.items()]}"
        )
        return Table(
            key, self.table, source, identity, tuple(fields), cache(partial(self.select, fields)), stored
        )
