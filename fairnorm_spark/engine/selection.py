"""Exact thresholds for every normalizer and target at once, in a few shared passes."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.sampling import Sampled
from fairnorm_spark.engine.tail import Tail
from fairnorm_spark.engine.units import BATCH, Pairs, Source, Unit
from fairnorm_spark.methods.normalizer import Cutoffs, Normalizer
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.bracket import Bracket, BracketCounts, Found, Search
from fairnorm_spark.stats.threshold import allowed_false_matches

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fmr:
    rate: float


@dataclass(frozen=True)
class Rank:
    """At most this many false matches."""

    count: int


@dataclass(frozen=True)
class Fixed:
    """As many false matches as the first normalizer makes at this threshold."""

    threshold: float


Target = Fmr | Rank | Fixed


@dataclass(frozen=True)
class Selection:
    found: list[list[Found | None]]  # by normalizer and target; None for a normalizer with no impostors
    impostors: Ints  # by normalizer
    tail: Tail
    passes: int


@dataclass(frozen=True)
class _Query:
    normalizer: int
    bracket: Bracket
    low: Cutoffs
    high: Cutoffs


def select(
    cluster: Cluster,
    source: Source,
    normalizers: Sequence[Normalizer],
    samples: Sequence[Sampled[Any]],
    targets: Sequence[Target],
    *,
    neighbours: bool = False,
) -> Selection:
    """With `neighbours`, brackets are wide enough to give each threshold's `looser` and `stricter`."""

    def expected(target: Target, sample: Sampled[Any]) -> float:
        if isinstance(target, Fixed):
            return samples[0].ladder.rank_of(target.threshold)
        return target.count if isinstance(target, Rank) else target.rate * sample.population

    searches = [
        [
            Search(s.ladder, expected(target, s), rough=source.computed, neighbours=neighbours)
            for target in targets
        ]
        for s in samples
    ]
    fixed = [target for target in targets if isinstance(target, Fixed)]
    at_fixed: dict[Fixed, int] = {}
    impostors: Ints = np.ones(len(normalizers), np.int64)
    tail, passes = None, 0
    while pending := [
        (index, target, search)
        for index, row in enumerate(searches)
        for target, search in zip(targets, row, strict=True)
        if impostors[index] and not search.found
    ]:
        brackets = [(index, search.bracket) for index, _, search in pending]
        if not passes:
            brackets += [(0, Bracket(np.full(2, target.threshold))) for target in fixed]
        tail = _tail_for(cluster, source, normalizers, samples, brackets, tail)
        queries = [_Query(i, b, *normalizers[i].cutoffs_at_each([b.low, b.high])) for i, b in brackets]
        scan = partial(_scan, source, normalizers, tail, queries, not passes)
        tallies, counted = _total(cluster.run(scan, tail.tasks(cluster, source)))
        if not passes:
            impostors = counted
            at_fixed = {
                target: tally.above for target, tally in zip(fixed, tallies[len(pending) :], strict=True)
            }
        for (index, target, search), tally in zip(pending, tallies, strict=False):
            if total := int(impostors[index]):
                search.update(tally, _allowed(target, total, at_fixed), total)
        tail, passes = tail.after_pass(), passes + 1
        _log.debug(
            "pass %d settled %d of %d thresholds",
            passes,
            sum(bool(p[2].found) for p in pending),
            len(pending),
        )
    assert tail
    return Selection([[search.found for search in row] for row in searches], impostors, tail, passes)


def _allowed(target: Target, impostors: int, at_fixed: dict[Fixed, int]) -> int:
    if isinstance(target, Fixed):
        return at_fixed[target]
    return target.count if isinstance(target, Rank) else allowed_false_matches(impostors, target.rate)


def _tail_for(
    cluster: Cluster,
    source: Source,
    normalizers: Sequence[Normalizer],
    samples: Sequence[Sampled[Any]],
    brackets: list[tuple[int, Bracket]],
    previous: Tail | None,
) -> Tail:
    """The previous tail if it reaches down to every bracket, else a deeper one."""
    floors = list(previous.floors) if previous else [np.inf] * len(normalizers)
    for index, bracket in brackets:
        floors[index] = min(floors[index], bracket.low)
    if previous and tuple(floors) == previous.floors:
        return previous
    reached = [sample.ladder.rank_of(floor) for sample, floor in zip(samples, floors, strict=True)]
    share = max(reached) / max(source.sizes.impostors.sum(), 1)
    return Tail.at(cluster, source, normalizers, floors, share)


def _total(results: Iterator[tuple[list[BracketCounts], Ints]]) -> tuple[list[BracketCounts], Ints]:
    tallies, impostors = next(results)
    for more, counted in results:
        tallies, impostors = [a + b for a, b in zip(tallies, more, strict=True)], impostors + counted
    return tallies, impostors


class _Collector:
    """One bracket's tally, gathered from many small batches."""

    def __init__(self, query: _Query) -> None:
        self.query = query
        self._tally = BracketCounts.of(query.bracket, np.empty(0))
        self._waiting: list[Floats] = []
        self._size = self._above = 0

    def add(self, unit: Unit, normalizer: Normalizer, pairs: Pairs) -> Pairs:
        """BracketCounts the pairs, and return those that may reach this bracket, and so any higher one."""
        query = self.query
        pairs = pairs[pairs.score >= query.low.band(unit.sides, pairs.gallery, pairs.probe)[0] - unit.slack]
        near = pairs[pairs.score <= query.high.band(unit.sides, pairs.gallery, pairs.probe)[1] + unit.slack]
        self._above += len(pairs) - len(near)
        if len(near):
            self._waiting.append(unit.decisions(normalizer, near, exact=query.bracket.exact))
            self._size += len(near)
            if self._size > BATCH // 2:
                self.tally()
        return pairs

    def tally(self) -> BracketCounts:
        self._tally += BracketCounts.of(
            self.query.bracket, np.concatenate([np.empty(0), *self._waiting]), self._above
        )
        self._waiting, self._size, self._above = [], 0, 0
        return self._tally


def _scan(
    source: Source,
    normalizers: Sequence[Normalizer],
    tail: Tail,
    queries: list[_Query],
    first: bool,
    task: list[int],
) -> tuple[list[BracketCounts], Ints]:
    collectors = [_Collector(query) for query in queries]
    rising: list[list[_Collector]] = [[] for _ in normalizers]
    for collector in sorted(collectors, key=lambda collector: collector.query.bracket.low):
        rising[collector.query.normalizer].append(collector)
    impostors = np.zeros(len(normalizers), np.int64)
    for number in task:
        unit = source.unit(number)
        if first:
            total, members = (
                unit.count_impostors(),
                (normalizer.members(unit.sides) for normalizer in normalizers),
            )
            impostors += [
                total if marked is None else total - unit.count_impostors(~marked) for marked in members
            ]
        for batch in tail.pairs(unit, number):
            for normalizer, chain in zip(normalizers, rising, strict=True):
                pairs = batch
                for collector in chain:
                    if len(pairs):
                        pairs = collector.add(unit, normalizer, pairs)
    return [collector.tally() for collector in collectors], impostors
