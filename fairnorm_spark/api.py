"""The three things that fairnorm does with Spark, as Python functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from fairnorm_spark.config.commands import apply_config, fit_config
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import load_model
from fairnorm_spark.pipeline.commands.apply import run_apply
from fairnorm_spark.pipeline.commands.audit import run_audit
from fairnorm_spark.pipeline.commands.fit import run_fit
from fairnorm_spark.pipeline.folders import keep_out_of
from fairnorm_spark.pipeline.run import SparkSource
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.spark.columns import Columns, Opened
from fairnorm_spark.spark.normalizing import normalize_pairs, normalize_scores
from fairnorm_spark.spark.parquet import read_parquet
from fairnorm_spark.spark.session import get_spark
from fairnorm_spark.storage.files import Location


def audit(
    config: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    spark: SparkSession | None = None,
    **settings: Any,
) -> AuditResult:
    """Audit systems under protocols. The settings are those of a config file, and override `config`.

    A table is a Spark or pandas DataFrame, a path, or `table:name`. With no `out`, nothing is written.
    Bad input raises `InputError`.

        audit(embeddings=test, cohort_embeddings=cohort, group_by="gender", fmr=[1e-3, 1e-4]).summary
    """
    resolved = resolve(config, settings)
    return run_audit(resolved, _session(spark, [config, settings], resolved.spark))


def fit(method: str, *, spark: SparkSession | None = None, **settings: Any) -> Model:
    """Fit one method on `cohort_embeddings` or `cohort_scores`. With `out`, also save it there."""
    return run_fit(fit_config(method, settings), _session(spark, settings, {}))


def apply(
    model: Model | str | Path,
    *,
    scores: Any = None,
    embeddings: Any = None,
    pairs: Any = None,
    out: str | Path | None = None,
    spark: SparkSession | None = None,
    **settings: Any,
) -> DataFrame:
    """Add `normalized_score` to `scores`, or score and normalize `pairs` of `embeddings`.

    With no `out`, the tables are Spark DataFrames, batch or streaming, and the result is lazy. With `out`,
    they may be any table, and the result is written there first, by the faster way of an audit.
    """
    paths = [] if isinstance(model, Model) else [str(model)]
    model = model if isinstance(model, Model) else load_model(model)
    tables = {"scores": scores, "embeddings": embeddings, "pairs": pairs}
    given = {name: table for name, table in tables.items() if table is not None}
    if set(given) not in ({"scores"}, {"embeddings", "pairs"}):
        raise InputError("Give either scores, or embeddings and pairs.")
    if out is not None:
        config, session = apply_config(model, given | settings | {"out": out}), _session(spark, given, {})
        keep_out_of(config, *paths)
        run_apply(config, model, session)
        return read_parquet(session(), Location.of(config.out or out))
    if set(settings) - {"columns", "invalid_scores"} or len(list(_sessions(given))) < len(given):
        raise InputError(
            "With no `out`, give Spark DataFrames, and no setting but `columns` and `invalid_scores`."
        )
    found = {
        name: Columns(Opened.of(frame), name, settings.get("columns", {})) for name, frame in given.items()
    }
    if scores is not None:
        return normalize_scores(
            model, found["scores"], np.atleast_1d(settings.get("invalid_scores", [])).tolist()
        )
    return normalize_pairs(model, found["pairs"], found["embeddings"])


def _sessions(value: object) -> Iterator[SparkSession]:
    """Yield the sessions of the Spark DataFrames among some settings."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _sessions(item)
    elif hasattr(type(value), "sparkSession"):
        yield value.sparkSession  # type: ignore[attr-defined]


def _session(spark: SparkSession | None, settings: object, local: Mapping[str, Any]) -> SparkSource:
    return lambda: spark or next(_sessions(settings), None) or get_spark(local)
