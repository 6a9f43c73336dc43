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
    """Yield consecutive pieces in lists, each closed once its bytes, or other weights, reach `size`."""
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
    """Return the distinct codes, rising, and each code's place among them. All are in `range(limit)`."""
    if limit > 2 * len(codes):
        return np.unique(codes, return_inverse=True)
    used = np.zeros(limit, bool)
    used[codes] = True
    if used.all():
        return np.arange(limit), codes
    return np.flatnonzero(used), (np.cumsum(used) - 1).take(codes)


def positions_by_code(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct code, rising, with the positions that hold it."""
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
    """Return the order that sorts int64 hashes, and the places of those that equal an earlier one.

    Sorting numbers is several times faster than `argsort`, so each hash's low bits make way for its place.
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
    """Add up the `weights` of each code. This is exact while a sum stays below 2**53."""
    return np.bincount(codes, weights, length).astype(np.int64)
