"""Pairs of embeddings as rows with scores: by a join in Spark, or out of a packed table's chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fairnorm_spark.labels import SIDES
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.normalizer import NEVER
from fairnorm_spark.pairs.chunks import FAILED, PairChunk, Pairs, PairSource
from fairnorm_spark.pairs.grouping import Grouping
from fairnorm_spark.pairs.packing import embedding_matrix, vector_hashes
from fairnorm_spark.pairs.scores import profile_columns
from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.tables import look_up
from fairnorm_spark.spark.tasks import Batches
from fairnorm_spark.stats.arrays import Floats, slices
from fairnorm_spark.stats.similarity import Similarity, exact_scores

# A *score frame* has these columns, and a `score` that is higher for a more alike pair, or null if it failed.
_KINDS = {"id": "string", "subject_id": "string", "group": "int"}
_FIELDS = {f"{side}_{name}": kind for side in SIDES for name, kind in _KINDS.items()} | {"score": "double"}
_ROWS = 1 << 16


def meets(columns: Sequence[str]) -> Column:
    """Build the condition under which a self-join of samples keeps each pair once.

    If `columns` has `role`, a gallery sample must meet a probe. Otherwise the gallery's id must be the lower.
    """
    if "role" in columns:
        return (F.col("gallery_role") == "gallery") & (F.col("probe_role") == "probe")
    return F.col("gallery_id") < F.col("probe_id")


def join_pairs(samples: DataFrame, pairs: DataFrame | None, *, cross_group: bool) -> DataFrame:
    """Return a row for each pair, with its two samples' columns prefixed `gallery_` and `probe_`.

    Listed `pairs` of a sample with itself are dropped. With no list, each gallery sample meets each probe, or
    without roles each sample meets each other once, and only within a group unless `cross_group` is set.
    """
    samples = samples.withColumnRenamed("sample_id", "id")
    gallery, probe = (samples.toDF(*(f"{side}_{name}" for name in samples.columns)) for side in SIDES)
    if pairs is not None:
        pairs = pairs.where(F.col("gallery_id") != F.col("probe_id"))  # a sample is not compared with itself
        return pairs.join(gallery, "gallery_id", "inner").join(probe, "probe_id", "inner")
    meet = meets(samples.columns)
    if cross_group:
        return gallery.crossJoin(probe).where(meet)
    # Joined on the group alone, a group's pairs would all fall to one task.
    stripes = 16
    gallery = gallery.withColumn("stripe", F.pmod(F.xxhash64("gallery_id"), F.lit(stripes)))
    probe = probe.withColumn("probe_stripe", F.explode(F.sequence(F.lit(0), F.lit(stripes - 1))))
    together = (F.col("gallery_group") == F.col("probe_group")) & (F.col("stripe") == F.col("probe_stripe"))
    return gallery.join(probe, together & meet, "inner")


def score_joined(
    joined: DataFrame, similarity: Similarity, length: int, placeholders: Sequence[int] = ()
) -> DataFrame:
    """Score pairs that carry their two embeddings, and return their ids, groups and `score`.

    The score is null if an embedding is unusable, or its hash is among the `placeholders` for a failure to
    acquire.
    """

    def vectors(embeddings: pa.Array) -> tuple[Floats, Floats]:
        matrix, squares = embedding_matrix(embeddings, length)
        if placeholders:
            squares = np.where(np.isin(vector_hashes(matrix), placeholders), 0, squares)
        return matrix, squares

    def score(batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in filter(len, batches):
            gallery, gallery_squares = vectors(rows["gallery_embedding"])
            probe, probe_squares = vectors(rows["probe_embedding"])
            usable = np.flatnonzero((gallery_squares > 0) & (probe_squares > 0))
            scores = np.full(len(rows), FAILED)
            scores[usable] = exact_scores(
                similarity, gallery, usable, probe, usable, (gallery_squares, probe_squares)
            )
            yield pa.record_batch(
                [*rows.columns[:-2], pa.array(scores, mask=scores == FAILED)], list(_FIELDS)
            )

    rows = joined.select(*list(_FIELDS)[:-1], "gallery_embedding", "probe_embedding")
    return rows.mapInArrow(score, ", ".join(map(" ".join, _FIELDS.items())))


def score_chunks(
    cluster: Cluster,
    source: PairSource,
    profiles: Sequence[Profile] = (),
    floors: Floats | None = None,
    *,
    only_genuines: bool = False,
) -> DataFrame:
    """Expand a source's chunks into a lazy DataFrame with a row for each pair: ids, groups and exact score.

    Each of `profiles` adds a sample's centre and scale. With `floors`, a lowest score for each group, there
    are only the impostor pairs that reach it, and no genuine pairs. With `only_genuines`, there are no
    impostor pairs.
    """
    fields = _FIELDS | dict.fromkeys(profile_columns(profiles), "double")

    def rows_of(chunk: PairChunk, ids: Sequence[pa.Array], pairs: Pairs) -> pa.RecordBatch:
        samples = {"gallery": pairs.gallery, "probe": pairs.probe}
        columns = [column.take(samples[side]) for side in SIDES for column in ids]
        columns.append(pa.array(pairs.score, mask=pairs.score == FAILED))
        columns += [part for p in profiles for part in chunk.sides.profiles[p.key][:, samples[p.role]].copy()]
        return pa.record_batch(columns, list(fields))

    def produce(numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for chunk in map(source.chunk, numbers):
            group = chunk.sides.group
            ids = [*chunk.ids(), pa.array(group, pa.int32())]
            floor = np.full(len(group), -NEVER) if floors is None else floors[group]
            rescored = (Pairs(p.gallery, p.probe, chunk.exact(p)) for p in chunk.impostors(floor, floor))
            impostors = (pairs[pairs.score >= floor[pairs.gallery]] for pairs in rescored)
            for pairs in chain(
                () if only_genuines else impostors, chunk.genuines() if floors is None else ()
            ):
                yield from (rows_of(chunk, ids, pairs[part]) for part in slices(len(pairs), _ROWS))

    impostors, genuines = source.chunk_pairs()
    seconds_per_pair = 3e-6 if floors is None else source.seconds_per_pair()
    seconds = (genuines if only_genuines else impostors + genuines) * seconds_per_pair + 1e-3
    return cluster.frame(produce, seconds, ", ".join(map(" ".join, fields.items())))


def public_columns(
    frame: DataFrame, grouping: Grouping, attributes: Sequence[str], sign: float, group_side: str = "both"
) -> dict[str, Column]:
    """Return, by name, the columns of a score table as users see it: ids, labels, `genuine` and `score`.

    Group codes become labels, in columns such as `probe_gender`, and a label that the groups did not use is
    null. The score is multiplied by `sign`, back into the system's own units.
    """
    ids = (f"{side}_{name}" for name in ("id", "subject_id") for side in SIDES)
    columns = {name: F.col(name) for name in ids if name in frame.columns}
    for attribute, side in ((attribute, side) for attribute in attributes for side in SIDES):
        if attribute in grouping.attributes and group_side in ("both", side):
            labels = [group[grouping.attributes.index(attribute)] for group in grouping.labels]
            columns[f"{side}_{attribute}"] = look_up(labels, F.col(f"{side}_group"))
        else:
            columns.setdefault(f"{side}_{attribute}", F.lit(None).cast("string"))
    same = F.col("gallery_subject_id") == F.col("probe_subject_id")
    columns["genuine"] = same if "gallery_subject_id" in frame.columns else F.col("genuine")
    return columns | {"score": F.lit(0.0) + sign * F.col("score")}
