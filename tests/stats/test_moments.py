"""Mergeable summaries, against NumPy on all the scores at once."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairnorm_spark.stats.distribution import Distribution, EvenBins
from fairnorm_spark.stats.moments import Moments, VectorMoments

CUTS = [0, 1, 1, 40, 700]
EDGES = np.linspace(-1, 1, 257)


def merged(summarize, values):
    return reduce(add, map(summarize, np.split(values, CUTS)))


def assert_describes(moments, scores, rel=1e-11):
    assert moments.count == scores.size
    assert moments.mean == pytest.approx(scores.mean(), rel=rel)
    for ddof in (0, 1):
        assert moments.std(ddof) == pytest.approx(scores.std(ddof=ddof), rel=rel)


@pytest.mark.parametrize(("centre", "rel"), [(0.3, 1e-12), (1e8, 1e-7)])
def test_moments_add_and_subtract_without_cancelling(centre, rel):
    scores = np.random.default_rng(0).normal(centre, 1, 1_000)
    assert_describes(merged(Moments.of, scores), scores, rel)
    assert_describes(Moments.of(scores) - Moments.of(scores[:300]), scores[300:], rel)


def test_scores_that_do_not_vary_have_no_spread_at_all():
    constant, others = np.full(1_000, 0.1), np.array([0.7, 0.9])
    assert merged(Moments.of, constant).std(0) == 0
    assert (Moments.of(np.append(constant, others)) - Moments.of(others)).std(0) == 0
    assert Moments.of(others[:1]).std(1) == Moments().std(0) == 0


def test_vector_moments_give_the_moments_of_all_dot_products():
    left, right = np.random.default_rng(1).normal(0.5, 1, (2, 800, 9))
    moments = merged(VectorMoments.of, left)
    assert_allclose(moments.scatter / 799, np.cov(left.T), atol=1e-12)
    assert_describes(moments.products_with(VectorMoments.of(right[:50])), left @ right[:50].T)


def test_a_distribution_keeps_counts_extremes_and_moments():
    scores = np.random.default_rng(2).uniform(-0.9, 0.9, 1_000)
    summary = merged(lambda part: Distribution.of(part, EDGES), scores)
    counts = np.histogram(scores, EDGES)[0]
    assert_array_equal(summary.counts, counts[counts > 0])
    assert (summary.lowest, summary.highest) == (scores.min(), scores.max())
    assert_describes(summary.moments, scores)
    points, weights = summary.weighted_points()
    assert weights @ np.exp(points) == pytest.approx(np.exp(scores).sum(), rel=1e-8)


def test_even_bins_agree_with_sorted_ones():
    scores = np.append(np.random.default_rng(3).uniform(-0.9, 0.9, 1_000), [-1, 1, 0.95, 0.95, 0.95])
    bins = EvenBins(EDGES)
    for part in np.array_split(scores, 3):
        bins.add(part)
    found, expected = bins.distribution(), Distribution.of(scores, EDGES)
    for name in ("bins", "counts", "means", "scatters"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-13)
