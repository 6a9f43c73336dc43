import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fairnorm_spark.stats.similarity import (
    exact_scores,
    prepared,
    quadratic_forms,
    score_matrix,
    steady_product,
)

SIMILARITIES = {
    "cosine": lambda left, right: 1 - cdist(left, right, "cosine"),
    "dot": lambda left, right: left @ right.T,
    "euclidean": lambda left, right: -cdist(left, right),
}
LENGTHS = [1, 3, 17, 128, 513, 8_191]


@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_scores_are_scipys(similarity):
    left, right = np.random.default_rng(0).normal(3, 1, (2, 30, 65)).astype(np.float32)
    expected = SIMILARITIES[similarity](left.astype(float), right.astype(float))
    rows, columns = np.indices(expected.shape).reshape(2, -1)
    assert_allclose(exact_scores(similarity, left, rows, right, columns), expected.ravel(), rtol=1e-13)
    for steady in (False, True):
        matrix = score_matrix(
            similarity, prepared(similarity, left), prepared(similarity, right), steady=steady
        )
        assert_allclose(matrix, expected, rtol=1e-13)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_a_pair_scores_the_same_anywhere_and_either_way_round(similarity, length):
    rng = np.random.default_rng(length)
    distinct = rng.normal(size=(5, length))
    alone = [
        [exact_scores(similarity, distinct, np.array([i]), distinct, np.array([j]))[0] for j in range(5)]
        for i in range(5)
    ]
    copy_of = rng.integers(0, 5, 41)
    vectors, (left, right) = distinct[copy_of], rng.integers(0, 41, (2, 301))
    scores = exact_scores(similarity, vectors, left, np.asfortranarray(vectors), right)
    assert_array_equal(scores, np.array(alone)[copy_of[right], copy_of[left]])


def test_a_vector_is_exactly_like_itself():
    vectors, rows = np.random.default_rng(1).normal(size=(500, 77)), np.arange(500)
    assert_array_equal(exact_scores("cosine", vectors, rows, vectors, rows), 1)
    assert_array_equal(exact_scores("euclidean", vectors, rows, vectors, rows), 0)


@pytest.mark.parametrize("columns", [1, 5, 131])
@pytest.mark.parametrize("length", LENGTHS[:-1])
def test_equal_rows_have_equal_products_anywhere(length, columns):
    rng = np.random.default_rng(length)
    distinct, matrix = rng.normal(size=(3, length)), rng.normal(size=(length, columns))
    alone = np.vstack([steady_product(row[None], matrix) for row in distinct])
    copy_of = rng.integers(0, 3, 397)
    assert_array_equal(steady_product(distinct[copy_of], matrix), alone[copy_of])
    assert_allclose(alone, distinct @ matrix, atol=1e-11)


@pytest.mark.parametrize("length", [1, 5, 128, 129, 300])
def test_quadratic_forms_are_right_and_equal_for_equal_rows(length):
    rng = np.random.default_rng(length)
    distinct, factor = rng.standard_normal((7, length)), rng.standard_normal((length + 3, length))
    copy_of = rng.integers(0, 7, 401)
    alone = np.concatenate([quadratic_forms(row[None], factor.T @ factor) for row in distinct])
    assert np.allclose(alone, np.square(distinct @ factor.T).sum(axis=1), rtol=1e-12, atol=0)
    assert_array_equal(quadratic_forms(distinct[copy_of], factor.T @ factor), alone[copy_of])
