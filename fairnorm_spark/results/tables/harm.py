"""Which methods do harm on the test set, and to which groups."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.results.basis import as_judged
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.tables.rates import judged_evidence
from fairnorm_spark.stats.inference.estimates import Estimate, Row, bonferroni_factor, number
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.paired import BucketRate, bucket_counts, clear_change
from fairnorm_spark.stats.inference.rates import Z

RATES = ("fmr", "fnmr")
_ROUNDING = 1e-12  # a loss of exactly the allowance, such as 0.94 − 0.95, may round to a little more


def with_measured_harm(case: Case, errors: ErrorCounts, tables: Tables, *, allowed_loss: float) -> Tables:
    """Add to a case's `summary` and `groups` the flags for which methods do harm, and to which groups.

    The flags are those of `with_harm`: `harmful`, `harmed`, `fmr_rises` and `fnmr_rises`. If the counts allow
    intervals, a paired test against the baseline first finds the rates that rise.
    """
    if evidence := judged_evidence(case, errors):
        rises = paired_rises(evidence, errors.baselines.tolist(), case.vocabulary.people_per_impostor)
        tables = tables | {"groups": tables["groups"].assign(**rises)}
    return with_harm(tables, allowed_loss=allowed_loss, tolerance=case.config.gap_tolerance)


def paired_rises(evidence: Evidence, baselines: list[int], people_per_impostor: int) -> dict[str, list[bool]]:
    """Test whether each method raises each group's FMR and FNMR over the baseline's, by a paired test.

    Return the columns `fmr_rises` and `fnmr_rises`, with a flag for each operating point and group. The test
    allows for the number of groups. `baselines` has the index of each point's baseline.
    """
    groups = len(evidence.counts.impostors) - 1
    critical = Z * bonferroni_factor(len(RATES) * groups)
    rises: dict[str, list[bool]] = {f"{rate}_rises": [] for rate in RATES}
    for point, baseline in enumerate(baselines):
        after, before = bucket_counts(evidence, point), bucket_counts(evidence, baseline)
        for kind, (rate, sides) in enumerate(zip(RATES, (people_per_impostor, 1), strict=True)):
            for group in range(groups):
                new, old = (
                    BucketRate(each[2 + kind, group], each[kind, group], sides) for each in (after, before)
                )
                rises[f"{rate}_rises"].append(new.rate > old.rate and clear_change(new, old, critical) > 0)
    return rises


def loses_accuracy(row: Row, allowed_loss: float) -> bool:
    """Tell whether a method's summary row has a TMR more than `allowed_loss` below the baseline's."""
    return -number(row, "tmr_difference") > allowed_loss + _ROUNDING


def widens_gap(row: Row) -> bool:
    """Tell whether a method's summary row shows a WERM that is clearly above the baseline's."""
    return number(row, "werm_difference_low") > 0


def with_harm(tables: Tables, *, allowed_loss: float, tolerance: float) -> Tables:
    """Add `harmful` to one case's `summary`, and `harmed`, `fmr_rises` and `fnmr_rises` to its `groups`.

    A method is harmful if it harms a group, loses more TMR than `allowed_loss`, or clearly raises WERM. Rises
    that `groups` already holds from `paired_rises` stay, and those that the intervals show are added.
    """
    summary, groups = as_judged(tables["summary"], tables["groups"])
    by_point: dict[tuple[str, float], dict[str, Row]] = {}
    for row in groups.to_dict("records"):
        by_point.setdefault(_point(row, row["method"]), {})[row["group"]] = row
    columns, harmed_points = [], set()
    worst_before = {point: _worst_rates(rows) for point, rows in by_point.items() if point[0] == BASELINE}
    for row in groups.to_dict("records"):
        baseline = _point(row, BASELINE)
        found = dict.fromkeys(("fmr_rises", "fnmr_rises", "harmed"), False)
        if row["method"] != BASELINE and (before := by_point.get(baseline)):
            widen = bonferroni_factor(len(RATES) * len(before))
            found = _harm_to_group(before[row["group"]], row, worst_before[baseline], widen, tolerance)
        if found["harmed"]:
            harmed_points.add(_point(row, row["method"]))
        columns.append(found)
    harmful = [
        _point(row, row["method"]) in harmed_points or loses_accuracy(row, allowed_loss) or widens_gap(row)
        for row in summary.to_dict("records")
    ]
    added = {name: [found[name] for found in columns] for name in ("fmr_rises", "fnmr_rises", "harmed")}
    return tables | {
        "summary": tables["summary"].assign(harmful=harmful),
        "groups": tables["groups"].assign(**added),
    }


def _point(row: Row, method: str) -> tuple[str, float]:
    """Return the dict key (`method`, the row's target FMR), with 0 as the target of a fixed threshold."""
    return method, float(np.nan_to_num(number(row, "target_fmr")))


def _worst_rates(rows: Mapping[str, Row]) -> dict[str, Estimate]:
    """Return the highest FMR and FNMR among the groups, ignoring those too small to judge unless all are."""
    judged = [row for row in rows.values() if row.get("too_small") is not True] or list(rows.values())
    return {
        rate: max(
            (Estimate.of(row, rate) for row in judged),
            key=lambda estimate: -1 if math.isnan(estimate.value) else estimate.value,
        )
        for rate in RATES
    }


def _harm_to_group(
    before: Row, after: Row, worst: Mapping[str, Estimate], widen: float, tolerance: float
) -> dict[str, bool]:
    """Compare a group's rows before and after a method, and return `fmr_rises`, `fnmr_rises` and `harmed`.

    Evening out the groups trades one kind of error for the other, so a clear rise alone is no harm. It is
    harm if the other rate does not fall, or if the rate ends clearly above the baseline's `worst`, or over
    `tolerance` times that. With no intervals, the group is harmed if both rates rise.
    """
    found = {"harmed": False}
    for rate, other in (RATES, RATES[::-1]):
        old, new = Estimate.of(before, rate), Estimate.of(after, rate)
        other_change = number(after, other) - number(before, other)
        paired = after.get(f"{rate}_rises")
        rises = found[f"{rate}_rises"] = bool(pd.notna(paired) and paired) or new.exceeds(old, widen)
        if not new.has_interval:
            found["harmed"] |= new.value > old.value and other_change > 0
        elif rises:
            ends_above = new.exceeds(worst[rate], widen) or new.value > tolerance * worst[rate].value
            found["harmed"] |= ends_above or not other_change < 0
    return found
