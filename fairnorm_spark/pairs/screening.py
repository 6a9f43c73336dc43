"""Find the few pairs of two sets of vectors whose score may reach a floor, and score pairs exactly.

Tiles, gallery searches and nearest neighbours all work in these steps:

    screen = Screen(left.as_rows(floors), right.as_columns())
    for pairs in screen.survivors(kernel_choice):
        ...  # drop the pairs that are not wanted, or that `screen.upper_bounds(pairs)` rules out
        scores = left.exact_scores(pairs.row, right, pairs.column)

Callers speak of scores and floors, and kernels of products and cut-offs. This module translates between the
two, and allows for the rounding of float32. docs/kernels.md explains why no pair is missed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import BATCH
from fairnorm_spark.pairs.kernels.base import LowProducts, Operand, Survivors
from fairnorm_spark.pairs.kernels.choice import KernelChoice
from fairnorm_spark.stats.arrays import Floats, Ints, in_batches
from fairnorm_spark.stats.similarity import exact_scores, row_dots


@dataclass(frozen=True)
class Vectors:
    """Some embeddings at full precision, to be compared under a table's similarity."""

    table: Blocks
    values: Floats
    squares: Floats  # their squared norms; only the cosine reads them
    radius: float | None = None  # as `Block.radius`; it is measured if it is not given

    def __getitem__(self, span: slice) -> Vectors:
        return replace(self, values=self.values[span], squares=self.squares[span])

    def exact_scores(self, rows: Ints, other: Vectors, other_rows: Ints) -> Floats:
        """Score vector `rows[i]` with vector `other_rows[i]` of `other`, in float64."""
        squares = self.squares, other.squares
        return exact_scores(self.table.similarity, self.values, rows, other.values, other_rows, squares)

    def as_rows(self, floors: Floats | None = None) -> ScreenSide:
        """Convert the vectors to float32, as the rows of a `Screen`.

        `floors` is each vector's lowest score of interest. With None, only the columns' floors select pairs.
        """
        return self._as_side(floors, as_columns=False)

    def as_columns(self, floors: Floats | None = None) -> ScreenSide:
        """Convert the vectors to float32, as the columns of a `Screen`.

        `floors` is each vector's lowest score of interest. With None, only the rows' floors select pairs.
        """
        return self._as_side(floors, as_columns=True)

    def _as_side(self, floors: Floats | None, *, as_columns: bool) -> ScreenSide:
        values, squares = self.values, self.squares
        if floors is None:
            order = np.arange(len(values))
            cutoffs = np.full(len(values), NEVER)
        else:
            order = np.argsort(floors)  # a kernel compares a run of vectors with their lowest cut-off
            values, squares = values[order], squares[order]
            cutoffs = self.table.as_products(floors[order])
        converted = self.table.float32_vectors(values, squares, as_columns=as_columns)
        radius = self.radius
        if radius is None:
            centred = converted[:, : self.table.length]
            radius = 1.001 * float(np.sqrt(row_dots(centred, centred).max(initial=0)))
        return ScreenSide(table=self.table, operand=Operand(converted, cutoffs), samples=order, radius=radius)


@dataclass(frozen=True)
class ScreenSide:
    """The vectors on one side of a `Screen`, in float32 with their cut-offs, reusable by several screens."""

    table: Blocks
    operand: Operand
    samples: Ints  # the caller's index of each of the operand's vectors
    radius: float

    def with_floors(self, floors: Floats) -> ScreenSide:
        """Return a copy with a new floor (lowest score of interest) for each vector.

        Use it only for rows, since the floors of columns must stay sorted.
        """
        cutoffs = self.table.as_products(floors[self.samples])
        return replace(self, operand=replace(self.operand, cutoffs=cutoffs))

    def numbered_from(self, start: int) -> ScreenSide:
        """Return the same side, with `start` added to the indices under which its vectors are reported."""
        return replace(self, samples=self.samples + start)


class Screen:
    """A fast, approximate comparison of two sets of vectors, which finds the pairs that may score high.

    Each vector has a floor, its lowest score of interest, and `survivors` yields the pairs that may reach
    one. If the rows and the columns are given `ceilings`, `low_survivors` also yields the pairs that may
    score at or under one. Pairs are reported by the vectors' indices before any sorting.
    """

    def __init__(
        self, rows: ScreenSide, columns: ScreenSide, ceilings: tuple[Floats, Floats] | None = None
    ) -> None:
        self._table = rows.table
        self._rows = rows
        self._columns = columns
        self.error = self._table.product_error(rows.radius, columns.radius)  # of any product
        self._low: LowProducts | None = None
        if ceilings is not None:
            self._low = LowProducts(
                row_ceilings=self._table.as_products(ceilings[0][rows.samples]),
                column_ceilings=self._table.as_products(ceilings[1][columns.samples]),
            )

    def survivors(self, choice: KernelChoice) -> Iterator[Survivors]:
        """Yield, in batches, at least the pairs whose score reaches their row's floor or their column's.

        A floor is a vector's lowest score of interest. Pairs that fall a little short may come too, and each
        has its float32 product in place of a score. `choice` picks the kernel that multiplies.
        """
        rows, columns = self._rows.operand, self._columns.operand
        parts = choice.kernel_for(rows, columns).screen(rows, columns, self.error, self._low)
        for batch in in_batches(parts, BATCH, len):
            yield self._with_callers_indices(Survivors.join(batch))

    def low_survivors(self) -> Iterator[Survivors]:
        """Yield, in batches, at least the pairs that score at or under their row's or column's ceiling.

        `survivors` collects them, so it must have been read to its end. Their products are given as 0.
        """
        assert self._low is not None, "the screen has no ceilings"
        for batch in in_batches(self._low.collected, BATCH, np.size):
            row, column = np.hstack(batch)
            yield self._with_callers_indices(Survivors(row, column, product=np.zeros(len(row))))

    def _with_callers_indices(self, pairs: Survivors) -> Survivors:
        return Survivors(self._rows.samples[pairs.row], self._columns.samples[pairs.column], pairs.product)

    def all_products(self, row_span: slice = slice(None)) -> Floats:
        """Return the matrix of float32 products of the rows in `row_span` with every column.

        This is for sides that were made without floors, since floors reorder the vectors.
        """
        return self._rows.operand.vectors[row_span] @ self._columns.operand.vectors.T

    def estimates(self, pairs: Survivors) -> Floats:
        """Return the pairs' approximate scores, within `error` of exact. The score must not be Euclidean."""
        assert self._table.similarity != "euclidean", "a square root magnifies the error of a short distance"
        return pairs.product + np.float32(self._table.product_shift)

    def upper_bounds(self, pairs: Survivors) -> Floats:
        """Return, for each pair, a value that its exact score does not exceed."""
        return self._table.as_scores(pairs.product.astype(float) + self.error)

    def lower_bounds(self, pairs: Survivors) -> Floats:
        """Return, for each pair, a value that its exact score reaches."""
        return self._table.as_scores(pairs.product.astype(float) - self.error)
