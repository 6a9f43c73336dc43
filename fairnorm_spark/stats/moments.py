"""Mergeable means and variances, of scores and of vectors, kept around the mean in float64."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Floats

# A spread this small, relative to the mean, is what rounding leaves of a constant.
ROUNDING_SPREAD = 1e-13


@dataclass(frozen=True)
class Moments:
    """The count, the mean and the sum of squared deviations of some scores."""

    count: int = 0
    mean: float = 0.0
    scatter: float = 0.0

    @classmethod
    def of(cls, scores: Floats) -> Moments:
        if not scores.size:
            return cls()
        mean = float(scores.mean())
        return cls(count=scores.size, mean=mean, scatter=float(np.square(scores - mean).sum()))

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = gap * gap * self.count * other.count / count
        return Moments(
            count=count,
            mean=self.mean + gap * other.count / count,
            scatter=self.scatter + other.scatter + between,
        )

    def __sub__(self, part: Moments) -> Moments:
        """Return the moments of the scores that are left when `part` of them is taken out."""
        count = self.count - part.count
        if not count:
            return Moments()
        mean = self.mean + (self.mean - part.mean) * part.count / count
        between = (part.mean - mean) ** 2 * count * part.count / self.count
        scatter = self.scatter - part.scatter - between
        # Cancellation leaves a few ulps of the whole where the rest is constant.
        return Moments(count=count, mean=mean, scatter=scatter if scatter > 1e-13 * self.scatter else 0.0)

    def std(self, ddof: int) -> float:
        """Return the standard deviation, with `count − ddof` as the variance's divisor.

        It is exactly 0 if there are no more than `ddof` scores, or if they vary only by rounding.
        """
        if self.count <= ddof:
            return 0.0
        std = math.sqrt(self.scatter / (self.count - ddof))
        return std if std > ROUNDING_SPREAD * abs(self.mean) else 0.0


@dataclass(frozen=True)
class VectorMoments:
    """The count, the mean vector and the scatter matrix of some vectors."""

    count: int
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, vectors: Floats) -> VectorMoments:
        mean = vectors.mean(axis=0) if len(vectors) else np.zeros(vectors.shape[1])
        centred = vectors - mean
        return cls(count=len(vectors), mean=mean, scatter=centred.T @ centred)

    def __add__(self, other: VectorMoments) -> VectorMoments:
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        between = np.outer(gap, gap) * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return VectorMoments(count=count, mean=mean, scatter=self.scatter + other.scatter + between)

    def products_with(self, other: VectorMoments) -> Moments:
        """Compute the moments of the dot products of each of these vectors with each of the other's."""
        scatter = (
            self.count * (self.mean @ other.scatter @ self.mean)
            + other.count * (other.mean @ self.scatter @ other.mean)
            + np.vdot(self.scatter, other.scatter)
        )
        return Moments(
            count=self.count * other.count,
            mean=float(self.mean @ other.mean),
            scatter=max(float(scatter), 0.0),
        )
