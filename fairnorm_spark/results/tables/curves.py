"""The tables that describe the scores themselves, and the false matches between groups."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from fairnorm_spark.passes.counting import ALL_IMPOSTORS
from fairnorm_spark.passes.measuring import Measurement
from fairnorm_spark.results.schema import Tables
from fairnorm_spark.results.tables.rates import point_keys, rate
from fairnorm_spark.stats.curves import Columns


def cross_group_table(measured: Measurement) -> pd.DataFrame:
    """Build the table `cross_group`: the FMR for each gallery group and probe group.

    It is empty unless some impostor pairs lie across groups.
    """
    totals, names = measured.totals, np.array(measured.errors.groups, object)
    if not totals.across.nnz:
        return pd.DataFrame()
    impostors = totals.across[ALL_IMPOSTORS].toarray()[0]
    met = np.flatnonzero(impostors + np.diag(totals.impostors[:-1]).ravel())
    gallery, probe = np.divmod(met, len(names))
    inside = gallery == probe
    pairs = np.where(inside, totals.impostors[gallery], impostors[met])
    frames = []
    for index, point in enumerate(point_keys(measured.errors).to_dict("records")):
        errors = np.where(
            inside, totals.false_matches[index, gallery], totals.across[index].toarray()[0, met]
        )
        cells = {"gallery_group": names[gallery], "probe_group": names[probe], "impostors": pairs}
        frames.append(pd.DataFrame(point | cells | {"false_matches": errors, "fmr": errors / pairs}))
    return pd.concat(frames)


def curve_tables(measured: Measurement) -> Tables:
    """Build the tables that describe each group's scores: `separation`, `det`, `quantiles`, `histograms`."""
    parts: dict[str, list[dict[str, Any]]] = {"separation": [], "det": [], "quantiles": [], "histograms": []}
    errors, sizes = measured.errors, measured.sizes
    for index, (method, sample) in enumerate(zip(errors.normalizers, measured.samples, strict=True)):
        counted = _counted_points(measured, index)
        for code, (group, described) in enumerate(zip(errors.groups, sample.curves, strict=True)):
            keys = {"method": method, "group": group}
            impostors, genuines = sample.sizes[:, code]
            sampled = bool(impostors < sizes.impostors[code] or genuines < sizes.genuines[code])
            drawn = {"impostor_sample": impostors, "genuine_sample": genuines, "sampled": sampled}
            parts["separation"].append(keys | described.separation | drawn)
            parts["quantiles"].append(keys | _with_true_extremes(described.quantiles, measured, index, code))
            parts["histograms"].append(keys | described.histograms)
            exact = counted | {"fmr": counted["fmr"][:, code], "fnmr": counted["fnmr"][:, code]}
            det = _with_exact_tail(described.det, exact) if sampled else described.det | {"exact": True}
            parts["det"].append(keys | det)
    return {name: _stacked(rows) for name, rows in parts.items()}


def ending_at(curves: Tables, cutoff: float, sign: float) -> Tables:
    """Drop the rows of `det`, `quantiles` and `histograms` whose scores are less alike than `cutoff`.

    A system with a `score_cutoff` does not report such scores. `separation` loses its figures, such as the
    EER, which need all the scores. `sign` is −1 for distances.
    """

    def reported(name: str, *columns: str) -> pd.DataFrame:
        rows = curves[name]
        return rows[(sign * rows[list(columns)] >= sign * cutoff).all(axis=1)]

    return {
        "separation": curves["separation"].drop(columns=["eer", "d_prime", "cllr", "min_cllr"]),
        "det": reported("det", "threshold"),
        "quantiles": reported("quantiles", "score"),
        "histograms": reported("histograms", "low", "high"),
    }


def _with_true_extremes(quantiles: Columns, measured: Measurement, normalizer: int, group: int) -> Columns:
    """Replace the minimum and maximum in a group's sampled score quantiles with those of all its pairs.

    This is done for impostor and for genuine scores, under one normalizer, where the extremes are known.
    """
    if not (extremes := measured.found.extremes):
        return quantiles
    scores = quantiles["score"].copy()
    output = list(measured.errors.normalizers.values())[normalizer].output
    for genuine, kind in enumerate(("impostor", "genuine")):
        ends = np.array([end[normalizer, genuine, group] for end in (extremes.low, extremes.high)])
        if len(rows := np.flatnonzero(quantiles["pairs"] == kind)) and np.isfinite(ends).all():
            known = np.r_[scores[rows], output(ends)]
            scores[rows[[0, -1]]] = known.min(), known.max()
    return quantiles | {"score": scores}


def _stacked(parts: list[dict[str, Any]]) -> pd.DataFrame:
    """Concatenate dicts of columns into one DataFrame, with each single value repeated down its part.

    A frame for each part would take seconds.
    """

    def column(value: object) -> Any:
        return np.array([value], object) if isinstance(value, str) else np.atleast_1d(np.asarray(value))

    spread = [np.broadcast_arrays(*map(column, part.values())) for part in parts]
    return pd.DataFrame(dict(zip(parts[0], map(np.concatenate, zip(*spread, strict=True)), strict=True)))


def _counted_points(measured: Measurement, normalizer: int) -> Columns:
    """Return one method's exact DET points: the thresholds at which errors were counted over all pairs.

    The dict has the rising `threshold`s, and `fmr` and `fnmr` by [threshold, group].
    """
    places = {
        at.threshold: place
        for place, at in enumerate(measured.found.counted_at)
        if at.normalizer == normalizer
    }
    thresholds = sorted(places)
    counts = measured.totals.counts.at([places[threshold] for threshold in thresholds])
    return {
        "threshold": list(measured.errors.normalizers.values())[normalizer].output(np.array(thresholds)),
        "fmr": rate(counts.false_matches, counts.impostors),
        "fnmr": rate(counts.false_non_matches, counts.genuines),
    }


def _with_exact_tail(sampled: Columns, exact: Columns) -> Columns:
    """Replace the low-FMR end of a DET curve estimated from `sampled` pairs with the `exact` counted points.

    Return the arrays `threshold`, `fmr`, `fnmr` and the flag `exact`, sorted by threshold.
    """
    looser = ~(sampled["fmr"] <= exact["fmr"].max()) & ~(sampled["fnmr"] > exact["fnmr"].min())
    points = {name: np.concatenate([sampled[name][looser], exact[name]]) for name in sampled}
    points["exact"] = np.arange(len(points["fmr"])) >= looser.sum()
    order = np.argsort(points["threshold"], kind="stable")
    return {name: values[order] for name, values in points.items()}
