"""Measure pairs in three steps, each of which all the methods share: sample, find thresholds, count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import PairSource, Sizes
from fairnorm_spark.passes.base import ErrorPass, Runner
from fairnorm_spark.passes.counting import TOTALS, CountAt, CountPass, Totals
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint, evidence_of
from fairnorm_spark.passes.extremes import ExtremeSearch
from fairnorm_spark.passes.sampling import Sampled, SamplePass
from fairnorm_spark.passes.tail import Tail
from fairnorm_spark.passes.thresholds import Fixed, Fmr, find_thresholds
from fairnorm_spark.stats.bracket import SampledRanks
from fairnorm_spark.stats.sums import Range, total


@dataclass(frozen=True, kw_only=True)
class Measuring:
    """A request to measure some normalizers on a source of pairs."""

    source: PairSource
    normalizers: Mapping[str, Normalizer]
    groups: list[str]
    targets: Sequence[Fmr | Fixed]
    sample_size: int
    seed: int
    intervals: bool
    curves: bool
    independent: bool = False  # whether the subjects are only stand-ins
    by_subject: bool = False  # whether to count each group's people, even with no intervals
    most_subjects: Mapping[int, int] | None = None  # by group, where only one side's people are its own


@dataclass(frozen=True, kw_only=True)
class FoundPoints:
    """The operating points of every method and target, with what the pass that counts errors needs.

    That is every threshold to count at, the tail of high-scoring pairs, and the false matches that the count
    must reproduce. It also records the passes, kernels and extreme scores from finding the thresholds.
    """

    points: list[OperatingPoint]
    counted_at: list[CountAt]  # the points, and then thresholds near them
    false_matches: list[int]  # at each point, as the search counted them
    tail: Tail
    passes: int
    kernels: dict[str, int]  # how many impostor pairs each kernel screened
    extremes: Range | None  # of the decisions beyond the sample's, by [normalizer, genuine, group]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The result of measuring methods on pairs: error counts, thresholds, and summaries of sampled scores.

    It also has the numbers of pairs, and the results of any further passes that ran with the counting.
    """

    errors: ErrorCounts
    found: FoundPoints
    totals: Totals  # at each of `found.counted_at`
    samples: list[Sampled]  # by normalizer
    sizes: Sizes
    followed: Sequence[tuple[ErrorPass[Any], list[Any]]] = ()  # each with what it finished under its keys


def sample_pairs(runner: Runner, request: Measuring) -> list[Sampled]:
    """Draw a seeded sample of the pairs, and return a summary of their scores for each normalizer."""
    normalizers = list(request.normalizers.values())
    sampling = SamplePass(
        request.source, normalizers, request.sample_size, request.seed, curves=request.curves
    )
    return list(runner.run_by_key(sampling, request.source).values())


def find_points(runner: Runner, request: Measuring, samples: list[Sampled]) -> FoundPoints | None:
    """Find each normalizer's exact threshold for each target, and list the thresholds to count errors at.

    Those include a looser and a stricter one for intervals, and high ones for DET curves. With no impostor
    pairs nothing can be found, so the result is None unless the request gives every threshold.
    """
    source, normalizers = request.source, list(request.normalizers.values())
    sizes = source.sizes()
    is_sampled = (samples[0].sizes < [sizes.impostors, sizes.genuines])[:, :-1]
    if not sizes.impostors.any():
        return _given_points(request)
    extremes = None
    if request.curves and is_sampled.any():
        extremes = ExtremeSearch.of(normalizers, samples, is_sampled)
    thresholds = find_thresholds(
        runner, source, normalizers, samples, request.targets, neighbours=request.intervals, extremes=extremes
    )
    if not thresholds.impostors[0]:
        return _given_points(request)

    points, at, looser, stricter, false_matches = [], [], [], [], []
    for index, (name, normalizer) in enumerate(request.normalizers.items()):
        for target, result in zip(request.targets, thresholds.found[index], strict=True):
            assert result
            given = target.thresholds if isinstance(target, Fixed) else {}
            threshold = given.get(index, result.threshold)
            points.append(OperatingPoint(name, normalizer, target.rate, threshold, given=index in given))
            at.append(CountAt(index, threshold))
            looser.append(CountAt(index, min(result.looser, threshold)))
            stricter.append(CountAt(index, result.stricter))
            false_matches.append(result.false_matches)
    counted_at = [*at, *looser, *stricter] if request.intervals else at
    if request.curves and is_sampled[0].any():
        for index, sample in enumerate(samples):
            in_tail = _tail_thresholds(sample.ranks, thresholds.tail.floors[index])
            counted_at += [CountAt(index, threshold) for threshold in in_tail]
    return FoundPoints(
        points=points,
        counted_at=counted_at,
        false_matches=false_matches,
        tail=thresholds.tail,
        passes=thresholds.passes,
        kernels=thresholds.kernels,
        extremes=thresholds.extremes if extremes else None,
    )


def _given_points(request: Measuring) -> FoundPoints | None:
    """Make operating points from given thresholds alone, or return None if any would have to be found."""
    points, at = [], []
    for index, (name, normalizer) in enumerate(request.normalizers.items()):
        for target in request.targets:
            if not isinstance(target, Fixed) or index not in target.thresholds:
                return None
            threshold = target.thresholds[index]
            points.append(OperatingPoint(name, normalizer, target.rate, threshold, given=True))
            at.append(CountAt(index, threshold))
    return FoundPoints(
        points=points,
        counted_at=3 * at if request.intervals else at,  # a given threshold is its own neighbour
        false_matches=[0] * len(points),
        tail=Tail(floors=(), cutoffs=(), share=0.0, folder=None, kept={}),
        passes=0,
        kernels={},
        extremes=None,
    )


def count_errors(
    runner: Runner,
    request: Measuring,
    samples: list[Sampled],
    found: FoundPoints,
    followers: Sequence[ErrorPass[Any]] = (),
) -> Measurement:
    """Count each group's false matches and false non-matches at the thresholds in `found`, in one pass.

    It also gathers the sums by subject that intervals need. `followers` are further passes, which get each
    chunk with its errors during the same reading. Raise `RuntimeError` if the false matches differ from those
    counted while the thresholds were found.
    """
    points = len(found.points)
    counting = CountPass(
        request.source,
        list(request.normalizers.values()),
        found.tail,
        found.counted_at,
        points,
        by_subject=request.intervals or request.by_subject,
        followers=followers,
    )
    finished = runner.run_by_key(counting, request.source)
    totals: Totals = finished[TOTALS]
    subject_sums, *followed = counting.results(finished)
    if totals.false_matches[:points].sum(axis=1).tolist() != found.false_matches:
        raise RuntimeError("The count of false matches disagrees with the search for the thresholds.")

    evidence, subjects = None, None
    if subject_sums:
        sums = total(subject_sums)
        people = sums.subjects.copy()
        for code, most in (request.most_subjects or {}).items():
            people[:, code] = np.minimum(people[:, code], most)
        if not request.independent:
            subjects = people[0, :-1]
        if request.intervals:
            sums = replace(sums, subjects=people)
            evidence = evidence_of(totals.counts, sums, totals.pair_squares, independent=request.independent)
    return Measurement(
        errors=ErrorCounts(
            groups=request.groups,
            points=found.points,
            counts=totals.counts.at(slice(points)),
            evidence=evidence,
            subjects=subjects,
        ),
        found=found,
        totals=totals,
        samples=samples,
        sizes=request.source.sizes(),
        followed=list(zip(followers, followed, strict=True)),
    )


def _tail_thresholds(ranks: SampledRanks, floor: float) -> list[float]:
    """Choose high thresholds at which to count exact DET points, where the sample has few scores or none.

    They are a few of the highest sampled impostor scores, and eight even steps beyond. They are returned in
    rising order, without any below `floor`.
    """
    known = [
        score for rank in (300, 100, 30, 10, 3) if np.isfinite(score := ranks.at_or_below(rank * ranks.step))
    ]
    if len(known) > 1:
        known += [known[-1] + (known[-1] - known[0]) / (len(known) - 1) * step for step in range(1, 9)]
    return sorted({score for score in known if score >= floor})
