"""Array types, and the few array idioms that many modules share."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` items that cover `range(length)`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def in_batches(pieces: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Consecutive arrays or tables, gathered until their `nbytes` reach `size`."""
    lot, held = [], 0
    for piece in pieces:
        lot.append(piece)
        held += piece.nbytes
        if held >= size:
            yield lot
            lot, held = [], 0
    if lot:
        yield lot


def distinct(codes: Ints, limit: int) -> tuple[Ints, Ints]:
    """The distinct codes, rising, and each code's place among them. All lie from 0 to below `limit`."""
    if limit > 2 * len(codes):
        return np.unique(codes, return_inverse=True)
    used = np.zeros(limit, bool)
    used[codes] = True
    return np.flatnonzero(used), (np.cumsum(used) - 1).take(codes)


def positions_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct code, rising, with the positions that hold it."""
    if not len(codes):
        return
    least = codes.min()
    # NumPy sorts 16-bit integers by radix, many times faster than wider ones.
    narrow = int(codes.max()) - int(least) < 1 << 16
    order = np.argsort((codes - least).astype(np.uint16) if narrow else codes, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[positions[0]]), positions


def sum_by_code(codes: Ints, weights: Ints, length: int) -> Ints:
    """Integer sums of `weights` for each code. Exact while a sum stays below 2**53."""
    return np.bincount(codes, weights, length).astype(np.int64)
