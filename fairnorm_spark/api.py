"""The three things that fairnorm does with Spark, as Python functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession

from fairnorm_spark.config.commands import apply_config, fit_config
from fairnorm_spark.config.loading import resolve
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.model_files import load_model
from fairnorm_spark.pipeline.commands.apply import apply_lazily, run_apply
from fairnorm_spark.pipeline.commands.audit import run_audit
from fairnorm_spark.pipeline.commands.fit import run_fit
from fairnorm_spark.pipeline.folders import keep_out_of
from fairnorm_spark.pipeline.run import SparkSource
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.spark.parquet import read_parquet
from fairnorm_spark.spark.session import get_spark
from fairnorm_spark.storage.files import Location

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from fairnorm_spark.config.keywords import AuditSettings


def audit(
    config: str | Path | Mapping[str, Any] | None = None,
    /,
    *,
    spark: SparkSession | None = None,
    **settings: Unpack[AuditSettings],
) -> AuditResult:
    """Measure each demographic group's error rates, before and after each normalization.

    Give `embeddings` or `scores`, and `group_by`. A table is a Spark or pandas DataFrame, the path of a
    file or folder, or `table:catalog.schema.name`. The most used settings follow, and the manual's reference
    has them all.

    Parameters
    ----------
    config : str, Path or mapping, optional
        A YAML file of settings, or the same as a mapping. The keywords override it.
    spark : SparkSession, optional
        By default the session of the DataFrames, the active one, or a new local one.
    embeddings : table
        `sample_id`, `subject_id`, `embedding` and the demographic columns. All pairs within each group are
        compared, unless `pairs` lists them.
    scores : table
        `score`, and each side's subject id and labels: `gallery_subject_id`, `probe_gender` and so on.
    group_by : str or list of str
        The demographic attributes. Several form intersections.
    fmr : float or list of float, default 1e-3
        The target false match rates, for each of which the exact threshold is found.
    threshold : float, optional
        The threshold that is in use, in the system's own units.
    cohort_embeddings, cohort_scores : table, optional
        Other people, on whom the methods are fitted. `split=0.5` takes them from the test table.
    methods : str or list of str, optional
        The normalizations to try. By default, those of the paper's nine that the tables allow.
    recommend : bool, default False
        Choose a method by cross-validation inside the cohort.
    policy : mapping or path, optional
        Limits such as `{"max_group_fmr": 0.002}`, which give the result a `verdict`.
    out : str or Path, optional
        The folder for the report, the tables and the models. With none, the audit leaves no file behind.
        While it runs, it works in a temporary folder that only its owner can read.

    Returns
    -------
    AuditResult
        The tables `summary` and `groups`, the warnings and the verdict. A notebook shows it as a report.

    Raises
    ------
    InputError
        If a setting or a table is wrong. The message names the cause.

    Examples
    --------
    >>> result = fairnorm.audit(embeddings=embeddings, group_by="group", fmr=0.1)
    >>> list(result.groups["group"])
    ['a', 'b']
    >>> bool(result.summary["fmr"][0] <= 0.1)
    True
    """
    resolved = resolve(config, settings)
    return run_audit(resolved, _session(spark, [config, settings], resolved.spark))


def fit(method: str, *, spark: SparkSession | None = None, **settings: Unpack[AuditSettings]) -> Model:
    """Fit one normalization method on a cohort, for a service to use.

    Parameters
    ----------
    method : str
        Its name, such as `M3` or `fair-csls`.
    spark : SparkSession, optional
        As for `audit`.
    cohort_embeddings, cohort_scores : table
        The people to fit it on. Give one of the two.
    group_by : str or list of str
        The demographic attributes.
    fmr : float or list of float, default 1e-3
        The false match rates for which the model gets thresholds.
    out : str or Path, optional
        A folder to save the model in.

    Returns
    -------
    Model
        The fitted method, which needs no Spark.

    Examples
    --------
    >>> model = fairnorm.fit("M3", cohort_scores=scores, group_by="group", fmr=0.1)
    >>> model.groups
    ('a', 'b')
    """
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
    """Add a model's `normalized_score` to every row of a table of scores, or of pairs.

    A pair that failed to acquire, or that lacks a label which the model needs, gets null. A group or an id
    that is not known raises `InputError` at once or, in a stream, fails the query.

    Parameters
    ----------
    model : Model, str or Path
        A model, or its folder.
    scores : table, optional
        `score`, and the labels that the model needs, such as `gallery_gender`.
    embeddings, pairs : table, optional
        In place of `scores`: the samples, and the `gallery_id` and `probe_id` of each pair.
    out : str or Path, optional
        A Parquet folder to write the result to. With none, the result is lazy, and so the tables must be
        Spark DataFrames, of which `scores` or `pairs` may be a stream.
    spark : SparkSession, optional
        As for `audit`.
    **settings
        `columns`, `invalid_scores`, `pool_by` and `overwrite`, as for `audit`. `on_invalid="error"` stops
        a batch at a failure to acquire.

    Returns
    -------
    pyspark.sql.DataFrame
        Your rows and columns, and `normalized_score`. Pairs also get their samples' subject ids and labels,
        `genuine` and `score`.

    Examples
    --------
    >>> model = fairnorm.fit("M3", cohort_scores=scores, group_by="group", fmr=0.1)
    >>> fairnorm.apply(model, scores=scores).columns[-2:]
    ['score', 'normalized_score']
    """
    paths = [] if isinstance(model, Model) else [str(model)]
    model = model if isinstance(model, Model) else load_model(model)
    tables = {"scores": scores, "embeddings": embeddings, "pairs": pairs}
    given = {name: table for name, table in tables.items() if table is not None}
    if set(given) not in ({"scores"}, {"embeddings", "pairs"}):
        raise InputError("Give either scores, or embeddings and pairs.")
    config, session = apply_config(model, given | settings | {"out": out}), _session(spark, given, {})
    if config.out is None:
        if len(list(_sessions(given))) < len(given):
            raise InputError("With no `out` the result is lazy, so its tables must be Spark DataFrames.")
        return apply_lazily(config, model, session)
    keep_out_of(config, *paths)
    run_apply(config, model, session)
    return read_parquet(session(), Location.of(config.out))


def _sessions(value: object) -> Iterator[SparkSession]:
    """Yield the session of each Spark DataFrame in `value`, searching nested mappings and lists."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _sessions(item)
    elif hasattr(type(value), "sparkSession"):
        yield value.sparkSession  # type: ignore[attr-defined]


def _session(spark: SparkSession | None, settings: object, local: Mapping[str, Any]) -> SparkSource:
    """Return a function that gives `spark`, or else the session of a DataFrame in `settings`.

    With neither, it calls `get_spark` with the Spark settings `local`.
    """
    return lambda: spark or next(_sessions(settings), None) or get_spark(local)
