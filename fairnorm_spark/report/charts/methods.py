"""Charts that compare the methods: WERM against accuracy, by operating point, and the error behind it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import (
    ACCENT,
    FAINT,
    INK,
    MUTED,
    NOISE,
    Chart,
    as_rows,
    key,
    label_rows,
    panels,
)
from fairnorm_spark.report.charts.scales import bars, log_axis
from fairnorm_spark.report.wording import percent, significant

_LABEL_HEIGHT = 0.17  # inches
_MAX_WITH_BARS = 12  # methods; the bars of more would hide each other


def _marker(case: CaseView, method: str) -> dict[str, Any]:
    """Return a method's marker style: as the baseline, as the method shown as "after", or as any other."""
    if method == BASELINE:
        return {"color": INK, "marker": "o", "markerfacecolor": "white", "markersize": 7, "zorder": 4}
    if method in case.compared:
        return {"color": ACCENT, "marker": "o", "markersize": 7, "zorder": 5}
    return {"color": MUTED, "marker": "s", "markersize": 3.5, "zorder": 3}


def _werm_panel(case: CaseView, title: str, rows: pd.DataFrame) -> tuple[Chart, Axes]:
    """Make an empty chart whose log y axis fits the WERMs in `rows`, and return (figure, axes).

    It has a legend, and room at the right for the methods' names.
    """
    methods = list(rows["method"].unique())
    floors = rows.loc[rows["method"] == BASELINE, "werm_noise_floor"].dropna()
    legend: list[Artist] = [
        key(label, **_marker(case, method))
        for label, method in zip(names.stage_titles(case), case.compared, strict=True)
    ]
    if set(methods) - set(case.compared):
        legend.append(key("Other methods", **_marker(case, "")))
    if len(floors):
        legend.append(Patch(color=NOISE, label="Below the baseline's noise floor"))
    top = max([rows["werm"].max(), *floors, 1.1])
    # One very wide interval must not flatten the rest.
    highs = rows["werm_high"].dropna()
    top = max([top, *highs[highs <= top**1.5]])
    bottom = min(1.0, rows["werm"].min())
    pad = (top / bottom) ** 0.05
    figure, (axes,) = panels(
        [title],
        max(2.4, _LABEL_HEIGHT * len(methods)),
        right=0.65 + names.margin(names.short(methods)),
        legend=legend,
        note="An interval that reaches the top runs on beyond it." if (highs > top * pad).any() else "",
    )
    log_axis(axes, "y", (bottom / pad, top * pad), significant, most=7)
    if top < 1.5:
        step = 0.1 if top > 1.25 else 0.05
        ticks = [tick for tick in np.arange(0, 1.5, step) if bottom / pad < tick < top * pad]
        axes.set_yticks(ticks, [significant(tick) for tick in ticks])
    axes.set_ylabel(f"{case.label('werm')} (lower is fairer)")
    return figure, axes


def _spread(wanted: np.ndarray, step: float) -> np.ndarray:
    """Move sorted label positions in [0, 1] as little as it takes to put them at least `step` apart."""
    steps = step * np.arange(len(wanted))
    pushed_up = np.maximum.accumulate(wanted - steps)
    pushed_down = np.minimum.accumulate((wanted - steps)[::-1])[::-1]
    places: np.ndarray = np.clip((pushed_up + pushed_down) / 2, step / 2, 1 - step / 2 - steps[-1]) + steps
    return places


def _label_points(case: CaseView, axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Label each method's point in a column at the right, with leader lines, so that no names collide."""
    methods = sorted(points, key=lambda method: points[method][1])
    spots = (axes.transData + axes.transAxes.inverted()).transform([points[method] for method in methods])
    step = min(0.9 * _LABEL_HEIGHT * axes.figure.dpi / axes.bbox.height, 1 / len(methods))
    places = _spread(spots[:, 1], step)
    leaders = []
    for method, label, (x, y), place in zip(methods, names.short(methods), spots, places, strict=True):
        look = {
            "color": _marker(case, method)["color"],
            "fontweight": "bold" if method in case.compared else "normal",
        }
        axes.text(1.105, place, label, transform=axes.transAxes, va="center_baseline", **look)
        leaders += [(x, y), (1, y), (1.1, place), (math.nan, math.nan)]
    axes.plot(
        *np.transpose(leaders), ls=(0, (1, 3)), color=MUTED, lw=0.7, transform=axes.transAxes, clip_on=False
    )


def werm_against_tmr(case: CaseView) -> Chart | None:
    """Draw every method's WERM against its TMR, with their intervals and the noise floor."""
    rows = pd.DataFrame(case.methods.values()).dropna(subset=["werm", "tmr"])
    if rows.empty:
        return None
    figure, axes = _werm_panel(case, "Fairness against accuracy: the lower right is best", rows)
    shares = 100 * rows[["tmr", "tmr_low", "tmr_high"]]
    low, high = shares.min().min(), shares.max().max()
    pad = max(0.05 * (high - low), 0.1)
    axes.set_xlim(low - pad, min(high + pad, 100 + pad / 4))
    axes.set_xlabel(f"{case.label('tmr')} in percent (higher is more accurate)")
    if not math.isnan(floor := case.baseline["werm_noise_floor"]):
        axes.axhspan(axes.get_ylim()[0], floor, color=NOISE, linewidth=0, zorder=0)
    others = FAINT if len(rows) <= _MAX_WITH_BARS else "none"
    colours = [_marker(case, name)["color"] if name in case.compared else others for name in rows["method"]]
    widths = [1.3 if name in case.compared else 0.7 for name in rows["method"]]
    bars(axes, "x", rows["werm"], shares["tmr_low"], shares["tmr_high"], colours, linewidths=widths)
    bars(axes, "y", shares["tmr"], rows["werm_low"], rows["werm_high"], colours, linewidths=widths)
    points = dict(zip(rows["method"], zip(shares["tmr"], rows["werm"], strict=True), strict=True))
    for method, point in points.items():
        axes.plot(*point, **_marker(case, method))
    _label_points(case, axes, points)
    return figure


def werm_across_points(case: CaseView) -> Chart | None:
    """Draw every method's WERM at each operating point, with the noise floor."""

    def fmr(target: float | None) -> float:
        return float(case.at(target).baseline["fmr"] if target is None else target)

    targets = sorted(case.summary, key=fmr)
    rows = pd.DataFrame(
        {**row, "place": place}
        for place, target in enumerate(targets)
        for row in case.summary[target].values()
    )
    rated = rows.dropna(subset=["werm"])
    if rated["place"].nunique() < 2:
        return None
    figure, axes = _werm_panel(case, "Fairness at each operating point", rated)
    labels = [percent(fmr(target)) + (" (fixed)" if target is None else "") for target in targets]
    every = math.ceil(len(targets) / 8)
    axes.set_xticks(range(len(targets))[::every], labels[::every])
    axes.set(
        xlim=(-0.3, len(targets) - 0.7),
        xlabel=f"{case.label('fmr')} of the operating point (stricter to the left)",
    )
    floors = [case.at(target).baseline["werm_noise_floor"] for target in targets]
    edges = np.repeat(np.arange(len(targets) + 1) - 0.5, 2)[1:-1]
    axes.fill_between(edges, axes.get_ylim()[0], np.repeat(floors, 2), color=NOISE, linewidth=0, zorder=0)
    ends = {}
    for method, of_method in rows[rows["method"].isin(rated["method"])].groupby("method", sort=False):
        look, places = _marker(case, method), of_method["place"].to_numpy(float)
        if method in case.compared:
            places = places + (-0.008 if method == BASELINE else 0.008) * len(targets)
            bars(
                axes, "y", places, of_method["werm_low"], of_method["werm_high"], look["color"], linewidth=1.0
            )
        axes.plot(places, of_method["werm"], linewidth=1.7 if method in case.compared else 0.5, **look)
        last = np.flatnonzero(of_method["werm"].notna())[-1]
        ends[method] = (places[last], of_method["werm"].iloc[last])
    _label_points(case, axes, ends)
    return figure


def telling_deltas(points: Sequence[CaseView]) -> Chart | None:
    """Chart each method's δ, the balance of the FMR and FNMR gaps in WERM, only where WERM is informative.

    Of `points`, each a case at one operating point, those are left out whose WERM is missing, mostly noise or
    judged per person. Return None if fewer than two dots remain.
    """
    telling = [case for case in points if case.has_werm and not (case.werm_is_noise or case.is_per_person)]
    dots = sum(not math.isnan(row["delta"]) for case in telling for row in case.methods.values())
    return delta_by_method(telling) if dots > 1 else None


def delta_by_method(points: Sequence[CaseView], only: str | None = None) -> Chart | None:
    """Draw a dot plot of each method's δ: above 0 the FMR gap weighs more in WERM, and below 0 the FNMR gap.

    Each of `points` is a case at one operating point, and gives a dot. With `only`, just that method and the
    baseline are drawn. Return None if no δ is known.
    """
    deltas: dict[str, list[float]] = {}
    for case in points:
        for method, row in case.methods.items():
            if not math.isnan(row["delta"]) and (only is None or method in (BASELINE, only)):
                deltas.setdefault(method, []).append(row["delta"])
    if not deltas:
        return None
    labels, several = names.short(list(deltas)), len(points) > 1
    legend = [key("One system, protocol and operating point", MUTED, marker="o", markersize=4)]
    figure, (axes,) = panels(
        ["Which kind of error drives WERM"],
        max(0.7, 0.22 * len(deltas)),
        left=names.margin(labels),
        legend=[*legend, key("Median", marker="|", markersize=10, markeredgewidth=2)] if several else [],
    )
    as_rows(axes, len(deltas))
    label_rows(axes, labels)
    reach = 1.1 * max(0.05, *(abs(delta) for dots in deltas.values() for delta in dots))
    fmr, fnmr = (points[0].words[rate].rate for rate in ("fmr", "fnmr"))
    axes.set(
        xlim=(-reach, reach), xlabel=f"δ: below 0 the gap in {fnmr} weighs more, above 0 the gap in {fmr}"
    )
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.hlines(range(len(deltas)), -reach, reach, colors=NOISE, linewidth=0.6, zorder=0)
    places = [place for place, dots in enumerate(deltas.values()) for _ in dots]
    opacity = 0.3 if len(points) > 10 else 0.8
    axes.plot(np.concatenate(list(deltas.values())), places, "o", color=MUTED, markersize=4.5, alpha=opacity)
    if several:
        medians = [np.median(dots) for dots in deltas.values()]
        axes.plot(medians, range(len(deltas)), "|", color=INK, markersize=11, markeredgewidth=2)
    return figure
