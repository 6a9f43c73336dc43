"""The table of one system less another, on the same pairs, with paired intervals and how to read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.results.tables.buckets import bucket_rates, bucket_table
from fairnorm_spark.results.tables.rates import dominated_groups, rate_tables, too_small
from fairnorm_spark.stats.inference import intervals as inference
from fairnorm_spark.stats.inference.estimates import Estimate, Row, bonferroni_factor, number
from fairnorm_spark.stats.inference.paired import BucketRate, difference, joined
from fairnorm_spark.stats.inference.per_person import weighted_by_person
from fairnorm_spark.stats.inference.rates import Z

Point = tuple[str, float | None]  # a method, and its target FMR
# Genuine pairs gained and lost, by point and group code. The code is None for pairs across groups.
Changed = Mapping[tuple[Point, int | None], tuple[int, int]]
_Rows = dict[Point, dict[int | None, dict[str, Any]]]  # by group code, with None for all pairs

WORSE, TRADE, BETTER, UNCLEAR = "worse", "trade", "better", "not distinguishable"
# Beside a clear fall in one rate, the other makes it a trade if it seems to rise by this share of itself.
_TRADED_SHARE = 0.1


def difference_table(
    case: Case, new: ErrorCounts, old: ErrorCounts, points: Sequence[Point], changed: Changed
) -> pd.DataFrame:
    """Tabulate one system's FMR, FNMR and WERM (`new`) less the reference system's (`old`), with intervals.

    Each operating point has a row for all pairs and one for each group, with a `reading` such as better or
    worse, and the genuine pairs gained and lost, from `changed`. Both systems must have the same groups.
    """
    per_person = bool(dominated_groups(case, new) or dominated_groups(case, old))
    new_rows, old_rows = _by_point(case, new, per_person), _by_point(case, old, per_person)
    werm_intervals, rows = _werm_intervals(case, new, old, new_rows, old_rows, points), []
    for point in points:
        for code in (None, *range(len(new.groups))):
            after, before = new_rows[point][code], old_rows[point][code]
            moved = [counts for (at, cell), counts in changed.items() if at == point and code in (None, cell)]
            row = dict(zip(("gained", "lost"), np.sum([(0, 0), *moved], axis=0), strict=True))
            row |= {
                name: after.get(name) for name in ("method", "target_fmr", "group", "impostors", "genuines")
            }
            for rate in ("fmr", "fnmr"):
                row |= {f"reference_{rate}": before[rate], f"{rate}_difference": after[rate] - before[rate]}
            for rate in after["buckets"].keys() & before["buckets"].keys():
                change = _paired(after["buckets"][rate], before["buckets"][rate])
                row = change.as_columns(f"{rate}_difference") | row
                row.setdefault(f"reference_{rate}", before["buckets"][rate].rate)
            if code is None:
                row |= {"werm_difference": after["werm"] - before["werm"], **werm_intervals.get(point, {})}
            same_fmr = code is None and point[1] is not None and not after["threshold_given"]
            rows.append(row | {"reading": reading(row, len(new.groups), same_fmr=same_fmr)})
    return pd.DataFrame(rows)


def judged_rates(row: Row) -> dict[str, str]:
    """Map `fmr` and `fnmr` to the rate on which a row of `system_differences` compares two systems.

    Each maps to itself, except that `fnmr` maps to `fnmr_per_person` if the row has that difference.
    """
    per_person = not np.isnan(number(row, "fnmr_per_person_difference"))
    return {"fmr": "fmr", "fnmr": "fnmr_per_person" if per_person else "fnmr"}


def reading(row: Row, groups: int, *, same_fmr: bool) -> str:
    """Classify a row of differences between two systems as worse, better, a trade, or not distinguishable.

    A trade lowers one error rate and raises the other. A group's change must be clear of the noise, allowing
    for the number of `groups`. With `same_fmr`, both thresholds were set to one FMR, so the FMR is ignored.
    """
    widen = 1.0 if pd.isna(row["group"]) else bonferroni_factor(2 * groups)
    rises, falls, seems_to_rise = False, False, False
    for kind, rate in judged_rates(row).items():
        if kind == "fmr" and same_fmr:
            continue
        change = Estimate.of(row, f"{rate}_difference")
        rises |= change.value > 0 and change.value > widen * (change.value - change.low)
        falls |= change.value < 0 and -change.value > widen * (change.high - change.value)
        seems_to_rise |= change.low > 0 or change.value > _TRADED_SHARE * number(row, f"reference_{rate}")
    if falls:
        return TRADE if rises or seems_to_rise else BETTER
    return WORSE if rises else UNCLEAR


def _paired(new: BucketRate, old: BucketRate) -> Estimate:
    """Return `new` less `old`, two rates on the same people, with the 95% interval of that difference."""
    change, error = difference(new, old)
    return Estimate(change, max(change - Z * error, -1), min(change + Z * error, 1))


def _by_point(case: Case, errors: ErrorCounts, per_person: bool) -> _Rows:
    """Compute one system's rows of `groups` and `summary`, as dicts by (method, target FMR), then group code.

    The code None holds the summary's row. Under `buckets`, each row also has its rates as counts by bucket of
    subjects, for the paired test. With `per_person`, those include the FNMR per person.
    """
    tables, size = rate_tables(case, replace(errors, evidence=None)), len(errors.groups)
    groups, by_point = tables["groups"].to_dict("records"), _Rows()
    over_pairs = _rates_by_bucket(errors)
    over_people = []
    if per_person and errors.evidence:
        over_people = _rates_by_bucket(replace(errors, evidence=weighted_by_person(errors.evidence)))
    for index, overall in enumerate(tables["summary"].to_dict("records")):
        fnmr = overall["false_non_matches"] / overall["genuines"] if overall["genuines"] else np.nan
        rows = [*groups[index * size : (index + 1) * size], overall | {"fnmr": fnmr, "index": index}]
        for place, row in enumerate(rows, index * (size + 1)):
            row["buckets"] = over_pairs[place] if over_pairs else {}
            if over_people:
                row["buckets"]["fnmr_per_person"] = over_people[place]["fnmr"]
        point = errors.points[index]
        by_point[point.method, point.target_fmr] = dict(zip((*range(size), None), rows, strict=True))
    return by_point


def _rates_by_bucket(errors: ErrorCounts) -> list[dict[str, BucketRate]]:
    """List a dict of the `fmr` and `fnmr` as counts by bucket of subjects, for each point and group.

    Each operating point's groups are followed by an entry for all pairs. The list is empty if the audit has
    no intervals.
    """
    if not errors.evidence:
        return []
    rows, size = bucket_table(errors, private=False).to_dict("records"), len(errors.groups) + 1
    return [bucket_rates(row, rows[place - place % size + size - 1]) for place, row in enumerate(rows)]


def _werm_intervals(
    case: Case, new: ErrorCounts, old: ErrorCounts, new_rows: _Rows, old_rows: _Rows, points: Sequence[Point]
) -> dict[Point, dict[str, float]]:
    """Return, for each point, the interval of one system's WERM (`new`) less the reference system's (`old`).

    It is computed as a method's difference from the baseline is.
    """
    if not (new.evidence and old.evidence and (evidence := joined(old.evidence, new.evidence))):
        return {}
    described = []
    for offset, rows in ((0, old_rows), (len(old_rows), new_rows)):
        for point, by_group in rows.items():
            row, target = by_group[None], point[1]
            described.append(
                inference.Point(
                    baseline=old_rows[point][None]["index"] if point in old_rows else offset + row["index"],
                    fixed=row["threshold_given"] and not target,
                    operating_fmr=target or row["fmr"],
                    epsilon=row["epsilon"],
                )
            )
    bounds = inference.intervals(
        evidence, described, alpha=case.config.alpha, seed=case.config.seed, too_small=too_small(case, new)
    ).overall
    columns = "werm_difference_low", "werm_difference_high"
    return {
        point: {name: bounds[name][len(old_rows) + new_rows[point][None]["index"]] for name in columns}
        for point in points
    }
