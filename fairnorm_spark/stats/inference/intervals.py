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
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.rates import TAIL, ErrorRates, error_rates, wilson
from fairnorm_spark.stats.inference.resampling import Multipliers, fmr_drift, rate_draws, tmr_draws
from fairnorm_spark.stats.inference.werm_bounds import (
    LogRatio,
    Resampled,
    log_ratios,
    noise_floor,
    werm_difference,
)

# The "rule of 30": this many independent errors place a rate within about a third of its value.
SUPPORTING_ERRORS = 30

_OVERALL = ("fmr", "tmr", "werm", "fmr_ratio", "fnmr_ratio", "werm_difference", "tmr_difference")
_BY_GROUP = ("fmr", "fnmr", "fmr_relative", "fnmr_relative")
_NO_DRAWS = np.empty(0)


@dataclass(frozen=True)
class Point:
    """One method at one threshold: an index of the evidence's P axis."""

    baseline: int  # the baseline's point at the same operating point; its own index for the baseline
    fixed: bool  # the threshold was given, not fitted, so it carries no uncertainty
    operating_fmr: float
    epsilon: float


@dataclass(frozen=True)
class Intervals:
    """Columns of the result tables. `supported` is boolean; the rest are floats, NaN where undefined."""

    overall: dict[str, NDArray[Any]]  # [P]
    by_group: dict[str, NDArray[Any]]  # [P, G]


@dataclass
class _Estimates:
    """One point's overall figures, and what its differences from the baseline need."""

    drift: Floats
    threshold_known: bool  # it was given, or a false match shows where it lies
    figures: dict[str, Resampled] = field(default_factory=dict)
    noise_floor: float = math.nan

    def record(self, name: str, value: float, low: float, high: float, draws: Floats = _NO_DRAWS) -> None:
        if not math.isnan(value):
            self.figures[name] = Resampled(value, min(low, value), max(high, value), draws)


def intervals(
    evidence: Evidence,
    points: Sequence[Point],
    *,
    alpha: float,
    seed: int,
    tolerance: float = 1.25,
    too_small: Bools | None = None,
) -> Intervals:
    """Compute every interval of one system under one protocol. `alpha` is WERM's weight on the FMR."""
    cells = len(evidence.counts.impostors)
    shape = len(points), cells - 1
    overall = {column: np.full(len(points), np.nan) for column in [*_ends(*_OVERALL), "werm_noise_floor"]}
    by_group: dict[str, NDArray[Any]] = {
        column: np.full(shape, np.nan) for column in [*_ends(*_BY_GROUP), "subjects", "comparisons_needed"]
    }
    if not evidence.independent:
        by_group["subjects"][:] = evidence.subjects[:-1]

    multipliers = Multipliers(int(evidence.buckets.bucket.max(initial=0)) + 1, cells, seed)
    for first, members in positions_by_code(np.array([point.baseline for point in points], np.int64)):
        baseline = None
        for index in [first, *members[members != first]]:
            kinds, point = error_rates(evidence, index), points[index]
            z = multipliers.deviates(kinds, baseline=index == first)
            # Beside a fixed threshold, a method aims at the baseline's FMR, which is itself uncertain.
            target_drift = baseline.drift if baseline and points[first].fixed else 0.0
            found = _estimate(kinds, z, point, target_drift, alpha, seed)
            baseline = baseline or found
            _add_differences(found, baseline)
            for name, figure in found.figures.items():
                overall[f"{name}_low"][index], overall[f"{name}_high"][index] = figure.low, figure.high
            overall["werm_noise_floor"][index] = found.noise_floor
            for column, values in _group_columns(kinds, point.operating_fmr).items():
                by_group[column][index] = values[:-1]
    by_group["supported"] = by_group["comparisons_needed"] == 0
    return Intervals(overall, by_group)


def _ends(*names: str) -> list[str]:
    return [f"{name}_{end}" for name in names for end in ("low", "high")]


def _group_columns(kinds: Sequence[ErrorRates], operating_fmr: float) -> dict[str, Floats]:
    false_matches, non_matches = kinds
    rates = *false_matches.interval(), *non_matches.interval()
    relatives = *false_matches.relative_interval(), *non_matches.relative_interval()
    columns = dict(zip(_ends(*_BY_GROUP), rates + relatives, strict=True))
    if operating_fmr > 0:
        enough = np.rint(SUPPORTING_ERRORS * false_matches.design_effect / operating_fmr)
        columns["comparisons_needed"] = np.maximum(enough - false_matches.pairs, 0)
    return columns


def _adjusted_interval(pooled: ErrorRates) -> tuple[float, float]:
    low, high = wilson(pooled.rate, pooled.adjusted_trials)
    return low.item(), high.item()


def _estimate(
    kinds: Sequence[ErrorRates],
    z: Floats,
    point: Point,
    target_drift: Floats | float,
    alpha: float,
    seed: int,
) -> _Estimates:
    false_matches, non_matches = kinds
    drift = fmr_drift(false_matches, z[0, -1])
    # Where the true FMR is above its target, the true threshold is stricter than the one found.
    shift = np.zeros_like(drift) if point.fixed else target_drift - drift
    found = _Estimates(drift, threshold_known=point.fixed or bool(false_matches.errors.any()))

    if false_matches.pairs.any():
        pooled = false_matches.pooled
        found.record("fmr", pooled.rate.item(), *_adjusted_interval(pooled))

    if non_matches.pairs.any():
        pooled = non_matches.pooled
        tmrs = tmr_draws(false_matches, non_matches, z[1, -1], shift)
        if point.fixed:
            high, low = (1 - end for end in _adjusted_interval(pooled))
        else:
            low, high = np.quantile(tmrs, [TAIL, 1 - TAIL])
        tmr = ((pooled.pairs - pooled.errors) / pooled.pairs).item()
        # With no false match, the true threshold may lie anywhere above the one found.
        found.record("tmr", tmr, low if found.threshold_known else 0.0, high, tmrs)

    rated = (false_matches.pairs > 0) & (non_matches.pairs > 0)
    rated[-1] = False
    if rated.sum() < 2 or not all(kind.errors[rated].any() for kind in kinds):
        return found
    values, ratios, logs = [], [], []
    for name, kind, deviates in zip(("fmr_ratio", "fnmr_ratio"), kinds, z, strict=True):
        draws = rate_draws(false_matches, kind, rated, deviates, shift)
        values.append(worst_to_mean(kind.rate[rated], point.epsilon))
        ratios.append(LogRatio.of(kind, rated, draws, point.epsilon))
        logs.append(log_ratios(draws.middle, point.epsilon).astype(float))
        found.record(name, values[-1], *ratios[-1].interval())
    bounds = ratios[0].mixed(ratios[1], alpha).interval()
    werms = np.exp(alpha * logs[0] + (1 - alpha) * logs[1])
    found.record("werm", werm(values[0], values[1], alpha), *bounds, werms)
    if "werm" in found.figures:
        found.noise_floor = noise_floor(kinds, rated, alpha, point.epsilon, seed)
    return found


def _add_differences(method: _Estimates, baseline: _Estimates) -> None:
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
