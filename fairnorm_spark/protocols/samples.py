"""Which samples take part, and on which side. Every choice is by a seeded hash of an id."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.labels import SIDES
from fairnorm_spark.spark.tables import folded


def seeded_hash(purpose: str, seed: int, *columns: str | Column) -> Column:
    """Hash the columns with a seed into a pseudo-random number. Each `purpose` gives unrelated numbers."""
    return F.xxhash64(*columns, F.lit(f"{purpose}/{seed}"))


def _first_of_subject(samples: DataFrame, limit: int, seed: int, *priority: Column) -> DataFrame:
    """Keep up to `limit` samples of each subject, by `priority` and then at random, with their `place`."""
    order = Window.partitionBy("subject_id").orderBy(
        *priority, seeded_hash("sample", seed, "sample_id"), "sample_id"
    )
    return samples.withColumn("place", F.row_number().over(order)).where(F.col("place") <= limit)


def capped(samples: DataFrame, most: int, seed: int) -> DataFrame:
    """Keep up to `most` samples of each subject, chosen by seeded hash, with gallery samples preferred."""
    priority = [F.when(F.col("role") == "gallery", 0).otherwise(1)] if "role" in samples.columns else []
    return _first_of_subject(samples, most, seed, *priority).drop("place")


def enrolled(samples: DataFrame, probes: int, seed: int) -> DataFrame:
    """Pick one gallery sample and up to `probes` probes of each subject at random, and drop the rest.

    The choice is written to the `role` column, over any roles that the samples had.
    """
    placed = _first_of_subject(samples, probes + 1, seed)
    return placed.withColumn("role", F.when(F.col("place") == 1, "gallery").otherwise("probe")).drop("place")


def cohort_subjects(
    table: DataFrame, labels: Sequence[str], share: float, seed: int, side: str = "both"
) -> DataFrame:
    """Choose a random `share` of each group's subjects for the cohort, and return their `subject_id`s.

    `table` holds samples or scores, and `labels` names its label columns. If `side` is `gallery` or `probe`,
    only that side's labels give a subject's group.
    """
    prefixes = [""] if "subject_id" in table.columns else [f"{side}_" for side in SIDES]

    def person(prefix: str) -> Column:
        on_side = F.lit(side == "both" or prefix in ("", f"{side}_"))
        if side != "both" and "role" in table.columns:
            on_side &= F.col("role") == side
        return F.struct(
            *(F.col(prefix + column).alias(column) for column in ("subject_id", *labels)),
            on_side.alias("on_side"),
        )

    people = table.select(F.inline(F.array(*map(person, prefixes)))).dropna(subset="subject_id").distinct()
    strata = people.select("subject_id", "on_side", F.concat_ws("/", *map(folded, labels)).alias("stratum"))
    gives_group = F.col("on_side") & (F.lit(side == "both") | (F.col("stratum") != ""))
    subjects = strata.groupBy("subject_id").agg(F.min(F.when(gives_group, F.col("stratum"))).alias("stratum"))
    group = Window.partitionBy("stratum")
    place = F.row_number().over(group.orderBy(seeded_hash("split", seed, "subject_id"), "subject_id"))
    chosen = place <= F.round(F.count("*").over(group) * share)
    return subjects.withColumn("chosen", chosen).where("chosen").select("subject_id")


def without(table: DataFrame, values: DataFrame, column: str) -> DataFrame:
    """Keep the rows of a table of pairs in which neither side's `column` is among the values."""
    for side in SIDES:
        table = table.join(values.toDF(f"{side}_{column}"), f"{side}_{column}", "left_anti")
    return table


def within(table: DataFrame, values: DataFrame, column: str) -> DataFrame:
    """Keep the rows of a table of pairs in which both sides' `column` is among the values."""
    for side in SIDES:
        table = table.join(values.toDF(f"{side}_{column}"), f"{side}_{column}", "left_semi")
    return table
