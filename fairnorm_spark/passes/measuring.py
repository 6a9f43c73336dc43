"""Sample, find every method's thresholds, and count its errors, in passes that all the methods share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import PairSource, Sizes
from fairnorm_spark.passes.base import ErrorPass, Runner
from fairnorm_spark.passes.counting import TOTALS, CountAt, CountPass, Totals
from fairnorm_spark.passes.extremes import ExtremeSearch
from fairnorm_spark.passes.sampling import Sampled, SamplePass
from fairnorm_spark.passes.subject_counts import SubjectSums, as_squares
from fairnorm_spark.passes.thresholds import Fixed, Fmr, find_thresholds
from fairnorm_spark.stats.arrays import Ints
from fairnorm_spark.stats.bracket import SampledRanks
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.sums import Range, total


@dataclass(frozen=True)
class Measuring:
    """What to measure."""

    groups: list[str]
    targets: Sequence[Fmr | Fixed]
    sample_size: int
    seed: int
    intervals: bool
    curves: bool
    independent: bool = False  # whether the subjects are only stand-ins
    by_subject: bool = False  # whether to count each group's people, even with no intervals
    most_subjects: Mapping[int, int] | None = None  # by group, where only one side's people are its own
    # Makes the passes over errors, once the thresholds are known.
    followers: Callable[[list[OperatingPoint], list[Sampled]], Sequence[ErrorPass[Any]]] | None = None


@dataclass(frozen=True)
class OperatingPoint:
    method: str
    normalizer: Normalizer
    target_fmr: float | None
    threshold: float  # on the scale of the normalizer's decisions
    given: bool  # whether the threshold came from outside these pairs

    @property
    def fixed(self) -> bool:
        """Whether the threshold is the system's or its model's own, and so carries no noise."""
        return self.given and self.target_fmr is None


@dataclass(frozen=True)
class Measurement:
    """Thresholds and counts. Everything that follows is pandas."""

    normalizers: Mapping[str, Normalizer]
    groups: list[str]
    points: list[OperatingPoint]  # each method in turn, at each target
    counted_at: list[CountAt]  # the points, and then thresholds near them
    totals: Totals
    evidence: Evidence | None
    samples: list[Sampled]
    sizes: Sizes
    passes: int
    kernels: dict[str, int]
    subjects: Ints | None  # by group, if they were counted
    extremes: Range | None  # of the decisions beyond the sample's, by [normalizer, genuine, group]
    followed: Sequence[tuple[ErrorPass[Any], list[Any]]] = ()  # each with what it finished under its keys
    found_on: Measurement | None = None  # where the thresholds were found, if not on these pairs


def measure(
    runner: Runner,
    source: PairSource,
    normalizers: Mapping[str, Normalizer],
    request: Measuring,
    stage: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Measurement | None:
    """Measure each normalizer at each target, or return None if there is no impostor pair."""
    ordered, targets, intervals = list(normalizers.values()), request.targets, request.intervals
    if not source.sizes().impostors.any():
        return None
    with stage("sampling"):
        sampling = SamplePass(source, ordered, request.sample_size, request.seed, curves=request.curves)
        samples = list(runner.run_by_key(sampling, source).values())
    with stage("finding thresholds"):
        sampled = (samples[0].sizes < [source.sizes().impostors, source.sizes().genuines])[:, :-1]
        extremes = ExtremeSearch.of(ordered, samples, sampled) if request.curves and sampled.any() else None
        thresholds = find_thresholds(
            runner, source, ordered, samples, targets, neighbours=intervals, extremes=extremes
        )
    if not thresholds.impostors[0]:
        return None

    points, found = [], []
    for index, (name, normalizer) in enumerate(normalizers.items()):
        for target, result in zip(targets, thresholds.found[index], strict=True):
            assert result
            given = target.thresholds if isinstance(target, Fixed) else {}
            threshold = given.get(index, result.threshold)
            points.append(OperatingPoint(name, normalizer, target.rate, threshold, index in given))
            found.append(replace(result, looser=min(result.looser, threshold)))
    owners = [index for index in range(len(ordered)) for _ in targets]
    counted_at = [CountAt(owner, point.threshold) for owner, point in zip(owners, points, strict=True)]
    if intervals:
        counted_at += [CountAt(owner, result.looser) for owner, result in zip(owners, found, strict=True)]
        counted_at += [CountAt(owner, result.stricter) for owner, result in zip(owners, found, strict=True)]
    if request.curves and (sampling.rates[0, :-1] < 1).any():
        counted_at += [
            CountAt(i, t)
            for i, sample in enumerate(samples)
            for t in _tail_thresholds(sample.ranks, thresholds.tail.floors[i])
        ]

    with stage("counting errors"):
        followers = request.followers(points, samples) if request.followers else ()
        counting = CountPass(
            source,
            ordered,
            thresholds.tail,
            counted_at,
            len(points),
            by_subject=intervals or request.by_subject,
            followers=followers,
        )
        counted = runner.run_by_key(counting, source)
    totals, (subject_sums, *followed) = counted[TOTALS], counting.results(counted)
    if totals.false_matches[: len(points)].sum(axis=1).tolist() != [own.false_matches for own in found]:
        raise RuntimeError("The count of false matches disagrees with the search for the thresholds.")
    evidence, people = None, None
    if subject_sums:
        sums = total(subject_sums)
        people = sums.subjects.copy()
        for code, most in (request.most_subjects or {}).items():
            people[:, code] = np.minimum(people[:, code], most)
        if intervals:
            evidence = evidence_of(totals, replace(sums, subjects=people), len(points), request.independent)
    figures = points, counted_at, totals, evidence, samples, source.sizes()
    subjects = None if people is None or request.independent else people[0, :-1]
    return Measurement(
        normalizers,
        request.groups,
        *figures,
        thresholds.passes,
        thresholds.kernels,
        subjects,
        thresholds.extremes if extremes else None,
        list(zip(followers, followed, strict=True)),
    )


def evidence_of(totals: Totals, sums: SubjectSums, points: int, independent: bool = False) -> Evidence:
    """Arrange counts at so many points, then at their looser neighbours, and then at their stricter ones."""
    at, looser, stricter = np.arange(3 * points).reshape(3, -1).tolist()
    return Evidence(
        counts=totals.at(at),
        looser=totals.at(looser),
        stricter=totals.at(stricter),
        subjects=sums.subjects[0],
        impostor_subjects=sums.subjects[1],
        genuine_subjects=sums.subjects[2],
        impostors_by_subject_pair=as_squares(totals.pair_squares) if totals.pair_squares.ndim > 1 else None,
        impostors_by_subject=as_squares(sums.squares[0]),
        genuines_by_subject=as_squares(sums.squares[1]),
        buckets=sums.bucket_table(),
        independent=independent,
    )


def _tail_thresholds(ranks: SampledRanks, floor: float) -> list[float]:
    """Choose thresholds for exact points of the DET curve, where the sample runs thin and beyond its end."""
    known = [
        score for rank in (300, 100, 30, 10, 3) if np.isfinite(score := ranks.at_or_below(rank * ranks.step))
    ]
    if len(known) > 1:
        known += [known[-1] + (known[-1] - known[0]) / (len(known) - 1) * step for step in range(1, 9)]
    return sorted({score for score in known if score >= floor})
