"""What the per-sample methods keep of the cohort, and how a sample gets its profile from that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.moments import ROUNDING_SPREAD, Moments, VectorMoments
from fairnorm_spark.stats.similarity import Similarity, row_dots, score_matrix, steady_product

_COHORT_ROWS = 1024


@dataclass(frozen=True)
class CohortScores:
    """The mean and variance of each sample's `count` scores against a cohort."""

    count: int
    mean: Floats
    variance: Floats

    def profile(self, ddof: int) -> Floats:
        """Return `[centre, scale]`. The scale is exactly 0 for a sample whose scores do not vary."""
        correction = self.count / (self.count - ddof) if self.count > ddof else 0.0
        scale = np.sqrt(np.maximum(self.variance, 0) * correction)
        return np.stack([self.mean, np.where(scale > ROUNDING_SPREAD * np.abs(self.mean), scale, 0.0)])

    def pooled(self, samples: Ints) -> Moments:
        """Return the moments of all the scores of some of the samples."""
        means = Moments.of(self.mean[samples])
        scatter = self.count * (means.scatter + float(self.variance[samples].sum()))
        return Moments(means.count * self.count, means.mean, scatter)


@dataclass(frozen=True)
class MomentReference:
    """A cohort's mean and scatter. A sample's dot products with it have mean x·m and variance xᵀCx."""

    moments: VectorMoments

    def scores(self, similarity: Similarity, vectors: Floats) -> CohortScores:
        cohort = self.moments
        means = row_dots(vectors, np.tile(cohort.mean, (len(vectors), 1)))
        variances = row_dots(vectors, steady_product(vectors, cohort.scatter)) / cohort.count
        return CohortScores(cohort.count, means, variances)


@dataclass(frozen=True)
class SampleReference:
    """The cohort's `prepared` vectors themselves, in chunks, for what has no closed form."""

    chunks: Any  # matrices, which can be iterated many times
    top: int | None = None  # keep only each sample's highest scores

    def scores(self, similarity: Similarity, vectors: Floats) -> CohortScores:
        pieces = (
            score_matrix(similarity, vectors, chunk[part], steady=True)
            for chunk in self.chunks
            for part in slices(len(chunk), _COHORT_ROWS)
        )
        return _row_moments([_highest(pieces, len(vectors), self.top)] if self.top else pieces, len(vectors))


def _highest(pieces: Iterable[Floats], rows: int, top: int) -> Floats:
    best = np.empty((rows, 0))
    for piece in pieces:
        best = np.hstack([best, piece])
        if best.shape[1] > top:
            best = np.partition(best, -top, axis=1)[:, -top:]
    return np.sort(best, axis=1)


def _row_moments(pieces: Iterable[Floats], rows: int) -> CohortScores:
    count, mean, scatter = 0, np.zeros(rows), np.zeros(rows)
    for piece in pieces:
        added, piece_mean = piece.shape[1], piece.mean(axis=1)
        gap, centred = piece_mean - mean, np.ascontiguousarray(piece - piece_mean[:, None])
        scatter = scatter + row_dots(centred, centred) + gap * gap * (count * added / (count + added))
        count += added
        mean = mean + gap * (added / count)
    return CohortScores(count, mean, scatter / count)


@dataclass(frozen=True)
class ClusterReference:
    """Clusters of the cohort, and how far each one's threshold lies above the global one."""

    centroids: Floats
    offsets: Floats

    def clusters(self, vectors: Floats) -> Ints:
        closeness = 2 * steady_product(vectors, self.centroids.T) - row_dots(self.centroids, self.centroids)
        nearest: Ints = closeness.argmax(axis=1)
        return nearest


Reference = MomentReference | SampleReference | ClusterReference


def profile_of(reference: Reference, similarity: Similarity, vectors: Floats, ddof: int) -> Floats:
    """Return `[centre, scale]` of each of the `prepared` vectors."""
    if isinstance(reference, ClusterReference):
        return np.stack([reference.offsets[reference.clusters(vectors)], np.ones(len(vectors))])
    return reference.scores(similarity, vectors).profile(ddof)
