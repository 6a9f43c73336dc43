"""M4, `probability` and `llr`: scores as probabilities that a pair is genuine, and as likelihood ratios.

Within any one curve, probability = sigmoid(llr + prior log-odds). The methods `probability` and `llr` agree
in that way too, except on a `tanh` score s. There `probability` gives (1 + s) / 2, whose log-odds are
2·artanh(s), while `llr` takes the log-odds to be artanh(s), half as much.

For `probability` and `tanh` scores, thresholds apply to the raw values, so that no conversion makes ties.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from fairnorm_spark.methods.base import Curve, FitContext, FitOptions, GroupScores
from fairnorm_spark.methods.curves import CheckedCurve
from fairnorm_spark.methods.logistic import fit_log_odds
from fairnorm_spark.stats.arrays import Floats

# The ends of a range move to the nearest floats inside it, so that certainty has finite log-odds.
_ABOVE_ZERO = 5e-324
_BELOW_ONE = 1 - 2.0**-53


def _logit(probabilities: Floats) -> Floats:
    log_odds: Floats = logit(np.clip(probabilities, _ABOVE_ZERO, _BELOW_ONE))
    return log_odds


def _arctanh(scores: Floats) -> Floats:
    stretched: Floats = np.arctanh(np.clip(scores, -_BELOW_ONE, _BELOW_ONE))
    return stretched


@dataclass(frozen=True)
class LinearLlr(CheckedCurve):
    """The curve that maps a score to a natural log-likelihood ratio, as slope × score + intercept."""

    kind = "linear-llr"
    positive = ("slope",)

    slope: float
    intercept: float

    def decision(self, scores: Floats) -> Floats:
        return self.slope * scores + self.intercept

    def llr(self, decisions: Floats) -> Floats:
        return decisions


@dataclass(frozen=True)
class Logistic(LinearLlr):
    """The curve that maps a score to the probability that the pair is genuine.

    That is sigmoid(slope × score + intercept + prior log-odds). Thresholds apply to the log-likelihood ratio,
    slope × score + intercept.
    """

    kind = "logistic"

    prior_log_odds: float = 0.0

    def output(self, decisions: Floats) -> Floats:
        probabilities: Floats = expit(decisions + self.prior_log_odds)
        return probabilities


@dataclass(frozen=True)
class Probability(CheckedCurve):
    """The curve that leaves scores unchanged, as they already are probabilities under `prior_log_odds`."""

    kind = "probability"

    prior_log_odds: float = 0.0

    def decision(self, scores: Floats) -> Floats:
        return scores

    def llr(self, decisions: Floats) -> Floats:
        return _logit(decisions) - self.prior_log_odds


@dataclass(frozen=True)
class ProbabilityToLlr(Probability):
    """The curve that converts a probability p to the log-likelihood ratio logit(p) − `prior_log_odds`."""

    kind = "probability-to-llr"

    def output(self, decisions: Floats) -> Floats:
        return self.llr(decisions)


@dataclass(frozen=True)
class TanhToProbability(Probability):
    """The curve that converts scores in [−1, 1] to probabilities, as (1 + score) / 2."""

    kind = "tanh-to-probability"

    def output(self, decisions: Floats) -> Floats:
        return (1 + decisions) / 2

    def llr(self, decisions: Floats) -> Floats:
        return 2 * _arctanh(decisions) - self.prior_log_odds  # the logit of the output


@dataclass(frozen=True)
class TanhToLlr(ProbabilityToLlr):
    """The curve that converts a score s in [−1, 1] to the log-likelihood ratio artanh(s) − `prior_log_odds`.

    `TanhToProbability` implies log-odds of 2·artanh(s), so the two conversions differ by a factor of 2.
    """

    kind = "tanh-to-llr"

    def llr(self, decisions: Floats) -> Floats:
        return _arctanh(decisions) - self.prior_log_odds


def conversion_needs(options: FitOptions) -> Literal["nothing", "distributions"]:
    """Say which cohort data the methods `probability` and `llr` need for the options' score type.

    It is `nothing` for `llr`, `probability` and `tanh` scores, which a formula converts. For any other type
    it is the score `distributions`, on which a logistic regression is fitted.
    """
    return "nothing" if options.score_type in ("llr", "probability", "tanh") else "distributions"


def fit_platt(scores: GroupScores, context: FitContext) -> Logistic:
    """Fit M4, Platt scaling: a logistic curve from one group's scores to the chance of a genuine pair.

    Impostor and genuine pairs weigh equally in the regression, so the chance is at even prior odds.
    """
    slope, intercept = fit_log_odds(scores, context)
    return Logistic(slope=slope, intercept=intercept)


def fit_probability(scores: GroupScores, context: FitContext) -> Curve:
    """Return the curve of the method `probability`, from a score to the chance that the pair is genuine.

    A fixed formula converts `llr`, `probability` and `tanh` scores. Any other type gets a logistic regression
    on the group's cohort scores, shifted by the option `prior_log_odds`.
    """
    prior = context.options.prior_log_odds
    match context.options.score_type:
        case "llr":
            return Logistic(slope=1.0, intercept=0.0, prior_log_odds=prior)
        case "probability":
            return Probability(prior)
        case "tanh":
            return TanhToProbability(prior)
    slope, intercept = fit_log_odds(scores, context)
    return Logistic(slope=slope, intercept=intercept, prior_log_odds=prior)


def fit_llr(scores: GroupScores, context: FitContext) -> Curve:
    """Return the curve of the method `llr`, from a score to its natural log-likelihood ratio.

    A fixed formula converts `llr`, `probability` and `tanh` scores. Any other type gets a straight line,
    fitted by logistic regression on the group's cohort scores.
    """
    match context.options.score_type:
        case "llr":
            return LinearLlr(slope=1.0, intercept=0.0)
        case "probability":
            return ProbabilityToLlr(context.options.prior_log_odds)
        case "tanh":
            return TanhToLlr(context.options.prior_log_odds)
    slope, intercept = fit_log_odds(scores, context)
    return LinearLlr(slope=slope, intercept=intercept)
