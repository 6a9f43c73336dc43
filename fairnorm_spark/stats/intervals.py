"""95% intervals for an audit's figures, which allow for pairs that share subjects.

docs/statistics.md gives the methods and their measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairnorm_spark.stats.arrays import Floats, positions_by_code
from fairnorm_spark.stats.evidence import Evidence
from fairnorm_spark.stats.fairness import werm, worst_to_mean
from fairnorm_spark.stats.resampling import Multipliers, fmr_drift, rate_draws, tmr_draws
from fairnorm_spark.stats.tally import Tally, tallies
from fairnorm_spark.stats.werm_bounds import Estimate, LogRatio, log_ratios, noise_floor, werm_difference
from fairnorm_spark.stats.wilson import TAIL, wilson

# The "rule of 30": this many independent errors place a rate within about a third of its value.
SUPPORTING_ERRORS = 30

_OVERALL = ("fmr", "tmr", "werm", "fmr_ratio", "fnmr_ratio", "werm_difference", "tmr_difference")
_BY_GROUP = ("fmr", "fnmr", "fmr_relative", "fnmr_relative")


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
class _Figures:
    """One point's bounds, and the estimates and draws that its differences from another need."""

    drift: Floats
    pinned: bool  # the data say where the threshold lies
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    estimates: dict[str, float] = field(default_factory=dict)
    draws: dict[str, Floats] = field(default_factory=dict)
    noise_floor: float = math.nan

    def record(self, name: str, estimate: float, low: float, high: float) -> None:
        if not math.isnan(estimate):
            self.estimates[name] = estimate
            self.bounds[name] = min(low, estimate), max(high, estimate)

    def estimate(self, name: str) -> Estimate:
        return Estimate(self.estimates[name], *self.bounds[name], self.draws[name])


def intervals(evidence: Evidence, points: Sequence[Point], *, alpha: float, seed: int) -> Intervals:
    """Every interval of one system under one protocol. `alpha` is WERM's weight on the FMR."""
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
            kinds, point = tallies(evidence, index), points[index]
            z = multipliers.deviates(kinds, baseline=index == first)
            # Beside a fixed threshold, a method aims at the baseline's FMR, which is itself uncertain.
            target_drift = baseline.drift if baseline and points[first].fixed else 0.0
            figures = _figures(kinds, z, point, target_drift, alpha, seed)
            baseline = baseline or figures
            _add_differences(figures, baseline)
            for name, (low, high) in figures.bounds.items():
                overall[f"{name}_low"][index], overall[f"{name}_high"][index] = low, high
            overall["werm_noise_floor"][index] = figures.noise_floor
            for column, values in _group_columns(*kinds, point.operating_fmr).items():
                by_group[column][index] = values[:-1]
    by_group["supported"] = by_group["comparisons_needed"] == 0
    return Intervals(overall, by_group)


def _ends(*names: str) -> list[str]:
    return [f"{name}_{end}" for name in names for end in ("low", "high")]


def _group_columns(false_matches: Tally, misses: Tally, operating_fmr: float) -> dict[str, Floats]:
    rates = *false_matches.interval(), *misses.interval()
    relatives = *false_matches.relative_interval(), *misses.relative_interval()
    columns = dict(zip(_ends(*_BY_GROUP), rates + relatives, strict=True))
    if operating_fmr > 0:
        enough = np.rint(SUPPORTING_ERRORS * false_matches.design_effect / operating_fmr)
        columns["comparisons_needed"] = np.maximum(enough - false_matches.pairs, 0)
    return columns


def _cautious_interval(pooled: Tally) -> tuple[float, float]:
    low, high = wilson(pooled.rate, pooled.cautious_trials)
    return low.item(), high.item()


def _figures(
    kinds: tuple[Tally, Tally], z: Floats, point: Point, target_drift: Floats | float, alpha: float, seed: int
) -> _Figures:
    false_matches, misses = kinds
    drift = fmr_drift(false_matches, z[0, -1])
    # Where the true FMR is above its target, the true threshold is stricter than the one found.
    shift = np.zeros_like(drift) if point.fixed else target_drift - drift
    figures = _Figures(drift, pinned=point.fixed or bool(false_matches.errors.any()))

    if false_matches.pairs.any():
        pooled = false_matches.pooled
        figures.record("fmr", pooled.rate.item(), *_cautious_interval(pooled))

    if misses.pairs.any():
        pooled = misses.pooled
        figures.draws["tmr"] = tmr_draws(false_matches, misses, z[1, -1], shift)
        if point.fixed:
            high, low = (1 - end for end in _cautious_interval(pooled))
        else:
            low, high = np.quantile(figures.draws["tmr"], [TAIL, 1 - TAIL])
        tmr = ((pooled.pairs - pooled.errors) / pooled.pairs).item()
        # With no false match, the true threshold may lie anywhere above the one found.
        figures.record("tmr", tmr, low if figures.pinned else 0.0, high)

    rated = (false_matches.pairs > 0) & (misses.pairs > 0)
    rated[-1] = False
    if rated.sum() < 2 or not all(kind.errors[rated].any() for kind in kinds):
        return figures
    values, ratios, logs = [], [], []
    for name, kind, deviates in zip(("fmr_ratio", "fnmr_ratio"), kinds, z, strict=True):
        draws = rate_draws(false_matches, kind, rated, deviates, shift)
        values.append(worst_to_mean(kind.rate[rated], point.epsilon))
        ratios.append(LogRatio.of(kind, rated, draws, point.epsilon))
        logs.append(log_ratios(draws.middle, point.epsilon).astype(float))
        figures.record(name, values[-1], *ratios[-1].interval())
    figures.record("werm", werm(values[0], values[1], alpha), *ratios[0].mixed(ratios[1], alpha).interval())
    if "werm" in figures.bounds:
        figures.draws["werm"] = np.exp(alpha * logs[0] + (1 - alpha) * logs[1])
        figures.noise_floor = noise_floor(kinds, rated, alpha, point.epsilon, seed)
    return figures


def _add_differences(method: _Figures, baseline: _Figures) -> None:
    for name in method.draws.keys() & baseline.draws.keys():
        new, old = method.estimate(name), baseline.estimate(name)
        if method is baseline:
            low = high = 0.0
        elif name == "werm":
            low, high = werm_difference(new, old)
        elif method.pinned and baseline.pinned:
            low, high = np.quantile(new.draws - old.draws, [TAIL, 1 - TAIL])
        else:
            low, high = new.low - old.high, new.high - old.low
        method.record(f"{name}_difference", new.value - old.value, low, high)
