"""A mergeable summary of any number of scores: narrow bins that each keep their exact moments."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, sum_by_code
from fairnorm_spark.stats.moments import Moments


@dataclass(frozen=True)
class Distribution:
    """A histogram of scores in which each bin keeps its count, mean and sum of squared deviations.

    Only the occupied bins are held, rising, with the exact extremes of the scores. Two points at a bin's
    mean ± its standard deviation have the bin's first two moments, so a sum of a smooth function over them
    is right to the third order in the bin's width.
    """

    bins: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    means: Floats = field(default_factory=lambda: np.empty(0))
    scatters: Floats = field(default_factory=lambda: np.empty(0))
    lowest: float = np.inf
    highest: float = -np.inf

    @classmethod
    def of(cls, scores: Floats, edges: Floats | None = None) -> Distribution:
        """Summarize scores in the bins between `edges`. With no edges, each distinct score is a bin."""
        if not len(scores):
            return cls()
        scores = np.sort(scores)
        grid = np.unique(scores) if edges is None else edges
        bins, starts, counts = np.unique(
            np.searchsorted(grid, scores, side="right"), return_index=True, return_counts=True
        )
        # Offsets from a bin's first score are exactly 0 in a bin of ties.
        offsets = scores - np.repeat(scores[starts], counts)
        shifts = np.add.reduceat(offsets, starts) / counts
        scatters = np.add.reduceat(np.square(offsets - np.repeat(shifts, counts)), starts)
        return cls(
            bins=bins,
            counts=counts,
            means=scores[starts] + shifts,
            scatters=scatters,
            lowest=float(scores[0]),
            highest=float(scores[-1]),
        )

    def __add__(self, other: Distribution) -> Distribution:
        """Merge two histograms with the same bin edges, pooling each bin's count, mean and scatter."""
        if not (len(self.bins) and len(other.bins)):
            return self if len(self.bins) else other
        both = np.concatenate([self.bins, other.bins])
        bins, first, place = np.unique(both, return_index=True, return_inverse=True)
        sizes = np.concatenate([self.counts, other.counts])
        centres = np.concatenate([self.means, other.means])
        counts = sum_by_code(place, sizes, len(bins))
        means = centres[first] + np.bincount(place, sizes * (centres - centres[first][place])) / counts
        within = np.concatenate([self.scatters, other.scatters])
        scatters = np.bincount(place, within + sizes * np.square(centres - means[place])).astype(np.float64)
        return Distribution(
            bins=bins,
            counts=counts,
            means=means,
            scatters=scatters,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def moments(self) -> Moments:
        if not self.count:
            return Moments()
        mean = float(self.counts @ self.means) / self.count
        between = float(self.counts @ np.square(self.means - mean))
        return Moments(self.count, mean, float(self.scatters.sum()) + between)

    def weighted_points(self) -> tuple[Floats, Floats]:
        """Return `(points, weights)`: a small weighted sample that stands in for all the scores.

        Each bin gives two points, its mean ± its standard deviation, and each weighs half of the bin's count.
        """
        spread = np.sqrt(self.scatters / self.counts)
        return np.concatenate([self.means - spread, self.means + spread]), np.tile(self.counts / 2, 2)


class EvenBins:
    """An accumulator that builds a histogram of scores, a `Distribution`, batch by batch in equal bins.

    It needs no sort, and so suits scores by the billion.
    """

    def __init__(self, edges: Floats) -> None:
        self._start = float(edges[0])
        self._width = float(edges[-1] - edges[0]) / (len(edges) - 1)
        # For each bin: the count, sum and sum of squares of its scores' offsets into it, in bin widths.
        self._sums = np.zeros((3, len(edges) + 1))
        self._lowest, self._highest = np.inf, -np.inf

    def add(self, scores: Floats) -> None:
        """Add a batch of scores to the running count, sum and sum of squares of their bins, in place.

        The scores must lie between the outer edges, or beyond them by no more than rounding.
        """
        self._lowest, self._highest = min(self._lowest, scores.min()), max(self._highest, scores.max())
        offsets = (scores - (self._start - self._width)) / self._width
        bins = offsets.astype(np.intp)
        offsets -= bins
        for sums, weights in zip(self._sums, (None, offsets, offsets * offsets), strict=True):
            sums += np.bincount(bins, weights, len(sums))

    def distribution(self) -> Distribution:
        bins = np.flatnonzero(self._sums[0])
        counts, sums, squares = self._sums[:, bins]
        means = np.clip(self._start + (bins - 1 + sums / counts) * self._width, self._lowest, self._highest)
        scatters = squares - sums * sums / counts
        # In a bin of ties, the difference is only rounding.
        scatters = np.where(scatters > 1e-9 * squares, scatters, 0.0) * self._width**2
        return Distribution(
            bins=bins,
            counts=counts.astype(np.int64),
            means=means,
            scatters=scatters,
            lowest=float(self._lowest),
            highest=float(self._highest),
        )
