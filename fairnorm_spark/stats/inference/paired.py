"""The difference between two error rates that were measured on the same people.

A subject falls in the same bucket in every audit. Two audits' residuals are subtracted bucket by bucket, so
what the two share, such as a person who is hard for any matcher, cancels. docs/verdicts.md gives the method.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from fairnorm_spark.stats.arrays import Floats, Ints
from fairnorm_spark.stats.inference.evidence import Evidence, bucket_count

MAX_BUCKETS = 256
_LEAST_BUCKETS = 4  # fewer say next to nothing about the noise
# Errors that are added to each variance, so that a handful of changed pairs proves nothing.
_UNSEEN_ERRORS = 2


@dataclass(frozen=True)
class BucketRate:
    """An error rate, held as counts of errors and pairs in each hash bucket of subjects, for paired tests.

    If its threshold was found on the same pairs, `overall_fmr` and `slope` let a test include that noise.
    """

    errors: Ints
    pairs: Ints
    sides: int = 1  # how many buckets a pair counts in: two for an impostor pair
    # How it moves with the log of the overall FMR, if its threshold was found on these pairs.
    slope: float = 0.0
    overall_fmr: BucketRate | None = None

    @property
    def size(self) -> float:
        """The number of distinct pairs behind the rate.

        It is the buckets' total divided by `sides`, since an impostor pair is counted under both its
        subjects.
        """
        return float(self.pairs.sum() / self.sides)

    @property
    def rate(self) -> float:
        return float(self.errors.sum() / self.pairs.sum()) if self.size else math.nan

    def residuals(self, rate: float, buckets: int) -> Floats:
        """Return each bucket's errors less those expected at `rate`, divided by the number of all pairs.

        The counts are first folded into `buckets` buckets. If the threshold was estimated from these pairs,
        each bucket's effect on the rate through the threshold is included.
        """
        residuals: Floats = merged(self.errors - rate * self.pairs, buckets) / self.size
        if (fmr := self.overall_fmr) and fmr.rate > 0:
            residuals = residuals - self.slope * fmr.residuals(fmr.rate, buckets) / fmr.rate
        return residuals


def merged(values: Floats | Ints, buckets: int) -> Floats:
    """Fold per-bucket values into `buckets` sums, adding the value at index i to the sum `i % buckets`.

    The old and the new number of buckets must both be powers of two.
    """
    return np.asarray(values.reshape(-1, buckets).sum(axis=0), float)


def _shared_buckets(new: BucketRate, old: BucketRate) -> int:
    return min(len(rate.pairs) for rate in (new, old, new.overall_fmr, old.overall_fmr) if rate)


def difference(new: BucketRate, old: BucketRate) -> tuple[float, float]:
    """Return `(new rate − old rate, its standard error)` for two rates measured on the same people.

    The error is paired bucket by bucket, and assumes that the true rates are equal. Both are NaN if either
    rate has no pairs.
    """
    if not (new.size and old.size):
        return math.nan, math.nan
    buckets = _shared_buckets(new, old)
    common = (new.rate * new.size + old.rate * old.size) / (new.size + old.size)
    changes = new.residuals(common, buckets) - old.residuals(common, buckets)
    return new.rate - old.rate, math.sqrt(changes @ changes + _UNSEEN_ERRORS / (new.size * old.size))


def clear_change(new: BucketRate, old: BucketRate, critical: float) -> int:
    """Test a paired change in an error rate: return 1 for a significant rise, −1 for a fall, and else 0.

    `critical` is a normal deviate. The standard error includes the change itself, so their ratio cannot pass
    the root of the number of buckets. It is therefore held against Student's bound, put on that scale.
    """
    change, error = difference(new, old)
    buckets = _shared_buckets(new, old)
    if buckets < _LEAST_BUCKETS:
        return 0
    student = stdtrit(buckets - 1, ndtr(critical))
    bound = student * math.sqrt(buckets / (buckets - 1 + student**2))
    return int(np.sign(change)) if abs(change) > bound * error else 0


def share_in_common(new: Ints, old: Ints) -> float:
    """Estimate the share of the larger audit's people who are in both audits, from their counts by bucket.

    A person in both adds to the same bucket of both, so only the others make the two sets of counts differ.
    """
    buckets = min(len(new), len(old))
    if buckets < _LEAST_BUCKETS:
        return math.nan
    in_one_only = np.var(merged(new, buckets) - merged(old, buckets), ddof=1) * buckets
    in_both = (new.sum() + old.sum() - in_one_only) / 2
    return float(np.clip(in_both, 0, min(new.sum(), old.sum())) / max(new.sum(), old.sum()))


def mostly_same_people(new: Ints, old: Ints) -> bool:
    """Tell whether two audits seem to share at least half of their people, so that a paired test suits.

    `new` and `old` count the pairs in each hash bucket of subjects. The same people make the same buckets
    fuller or emptier than average in both.
    """
    buckets = min(len(new), len(old))
    first, second = (merged(pairs, buckets) / max(pairs.sum(), 1) - 1 / buckets for pairs in (new, old))
    return bool(np.square(first - second).sum() <= (first @ first + second @ second) / 2)


def by_bucket(evidence: Evidence, values: Floats | Ints) -> Floats:
    """Sum `values`, one for each row of `evidence.buckets`, into a matrix [group, hash bucket of subjects].

    The last row is for pairs across groups. The buckets are folded into at most `MAX_BUCKETS`.
    """
    table, cells = evidence.buckets, len(evidence.counts.impostors)
    buckets = min(bucket_count(cells - 1), MAX_BUCKETS)
    sums = np.bincount(table.cell * buckets + table.bucket % buckets, values, cells * buckets)
    return np.asarray(sums, float).reshape(cells, buckets)


def bucket_counts(evidence: Evidence, point: int) -> Floats:
    """Tabulate one operating point's pairs and errors, by [count, cell, bucket of subjects].

    The counts are impostors, genuines, false matches and false non-matches. A cell is a group, and the last
    is for pairs across groups.
    """
    table = evidence.buckets
    kinds = table.impostors, table.genuines, table.false_matches[point], table.false_non_matches[point]
    return np.array([by_bucket(evidence, kind) for kind in kinds])


def fnmr_slopes(evidence: Evidence, point: int) -> Floats:
    """Estimate the slope of each group's FNMR against the log of the overall FMR, at one operating point.

    It comes from the errors at a looser and a stricter threshold. A last item is for all pairs together.
    """
    looser, stricter = evidence.looser, evidence.stricter
    step = math.log((looser.false_matches[point].sum() + 0.5) / (stricter.false_matches[point].sum() + 0.5))
    moved, pairs = (
        looser.false_non_matches[point] - stricter.false_non_matches[point],
        evidence.counts.genuines,
    )
    slopes: Floats = np.r_[moved[:-1], moved.sum()] / np.maximum(np.r_[pairs[:-1], pairs.sum()], 1)
    return slopes / step if step else slopes * 0


def joined(first: Evidence, second: Evidence) -> Evidence | None:
    """Merge two systems' error counts into one `Evidence`, with `second`'s operating points after `first`'s.

    Return None unless both have the same numbers of pairs in every group and bucket of subjects.
    """
    for name in ("bucket", "cell", "impostors", "genuines"):
        if not np.array_equal(getattr(first.buckets, name), getattr(second.buckets, name)):
            return None

    def join(left: Any, right: Any) -> Any:
        if is_dataclass(left) and not isinstance(left, type):
            return replace(
                left, **{f.name: join(getattr(left, f.name), getattr(right, f.name)) for f in fields(left)}
            )
        return np.vstack([left, right]) if np.ndim(left) == 2 else left  # only what is by point has two axes

    evidence: Evidence = join(first, second)
    return evidence
