"""Fairness figures from the groups' error rates. NaN stands for a figure that is not defined."""

import math
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Floats

PAPER_EPSILON = 1e-5


@dataclass(frozen=True)
class Fairness:
    """The measures of how unequal the groups' FMRs and FNMRs are at one threshold. NaN is undefined.

    They are WERM, its two worst-to-mean ratios and their imbalance `delta`, the fairness discrepancy rate,
    the inequity rate and GARBE. docs/metrics.md defines them.
    """

    werm: float = math.nan
    fmr_ratio: float = math.nan
    fnmr_ratio: float = math.nan
    delta: float = math.nan
    fdr: float = math.nan
    inequity_rate: float = math.nan
    garbe: float = math.nan


def auto_epsilon(operating_fmr: float) -> float:
    """Return the ε that WERM adds to each rate: the paper's 1e-5, or 1% of the FMR if that is less."""
    return min(PAPER_EPSILON, operating_fmr / 100)


def worst_to_mean(rates: Floats, epsilon: float) -> float:
    """Divide the highest rate by the geometric mean of the rates, with ε added to each in that mean."""
    if not rates.any() or not (rates + epsilon).all():
        return math.nan
    return float(rates.max() / np.exp(np.log(rates + epsilon).mean()))


def werm(fmr_ratio: float, fnmr_ratio: float, alpha: float) -> float:
    """Return WERM, the weighted geometric mean `fmr_ratio ** alpha * fnmr_ratio ** (1 - alpha)`.

    Each ratio is the worst group's rate over the geometric mean of all the groups' rates.
    """
    return float(fmr_ratio**alpha * fnmr_ratio ** (1 - alpha))


def gini(rates: Floats) -> float:
    """Return the Gini coefficient of the rates, scaled so that its highest possible value is 1."""
    groups = len(rates)
    return float(np.abs(rates[:, None] - rates).sum() / (2 * groups * (groups - 1) * rates.mean()))


def fairness(fmr: Floats, fnmr: Floats, alpha: float, epsilon: float) -> Fairness:
    """Compute WERM, FDR, GARBE and the other fairness measures from each group's FMR and FNMR.

    Groups that lack either rate are left out. All measures are NaN if fewer than two groups remain, or if
    none has an error of one kind. `alpha` is the weight on the FMR, and `epsilon` is WERM's ε.
    """
    has_rates = ~(np.isnan(fmr) | np.isnan(fnmr))
    fmr, fnmr = fmr[has_rates], fnmr[has_rates]
    if len(fmr) < 2 or not fmr.any() or not fnmr.any():
        return Fairness()
    fmr_ratio, fnmr_ratio = worst_to_mean(fmr, epsilon), worst_to_mean(fnmr, epsilon)
    combined = werm(fmr_ratio, fnmr_ratio, alpha)
    all_have_errors = fmr.all() and fnmr.all()
    return Fairness(
        werm=combined,
        fmr_ratio=fmr_ratio,
        fnmr_ratio=fnmr_ratio,
        delta=(fmr_ratio**alpha - fnmr_ratio ** (1 - alpha)) / combined,
        fdr=float(1 - alpha * np.ptp(fmr) - (1 - alpha) * np.ptp(fnmr)),
        inequity_rate=werm(fmr.max() / fmr.min(), fnmr.max() / fnmr.min(), alpha)
        if all_have_errors
        else math.nan,
        garbe=alpha * gini(fmr) + (1 - alpha) * gini(fnmr),
    )
