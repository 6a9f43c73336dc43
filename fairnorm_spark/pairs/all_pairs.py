"""All-against-all comparisons, as tiles of two blocks. Their pairs never become rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import BATCH, PairChunk, PairSource, Sizes
from fairnorm_spark.pairs.kernels.choice import KernelSetting, setting_for
from fairnorm_spark.pairs.tile import BAND, Tile, TileCache
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, sum_by_code


@dataclass
class AllPairs(PairSource):
    table: Blocks
    groups: int
    cross_group: bool = False
    reject: bool = False  # whether a genuine pair that failed to acquire counts as rejected
    kernel: KernelSetting = "auto"
    computed = True

    def __getstate__(self) -> dict[str, object]:
        # The lists of tiles are quick to make again, and grow with the square of the table.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _tiles(self) -> Ints:
        """List the tiles as four rows: first block, second block, part, and number of parts."""
        blocks = self.table.blocks
        meeting = np.array([0 if self.cross_group else block.group for block in blocks])
        tiles = []
        for _, members in positions_by_code(meeting):
            first, second = np.triu_indices(len(members))
            first, second = members[np.stack([first, second])[:, np.lexsort((second, first // BAND))]]
            tiles.append(np.stack([first, second]))
        first, second = np.hstack(tiles)
        parts = np.where(first == second, np.array([b.genuines // BATCH + 1 for b in blocks])[first], 1)
        first, second, start, parts = np.repeat(
            [first, second, np.cumsum(parts) - parts, parts], parts, axis=1
        )
        return np.stack([first, second, np.arange(len(first)) - start, parts])

    @cached_property
    def _cells(self) -> Ints:
        first, second = np.array([block.group for block in self.table.blocks])[self._tiles[:2]]
        return np.where(first == second, first, self.groups)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Count each tile's impostor pairs, under its first part, and its genuine pairs, under every part."""
        first, second, part, _ = self._tiles
        galleries, usable, genuine = np.array([(*b.ends[:2], b.genuines) for b in self.table.blocks]).T
        if self.table.has_roles:
            probes = usable - galleries
            pairs = galleries[first] * probes[second] + galleries[second] * probes[first]
        else:
            pairs = usable[first] * (usable[second] - (first == second))
        genuines = np.where(first == second, genuine[first], 0)
        return (np.where(first == second, pairs // 2, pairs) - genuines) * (part == 0), genuines

    @cached_property
    def _cache(self) -> TileCache:
        return TileCache(setting_for(self.kernel, self._pairs[0].sum()))

    def chunk(self, number: int) -> PairChunk:
        return Tile(self.table, number, self._tiles[:, number].tolist(), self.reject, self._cache)

    def sizes(self) -> Sizes:
        group, *counts = np.array([(b.group, b.genuines, b.failed_genuines) for b in self.table.blocks]).T
        genuines, failed = (sum_by_code(group, count, self.groups + 1) for count in counts)
        return Sizes(
            sum_by_code(self._cells, self._pairs[0], self.groups + 1), genuines, failed * self.reject
        )

    def chunk_pairs(self) -> Floats:
        return np.stack([self._pairs[0], self._pairs[1] / self._tiles[3]])

    def seconds_per_pair(self) -> float:
        return 1e-9 + self.table.length * 1e-11

    def spread_chunks(self, shares: Floats) -> Floats:
        """Choose every few diagonals of tiles, so that each block is read only a few times.

        Blocks are random draws of their group's subjects, so these tiles stand for the others. The main
        diagonal, which has all the genuine pairs within groups, is always among them.
        """
        first, second, _, _ = self._tiles
        stride = np.maximum(1 / shares, 1).astype(np.int64)
        chosen = (second - first) % stride[self._cells] == 0
        pairs = sum_by_code(self._cells, self._pairs[0] * chosen, self.groups + 1)
        return np.where(
            chosen, np.maximum(self.sizes().impostors / np.maximum(pairs, 1), 1)[self._cells], 0.0
        )

    def grid(self, bins: int) -> Floats:
        longest = max(block.longest for block in self.table.blocks)
        reach = {"cosine": (-1, 1), "dot": (-(longest**2), longest**2), "euclidean": (-2 * longest, 0)}
        return np.linspace(*reach[self.table.similarity], bins + 1)
