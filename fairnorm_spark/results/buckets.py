"""The table of counts by bucket of subjects, from which two audits of the same people are paired."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.results.schema import COUNTS
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.paired import BucketRate, bucket_counts, fnmr_slopes


def bucket_table(evidence: Evidence, points: pd.DataFrame, groups: Sequence[str]) -> pd.DataFrame:
    """Build a row for each group, and one with a null group for all pairs, at each of the `points`."""
    parts = []
    for index, point in enumerate(points[["method", "target_fmr", "threshold_given"]].to_dict("records")):
        slopes = np.nan if point.pop("threshold_given") else fnmr_slopes(evidence, index)
        counts = {name: list(own) for name, own in zip(COUNTS, bucket_counts(evidence, index), strict=True)}
        parts.append(pd.DataFrame(point | {"group": [*groups, None], **counts, "fnmr_slope": slopes}))
    return pd.concat(parts, ignore_index=True)


def bucket_rates(row: Mapping[str, Any], overall: Mapping[str, Any]) -> dict[str, BucketRate]:
    """Read a row's `fmr` and `fnmr`. `overall` is the row for all pairs at the same point."""
    found = row["fnmr_slope"] is not None and not math.isnan(row["fnmr_slope"])
    all_pairs = BucketRate(overall["false_matches"], overall["impostors"], 2) if found else None
    own = BucketRate(row["false_matches"], row["impostors"], 2)
    # A group's FMR moves in proportion to the overall one, which is itself taken at the threshold found.
    return {
        "fmr": own if row is overall else BucketRate(own.errors, own.pairs, 2, own.rate, all_pairs),
        "fnmr": BucketRate(row["false_non_matches"], row["genuines"], 1, row["fnmr_slope"], all_pairs),
    }
