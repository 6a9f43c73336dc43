"""How each kind of error is spread over the groups, in the measures that NIST's demographic reports use."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairnorm_spark.results.schema import COUNTS_OF
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.fairness import gini

_LEAST_ERRORS = 10  # of each kind that every group must expect at a threshold, for its rates to mean anything
_THRESHOLDS = 400


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How one error rate varies by group: its extremes and their groups, ratios, and Gini coefficient.

    The ratios are the highest rate over the lowest, and over the geometric mean. A measure that a rate of 0
    leaves undefined is NaN.
    """

    highest: float
    lowest: float
    highest_group: str
    lowest_group: str
    highest_over_lowest: float
    highest_over_geometric_mean: float
    gini: float


def spread(rates: pd.Series) -> Spread | None:
    """Find the extremes, ratios and Gini coefficient of the groups' rates, or None with fewer than two."""
    rates = rates.dropna()
    if len(rates) < 2:
        return None
    values = rates.to_numpy(float)
    return Spread(
        highest=values.max(),
        lowest=values.min(),
        highest_group=rates.idxmax(),
        lowest_group=rates.idxmin(),
        highest_over_lowest=values.max() / values.min() if values.all() else math.nan,
        highest_over_geometric_mean=values.max() / np.exp(np.log(values).mean())
        if values.all()
        else math.nan,
        gini=gini(values) if values.any() else math.nan,
    )


@dataclass(frozen=True, kw_only=True)
class ThresholdRange:
    """The lenient and the strict end of a range of thresholds at which the groups' error rates are even.

    Both are in the system's own units, and come with the overall FMR there.
    """

    lenient: float
    strict: float
    lenient_fmr: float
    strict_fmr: float


def even_thresholds(
    det: pd.DataFrame, groups: pd.DataFrame, tolerance: float, sign: float
) -> ThresholdRange | None:
    """Find the widest range of thresholds at which no group's rate is over `tolerance` times the overall one.

    `det` holds one method's curves, and `groups` its rows, indexed by group. `sign` is −1 for a distance. The
    rates are read off the curves, so this is an estimate, and allows nothing for chance.
    """
    curves = {group: rows for group, rows in det.groupby("group") if group in groups.index}
    if len(curves) < 2 or len(curves) < len(groups):
        return None
    knots = [np.sort(sign * rows["threshold"].to_numpy(float)) for rows in curves.values()]
    grid = np.linspace(max(each[0] for each in knots), min(each[-1] for each in knots), _THRESHOLDS)
    is_even, overall = np.full(len(grid), grid[0] < grid[-1]), {}
    for rate, columns in COUNTS_OF.items():
        trials = groups.loc[list(curves), columns.trials].to_numpy(float)[:, None]
        rates = np.array([_read_off(rows, rate, grid, sign) for rows in curves.values()])
        overall[rate] = (rates * trials).sum(axis=0) / trials.sum()
        is_even &= (rates <= tolerance * overall[rate]).all(axis=0) & (
            overall[rate] * trials.min() >= _LEAST_ERRORS
        )
    # Where nearly all pairs of a class fail, every group is near the overall rate, which means nothing.
    is_even &= (overall["fmr"] <= 0.1) & (overall["fnmr"] <= 0.5)
    edges = np.flatnonzero(np.diff(np.r_[False, is_even, False])).reshape(-1, 2)
    if not len(edges):
        return None
    first, end = edges[np.diff(edges).argmax()]
    return ThresholdRange(
        lenient=sign * grid[first],
        strict=sign * grid[end - 1],
        lenient_fmr=overall["fmr"][first],
        strict_fmr=overall["fmr"][end - 1],
    )


def _read_off(curve: pd.DataFrame, rate: str, thresholds: Floats, sign: float) -> Floats:
    """Interpolate a DET curve's FMR or FNMR at these thresholds, on a log scale of the rate."""
    knots = sign * curve["threshold"].to_numpy(float)
    order = np.argsort(knots, kind="stable")
    rates: Floats = np.exp(
        np.interp(thresholds, knots[order], np.log(curve[rate].to_numpy(float)[order] + 1e-15))
    )
    return rates
