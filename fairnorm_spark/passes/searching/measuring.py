"""Find the thresholds of some searches and count their errors, as `passes.measuring` does for pairs.

A search has shrunk to a few numbers by now, so this runs in memory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import Sizes
from fairnorm_spark.passes.counting import CountAt, Totals
from fairnorm_spark.passes.measuring import Measurement, Measuring, OperatingPoint, evidence_of
from fairnorm_spark.passes.subject_counts import SubjectCounts, SubjectSums
from fairnorm_spark.passes.thresholds import Fixed, Fmr
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.inference.evidence import neighbour_factor
from fairnorm_spark.stats.searches import Searches
from fairnorm_spark.stats.threshold import allowed_false_matches, threshold_for


@dataclass(frozen=True)
class Decisions:
    """Searches, with the protocol's rules for their errors."""

    searches: Searches
    groups: int
    rank: int
    leave_out: bool

    @property
    def non_mated(self) -> Bools:
        return self.searches.non_mated(self.leave_out)

    def best_scores(self, normalizer: int) -> Floats:
        return self.searches.best[normalizer, self.non_mated]

    def false_positives(self, at: CountAt) -> Bools:
        wrong: Bools = self.non_mated & (self.searches.best[at.normalizer] >= at.threshold)
        return wrong

    def false_negatives(self, at: CountAt) -> Bools:
        return self.searches.mated & (self.searches.found(at.normalizer, self.rank) < at.threshold)

    def by_cell(self, marked: Bools) -> Ints:
        """Count searches by group. The last cell, for pairs across groups, stays empty."""
        return np.bincount(self.searches.group[marked], minlength=self.groups + 1)


def measure_searches(
    decided: Decisions, normalizers: Mapping[str, Normalizer], request: Measuring
) -> Measurement:
    """Measure each normalizer at each target. Non-mated searches stand for impostor pairs in the result."""
    searches, points, around = decided.searches, [], []
    for index, (name, normalizer) in enumerate(normalizers.items()):
        best = decided.best_scores(index)
        for target in request.targets:
            allowed = _allowed(decided, target, index)
            given = target.thresholds if isinstance(target, Fixed) else {}
            threshold = given.get(index, threshold_for(best, allowed))
            factor = neighbour_factor(errors := int((best >= threshold).sum()))
            looser = min(threshold_for(best, int(max(errors, 1) * factor)), threshold)
            stricter = max(threshold_for(best, int(errors / factor)), threshold)
            points.append(OperatingPoint(name, normalizer, target.rate, threshold, index in given))
            around.append([CountAt(index, own) for own in (threshold, looser, stricter)])
    counted_at = [at for own in zip(*around, strict=True) for at in own]

    sizes = Sizes(
        *map(decided.by_cell, (decided.non_mated, searches.mated, searches.mated & searches.failed))
    )
    positives = np.array([decided.by_cell(decided.false_positives(at)) for at in counted_at])
    negatives = np.array([decided.by_cell(decided.false_negatives(at)) for at in counted_at])
    totals = Totals(
        sizes.impostors, sizes.genuines, positives, negatives, np.zeros(1), sparse.csr_matrix((1, 1))
    )
    sums = _subject_sums(decided, counted_at[: len(points)])
    evidence = evidence_of(totals, sums, len(points)) if request.intervals else None
    figures = points, counted_at, totals, evidence
    return Measurement(normalizers, request.groups, *figures, [], sizes, 1, {}, sums.subjects[0, :-1], None)


def _allowed(decided: Decisions, target: Fmr | Fixed, normalizer: int) -> int:
    """Count the false positives that a target allows."""
    if isinstance(target, Fmr):
        return allowed_false_matches(int(decided.non_mated.sum()), target.rate)
    leader = target.leader(normalizer)
    return int(decided.false_positives(CountAt(leader, target.thresholds[leader])).sum())


def _subject_sums(decided: Decisions, points: list[CountAt]) -> SubjectSums:
    """Add up each probe subject's searches and errors, since one person's searches err together."""
    searches, counted = decided.searches, decided.non_mated | decided.searches.mated
    marks = [decided.non_mated, *map(decided.false_positives, points)]
    marks += [searches.mated, *map(decided.false_negatives, points)]
    counts = sparse.csr_matrix(np.array(marks)[:, counted].T).astype(np.int64)
    each = SubjectCounts(searches.subject[counted], searches.group[counted], counts, decided.groups)
    sums = SubjectSums.of(each.merged())
    sums.squares[0, : len(points)] += [_mutual(decided, at) for at in points]
    return sums


def _mutual(decided: Decisions, at: CountAt) -> Floats:
    """Add up, by group, the covariance of two people who each are the other's false positive.

    Under `leave_out`, two lookalikes make false positives in both directions, which are one event.
    """
    searches, wrong = decided.searches, decided.false_positives(at)
    hits = {"group": searches.group, "probe": searches.subject, "found": searches.best_subject[at.normalizer]}
    counts = pd.DataFrame(hits)[wrong].value_counts().rename("count").reset_index()
    both = counts.merge(counts, left_on=["group", "probe", "found"], right_on=["group", "found", "probe"])
    return np.bincount(both["group"], both["count_x"] * both["count_y"], decided.groups + 1).astype(float)
