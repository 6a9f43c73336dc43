"""What a kernel is: two sets of vectors with cut-offs go in, and the pairs that reach one come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairnorm_spark.pairs.chunks import Pairs
from fairnorm_spark.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Operand:
    """Float32 vectors with cut-offs. Those of columns must rise, so that neighbours can share one."""

    vectors: Floats
    cutoffs: Floats
    converted: dict[str, Any] = field(default_factory=dict)  # what a kernel made of them, for the next tile

    def __getitem__(self, rows: slice) -> Operand:
        return Operand(self.vectors[rows], self.cutoffs[rows])


@dataclass(frozen=True)
class LowProducts:
    """Collects the pairs whose exact product may lie at or under their row's ceiling or their column's."""

    rows: Floats
    columns: Floats
    found: list[Ints] = field(default_factory=list)  # each is a line of rows over a line of columns

    def limits(self, down: slice, across: slice) -> Floats:
        """Return one ceiling for each row of a piece, which holds for all its columns."""
        limits: Floats = np.maximum(self.rows[down], self.columns[across].max())
        return limits

    def add(self, row: Ints, column: Ints, least: Floats) -> None:
        """Keep those of some pairs whose `least` possible product is low enough."""
        low = least <= np.maximum(self.rows[row], self.columns[column])
        if low.any():
            self.found.append(np.array([row[low], column[low]], np.int32))


class Kernel(ABC):
    name: str

    @abstractmethod
    def screen(
        self, rows: Operand, columns: Operand, room: float, low: LowProducts | None = None
    ) -> Iterator[Pairs]:
        """Yield the pairs whose product comes within `room` of their row's cut-off or their column's.

        Each is a row, a column and a float32 product. A pair may be missed only if its exact product or
        its float32 product falls short, so `room` must cover the difference between the two. The pairs
        that may be low enough are added to `low`.
        """


def rounded_down(values: Floats) -> Floats:
    """Return float32 values that do not exceed these."""
    lower: Floats = np.nextafter(np.clip(values, -3e38, 3e38).astype(np.float32), np.float32(-np.inf))
    return lower
