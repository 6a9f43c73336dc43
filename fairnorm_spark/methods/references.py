"""What the per-sample methods keep of the cohort, and how a sample gets its profile from that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairnorm_spark.methods.fair_csls import GroupOffsets
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.highest import none_yet, with_vectors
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

    def highest(self, similarity: Similarity, vectors: Floats) -> Floats:
        """Return each vector's `top` scores, as in `stats.highest`. An audit's kernels find the same."""
        assert self.top
        highest = none_yet(len(vectors), self.top)
        for chunk in self.chunks:
            highest = with_vectors(highest, similarity, vectors, chunk)
        return highest

    def scores(self, similarity: Similarity, vectors: Floats) -> CohortScores:
        pieces = (
            score_matrix(similarity, vectors, chunk[part], steady=True)
            for chunk in self.chunks
            for part in slices(len(chunk), _COHORT_ROWS)
        )
        return _row_moments(pieces, len(vectors))

    def from_highest(self, highest: Floats, vectors: Floats, ddof: int) -> Floats:
        """Return `[centre, scale]` from at least the `top` highest scores of each vector."""
        assert self.top
        own = highest[:, -self.top :]
        own = np.ascontiguousarray(own[:, np.isfinite(own).all(axis=0)])  # so that each row is summed alike
        return _row_moments([own], len(own)).profile(ddof)


@dataclass(frozen=True)
class NeighbourReference(SampleReference):
    """Gives a sample an offset: the mean of its highest scores, or with `fair` the offset of `fair-csls`."""

    fair: GroupOffsets | None = None

    def from_highest(self, highest: Floats, vectors: Floats, ddof: int) -> Floats:
        assert self.top
        own = np.ascontiguousarray(highest[:, -self.top :])
        known = np.isfinite(own)  # a small cohort has fewer
        offsets = row_dots(np.where(known, own, 0.0), np.ones(own.shape)) / known.sum(axis=1)
        if self.fair:
            offsets = self.fair.weight * offsets + self.fair.of(vectors)
        return np.stack([offsets, np.ones(len(offsets))])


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
    if isinstance(reference, SampleReference) and reference.top:
        return reference.from_highest(reference.highest(similarity, vectors), vectors, ddof)
    return reference.scores(similarity, vectors).profile(ddof)
