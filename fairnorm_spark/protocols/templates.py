"""Pool the samples of each template into one. Their table has `template_id`, and perhaps `media_id`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.errors import EXAMPLES, InputError, examples
from fairnorm_spark.formats.numbers import as_lists
from fairnorm_spark.limits import MAX_SAMPLES_PER_SUBJECT
from fairnorm_spark.pairs.packing import checked_matrix
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.reading import saved
from fairnorm_spark.spark.sources import first_length
from fairnorm_spark.spark.tables import Table, folded
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.similarity import squared_norms

_NOT_SHARED = ("template_id", "media_id", "sample_id", "embedding")  # a template's samples agree on the rest
# `failed` lists the samples that failed to acquire. Bad input travels as a `fault`, or Spark would retry it.
_POOLED = "sample_id string, embedding array<double>, failed array<string>, fault string"


def check_templates(samples: Table, pool_by: str, attributes: Mapping[str, str]) -> None:
    """Raise `InputError` unless a template's samples have unique ids and share subject, role and labels.

    A template is a set of samples to pool into one embedding, named in the user's column `pool_by`. Every
    sample needs one, and none may be too large. `attributes` gives the user's name for each internal column.
    """
    if not samples.count():
        raise samples.error("it has no rows.")
    frame = samples.frame
    size = F.count("*")
    shared = {"subject_id": F.col("subject_id")} | ({"role": F.col("role")} if samples.has("role") else {})
    shared |= {column: folded(F.col(column).cast("string")) for column in attributes if samples.has(column)}
    frame = frame.select("template_id", "sample_id", *(value.alias(name) for name, value in shared.items()))

    def varies(column: str) -> Column:
        return (F.min(column) != F.max(column)) | F.count(column).between(1, size - 1)

    faults = [
        (F.col("template_id").isNull(), f"every sample needs a {pool_by}, unlike"),
        (F.count("sample_id") < size, "every sample needs a sample_id, unlike some of the templates"),
        *(
            (varies(name), f"a template's samples must have the same {attributes.get(name, name)}, unlike in")
            for name in shared
        ),
        (F.count_distinct("sample_id") < size, "a sample_id must be unique within its template, unlike in"),
        (size > MAX_SAMPLES_PER_SUBJECT, f"a template may have {MAX_SAMPLES_PER_SUBJECT:,} samples, unlike"),
    ]
    first_fault = F.coalesce(
        *(F.when(is_faulty, number) for number, (is_faulty, _) in enumerate(faults))
    ).alias("fault")
    # Samples with no template stand alone, so that the message can name them.
    shown_id = F.coalesce("template_id", "sample_id", F.lit("(empty)")).alias("id")
    faulty = (
        frame.withColumn("id", shown_id).groupBy("template_id", "id").agg(first_fault).dropna(subset="fault")
    )
    if rows := faulty.orderBy("fault", "id").take(EXAMPLES + 1):
        shown = examples(row.id for row in rows if row.fault == rows[0].fault)
        raise samples.error(f"under pool_by, {faults[rows[0].fault][1]} {shown}.")


def pool(cluster: Cluster, samples: Table) -> tuple[Table, DataFrame]:
    """Average the embeddings of the samples of each `template_id` into one, and return (templates, failures).

    The templates are a table of samples, saved to scratch, with the template's id as `sample_id`. The
    failures have a row for each sample that failed to acquire, with its id in `failed` and its template's
    columns.
    """
    frame = samples.frame
    shared = ", ".join(f"{name} {kind}" for name, kind in frame.dtypes if name not in _NOT_SHARED)
    ordered = frame.repartition("template_id").sortWithinPartitions("template_id", "sample_id")
    length, first_id = first_length(samples)
    rows = ordered.mapInArrow(partial(pool_batches, length, first_id), f"{shared}, {_POOLED}")
    pooled = saved(cluster, samples.with_frame(rows, "pooled"))
    if fault := pooled.frame.agg(F.min("fault")).collect()[0][0]:
        raise samples.error(fault)
    return pooled.without("failed", "fault"), pooled.frame.withColumn("failed", F.explode("failed"))


def pool_batches(length: int, first_id: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Pool each template's unit embeddings into one unit vector, with equal weight for each `media_id`.

    The rows must be sorted by template and sample. Samples that failed to acquire are skipped, and listed in
    `failed`. Bad input is not raised, but returned in `fault`. Every embedding must have this `length`, and
    the message names `first_id` as a sample that has it.
    """
    for rows in _whole_templates(batches):
        template = rows["template_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        starts = np.flatnonzero(np.diff(template, prepend=-1))
        ids = rows["sample_id"].combine_chunks()
        fault = None
        try:
            vectors, squares = checked_matrix(rows["embedding"].combine_chunks(), ids, length, first_id)
        except InputError as error:
            vectors = np.zeros((len(rows), 1))
            squares = np.zeros(len(rows))
            fault = str(error)
        failed = squares == 0
        sums = np.add.reduceat(_unit(vectors) / _media_sizes(rows, template, failed)[:, None], starts)
        columns = {name: rows[name].take(starts) for name in rows.column_names if name not in _NOT_SHARED}
        columns |= {
            "sample_id": rows["template_id"].take(starts),
            "embedding": as_lists(_unit(sums)),
            "failed": pa.ListArray.from_arrays(
                np.append(0, np.cumsum(np.bincount(template, failed))).astype(np.int32),
                ids.filter(pa.array(failed)),
            ),
            "fault": pa.repeat(pa.scalar(fault, pa.string()), len(starts)),
        }
        yield from pa.table(columns).to_batches()


def _whole_templates(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Regroup sorted batches into tables that each hold only whole templates."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        ids = batch["template_id"]
        last = pc.index(ids, ids[-1]).as_py()  # where the template starts that the next batch may continue
        if last or (held and held[0]["template_id"][0] != ids[0]):
            yield pa.Table.from_batches([*held, batch.slice(0, last)])
            held = []
        held.append(batch.slice(last))
    if held:
        yield pa.Table.from_batches(held)


def _media_sizes(rows: pa.Table, template: Ints, failed: Bools) -> Floats:
    """Count, for each sample, the usable samples that share its template and `media_id`, but at least 1.

    A sample with no `media_id` counts as a medium alone.
    """
    medium = np.arange(len(rows))
    if "media_id" in rows.column_names:
        codes = rows["media_id"].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        medium = np.where(codes < 0, medium, len(rows) * (template.astype(np.int64) + 1) + codes)
    medium = np.unique(medium, return_inverse=True)[1]
    return np.maximum(np.bincount(medium, ~failed), 1.0)[medium]


def _unit(vectors: Floats) -> Floats:
    """Scale rows to unit length, in float64. Zeros stay, and so mark a failure to acquire."""
    norms = np.sqrt(squared_norms(vectors))
    return vectors / np.where(norms > 0, norms, 1)[:, None]
