"""Values that add up, so that partial results can be merged in any grouping."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from fairnorm_spark.stats.arrays import Floats

Key = TypeVar("Key")
Value = TypeVar("Value")


class Additive:
    """A mixin that lets a dataclass's instances be added with `+`, field by field. Lists are joined."""

    def __add__(self: Any, other: Any) -> Any:
        sums = {field.name: getattr(self, field.name) + getattr(other, field.name) for field in fields(self)}
        return type(self)(**sums)


class ByKey(dict[Key, Value]):
    """A dict whose `+` merges two dicts, adding the values of shared keys and keeping all the others."""

    def __add__(self, other: ByKey[Key, Value]) -> ByKey[Key, Value]:
        shared = {key: operator.add(self[key], value) for key, value in other.items() if key in self}
        return ByKey({**self, **other, **shared})


@dataclass(frozen=True)
class Range:
    """Arrays of lowest and highest values, item by item. Adding two gives the ranges that cover both."""

    low: Floats
    high: Floats

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Range:
        """Return empty ranges of this shape: `low` is +inf and `high` is −inf, so any value widens them."""
        return cls(np.full(shape, np.inf), np.full(shape, -np.inf))

    def include(self, place: tuple[int, ...], values: Floats) -> None:
        """Widen the range at one index of the arrays, in place, to cover these values."""
        self.low[place] = values.min(initial=self.low[place])
        self.high[place] = values.max(initial=self.high[place])

    def __add__(self, other: Range) -> Range:
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


def total(values: Iterable[Value], until: Callable[[Value], bool] = lambda _: False) -> Value:
    """Add one or more values as a binary tree, so that a large sum is not copied for each small addend.

    It stops early, and leaves the rest of an iterator unread, once a partial sum meets `until`.
    """
    sums: list[Value] = []
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value = operator.add(sums.pop(), value)
            count //= 2
        sums.append(value)
        if until(value):
            break
    return reduce(operator.add, sums)
