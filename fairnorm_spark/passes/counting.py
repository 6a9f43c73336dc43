"""The last pass: exact errors by group at given thresholds, and by subject where intervals need them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fairnorm_spark.methods.normalizer import Cutoffs, Normalizer
from fairnorm_spark.pairs.chunks import PairChunk, Pairs, PairSource
from fairnorm_spark.passes.base import Decided, ErrorPass, Pass
from fairnorm_spark.passes.subject_counts import ChunkSubjects, SubjectCounts, SubjectSums
from fairnorm_spark.passes.tail import Tail
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.evidence import Counts
from fairnorm_spark.stats.sums import Additive, ByKey

TOTALS, _SUBJECTS = -1, -2
ALL_IMPOSTORS = -1
_FOLLOWER = 1 << 32  # the keys of each `ErrorPass` start at a multiple of this
# Entries of per-subject counts that a task holds before it passes them on.
_HELD_ENTRIES = 2_000_000


@dataclass(frozen=True)
class CountAt:
    """A threshold to count errors at, with the index of the normalizer whose scores it applies to.

    It must not lie below that normalizer's floor in the `Tail`, under which impostor pairs are not read.
    """

    normalizer: int
    threshold: float


@dataclass
class Totals(Additive):
    """The numbers of pairs, and of errors at each threshold, by cell: each group, then across groups."""

    impostors: Ints  # [cell]
    genuines: Ints  # [cell]
    false_matches: Ints  # [threshold, cell]
    false_non_matches: Ints  # [threshold, cell]
    pair_squares: Floats  # the sums over pairs of subjects that `ChunkSubjects.finish` gives
    # Across groups: [each point's false matches, then ALL_IMPOSTORS; gallery group × groups + probe group].
    across: sparse.csr_matrix

    @property
    def counts(self) -> Counts:
        return Counts(self.impostors, self.genuines, self.false_matches, self.false_non_matches)


class CountPass(Pass[PairChunk, ByKey[int, Any]]):
    """The pass over all pairs that counts false matches and false non-matches at given thresholds.

    Its result has the `Totals` by group under the key TOTALS and, with `by_subject`, each subject's counts
    under other keys. The first `points` thresholds are the operating points, which alone are counted by
    subject and by pair of groups. `followers` are further passes that are handed each chunk's errors, and
    `results` separates their keys from this pass's.
    """

    by_key = True

    def __init__(
        self,
        source: PairSource,
        normalizers: Sequence[Normalizer],
        tail: Tail,
        thresholds: Sequence[CountAt],
        points: int,
        *,
        by_subject: bool,
        followers: Sequence[ErrorPass[Any]] = (),
    ) -> None:
        self._followers = {_FOLLOWER * (number + 1): follower for number, follower in enumerate(followers)}
        self._groups, self._tail, self._size, self._points = source.groups, tail, len(thresholds), points
        self._subject_parts = min(int(self.seconds(source).sum() / 8) + 1, 64) if by_subject else 0
        self._rising: list[tuple[Normalizer, list[tuple[tuple[float, int], Cutoffs]]]] = []
        for index, normalizer in enumerate(normalizers):
            rising = sorted(
                (at.threshold, place) for place, at in enumerate(thresholds) if at.normalizer == index
            )
            cutoffs = normalizer.cutoffs_at_each([threshold for threshold, _ in rising])
            self._rising.append((normalizer, list(zip(rising, cutoffs, strict=True))))

    def seconds(self, source: PairSource) -> Floats:
        seconds: Floats = self._tail.seconds(source) + source.chunk_pairs()[1] * 1e-6
        return seconds

    def scan(self, chunk: PairChunk) -> ByKey[int, Any]:
        cells = self._groups + 1
        pairs, errors = np.zeros((2, cells), np.int64), np.zeros((2, self._size, cells), np.int64)
        across = sparse.csr_matrix((self._points + 1, self._groups**2), dtype=np.int64)
        totals = Totals(pairs[0], pairs[1], errors[0], errors[1], np.zeros(1), across)
        subjects = ChunkSubjects(chunk, self._points, self._groups) if self._subject_parts else None
        wanted = {point for follower in self._followers.values() for point in follower.points}
        accepted, rejected = ({point: list[Pairs]() for point in wanted} for _ in range(2))
        self._count_impostors(chunk, totals, subjects, accepted)
        genuines = self._count_genuines(chunk, totals, subjects, rejected)
        state = ByKey[int, Any]({TOTALS: totals})
        if self._followers:
            false_matches, false_non_matches = (
                {point: Pairs.join(parts) for point, parts in kept.items()} for kept in (accepted, rejected)
            )
            decided = Decided(chunk, Pairs.join(genuines), false_matches, false_non_matches)
            state |= {key: follower.scan(decided) for key, follower in self._followers.items()}
        if subjects:
            state[_SUBJECTS], totals.pair_squares = subjects.finish()
        return state

    def is_full(self, state: ByKey[int, Any]) -> bool:
        if any(follower.is_full(state[key]) for key, follower in self._followers.items()):
            return True
        return _SUBJECTS in state and state[_SUBJECTS].counts.nnz > _HELD_ENTRIES

    def split(self, state: ByKey[int, Any]) -> Iterator[tuple[int, Any]]:
        yield TOTALS, state[TOTALS]
        if _SUBJECTS in state:
            yield from state[_SUBJECTS].split(self._subject_parts)
        for start, follower in self._followers.items():
            yield from ((start + key, part) for key, part in follower.split(state[start]))

    def finish(self, key: int, part: Any) -> Any:
        if key >= _FOLLOWER:
            return self._followers[key - key % _FOLLOWER].finish(key % _FOLLOWER, part)
        return SubjectSums.of(part) if isinstance(part, SubjectCounts) else part

    def results(self, finished: Mapping[int, Any]) -> list[list[Any]]:
        """Split the pass's keyed output into lists: first its `SubjectSums`, then each follower's parts.

        The `Totals` are in none of the lists. They stay in `finished[TOTALS]`.
        """
        starts = (0, *self._followers)
        return [
            [part for key, part in finished.items() if start <= key < start + _FOLLOWER] for start in starts
        ]

    def _count_impostors(
        self,
        chunk: PairChunk,
        totals: Totals,
        subjects: ChunkSubjects | None,
        kept: Mapping[int, list[Pairs]],
    ) -> None:
        """Add a chunk's impostor pairs and false matches to `totals`, and the false matches to `subjects`.

        For each threshold's index in `kept`, its false matches are also appended there.
        """
        groups, group = self._groups, chunk.sides.group
        codes, counts = chunk.impostors_by_groups(groups)
        inside = codes // groups == codes % groups
        np.add.at(totals.impostors, np.where(inside, codes // groups, groups), counts)
        across = [(np.full(len(codes), self._points), codes, counts)]
        for batch in self._tail.pairs(chunk) if self._tail.floors else ():
            for normalizer, rising in self._rising:
                pairs = batch
                for (threshold, place), cutoffs in rising:
                    if not len(pairs := pairs[chunk.accepted(normalizer, threshold, cutoffs, pairs)]):
                        break
                    _add_by_cell(totals.false_matches[place], chunk, pairs)
                    kept.get(place, []).append(pairs)
                    if place < self._points and subjects:
                        subjects.add_false_matches(place, pairs)
                    if place < self._points and not inside.all():
                        met = np.unique(
                            group[pairs.gallery] * groups + group[pairs.probe], return_counts=True
                        )
                        across.append((np.full(len(met[0]), place), *met))
        if not inside.all():
            rows, codes, counts = map(np.concatenate, zip(*across, strict=True))
            counts = counts * (codes // groups != codes % groups)
            totals.across += sparse.csr_matrix((counts, (rows, codes)), totals.across.shape)

    def _count_genuines(
        self,
        chunk: PairChunk,
        totals: Totals,
        subjects: ChunkSubjects | None,
        kept: Mapping[int, list[Pairs]],
    ) -> list[Pairs]:
        """Add a chunk's genuine pairs and false non-matches to `totals` and `subjects`.

        Return all the chunk's genuine pairs, in batches. For each threshold's index in `kept`, its false
        non-matches are appended there.
        """
        batches = list(chunk.genuines())
        for batch in batches:
            _add_by_cell(totals.genuines, chunk, batch)
            if subjects:
                subjects.add_genuines(batch)
            for normalizer, rising in self._rising:
                pairs = batch
                for (threshold, place), cutoffs in reversed(rising):
                    if not len(pairs := pairs[~chunk.accepted(normalizer, threshold, cutoffs, pairs)]):
                        break
                    _add_by_cell(totals.false_non_matches[place], chunk, pairs)
                    kept.get(place, []).append(pairs)
                    if place < self._points and subjects:
                        subjects.add_genuines(pairs, rejected_at=place)
        return batches


def _add_by_cell(counts: Ints, chunk: PairChunk, pairs: Pairs) -> None:
    """Add the pairs to `counts` in place: under their group, or in the last item if they cross groups."""
    if chunk.sides.only_group is None:
        counts += np.bincount(chunk.cells(pairs, len(counts) - 1), minlength=len(counts))
    else:
        counts[chunk.sides.only_group] += len(pairs)
