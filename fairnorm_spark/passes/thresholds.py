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
    """A target: the lowest threshold whose FMR is at most this rate."""

    rate: float


@dataclass(frozen=True)
class Rank:
    """A target: the lowest threshold that gives at most this many false matches."""

    count: int


@dataclass(frozen=True, eq=False)
class Fixed:
    """A target that gives the thresholds of some normalizers outright, by the normalizer's index.

    Every other normalizer gets the lowest threshold with at most as many false matches as the first of those.
    """

    thresholds: Mapping[int, float]  # by normalizer
    rate: float | None = None  # the target that they were found for, on other pairs

    def leader(self, normalizer: int) -> int:
        """Return the index of the normalizer whose given threshold sets this one's allowed false matches.

        That is `normalizer` itself if it has a given threshold, and otherwise the first that has one.
        """
        return normalizer if normalizer in self.thresholds else min(self.thresholds)


Target = Fmr | Rank | Fixed


@dataclass(frozen=True)
class Thresholds:
    """The result of `find_thresholds`: `found[normalizer][target]`, with by-products of its passes.

    Those are the high impostor pairs (`tail`) for later passes to reuse, the numbers of impostor pairs and of
    passes, the kernels that were used, and the ranges of the normalized scores.
    """

    found: list[list[Found | None]]  # by normalizer and target; None for a normalizer with no impostors
    impostors: Ints  # by normalizer
    tail: Tail
    passes: int
    kernels: dict[str, int]  # how many impostor pairs each kernel screened
    extremes: Range  # of the decisions, by [normalizer, genuine, group], if they were sought


@dataclass(frozen=True)
class Counted(Additive):
    """What a `BracketPass` counted in some chunks. The results of two sets of chunks add up.

    `brackets` has the counts of impostor scores by the bracket's index, and `kept` has the high impostor
    pairs that were saved, by chunk.
    """

    brackets: ByKey[int, BracketCounts]
    impostors: Ints  # by normalizer
    kept: ByKey[int, list[Saved]]
    kernels: ByKey[str, int]
    extremes: Range


class BracketPass(Pass[PairChunk, Counted]):
    """A pass that counts the normalized impostor scores above and inside some brackets, as `Counted`.

    A bracket is a range of scores that should hold a threshold. Each comes with the index of its normalizer.
    """

    def __init__(
        self,
        normalizers: Sequence[Normalizer],
        brackets: Sequence[tuple[int, Bracket]],
        tail: Tail,
        extremes: ExtremeSearch | None,
    ) -> None:
        self._extremes = extremes
        self._normalizers = normalizers
        self._brackets = brackets
        self._tail = tail
        self._cutoffs = [
            normalizers[index].cutoffs_at_each([bracket.low, bracket.high]) for index, bracket in brackets
        ]
        self._rising = sorted(range(len(brackets)), key=lambda place: brackets[place][1].low)

    def seconds(self, source: PairSource) -> Floats:
        seconds = self._tail.seconds(source)
        if self._extremes and self._extremes.sampled[1].any():
            seconds = seconds + source.chunk_pairs()[1] * 1e-6  # the genuine pairs are read too
        return seconds

    def scan(self, chunk: PairChunk) -> Counted:
        counts = ByKey[int, BracketCounts]()
        kept = list[Saved]()
        error = chunk.score_error
        extremes = ChunkExtremes(self._extremes, chunk) if self._extremes else None
        for batch in self._tail.pairs(chunk, kept, extremes):
            # Only the pairs that may reach one bracket can reach the normalizer's higher ones.
            reaching = [batch] * len(self._normalizers)
            batch_counts = ByKey[int, BracketCounts]()
            for place in self._rising:
                (index, bracket), (low, high) = self._brackets[place], self._cutoffs[place]
                if not len(pairs := reaching[index]):
                    continue
                pairs = pairs[pairs.score >= low.band(chunk.sides, pairs.gallery, pairs.probe)[0] - error]
                near = pairs[pairs.score <= high.band(chunk.sides, pairs.gallery, pairs.probe)[1] + error]
                decisions = chunk.decisions(self._normalizers[index], near, exact=bracket.exact)
                reaching[index] = pairs
                batch_counts[place] = BracketCounts.of(bracket, decisions, above=len(pairs) - len(near))
            counts += batch_counts
        pairs_here = chunk.count_impostors()
        members = (normalizer.members(chunk.sides) for normalizer in self._normalizers)
        covered = [
            pairs_here - (0 if marked is None else chunk.count_impostors(~marked)) for marked in members
        ]
        return Counted(
            brackets=counts,
            impostors=np.array(covered),
            kept=ByKey({chunk.number: kept} if self._tail.folder else {}),
            kernels=ByKey({chunk.kernel: pairs_here} if chunk.kernel else {}),
            extremes=extremes.ranges if extremes else Range.empty((0,)),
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
    """Find each normalizer's exact threshold at each target, by as many `BracketPass`es as it takes.

    A target is an FMR, a number of false matches, or given thresholds. `samples` has each normalizer's
    sampled scores, which only guide the search. `neighbours` also asks for a looser and a stricter threshold
    near each one found, and `extremes` for each group's lowest and highest normalized score.
    """

    def expected(target: Target, index: int) -> float:
        """Estimate from the sample how many false matches a normalizer is allowed."""
        if isinstance(target, Fixed):
            return samples[target.leader(index)].ranks.rank_of(target.thresholds[target.leader(index)])
        return target.count if isinstance(target, Rank) else target.rate * samples[index].population

    def allowed(target: Target, index: int) -> int:
        """Return the exact number of false matches allowed, known only once a pass has counted."""
        if isinstance(target, Fixed):
            return above[target, target.leader(index)]
        return (
            target.count
            if isinstance(target, Rank)
            else allowed_false_matches(int(impostors[index]), target.rate)
        )

    searches = [
        [
            Search(sample.ranks, expected(target, index), rough=source.computed, neighbours=neighbours)
            for target in targets
        ]
        for index, sample in enumerate(samples)
    ]
    fixed = [
        (target, index) for target in targets if isinstance(target, Fixed) for index in target.thresholds
    ]
    above: dict[tuple[Fixed, int], int] = {}  # the false matches at each given threshold
    impostors: Ints = np.ones(len(normalizers), np.int64)
    tail = None
    passes = 0
    first_pass = None
    while pending := [
        (index, target, search)
        for index, row in enumerate(searches)
        for target, search in zip(targets, row, strict=True)
        if impostors[index] and not search.found
    ]:
        brackets = [(index, search.bracket) for index, _, search in pending]
        if not passes:
            # An empty bracket at a given threshold counts the false matches above it.
            brackets += [(index, Bracket(np.full(2, target.thresholds[index]))) for target, index in fixed]
        tail = _tail_for(runner, source, normalizers, samples, brackets, tail)
        counted = runner.run(BracketPass(normalizers, brackets, tail, None if passes else extremes), source)
        first_pass = first_pass or counted
        bracket_counts = [
            counted.brackets.get(place) or BracketCounts.of(bracket, np.empty(0))
            for place, (_, bracket) in enumerate(brackets)
        ]
        above |= {
            given: counts.above for given, counts in zip(fixed, bracket_counts[len(pending) :], strict=False)
        }
        impostors = counted.impostors
        passes += 1
        for (index, target, search), counts in zip(pending, bracket_counts, strict=False):
            if pairs := int(impostors[index]):
                search.update(counts, allowed(target, index), pairs)
        tail = replace(tail, folder=None, kept=tail.kept or counted.kept)
    assert tail and first_pass
    return Thresholds(
        found=[[search.found for search in row] for row in searches],
        impostors=impostors,
        tail=tail,
        passes=passes,
        kernels=first_pass.kernels,
        extremes=first_pass.extremes,
    )


def _tail_for(
    runner: Runner,
    source: PairSource,
    normalizers: Sequence[Normalizer],
    samples: Sequence[Sampled],
    brackets: list[tuple[int, Bracket]],
    previous: Tail | None,
) -> Tail:
    """Return the `Tail` (high impostor pairs) that reaches down to each normalizer's lowest bracket.

    That is `previous` if it reaches far enough. A new one gets a folder to save its pairs in, if their scores
    have to be computed and they are at most `MAX_KEPT_SHARE` of all impostor pairs.
    """
    floors = list(previous.floors) if previous else [np.inf] * len(normalizers)
    for index, bracket in brackets:
        floors[index] = min(floors[index], bracket.low)
    if previous and tuple(floors) == previous.floors:
        return previous
    reached = max(sample.ranks.rank_of(floor) for sample, floor in zip(samples, floors, strict=True))
    share = reached / max(source.sizes().impostors.sum(), 1)
    cutoffs = tuple(normalizer.cutoffs(floor) for normalizer, floor in zip(normalizers, floors, strict=True))
    folder = runner.folder("tail") if source.computed and share <= MAX_KEPT_SHARE else None
    return Tail(floors=tuple(floors), cutoffs=cutoffs, share=share, folder=folder, kept={})
