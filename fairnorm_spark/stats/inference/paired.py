"""The difference between two error rates that were measured on the same people.

A subject falls in the same bucket in every audit. Two audits' residuals are subtracted bucket by bucket, so
what the two share, such as a person who is hard for any matcher, cancels. docs/verdicts.md gives the method.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.evidence import Evidence, bucket_count

MAX_BUCKETS = 256
# Errors that are added to each variance, so that a handful of changed pairs proves nothing.
_UNSEEN_ERRORS = 2


@dataclass(frozen=True)
class BucketRate:
    """One error rate, as counts by bucket."""

    errors: Ints
    pairs: Ints
    sides: int = 1  # how many buckets a pair counts in: two for an impostor pair
    slope: float = (
        0.0  # how it moves with the log of the overall FMR, if its threshold was found on these pairs
    )
    overall_fmr: BucketRate | None = None

    @property
    def size(self) -> float:
        return float(self.pairs.sum() / self.sides)

    @property
    def rate(self) -> float:
        return float(self.errors.sum() / self.pairs.sum()) if self.size else math.nan

    def residuals(self, rate: float, buckets: int) -> Floats:
        """Return each bucket's share of the distance from `rate`, with the noise of a found threshold."""
        own: Floats = merged(self.errors - rate * self.pairs, buckets) / self.size
        if (fmr := self.overall_fmr) and fmr.rate > 0:
            own = own - self.slope * fmr.residuals(fmr.rate, buckets) / fmr.rate
        return own


def merged(values: Floats | Ints, buckets: int) -> Floats:
    """Add up buckets into fewer. Both numbers are powers of two."""
    return np.asarray(values.reshape(-1, buckets).sum(axis=0), float)


def difference(new: BucketRate, old: BucketRate) -> tuple[float, float]:
    """Return the new rate less the old, and its standard error if the two were truly equal."""
    if not (new.size and old.size):
        return math.nan, math.nan
    buckets = min(len(own.pairs) for own in (new, old, new.overall_fmr, old.overall_fmr) if own)
    common = (new.rate * new.size + old.rate * old.size) / (new.size + old.size)
    changes = new.residuals(common, buckets) - old.residuals(common, buckets)
    return new.rate - old.rate, math.sqrt(changes @ changes + _UNSEEN_ERRORS / (new.size * old.size))


def same_people(new: Ints, old: Ints) -> bool:
    """Tell from the pairs in each bucket whether two audits mostly have the same people."""
    buckets = min(len(new), len(old))
    first, second = (merged(pairs, buckets) / max(pairs.sum(), 1) - 1 / buckets for pairs in (new, old))
    return bool(np.square(first - second).sum() <= (first @ first + second @ second) / 2)


def bucket_counts(evidence: Evidence, point: int) -> Ints:
    """Tabulate a point's four counts, by [count, cell, bucket]. The last cell is all pairs together."""
    table, cells = evidence.buckets, len(evidence.counts.impostors)
    buckets = min(bucket_count(cells - 1), MAX_BUCKETS)
    places = table.cell * buckets + table.bucket % buckets
    kinds = table.impostors, table.genuines, table.false_matches[point], table.false_non_matches[point]
    counts = np.array([np.bincount(places, kind, cells * buckets) for kind in kinds], np.int64).reshape(
        4, cells, -1
    )
    counts[:, -1] = counts.sum(axis=1)
    return counts


def fnmr_slopes(evidence: Evidence, point: int) -> Floats:
    """Estimate how each cell's FNMR moves with the log of the overall FMR. The last cell is all pairs."""
    looser, stricter = evidence.looser, evidence.stricter
    step = math.log((looser.false_matches[point].sum() + 0.5) / (stricter.false_matches[point].sum() + 0.5))
    moved, pairs = (
        looser.false_non_matches[point] - stricter.false_non_matches[point],
        evidence.counts.genuines,
    )
    slopes: Floats = np.r_[moved[:-1], moved.sum()] / np.maximum(np.r_[pairs[:-1], pairs.sum()], 1)
    return slopes / step if step else slopes * 0


def joined(first: Evidence, second: Evidence) -> Evidence | None:
    """Put the points of two systems into one evidence, or return None if their pairs are not the same."""
    own, other = first.buckets, second.buckets
    if not all(
        np.array_equal(getattr(own, n), getattr(other, n))
        for n in ("bucket", "cell", "impostors", "genuines")
    ):
        return None

    def join(ours: Any, theirs: Any) -> Any:
        if is_dataclass(ours) and not isinstance(ours, type):
            return replace(
                ours, **{f.name: join(getattr(ours, f.name), getattr(theirs, f.name)) for f in fields(ours)}
            )
        return np.vstack([ours, theirs]) if np.ndim(ours) == 2 else ours  # only what is by point has two axes

    evidence: Evidence = join(first, second)
    return evidence
