"""Exact thresholds for every normalizer and target at once, in a few shared passes.

The rule that a threshold follows is in `stats.threshold`, and the search for one is in `stats.bracket`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import PairChunk, PairSource
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.passes.extremes import ChunkExtremes, ExtremeSearch
from fairnorm_spark.passes.sampling import Sampled
from fairnorm_spark.passes.tail import MAX_KEPT_SHARE, Tail
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.bracket import Bracket, BracketCounts, Found, Search
from fairnorm_spark.stats.sums import Additive, ByKey, Range
from fairnorm_spark.stats.threshold import allowed_false_matches
from fairnorm_spark.storage.arrow_files import Saved


@dataclass(frozen=True)
class Fmr:
    rate: float


@dataclass(frozen=True)
class Rank:
    """At most this many false matches."""

    count: int


@dataclass(frozen=True, eq=False)
class Fixed:
    """Thresholds that are given. Any other normalizer gets as many false matches as the first of these."""

    thresholds: Mapping[int, float]  # by normalizer
    rate: float | None = None  # the target that they were found for, on other pairs

    def leader(self, normalizer: int) -> int:
        """Return the normalizer whose given threshold sets this one's false matches."""
        return normalizer if normalizer in self.thresholds else min(self.thresholds)


Target = Fmr | Rank | Fixed


@dataclass(frozen=True)
class Thresholds:
    found: list[list[Found | None]]  # by normalizer and target; None for a normalizer with no impostors
    impostors: Ints  # by normalizer
    tail: Tail
    passes: int
    kernels: dict[str, int]  # how many impostor pairs each kernel screened
    extremes: Range  # of the decisions, by [normalizer, genuine, group], if they were sought


@dataclass(frozen=True)
class Counted(Additive):
    brackets: ByKey[int, BracketCounts]
    impostors: Ints  # by normalizer
    kept: ByKey[int, list[Saved]]
    kernels: ByKey[str, int]
    extremes: Range


class BracketPass(Pass[PairChunk, Counted]):
    """Counts the impostor scores above and inside some brackets, each of which belongs to a normalizer."""

    def __init__(
        self,
        normalizers: Sequence[Normalizer],
        brackets: Sequence[tuple[int, Bracket]],
        tail: Tail,
        extremes: ExtremeSearch | None,
    ) -> None:
        self._extremes = extremes
        self._normalizers, self._brackets, self._tail = normalizers, brackets, tail
        self._cutoffs = [normalizers[index].cutoffs_at_each([b.low, b.high]) for index, b in brackets]
        self._rising = sorted(range(len(brackets)), key=lambda place: brackets[place][1].low)

    def seconds(self, source: PairSource) -> Floats:
        with_genuines = bool(self._extremes and self._extremes.sampled[1].any())
        seconds: Floats = self._tail.seconds(source) + source.chunk_pairs()[1] * 1e-6 * with_genuines
        return seconds

    def scan(self, chunk: PairChunk) -> Counted:
        counts, kept, error = ByKey[int, BracketCounts](), list[Saved](), chunk.score_error
        extremes = ChunkExtremes(self._extremes, chunk) if self._extremes else None
        for batch in self._tail.pairs(chunk, kept, extremes):
            # Only the pairs that may reach one bracket can reach the normalizer's higher ones.
            reaching, found = [batch] * len(self._normalizers), ByKey[int, BracketCounts]()
            for place in self._rising:
                (index, bracket), (low, high) = self._brackets[place], self._cutoffs[place]
                if not len(pairs := reaching[index]):
                    continue
                pairs = pairs[pairs.score >= low.band(chunk.sides, pairs.gallery, pairs.probe)[0] - error]
                near = pairs[pairs.score <= high.band(chunk.sides, pairs.gallery, pairs.probe)[1] + error]
                decisions = chunk.decisions(self._normalizers[index], near, exact=bracket.exact)
                reaching[index], found[place] = (
                    pairs,
                    BracketCounts.of(bracket, decisions, len(pairs) - len(near)),
                )
            counts += found
        pairs_here, members = chunk.count_impostors(), (n.members(chunk.sides) for n in self._normalizers)
        covered = [
            pairs_here - (0 if marked is None else chunk.count_impostors(~marked)) for marked in members
        ]
        return Counted(
            counts,
            np.array(covered),
            ByKey({chunk.number: kept} if self._tail.folder else {}),
            ByKey({chunk.kernel: pairs_here} if chunk.kernel else {}),
            extremes.found if extremes else Range.empty((0,)),
        )


def find_thresholds(
    runner: Runner,
    source: PairSource,
    normalizers: Sequence[Normalizer],
    samples: Sequence[Sampled],
    targets: Sequence[Target],
    *,
    neighbours: bool = False,
    extremes: ExtremeSearch | None = None,
) -> Thresholds:
    """Repeat `BracketPass` until every search ends. `neighbours` also asks for `looser` and `stricter`."""

    def expected(target: Target, index: int) -> float:
        if isinstance(target, Fixed):
            return samples[target.leader(index)].ranks.rank_of(target.thresholds[target.leader(index)])
        return target.count if isinstance(target, Rank) else target.rate * samples[index].population

    def allowed(target: Target, index: int) -> int:
        if isinstance(target, Fixed):
            return above[target, target.leader(index)]
        return (
            target.count
            if isinstance(target, Rank)
            else allowed_false_matches(int(impostors[index]), target.rate)
        )

    searches = [
        [Search(s.ranks, expected(t, n), rough=source.computed, neighbours=neighbours) for t in targets]
        for n, s in enumerate(samples)
    ]
    fixed = [
        (target, index) for target in targets if isinstance(target, Fixed) for index in target.thresholds
    ]
    above: dict[tuple[Fixed, int], int] = {}  # the false matches at each given threshold
    impostors: Ints = np.ones(len(normalizers), np.int64)
    tail, passes, first = None, 0, None
    while pending := [
        (index, target, search)
        for index, row in enumerate(searches)
        for target, search in zip(targets, row, strict=True)
        if impostors[index] and not search.found
    ]:
        brackets = [(index, search.bracket) for index, _, search in pending]
        brackets += [(n, Bracket(np.full(2, target.thresholds[n]))) for target, n in fixed if not passes]
        tail = _tail_for(runner, source, normalizers, samples, brackets, tail)
        counted = runner.run(BracketPass(normalizers, brackets, tail, None if passes else extremes), source)
        first = first or counted
        found = [
            counted.brackets.get(n) or BracketCounts.of(b, np.empty(0)) for n, (_, b) in enumerate(brackets)
        ]
        above |= {given: counts.above for given, counts in zip(fixed, found[len(pending) :], strict=False)}
        impostors, passes = counted.impostors, passes + 1
        for (index, target, search), counts in zip(pending, found, strict=False):
            if pairs := int(impostors[index]):
                search.update(counts, allowed(target, index), pairs)
        tail = replace(tail, folder=None, kept=tail.kept or counted.kept)
    assert tail and first
    return Thresholds(
        [[search.found for search in row] for row in searches],
        impostors,
        tail,
        passes,
        first.kernels,
        first.extremes,
    )


def _tail_for(
    runner: Runner,
    source: PairSource,
    normalizers: Sequence[Normalizer],
    samples: Sequence[Sampled],
    brackets: list[tuple[int, Bracket]],
    previous: Tail | None,
) -> Tail:
    """Return the previous tail if it reaches down to every bracket, else a deeper one."""
    floors = list(previous.floors) if previous else [np.inf] * len(normalizers)
    for index, bracket in brackets:
        floors[index] = min(floors[index], bracket.low)
    if previous and tuple(floors) == previous.floors:
        return previous
    reached = max(sample.ranks.rank_of(floor) for sample, floor in zip(samples, floors, strict=True))
    share = reached / max(source.sizes().impostors.sum(), 1)
    cutoffs = tuple(normalizer.cutoffs(floor) for normalizer, floor in zip(normalizers, floors, strict=True))
    folder = runner.folder("tail") if source.computed and share <= MAX_KEPT_SHARE else None
    return Tail(tuple(floors), cutoffs, share, folder, {})
