"""The pandas UDF that applies an audit's normalizers to a score frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from fairnorm_spark.labels import SIDES
from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.normalizer import Normalizer, Sides
from fairnorm_spark.pairs.scores import profile_columns


def normalized(
    normalizers: Sequence[Normalizer], profiles: Sequence[Profile], *, decisions: bool = False
) -> Column:
    """Return a struct column with each pair's score under each normalizer, in the fields `n0`, `n1`, ...

    With `decisions`, the fields hold the values that thresholds are compared with, in place of the outputs.
    """

    def normalize(rows: pd.DataFrame) -> pd.DataFrame:
        scored = rows[rows["score"].notna()]
        sides = Sides(
            np.concatenate([scored[f"{side}_group"].to_numpy(np.int32) for side in SIDES]),
            {p.key: np.tile(scored[profile_columns([p])].to_numpy(float).T, 2) for p in profiles},
        )
        scores, (gallery, probe) = scored["score"].to_numpy(float), np.split(np.arange(2 * len(scored)), 2)
        outputs = {}
        for index, normalizer in enumerate(normalizers):
            decided = normalizer.decision(scores, sides, gallery, probe)
            outputs[f"n{index}"] = decided if decisions else normalizer.output(decided)
        return pd.DataFrame(outputs, index=scored.index).reindex(rows.index)

    fields = ", ".join(f"n{index} double" for index in range(len(normalizers)))
    udf = pandas_udf(normalize, fields)  # type: ignore[call-overload]
    column: Column = udf(F.struct("score", "gallery_group", "probe_group", *profile_columns(profiles)))
    return column
