"""`fairnorm apply`: a model's normalized scores, for tables in files and for DataFrames."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.engine.cluster import save
from fairnorm_spark.engine.score_frames import normalized, public_columns, selected
from fairnorm_spark.engine.tables import INVALID_HINT, SIDES, is_finite
from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.labels import SEPARATOR
from fairnorm_spark.methods.model import Fetch, Model
from fairnorm_spark.methods.normalizer import GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.pipeline.case import open_case
from fairnorm_spark.pipeline.references import ByGroup, Saved, profile_embeddings
from fairnorm_spark.pipeline.run import Journal, Run, SparkSource, writing_a_table
from fairnorm_spark.spark.tables import Columns, Reader, require_unique_ids

_OUTPUT = "normalized_score"


def _group(model: Model, found: Columns, prefix: str) -> Column:
    """The name of a row's group; null if it has no label, and empty if the model needs none."""
    if not model.needs_group:
        return F.lit("")
    labels = [F.trim(found.label(prefix + attribute)) for attribute in model.group_by]
    named = [F.when(label != "", label) for label in labels]
    return F.concat(*[part for label in named for part in (F.lit(SEPARATOR), label)][1:])


def _with_output(found: Columns, frame: DataFrame, added: Mapping[str, Column]) -> DataFrame:
    """The user's own columns, then the added ones, which replace any of the same names."""
    own = [F.col(f"c{index}").alias(name) for index, name in enumerate(found.names) if name not in added]
    return frame.select(*own, *(column.alias(name) for name, column in added.items()))


def _check_takes_scores(model: Model) -> None:
    if model.needs_embeddings:
        raise InputError(
            f"A {model.method} model normalizes each sample by its embedding. Give embeddings and pairs."
        )


def normalize_scores(model: Model, found: Columns) -> DataFrame:
    """Lazy, so it serves streams too. A row with no usable score or no label gets null."""
    _check_takes_scores(model)

    def normalize(scores: pd.Series, groups: pd.Series) -> pd.Series:
        usable = np.isfinite(scores.astype(float)) & groups.notna()
        outputs = model.normalize(scores[usable].to_numpy(float), groups[usable].tolist())
        return pd.Series(outputs, scores.index[usable], float).reindex(scores.index)

    udf = pandas_udf(normalize, "double")  # type: ignore[call-overload]
    return _with_output(found, found.frame, {_OUTPUT: udf(found.score(), _group(model, found, "gallery_"))})


def normalize_pairs(model: Model, pairs: Columns, embeddings: Columns) -> DataFrame:
    """Lazy: each pair is joined to its two vectors. That suits streams; files take the faster blocks."""
    samples = embeddings.select(
        {
            "id": embeddings.identifier("sample_id"),
            "group": _group(model, embeddings, ""),
            "vector": embeddings.embedding(),
        }
    )
    require_unique_ids(samples, embeddings.table)
    frame = pairs.frame
    for side in SIDES:
        of_side = samples.toDF(*(f"{side}_{name}" for name in samples.columns))
        frame = frame.join(of_side, pairs.identifier(f"{side}_id") == F.col(f"{side}_id"), "left")

    def normalize(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for rows in batches:
            yield _normalize_vectors(model, rows)

    udf = pandas_udf(normalize, "score double, normalized double")  # type: ignore[call-overload]
    asked = [pairs.identifier(f"{side}_id").alias(f"{side}_asked") for side in SIDES]
    frame = frame.withColumn(
        "both", udf(F.struct(*asked, *(f"{s}_{name}" for s in SIDES for name in samples.columns)))
    )
    return _with_output(pairs, frame, {"score": F.col("both.score"), _OUTPUT: F.col("both.normalized")})


def _normalize_vectors(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    usable = pd.Series(True, rows.index)
    for side in SIDES:
        if len(unknown := rows.loc[rows[f"{side}_id"].isna(), f"{side}_asked"]):
            raise InputError(f"pairs: the embeddings lack the ids {examples(unknown.unique())}.")
        sound = rows[f"{side}_vector"].map(
            lambda v: v is not None and bool(np.isfinite(v).all() and np.any(v))
        )
        usable &= sound.astype(bool) & rows[f"{side}_group"].notna()
    kept, result = rows[usable], pd.DataFrame(np.nan, rows.index, ["score", "normalized"])
    if len(kept):
        if len(lengths := {len(vector) for side in SIDES for vector in kept[f"{side}_vector"]}) > 1:
            raise InputError(f"embeddings have mixed lengths: {sorted(lengths)}.")
        vectors: dict[str, Any] = {side: np.stack(kept[f"{side}_vector"].tolist()) for side in SIDES}
        scores, groups = model.score(**vectors), [kept[f"{side}_group"].tolist() for side in SIDES]
        result.loc[usable, "score"] = scores
        result.loc[usable, "normalized"] = model.normalize(
            scores, groups[0], probe_group=groups[1], **vectors
        )
    return result


def run_apply(config: Config, model: Model, spark: SparkSource) -> None:
    """Write the table to `config.out`, a Parquet folder, whole or not at all."""
    (case,) = cases(config)
    if case.system.scores:
        _check_takes_scores(model)
    elif model.similarity is None:
        raise InputError("The model was fitted on scores, so it takes scores and not embeddings.")
    journal = Journal()
    with writing_a_table(config, spark) as (run, write):
        frame = (
            _checked_scores(run, model, journal) if case.system.scores else _scored_pairs(run, model, journal)
        )
        with journal.stage("writing the scores"):
            write(frame)


def _checked_scores(run: Run, model: Model, journal: Journal) -> DataFrame:
    """Whatever would fail in the UDF is found first, where it can be said plainly."""
    (case,) = cases(run.config)
    assert case.system.scores
    attributes = {attribute: attribute for attribute in model.group_by}
    found = Reader(run.cluster, "", run.config.columns, attributes, journal.warn).open(
        "scores", case.system.scores, "scores"
    )
    score = F.when(is_finite(found.score()), found.score())
    with journal.stage("checking the table"):
        by_group = found.frame.groupBy(_group(model, found, "gallery_"))
        census = by_group.agg(F.count("*"), F.count(score), F.min(score), F.max(score)).collect()
    for group, _, scored, *extremes in census:
        if group is not None and scored:
            model.normalize(extremes, group)
    if failed := sum(row[1] - row[2] for row in census):
        problem = f"{found.table}: {counted(failed, 'pair')} with a null or non-finite score"
        if run.config.on_invalid == "error":
            raise InputError(f"{problem}. {INVALID_HINT}")
        journal.warn(f"{problem}; their {_OUTPUT} is null")
    if unlabelled := sum(row[1] for row in census if row[0] is None):
        journal.warn(f"{found.table}: {counted(unlabelled, 'pair')} with no label; their {_OUTPUT} is null")
    return normalize_scores(model, found)


def _scored_pairs(run: Run, model: Model, journal: Journal) -> DataFrame:
    (case,) = cases(run.config)
    comparisons = open_case(run, case, journal)
    test, names = comparisons.test, comparisons.required
    if test.blocks.length != (model.embedding_length or test.blocks.length):
        raise InputError(
            f"The model takes embeddings of {model.embedding_length} values, not {test.blocks.length}."
        )
    normalizer: Normalizer
    if model.needs_embeddings:
        folder, saved = run.cluster.folder("model"), dict[Fetch, Saved]()

        def in_scratch(fetch: Fetch) -> Saved:
            if fetch not in saved:
                saved[fetch] = Saved(save(fetch(), folder / str(len(saved))))
            return saved[fetch]

        references = {
            profile: ByGroup({name: in_scratch(model._for_group(by_group, name)) for name in names})
            for profile, by_group in model._references.items()
        }
        profile_embeddings(comparisons, test, references, references)
        normalizer = SampleNormalizer(tuple(references))
    else:
        normalizer = GroupNormalizer([model._for_group(model._curves, name) for name in names])
    frame = test.frame()
    columns = public_columns(frame, comparisons.grouping, case.protocol.group_by, case.sign)
    return selected(frame, columns | {_OUTPUT: normalized([normalizer], test.profiles)["n0"]})
