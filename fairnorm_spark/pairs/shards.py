"""Scored pairs in shards of about a million: what listed pairs and tables of scores both become."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Sides
from fairnorm_spark.pairs.addresses import Gathered
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.chunks import (
    BATCH,
    FAILED,
    Ceilings,
    PairChunk,
    Pairs,
    PairsByPerson,
    PairSource,
    Sizes,
)
from fairnorm_spark.pairs.texts import Fingerprint
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, positions_by_code, slices, sum_by_code
from fairnorm_spark.stats.sums import ByKey
from fairnorm_spark.storage.arrow_files import Saved, save
from fairnorm_spark.storage.files import Location

SHARD_PAIRS = 1_000_000
_LANDMARKS = 16_384


@dataclass(frozen=True)
class Content:
    """The data of one shard (up to about a million pairs): its samples, and its scored pairs by class."""

    sides: Sides
    subject: Ints
    impostors: Pairs
    genuines: Pairs
    addresses: Ints | None = None  # of the samples, rising, where they lie in blocks
    score_error: float = 0.0
    # The ids of the samples and of their subjects, where blocks do not hold them.
    ids: tuple[pa.Array, pa.Array] | None = None
    # Those of the impostor and the genuine pairs that only repeat another.
    copies: tuple[Pairs, Pairs] | None = None
    periods: tuple[Ints, Ints] | None = None  # of each impostor and each genuine pair, under `period_by`

    @property
    def copy_count(self) -> int:
        return sum(map(len, self.copies or ()))

    def checksum(self) -> Fingerprint:
        """Return a `Fingerprint` of the scores, to detect that a table changed between two readings."""
        impostors, genuines = self.impostors.score.view(np.int64), self.genuines.score.view(np.int64)
        return Fingerprint.of(impostors) + Fingerprint.of(genuines)


@dataclass(frozen=True)
class SortedScores:
    """A shard's scores of each class in rising order, without those that failed to acquire."""

    impostors: Floats
    genuines: Floats

    @classmethod
    def of(cls, content: Content) -> SortedScores:
        genuines = content.genuines.score
        return cls(np.sort(content.impostors.score), np.sort(genuines[genuines > FAILED]))


@dataclass(frozen=True)
class Shard:
    """What the driver knows of a shard: its file, its numbers of pairs, and an outline of its scores."""

    saved: Saved | None  # None if there is no scratch folder, and each pass makes the shard again
    checksum: Fingerprint
    groups: Ints  # the groups that its own codes stand for: by their codes, or by their hashes
    sizes: Ints  # [impostors, genuines, failed genuines; cell]
    landmarks: Floats  # order statistics of each kind of pair, with the extremes
    ends: ByKey[float, int]  # the two lowest and the two highest scores, and how often each occurs

    @classmethod
    def of(
        cls, content: Content, scores: SortedScores, groups: Ints, shards: int, folder: Location | None
    ) -> Shard:
        """Return the `Shard` that summarizes `content`, and save the content in `folder` if there is one.

        `groups` has the group that each of the content's codes stands for. `shards` is the total number of
        shards, which share a fixed number of `landmarks` (quantiles of the scores).
        """
        chunk = ShardChunk(0, content)

        def by_cell(pairs: Pairs) -> Ints:
            return np.bincount(chunk.cells(pairs, len(groups)), minlength=len(groups) + 1)

        failed = by_cell(content.genuines[content.genuines.score == FAILED])
        landmarks = []
        for rising in (scores.impostors, scores.genuines):
            places = np.linspace(0, len(rising) - 1, min(len(rising), _LANDMARKS // shards + 2))
            landmarks.append(rising[np.rint(places).astype(np.intp)])
        samples = len(content.subject)
        compact = replace(
            content, impostors=content.impostors.compact(samples), genuines=content.genuines.compact(samples)
        )
        return cls(
            saved=save(compact, folder) if folder else None,
            checksum=content.checksum(),
            groups=groups,
            sizes=np.array([by_cell(content.impostors), by_cell(content.genuines) - failed, failed]),
            landmarks=np.concatenate(landmarks),
            ends=_ends(scores.impostors) + _ends(scores.genuines),
        )


def _ends(scores: Floats) -> ByKey[float, int]:
    """Return {score: how often it occurs} for the two lowest and two highest distinct sorted scores."""
    if not len(scores):
        return ByKey()
    inner = np.searchsorted(scores, scores[0], "right"), np.searchsorted(scores, scores[-1]) - 1
    values = scores.take([0, len(scores) - 1, *inner], mode="clip")
    counts = np.searchsorted(scores, values, "right") - np.searchsorted(scores, values)
    return ByKey(zip(values.tolist(), counts.tolist(), strict=True))


class ShardChunk(PairChunk):
    """The `PairChunk` over one loaded shard, whose pairs are listed and already have scores.

    A shard that was scored from embeddings comes with their `table`, from which ids and exact scores are
    read.
    """

    def __init__(self, number: int, content: Content, table: Blocks | None = None) -> None:
        self.number, self._content, self._impostors = number, content, content.impostors.widened()
        self._samples = (
            Gathered(table, content.addresses) if table and content.addresses is not None else None
        )
        self.subject, self.score_error = content.subject, content.score_error
        self.copies = content.copies
        self.sides = self._samples.sides() if self._samples else content.sides

    def ids(self) -> tuple[pa.Array, pa.Array]:
        ids = self._samples.ids() if self._samples else self._content.ids
        assert ids, "the ids of given scores stay in their table, unless they are asked for"
        return ids

    def impostors(
        self, gallery_floor: Floats, probe_floor: Floats, low: Ceilings | None = None
    ) -> Iterator[Pairs]:
        gallery_floor, probe_floor = gallery_floor - self.score_error, probe_floor - self.score_error
        lowest = min(gallery_floor.min(), probe_floor.min())
        if low:
            near = self._impostors[
                self._impostors.score <= max(low.gallery.max(), low.probe.max()) + self.score_error
            ]
            low.receive(
                near[
                    near.score - self.score_error
                    <= np.maximum(low.gallery[near.gallery], low.probe[near.probe])
                ]
            )
        for batch in slices(len(self._impostors), BATCH):
            pairs = self._impostors[batch][self._impostors.score[batch] >= lowest]
            yield pairs[pairs.score >= np.minimum(gallery_floor[pairs.gallery], probe_floor[pairs.probe])]

    def genuines(self) -> Iterator[Pairs]:
        genuines = self._content.genuines
        return (genuines[batch].widened() for batch in slices(len(genuines), BATCH))

    def dated_pairs(self) -> list[tuple[Pairs, Ints]]:
        """Return `[(impostor pairs, periods), (genuine pairs, periods)]`, with a period for each pair.

        A period is given by its first day, in days since 1970. The shard must have been read under
        `period_by`.
        """
        periods = self._content.periods
        assert periods
        return [(self._impostors, periods[0]), (self._content.genuines.widened(), periods[1])]

    def exact(self, pairs: Pairs) -> Floats:
        rough = self._samples if self.score_error else None
        return rough.exact(pairs.gallery, pairs.probe) if rough else pairs.score

    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        def draw(pairs: Pairs, rate: Floats) -> Pairs:
            chance = rng.random(len(pairs))
            places = np.flatnonzero(chance < rate.max())
            pairs = pairs[places]
            return pairs[(chance[places] < rate[self.cells(pairs, len(rate) - 1)]) & (pairs.score > FAILED)]

        impostors, genuines = (
            draw(self._impostors, rates[0]),
            draw(self._content.genuines.widened(), rates[1]),
        )
        return replace(impostors, score=self.exact(impostors)), genuines

    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        for group, positions in positions_by_code(self.cells(self._impostors, -1)):
            if group >= 0:
                yield group, self.exact(self._impostors[positions])

    def count_impostors(self, among: Bools | None = None) -> int:
        pairs = self._impostors
        return len(pairs) if among is None else int(np.sum(among[pairs.gallery] & among[pairs.probe]))

    def impostors_by_groups(self, groups: int) -> tuple[Ints, Ints]:
        group = self.sides.group
        counts = np.bincount(group[self._impostors.gallery] * groups + group[self._impostors.probe])
        return np.flatnonzero(counts), counts[counts > 0]

    @cached_property
    def _pairs_of_people(self) -> tuple[Ints, Ints]:
        keys, counts = np.unique(self.people.pair_keys(self._impostors), return_counts=True)
        return keys, counts

    def partners(self, codes: Ints) -> tuple[Ints, Ints, Ints]:
        pairs = self._impostors[self.cells(self._impostors, -1) >= 0]
        others = codes[np.r_[pairs.probe, pairs.gallery]]
        return np.r_[pairs.gallery, pairs.probe], others, np.ones(len(others), np.int64)

    def impostors_between(self, keys: Ints) -> Ints:
        known, counts = self._pairs_of_people
        return counts[np.searchsorted(known, keys)]

    def impostors_by_person(self, groups: int) -> PairsByPerson:
        (keys, counts), group = self._pairs_of_people, self.people.group
        first, second = np.divmod(keys, len(group))
        inside = group[first] == group[second]
        within, across = (
            sum_by_code(first, counts * chosen, len(group)) + sum_by_code(second, counts * chosen, len(group))
            for chosen in (inside, ~inside)
        )
        cells = np.where(inside, group[first], groups)
        return PairsByPerson(
            within, across, np.bincount(cells, np.square(counts, dtype=float), groups + 1) * 1.0
        )


@dataclass
class Shards(PairSource):
    """The `PairSource` of a table of scores or a list of pairs, with one chunk for each of its shards."""

    saved: list[Saved | None]
    codes: list[Ints]  # of each shard's groups
    groups: int
    table: Blocks | None  # where the samples of listed pairs lie
    counts: Ints  # [impostors, genuines; shard]
    totals: Sizes
    landmarks: Floats

    @classmethod
    def of(
        cls,
        shards: Sequence[Shard],
        groups: int,
        table: Blocks | None = None,
        code_of: Mapping[int, int] | None = None,
    ) -> Shards:
        """Combine shards into one source of pairs, adding up their numbers of pairs by group.

        `groups` is the number of groups. If the shards name their groups by hash, `code_of` maps each hash to
        its code. `table` holds the embeddings, if the pairs were scored from some.
        """
        codes = [
            np.array([code_of[g] for g in s.groups.tolist()], np.int16) if code_of else s.groups
            for s in shards
        ]
        totals, counts = np.zeros((3, groups + 1), np.int64), np.zeros((2, len(shards)), np.int64)
        for number, shard in enumerate(shards):
            totals[:, [*codes[number], groups]] += shard.sizes
            counts[:, number] = shard.sizes[:2].sum(axis=1)
        sizes = Sizes(impostors=totals[0], genuines=totals[1], failed_genuines=totals[2])
        landmarks = np.unique(np.concatenate([np.empty(0), *(shard.landmarks for shard in shards)]))
        return cls([shard.saved for shard in shards], codes, groups, table, counts, sizes, landmarks)

    def chunk(self, number: int, content: Content | None = None) -> PairChunk:
        saved = self.saved[number]
        content = saved.load() if saved else content
        assert content
        sides = Sides(self.codes[number].astype(np.int32).take(content.sides.group), content.sides.profiles)
        return ShardChunk(number, replace(content, sides=sides), self.table)

    def sizes(self) -> Sizes:
        return self.totals

    def chunk_pairs(self) -> Floats:
        return self.counts.astype(float)

    def seconds_per_pair(self) -> float:
        return 2e-8

    def grid(self, bins: int) -> Floats:
        """Return the edges of about this many bins: half at the scores' quantiles, and half evenly spaced.

        Quantiles follow any scale and skew, and even steps serve the thin tails.
        """
        if not len(self.landmarks):
            return np.zeros(1)
        even = np.linspace(self.landmarks[0], self.landmarks[-1], bins // 2)
        return np.union1d(self.landmarks[:: max(2 * len(self.landmarks) // (bins + 16), 1)], even)
