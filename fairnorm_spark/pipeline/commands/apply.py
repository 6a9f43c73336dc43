"""`fairnorm apply`: write a model's normalized scores for a table of scores, or for pairs of embeddings."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.methods.model import Model
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.dataset import load, score_frame
from fairnorm_spark.pipeline.deployed import as_normalizer
from fairnorm_spark.pipeline.run import CaseRun, SparkSource, writing_a_table
from fairnorm_spark.spark.columns import Attribute
from fairnorm_spark.spark.normalizing import (
    OUTPUT,
    check_takes_scores,
    group_name,
    normalize_scores,
    normalized,
    usable_score,
)
from fairnorm_spark.spark.reading import Reader
from fairnorm_spark.spark.scoring import public_columns
from fairnorm_spark.spark.tables import INVALID_HINT, selected


def run_apply(config: Config, model: Model, spark: SparkSource) -> None:
    """Write the table to `config.out`, a Parquet folder, whole or not at all."""
    (case,) = cases(config)
    if case.system.scores:
        check_takes_scores(model)
    elif model.similarity is None:
        raise InputError("The model was fitted on scores, so it takes scores and not embeddings.")
    with writing_a_table(config, spark) as (run, write):
        job = CaseRun(run, case)
        for text in model.warnings:
            job.journal.warn(f"when the model was fitted, {text}")
        frame = _checked_scores(job, model) if case.system.scores else _scored_pairs(job, model)
        with job.journal.stage("writing the scores"):
            write(frame)


def _checked_scores(job: CaseRun, model: Model) -> DataFrame:
    """Normalize a table of scores. Whatever would fail in the UDF is found first, and said plainly."""
    system, journal = job.case.system, job.journal
    assert system.scores
    reader = Reader(
        job.cluster, "", job.config.columns, {name: Attribute(name) for name in model.group_by}, journal.warn
    )
    found = reader.open("scores", system.scores, "scores")
    score, group = usable_score(found, system.invalid_scores), group_name(model, found, model._role)
    with journal.stage("checking the table"):
        by_group = found.opened.read(range(len(found.names))).groupBy(group.column())
        counts = by_group.agg(F.count("*"), F.count(score), F.min(score), F.max(score)).collect()
    for name, _, scored, *extremes in counts:
        if name is not None and scored:
            model.normalize(extremes, name)
    if failed := sum(row[1] - row[2] for row in counts):
        problem = f"{found.table}: {counted(failed, 'pair')} with a null or non-finite score"
        problem += ", or one of invalid_scores" * bool(system.invalid_scores)
        if job.config.on_invalid == "error":
            raise InputError(f"{problem}. {INVALID_HINT}")
        journal.warn(f"{problem}; their {OUTPUT} is null")
    if unlabelled := sum(row[1] for row in counts if row[0] is None):
        journal.warn(f"{found.table}: {counted(unlabelled, 'pair')} with no label; their {OUTPUT} is null")
    return normalize_scores(model, found, system.invalid_scores)


def _scored_pairs(job: CaseRun, model: Model) -> DataFrame:
    test, normalizer = as_normalizer(job, load(job, check_case(job).test), model)
    frame = score_frame(job, test)
    columns = public_columns(
        frame, test.grouping, job.case.protocol.group_by, job.case.sign, job.case.protocol.group_side
    )
    return selected(frame, columns | {OUTPUT: normalized([normalizer], test.profiles)["n0"]})
