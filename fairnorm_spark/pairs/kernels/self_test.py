"""Check, on the processor at hand, that an int8 kernel computes what NumPy does."""

import numpy as np

from fairnorm_spark.limits import MAX_EMBEDDING_LENGTH
from fairnorm_spark.pairs.kernels.base import LowProducts, Operand, Survivors
from fairnorm_spark.pairs.kernels.int8 import Int8Kernel
from fairnorm_spark.pairs.kernels.rounding import Rounded
from fairnorm_spark.stats.arrays import Bools, Floats

_LENGTHS = (10, 520, MAX_EMBEDDING_LENGTH + 8)  # a screen appends 8 values to an embedding


def passes_self_test(kernel: Int8Kernel) -> bool:
    """Say whether an int8 kernel agrees with NumPy on this processor, for extreme and ordinary vectors."""
    marks_right = all(_marks_right_pairs(kernel, _extreme_vectors(length)) for length in _LENGTHS)
    return marks_right and _screens_whole_numbers(kernel)


def _extreme_vectors(length: int) -> Floats:
    """Return vectors whose products with each other come as near as any to overflowing a sum."""
    signs = np.vstack([np.ones(length), np.random.default_rng(0).choice([-1, 1], (4, length))])
    place = np.arange(length)
    patterns = [place >= 0, place % 4 < 2, (place % 4 >= 2) & (place < 64), place < 2]
    vectors = np.vstack([signs * pattern for pattern in patterns])
    return np.vstack([vectors, -vectors]).astype(np.float32)


def mark_matrix(kernel: Int8Kernel, rows: Operand, columns: Operand, low: LowProducts | None = None) -> Bools:
    """Return a boolean matrix [row, column] of the pairs that the kernel's int8 product cannot rule out.

    These are the pairs that may reach a cut-off or, if `low` is given, lie at or under one of its ceilings.
    """
    marks = np.zeros((len(rows.cutoffs), len(columns.cutoffs)), bool)
    for _, _, pairs in kernel.marked(rows, columns, error=0.0, low=low, keep_all=True):
        assert pairs is not None
        marks[pairs.row, pairs.column] = True
    return marks


def _marks_right_pairs(kernel: Int8Kernel, vectors: Floats) -> bool:
    """Say whether the int8 kernel keeps the very pairs that NumPy does, given the same rounded vectors."""
    rounded = Rounded.of(vectors, kernel.instructions)
    restored = rounded.values * rounded.scale[:, None]
    estimates = restored @ restored.T
    margins = np.outer(rounded.lost, rounded.norm) + np.outer(rounded.norm, rounded.lost)
    # Each row's limits lie a little inside its highest and its lowest product, and then a little outside.
    for factor in (0.97, 1.03):
        limits = factor * (np.abs(estimates) + margins).max(axis=1)
        never = np.full(len(vectors), np.inf)
        marks = mark_matrix(
            kernel, Operand(vectors, limits), Operand(vectors, never), LowProducts(-limits, -never)
        )
        if not np.array_equal(marks, np.abs(estimates) + margins >= limits[:, None]):
            return False
    return True


def _screens_whole_numbers(kernel: Int8Kernel) -> bool:
    """Say whether `kernel.screen` gives exactly the right pairs and products for small integer vectors."""
    vectors = np.random.default_rng(0).integers(-9, 10, (270, 70)).astype(np.float32)
    cutoffs = np.full(len(vectors), 550.0)
    exact = vectors @ vectors.T
    parts = kernel.screen(Operand(vectors, cutoffs), Operand(vectors, cutoffs), error=0.5)
    survivors = Survivors.join(list(parts))
    products = np.zeros_like(exact)
    products[survivors.row, survivors.column] = survivors.product
    return np.array_equal(products, np.where(exact >= cutoffs, exact, 0))
