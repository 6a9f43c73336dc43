"""The cohort's scores in order, for methods that read error rates and quantiles off them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.distribution import Distribution


@dataclass(frozen=True)
class Ranks:
    """An empirical distribution of scores: the distinct scores in rising order, and the pairs at each."""

    scores: Floats
    counts: Floats

    @classmethod
    def of(cls, distribution: Distribution) -> Ranks:
        """Build the sorted scores and their counts from a binned distribution.

        They are exact for bins of ties or of one or two scores, and else right to within a bin.
        """
        points, weights = distribution.weighted_points()
        return cls.from_points(np.clip(points, distribution.lowest, distribution.highest), weights)

    @classmethod
    def from_points(cls, points: Floats, weights: Floats) -> Ranks:
        """Rank weighted scores, adding up the weights of equal ones."""
        scores, place = np.unique(points, return_inverse=True)
        return cls(scores, np.bincount(place, weights).astype(float))

    @property
    def count(self) -> float:
        return float(self.counts.sum())

    def negated(self) -> Ranks:
        """Return the ranks of minus the scores, so that a lower tail can be read as an upper one."""
        return Ranks(-self.scores[::-1], self.counts[::-1])

    def count_below(self, thresholds: Floats) -> Floats:
        """Count the pairs that score strictly below each threshold."""
        below: Floats = np.r_[0.0, np.cumsum(self.counts)][np.searchsorted(self.scores, thresholds)]
        return below

    def share_below(self, thresholds: Floats) -> Floats:
        """Return the fraction of the pairs that score strictly below each threshold."""
        return self.count_below(thresholds) / self.count

    def median(self) -> float:
        running = np.cumsum(self.counts)
        middle = [running.searchsorted(self.count / 2, "left"), running.searchsorted(self.count / 2, "right")]
        return float(self.scores[middle].mean())


def select_knots(rates: Floats, step: float) -> Bools:
    """Mark the rates that a polyline needs as knots, to follow them within `step` in log-odds.

    These are the first and last of each run of rates within one step, so the bound holds beside a jump too.
    """
    cells = np.floor(logit(rates) / step)
    changes = cells[1:] != cells[:-1]
    kept: Bools = np.r_[True, changes] | np.r_[changes, True]
    return kept
