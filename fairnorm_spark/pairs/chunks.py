"""The two types through which every pass sees comparisons: `PairSource`, and its `PairChunk`s.

All impostor pairs of two subjects lie in one chunk, so one task can add up the errors of a pair of subjects.
A *cell* is the pairs within one group or, in the last cell, all pairs across groups.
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

BATCH = 1 << 19  # about how many pairs are handled at a time
# The score of a genuine pair that failed to acquire: below every threshold.
FAILED = -np.inf


def narrowest(scores: Floats) -> Floats:
    """Return the scores as float32 if that changes none of them."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    return narrow if np.array_equal(narrow, scores) else scores


@dataclass(frozen=True)
class Pairs:
    """Scored pairs as parallel arrays: pair i has the samples `gallery[i]` and `probe[i]`, and `score[i]`.

    The samples are indices into those of a chunk. A distance is negated, so higher always means more alike.
    """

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
        """Concatenate any number of parts, even none."""
        if not parts:
            return cls(gallery=np.empty(0, np.intp), probe=np.empty(0, np.intp), score=np.empty(0))
        return cls(
            gallery=np.concatenate([part.gallery for part in parts]),
            probe=np.concatenate([part.probe for part in parts]),
            score=np.concatenate([part.score for part in parts]),
        )

    def compact(self, samples: int) -> Pairs:
        """Convert, for storage, to the smallest types that hold the scores and index this many samples."""
        index_type = np.min_scalar_type(samples)
        return Pairs(self.gallery.astype(index_type), self.probe.astype(index_type), narrowest(self.score))

    def widened(self) -> Pairs:
        """Return the pairs with `intp` indices and float64 scores, which undoes `compact`."""
        return Pairs(
            gallery=np.asarray(self.gallery, np.intp),
            probe=np.asarray(self.probe, np.intp),
            score=np.asarray(self.score, float),
        )


@dataclass(frozen=True)
class Ceilings:
    """A request that `PairChunk.impostors` also report the lowest-scoring pairs, through a callback.

    `receive` is called with batches that hold at least the impostor pairs at or under either sample's
    ceiling. Their `score` may be a placeholder, so get their scores from `PairChunk.exact`.
    """

    gallery: Floats  # each sample's ceiling where it is a pair's gallery sample
    probe: Floats  # and where it is the probe
    receive: Callable[[Pairs], None]


@dataclass(frozen=True)
class People:
    """The people in a chunk. A person is a subject within one group, so two labels make two people."""

    of_sample: Ints  # each sample's person
    subject: Ints  # each person's subject
    group: Ints  # and group

    def pair_keys(self, pairs: Pairs) -> Ints:
        """Return one integer for each pair's two people, whatever their order."""
        first, second = self.of_sample[pairs.gallery], self.of_sample[pairs.probe]
        keys: Ints = np.minimum(first, second) * len(self.subject) + np.maximum(first, second)
        return keys


@dataclass(frozen=True)
class PairsByPerson:
    """How many of a chunk's impostor pairs each of its `People` takes part in."""

    within: Ints  # each person's pairs inside their group
    across: Ints  # and across groups
    squares: Floats  # by cell: the sum, over pairs of people, of the square of their number of pairs


class PairChunk(ABC):
    """A part of the comparisons that fits in one task, with methods to score, sample and count its pairs.

    A chunk has its own list of samples, which `sides`, `subject` and all its `Pairs` refer to by index.
    """

    number: int  # its place in its source
    sides: Sides  # each sample's group and profiles
    subject: Ints  # the hash of each sample's subject id
    score_error: float = 0.0  # how far a score from `impostors` may lie from the exact one
    kernel: str | None = None  # which kernel `impostors` last used, if any

    @abstractmethod
    def impostors(
        self, gallery_floor: Floats, probe_floor: Floats, low: Ceilings | None = None
    ) -> Iterator[Pairs]:
        """Yield batches that hold at least the impostor pairs whose score reaches either sample's floor.

        A floor is the lowest score of interest. Each array has one for every sample, which applies when the
        sample is a pair's gallery sample or its probe. The scores lie within `score_error` of the exact ones.

        `low` also asks for the lowest pairs: see `Ceilings`.
        """

    @abstractmethod
    def genuines(self) -> Iterator[Pairs]:
        """Yield all the chunk's genuine pairs in batches, with exact scores.

        Under `on_invalid: reject`, the pairs that failed to acquire come too, with the score FAILED (−inf).
        """

    @abstractmethod
    def exact(self, pairs: Pairs) -> Floats:
        """Return the exact scores of some pairs from `impostors`."""

    @abstractmethod
    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        """Draw impostor pairs and genuine pairs at random, and return both with exact scores.

        `rates[genuine, group]` is a pair's chance to be drawn. The last column is for pairs across groups.
        """

    @abstractmethod
    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        """Yield (group code, float64 scores) in pieces, which cover all impostor pairs within groups."""

    @abstractmethod
    def count_impostors(self, among: Bools | None = None) -> int:
        """Count the impostor pairs, or only those whose two samples are both marked in `among`."""

    @abstractmethod
    def impostors_by_groups(self, groups: int) -> tuple[Ints, Ints]:
        """Count the impostor pairs by the groups of their two sides.

        Return codes, which are `gallery group × groups + probe group`, and the count for each code.
        """

    @abstractmethod
    def impostors_by_person(self, groups: int) -> PairsByPerson:
        """Count the impostor pairs of each of `people`, for the variance of an error rate."""

    @abstractmethod
    def partners(self, codes: Ints) -> tuple[Ints, Ints, Ints]:
        """Count each sample's impostor pairs within its group, split by the code of the other sample.

        `codes` gives each sample a number of 0 or more, such as its stratum. Return three arrays: samples,
        their partners' codes, and counts. A sample and a code may come several times, and then add up.
        """

    @abstractmethod
    def impostors_between(self, keys: Ints) -> Ints:
        """Count the impostor pairs between two people, for each key from `People.pair_keys`."""

    @abstractmethod
    def ids(self) -> tuple[pa.Array, pa.Array]:
        """Return each sample's sample id and subject id. A table of scores keeps them only for `explain`."""

    @cached_property
    def people(self) -> People:
        """The chunk's distinct people, each a subject within one group, and the person of each sample."""
        subjects, code = np.unique(self.subject, return_inverse=True)
        if self.sides.only_group is not None:
            return People(
                of_sample=code, subject=subjects, group=np.full(len(subjects), self.sides.only_group)
            )
        keys = code + len(subjects) * self.sides.group.astype(np.int64)
        keys, of_sample = np.unique(keys, return_inverse=True)
        group, subject = np.divmod(keys, max(len(subjects), 1))
        return People(of_sample=of_sample, subject=subjects[subject], group=group)

    def cells(self, pairs: Pairs, across: int) -> Ints:
        """Return each pair's group code, or the value `across` if its samples are of different groups."""
        gallery, probe = self.sides.group.take(pairs.gallery), self.sides.group.take(pairs.probe)
        return np.where(gallery == probe, gallery, across)

    def decisions(self, normalizer: Normalizer, pairs: Pairs, *, exact: bool = True) -> Floats:
        """Return each pair's normalized score, which is the value that is compared with a threshold.

        It is computed from the exact score or, with `exact=False`, from the possibly approximate
        `pairs.score`.
        """
        scores = self.exact(pairs) if exact else pairs.score
        return normalizer.decision(scores, self.sides, pairs.gallery, pairs.probe)

    def accepted(self, normalizer: Normalizer, threshold: float, cutoffs: Cutoffs, pairs: Pairs) -> Bools:
        """Mark the pairs whose exact normalized score reaches the threshold.

        `cutoffs` is that threshold in terms of raw scores. It decides most pairs, and only those close to it
        are rescored and normalized.
        """
        low, high = cutoffs.band(self.sides, pairs.gallery, pairs.probe)
        accepted: Bools = pairs.score > high + self.score_error
        doubtful = np.flatnonzero((pairs.score >= low - self.score_error) & ~accepted)
        if len(doubtful):
            accepted[doubtful] = self.decisions(normalizer, pairs[doubtful]) >= threshold
        return accepted


@dataclass(frozen=True)
class Sizes:
    """The numbers of impostor, genuine and failed genuine pairs, as three arrays.

    Each has an item for each group, and a last one for the pairs across groups.
    They are exact, except for that last item when the pairs are all against all.
    """

    impostors: Ints
    genuines: Ints
    failed_genuines: Ints  # those that count as rejected; they are not among `genuines`


class PairSource(ABC):
    """All the pairs that an audit compares, as numbered `PairChunk`s that are loaded on demand.

    It holds no vectors or scores itself, so it is small enough to be sent to every Spark task.
    """

    groups: int
    # Whether chunks compute their impostor scores, so that the high ones are worth keeping between passes.
    computed: bool = False

    @abstractmethod
    def chunk(self, number: int) -> PairChunk:
        """Load one chunk. This runs in a task."""

    @abstractmethod
    def sizes(self) -> Sizes:
        """Count the pairs within each group and across groups, without loading a chunk."""

    @abstractmethod
    def chunk_pairs(self) -> Floats:
        """Estimate how many impostor pairs (row 0) and genuine pairs (row 1) each chunk has."""

    @abstractmethod
    def seconds_per_pair(self) -> float:
        """Estimate the time that `PairChunk.impostors` takes for each pair."""

    @abstractmethod
    def grid(self, bins: int) -> Floats:
        """Return the edges of about this many bins, for a histogram of the scores."""

    def spread_chunks(self, shares: Floats) -> Floats:
        """Choose the chunks to sample pairs from, and return each chunk's weight, or 0 if it is not chosen.

        A weight is how many pairs one pair of the chunk stands for. `shares` is the part of the impostor
        pairs that the chosen chunks should hold, for each group and then across groups. By default every
        chunk is chosen, with the weight 1.
        """
        return np.ones(self.chunk_pairs().shape[1])
