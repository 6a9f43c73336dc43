"""Read a table's dates with Spark: find the order of day and month, and turn the dates into periods."""

import re
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from fairnorm_spark.errors import examples
from fairnorm_spark.pairs.dates import UNDATED, YEAR_LAST, Calendar
from fairnorm_spark.periods import Every
from fairnorm_spark.spark.tables import Table
from fairnorm_spark.spark.tasks import Batches


def calendar_of(table: Table, column: str, every: Every) -> Calendar:
    """Build the `Calendar` that assigns a table's dates to periods, detecting if day or month comes first.

    For dates like 05/06/2026, raise `InputError` unless a day over 12 settles the order. The dates are in the
    column `period`, and `column` is the user's name for it.
    """
    first = next(_dates(table), None)
    if not (isinstance(first, str) and re.match(YEAR_LAST, first.strip())):
        return Calendar(column=column, every=every)
    numbers = (F.expr(f"try_cast(regexp_extract(trim(period), r'{YEAR_LAST}', {n}) AS INT)") for n in (1, 2))
    ((first_is_day, second_is_day),) = table.frame.agg(*(F.max(number) > 12 for number in numbers)).collect()
    if first_is_day == second_is_day:
        why = "some have the day first, and some the month" if first_is_day else "no day is over 12"
        raise table.error(
            f"{column} holds dates like {examples([first])}, and {why}, so their order is not known. "
            "Save them as timestamps, or as text like 2026-05-31."
        )
    return Calendar(column=column, every=every, day_first=first_is_day)


def _dates(table: Table) -> Iterator[object]:
    """Yield a few non-blank dates of the column `period`, to show their format; none unless it is text."""
    if not table.stored:
        if isinstance(table.frame.schema["period"].dataType, T.StringType):
            yield from (row[0] for row in table.frame.select("period").where(F.trim("period") != "").take(1))
        return
    for rows in table.stored.select(["period"]).read(range(len(table.stored.row_groups))):
        if not pa.types.is_dictionary(rows["period"].type):
            return
        yield from filter(str.strip, rows["period"].dictionary.drop_null()[:100].to_pylist())


def with_periods(frame: DataFrame, calendar: Calendar) -> DataFrame:
    """Replace each date in the column `period` with its period's first day, as an integer of days since 1970.

    A missing date becomes `UNDATED`.
    """
    others = [name for name in frame.columns if name != "period"]

    def numbered(batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in batches:
            periods = pa.array(calendar.periods(rows["period"]), pa.int32())
            yield pa.record_batch([*(rows[name] for name in others), periods], [*others, "period"])

    schema = T.StructType(
        [*(frame.schema[name] for name in others), T.StructField("period", T.IntegerType())]
    )
    return frame.mapInArrow(numbered, schema)


def with_first_days(frame: DataFrame, calendar: Calendar) -> DataFrame:
    """Replace each date in the column `period` with its period's first day, as a Spark date or null."""
    first_day = F.expr(f"date_from_unix_date(nullif(period, {UNDATED}))")
    return with_periods(frame, calendar).withColumn("period", first_day)
