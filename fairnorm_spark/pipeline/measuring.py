"""Find every method's thresholds and count its errors, in passes that all the methods share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.engine.counting import Mark, Totals, count
from fairnorm_spark.engine.sampling import Sampled, sample_pairs, sample_rates
from fairnorm_spark.engine.selection import Fixed, Fmr, Selection, Target, select
from fairnorm_spark.engine.subject_counts import as_squares
from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pipeline.comparisons import Compared, Comparisons
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.bracket import SampledRanks
from fairnorm_spark.stats.curves import Description, describe
from fairnorm_spark.stats.evidence import Evidence


@dataclass(frozen=True)
class OperatingPoint:
    method: str
    normalizer: Normalizer
    target_fmr: float | None
    threshold: float  # on the scale of the normalizer's decisions


@dataclass(frozen=True)
class Measurement:
    """The first marks are the operating points: each method in turn, at each target."""

    normalizers: Mapping[str, Normalizer]
    groups: list[str]
    points: list[OperatingPoint]
    marks: list[Mark]
    totals: Totals
    evidence: Evidence | None
    samples: list[Sampled[Description]]
    passes: int


def measure(
    comparisons: Comparisons,
    compared: Compared,
    normalizers: Mapping[str, Normalizer],
    *,
    intervals: bool,
    curves: bool,
) -> Measurement:
    """With a fixed threshold, the first normalizer is the baseline."""
    case, config, cluster, journal = (
        comparisons.case,
        comparisons.run.config,
        comparisons.run.cluster,
        comparisons.journal,
    )
    source, ordered = compared.source(), list(normalizers.values())
    fixed = case.system.threshold
    targets: list[Target] = [] if fixed is None else [Fixed(0.0 + case.sign * fixed)]
    targets += [Fmr(rate) for rate in config.targets(case.system)]
    failed = source.sizes.failed_genuines
    rates = sample_rates(source, config.sample_size)

    def described(index: int, group: int, impostors: Floats, genuines: Floats) -> Description:
        normalizer, failures = ordered[index], round(failed[group] * rates[1, group])
        return describe(
            impostors, genuines, failed_genuines=failures, output=normalizer.output, llr=normalizer.llr
        )

    no_impostors = InputError(
        f"{case.label or 'The protocol'} has no impostor pairs, so no threshold can be found."
    )
    if not source.sizes.impostors.any():
        raise no_impostors
    with journal.stage("sampling"):
        samples = sample_pairs(
            cluster, source, ordered, config.sample_size, config.seed, described if curves else None
        )
    with journal.stage("finding thresholds"):
        selection = select(cluster, source, ordered, samples, targets, neighbours=intervals)
    if not selection.impostors[0]:
        raise no_impostors

    points, found = [], []
    for index, (name, normalizer) in enumerate(normalizers.items()):
        for target, result in zip(targets, selection.found[index], strict=True):
            assert result
            threshold = target.threshold if isinstance(target, Fixed) and not index else result.threshold
            points.append(
                OperatingPoint(name, normalizer, target.rate if isinstance(target, Fmr) else None, threshold)
            )
            found.append(result)
    owners = [index for index in range(len(ordered)) for _ in targets]
    marks = [Mark(owner, point.threshold) for owner, point in zip(owners, points, strict=True)]
    if intervals:
        marks += [Mark(owner, result.looser) for owner, result in zip(owners, found, strict=True)]
        marks += [Mark(owner, result.stricter) for owner, result in zip(owners, found, strict=True)]
    if curves and (rates[0, :-1] < 1).any():
        marks += [
            Mark(i, t) for i, sample in enumerate(samples) for t in _tail_marks(sample.ladder, selection, i)
        ]

    with journal.stage("counting errors"):
        totals, sums = count(
            cluster, source, ordered, selection.tail, marks, len(points), by_subject=intervals
        )
    at = np.arange(3 * len(points)).reshape(3, -1).tolist()
    if totals.at(at[0]).false_matches.sum(axis=1).tolist() != [result.false_matches for result in found]:
        raise RuntimeError("The count of false matches disagrees with the selection of the thresholds.")
    evidence = None
    if sums:
        evidence = Evidence(
            counts=totals.at(at[0]),
            looser=totals.at(at[1]),
            stricter=totals.at(at[2]),
            subjects=sums.subjects[0],
            impostor_subjects=sums.subjects[1],
            genuine_subjects=sums.subjects[2],
            impostors_by_subject_pair=as_squares(totals.pair_squares),
            impostors_by_subject=as_squares(sums.squares[0]),
            genuines_by_subject=as_squares(sums.squares[1]),
            buckets=sums.bucket_table(),
            independent=compared.independent,
        )
    groups = compared.grouping.names[: compared.groups]
    return Measurement(normalizers, groups, points, marks, totals, evidence, samples, selection.passes)


def _tail_marks(ladder: SampledRanks, selection: Selection, normalizer: int) -> list[float]:
    """Thresholds for exact points of the DET curve, where the sample runs thin and beyond its end."""
    rungs = [ladder.at_or_below(rank * ladder.step) for rank in (300, 100, 30, 10, 3)]
    known = [rung for rung in rungs if np.isfinite(rung)]
    if len(known) > 1:
        known += [known[-1] + (known[-1] - known[0]) / (len(known) - 1) * step for step in range(1, 9)]
    return sorted({rung for rung in known if rung >= selection.tail.floors[normalizer]})
