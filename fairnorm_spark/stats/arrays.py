"""Array types, and the few array idioms that many modules share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` items that cover `range(length)`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def positions_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct code, rising, with the positions that hold it."""
    if not len(codes):
        return
    order = np.argsort(codes, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[positions[0]]), positions


def sum_by_code(codes: Ints, weights: Ints, length: int) -> Ints:
    """Integer sums of `weights` for each code. Exact while a sum stays below 2**53."""
    return np.bincount(codes, weights, length).astype(np.int64)
