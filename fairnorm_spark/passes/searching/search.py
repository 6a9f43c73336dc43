"""Search the whole gallery with each probe. A probe's cut-off rises as it goes, so ever fewer pairs pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairnorm_spark.methods.normalizer import ROUNDING, Normalizer
from fairnorm_spark.pairs.blocks import FAILED_GALLERIES, GALLERIES, Blocks
from fairnorm_spark.pairs.gallery import GallerySearch, ProbeBatch, Samples, SearchChunk, Searcher
from fairnorm_spark.pairs.kernels.choice import KernelSetting, setting_for
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.passes.searching.gathering import (
    GatherPass,
    Probes,
    SubjectCounts,
    decisions,
    mate_scores,
)
from fairnorm_spark.stats.arrays import Bools, Floats, Ints, sum_by_code
from fairnorm_spark.stats.searches import Candidates, Searches
from fairnorm_spark.stats.sums import Additive, ByKey, total

_FIRST_PIECE = 4  # gallery samples


@dataclass(frozen=True)
class Gallery:
    """The size of a search's gallery: each group's numbers of subjects and samples, and the subjects in all.

    A subject with two labels counts in both groups, and once in `size`.
    """

    groups: list[str]
    subjects: Ints  # by group
    samples: Ints | None  # by group
    size: int


@dataclass(frozen=True)
class Searched:
    """The outcome of every probe's search, with the gallery that was searched."""

    searches: Searches
    gallery: Gallery | None  # None where the input does not show it
    ranks: int  # up to which a mate's rank is known
    kernels: dict[str, int] = field(default_factory=dict)  # how many pairs each screened


@dataclass
class PartialSearch(Additive):
    """The best candidates and mate scores that one batch of probes found in a part of the gallery.

    Adding the results of all the parts gives that of the whole gallery.
    """

    candidates: ByKey[int, Candidates]  # by normalizer
    mated: Bools  # whether each probe's subject is in that part
    kernels: ByKey[str, int]  # how many pairs each screened


@dataclass(frozen=True)
class SearchPass(Pass[SearchChunk, ByKey[int, PartialSearch]]):
    """A pass that searches the gallery with every batch of probes, for each one's mate and best non-mate.

    The result under each batch's number is a tuple: the batch's `Searches`, and how many pairs each kernel
    screened.
    """

    table: Blocks
    batches: Sequence[ProbeBatch]
    normalizers: Sequence[Normalizer]
    places: int  # how many candidates each search keeps
    reject: bool  # whether a search that failed to acquire its probe or its mate counts as a miss
    kernel: KernelSetting
    by_key = True

    def seconds(self, source: GallerySearch) -> Floats:
        return source.seconds()

    def is_full(self, state: ByKey[int, PartialSearch]) -> bool:
        return len(state) > 1

    def scan(self, chunk: SearchChunk) -> ByKey[int, PartialSearch]:
        probes: Probes = chunk.probes.load()
        subject = probes.samples.subject
        searcher = Searcher(self.table, probes.samples, self.kernel)
        candidates = [Candidates.none_yet(len(subject), self.places) for _ in self.normalizers]
        mated = np.zeros(len(subject), bool)
        kernels = ByKey[str, int]()
        searched_by_group: dict[int, int] = {}
        for block in chunk.blocks:
            gallery = Samples.gallery_of(block)
            mated |= np.isin(subject, gallery.subject)
            if self.reject:
                mated |= np.isin(subject, block.rows().subject[block.segment(FAILED_GALLERIES)])
            for kept, scores in zip(
                candidates, mate_scores(searcher, gallery, self.normalizers), strict=True
            ):
                np.maximum(kept.mate, scores, out=kept.mate)

            searched = searched_by_group.get(block.group, 0)
            for piece in _growing_pieces(gallery, searched):
                self._add_candidates(candidates, searcher, piece, probes.mate_floors)
                kernels += ByKey({searcher.kernel_choice.description: len(piece) * len(subject)})
            searched_by_group[block.group] = searched + len(gallery)
        result = PartialSearch(candidates=ByKey(enumerate(candidates)), mated=mated, kernels=kernels)
        return ByKey({chunk.batch: result})

    def _add_candidates(
        self, candidates: Sequence[Candidates], searcher: Searcher, gallery: Samples, mate_floors: Floats
    ) -> None:
        """Add to each normalizer's candidates the gallery samples that may change a best score or a rank."""
        probe_sides = searcher.probes.sides
        cutoffs = []  # by normalizer: the normalized score that a sample needs, for each probe
        raw_floors = np.full(len(searcher.probes), np.inf)
        for normalizer, kept, mate_floor in zip(self.normalizers, candidates, mate_floors, strict=True):
            cutoff = kept.cutoffs(mate_floor)
            cutoff = cutoff - ROUNDING * np.abs(cutoff)  # a curve may fall by an ulp
            cutoffs.append(cutoff)
            raw_floors = np.minimum(raw_floors, normalizer.probe_floors(cutoff, probe_sides, gallery.sides))

        for bounded in searcher.non_mates(gallery, raw_floors):
            # Only pairs whose upper bound reaches some normalizer's cut-off are scored exactly.
            may_count = np.zeros(len(bounded), bool)
            for normalizer, cutoff in zip(self.normalizers, cutoffs, strict=True):
                may_count |= (
                    decisions(normalizer, probe_sides, gallery.sides, bounded) >= cutoff[bounded.probe]
                )
            pairs = searcher.exact(gallery, bounded[may_count])

            for normalizer, kept, cutoff in zip(self.normalizers, candidates, cutoffs, strict=True):
                scores = decisions(normalizer, probe_sides, gallery.sides, pairs)
                reached = scores >= cutoff[pairs.probe]
                samples = pairs.gallery[reached]
                subject, group = gallery.subject[samples], gallery.sides.group[samples]
                kept.include(pairs.probe[reached], scores[reached], subject, group)

    def finish(self, key: int, part: PartialSearch) -> tuple[Searches, ByKey[str, int]]:
        probes: Samples = self.batches[key].saved.load().samples
        failed = probes.squares == 0
        candidates = part.candidates.values()
        searches = Searches(
            subject=probes.subject,
            group=probes.sides.group,
            mated=part.mated if self.reject else part.mated & ~failed,
            failed=failed,
            mate=np.stack([kept.mate for kept in candidates]),
            rank=np.stack([kept.ranks() for kept in candidates]),
            best=np.stack([kept.score[:, 0] for kept in candidates]),
            best_subject=np.stack([kept.subject[:, 0] for kept in candidates]),
            best_group=np.stack([kept.group[:, 0] for kept in candidates]),
        )
        return searches, part.kernels


def _growing_pieces(gallery: Samples, searched: int) -> Iterator[Samples]:
    """Yield a block's gallery samples in consecutive pieces, which start small and double in size.

    Each piece is as large as all that was searched of its group before, counting the `searched` samples of
    earlier blocks. Cut-offs come from the samples searched so far, so a larger piece would let too many pairs
    through.
    """
    start = 0
    while start < len(gallery):
        stop = min(start + max(searched + start, _FIRST_PIECE), len(gallery))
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
    """Search a table's gallery with each of its probes, and return the outcomes under each normalizer.

    An outcome has the mate's score, its rank up to `ranks`, and the best other subject. `mixed` says whether
    a subject may have samples in several groups, and `reject` whether a failure to acquire counts as a miss.
    `slots` is the number of tasks that the cluster runs at once.
    """
    gathering = GatherPass(
        table=table,
        normalizers=normalizers,
        groups=len(groups),
        places=ranks,
        mixed=mixed,
        folder=runner.folder("probes"),
    )
    gathered = runner.run_by_key(gathering, table).values()
    batches = [part for part in gathered if isinstance(part, ProbeBatch)]
    subjects = total(part for part in gathered if isinstance(part, SubjectCounts))
    block_groups = np.array([block.group for block in table.blocks])
    block_samples = np.array([block.segment_size(GALLERIES) for block in table.blocks])
    gallery = Gallery(
        groups=groups,
        subjects=subjects.by_group,
        samples=sum_by_code(block_groups, block_samples, len(groups)),
        size=subjects.distinct,
    )

    pairs = block_samples.sum() * sum(batch.size for batch in batches)
    searching = SearchPass(
        table=table,
        batches=batches,
        normalizers=normalizers,
        places=ranks,
        reject=reject,
        kernel=setting_for(kernel, pairs),
    )
    by_batch = runner.run_by_key(searching, GallerySearch(table=table, batches=batches, slots=slots))
    searches, kernels = zip(*by_batch.values(), strict=True)
    return Searched(searches=total(searches), gallery=gallery, ranks=ranks, kernels=dict(total(kernels)))
