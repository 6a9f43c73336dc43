"""One tile of an all-against-all comparison: the pairs of two blocks, which are never held all at once."""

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
from fairnorm_spark.pairs.blocks import FAILED_GALLERIES, FAILED_PROBES, GALLERIES, PROBES, Block, Blocks
from fairnorm_spark.pairs.chunks import BATCH, FAILED, Ceilings, PairChunk, Pairs, PairsByPerson
from fairnorm_spark.pairs.kernels.base import Survivors
from fairnorm_spark.pairs.kernels.choice import MIN_TIMED_PAIRS, KernelChoice, KernelSetting
from fairnorm_spark.pairs.rectangles import Rectangle
from fairnorm_spark.pairs.screening import Screen, ScreenSide, Vectors
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, slices
from fairnorm_spark.stats.similarity import score_matrix

# Tiles are visited in bands: this many first blocks, which a task keeps, against each second block in turn.
BAND = 8
_CACHED_BLOCKS = BAND + 2
Value = TypeVar("Value")


@dataclass
class TileCache:
    """One task's cache of loaded blocks, their float32 vectors and its choices of kernel.

    Successive tiles (pairs of blocks) mostly need the same blocks, which are then read and converted once.
    """

    setting: KernelSetting
    _kernel_choices: dict[tuple[int, ...], KernelChoice] = field(default_factory=dict)
    _screen_sides: dict[object, Any] = field(default_factory=dict)
    _loaded: dict[object, Any] = field(default_factory=dict)

    def read(self, block: Block, reader: Callable[[Block], Value]) -> Value:
        """Return `reader(block)`, cached. The reader is `Block.rows`, `Block.sides` or `Block.vectors`."""
        key = block.number, reader
        return _cached(self._loaded, key, lambda: reader(block), capacity=3 * _CACHED_BLOCKS)

    def screen_side(self, key: object, make: Callable[[], ScreenSide], *, has_roles: bool) -> ScreenSide:
        """Return the `ScreenSide` (float32 vectors) that is cached under `key`, or call `make` and cache it.

        `has_roles` doubles the cache's capacity, since a block then has a gallery side and a probe side.
        """
        sides_per_block = 2 if has_roles else 1
        return _cached(self._screen_sides, key, make, capacity=sides_per_block * _CACHED_BLOCKS)

    def kernel_choice(self, first: Block, second: Block) -> KernelChoice:
        """Return the cached `KernelChoice` for comparing two blocks, and create it on first use.

        Large tiles of the same groups share one choice, and all small tiles share another.
        """
        # All small tiles share one too, since a timing would take as long as one of them.
        key: tuple[int, ...] = ()
        if first.usable * second.usable > MIN_TIMED_PAIRS:
            key = (first.group,) if first is second else (first.group, second.group)
        return self._kernel_choices.setdefault(key, KernelChoice(self.setting))


def _cached(cache: dict[object, Any], key: object, make: Callable[[], Value], *, capacity: int) -> Value:
    """Return `cache[key]`, made by `make()` if absent. Beyond `capacity`, drop the least recently used."""
    value: Value = cache.pop(key) if key in cache else make()
    cache[key] = value
    if len(cache) > capacity:
        del cache[next(iter(cache))]
    return value


class Tile(PairChunk):
    """All pairs between two blocks, or within one.

    The tile's samples are the first block's rows, followed by the second's if that is another block.

    `place` is `[first block, second block, part, parts]`. A tile with many genuine pairs is shared among
    several chunks, its parts. Each has a share of the genuine pairs, and part 0 also has the impostor pairs.
    With `reject`, the genuine pairs include those in which a sample failed to acquire.
    """

    def __init__(self, table: Blocks, number: int, place: list[int], reject: bool, cache: TileCache) -> None:
        first, second, self._part, self._parts = place
        self.number = number
        self._table = table
        self._cache = cache
        self._one_block = first == second
        self._blocks = [table.blocks[first]]
        if not self._one_block:
            self._blocks.append(table.blocks[second])
        self._first_size = self._blocks[0].size
        self._second_start = 0 if self._one_block else self._first_size  # among the tile's samples

        self._rows = [cache.read(block, Block.rows) for block in self._blocks]
        self.sides = Sides.join([cache.read(block, Block.sides) for block in self._blocks])
        self.subject = np.concatenate([rows.subject for rows in self._rows])
        if table.similarity != "euclidean":  # distances are always scored exactly
            self.score_error = table.product_error(self._blocks[0].radius, self._blocks[-1].radius)

        self._usable_rectangles = list(self._rectangles(failed=False))
        self._failed_rectangles = list(self._rectangles(failed=True)) if reject else []
        self._impostor_rectangles = self._usable_rectangles if self._part == 0 else []

    def _rectangles(self, failed: bool) -> Iterator[Rectangle]:
        """Yield a `Rectangle` of pairs for each two segments of the blocks that are compared with each other.

        A segment is a block's gallery samples or its probes, either usable or failed to acquire. With
        `failed`, yield the rectangles in which a side failed to acquire, and otherwise those in which none
        did.
        """
        probe_segments = PROBES, FAILED_PROBES
        for first, second in itertools.product(
            (GALLERIES, PROBES, FAILED_GALLERIES, FAILED_PROBES), repeat=2
        ):
            same_role = (first in probe_segments) == (second in probe_segments)
            has_failure = max(first, second) >= FAILED_GALLERIES
            is_repeat = self._one_block and first > second
            if (self._table.has_roles and same_role) or is_repeat or has_failure != failed:
                continue
            if not self._blocks[0].segment_size(first) or not self._blocks[-1].segment_size(second):
                continue
            in_first = self._blocks[0].segment(first)
            in_second = self._blocks[-1].segment(second)
            in_second = slice(in_second.start + self._second_start, in_second.stop + self._second_start)
            # The gallery samples are the rows.
            if first in probe_segments:
                yield Rectangle(rows=in_second, columns=in_first, subject=self.subject)
            else:
                yield Rectangle(rows=in_first, columns=in_second, subject=self.subject)

    @cached_property
    def _vectors(self) -> list[Vectors]:
        return [
            Vectors(self._table, self._cache.read(block, Block.vectors), rows.squares, block.radius)
            for block, rows in zip(self._blocks, self._rows, strict=True)
        ]

    @cached_property
    def _id_rank(self) -> Ints:
        """Return each sample's position when the tile's sample ids are sorted."""
        sample_ids, _ = self.ids()
        return np.argsort(pc.sort_indices(sample_ids).to_numpy())

    def ids(self) -> tuple[pa.Array, pa.Array]:
        sample_ids = pa.concat_arrays([rows.sample_id for rows in self._rows])
        subject_ids = pa.concat_arrays([rows.subject_id for rows in self._rows])
        return sample_ids, subject_ids

    def _oriented(self, rows: Ints, columns: Ints, scores: Floats) -> Pairs:
        """Return `Pairs` of samples `rows[i]` and `columns[i]`, deciding which is the gallery sample.

        With roles, that is the row. With no roles, it is the sample whose id sorts first.
        """
        if self._table.has_roles or not len(rows):
            return Pairs(gallery=rows, probe=columns, score=scores)
        swap = self._id_rank[rows] > self._id_rank[columns]
        return Pairs(gallery=np.where(swap, columns, rows), probe=np.where(swap, rows, columns), score=scores)

    def exact(self, pairs: Pairs) -> Floats:
        return self._exact(pairs.gallery, pairs.probe) if self.score_error else pairs.score

    def _exact(self, rows: Ints, columns: Ints) -> Floats:
        # A score is symmetric to the last bit, so the first block's sample can always come first.
        in_first = np.minimum(rows, columns)
        in_second = np.maximum(rows, columns)
        in_second -= self._second_start
        return self._vectors[0].exact_scores(in_first, self._vectors[-1], in_second)

    def impostors(
        self, gallery_floor: Floats, probe_floor: Floats, low: Ceilings | None = None
    ) -> Iterator[Pairs]:
        ceilings = None if low is None else (low.gallery, low.probe)
        if not self._table.has_roles:  # a row or a column may then turn out to be either side of its pair
            gallery_floor = probe_floor = np.minimum(gallery_floor, probe_floor)
            if low is not None:
                higher = np.maximum(low.gallery, low.probe)
                ceilings = higher, higher
        choice = self._cache.kernel_choice(self._blocks[0], self._blocks[-1])
        for rectangle in self._impostor_rectangles:
            rows = self._screen_side(rectangle.rows, gallery_floor, Vectors.as_rows)
            columns = self._screen_side(rectangle.columns, probe_floor, Vectors.as_columns)
            screen = Screen(rows, columns, ceilings)
            for survivors in screen.survivors(choice):
                yield self._impostors_among(survivors, rectangle, screen)
            self.kernel = choice.description
            if low is not None:
                for survivors in screen.low_survivors():
                    low.receive(self._impostors_among(survivors, rectangle, screen))

    def _screen_side(
        self, span: slice, floors: Floats, convert: Callable[[Vectors, Floats], ScreenSide]
    ) -> ScreenSide:
        """Return the samples in `span` as float32 vectors with cut-offs, for screening. The result is cached.

        The span lies in one block. `floors` has the lowest score of interest for each of the tile's samples,
        and `convert` is `Vectors.as_rows` or `Vectors.as_columns`.
        """
        index, offset = (0, 0) if span.start < self._first_size else (1, self._second_start)
        in_block = slice(span.start - offset, span.stop - offset)
        side = self._cache.screen_side(
            key=(self._blocks[index].number, in_block.start, convert, floors[span].tobytes()),
            make=lambda: convert(self._vectors[index][in_block], floors[span]),
            has_roles=self._table.has_roles,
        )
        return side.numbered_from(span.start)

    def _impostors_among(self, survivors: Survivors, rectangle: Rectangle, screen: Screen) -> Pairs:
        """Return the impostor pairs among those that passed a screen, scored to within `score_error`."""
        pairs = survivors.where(rectangle.is_impostor(survivors.row, survivors.column))
        scores = screen.estimates(pairs) if self.score_error else self._exact(pairs.row, pairs.column)
        return self._oriented(pairs.row, pairs.column, scores)

    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        if self.sides.only_group is None or not self._impostor_rectangles:
            return
        vectors = np.zeros((len(self.subject), self._table.length))
        for start, block in zip((0, self._second_start), self._blocks, strict=False):
            vectors[start : start + block.usable] = self._table.prepared(block)
        for rectangle in self._impostor_rectangles:
            for part in slices(rectangle.rows.stop - rectangle.rows.start, 512):
                rows = np.r_[rectangle.rows][part]
                columns = rectangle.columns
                if rectangle.triangular:
                    columns = slice(int(rows[0]), columns.stop)
                scores = score_matrix(self._table.similarity, vectors[rows], vectors[columns])
                if self._one_block:  # two blocks of one group share no subject
                    scores = scores[rectangle.is_impostor(rows[:, None], np.r_[columns])]
                yield self.sides.only_group, scores.ravel()

    def genuines(self) -> Iterator[Pairs]:
        for rows, columns in self._genuine_batches(self._usable_rectangles):
            yield self._oriented(rows, columns, self._exact(rows, columns))
        for rows, columns in self._genuine_batches(self._failed_rectangles):
            yield self._oriented(rows, columns, np.full(len(rows), FAILED))

    def _genuine_batches(self, rectangles: list[Rectangle]) -> Iterator[tuple[Ints, Ints]]:
        """Yield this chunk's genuine pairs in batches, each as two arrays of sample indices.

        If the tile is split into several chunks, they take the batches of each rectangle in turn.
        """
        for rectangle in rectangles:
            batches = slices(rectangle.count(genuine=True), BATCH // 2)
            for batch in itertools.islice(batches, self._part, None, self._parts):
                yield rectangle.pick(genuine=True, numbers=np.r_[batch])

    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        cell = -1 if self.sides.only_group is None else self.sides.only_group
        impostors, genuines = [], []
        for rectangle in self._impostor_rectangles:
            impostors.append(self._draw(rectangle, rates[0, cell], rng, genuine=False))
            genuines.append(self._draw(rectangle, rates[1, cell], rng, genuine=True))
        return Pairs.join(impostors), Pairs.join(genuines)

    def _draw(self, rectangle: Rectangle, rate: float, rng: np.random.Generator, *, genuine: bool) -> Pairs:
        """Draw each of a rectangle's genuine or impostor pairs with probability `rate`, and score it."""
        total = rectangle.count(genuine)
        if rate >= 1:
            numbers = np.arange(total)
        else:
            numbers = np.sort(rng.choice(total, rng.binomial(total, rate), replace=False, shuffle=False))
        rows, columns = rectangle.pick(genuine, numbers)
        return self._oriented(rows, columns, self._exact(rows, columns))

    def count_impostors(self, among: Bools | None = None) -> int:
        if among is None:
            return sum(rectangle.count(genuine=False) for rectangle in self._impostor_rectangles)
        return sum(rectangle.count_impostors(among) for rectangle in self._impostor_rectangles)

    def impostors_by_groups(self, groups: int) -> tuple[Ints, Ints]:
        first, second = self._blocks[0].group, self._blocks[-1].group
        total = self.count_impostors()
        if first == second:
            gallery_in_first = total
        else:
            gallery_in_first = sum(map(self._count_with_gallery_in_first_block, self._impostor_rectangles))
        codes = [first * groups + second, second * groups + first]
        return np.array(codes), np.array([gallery_in_first, total - gallery_in_first])

    def _count_with_gallery_in_first_block(self, rectangle: Rectangle) -> int:
        """Count a rectangle's impostor pairs whose gallery sample lies in the first of two blocks."""
        if self._table.has_roles:
            return rectangle.count(genuine=False) if rectangle.rows.start < self._first_size else 0
        # Count all pairs whose row's id sorts first, and then take away the genuine ones.
        rank = self._id_rank
        count = int(np.searchsorted(np.sort(rank[rectangle.rows]), rank[rectangle.columns]).sum())
        for batch in slices(rectangle.count(genuine=True), BATCH):
            rows, columns = rectangle.pick(genuine=True, numbers=np.r_[batch])
            count -= int((rank[rows] < rank[columns]).sum())
        return count

    def partners(self, codes: Ints) -> tuple[Ints, Ints, Ints]:
        counts = np.zeros((len(codes), codes.max() + 1), np.int64)
        if self.sides.only_group is not None:
            for rectangle in self._impostor_rectangles:
                counts[rectangle.rows] += rectangle.partners(codes)
                if not rectangle.triangular:
                    counts[rectangle.columns] += rectangle.transposed().partners(codes)
        samples, partner_codes = np.nonzero(counts)
        return samples, partner_codes, counts[samples, partner_codes]

    @cached_property
    def _samples_by_person(self) -> tuple[Floats, Floats]:
        """Count each person's usable gallery samples, g, and probes, p.

        People i and j then have gᵢpⱼ + gⱼpᵢ pairs. With no roles, every sample is a gallery sample, and p = g
        / 2 makes the same formula hold.
        """
        galleries = self._count_by_person(GALLERIES)
        probes = self._count_by_person(PROBES) if self._table.has_roles else galleries / 2
        return galleries, probes

    def _count_by_person(self, segment: int) -> Floats:
        """Count each person's samples in one segment of the blocks."""
        starts_and_blocks = zip((0, self._second_start), self._blocks, strict=False)
        samples = np.concatenate(
            [start + np.r_[block.segment(segment)] for start, block in starts_and_blocks]
        )
        return np.bincount(self.people.of_sample[samples], minlength=len(self.people.subject)).astype(float)

    def _pairs_between(self, first: Ints, second: Ints) -> Floats:
        """Count the pairs between person `first[i]` and person `second[i]`."""
        galleries, probes = self._samples_by_person
        return galleries[first] * probes[second] + galleries[second] * probes[first]

    def impostors_between(self, keys: Ints) -> Ints:
        first, second = np.divmod(keys, len(self.people.subject))
        return self._pairs_between(first, second).astype(np.int64)

    def impostors_by_person(self, groups: int) -> PairsByPerson:
        pairs: Ints = np.zeros(len(self.people.subject), np.int64)
        squares = np.zeros(groups + 1)
        group = self.sides.only_group
        if self._impostor_rectangles:
            cell = groups if group is None else group
            pairs, squares[cell] = self._impostors_by_person()
        if group is None:
            return PairsByPerson(within=np.zeros_like(pairs), across=pairs, squares=squares)
        return PairsByPerson(within=pairs, across=np.zeros_like(pairs), squares=squares)

    def _impostors_by_person(self) -> tuple[Ints, float]:
        """Return each person's number of impostor pairs in this tile, and a sum of squares for variances.

        The second is the sum, over pairs of people, of the square of their number of impostor pairs. Both are
        sums over everyone in the other block, less the terms of a subject with itself.
        """
        people = self.people
        g, p = self._samples_by_person
        first = np.unique(people.of_sample[: self._first_size])
        second = first if self._one_block else np.unique(people.of_sample[self._second_start :])
        pairs = np.zeros(len(g))
        pairs[first] = g[first] * p[second].sum() + p[first] * g[second].sum()
        pairs[second] = g[second] * p[first].sum() + p[second] * g[first].sum()

        _, in_first, in_second = np.intersect1d(
            people.subject[first], people.subject[second], return_indices=True
        )
        genuines = self._pairs_between(first[in_first], second[in_second])
        # Within one block each person is listed twice here, and NumPy subtracts once.
        pairs[np.concatenate([first[in_first], second[in_second]])] -= np.tile(genuines, 2)

        # (gᵢpⱼ + gⱼpᵢ)² has four terms, and each is a factor of i times a factor of j.
        factors = np.array([g * g, g * p, g * p, p * p])
        squares = factors[:, first].sum(axis=1) @ factors[::-1, second].sum(axis=1) - genuines @ genuines
        if self._one_block:  # each two people were counted in both orders
            squares /= 2
        return pairs.astype(np.int64), float(squares)
