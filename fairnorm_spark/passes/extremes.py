"""The exact lowest and highest score of each group, which a sample of the pairs would miss.

Only a pair beyond the sample's own extremes can be one. So the first pass over all pairs looks for those
few, at both ends, while it looks for the thresholds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER, Cutoffs, GroupNormalizer, Normalizer
from fairnorm_spark.pairs.chunks import FAILED, Ceilings, PairChunk, Pairs
from fairnorm_spark.pairs.tile import Tile
from fairnorm_spark.passes.sampling import Sampled
from fairnorm_spark.stats.arrays import Bools, Floats, positions_by_code
from fairnorm_spark.stats.sums import Range


@dataclass(frozen=True)
class ExtremeSearch:
    """Where to look for the extremes of the groups that were `sampled`, by [genuine, group]."""

    normalizers: Sequence[Normalizer]
    sampled: Bools
    raw: Range  # of each group's sampled impostor scores; a curve keeps their order
    others: Sequence[tuple[Cutoffs, Cutoffs]]  # the same for each normalizer that may not

    @classmethod
    def of(
        cls, normalizers: Sequence[Normalizer], samples: Sequence[Sampled], sampled: Bools
    ) -> ExtremeSearch:
        def limits(found: Range) -> Range:
            low, high = (np.clip(end[0, :-1], -NEVER, NEVER) for end in (found.low, found.high))
            return Range(np.where(sampled[0], low, -NEVER), np.where(sampled[0], high, NEVER))

        others = [
            (normalizer.cutoffs(own.low.max()), normalizer.cutoffs(own.high.min()))
            for normalizer, own in zip(normalizers, (limits(s.decisions) for s in samples), strict=True)
            if not isinstance(normalizer, GroupNormalizer) or normalizer.tag
        ]
        return cls(normalizers, sampled, limits(samples[0].raw), others)


class ChunkExtremes:
    """Gathers one chunk's `found` range of decisions, by [normalizer, genuine, group]."""

    def __init__(self, search: ExtremeSearch, chunk: PairChunk) -> None:
        self._search, self._chunk, sides = search, chunk, chunk.sides
        self.found = Range.empty((len(search.normalizers), *search.sampled.shape))
        floors, ceilings = (np.tile(end[sides.group], (2, 1)) for end in (search.raw.high, search.raw.low))
        for low, high in search.others:
            floors, ceilings = (
                np.minimum(floors, high.floors(sides)),
                np.maximum(ceilings, low.ceilings(sides)),
            )
        self.floors: Floats = floors
        # A tile of two groups has many low scores, and they belong to no group's range.
        across = isinstance(chunk, Tile) and sides.only_group is None
        self.ceilings = None if across else Ceilings(ceilings[0], ceilings[1], self._add_impostors)
        for pairs in chunk.genuines() if search.sampled[1].any() else ():
            self._add(pairs[pairs.score > FAILED], genuine=True)

    def add_highest(self, pairs: Pairs) -> None:
        floors = np.minimum(self.floors[0][pairs.gallery], self.floors[1][pairs.probe])
        self._add_impostors(pairs[pairs.score >= floors - self._chunk.score_error])

    def _add_impostors(self, pairs: Pairs) -> None:
        pairs = pairs[self._chunk.cells(pairs, -1) >= 0]
        self._add(Pairs(pairs.gallery, pairs.probe, self._chunk.exact(pairs)), genuine=False)

    def _add(self, pairs: Pairs, *, genuine: bool) -> None:
        groups = [(g, places) for g, places in positions_by_code(self._chunk.cells(pairs, -1)) if g >= 0]
        for index, normalizer in enumerate(self._search.normalizers if groups else ()):
            decisions = self._chunk.decisions(normalizer, pairs, exact=False)
            for group, places in groups:
                self.found.include((index, int(genuine), group), decisions[places])
