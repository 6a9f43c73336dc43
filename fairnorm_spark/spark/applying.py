"""Apply a saved model to a frame of pairs, lazily, so that it serves a batch and a stream alike.

The frames here have `score`, which is null for a failure to acquire, and `gallery_group` and `probe_group`.
Those hold a group's name: null if a label is missing, and empty if the model needs none.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import SEPARATOR, SIDES, label_columns
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import SampleNormalizer, Sides


def group_name(model: Model, labels: Sequence[Column | str]) -> Column:
    """Build a column of group names by joining each row's `labels`, which is null if a label is missing.

    It is the empty string if the model needs no groups, or there are no labels.
    """
    if not (model.needs_group and labels):
        return F.lit("")
    parts = [part for label in labels for part in (F.lit(SEPARATOR), label)]
    return F.concat(*parts[1:])


def is_usable(embedding: Column) -> Column:
    """Tell whether an embedding is there, finite and not all zero."""
    is_finite = F.forall(embedding, lambda value: F.abs(value) < np.inf)  # in Spark, NaN is above infinity
    return F.coalesce(is_finite & F.exists(embedding, lambda value: value != 0), F.lit(False))


def with_samples(model: Model, pairs: DataFrame, samples: DataFrame, attributes: int) -> DataFrame:
    """Join each pair to its two `samples`, and add its groups, raw `score` and any profiles the model needs.

    A profile is a sample's centre and scale for normalizing. The score is null if an embedding is unusable,
    and an id that `samples` lacks fails the query. `attributes` is the number of label columns.
    """
    samples = samples.withColumnRenamed("sample_id", "id").withColumns(
        {
            "embedding": F.when(is_usable(F.col("embedding")), F.col("embedding")),
            "group": group_name(model, label_columns(attributes)),
            "known": F.lit(True),
        }
    )
    for side in SIDES:
        pairs = pairs.join(
            samples.toDF(*(f"{side}_{name}" for name in samples.columns)), f"{side}_id", "left"
        )
    if model.group_side in SIDES:
        pairs = pairs.withColumns({f"{side}_group": F.col(f"{model.group_side}_group") for side in SIDES})

    def score(rows: pd.DataFrame) -> pd.Series:
        for side in SIDES:
            if len(unknown := rows.loc[rows[f"{side}_known"].isna(), f"{side}_id"]):
                raise InputError(f"pairs: the embeddings lack the ids {examples(unknown.unique())}.")
        usable = rows.dropna(subset=[f"{side}_embedding" for side in SIDES])
        if usable.empty:
            return pd.Series(np.nan, rows.index)
        gallery, probe = (np.stack(usable[f"{side}_embedding"].tolist()) for side in SIDES)
        return pd.Series(model.score(gallery, probe), usable.index).reindex(rows.index)

    needed = F.struct(*(f"{side}_{name}" for side in SIDES for name in ("id", "known", "embedding")))
    scored = pairs.withColumn("score", pandas_udf(score, "double")(needed))  # type: ignore[call-overload]
    for profile in model.profiles:
        scored = _with_profile(model, profile, scored, samples)
    return scored


def _with_profile(model: Model, profile: Profile, pairs: DataFrame, samples: DataFrame) -> DataFrame:
    """Add to each pair the centre and scale by which the model normalizes its gallery or its probe sample.

    They are computed from the sample's embedding, and go in the struct column `profile_<key>`.
    """
    sample, group, embedding = (f"{profile.role}_{name}" for name in ("id", "group", "embedding"))

    def describe(rows: pd.DataFrame) -> pd.DataFrame:
        usable, columns = rows.dropna(), ["centre", "scale"]
        if usable.empty:
            return pd.DataFrame(np.nan, rows.index, columns)
        found = model.profile_of(profile, np.stack(usable[embedding].tolist()), usable[group].tolist())
        return pd.DataFrame(found.T, usable.index, columns).reindex(rows.index)

    udf = pandas_udf(describe, "centre double, scale double")  # type: ignore[call-overload]
    described = udf(F.struct(embedding, group)).alias(f"profile_{profile.key}")
    if pairs.isStreaming:
        return pairs.select("*", described)
    # Comparing a sample with the cohort is the costly part, so a batch does it once for all its pairs.
    vectors = samples.select(F.col("id").alias(sample), F.col("embedding").alias(embedding))
    once = pairs.select(sample, group).distinct().join(vectors, sample).select(sample, group, described)
    return pairs.join(once, [sample, group], "left")


def normalized_score(model: Model) -> Column:
    """Return each pair's normalized score, or null if it has no score or lacks a label that is needed."""
    group, profiles = f"{model.role}_group", model.profiles

    def normalize(rows: pd.DataFrame) -> pd.Series:
        usable = rows.dropna()
        scores, pairs = usable["score"].to_numpy(float), np.arange(len(usable))
        if profiles:
            known = {p.key: usable[[f"{p.key}_centre", f"{p.key}_scale"]].to_numpy(float).T for p in profiles}
            alike = -scores if model.score_type == "distance" else scores
            outputs = SampleNormalizer(profiles).decision(
                alike, Sides(pairs, known), gallery=pairs, probe=pairs
            )
        else:
            outputs = model.normalize(scores, usable[group].tolist())
        return pd.Series(outputs, usable.index, float).reindex(rows.index)

    parts = [
        F.col(f"profile_{p.key}.{part}").alias(f"{p.key}_{part}")
        for p in profiles
        for part in ("centre", "scale")
    ]
    udf = pandas_udf(normalize, "double")  # type: ignore[call-overload]
    column: Column = udf(F.struct("score", *(parts or [F.col(group)])))
    return column
