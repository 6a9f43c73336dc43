"""The geometry of a tile: rectangles of rows against columns, both sorted by subject."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Ints


@dataclass(frozen=True)
class Rectangle:
    """Each of `rows` meets each of `columns`; where those are the same, each later one.

    A row's genuine partners are one run of the columns, so the pairs of either kind can be counted,
    and picked by number, without being listed.
    """

    rows: slice
    columns: slice
    subject: Ints

    @property
    def triangular(self) -> bool:
        return self.rows == self.columns

    @cached_property
    def runs(self) -> tuple[Ints, Ints]:
        """Find, for each row, where its genuine partners start and stop, as samples of the tile."""
        own, others = self.subject[self.rows], self.subject[self.columns]
        stop = np.searchsorted(others, own, "right") + self.columns.start
        if self.triangular:
            return np.arange(self.rows.start, self.rows.stop) + 1, stop
        return np.searchsorted(others, own) + self.columns.start, stop

    @cached_property
    def _ends(self) -> tuple[Ints, Ints]:
        start, stop = self.runs
        before = 0 if self.triangular else start - self.columns.start
        return np.cumsum(before + self.columns.stop - stop), np.cumsum(stop - start)

    def count(self, genuine: bool) -> int:
        return int(self._ends[genuine][-1])

    def pick(self, genuine: bool, numbers: Ints) -> tuple[Ints, Ints]:
        """Return the row and the column of the pairs of one kind that have these numbers."""
        ends = self._ends[genuine]
        row = np.searchsorted(ends, numbers, "right")
        place = numbers - np.concatenate([[0], ends])[row]
        start, stop = self.runs[0][row], self.runs[1][row]
        if genuine or self.triangular:
            column = (start if genuine else stop) + place
        else:
            column = self.columns.start + place
            column += np.where(column >= start, stop - start, 0)
        return row + self.rows.start, column

    def count_impostors(self, among: Bools) -> int:
        marked = np.concatenate([[0], np.cumsum(among)])
        start, stop = self.runs
        before = 0 if self.triangular else marked[start] - marked[self.columns.start]
        return int((before + marked[self.columns.stop] - marked[stop])[among[self.rows]].sum())

    def partners(self, codes: Ints) -> Ints:
        """Count, for each row, the columns of other subjects that have each code."""
        own, others = self.subject[self.rows], self.subject[self.columns]
        marks = codes[self.columns, None] == np.arange(codes.max() + 1)
        before = np.cumsum(np.pad(marks, [(1, 0), (0, 0)]), axis=0)
        counts: Ints = (
            before[-1] - before[np.searchsorted(others, own, "right")] + before[np.searchsorted(others, own)]
        )
        return counts

    def is_impostor(self, rows: Ints, columns: Ints) -> Bools:
        different: Bools = self.subject[rows] != self.subject[columns]
        return different & (columns > rows) if self.triangular else different
