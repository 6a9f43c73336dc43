"""Methods that shift and scale a group's scores: the Z-norms, F-norm, min-max and decimal scaling."""

from decimal import Decimal

from fairnorm_spark.methods.base import FitContext, GroupScores
from fairnorm_spark.methods.curves import Linear
from fairnorm_spark.methods.fitting import require_gap, require_pairs, require_spread, require_std


def fit_impostor_z(scores: GroupScores, context: FitContext) -> Linear:
    """Standardize scores by the mean and standard deviation of the impostor scores."""
    return Linear(
        centre=scores.impostor.mean, scale=require_std(scores.impostor, context.options.ddof, "impostor")
    )


def fit_unconditioned_z(scores: GroupScores, context: FitContext) -> Linear:
    """Fit a Z-norm by the mean and standard deviation of the impostor and genuine scores together."""
    both = scores.impostor + scores.genuine
    return Linear(centre=both.mean, scale=require_std(both, context.options.ddof))


def fit_fnorm(scores: GroupScores, context: FitContext) -> Linear:
    """Fit F-norm: the linear map that takes the impostor mean to 0 and the genuine mean to 1."""
    return Linear(centre=scores.impostor.mean, scale=require_gap(scores.impostor, scores.genuine))


def _extremes(scores: GroupScores) -> tuple[float, float]:
    classes = scores.impostors, scores.genuines
    require_pairs(sum(distribution.count for distribution in classes))
    return min(distribution.lowest for distribution in classes), max(
        distribution.highest for distribution in classes
    )


def fit_minmax(scores: GroupScores, context: FitContext) -> Linear:
    """Fit min-max scaling: the linear map that takes the lowest score to 0 and the highest to 1."""
    lowest, highest = _extremes(scores)
    return Linear(centre=lowest, scale=require_spread(highest - lowest))


def fit_decimal(scores: GroupScores, context: FitContext) -> Linear:
    """Fit decimal scaling: division by the power of ten above the largest absolute score."""
    largest = require_spread(max(map(abs, _extremes(scores))))
    # Count digits, since log10 rounds 999.9999999999999 up to 3.
    return Linear(centre=0.0, scale=float(f"1e{Decimal(str(largest)).adjusted() + 1}"))
