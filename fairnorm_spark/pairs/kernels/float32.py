"""The kernel that runs everywhere: NumPy's float32 matrix product."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.kernels.base import Kernel, LowProducts, Operand, rounded_down
from fairnorm_spark.stats.arrays import Floats, slices

# BLAS is fastest on large pieces, and the screen on strips of them that fit the cache.
_HEIGHT, _WIDTH, _STRIP_VALUES = 1536, 4608, 1 << 18


class Float32Kernel(Kernel):
    name = "float32"

    def screen(
        self, rows: Operand, columns: Operand, room: float, low: LowProducts | None = None
    ) -> Iterator[Pairs]:
        row_cuts, column_cuts = rounded_down(rows.cutoffs - room), rounded_down(columns.cutoffs - room)
        for down, across, products in _strips(rows.vectors, columns.vectors):
            if low:
                _add_lowest(low, down, across, products, room)
            # One comparison with the lowest cut-off is several times faster than two with vectors.
            reached = products >= min(row_cuts[down].min(), column_cuts[across.start])
            if np.count_nonzero(reached) > products.size // 64:
                reached = (products >= row_cuts[down, None]) | (products >= column_cuts[across])
            places = np.flatnonzero(reached)
            row, column = np.divmod(places, products.shape[1])
            pairs = Pairs(row + down.start, column + across.start, products.take(places))
            yield pairs[pairs.score >= np.minimum(row_cuts[pairs.gallery], column_cuts[pairs.probe])]


def _strips(rows: Floats, columns: Floats) -> Iterator[tuple[slice, slice, Floats]]:
    """Yield all the products, a few rows at a time, with their rows and columns."""
    buffer = np.empty(min(len(rows), _HEIGHT) * min(len(columns), _WIDTH), np.float32)
    for down, across in product(slices(len(rows), _HEIGHT), slices(len(columns), _WIDTH)):
        left, right = rows[down], columns[across]
        piece = np.matmul(left, right.T, out=buffer[: len(left) * len(right)].reshape(len(left), -1))
        for strip in slices(len(left), _STRIP_VALUES // len(right)):
            yield slice(down.start + strip.start, down.start + strip.stop), across, piece[strip]


def _add_lowest(low: LowProducts, down: slice, across: slice, products: Floats, room: float) -> None:
    limits = low.limits(down, across) + room
    some = np.flatnonzero(products[np.arange(len(products)), products.argmin(axis=1)] <= limits)
    row, column = np.divmod(np.flatnonzero(products[some] <= limits[some, None]), products.shape[1])
    low.add(some[row] + down.start, column + across.start, products[some[row], column].astype(float) - room)
