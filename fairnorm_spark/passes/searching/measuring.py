"""Find the thresholds of some searches and count their errors, as `passes.measuring` does for pairs.

A search has shrunk to a few numbers by now, so this runs in memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.passes.counting import CountAt
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint, evidence_of
from fairnorm_spark.passes.subject_counts import SubjectCounts, SubjectSums
from fairnorm_spark.passes.thresholds import Fixed, Fmr
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.inference.evidence import Counts, neighbour_factor
from fairnorm_spark.stats.searches import Searches
from fairnorm_spark.stats.threshold import allowed_false_matches, threshold_for


@dataclass(frozen=True)
class Decisions:
    """The outcomes of 1:N searches, with the rules that mark false positives and negatives at a threshold.

    A mate must be found within `rank`. With `leave_out`, each mated probe also counts as a non-mated search,
    of the gallery without its subject.
    """

    searches: Searches
    groups: int
    rank: int
    leave_out: bool

    @property
    def non_mated(self) -> Bools:
        return self.searches.non_mated(self.leave_out)

    def best_scores(self, normalizer: int) -> Floats:
        """Return the top candidate's score in each non-mated search, under the normalizer with this index."""
        return self.searches.best[normalizer, self.non_mated]

    def false_positives(self, at: CountAt) -> Bools:
        wrong: Bools = self.non_mated & (self.searches.best[at.normalizer] >= at.threshold)
        return wrong

    def false_negatives(self, at: CountAt) -> Bools:
        return self.searches.mated & (self.searches.found(at.normalizer, self.rank) < at.threshold)

    def by_cell(self, marked: Bools) -> Ints:
        """Count the `marked` searches by their probe's group.

        A last item of 0 gives the counts the shape of verification's, which end with pairs across groups.
        """
        return np.bincount(self.searches.group[marked], minlength=self.groups + 1)


def measure_searches(
    decided: Decisions,
    normalizers: Mapping[str, Normalizer],
    groups: list[str],
    targets: Sequence[Fmr | Fixed],
    *,
    intervals: bool,
) -> ErrorCounts:
    """Find each normalizer's threshold for each target, and count each group's 1:N search errors there.

    The result uses verification's names: false positives are false matches, and false negatives are false
    non-matches. With `intervals`, it also has the evidence for confidence intervals.
    """
    points, at, looser, stricter = [], [], [], []
    for index, (name, normalizer) in enumerate(normalizers.items()):
        best = decided.best_scores(index)
        for target in targets:
            given = target.thresholds if isinstance(target, Fixed) else {}
            if index in given:
                threshold = given[index]
            else:
                threshold = threshold_for(best, _allowed(decided, target, index))
            points.append(OperatingPoint(name, normalizer, target.rate, threshold, given=index in given))
            lower, higher = _neighbours(best, threshold)
            at.append(CountAt(index, threshold))
            looser.append(CountAt(index, lower))
            stricter.append(CountAt(index, higher))
    counted_at = [*at, *looser, *stricter]
    counts = Counts(
        impostors=decided.by_cell(decided.non_mated),
        genuines=decided.by_cell(decided.searches.mated),
        false_matches=np.array([decided.by_cell(decided.false_positives(one)) for one in counted_at]),
        false_non_matches=np.array([decided.by_cell(decided.false_negatives(one)) for one in counted_at]),
    )
    sums = _subject_sums(decided, at)
    return ErrorCounts(
        groups=groups,
        points=points,
        counts=counts.at(slice(len(points))),
        evidence=evidence_of(counts, sums) if intervals else None,
        subjects=sums.subjects[0, :-1],
    )


def _neighbours(best: Floats, threshold: float) -> tuple[float, float]:
    """Return a (looser, stricter) pair of thresholds around `threshold`, for the slopes of the error rates.

    `best` has the top score of each non-mated search. The two thresholds give some factor more, and fewer,
    false positives than `threshold` does.
    """
    if not np.isfinite(best).any():
        return threshold, threshold
    errors = int((best >= threshold).sum())
    factor = neighbour_factor(errors)
    looser = threshold_for(best, int(max(errors, 1) * factor))
    return min(looser, threshold), max(threshold_for(best, int(errors / factor)), threshold)


def _allowed(decided: Decisions, target: Fmr | Fixed, normalizer: int) -> int:
    """Return how many false positives a normalizer may make at a target.

    A target rate allows that share of the non-mated searches. A `Fixed` target allows as many as a given
    threshold makes: the normalizer's own, or else that of the first normalizer that has one.
    """
    if isinstance(target, Fmr):
        return allowed_false_matches(int(decided.non_mated.sum()), target.rate)
    leader = target.leader(normalizer)
    return int(decided.false_positives(CountAt(leader, target.thresholds[leader])).sum())


def _subject_sums(decided: Decisions, points: list[CountAt]) -> SubjectSums:
    """Count each probe subject's searches and errors, and reduce them to the sums that intervals need."""
    searches, counted = decided.searches, decided.non_mated | decided.searches.mated
    marks = [decided.non_mated, *map(decided.false_positives, points)]
    marks += [searches.mated, *map(decided.false_negatives, points)]
    counts = sparse.csr_matrix(np.array(marks)[:, counted].T).astype(np.int64)
    each = SubjectCounts(searches.subject[counted], searches.group[counted], counts, decided.groups)
    sums = SubjectSums.of(each.merged())
    sums.squares[0, : len(points)] += [_mutual(decided, at) for at in points]
    return sums


def _mutual(decided: Decisions, at: CountAt) -> Floats:
    """Compute, by group, the extra variance of the false positives from people who falsely find each other.

    Under `leave_out`, two lookalikes make false positives in both directions, which are one event.
    """
    searches, wrong = decided.searches, decided.false_positives(at)
    hits = {"group": searches.group, "probe": searches.subject, "found": searches.best_subject[at.normalizer]}
    counts = pd.DataFrame(hits)[wrong].value_counts().rename("count").reset_index()
    both = counts.merge(counts, left_on=["group", "probe", "found"], right_on=["group", "found", "probe"])
    return np.bincount(both["group"], both["count_x"] * both["count_y"], decided.groups + 1).astype(float)
