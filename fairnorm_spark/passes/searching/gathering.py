"""The first pass of a search: gather a table's probes into batches, and count its gallery's subjects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer, Sides
from fairnorm_spark.pairs.blocks import FAILED_PROBES, GALLERIES, PROBES, Block, Blocks
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.gallery import ProbeBatch, Samples, Searcher
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.sums import Additive, ByKey
from fairnorm_spark.storage.arrow_files import save
from fairnorm_spark.storage.files import Location

# What a batch may hold: values of vectors, and candidates of all its normalizers.
_BATCH_VALUES = 1 << 23
_BATCH_CANDIDATES = 1 << 21
_BUCKET_SUBJECTS = 2_000_000


@dataclass(frozen=True)
class Probes:
    """A batch of probes, each with a lower bound on its score with its own subject (its mate)."""

    samples: Samples
    # [normalizer, probe]: the least that its mate scores, or +inf if no rank will be needed.
    mate_floors: Floats


@dataclass(frozen=True)
class BlockProbes:
    """The part of a batch of probes that comes from one block of embeddings, with that block's number."""

    block: int
    probes: Probes


@dataclass(frozen=True)
class BlockSubjects:
    """The hashed ids of one block's gallery subjects that fall in one hash bucket, and the block's group."""

    group: int
    subjects: Ints


@dataclass(frozen=True)
class SubjectCounts(Additive):
    """The number of subjects in a search's gallery, by group and in all.

    A subject with two labels counts in both groups, and once in `distinct`.
    """

    by_group: Ints
    distinct: int


def decisions(normalizer: Normalizer, probes: Sides, gallery: Sides, pairs: Pairs) -> Floats:
    """Return the normalized score of each pair, whose indices point into separate `probes` and `gallery`."""
    both = Sides.join([probes, gallery])
    return normalizer.decision(pairs.score, both, pairs.gallery + len(probes.group), pairs.probe)


def mate_scores(searcher: Searcher, gallery: Samples, normalizers: Sequence[Normalizer]) -> Floats:
    """Return each probe's best normalized score with its own subject's samples in `gallery`.

    The array is by [normalizer, probe]. It has −inf where the probe's subject has no sample there.
    """
    highest = np.full((len(normalizers), len(searcher.probes)), -np.inf)
    for pairs in searcher.mates(gallery):
        for index, normalizer in enumerate(normalizers):
            scores = decisions(normalizer, searcher.probes.sides, gallery.sides, pairs)
            np.maximum.at(highest[index], pairs.probe, scores)
    return highest


@dataclass(frozen=True)
class GatherPass(Pass[Block, ByKey[int, list[Any]]]):
    """Saves the probes in batches, and counts the gallery's subjects in buckets that each fit in memory.

    Keys from 0 up are batches: their parts are `BlockProbes`, and each ends as a `ProbeBatch`. Negative keys
    are buckets: their parts are `BlockSubjects`, and each ends as `SubjectCounts`.
    """

    table: Blocks
    normalizers: Sequence[Normalizer]
    groups: int
    places: int  # how many candidates each search will keep
    mixed: bool  # whether a subject may have samples in several blocks
    folder: Location
    by_key = True

    @cached_property
    def _batch_size(self) -> int:
        candidates_per_probe = self.places * len(self.normalizers)
        return min(_BATCH_VALUES // self.table.length, _BATCH_CANDIDATES // candidates_per_probe)

    @cached_property
    def _probes_before(self) -> Ints:
        """For each block, the total number of probes in all earlier blocks, failures to acquire included."""
        counts = [
            block.segment_size(PROBES) + block.segment_size(FAILED_PROBES) for block in self.table.blocks
        ]
        return np.cumsum([0, *counts])

    @cached_property
    def _buckets(self) -> int:
        return sum(block.segment_size(GALLERIES) for block in self.table.blocks) // _BUCKET_SUBJECTS + 1

    def seconds(self, source: Blocks) -> Floats:
        return np.array([block.size * source.length * 4e-9 + 2e-3 for block in source.blocks])

    def scan(self, chunk: Block) -> ByKey[int, list[Any]]:
        state = ByKey[int, list[Any]]()
        gallery = Samples.gallery_of(chunk)
        subjects = np.unique(gallery.subject)
        for bucket, places in positions_by_code(subjects % self._buckets):
            state[-1 - bucket] = [BlockSubjects(group=chunk.group, subjects=subjects[places])]

        probes = Samples.probes_of(chunk)
        if len(probes):
            floors = mate_scores(Searcher(self.table, probes), gallery, self.normalizers)
            if not self.mixed:  # a probe with no mate in its block then has none at all
                floors = np.where(floors > -np.inf, floors, np.inf)
            numbers = self._probes_before[chunk.number] + np.arange(len(probes))
            for batch, rows in positions_by_code(numbers // self._batch_size):
                part = Probes(samples=probes.take(rows), mate_floors=floors[:, rows])
                state[batch] = [BlockProbes(block=chunk.number, probes=part)]
        return state

    def is_full(self, state: ByKey[int, list[Any]]) -> bool:
        return sum(key >= 0 for key in state) > 2

    def finish(self, key: int, part: list[Any]) -> ProbeBatch | SubjectCounts:
        return self._save_batch(part) if key >= 0 else self._count_subjects(part)

    def _save_batch(self, parts: list[BlockProbes]) -> ProbeBatch:
        in_order = [part.probes for part in sorted(parts, key=attrgetter("block"))]
        batch = Probes(
            samples=Samples.join([probes.samples for probes in in_order]),
            mate_floors=np.hstack([probes.mate_floors for probes in in_order]),
        )
        return ProbeBatch(saved=save(batch, self.folder), size=len(batch.samples))

    def _count_subjects(self, parts: list[BlockSubjects]) -> SubjectCounts:
        by_group = np.zeros(self.groups, np.int64)
        for part in parts:
            by_group[part.group] += len(part.subjects)
        distinct = len(np.unique(np.concatenate([part.subjects for part in parts])))
        return SubjectCounts(by_group=by_group, distinct=distinct)
