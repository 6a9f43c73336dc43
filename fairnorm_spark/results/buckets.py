"""The table of counts by bucket of subjects, from which two audits of the same people are paired."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.results.schema import COUNTS, OPTIONAL_TABLES
from fairnorm_spark.stats.inference.paired import BucketRate, bucket_counts, fnmr_slopes

_BEHIND = "threshold_impostors", "threshold_false_matches"


def bucket_table(measured: Measurement) -> pd.DataFrame:
    """Build a row for each group, and one with a null group for all pairs, at each operating point."""
    source, parts = measured.found_on or measured, []
    assert measured.evidence and source.evidence
    places = {(point.method, point.target_fmr): index for index, point in enumerate(source.points)}
    for index, point in enumerate(measured.points):
        counts = {
            name: list(own) for name, own in zip(COUNTS, bucket_counts(measured.evidence, index), strict=True)
        }
        rows = {
            "method": point.method,
            "target_fmr": point.target_fmr or np.nan,
            "group": [*measured.groups, None],
            **counts,
        }
        if not point.fixed:
            behind = bucket_counts(source.evidence, places[point.method, point.target_fmr])[[0, 2], -1]
            rows |= {
                name: [*[None] * len(measured.groups), own] for name, own in zip(_BEHIND, behind, strict=True)
            }
            rows["fnmr_slope"] = fnmr_slopes(measured.evidence, index)
        parts.append(pd.DataFrame(rows))
    return pd.concat(parts, ignore_index=True).reindex(columns=OPTIONAL_TABLES["buckets"].names[2:])


def bucket_rates(row: Mapping[str, Any], overall: Mapping[str, Any], sides: int = 2) -> dict[str, BucketRate]:
    """Read a row's `fmr` and `fnmr`. `overall` is the row for all pairs at the same point.

    An impostor pair counts in the buckets of its two `sides`, and a search in that of its probe alone.
    """
    pairs, errors = (overall[name] for name in _BEHIND)
    behind = BucketRate(errors, pairs, sides) if np.ndim(pairs) else None
    own = BucketRate(row["false_matches"], row["impostors"], sides)
    # An FMR moves in proportion to the one that set the threshold, which is itself taken as it was counted.
    sets_it = np.array_equal(own.pairs, pairs)
    return {
        "fmr": own if sets_it else BucketRate(own.errors, own.pairs, sides, own.rate, behind),
        "fnmr": BucketRate(row["false_non_matches"], row["genuines"], 1, row["fnmr_slope"], behind),
    }
