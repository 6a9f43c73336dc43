"""Draws of plausible true rates, by a multiplier bootstrap over the subjects' residuals.

The multipliers set only how the draws move together: across cells, kinds of error and methods. Each
rate's own spread comes from its exact variance. Draws are on the last axis.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.inference.rates import ErrorRates, divide_or, wilson, wilson_bound

# The weight, in errors, that the slope of all pairs has beside a group's own.
_BORROWED_ERRORS = 5
# Buckets beyond this many share multipliers. More would cost time and barely sharpen a correlation.
_MULTIPLIERS = 1024
# Stands in for a rate of 0 in a logarithm: far below any rate that can be counted.
TINY = 1e-30


def draw_count(groups: int) -> int:
    """Return the number of bootstrap draws: always even, and fewer with many groups to bound the time."""
    return 2 * min(1000, max(125, 100_000 // groups))


@lru_cache(maxsize=4)
def _normal_draws(buckets: int, cells: int, seed: int) -> tuple[Floats, Floats]:
    """Draw the bootstrap's standard normal multipliers: a set for subject buckets, and a set for groups.

    The first is [bucket, draw]. The second is [method or baseline, kind of error, group, draw], and gives
    each group some noise of its own. They are cached, since an audit needs the same million numbers many
    times.
    """
    random, half = np.random.default_rng(seed), draw_count(cells) // 2
    shared = random.standard_normal((buckets, half), np.float32)
    unseen = random.standard_normal((2, 2, cells + 1, half), np.float32)
    shared.flags.writeable = unseen.flags.writeable = False
    return shared, unseen


class Multipliers:
    """The bootstrap's random normal weights for each bucket of subjects, the same for every method."""

    def __init__(self, buckets: int, cells: int, seed: int) -> None:
        self._shared, self._unseen = _normal_draws(min(buckets, _MULTIPLIERS), cells, seed)

    def deviates(self, kinds: tuple[ErrorRates, ErrorRates], *, baseline: bool) -> Floats:
        """Return standard normal bootstrap draws for the groups' FMRs and FNMRs, as [kind, group, draw].

        They are correlated as the subjects' errors are. The groups are followed by the pairs across groups,
        and then by all pairs. Each gets the noise of one more error, which the baseline and a method do not
        share. So groups with no errors vary too, and methods that happen to agree on a few errors are not
        held to be the same.
        """
        residuals = np.stack([np.vstack([kind.residuals.T, kind.pooled.residuals.T]) for kind in kinds])
        residuals = np.pad(residuals, [(0, 0), (0, 0), (0, -residuals.shape[2] % len(self._shared))])
        residuals = residuals.reshape(*residuals.shape[:2], -1, len(self._shared)).sum(axis=2)
        lengths = np.sqrt(np.square(residuals).sum(axis=2, keepdims=True) + 1).astype(np.float32)
        sums = residuals.reshape(-1, len(self._shared)).astype(np.float32) @ self._shared
        half = (sums.reshape(*residuals.shape[:2], -1) + self._unseen[int(baseline)]) / lengths
        return np.concatenate([half, -half], axis=2)


def _gamma_quantile(shape: Floats, z: Floats) -> Floats:
    """Approximate the gamma distribution's quantile at a normal deviate, by Wilson and Hilferty's cube."""
    shape = np.maximum(shape, 1e-6).astype(z.dtype)
    root = z / (3 * np.sqrt(shape)) + (1 - 1 / (9 * shape))
    quantile: Floats = shape * root * root * root
    return quantile


def fmr_drift(false_matches: ErrorRates, z: Floats) -> Floats:
    """Return draws of log(true overall FMR / measured overall FMR), one for each normal deviate in `z`.

    They show how far sampling noise may have put a threshold off its target.
    """
    pooled = false_matches.pooled
    count = np.nan_to_num(pooled.rate) * pooled.adjusted_trials + 0.5
    spread = np.sqrt(1 - count / (pooled.adjusted_trials + 1))
    drift: Floats = np.log(np.maximum(_gamma_quantile(count, z * spread) / count, 1e-3))
    return drift


def _log_step(start: Floats, end: Floats) -> Floats:
    """Return the log of the ratio of total false matches at two thresholds, `end` over `start`.

    Both hold counts by group. Half an error is added to each total, to keep the log finite.
    """
    step: Floats = np.log((end.sum() + 0.5) / (start.sum() + 0.5))
    return step


def tmr_draws(false_matches: ErrorRates, non_matches: ErrorRates, z: Floats, shift: Floats) -> Floats:
    """Return bootstrap draws of the overall TMR, with the threshold moved to shift the log FMR by `shift`."""
    pooled = non_matches.pooled
    up = _log_step(false_matches.errors, false_matches.looser)
    down = _log_step(false_matches.stricter, false_matches.errors)
    overall = divide_or(pooled.stricter - pooled.looser, up + down, 0)
    gain = divide_or(pooled.errors - pooled.looser, up, overall)
    loss = divide_or(pooled.stricter - pooled.errors, down, overall)
    moved = shift * np.where(shift > 0, gain, loss) / pooled.pairs
    # Stretch the draws on each side, so that they reach the ends of the FNMR's own interval.
    rate, trials = pooled.rate, pooled.adjusted_trials
    below, above = (
        divide_or(np.abs(end - rate), np.abs(plain - rate), 1)
        for end, plain in zip(pooled.interval(), wilson(rate, trials), strict=True)
    )
    fnmr = rate + (wilson_bound(rate, trials, z) - rate) * np.where(z > 0, above, below)
    tmr: Floats = np.clip(1 - fnmr + moved, 0, 1)
    return tmr


@dataclass(frozen=True)
class RateDraws:
    """Bootstrap draws of the groups' error rates, [group, draw], in a low, a middle and a high version.

    A count of k leaves a rate's quantiles between those of gamma distributions of shapes k and k + 1, as
    in an exact Poisson interval. With many errors they agree.
    """

    low: Floats
    middle: Floats
    high: Floats


def rate_draws(
    false_matches: ErrorRates, kind: ErrorRates, rated: Bools, z: Floats, shift: Floats
) -> RateDraws:
    """Return bootstrap draws of the `rated` groups' error rates.

    In each draw, the threshold is moved so as to change the log of the overall FMR by `shift`.
    """
    pooled = kind.pooled
    borrowed = _BORROWED_ERRORS / (pooled.errors + 0.5)
    looser = kind.looser + borrowed * (pooled.looser + 0.5)
    stricter = kind.stricter + borrowed * (pooled.stricter + 0.5)
    step = _log_step(false_matches.stricter, false_matches.looser)
    slopes = divide_or(np.log(looser / stricter), step, 0)[rated, None]

    trials = kind.adjusted_trials[rated, None]
    count = kind.rate[rated, None] * trials
    scale = np.exp(slopes.astype(np.float32) * shift.astype(np.float32)) / trials.astype(np.float32)
    z = z[:-1][rated] * np.sqrt(1 - count / (trials + 1)).astype(np.float32)
    return RateDraws(*(np.clip(_gamma_quantile(count + extra, z) * scale, TINY, 1) for extra in (0, 0.5, 1)))
