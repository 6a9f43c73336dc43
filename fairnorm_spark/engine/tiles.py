"""All-against-all comparisons, as tiles of two blocks. Their pairs never become rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.tile import Tile
from fairnorm_spark.engine.units import BATCH, Sizes, Source, Unit
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code, sum_by_code


@dataclass
class Tiles(Source):
    packed: Blocks
    groups: int
    cross_group: bool
    reject: bool
    computed = True

    def __getstate__(self) -> dict[str, object]:
        # The lists of tiles are quick to make again, and grow with the square of the table.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _tiles(self) -> Ints:
        """Rows of first block, second block, part and number of parts."""
        blocks = self.packed.blocks
        meeting = np.array([0 if self.cross_group else block.group for block in blocks])
        tiles = []
        for _, members in positions_by_code(meeting):
            first, second = members[np.stack(np.triu_indices(len(members), 1))]
            tiles.append(np.stack([first, second, np.zeros_like(first), np.ones_like(first)]))
        for index, block in enumerate(blocks):
            parts = block.genuines // BATCH + 1
            tiles.append(np.array([[index] * parts, [index] * parts, range(parts), [parts] * parts]))
        return np.hstack(tiles)

    @cached_property
    def _cells(self) -> Ints:
        group = np.array([block.group for block in self.packed.blocks])
        first, second = group[self._tiles[:2]]
        return np.where(first == second, first, self.groups)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """Each tile's impostor and genuine pairs, all under its first part."""
        first, second, part, _ = self._tiles
        blocks = self.packed.blocks
        galleries, usable, genuine = np.array(
            [(block.ends[0], block.usable, block.genuines) for block in blocks]
        ).T
        if self.packed.has_roles:
            probes = usable - galleries
            pairs = galleries[first] * probes[second] + galleries[second] * probes[first]
        else:
            pairs = usable[first] * (usable[second] - (first == second))
        genuines = np.where(first == second, genuine[first], 0)
        return (np.where(first == second, pairs // 2, pairs) - genuines) * (part == 0), genuines * (part == 0)

    @property
    def sizes(self) -> Sizes:
        impostors, genuines = (sum_by_code(self._cells, pairs, self.groups + 1) for pairs in self._pairs)
        group, failed = np.array([(block.group, block.failed_genuines) for block in self.packed.blocks]).T
        return Sizes(impostors, genuines, sum_by_code(group, failed * self.reject, self.groups + 1))

    @property
    def unit_pairs(self) -> Floats:
        first, second, _, parts = self._tiles
        genuine = np.array([block.genuines for block in self.packed.blocks])
        return np.stack([self._pairs[0], np.where(first == second, genuine[first], 0) / parts])

    @property
    def seconds_per_pair(self) -> float:
        return 1e-9 + self.packed.length * 3e-11

    def unit(self, number: int) -> Unit:
        first, second, part, parts = self._tiles[:, number].tolist()
        return Tile(
            self.packed, self.packed.blocks[first], self.packed.blocks[second], part, parts, self.reject
        )

    def sampled_units(self, rates: Floats) -> Floats:
        """Where the rate is low, only every few diagonals of tiles, so that each block is read a few times.

        Blocks are random draws of their group's subjects, so these tiles stand for the others.
        """
        first, second, part, _ = self._tiles
        tiles = np.bincount(self._cells, minlength=self.groups + 1)
        stride = np.maximum(np.minimum(0.1 / rates, np.sqrt(tiles) / 3), 1).astype(np.int64)
        visited = ((second - first) % stride[self._cells] == 0) & (part == 0)
        share = sum_by_code(self._cells, self._pairs[0] * visited, self.groups + 1)
        factor = self.sizes.impostors / np.maximum(share, 1)
        return np.where(visited, np.maximum(factor, 1)[self._cells], 0.0)

    def grid(self, bins: int) -> Floats:
        longest = max(block.longest for block in self.packed.blocks)
        reach = {"cosine": (-1, 1), "dot": (-(longest**2), longest**2), "euclidean": (-2 * longest, 0)}
        return np.linspace(*reach[self.packed.similarity], bins + 1)
