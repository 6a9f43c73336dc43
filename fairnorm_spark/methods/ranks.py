"""The cohort's scores in order, for methods that read error rates and quantiles off them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fairnorm_spark.stats.arrays import Bools, Floats
from fairnorm_spark.stats.distribution import Distribution


@dataclass(frozen=True)
class Ranks:
    """Distinct scores, rising, and how many pairs have each."""

    scores: Floats
    counts: Floats

    @classmethod
    def of(cls, distribution: Distribution) -> Ranks:
        """Exact for bins of one or two scores, and for bins of ties; else right to within a bin."""
        points, weights = distribution.weighted_points()
        return cls.tally(np.clip(points, distribution.lowest, distribution.highest), weights)

    @classmethod
    def tally(cls, points: Floats, weights: Floats) -> Ranks:
        scores, place = np.unique(points, return_inverse=True)
        return cls(scores, np.bincount(place, weights).astype(float))

    @property
    def count(self) -> float:
        return float(self.counts.sum())

    def negated(self) -> Ranks:
        return Ranks(-self.scores[::-1], self.counts[::-1])

    def count_below(self, thresholds: Floats) -> Floats:
        below: Floats = np.r_[0.0, np.cumsum(self.counts)][np.searchsorted(self.scores, thresholds)]
        return below

    def share_below(self, thresholds: Floats) -> Floats:
        return self.count_below(thresholds) / self.count

    def median(self) -> float:
        running = np.cumsum(self.counts)
        middle = [running.searchsorted(self.count / 2, "left"), running.searchsorted(self.count / 2, "right")]
        return float(self.scores[middle].mean())


def worth_keeping(rates: Floats, step: float) -> Bools:
    """Marks both ends of each run of rates that lie within one step of log-odds.

    A line drawn across the unmarked ones is then off by less than that step, also beside a jump.
    """
    cells = np.floor(logit(rates) / step)
    changes = cells[1:] != cells[:-1]
    marked: Bools = np.r_[True, changes] | np.r_[changes, True]
    return marked
