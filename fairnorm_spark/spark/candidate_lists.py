"""Searches that come as a table of scores: whole, or only each search's best candidates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.spark.cluster import Cluster
from fairnorm_spark.spark.jobs import Rows
from fairnorm_spark.stats.arrays import Bools, Ints
from fairnorm_spark.stats.searches import Searches
from fairnorm_spark.stats.sums import total

# Why a row of a search's score frame is no candidate. The column `void` is null for all other rows.
SELF_PAIR = "self pair"  # the probe meets itself
EMPTY_LIST = "empty list"  # the row stands for a search that returned nothing
FAILED_SEARCH = "failed search"  # or for one that failed to acquire

_PROBE = ["probe_id", "probe_subject_id", "probe_group"]


@dataclass(frozen=True)
class Lists:
    """The outcomes of 1:N searches read from a table of scores, as arrays with an entry for each probe.

    `searches` has the mate's score and rank and the best other candidate, and counts a search as mated if the
    probe's subject is on its list. Beside it are each list's `length`, whether the subject is `enrolled` in
    the gallery, and what the user's `mated` column `stated`.
    """

    searches: Searches
    length: Ints  # its subjects, with any whose score failed
    enrolled: Bools  # whether the gallery is known to hold the probe's subject, by another sample
    stated: Ints  # what its `mated` column says: 1, 0, or −1 for nothing clear

    def __add__(self, other: Lists) -> Lists:
        return Lists(
            searches=self.searches + other.searches,
            length=np.r_[self.length, other.length],
            enrolled=np.r_[self.enrolled, other.enrolled],
            stated=np.r_[self.stated, other.stated],
        )


def unclear_probes(scores: DataFrame) -> DataFrame:
    """List the probe ids that are missing, or that stand for several subjects or groups."""
    counts = scores.select(*_PROBE).distinct().groupBy("probe_id").count()
    return counts.where((F.col("count") > 1) | F.col("probe_id").isNull()).select("probe_id")


def read_lists(cluster: Cluster, scores: DataFrame, decisions: Sequence[Column], gallery: DataFrame) -> Lists:
    """Reduce a frame of 1:N scores to one entry for each probe, and collect those on the driver.

    An entry has the mate's score and rank and the best other candidate, by the rules of `stats.searches`.
    `decisions` has each method's score, which is null where a score failed. `gallery` has a row for each of
    its samples, with a `subject_id` and a `sample_id` that may be null.
    """
    probes = _by_probe(_by_subject(scores, decisions), len(decisions))
    known = gallery.groupBy(F.col("subject_id").alias("probe_subject_id")).agg(
        F.min("sample_id").alias("first_sample"),
        F.max("sample_id").alias("last_sample"),
        F.count("*").alias("n"),
    )
    only_itself = (F.col("first_sample") == F.col("probe_id")) & (F.col("last_sample") == F.col("probe_id"))
    enrolled = F.col("n").isNotNull() & ~F.coalesce(only_itself, F.lit(False))
    rows = probes.join(known, "probe_subject_id", "left").select(
        F.xxhash64("probe_subject_id").alias("subject"),
        enrolled.alias("enrolled"),
        *(column for column in probes.columns if column not in _PROBE[:2]),
    )
    send = partial(_as_lists, len(decisions))
    lists: Lists = cluster.deal([Rows(rows, send)], lambda _, parts: total(parts), 1, 1.0)[0]
    return lists


def _by_subject(scores: DataFrame, decisions: Sequence[Column]) -> DataFrame:
    """Reduce 1:N scores to a row for each probe and gallery subject, with its best score under each method.

    The columns `s0`, `s1`, ... are structs of that score and its tie-breakers. Others say what `mated`
    states, and whether the subject is a real candidate.
    """
    stated = F.coalesce(F.col("mated").cast("int"), F.lit(-1)) if "mated" in scores.columns else F.lit(-1)
    is_candidate = F.col("void").isNull()
    # The highest of these structs has the highest score and, among ties, the first group and subject.
    ties = (
        (-F.col("gallery_group")).alias("group"),
        F.bitwise_not(F.xxhash64("gallery_subject_id")).alias("subject"),
    )
    highest = [
        F.max(F.when(score.isNotNull() & is_candidate, F.struct(score.alias("score"), *ties))).alias(f"s{n}")
        for n, score in enumerate(decisions)
    ]
    return (
        scores.repartition("probe_id")
        .groupBy(*_PROBE, "gallery_subject_id")
        .agg(
            F.min(stated).alias("least"),
            F.max(stated).alias("most"),
            F.max(is_candidate).alias("is_candidate"),
            F.max(is_candidate | (F.col("void") == FAILED_SEARCH)).alias("was_tried"),
            *highest,
        )
    )


def _by_probe(subjects: DataFrame, methods: int) -> DataFrame:
    """Reduce rows by probe and gallery subject to one row for each probe, with the outcome of its 1:N search.

    For each method it has the mate's score and rank, and the best non-mate's score, subject and group. It
    also has the list's length, whether the mate is listed, and whether the search failed.
    """
    is_mate = F.col("gallery_subject_id").eqNullSafe(F.col("probe_subject_id"))
    search = Window.partitionBy("probe_id")
    subjects = subjects.withColumns(
        {f"m{n}": F.max(F.when(is_mate, F.col(f"s{n}.score"))).over(search) for n in range(methods)}
    )
    columns = {
        "length": F.count("gallery_subject_id"),
        "listed": F.max(is_mate & F.col("is_candidate")),
        "failed": F.max("s0").isNull() & F.max("was_tried"),
        "stated": F.when(F.min("least") == F.max("most"), F.min("least")).otherwise(-1),
    }
    for n in range(methods):
        best = F.max(F.when(~is_mate, F.col(f"s{n}")))
        columns |= {
            f"mate{n}": F.coalesce(F.max(f"m{n}"), F.lit(-np.inf)),
            f"rank{n}": 1 + F.count(F.when(~is_mate & (F.col(f"s{n}.score") >= F.col(f"m{n}")), 1)),
            f"best{n}": F.coalesce(best["score"], F.lit(-np.inf)),
            f"subject{n}": F.coalesce(F.bitwise_not(best["subject"]), F.lit(0)),
            f"group{n}": F.coalesce(-best["group"], F.lit(0)),
        }
    return subjects.groupBy(*_PROBE).agg(*(column.alias(name) for name, column in columns.items()))


def _as_lists(methods: int, rows: pa.Table) -> Iterator[tuple[int, Lists]]:
    """Convert a batch with a row for each probe into `Lists`, and yield that under the key 0."""

    def by_method(name: str) -> Any:
        return np.stack([rows[f"{name}{n}"].to_numpy() for n in range(methods)])

    searches = Searches(
        subject=rows["subject"].to_numpy(),
        group=rows["probe_group"].to_numpy(),
        mated=rows["listed"].to_numpy(),
        failed=rows["failed"].to_numpy(),
        mate=by_method("mate"),
        rank=by_method("rank"),
        best=by_method("best"),
        best_subject=by_method("subject"),
        best_group=by_method("group"),
    )
    length, enrolled, stated = (rows[name].to_numpy() for name in ("length", "enrolled", "stated"))
    yield 0, Lists(searches=searches, length=length, enrolled=enrolled, stated=stated)
