"""The highest group's rate over the lowest group's, with an interval that allows for how they were chosen."""

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.inference.estimates import Estimate
from fairnorm_spark.stats.inference.rates import TAIL, ErrorRates, divide_or, ratio_bounds

_CANDIDATES = 12  # of many groups, only so many can give the widest ratio at either end


def worst_over_best(kind: ErrorRates, compared: Bools) -> Estimate:
    """Estimate the highest error rate over the lowest among the `compared` groups, with a 95% interval.

    It is infinite if the best of them has no error.

    The true ratio is that of one couple of groups, so the highest of all couples' upper bounds lies above
    it. Any couple may look unequal by chance, so the lower bounds share their 2.5% among all the couples.
    """
    compared = compared & (kind.pairs > 0)
    groups = int(compared.sum())
    if groups < 2 or not kind.errors[compared].any():
        return Estimate()
    rates, trials = kind.rate[compared], kind.adjusted_trials[compared]
    lows, highs = (end[compared] for end in kind.interval())
    value = float(divide_or(rates.max(), rates.min(), np.inf))

    def bounds(worse: Ints, better: Ints, tail: float) -> tuple[Floats, Floats]:
        """Return lower and upper bounds on the ratio of error rates, for couples of two different groups.

        `worse` and `better` are rankings of the groups' indices. Each of the first `_CANDIDATES` in `worse`
        is divided by each of those in `better`. `tail` is the chance left beyond each bound.
        """
        first, second = np.meshgrid(worse[:_CANDIDATES], better[:_CANDIDATES])
        couples = np.stack([first[first != second], second[first != second]])
        return ratio_bounds(rates[couples], trials[couples], tail)

    low = bounds(np.argsort(-lows), np.argsort(highs), TAIL / (groups * (groups - 1) / 2))[0].max()
    high = bounds(np.argsort(-highs), np.argsort(lows), TAIL)[1].max()
    return Estimate(value, float(np.clip(low, 1, value)), float(max(high, value)))
