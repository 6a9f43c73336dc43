"""Class-balanced logistic regression on one score, solved by Newton's method on the cohort's bins."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fairnorm_spark.methods.base import FitContext, FitNotice, GroupScores, UnfitError
from fairnorm_spark.methods.fitting import require_gap
from fairnorm_spark.stats.arrays import Floats

MAX_STEPS = 1_000
# Newton's method doubles its digits at each step, so the step after one this small is lost in rounding.
TOLERANCE = 1e-9
# The bins' error in the fit is of the order of (slope × spread)³, averaged near the boundary.
MAX_COARSENESS = 1e-3


@dataclass(frozen=True, kw_only=True)
class SmoothedTargets(FitNotice):
    """A notice that logistic regression used Platt's smoothed targets, as the two classes are separable.

    Plain regression would give an infinite slope.
    """

    code = "smoothed_targets"

    overlap_in_one_bin: bool

    def remark(self) -> str:
        extent = " beyond one bin" if self.overlap_in_one_bin else ""
        return (
            f"the cohort's genuine and impostor scores do not overlap{extent}, "
            "so Platt's smoothed targets were fitted"
        )


@dataclass(frozen=True, kw_only=True)
class CoarseBins(FitNotice):
    """A notice that a logistic fit is approximate, as its curve is too steep for the cohort's score bins."""

    code = "coarse_bins"

    slope: float

    def remark(self) -> str:
        return (
            f"the cohort's scores were binned too coarsely for a slope of {self.slope:.4g}, so the fit is "
            "approximate; a `platt_l2` above 0 flattens it"
        )


def fit_log_odds(scores: GroupScores, context: FitContext) -> tuple[float, float]:
    """Fit a logistic regression of genuine against impostor scores, and return its (slope, intercept).

    Both classes weigh equally, so slope × score + intercept is the log-odds of a genuine pair at even prior
    odds. Raises `UnfitError` if a class is empty, the genuine mean is not the higher, or the fit does not
    converge.
    """
    impostors, genuines = scores.impostors, scores.genuines
    # The loss is convex, and at slope 0 it falls towards the gap's sign: so the slope is positive.
    require_gap(impostors.moments, genuines.moments)
    impostor_points, impostor_weights = impostors.weighted_points()
    genuine_points, genuine_weights = genuines.weighted_points()

    smoothing = 0.0, 0.0
    are_apart = impostors.highest <= genuines.lowest
    if not context.options.platt_l2 and (are_apart or impostor_points.max() <= genuine_points.min()):
        smoothing = 1 / (impostors.count + 2), 1 / (genuines.count + 2)
        context.notify(SmoothedTargets(overlap_in_one_bin=not are_apart))

    sizes = [len(impostor_points), len(genuine_points)]
    slope, intercept = _minimize(
        points=np.r_[impostor_points, genuine_points],
        signs=np.repeat([-1.0, 1.0], sizes),
        smoothing=np.repeat(smoothing, sizes),
        weights=np.r_[impostor_weights / impostors.count, genuine_weights / genuines.count] / 2,
        l2=context.options.platt_l2 / (impostors.count + genuines.count),
    )
    if _coarseness(scores, slope, intercept) > MAX_COARSENESS:
        context.notify(CoarseBins(slope=slope))
    return slope, intercept


def _minimize(
    points: Floats, signs: Floats, smoothing: Floats, weights: Floats, l2: float
) -> tuple[float, float]:
    """Return the slope and intercept that minimize the weighted logistic loss, by Newton's method.

    `points` are scores, and `signs` is 1 for a genuine one and −1 for an impostor. `smoothing` is the share
    of each point's target that goes to the other class, and `l2` penalizes the slope. Raises `UnfitError` if
    the steps do not converge.
    """

    def loss(slope: float, log_odds: Floats) -> float:
        margins = signs * log_odds
        return float(weights @ (np.logaddexp(0, -margins) + smoothing * margins)) + l2 * slope * slope / 2

    slope = height = centre = 0.0  # log-odds = slope × (point − centre) + height
    for _ in range(MAX_STEPS):
        log_odds = slope * (points - centre) + height
        wrong = expit(-signs * log_odds)
        residuals = weights * signs * (smoothing - wrong)
        curvatures = weights * wrong * expit(signs * log_odds)

        # About the curvature's own centre the Hessian is diagonal, however narrow the scores' range.
        new_centre = float(curvatures @ points / curvatures.sum())
        height += slope * (new_centre - centre)
        centre = new_centre
        offsets = points - centre
        slope_step = -float((residuals @ offsets + l2 * slope) / (curvatures @ np.square(offsets) + l2))
        height_step = -float(residuals.sum() / curvatures.sum())
        if abs(slope_step) <= TOLERANCE * slope and abs(height_step) <= TOLERANCE:
            return slope + slope_step, height + height_step - (slope + slope_step) * centre
        if not math.isfinite(slope_step + height_step):
            break

        max_loss = loss(slope, log_odds) * (1 + 1e-12)  # room for rounding in the sum
        while loss(slope + slope_step, log_odds + slope_step * offsets + height_step) > max_loss:
            slope_step, height_step = slope_step / 2, height_step / 2
        slope, height = slope + slope_step, height + height_step
    raise UnfitError("has scores on which logistic regression does not converge")


def _coarseness(scores: GroupScores, slope: float, intercept: float) -> float:
    """Estimate how much a logistic fit suffers from using binned scores. Higher is worse, and 0 is exact.

    It is the mean cube of the bins' standard deviations in log-odds, weighted towards the decision boundary.
    """
    classes = scores.impostors, scores.genuines
    spreads = np.concatenate([slope * np.sqrt(binned.scatters / binned.counts) for binned in classes])
    distances = np.concatenate([np.abs(slope * binned.means + intercept) for binned in classes])
    shares = np.concatenate([binned.counts / binned.count for binned in classes])
    influence = shares * expit(-np.maximum(distances - 2 * spreads, 0))
    return float(np.average(np.minimum(spreads, 1e30) ** 3, weights=influence))
