"""Turn a table's rows into what is compared: templates for samples, and transactions for tries."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark import omissions
from fairnorm_spark.errors import EXAMPLES, counted, examples
from fairnorm_spark.labels import SIDES
from fairnorm_spark.pairs.packing import FAILED_EMBEDDING, PLACEHOLDER_SUBJECTS
from fairnorm_spark.pipeline.reading.checks import with_listed_scores
from fairnorm_spark.pipeline.reading.inputs import Inputs, Population, attribute_names
from fairnorm_spark.pipeline.reading.left_out import count_by_group
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.protocols import templates
from fairnorm_spark.protocols.transactions import merge_tries
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import INVALID_HINT, Table


def pooled(job: CaseRun, population: Population) -> Population:
    """Merge the embeddings that share a value of `pool_by` into one template each, if that setting is given.

    Samples that failed to acquire are skipped with a notice, or raise `InputError` under `on_invalid: error`.
    """
    samples, pool_by = population.embeddings, job.case.system.pool_by
    if not samples or not pool_by:
        return population

    def pool() -> tuple[Table, dict[str | None, int]]:
        templates.check_templates(samples, pool_by, attribute_names(job))
        table, failures = templates.pool(
            job.cluster, samples.with_frame(_without_placeholders(samples.frame), "real")
        )
        if job.config.on_invalid != "error":
            # A template with nothing left is itself a failure to acquire, and is counted as one later.
            return table, count_by_group(job, failures.where(F.exists("embedding", lambda x: x != 0)), [""])
        if first := failures.select("failed").distinct().orderBy("failed").take(EXAMPLES + 1):
            raise samples.error(
                f"{counted(failures.count(), 'sample')} with {FAILED_EMBEDDING}: "
                f"{examples(row.failed for row in first)}.\n{INVALID_HINT}"
            )
        return table, {}

    with job.journal.step(f"pooling {samples.key.replace('_', ' ')}"):
        table, failed = job.run.once(pool, samples.identity)
    job.leave_out(samples, omissions.FAILURE_IN_TEMPLATE, "sample", failed)
    return replace(population, embeddings=replace(table, key=samples.key, name=samples.name))


def _without_placeholders(samples: DataFrame) -> DataFrame:
    """Set to null each embedding that many subjects share, as a matcher's placeholder for no face would be.

    It then counts as a failure to acquire, where pooling would have hidden it in a template.
    """
    vector = F.xxhash64("embedding").alias("vector")
    subjects = samples.groupBy(vector).agg(F.count_distinct("subject_id").alias("subjects"))
    shared = [row.vector for row in subjects.where(F.col("subjects") >= PLACEHOLDER_SUBJECTS).collect()]
    if not shared:
        return samples
    return samples.withColumn("embedding", F.when(~F.xxhash64("embedding").isin(shared), F.col("embedding")))


def without_attacks(job: CaseRun, inputs: Inputs) -> Inputs:
    """Leave out the scores of presentation attacks, which are neither genuine nor impostor pairs."""

    def bona_fide(population: Population) -> Population:
        if not (population.scores and population.scores.has("attack")):
            return population
        is_attack = F.coalesce(F.col("attack") != "", F.lit(False))
        scores = _without_rows(job, with_listed_scores(population), is_attack, omissions.ATTACK)
        return replace(population, scores=scores.without("attack"), pairs=None)

    return replace(inputs, test=bona_fide(inputs.test), cohort=bona_fide(inputs.cohort))


def as_transactions(job: CaseRun, population: Population) -> Population:
    """Under `transaction_by`, merge each transaction's rows into one comparison with their best score."""
    column = job.case.system.transaction_by
    if not (column and population.scores and population.scores.has("transaction_id")):
        return population
    with job.journal.step("merging the transactions"):
        scores = with_listed_scores(population)
        scores = _without_rows(job, scores, scores.meets_itself(), omissions.SELF_PAIR)
        merged = merge_tries(job.cluster, scores, job.case.sign, column, search=scores.of_searches)
    return replace(population, scores=merged, pairs=None)


def _without_rows(job: CaseRun, scores: Table, unwanted: Column, reason: omissions.Reason) -> Table:
    """Drop the `unwanted` rows of scores, with a notice by group. Raise `InputError` if no row remains."""
    gone = count_by_group(job, scores.frame.where(unwanted), scores.prefixes(SIDES))
    if not any(gone.values()):
        return scores
    job.leave_out(scores, reason, "pair", gone)
    remaining = saved(job.cluster, scores.with_frame(scores.frame.where(~unwanted), f"without {reason.code}"))
    if not remaining.count():
        raise scores.error(f"every row is left out: {reason.words}.")
    return remaining
