"""`fairnorm apply`: write a model's normalized scores for a table of scores, or for pairs of embeddings."""

from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.methods.model import Model
from fairnorm_spark.methods.normalizer import GroupNormalizer, Normalizer, SampleNormalizer
from fairnorm_spark.pipeline.case import check_case
from fairnorm_spark.pipeline.dataset import load, score_frame
from fairnorm_spark.pipeline.references import ByGroup, SavedReference, profile_embeddings
from fairnorm_spark.pipeline.run import CaseRun, SparkSource, writing_a_table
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
from fairnorm_spark.storage.arrow_files import save


def run_apply(config: Config, model: Model, spark: SparkSource) -> None:
    """Write the table to `config.out`, a Parquet folder, whole or not at all."""
    (case,) = cases(config)
    if case.system.scores:
        check_takes_scores(model)
    elif model.similarity is None:
        raise InputError("The model was fitted on scores, so it takes scores and not embeddings.")
    with writing_a_table(config, spark) as (run, write):
        job = CaseRun(run, case)
        frame = _checked_scores(job, model) if case.system.scores else _scored_pairs(job, model)
        with job.journal.stage("writing the scores"):
            write(frame)


def _checked_scores(job: CaseRun, model: Model) -> DataFrame:
    """Normalize a table of scores. Whatever would fail in the UDF is found first, and said plainly."""
    system, journal = job.case.system, job.journal
    assert system.scores
    reader = Reader(
        job.cluster, "", job.config.columns, {name: name for name in model.group_by}, journal.warn
    )
    found = reader.open("scores", system.scores, "scores")
    score, group = usable_score(found, system.invalid_scores), group_name(model, found, "gallery")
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
    test = load(job, check_case(job).test)
    assert test.blocks
    if test.blocks.length != (model.embedding_length or test.blocks.length):
        raise InputError(
            f"The model takes embeddings of {model.embedding_length} values, not {test.blocks.length}."
        )
    normalizer: Normalizer
    if model.needs_embeddings:
        folder = job.cluster.folder("model")
        in_scratch = cache(lambda fetch: SavedReference(save(fetch(), folder)))
        references = {
            profile: ByGroup({name: in_scratch(model._for_group(by_group, name)) for name in test.groups})
            for profile, by_group in model._references.items()
        }
        test, _ = profile_embeddings(job, test, references, list(references))
        normalizer = SampleNormalizer(tuple(references))
    else:
        normalizer = GroupNormalizer([model._for_group(model._curves, name) for name in test.groups])
    frame = score_frame(job, test)
    columns = public_columns(frame, test.grouping, job.case.protocol.group_by, job.case.sign)
    return selected(frame, columns | {OUTPUT: normalized([normalizer], test.profiles)["n0"]})
