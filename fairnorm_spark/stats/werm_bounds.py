"""Bounds on WERM and its two ratios, and the WERM that chance alone gives.

The log of a ratio is the largest of the groups' contrasts, log rate − mean log(rate + ε). The largest of
several noisy figures is biased upward, so percentiles of its draws would miss a fair system every time.
"""

from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.resampling import TINY, RateDraws, draw_count
from fairnorm_spark.stats.tally import Tally
from fairnorm_spark.stats.wilson import TAIL, wilson

# Far enough out that the least ratio, which rests on it, adds nothing to the chance of a miss.
_SURE_Z = 4.0


def _upper(draws: Floats) -> float:
    return float(np.quantile(draws, 1 - TAIL))


def _contrasts(own: Floats, others: Floats, epsilon: float) -> Floats:
    """Each group's contrast, with its own rate from `own` and the other groups' from `others`."""
    logs = np.log(others + epsilon)
    contrasts: Floats = np.log(own) - (logs.sum(axis=0) - logs + np.log(own + epsilon)) / len(own)
    return contrasts


def log_ratios(rates: Floats, epsilon: float) -> Floats:
    """The log of the worst-to-mean ratio of each draw of rates, [group, draw]."""
    ratios: Floats = np.log(rates.max(axis=0)) - np.log(rates + epsilon).mean(axis=0)
    return ratios


@dataclass(frozen=True)
class LogRatio:
    """What bounds the log of one ratio. Weighted sums of two of these bound the log of WERM."""

    banded: float  # the largest contrast, after each is lowered to its simultaneous (max-t) bound
    shortfall: Floats  # in each draw, the most by which a contrast lies below its bound
    worst: Floats  # draws of the contrast that may be largest
    least: float  # the value for equal rates, which no system can go below

    @classmethod
    def of(cls, kind: Tally, rated: Bools, draws: RateDraws, epsilon: float) -> "LogRatio":
        low = _contrasts(draws.low, draws.high, epsilon)
        # A group with no errors cannot be shown to be the worst.
        low = low[kind.errors[rated] > 0]
        centre = np.median(low[:, :: len(low) // 100 + 1], axis=1, keepdims=True)
        error = np.maximum(low.std(axis=1, keepdims=True), 1e-6)
        band = centre - error * _upper(((centre - low) / error).max(axis=0))

        high = _contrasts(draws.high, draws.low, epsilon)
        worst = high[np.argmax(np.quantile(high, 1 - TAIL, axis=1))]

        # The worst group's rate is at least that of the groups together.
        together = kind.errors[rated].sum() / kind.pairs[rated].sum()
        trials = kind.pairs[rated].sum() / (kind.pairs / kind.cautious_trials)[rated].max()
        rate = max(float(wilson(together, trials, _SURE_Z)[0]), TINY)
        return cls(float(band.max()), (band - low).max(axis=0), worst, float(np.log(rate / (rate + epsilon))))

    def mixed(self, other: "LogRatio", alpha: float) -> "LogRatio":
        return LogRatio(
            alpha * self.banded + (1 - alpha) * other.banded,
            alpha * self.shortfall + (1 - alpha) * other.shortfall,
            alpha * self.worst + (1 - alpha) * other.worst,
            alpha * self.least + (1 - alpha) * other.least,
        )

    def interval(self) -> tuple[float, float]:
        """Of the ratio itself. Two bands seldom fail together, so a mixture's shortfall gives some back."""
        low = max(self.banded - _upper(self.shortfall), self.least)
        return float(np.exp(low)), float(np.exp(_upper(self.worst)))


def difference_interval(estimate: float, draws: Floats) -> tuple[float, float]:
    """The hull of the percentile interval and the basic one, which is its mirror image in the estimate."""
    reach = float(np.abs(np.quantile(draws, [TAIL, 1 - TAIL]) - estimate).max())
    return estimate - reach, estimate + reach


def noise_floor(kinds: tuple[Tally, Tally], rated: Bools, alpha: float, epsilon: float, seed: int) -> float:
    """The 95th percentile of WERM if all groups had the same true rates, and these effective counts."""
    random = np.random.default_rng(seed)
    logs = []
    for kind in kinds:
        rate = kind.errors[rated].sum() / kind.pairs[rated].sum()
        trials = np.maximum(np.rint(kind.pairs / kind.design_effect), 1).astype(np.int64)[rated, None]
        errors = random.binomial(trials, rate, (len(trials), draw_count(len(trials))))
        ratios = log_ratios(np.maximum(errors / trials, TINY), epsilon)
        logs.append(np.where(errors.any(axis=0), ratios, np.nan))  # no errors, no WERM
    return float(np.exp(np.nanquantile(alpha * logs[0] + (1 - alpha) * logs[1], 0.95)))
