"""The interface of kernels, which find the pairs of two sets of vectors whose product reaches a cut-off.

A kernel knows nothing of scores, subjects or tiles, and never hands out a whole matrix of products. So it is
free to multiply and compare in one loop. Passes reach it through `pairs/screening.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairnorm_spark.stats.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Operand:
    """The rows or the columns of a matrix product: float32 vectors, each with a cut-off on its products.

    A cut-off is the lowest product of interest. Those of columns must rise, so that the first of a run of
    columns has the lowest.
    """

    vectors: Floats
    cutoffs: Floats
    # By kernel name: the vectors in that kernel's format, kept so that they are converted only once.
    converted: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, span: slice) -> Operand:
        return Operand(self.vectors[span], self.cutoffs[span])


@dataclass(frozen=True)
class Survivors:
    """The pairs whose product may reach a cut-off, each with its row, its column and its float32 product."""

    row: Ints
    column: Ints
    product: Floats

    def __len__(self) -> int:
        return len(self.product)

    def where(self, keep: Bools) -> Survivors:
        """Return the pairs that `keep` marks."""
        places = np.flatnonzero(keep)
        return Survivors(self.row[places], self.column[places], self.product[places])

    @classmethod
    def join(cls, parts: Sequence[Survivors]) -> Survivors:
        """Concatenate any number of parts, even none."""
        if not parts:
            return cls(row=np.empty(0, np.intp), column=np.empty(0, np.intp), product=np.empty(0, np.float32))
        return cls(
            row=np.concatenate([part.row for part in parts]),
            column=np.concatenate([part.column for part in parts]),
            product=np.concatenate([part.product for part in parts]),
        )


@dataclass(frozen=True)
class LowProducts:
    """Collects the pairs whose exact product may lie at or under their row's ceiling or their column's."""

    row_ceilings: Floats
    column_ceilings: Floats
    collected: list[Ints] = field(default_factory=list)  # arrays of shape (2, pairs): rows, then columns

    def highest_ceilings(self, row_span: slice, column_span: slice) -> Floats:
        """Return, for each row in `row_span`, the greater of its ceiling and the columns' highest ceiling.

        A product above that value is not low for any of the row's pairs with `column_span`.
        """
        ceilings: Floats = np.maximum(self.row_ceilings[row_span], self.column_ceilings[column_span].max())
        return ceilings

    def add(self, row: Ints, column: Ints, lower_bound: Floats) -> None:
        """Append to `collected` the pairs whose `lower_bound` is at most their row's or column's ceiling."""
        is_low = lower_bound <= np.maximum(self.row_ceilings[row], self.column_ceilings[column])
        if is_low.any():
            self.collected.append(np.array([row[is_low], column[is_low]], np.int32))


class Kernel(ABC):
    """One way to multiply two sets of vectors and pick out the high products."""

    name: str  # as the manifest shows it

    @abstractmethod
    def screen(
        self, rows: Operand, columns: Operand, error: float, low: LowProducts | None = None
    ) -> Iterator[Survivors]:
        """Yield, in parts, every pair whose exact product reaches its row's cut-off or its column's.

        `error` bounds the difference between a float32 product and the exact one. Pairs that fall a little
        short may be yielded too, and no pair is yielded twice. If `low` is given, every pair at or under
        one of its ceilings is added to it. Lengths and norms must be within `limits.py`, or sums overflow.
        """


def rounded_down(values: Floats) -> Floats:
    """Convert to float32, rounding down, so that a cut-off never becomes stricter."""
    lower: Floats = np.nextafter(np.clip(values, -3e38, 3e38).astype(np.float32), np.float32(-np.inf))
    return lower
