"""The exact lowest and highest score of each group, which a sample of the pairs would miss.

A true extreme lies at or beyond the extreme of the sampled pairs, and few pairs do. So the first pass over
all pairs picks out those few, at both ends, while it looks for the thresholds.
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
    """Score limits that pick out the few pairs which could be their group's lowest or highest.

    The limits come from a sample of the pairs, and hold under every one of `normalizers`.
    """

    normalizers: Sequence[Normalizer]
    sampled: Bools  # by [genuine, group]: whether only a sample of those pairs has been seen
    raw: Range  # of each group's sampled impostor scores; a curve keeps their order
    # For each normalizer that may reorder a group's scores: the cut-offs of its low and its high limit.
    reordering: Sequence[tuple[Cutoffs, Cutoffs]]

    @classmethod
    def of(
        cls, normalizers: Sequence[Normalizer], samples: Sequence[Sampled], sampled: Bools
    ) -> ExtremeSearch:
        """Build the limits from each group's lowest and highest impostor score in a sample of the pairs.

        `samples` has that sample's summary under each normalizer. `sampled` marks, by [genuine, group], where
        the sample left pairs out, since only there is a search needed.
        """

        def limits(seen: Range) -> Range:
            low, high = (np.clip(end[0, :-1], -NEVER, NEVER) for end in (seen.low, seen.high))
            return Range(np.where(sampled[0], low, -NEVER), np.where(sampled[0], high, NEVER))

        reordering = [
            (normalizer.cutoffs(decisions.low.max()), normalizer.cutoffs(decisions.high.min()))
            for normalizer, decisions in zip(
                normalizers, (limits(sample.decisions) for sample in samples), strict=True
            )
            if not isinstance(normalizer, GroupNormalizer) or normalizer.tag
        ]
        return cls(
            normalizers=normalizers, sampled=sampled, raw=limits(samples[0].raw), reordering=reordering
        )


class ChunkExtremes:
    """A collector of each group's lowest and highest normalized scores in one chunk.

    They gather in `ranges`, by [normalizer, genuine, group]. It reads the genuine pairs itself. The caller
    screens the impostor pairs with `floors` and `ceilings`.
    """

    def __init__(self, search: ExtremeSearch, chunk: PairChunk) -> None:
        self._search = search
        self._chunk = chunk
        sides = chunk.sides
        self.ranges = Range.empty((len(search.normalizers), *search.sampled.shape))
        floors, ceilings = (np.tile(end[sides.group], (2, 1)) for end in (search.raw.high, search.raw.low))
        for low, high in search.reordering:
            floors = np.minimum(floors, high.floors(sides))
            ceilings = np.maximum(ceilings, low.ceilings(sides))
        self.floors: Floats = floors
        self._ceilings = ceilings
        if search.sampled[1].any():
            for pairs in chunk.genuines():
                self._add(pairs[pairs.score > FAILED], genuine=True)

    def ceilings(self) -> Ceilings | None:
        """Return the `Ceilings` that make `PairChunk.impostors` report its lowest pairs to this object.

        The result is None for a tile of pairs across two groups, which belong to no group's range. It is not
        cached, since the reference cycle would hold every chunk until garbage is collected.
        """
        # A tile of two groups has many low scores, and they belong to no group's range.
        if isinstance(self._chunk, Tile) and self._chunk.sides.only_group is None:
            return None
        return Ceilings(gallery=self._ceilings[0], probe=self._ceilings[1], receive=self._add_impostors)

    def add_highest(self, pairs: Pairs) -> None:
        """Widen `ranges` by the exact scores of those impostor pairs that could be their group's highest."""
        floors = np.minimum(self.floors[0][pairs.gallery], self.floors[1][pairs.probe])
        self._add_impostors(pairs[pairs.score >= floors - self._chunk.score_error])

    def _add_impostors(self, pairs: Pairs) -> None:
        pairs = pairs[self._chunk.cells(pairs, across=-1) >= 0]
        self._add(Pairs(pairs.gallery, pairs.probe, self._chunk.exact(pairs)), genuine=False)

    def _add(self, pairs: Pairs, *, genuine: bool) -> None:
        groups = [
            (group, positions)
            for group, positions in positions_by_code(self._chunk.cells(pairs, across=-1))
            if group >= 0
        ]
        if not groups:
            return
        for index, normalizer in enumerate(self._search.normalizers):
            decisions = self._chunk.decisions(normalizer, pairs, exact=False)
            for group, positions in groups:
                self.ranges.include((index, int(genuine), group), decisions[positions])
