"""Count each person's samples, and those that failed to acquire."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from fairnorm_spark.methods.base import Role
from fairnorm_spark.pairs.blocks import FAILED_GALLERIES, Block, Blocks
from fairnorm_spark.passes.base import Pass
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.sums import Additive


@dataclass(frozen=True)
class FailureCounts(Additive):
    """Each group's people, samples and failures to acquire, with the sums that an interval needs.

    In the sums, a person has n samples, of which f failed.
    """

    people: Floats
    samples: Floats
    failures: Floats
    failures_squared: Floats  # Σf²
    failures_by_samples: Floats  # Σf·n
    samples_squared: Floats  # Σn²

    @classmethod
    def of(cls, subject: Ints, group: Ints, failed: Bools, groups: int) -> FailureCounts:
        """Count people, samples and failures to acquire in each of `groups` groups.

        The three arrays have one entry for each sample. A subject's samples must all be in one call.
        """
        subject_code = np.unique(subject, return_inverse=True)[1]
        people, person = np.unique(subject_code * groups + group, return_inverse=True)
        n, f = np.bincount(person).astype(float), np.bincount(person, failed).astype(float)

        def by_group(values: Floats) -> Floats:
            return np.asarray(np.bincount(people % groups, values, groups), float)

        return cls(
            people=by_group(np.ones(len(people))),
            samples=by_group(n),
            failures=by_group(f),
            failures_squared=by_group(f * f),
            failures_by_samples=by_group(f * n),
            samples_squared=by_group(n * n),
        )

    def of_groups(self, codes: Ints) -> FailureCounts:
        """Return the counts of only the groups with these codes, in the order of `codes`."""
        return FailureCounts(**{item.name: getattr(self, item.name)[codes] for item in fields(self)})


@dataclass(frozen=True)
class FailurePass(Pass[Block, FailureCounts]):
    """A pass over a table of embeddings that counts each group's people, samples and failures to acquire.

    Given a `role`, it counts only the gallery samples or only the probes.
    """

    groups: int
    role: Role | None = None

    def seconds(self, source: Blocks) -> Floats:
        return np.array([block.size * 2e-7 + 1e-3 for block in source.blocks])

    def scan(self, chunk: Block) -> FailureCounts:
        segment = np.repeat(range(4), np.diff(chunk.ends, prepend=0))
        counted = np.ones(chunk.size, bool) if self.role is None else segment % 2 == (self.role == "probe")
        subject, failed = chunk.rows().subject[counted], segment[counted] >= FAILED_GALLERIES
        return FailureCounts.of(subject, np.full(len(subject), chunk.group), failed, self.groups)
