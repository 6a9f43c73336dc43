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

# Each vector of a float32 product gets twice this many more values, which carry its own term.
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
    """Rows are in four segments, each sorted by subject: galleries, probes, and the failed of each.

    With no roles, every sample stands among the galleries.
    """

    number: int
    group: int
    ends: tuple[int, int, int, int]
    genuines: int  # pairs among its usable samples
    failed_genuines: int  # and with a failed one
    longest: float  # the greatest norm
    radius: float  # no `prepared` vector lies further from the table's centre
    saved_rows: Saved
    saved_vectors: Saved
    saved_profiles: Saved | None = None

    @property
    def usable(self) -> int:
        return self.ends[1]

    @property
    def size(self) -> int:
        return self.ends[3]

    def segment(self, index: int) -> slice:
        return slice(self.ends[index - 1] if index else 0, self.ends[index])

    def rows(self) -> Rows:
        rows: Rows = self.saved_rows.load()
        return rows

    def vectors(self) -> Floats:
        vectors: Floats = self.saved_vectors.load()
        return vectors

    def sides(self) -> Sides:
        profiles = self.saved_profiles.load() if self.saved_profiles else {}
        return Sides(np.full(self.size, self.group, np.int32), profiles)


@dataclass(frozen=True)
class Blocks:
    """A packed table. It holds no data, and travels to the tasks."""

    blocks: tuple[Block, ...]
    length: int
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
        """Return the usable rows that serve in a role."""
        return block.segment(role == "probe") if role and self.has_roles else slice(0, block.usable)

    def prepared(self, block: Block, role: Role | None = None) -> Floats:
        return prepared(self.similarity, block.vectors()[self.span(block, role)])

    def with_profiles(self, saved: Sequence[Saved]) -> Blocks:
        blocks = (replace(block, saved_profiles=own) for block, own in zip(self.blocks, saved, strict=True))
        return replace(self, blocks=tuple(blocks))

    @property
    def product_shift(self) -> float:
        """What a product of `float32_vectors` lacks of the score or, if Euclidean, of −distance²/2."""
        return (
            -(self.spread**2)
            if self.similarity == "euclidean"
            else float(np.square(self.centre, dtype=float).sum())
        )

    def as_products(self, scores: Floats) -> Floats:
        """Convert cut-offs from scores to the products that a kernel computes."""
        if self.similarity == "euclidean":
            scores = np.where(scores > 0, NEVER, -np.square(np.maximum(scores, -NEVER)) / 2)
        return scores - self.product_shift

    def as_scores(self, products: Floats) -> Floats:
        shifted = products + self.product_shift
        return -np.sqrt(np.maximum(-2 * shifted, 0)) if self.similarity == "euclidean" else shifted

    def float32_vectors(self, vectors: Floats, squares: Floats, *, as_columns: bool) -> Floats:
        """Centre the vectors, which keeps a narrow cone apart in few bits, and append each one's own term.

        With x' = x − m, a score is x'·y' + m·x' + m·y' + m·m. Extra values carry m·x' into the product.
        """
        result = np.empty((len(vectors), self.length + 2 * _EXTRA), np.float32)
        if self.similarity == "cosine":
            vectors = vectors * (np.where(squares > 0, squares, 1)[:, None] ** -0.5).astype(vectors.dtype)
        centred = np.subtract(vectors, self.centre, out=result[:, : self.length], casting="same_kind")
        euclidean = self.similarity == "euclidean"
        own = (self.spread**2 - row_dots(centred, centred)) / 2 if euclidean else centred @ self.centre
        # About as large as the vectors' own values, so that it costs them no precision in 8 bits.
        unit = np.float32(2 * self.spread / math.sqrt(self.length))
        extra = [own[:, None] / (_EXTRA * unit), unit]
        result[:, -2 * _EXTRA : -_EXTRA], result[:, -_EXTRA:] = extra[::-1] if as_columns else extra
        return result

    def product_error(self, left: float, right: float) -> float:
        """Bound the error of a product of `float32_vectors` within these radii, however it is added up."""
        if self.similarity == "euclidean":
            terms, inputs = left * right + left**2 + right**2 + 2 * self.spread**2, 0.0
        else:
            centre = math.sqrt(self.product_shift)
            terms, inputs = left * right + 2 * centre * (left + right), (left + centre) * (right + centre)
        return 2.0**-24 * (1.01 * (self.length + 24) * terms + 8 * inputs) + 1e-33
