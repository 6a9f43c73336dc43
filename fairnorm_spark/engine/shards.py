"""Scored pairs stored as shards in scratch: what listed pairs and tables of scores both become."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.engine.addresses import Gathered
from fairnorm_spark.engine.blocks import Blocks
from fairnorm_spark.engine.cluster import load, save
from fairnorm_spark.engine.units import BATCH, FAILED, Pairs, Sizes, Source, Structure, Unit
from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, positions_by_code, slices, sum_by_code
from fairnorm_spark.storage.files import Location

SHARD_PAIRS = 1_000_000
_LANDMARKS = 16_384


@dataclass(frozen=True)
class Content:
    sides: Sides
    subject: Ints
    impostors: Pairs
    genuines: Pairs
    addresses: Ints | None = None  # of the samples, rising, where they lie in blocks
    slack: float = 0.0  # how far the impostors' scores may lie from the exact ones


@dataclass(frozen=True)
class Shard:
    file: Location
    order: int  # a place among the shards that no partitioning changes
    sizes: Sizes
    landmarks: Floats  # order statistics of each kind of pair, with the extremes


def write_shard(folder: Location, content: Content, order: int, groups: int, shards: int) -> Shard:
    unit, sizes, landmarks = StoredUnit(content, None), [], []
    for pairs in (content.impostors, content.genuines[content.genuines.score > FAILED]):
        sizes.append(np.bincount(unit.cells(pairs, groups), minlength=groups + 1))
        places = np.linspace(0, len(pairs) - 1, min(len(pairs), _LANDMARKS // shards + 2))
        landmarks.append(np.sort(pairs.score)[np.rint(places).astype(np.intp)])
    sizes.append(np.bincount(unit.cells(content.genuines, groups), minlength=groups + 1) - sizes[1])
    samples = len(content.subject)
    impostors, genuines = content.impostors.compact(samples), content.genuines.compact(samples)
    # A fresh name for each attempt: a retried task may still be running.
    file = save(replace(content, impostors=impostors, genuines=genuines), folder / uuid.uuid4().hex)
    return Shard(file, order, Sizes(*sizes), np.concatenate(landmarks))


class StoredUnit(Unit):
    def __init__(self, content: Content, packed: Blocks | None) -> None:
        self._content, self._impostors = content, content.impostors.widened()
        self._samples = (
            Gathered(packed, content.addresses) if packed and content.addresses is not None else None
        )
        self.subject, self.slack = content.subject, content.slack
        self.sides = self._samples.sides if self._samples else content.sides

    def ids(self) -> tuple[pa.Array, pa.Array]:
        assert self._samples, "the ids of given scores stay in their table"
        return self._samples.ids()

    def impostors(self, gallery_floor: Floats, probe_floor: Floats) -> Iterator[Pairs]:
        gallery_floor, probe_floor = gallery_floor - self.slack, probe_floor - self.slack
        for batch in slices(len(self._impostors), BATCH):
            pairs = self._impostors[batch]
            yield pairs[pairs.score >= np.minimum(gallery_floor[pairs.gallery], probe_floor[pairs.probe])]

    def genuines(self) -> Iterator[Pairs]:
        return (
            self._content.genuines[batch].widened() for batch in slices(len(self._content.genuines), BATCH)
        )

    def exact(self, pairs: Pairs) -> Floats:
        if not self.slack:
            return pairs.score
        assert self._samples
        return self._samples.exact(pairs.gallery, pairs.probe)

    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        def draw(pairs: Pairs, rate: Floats) -> Pairs:
            return pairs[
                (rng.random(len(pairs)) < rate[self.cells(pairs, len(rate) - 1)]) & (pairs.score > FAILED)
            ]

        impostors = draw(self._impostors, rates[0])
        return replace(impostors, score=self.exact(impostors)), draw(
            self._content.genuines.widened(), rates[1]
        )

    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        for group, positions in positions_by_code(self.cells(self._impostors, -1)):
            if group >= 0:
                yield group, self.exact(self._impostors[positions])

    def count_impostors(self, among: Bools | None = None) -> int:
        pairs = self._impostors
        return (
            len(pairs) if among is None else int(np.count_nonzero(among[pairs.gallery] & among[pairs.probe]))
        )

    def census(self, groups: int) -> tuple[Ints, Ints]:
        group = self.sides.group
        counts = np.bincount(group[self._impostors.gallery] * groups + group[self._impostors.probe])
        return np.flatnonzero(counts), counts[counts > 0]

    @cached_property
    def _people_pairs(self) -> tuple[Ints, Ints]:
        keys, counts = np.unique(self.people.pair_keys(self._impostors), return_counts=True)
        return keys, counts

    def pairs_between(self, keys: Ints) -> Ints:
        known, counts = self._people_pairs
        return counts[np.searchsorted(known, keys)]

    def structure(self, groups: int) -> Structure:
        (keys, counts), group = self._people_pairs, self.people.group
        first, second = np.divmod(keys, len(group))
        inside = group[first] == group[second]
        within, across = (
            sum_by_code(first, counts * chosen, len(group)) + sum_by_code(second, counts * chosen, len(group))
            for chosen in (inside, ~inside)
        )
        squares = np.bincount(
            np.where(inside, group[first], groups), np.square(counts, dtype=float), groups + 1
        )
        return Structure(within, across, squares.astype(float))


@dataclass
class Shards(Source):
    files: list[Location]
    groups: int
    packed: Blocks | None
    counts: Ints  # [kind, shard]
    totals: Sizes
    landmarks: Floats

    @classmethod
    def of(cls, shards: list[Shard], groups: int, packed: Blocks | None = None) -> Shards:
        shards = sorted(shards, key=lambda shard: shard.order)
        sizes = np.array([astuple(shard.sizes) for shard in shards], np.int64).reshape(-1, 3, groups + 1)
        landmarks = np.unique(np.concatenate([np.empty(0), *(shard.landmarks for shard in shards)]))
        files = [shard.file for shard in shards]
        return cls(files, groups, packed, sizes[:, :2].sum(axis=2).T, Sizes(*sizes.sum(axis=0)), landmarks)

    @property
    def sizes(self) -> Sizes:
        return self.totals

    @property
    def unit_pairs(self) -> Floats:
        return self.counts.astype(float)

    @property
    def seconds_per_pair(self) -> float:
        return 5e-8

    def unit(self, number: int) -> Unit:
        return StoredUnit(load(self.files[number]), self.packed)

    def grid(self, bins: int) -> Floats:
        """Order statistics follow scores of any scale and skew; even steps resolve their thin tails."""
        if not len(self.landmarks):
            return np.zeros(1)
        even = np.linspace(self.landmarks[0], self.landmarks[-1], bins // 2)
        return np.union1d(self.landmarks[:: max(2 * len(self.landmarks) // (bins + 16), 1)], even)
