"""The kernel that runs everywhere: NumPy's float32 matrix product."""

import itertools
from collections.abc import Iterator

import numpy as np

from fairnorm_spark.pairs.kernels.base import Kernel, LowProducts, Operand, Survivors, rounded_down
from fairnorm_spark.stats.arrays import Floats, slices

# BLAS is fastest on large pieces, and the comparison on strips of them that fit the cache.
_PIECE_ROWS = 1536
_PIECE_COLUMNS = 4608
_STRIP_VALUES = 1 << 18


class Float32Kernel(Kernel):
    """Computes every product in float32, and compares it with the cut-offs."""

    name = "float32"

    def screen(
        self, rows: Operand, columns: Operand, error: float, low: LowProducts | None = None
    ) -> Iterator[Survivors]:
        for row_span, column_span in itertools.product(
            slices(len(rows.cutoffs), _PIECE_ROWS), slices(len(columns.cutoffs), _PIECE_COLUMNS)
        ):
            yield from self.screen_piece(rows, row_span, columns, column_span, error, low)

    def screen_piece(
        self,
        rows: Operand,
        row_piece: slice,
        columns: Operand,
        column_span: slice,
        error: float,
        low: LowProducts | None,
    ) -> Iterator[Survivors]:
        """Yield the pairs of `row_piece` × `column_span` whose product may reach either vector's cut-off.

        This is `Kernel.screen` for one float32 matrix product. The pairs index the whole operands, and those
        that may lie under a ceiling are added to `low`.
        """
        row_cutoffs = rounded_down(rows.cutoffs - error)
        column_cutoffs = rounded_down(columns.cutoffs - error)
        piece = rows.vectors[row_piece] @ columns.vectors[column_span].T
        for strip in slices(len(piece), _STRIP_VALUES // piece.shape[1]):
            products = piece[strip]
            row_span = slice(row_piece.start + strip.start, row_piece.start + strip.stop)
            if low is not None:
                _add_lowest(low, row_span, column_span, products, error)
            # One comparison with the lowest cut-off is several times faster than two with vectors.
            reached = products >= min(row_cutoffs[row_span].min(), column_cutoffs[column_span.start])
            if np.count_nonzero(reached) > products.size // 64:
                reached = products >= row_cutoffs[row_span, None]
                reached |= products >= column_cutoffs[column_span]
            places = np.flatnonzero(reached)
            row, column = np.divmod(places, products.shape[1])
            pairs = Survivors(row + row_span.start, column + column_span.start, products.take(places))
            yield pairs.where(
                pairs.product >= np.minimum(row_cutoffs[pairs.row], column_cutoffs[pairs.column])
            )


def _add_lowest(
    low: LowProducts, row_span: slice, column_span: slice, products: Floats, error: float
) -> None:
    """Add to `low` the pairs of the matrix `products` that may, within `error`, lie at or under a ceiling.

    The matrix covers `row_span` × `column_span`. Few rows have any, so each row's lowest is checked first.
    """
    ceilings = low.highest_ceilings(row_span, column_span) + error
    row_lowest = products[np.arange(len(products)), products.argmin(axis=1)]
    low_rows = np.flatnonzero(row_lowest <= ceilings)
    places = np.flatnonzero(products[low_rows] <= ceilings[low_rows, None])
    among_low_rows, column = np.divmod(places, products.shape[1])
    row = low_rows[among_low_rows]
    lower_bound = products[row, column].astype(float) - error
    low.add(row + row_span.start, column + column_span.start, lower_bound)
