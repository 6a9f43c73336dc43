"""A table of scores, checked and dealt into shards by its pairs of subjects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from fairnorm_spark.engine.blocks import fingerprint_of
from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.intake import Intake
from fairnorm_spark.engine.regrouping import by_key_in_bundles
from fairnorm_spark.engine.roster import Grouping
from fairnorm_spark.engine.score_frames import profile_columns
from fairnorm_spark.engine.shards import SHARD_PAIRS, Content, Shard, Shards, write_shard
from fairnorm_spark.engine.tables import INVALID_HINT, PAIR_IDS, SIDES, OnInvalid, Table, is_finite
from fairnorm_spark.engine.units import FAILED, Pairs
from fairnorm_spark.errors import counted
from fairnorm_spark.methods.base import Profile, ScoreType, score_range
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.storage.files import Location

# Stand-in subjects for a table that has none: enough that few pairs share both of theirs.
_STAND_INS = 1 << 14


@dataclass(frozen=True)
class _Job:
    folder: Location
    groups: int
    shards: int
    reject: bool
    has_ids: bool
    profiles: Sequence[Profile]


def oriented(table: Table, grouping: Grouping, score_type: ScoreType) -> Table:
    """With group codes, and scores for which higher is more alike and a failure to acquire is null."""
    frame = table.frame
    for side in SIDES:
        if not grouping.attributes or table.has(f"{side}_label_0"):
            frame = grouping.coded(frame, f"{side}_")
    score = F.col("score")
    # Adding to 0.0 turns −0.0 into 0.0, which it ties with.
    signed = F.lit(0.0) - score if score_type == "distance" else F.lit(0.0) + score
    return table.with_frame(frame.withColumn("score", F.when(is_finite(score), signed)))


def is_genuine(table: Table) -> Column:
    if table.has("gallery_subject_id"):
        return F.col("gallery_subject_id") == F.col("probe_subject_id")
    return F.col("genuine")


def read_scores(
    cluster: Cluster,
    table: Table,
    grouping: Grouping,
    groups: int,
    score_type: ScoreType,
    on_invalid: OnInvalid,
    profiles: Sequence[Profile] = (),
) -> tuple[Shards, Intake]:
    """`table` is `oriented`, and has the `profile_columns` of the profiles."""
    rows = sum(grouping.sizes[table.key].values()) // 2
    shards = max(math.ceil(rows / SHARD_PAIRS), min(rows // 100_000, 4), 1)
    has_ids, has_subjects = table.has(*PAIR_IDS), table.has("gallery_subject_id")
    given = [
        name
        for name in table.frame.columns
        if name.endswith(("_id", "score", "genuine")) or "_label_" in name
    ]
    row_hash = F.xxhash64(*sorted(given))
    if has_ids:
        pair = F.xxhash64(*PAIR_IDS)
    else:
        pair = row_hash if has_subjects else F.xxhash64(F.monotonically_increasing_id())
    keyed = table.frame.withColumn("pair", pair)
    subjects = [
        F.xxhash64(f"{side}_subject_id")
        if has_subjects
        else 2 * F.pmod(F.xxhash64("pair", F.lit(n)), F.lit(_STAND_INS)) + n
        for n, side in enumerate(SIDES)
    ]
    # A `genuine` column beside subject ids must agree with them; the rows where it does not are null here.
    genuine = is_genuine(table)
    if table.has("genuine"):
        genuine = F.when(genuine == F.col("genuine"), genuine)
    frame = keyed.select(
        *("pair", "score", "gallery_group", "probe_group"),
        row_hash.alias("hash"),
        genuine.alias("genuine"),
        *(subject.alias(side) for subject, side in zip(subjects, SIDES, strict=True)),
        (F.col("gallery_id") == F.col("probe_id") if has_ids else F.lit(False)).alias("same"),
        *profile_columns(profiles),
    )
    together = F.when(F.col("genuine"), F.col("pair")).otherwise(F.col("gallery").bitwiseXOR(F.col("probe")))
    job = _Job(cluster.folder("shards"), groups, shards, on_invalid == "reject", has_ids, profiles)
    dealt = frame.withColumn("key", F.pmod(F.xxhash64(together), F.lit(shards)))
    read = by_key_in_bundles(cluster, dealt, partial(_read, job), shards)
    intake = sum((entry[1] for entry in read), Intake.empty(groups))
    source = Shards.of([entry[0] for entry in read if entry[0]], groups)

    if intake.fingerprint.rows != rows:
        raise table.error(
            f"it had {rows:,} rows and then {intake.fingerprint.rows:,}; it must not change during a run."
        )
    if intake.unknown:
        problem = (
            "disagrees with the subject ids" if has_subjects else "is not true or false, 1 or 0, yes or no"
        )
        raise table.error(
            f"in {counted(intake.unknown, 'row')}, `genuine` {problem}: "
            f"{table.pair_examples(genuine.isNull())}."
        )
    if intake.failed.any() and on_invalid == "error":
        raise table.error(
            f"{counted(int(intake.failed.sum()), 'pair')} with a null or non-finite score: "
            f"{table.pair_examples(F.col('score').isNull())}.\n{INVALID_HINT}"
        )
    _check_scale(table, source.landmarks, intake, score_type)
    return source, intake


def _check_scale(table: Table, landmarks: Floats, intake: Intake, score_type: ScoreType) -> None:
    low, high = score_range(score_type)
    if len(landmarks) and (landmarks[0] < low or landmarks[-1] > high):
        shown = table.pair_examples(~F.col("score").between(low, high))
        raise table.error(f"a {score_type} score must lie from {low:g} to {high:g}, unlike those of {shown}.")
    if intake.ranked_right < intake.ranked / 2 and not table.hardest:
        side, other = ("higher", "similarity") if score_type == "distance" else ("lower", "distance")
        raise table.error(
            f"genuine pairs score {side} than impostor pairs, which is the wrong side for the score type "
            f"{score_type}. If these scores are a {other}, use --score-type {other} (score_type: {other})."
        )


def _read(job: _Job, number: int, rows: pa.Table) -> tuple[Shard | None, Intake]:
    intake = Intake.empty(job.groups, fingerprint_of(rows["hash"]))
    intake.unknown = rows["genuine"].null_count
    gallery_group, probe_group = (rows[f"{side}_group"].fill_null(-1).to_numpy() for side in SIDES)
    labelled = np.flatnonzero(np.minimum(gallery_group, probe_group) >= 0)
    intake.unlabelled = len(rows) - len(labelled)
    if intake.unknown or not len(labelled):
        return None, intake

    keys = rows["pair"].to_numpy()[labelled]
    by_key = np.argsort(keys)  # an order that no partitioning changes
    order = labelled[by_key]
    if job.has_ids:
        intake.repeated = int((np.diff(keys[by_key]) == 0).sum())
        intake.self_pairs = int(rows["same"].fill_null(False).to_numpy()[order].sum())

    group = np.concatenate([gallery_group[order], probe_group[order]])
    subject = np.concatenate([rows[side].to_numpy()[order] for side in SIDES])
    profiles = {
        p.key: np.tile([rows[column].to_numpy()[order] for column in profile_columns([p])], 2)
        for p in job.profiles
    }
    samples: Ints = np.arange(len(subject))
    if not profiles:
        samples, subject, group = _distinct(subject, group, job.groups)
    pairs = Pairs(
        samples[: len(order)], samples[len(order) :], rows["score"].fill_null(FAILED).to_numpy()[order]
    )
    genuine, usable = rows["genuine"].to_numpy()[order], pairs.score > FAILED
    intake.failed = np.bincount(gallery_group[order][~usable], minlength=job.groups)

    impostors = pairs[~genuine & usable]
    some_impostors, some_genuines = np.sort(impostors.score[:10_000]), pairs.score[genuine & usable][:10_000]
    intake.ranked = len(some_impostors) * len(some_genuines)
    intake.ranked_right = (
        sum(np.searchsorted(some_impostors, some_genuines, s).sum() for s in ("left", "right")) / 2
    )
    content = Content(Sides(group, profiles), subject, impostors, pairs[genuine & (usable | job.reject)])
    return write_shard(job.folder, content, number, job.groups, job.shards), intake


def _distinct(subject: Ints, group: Ints, groups: int) -> tuple[Ints, Ints, Ints]:
    """One sample for each subject in each group, and which of those each side is."""
    subject_code, subjects = pd.factorize(subject)
    samples, people = pd.factorize(subject_code * groups + group)
    return samples, subjects[people // groups], (people % groups).astype(np.int32)
