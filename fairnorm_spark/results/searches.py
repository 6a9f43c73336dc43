"""Searches as rows of the result tables, and those tables under verification's names again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.config.cases import Case
from fairnorm_spark.errors import counted
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.passes.searching.measuring import Decisions
from fairnorm_spark.passes.searching.search import Searched
from fairnorm_spark.results.measured import Tables, rate
from fairnorm_spark.results.schema import SCHEMAS
from fairnorm_spark.stats.arrays import Floats, positions_by_code
from fairnorm_spark.stats.inference.intervals import SUPPORTING_ERRORS
from fairnorm_spark.stats.threshold import allowed_false_matches
from fairnorm_spark.tasks import IDENTIFICATION

_CURVE_POINTS = 120


def search_tables(
    case: Case,
    found: Searched,
    decided: Decisions,
    measured: Measurement,
    rates: Tables,
    groups: Sequence[str],
) -> Tables:
    """Build a search's tables. `rates` are from `rate_tables`, and `groups` name the gallery's codes."""
    tables = {}
    for name in ("summary", "groups"):
        rows = rates[name].rename(columns=IDENTIFICATION.term)
        tables[f"search_{name}"] = rows[rows.columns.intersection(SCHEMAS[f"search_{name}"].names)]
    tables["search_summary"] = tables["search_summary"].assign(
        gallery_subjects=found.gallery.size if found.gallery else np.nan,
        rank=case.protocol.rank,
        fnir=rate(rates["summary"]["false_non_matches"], rates["summary"]["genuines"]),
        fnir_low=1 - rates["summary"].get("tmr_high", np.nan),
        fnir_high=1 - rates["summary"].get("tmr_low", np.nan),
    )
    if gallery := found.gallery:
        samples = np.nan if gallery.samples is None else gallery.samples
        counts = {"group": gallery.groups, "subjects": gallery.subjects, "samples": samples}
        rows = pd.DataFrame(counts | {"share": gallery.subjects / gallery.subjects.sum()})
        tables["search_gallery"] = rows[gallery.subjects > 0]
    parts = {
        "search_det": _curves(decided, measured),
        "search_ranks": _ranks(decided, measured, found.ranks),
        "search_candidates": _candidates(decided, measured, groups),
    }
    return tables | {
        name: pd.concat(list(map(pd.DataFrame, rows)) or [pd.DataFrame()]) for name, rows in parts.items()
    }


def _under(scores: Floats, thresholds: Floats) -> Floats:
    """Return the share of the scores that lie under each threshold."""
    return rate(np.searchsorted(np.sort(scores), thresholds), np.array(len(scores)))


def _curves(decided: Decisions, measured: Measurement) -> Iterator[dict[str, Any]]:
    """Count both errors at thresholds that are spread over the log of the FPIR, and at those in use."""
    searches, non_mated = decided.searches, decided.non_mated
    for index, (method, normalizer) in enumerate(measured.normalizers.items()):
        best, found = searches.best[index], searches.found(index, decided.rank)
        falling = np.sort(best[non_mated & (best > -np.inf)])[::-1]
        in_use = [point.threshold for point in measured.points if point.method == method]
        thresholds = np.union1d(
            falling[np.geomspace(1, len(falling), _CURVE_POINTS).round().astype(int) - 1], in_use
        )
        for code, own in positions_by_code(searches.group):
            yield {
                "method": method,
                "group": measured.groups[code],
                "threshold": normalizer.output(thresholds),
                "fpir": _under(-best[own[non_mated[own]]], np.nextafter(-thresholds, np.inf)),
                "fnir": _under(found[own[searches.mated[own]]], thresholds),
            }


def _ranks(decided: Decisions, measured: Measurement, ranks: int) -> Iterator[dict[str, Any]]:
    searches, methods = decided.searches, list(measured.normalizers)
    mated = np.flatnonzero(searches.mated)
    for point in measured.points:
        mate, rank = (values[methods.index(point.method), mated] for values in (searches.mate, searches.rank))
        for code, own in positions_by_code(searches.group[mated]):
            missed, beyond = (
                len(own)
                - np.cumsum(np.bincount(np.minimum(rank[own], ranks + 1)[kept], minlength=ranks + 1))[
                    1 : ranks + 1
                ]
                for kept in (mate[own] >= point.threshold, mate[own] > -np.inf)
            )
            keys = {
                "method": point.method,
                "target_fpir": point.target_fmr or np.nan,
                "group": measured.groups[code],
            }
            counts = {
                "rank": np.arange(1, ranks + 1),
                "mated": len(own),
                "false_negatives": missed,
                "beyond_rank": beyond,
            }
            yield keys | counts | {"fnir": missed / len(own), "beyond_rank_rate": beyond / len(own)}


def _candidates(decided: Decisions, measured: Measurement, groups: Sequence[str]) -> Iterator[dict[str, Any]]:
    for point, at in zip(measured.points, measured.counted_at, strict=False):
        wrong = decided.false_positives(at)
        found = decided.searches.best_group[at.normalizer, wrong]
        for code, own in positions_by_code(decided.searches.group[wrong]):
            theirs, counts = np.unique(found[own], return_counts=True)
            keys = {
                "method": point.method,
                "target_fpir": point.target_fmr or np.nan,
                "group": measured.groups[code],
            }
            names = [groups[other] for other in theirs]
            yield keys | {"candidate_group": names, "false_positives": counts, "share": counts / len(own)}


def unsupported_targets(targets: Sequence[float], non_mated: int) -> Iterator[str]:
    """Word a warning for each target FPIR that so many searches cannot measure."""
    for target in targets:
        if (needed := math.ceil(round(SUPPORTING_ERRORS / target, 6))) > non_mated:
            allowed = counted(allowed_false_matches(non_mated, target), "false positive")
            yield (
                f"an FPIR of {target:g} allows {allowed} among {non_mated:,} non-mated searches, "
                f"which is too few to place its threshold well. That takes about {needed:,} such searches"
            )


def unreached_targets(summary: pd.DataFrame) -> Iterator[str]:
    """Name each target that ties keep the baseline well under, as when a vendor cuts its lists at a score."""
    for row in summary[summary["method"] == "baseline"].dropna(subset="target_fpir").to_dict("records"):
        if row["false_positives"] + 2 < 0.9 * allowed_false_matches(row["non_mated"], row["target_fpir"]):
            yield (
                f"the threshold for an FPIR of {row['target_fpir']:g} gives only {row['fpir']:.3g}, since "
                "the other non-mated searches tie or have no candidate. The FNIR is that of this stricter "
                "point. If the lists were cut at a score, choose a lower fpir, or supply longer lists"
            )
