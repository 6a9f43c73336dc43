"""Searches that name no candidate: they returned nothing, or failed to acquire. They count all the same."""

from __future__ import annotations

from dataclasses import replace

from pyspark.sql import functions as F

from fairnorm_spark.errors import counted
from fairnorm_spark.labels import label_columns
from fairnorm_spark.pipeline.reading.checks import require_roles, require_roles_to_agree
from fairnorm_spark.pipeline.reading.inputs import Inputs
from fairnorm_spark.pipeline.run import CaseRun
from fairnorm_spark.pipeline.tasks.search.gallery import listed_samples
from fairnorm_spark.protocols.transactions import transaction_name
from fairnorm_spark.spark.candidate_lists import EMPTY_LIST, FAILED_SEARCH
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.tables import INVALID_HINT


def with_empty_searches_apart(job: CaseRun, inputs: Inputs) -> Inputs:
    """Return the inputs with the searches that named no candidate moved to `without_candidates`.

    These searches returned an empty list or failed to acquire. They are the score rows with no candidate and
    no usable score, and the probes that `samples` lists but the scores lack. Under `on_invalid: error`, a
    failure to acquire raises `InputError`. Inputs without a table of scores are returned unchanged.
    """
    scores = inputs.test.scores
    if not scores:
        return inputs
    if job.case.system.samples and not scores.stored:  # else each of many queries would join the two again
        scores = saved(job.cluster, scores)
        inputs = replace(inputs, test=replace(inputs.test, scores=scores))
    if inputs.samples and not inputs.samples.has("subject_id"):
        require_roles_to_agree(scores, inputs.samples)
        inputs = replace(inputs, samples=None)  # it cannot say who is enrolled
    labels = label_columns(len(job.case.protocol.group_by))
    probe = ["probe_id", "probe_subject_id", *(f"probe_{label}" for label in labels)]
    is_empty = F.col("score").isNull() | F.isnan("score")
    names_nobody = F.col("gallery_subject_id").isNull() & (is_empty | scores.usable_score().isNull())
    # Under a cut-off, an empty score is a comparison that was not accepted.
    void = F.when(is_empty & F.lit(scores.unreported is not None), EMPTY_LIST).otherwise(FAILED_SEARCH)
    column = job.case.system.transaction_by
    search_id = (transaction_name(column) if column else F.col("probe_id")).alias("probe_id")
    if scores.has("attack"):  # a later step leaves those rows out, and counts them
        names_nobody &= F.coalesce(F.col("attack") == "", F.lit(True))
    rows = scores.frame.where(names_nobody).select(
        search_id, *probe[1:], *(name for name in ["mated"] if scores.has(name)), void.alias("void")
    )
    counts = {row.void: row["count"] for row in rows.groupBy("void").count().collect()}
    if counts.get(FAILED_SEARCH) and job.config.on_invalid == "error":
        failed = counted(counts[FAILED_SEARCH], "row")
        raise scores.error(
            f"{failed} with no candidate and no score, as of a failure to acquire.\n{INVALID_HINT}"
        )
    if counts:
        compared = saved(job.cluster, scores.with_frame(scores.frame.where(~names_nobody), "with candidates"))
        inputs = replace(inputs, test=replace(inputs.test, scores=compared))
    if inputs.samples:
        require_roles(inputs.samples)
        listed = listed_samples(inputs, "probe").select("sample_id", "subject_id", *labels).toDF(*probe)
        unscored = listed.join(scores.frame.select("probe_id"), "probe_id", "left_anti")
        rows = rows.unionByName(unscored.withColumn("void", F.lit(EMPTY_LIST)), allowMissingColumns=True)
    if not (counts or inputs.samples) or rows.isEmpty():
        return inputs
    return replace(inputs, without_candidates=rows)
