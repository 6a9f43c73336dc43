"""Embeddings stored as blocks in scratch, so that vectors travel by the thousand and never per pair.

A block holds whole subjects of one group, chosen by hash and sorted. So the layout does not depend on how
the input was partitioned, and all pairs of two subjects meet in one task.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.base import Role
from fairnorm_spark.methods.normalizer import NEVER, Sides
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.similarity import Similarity, prepared, row_dots
from fairnorm_spark.storage.arrow_files import Saved

# The four segments of a block's rows, in their order. The last two hold failures to acquire.
GALLERIES, PROBES, FAILED_GALLERIES, FAILED_PROBES = range(4)
# `float32_vectors` appends this many values for the row's term, and as many for the column's.
_EXTRA = 4


@dataclass(frozen=True)
class Rows:
    """What a block holds for each sample, beside its vector."""

    subject: Ints  # the hash of the subject id
    squares: Floats  # the squared norm; 0 for a failure to acquire
    sample_id: pa.Array
    subject_id: pa.Array


@dataclass(frozen=True)
class Block:
    """Describes one saved block of samples, and reads it on demand.

    Its rows are in four segments, each sorted by subject: GALLERIES, PROBES, FAILED_GALLERIES and
    FAILED_PROBES. With no roles, every sample counts as a gallery sample.
    """

    number: int
    group: int
    ends: tuple[int, int, int, int]  # where each segment stops
    genuines: int  # how many genuine pairs its usable samples form
    failed_genuines: int  # how many more have a sample that failed to acquire
    longest: float  # the greatest norm
    radius: float  # no `prepared` vector lies further from the table's centre
    saved_rows: Saved
    saved_vectors: Saved
    saved_profiles: Saved | None = None

    @property
    def usable(self) -> int:
        """The number of samples that did not fail to acquire. They are the first rows."""
        return self.ends[PROBES]

    @property
    def size(self) -> int:
        return self.ends[-1]

    def segment(self, index: int) -> slice:
        """Return the slice of rows in the segment GALLERIES, PROBES, FAILED_GALLERIES or FAILED_PROBES."""
        return slice(self.ends[index - 1] if index else 0, self.ends[index])

    def segment_size(self, index: int) -> int:
        span = self.segment(index)
        return int(span.stop - span.start)

    def rows(self) -> Rows:
        rows: Rows = self.saved_rows.load()
        return rows

    def vectors(self) -> Floats:
        vectors: Floats = self.saved_vectors.load()
        return vectors

    def sides(self) -> Sides:
        """Read what normalizers need of each sample: its group, and its centres and scales (profiles)."""
        profiles = self.saved_profiles.load() if self.saved_profiles else {}
        return Sides(np.full(self.size, self.group, np.int32), profiles)


@dataclass(frozen=True)
class Blocks:
    """A table of embeddings that was saved as blocks. It holds no data, and travels to the tasks."""

    blocks: tuple[Block, ...]
    length: int  # of an embedding
    has_roles: bool
    similarity: Similarity
    centre: Floats  # a float32 point amid the `prepared` vectors
    spread: float  # their typical distance from it
    # A sample's address is its block's number, then its row in this many bits.
    row_bits: int
    unlabelled: Saved | None  # the ids of the samples that were left out

    def chunk(self, number: int) -> Block:
        return self.blocks[number]

    def span(self, block: Block, role: Role | None) -> slice:
        """Return the slice of a block's rows that have this role and did not fail to acquire.

        If `role` is None, or the table has no roles, the slice holds all the rows that did not fail.
        """
        if role is None or not self.has_roles:
            return slice(0, block.usable)
        return block.segment(PROBES if role == "probe" else GALLERIES)

    def prepared(self, block: Block, role: Role | None = None) -> Floats:
        """Read a block's usable vectors of one role, or of both, in float64 and unit length if cosine."""
        return prepared(self.similarity, block.vectors()[self.span(block, role)])

    def with_profiles(self, saved: Sequence[Saved]) -> Blocks:
        """Return a copy in which block i reads its samples' centres and scales (profiles) from `saved[i]`."""
        blocks = (
            replace(block, saved_profiles=profiles)
            for block, profiles in zip(self.blocks, saved, strict=True)
        )
        return replace(self, blocks=tuple(blocks))

    @property
    def product_shift(self) -> float:
        """The constant to add to a dot product of two `float32_vectors`, to get the pair's score.

        Under the Euclidean similarity, the sum is −distance²/2 instead.
        """
        if self.similarity == "euclidean":
            return -(self.spread**2)
        return float(np.square(self.centre, dtype=float).sum())

    def as_products(self, scores: Floats) -> Floats:
        """Convert scores to the scale of the dot products of `float32_vectors`. `as_scores` undoes this."""
        if self.similarity == "euclidean":
            scores = np.where(scores > 0, NEVER, -np.square(np.maximum(scores, -NEVER)) / 2)
        return scores - self.product_shift

    def as_scores(self, products: Floats) -> Floats:
        """Convert dot products of `float32_vectors` to cosines, plain dot products or negated distances."""
        shifted = products + self.product_shift
        return -np.sqrt(np.maximum(-2 * shifted, 0)) if self.similarity == "euclidean" else shifted

    def float32_vectors(self, vectors: Floats, squares: Floats, *, as_columns: bool) -> Floats:
        """Convert vectors to centred float32 ones, whose dot products `as_scores` turns into scores.

        They are centred, so that vectors in a narrow cone still differ after rounding. With x' = x − m, a
        score is x'·y' + m·x' + m·y' + m·m. Appended values carry the terms m·x' and m·y' into the product.
        docs/kernels.md gives the terms of a distance. `squares` are the vectors' squared norms.
        """
        result = np.empty((len(vectors), self.length + 2 * _EXTRA), np.float32)
        if self.similarity == "cosine":
            vectors = vectors * (np.where(squares > 0, squares, 1)[:, None] ** -0.5).astype(vectors.dtype)
        centred = np.subtract(vectors, self.centre, out=result[:, : self.length], casting="same_kind")
        if self.similarity == "euclidean":
            term = (self.spread**2 - row_dots(centred, centred)) / 2
        else:
            term = centred @ self.centre
        # About as large as the centred values, so that it costs them no precision in 8 bits.
        unit = np.float32(2 * self.spread / math.sqrt(self.length))
        # In the product, each side's shares of its term meet the other side's units.
        first, second = slice(-2 * _EXTRA, -_EXTRA), slice(-_EXTRA, None)
        term_places, unit_places = (second, first) if as_columns else (first, second)
        result[:, term_places] = term[:, None] / (_EXTRA * unit)
        result[:, unit_places] = unit
        return result

    def product_error(self, left: float, right: float) -> float:
        """Bound the rounding error of a product of `float32_vectors`, in whatever order it is added up.

        `left` and `right` are the radii of the two sets of vectors: their greatest distances from `centre`.
        """
        # `terms` bounds the sum of the absolute values that are added, and `inputs` the uncentred product.
        if self.similarity == "euclidean":
            terms = left * right + left**2 + right**2 + 2 * self.spread**2
            inputs = 0.0
        else:
            centre_norm = math.sqrt(self.product_shift)
            terms = left * right + 2 * centre_norm * (left + right)
            inputs = (left + centre_norm) * (right + centre_norm)
        return 2.0**-24 * (1.01 * (self.length + 24) * terms + 8 * inputs) + 1e-33
