"""Methods that squash scores into a fixed range: M5, `frr-far`, `double-sigmoid` and `tanh-estimator`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from fairnorm_spark.methods.base import FitContext, FitNotice, GroupScores, UnfitError
from fairnorm_spark.methods.curves import MIN_SCALE, CheckedCurve, Linear, Polyline
from fairnorm_spark.methods.fitting import require_gap, require_pairs, require_std
from fairnorm_spark.methods.ranks import Ranks, select_knots
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.threshold import just_above

# Between the knots of `frr-far` the odds of each rate change by less than 2%, or a single score lies.
KNOT_STEP = 0.02
# The median absolute deviation of a normal distribution, in standard deviations.
NORMAL_MAD = 0.6744897501960817


@dataclass(frozen=True)
class TwoGaussians(CheckedCurve):
    """M5's curve: FNMR − FMR at a score, if genuine and impostor scores are each normal."""

    kind = "two-gaussians"
    positive = ("impostor_std", "genuine_std")

    impostor_mean: float
    impostor_std: float
    genuine_mean: float
    genuine_std: float

    def decision(self, scores: Floats) -> Floats:
        # Between the modes both terms are tiny, where Φ(genuine) + Φ(impostor) − 1 would cancel to 0.
        rejected: Floats = ndtr((scores - self.genuine_mean) / self.genuine_std)
        accepted: Floats = ndtr((self.impostor_mean - scores) / self.impostor_std)
        return rejected - accepted


@dataclass(frozen=True)
class DoubleSigmoid(CheckedCurve):
    """A curve that squashes scores into (0, 1) by a sigmoid with its own width on each side of `threshold`.

    It is ½ at `threshold`.
    """

    kind = "double-sigmoid"
    positive = ("width_below", "width_above")

    threshold: float
    width_below: float
    width_above: float

    def decision(self, scores: Floats) -> Floats:
        offsets = scores - self.threshold
        return 2 * offsets / np.where(offsets < 0, self.width_below, self.width_above)

    def output(self, decisions: Floats) -> Floats:
        squashed: Floats = expit(decisions)
        return squashed


@dataclass(frozen=True)
class TanhEstimator(Linear):
    """A curve that squashes scores into (0, 1), as ½(tanh(0.01 × (score − centre) / scale) + 1).

    The centre and the scale are a robust mean and standard deviation of the genuine scores.
    """

    kind = "tanh-estimator"

    def output(self, decisions: Floats) -> Floats:
        squashed: Floats = expit(0.02 * decisions)  # ½(tanh(x) + 1) = sigmoid(2x)
        return squashed


def fit_two_gaussians(scores: GroupScores, context: FitContext) -> TwoGaussians:
    """Fit M5 for one group: the curve from a score to FNMR − FMR, with each class of scores taken as normal.

    Raises `UnfitError` if the impostor or the genuine scores are missing or do not vary.
    """
    impostor = scores.impostor
    genuine = scores.genuine
    ddof = context.options.ddof
    impostor_std, genuine_std = require_std(impostor, ddof, "impostor"), require_std(genuine, ddof, "genuine")
    return TwoGaussians(
        impostor_mean=impostor.mean,
        impostor_std=impostor_std,
        genuine_mean=genuine.mean,
        genuine_std=genuine_std,
    )


def _error_rates(scores: GroupScores) -> tuple[Floats, Floats, Floats]:
    """Return the cohort's distinct scores, and the FRR and the FAR with each of them as the threshold."""
    require_gap(scores.impostors.moments, scores.genuines.moments)
    impostors, genuines = Ranks.of(scores.impostors), Ranks.of(scores.genuines)
    thresholds = np.union1d(impostors.scores, genuines.scores)
    return thresholds, genuines.share_below(thresholds), 1 - impostors.share_below(thresholds)


def fit_frr_far(scores: GroupScores, context: FitContext) -> Polyline:
    """Fit `frr-far` for one group: the curve from a score to FRR − FAR with that score as the threshold.

    Both rates are counted on the group's cohort pairs, and the curve rises from −1 to 1.
    """
    thresholds, frr, far = _error_rates(scores)
    knots = select_knots(frr, KNOT_STEP) | select_knots(far, KNOT_STEP)
    return Polyline(
        scores=(*thresholds[knots], just_above(thresholds[-1])), values=(*(frr - far)[knots], 1.0)
    )


@dataclass(frozen=True, kw_only=True)
class NoOverlap(FitNotice):
    """A notice that `double-sigmoid` takes its widths from the gap between classes that do not overlap."""

    code = "no_overlap"

    def remark(self) -> str:
        return (
            "the cohort's genuine and impostor scores do not overlap, so the gap between them sets the widths"
        )


@dataclass(frozen=True, kw_only=True)
class OneSidedOverlap(FitNotice):
    """A notice that one of `double-sigmoid`'s two widths would be zero, so the other serves both sides."""

    code = "one_sided_overlap"

    def remark(self) -> str:
        return (
            "the cohort's genuine and impostor scores overlap on only one side of the equal-error "
            "threshold, so that side's width serves both"
        )


def fit_double_sigmoid(scores: GroupScores, context: FitContext) -> DoubleSigmoid:
    """Fit `double-sigmoid` for one group: a curve into (0, 1) that is ½ at the equal-error threshold.

    Its widths reach down to the lowest genuine score and up to the highest impostor score. If the two classes
    do not overlap, it is centred in the gap between them and spans that gap, with a warning.
    """
    thresholds, frr, far = _error_rates(scores)
    lowest_genuine, highest_impostor = scores.genuines.lowest, scores.impostors.highest
    if highest_impostor < lowest_genuine:
        context.notify(NoOverlap())
        threshold = (highest_impostor + lowest_genuine) / 2
        below = above = (lowest_genuine - highest_impostor) / 2
    else:
        threshold = float(thresholds[np.argmin(np.abs(frr - far))])
        below, above = threshold - lowest_genuine, highest_impostor - threshold
    if max(below, above) < MIN_SCALE:
        raise UnfitError("has genuine and impostor scores that meet in a single value, which has no width")
    if min(below, above) < MIN_SCALE:
        context.notify(OneSidedOverlap())
        below = above = max(below, above)
    return DoubleSigmoid(threshold=threshold, width_below=below, width_above=above)


def fit_tanh_estimator(scores: GroupScores, context: FitContext) -> TanhEstimator:
    """Fit `tanh-estimator` for one group: a curve that squashes a robust z-score into (0, 1).

    The centre is the genuine scores' median, and the scale is 1.4826 × their median absolute deviation.
    Raises `UnfitError` if there are no genuine scores, or that deviation is 0.
    """
    require_pairs(scores.genuines.count, "genuine")
    genuines = Ranks.of(scores.genuines)
    median = genuines.median()
    deviation = Ranks.from_points(np.abs(genuines.scores - median), genuines.counts).median()
    if deviation < MIN_SCALE:
        raise UnfitError("has no variance in most of its genuine scores")
    return TanhEstimator(centre=median, scale=deviation / NORMAL_MAD)
