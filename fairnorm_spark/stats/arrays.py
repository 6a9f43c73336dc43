"""Array types, and the few array idioms that many modules share."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def slices(length: int, step: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `step` items that cover `range(length)`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def in_batches(
    pieces: Iterable[Any], size: int, weigh: Callable[[Any], int] = attrgetter("nbytes")
) -> Iterator[list[Any]]:
    """Group consecutive pieces into lists, and yield each list once its total weight reaches `size`.

    A piece's weight is `weigh(piece)`, by default its bytes. The last list may be lighter.
    """
    batch = []
    weight = 0
    for piece in pieces:
        batch.append(piece)
        weight += weigh(piece)
        if weight >= size:
            yield batch
            batch = []
            weight = 0
    if batch:
        yield batch


def distinct(codes: Ints, limit: int) -> tuple[Ints, Ints]:
    """Return the sorted distinct codes and each code's index among them, as `np.unique` with its inverse.

    `[5, 2, 5]` gives `[2, 5]` and `[1, 0, 1]`. Every code must be in `range(limit)`.
    """
    if limit > 2 * len(codes):
        return np.unique(codes, return_inverse=True)
    used = np.zeros(limit, bool)
    used[codes] = True
    if used.all():
        return np.arange(limit), codes
    return np.flatnonzero(used), (np.cumsum(used) - 1).take(codes)


def positions_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct code, rising, with the positions that hold it.

    `[5, 2, 5]` gives `(2, [1])` and then `(5, [0, 2])`.
    """
    if not len(codes):
        return
    lowest = codes.min()
    # NumPy sorts 16-bit integers by radix, many times faster than wider ones.
    is_narrow = int(codes.max()) - int(lowest) < 1 << 16
    keys = (codes - lowest).astype(np.uint16) if is_narrow else codes
    order = np.argsort(keys, kind="stable")
    keys = keys.take(order)
    for positions in np.split(order, np.flatnonzero(keys[1:] != keys[:-1]) + 1):
        yield int(codes[positions[0]]), positions


def order_of_hashes(hashes: Ints) -> tuple[Ints, Ints]:
    """Return the indices that sort int64 hashes, and the indices of the hashes that repeat an earlier one.

    `[7, 3, 7]` gives `[1, 0, 2]` and `[2]`. Sorting numbers is several times faster than `argsort`, so each
    hash's low bits make way for its index.
    """
    bits = len(hashes).bit_length()
    packed = hashes >> bits << bits
    packed |= np.arange(len(hashes))
    packed.sort()
    order = packed & (1 << bits) - 1
    packed >>= bits
    # The few hashes that agree in all their other bits are then put in order by the whole hash.
    ties = np.flatnonzero(packed[1:] == packed[:-1])
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied][np.argsort(hashes[order[tied]], kind="stable")]
    earlier, later = order[ties], order[ties + 1]
    return order, later[hashes[earlier] == hashes[later]]


def sum_by_code(codes: Ints, weights: Ints, length: int) -> Ints:
    """Return an int64 array of at least `length` items, whose item c sums the `weights` that have code c.

    This is exact while a sum stays below 2**53.
    """
    return np.bincount(codes, weights, length).astype(np.int64)
