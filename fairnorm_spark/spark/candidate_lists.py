"""Searches that come as a table of scores: whole, or only each search's best candidates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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

_OWN = "gallery_subject_id = probe_subject_id"


@dataclass(frozen=True)
class Lists:
    """What each search's list holds. In `searches`, one is mated if its mate is on its list."""

    searches: Searches
    length: Ints  # its subjects, with any whose score failed
    enrolled: Bools  # whether the probe's subject is among those known to be in the gallery
    stated: Ints  # what its `mated` column says: 1, 0, or −1 for nothing clear

    def __add__(self, other: Lists) -> Lists:
        arrays = ((getattr(self, name), getattr(other, name)) for name in ("length", "enrolled", "stated"))
        return Lists(self.searches + other.searches, *map(np.concatenate, arrays))


def unclear_probes(scores: DataFrame) -> DataFrame:
    """List the probe ids that are missing, or that stand for several subjects or groups."""
    described = scores.select("probe_id", "probe_subject_id", "probe_group").distinct()
    counts = described.groupBy("probe_id").count()
    return counts.where((F.col("count") > 1) | F.col("probe_id").isNull()).select("probe_id")


def read_lists(
    cluster: Cluster, scores: DataFrame, decisions: Sequence[Column], enrolled: DataFrame
) -> Lists:
    """Reduce a score frame to a row for each probe, by the rules of `stats.searches`.

    `decisions` are the normalizers', and null where a score failed. `enrolled` has a `subject_id`.
    """
    probe, own, methods = ["probe_id", "probe_subject_id", "probe_group"], F.expr(_OWN), range(len(decisions))
    stated = F.coalesce(F.col("mated").cast("int"), F.lit(-1)) if "mated" in scores.columns else F.lit(-1)
    # The highest of these structs has the highest score and, among ties, the first group and subject.
    ties = (
        (-F.col("gallery_group")).alias("group"),
        F.bitwise_not(F.xxhash64("gallery_subject_id")).alias("subject"),
    )
    highest = [F.max(F.when(d.isNotNull(), F.struct(d.alias("score"), *ties))) for d in decisions]
    subjects = (
        scores.repartition("probe_id")
        .groupBy(*probe, "gallery_subject_id")
        .agg(
            F.min(stated).alias("least"),
            F.max(stated).alias("most"),
            *(c.alias(f"s{n}") for n, c in enumerate(highest)),
        )
    )
    search = Window.partitionBy("probe_id")
    subjects = subjects.withColumns(
        {f"m{n}": F.max(F.when(own, F.col(f"s{n}.score"))).over(search) for n in methods}
    )
    columns = {
        "length": F.count("*"),
        "listed": F.max(own),
        "failed": F.max("s0").isNull(),
        "stated": F.when(F.min("least") == F.max("most"), F.min("least")).otherwise(-1),
    }
    for n in methods:
        best = F.max(F.when(~own, F.col(f"s{n}")))
        columns |= {
            f"mate{n}": F.coalesce(F.max(f"m{n}"), F.lit(-np.inf)),
            f"rank{n}": 1 + F.count(F.when(~own & (F.col(f"s{n}.score") >= F.col(f"m{n}")), 1)),
            f"best{n}": F.coalesce(best["score"], F.lit(-np.inf)),
            f"subject{n}": F.coalesce(F.bitwise_not(best["subject"]), F.lit(0)),
            f"group{n}": F.coalesce(-best["group"], F.lit(0)),
        }
    rows = subjects.groupBy(*probe).agg(*(column.alias(name) for name, column in columns.items()))
    known = enrolled.select(F.col("subject_id").alias("probe_subject_id"), F.lit(True).alias("enrolled"))
    rows = rows.join(known.distinct(), "probe_subject_id", "left").fillna(False, ["enrolled"])
    rows = rows.select(F.xxhash64("probe_subject_id").alias("subject"), "probe_group", "enrolled", *columns)

    def send(batch: pa.Table) -> Iterator[tuple[int, Lists]]:
        def each(*names: str) -> list[Any]:
            return [batch[name].to_numpy() for name in names]

        outcomes = (
            np.stack(each(*(f"{name}{n}" for n in methods)))
            for name in ("mate", "rank", "best", "subject", "group")
        )
        searches = Searches(*each("subject", "probe_group", "listed", "failed"), *outcomes)
        yield 0, Lists(searches, *each("length", "enrolled", "stated"))

    lists: Lists = cluster.deal([Rows(rows, send)], lambda _, parts: total(parts), 1, 1.0)[0]
    return lists
