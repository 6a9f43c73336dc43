"""M4, `probability` and `llr`: scores as probabilities that a pair is genuine, and as likelihood ratios.

Throughout, probability = sigmoid(llr + prior log-odds). Scores that are already bounded keep their raw
values as decisions, so that no conversion makes ties.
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
    """A log-likelihood ratio that is a linear function of the score."""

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
    """The probability of a genuine pair, from a log-likelihood ratio that is linear in the score."""

    kind = "logistic"

    prior_log_odds: float = 0.0

    def output(self, decisions: Floats) -> Floats:
        probabilities: Floats = expit(decisions + self.prior_log_odds)
        return probabilities


@dataclass(frozen=True)
class Probability(CheckedCurve):
    """The curve for scores that are already probabilities under the given prior. It changes none."""

    kind = "probability"

    prior_log_odds: float = 0.0

    def decision(self, scores: Floats) -> Floats:
        return scores

    def llr(self, decisions: Floats) -> Floats:
        return _logit(decisions) - self.prior_log_odds


@dataclass(frozen=True)
class ProbabilityToLlr(Probability):
    """The curve that converts scores that are probabilities to log-likelihood ratios."""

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
    """The curve that converts scores in [−1, 1] to log-likelihood ratios, by arctanh."""

    kind = "tanh-to-llr"

    def llr(self, decisions: Floats) -> Floats:
        return _arctanh(decisions) - self.prior_log_odds


def conversion_needs(options: FitOptions) -> Literal["nothing", "distributions"]:
    """Say what `probability` and `llr` need of the cohort: nothing, if a formula converts the scores."""
    return "nothing" if options.score_type in ("llr", "probability", "tanh") else "distributions"


def fit_platt(scores: GroupScores, context: FitContext) -> Logistic:
    """Fit M4: the probability that a pair is genuine, at even prior odds."""
    slope, intercept = fit_log_odds(scores, context)
    return Logistic(slope=slope, intercept=intercept)


def fit_probability(scores: GroupScores, context: FitContext) -> Curve:
    """Fit the method `probability`, by formula where the score type has one and else by regression."""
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
    """Fit the method `llr`, by formula where the score type has one and else by regression."""
    match context.options.score_type:
        case "llr":
            return LinearLlr(slope=1.0, intercept=0.0)
        case "probability":
            return ProbabilityToLlr(context.options.prior_log_odds)
        case "tanh":
            return TanhToLlr(context.options.prior_log_odds)
    slope, intercept = fit_log_odds(scores, context)
    return LinearLlr(slope=slope, intercept=intercept)
