"""Which samples take part, and on which side. Every choice is by a seeded hash of an id."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.engine.tables import SIDES


def lot(purpose: str, seed: int, *columns: str | Column) -> Column:
    """A number that no partitioning changes, and that is unrelated to the lots drawn for other purposes."""
    return F.xxhash64(*columns, F.lit(f"{purpose}/{seed}"))


def _place_in_subject(seed: int) -> Column:
    return F.row_number().over(
        Window.partitionBy("subject_id").orderBy(lot("sample", seed, "sample_id"), "sample_id")
    )


def capped(samples: DataFrame, most: int, seed: int) -> DataFrame:
    """At most this many samples of each subject. A subject's gallery samples are the last to go."""
    last = F.when(F.col("role") == "gallery", 0).otherwise(1) if "role" in samples.columns else F.lit(0)
    order = Window.partitionBy("subject_id").orderBy(last, lot("sample", seed, "sample_id"), "sample_id")
    return samples.withColumn("place", F.row_number().over(order)).where(F.col("place") <= most).drop("place")


def enrolled(samples: DataFrame, probes: int, seed: int) -> DataFrame:
    """One gallery sample and up to this many probes for each subject, whatever roles they had."""
    placed = samples.withColumn("place", _place_in_subject(seed)).where(F.col("place") <= probes + 1)
    return placed.withColumn("role", F.when(F.col("place") == 1, "gallery").otherwise("probe")).drop("place")


def cohort_subjects(table: DataFrame, labels: Sequence[str], share: float, seed: int) -> DataFrame:
    """The `subject_id`s of this share of each group's subjects, from a table of samples or of scores."""
    prefixes = [""] if "subject_id" in table.columns else [f"{side}_" for side in SIDES]

    def person(prefix: str) -> Column:
        group = F.concat_ws("/", *(F.lower(F.trim(prefix + label)) for label in labels))
        return F.struct(F.col(f"{prefix}subject_id").alias("subject_id"), group.alias("stratum"))

    people = table.select(F.inline(F.array(*map(person, prefixes)))).dropna()
    subjects = people.groupBy("subject_id").agg(F.min("stratum").alias("stratum"))
    group = Window.partitionBy("stratum")
    place = F.row_number().over(group.orderBy(lot("split", seed, "subject_id"), "subject_id"))
    chosen = place <= F.round(F.count("*").over(group) * share)
    return subjects.withColumn("chosen", chosen).where("chosen").select("subject_id")


def without(table: DataFrame, values: DataFrame, column: str) -> DataFrame:
    """The rows of a table of pairs in which neither side's `column` is among the values."""
    for side in SIDES:
        table = table.join(values.toDF(f"{side}_{column}"), f"{side}_{column}", "left_anti")
    return table


def within(table: DataFrame, values: DataFrame, column: str) -> DataFrame:
    """The rows of a table of pairs in which both sides' `column` is among the values."""
    for side in SIDES:
        table = table.join(values.toDF(f"{side}_{column}"), f"{side}_{column}", "left_semi")
    return table
