"""The table of one system less another, on the same pairs, with paired intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.results.buckets import bucket_rates, bucket_table
from fairnorm_spark.results.measured import rate_tables, too_small
from fairnorm_spark.stats.inference import intervals as inference
from fairnorm_spark.stats.inference.paired import difference, joined
from fairnorm_spark.stats.inference.rates import Z

Point = tuple[str, float | None]  # a method, and its target FMR
# Genuine pairs gained and lost, by point and group code. The code is None for pairs across groups.
Changed = Mapping[tuple[Point, int | None], tuple[int, int]]


def difference_table(
    case: Case, new: Measurement, old: Measurement, points: Sequence[Point], changed: Changed
) -> pd.DataFrame:
    """Build a row for all pairs, and one for each group, at each point. The two have the same groups."""
    ours, theirs = _by_point(case, new), _by_point(case, old)
    werm_intervals, rows = _werm_intervals(case, new, old, ours, theirs, points), []
    for point in points:
        for code in (None, *range(len(new.groups))):
            after, before = ours[point][code], theirs[point][code]
            own = [counts for (at, cell), counts in changed.items() if at == point and code in (None, cell)]
            row = dict(zip(("gained", "lost"), np.sum([(0, 0), *own], axis=0), strict=True))
            row |= {
                name: after.get(name) for name in ("method", "target_fmr", "group", "impostors", "genuines")
            }
            for rate in ("fmr", "fnmr"):
                row[f"{rate}_difference"] = change = after[rate] - before[rate]
                if "buckets" in after:
                    margin = Z * difference(after["buckets"][rate], before["buckets"][rate])[1]
                    row |= {
                        f"{rate}_difference_low": max(change - margin, -1),
                        f"{rate}_difference_high": min(change + margin, 1),
                    }
            if code is None:
                row |= {"werm_difference": after["werm"] - before["werm"], **werm_intervals.get(point, {})}
            rows.append(row)
    return pd.DataFrame(rows)


def _by_point(case: Case, measured: Measurement) -> dict[Point, dict[int | None, dict[str, Any]]]:
    """Gather each point's groups' rows and, under None, its summary row, with their rates by bucket."""
    tables, size = rate_tables(case, replace(measured, evidence=None)), len(measured.groups)
    summary, groups = tables["summary"], tables["groups"].to_dict("records")
    buckets = bucket_table(measured).to_dict("records") if measured.evidence else []
    found = {}
    for index, (point, overall) in enumerate(zip(measured.points, summary.to_dict("records"), strict=True)):
        fnmr = overall["false_non_matches"] / overall["genuines"] if overall["genuines"] else np.nan
        rows = [*groups[index * size : (index + 1) * size], overall | {"fnmr": fnmr, "index": index}]
        for row, own in zip(
            rows, counts := buckets[index * (size + 1) : (index + 1) * (size + 1)], strict=False
        ):
            row["buckets"] = bucket_rates(own, counts[-1])
        found[point.method, point.target_fmr] = dict(zip((*range(size), None), rows, strict=True))
    return found


def _werm_intervals(
    case: Case,
    new: Measurement,
    old: Measurement,
    ours: Mapping[Point, Any],
    theirs: Mapping[Point, Any],
    points: Sequence[Point],
) -> dict[Point, dict[str, float]]:
    """Bound each difference of WERMs as an audit bounds a method's, with the reference as its baseline."""
    if not (new.evidence and old.evidence and (evidence := joined(old.evidence, new.evidence))):
        return {}
    described = []
    for offset, rows in ((0, theirs), (len(theirs), ours)):
        for point, row in ((point, own[None]) for point, own in rows.items()):
            baseline = theirs[point][None]["index"] if point in theirs else offset + row["index"]
            described.append(
                inference.Point(
                    baseline, row["threshold_given"] and not point[1], point[1] or row["fmr"], row["epsilon"]
                )
            )
    found = inference.intervals(
        evidence, described, alpha=case.config.alpha, seed=case.config.seed, too_small=too_small(case, new)
    )
    columns = "werm_difference_low", "werm_difference_high"
    return {
        point: {name: found.overall[name][len(theirs) + ours[point][None]["index"]] for name in columns}
        for point in points
    }
