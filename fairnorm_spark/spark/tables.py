"""Input tables under fairnorm's own column names, with ids and labels as text.

A table of samples has `sample_id`, `subject_id`, `label_0`, `label_1`, ..., and perhaps `role` and
`embedding`. A table of pairs has the first three behind `gallery_` and `probe_` (`gallery_id`,
`gallery_subject_id`, `gallery_label_0`), and perhaps `score` and `genuine`.
"""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.errors import EXAMPLES, InputError, examples
from fairnorm_spark.labels import fold, label_columns
from fairnorm_spark.pairs.dates import Calendar
from fairnorm_spark.pairs.grouping import MAX_SPELLINGS, Grouping
from fairnorm_spark.pairs.texts import Fingerprint, Spelling
from fairnorm_spark.spark.jobs import Rows
from fairnorm_spark.spark.parquet import ParquetColumns
from fairnorm_spark.spark.tasks import Keyed

INVALID_HINT = "To go on without them, set on_invalid to drop or reject."


@dataclass(frozen=True)
class Table:
    """One of an audit's input tables, under fairnorm's column names: its source, columns and lazy rows.

    The rows come as a Spark `frame` and, if `stored` is set, straight from Parquet. It also carries the rules
    for reading its scores and dates.
    """

    key: str  # its key in the config
    name: str  # how messages call it
    source: str  # where it came from, for the manifest
    identity: str  # equal for tables with the same rows, which share their checks and their packing
    columns: tuple[str, ...]
    plan: Callable[[], DataFrame]  # called late, since a table that tasks read may never need its frame
    stored: ParquetColumns | None = None  # the same rows, where tasks can read them without Spark
    hardest: bool = False  # its impostors were chosen for their high scores
    of_searches: bool = False  # its scores are each probe's candidates
    calendar: Calendar | None = None  # under `period_by`, how to read its column `period`
    precision: str = "float64"  # of its scores, as they were saved
    invalid: tuple[float, ...] = ()  # scores that stand for a failure to acquire
    unreported: float | None = None  # under `score_cutoff`, the score just beyond it that an empty cell gets

    @classmethod
    def of(cls, key: str, name: str, source: str, frame: DataFrame) -> Table:
        """Wrap a DataFrame that fairnorm computed as a `Table`, with a new identity that no other shares."""
        return cls(key, name, source, uuid.uuid4().hex, tuple(frame.columns), lambda: frame)

    @property
    def frame(self) -> DataFrame:
        return self.plan()

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.columns)

    def count(self) -> int:
        return self.stored.rows if self.stored else self.frame.count()

    def prefixes(self, sides: Sequence[str]) -> list[str]:
        """List the prefixes of the table's subject and label columns.

        A table of samples gives `[""]`. A table of pairs gives one for each of `sides`, such as `gallery_`.
        """
        return [""] if self.has("sample_id") else [f"{side}_" for side in sides]

    def with_frame(self, frame: DataFrame, step: object = None) -> Table:
        """Return the table with its rows replaced by `frame`.

        `step` must describe the change fully, since tables with the same origin and steps share their checks.
        Without it, the new table shares with none.
        """
        identity = f"{self.identity} then {step or uuid.uuid4()}"
        return replace(self, identity=identity, columns=tuple(frame.columns), plan=lambda: frame, stored=None)

    def without(self, *columns: str) -> Table:
        """Return a copy of the table with the named columns dropped."""
        names = tuple(name for name in self.columns if name not in columns)
        stored = self.stored and self.stored.select(names)
        identity = f"{self.identity} then without {columns}"
        return replace(
            self,
            identity=identity,
            columns=names,
            plan=lambda: self.frame.select(*names),
            stored=stored,
        )

    def rows(self, columns: Iterable[str], send: Callable[[pa.Table], Keyed]) -> Rows:
        """Bundle those of `columns` that the table has with the function `send`, as input for `Cluster.deal`.

        An `InputError` from `send` gets the table's name in front.
        """
        names, name = [column for column in columns if self.has(column)], self.name

        def named(rows: pa.Table) -> Keyed:
            try:
                yield from send(rows)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None

        names = names or [self.columns[0]]
        return Rows(self.stored.select(names) if self.stored else self.frame.select(*names), named)

    def error(self, problem: str) -> InputError:
        """Return an `InputError` that names the table and then the problem."""
        return InputError(f"{self.name}: {problem}")

    def usable_score(self, sign: float = 1.0) -> Column:
        """Build the column of scores times `sign`, with null for a failure to acquire.

        A failure is a score that is empty, NaN, infinite or among `invalid_scores`. Under a `score_cutoff`,
        an empty or NaN score instead becomes one just less alike than the cutoff.
        """
        score = F.col("score")
        if self.unreported is not None:
            score = F.when(score.isNull() | F.isnan(score), F.lit(self.unreported)).otherwise(score)
        usable = ~F.isnan(score) & (F.abs(score) < math.inf) & ~score.isin(*self.invalid, math.inf)
        return F.when(usable, F.lit(0.0) + sign * score)  # adding to 0.0 turns −0.0 into 0.0

    def is_genuine(self) -> Column:
        """Build the column that marks genuine pairs: by equal subject ids or, with none, by `genuine`."""
        has_subjects = self.has("gallery_subject_id")
        return F.col("gallery_subject_id") == F.col("probe_subject_id") if has_subjects else F.col("genuine")

    def meets_itself(self) -> Column:
        """Build the column that marks pairs of a sample with itself; all false if there are no sample ids.

        The ids must be equal and the pair genuine, since two people's samples may share an id.
        """
        if not self.has("gallery_id", "probe_id"):
            return F.lit(False)
        return F.coalesce((F.col("gallery_id") == F.col("probe_id")) & self.is_genuine(), F.lit(False))

    def pair_examples(self, condition: Column) -> str:
        """Quote, for an error, a few of the pairs that meet a condition; return "" if there are none."""
        known = (f"gallery_{n} probe_{n}".split() for n in ("id", "subject_id", "label_0"))
        columns = next((sides for sides in known if self.has(*sides)), None)
        shown = F.concat_ws(" × ", *columns) if columns else F.lit("a row without ids")
        return examples(row[0] for row in self.frame.where(condition).select(shown).take(EXAMPLES + 1))


def with_groups(frame: DataFrame, grouping: Grouping, *prefixes: str) -> DataFrame:
    """Add the column `{prefix}group` for each prefix, with the integer code of the row's group.

    It is null for a sample with no label.
    """
    for prefix in prefixes:
        columns = [*label_columns(len(grouping.attributes), prefix), f"{prefix}group"]
        fields = ", ".join([*(f"{column}: string" for column in columns[:-1]), f"{prefix}group: int"])
        rows = [dict(zip(columns, (*labels, code), strict=True)) for labels, code in grouping.codes.items()]
        codes = frame.sparkSession.range(1).select(F.inline(_constant(rows, f"array<struct<{fields}>>")))
        if grouping.attributes:
            frame = frame.join(F.broadcast(codes), columns[:-1], "left")
        else:
            frame = frame.withColumn(f"{prefix}group", F.lit(0))
    return frame


def count_spellings(frame: DataFrame, columns: Sequence[str]) -> dict[Spelling, int]:
    """Count the rows that have each combination of labels."""
    rows = frame.groupBy(*columns).count().take(MAX_SPELLINGS + 1)
    if len(rows) > MAX_SPELLINGS:
        raise InputError(f"An attribute has more than {MAX_SPELLINGS:,} values. Cut a number into `bands`.")
    return {tuple(row[:-1]): row[-1] for row in rows}


def fingerprint(frame: DataFrame) -> Fingerprint:
    """Fingerprint a frame's content by its row count and the sum of its rows' hashes, in any order."""
    hashes = F.xxhash64(*frame.columns).cast("decimal(38,0)")
    ((rows, total),) = frame.agg(F.count("*"), F.sum(hashes)).collect()
    return Fingerprint(rows, int(total or 0) % 2**64)


def folded(label: Column | str) -> Column:
    """Apply `labels.fold` to a column, so that labels that differ only in case or Unicode form are equal.

    Spark's own `lower` knows neither Unicode's forms nor its folding.
    """

    def each(labels: pd.Series) -> pd.Series:
        return labels.map({text: fold(text) for text in labels.dropna().unique()}).astype(object)

    column: Column = pandas_udf(each, "string")(label)  # type: ignore[call-overload]
    return column


def look_up(texts: Sequence[str], code: Column) -> Column:
    """Return a column with `texts[code]` for each row, such as a group's name for its code."""
    return F.element_at(_constant(list(texts), "array<string>"), (code + 1).cast("int"))


def selected(frame: DataFrame, columns: Mapping[str, Column]) -> DataFrame:
    """Select these column expressions from a frame, each under its name in the mapping."""
    return frame.select(*(column.alias(name) for name, column in columns.items()))


def _constant(value: object, kind: str) -> Column:
    """Build a Spark literal of the array or struct type `kind` from a Python value, by way of JSON.

    That takes one call, however large the value is.
    """
    return F.from_json(F.lit(json.dumps(value)), kind)
