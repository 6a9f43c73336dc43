"""The thresholds and error counts that verification and 1:N search both hand to the statistics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.passes.subject_counts import SubjectSums, as_squares
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.evidence import Counts, Evidence


@dataclass(frozen=True)
class OperatingPoint:
    """One normalization method at one decision threshold, with the target FMR, if any, that it is for."""

    method: str
    normalizer: Normalizer
    target_fmr: float | None
    threshold: float  # on the scale of the normalizer's decisions
    given: bool  # whether the threshold came from outside these pairs

    @property
    def fixed(self) -> bool:
        """Whether the threshold was set in advance, and not estimated for a target FMR on any pairs."""
        return self.given and self.target_fmr is None

    @property
    def shown_threshold(self) -> float:
        """The threshold on the scale of the normalized scores that users see."""
        return float(self.normalizer.output(np.array([self.threshold]))[0])


@dataclass(frozen=True, kw_only=True)
class ErrorCounts:
    """Each group's numbers of pairs and errors at each operating point (one method at one threshold).

    In a 1:N search, non-mated searches count as impostor pairs and mated ones as genuine pairs.
    """

    groups: list[str]
    points: list[OperatingPoint]  # each method in turn, at each target
    counts: Counts
    evidence: Evidence | None  # None if there are to be no intervals
    subjects: Ints | None = None  # by group, if they were counted
    found_on: ErrorCounts | None = None  # where the thresholds were found, if not on these pairs

    @property
    def normalizers(self) -> Mapping[str, Normalizer]:
        return {point.method: point.normalizer for point in self.points}

    @property
    def baselines(self) -> Ints:
        """For each operating point, the index of the baseline's (first method's) point at the same target."""
        return np.arange(len(self.points)) % (len(self.points) // len(self.normalizers))

    @property
    def trials(self) -> int:
        """The total number of impostor and genuine pairs, or of non-mated and mated searches."""
        return int(self.counts.impostors.sum() + self.counts.genuines.sum())

    def with_thresholds_of(self, source: ErrorCounts | None) -> ErrorCounts:
        """Return a copy marked as using thresholds that were found on other data, whose counts are `source`.

        Only `found_on` and the points' `given` change, and no threshold or count. If `source` is None, the
        result is `self`.
        """
        if not source:
            return self
        # A method that only follows a fixed threshold's FMR has no fixed threshold here either.
        fixed = {point.method for point in source.points if point.fixed}
        points = [
            replace(point, given=point.target_fmr is not None or point.method in fixed)
            for point in self.points
        ]
        return replace(self, points=points, found_on=source.found_on or source)


def evidence_of(
    counts: Counts, sums: SubjectSums, pair_squares: Floats | None = None, *, independent: bool = False
) -> Evidence:
    """Combine error counts and per-subject sums into the `Evidence` that intervals are computed from.

    `counts` has the errors at each point, then at their looser neighbours, then at their stricter ones.
    `pair_squares` are the sums over pairs of subjects, which searches do not have.
    """
    points = len(sums.overall_rates) - 1
    return Evidence(
        counts=counts.at(slice(points)),
        looser=counts.at(slice(points, 2 * points)),
        stricter=counts.at(slice(2 * points, 3 * points)),
        subjects=sums.subjects[0],
        impostor_subjects=sums.subjects[1],
        genuine_subjects=sums.subjects[2],
        impostors_by_subject_pair=None if pair_squares is None else as_squares(pair_squares),
        impostors_by_subject=as_squares(sums.squares[0]),
        genuines_by_subject=as_squares(sums.squares[1]),
        buckets=sums.bucket_table(),
        independent=independent,
        by_person=sums.by_person(),
    )
