"""Merge the tries of one transaction into one comparison, as the person at the door experiences it."""

from functools import reduce
from operator import or_

from pyspark.sql import Column
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, examples
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.dates import with_first_days
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import Table, folded

_MAY_DIFFER = ("score", "gallery_id", "probe_id", "transaction_id", "period")


def merge_tries(cluster: Cluster, scores: Table, sign: float, column: str, *, search: bool) -> Table:
    """Merge the score rows of each transaction, such as tries at a door, into one with the best score.

    The transaction becomes the `probe_id`. In a `search` there is a row for each transaction and gallery
    subject. `sign` is −1 for distances, and `column` is the user's name for the transaction's id. Raise
    `InputError` if a row has no such id, or if merged rows disagree on subjects or labels.
    """
    if shown := scores.pair_examples(F.col("transaction_id").isNull()):
        raise scores.error(f"transaction_by needs a {column} in every row, unlike in {shown}.")
    keys = ["transaction_id", "gallery_subject_id"] if search else ["transaction_id"]
    described = [name for name in scores.columns if name not in (*_MAY_DIFFER, *keys)]
    # A quality that `keep` looked at may differ from try to try.
    agreeing = [name for name in described if "keep_" not in name]
    # The best is the highest usable score. If there is none, any of the failures stands for them all.
    usable = scores.usable_score(sign)
    best = F.max(F.struct(usable.isNotNull().alias("usable"), usable.alias("rank"), F.col("score")))["score"]
    tries = with_first_days(scores.frame, scores.calendar) if scores.calendar else scores.frame
    merged = tries.groupBy(*keys).agg(
        best.alias("score"),
        reduce(or_, map(_varies, agreeing), F.lit(False)).alias("clash"),
        *(F.min(name).alias(name) for name in (*described, "gallery_id", "period") if scores.has(name)),
    )
    merged = merged.withColumn("probe_id", transaction_name(column))
    table = saved(cluster, scores.with_frame(merged.drop("transaction_id"), f"merged by {column} {sign}"))
    if clashes := table.frame.where(F.col("clash")).select("probe_id").take(EXAMPLES + 1):
        shown = examples(sorted(row[0] for row in clashes))
        raise scores.error(f"the rows of a {column} must agree on their subjects and labels, unlike {shown}.")
    return table.without("clash")


def transaction_name(column: str) -> Column:
    """Build a merged transaction's `probe_id`: the name `column`, a space, and the row's `transaction_id`.

    The prefix keeps it from being mistaken for a gallery sample's id.
    """
    return F.concat(F.lit(f"{column} "), F.col("transaction_id"))


def _varies(name: str) -> Column:
    """Build an aggregate that tells whether the merged rows differ in a column. Null differs from a value."""
    value = folded(name) if "label_" in name else F.col(name)
    return ~F.min(value).eqNullSafe(F.max(value)) | ((F.count(value) > 0) & (F.count(value) < F.count("*")))
