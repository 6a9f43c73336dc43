"""Values that add up, so that partial results can be merged in any grouping."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import reduce
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Additive:
    """A dataclass whose instances add field by field. Fields that are lists are joined."""

    def __add__(self: Any, other: Any) -> Any:
        return type(self)(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


class ByKey(dict[Key, Value]):
    """A dictionary that adds key by key."""

    def __add__(self, other: ByKey[Key, Value]) -> ByKey[Key, Value]:
        shared = {key: operator.add(self[key], value) for key, value in other.items() if key in self}
        return ByKey({**self, **other, **shared})


def total(values: Iterable[Value], until: Callable[[Value], bool] = lambda _: False) -> Value:
    """Add one or more values as a binary tree, so that a large sum is not copied for each small addend.

    It stops early, and leaves the rest of an iterator unread, once a partial sum meets `until`.
    """
    sums: list[Value] = []
    for count, value in enumerate(values, 1):
        while count % 2 == 0:
            value, count = operator.add(sums.pop(), value), count // 2
        sums.append(value)
        if until(value):
            break
    return reduce(operator.add, sums)
