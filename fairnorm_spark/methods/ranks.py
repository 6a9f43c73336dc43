"""The cohort's scores in order, for methods that read error rates and quantiles off them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.distribution import Distribution


@dataclass(frozen=True)
class Ranks:
    """An empirical distribution: the distinct scores in rising order, and how many pairs have each."""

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
        """Build `Ranks` by sorting the scores `points`. A distinct score's count is its total weight."""
        scores, place = np.unique(points, return_inverse=True)
        return cls(scores, np.bincount(place, weights).astype(float))

    @property
    def count(self) -> float:
        return float(self.counts.sum())

    def negated(self) -> Ranks:
        """Return the distribution of the negated scores, so that a lower tail can be read as an upper one."""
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
    """Thin out a monotone sequence of rates: return a mask of those to keep as a polyline's knots.

    The log-odds axis is cut into cells of width `step`, and the first and the last rate in each cell are
    kept. A line through them is then within `step` of every rate's log-odds, even beside a jump.
    """
    cells = np.floor(logit(rates) / step)
    changes = cells[1:] != cells[:-1]
    kept: Bools = np.r_[True, changes] | np.r_[changes, True]
    return kept
