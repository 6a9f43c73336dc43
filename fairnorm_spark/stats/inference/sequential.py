"""A sequential test for a rise in an error rate, whose false alarms stay bounded however often it is run.

Each period at which a rise could have begun has an e-process: the likelihood ratio of the periods since then,
mixed over the sizes that a rise may have. By Ville's inequality a steady series ever takes
that past 1/α with a chance of at most α, and the starts share α. docs/statistics.md has the whole method.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, xlogy

from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.rates import Z, divide_or

LONGEST_WINDOW = 60  # periods; an older rise shows in the newest of them too
_TYPICAL_RISE = 0.3  # the scale of the half-normal mixture, as a log ratio
_PATIENCE = 12  # so many starts get half of α, and all later ones the rest
_BEYOND_TOLERANCE = 2.58  # standard errors by which a rise must clear the tolerance
_LEAST_ERRORS = 5  # effective ones, in each count that a gap is compared by


def effective_trials(rate: Floats, high: Floats) -> Floats:
    """Infer a rate's effective sample size from its upper 95% bound, by solving Wilson's interval."""
    high = np.minimum(high, 1 - 1e-9)
    return divide_or(Z * Z * high * (1 - high), (high - rate) ** 2, np.inf)


@dataclass(frozen=True)
class Pooled:
    """An error rate pooled over a window of periods, as effective counts. Arrays have an item per window."""

    errors: Floats  # effective: so many independent errors would tell as much
    trials: Floats

    @property
    def rate(self) -> Floats:
        return divide_or(self.errors, self.trials, np.nan)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """A time series of one error rate, with each period's number of `trials` and `effective` sample size.

    The effective size is the one that the rate's interval implies.
    """

    rate: Floats
    trials: Floats
    effective: Floats

    def pooled(self, first: Ints, last: Ints) -> Pooled:
        """Pool the rate over each window of periods from `first` to `last`, as effective errors and trials.

        Both ends are included. The noise beyond a binomial's comes from which people were sampled. The same
        people may return in every period, so that part is taken to be shared by all periods, and does not
        average out.
        """
        by_people = np.maximum(self.trials / self.effective - 1, 0)
        terms = np.stack([self.rate * self.trials, self.trials, np.sqrt(self.trials * by_people)])
        sums = np.pad(np.cumsum(terms, axis=1), [(0, 0), (1, 0)])
        errors, trials, shared = sums[:, last + 1] - sums[:, first]
        design_effect = 1 + shared**2 / trials
        return Pooled(np.maximum(errors, 0) / design_effect, trials / design_effect)


@dataclass(frozen=True)
class Rise:
    """How far an error rate or a gap lies above its reference value, in each window of periods.

    `size` is the log of the ratio to the reference, `error` its standard error, `deviate` the test's z value,
    and `level` the rate or gap itself.
    """

    size: Floats
    error: Floats  # its standard error
    deviate: Floats  # how far it is from no rise, as a standard normal
    level: Floats  # the figure itself


def rise_in_rate(window: Pooled, reference: Pooled) -> Rise:
    """Measure how far an error rate in each window of periods has risen above its `reference` rate.

    The result has the log of their ratio, its standard error and a z value. That is the signed root of the
    likelihood-ratio statistic, which suits small counts too.
    """
    common = (window.errors + reference.errors) / (window.trials + reference.trials)

    def surprise(part: Pooled) -> Floats:
        successes = np.maximum(part.trials - part.errors, 0)
        terms: Floats = xlogy(part.errors, divide_or(part.rate, common, 1)) + xlogy(
            successes, divide_or(np.maximum(1 - part.rate, 0), 1 - common, 1)
        )
        return terms

    deviance = 2 * np.maximum(surprise(window) + surprise(reference), 0)
    (now, now_variance), (before, before_variance) = _log_rate(window), _log_rate(reference)
    deviate = np.sign(window.rate - reference.rate) * np.sqrt(deviance)
    return Rise(now - before, np.sqrt(now_variance + before_variance), deviate, window.rate)


def rise_in_gap(window: Pooled, window_rest: Pooled, reference: Pooled, reference_rest: Pooled) -> Rise:
    """Measure how far a group's rate, divided by the other groups', has risen since the reference periods."""
    parts = window, window_rest, reference, reference_rest
    logs, variances = zip(*map(_log_rate, parts), strict=True)
    size, error = (logs[0] - logs[1]) - (logs[2] - logs[3]), np.sqrt(sum(variances))
    enough = np.minimum(
        np.minimum(window.errors, window_rest.errors), min(part.errors.min() for part in parts[2:])
    )
    return Rise(size, error, np.where(enough >= _LEAST_ERRORS, size / error, 0), np.exp(logs[0] - logs[1]))


def _log_rate(pooled: Pooled) -> tuple[Floats, Floats]:
    """Return the log of a rate and its variance, with half an error added so that both are finite."""
    rate = (pooled.errors + 0.5) / (pooled.trials + 1)
    return np.log(rate), (1 - rate) / (pooled.errors + 0.5)


def log_evidence(rise: Rise, start: Ints) -> Floats:
    """Return the log e-value for a rise in each window, weighted by the share of α that its start gets.

    `start` numbers each window's first period, from 0.
    """
    shrink = _TYPICAL_RISE**2 / (_TYPICAL_RISE**2 + rise.error**2)
    mixture = np.log(2) + np.log1p(-shrink) / 2 + rise.deviate**2 * shrink / 2
    share = _PATIENCE / ((start + _PATIENCE) * (start + _PATIENCE + 1))
    evidence: Floats = mixture + log_ndtr(rise.deviate * np.sqrt(shrink)) + np.log(share)
    return evidence


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One alarm in a trend: its period, when the rise began, its size, and whether it is still active.

    `alarm` and `since` are indices of periods, counted from the first after the reference. `ratio` is the
    figure over its reference value.
    """

    alarm: int
    since: int
    ratio: float  # from `since` to the alarm
    is_active: bool


def windows(periods: int) -> tuple[Ints, Ints]:
    """List the windows of consecutive periods to test, as two matrices: their first and their last periods.

    Both are indexed [last, length − 1]. No window begins before period 0.
    """
    last, back = np.meshgrid(np.arange(periods), np.arange(min(periods, LONGEST_WINDOW)), indexing="ij")
    return np.maximum(last - back, 0), last


def episodes(rise: Rise, alpha: float, tolerance: float, least_level: float = 0.0) -> list[Episode]:
    """Run the sequential test on one time series, and return an `Episode` for each alarm, oldest first.

    `rise` has an item for each of the `windows`. An alarm needs an e-value over 1 / `alpha`, a ratio to the
    reference clearly over `tolerance`, and a figure over `least_level`. It ends once newer periods are within
    the tolerance, and clearly under what raised it. Later data never change when it was raised.
    """
    first, _ = windows(len(rise.size))
    evidence = log_evidence(rise, first)
    matters = (rise.size - _BEYOND_TOLERANCE * rise.error > np.log(tolerance)) & (rise.level > least_level)
    fires, found, earliest = (evidence > -np.log(alpha)) & matters, [], 0
    while (open_windows := fires & (first >= earliest)).any():
        alarm = int(open_windows.any(axis=1).argmax())
        length = int(np.where(open_windows[alarm], evidence[alarm], -np.inf).argmax())
        size = rise.size[alarm, length]
        has_ended = (first > alarm) & (rise.size <= np.log(tolerance)) & (rise.size + Z * rise.error < size)
        since = int(first[alarm, length])
        found.append(
            Episode(alarm=alarm, since=since, ratio=float(np.exp(size)), is_active=not has_ended.any())
        )
        earliest = int(has_ended.any(axis=1).argmax()) + 1 if has_ended.any() else len(first)
    return found


def largest_hidden(rise: Rise) -> float:
    """Return the largest rise that could have gone undetected, as a ratio to the reference.

    It is the upper end of that ratio's 95% interval over the newest three periods.
    """
    length = min(rise.size.shape[1], 3) - 1
    return float(np.exp(rise.size[-1, length] + Z * rise.error[-1, length]))
