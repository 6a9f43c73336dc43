"""The groupBy aggregations over tables of scores: by group, and for each sample against the cohort."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, examples
from fairnorm_spark.methods.base import Profile, Role
from fairnorm_spark.pairs.scores import profile_columns
from fairnorm_spark.pairs.texts import Fingerprint
from fairnorm_spark.spark.tables import Table, look_up
from fairnorm_spark.stats.moments import ROUNDING_SPREAD, Moments

OTHER: dict[Role, Role] = {"gallery": "probe", "probe": "gallery"}


def group_statistics(scores: DataFrame, names: list[str], ddof: int) -> DataFrame:
    """Compute the count, mean, std, min and max of each group's genuine and of its impostor scores.

    Pairs across groups and failed scores are left out.
    """
    within = scores.where((F.col("gallery_group") == F.col("probe_group")) & F.col("score").isNotNull())
    by_group = within.groupBy(look_up(names, F.col("gallery_group")).alias("group"), "genuine")
    return by_group.agg(
        F.count("score").alias("count"),
        F.avg("score").alias("mean"),
        (F.stddev_samp if ddof else F.stddev_pop)("score").alias("std"),
        F.min("score").alias("min"),
        F.max("score").alias("max"),
    ).orderBy("group", "genuine")


@dataclass(frozen=True)
class Survey:
    """A summary of a table of test samples' scores against the cohort, for checking and recording it.

    It has the table's fingerprint, the number of rows whose cohort sample has no group, the failed scores by
    cohort group, and the cohort groups whose scores are not all equal.
    """

    fingerprint: Fingerprint
    unlabelled: int  # rows whose cohort sample has no group
    failed: dict[int, int]  # by the cohort sample's group
    varied: set[int]  # the cohort groups whose scores vary


def survey(against: DataFrame, role: Role) -> Survey:
    """Fingerprint a table of test samples' scores against the cohort, and count its unusable rows.

    It also finds the cohort groups whose scores vary. `role` is the side that the test samples are on.
    """
    score = F.col("score")
    hashes = F.xxhash64(*sorted(c for c in against.columns if not c.endswith("_group"))).cast("decimal(38,0)")
    by_group = against.groupBy(F.col(f"{OTHER[role]}_group").alias("code")).agg(
        F.count("*").alias("rows"),
        F.sum(hashes).alias("total"),
        F.count_if(score.isNull()).alias("failed"),
        (F.min(score) < F.max(score)).alias("varies"),
    )
    rows = by_group.collect()
    return Survey(
        fingerprint=sum((Fingerprint(row.rows, int(row.total)) for row in rows), Fingerprint()),
        unlabelled=sum(row.rows for row in rows if row.code is None),
        failed={row.code: row.failed for row in rows if row.failed and row.code is not None},
        varied={row.code for row in rows if row.varies and row.code is not None},
    )


def sample_moments(
    test: DataFrame, against: DataFrame, profile: Profile, top: int, pooled_groups: Collection[int]
) -> DataFrame:
    """Compute the `n`, `mean` and `variance` of each test sample's scores against the cohort.

    The samples are those on the profile's side, and `against` holds their scores. A `top` profile uses only
    the `top` highest. A `group` profile uses only the cohort of the sample's group, unless that group is one
    of the `pooled_groups`.
    """
    id_column, group_column = f"{profile.role}_id", f"{profile.role}_group"
    keys = [id_column, group_column]
    cohort_group = F.col(f"{OTHER[profile.role]}_group")
    samples = test.select(*keys).where(F.col(group_column).isNotNull()).distinct()
    scores = (
        against.select(id_column, cohort_group.alias("cohort_group"), "score")
        .dropna()
        .join(samples, id_column)
    )
    if profile.kind == "group":
        scores = scores.where(
            (F.col("cohort_group") == F.col(group_column)) | F.col(group_column).isin(list(pooled_groups))
        )
    elif profile.kind == "top":
        place = F.row_number().over(Window.partitionBy(*keys).orderBy(F.desc("score")))
        scores = scores.withColumn("place", place).where(F.col("place") <= top)
    moments = scores.groupBy(*keys).agg(
        F.count("*").alias("n"), F.avg("score").alias("mean"), F.var_pop("score").alias("variance")
    )
    return samples.join(moments, keys, "left")


def with_profile(
    test: DataFrame, against: Table, moments: DataFrame, profile: Profile, ddof: int
) -> DataFrame:
    """Add to each test pair the mean and standard deviation of one side's scores against the cohort.

    They come from `sample_moments`, and become the profile's centre and scale. Raise `InputError` if a sample
    has no such scores, or no variance in them.
    """
    id_column = f"{profile.role}_id"
    keys = [id_column, f"{profile.role}_group"]
    n = F.col("n")
    scale = F.when(n > ddof, F.sqrt(F.col("variance") * n / (n - ddof)))
    usable = F.coalesce(scale > ROUNDING_SPREAD * F.abs("mean"), F.lit(False))
    if lacking := moments.where(~usable).select(id_column).limit(EXAMPLES + 1).collect():
        where = " of their own group" if profile.kind == "group" else ""
        raise against.error(
            f"some {profile.role} samples have no scores against the cohort{where}, or scores with no "
            f"variance: {examples(sorted(str(row[0]) for row in lacking))}."
        )
    columns = moments.select(*keys, "mean", scale).toDF(*keys, *profile_columns([profile]))
    return test.join(columns, keys, "left")


def group_moments(moments: DataFrame, profile: Profile) -> dict[int, Moments]:
    """Pool each test sample's mean and variance against the cohort into one `Moments` for each group code.

    `moments` comes from `sample_moments`. The group is the test sample's.
    """
    group = f"{profile.role}_group"
    n = F.col("n")
    mean = F.col("mean")
    centre = F.sum(n * mean).over(Window.partitionBy(group)) / F.sum(n).over(Window.partitionBy(group))
    spread = n * (F.col("variance") + F.pow(mean - F.col("centre"), 2))
    rows = (
        moments.dropna()
        .withColumn("centre", centre)
        .groupBy(group)
        .agg(F.sum(n), F.first("centre"), F.sum(spread))
    )
    return {row[0]: Moments(count=row[1], mean=row[2], scatter=row[3]) for row in rows.collect()}
