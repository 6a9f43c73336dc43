"""Statistics of the cohort, each computed once for all the methods that need it."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.cluster import Cluster, save
from fairnorm_spark.engine.tile import Tile
from fairnorm_spark.engine.units import FAILED, Source, Unit
from fairnorm_spark.methods.base import GroupScores, Role
from fairnorm_spark.methods.references import MomentReference
from fairnorm_spark.stats.arrays import Floats, positions_by_code, slices
from fairnorm_spark.stats.distribution import Distribution, EvenBins
from fairnorm_spark.stats.moments import ROUNDING_SPREAD, Moments, VectorMoments
from fairnorm_spark.stats.similarity import row_dots
from fairnorm_spark.storage.files import Location

POOLED = -1
BINS = 65_536
# With many groups the bins are fewer, so that all their summaries together stay small.
_BINS_OF_ALL_GROUPS = 64 * BINS


@dataclass(frozen=True)
class GroupVectors:
    """What the vector moments of one group's cohort give."""

    references: dict[Role, Location]  # saved `MomentReference`s, for the roles whose samples vary
    pairs: GroupScores  # of all its pairs, in closed form


@dataclass(frozen=True)
class _VectorPart:
    galleries: VectorMoments
    probes: VectorMoments | None  # None with no roles
    selves: Moments  # each sample's product with itself
    genuine: Moments

    def __add__(self, other: _VectorPart) -> _VectorPart:
        probes = self.probes + other.probes if self.probes and other.probes else None
        return _VectorPart(
            self.galleries + other.galleries, probes, self.selves + other.selves, self.genuine + other.genuine
        )

    def pairs(self) -> GroupScores:
        if self.probes:
            every = self.galleries.products_with(self.probes)
        else:
            ordered = self.galleries.products_with(self.galleries) - self.selves
            every = Moments(ordered.count // 2, ordered.mean, ordered.scatter / 2)
        return GroupScores(every - self.genuine, self.genuine)


def _varies(moments: VectorMoments) -> bool:
    return bool(
        np.trace(moments.scatter) > moments.count * ROUNDING_SPREAD**2 * (moments.mean @ moments.mean)
    )


def vector_statistics(cluster: Cluster, packed: Blocks, *, with_pairs: bool) -> dict[int, GroupVectors]:
    """By group, and for all under POOLED, from one groupBy. For the cosine and the dot product only."""
    folder = cluster.folder("moments")

    def summarize(places: list[int]) -> Iterator[tuple[int, _VectorPart]]:
        pooled = None
        for group, positions in positions_by_code(np.array([packed.blocks[place].group for place in places])):
            part = reduce(operator.add, (_block_part(packed, places[n], with_pairs) for n in positions))
            pooled = pooled + part if pooled else part
            yield group, part
        assert pooled
        yield POOLED, pooled

    def merge(group: int, parts: Iterator[_VectorPart]) -> GroupVectors:
        whole, references = reduce(operator.add, parts), dict[Role, Location]()
        if _varies(whole.galleries):
            references["gallery"] = save(MomentReference(whole.galleries), folder / f"{group}-gallery")
            if not whole.probes:
                references["probe"] = references["gallery"]
        if whole.probes and _varies(whole.probes):
            references["probe"] = save(MomentReference(whole.probes), folder / f"{group}-probe")
        return GroupVectors(references, whole.pairs() if with_pairs and group != POOLED else GroupScores())

    seconds = [b.usable * packed.length**2 * 5e-11 + b.genuines * with_pairs * 1e-6 for b in packed.blocks]
    return cluster.aggregate(summarize, cluster.plan(seconds, steady=True), merge)


def _block_part(packed: Blocks, place: int, with_pairs: bool) -> _VectorPart:
    block = packed.blocks[place]
    galleries = packed.prepared(block, "gallery")
    probes = VectorMoments.of(packed.prepared(block, "probe")) if packed.has_roles else None
    batches = Tile(packed, block, block, 0, 1, reject=False).genuines() if with_pairs else ()
    genuine = sum((Moments.of(pairs.score) for pairs in batches), Moments())
    return _VectorPart(
        VectorMoments.of(galleries), probes, Moments.of(row_dots(galleries, galleries)), genuine
    )


def pair_statistics(cluster: Cluster, source: Source) -> dict[int, GroupScores]:
    """The general pass: the distributions of each group's impostor and genuine scores."""
    edges = source.grid(min(BINS, _BINS_OF_ALL_GROUPS // source.groups))

    def summarize(task: list[int]) -> Iterator[tuple[int, list[Distribution]]]:
        found: dict[int, list[Distribution]] = defaultdict(lambda: [Distribution(), Distribution()])
        for number in task:
            unit = source.unit(number)
            for kind, pieces in enumerate((unit.impostor_scores(), _genuine_scores(unit))):
                for group, distribution in _binned(pieces, edges, even=source.computed):
                    found[group][kind] += distribution
        yield from found.items()

    def merge(group: int, parts: Iterator[list[Distribution]]) -> GroupScores:
        impostors, genuines = reduce(lambda left, right: [left[0] + right[0], left[1] + right[1]], parts)
        return GroupScores(impostors.moments, genuines.moments, impostors, genuines)

    impostors, genuines = source.unit_pairs
    seconds = impostors * (2 * source.seconds_per_pair + 2e-8) + genuines * 1e-6
    return cluster.aggregate(summarize, cluster.plan(seconds.tolist(), steady=True), merge)


def _genuine_scores(unit: Unit) -> Iterator[tuple[int, Floats]]:
    for pairs in unit.genuines():
        scored = pairs[pairs.score > FAILED]
        for group, positions in positions_by_code(unit.cells(scored, -1)):
            if group >= 0:
                yield group, scored.score[positions]


def _binned(
    pieces: Iterator[tuple[int, Floats]], edges: Floats, even: bool
) -> Iterator[tuple[int, Distribution]]:
    if not even:
        yield from ((group, Distribution.of(scores, edges)) for group, scores in pieces)
        return
    bins: dict[int, EvenBins] = defaultdict(lambda: EvenBins(edges))
    for group, scores in pieces:
        for part in slices(len(scores), 1 << 18):
            bins[group].add(scores[part])
    yield from ((group, counted.distribution()) for group, counted in bins.items())
