"""Groups by one side of a pair, for embeddings.

With `group_side: probe`, every group gets a copy of each gallery sample. A probe then meets the whole gallery
within its own group, so the audit's passes need no case of their own. A copy's id ends in its group's code.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.labels import label_columns
from fairnorm_spark.methods.base import Role
from fairnorm_spark.pairs.grouping import Grouping
from fairnorm_spark.spark.cohort_scores import OTHER
from fairnorm_spark.spark.tables import look_up, with_groups

COPY_SUFFIX = r" \(copy [0-9]+\)$"


def _copy_id(column: str) -> Column:
    return F.concat(column, F.lit(" (copy "), F.col("group").cast("string"), F.lit(")"))


def with_original_ids(pairs: DataFrame, side: str) -> DataFrame:
    """Replace the copies' ids in a frame of pairs with the ids of the samples that were copied."""
    column = "gallery_id" if side == "probe" else "probe_id"
    return pairs if side == "both" else pairs.withColumn(column, F.regexp_replace(column, COPY_SUFFIX, ""))


def serving(samples: DataFrame, pairs: DataFrame, side: Role, attributes: int) -> DataFrame:
    """Select the samples on the `side` whose labels give a pair's group, from a table that has no roles.

    These are the samples that have every label, and those that `pairs` lists on that side.
    """
    listed = pairs.select(F.col(f"{side}_id").alias("sample_id"), F.lit(True).alias("listed")).distinct()
    labelled = ~F.exists(F.array(*label_columns(attributes)), lambda label: label.isNull())
    return (
        samples.join(listed, "sample_id", "left").where(labelled | F.col("listed")).select(*samples.columns)
    )


def with_copies(labelled: DataFrame, others: DataFrame, grouping: Grouping, side: Role) -> DataFrame:
    """Return the labelled side's samples, and a copy of the `others` for each group."""
    labels = {
        column: look_up([group[place] for group in grouping.labels], F.col("group"))
        for place, column in enumerate(label_columns(len(grouping.attributes)))
    }
    copies = others.withColumn("group", F.explode(F.sequence(F.lit(0), F.lit(len(grouping.labels) - 1))))
    copies = copies.withColumns(labels | {"sample_id": _copy_id("sample_id"), "role": F.lit(OTHER[side])})
    return labelled.withColumn("role", F.lit(side)).unionByName(copies.drop("group"))


def pairs_of_copies(pairs: DataFrame, labelled: DataFrame, grouping: Grouping, side: Role) -> DataFrame:
    """Rename each pair's other sample to its copy in the group of the pair's sample on `side`.

    A pair whose sample on `side` has no group is dropped.
    """
    groups = (
        with_groups(labelled, grouping, "").select(F.col("sample_id").alias(f"{side}_id"), "group").dropna()
    )
    other = f"{OTHER[side]}_id"
    return pairs.join(groups, f"{side}_id", "inner").withColumn(other, _copy_id(other)).select(*pairs.columns)
