"""The int8 kernel's sums, for every instruction set, on vectors that are made to overflow them."""

import numpy as np
import pytest

from fairnorm_spark.pairs.kernels import rounding
from fairnorm_spark.pairs.kernels.base import LowProducts, Operand
from fairnorm_spark.pairs.kernels.self_test import mark_matrix, passes_self_test
from tests.kernels import SETS, int8_kernel

COUNT = 37  # of vectors, which leaves the last patch of rows and of columns partly empty
LENGTHS = (2, 3, 31, 64, 65, 136, 520, 1027, 8192, 8200)


def one_lane(rng, length):
    """All the weight lies in one lane of one run, with nearly equal values there."""
    place = np.arange(length)
    lane = 2 * (place // 64) + (place % 4 >= 2)
    return np.where(lane == rng.choice(lane), rng.uniform(0.9, 1, (COUNT, length)), 0)


def rounded_up(rng, length):
    """Every value of a lane lies just over half a step, so that rounding lengthens the lane the most."""
    vectors = np.full((COUNT, length), 31.5)
    vectors[:, ::16] = rng.uniform(29, 34, vectors[:, ::16].shape)
    return vectors


SHAPES = {
    "one lane": one_lane,
    "signs": lambda rng, n: rng.choice([-1.0, 1.0], (4, n))[rng.integers(4, size=COUNT)],
    "a narrow cone": lambda rng, n: 1 + 1e-3 * rng.normal(size=(COUNT, n)),
    "rounded up": rounded_up,
    "two large neighbours": lambda rng, n: (np.arange(n) < 2) + 1e-3 * rng.normal(size=(COUNT, n)),
}


def hard_vectors(shape, length):
    rng = np.random.default_rng([list(SHAPES).index(shape), length])
    scales = rng.choice([-1, 1], (COUNT, 1)) * 10.0 ** rng.uniform(-3, 3, (COUNT, 1))
    return (SHAPES[shape](rng, length) * scales).astype(np.float32)


def missed_pairs(kernel, vectors):
    """Put some of each vector's pairs on a cut-off, and on a ceiling. Count those that are not marked."""
    exact = vectors.astype(float) @ vectors.T.astype(float)
    never, missed = np.full(COUNT, np.inf), 0
    rows, columns = Operand(vectors, never), Operand(vectors, never)
    for shift in (0, 1, 5, 16, 17, 36):
        pairs = np.arange(COUNT), np.roll(np.arange(COUNT), shift)
        on_cutoff = mark_matrix(kernel, Operand(vectors, exact[pairs], rows.converted), columns)
        on_ceiling = mark_matrix(kernel, rows, columns, LowProducts(exact[pairs], -never))
        missed += np.sum(~on_cutoff[pairs]) + np.sum(~on_ceiling[pairs])
    return missed


@pytest.mark.parametrize("name", SETS)
def test_each_instruction_set_passes_the_self_test(name):
    assert passes_self_test(int8_kernel(name))


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("shape", SHAPES)
def test_no_sum_overflows(name, shape):
    for length in LENGTHS:
        assert missed_pairs(int8_kernel(name), hard_vectors(shape, length)) == 0, length


@pytest.mark.parametrize("shape", SHAPES)
def test_every_lane_fits_sixteen_bits(shape):
    instructions = SETS["AVX2"]
    for length in LENGTHS:
        values = rounding.Rounded.of(hard_vectors(shape, length), instructions).values.astype(int)
        by_lane = values.reshape(COUNT, -1, 16, 2, 2)
        assert np.square(by_lane).sum(axis=(2, 4)).max() < 2**15
        assert 2 * (values.max() + instructions.offset) * np.abs(values).max() < 2**15
        assert values.min() + instructions.offset >= 0


@pytest.mark.parametrize("shape", ["one lane", "signs", "a narrow cone", "rounded up"])
def test_the_check_fails_without_the_lane_bound(monkeypatch, shape):
    monkeypatch.setattr(rounding, "MAX_LANE_NORM", np.inf)
    assert missed_pairs(int8_kernel("16-bit sums"), hard_vectors(shape, 520)) > 0


def test_the_check_fails_if_the_lane_bound_leaves_no_room_for_rounding(monkeypatch):
    monkeypatch.setattr(rounding, "MAX_LANE_NORM", 181.0)
    assert missed_pairs(int8_kernel("16-bit sums"), hard_vectors("rounded up", 520)) > 0
