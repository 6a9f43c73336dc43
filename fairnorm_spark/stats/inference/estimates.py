"""A figure with its 95% interval, and whether two such figures differ by more than chance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

Row = Mapping[str, Any]

_TAIL = 0.025


def number(row: Row, column: str) -> float:
    """Return a row's value in `column` as a float, or NaN if it is null or absent."""
    return math.nan if row.get(column) is None else float(row[column])


def for_json(row: Row) -> dict[str, Any]:
    """Return a row as a dict in which None replaces NaN and infinities, which JSON cannot hold."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in row.items()}


def bonferroni_factor(comparisons: int) -> float:
    """Return the factor that widens 95% margins so that this many comparisons all hold together."""
    return NormalDist().inv_cdf(_TAIL / max(comparisons, 1)) / NormalDist().inv_cdf(_TAIL)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. NaN is unknown, and so makes every comparison false."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def of(cls, row: Row, column: str) -> Estimate:
        """Read a value and its interval from a row's `column`, `<column>_low` and `<column>_high`."""
        return cls(number(row, column), number(row, f"{column}_low"), number(row, f"{column}_high"))

    def as_columns(self, column: str) -> dict[str, float]:
        """Return the value and its interval under the keys `column`, `<column>_low` and `<column>_high`."""
        return {column: self.value, f"{column}_low": self.low, f"{column}_high": self.high}

    @property
    def has_interval(self) -> bool:
        return not any(map(math.isnan, (self.value, self.low, self.high)))

    def complement(self) -> Estimate:
        """Return 1 minus the estimate, with its interval, as when a TMR is turned into an FNMR."""
        return Estimate(1 - self.value, 1 - self.high, 1 - self.low)

    def root(self) -> Estimate:
        """Return the estimate with the square root of its value and of both ends of its interval.

        This stabilizes the variance: on that scale, a rate's noise hardly depends on its size.
        """
        return Estimate(*(math.sqrt(max(end, 0)) for end in (self.value, self.low, self.high)))

    def exceeds(self, other: Estimate, widen: float) -> bool:
        """Tell whether this estimate is significantly higher than `other`.

        On the square-root scale, the difference must be over `widen` times the two margins that face each
        other, added as independent errors.
        """
        upper, lower = self.root(), other.root()
        noise = math.hypot(upper.value - upper.low, lower.high - lower.value)
        return upper.value - lower.value > widen * noise
