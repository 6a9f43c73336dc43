"""What the per-sample methods keep of the cohort (a reference), and how a sample is compared with it.

The comparison gives the sample's profile: the centre and the scale that its scores are normalized by.
Vectors here have been through `stats.similarity.prepared`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairnorm_spark.methods.base import Profile
from fairnorm_spark.methods.fair_csls import GroupOffsets
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.stats.highest import none_yet, with_vectors
from fairnorm_spark.stats.moments import ROUNDING_SPREAD, Moments, VectorMoments
from fairnorm_spark.stats.similarity import (
    Similarity,
    quadratic_forms,
    row_dots,
    score_matrix,
    steady_product,
)

_COHORT_ROWS = 1024


@dataclass(frozen=True)
class CohortScores:
    """The mean and variance of each sample's `count` scores against a cohort."""

    count: int
    mean: Floats
    variance: Floats

    def profile(self, ddof: int) -> Floats:
        """Return two rows: each sample's mean score (its centre), and its standard deviation (its scale).

        The scale is exactly 0 for a sample whose scores do not vary.
        """
        correction = self.count / (self.count - ddof) if self.count > ddof else 0.0
        scale = np.sqrt(np.maximum(self.variance, 0) * correction)
        return np.stack([self.mean, np.where(scale > ROUNDING_SPREAD * np.abs(self.mean), scale, 0.0)])

    def pooled(self, samples: Ints) -> Moments:
        """Return the moments of these samples' scores, all taken together."""
        means = Moments.of(self.mean[samples])
        scatter = self.count * (means.scatter + float(self.variance[samples].sum()))
        return Moments(count=means.count * self.count, mean=means.mean, scatter=scatter)


@dataclass(frozen=True)
class MomentReference:
    """The mean and scatter matrix of a cohort's embeddings, from which a sample's score moments follow.

    A sample's dot products with the cohort have mean x·m and variance xᵀCx.
    """

    moments: VectorMoments

    def scores(self, similarity: Similarity, vectors: Floats) -> CohortScores:
        """Return the moments of each vector's scores against the cohort, with no pair scored."""
        cohort = self.moments
        means = row_dots(vectors, np.tile(cohort.mean, (len(vectors), 1)))
        variances = quadratic_forms(vectors, cohort.scatter) / cohort.count
        return CohortScores(count=cohort.count, mean=means, variance=variances)


@dataclass(frozen=True)
class SampleReference:
    """The cohort's embeddings themselves, kept for statistics that their mean and scatter cannot give."""

    chunks: Any  # matrices, which can be iterated many times
    top: int | None = None  # keep only each sample's highest scores

    def highest(self, similarity: Similarity, vectors: Floats) -> Floats:
        """Return a matrix with a row for each vector: its `top` highest scores against the cohort, rising.

        If the cohort has fewer than `top` samples, the rows start with −inf.
        """
        assert self.top
        highest = none_yet(len(vectors), self.top)
        for chunk in self.chunks:
            highest = with_vectors(highest, similarity, vectors, chunk)
        return highest

    def scores(self, similarity: Similarity, vectors: Floats) -> CohortScores:
        """Score each vector against the whole cohort, and return the moments of its scores."""
        pieces = (
            score_matrix(similarity, vectors, chunk[part], steady=True)
            for chunk in self.chunks
            for part in slices(len(chunk), _COHORT_ROWS)
        )
        return _row_moments(pieces, len(vectors))

    def from_highest(self, highest: Floats, vectors: Floats, ddof: int) -> Floats:
        """Return two rows: the mean and the standard deviation of each vector's `top` highest cohort scores.

        They are its centre and scale. `highest` must hold at least those scores, in a rising row for each
        vector.
        """
        assert self.top
        top_scores = highest[:, -self.top :]
        # Contiguous, so that each row is summed in the same order.
        top_scores = np.ascontiguousarray(top_scores[:, np.isfinite(top_scores).all(axis=0)])
        return _row_moments([top_scores], len(top_scores)).profile(ddof)


@dataclass(frozen=True)
class NeighbourReference(SampleReference):
    """The cohort's embeddings for `csls` and `fair-csls`, with the latter's fitted group offsets.

    Under `csls`, a sample's offset is the mean of its highest scores against them.
    """

    fair: GroupOffsets | None = None

    def from_highest(self, highest: Floats, vectors: Floats, ddof: int) -> Floats:
        """Return two rows: each vector's offset, which is its centre, and a scale of 1.

        The `csls` offset is the mean of the vector's `top` cohort scores in `highest`. `fair-csls` weighs
        that mean, and adds the offsets of the groups that the vector resembles.
        """
        assert self.top
        top_scores = np.ascontiguousarray(highest[:, -self.top :])
        is_score = np.isfinite(top_scores)  # a small cohort gives fewer than `top` scores
        offsets = row_dots(np.where(is_score, top_scores, 0.0), np.ones(top_scores.shape)) / is_score.sum(
            axis=1
        )
        if self.fair:
            offsets = self.fair.weight * offsets + self.fair.of(vectors)
        return np.stack([offsets, np.ones(len(offsets))])


def _row_moments(pieces: Iterable[Floats], rows: int) -> CohortScores:
    """Return the mean and variance of each row of a matrix that arrives as blocks of columns."""
    count = 0
    mean = np.zeros(rows)
    scatter = np.zeros(rows)
    for piece in pieces:
        added = piece.shape[1]
        piece_mean = piece.mean(axis=1)
        gap = piece_mean - mean
        centred = np.ascontiguousarray(piece - piece_mean[:, None])
        scatter = scatter + row_dots(centred, centred) + gap * gap * (count * added / (count + added))
        count += added
        mean = mean + gap * (added / count)
    return CohortScores(count=count, mean=mean, variance=scatter / count)


@dataclass(frozen=True)
class ClusterReference:
    """The cohort's clusters for `FSN`, and how far each one's threshold lies above the global one."""

    centroids: Floats
    offsets: Floats

    def clusters(self, vectors: Floats) -> Ints:
        """Return the index of each vector's nearest centroid."""
        closeness = 2 * steady_product(vectors, self.centroids.T) - row_dots(self.centroids, self.centroids)
        nearest: Ints = closeness.argmax(axis=1)
        return nearest


Reference = MomentReference | SampleReference | ClusterReference
# A reference may be large, so a model holds a function that loads it.
Fetch = Callable[[], Reference]


@dataclass(frozen=True, eq=False)
class Held:
    """A loader (`Fetch`) that returns cohort data which are already in memory."""

    reference: Reference

    def __call__(self) -> Reference:
        return self.reference


def holds_embeddings(references: Mapping[Profile, Mapping[str | None, Fetch]]) -> bool:
    """Say whether a model's stored cohort data include the embeddings themselves, not only statistics."""
    # All the groups of a profile have the same type of reference, so only the first is loaded.
    first_of_each = (next(iter(by_group.values())) for by_group in references.values())
    return any(isinstance(fetch(), SampleReference) for fetch in first_of_each)


def profile_of(reference: Reference, similarity: Similarity, vectors: Floats, ddof: int) -> Floats:
    """Compute the centre and the scale that normalize each vector's scores, and return them as two rows.

    For `FSN`, `csls` and `fair-csls` they are the vector's offset and 1. Otherwise they are the mean and
    standard deviation of its scores against the cohort in `reference`, or of its `top` highest ones.
    """
    if isinstance(reference, ClusterReference):
        return np.stack([reference.offsets[reference.clusters(vectors)], np.ones(len(vectors))])
    if isinstance(reference, SampleReference) and reference.top:
        return reference.from_highest(reference.highest(similarity, vectors), vectors, ddof)
    return reference.scores(similarity, vectors).profile(ddof)
