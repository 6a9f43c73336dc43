"""One tile of an all-against-all comparison: two blocks, multiplied in pieces and reduced on the spot."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.chunks import BATCH, FAILED, Ceilings, PairChunk, Pairs, PairsByPerson
from fairnorm_spark.pairs.kernels.base import Kernel, LowProducts, Operand
from fairnorm_spark.pairs.kernels.choice import KernelSetting, choose_kernel
from fairnorm_spark.pairs.rectangles import Rectangle
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, in_batches, slices
from fairnorm_spark.stats.similarity import exact_scores, score_matrix

# Tiles are visited in bands of this many blocks, whose operands a task keeps.
BAND = 8
Part = TypeVar("Part")


@dataclass
class TileCache:
    """What one task keeps from tile to tile."""

    setting: KernelSetting
    kernels: dict[tuple[int, ...], tuple[Kernel, str]] = field(default_factory=dict)  # by a tile's groups
    operands: dict[object, tuple[Operand, Ints]] = field(default_factory=dict)  # the latest used is last
    loaded: dict[object, Any] = field(default_factory=dict)  # what was read of the latest blocks

    def read(self, block: Block, part: Callable[[Block], Part]) -> Part:
        """Return a block's rows, sides or vectors, which the next tiles of the band need again."""
        return _kept(self.loaded, (block.number, part), 3 * (BAND + 2), lambda: part(block))


def _kept(cache: dict[object, Any], key: object, most: int, make: Callable[[], Part]) -> Part:
    """Look a value up, or make it, in a cache of the `most` that were used last."""
    value: Part = cache.pop(key) if key in cache else make()
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]
    return value


class Tile(PairChunk):
    """The samples are the first block's rows and then, if it is another, the second's.

    A tile with many genuine pairs is shared among `parts` chunks, of which the first has the impostors.
    """

    def __init__(self, table: Blocks, number: int, place: list[int], reject: bool, cache: TileCache) -> None:
        first, second, self._part, self._parts = place
        self.number, self._table, self._cache = number, table, cache
        self._blocks = [table.blocks[index] for index in dict.fromkeys((first, second))]
        self._rows = [cache.read(block, Block.rows) for block in self._blocks]
        self._split = self._blocks[0].size
        self.sides = Sides.join([cache.read(block, Block.sides) for block in self._blocks])
        self.subject = np.concatenate([rows.subject for rows in self._rows])
        self._room = table.product_error(self._blocks[0].radius, self._blocks[-1].radius)
        self.score_error = 0.0 if table.similarity == "euclidean" else self._room
        self._usable = list(self._rectangles(failed=False))
        self._failed = list(self._rectangles(failed=True)) if reject else []
        self._of_impostors = [] if self._part else self._usable

    def _rectangles(self, failed: bool) -> Iterator[Rectangle]:
        """Yield the segments that meet: those of usable samples, or those with a `failed` one."""
        # A block's odd segments hold probes, and segments 2 and 3 hold failures.
        one_block = len(self._blocks) == 1
        for left, right in itertools.product(range(4), repeat=2):
            meet = not self._table.has_roles or left % 2 != right % 2
            if not meet or (one_block and left > right) or (max(left, right) >= 2) != failed:
                continue
            rows, columns = self._blocks[0].segment(left), self._blocks[-1].segment(right)
            if not one_block:
                columns = slice(columns.start + self._split, columns.stop + self._split)
            if rows.stop > rows.start and columns.stop > columns.start:
                galleries, probes = (columns, rows) if left % 2 else (rows, columns)
                yield Rectangle(galleries, probes, self.subject)

    @cached_property
    def _vectors(self) -> list[Floats]:
        return [self._cache.read(block, Block.vectors) for block in self._blocks]

    @cached_property
    def _id_rank(self) -> Ints:
        return np.argsort(pc.sort_indices(self.ids()[0]).to_numpy())

    def ids(self) -> tuple[pa.Array, pa.Array]:
        samples, subjects = zip(*((rows.sample_id, rows.subject_id) for rows in self._rows), strict=True)
        return pa.concat_arrays(samples), pa.concat_arrays(subjects)

    def _oriented(self, rows: Ints, columns: Ints, scores: Floats) -> Pairs:
        """Make pairs in which, with no roles, the sample whose id sorts first is the gallery."""
        if self._table.has_roles or not len(rows):
            return Pairs(rows, columns, scores)
        swap = self._id_rank[rows] > self._id_rank[columns]
        return Pairs(np.where(swap, columns, rows), np.where(swap, rows, columns), scores)

    def exact(self, pairs: Pairs) -> Floats:
        return self._exact(pairs.gallery, pairs.probe) if self.score_error else pairs.score

    def _exact(self, rows: Ints, columns: Ints) -> Floats:
        # A score is symmetric to the last bit, so the first block's sample can always come first.
        first, second = np.minimum(rows, columns), np.maximum(rows, columns)
        second -= self._split * (len(self._blocks) - 1)
        similarity, squares = self._table.similarity, (self._rows[0].squares, self._rows[-1].squares)
        return exact_scores(similarity, self._vectors[0], first, self._vectors[-1], second, squares)

    def _operand(self, span: slice, floors: Floats, as_columns: bool) -> tuple[Operand, Ints]:
        """Return some samples of one block as a kernel takes them, and their order there."""
        side, table = int(span.start >= self._split), self._table
        start = span.start - side * self._split
        key = self._blocks[side].number, start, as_columns, floors[span].tobytes()

        def make() -> tuple[Operand, Ints]:
            order = np.argsort(floors[span])
            rows = order + start
            vectors, squares = self._vectors[side][rows], self._rows[side].squares[rows]
            vectors = table.float32_vectors(vectors, squares, as_columns=as_columns)
            return Operand(vectors, table.as_products(floors[span][order])), order

        return _kept(self._cache.operands, key, (BAND + 2) * (1 + table.has_roles), make)

    def impostors(
        self, gallery_floor: Floats, probe_floor: Floats, low: Ceilings | None = None
    ) -> Iterator[Pairs]:
        if not self._table.has_roles:
            gallery_floor = probe_floor = np.minimum(gallery_floor, probe_floor)
            low = low and Ceilings(either := np.maximum(low.gallery, low.probe), either, low.receive)
        # Small tiles share one choice of kernel, since a timing would take as long as one of them.
        is_large = self._blocks[0].usable * self._blocks[-1].usable > 1 << 22
        kernels, groups = self._cache.kernels, tuple(block.group for block in self._blocks if is_large)
        for rectangle in self._of_impostors:
            rows, row_order = self._operand(rectangle.rows, gallery_floor, as_columns=False)
            columns, column_order = self._operand(rectangle.columns, probe_floor, as_columns=True)
            if groups not in kernels:
                kernels[groups] = choose_kernel(self._cache.setting, rows, columns)
            kernel, self.kernel = kernels[groups]
            samples = row_order + rectangle.rows.start, column_order + rectangle.columns.start
            ceilings = low and (low.gallery[samples[0]], low.probe[samples[1]])
            lowest = (
                LowProducts(self._table.as_products(ceilings[0]), self._table.as_products(ceilings[1]))
                if ceilings
                else None
            )
            screened = kernel.screen(rows, columns, self._room, lowest)
            for pairs in map(Pairs.join, in_batches(screened, BATCH, len)):
                yield self._placed(rectangle, samples, pairs)
            if low and lowest:
                for row, column in map(np.hstack, in_batches(lowest.found, BATCH, np.size)):
                    low.receive(self._placed(rectangle, samples, Pairs(row, column, np.zeros(len(row)))))

    def _placed(self, rectangle: Rectangle, samples: tuple[Ints, Ints], found: Pairs) -> Pairs:
        """Turn a kernel's rows, columns and products into the tile's impostor pairs, with scores."""
        row, column = samples[0][found.gallery], samples[1][found.probe]
        pairs = Pairs(row, column, found.score)[rectangle.is_impostor(row, column)]
        # A square root magnifies the error of a short distance, so distances are scored again.
        shifted = pairs.score + np.float32(self._table.product_shift)
        scores = shifted if self.score_error else self._exact(pairs.gallery, pairs.probe)
        return self._oriented(pairs.gallery, pairs.probe, scores)

    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        if self.sides.only_group is None or not self._of_impostors:
            return
        vectors = np.zeros((len(self.subject), self._table.length))
        for start, block in zip((0, self._split), self._blocks, strict=False):
            vectors[start : start + block.usable] = self._table.prepared(block)
        for rectangle in self._of_impostors:
            for part in slices(rectangle.rows.stop - rectangle.rows.start, 512):
                rows, columns = np.r_[rectangle.rows][part], rectangle.columns
                columns = slice(int(rows[0]), columns.stop) if rectangle.triangular else columns
                scores = score_matrix(self._table.similarity, vectors[rows], vectors[columns])
                if len(self._blocks) == 1:
                    scores = scores[rectangle.is_impostor(rows[:, None], np.r_[columns])]
                yield self.sides.only_group, scores.ravel()

    def genuines(self) -> Iterator[Pairs]:
        for failed, rectangles in enumerate((self._usable, self._failed)):
            for rectangle in rectangles:
                batches = slices(rectangle.count(genuine=True), BATCH // 2)
                for batch in itertools.islice(batches, self._part, None, self._parts):
                    rows, columns = rectangle.pick(True, np.r_[batch])
                    scores = np.full(len(rows), FAILED) if failed else self._exact(rows, columns)
                    yield self._oriented(rows, columns, scores)

    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        cell = -1 if self.sides.only_group is None else self.sides.only_group
        drawn: tuple[list[Pairs], list[Pairs]] = [], []
        for rectangle, genuine in itertools.product(self._of_impostors, (False, True)):
            total, rate = rectangle.count(genuine), rates[int(genuine), cell]
            if rate >= 1:
                numbers = np.arange(total)
            else:
                numbers = np.sort(rng.choice(total, rng.binomial(total, rate), replace=False, shuffle=False))
            rows, columns = rectangle.pick(genuine, numbers)
            drawn[genuine].append(self._oriented(rows, columns, self._exact(rows, columns)))
        return Pairs.join(drawn[0]), Pairs.join(drawn[1])

    def count_impostors(self, among: Bools | None = None) -> int:
        if among is None:
            return sum(rectangle.count(genuine=False) for rectangle in self._of_impostors)
        return sum(rectangle.count_impostors(among) for rectangle in self._of_impostors)

    def impostors_by_groups(self, groups: int) -> tuple[Ints, Ints]:
        first, second = self._blocks[0].group, self._blocks[-1].group
        forward = total = self.count_impostors()
        if first != second:
            forward = sum(map(self._galleries_in_first_block, self._of_impostors))
        codes = [first * groups + second, second * groups + first]
        return np.array(codes), np.array([forward, total - forward])

    def _galleries_in_first_block(self, rectangle: Rectangle) -> int:
        if self._table.has_roles:
            return rectangle.count(genuine=False) if rectangle.rows.start < self._split else 0
        rank = self._id_rank
        count = int(np.searchsorted(np.sort(rank[rectangle.rows]), rank[rectangle.columns]).sum())
        for batch in slices(rectangle.count(genuine=True), BATCH):
            rows, columns = rectangle.pick(True, np.r_[batch])
            count -= int((rank[rows] < rank[columns]).sum())
        return count

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        """Return g and p of each person, such that people i and j have gᵢpⱼ + gⱼpᵢ pairs."""
        people, counts = self.people, []
        for segment in (0, 1):
            spans = [block.segment(segment) for block in self._blocks]
            samples = np.concatenate([np.r_[span] + index * self._split for index, span in enumerate(spans)])
            counts.append(np.bincount(people.of_sample[samples], minlength=len(people.subject)).astype(float))
        return counts[0], counts[1] if self._table.has_roles else counts[0] / 2

    def partners(self, codes: Ints) -> tuple[Ints, Ints, Ints]:
        counts = np.zeros((len(codes), codes.max() + 1), np.int64)
        for rectangle in self._of_impostors if self.sides.only_group is not None else ():
            counts[rectangle.rows] += rectangle.partners(codes)
            if not rectangle.triangular:
                counts[rectangle.columns] += Rectangle(
                    rectangle.columns, rectangle.rows, self.subject
                ).partners(codes)
        samples, others = np.nonzero(counts)
        return samples, others, counts[samples, others]

    def impostors_between(self, keys: Ints) -> Ints:
        (g, p), (first, second) = self._shares, np.divmod(keys, len(self.people.subject))
        return np.asarray(g[first] * p[second] + g[second] * p[first], np.int64)

    def impostors_by_person(self, groups: int) -> PairsByPerson:
        (g, p), people = self._shares, self.people
        degree, squares = np.zeros(len(g)), np.zeros(groups + 1)
        if self._of_impostors:
            left = np.unique(people.of_sample[: self._split])
            right = np.unique(people.of_sample[self._split :]) if len(self._blocks) == 2 else left
            degree[left] = g[left] * p[right].sum() + p[left] * g[right].sum()
            degree[right] = g[right] * p[left].sum() + p[right] * g[left].sum()
            _, in_left, in_right = np.intersect1d(
                people.subject[left], people.subject[right], return_indices=True
            )
            i, j = left[in_left], right[in_right]
            genuine = g[i] * p[j] + g[j] * p[i]
            degree[np.concatenate([i, j])] -= np.tile(genuine, 2)
            terms = np.array([g * g, g * p, g * p, p * p])
            total = terms[:, left].sum(axis=1) @ terms[::-1, right].sum(axis=1) - genuine @ genuine
            cell = groups if self.sides.only_group is None else self.sides.only_group
            squares[cell] = total / 2 if right is left else total
        pairs, none = degree.astype(np.int64), np.zeros(len(g), np.int64)
        within, across = (none, pairs) if self.sides.only_group is None else (pairs, none)
        return PairsByPerson(within, across, squares)
