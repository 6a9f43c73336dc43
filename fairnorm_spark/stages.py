"""The audit step by step, on Spark DataFrames. No step needs a scratch folder.

    scores = stages.score(embeddings, pairs, group_by="gender")          # a join
    cohort = stages.score(cohort_embeddings, group_by="gender")
    stages.cohort_statistics(cohort, group_by="gender").show()           # a groupBy
    model = fit("M3", cohort_scores=cohort, group_by="gender")
    scores = apply(model, scores=scores)                                 # a pandas UDF
    stages.thresholds(scores, fmr=[1e-3], column="normalized_score")     # exact, and distributed
    stages.evaluate(scores, group_by="gender", fmr=[1e-3], column="normalized_score").summary

Each step checks its tables at once, as `audit` does, and raises `InputError` for bad input. Its `settings`
are those of `audit` that bear on it, such as `columns`, `on_invalid` and `score_type`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import cases, suggestion
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.dataset import Comparisons, load, pack_embeddings, score_frame
from fairnorm_spark.pipeline.fitting import Fitted, baseline
from fairnorm_spark.pipeline.inputs import require_known_ids
from fairnorm_spark.pipeline.measuring import measure_methods
from fairnorm_spark.pipeline.run import CaseRun, Run
from fairnorm_spark.results.measured import as_stored, rate_tables, warn_of_figures
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.cohort_scores import group_statistics
from fairnorm_spark.spark.parquet import naming_bad_input
from fairnorm_spark.spark.scoring import join_pairs, public_columns, score_joined
from fairnorm_spark.spark.tables import selected, with_groups

__all__ = ["Evaluation", "cohort_statistics", "evaluate", "score", "thresholds"]

_Names = str | Sequence[str] | None
_Rates = float | str | Sequence[float | str] | None
_SETTINGS = {
    "embeddings": "columns on_invalid similarity cross_group",
    "scores": "columns on_invalid invalid_scores score_type samples threshold ddof alpha epsilon",
}


@dataclass(frozen=True)
class Evaluation:
    """The tables `summary` and `groups` of an audit, without intervals, and its warnings."""

    summary: pd.DataFrame
    groups: pd.DataFrame
    warnings: list[str]


def score(
    embeddings: DataFrame, pairs: DataFrame | None = None, *, group_by: _Names = None, **settings: Any
) -> DataFrame:
    """Join pairs to their embeddings and score them, lazily. With no `pairs`, compare all in a group."""
    with _checked(settings, group_by, embeddings=embeddings, pairs=pairs) as (job, test):
        table, listed, protocol = test.tables.embeddings, test.tables.pairs, job.case.protocol
        assert table
        length = pack_embeddings(job, test, only_check=True).length
        if listed:
            require_known_ids(listed, table)
    samples = with_groups(table.frame, test.grouping, "").where(F.col("group").isNotNull())
    joined = join_pairs(samples, listed.frame if listed else None, cross_group=protocol.cross_group)
    scores = score_joined(joined, job.case.system.similarity, length)
    scores = selected(scores, public_columns(scores, test.grouping, protocol.group_by, job.case.sign))
    rejected = F.col("genuine") & F.lit(job.config.on_invalid == "reject")
    return scores.where(F.col("score").isNotNull() | rejected)


def cohort_statistics(
    scores: DataFrame, *, group_by: _Names = None, column: str = "score", **settings: Any
) -> DataFrame:
    """Return `count`, `mean`, `std`, `min` and `max` for each `group` and value of `genuine`, lazily."""
    with _checked(settings, group_by, column, scores=scores) as (job, test):
        load(job, test)  # for its checks
    assert test.tables.scores
    own = {"genuine": test.tables.scores.is_genuine(), "score": F.lit(0.0) + job.case.sign * F.col("score")}
    return group_statistics(score_frame(job, test).withColumns(own), test.groups, job.config.ddof)


def thresholds(
    scores: DataFrame, *, fmr: _Rates = None, column: str = "score", **settings: Any
) -> pd.DataFrame:
    """Find the exact `threshold` for each `target_fmr`, with its `impostors` and `false_matches`."""
    summary = evaluate(scores, fmr=fmr, column=column, **settings).summary
    return summary[["target_fmr", "threshold", "impostors", "false_matches"]]


def evaluate(
    scores: DataFrame, *, group_by: _Names = None, fmr: _Rates = None, column: str = "score", **settings: Any
) -> Evaluation:
    """Find the thresholds, count each group's errors there, and compute TMR and WERM."""
    with _checked(settings, group_by, column, fmr, scores=scores) as (job, test):
        raw = Fitted(baseline(job.case, len(test.groups)), None)
        measured = measure_methods(job, load(job, test), {"baseline": raw})
    tables = as_stored(job.case, rate_tables(job.case, measured))
    tables = {name: rows.assign(method=column) for name, rows in tables.items()}
    warn_of_figures(tables, measured, job.journal.warn)
    return Evaluation(tables["summary"], tables["groups"], job.journal.warnings)


@contextmanager
def _checked(
    settings: dict[str, Any], group_by: _Names, column: str = "score", fmr: _Rates = None, **tables: Any
) -> Iterator[tuple[CaseRun, Comparisons]]:
    """Check a stage's settings and the ids of its tables, as an audit would."""
    kind, first = next(iter(tables.items()))
    for name in settings.keys() - (allowed := _SETTINGS[kind].split()):
        hint = suggestion(name, allowed) or f" It takes {', '.join(allowed)}."
        raise InputError(f"This stage has no setting {name!r}.{hint}")
    others = [table for table in (tables.get("pairs"), settings.get("samples")) if table is not None]
    if not all(hasattr(type(table), "sparkSession") for table in (first, *others)):
        raise InputError("The stages take Spark DataFrames. For files and pandas frames, use `audit`.")
    if column != "score":
        if column not in first.columns:
            raise InputError(f"scores: there is no column {column!r}. It has {examples(first.columns, 12)}.")
        settings = settings | {"columns": {**settings.get("columns", {}), "score": column}}
    given = {**settings, **tables, "group_by": group_by, "fmr": fmr, "methods": []}
    config = resolve(None, {key: value for key, value in given.items() if value is not None})
    job = CaseRun(Run(config, Cluster(first.sparkSession, None)), cases(config)[0])
    with naming_bad_input(None):
        yield job, check_case(job).test
