"""The last pass: exact errors by group at given thresholds, and by subject where intervals need them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from fairnorm_spark.engine.cluster import Cluster
from fairnorm_spark.engine.subject_counts import SubjectCounts, SubjectSums, UnitSubjects
from fairnorm_spark.engine.tail import Tail
from fairnorm_spark.engine.units import Pairs, Source, Unit
from fairnorm_spark.methods.normalizer import Cutoffs, Normalizer
from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.evidence import Counts

_TOTALS = -1
ALL_IMPOSTORS = -1
# Entries of per-subject counts that a task holds before it passes them on.
_HELD_ENTRIES = 4_000_000


@dataclass(frozen=True)
class Mark:
    """A threshold to count at. It must not lie below its normalizer's floor in the tail."""

    normalizer: int
    threshold: float


@dataclass
class Totals:
    impostors: Ints  # [cell]
    genuines: Ints  # [cell]
    false_matches: Ints  # [mark, cell]
    false_non_matches: Ints  # [mark, cell]
    pair_squares: Floats
    # Across groups: [each point's false matches, then ALL_IMPOSTORS; gallery group × groups + probe group].
    across: sparse.csr_matrix

    def __add__(self, other: Totals) -> Totals:
        return Totals(*map(operator.add, vars(self).values(), vars(other).values()))

    def at(self, marks: Sequence[int]) -> Counts:
        return Counts(self.impostors, self.genuines, self.false_matches[marks], self.false_non_matches[marks])


@dataclass(frozen=True)
class _Plan:
    source: Source
    normalizers: Sequence[Normalizer]
    tail: Tail
    chains: list[list[tuple[int, float, Cutoffs]]]  # for each normalizer its marks, rising
    marks: int
    points: int
    subject_parts: int


def count(
    cluster: Cluster,
    source: Source,
    normalizers: Sequence[Normalizer],
    tail: Tail,
    marks: Sequence[Mark],
    points: int,
    *,
    by_subject: bool,
) -> tuple[Totals, SubjectSums | None]:
    """The first `points` marks are the operating points, which are counted in more detail."""
    chains = [_chain(marks, index, normalizer) for index, normalizer in enumerate(normalizers)]
    tasks = tail.tasks(cluster, source, genuine_seconds=1e-6)
    parts = min(max(len(tasks) // 2, 1), 64) if by_subject else 0
    work = partial(_count_task, _Plan(source, normalizers, tail, chains, len(marks), points, parts))
    if not by_subject:
        return reduce(operator.add, cluster.run(lambda task: dict(work(task))[_TOTALS], tasks)), None
    merged = cluster.aggregate(work, tasks, partial(_merge, source.groups))
    return merged.pop(_TOTALS), reduce(operator.add, merged.values())


def _chain(marks: Sequence[Mark], index: int, normalizer: Normalizer) -> list[tuple[int, float, Cutoffs]]:
    own = sorted((mark.threshold, place) for place, mark in enumerate(marks) if mark.normalizer == index)
    gates = normalizer.cutoffs_at_each([threshold for threshold, _ in own])
    return [(place, threshold, gate) for (threshold, place), gate in zip(own, gates, strict=True)]


def _merge(groups: int, key: int, parts: Iterator[Any]) -> Any:
    if key == _TOTALS:
        return reduce(operator.add, parts)
    held: list[SubjectCounts] = []
    for part in parts:
        held.append(part)
        if sum(entry.counts.nnz for entry in held[1:]) > _HELD_ENTRIES:
            held = [SubjectCounts.merge(held, groups + 1)]
    return SubjectSums.of(SubjectCounts.merge(held, groups + 1), groups)


def _count_task(plan: _Plan, task: list[int]) -> Iterator[tuple[int, Any]]:
    groups = plan.source.groups
    pairs, errors = np.zeros((2, groups + 1), np.int64), np.zeros((2, plan.marks, groups + 1), np.int64)
    squares: Floats = np.zeros((2 * plan.points + 1, groups + 1))
    across = sparse.csr_matrix((plan.points + 1, groups * groups), dtype=np.int64)
    totals = Totals(pairs[0], pairs[1], errors[0], errors[1], squares, across)
    held: list[SubjectCounts] = []
    for number in task:
        unit = plan.source.unit(number)
        subjects = UnitSubjects(unit, plan.points, groups) if plan.subject_parts else None
        _count_impostors(plan, unit, number, totals, subjects)
        _count_genuines(plan, unit, totals, subjects)
        if subjects:
            counts, of_unit = subjects.finish()
            totals.pair_squares += of_unit
            held.append(counts)
            if number == task[-1] or sum(entry.counts.nnz for entry in held) > _HELD_ENTRIES:
                yield from SubjectCounts.merge(held, groups + 1).split(plan.subject_parts, groups)
                held = []
    yield _TOTALS, totals


def _add_by_cell(counts: Ints, unit: Unit, pairs: Pairs) -> None:
    if unit.sides.only_group is None:
        counts += np.bincount(unit.cells(pairs, len(counts) - 1), minlength=len(counts))
    else:
        counts[unit.sides.only_group] += len(pairs)


def _count_impostors(
    plan: _Plan, unit: Unit, number: int, totals: Totals, subjects: UnitSubjects | None
) -> None:
    groups, group = plan.source.groups, unit.sides.group
    codes, counts = unit.census(groups)
    inside = codes // groups == codes % groups
    np.add.at(totals.impostors, np.where(inside, codes // groups, groups), counts)
    across = [(np.full(len(codes), plan.points), codes, counts)]
    for batch in plan.tail.pairs(unit, number):
        for normalizer, chain in zip(plan.normalizers, plan.chains, strict=True):
            pairs = batch
            for mark, threshold, gate in chain:
                pairs = pairs[unit.accepted(normalizer, threshold, gate, pairs)]
                if not len(pairs):
                    break
                _add_by_cell(totals.false_matches[mark], unit, pairs)
                if mark < plan.points and subjects:
                    subjects.add_false_matches(mark, pairs)
                if mark < plan.points and not inside.all():
                    met, errors = np.unique(
                        group[pairs.gallery] * groups + group[pairs.probe], return_counts=True
                    )
                    across.append((np.full(len(met), mark), met, errors))
    if not inside.all():
        rows, codes, counts = map(np.concatenate, zip(*across, strict=True))
        counts = counts * (codes // groups != codes % groups)
        totals.across += sparse.csr_matrix((counts, (rows, codes)), totals.across.shape)


def _count_genuines(plan: _Plan, unit: Unit, totals: Totals, subjects: UnitSubjects | None) -> None:
    for batch in unit.genuines():
        _add_by_cell(totals.genuines, unit, batch)
        if subjects:
            subjects.add_genuines(batch)
        for normalizer, chain in zip(plan.normalizers, plan.chains, strict=True):
            pairs = batch
            for mark, threshold, gate in reversed(chain):
                pairs = pairs[~unit.accepted(normalizer, threshold, gate, pairs)]
                if not len(pairs):
                    break
                _add_by_cell(totals.false_non_matches[mark], unit, pairs)
                if mark < plan.points and subjects:
                    subjects.add_genuines(pairs, rejected_at=mark)
