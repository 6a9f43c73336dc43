"""Comparisons as a DataFrame of scores, and the pandas UDF that normalizes one."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.roster import Grouping
from fairnorm_spark.engine.tables import SIDES
from fairnorm_spark.engine.units import FAILED, Pairs, Source, Unit
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.normalizer import NEVER, Normalizer, Sides
from fairnorm_spark.stats.arrays import Floats, slices

_ROWS = 1 << 16


def profile_columns(profiles: Sequence[Profile]) -> list[str]:
    return [f"{profile.key}_{part}" for profile in profiles for part in ("centre", "scale")]


def score_frame(
    cluster: Cluster,
    source: Source,
    profiles: Sequence[Profile] = (),
    floors: Floats | None = None,
) -> DataFrame:
    """A row for each pair of embeddings, with its exact score, or null for one that failed to acquire.

    With `floors`, by group, only the impostor pairs that reach their gallery's.
    """
    kinds = {"id": "string", "subject_id": "string", "group": "int"}
    fields = {f"{side}_{name}": kind for side in SIDES for name, kind in kinds.items()}
    fields |= dict.fromkeys(["score", *profile_columns(profiles)], "double")

    def rows_of(unit: Unit, ids: Sequence[pa.Array], pairs: Pairs) -> pa.RecordBatch:
        samples = {"gallery": pairs.gallery, "probe": pairs.probe}
        columns = [column.take(samples[side]) for side in SIDES for column in ids]
        columns.append(pa.array(pairs.score, mask=pairs.score == FAILED))
        columns += [part for p in profiles for part in unit.sides.profiles[p.key][:, samples[p.role]].copy()]
        return pa.record_batch(columns, list(fields))

    def produce(task: list[int]) -> Iterator[pa.RecordBatch]:
        for unit in map(source.unit, task):
            group = unit.sides.group
            ids = [*(column.cast(pa.string()) for column in unit.ids()), pa.array(group, pa.int32())]
            floor = np.full(len(group), -NEVER) if floors is None else floors[group]
            rescored = (Pairs(p.gallery, p.probe, unit.exact(p)) for p in unit.impostors(floor, floor))
            impostors = (pairs[pairs.score >= floor[pairs.gallery]] for pairs in rescored)
            for pairs in chain(impostors, unit.genuines() if floors is None else ()):
                yield from (rows_of(unit, ids, pairs[part]) for part in slices(len(pairs), _ROWS))

    per_pair = 3e-6 if floors is None else source.seconds_per_pair
    tasks = cluster.plan((source.unit_pairs.sum(axis=0) * per_pair).tolist())
    return cluster.frame(produce, tasks, ", ".join(f"{name} {kind}" for name, kind in fields.items()))


def normalized(normalizers: Sequence[Normalizer], profiles: Sequence[Profile]) -> Column:
    """A struct of each normalizer's output, in fields `n0`, `n1`, ..., for the rows of a score frame."""

    def normalize(rows: pd.DataFrame) -> pd.DataFrame:
        scored = rows[rows["score"].notna()]
        sides = Sides(
            np.concatenate([scored[f"{side}_group"].to_numpy(np.int32) for side in SIDES]),
            {p.key: np.tile(scored[profile_columns([p])].to_numpy(float).T, 2) for p in profiles},
        )
        scores, (gallery, probe) = scored["score"].to_numpy(float), np.split(np.arange(2 * len(scored)), 2)
        outputs = {
            f"n{i}": n.output(n.decision(scores, sides, gallery, probe)) for i, n in enumerate(normalizers)
        }
        return pd.DataFrame(outputs, index=scored.index).reindex(rows.index)

    fields = ", ".join(f"n{index} double" for index in range(len(normalizers)))
    udf = pandas_udf(normalize, fields)  # type: ignore[call-overload]
    column: Column = udf(F.struct("score", "gallery_group", "probe_group", *profile_columns(profiles)))
    return column


def public_columns(
    frame: DataFrame, grouping: Grouping, attributes: Sequence[str], sign: float
) -> dict[str, Column]:
    """The columns of a table of scores as users know it. Attributes outside the grouping are null."""

    ids = (f"{side}_{name}" for name in ("id", "subject_id") for side in SIDES)
    columns = {name: F.col(name) for name in ids if name in frame.columns}
    for attribute, side in ((attribute, side) for attribute in attributes for side in SIDES):
        if attribute in grouping.attributes:
            columns[f"{side}_{attribute}"] = grouping.label(
                grouping.attributes.index(attribute), F.col(f"{side}_group")
            )
        else:
            columns.setdefault(f"{side}_{attribute}", F.lit(None).cast("string"))
    same = F.col("gallery_subject_id") == F.col("probe_subject_id")
    columns["genuine"] = same if "gallery_subject_id" in frame.columns else F.col("genuine")
    return columns | {"score": F.lit(0.0) + sign * F.col("score")}


def selected(frame: DataFrame, columns: Mapping[str, Column]) -> DataFrame:
    return frame.select(*(column.alias(name) for name, column in columns.items()))
