"""Floats as integers in the same order, so that a search can halve the floats between two others."""

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints

_MAGNITUDE = np.int64(2**63 - 1)


def to_order(values: Floats) -> Ints:
    """Map floats to integers in the same order, with neighbouring floats 1 apart."""
    bits = np.ascontiguousarray(values, np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & _MAGNITUDE), bits)


def from_order(order: Ints) -> Floats:
    """Map the order-preserving integers of `to_order` back to their floats."""
    magnitude = np.abs(order).astype(np.int64).view(np.float64)
    return np.where(order < 0, -magnitude, magnitude)
