"""A search of a gallery, as chunks: a batch of probes against a run of the gallery's blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER, Sides
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.chunks import BATCH, Pairs
from fairnorm_spark.pairs.kernels.base import Kernel, Operand
from fairnorm_spark.pairs.kernels.choice import KernelSetting, choose_kernel
from fairnorm_spark.pairs.rectangles import Rectangle
from fairnorm_spark.stats.arrays import Floats, Ints, in_batches, slices
from fairnorm_spark.stats.similarity import exact_scores
from fairnorm_spark.storage.arrow_files import Saved

# A longer run keeps its cut-offs for longer, and a shorter one makes more tasks.
_MAX_RUN, _MIN_RUN_PAIRS = 64, 1e7
# A smaller piece does not show which kernel is faster, nor repay the timing.
_TIMED_PAIRS = 1 << 22


@dataclass(frozen=True)
class Samples:
    """Some samples of one role, with all that scoring and normalizing them takes."""

    vectors: Floats
    squares: Floats  # 0 for a failure to acquire
    subject: Ints
    sides: Sides
    radius: float  # as a block's

    @classmethod
    def of(cls, block: Block, *segments: int) -> Samples:
        spans, rows = list(map(block.segment, segments)), block.rows()
        chosen = spans[0] if len(spans) == 1 else np.r_[tuple(spans)]
        sides = block.sides().take(np.r_[chosen])
        return cls(block.vectors()[chosen], rows.squares[chosen], rows.subject[chosen], sides, block.radius)

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        arrays = zip(*((part.vectors, part.squares, part.subject) for part in parts), strict=True)
        vectors, squares, subject = map(np.concatenate, arrays)
        sides = Sides.join([part.sides for part in parts])
        return cls(vectors, squares, subject, sides, max(part.radius for part in parts))

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, rows: Ints) -> Samples:
        own = self.vectors[rows], self.squares[rows], self.subject[rows]
        return Samples(*own, self.sides.take(rows), self.radius)


@dataclass
class Searcher:
    """Scores a batch of probes against gallery samples. In its `Pairs`, each side counts its own samples."""

    table: Blocks
    probes: Samples
    setting: KernelSetting = "float32"
    _chosen: tuple[Kernel, str] | None = None
    _screened: int = 0  # gallery samples
    _next_timing: int = 0

    @cached_property
    def _rows(self) -> Operand:
        vectors = self.table.float32_vectors(self.probes.vectors, self.probes.squares, as_columns=False)
        return Operand(vectors, np.empty(0))

    def exact(self, gallery: Samples, pairs: Pairs) -> Pairs:
        sides, squares = (
            (gallery.vectors, pairs.gallery, self.probes.vectors, pairs.probe),
            self.probes.squares,
        )
        scores = exact_scores(self.table.similarity, *sides, (gallery.squares, squares))
        return Pairs(pairs.gallery, pairs.probe, scores)

    def mates(self, gallery: Samples) -> Iterator[Pairs]:
        """Yield each usable probe's pairs with its own subject. The gallery is sorted by subject."""
        count, subject = len(self.probes), np.r_[self.probes.subject, gallery.subject]
        rectangle = Rectangle(slice(0, count), slice(count, len(subject)), subject)
        for batch in slices(rectangle.count(genuine=True), BATCH):
            probe, column = rectangle.pick(True, np.r_[batch])
            pairs = Pairs(column - count, probe, np.zeros(len(probe)))
            yield self.exact(gallery, pairs[self.probes.squares[probe] > 0])

    def others(self, gallery: Samples, floors: Floats) -> Iterator[tuple[Pairs, str]]:
        """Yield at least the pairs of two subjects that reach their probe's floor, and the kernel's name.

        Each has, in place of its score, a bound that the score does not exceed.
        """
        table, usable = self.table, self.probes.squares > 0
        room = table.product_error(self.probes.radius, gallery.radius)
        cutoffs = np.where(usable, table.as_products(floors), NEVER)
        rows = Operand(self._rows.vectors, cutoffs, self._rows.converted)
        vectors = table.float32_vectors(gallery.vectors, gallery.squares, as_columns=True)
        columns = Operand(vectors, np.full(len(gallery), NEVER))
        self._screened += len(gallery)
        worth_timing = self.setting != "auto" or len(gallery) * len(usable) >= _TIMED_PAIRS
        if worth_timing and self._screened >= self._next_timing:
            # The floors rise as the search goes, which favours int8, so the choice is made again.
            self._chosen, self._next_timing = choose_kernel(self.setting, rows, columns), 3 * self._screened
        kernel, name = self._chosen or choose_kernel("float32", rows, columns)
        for found in map(Pairs.join, in_batches(kernel.screen(rows, columns, room), BATCH, len)):
            pairs = Pairs(found.probe, found.gallery, table.as_scores(found.score.astype(float) + room))
            yield pairs[gallery.subject[pairs.gallery] != self.probes.subject[pairs.probe]], name


@dataclass(frozen=True)
class SearchChunk:
    batch: int
    probes: Saved
    blocks: Sequence[Block]


@dataclass(frozen=True)
class GallerySearch:
    """Every batch of probes against every run of blocks. It holds no data, and travels to the tasks."""

    table: Blocks
    batches: Sequence[tuple[Saved, int]]  # each with its number of probes
    slots: int

    @cached_property
    def _runs(self) -> list[Sequence[Block]]:
        blocks = [block for block in self.table.blocks if _galleries(block)]
        pairs = sum(map(_galleries, blocks)) * max(count for _, count in self.batches)
        wanted = min(math.ceil(2 * self.slots / len(self.batches)), math.ceil(pairs / _MIN_RUN_PAIRS))
        return [blocks[run] for run in slices(len(blocks), min(math.ceil(len(blocks) / wanted), _MAX_RUN))]

    def chunk(self, number: int) -> SearchChunk:
        batch, run = divmod(number, len(self._runs))
        return SearchChunk(batch, self.batches[batch][0], self._runs[run])

    def seconds(self) -> Floats:
        sizes = [sum(map(_galleries, run)) for run in self._runs]
        pairs = np.outer([count for _, count in self.batches], sizes).ravel()
        return np.asarray(pairs * (1e-9 + self.table.length * 1e-11) + 1e-2)


def _galleries(block: Block) -> int:
    """Count a block's gallery samples, with those that failed to acquire."""
    return block.ends[0] + block.ends[2] - block.ends[1]
