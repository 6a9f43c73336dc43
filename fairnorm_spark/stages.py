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

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import InputError, examples, suggestion
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.dataset import Comparisons, score_frame
from fairnorm_spark.pipeline.failures import count_failures
from fairnorm_spark.pipeline.fitting import baseline
from fairnorm_spark.pipeline.loading import load, pack_embeddings
from fairnorm_spark.pipeline.measuring import measure_pairs
from fairnorm_spark.pipeline.reading.checks import require_known_ids
from fairnorm_spark.pipeline.run import CaseRun, Run
from fairnorm_spark.results.storing import as_stored
from fairnorm_spark.results.tables.cautions import cautions
from fairnorm_spark.results.tables.failures import with_failures
from fairnorm_spark.results.tables.harm import with_measured_harm
from fairnorm_spark.results.tables.rates import rate_tables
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
    "scores": (
        "columns on_invalid invalid_scores score_cutoff transaction_by score_type samples threshold ddof "
        "alpha epsilon"
    ),
}


@dataclass(frozen=True)
class Evaluation:
    """What `stages.evaluate` returns: the error rates overall (`summary`) and by group, and any warnings.

    `summary` and `groups` are the tables of an audit, without intervals.
    """

    summary: pd.DataFrame
    groups: pd.DataFrame
    warnings: list[str]


def score(
    embeddings: DataFrame, pairs: DataFrame | None = None, *, group_by: _Names = None, **settings: Any
) -> DataFrame:
    """Join pairs to their embeddings, and score them.

    Parameters
    ----------
    embeddings : pyspark.sql.DataFrame
        `sample_id`, `subject_id`, `embedding` and the columns of `group_by`.
    pairs : pyspark.sql.DataFrame, optional
        `gallery_id` and `probe_id`. By default, all pairs within each group are compared.
    group_by : str or list of str, optional
        The demographic columns.
    **settings
        `columns`, `on_invalid`, `similarity` and `cross_group`, as for `audit`.

    Returns
    -------
    pyspark.sql.DataFrame
        A lazy table with each pair's ids, labels, `genuine` and `score`.

    Examples
    --------
    >>> stages.score(embeddings, group_by="group").columns[-2:]
    ['genuine', 'score']
    """
    with _checked(settings, group_by, embeddings=embeddings, pairs=pairs) as (job, test):
        table, listed, protocol = test.tables.embeddings, test.tables.pairs, job.case.protocol
        assert table
        checked = pack_embeddings(job, test, only_check=True)
        assert checked.blocks and checked.samples_read
        if listed:
            require_known_ids(listed, table)
    samples = with_groups(table.frame, test.grouping, "").where(F.col("group").isNotNull())
    joined = join_pairs(samples, listed.frame if listed else None, cross_group=protocol.cross_group)
    scores = score_joined(
        joined, job.case.system.similarity, checked.blocks.length, checked.samples_read.placeholders
    )
    scores = selected(scores, public_columns(scores, test.grouping, protocol.group_by, job.case.sign))
    rejected = F.col("genuine") & F.lit(job.config.on_invalid == "reject")
    return scores.where(F.col("score").isNotNull() | rejected)


def cohort_statistics(
    scores: DataFrame, *, group_by: _Names = None, column: str = "score", **settings: Any
) -> DataFrame:
    """Describe the genuine and the impostor scores of each group.

    Parameters
    ----------
    scores : pyspark.sql.DataFrame
        A table of scores, such as `score` returns.
    group_by : str or list of str, optional
        The demographic attributes.
    column : str, default "score"
        The column that holds the scores, such as `normalized_score`.
    **settings
        Those of `audit` that say how to read scores, such as `columns`, `on_invalid` and `score_type`.

    Returns
    -------
    pyspark.sql.DataFrame
        A lazy table of `count`, `mean`, `std`, `min` and `max`, for each `group` and value of `genuine`.

    Examples
    --------
    >>> stages.cohort_statistics(scores, group_by="group").count()  # two groups, two classes
    4
    """
    with _checked(settings, group_by, column, scores=scores) as (job, test):
        load(job, test)  # for its checks
    assert test.tables.scores
    as_given = {
        "genuine": test.tables.scores.is_genuine(),
        "score": F.lit(0.0) + job.case.sign * F.col("score"),
    }
    return group_statistics(score_frame(job, test).withColumns(as_given), test.groups, job.config.ddof)


def thresholds(
    scores: DataFrame, *, fmr: _Rates = None, column: str = "score", **settings: Any
) -> pd.DataFrame:
    """Find the exact threshold for each target false match rate.

    Parameters
    ----------
    scores : pyspark.sql.DataFrame
        A table of scores, such as `score` returns.
    fmr : float or list of float, default 1e-3
        The target false match rates.
    column : str, default "score"
        The column that holds the scores, such as `normalized_score`.
    **settings
        Those of `audit` that say how to read scores, such as `columns`, `on_invalid` and `score_type`.

    Returns
    -------
    pandas.DataFrame
        A row for each `target_fmr`, with its `threshold`, `impostors` and `false_matches`.

    Examples
    --------
    >>> found = stages.thresholds(scores, fmr=0.1)
    >>> bool(found["false_matches"][0] <= 0.1 * found["impostors"][0])
    True
    """
    summary = evaluate(scores, fmr=fmr, column=column, **settings).summary
    return summary[["target_fmr", "threshold", "impostors", "false_matches"]]


def evaluate(
    scores: DataFrame, *, group_by: _Names = None, fmr: _Rates = None, column: str = "score", **settings: Any
) -> Evaluation:
    """Find the thresholds, count each group's errors there, and compute TMR and WERM.

    Parameters
    ----------
    scores : pyspark.sql.DataFrame
        A table of scores, such as `score` returns.
    group_by : str or list of str, optional
        The demographic attributes.
    fmr : float or list of float, default 1e-3
        The target false match rates.
    column : str, default "score"
        The column that holds the scores, such as `normalized_score`.
    **settings
        Those of `audit` that say how to read scores, such as `columns`, `on_invalid` and `score_type`.

    Returns
    -------
    Evaluation
        The tables `summary` and `groups` of an audit, without intervals, and the warnings.

    Examples
    --------
    >>> list(stages.evaluate(scores, group_by="group", fmr=0.1).groups["group"])
    ['a', 'b']
    """
    with _checked(settings, group_by, column, fmr, scores=scores) as (job, test):
        test = load(job, test)
        errors = measure_pairs(job, test, {BASELINE: baseline(job.case, len(test.groups))}).errors
        tables = with_failures(rate_tables(job.case, errors), count_failures(job, test), intervals=False)
    tables = with_measured_harm(job.case, errors, tables, allowed_loss=job.config.recommend_tmr_loss)
    tables = as_stored(tables, job.case.system_name, job.case.protocol_name)
    tables = {name: rows.assign(method=column) for name, rows in tables.items()}
    for notice in cautions(job.case, tables, errors):
        job.notice(notice)
    return Evaluation(tables["summary"], tables["groups"], [notice.text() for notice in job.notes.notices])


@contextmanager
def _checked(
    settings: dict[str, Any], group_by: _Names, column: str = "score", fmr: _Rates = None, **tables: Any
) -> Iterator[tuple[CaseRun, Comparisons]]:
    """Check a stage's settings and tables as an audit would, and yield the case's run and its test set."""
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
        dataset, notes = check_case(job)
        job.take_over(notes)
        yield job, dataset.test
