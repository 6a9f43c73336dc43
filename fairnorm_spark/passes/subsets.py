"""Find raw-score thresholds within subsets of the pairs, by the same exact search as an audit's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.methods.normalizer import NEVER, Cutoffs, Normalizer, Sides
from fairnorm_spark.pairs.chunks import PairSource
from fairnorm_spark.passes.base import Runner
from fairnorm_spark.passes.sampling import SamplePass
from fairnorm_spark.passes.thresholds import Target, Thresholds, find_thresholds
from fairnorm_spark.stats.arrays import Bools, Floats, Ints

_SAMPLED_PAIRS = 1_000_000


@dataclass(frozen=True)
class Subset(Normalizer):
    """A normalizer that leaves scores raw, and counts only some of the pairs towards its thresholds.

    A pair counts if either sample's group code is `value` or, given the key of a `profile`, if either
    sample's centre under that profile is. If `value` is None, all pairs count.
    """

    value: int | None
    profile: str | None = None

    def members(self, sides: Sides) -> Bools:
        if self.value is None:
            return np.ones(len(sides.group), bool)
        return np.equal(sides.profiles[self.profile][0] if self.profile else sides.group, self.value)

    def decision(self, scores: Floats, sides: Sides, gallery: Ints, probe: Ints) -> Floats:
        return scores

    def cutoffs(self, threshold: float) -> Cutoffs:
        return _SubsetCutoffs(self, float(np.clip(threshold, -NEVER, NEVER)))


@dataclass(frozen=True)
class _SubsetCutoffs(Cutoffs):
    """The raw-score cut-offs of a `Subset`: the threshold for its pairs, and NEVER to reject all others."""

    subset: Subset
    threshold: float

    def band(self, sides: Sides, gallery: Ints, probe: Ints) -> tuple[Floats, Floats]:
        members = self.subset.members(sides)
        cutoff = np.where(members[gallery] | members[probe], self.threshold, NEVER)
        return cutoff, cutoff

    def floors(self, sides: Sides) -> tuple[Floats, Floats]:
        floor = np.where(self.subset.members(sides), self.threshold, NEVER)
        return floor, floor

    def ceilings(self, sides: Sides) -> tuple[Floats, Floats]:
        ceiling = np.where(self.subset.members(sides), self.threshold, -NEVER)
        return ceiling, ceiling


def thresholds_within(
    runner: Runner, source: PairSource, subsets: Sequence[Subset], target: Target, seed: int
) -> Thresholds:
    """Find the exact raw-score threshold that meets `target`, such as an FMR, in each subset of the pairs.

    In the result, `found[i][0]` is that of `subsets[i]`, or None if the subset has no impostor pairs.
    """
    samples = runner.run_by_key(SamplePass(source, subsets, _SAMPLED_PAIRS, seed, curves=False), source)
    return find_thresholds(runner, source, subsets, list(samples.values()), [target])
