"""Methods that shift and scale a group's scores: the Z-norms, F-norm, min-max and decimal scaling."""

from decimal import Decimal

from fairnorm_spark.methods.base import FitContext, GroupScores
from fairnorm_spark.methods.curves import Linear
from fairnorm_spark.methods.fitting import require_gap, require_pairs, require_spread, require_std


def fit_impostor_z(scores: GroupScores, context: FitContext) -> Linear:
    """Fit a Z-norm for one group: return the curve (score − mean) / std, by its cohort's impostor scores.

    Raises `UnfitError` if there are no impostor scores, or they do not vary.
    """
    return Linear(
        centre=scores.impostor.mean, scale=require_std(scores.impostor, context.options.ddof, "impostor")
    )


def fit_unconditioned_z(scores: GroupScores, context: FitContext) -> Linear:
    """Fit `z-all` for one group: return the curve (score − mean) / std, by all its cohort's scores.

    Impostor and genuine scores are pooled. Raises `UnfitError` if there are none, or they do not vary.
    """
    both = scores.impostor + scores.genuine
    return Linear(centre=both.mean, scale=require_std(both, context.options.ddof))


def fit_fnorm(scores: GroupScores, context: FitContext) -> Linear:
    """Fit F-norm for one group: return the linear curve that maps its impostor mean to 0, genuine mean to 1.

    Raises `UnfitError` if its cohort lacks either kind of pair, or the genuine mean is not the higher.
    """
    return Linear(centre=scores.impostor.mean, scale=require_gap(scores.impostor, scores.genuine))


def _extremes(scores: GroupScores) -> tuple[float, float]:
    classes = scores.impostors, scores.genuines
    require_pairs(sum(distribution.count for distribution in classes))
    return min(distribution.lowest for distribution in classes), max(
        distribution.highest for distribution in classes
    )


def fit_minmax(scores: GroupScores, context: FitContext) -> Linear:
    """Fit min-max scaling for one group: return the curve (score − lowest) / (highest − lowest).

    The lowest and the highest are taken over the group's impostor and genuine cohort scores together, and map
    to 0 and 1. A score outside that range is not clipped. Raises `UnfitError` if there are no scores, or all
    are equal.
    """
    lowest, highest = _extremes(scores)
    return Linear(centre=lowest, scale=require_spread(highest - lowest))


def fit_decimal(scores: GroupScores, context: FitContext) -> Linear:
    """Fit decimal scaling for one group: return the curve that divides a score by a power of ten.

    The divisor is the least power above the size of every impostor and genuine cohort score of the group:
    1,000 if the largest is 250. Raises `UnfitError` if there are no scores, or all are 0.
    """
    largest = require_spread(max(map(abs, _extremes(scores))))
    # Count digits, since log10 rounds 999.9999999999999 up to 3.
    return Linear(centre=0.0, scale=float(f"1e{Decimal(str(largest)).adjusted() + 1}"))
