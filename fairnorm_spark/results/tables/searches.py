"""The tables that only a search has, and the notices that its targets call for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.errors import counted
from fairnorm_spark.notices import Notice
from fairnorm_spark.passes.counting import CountAt
from fairnorm_spark.passes.error_counts import ErrorCounts, OperatingPoint
from fairnorm_spark.passes.searching.measuring import Decisions
from fairnorm_spark.passes.searching.search import Searched
from fairnorm_spark.results.schema import Tables, fnmr_from_tmr
from fairnorm_spark.results.tables.rates import rate
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.inference.intervals import SUPPORTING_ERRORS
from fairnorm_spark.stats.threshold import allowed_false_matches

_CURVE_POINTS = 120


def search_tables(
    summary: pd.DataFrame, found: Searched, decided: Decisions, errors: ErrorCounts, groups: Sequence[str]
) -> Tables:
    """Build a 1:N search audit's own tables, and add the FNIR, rank and gallery size to its `summary`.

    The others are `det`, `search_ranks`, `search_candidates` and, if the gallery is known, `search_gallery`.
    `groups` names the gallery's group codes.
    """
    # The FNIR itself comes from the counts, since 1 less the TPIR would round it.
    fnmr = fnmr_from_tmr(summary) | {"fnmr": rate(summary["false_non_matches"], summary["genuines"])}
    size = found.gallery.size if found.gallery else np.nan
    tables = {"summary": summary.assign(gallery_subjects=size, rank=decided.rank, **fnmr)}
    if gallery := found.gallery:
        samples = np.nan if gallery.samples is None else gallery.samples
        counts = {"group": gallery.groups, "subjects": gallery.subjects, "samples": samples}
        rows = pd.DataFrame(counts | {"share": gallery.subjects / gallery.subjects.sum()})
        tables["search_gallery"] = rows[gallery.subjects > 0]
    parts = {
        "det": _curves(decided, errors),
        "search_ranks": _ranks(decided, errors, found.ranks),
        "search_candidates": _candidates(decided, errors, groups),
    }
    return tables | {
        name: pd.concat(list(map(pd.DataFrame, rows)) or [pd.DataFrame()]) for name, rows in parts.items()
    }


def _under(scores: Floats, thresholds: Floats) -> Floats:
    """Return the share of the scores that lie under each threshold."""
    return rate(np.searchsorted(np.sort(scores), thresholds), np.array(len(scores)))


def _curves(decided: Decisions, errors: ErrorCounts) -> Iterator[dict[str, Any]]:
    """Yield the DET curve of 1:N searches for each method and group, as one dict of arrays a curve.

    `fmr` holds the FPIR and `fnmr` the FNIR at each `threshold`. The thresholds are spread evenly over log
    FPIR, and include those of the operating points.
    """
    searches, non_mated = decided.searches, decided.non_mated
    for index, (method, normalizer) in enumerate(errors.normalizers.items()):
        best, found = searches.best[index], searches.found(index, decided.rank)
        thresholds = np.unique([point.threshold for point in errors.points if point.method == method])
        if len(falling := np.sort(best[non_mated & (best > -np.inf)])[::-1]):
            places = np.geomspace(1, len(falling), _CURVE_POINTS).round().astype(int) - 1
            thresholds = np.union1d(falling[places], thresholds)
        for code, members in positions_by_code(searches.group):
            yield {
                "method": method,
                "group": errors.groups[code],
                "threshold": normalizer.output(thresholds),
                "fmr": _under(-best[members[non_mated[members]]], np.nextafter(-thresholds, np.inf)),
                "fnmr": _under(found[members[searches.mated[members]]], thresholds),
            }


def _keys(point: OperatingPoint, group: str) -> dict[str, Any]:
    return {"method": point.method, "target_fpir": point.target_fmr or np.nan, "group": group}


def _ranks(decided: Decisions, errors: ErrorCounts, ranks: int) -> Iterator[dict[str, Any]]:
    """Yield the columns of `search_ranks`: a dict for each operating point and group, with arrays by rank.

    For each rank up to `ranks`, `false_negatives` counts the mated searches whose mate ranks worse or scores
    under the threshold, and `beyond_rank` ignores the threshold. Both are also given as rates.
    """

    def within_each(found_ranks: Ints) -> Ints:
        """Count how many of these ranks are at most 1, at most 2, and so on up to `ranks`."""
        return np.cumsum(np.bincount(np.minimum(found_ranks, ranks + 1), minlength=ranks + 1))[1 : ranks + 1]

    searches, methods = decided.searches, list(errors.normalizers)
    mated = np.flatnonzero(searches.mated)
    for point in errors.points:
        for code, places in positions_by_code(searches.group[mated]):
            chosen = methods.index(point.method), mated[places]
            mate, rank = searches.mate[chosen], searches.rank[chosen]
            missed = len(places) - within_each(rank[mate >= point.threshold])
            beyond = len(places) - within_each(rank[mate > -np.inf])
            yield _keys(point, errors.groups[code]) | {
                "rank": np.arange(1, ranks + 1),
                "mated": len(places),
                "false_negatives": missed,
                "beyond_rank": beyond,
                "fnir": missed / len(places),
                "beyond_rank_rate": beyond / len(places),
            }


def _candidates(decided: Decisions, errors: ErrorCounts, groups: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Count each probe group's false positives in 1:N searches by the group of the top wrong candidate.

    Yield a dict for each operating point and probe group that has any, with the arrays `candidate_group`,
    `false_positives` and `share`.
    """
    methods = list(errors.normalizers)
    for point in errors.points:
        at = CountAt(methods.index(point.method), point.threshold)
        wrong = decided.false_positives(at)
        candidate_group = decided.searches.best_group[at.normalizer, wrong]
        for code, places in positions_by_code(decided.searches.group[wrong]):
            others, counts = np.unique(candidate_group[places], return_counts=True)
            yield _keys(point, errors.groups[code]) | {
                "candidate_group": [groups[other] for other in others],
                "false_positives": counts,
                "share": counts / len(places),
            }


@dataclass(frozen=True, kw_only=True)
class TooFewSearches(Notice):
    """A notice that there are too few non-mated searches to place the threshold for a target FPIR well.

    It blocks no pass, since the intervals allow for the threshold's noise.
    """

    code = "too_few_searches"
    blocks_pass = False
    target: float
    non_mated: int
    needed: int

    def wording(self) -> str:
        allowed = counted(allowed_false_matches(self.non_mated, self.target), "false positive")
        return (
            f"an FPIR of {self.target:g} allows {allowed} among {self.non_mated:,} non-mated searches, "
            f"which is too few to place its threshold well. That takes about {self.needed:,} such searches"
        )


@dataclass(frozen=True, kw_only=True)
class StricterThanTarget(Notice):
    """A notice that the achieved FPIR is well under its target, because searches tie or have no candidate.

    That happens when a vendor cuts its candidate lists at a score.
    """

    code = "stricter_than_target"
    blocks_pass = False
    target: float
    achieved: float

    def wording(self) -> str:
        return (
            f"the threshold for an FPIR of {self.target:g} gives only {self.achieved:.3g}, since "
            "the other non-mated searches tie or have no candidate. The FNIR is that of this stricter "
            "point. If the lists were cut at a score, choose a lower fpir, or supply longer lists"
        )


def target_cautions(summary: pd.DataFrame) -> Iterator[Notice]:
    """Yield a notice for each target FPIR with too few non-mated searches, or that is far undershot.

    Only the baseline's rows of `summary` are checked.
    """
    for row in summary[summary["method"] == BASELINE].dropna(subset="target_fmr").to_dict("records"):
        target, non_mated = row["target_fmr"], int(row["impostors"])
        if (needed := math.ceil(round(SUPPORTING_ERRORS / target, 6))) > non_mated:
            yield TooFewSearches(target=target, non_mated=non_mated, needed=needed)
        if row["false_matches"] + 2 < 0.9 * allowed_false_matches(non_mated, target):
            yield StricterThanTarget(target=target, achieved=row["fmr"])
