"""Pairs drawn at random within each group, or for their high scores."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fairnorm_spark.labels import PAIR_IDS, fold
from fairnorm_spark.pairs.rectangles import Rectangle
from fairnorm_spark.protocols.samples import seeded_hash
from fairnorm_spark.spark.tables import folded
from fairnorm_spark.stats.arrays import Ints, positions_by_code

PAIR_COLUMNS = [*PAIR_IDS, "gallery_group", "genuine"]


@dataclass(frozen=True)
class Quota:
    """How many impostor and genuine pairs to draw in each group, and the seed of the draw.

    `genuines` is None for all of them. An impostor pair's two samples must agree on the `match` columns.
    """

    impostors: int
    genuines: int | None  # None for all of them
    match: Sequence[str]
    seed: int


def draw_from_samples(samples: DataFrame, names: Sequence[str], quota: Quota) -> DataFrame:
    """Draw each group's quota of impostor and genuine pairs uniformly, without listing all possible pairs.

    Return a row of `gallery_id`, `probe_id`, `gallery_group` and `genuine` for each pair. `names` holds the
    groups' names by code, which seed each group's draw.
    """

    def draw(members: pd.DataFrame) -> pd.DataFrame:
        group = int(members["group"].iloc[0])
        rng = np.random.default_rng([quota.seed, zlib.crc32(fold(names[group]).encode())])
        return draw_in_group(members, quota, rng).assign(gallery_group=group)[PAIR_COLUMNS]

    needed = ["group", "sample_id", "subject_id", *quota.match]
    if "role" in samples.columns:
        needed.append("role")
    by_group = samples.where(F.col("group").isNotNull()).select(*needed).groupBy("group")
    return by_group.applyInPandas(
        draw, "gallery_id string, probe_id string, gallery_group int, genuine boolean"
    )


def draw_in_group(members: pd.DataFrame, quota: Quota, rng: np.random.Generator) -> pd.DataFrame:
    """Draw the quota of impostor and genuine pairs at random from one group's samples, with no pair twice.

    Return rows of `gallery_id`, `probe_id` and `genuine`. A group with too few pairs gives all that it has.
    """
    kinds = []
    for genuine, wanted, match in ((False, quota.impostors, quota.match), (True, quota.genuines, ())):
        ids, rectangles = _numbered(members, match)
        starts = np.cumsum([0, *(rectangle.count(genuine) for rectangle in rectangles)])
        total = int(starts[-1])
        numbers = (
            np.arange(total)
            if wanted is None or wanted >= total
            else np.sort(rng.choice(total, wanted, replace=False))
        )
        picked: list[Ints] = [np.empty((2, 0), np.intp)]
        for index, places in positions_by_code(np.searchsorted(starts, numbers, "right") - 1):
            picked.append(np.stack(rectangles[index].pick(genuine, numbers[places] - starts[index])))
        gallery, probe = ids[np.hstack(picked)]
        if "role" not in members:
            gallery, probe = (
                np.where(gallery < probe, gallery, probe),
                np.where(gallery < probe, probe, gallery),
            )
        kinds.append(pd.DataFrame({"gallery_id": gallery, "probe_id": probe, "genuine": genuine}))
    return pd.concat(kinds)


def _numbered(members: pd.DataFrame, match: Sequence[str]) -> tuple[np.ndarray, list[Rectangle]]:
    """Return the sample ids in a fixed order, and the pairs of each set of samples that agree on `match`.

    Each set's pairs are a `Rectangle`, which can pick a pair by its number without listing them.
    """
    members = members.dropna(subset=list(match))
    members = members.assign(**{column: members[column].map(fold) for column in match})
    members = members.assign(
        stratum=members.groupby(list(match)).ngroup() if match else 0,
        probe=members["role"] == "probe" if "role" in members else False,
    ).sort_values(["stratum", "probe", "subject_id", "sample_id"])
    subject = pd.factorize(members["subject_id"], sort=True)[0]
    rectangles = []
    for _, places in positions_by_code(members["stratum"].to_numpy()):
        start = int(places[0])
        stop = int(places[-1]) + 1
        middle = stop - int(members["probe"].iloc[start:stop].sum())
        if "role" not in members:
            rectangles.append(Rectangle(slice(start, stop), slice(start, stop), subject))
        elif start < middle < stop:
            rectangles.append(Rectangle(slice(start, middle), slice(middle, stop), subject))
    return members["sample_id"].to_numpy(object), rectangles


def draw_from_scores(scores: DataFrame, genuine: Column, quota: Quota, *, hardest: bool) -> DataFrame:
    """Draw each group's quota of scored pairs at random or, with `hardest`, its top-scoring impostor pairs.

    Genuine pairs are always drawn at random, and pairs across groups never.
    """
    ids = [name for name in PAIR_IDS if name in scores.columns]
    identity = ids if len(ids) == 2 else sorted(c for c in scores.columns if not c.endswith("_group"))
    eligible = F.col("gallery_group") == F.col("probe_group")
    for column in quota.match:
        eligible &= genuine | (folded(f"gallery_{column}") == folded(f"probe_{column}"))
    ranking = [F.when(~genuine, F.col("score")).desc_nulls_last()] if hardest else []
    order = Window.partitionBy("gallery_group", genuine).orderBy(
        *ranking, seeded_hash("pair", quota.seed, *identity), *identity
    )
    wanted = F.when(genuine, F.lit(quota.genuines or 2**31 - 1)).otherwise(F.lit(quota.impostors))
    return (
        scores.where(eligible)
        .withColumn("place", F.row_number().over(order))
        .where(F.col("place") <= wanted)
        .drop("place")
    )
