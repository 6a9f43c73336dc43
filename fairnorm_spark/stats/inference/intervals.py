"""95% intervals for an audit's figures, which allow for pairs that share subjects.

docs/statistics.md gives the methods and their measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairnorm_spark.stats.arrays import Bools, Floats, positions_by_code
from fairnorm_spark.stats.fairness import werm, worst_to_mean
from fairnorm_spark.stats.inference import gaps
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.rates import TAIL, ErrorRates, error_rates
from fairnorm_spark.stats.inference.resampling import Multipliers, fmr_drift, rate_draws, tmr_draws
from fairnorm_spark.stats.inference.werm_bounds import (
    LogRatio,
    Resampled,
    log_ratios,
    noise_floor,
    werm_difference,
)
from fairnorm_spark.stats.inference.worst_over_best import worst_over_best

# The "rule of 30": this many independent errors place a rate within about a third of its value.
SUPPORTING_ERRORS = 30

_OVERALL = ("fmr", "tmr", "werm", "fmr_ratio", "fnmr_ratio", "werm_difference", "tmr_difference")
_BY_GROUP = ("fmr", "fnmr", "fmr_relative", "fnmr_relative")
_VERSUS_REST = ("fmr_versus_rest", "fnmr_versus_rest")
_WORST_OVER_BEST = ("fmr_worst_over_best", "fnmr_worst_over_best")
_SIZES = ("subjects", "comparisons_needed", "subjects_needed")
_NO_DRAWS = np.empty(0)


@dataclass(frozen=True)
class Point:
    """The settings with which to compute the intervals of one method at one operating point.

    They are the index of the baseline's point to compare with, whether the threshold was given, the operating
    FMR and WERM's ε. A point's place in its list is its index in the arrays of the `Evidence`.
    """

    baseline: int  # the baseline's point at the same operating point; its own index for the baseline
    fixed: bool  # the threshold was given, not fitted, so it carries no uncertainty
    operating_fmr: float
    epsilon: float


@dataclass(frozen=True)
class Intervals:
    """The confidence intervals and findings of one case, as two dicts of columns for its result tables.

    Arrays in `overall` have an item per method and operating point, and those in `by_group` a second axis for
    the groups. `finding` is text; `supported`, `fmr_gap` and `fnmr_gap` are boolean; the rest are floats, NaN
    where undefined.
    """

    overall: dict[str, NDArray[Any]]  # [P]
    by_group: dict[str, NDArray[Any]]  # [P, G]


@dataclass
class _Estimates:
    """One operating point's overall rates and WERM, with their intervals and bootstrap draws.

    The draws let a method be compared with the baseline.
    """

    drift: Floats
    threshold_known: bool  # it was given, or a false match shows where it lies
    figures: dict[str, Resampled] = field(default_factory=dict)
    noise_floor: float = math.nan

    def record(
        self,
        name: str,
        value: float,
        low: float,
        high: float,
        draws: Floats = _NO_DRAWS,
        centre: float = math.nan,
    ) -> None:
        """Store a figure under `name` unless it is NaN, with its interval widened to contain its value."""
        if not math.isnan(value):
            self.figures[name] = Resampled(value, min(low, value), max(high, value), draws, centre)


def intervals(
    evidence: Evidence,
    points: Sequence[Point],
    *,
    alpha: float,
    seed: int,
    tolerance: float = 1.25,
    too_small: Bools | None = None,
) -> Intervals:
    """Compute a case's 95% intervals and findings, for each method and operating point in `points`.

    They cover the overall and per-group error rates, WERM, the ratios between groups, and each method's
    differences from the baseline. The result also says how many more pairs and people each group needs.

    `alpha` is WERM's weight on the FMR, and `tolerance` the highest relative rate that is still `even`.
    Groups that are `too_small` keep their own intervals, but stay out of WERM and of the finding.
    """
    cells = len(evidence.counts.impostors)
    compared = np.append(np.ones(cells - 1, bool) if too_small is None else ~too_small, False)
    overall: dict[str, NDArray[Any]] = {
        column: np.full(len(points), np.nan)
        for column in [
            *_ends(*_OVERALL, *_WORST_OVER_BEST),
            *_WORST_OVER_BEST,
            "werm_noise_floor",
            "possible_gap",
        ]
    }
    overall["finding"] = np.full(len(points), gaps.CANNOT_TELL, object)
    shape = len(points), cells - 1
    by_group: dict[str, NDArray[Any]] = {
        column: np.full(shape, np.nan)
        for column in [*_ends(*_BY_GROUP, *_VERSUS_REST), *_VERSUS_REST, *_SIZES]
    }
    by_group |= {column: np.zeros(shape, bool) for column in ("fmr_gap", "fnmr_gap")}
    subjects = evidence.subjects.astype(float)
    if not evidence.independent:
        by_group["subjects"][:] = subjects[:-1]

    multipliers = Multipliers(int(evidence.buckets.bucket.max(initial=0)) + 1, cells, seed)
    for first, members in positions_by_code(np.array([point.baseline for point in points], np.int64)):
        baseline = None
        for index in [first, *members[members != first]]:
            kinds, point = error_rates(evidence, index), points[index]
            z = multipliers.deviates(kinds, baseline=index == first)
            # Beside a fixed threshold, a method aims at the baseline's FMR, which is itself uncertain.
            target_drift = baseline.drift if baseline and points[first].fixed else 0.0
            found = _estimate(kinds, compared, z, point, target_drift, alpha, seed)
            baseline = baseline or found
            _add_differences(found, baseline)
            for name, figure in found.figures.items():
                overall[f"{name}_low"][index], overall[f"{name}_high"][index] = figure.low, figure.high
            overall["werm_noise_floor"][index] = found.noise_floor

            for name, kind in zip(_WORST_OVER_BEST, kinds, strict=True):
                for column, value in worst_over_best(kind, compared).as_columns(name).items():
                    overall[column][index] = value
            finding = gaps.find(kinds, compared, tolerance)
            overall["finding"][index], overall["possible_gap"][index] = finding.outcome, finding.possible_gap
            columns = _group_columns(kinds, finding, point.operating_fmr)
            if finding.outcome == gaps.CANNOT_TELL:
                needed = gaps.subjects_needed(kinds, subjects, compared, point.operating_fmr, tolerance)
                columns["subjects_needed"] = needed
            for column, values in columns.items():
                by_group[column][index] = values[:-1]
    by_group["supported"] = by_group["comparisons_needed"] == 0
    return Intervals(overall, by_group)


def _ends(*names: str) -> list[str]:
    """Return the column names `<name>_low` and `<name>_high` for each name."""
    return [f"{name}_{end}" for name in names for end in ("low", "high")]


def _group_columns(
    kinds: Sequence[ErrorRates], finding: gaps.Finding, operating_fmr: float
) -> dict[str, NDArray[Any]]:
    """Return the per-group intervals, gaps and `comparisons_needed` at one operating point, as columns.

    The intervals are those of the FMR and FNMR, of the relative rates, and of the ratios to the other groups.
    Each array has an item per group, and a last for the pairs across groups.
    """
    false_matches, non_matches = kinds
    rates = *false_matches.interval(), *non_matches.interval()
    relatives = *false_matches.relative_interval(), *non_matches.relative_interval()
    columns: dict[str, NDArray[Any]] = dict(zip(_ends(*_BY_GROUP), rates + relatives, strict=True))
    for name, found in zip(("fmr", "fnmr"), finding.versus_rest, strict=True):
        columns |= {
            f"{name}_versus_rest": found.ratio,
            f"{name}_versus_rest_low": found.low,
            f"{name}_versus_rest_high": found.high,
            f"{name}_gap": found.gap,
        }
    if operating_fmr > 0 and false_matches.pairs.any():
        enough = np.rint(SUPPORTING_ERRORS * false_matches.design_effect / operating_fmr)
        columns["comparisons_needed"] = np.maximum(enough - false_matches.pairs, 0)
    return columns


def _overall_interval(pooled: ErrorRates) -> tuple[float, float]:
    low, high = pooled.interval()
    return low.item(), high.item()


def _estimate(
    kinds: Sequence[ErrorRates],
    compared: Bools,
    z: Floats,
    point: Point,
    target_drift: Floats | float,
    alpha: float,
    seed: int,
) -> _Estimates:
    """Compute one operating point's overall FMR, TMR, WERM and WERM's two ratios, with their intervals.

    `kinds` holds the groups' FMRs and FNMRs, and `z` the bootstrap's normal deviates, [kind, group, draw].
    `target_drift` holds draws of the log error in the target FMR, or is 0 if the target is exact.
    """
    false_matches, non_matches = kinds
    drift = fmr_drift(false_matches, z[0, -1])
    # Where the true FMR is above its target, the true threshold is stricter than the one found.
    shift = np.zeros_like(drift) if point.fixed else target_drift - drift
    found = _Estimates(drift, threshold_known=point.fixed or bool(false_matches.errors.any()))

    if false_matches.pairs.any():
        pooled = false_matches.pooled
        found.record("fmr", pooled.rate.item(), *_overall_interval(pooled))

    if non_matches.pairs.any():
        pooled = non_matches.pooled
        tmrs = tmr_draws(false_matches, non_matches, z[1, -1], shift)
        if point.fixed:
            high, low = (1 - end for end in _overall_interval(pooled))
        else:
            low, high = np.quantile(tmrs, [TAIL, 1 - TAIL])
        tmr = ((pooled.pairs - pooled.errors) / pooled.pairs).item()
        # With no false match, the true threshold may lie anywhere above the one found.
        found.record("tmr", tmr, low if found.threshold_known else 0.0, high, tmrs)

    rated = compared & (false_matches.pairs > 0) & (non_matches.pairs > 0)
    if rated.sum() < 2 or not all(kind.errors[rated].any() for kind in kinds):
        return found
    values, ratios, logs = [], [], []
    for name, kind, deviates in zip(("fmr_ratio", "fnmr_ratio"), kinds, z, strict=True):
        draws = rate_draws(false_matches, kind, rated, deviates, shift)
        values.append(worst_to_mean(kind.rate[rated], point.epsilon))
        ratios.append(LogRatio.of(kind, rated, draws, point.epsilon))
        logs.append(log_ratios(draws.middle, point.epsilon).astype(float))
        found.record(name, values[-1], *ratios[-1].interval())
    mixed = ratios[0].mixed(ratios[1], alpha)
    werms = np.exp(alpha * logs[0] + (1 - alpha) * logs[1])
    found.record("werm", werm(values[0], values[1], alpha), *mixed.interval(), werms, math.exp(mixed.centre))
    if "werm" in found.figures:
        found.noise_floor = noise_floor(kinds, rated, alpha, point.epsilon, seed)
    return found


def _add_differences(method: _Estimates, baseline: _Estimates) -> None:
    """Add to a method's figures the differences of its TMR and WERM from the baseline's, with intervals."""
    for name in {"tmr", "werm"} & method.figures.keys() & baseline.figures.keys():
        new, old = method.figures[name], baseline.figures[name]
        if method is baseline:
            low = high = 0.0
        elif name == "werm":
            low, high = werm_difference(new, old)
        elif method.threshold_known and baseline.threshold_known:
            low, high = np.quantile(new.draws - old.draws, [TAIL, 1 - TAIL])
        else:
            low, high = new.low - old.high, new.high - old.low
        method.record(f"{name}_difference", new.value - old.value, low, high)
