"""Each group's false matches with the highest scores, and its false non-matches with the lowest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fairnorm_spark.methods.normalizer import Normalizer
from fairnorm_spark.pairs.chunks import FAILED, PairChunk, Pairs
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
from fairnorm_spark.stats.arrays import Floats, positions_by_code


@dataclass(frozen=True)
class WorstPairs(ErrorPass[Rows]):
    """Lists each group's `top` highest-scoring false matches and lowest-scoring false non-matches.

    Pairs across groups get lists of their own. The worst come first, and ties go to the ids that sort first.
    """

    points: tuple[int]
    normalizer: Normalizer
    top: int

    def scan(self, chunk: Decided) -> Rows:
        rejected = chunk.false_non_matches[self.points[0]]
        return [
            self._worst(chunk.chunk, chunk.false_matches[self.points[0]], genuine=False),
            self._worst(chunk.chunk, rejected[rejected.score > FAILED], genuine=True),
        ]

    def _worst(self, chunk: PairChunk, errors: Pairs, *, genuine: bool) -> pa.Table:
        """Tabulate the ids and scores of a chunk's errors that could be among their group's `top` worst.

        The worst are the false matches with the highest normalized scores or, if `genuine`, the false
        non-matches with the lowest. Pairs across groups count as one more group.
        """

        def decisions(scores: Floats) -> Floats:
            return self.normalizer.decision(scores, chunk.sides, errors.gallery, errors.probe)

        if genuine:
            low = high = -decisions(errors.score)  # the lowest are the worst
        else:
            # An impostor's score is rough, but a decision never falls as the score rises, so this bounds it.
            low = decisions(errors.score - chunk.score_error)
            high = decisions(errors.score + chunk.score_error)
        pairs = Pairs.join(
            [
                errors[in_cell[may_be_highest(low[in_cell], high[in_cell], self.top)]]
                for _, in_cell in positions_by_code(chunk.cells(errors, across=-1))
            ]
        )
        if not genuine:
            pairs = Pairs(gallery=pairs.gallery, probe=pairs.probe, score=chunk.exact(pairs))
        columns = {
            "score": pairs.score,
            "decision": chunk.decisions(self.normalizer, pairs, exact=False),
            "genuine": np.full(len(pairs), genuine),
        }
        return named_pairs(chunk, pairs, columns)

    def is_full(self, state: Rows) -> bool:
        return sum(map(len, state)) > HELD_ROWS

    def split(self, state: Rows) -> Iterator[tuple[int, Rows]]:
        yield 0, self.finish(0, state)

    def finish(self, key: int, part: Rows) -> Rows:
        rows: pd.DataFrame = as_frame(part)
        rows = rows.assign(rank=rows["decision"].where(rows["genuine"], -rows["decision"]))
        rows = rows.sort_values(["cell", "genuine", "rank", *PAIR_ORDER, "score"])
        return as_rows(rows.groupby(["cell", "genuine"]).head(self.top), part)
