"""How many subjects an all-against-all audit needs to find a gap. docs/planning.md gives the method.

Clustering is held as correlations of normal scores, which change far less with the rate than those of errors.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, kl_div, ndtr, ndtri, owens_t, stdtrit

from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.inference.gaps import POWER, critical_value
from fairnorm_spark.stats.inference.rates import TAIL, Z

FEWEST_SUBJECTS, MOST_SUBJECTS = 12, 10**9
_STRONGEST = 8


class Clustering(NamedTuple):
    """Three correlations between the scores of two pairs that have people in common, for planning an audit.

    They are for impostor pairs that share one subject, impostor pairs that share both, and genuine pairs of
    the same subject.
    """

    one_subject: float  # impostor pairs
    both_subjects: float  # impostor pairs
    genuine: float  # genuine pairs of one subject


def faces(fmr: float, strength: float = 1) -> Clustering:
    """Return the score correlations that are typical of face matchers at this FMR, scaled by `strength`.

    A strength of 1 gives those of two matchers on LFW, and 0 gives independent pairs.
    """
    # The stricter the threshold, the more of the false matches come from a few subjects.
    one = float(np.interp(math.log10(fmr), [-4, -3, -2], [0.16, 0.12, 0.07]))
    both, genuine = (1 - (1 - usual) ** strength for usual in (0.7, 0.45))
    return Clustering(min(one * strength, both / 2), both, genuine)


def error_correlation(rate: Floats, correlation: float) -> Floats:
    """Return the correlation between two pairs' errors, given the `correlation` of their normal scores.

    Each pair errs with probability `rate`. It is computed by Owen's T function.
    """
    apart = 2 * owens_t(ndtri(rate), math.sqrt((1 - correlation) / (1 + correlation)))
    found: Floats = np.maximum(1 - apart / (rate * (1 - rate)), 0)
    return found


def pair_counts(subjects: int, samples: int) -> tuple[int, int]:
    """Return a group's numbers of `(impostor, genuine)` pairs, if all its samples are compared with all.

    `samples` is the number for each subject.
    """
    return math.comb(subjects, 2) * samples**2, subjects * math.comb(samples, 2)


def design_effect(
    kind: str, rate: Floats, pairs: Floats | float, subjects: Floats | float, clustering: Clustering
) -> Floats:
    """Predict the design effect of an FMR or FNMR: its variance over that of as many independent pairs.

    `kind` is "fmr" or "fnmr". The pairs are taken to be spread evenly over the subjects.
    """
    if kind == "fnmr":
        others: Floats = np.maximum(pairs / subjects - 1, 0)
        return 1 + others * error_correlation(rate, clustering.genuine)
    # How many pairs have both of a given pair's subjects, and how many have just one of them.
    both = np.maximum(2 * pairs / (subjects * np.maximum(subjects - 1, 1)), 1)
    one = 2 * np.maximum(2 * pairs / subjects - both, 0)
    by_couple = (both - 1) * error_correlation(rate, clustering.both_subjects)
    effect: Floats = 1 + by_couple + one * error_correlation(rate, clustering.one_subject)
    return effect


def group_rates(overall: float, ratio: float, groups: int) -> Floats:
    """Return two error rates: that of one group, which is `ratio` times the others', and that of each other.

    The mean over all the `groups`, taken to be of equal size, is `overall`.
    """
    others = overall * groups / (ratio + groups - 1)
    rates: Floats = np.array([ratio * others, others])
    return rates


def power(
    kind: str, rates: Floats, groups: int, subjects: int, samples: int, clustering: Clustering
) -> float:
    """Compute the gap test's power: the chance that it detects that one group's rate is above the rest's.

    `rates` holds that group's true rate, and then each other group's.
    """
    pairs = float(pair_counts(subjects, samples)[kind == "fnmr"])
    own_and_rest: Floats = np.array([pairs, (groups - 1) * pairs])
    student = Z / stdtrit(subjects - 1, 1 - TAIL)

    def trials(seen: Floats) -> Floats:
        return own_and_rest / design_effect(kind, seen, pairs, subjects, clustering)

    def statistic(seen: Floats) -> float:
        """Approximate the test's normal deviate by the root of the binomial deviance."""
        effective = trials(seen)
        common = seen @ effective / effective.sum()
        deviance = 2 * effective @ (kl_div(seen, common) + kl_div(1 - seen, 1 - common))
        return float(student * math.sqrt(max(deviance, 0)))

    # A rate that comes out high also looks more clustered, so the statistic varies by less than 1.
    steps = 0.01 * np.diag(np.sqrt(rates * (1 - rates) / trials(rates)))
    expected = statistic(rates)
    spread = math.hypot(*(statistic(rates + step) - expected for step in steps)) / 0.01
    return float(ndtr((expected - critical_value(groups)) / spread)) if spread > 0 else 0.0


def subjects_for(kind: str, rates: Floats, groups: int, samples: int, clustering: Clustering) -> int:
    """Find the fewest subjects per group at which the gap test has 80% power, or else `MOST_SUBJECTS`."""

    def enough(subjects: int) -> bool:
        return power(kind, rates, groups, subjects, samples, clustering) >= POWER

    return bisect_left(range(MOST_SUBJECTS), True, FEWEST_SUBJECTS, key=enough)


def interval_trials(rate: float, low: float, subjects: float, *, widened: bool) -> float:
    """Infer a rate's effective sample size from the lower bound of its 95% interval.

    The bound is taken to be Wilson's or, if `widened`, that of `ErrorRates.interval`.
    """
    if not (0 < low < rate < 1 and subjects > 1):
        return math.nan
    trials = Z**2 * low * (1 - low) / (rate - low) ** 2
    if not widened:
        return trials

    def excess(count: float) -> float:
        return float(betainc(rate * count + 0.5, (1 - rate) * count + 0.5, low) - TAIL)

    # The bound is the lower of Wilson's and Jeffreys's, on trials that Student's t has reduced.
    if excess(trials) > 0:
        trials = brentq(excess, trials, 10 * (trials + 1 / rate))
    return float(trials * (stdtrit(subjects - 1, 1 - TAIL) / Z) ** 2)


def fit_strength(
    kind: str, errors: Floats, pairs: Floats, subjects: Floats, effects: Floats, fmr: float
) -> float:
    """Find the `strength` of score correlation at which predicted design effects match a pilot audit's.

    The arrays have an item per group, and `effects` are the measured design effects. They are raised a little
    for caution, and matched on average, weighted by errors. The result is 0 for independent pairs, 1 for a
    typical face matcher, and at most 8.
    """
    # Add one standard error of a variance: too small a plan loses more power than too large a one gains.
    cautious = effects * (1 + math.sqrt(2 / subjects.sum()))

    def excess(strength: float) -> float:
        expected = design_effect(kind, errors / pairs, pairs, subjects, faces(fmr, strength))
        return float(errors @ (expected - cautious))

    return 0 if excess(0) >= 0 else _STRONGEST if excess(_STRONGEST) <= 0 else brentq(excess, 0, _STRONGEST)
