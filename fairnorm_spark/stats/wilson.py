"""Wilson's interval, with an effective number of trials for pairs that share subjects."""

import numpy as np

from fairnorm_spark.stats.arrays import Floats

TAIL = 0.025  # the chance left beyond each end of an interval
Z = 1.959963984540054  # the normal deviate that leaves it


def quotient(top: Floats, bottom: Floats, otherwise: Floats | float) -> Floats:
    """`top / bottom` where the bottom is positive."""
    positive = bottom > 0
    return np.where(positive, top / np.where(positive, bottom, 1), otherwise)


def wilson_bound(rate: Floats, trials: Floats, z: Floats | float) -> Floats:
    """The true rate that lies `z` of its own standard errors above the observed one."""
    spread = np.sqrt(trials * rate * (1 - rate) + z * z / 4)
    bound: Floats = (trials * rate + z * z / 2 + z * spread) / (trials + z * z)
    return bound


def wilson(rate: Floats, trials: Floats, z: float = Z) -> tuple[Floats, Floats]:
    # At a rate of 0 or 1, rounding could leave an end a hair on the wrong side of it.
    low = np.clip(wilson_bound(rate, trials, -z), 0, rate)
    return low, np.clip(wilson_bound(rate, trials, z), rate, 1)


def effective_trials(errors: Floats, pairs: Floats, variance: Floats, cluster_squares: Floats) -> Floats:
    """n*: how many independent pairs would give the error count this `variance`. At most `pairs`.

    No errors, nothing but errors, or a lone cluster say nothing of how errors cluster. Each cluster is
    then taken to err as a whole; `cluster_squares` is the sum of their squared sizes.
    """
    clusters = quotient(pairs * pairs, cluster_squares, 0)
    measured = (errors > 0) & (errors < pairs) & (clusters > 1 + 1e-9)
    trials = np.where(measured, quotient(errors * (pairs - errors), variance, pairs), clusters)
    capped: Floats = np.minimum(trials, pairs)
    return capped
