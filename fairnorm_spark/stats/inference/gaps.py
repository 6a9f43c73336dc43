"""Test whether some group's error rate is above the others', and estimate the people needed to tell.

Arrays have an item per cell. `compared` marks the groups that take part, and never the last cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, ndtr, ndtri

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.inference.rates import ErrorRates, Z, divide_or, ratio_bounds

GAP, EVEN, CANNOT_TELL = "gap", "even", "cannot tell"
# The chance that a fair system gets a `gap`, from any group and either kind of error. The promise is 5% at
# most, and the rest is a margin for variances that are themselves estimated.
FALSE_ALARMS = 0.04
FAILURE_FALSE_ALARMS = 0.005  # the same, from failures to acquire
POWER = 0.8  # the chance that an audit settles, once it has the people that it asks for

# This part of the false alarms is shared equally, so that a small group with a huge gap can be found.
_EQUAL_PART = 0.1


def gap_levels(pairs: Floats, false_alarms: float = FALSE_ALARMS / 2) -> Floats:
    """Split the allowed chance of a false alarm among the groups, and return each one's significance level.

    The levels are for the test that a group's error rate is above the others'. They sum to `false_alarms`.
    `pairs` holds each group's number of pairs. A group with a share s of them gets a level mostly in
    proportion to s·(1 − s), which is how much it tells about its gap.
    """
    share = pairs / pairs.sum()
    information = share * (1 - share)
    weights = (1 - _EQUAL_PART) * information / information.sum() + _EQUAL_PART / len(pairs)
    levels: Floats = false_alarms * weights
    return levels


def critical_value(groups: int) -> float:
    """Return the gap test's critical z value for this many groups of equal size.

    A group must exceed the rest by so many standard errors for the finding `gap`.
    """
    return float(-ndtri(gap_levels(np.ones(groups))[0]))


@dataclass(frozen=True)
class VersusRest:
    """Each group's error rate divided by the other groups' pooled rate, with its 95% interval.

    `gap` marks the groups whose rate is significantly above the others'.
    """

    ratio: Floats
    low: Floats
    high: Floats
    gap: Bools  # above the rest, beyond the noise


def versus_rest(kind: ErrorRates, compared: Bools, false_alarms: float = FALSE_ALARMS / 2) -> VersusRest:
    """Divide each `compared` group's error rate by the others' pooled rate, and test whether it is higher.

    Return the ratios, their 95% intervals and which groups have a significant gap. The two sides are taken as
    Poisson counts of effective errors. `false_alarms` is the chance that equal rates give any gap.
    """
    compared = compared & (kind.pairs > 0)
    ratio, low, high = np.full((3, len(compared)), np.nan)
    gap = np.zeros_like(compared)
    if compared.sum() < 2 or not kind.errors[compared].any():
        return VersusRest(ratio, low, high, gap)

    errors, pairs = (_beside_rest(values[compared]) for values in (kind.errors, kind.pairs))
    rates, trials = errors / pairs, _trials(kind, compared)
    ratio[compared] = divide_or(rates[0], rates[1], np.inf)

    lowest, highest = ratio_bounds(rates, trials)
    low[compared], high[compared] = np.minimum(lowest, ratio[compared]), np.maximum(highest, ratio[compared])
    chance = _chance_of_excess(rates, trials, errors[0].sum() / (pairs[0].sum() + 1))
    gap[compared] = (chance < gap_levels(pairs[0], false_alarms)) & (low[compared] > 1)
    return VersusRest(ratio, low, high, gap)


def _beside_rest(values: Floats) -> Floats:
    """Return two rows: each group's value, and the sum of all the other groups' values."""
    return np.stack([values, np.maximum(values.sum() - values, 0)])


def _trials(kind: ErrorRates, compared: Bools) -> Floats:
    """Return the effective sample size of each group (row 0), and of the other groups together (row 1)."""
    pairs, errors = kind.pairs[compared], kind.errors[compared]
    effect = kind.design_effect[compared]
    # If there is no gap, larger groups tell how a small one's errors cluster. They do not tell how heavy
    # the tail is, so a group keeps half of the caution that its own few subjects call for.
    caution = pairs / kind.adjusted_trials[compared] / effect
    effect = effect * np.sqrt(caution * np.minimum(caution, np.average(caution, weights=pairs)))
    weights = errors + pairs / pairs.sum()
    return _beside_rest(pairs) * _beside_rest(weights) / _beside_rest(weights * effect)


def _chance_of_excess(rates: Floats, trials: Floats, common: float) -> Floats:
    """Compute the one-sided mid-p value that each group's error rate is above the other groups'.

    The null hypothesis is that all true rates are the `common` one.
    """
    in_group, in_rest = rates * trials / (1 - common)
    share = trials[0] / trials.sum(axis=0)
    as_many = np.where(in_group > 0, betainc(np.maximum(in_group, 1e-9), in_rest + 1, share), 1)
    more = np.where(in_rest > 0, betainc(in_group + 1, np.maximum(in_rest, 1e-9), share), 0)
    chance: Floats = (as_many + more) / 2
    return chance


@dataclass(frozen=True)
class Finding:
    """Whether the groups' error rates differ at one operating point: `gap`, `even` or `cannot tell`.

    It also holds the highest relative rate that the intervals allow, and each group's ratios to the rest.
    """

    outcome: str  # GAP, EVEN or CANNOT_TELL
    possible_gap: float  # the highest relative rate that the intervals allow; NaN if one has no bound
    versus_rest: tuple[VersusRest, ...]  # for each kind of error


def find(kinds: Sequence[ErrorRates], compared: Bools, tolerance: float) -> Finding:
    """Decide whether the groups' error rates show a `gap`, are `even`, or leave it at `cannot tell`.

    It is a `gap` if some group's FMR or FNMR is significantly above the other groups'. Otherwise it is `even`
    if, for every group, the upper bound of its rate over all groups' pooled rate is within `tolerance`.
    """
    versus = tuple(versus_rest(kind, compared) for kind in kinds)
    highs = np.array([kind.relative_interval()[1][compared] for kind in kinds if kind.pairs.any()])
    possible = float(highs.max()) if highs.size and np.isfinite(highs).all() else np.nan
    if any(found.gap.any() for found in versus):
        return Finding(GAP, possible, versus)
    return Finding(EVEN if compared.sum() >= 2 and possible <= tolerance else CANNOT_TELL, possible, versus)


@dataclass(frozen=True)
class _Growth:
    """A model of how the groups' FMRs or FNMRs would gain precision with more people like their own."""

    pairs: Floats
    relative: Floats  # each group's rate over that of all the compared groups
    offset: float  # the rate of those over that of all the groups, with any that are too small
    by_pairs: Floats  # the part of a rate's squared relative error that falls with the number of pairs
    by_subjects: Floats  # the part that falls with the number of people
    squared: Bools  # all meet all, so that pairs grow as the square of the people

    @classmethod
    def of(cls, kind: ErrorRates, compared: Bools, assumed_rate: float) -> "_Growth":
        """Build the model of how each `compared` group's rate would gain precision, from an audit's rates.

        It splits the rate's relative variance into a part that falls with more pairs, and one that falls with
        more people. `assumed_rate` stands in if no error was seen.
        """
        errors, pairs = kind.errors[compared], kind.pairs[compared]
        seen = errors.sum() / pairs.sum()
        rate = seen or assumed_rate or 0.5 / pairs.sum()  # with nothing to go by, half an error
        within, linked = kind.correlations[:, None] * kind.overlaps[:, compared]
        binomial = (1 - rate) / (rate * pairs)
        # Effective counts, in which people and couples with many pairs weigh more.
        links, squares = kind.links[compared], kind.cluster_squares[compared]
        people, couples = 4 * pairs**2 / (links + 2 * squares), pairs**2 / squares
        squared = (links > 0) & (couples >= people * (people - 1) / 4)  # half of all couples, or more
        return cls(
            pairs,
            errors / pairs / seen if seen else np.ones_like(pairs),
            seen / kind.rate_within_groups if seen else 1.0,
            binomial * (1 + within),
            # A small audit understates its clustering, though seldom by as much as a bound allows for.
            binomial * linked + kind.unseen_variance[compared] / 4,
            squared,
        )

    def factor(self, variance: float) -> Floats:
        """Return the multiple of its people that each group needs for its rate to reach a given precision.

        `variance` is that precision: the rate's variance over the rate squared.
        """
        root = np.sqrt(self.by_subjects**2 + 4 * self.by_pairs * variance)
        return (
            np.where(self.squared, (self.by_subjects + root) / 2, self.by_pairs + self.by_subjects) / variance
        )

    def errors(self, factor: Floats) -> tuple[Floats, Floats]:
        """Predict each group's share of the pairs and its gap's standard error, if the audit were larger.

        `factor` multiplies each group's people. A gap is the log of the group's rate over the other groups'.
        """
        more_pairs = np.where(self.squared, factor**2, factor)
        variance, pairs = self.by_pairs / more_pairs + self.by_subjects / factor, self.pairs * more_pairs
        rest = _beside_rest(variance * pairs**2)[1] / _beside_rest(pairs)[1] ** 2
        return pairs / pairs.sum(), np.sqrt(variance + rest) + 1e-9


def _log_versus_rest(relative: Floats | float, share: Floats) -> Floats:
    """Convert a group's rate relative to the overall rate into the log of its rate over the other groups'.

    `share` is the group's share of the pairs.
    """
    logs: Floats = np.log(np.maximum(relative * (1 - share), 1e-12) / np.maximum(1 - share * relative, 1e-12))
    return logs


def _chance_to_settle(growths: Sequence[_Growth], factor: Floats, tolerance: float) -> float:
    """Return the chance that an audit with `factor` times the people would find `gap` or `even`.

    It is the lower of the chances for a fair system, and for one with the observed rates.
    """
    fair, even, gap = 1.0, 1.0, 0.0
    for growth in growths:
        share, error = growth.errors(factor)
        room = _log_versus_rest(tolerance / growth.offset, share)
        excess = _log_versus_rest(growth.relative, share)
        fair *= ndtr(room / error - Z).prod()
        even *= ndtr((room - excess) / error - Z).prod()
        gap = max(gap, ndtr(excess / error + ndtri(gap_levels(share))).max())
    return min(fair, even + gap)


def subjects_needed(
    kinds: Sequence[ErrorRates], subjects: Floats, compared: Bools, operating_fmr: float, tolerance: float
) -> Floats:
    """Estimate how many more people each group needs before the audit is likely to find `gap` or `even`.

    All groups are brought to one precision, so the least precise recruit first. The answer is NaN with no
    subject ids, and where no number of people would give a fair system an `even`.
    """
    needed = np.full(len(compared), np.nan)
    measured = [
        (kind, assumed) for kind, assumed in zip(kinds, (operating_fmr, 0), strict=True) if kind.pairs.any()
    ]
    for kind, _ in measured:
        compared = compared & (kind.pairs > 0)
    if compared.sum() < 2 or kinds[0].independent:
        return needed
    growths = [_Growth.of(kind, compared, assumed) for kind, assumed in measured]

    def factor(log_variance: float) -> Floats:
        factors: Floats = np.max([growth.factor(np.exp(log_variance)) for growth in growths], axis=0)
        return np.maximum(factors, 1)

    # This audit did not settle, so its least precise group grows whatever the chances were.
    present = max((growth.by_pairs + growth.by_subjects).max() for growth in growths)
    enough, too_loose = np.log(1e-6), np.log(np.clip(0.8 * present, 1e-6, 1))
    if _chance_to_settle(growths, factor(enough), tolerance) < POWER:
        return needed
    for _ in range(9):
        middle = (enough + too_loose) / 2
        if _chance_to_settle(growths, factor(middle), tolerance) >= POWER:
            enough = middle
        else:
            too_loose = middle
    needed[compared] = np.ceil((factor(enough) - 1) * subjects[compared])
    return needed
