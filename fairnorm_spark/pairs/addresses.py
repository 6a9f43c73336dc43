"""Samples named by where they lie in a packed table, and gathered from there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.blocks import Block, Blocks, Rows
from fairnorm_spark.stats.arrays import Floats, Ints, distinct, positions_by_code
from fairnorm_spark.stats.similarity import exact_scores

# A product takes up to 2¹¹ rows of each of two blocks.
_PIECE_BITS = 11
# A product gives about this many scores in the time of one exact score.
_SCORES_PER_EXACT = 40


@dataclass(frozen=True)
class Gathered:
    """The samples at some rising addresses. Each part of them is read when it is first needed."""

    table: Blocks
    addresses: Ints

    @cached_property
    def _places(self) -> list[tuple[Block, Ints]]:
        bits = self.table.row_bits
        return [
            (self.table.blocks[number], self.addresses[positions] & (1 << bits) - 1)
            for number, positions in positions_by_code(self.addresses >> bits)
        ]

    @cached_property
    def _rows(self) -> list[tuple[Rows, Ints]]:
        return [(block.rows(), places) for block, places in self._places]

    @cached_property
    def squares(self) -> Floats:
        return np.concatenate([rows.squares[places] for rows, places in self._rows])

    def subjects(self) -> Ints:
        return np.concatenate([rows.subject[places] for rows, places in self._rows])

    def sides(self) -> Sides:
        return Sides.join([block.sides().take(places) for block, places in self._places])

    def ids(self) -> tuple[pa.Array, pa.Array]:
        return (
            pa.concat_arrays([rows.sample_id.take(places) for rows, places in self._rows]),
            pa.concat_arrays([rows.subject_id.take(places) for rows, places in self._rows]),
        )

    @cached_property
    def _vectors(self) -> Floats:
        return np.concatenate([block.vectors()[places] for block, places in self._places])

    def exact(self, first: Ints, second: Ints) -> Floats:
        vectors, squares = self._vectors, (self.squares, self.squares)
        return exact_scores(self.table.similarity, vectors, first, vectors, second, squares)

    def quickest(self, first: Ints, second: Ints) -> tuple[Floats, float]:
        """Return the pairs' scores, and how far from exact they may be. Dense pairs are read off products."""
        table, bits = self.table, min(_PIECE_BITS, self.table.row_bits)
        _, starts, piece, heights = np.unique(
            self.addresses >> bits, return_index=True, return_inverse=True, return_counts=True
        )
        low, high = np.minimum(first, second), np.maximum(first, second)
        used, cells = distinct(piece[low] * len(starts) + piece[high], len(starts) ** 2)
        products = heights[used // len(starts)] @ heights[used % len(starts)]
        if products >= _SCORES_PER_EXACT * len(cells) or table.similarity == "euclidean":
            return self.exact(first, second), 0.0

        pieces = [slice(start, start + height) for start, height in zip(starts, heights, strict=True)]
        scores = np.empty(len(cells))
        for cell, places in positions_by_code(cells):
            left, right = (pieces[number] for number in divmod(used[cell], len(starts)))
            rows = table.float32_vectors(self._vectors[left], self.squares[left], as_columns=False)
            columns = table.float32_vectors(self._vectors[right], self.squares[right], as_columns=True)
            inside = (low[places] - left.start) * len(columns) + high[places] - right.start
            scores[places] = (rows @ columns.T).take(inside)
        radius = max(block.radius for block, _ in self._places)
        return scores + table.product_shift, table.product_error(radius, radius)
