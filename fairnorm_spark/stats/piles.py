"""Recognize a matcher's placeholder for "no face": one value on which far too many scores lie."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.sums import Additive, ByKey

_LEAST_SCORES = 8  # of one class, on one value
_LEAST_VALUES = 20  # a scale with fewer is coarse, and every one of its values is a pile
# A pile has this many times the scores of the fifth commonest value, so up to four piles can be seen.
_EXCESS, _USUAL_RANK = 5, 5
_LEAST_OF_EACH_CLASS = 3
# How far the two classes' shares in a pile may differ. A clipped scale piles up one class at its end.
_ALIKE, _ALIKE_AT_AN_END = 5.0, 1.5


@dataclass(frozen=True)
class Pile(Additive):
    """The numbers of pairs that share one exact score, by whether they are genuine and by group."""

    pairs: ByKey[tuple[bool, int], int]  # by whether they are genuine, and by group

    def count(self, genuine: bool) -> int:
        return sum(pairs for (is_genuine, _), pairs in self.pairs.items() if is_genuine == genuine)


def piled_values(scores: Floats) -> list[float]:
    """List the values that occur far more often among these sorted scores than the other values do."""
    if not (scores[_LEAST_SCORES - 1 :] == scores[: 1 - _LEAST_SCORES]).any():
        return []
    starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    if len(starts) < _LEAST_VALUES:
        return []
    counts = np.diff(starts, append=len(scores))
    usual = np.partition(counts, -_USUAL_RANK)[-_USUAL_RANK]
    values: list[float] = scores[starts[counts >= max(_EXCESS * usual, _LEAST_SCORES)]].tolist()
    return values


def holds_both_classes(pile: Pile, given: Mapping[tuple[bool, int], int], *, at_an_end: bool) -> bool:
    """Tell whether one score holds similar shares of the genuine and impostor pairs, overall or in a group.

    That marks a placeholder such as "no face", since real genuine pairs score higher. `pile` counts the pairs
    with that score and `given` all pairs, both by (is genuine, group). The shares must be closer if the score
    is `at_an_end` of the scale, where clipping piles up scores too.
    """
    everyone = Pile(ByKey(given))
    scopes = [[(pile.count(genuine), everyone.count(genuine)) for genuine in (False, True)]]
    for group in {group for _, group in pile.pairs}:
        keys = [(False, group), (True, group)]
        scopes.append([(pile.pairs.get(key, 0), given.get(key, 0)) for key in keys])
    for classes in scopes:
        if all(piled >= _LEAST_OF_EACH_CLASS for piled, _ in classes):
            lower, higher = sorted(piled / pairs for piled, pairs in classes)
            if higher <= lower * (_ALIKE_AT_AN_END if at_an_end else _ALIKE):
                return True
    return False


def distant_ends(ends: Mapping[float, int], landmarks: Floats) -> Iterator[tuple[float, int]]:
    """Yield `(score, count)` for each extreme score that occurs 5 times or more and lies far from the rest.

    Such a score may be a placeholder for a failure. `ends` counts the two lowest and the two highest values.
    `landmarks` are order statistics of all the scores, whose number shows how coarse the scale is.
    """
    values = sorted(ends)
    if len(values) < 4:
        return
    for end, nearest in ((values[0], values[1]), (values[-1], values[-2])):
        gap = abs(end - nearest)
        rest = values[-1] - values[0] - gap
        # The second bound spares scores on a coarse scale, whose every step is wide.
        if ends[end] >= 5 and gap > max(0.05 * rest, 5 * rest / len(landmarks)):
            yield end, ends[end]
