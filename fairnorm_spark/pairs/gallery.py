"""A search of a gallery, as chunks: a batch of probes against a run of the gallery's blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER, Sides
from fairnorm_spark.pairs.blocks import FAILED_GALLERIES, FAILED_PROBES, GALLERIES, PROBES, Block, Blocks
from fairnorm_spark.pairs.chunks import BATCH, Pairs
from fairnorm_spark.pairs.kernels.choice import MIN_TIMED_PAIRS, KernelChoice, KernelSetting
from fairnorm_spark.pairs.rectangles import Rectangle
from fairnorm_spark.pairs.screening import Screen, ScreenSide, Vectors
from fairnorm_spark.stats.arrays import Floats, Ints, slices
from fairnorm_spark.storage.arrow_files import Saved

# A longer run keeps its floors for longer, and a shorter one makes more tasks.
_MAX_RUN = 64  # blocks
_MIN_RUN_PAIRS = 1e7


@dataclass(frozen=True)
class Samples:
    """Some gallery samples or some probes, with all that is needed to score and normalize them."""

    vectors: Floats
    squares: Floats  # the squared norms; 0 for a failure to acquire
    subject: Ints
    sides: Sides
    radius: float  # as `Block.radius`

    @classmethod
    def gallery_of(cls, block: Block) -> Samples:
        """Read a block's usable gallery samples, which are sorted by subject."""
        return cls._read(block, block.segment(GALLERIES))

    @classmethod
    def probes_of(cls, block: Block) -> Samples:
        """Read a block's probes, including those that failed to acquire."""
        return cls._read(block, np.r_[block.segment(PROBES), block.segment(FAILED_PROBES)])

    @classmethod
    def _read(cls, block: Block, chosen: slice | Ints) -> Samples:
        rows = block.rows()
        return cls(
            vectors=block.vectors()[chosen],
            squares=rows.squares[chosen],
            subject=rows.subject[chosen],
            sides=block.sides().take(np.r_[chosen]),
            radius=block.radius,
        )

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        return cls(
            vectors=np.concatenate([part.vectors for part in parts]),
            squares=np.concatenate([part.squares for part in parts]),
            subject=np.concatenate([part.subject for part in parts]),
            sides=Sides.join([part.sides for part in parts]),
            radius=max(part.radius for part in parts),
        )

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, rows: Ints) -> Samples:
        return Samples(
            vectors=self.vectors[rows],
            squares=self.squares[rows],
            subject=self.subject[rows],
            sides=self.sides.take(rows),
            radius=self.radius,
        )


class Searcher:
    """Scores one batch of probes against gallery samples.

    In the pairs that it takes and gives, `probe` indexes the batch, and `gallery` the given gallery samples.
    """

    def __init__(self, table: Blocks, probes: Samples, setting: KernelSetting = "float32") -> None:
        self.probes = probes
        self.kernel_choice = KernelChoice("float32")  # the one that `non_mates` last used
        self._table = table
        self._setting = setting
        self._usable = probes.squares > 0
        self._samples_screened = 0
        self._next_choice_at = 0

    def _vectors(self, samples: Samples) -> Vectors:
        return Vectors(self._table, samples.vectors, squares=samples.squares, radius=samples.radius)

    @cached_property
    def _rows(self) -> ScreenSide:
        return self._vectors(self.probes).as_rows()

    def exact(self, gallery: Samples, pairs: Pairs) -> Pairs:
        """Return the same pairs with their exact scores."""
        scores = self._vectors(gallery).exact_scores(pairs.gallery, self._vectors(self.probes), pairs.probe)
        return Pairs(pairs.gallery, pairs.probe, scores)

    def mates(self, gallery: Samples) -> Iterator[Pairs]:
        """Yield, in batches, the pairs of a probe and a gallery sample of one subject, with exact scores.

        Probes that failed to acquire are left out. The gallery must be sorted by subject.
        """
        subject = np.concatenate([self.probes.subject, gallery.subject])
        gallery_start = len(self.probes)
        rectangle = Rectangle(
            rows=slice(0, gallery_start), columns=slice(gallery_start, len(subject)), subject=subject
        )
        for batch in slices(rectangle.count(genuine=True), BATCH):
            probe, column = rectangle.pick(genuine=True, numbers=np.r_[batch])
            pairs = Pairs(gallery=column - gallery_start, probe=probe, score=np.zeros(len(probe)))
            yield self.exact(gallery, pairs[self._usable[probe]])

    def non_mates(self, gallery: Samples, floors: Floats) -> Iterator[Pairs]:
        """Yield, in batches, the pairs of different subjects whose score may reach their probe's floor.

        `floors` has the lowest score of interest for each probe. No pair that reaches it is missed, and some
        that fall short come too. Each pair's `score` is only an upper bound: `exact` gives the true one.
        """
        rows = self._rows.with_floors(np.where(self._usable, floors, NEVER))
        screen = Screen(rows, self._vectors(gallery).as_columns())
        self._renew_kernel_choice(len(gallery))
        for pairs in screen.survivors(self.kernel_choice):
            pairs = pairs.where(self.probes.subject[pairs.row] != gallery.subject[pairs.column])
            yield Pairs(gallery=pairs.column, probe=pairs.row, score=screen.upper_bounds(pairs))

    def _renew_kernel_choice(self, gallery_samples: int) -> None:
        """Count these gallery samples as screened, and choose the kernel afresh whenever that count triples.

        The probes' floors rise as the search goes on, which favours the int8 kernel.
        """
        self._samples_screened += gallery_samples
        can_choose = self._setting != "auto" or gallery_samples * len(self.probes) >= MIN_TIMED_PAIRS
        if can_choose and self._samples_screened >= self._next_choice_at:
            self.kernel_choice = KernelChoice(self._setting)
            self._next_choice_at = 3 * self._samples_screened


@dataclass(frozen=True)
class SearchChunk:
    """One unit of a gallery search: a batch of probes, and the consecutive gallery blocks to score it on."""

    batch: int
    probes: Saved
    blocks: Sequence[Block]


@dataclass(frozen=True)
class ProbeBatch:
    """Where a batch of probes is saved, and how many it has."""

    saved: Saved
    size: int


@dataclass(frozen=True)
class GallerySearch:
    """A whole search as chunks, each of which is one batch of probes against a run of gallery blocks.

    It holds no data, and travels to the tasks.
    """

    table: Blocks
    batches: Sequence[ProbeBatch]
    slots: int  # how many tasks the cluster runs at once

    @cached_property
    def _runs(self) -> list[Sequence[Block]]:
        """Cut the gallery's blocks into consecutive runs, aiming at two chunks for each concurrent task."""
        blocks = [block for block in self.table.blocks if _gallery_size(block)]
        pairs_per_batch = sum(map(_gallery_size, blocks)) * max(batch.size for batch in self.batches)
        runs = min(math.ceil(2 * self.slots / len(self.batches)), math.ceil(pairs_per_batch / _MIN_RUN_PAIRS))
        run_length = min(math.ceil(len(blocks) / runs), _MAX_RUN)
        return [blocks[run] for run in slices(len(blocks), run_length)]

    def chunk(self, number: int) -> SearchChunk:
        batch, run = divmod(number, len(self._runs))
        return SearchChunk(batch=batch, probes=self.batches[batch].saved, blocks=self._runs[run])

    def seconds(self) -> Floats:
        """Estimate the seconds that each chunk takes, as an array indexed by the chunk's number."""
        run_sizes = [sum(map(_gallery_size, run)) for run in self._runs]
        pairs = np.outer([batch.size for batch in self.batches], run_sizes).ravel()
        return np.asarray(pairs * (1e-9 + self.table.length * 1e-11) + 1e-2)


def _gallery_size(block: Block) -> int:
    """Count a block's gallery samples, including those that failed to acquire."""
    return block.segment_size(GALLERIES) + block.segment_size(FAILED_GALLERIES)
