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
    """The high-scoring impostor pairs, which are the only ones that can be false matches.

    A pair belongs if it reaches some normalizer's floor: the lowest threshold that is tried for that
    normalizer. The first pass that scores them may save them, and later passes then only read them.
    """

    floors: tuple[float, ...]
    cutoffs: tuple[Cutoffs, ...]
    share: float  # about what part of all impostor pairs reaches one floor
    folder: Location | None  # where the pairs are to be kept
    kept: dict[int, list[Saved]]  # by chunk, once a pass has kept them

    def seconds(self, source: PairSource) -> Floats:
        """Estimate, for each chunk, the seconds to find or load its high impostor pairs and scan them."""
        per_pair = (0 if self.kept else source.seconds_per_pair()) + self.share * len(self.floors) * 4e-8
        seconds: Floats = source.chunk_pairs()[0] * per_pair + 2e-3
        return seconds

    def pairs(
        self, chunk: PairChunk, keep: list[Saved] | None = None, extremes: ChunkExtremes | None = None
    ) -> Iterator[Pairs]:
        """Yield, in batches, at least the chunk's impostor pairs that reach some normalizer's floor.

        If an earlier pass saved them, they are only loaded. Otherwise the chunk finds them, and its highest
        and lowest pairs also go to `extremes`. Given `keep` and a `folder`, each batch is then saved, and its
        `Saved` is appended to `keep`.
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
