"""The impostor pairs that may reach some threshold: the only ones that a pass has to look at."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER, Cutoffs
from fairnorm_spark.pairs.chunks import PairChunk, Pairs, PairSource
from fairnorm_spark.passes.extremes import ChunkExtremes
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.storage.arrow_files import Saved, save
from fairnorm_spark.storage.files import Location

# Beyond this share of all pairs, multiplying the tiles again costs less than the storage would.
MAX_KEPT_SHARE = 0.02


@dataclass(frozen=True)
class Tail:
    """The impostor pairs that reach some normalizer's floor: the lowest threshold that is tried for it.

    The first pass over tiles may save them, and later passes then read them and multiply nothing.
    """

    floors: tuple[float, ...]
    cutoffs: tuple[Cutoffs, ...]
    share: float  # about what part of all impostor pairs reaches one floor
    folder: Location | None  # where the pairs are to be kept
    kept: dict[int, list[Saved]]  # by chunk, once a pass has kept them

    def seconds(self, source: PairSource) -> Floats:
        """Estimate the time that each chunk's pairs take to find and to look at."""
        per_pair = (0 if self.kept else source.seconds_per_pair()) + self.share * len(self.floors) * 4e-8
        seconds: Floats = source.chunk_pairs()[0] * per_pair + 2e-3
        return seconds

    def pairs(
        self, chunk: PairChunk, keep: list[Saved] | None = None, extremes: ChunkExtremes | None = None
    ) -> Iterator[Pairs]:
        """Yield a chunk's part of the tail, in batches.

        If the tail has a `folder`, each batch is saved there, and its address is appended to `keep`.
        """
        if self.kept:
            yield from (saved.load().widened() for saved in self.kept[chunk.number])
            return
        floors = extremes.floors.copy() if extremes else np.full((2, len(chunk.subject)), NEVER)
        for cutoffs in self.cutoffs:
            np.minimum(floors, cutoffs.floors(chunk.sides), out=floors)
        for pairs in chunk.impostors(floors[0], floors[1], extremes.ceilings() if extremes else None):
            if extremes:
                extremes.add_highest(pairs)
            if self.folder and keep is not None:
                keep.append(save(pairs.compact(len(chunk.subject)), self.folder))
            yield pairs.widened()
