"""Count the pairs and the errors of each period, by group and by bucket of subjects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fairnorm_spark.errors import InputError
from fairnorm_spark.limits import MAX_PERIODS
from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.pairs.dates import UNDATED
from fairnorm_spark.pairs.shards import ShardChunk
from fairnorm_spark.passes.base import Decided, ErrorPass
from fairnorm_spark.passes.error_counts import OperatingPoint
from fairnorm_spark.passes.recounting import wrongly_decided
from fairnorm_spark.stats.arrays import Ints
from fairnorm_spark.stats.inference.adjusted import BUCKETS

_DAYS = 1 << 16  # more than there are from 1970 to 2100


class PeriodCounts(ErrorPass[sparse.csr_matrix]):
    """Counts pairs and errors by period of time, group and hash bucket of subjects, as a sparse matrix.

    Its rows are: impostor pairs, each point's false matches, genuine pairs, each point's false non-matches.
    Its columns are [period, cell, bucket], where a cell is a group or, last, all pairs across groups. An
    impostor pair counts in the buckets of both its subjects.
    """

    points = ()  # an error does not know its period, so this decides the pairs itself

    def __init__(self, operating_points: Sequence[OperatingPoint], groups: int) -> None:
        self._operating_points, self._cells = operating_points, groups + 1

    def scan(self, chunk: Decided) -> sparse.csr_matrix:
        source = chunk.chunk
        assert isinstance(source, ShardChunk)
        rows = []
        for genuine, (pairs, periods) in enumerate(source.dated_pairs()):
            errors = wrongly_decided(source, pairs, self._operating_points, genuine=bool(genuine))
            rows += self._counted(source, pairs, periods, [slice(None), *errors], both_sides=not genuine)
        columns, counts = map(np.concatenate, zip(*rows, strict=True))
        row_numbers = np.repeat(np.arange(len(rows)), [len(row_columns) for row_columns, _ in rows])
        return sparse.csr_matrix(
            (counts, (row_numbers, columns)), shape=(len(rows), _DAYS * self._cells * BUCKETS)
        )

    def _counted(
        self, source: ShardChunk, pairs: Pairs, periods: Ints, choices: Sequence[Any], *, both_sides: bool
    ) -> list[tuple[Ints, Ints]]:
        """Count each subset of `pairs` in `choices` by period, group and hash bucket of subjects.

        Return one sparse row for each subset, as (column numbers, counts). A pair counts in its gallery
        subject's bucket and, with `both_sides`, in its probe subject's too.
        """
        days = periods.astype(np.intp) - UNDATED
        present = np.flatnonzero(np.bincount(days))
        require_few_periods(len(present))
        code = np.zeros(days.max(initial=0) + 1, np.intp)
        code[present] = np.arange(len(present))
        width, bucket = self._cells * BUCKETS, source.subject % BUCKETS
        starts = code.take(days) * width + source.cells(pairs, self._cells - 1) * BUCKETS
        sides = [starts + bucket.take(side) for side in (pairs.gallery, pairs.probe)[: 1 + both_sides]]
        found: list[tuple[Ints, Ints]] = []
        for chosen in choices:
            counts = np.sum(
                [np.bincount(side[chosen], minlength=len(present) * width) for side in sides], axis=0
            )
            places = np.flatnonzero(counts)
            found.append((present[places // width] * width + places % width, counts[places]))
        return found

    def by_period(self, state: sparse.csr_matrix) -> tuple[Ints, list[sparse.coo_matrix]]:
        """Return the periods that have pairs, and each row of `scan`'s summed matrix with a row for each.

        The columns of each returned matrix are [cell, bucket], as the class describes them.
        """
        width = self._cells * BUCKETS
        days = np.unique(state.indices // width)
        require_few_periods(len(days))
        rows = []
        for row in state:
            places = np.searchsorted(days, row.indices // width), row.indices % width
            rows.append(sparse.coo_matrix((row.data, places), shape=(len(days), width)))
        return days + UNDATED, rows


def require_few_periods(periods: int) -> None:
    if periods > MAX_PERIODS:
        raise InputError(
            f"period_by makes more than {MAX_PERIODS:,} periods, the limit. Set a longer `every`."
        )
