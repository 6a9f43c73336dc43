"""All-against-all comparisons, as tiles of two blocks. Their pairs never become rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairnorm_spark.pairs.blocks import GALLERIES, Blocks
from fairnorm_spark.pairs.chunks import BATCH, PairChunk, PairSource, Sizes
from fairnorm_spark.pairs.kernels.choice import KernelSetting, setting_for
from fairnorm_spark.pairs.tile import BAND, Tile, TileCache
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, sum_by_code


class TilePlaces(NamedTuple):
    """Where each chunk of an all-against-all comparison lies, as arrays with one item per chunk.

    A tile is all the pairs between blocks `first` and `second`. It is split into `parts` chunks, usually one,
    and `part` says which of them this chunk is.
    """

    first: Ints
    second: Ints
    part: Ints
    parts: Ints


@dataclass
class AllPairs(PairSource):
    """Every pair of a table's samples within each group or, with `cross_group`, across groups too.

    The pairs are never listed. Each chunk is a `Tile`, which scores two blocks of embeddings against each
    other on demand. If the samples have roles, only gallery samples and probes are paired.
    """

    table: Blocks
    groups: int
    cross_group: bool = False
    reject: bool = False  # whether a genuine pair that failed to acquire counts as rejected
    kernel: KernelSetting = "auto"
    computed = True

    def __getstate__(self) -> dict[str, object]:
        """Pickle only the dataclass's fields, without the caches, which grow with the square of the table."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _tiles(self) -> TilePlaces:
        """List every chunk's two blocks and part, in an order in which successive chunks share blocks."""
        blocks = self.table.blocks
        # Blocks with the same code are compared with each other.
        codes = np.array([0 if self.cross_group else block.group for block in blocks])
        first_blocks, second_blocks = [], []
        for _, members in positions_by_code(codes):
            rows, columns = np.triu_indices(len(members))
            by_band = np.lexsort((columns, rows // BAND))
            first_blocks.append(members[rows[by_band]])
            second_blocks.append(members[columns[by_band]])
        first, second = np.concatenate(first_blocks), np.concatenate(second_blocks)

        # The tile of a block with itself has the block's genuine pairs, and gets a part for each batch.
        parts_by_block = np.array([block.genuines // BATCH + 1 for block in blocks])
        parts = np.where(first == second, parts_by_block[first], 1)
        first_chunk = np.repeat(np.cumsum(parts) - parts, parts)
        return TilePlaces(
            first=np.repeat(first, parts),
            second=np.repeat(second, parts),
            part=np.arange(len(first_chunk)) - first_chunk,
            parts=np.repeat(parts, parts),
        )

    @cached_property
    def _cells(self) -> Ints:
        """Return each chunk's group code, or the number of groups if its blocks are of different groups."""
        group = np.array([block.group for block in self.table.blocks])
        first, second = group[self._tiles.first], group[self._tiles.second]
        return np.where(first == second, first, self.groups)

    @cached_property
    def _genuines(self) -> Ints:
        """Count the genuine pairs within groups in each chunk's whole tile, over all the tile's parts."""
        by_block = np.array([block.genuines for block in self.table.blocks])
        return np.where(self._tiles.first == self._tiles.second, by_block[self._tiles.first], 0)

    @cached_property
    def _impostors(self) -> Ints:
        """Count the impostor pairs in each chunk. If a tile is split into parts, part 0 has them all."""
        first, second = self._tiles.first, self._tiles.second
        one_block = first == second
        usable = np.array([block.usable for block in self.table.blocks])
        if self.table.has_roles:
            galleries = np.array([block.segment_size(GALLERIES) for block in self.table.blocks])
            probes = usable - galleries
            pairs = galleries[first] * probes[second] + galleries[second] * probes[first]
        else:
            pairs = usable[first] * np.where(one_block, usable[second] - 1, usable[second])
        pairs = np.where(one_block, pairs // 2, pairs)  # these were counted in both orders
        return np.where(self._tiles.part == 0, pairs - self._genuines, 0)

    @cached_property
    def _cache(self) -> TileCache:
        return TileCache(setting_for(self.kernel, self._impostors.sum()))

    def chunk(self, number: int) -> PairChunk:
        place = [int(values[number]) for values in self._tiles]
        return Tile(self.table, number, place=place, reject=self.reject, cache=self._cache)

    def sizes(self) -> Sizes:
        blocks = self.table.blocks
        cells = self.groups + 1
        group = np.array([block.group for block in blocks])
        genuines = np.array([block.genuines for block in blocks])
        failed_genuines = np.array([block.failed_genuines if self.reject else 0 for block in blocks])
        return Sizes(
            impostors=sum_by_code(self._cells, self._impostors, cells),
            genuines=sum_by_code(group, genuines, cells),
            failed_genuines=sum_by_code(group, failed_genuines, cells),
        )

    def chunk_pairs(self) -> Floats:
        return np.stack([self._impostors, self._genuines / self._tiles.parts])

    def seconds_per_pair(self) -> float:
        return 1e-9 + self.table.length * 1e-11

    def spread_chunks(self, shares: Floats) -> Floats:
        """Choose the chunks to sample pairs from, and return each chunk's weight, or 0 if it is not chosen.

        `shares` is the part of the impostor pairs to cover, for each group and then across groups. A weight
        is how many pairs one pair of the chunk stands for.

        Evenly spaced diagonals of the grid of tiles are chosen, which read each block only a few times.
        Blocks are random draws of their group's subjects, so these tiles stand for the others. The main
        diagonal, which has all the genuine pairs within groups, is always among them.
        """
        stride = np.maximum(1 / shares, 1).astype(np.int64)
        diagonal = self._tiles.second - self._tiles.first
        chosen = diagonal % stride[self._cells] == 0
        chosen_pairs = sum_by_code(self._cells[chosen], self._impostors[chosen], self.groups + 1)
        weights = np.maximum(self.sizes().impostors / np.maximum(chosen_pairs, 1), 1)
        return np.where(chosen, weights[self._cells], 0.0)

    def grid(self, bins: int) -> Floats:
        longest = max(block.longest for block in self.table.blocks)
        ranges = {"cosine": (-1, 1), "dot": (-(longest**2), longest**2), "euclidean": (-2 * longest, 0)}
        lowest, highest = ranges[self.table.similarity]
        return np.linspace(lowest, highest, bins + 1)
