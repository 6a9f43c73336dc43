"""`fairnorm apply`: add a model's normalized score to each row of a table of scores, or of pairs."""

import math
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import Config, TableRef
from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.labels import PAIR_IDS, SIDES, label_columns
from fairnorm_spark.methods.model import Model
from fairnorm_spark.notices import Notice
from fairnorm_spark.pipeline.deployed import ModelWarning, as_fitted
from fairnorm_spark.pipeline.reading.checks import require_known_ids
from fairnorm_spark.pipeline.reading.inputs import Population, reader_for
from fairnorm_spark.pipeline.reading.preparing import pooled
from fairnorm_spark.pipeline.run import CaseRun, Run, SparkSource, writing_a_table
from fairnorm_spark.spark.applying import group_name, is_usable, normalized_score, with_samples
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.columns import Attribute, Columns
from fairnorm_spark.spark.parquet import naming_bad_input
from fairnorm_spark.spark.reading import as_saved, require_unique_ids
from fairnorm_spark.spark.tables import INVALID_HINT, Table

OUTPUT = "normalized_score"
OF_TRANSACTION = "transaction_score"  # the highest of those among a transaction's rows
_BROADCAST_VALUES = 1 << 25  # embeddings with no more values than this in all are sent to every executor


@dataclass(frozen=True, kw_only=True)
class RowsNotNormalized(Notice):
    """A notice that some pairs get a null normalized score, as they failed to acquire or have no label."""

    code = "rows_not_normalized"
    blocks_pass = False
    rows: int
    cause: str

    def wording(self) -> str:
        return f"{counted(self.rows, 'pair')} with {self.cause}; their {OUTPUT} is null"


def run_apply(config: Config, model: Model, spark: SparkSource) -> None:
    """Add the model's normalized score to the config's scores or pairs, and write them as Parquet to `out`.

    The folder is written whole or not at all.
    """
    with writing_a_table(config, spark) as (run, write):
        job = CaseRun(run, cases(config)[0])
        rows = _applied(job, model)
        with job.journal.step("writing the scores"):
            write(rows)


def apply_lazily(config: Config, model: Model, spark: SparkSource) -> DataFrame:
    """Return the config's scores or pairs as a lazy DataFrame, with the model's `normalized_score` added."""
    with naming_bad_input(None):
        return _applied(CaseRun(Run(config, Cluster(spark(), scratch=None)), cases(config)[0]), model)


def _applied(job: CaseRun, model: Model) -> DataFrame:
    """Return the user's table of scores or pairs, with the model's `normalized_score` added to each row.

    Pairs that are scored from embeddings also get the raw `score`, and their samples' subjects and labels.
    Under `transaction_by`, rows get their transaction's best score too, unless they are a stream.
    """
    for text in model.warnings:
        job.notice(ModelWarning(warning=text))
    job = replace(job, case=as_fitted(job, model))
    system, pairs = job.case.system, job.case.protocol.pairs
    every_column = replace(reader_for(job, test_set=True), used_columns=None)
    with job.journal.step("checking the tables"):
        if system.scores:
            given = every_column.open("scores", system.scores, "scores")
            rows, added = _of_scores(job, model, given), dict[str, Column]()
        else:
            assert isinstance(pairs, TableRef)
            given = every_column.open("pairs", pairs, "pairs")
            rows, added = _of_embeddings(job, model, given)
    # The user's own columns stay as they are, unless they hold what is computed here.
    computed = {} if system.scores else {"score": F.col("score")}
    rows, computed[OUTPUT] = rows.withColumn(OUTPUT, normalized_score(model)), F.col(OUTPUT)
    if system.transaction_by and not rows.isStreaming:  # a stream never shows that a transaction is over
        transaction = given.identifier(system.transaction_by).column()
        best = F.max(OUTPUT).over(Window.partitionBy(transaction))
        computed[OF_TRANSACTION] = F.when(transaction.isNotNull(), best)
    added = {name: column for name, column in added.items() if name not in given.names}
    kept = [F.col(f"c{place}").alias(name) for place, name in enumerate(given.names) if name not in computed]
    return rows.select(*kept, *(column.alias(name) for name, column in (added | computed).items()))


def _of_scores(job: CaseRun, model: Model, given: Columns) -> DataFrame:
    """Read the user's table of scores, and add the `score` and group columns that the model takes.

    Unless it is a stream, it is checked for unknown groups, scores out of range and failures to acquire.
    """
    score, precision = given.score()
    invalid = [as_saved(value, precision) for value in job.case.system.invalid_scores or ()]
    labels = [
        Attribute(name, model.bands.get(name, ()))
        .read(given.side_label(model.role, name), given.table)
        .column()
        for name in (model.group_by if model.needs_group else ())
    ]
    has_failed = score.column().isin(math.nan, math.inf, -math.inf, *invalid)  # in Spark, NaN equals NaN
    rows = given.opened.read(range(len(given.names))).withColumns(
        {"score": F.when(~has_failed, score.column()), f"{model.role}_group": group_name(model, labels)}
    )
    if not rows.isStreaming:
        by_group = rows.groupBy(f"{model.role}_group")
        counts = by_group.agg(F.count("*"), F.count("score"), F.min("score"), F.max("score")).collect()
        for name, _, scored, *extremes in counts:
            if name is not None and scored:
                model.normalize(extremes, name)  # finds an unknown group, or a score out of range
        failure = "a null or non-finite score" + (", or one of invalid_scores" if invalid else "")
        failed = sum(row[1] - row[2] for row in counts)
        _note_nulls(job, given, failure, failed, unlabelled=sum(row[1] for row in counts if row[0] is None))
    return rows


def _of_embeddings(job: CaseRun, model: Model, given: Columns) -> tuple[DataFrame, dict[str, Column]]:
    """Join the user's list of pairs to both samples' embeddings and groups, and check the ids and lengths.

    Return the joined rows, and by name the further columns for the output: each side's labels and, if subject
    ids are known, those ids and `genuine`.
    """
    system, protocol = job.case.system, job.case.protocol
    assert system.embeddings
    reader = reader_for(job, test_set=True)
    table = reader.embeddings("embeddings", system.embeddings, system, needs_subjects=bool(system.pool_by))
    table = pooled(job, Population(embeddings=table)).main
    require_unique_ids(table.frame.withColumnRenamed("sample_id", "id"), table.name)
    samples = F.broadcast(table.frame) if _check_lengths(model, table) <= _BROADCAST_VALUES else table.frame

    given.require(*PAIR_IDS)
    ids = {name: given.identifier(name).column() for name in PAIR_IDS}
    pairs = given.opened.read(range(len(given.names))).withColumns(ids)
    rows = with_samples(model, pairs, samples, len(protocol.group_by))
    if not rows.isStreaming:
        require_known_ids(Table.of("pairs", given.table, "", pairs), table)
        _check_pairs(job, model, given, rows)

    added = {}
    if table.has("subject_id"):
        added = {f"{side}_subject_id": F.col(f"{side}_subject_id") for side in SIDES}
    for name, label in zip(protocol.group_by, label_columns(len(protocol.group_by)), strict=True):
        added |= {f"{side}_{name}": F.col(f"{side}_{label}") for side in SIDES}
    if table.has("subject_id"):
        added["genuine"] = F.col("gallery_subject_id") == F.col("probe_subject_id")
    return rows, added


def _check_lengths(model: Model, table: Table) -> int:
    """Raise `InputError` unless every usable embedding has the length that the model takes.

    Return how many values those embeddings hold in all: their number times their length.
    """
    usable = table.frame.where(is_usable(F.col("embedding")))
    counts = {row[0]: row[1] for row in usable.groupBy(F.size("embedding")).count().collect()}
    if len(counts) > 1:
        raise table.error(f"embeddings have mixed lengths: {sorted(counts)}.")
    for length in counts.keys() - {model.embedding_length}:
        raise InputError(f"The model takes embeddings of {model.embedding_length} values, not {length}.")
    return sum(length * samples for length, samples in counts.items())


def _check_pairs(job: CaseRun, model: Model, given: Columns, rows: DataFrame) -> None:
    """Raise `InputError` if a pair has a group that the model lacks, and report pairs it cannot normalize.

    Those have a failed embedding or no label. They get a notice, but under `on_invalid: error` a failed
    embedding raises `InputError` too.
    """
    sides = {profile.role for profile in model.profiles} or {model.role}
    has_failed = F.col("gallery_embedding").isNull() | F.col("probe_embedding").isNull()
    counts = rows.groupBy(has_failed, *(f"{side}_group" for side in sorted(sides))).count().collect()
    for name in {name for row in counts for name in row[1:-1] if name and not row[0]}:
        model.require_group(name)
    _note_nulls(
        job,
        given,
        "a null, non-finite or all-zero embedding",
        failed=sum(row["count"] for row in counts if row[0]),
        unlabelled=sum(row["count"] for row in counts if None in row[1:-1]),
    )


def _note_nulls(job: CaseRun, given: Columns, failure: str, failed: int, unlabelled: int) -> None:
    """Give notice of how many pairs get no normalized score, as they `failed` to acquire or are `unlabelled`.

    Under `on_invalid: error`, any failed pair raises `InputError` instead. `failure` words the cause.
    """
    if failed and job.config.on_invalid == "error":
        raise InputError(f"{given.table}: {counted(failed, 'pair')} with {failure}. {INVALID_HINT}")
    for cause, rows in ((failure, failed), ("no label", unlabelled)):
        if rows:
            job.notice(RowsNotNormalized(table=given.table, rows=rows, cause=cause))
