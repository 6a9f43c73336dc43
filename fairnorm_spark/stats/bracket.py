"""The exact threshold of more scores than memory holds, found without a sort.

A sample brackets the threshold. A pass over all scores counts those above the bracket and summarizes
those inside. The counts prove whether the bracket held; if it missed, or holds too many distinct values
to list, it moves or narrows and there is another pass. The sample decides the cost, never the answer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints, sum_by_code
from fairnorm_spark.stats.float_order import from_order, to_order
from fairnorm_spark.stats.inference.evidence import neighbour_factor
from fairnorm_spark.stats.threshold import just_above

BINS = 1024
# Distinct values of one bracket that are listed; beyond, only its histogram is kept.
MAX_LISTED = 200_000
# Passes that may count on rough scores. Later ones are exact, which makes sure that the search ends.
ROUGH_PASSES = 3


@dataclass(frozen=True)
class SampledRanks:
    """Sampled scores, highest first, each with an estimate of how many of all the scores are as high."""

    scores: Floats
    ranks: Floats
    step: float  # the most pairs that one sampled pair stands for

    @classmethod
    def of(cls, scores: Floats, weights: Floats) -> SampledRanks:
        """Estimate the ranks of sampled scores, each standing for `weights` pairs. At most 2,000 are kept."""
        if not len(scores):
            return cls(scores=scores, ranks=weights, step=1.0)
        order = np.argsort(scores, kind="stable")[::-1]
        kept = np.unique(np.rint(np.geomspace(1, len(scores), 2000)).astype(np.int64)) - 1
        return cls(
            scores=scores[order[kept]], ranks=np.cumsum(weights[order])[kept], step=float(weights.max())
        )

    def rank_of(self, score: float) -> float:
        """Estimate how many of all the scores are this high or higher."""
        reached = self.ranks[self.scores >= score]
        return float(reached[-1]) if len(reached) else 0.0

    def at_or_below(self, rank: float, under: float = math.inf) -> float:
        """Return the highest sampled score whose rank is at least `rank`, of those below `under`.

        A score's rank is the estimated number of all scores that are as high. If none qualifies, return −inf.
        """
        candidates = self.scores[(self.ranks >= rank) & (self.scores < under)]
        return float(candidates[0]) if len(candidates) else -math.inf

    def above(self, rank: float) -> float:
        """Return the lowest sampled score strictly above the `rank`-th highest of all scores, as estimated.

        Return +inf if there is none, or if `rank` is not positive.
        """
        candidates = (
            self.scores[self.scores > self.at_or_below(rank, math.inf)] if rank > 0 else self.scores[:0]
        )
        return float(candidates[-1]) if len(candidates) else math.inf


@dataclass(frozen=True)
class Bracket:
    """A range of scores that should hold a threshold, cut into bins at `edges`.

    It includes `edges[0]` but not `edges[-1]`, and either may be infinite.
    """

    edges: Floats
    exact: bool = True  # else the pass may count on float32 scores, to narrow the bracket cheaply

    @property
    def low(self) -> float:
        return float(self.edges[0])

    @property
    def high(self) -> float:
        return float(self.edges[-1])


@dataclass(frozen=True)
class BracketCounts:
    """The number of scores above a bracket, and a histogram of those inside. Two chunks' counts add."""

    above: int
    histogram: Ints
    lowest: float
    highest: float
    listed: tuple[Floats, Ints] | None  # the distinct values inside, rising, and their counts

    @classmethod
    def of(cls, bracket: Bracket, scores: Floats, above: int = 0) -> BracketCounts:
        """Count `scores` above and inside a bracket. `above` is how many others are known to lie above it."""
        scores = np.sort(scores)
        places = np.searchsorted(scores, bracket.edges)
        inside = scores[places[0] : places[-1]]
        listed = None
        if bracket.exact:
            values, counts = np.unique(inside, return_counts=True)
            listed = _within_limit(values, counts)
        return cls(
            above=above + len(scores) - int(places[-1]),
            histogram=np.diff(places),
            lowest=float(inside[0]) if len(inside) else math.inf,
            highest=float(inside[-1]) if len(inside) else -math.inf,
            listed=listed,
        )

    def __add__(self, other: BracketCounts) -> BracketCounts:
        listed = None
        if self.listed and other.listed:
            values, place = np.unique(np.concatenate([self.listed[0], other.listed[0]]), return_inverse=True)
            counts = sum_by_code(place, np.concatenate([self.listed[1], other.listed[1]]), len(values))
            listed = _within_limit(values, counts)
        return BracketCounts(
            above=self.above + other.above,
            histogram=self.histogram + other.histogram,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
            listed=listed,
        )

    @property
    def ranks(self) -> Ints:
        """For each of the bracket's bin edges, the number of scores at or above it, including `above`."""
        ranks: Ints = self.above + np.append(np.cumsum(self.histogram[::-1])[::-1], 0)
        return ranks


def _within_limit(values: Floats, counts: Ints) -> tuple[Floats, Ints] | None:
    """Return `(values, counts)` unchanged, or None if there are more than `MAX_LISTED` values."""
    return (values, counts) if len(values) <= MAX_LISTED else None


@dataclass(frozen=True)
class Found:
    """The result of a `Search`: the exact threshold, and the impostor scores around it."""

    threshold: float
    false_matches: int
    rejected: float  # the highest impostor score below the threshold, or −inf
    # Two thresholds nearby, between which the slopes of the error rates are measured.
    looser: float
    stricter: float


class Search:
    """Finds the exact threshold for a number of false matches, by narrowing a range of scores in passes.

    Until `found` is set, count all the impostor scores against `bracket`, which is that range, and give the
    counts to `update`.
    """

    def __init__(self, sampled: SampledRanks, expected: float, *, rough: bool, neighbours: bool) -> None:
        """Set the first `bracket` around the sampled score that should give `expected` false matches.

        `rough` allows passes on float32 scores. `neighbours` widens the bracket, so that it also holds the
        nearby thresholds `Found.looser` and `Found.stricter`.
        """
        self.found: Found | None = None
        self._sampled = sampled
        self._rough = rough
        self._passes = 0
        # The edges of the first bracket that held the rank sought, and the count of scores at or above each.
        self._survey: tuple[Floats, Ints] | None = None
        self._accepted: int | None = None  # the number of false matches, once it is known
        self._rejected = -math.inf
        factor = neighbour_factor(expected) if neighbours else 1.05
        noise = 5 * math.sqrt(factor * expected * sampled.step)
        deepest = factor * expected + noise + 30 * sampled.step
        shallowest = expected / factor - noise - 5 * sampled.step
        self._aim(
            low=sampled.at_or_below(deepest),
            high=sampled.above(shallowest),
            inside=deepest - max(shallowest, 0),
        )

    def update(self, counts: BracketCounts, allowed: int, impostors: int) -> None:
        """Take one pass's counts for `bracket`, and either set `found` or set a new `bracket` to count next.

        `allowed` is the most false matches that the target permits, and `impostors` the number of impostor
        pairs. The bracket moves if it missed the threshold, and narrows if its scores were not listed.
        """
        self._passes += 1
        if allowed >= impostors:
            self._accepted = impostors
        # First the highest score that must be rejected is sought, then the lowest one above its ties.
        rank = self._accepted or allowed + 1
        edges = self.bracket.edges
        ranks = counts.ranks
        if rank > ranks[0]:
            # Each miss reaches further, so that a misleading sample is not descended step by step.
            depth = 2**self._passes * max(rank, self._sampled.rank_of(self.bracket.low))
            low = self._sampled.at_or_below(depth + 100 * self._sampled.step, under=self.bracket.low)
            self._aim(low=low, high=float(edges[1]), inside=math.inf)
        elif rank <= ranks[-1]:
            self._aim_above(float(edges[-2]), rank)
        else:
            self._survey = self._survey or (edges, ranks)
            if counts.listed:
                values, repeats = counts.listed
                self._select(values, repeats, above=counts.above, rank=rank)
            else:
                self._narrow(counts, rank)

    def _select(self, values: Floats, counts: Ints, above: int, rank: int) -> None:
        """Set `found` from the bracket's distinct scores, or move the bracket up if the threshold is higher.

        `values` rise and occur `counts` times, and `above` scores lie over the bracket. The threshold is the
        next score above the `rank`-th highest, or that score itself if the number of false matches is already
        known.
        """
        ranks = above + np.cumsum(counts[::-1])[::-1]
        place = int(np.flatnonzero(ranks >= rank)[-1])
        higher = int(ranks[place] - counts[place])
        if self._accepted:
            self._finish(threshold=float(values[place]), accepted=self._accepted)
            return
        self._rejected = float(values[place])
        if place + 1 < len(values):
            self._finish(threshold=float(values[place + 1]), accepted=higher)
        elif not higher:
            self._finish(threshold=just_above(float(values[place])), accepted=0)
        else:
            self._accepted = higher
            self._aim_above(self.bracket.high, higher)

    def _narrow(self, counts: BracketCounts, rank: int) -> None:
        """Shrink `bracket` to the histogram bin that holds the `rank`-th highest score.

        If the counts were of float32 scores, two more bins stay on each side.
        """
        edges = self.bracket.edges
        place = int(np.flatnonzero(counts.ranks >= rank)[-1])
        if self.bracket.exact:
            low = max(edges[place], counts.lowest)
            high = min(edges[place + 1], just_above(counts.highest))
        else:
            # Exact scores differ a little from the rough ones, so the neighbouring bins stay in.
            low = edges[max(place - 2, 0)]
            high = edges[min(place + 3, len(edges) - 1)]
        self._aim(low=float(low), high=float(high), inside=0)

    def _aim_above(self, low: float, rank: int) -> None:
        """Move `bracket` up to start at `low`, to look for the `rank`-th highest score there.

        It ends a little above that score if an earlier histogram shows where that is, and otherwise at +inf.
        """
        high, inside = math.inf, math.inf
        # A rough survey may mislead, so it guides only the first passes.
        if self._survey and self._passes <= ROUGH_PASSES:
            edges, ranks = self._survey
            beyond = edges[(ranks < rank) & (edges > self.bracket.high)]
            if len(beyond) > 1:
                high = float(beyond[1])
                inside = 0
        self._aim(low=low, high=high, inside=inside)

    def _aim(self, low: float, high: float, inside: float) -> None:
        """Set `bracket` to the scores from `low` to `high`, cut into bins for the next pass.

        `inside` is how many scores it should hold. If they are many, an early pass may count float32 scores.
        """
        rough = self._rough and inside > MAX_LISTED / 2 and self._passes < ROUGH_PASSES
        self.bracket = Bracket(_edges(low, high, self._sampled.scores), exact=not rough)

    def _finish(self, threshold: float, accepted: int) -> None:
        """End the search by setting `found` to `threshold`, at which there are `accepted` false matches.

        The looser and the stricter threshold beside it are bin edges of the first bracket that held the rank
        sought.
        """
        assert self._survey
        edges, ranks = (values[np.isfinite(self._survey[0])] for values in self._survey)
        factor = neighbour_factor(accepted)

        def nearest(rank: float) -> float:
            return float(edges[np.argmin(np.abs(ranks - rank))]) if len(edges) else threshold

        looser = nearest(max(accepted, 1) * factor)
        stricter = nearest(accepted / factor)
        self.found = Found(
            threshold=threshold,
            false_matches=accepted,
            rejected=self._rejected,
            looser=min(looser, threshold),
            stricter=max(stricter, threshold),
        )


def _edges(low: float, high: float, sampled: Floats) -> Floats:
    """Return bin edges from `low` to `high`: even steps, sampled scores, and even steps in the floats' order.

    The last kind bounds the number of passes, however the scores are spread.
    """
    known = np.concatenate([sampled[(sampled > low) & (sampled < high)], [low, high]])
    finite = known[np.isfinite(known)]
    if not len(finite):
        return np.array([low, 0.0, high])
    first, last = float(finite.min()), float(finite.max())
    if math.isinf(high):
        last += 2 * (last - first)
    start, stop = (int(end) for end in to_order(np.array([first, last])))
    by_order = from_order(np.array([start + (stop - start) * step // 64 for step in range(65)]))
    edges = np.unique(np.concatenate([known, np.linspace(first, last, BINS + 1), by_order]))
    return edges[(edges >= low) & (edges <= high)]
