"""The plain curves that several methods share, and the checks that every curve's parameters pass."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

import numpy as np

from fairnorm_spark.methods.base import Curve
from fairnorm_spark.stats.arrays import Floats

# With these bounds, (score ± parameter) × parameter and (score ± parameter) / scale cannot overflow.
MAX_PARAMETER = 1e150
MIN_SCALE = 1 / MAX_PARAMETER


def _checked_number(value: object, name: str) -> float:
    """Return a curve's parameter as a float, or raise `ValueError` unless it is a number of safe size."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_PARAMETER:
        raise ValueError(f"{name} must be a finite number, at most {MAX_PARAMETER:g} in size")
    return float(value)


@dataclass(frozen=True)
class CheckedCurve(Curve):
    """The base of curves that validate their parameters when made, since a model file may be damaged.

    Parameters under which the curve would decrease or overflow raise `ValueError`.
    """

    positive: ClassVar[tuple[str, ...]] = ()  # the fields that must be above 0

    def __post_init__(self) -> None:
        for field in fields(self):
            name = f"{field.name!r} of a {self.kind} curve"
            value = getattr(self, field.name)
            if field.type in (float, "float"):
                value = _checked_number(value, name)
            elif isinstance(value, list | tuple):
                value = tuple(_checked_number(item, name) for item in value)
            else:
                raise ValueError(f"{name} must be a list of numbers")
            if field.name in self.positive and value < MIN_SCALE:
                raise ValueError(f"{name} must be positive")
            object.__setattr__(self, field.name, value)


@dataclass(frozen=True)
class Identity(CheckedCurve):
    """Leaves scores as they are."""

    kind = "identity"

    def decision(self, scores: Floats) -> Floats:
        return scores


@dataclass(frozen=True)
class Linear(CheckedCurve):
    """Shifts and scales scores: (score − centre) / scale."""

    kind = "linear"
    positive = ("scale",)

    centre: float
    scale: float

    def decision(self, scores: Floats) -> Floats:
        return (scores - self.centre) / self.scale


@dataclass(frozen=True)
class Polyline(CheckedCurve):
    """A piecewise linear curve through knots, continued beyond the first and the last at given slopes."""

    kind = "polyline"

    scores: tuple[float, ...]
    values: tuple[float, ...]
    slope_below: float = 0.0
    slope_above: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores or len(self.scores) != len(self.values):
            raise ValueError("a polyline curve needs at least one score, and a value for each")
        if (np.diff(self.scores) <= 0).any():
            raise ValueError("the scores of a polyline curve must rise")
        if (np.diff(self.values) < 0).any() or min(self.slope_below, self.slope_above) < 0:
            raise ValueError("the values of a polyline curve must not fall")

    @cached_property
    def _pieces(self) -> tuple[Floats, ...]:
        """Six cached arrays from which `decision` evaluates the curve.

        The first holds the knots' scores. The others hold each straight piece's first score, first value,
        run, rise and last value, including the two endless pieces beyond the knots.
        """
        scores, values = np.array(self.scores), np.array(self.values)
        runs = np.r_[1.0, np.diff(scores), 1.0]
        rises = np.r_[self.slope_below, np.diff(values), self.slope_above]
        return scores, np.r_[scores[0], scores], np.r_[values[0], values], runs, rises, np.r_[values, np.inf]

    def decision(self, scores: Floats) -> Floats:
        knots, starts, bases, runs, rises, ceilings = self._pieces
        piece = knots.searchsorted(scores, side="right")
        values = bases[piece] + (scores - starts[piece]) / runs[piece] * rises[piece]
        # Rounding can carry the end of a piece above the start of the next, as it does in `np.interp`.
        capped: Floats = np.minimum(values, ceilings[piece])
        return capped


IDENTITY = Identity()
