"""Comparisons as the counting passes see them, whether they are tiles, listed pairs or given scores.

A source is cut into units. All impostor pairs of two subjects lie in one unit, which is what lets one
task add up the errors of a pair of subjects.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Cutoffs, Normalizer, Sides
from fairnorm_spark.stats.arrays import Bools, Floats, Ints

BATCH = 1 << 19
# The score of a genuine pair that failed to acquire: below every threshold.
FAILED = -np.inf


@dataclass(frozen=True)
class Pairs:
    """Pairs as two rows of their unit's samples, and their scores."""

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
        return cls(
            *(np.concatenate([getattr(p, name) for p in parts]) for name in ("gallery", "probe", "score"))
        )

    def compact(self, samples: int) -> Pairs:
        """With rows in the fewest bytes, for storage."""
        kind = np.min_scalar_type(samples)
        return Pairs(self.gallery.astype(kind), self.probe.astype(kind), self.score)

    def widened(self) -> Pairs:
        """In the types that NumPy indexes and compares fastest."""
        return Pairs(
            np.asarray(self.gallery, np.intp), np.asarray(self.probe, np.intp), np.asarray(self.score, float)
        )


@dataclass(frozen=True)
class People:
    """The distinct (subject, group) of a unit's samples."""

    of_sample: Ints
    subject: Ints
    group: Ints

    def pair_keys(self, pairs: Pairs) -> Ints:
        """One integer for each pair's unordered two people."""
        first, second = self.of_sample[pairs.gallery], self.of_sample[pairs.probe]
        keys: Ints = np.minimum(first, second) * len(self.subject) + np.maximum(first, second)
        return keys


@dataclass(frozen=True)
class Structure:
    """How a unit's impostor pairs fall on its people."""

    within: Ints  # each person's pairs inside their group
    across: Ints  # and across groups
    squares: Floats  # by cell: the sum, over pairs of people, of the square of their number of pairs


class Unit(ABC):
    sides: Sides
    subject: Ints
    # How far a score from `impostors` may lie from the exact one.
    slack: float = 0.0

    @abstractmethod
    def impostors(self, gallery_floor: Floats, probe_floor: Floats) -> Iterator[Pairs]:
        """At least the impostor pairs whose score reaches their gallery's floor or their probe's."""

    @abstractmethod
    def genuines(self) -> Iterator[Pairs]:
        """All genuine pairs, with exact scores."""

    @abstractmethod
    def exact(self, pairs: Pairs) -> Floats: ...

    @abstractmethod
    def sample(self, rates: Floats, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
        """Impostor and genuine pairs with exact scores, each drawn at `rates[kind, cell]`."""

    @abstractmethod
    def impostor_scores(self) -> Iterator[tuple[int, Floats]]:
        """The float64 scores of all impostor pairs within groups, in pieces, each with its group."""

    @abstractmethod
    def count_impostors(self, among: Bools | None = None) -> int:
        """The impostor pairs, or those whose two samples are both marked."""

    @abstractmethod
    def census(self, groups: int) -> tuple[Ints, Ints]:
        """Impostor pairs by `gallery group × groups + probe group`: the codes that occur, and counts."""

    @abstractmethod
    def structure(self, groups: int) -> Structure: ...

    @abstractmethod
    def pairs_between(self, keys: Ints) -> Ints:
        """How many impostor pairs the two people of each of these `pair_keys` have."""

    @abstractmethod
    def ids(self) -> tuple[pa.Array, pa.Array]:
        """The sample id and the subject id of each sample."""

    @cached_property
    def people(self) -> People:
        subjects, code = np.unique(self.subject, return_inverse=True)
        if self.sides.only_group is not None:
            return People(code, subjects, np.full(len(subjects), self.sides.only_group))
        keys, of_sample = np.unique(
            code + len(subjects) * self.sides.group.astype(np.int64), return_inverse=True
        )
        group, subject = np.divmod(keys, max(len(subjects), 1))
        return People(of_sample, subjects[subject], group)

    def cells(self, pairs: Pairs, groups: int) -> Ints:
        """Each pair's group, or `groups` for a pair across groups."""
        gallery, probe = self.sides.group[pairs.gallery], self.sides.group[pairs.probe]
        return np.where(gallery == probe, gallery, groups)

    def decisions(self, normalizer: Normalizer, pairs: Pairs, *, exact: bool = True) -> Floats:
        scores = self.exact(pairs) if exact else pairs.score
        return normalizer.decision(scores, self.sides, pairs.gallery, pairs.probe)

    def accepted(self, normalizer: Normalizer, threshold: float, gate: Cutoffs, pairs: Pairs) -> Bools:
        """Exactly which pairs reach the threshold. Only the borderline ones are rescored and normalized."""
        low, high = gate.band(self.sides, pairs.gallery, pairs.probe)
        accepted: Bools = pairs.score > high + self.slack
        doubtful = np.flatnonzero((pairs.score >= low - self.slack) & ~accepted)
        if len(doubtful):
            accepted[doubtful] = self.decisions(normalizer, pairs[doubtful]) >= threshold
        return accepted


@dataclass(frozen=True)
class Sizes:
    """Pairs by cell: each group, then all pairs across groups. Exact, but for the last cell of tiles."""

    impostors: Ints
    genuines: Ints
    failed_genuines: Ints  # those that count as rejected; they are not among `genuines`


class Source(ABC):
    """All the comparisons of a protocol. It holds no data, and travels to the tasks."""

    groups: int
    # Whether `Unit.impostors` computes rough scores, so that its result is worth keeping between passes.
    computed: bool = False

    @property
    @abstractmethod
    def sizes(self) -> Sizes: ...

    @property
    @abstractmethod
    def unit_pairs(self) -> Floats:
        """About how many impostor pairs (row 0) and genuine pairs (row 1) each unit has."""

    @abstractmethod
    def unit(self, number: int) -> Unit: ...

    @abstractmethod
    def grid(self, bins: int) -> Floats:
        """Edges of about this many bins that resolve the scores."""

    @property
    @abstractmethod
    def seconds_per_pair(self) -> float:
        """About what `Unit.impostors` takes."""

    def sampled_units(self, rates: Floats) -> Floats:
        """The factor on the impostors' rates in each unit: 0 to pass it over, more to make up for others."""
        return np.ones(self.unit_pairs.shape[1])


def join_sides(parts: Sequence[Sides]) -> Sides:
    profiles = {key: np.hstack([part.profiles[key] for part in parts]) for key in parts[0].profiles}
    return Sides(np.concatenate([part.group for part in parts]), profiles)
