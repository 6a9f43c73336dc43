"""The threshold rule. A pair is accepted if its score is >= the threshold, and ties stay together."""

import math

import numpy as np

from fairnorm_spark.stats.arrays import Floats


def allowed_false_matches(impostors: int, target_fmr: float) -> int:
    """Return the most false matches among so many impostor pairs that keep the FMR within the target.

    2,500 pairs at 0.001 allow 2. The FMR is compared as a float.
    """
    allowed = min(math.floor(target_fmr * impostors) + 1, impostors)
    while allowed > 0 and allowed / impostors > target_fmr:
        allowed -= 1
    return allowed


def just_above(score: float) -> float:
    """Return the next float above a score: the lowest threshold that rejects it."""
    return math.nextafter(score, math.inf)


def fmr_threshold(impostors: Floats, target_fmr: float) -> float:
    """Return the lowest impostor score at which the FMR does not exceed the target.

    If there is none, return the next float above the highest. This is the rule for scores in memory. An
    audit finds the same value by `stats.bracket`, from `allowed_false_matches`, and is tested against this.
    """
    return threshold_for(impostors, allowed_false_matches(len(impostors), target_fmr))


def threshold_for(impostors: Floats, allowed: int) -> float:
    """Return the lowest impostor score that at most `allowed` impostor scores reach.

    If there is none, return the next float above the highest. −inf means no score, and is never accepted.
    """
    values, counts = np.unique(impostors[impostors > -np.inf], return_counts=True)
    within = values[np.cumsum(counts[::-1])[::-1] <= allowed]
    return float(within[0]) if len(within) else just_above(float(values[-1]))
