"""Read and score samples by their addresses, each of which packs a block's number and a row in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.blocks import Block, Blocks, Rows
from fairnorm_spark.pairs.screening import Screen, Vectors
from fairnorm_spark.stats.arrays import Floats, Ints, distinct, positions_by_code

# A product takes up to 2¹¹ rows of each of two blocks.
_PIECE_BITS = 11
# A product gives about this many scores in the time of one exact score.
_SCORES_PER_EXACT = 40


@dataclass(frozen=True)
class Gathered:
    """Some samples of a table of embeddings, whose ids and vectors are read only when needed.

    `addresses` is sorted, and each packs a block's number and a row in it. The methods number the samples by
    their positions in `addresses`.
    """

    table: Blocks
    addresses: Ints

    @cached_property
    def _places(self) -> list[tuple[Block, Ints]]:
        """List each block that holds any of the samples, with their row numbers in it."""
        bits = self.table.row_bits
        row_mask = (1 << bits) - 1
        return [
            (self.table.blocks[number], self.addresses[positions] & row_mask)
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
        """Return each sample's sample id and subject id."""
        return (
            pa.concat_arrays([rows.sample_id.take(places) for rows, places in self._rows]),
            pa.concat_arrays([rows.subject_id.take(places) for rows, places in self._rows]),
        )

    @cached_property
    def _vectors(self) -> Vectors:
        return Vectors(
            table=self.table,
            values=np.concatenate([block.vectors()[places] for block, places in self._places]),
            squares=self.squares,
            radius=max(block.radius for block, _ in self._places),
        )

    def exact(self, first: Ints, second: Ints) -> Floats:
        """Score sample `first[i]` with sample `second[i]`, in float64."""
        return self._vectors.exact_scores(first, self._vectors, second)

    def quickest(self, first: Ints, second: Ints) -> tuple[Floats, float]:
        """Score each sample `first[i]` with `second[i]`, and return the scores with a bound on their error.

        The samples are cut into pieces. If the pairs are a large share of all those between their pieces, the
        pieces are multiplied in float32, which is faster. Otherwise, and always for distances, each pair is
        scored exactly and the bound is 0.
        """
        bits = min(_PIECE_BITS, self.table.row_bits)
        _, starts, piece_of_sample, sizes = np.unique(
            self.addresses >> bits, return_index=True, return_inverse=True, return_counts=True
        )
        pieces = len(starts)
        row, column = np.minimum(first, second), np.maximum(first, second)
        keys, key_of_pair = distinct(piece_of_sample[row] * pieces + piece_of_sample[column], pieces**2)
        row_pieces, column_pieces = np.divmod(keys, pieces)
        products_needed = sizes[row_pieces] @ sizes[column_pieces]
        if products_needed >= _SCORES_PER_EXACT * len(row) or self.table.similarity == "euclidean":
            return self.exact(first, second), 0.0

        spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        products = np.empty(len(row))
        error = 0.0
        for index, places in positions_by_code(key_of_pair):
            row_span, column_span = spans[row_pieces[index]], spans[column_pieces[index]]
            screen = Screen(self._vectors[row_span].as_rows(), self._vectors[column_span].as_columns())
            matrix = screen.all_products()
            in_matrix = (row[places] - row_span.start) * matrix.shape[1] + column[places] - column_span.start
            products[places] = matrix.take(in_matrix)
            error = max(error, screen.error)
        return self.table.as_scores(products), error
