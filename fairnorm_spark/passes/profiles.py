"""Compute each sample's profile, its centre and scale against the cohort, a block at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.methods.base import Profile, Role
from fairnorm_spark.methods.references import ClusterReference, CohortScores, SampleReference, profile_of
from fairnorm_spark.pairs.blocks import Block, Blocks
from fairnorm_spark.pairs.kernels.choice import KernelSetting, setting_for
from fairnorm_spark.pairs.neighbours import highest_scores
from fairnorm_spark.passes.base import Pass, Runner
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.moments import Moments
from fairnorm_spark.stats.similarity import prepared
from fairnorm_spark.stats.sums import Additive, ByKey
from fairnorm_spark.storage.arrow_files import Saved, save
from fairnorm_spark.storage.files import Location

# For each profile, the saved `Reference` that serves each group code.
References = Mapping[Profile, Sequence[Saved]]
# By profile and group: the moments of all the scores of the group's samples of the profile's role.
Pooled = ByKey[tuple[Profile, int], Moments]
_MIN_TIMED_PAIRS = 2e7  # of one block; fewer do not repay timing the kernels


@dataclass(frozen=True)
class CohortVectors:
    """An iterable over the cohort's vectors of one role, or of both, which reads one matrix per block.

    The vectors are in float64, and of unit length under the cosine. It can be iterated more than once.
    """

    table: Blocks
    role: Role | None
    # Under `group_side`, that side. Every group has copies of the other side's samples, so those are read
    # from the first group only.
    labelled_side: Role | None = None

    @classmethod
    def of(cls, table: Blocks, role: Role, group: int | None = None) -> CohortVectors:
        """Select the cohort's samples of one role: those of one group, or of all groups."""
        blocks = tuple(block for block in table.blocks if group in (None, block.group))
        return cls(replace(table, blocks=blocks), role if table.has_roles else None)

    def parts(self) -> list[tuple[Block, slice]]:
        """List the blocks, each with the span of its rows that this selection includes."""
        parts = []
        for block in self.table.blocks:
            role = self.role
            if role is None and block.group != self.table.blocks[0].group:
                role = self.labelled_side
            parts.append((block, self.table.span(block, role)))
        return parts

    def subjects(self) -> Iterator[Ints]:
        return (block.rows().subject[span] for block, span in self.parts())

    def __iter__(self) -> Iterator[Floats]:
        return (prepared(self.table.similarity, block.vectors()[span]) for block, span in self.parts())

    def __len__(self) -> int:
        return sum(span.stop - span.start for _, span in self.parts())


def neighbour_scores(
    table: Blocks, vectors: Floats, subjects: Ints, reference: SampleReference, kernel: KernelSetting
) -> Floats:
    """Return each vector's `reference.top` highest scores against the cohort's vectors in `reference`.

    The result has a rising row for each vector. If the cohort's vectors are `CohortVectors`, which know their
    subjects, samples of the vector's own subject are left out.
    """
    cohort = reference.chunks
    assert reference.top
    both_subjects = (subjects, cohort.subjects()) if isinstance(cohort, CohortVectors) else None
    cohort_size = _size(reference)
    kernel = setting_for(kernel, sum(block.usable for block in table.blocks) * cohort_size)
    kernel = setting_for(kernel, len(vectors) * cohort_size, _MIN_TIMED_PAIRS)
    return highest_scores(table, vectors, cohort, reference.top, kernel, both_subjects)


def _size(reference: SampleReference) -> int:
    """Count the cohort vectors that `reference` holds."""
    return (
        len(reference.chunks)
        if isinstance(reference.chunks, CohortVectors)
        else sum(map(len, reference.chunks))
    )


@dataclass(frozen=True)
class Profiled(Additive):
    """The state of `ProfilePass`: where each block's profiles were saved, and the scores' moments."""

    saved: ByKey[int, Saved]  # by block
    pooled: Pooled


@dataclass(frozen=True)
class ProfilePass(Pass[Block, Profiled]):
    """Computes and saves each sample's profiles: the centres and scales that normalize its scores.

    They come from the cohort data in `references`, one block of samples at a time. Raise `InputError` if a
    profile in `divisors` has a scale of 0, because a sample's scores against the cohort do not vary.
    """

    table: Blocks
    references: References
    divisors: Collection[Profile]  # those whose scales must not be 0
    ddof: int
    keep_roles: bool  # whether a sample serves only in its own role
    folder: Location
    kernel: KernelSetting
    steady = True

    def seconds(self, source: Blocks) -> Floats:
        loaded = [saved[0].load() for saved in self.references.values()]
        rows = sum(
            _size(reference) if isinstance(reference, SampleReference) else source.length
            for reference in loaded
        )
        return np.array([block.usable * source.length * rows * 3e-11 + 2e-3 for block in source.blocks])

    def scan(self, chunk: Block) -> Profiled:
        table = self.table
        vectors = self.table.prepared(chunk)
        profiles = dict(chunk.sides().profiles)
        pooled = Pooled()
        # With no roles, M1 and M2 score the same rows against the same reference, so that is done once.
        scored: dict[tuple[Saved, int, int], CohortScores] = {}
        # The profile with the largest `top` comes first, so that its search for neighbours serves the rest.
        searched: dict[tuple[object, ...], Floats] = {}
        loaded = {profile: by_group[chunk.group].load() for profile, by_group in self.references.items()}
        for profile in sorted(loaded, key=lambda profile: -(getattr(loaded[profile], "top", None) or 0)):
            role_rows = table.span(chunk, profile.role)
            reference = loaded[profile]
            span = role_rows if self.keep_roles else slice(0, chunk.usable)
            # Rows that never serve in this role get a centre that no score reaches.
            values = profiles[profile.key] = np.tile([[1e50], [1.0]], chunk.size)
            if isinstance(reference, ClusterReference):
                values[:, span] = profile_of(reference, table.similarity, vectors[span], self.ddof)
            elif isinstance(reference, SampleReference) and reference.top:
                cohort_role = getattr(reference.chunks, "role", None if profile.is_offset else profile.role)
                if (search := (cohort_role, span.start, span.stop)) not in searched:
                    subjects = chunk.rows().subject[span]
                    searched[search] = neighbour_scores(
                        table, vectors[span], subjects, reference, self.kernel
                    )
                values[:, span] = reference.from_highest(searched[search], vectors[span], self.ddof)
            else:
                key = self.references[profile][chunk.group], span.start, span.stop
                if key not in scored:
                    scored[key] = reference.scores(table.similarity, vectors[span])
                scores = scored[key]
                values[:, span] = scores.profile(self.ddof)
                pooled[profile, chunk.group] = scores.pooled(np.r_[role_rows] - span.start)
            if profile in self.divisors and not values[1].all():
                constant_ids = chunk.rows().sample_id.take(np.flatnonzero(values[1] == 0)).to_pylist()
                raise InputError(
                    f"The scores of {examples(constant_ids)} against the cohort have no variance, so a "
                    "per-sample method cannot normalize them. Use a larger cohort, or other methods."
                )
        return Profiled(saved=ByKey({chunk.number: save(profiles, self.folder)}), pooled=pooled)


def add_profiles(
    runner: Runner,
    table: Blocks,
    references: References,
    divisors: Collection[Profile],
    ddof: int,
    *,
    keep_roles: bool,
    kernel: KernelSetting = "auto",
) -> tuple[Blocks, Pooled]:
    """Compute each sample's centres and scales against the cohort, and return the table with them attached.

    Also return, by profile and group, the moments of the samples' scores against the cohort. Raise
    `InputError` if a profile in `divisors` gets a scale of 0. With `keep_roles`, a sample gets only the
    profiles of its own role.
    """
    profiled = runner.run(
        ProfilePass(
            table=table,
            references=references,
            divisors=divisors,
            ddof=ddof,
            keep_roles=keep_roles,
            folder=runner.folder("profiles"),
            kernel=kernel,
        ),
        table,
    )
    return table.with_profiles([profiled.saved[block.number] for block in table.blocks]), profiled.pooled
