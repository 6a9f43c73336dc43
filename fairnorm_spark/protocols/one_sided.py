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
    """Strip the suffix " (copy N)" from the sample ids in a frame of pairs, to restore the user's ids.

    When pairs are grouped by one `side`, the other side's samples are copied into every group under such ids.
    If `side` is `both`, there are no copies and the frame is returned unchanged.
    """
    column = "gallery_id" if side == "probe" else "probe_id"
    return pairs if side == "both" else pairs.withColumn(column, F.regexp_replace(column, COPY_SUFFIX, ""))


def serving(samples: DataFrame, pairs: DataFrame, side: Role, attributes: int) -> DataFrame:
    """Select the samples that can be on `side` of a pair: those with all labels, and those listed there.

    This stands in for a `role` column when pairs are grouped by the labels of one side. `pairs` is the list
    of pairs, and `attributes` the number of label columns.
    """
    listed = pairs.select(F.col(f"{side}_id").alias("sample_id"), F.lit(True).alias("listed")).distinct()
    labelled = ~F.exists(F.array(*label_columns(attributes)), lambda label: label.isNull())
    return (
        samples.join(listed, "sample_id", "left").where(labelled | F.col("listed")).select(*samples.columns)
    )


def with_copies(labelled: DataFrame, others: DataFrame, grouping: Grouping, side: Role) -> DataFrame:
    """Return the `labelled` samples in the role `side`, plus a copy of all the `others` for each group.

    A copy has the opposite role, its group's labels, and an id that ends in " (copy N)". So each labelled
    sample meets all the others within its own group.
    """
    labels = {
        column: look_up([group[place] for group in grouping.labels], F.col("group"))
        for place, column in enumerate(label_columns(len(grouping.attributes)))
    }
    copies = others.withColumn("group", F.explode(F.sequence(F.lit(0), F.lit(len(grouping.labels) - 1))))
    copies = copies.withColumns(labels | {"sample_id": _copy_id("sample_id"), "role": F.lit(OTHER[side])})
    return labelled.withColumn("role", F.lit(side)).unionByName(copies.drop("group"))


def pairs_of_copies(pairs: DataFrame, labelled: DataFrame, grouping: Grouping, side: Role) -> DataFrame:
    """Rewrite listed pairs so that each lies within the group of its sample on `side`.

    The other sample's id is replaced by that of its copy in this group, which ends in " (copy N)". A pair
    whose sample on `side` has no group is dropped.
    """
    groups = (
        with_groups(labelled, grouping, "").select(F.col("sample_id").alias(f"{side}_id"), "group").dropna()
    )
    other = f"{OTHER[side]}_id"
    return pairs.join(groups, f"{side}_id", "inner").withColumn(other, _copy_id(other)).select(*pairs.columns)
