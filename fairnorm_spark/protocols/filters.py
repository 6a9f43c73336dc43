"""Mark the rows that a protocol's `keep` and `exclude` let through. A pair needs both its samples kept."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.schema import Keep
from fairnorm_spark.labels import fold
from fairnorm_spark.spark.tables import count_spellings

KEPT = "kept"


def mark_kept(
    rules: Mapping[str, Keep], seen: set[tuple[str, str]], frame: DataFrame, prefixes: Sequence[str]
) -> DataFrame:
    """Add the boolean column `KEPT`, true for rows that meet every `keep` rule on each side in `prefixes`.

    `rules` give the allowed labels or range by column, and a missing value meets none. Each allowed label
    that occurs is added to `seen`, as (column, folded label).
    """
    kept = F.lit(True)
    for name, rule in rules.items():
        columns = [prefix + name for prefix in prefixes]
        wanted = set(map(fold, rule.labels))
        values = frame.select(F.explode(F.array(*columns)).alias("label")).dropna()
        spellings = []
        if wanted:
            spellings = [
                label for (label,) in count_spellings(values, ["label"]) if label and fold(label) in wanted
            ]
        seen.update((name, fold(spelling)) for spelling in spellings)
        for column in map(F.col, columns):
            if wanted:
                kept &= column.isin(spellings)
            if rule.min is not None:
                kept &= column >= rule.min
            if rule.max is not None:
                kept &= column <= rule.max
    return frame.withColumn(KEPT, F.coalesce(kept, F.lit(False)))


def exclusions(table: DataFrame) -> DataFrame:
    """Reduce the user's `exclude` table to one row for each id to exclude, with `column`, `id` and `count`.

    `column` is `sample_id` where a row names a sample, and otherwise `subject_id`. `count` is how many rows
    gave that id. Rows that name neither are counted under a null `id`.
    """
    sample, subject = (
        F.col(name) if name in table.columns else F.lit(None).cast("string")
        for name in ("sample_id", "subject_id")
    )
    column = F.when(sample.isNull(), "subject_id").otherwise("sample_id")
    return table.groupBy(column.alias("column"), F.coalesce(sample, subject).alias("id")).count()


def id_column(prefix: str, column: str) -> str:
    """Return the name of the column `sample_id` or `subject_id` under a side's prefix, as in `probe_id`.

    The prefix is empty for a table of samples.
    """
    return prefix + column.removeprefix("sample_") if prefix else column


def mark_not_excluded(listed: DataFrame, frame: DataFrame, prefixes: Sequence[str]) -> DataFrame:
    """Add the column `KEPT`, which is false where a row's sample or subject is in the exclusions `listed`."""
    columns = frame.columns
    frame = frame.withColumn(KEPT, F.lit(True))
    for column in ("sample_id", "subject_id"):
        for name in (id_column(prefix, column) for prefix in prefixes):
            if name in columns:
                ids = listed.where(F.col("column") == column).select(
                    F.col("id").alias(name), F.lit(1).alias("hit")
                )
                kept = F.col(KEPT) & F.col("hit").isNull()
                frame = frame.join(ids, name, "left").select(*columns, kept.alias(KEPT))
    return frame
