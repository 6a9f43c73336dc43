"""Error rates adjusted to a common mix of strata, by direct standardization.

Their intervals allow for pairs that share subjects.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import gammaincinv, stdtrit

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.inference.estimates import Estimate
from fairnorm_spark.stats.inference.evidence import Buckets, Counts, Evidence, Squares
from fairnorm_spark.stats.inference.intervals import Point, intervals
from fairnorm_spark.stats.inference.rates import TAIL, Z, divide_or, wilson

BUCKETS = 64


@dataclass(frozen=True)
class Adjusted:
    """Each group's FMR or FNMR, standardized to a common mix of strata, with its variance.

    The rate is NaN for a group that has no pairs in a stratum with weight.
    """

    rate: Floats
    variance: Floats
    step: Floats  # the most that one more error could add to the rate
    most_trials: Floats

    def of(self, groups: Bools) -> Adjusted:
        """Return the rates of only the groups that the mask selects."""
        return Adjusted(self.rate[groups], self.variance[groups], self.step[groups], self.most_trials[groups])

    def no_surer_than(self, rate: Floats, low: Floats, high: Floats) -> Adjusted:
        """Return a copy whose effective sample sizes are capped at those of the unadjusted rates.

        The caps are inferred from each unadjusted `rate` and its 95% interval, `low` to `high`, which is wide
        when a few people make most of the errors.
        """
        ends = [divide_or(Z * Z * end * (1 - end), (end - rate) ** 2, np.inf) for end in (low, high)]
        trials = np.minimum(*(np.where(end > 0, end, np.inf) for end in ends))  # Wilson's bounds, solved
        return replace(self, most_trials=trials)

    def interval(self) -> tuple[Floats, Floats]:
        """Return the lower and the upper bounds of the 95% interval of each group's adjusted rate.

        It is Fay and Feuer's gamma interval, extended to Wilson's where that is wider.
        """

        def quantile(mean: Floats, variance: Floats, level: float) -> Floats:
            ends: Floats = divide_or(variance, mean, 0) * gammaincinv(divide_or(mean**2, variance, 1), level)
            return np.where(np.isnan(mean), np.nan, ends)

        low, high = wilson(self.rate, np.minimum(self.most_trials, 1e18))
        high = np.maximum(high, quantile(self.rate + self.step, self.variance + self.step**2, 1 - TAIL))
        return np.minimum(low, quantile(self.rate, self.variance, TAIL)), np.minimum(high, 1)

    @property
    def trials(self) -> Floats:
        """Each group's effective sample size: the number of independent pairs that would be as precise."""
        return np.minimum((self.rate + self.step) / (self.variance + self.step**2), self.most_trials)


def stratum_weights(pairs: Floats, compared: Bools, usable: Bools) -> Floats:
    """Return each stratum's weight in the standardized rates: its share of the compared groups' pairs.

    A stratum gets 0 unless it is `usable` and every `compared` group has pairs in it.
    """
    of_compared = pairs[compared & pairs.any(axis=1)]
    counted = np.where(of_compared.all(axis=0) & usable, of_compared.sum(axis=0), 0)
    return divide_or(counted, counted.sum(), 0)


def adjusted(errors: Floats, pairs: Floats, weights: Floats, sides: int) -> Adjusted:
    """Compute each group's error rate as a weighted mean over strata, with its cluster-robust variance.

    The counts are by [group, stratum, bucket of subjects], and each pair is in them `sides` times.
    """
    totals = pairs.sum(axis=2) / sides
    rates, steps = divide_or(errors.sum(axis=2) / sides, totals, 0), divide_or(weights, totals, 0)
    residuals = np.einsum("gs,gsb->gb", steps, errors - rates[:, :, None] * pairs)
    binomial = (steps**2 * totals * rates * (1 - rates)).sum(axis=1)
    # Two buckets each hold an impostor pair's own noise, which must count once.
    variance = np.maximum(np.square(residuals).sum(axis=1) - (sides - 1) * binomial, binomial)
    student = stdtrit(np.maximum(pairs.any(axis=1).sum(axis=1) - 1, 1), 1 - TAIL) / Z
    known = np.where(weights.any() & (totals[:, weights > 0] > 0).all(axis=1), 1, np.nan)
    clustering = divide_or(variance, binomial, 1)
    return Adjusted(
        rates @ weights * known,
        variance * student**2,
        steps.max(axis=1) * clustering * student**2,
        np.full(len(known), np.inf),
    )


def werm_interval(
    fmr: Adjusted, fnmr: Adjusted, alpha: float, epsilon: float, seed: int
) -> tuple[float, float]:
    """Return a 95% interval for the WERM of the groups' FMRs and FNMRs after adjusting for strata.

    It is bootstrapped as for an audit of independent pairs with these rates and effective sample sizes.
    """
    pairs = [np.nan_to_num(np.r_[kind.trials, 0]) for kind in (fmr, fnmr)]
    errors = [np.nan_to_num(np.r_[kind.rate * kind.trials, 0])[None] for kind in (fmr, fnmr)]
    counts, none = Counts(*pairs, *errors), np.zeros(0, np.int64)
    squares = [Squares(wrong, wrong, size) for wrong, size in zip(errors, pairs, strict=True)]
    people, buckets = (
        np.ceil(np.maximum(*pairs)).astype(np.int64),
        Buckets(none, none, none, none, none[None], none[None]),
    )
    evidence = Evidence(
        counts, counts, counts, people, people, people, squares[0], squares[0], squares[1], buckets, True
    )
    found = intervals(evidence, [Point(0, True, 0.0, epsilon)], alpha=alpha, seed=seed).overall
    return found["werm_low"][0], found["werm_high"][0]


def adjusted_ratio(
    group: Estimate, others: Sequence[Estimate], pairs: Floats, measured: Estimate
) -> Estimate:
    """Estimate a group's adjusted rate over the mean of the other groups', weighted by their `pairs`.

    The intervals are joined by Zou's MOVER. `measured` is the ratio before adjustment: its interval allows
    for few people, and adjusting must not make a gap look surer.
    """
    weights = pairs / pairs.sum()
    rates, lows, highs = np.array([astuple(other) for other in others]).T
    mean = weights @ rates
    down, up = np.linalg.norm(weights * (lows - rates)), np.linalg.norm(weights * (highs - rates))
    with np.errstate(divide="ignore"):  # an interval that reaches 0 leaves the ratio's without an end
        below = np.hypot(np.log(group.low / group.value), np.log(1 + up / mean))
        above = np.hypot(np.log(group.high / group.value), np.log(np.maximum(1 - down / mean, 0)))
        if 0 < measured.value < np.inf:
            below = max(below, -np.log(measured.low / measured.value))
            above = max(above, np.log(measured.high / measured.value))
    ratio = group.value / mean
    return Estimate(ratio, ratio * np.exp(-below), ratio * np.exp(above))
