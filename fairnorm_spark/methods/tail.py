"""`tail`: map a score to its level, −log₁₀ of the FMR that it would give as its group's threshold."""

import math

import numpy as np

from fairnorm_spark.methods.base import FitContext, GroupScores
from fairnorm_spark.methods.curves import Polyline
from fairnorm_spark.methods.fitting import PairKind, require_pairs, require_spread
from fairnorm_spark.methods.ranks import Ranks, select_knots
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.distribution import Distribution

# A rate counted from 100 scores is right to about 10%. The fitted tail starts where fewer are left.
TAIL_SCORES = 100
MAX_TAIL_SHARE = 0.1
# The pooled cohort weighs as much as this many of a group's scores; and of those in its tail.
POOLED_SCORES = 100
POOLED_TAIL_SCORES = POOLED_SCORES * MAX_TAIL_SHARE
KNOT_STEP = 0.05

# Of the scores that pass any level: evenly spaced quantiles of how many levels further they go.
_FURTHER_LEVELS = -np.log10((np.arange(1_000) + 0.5) / 1_000)


def fit_tail(scores: GroupScores, context: FitContext) -> Polyline:
    """Fit the method `tail` for one group: the curve from a score to −log₁₀ of the FMR at that score.

    A small group's curve is shrunk towards the whole cohort's.
    """
    return fit_shrunk_levels(
        checked_ranks(scores.impostors, "impostor"), fit_levels(Ranks.of(context.pooled.impostors))
    )


def checked_ranks(distribution: Distribution, kind: PairKind) -> Ranks:
    """Return a distribution's sorted scores and their counts, as `Ranks`.

    Raises `UnfitError` if there are no scores or they do not vary. `kind` only names them in its message.
    """
    require_pairs(distribution.count, kind)
    require_spread(distribution.moments.std(ddof=0), kind)
    return Ranks.of(distribution)


def fit_levels(ranks: Ranks) -> Polyline:
    """Fit the curve from a score to its level: −log₁₀ of the share of the scores that are at least as high.

    A score that 1 in 1,000 reach has level 3. The share is counted where scores are dense, and extrapolated
    exponentially among the highest scores and beyond them.
    """
    reaching = ranks.count - ranks.count_below(ranks.scores)
    last = max(int(np.count_nonzero(reaching[1:] >= _tail_size(ranks))) - 1, 0)
    excess = ranks.scores[last:] - ranks.scores[last]
    counts = ranks.counts[last:]
    # With heavy ties, the mean excess is too low if it counts those at its start, and too high if not.
    mean_excess = float(excess @ counts * (1 / counts.sum() + 1 / counts[1:].sum()) / 2)
    slope = 1 / (math.log(10) * require_spread(mean_excess))

    rates = reaching[: last + 1] / ranks.count
    knots = select_knots(rates, KNOT_STEP)
    return _level_curve(ranks.scores[: last + 1][knots], np.log10(1 / rates[knots]), slope, ranks.count)


def fit_shrunk_levels(ranks: Ranks, pooled: Polyline) -> Polyline:
    """Fit a group's curve from score to −log₁₀ tail rate, extended by and shrunk towards the pooled curve.

    An exponential tail alone would misjudge a small group more than a large one, as it is extrapolated
    further. The pooled cohort shows how the tail really bends over that stretch.
    """
    unshrunk = fit_levels(ranks)
    last_score, last_level = unshrunk.scores[-1], unshrunk.values[-1]
    pooled_start = scores_at(pooled, np.array([last_level]))[0]
    pooled_excess = scores_at(pooled, last_level + _FURTHER_LEVELS).mean() - pooled_start
    group_excess = _FURTHER_LEVELS.mean() / unshrunk.slope_above
    tail_size = _tail_size(ranks)
    stretch = (group_excess / require_spread(pooled_excess)) ** (tail_size / (tail_size + POOLED_TAIL_SCORES))

    deeper = np.array([level for level in pooled.values if level > last_level])
    levels = np.r_[unshrunk.values, deeper]
    scores = np.r_[unshrunk.scores, last_score + stretch * (scores_at(pooled, deeper) - pooled_start)]

    shrinkage = POOLED_SCORES / (ranks.count + POOLED_SCORES)
    scores += shrinkage * (scores_at(pooled, levels) - scores)
    slope = pooled.slope_above / (stretch + shrinkage * (1 - stretch))
    return _level_curve(scores, levels, slope, ranks.count)


def scores_at(curve: Polyline, levels: Floats) -> Floats:
    """Return the scores at which a curve reaches these levels (−log₁₀ rates), which must be 0 or more."""
    beyond = np.maximum(levels - curve.values[-1], 0) / curve.slope_above
    scores: Floats = np.interp(levels, curve.values, curve.scores) + beyond
    return scores


def _tail_size(ranks: Ranks) -> float:
    """Return how many of the highest scores the exponential tail is fitted to: a tenth, but at most 100."""
    return min(TAIL_SCORES, MAX_TAIL_SHARE * ranks.count)


def _level_curve(scores: Floats, levels: Floats, slope: float, count: float) -> Polyline:
    """Build the `Polyline` through the knots (`scores`, `levels`), where a level is −log₁₀ of a tail rate.

    Knots whose score does not rise are dropped. The curve goes on at `slope` above the last knot, and at
    `slope / count` below the first.
    """
    distinct = np.r_[True, np.diff(np.maximum.accumulate(scores)) > 0]  # rounding can merge close knots
    # Below the lowest score the level dips just under 0, so that the curve still rises.
    return Polyline(
        scores=tuple(scores[distinct]),
        values=tuple(levels[distinct]),
        slope_below=slope / count,
        slope_above=slope,
    )
