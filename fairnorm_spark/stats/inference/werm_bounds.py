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

# The far end of a difference is at most this many times as far from 0 as the draws put it.
_MOST_SHRINKAGE = 4
# Two margins add by this power: 2 would suit independent noise, and 1 the bias that they also hold.
_MARGIN_POWER = 1.2


def _upper(draws: Floats) -> float:
    """Return the 97.5th percentile of the draws."""
    return float(np.quantile(draws, 1 - TAIL))


def _contrasts(rates: Floats, others: Floats, epsilon: float) -> Floats:
    """Return the log of each group's rate over the geometric mean of all the groups' rates, for each draw.

    In that mean, the group's own rate comes from `rates`, and the other groups' from `others`.
    """
    logs = np.log(others + epsilon)
    contrasts: Floats = np.log(rates) - (logs.sum(axis=0) - logs + np.log(rates + epsilon)) / len(rates)
    return contrasts


def log_ratios(rates: Floats, epsilon: float) -> Floats:
    """Return, for each draw, the log of the highest group's rate over the geometric mean of all the rates.

    `rates` is [group, draw], and `epsilon` is added to each rate in the mean.
    """
    ratios: Floats = np.log(rates.max(axis=0)) - np.log(rates + epsilon).mean(axis=0)
    return ratios


def _row_quantiles(draws: Floats, *shares: float) -> list[Floats]:
    """Return, for each of `shares`, a column with that quantile of each row, as the nearest order statistic.

    Sorting is faster here than `np.quantile`.
    """
    ordered = np.sort(draws, axis=1)
    return [ordered[:, [round(share * (draws.shape[1] - 1))]] for share in shares]


def _lower_band(contrasts: Floats) -> tuple[float, Floats]:
    """Return a lower confidence bound on the largest of the groups' contrasts, and each draw's shortfall.

    A contrast is a group's log rate minus the groups' mean log rate, and `contrasts` holds their bootstrap
    draws, [group, draw]. The bound is the highest of the groups' simultaneous lower bounds. A shortfall is
    the most by which a contrast that may be the largest lies below its own bound.
    """
    (centre,), error = _row_quantiles(contrasts, 0.5), np.maximum(contrasts.std(axis=1, keepdims=True), 1e-6)
    band = centre - error * _upper(((centre - contrasts) / error).max(axis=0))
    # A group that lies well below the bound is not the worst, and its noise need not be paid for.
    slack = np.maximum(band.max() - centre - error, 0)
    return float(band.max()), (band - contrasts - slack).max(axis=0)


def _upper_draws(contrasts: Floats) -> Floats:
    """Return bootstrap draws whose 97.5th percentile is an upper bound on the worst group's log ratio.

    `contrasts` is [group, draw]: the log of each group's rate over the groups' geometric mean. The result
    follows the group with the highest upper bound, held down by the groups that are close behind it, since
    the largest estimate is too low only when all of theirs are. Each is taken to lie one standard error
    further behind than it seems.
    """
    centre, bound = _row_quantiles(contrasts, 0.5, 1 - TAIL)
    first = bound.argmax()
    behind = np.maximum(centre[first] - centre, 0) + (contrasts - contrasts[first]).std(axis=1, keepdims=True)
    draws: Floats = centre[first] + (contrasts - centre + behind).min(axis=0)
    return draws


@dataclass(frozen=True)
class LogRatio:
    """The bootstrap statistics that bound the log of the worst group's rate over the groups' geometric mean.

    There is one for the FMR and one for the FNMR, and their weighted sum bounds the log of WERM. `interval`
    turns the statistics into a 95% interval.
    """

    banded: float  # the largest contrast, after each is lowered to its simultaneous (max-t) bound
    shortfall: Floats  # in each draw, the most by which a contrast that may be largest lies below its bound
    worst: Floats  # draws for the upper bound
    least: float  # the value for equal rates, which no system can go below
    centre: float  # the largest of the contrasts' mean draws

    @classmethod
    def of(cls, kind: ErrorRates, rated: Bools, draws: RateDraws, epsilon: float) -> "LogRatio":
        """Compute the statistics that bound the worst-to-mean ratio of the groups' FMRs or FNMRs.

        `draws` are bootstrap draws of the rates of the groups that the mask `rated` selects.
        """
        contrasts = _contrasts(draws.middle, draws.middle, epsilon)
        # A group with no errors cannot be shown to be the worst.
        banded, shortfall = _lower_band(contrasts[kind.errors[rated] > 0])
        worst = _upper_draws(_contrasts(draws.high, draws.middle, epsilon))

        # The worst rate is at least the mean rate, whose lowest draw adds next to no chance of a miss.
        rate = float(draws.low.mean(axis=0).min())
        least = float(np.log(rate / (rate + epsilon)))
        return cls(banded, shortfall, worst, least, float(contrasts.mean(axis=1).max()))

    def mixed(self, other: "LogRatio", alpha: float) -> "LogRatio":
        """Combine the bounds of two log ratios with weights `alpha` and 1 − `alpha`, as log WERM does."""
        return LogRatio(
            alpha * self.banded + (1 - alpha) * other.banded,
            alpha * self.shortfall + (1 - alpha) * other.shortfall,
            alpha * self.worst + (1 - alpha) * other.worst,
            alpha * self.least + (1 - alpha) * other.least,
            alpha * self.centre + (1 - alpha) * other.centre,
        )

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the worst-to-mean ratio, or of WERM after `mixed`, not of its log."""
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
    centre: float  # the value of the rates about which the draws vary, none of which is 0


def werm_difference(method: Resampled, baseline: Resampled) -> tuple[float, float]:
    """Return a 95% interval for a method's WERM minus the baseline's.

    It is the spread of their paired draws, stretched away from 0.

    Noise raises a low WERM more than a high one, so it shrinks their difference. The end that confirms a
    change is therefore safe as it is. The other moves out, as far as the two WERMs' own margins allow.
    """
    difference, centre = method.value - baseline.value, method.centre - baseline.centre
    reach = float(np.ptp(np.quantile(method.draws - baseline.draws, [TAIL, 1 - TAIL]))) / 2

    def upper_end(sign: int, *margins: float) -> float:
        end = max(sign * centre + reach, sign * difference)
        furthest = sign * difference + float(np.linalg.norm(margins, _MARGIN_POWER))
        return max(end, min(_MOST_SHRINKAGE * end, furthest))

    return (
        -upper_end(-1, method.value - method.low, baseline.high - baseline.value),
        upper_end(1, method.high - method.value, baseline.value - baseline.low),
    )


def noise_floor(kinds: Sequence[ErrorRates], rated: Bools, alpha: float, epsilon: float, seed: int) -> float:
    """Simulate the WERM that chance alone gives: its 95th percentile if all groups had the same true rates.

    Each `rated` group's errors are drawn binomially, at the pooled rate and its own effective sample size.
    """
    random = np.random.default_rng(seed)
    logs = []
    for kind in kinds:
        rate = kind.errors[rated].sum() / kind.pairs[rated].sum()
        trials = np.maximum(np.rint(kind.pairs / kind.design_effect), 1).astype(np.int64)[rated, None]
        errors = random.binomial(trials, rate, (len(trials), draw_count(len(trials))))
        ratios = log_ratios(np.maximum(errors / trials, TINY), epsilon)
        logs.append(np.where(errors.any(axis=0), ratios, np.nan))  # no errors, no WERM
    return float(np.exp(np.nanquantile(alpha * logs[0] + (1 - alpha) * logs[1], 0.95)))
