"""Each group's false matches with the highest scores, and its false non-matches with the lowest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import FAILED, Pairs
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.passes.explaining.rows import (
    HELD_ROWS,
    PAIR_ORDER,
    Rows,
    as_frame,
    as_rows,
    may_be_highest,
    named_pairs,
)
from fairnorm_spark.stats.arrays import positions_by_code


@dataclass(frozen=True)
class WorstPairs(ErrorPass[Rows]):
    """Gives the `top` pairs of each cell and kind, worst first. Ties go to the ids that sort first."""

    points: tuple[int]
    normalizer: Normalizer
    top: int

    def scan(self, chunk: Decided) -> Rows:
        source, rows = chunk.chunk, []
        accepted, rejected = chunk.false_matches[self.points[0]], chunk.false_non_matches[self.points[0]]
        for genuine, pairs in enumerate((accepted, rejected[rejected.score > FAILED])):
            # An impostor's score is rough, but a decision never falls as the score rises, so this bounds it.
            sign, error, sides = (
                1 - 2 * genuine,
                source.score_error * (not genuine),
                (pairs.gallery, pairs.probe),
            )
            low, high = (
                sign * self.normalizer.decision(pairs.score + room, source.sides, *sides)
                for room in (-error, error)
            )
            cells = positions_by_code(source.cells(pairs, -1))
            pairs = Pairs.join(
                [pairs[own[may_be_highest(low[own], high[own], self.top)]] for _, own in cells]
            )
            pairs = pairs if genuine else Pairs(pairs.gallery, pairs.probe, source.exact(pairs))
            values = {"score": pairs.score, "decision": source.decisions(self.normalizer, pairs, exact=False)}
            rows.append(named_pairs(source, pairs, values | {"genuine": np.full(len(pairs), bool(genuine))}))
        return rows

    def is_full(self, state: Rows) -> bool:
        return sum(map(len, state)) > HELD_ROWS

    def split(self, state: Rows) -> Iterator[tuple[int, Rows]]:
        yield 0, self.finish(0, state)

    def finish(self, key: int, part: Rows) -> Rows:
        rows: pd.DataFrame = as_frame(part)
        rows = rows.assign(rank=rows["decision"].where(rows["genuine"], -rows["decision"]))
        rows = rows.sort_values(["cell", "genuine", "rank", *PAIR_ORDER, "score"])
        return as_rows(rows.groupby(["cell", "genuine"]).head(self.top), part)
