"""A kernel that proves, in 8 bits, that nearly all pairs lie under their cut-offs, and rescores the rest.

If x̂ and ŷ are x and y rounded, then |x·y − x̂·ŷ| ≤ |x − x̂||y| + |x̂||y − ŷ|. docs/kernels.md has the proof.
As there, x stands for the rows and y for the columns.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from fairnorm_spark.pairs.kernels.base import Kernel, LowProducts, Operand, Survivors, rounded_down
from fairnorm_spark.pairs.kernels.float32 import Float32Kernel
from fairnorm_spark.pairs.kernels.instructions import InstructionSet
from fairnorm_spark.pairs.kernels.loops import TOO_MANY, piece_screener
from fairnorm_spark.pairs.kernels.patch import Bounds
from fairnorm_spark.pairs.kernels.rounding import Packed, in_patches
from fairnorm_spark.stats.arrays import Floats, slices

# A piece is a whole number of patches of every instruction set. Its columns stay in the cache, as floats too.
_PIECE_ROWS = 4320
_PIECE_COLUMNS = 192
# Where more than this share of a piece is marked, one float32 product costs less than rescoring.
_MAX_RESCORED = 1 / 12


class Int8Kernel(Kernel):
    """Rules out pairs by a product of bytes, and multiplies the remaining ones in float32."""

    def __init__(self, instructions: InstructionSet) -> None:
        self.instructions = instructions
        self.name = f"int8, {instructions.name}"
        self._screen_piece = piece_screener(instructions)

    def screen(
        self, rows: Operand, columns: Operand, error: float, low: LowProducts | None = None
    ) -> Iterator[Survivors]:
        for row_span, column_span, pairs in self.marked(rows, columns, error, low):
            if pairs is None:
                yield from Float32Kernel().screen_piece(rows, row_span, columns, column_span, error, low)
                continue
            if low is not None:
                low.add(pairs.row, pairs.column, lower_bound=pairs.product.astype(float) - error)
            cutoffs = np.minimum(rows.cutoffs[pairs.row], columns.cutoffs[pairs.column])
            yield pairs.where(pairs.product >= cutoffs - error)

    def marked(
        self,
        rows: Operand,
        columns: Operand,
        error: float,
        low: LowProducts | None,
        *,
        keep_all: bool = False,
    ) -> Iterator[tuple[slice, slice, Survivors | None]]:
        """Screen all pairs in int8, and yield (row slice, column slice, pairs) for each piece of the matrix.

        A pair is marked if 8 bits cannot rule out that it reaches a cut-off or a ceiling of `low`. The pairs
        yielded are the marked ones whose float32 product may do so too, or None if too many are marked. With
        `keep_all`, which serves to test the marks, they are all the marked ones.
        """
        # Compiled code checks no index.
        assert rows.vectors.shape[1] == columns.vectors.shape[1], "rows and columns differ in length"
        height, width = self.instructions.patch_rows, self.instructions.patch_columns
        x, y = self._packed(rows, as_columns=False), self._packed(columns, as_columns=True)
        row_ceilings, column_ceilings = (low.row_ceilings, low.column_ceilings) if low else (None, None)
        row_bounds = in_patches(_bounds(x, rows.cutoffs, row_ceilings, error), height)
        column_bounds = in_patches(_bounds(y, columns.cutoffs, column_ceilings, error), width)
        for row_span, column_span in itertools.product(
            slices(len(rows.cutoffs), _PIECE_ROWS), slices(len(columns.cutoffs), _PIECE_COLUMNS)
        ):
            left, right = rows.vectors[row_span], columns.vectors[column_span]
            i, j = _patches(row_span, height), _patches(column_span, width)
            room = int((1 if keep_all else _MAX_RESCORED) * len(left) * len(right))
            row, column, product = (
                np.empty(room, np.intp),
                np.empty(room, np.intp),
                np.empty(room, np.float32),
            )
            count = self._screen_piece(
                (left, x.steps[i], row_bounds[i]),
                (right, y.steps[j], column_bounds[j]),
                y.starts[j],
                np.zeros((height, (len(right) + 63) // 64), np.int64),
                (row, column, product),
                keep_all,
            )
            pairs = None
            if count != TOO_MANY:
                pairs = Survivors(
                    row[:count] + row_span.start, column[:count] + column_span.start, product[:count]
                )
            yield row_span, column_span, pairs

    def _packed(self, operand: Operand, *, as_columns: bool) -> Packed:
        """Return an operand's vectors quantized to int8 in the kernel's layout, cached on the operand."""
        key = f"{self.name}, {'columns' if as_columns else 'rows'}"
        if key not in operand.converted:
            operand.converted[key] = Packed.of(operand.vectors, self.instructions, as_columns=as_columns)
        packed: Packed = operand.converted[key]
        return packed


def _bounds(vectors: Packed, cutoffs: Floats, ceilings: Floats | None, error: float) -> Floats:
    """Return a float32 matrix with a row per vector: its scale, norm, rounding loss, cut-off and ceiling.

    The cut-off is lowered, and the ceiling raised, by `error`. With no `ceilings`, no product is under one.
    """
    if ceilings is None:
        ceilings = np.full(len(cutoffs), -np.inf)
    bounds = Bounds(
        scale=vectors.scale,
        norm=vectors.norm,
        lost=vectors.lost,
        cutoff=rounded_down(cutoffs - error),
        ceiling=-rounded_down(-ceilings - error),
    )
    return np.stack(bounds, axis=1).astype(np.float32)


def _patches(span: slice, size: int) -> slice:
    """Convert a slice of vectors, which starts where a patch does, into the slice of patches that hold it."""
    return slice(span.start // size, (span.stop + size - 1) // size)
