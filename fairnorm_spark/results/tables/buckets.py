"""The table of counts by bucket of subjects, from which two audits of the same people are paired."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.passes.error_counts import ErrorCounts
from fairnorm_spark.results.schema import COUNTS, OPTIONAL_TABLES
from fairnorm_spark.stats.arrays import Floats
from fairnorm_spark.stats.inference.evidence import Evidence
from fairnorm_spark.stats.inference.paired import BucketRate, bucket_counts, by_bucket, fnmr_slopes, merged

LEAST_PEOPLE = 5  # whom a stored count may describe
_BEHIND = "threshold_impostors", "threshold_false_matches"


@dataclass(frozen=True)
class _Layout:
    """How coarsely the table `buckets` splits each group's counts into buckets, which are sets of subjects.

    `by_cell` has the number of buckets for each group and, last, for the pairs across groups. Each is a power
    of two, or 0 for no row. `in_overall` has the numbers with which the same counts enter the row for all
    pairs, and `people` counts the people in that row's buckets.
    """

    by_cell: list[int]
    in_overall: list[int]  # how finely each cell enters the row for all pairs
    people: Floats | None  # by bucket, of all cells

    @classmethod
    def whole(cls, evidence: Evidence) -> _Layout:
        """Make the finest layout, which keeps every bucket of subjects and merges none for privacy."""
        cells, buckets = by_bucket(evidence, evidence.buckets.impostors).shape
        return cls([buckets] * cells, [buckets] * cells, None)

    @classmethod
    def private(cls, evidence: Evidence) -> _Layout:
        """Make a layout that merges buckets of subjects, for privacy, until each has LEAST_PEOPLE people.

        That must hold for impostor and for genuine pairs. Subtracting the other rows from the row for all
        pairs must not reveal a coarse group's finer counts. So groups with the same number of buckets enter
        that row together, and only as finely as is safe for them alone.
        """
        assert evidence.by_person
        with_impostors = by_bucket(evidence, evidence.by_person.bucket_impostor_people)
        with_genuines = by_bucket(evidence, evidence.by_person.bucket_genuine_people)
        people = np.stack([with_impostors, with_genuines], axis=1)  # [cell, class, bucket]
        by_cell = [_safe_buckets(cell) for cell in people]
        # The people of pairs across groups are those of the groups again, so that cell is never pooled.
        peers = np.array(by_cell[:-1])
        in_overall = [_safe_buckets(people[:-1][peers == buckets].sum(axis=0)) for buckets in peers]
        if not _safe_buckets(people.sum(axis=0)):
            return cls([0] * len(by_cell), [0] * len(by_cell), None)
        everyone = people[:-1].max(axis=1).sum(axis=0)
        return cls(
            by_cell=by_cell,
            in_overall=[max(buckets, 1) for buckets in (*in_overall, by_cell[-1])],
            people=merged(everyone, max(_safe_buckets(everyone[None]), 1)),
        )

    def overall(self, counts: Floats) -> Floats:
        """Sum counts by [cell, bucket] over the cells, to one count for each bucket of the row for all pairs.

        A cell is a group, or the pairs across groups. Each is first merged to its number of buckets in
        `in_overall`.
        """
        total = np.zeros(max(self.in_overall))
        for cell, buckets in zip(counts, self.in_overall, strict=True):
            total[:buckets] += merged(cell, buckets)
        return total


def _safe_buckets(people: Floats) -> int:
    """Halve the number of buckets until each has at least LEAST_PEOPLE people in each class of pairs.

    Return that number, or 0 if even one bucket has too few. `people` is by [class, bucket], and a class with
    no people at all is ignored.
    """
    buckets: int = people.shape[1]
    while buckets:
        counts = np.concatenate(
            [merged(of_class, buckets) for of_class in people if of_class.any()] or [np.array([np.inf])]
        )
        if (counts >= LEAST_PEOPLE).all():
            break
        buckets //= 2
    return buckets


def bucket_table(errors: ErrorCounts, *, private: bool) -> pd.DataFrame:
    """Tabulate the pairs and errors by bucket of subjects, for comparing two audits of the same people.

    A bucket is a set of subjects whose counts are added up. Each operating point has a row for each group,
    and one with a null group for all pairs. If the table is `private`, as for storing, no count describes a
    few people, and a tiny group has no row.
    """
    source, rows = errors.found_on or errors, []
    assert errors.evidence and source.evidence
    layout_of = _Layout.private if private else _Layout.whole
    layout, source_layout = layout_of(errors.evidence), layout_of(source.evidence)
    places = {(point.method, point.target_fmr): index for index, point in enumerate(source.points)}
    for index, point in enumerate(errors.points if max(layout.in_overall) else ()):
        keys = {"method": point.method, "target_fmr": point.target_fmr or np.nan}
        counts = dict(zip(COUNTS, bucket_counts(errors.evidence, index), strict=True))
        slopes = np.full(len(layout.by_cell), np.nan) if point.fixed else fnmr_slopes(errors.evidence, index)
        for code, group in enumerate(errors.groups):
            if buckets := layout.by_cell[code]:
                lists = {name: merged(cells[code], buckets) for name, cells in counts.items()}
                rows.append(keys | {"group": group, "fnmr_slope": slopes[code]} | lists)
        lists = {name: layout.overall(cells) for name, cells in counts.items()}
        if not point.fixed and max(source_layout.in_overall):
            behind = bucket_counts(source.evidence, places[point.method, point.target_fmr])[[0, 2]]
            lists |= {name: source_layout.overall(cells) for name, cells in zip(_BEHIND, behind, strict=True)}
        rows.append(keys | {"group": None, "fnmr_slope": slopes[-1], "people": layout.people} | lists)
    return pd.DataFrame(rows, columns=OPTIONAL_TABLES["buckets"].names[2:])


def bucket_rates(row: Mapping[str, Any], overall: Mapping[str, Any], sides: int = 2) -> dict[str, BucketRate]:
    """Turn a row of the table `buckets` into a `BucketRate` each under `fmr` and `fnmr`, for paired tests.

    `overall` is the row for all pairs at the same point, which gives the noise of the threshold. An impostor
    pair counts in the buckets of its two `sides`, and a search in that of its probe alone.
    """
    pairs, errors = (overall[name] for name in _BEHIND)
    behind = BucketRate(errors, pairs, sides) if np.ndim(pairs) else None
    fmr = BucketRate(row["false_matches"], row["impostors"], sides)
    # An FMR moves in proportion to the one that set the threshold, which is itself taken as it was counted.
    if not np.array_equal(fmr.pairs, pairs):
        fmr = BucketRate(fmr.errors, fmr.pairs, sides, slope=fmr.rate, overall_fmr=behind)
    fnmr = BucketRate(row["false_non_matches"], row["genuines"], slope=row["fnmr_slope"], overall_fmr=behind)
    return {"fmr": fmr, "fnmr": fnmr}
