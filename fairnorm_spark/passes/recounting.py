"""Count the errors among repeated pairs and genuine pairs across groups, which may flatter the rates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairnorm_spark.pairs.chunks import FAILED, PairChunk, Pairs
from fairnorm_spark.pairs.shards import ShardChunk
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.passes.error_counts import OperatingPoint
from fairnorm_spark.stats.arrays import Bools, Floats, Ints
from fairnorm_spark.stats.sums import Additive


@dataclass(frozen=True)
class Recounted(Additive):
    """The numbers of repeated pairs and of genuine pairs across groups, and of the errors among them.

    Each array has a row of pairs, and then a row of errors for each operating point. It has a column for each
    group, and a last one for pairs across groups.
    """

    copied_impostors: Ints  # the rows that only repeat another
    copied_genuines: Ints
    genuines_across: Ints  # each under both of its groups


class RecountPass(ErrorPass[Recounted]):
    """Counts the repeated pairs and the genuine pairs across groups, and the errors among each kind."""

    points = ()  # it decides its few pairs itself

    def __init__(self, operating_points: Sequence[OperatingPoint], groups: int) -> None:
        self._operating_points, self._groups = operating_points, groups

    def scan(self, chunk: Decided) -> Recounted:
        source, no_pairs = chunk.chunk, Pairs.join([])
        copies = source.copies if isinstance(source, ShardChunk) else None
        impostors, genuines = copies or (no_pairs, no_pairs)
        across = chunk.genuines[source.cells(chunk.genuines, -1) < 0]
        errors_across, group = (
            wrongly_decided(source, across, self._operating_points, genuine=True),
            source.sides.group,
        )
        return Recounted(
            copied_impostors=self._by_cell(
                source.cells(impostors, self._groups),
                wrongly_decided(source, impostors, self._operating_points, genuine=False),
            ),
            copied_genuines=self._by_cell(
                source.cells(genuines, self._groups),
                wrongly_decided(source, genuines, self._operating_points, genuine=True),
            ),
            genuines_across=self._by_cell(group[across.gallery], errors_across)
            + self._by_cell(group[across.probe], errors_across),
        )

    def _by_cell(self, cells: Ints, errors: Bools) -> Ints:
        chosen = [cells, *(cells[row] for row in errors)]
        return np.array([np.bincount(part, minlength=self._groups + 1) for part in chosen])


def wrongly_decided(
    chunk: PairChunk, pairs: Pairs, points: Sequence[OperatingPoint], *, genuine: bool
) -> Bools:
    """Mark the pairs that are errors at each operating point, in an array by [operating point, pair].

    If the pairs are `genuine`, the errors are those rejected, and otherwise those accepted. A pair that
    failed to acquire is always rejected.
    """
    accepted = np.zeros((len(points), len(pairs)), bool)
    scored = pairs.score > FAILED
    if scored.any():
        places = slice(None) if scored.all() else np.flatnonzero(scored)
        decisions: dict[str, Floats] = {}
        for row, point in zip(accepted, points, strict=True):
            if point.method not in decisions:  # a genuine pair's score is exact already
                decisions = {
                    point.method: chunk.decisions(point.normalizer, pairs[places], exact=not genuine)
                }
            row[places] = decisions[point.method] >= point.threshold
    return ~accepted if genuine else accepted
