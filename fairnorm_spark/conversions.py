"""Bring a matcher's scores to a common scale, on plain arrays and without Spark.

Each function converts `scores`, of any shape, with what it learns from `genuine` and `impostor` scores
of the same matcher, best taken from other people. All three are in the matcher's own units: pass
`score_type="distance"` where lower means more alike. In every result, higher means more alike.

These are the curves of the methods of the same names, fitted on one group. Bad input raises
`InputError`, and a fit that had to depart from its formula issues a `UserWarning`.
"""

import math
import warnings
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.methods.base import (
    FitContext,
    FitNotice,
    FitOptions,
    GroupMethod,
    GroupScores,
    ScoreType,
    UnfitError,
    score_range,
)
from fairnorm_spark.methods.registry import METHODS
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.distribution import Distribution
from fairnorm_spark.stats.moments import Moments

__all__ = [
    "decimal_scaling",
    "double_sigmoid",
    "f_norm",
    "frr_far",
    "min_max",
    "tanh_estimator",
    "to_llr",
    "to_probability",
    "z_all",
    "z_norm",
]


def to_probability(
    scores: ArrayLike,
    *,
    score_type: ScoreType = "similarity",
    genuine: ArrayLike = (),
    impostor: ArrayLike = (),
    prior_log_odds: float = 0.0,
) -> Floats:
    """Convert scores to the probability that each pair is genuine: sigmoid(LLR + `prior_log_odds`).

    A `probability` stays as it is and a `tanh` score y becomes (1 + y) / 2. Those two and `llr` need no
    `genuine` or `impostor` scores; the other types get their LLR as in `to_llr`.
    """
    return _convert("probability", scores, genuine, impostor, score_type, prior_log_odds)


def to_llr(
    scores: ArrayLike,
    *,
    score_type: ScoreType = "similarity",
    genuine: ArrayLike = (),
    impostor: ArrayLike = (),
    prior_log_odds: float = 0.0,
) -> Floats:
    """Convert scores to natural log-likelihood ratios, by class-balanced logistic regression.

    Three types need no `genuine` or `impostor` scores. An `llr` stays as it is. A `probability` p becomes
    logit(p) and a `tanh` score y becomes artanh(y), less the `prior_log_odds` that they were stated
    under. artanh(y) is half the logit of `to_probability`'s (1 + y) / 2. Certainty stays finite.
    """
    return _convert("llr", scores, genuine, impostor, score_type, prior_log_odds)


def frr_far(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Return FRR(s) − FAR(s), in [−1, 1]: counted at the given scores, with straight lines between them.

    Where thousands of scores are given, one line spans those over which neither rate's odds change by 2%.
    """
    return _convert("frr-far", scores, genuine, impostor, score_type)


def double_sigmoid(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Return 1 / (1 + exp(−2(s − t) / r)), for the equal-error threshold t and the overlap r on s's side."""
    return _convert("double-sigmoid", scores, genuine, impostor, score_type)


def tanh_estimator(scores: ArrayLike, *, genuine: ArrayLike, score_type: ScoreType = "similarity") -> Floats:
    """Return ½(tanh(0.01(s − μ) / σ) + 1), for the genuine median μ and σ = 1.4826 × the genuine MAD."""
    return _convert("tanh-estimator", scores, genuine=genuine, impostor=(), score_type=score_type)


def decimal_scaling(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Divide scores by the power of ten above the largest absolute genuine or impostor score.

    With `score_type="distance"` all scores are negated first, so that higher always means more alike.
    """
    return _convert("decimal", scores, genuine, impostor, score_type)


def min_max(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Return (s − min) / (max − min), over both classes. Scores outside that range are not clipped."""
    return _convert("minmax", scores, genuine, impostor, score_type)


def z_all(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Apply the unconditioned Z-norm: (s − mean) / standard deviation, over both classes together."""
    return _convert("z-all", scores, genuine, impostor, score_type)


def z_norm(scores: ArrayLike, *, impostor: ArrayLike, score_type: ScoreType = "similarity") -> Floats:
    """Apply the impostor-conditioned Z-norm, M3: (s − mean) / standard deviation, of the impostor scores."""
    return _convert("M3", scores, genuine=(), impostor=impostor, score_type=score_type)


def f_norm(
    scores: ArrayLike, *, genuine: ArrayLike, impostor: ArrayLike, score_type: ScoreType = "similarity"
) -> Floats:
    """Return (s − impostor mean) / (genuine mean − impostor mean)."""
    return _convert("fnorm", scores, genuine, impostor, score_type)


def _oriented(values: ArrayLike, name: str, score_type: ScoreType) -> Floats:
    """Return the scores as a float64 copy in which higher means more alike, so distances are negated.

    Raise `InputError`, which cites the argument `name`, for a value that is missing, not a number, or outside
    the range of `score_type`.
    """
    try:
        scores = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must be an array of numbers.") from None
    low, high = score_range(score_type)
    if invalid := int(np.count_nonzero(~((scores >= low) & (scores <= high)))):
        raise InputError(
            f"`{name}` holds {counted(invalid, 'value')} missing or outside [{low:g}, {high:g}], the range "
            f"of a {score_type} score.\nLeave such values out, or check `score_type`."
        )
    return -scores if score_type == "distance" else scores


def _convert(
    name: str,
    scores: ArrayLike,
    genuine: ArrayLike,
    impostor: ArrayLike,
    score_type: ScoreType,
    prior_log_odds: float = 0.0,
) -> Floats:
    """Fit the method `name` on the `genuine` and `impostor` scores, and return `scores` converted by it.

    The result has the shape of `scores`. Raise `InputError` for invalid scores, for genuine pairs that are on
    average less alike than the impostors, or if the method cannot be fitted.
    """
    if score_type not in get_args(ScoreType):
        raise InputError(f"`score_type` must be one of {', '.join(get_args(ScoreType))}, not {score_type!r}.")
    if not math.isfinite(prior_log_odds):
        raise InputError("`prior_log_odds` must be finite.")
    oriented = _oriented(scores, "scores", score_type)
    impostor_scores = _oriented(impostor, "impostor", score_type).ravel()
    genuine_scores = _oriented(genuine, "genuine", score_type).ravel()
    if len(impostor_scores) and len(genuine_scores) and genuine_scores.mean() < impostor_scores.mean():
        raise InputError(
            f"For a {score_type} score, the `genuine` pairs are less alike than the `impostor` pairs.\n"
            'Check `score_type`: "distance" is the one for which lower means more alike.'
        )
    cohort = GroupScores(
        impostor=Moments.of(impostor_scores),
        genuine=Moments.of(genuine_scores),
        impostors=Distribution.of(impostor_scores),
        genuines=Distribution.of(genuine_scores),
    )

    method = METHODS[name]
    assert isinstance(method, GroupMethod)
    notices: list[FitNotice] = []
    options = FitOptions(score_type=score_type, prior_log_odds=prior_log_odds)
    try:
        curve = method.fit(cohort, FitContext(options=options, pooled=cohort, notify=notices.append))
    except UnfitError as error:
        raise InputError(
            f"Cannot fit {name} to {score_type} scores: the cohort (`genuine` and `impostor`) {error}."
        ) from None
    for notice in notices:
        warnings.warn(f"{name}: {notice.remark()}", stacklevel=3)
    return curve.output(curve.decision(oriented.ravel())).reshape(oriented.shape)
