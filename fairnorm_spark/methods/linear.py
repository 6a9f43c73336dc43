"""Methods that shift and scale a group's scores: the Z-norms, F-norm, min-max and decimal scaling."""

from decimal import Decimal

from fairnorm_spark.methods.base import FitContext, GroupScores
from fairnorm_spark.methods.curves import Linear
from fairnorm_spark.methods.fitting import require_gap, require_pairs, require_spread, require_std


def fit_impostor_z(scores: GroupScores, context: FitContext) -> Linear:
    return Linear(scores.impostor.mean, require_std(scores.impostor, context.options.ddof, "impostor"))


def fit_unconditioned_z(scores: GroupScores, context: FitContext) -> Linear:
    both = scores.impostor + scores.genuine
    return Linear(both.mean, require_std(both, context.options.ddof))


def fit_fnorm(scores: GroupScores, context: FitContext) -> Linear:
    return Linear(scores.impostor.mean, require_gap(scores.impostor, scores.genuine))


def _extremes(scores: GroupScores) -> tuple[float, float]:
    classes = scores.impostors, scores.genuines
    require_pairs(sum(each.count for each in classes))
    return min(each.lowest for each in classes), max(each.highest for each in classes)


def fit_minmax(scores: GroupScores, context: FitContext) -> Linear:
    lowest, highest = _extremes(scores)
    return Linear(lowest, require_spread(highest - lowest))


def fit_decimal(scores: GroupScores, context: FitContext) -> Linear:
    largest = require_spread(max(map(abs, _extremes(scores))))
    # Count digits, since log10 rounds 999.9999999999999 up to 3.
    return Linear(0.0, float(f"1e{Decimal(str(largest)).adjusted() + 1}"))
