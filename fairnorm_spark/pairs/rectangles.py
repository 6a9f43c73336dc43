"""The geometry of a tile: rectangles of rows against columns, both sorted by subject."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Ints


@dataclass(frozen=True)
class Rectangle:
    """All pairs of a sample in `rows` with a sample in `columns`, which are two spans of `subject`.

    If the two spans are the same, the rectangle is `triangular`: each sample is paired only with later ones.
    A row's genuine partners are one run of the columns. So genuine and impostor pairs can each be counted,
    and picked by number, without being listed. They are numbered row by row.
    """

    rows: slice
    columns: slice
    subject: Ints

    @property
    def triangular(self) -> bool:
        return self.rows == self.columns

    def transposed(self) -> Rectangle:
        return Rectangle(rows=self.columns, columns=self.rows, subject=self.subject)

    @cached_property
    def _genuine_runs(self) -> tuple[Ints, Ints]:
        """Find where each row's genuine partners start and stop, as indices of `subject`."""
        row_subjects, column_subjects = self.subject[self.rows], self.subject[self.columns]
        stop = np.searchsorted(column_subjects, row_subjects, side="right") + self.columns.start
        if self.triangular:
            return np.arange(self.rows.start, self.rows.stop) + 1, stop
        return np.searchsorted(column_subjects, row_subjects) + self.columns.start, stop

    @cached_property
    def _running_counts(self) -> dict[bool, Ints]:
        """The cumulative numbers of pairs, row by row: genuine under the key True, impostor under False."""
        start, stop = self._genuine_runs
        before_run = 0 if self.triangular else start - self.columns.start
        after_run = self.columns.stop - stop
        return {True: np.cumsum(stop - start), False: np.cumsum(before_run + after_run)}

    def count(self, genuine: bool) -> int:
        """Count the genuine pairs, or the impostor pairs."""
        return int(self._running_counts[genuine][-1])

    def pick(self, genuine: bool, numbers: Ints) -> tuple[Ints, Ints]:
        """Return the row and the column of the genuine, or impostor, pairs that have these numbers.

        Each class of pairs is numbered from 0, row by row. Both arrays that are returned index `subject`.
        """
        row_ends = self._running_counts[genuine]
        row = np.searchsorted(row_ends, numbers, side="right")
        place_in_row = numbers - np.concatenate([[0], row_ends])[row]
        start, stop = self._genuine_runs[0][row], self._genuine_runs[1][row]
        if genuine:
            column = start + place_in_row
        elif self.triangular:
            column = stop + place_in_row
        else:
            column = self.columns.start + place_in_row
            column += np.where(column >= start, stop - start, 0)  # step over the genuine run
        return row + self.rows.start, column

    def count_impostors(self, among: Bools) -> int:
        """Count the impostor pairs whose two samples are both marked in `among`."""
        marked_before = np.concatenate([[0], np.cumsum(among)])
        start, stop = self._genuine_runs
        before_run = 0 if self.triangular else marked_before[start] - marked_before[self.columns.start]
        after_run = marked_before[self.columns.stop] - marked_before[stop]
        return int((before_run + after_run)[among[self.rows]].sum())

    def partners(self, codes: Ints) -> Ints:
        """Return a matrix whose item [row, code] counts the columns with that code and another subject.

        `codes` gives each sample a number of 0 or more. Even in a triangular rectangle, all columns count.
        """
        row_subjects, column_subjects = self.subject[self.rows], self.subject[self.columns]
        has_code = codes[self.columns, None] == np.arange(codes.max() + 1)
        before_column = np.cumsum(np.pad(has_code, [(1, 0), (0, 0)]), axis=0)
        start = np.searchsorted(column_subjects, row_subjects)
        stop = np.searchsorted(column_subjects, row_subjects, side="right")
        counts: Ints = before_column[-1] - before_column[stop] + before_column[start]
        return counts

    def is_impostor(self, rows: Ints, columns: Ints) -> Bools:
        """Mark the pairs that belong to this rectangle and have two different subjects."""
        different: Bools = self.subject[rows] != self.subject[columns]
        return different & (columns > rows) if self.triangular else different
