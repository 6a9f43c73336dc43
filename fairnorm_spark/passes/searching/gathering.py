"""Gather a table's probes into batches, and count its gallery."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer, Sides
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.gallery import Samples, Searcher
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.sums import ByKey
from fairnorm_spark.storage.arrow_files import save
from fairnorm_spark.storage.files import Location

# What a batch may hold: values of vectors, and candidates of all its normalizers.
_BATCH_VALUES, _BATCH_CANDIDATES = 1 << 23, 1 << 21
_BUCKET_SUBJECTS = 2_000_000


@dataclass(frozen=True)
class Probes:
    samples: Samples
    # [normalizer, probe]: the least that its mate scores, or +inf if no rank will be needed.
    mate_floors: Floats


def decisions(normalizer: Normalizer, probes: Sides, gallery: Sides, pairs: Pairs) -> Floats:
    """Normalize pairs whose two sides each count their own samples."""
    both = Sides.join([probes, gallery])
    return normalizer.decision(pairs.score, both, pairs.gallery + len(probes.group), pairs.probe)


def mate_scores(searcher: Searcher, gallery: Samples, normalizers: Sequence[Normalizer]) -> Floats:
    """Return, by [normalizer, probe], the highest score with a sample of the probe's own subject."""
    highest = np.full((len(normalizers), len(searcher.probes)), -np.inf)
    for pairs in searcher.mates(gallery):
        for own, normalizer in zip(highest, normalizers, strict=True):
            np.maximum.at(
                own, pairs.probe, decisions(normalizer, searcher.probes.sides, gallery.sides, pairs)
            )
    return highest


@dataclass(frozen=True)
class GatherPass(Pass[Block, ByKey[int, list[Any]]]):
    """Gives each batch's saved `Probes` and their number under a key from 0.

    Under the keys below 0 it counts some of the gallery's subjects: by group, and then all.
    """

    table: Blocks
    normalizers: Sequence[Normalizer]
    groups: int
    places: int  # the candidates that a search will keep
    mixed: bool  # whether a subject may have samples in several blocks
    folder: Location
    by_key = True

    @cached_property
    def _batch_size(self) -> int:
        return min(
            _BATCH_VALUES // self.table.length, _BATCH_CANDIDATES // (self.places * len(self.normalizers))
        )

    @cached_property
    def _probes_before(self) -> Ints:
        return np.cumsum([0, *(b.ends[1] - b.ends[0] + b.ends[3] - b.ends[2] for b in self.table.blocks)])

    @cached_property
    def _buckets(self) -> int:
        return sum(block.ends[0] for block in self.table.blocks) // _BUCKET_SUBJECTS + 1

    def seconds(self, source: Blocks) -> Floats:
        return np.array([block.size * source.length * 4e-9 + 2e-3 for block in source.blocks])

    def scan(self, chunk: Block) -> ByKey[int, list[Any]]:
        state, gallery, probes = ByKey[int, list[Any]](), Samples.of(chunk, 0), Samples.of(chunk, 1, 3)
        subjects = np.unique(gallery.subject)
        for bucket, places in positions_by_code(subjects % self._buckets):
            state[-1 - bucket] = [(chunk.group, subjects[places])]
        if len(probes):
            floors = mate_scores(Searcher(self.table, probes), gallery, self.normalizers)
            floors = floors if self.mixed else np.where(floors > -np.inf, floors, np.inf)
            numbers = self._probes_before[chunk.number] + np.arange(len(probes))
            for batch, rows in positions_by_code(numbers // self._batch_size):
                state[batch] = [(chunk.number, Probes(probes.take(rows), floors[:, rows]))]
        return state

    def is_full(self, state: ByKey[int, list[Any]]) -> bool:
        return sum(key >= 0 for key in state) > 2

    def finish(self, key: int, part: list[Any]) -> Any:
        groups_or_blocks, values = zip(*sorted(part, key=lambda own: own[0]), strict=True)
        if key < 0:
            by_group = np.bincount(groups_or_blocks, list(map(len, values)), self.groups).astype(np.int64)
            return np.r_[by_group, len(np.unique(np.concatenate(values)))]
        samples = Samples.join([own.samples for own in values])
        floors = np.hstack([own.mate_floors for own in values])
        return save(Probes(samples, floors), self.folder), len(samples)
