"""The two types through which every pass sees comparisons: `PairSource`, and its `PairChunk`s.

All impostor pairs of two subjects lie in one chunk, so one task can add up the errors of a pair of subjects.
A *cell* is a group's own pairs or, in the last cell, all pairs across groups.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Cutoffs, Normalizer, Sides
from fairnorm_spark.stats.arrays import Bools, Floats, Ints

BATCH = 1 << 19
# The score of a genuine pair that failed to acquire: below every threshold.
FAILED = -np.inf


def narrowest(scores: Floats) -> Floats:
    """Return the scores as float32 if that changes none of them."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    return narrow if np.array_equal(narrow, scores) else scores


@dataclass(frozen=True)
class Pairs:
    """Pairs as two rows of their chunk's samples, with scores, in which a distance is negated."""

    gallery: Ints
    probe: Ints
    score: Floats

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, chosen: Bools | Ints | slice) -> Pairs:
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        return Pairs(self.gallery[chosen], self.probe[chosen], self.score[chosen])

    @classmethod
    def join(cls, parts: Sequence[Pairs]) -> Pairs:
        parts = parts or [cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        return cls(*map(np.concatenate, zip(*((p.gallery, p.probe, p.score) for p in parts), strict=True)))

    def compact(self, samples: int) -> Pairs:
        """Narrow the rows and scores to the fewest bytes, for storage."""
        kind = np.min_scalar_type(samples)
        return Pairs(self.gallery.astype(kind), self.probe.astype(kind), narrowest(self.score))

    def widened(self) -> Pairs:
        """Convert to the types that NumPy indexes and compares fastest."""
        rows = np.asarray(self.gallery, np.intp), np.asarray(self.probe, np.intp)
        return Pairs(*rows, np.asarray(self.score, float))


@dataclass(frozen=True)
class Ceilings:
    """A request for the lowest impostor pairs too: at least those at or under either sample's ceiling."""

    gallery: Floats
    probe: Floats
    receive: Callable[[Pairs], None]  # takes them a few at a time, with scores that only `exact` can use


@dataclass(frozen=True)
class People:
    """The distinct (subject, group) of a chunk's samples."""

    of_sample: Ints
    subject: Ints
    group: Ints

    def pair_keys(self, pairs: Pairs) -> Ints:
        """Return one integer for each pair's two people, whatever their order."""
        first, second = self.of_sample[pairs.gallery], self.of_sample[pairs.probe]
        keys: Ints = np.minimum(first, second) * len(self.subject) + np.maximum(first, second)
        return keys


@dataclass(frozen=True)
class PairsByPerson:
    """How a chunk's impostor pairs fall on its people."""

    within: Ints  # each person's pairs inside their group
    across: Ints  # and across groups
    squares: Floats  # by cell: the sum, over pairs of people, of the square of their number of pairs


class PairChunk(ABC):
    """Some of the comparisons: as many as one task can hold at a time."""

    number: int  # its place in its source
    sides: Sides  # each sample's group and profiles
    subject: Ints  # the hash of each sample's subject id
    score_error: float = 0.0  # how far a score from `impostors` may lie from the exact one
    kernel: str | None = None  # which kernel `impostors` last used, if any

    @abstractmethod
    def impostors(
        self, gallery_floor: Floats, probe_floor: Floats, low: Ceilings | None = None
    ) -> Iterator[Pairs]:
        """Yield at least the impostor pairs whose score reaches their gallery's floor or their probe's."""

    @abstractmethod
    def genuines(self) -> Iterator[Pairs]:
        """Yield all genuine pairs, with exact scores. Under `on_invalid: reject`, some may be FAILED."""

    @abstractmethod
    def exact(self, pairs: Pairs) -> Floats:
        """Return the exact scores of some pairs from `impostors`."""

    @abstractmethod
    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        """Draw impostor and genuine pairs, with exact scores, at the rates `rates[genuine, cell]`."""

    @abstractmethod
    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        """Yield the float64 scores of all impostor pairs within groups, in pieces, each with its group."""

    @abstractmethod
    def count_impostors(self, among: Bools | None = None) -> int:
        """Count the impostor pairs, or those whose two samples are both marked."""

    @abstractmethod
    def impostors_by_groups(self, groups: int) -> tuple[Ints, Ints]:
        """Count impostor pairs by `gallery group × groups + probe group`, as those codes and counts."""

    @abstractmethod
    def impostors_by_person(self, groups: int) -> PairsByPerson: ...

    @abstractmethod
    def partners(self, codes: Ints) -> tuple[Ints, Ints, Ints]:
        """Count each sample's impostor pairs within its group by the other sample's code, which is 0 or more.

        Return samples, codes and counts. A sample and a code may come several times.
        """

    @abstractmethod
    def impostors_between(self, keys: Ints) -> Ints:
        """Count the impostor pairs of the two people of each of these `pair_keys`."""

    @abstractmethod
    def ids(self) -> tuple[pa.Array, pa.Array]:
        """Return the sample id and the subject id of each sample. Scores have them only under `explain`."""

    @cached_property
    def people(self) -> People:
        subjects, code = np.unique(self.subject, return_inverse=True)
        if self.sides.only_group is not None:
            return People(code, subjects, np.full(len(subjects), self.sides.only_group))
        keys = code + len(subjects) * self.sides.group.astype(np.int64)
        keys, of_sample = np.unique(keys, return_inverse=True)
        group, subject = np.divmod(keys, max(len(subjects), 1))
        return People(of_sample, subjects[subject], group)

    def cells(self, pairs: Pairs, across: int) -> Ints:
        """Return each pair's group, or `across` for a pair across groups."""
        gallery, probe = self.sides.group[pairs.gallery], self.sides.group[pairs.probe]
        return np.where(gallery == probe, gallery, across)

    def decisions(self, normalizer: Normalizer, pairs: Pairs, *, exact: bool = True) -> Floats:
        """Normalize the pairs' scores."""
        scores = self.exact(pairs) if exact else pairs.score
        return normalizer.decision(scores, self.sides, pairs.gallery, pairs.probe)

    def accepted(self, normalizer: Normalizer, threshold: float, cutoffs: Cutoffs, pairs: Pairs) -> Bools:
        """Mark exactly the pairs that reach the threshold. Only borderline ones are rescored."""
        low, high = cutoffs.band(self.sides, pairs.gallery, pairs.probe)
        accepted: Bools = pairs.score > high + self.score_error
        doubtful = np.flatnonzero((pairs.score >= low - self.score_error) & ~accepted)
        if len(doubtful):
            accepted[doubtful] = self.decisions(normalizer, pairs[doubtful]) >= threshold
        return accepted


@dataclass(frozen=True)
class Sizes:
    """Numbers of pairs by cell. They are exact, but for the last cell of all-against-all pairs."""

    impostors: Ints
    genuines: Ints
    failed_genuines: Ints  # those that count as rejected; they are not among `genuines`


class PairSource(ABC):
    """All the comparisons of a protocol. It holds no data, and travels to the tasks."""

    groups: int
    # Whether chunks compute their impostor scores, so that the high ones are worth keeping between passes.
    computed: bool = False

    @abstractmethod
    def chunk(self, number: int) -> PairChunk: ...

    @abstractmethod
    def sizes(self) -> Sizes: ...

    @abstractmethod
    def chunk_pairs(self) -> Floats:
        """Estimate how many impostor pairs (row 0) and genuine pairs (row 1) each chunk has."""

    @abstractmethod
    def seconds_per_pair(self) -> float:
        """Estimate what `PairChunk.impostors` takes."""

    @abstractmethod
    def grid(self, bins: int) -> Floats:
        """Return the edges of about this many bins that resolve the scores."""

    def spread_chunks(self, shares: Floats) -> Floats:
        """Choose chunks that hold at least about these shares of each cell's impostor pairs.

        Return how many pairs each pair of a chunk then stands for: 0 for a chunk that is passed over.
        """
        return np.ones(self.chunk_pairs().shape[1])
