"""Each test sample's own centre and scale, computed block by block beside its vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from fairnorm_spark.engine.blocks import Block, Blocks
from fairnorm_spark.engine.cluster import Cluster, load, save
from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.methods.base import Profile, Role
from fairnorm_spark.methods.references import ClusterReference, CohortScores, Reference, profile_of
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.moments import Moments
from fairnorm_spark.storage.files import Location

# For each profile, the saved `Reference` that serves each group code.
References = Mapping[Profile, Sequence[Location]]
# By profile and group: the moments of all the scores of the group's samples of the profile's role.
Pooled = dict[tuple[Profile, int], Moments]


@dataclass(frozen=True)
class CohortVectors:
    """The cohort's `prepared` vectors of one role, read a block at a time."""

    packed: Blocks
    role: Role | None

    @classmethod
    def of(cls, packed: Blocks, role: Role, group: int | None = None) -> CohortVectors:
        blocks = tuple(block for block in packed.blocks if group in (None, block.group))
        return cls(replace(packed, blocks=blocks), role if packed.has_roles else None)

    def __iter__(self) -> Iterator[Floats]:
        return (self.packed.prepared(block, self.role) for block in self.packed.blocks)

    def __len__(self) -> int:
        spans = (self.packed.span(block, self.role) for block in self.packed.blocks)
        return sum(span.stop - span.start for span in spans)


@dataclass(frozen=True)
class _Job:
    packed: Blocks
    references: References
    divisors: frozenset[Profile]
    ddof: int
    keep_roles: bool


def add_profiles(
    cluster: Cluster,
    packed: Blocks,
    references: References,
    divisors: frozenset[Profile],
    ddof: int,
    *,
    keep_roles: bool,
    cohort_size: int = 0,
) -> tuple[Blocks, Pooled]:
    """The scales of `divisors` must not be 0. With `keep_roles`, a sample serves only in its own role.

    `cohort_size` is how many cohort vectors each sample is multiplied with, for planning.
    """
    packed = packed.with_profiles(cluster.folder("profiles"))
    per_sample = packed.length * (len(references) * packed.length + cohort_size) * 6e-11
    tasks = cluster.plan([block.usable * per_sample for block in packed.blocks])
    results = cluster.run(partial(_profile_task, _Job(packed, references, divisors, ddof, keep_roles)), tasks)
    pooled: Pooled = defaultdict(Moments)
    for place, moments in sorted((entry for task in results for entry in task), key=lambda entry: entry[0]):
        for profile, part in moments.items():
            pooled[profile, packed.blocks[place].group] += part
    return packed, pooled


def _profile_task(job: _Job, places: list[int]) -> list[tuple[int, dict[Profile, Moments]]]:
    reference_at = lru_cache(maxsize=8)(load)
    results = []
    for place in places:
        block = job.packed.blocks[place]
        references = {
            p: (files[block.group], reference_at(files[block.group])) for p, files in job.references.items()
        }
        results.append((place, _profile_block(job, block, references)))
    return results


def _profile_block(
    job: _Job, block: Block, references: dict[Profile, tuple[Location, Reference]]
) -> dict[Profile, Moments]:
    packed, vectors = job.packed, job.packed.prepared(block)
    profiles, pooled = {}, {}
    known: dict[tuple[Location, int, int], CohortScores] = {}  # with no roles, M1 and M2 share their work
    for profile, (file, reference) in references.items():
        own = packed.span(block, profile.role)
        span = own if job.keep_roles else slice(0, block.usable)
        # Rows that never serve in this role get a centre that no score reaches.
        values = profiles[profile.key] = np.tile([[1e50], [1.0]], block.ends[3])
        if isinstance(reference, ClusterReference):
            values[:, span] = profile_of(reference, packed.similarity, vectors[span], job.ddof)
            continue
        key = file, span.start, span.stop
        scores = known[key] = known.get(key) or reference.scores(packed.similarity, vectors[span])
        values[:, span] = scores.profile(job.ddof)
        pooled[profile] = scores.pooled(np.r_[own] - span.start)
        if profile in job.divisors and not values[1].all():
            flat = packed.rows(block).sample_id.filter(values[1] == 0).to_pylist()
            raise InputError(
                f"The scores of {examples(flat)} against the cohort have no variance, so a per-sample "
                "method cannot normalize them. Use a larger cohort, or other methods."
            )
    assert packed.profiles
    save(profiles, packed.profiles / str(block.number))
    return pooled
