"""Statistics of the cohort, each computed once for all the methods that need it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.methods.base import GroupScores, Role
from fairnorm_spark.methods.references import MomentReference
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.chunks import FAILED, PairChunk, PairSource
from fairnorm_spark.pairs.tile import Tile, TileCache
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Floats, positions_by_code, slices
from fairnorm_spark.stats.distribution import Distribution, EvenBins
from fairnorm_spark.stats.moments import ROUNDING_SPREAD, Moments, VectorMoments
from fairnorm_spark.stats.similarity import row_dots
from fairnorm_spark.stats.sums import Additive, ByKey
from fairnorm_spark.storage.arrow_files import Saved, save
from fairnorm_spark.storage.files import Location

POOLED = -1
BINS = 65_536
# With many groups the bins are fewer, so that all their summaries together stay small.
_BINS_OF_ALL_GROUPS = 64 * BINS


def has_closed_form(table: Blocks) -> bool:
    """Return True if the cohort's vectors should be summarized by mean and scatter matrix, and not kept.

    The summary gives the moments of cosine and dot scores with no pair scored, but not of Euclidean ones. A
    scatter matrix also grows with the square of the length, so the answer is False for long vectors too.
    """
    per_group = sum(block.usable for block in table.blocks) / len({block.group for block in table.blocks})
    return table.similarity != "euclidean" and table.length <= min(max(1024, per_group), 2048)


@dataclass(frozen=True)
class GroupVectors:
    """The result of `MomentPass` for one cohort group: summaries of its embeddings and of its pairs' scores.

    `references` points to files with the mean and scatter matrix of its gallery and its probe embeddings.
    `pairs` has the moments of its impostor and genuine scores, if they were asked for.
    """

    references: dict[Role, Saved]  # `MomentReference`s, for the roles whose samples vary
    pairs: GroupScores  # of all its pairs, in closed form


@dataclass(frozen=True)
class VectorSums(Additive):
    """The partial result of `MomentPass` for one group: moments of its embeddings and genuine scores."""

    by_role: ByKey[Role, VectorMoments]  # with no roles, all samples stand under `gallery`
    selves: Moments  # each sample's product with itself
    genuine: Moments


@dataclass(frozen=True)
class MomentPass(Pass[Block, ByKey[int, VectorSums]]):
    """A pass that computes the mean and scatter matrix of each cohort group's embeddings.

    The result is a `GroupVectors` by group code, with the whole cohort's under the key POOLED. `with_pairs`
    adds the moments of each group's impostor and genuine scores. It holds for the cosine and the dot product
    only.
    """

    table: Blocks
    with_pairs: bool
    folder: Location
    steady = by_key = True

    def seconds(self, source: Blocks) -> Floats:
        sizes = np.array(
            [(block.usable, block.genuines if self.with_pairs else 0) for block in source.blocks]
        )
        return np.asarray(sizes @ [source.length**2 * 5e-11, 1e-6] + 2e-3)

    def scan(self, chunk: Block) -> ByKey[int, VectorSums]:
        galleries = self.table.prepared(chunk, "gallery")
        by_role = ByKey[Role, VectorMoments](gallery=VectorMoments.of(galleries))
        if self.table.has_roles:
            by_role["probe"] = VectorMoments.of(self.table.prepared(chunk, "probe"))
        genuine = Moments()
        if self.with_pairs:
            # A block holds whole subjects, so its tile with itself has all their genuine pairs.
            with_itself = [chunk.number, chunk.number, 0, 1]
            tile = Tile(self.table, number=0, place=with_itself, reject=False, cache=TileCache("float32"))
            genuine = sum((Moments.of(pairs.score) for pairs in tile.genuines()), genuine)
        sums = VectorSums(by_role=by_role, selves=Moments.of(row_dots(galleries, galleries)), genuine=genuine)
        return ByKey({chunk.group: sums, POOLED: sums})

    def is_full(self, state: ByKey[int, VectorSums]) -> bool:
        return len(state) > 2 and len(state) * self.table.length**2 > 1 << 23

    def finish(self, key: int, part: VectorSums) -> GroupVectors:
        references = {
            role: save(MomentReference(moments), self.folder)
            for role, moments in part.by_role.items()
            if np.trace(moments.scatter) > moments.count * ROUNDING_SPREAD**2 * (moments.mean @ moments.mean)
        }
        galleries = part.by_role["gallery"]
        all_pairs = galleries.products_with(part.by_role.get("probe", galleries))
        if not self.table.has_roles:
            if references:
                references["probe"] = references["gallery"]
            # Those products pair each sample with itself, and hold every other pair in both orders.
            ordered = all_pairs - part.selves
            all_pairs = Moments(count=ordered.count // 2, mean=ordered.mean, scatter=ordered.scatter / 2)
        pairs = GroupScores()
        if self.with_pairs and key != POOLED:
            pairs = GroupScores(impostor=all_pairs - part.genuine, genuine=part.genuine)
        return GroupVectors(references=references, pairs=pairs)


class DistributionPass(Pass[PairChunk, ByKey[int, GroupScores]]):
    """A pass that bins each group's impostor and genuine scores, and gives a `GroupScores` by group code.

    If there are more than `max_pairs` all-against-all impostor pairs, it takes an evenly spread part.
    """

    steady = by_key = True

    def __init__(self, source: PairSource, max_pairs: float) -> None:
        self._edges = source.grid(min(BINS, _BINS_OF_ALL_GROUPS // source.groups))
        self._has_even_bins = source.computed
        self._impostors = source.sizes().impostors
        shares = np.minimum(max_pairs / source.groups / np.maximum(self._impostors, 1), 1)
        if self._impostors[:-1].sum() <= max_pairs:
            shares = np.ones(len(shares))
        self._chosen = source.spread_chunks(shares) > 0

    def seconds(self, source: PairSource) -> Floats:
        impostors, genuines = source.chunk_pairs()
        return np.where(
            self._chosen, impostors * (4 * source.seconds_per_pair() + 2e-8) + genuines * 1e-6 + 2e-3, 0
        )

    def scan(self, chunk: PairChunk) -> ByKey[int, GroupScores]:
        impostors = ByKey(
            {
                group: GroupScores(impostors=distribution)
                for group, distribution in self._binned(chunk.impostor_scores())
            }
        )
        return impostors + ByKey(
            {
                group: GroupScores(genuines=distribution)
                for group, distribution in self._binned(_genuine_scores(chunk))
            }
        )

    def _binned(self, pieces: Iterator[tuple[int, Floats]]) -> Iterator[tuple[int, Distribution]]:
        """Bin batches of (group code, scores), and give one (group code, `Distribution`) for each group."""
        if not self._has_even_bins:
            distributions = (ByKey({group: Distribution.of(scores, self._edges)}) for group, scores in pieces)
            return iter(sum(distributions, ByKey[int, Distribution]()).items())
        bins: dict[int, EvenBins] = defaultdict(lambda: EvenBins(self._edges))
        for group, scores in pieces:
            for part in slices(len(scores), 1 << 18):
                bins[group].add(scores[part])
        return ((group, counted.distribution()) for group, counted in bins.items())

    def finish(self, key: int, part: GroupScores) -> GroupScores:
        # Where only some impostor pairs were used, their moments stand for all of them.
        used = part.impostors.moments
        pairs = int(self._impostors[key])
        impostor = Moments(count=pairs, mean=used.mean, scatter=used.scatter * (pairs / max(used.count, 1)))
        return GroupScores(
            impostor=impostor, genuine=part.genuines.moments, impostors=part.impostors, genuines=part.genuines
        )


def _genuine_scores(chunk: PairChunk) -> Iterator[tuple[int, Floats]]:
    """Yield batches of (group code, scores) for a chunk's genuine pairs.

    Pairs across groups, and those with a sample that failed to acquire, are left out.
    """
    for pairs in chunk.genuines():
        scored = pairs[pairs.score > FAILED]
        for group, positions in positions_by_code(chunk.cells(scored, across=-1)):
            if group >= 0:
                yield group, scored.score[positions]
