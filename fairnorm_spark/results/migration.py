"""Give the tables of an older format the columns of today's, as far as what was stored allows."""

import numpy as np
import pandas as pd

from fairnorm_spark.config.schema import GAP_TOLERANCE
from fairnorm_spark.results.schema import POINT_KEYS


def from_format_1(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Read a finding from the stored intervals. Format 1 did not test each group, so none is named."""
    summary, groups = tables["summary"], tables["groups"]
    highest = groups[["fmr_relative_high", "fnmr_relative_high"]].astype(float).fillna(np.inf).max(axis=1)
    bounds = groups.assign(bound=highest).groupby(POINT_KEYS, dropna=False)["bound"].agg(["max", "size"])
    bounds = summary[POINT_KEYS].merge(bounds.reset_index(), "left", POINT_KEYS)
    bound = bounds["max"].where((bounds["size"] > 1) & (bounds["max"] < np.inf))
    gap = (summary["fmr_ratio_low"] > 1) | (summary["fnmr_ratio_low"] > 1)
    summary = summary.assign(
        finding=np.select([gap, bound <= GAP_TOLERANCE], ["gap", "even"], "cannot tell"),
        possible_gap=bound,
        threshold_given=summary["target_fmr"].isna() & (summary["method"] == "baseline"),
    )
    return {"summary": summary, "groups": groups.assign(too_small=False)}
