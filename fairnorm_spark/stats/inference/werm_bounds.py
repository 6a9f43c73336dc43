"""Intervals for WERM and its two ratios, and the noise floor: the WERM that chance alone gives.

The log of a ratio is the largest of the groups' contrasts, log rate − mean log(rate + ε). The largest of
several noisy figures is biased upward, so percentiles of its draws would miss a fair system every time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.inference.rates import TAIL, ErrorRates
from fairnorm_spark.stats.inference.resampling import TINY, RateDraws, draw_count


def _upper(draws: Floats) -> float:
    return float(np.quantile(draws, 1 - TAIL))


def _contrasts(own: Floats, others: Floats, epsilon: float) -> Floats:
    """Compute each group's contrast, with its own rate from `own` and the other groups' from `others`."""
    logs = np.log(others + epsilon)
    contrasts: Floats = np.log(own) - (logs.sum(axis=0) - logs + np.log(own + epsilon)) / len(own)
    return contrasts


def log_ratios(rates: Floats, epsilon: float) -> Floats:
    """Compute the log of the worst-to-mean ratio for each draw of rates, [group, draw]."""
    ratios: Floats = np.log(rates.max(axis=0)) - np.log(rates + epsilon).mean(axis=0)
    return ratios


@dataclass(frozen=True)
class LogRatio:
    """The bounds on the log of one ratio. A weighted sum of two of these bounds the log of WERM."""

    banded: float  # the largest contrast, after each is lowered to its simultaneous (max-t) bound
    shortfall: Floats  # in each draw, the most by which a contrast lies below its bound
    worst: Floats  # draws of the contrast that may be largest
    least: float  # the value for equal rates, which no system can go below

    @classmethod
    def of(cls, kind: ErrorRates, rated: Bools, draws: RateDraws, epsilon: float) -> "LogRatio":
        low = _contrasts(draws.low, draws.high, epsilon)
        # A group with no errors cannot be shown to be the worst.
        low = low[kind.errors[rated] > 0]
        centre = np.median(low[:, :: len(low) // 100 + 1], axis=1, keepdims=True)
        error = np.maximum(low.std(axis=1, keepdims=True), 1e-6)
        band = centre - error * _upper(((centre - low) / error).max(axis=0))

        high = _contrasts(draws.high, draws.low, epsilon)
        worst = high[np.argmax(np.quantile(high, 1 - TAIL, axis=1))]

        # The worst rate is at least the mean rate, whose lowest draw adds next to no chance of a miss.
        rate = float(draws.low.mean(axis=0).min())
        return cls(float(band.max()), (band - low).max(axis=0), worst, float(np.log(rate / (rate + epsilon))))

    def mixed(self, other: "LogRatio", alpha: float) -> "LogRatio":
        return LogRatio(
            alpha * self.banded + (1 - alpha) * other.banded,
            alpha * self.shortfall + (1 - alpha) * other.shortfall,
            alpha * self.worst + (1 - alpha) * other.worst,
            alpha * self.least + (1 - alpha) * other.least,
        )

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the ratio itself, not of its log."""
        # Two bands seldom fail together, so a mixture's shortfall gives some of the width back.
        low = max(self.banded - _upper(self.shortfall), self.least)
        return float(np.exp(low)), float(np.exp(_upper(self.worst)))


@dataclass(frozen=True)
class Resampled:
    """A figure with its 95% interval and its bootstrap draws."""

    value: float
    low: float
    high: float
    draws: Floats


def werm_difference(method: Resampled, baseline: Resampled) -> tuple[float, float]:
    """Bound a difference of WERMs by the hull of three intervals: percentile, basic and recovered.

    The first two are mirror images. Both miss where noise inflates one WERM far more than the other, as
    with many groups. Each WERM's own interval allows for that, so the third is recovered from those: it
    adds their margins as one adds correlated errors.
    """
    difference = method.value - baseline.value
    reach = np.abs(np.quantile(method.draws - baseline.draws, [TAIL, 1 - TAIL]) - difference).max()
    covariance = np.cov(method.draws, baseline.draws)
    correlation = covariance[0, 1] / max(np.sqrt(covariance[0, 0] * covariance[1, 1]), TINY)

    def margin(first: float, second: float) -> float:
        return float(np.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, reach**2)))

    below = margin(method.value - method.low, baseline.high - baseline.value)
    above = margin(method.high - method.value, baseline.value - baseline.low)
    return difference - below, difference + above


def noise_floor(kinds: Sequence[ErrorRates], rated: Bools, alpha: float, epsilon: float, seed: int) -> float:
    """Simulate the 95th percentile of WERM for groups with equal true rates and these effective counts."""
    random = np.random.default_rng(seed)
    logs = []
    for kind in kinds:
        rate = kind.errors[rated].sum() / kind.pairs[rated].sum()
        trials = np.maximum(np.rint(kind.pairs / kind.design_effect), 1).astype(np.int64)[rated, None]
        errors = random.binomial(trials, rate, (len(trials), draw_count(len(trials))))
        ratios = log_ratios(np.maximum(errors / trials, TINY), epsilon)
        logs.append(np.where(errors.any(axis=0), ratios, np.nan))  # no errors, no WERM
    return float(np.exp(np.nanquantile(alpha * logs[0] + (1 - alpha) * logs[1], 0.95)))
