"""Search the whole gallery with each probe. A probe's cut-off rises as it goes, so ever fewer pairs pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairnorm_spark.methods.normalizer import ROUNDING, Normalizer
from fairnorm_spark.pairs.blocks import Blocks
from fairnorm_spark.pairs.gallery import GallerySearch, Samples, SearchChunk, Searcher
from fairnorm_spark.pairs.kernels.choice import KernelSetting, setting_for
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.passes.searching.gathering import GatherPass, Probes, decisions, mate_scores
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, sum_by_code
from fairnorm_spark.stats.searches import Candidates, Searches
from fairnorm_spark.stats.sums import Additive, ByKey, total
from fairnorm_spark.storage.arrow_files import Saved

_FIRST_PIECE = 4  # gallery samples


@dataclass(frozen=True)
class Gallery:
    """The make-up of a gallery. A subject with two labels counts in both groups, and once in `size`."""

    groups: list[str]
    subjects: Ints  # by group
    samples: Ints | None
    size: int


@dataclass(frozen=True)
class Searched:
    searches: Searches
    gallery: Gallery | None  # None where the input does not show it
    ranks: int  # up to which a mate's rank is known
    kernels: dict[str, int] = field(default_factory=dict)  # how many pairs each screened


@dataclass
class Found(Additive):
    """What a batch of probes has found in some of the gallery."""

    candidates: ByKey[int, Candidates]  # by normalizer
    mated: Bools
    kernels: ByKey[str, int]


@dataclass(frozen=True)
class SearchPass(Pass[SearchChunk, ByKey[int, Found]]):
    """Gives, under each batch's number, its `Searches` and the pairs that each kernel screened."""

    table: Blocks
    batches: Sequence[Saved]
    normalizers: Sequence[Normalizer]
    places: int
    reject: bool  # whether a search that failed to acquire its probe or its mate counts as a miss
    kernel: KernelSetting
    by_key = True

    def seconds(self, source: GallerySearch) -> Floats:
        return source.seconds()

    def is_full(self, state: ByKey[int, Found]) -> bool:
        return len(state) > 1

    def scan(self, chunk: SearchChunk) -> ByKey[int, Found]:
        probes: Probes = chunk.probes.load()
        searcher, subject = Searcher(self.table, probes.samples, self.kernel), probes.samples.subject
        kept = [Candidates.none_yet(len(subject), self.places) for _ in self.normalizers]
        found, seen = Found(ByKey(enumerate(kept)), np.zeros(len(subject), bool), ByKey()), ByKey[int, int]()
        for block in chunk.blocks:
            gallery = Samples.of(block, 0)
            found.mated |= np.isin(subject, gallery.subject)
            found.mated |= self.reject and np.isin(subject, block.rows().subject[block.segment(2)])
            for own, scores in zip(kept, mate_scores(searcher, gallery, self.normalizers), strict=True):
                np.maximum(own.mate, scores, out=own.mate)
            for piece in _pieces(gallery, seen.get(block.group, 0)):
                found.kernels += self._search(searcher, piece, kept, probes.mate_floors)
            seen += ByKey({block.group: len(gallery)})
        return ByKey({chunk.batch: found})

    def _search(
        self, searcher: Searcher, gallery: Samples, kept: Sequence[Candidates], mate_floors: Floats
    ) -> ByKey[str, int]:
        """Add the candidates that count among some gallery samples. Only those are scored exactly."""
        sides, kernels = (searcher.probes.sides, gallery.sides), ByKey[str, int]()
        cutoffs = [own.cutoffs(floors) for own, floors in zip(kept, mate_floors, strict=True)]
        cutoffs = [own - ROUNDING * np.abs(own) for own in cutoffs]  # a curve may fall by an ulp
        methods = list(zip(self.normalizers, cutoffs, strict=True))
        floors = np.min([normalizer.probe_floors(own, *sides) for normalizer, own in methods], axis=0)
        for bounded, kernel in searcher.others(gallery, floors):
            kernels[kernel] = len(gallery) * len(floors)
            hopeful = [decisions(n, *sides, bounded) >= own[bounded.probe] for n, own in methods]
            pairs = searcher.exact(gallery, bounded[np.any(hopeful, axis=0)])
            for own, (normalizer, cutoff) in zip(kept, methods, strict=True):
                scores = decisions(normalizer, *sides, pairs)
                counts = scores >= cutoff[pairs.probe]
                samples = pairs.gallery[counts]
                own.include(
                    pairs.probe[counts], scores[counts], gallery.subject[samples], sides[1].group[samples]
                )
        return kernels

    def finish(self, key: int, part: Found) -> tuple[Searches, ByKey[str, int]]:
        probes, kept = self.batches[key].load().samples, part.candidates.values()
        failed = probes.squares == 0
        outcomes = ((c.mate, c.ranks(), c.score[:, 0], c.subject[:, 0], c.group[:, 0]) for c in kept)
        own = probes.subject, probes.sides.group, part.mated & (~failed | self.reject), failed
        return Searches(*own, *map(np.stack, zip(*outcomes, strict=True))), part.kernels


def _pieces(gallery: Samples, seen: int) -> Iterator[Samples]:
    """Cut a block into pieces no larger than what has been seen of its group, which set the cut-offs."""
    start = 0
    while start < len(gallery):
        stop = min(start + max(seen + start, _FIRST_PIECE), len(gallery))
        yield gallery if stop - start == len(gallery) else gallery.take(np.arange(start, stop))
        start = stop


def search_gallery(
    runner: Runner,
    table: Blocks,
    normalizers: Sequence[Normalizer],
    groups: list[str],
    ranks: int,
    *,
    mixed: bool = True,
    reject: bool = False,
    kernel: KernelSetting = "auto",
    slots: int = 1,
) -> Searched:
    """Search a table that has gallery samples and probes, and rank each mate up to `ranks`."""
    gathering = GatherPass(table, normalizers, len(groups), ranks, mixed, runner.folder("probes"))
    gathered = runner.run_by_key(gathering, table)
    batches = [batch for key, batch in gathered.items() if key >= 0]
    subjects = total(counts for key, counts in gathered.items() if key < 0)
    group, samples = np.array([(block.group, block.ends[0]) for block in table.blocks]).T
    gallery = Gallery(groups, subjects[:-1], sum_by_code(group, samples, len(groups)), int(subjects[-1]))

    kernel = setting_for(kernel, samples.sum() * sum(count for _, count in batches))
    searching = SearchPass(table, [saved for saved, _ in batches], normalizers, ranks, reject, kernel)
    found = runner.run_by_key(searching, GallerySearch(table, batches, slots)).values()
    searches, kernels = zip(*found, strict=True)
    return Searched(total(searches), gallery, ranks, dict(total(kernels)))
