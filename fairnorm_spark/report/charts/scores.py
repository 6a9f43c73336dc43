"""Charts of each group's scores: their distributions, and their DET curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import FAINT, INK, MUTED, Chart, as_rows, key, label_rows, panels
from fairnorm_spark.report.charts.scales import log_axis, log_limits

_OPACITY = {"impostor": 0.25, "genuine": 0.8}
_WHISKER_PLACE = {"impostor": 0.3, "genuine": 0.4}
_WHISKER_ENDS = (0.001, 0.999)
_GROUND, _PEAK = 0.2, 0.62  # in rows


def score_distributions(case: CaseView) -> Chart | None:
    """Draw each group's impostor and genuine scores, before and after normalization, with the threshold."""
    shown, styles = case.worst_served(), names.styles(case)
    stages = [case.rows("histograms", method) for method in case.compared]
    if stages[0].empty:
        return None
    labels = names.of_groups(case, shown)
    figure, row = panels(
        names.stage_titles(case),
        max(0.9, len(shown) * (0.55 if len(shown) <= 6 else 0.36 if len(shown) <= 16 else 0.21)),
        left=names.margin(labels),
        legend=[
            Patch(color=MUTED, alpha=_OPACITY["impostor"], label="Different people"),
            Patch(color=MUTED, alpha=_OPACITY["genuine"], label="The same person"),
            key("Middle 99.8% of scores", MUTED, linestyle="-", linewidth=1),
            key("Threshold", linestyle="--", linewidth=1),
        ],
        note=names.note(case, shown),
    )
    colours = {group: styles[group]["color"] for group in shown}
    for axes, method, bins in zip(row, case.compared, stages, strict=True):
        summary = case.methods[method]
        _draw_histograms(axes, bins[bins["group"].isin(shown) & (bins["share"] > 0)], colours)
        _draw_whiskers(axes, case.rows("quantiles", method), colours)
        axes.axvline(summary["threshold"], color=INK, linestyle="--", linewidth=1)
        axes.autoscale_view(scaley=False)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        as_rows(axes, len(shown))
        distance = summary["accept"] == "<="
        kind = "Distance" if distance else "Score" if method == BASELINE else "Normalized score"
        axes.set_xlabel(f"{kind} (accepted to the {'left' if distance else 'right'})")
    label_rows(row[0], labels)
    return figure


def _draw_histograms(axes: Axes, bins: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw each group's impostor and genuine score histograms in its own row, all scaled to one peak height.

    The rows follow the order of `colours`. Bins may be uneven, missing where empty, or of no width.
    """
    places = {group: place for place, group in enumerate(colours)}
    least = (bins["high"].max() - bins["low"].min()) / 200 or 1.0
    shapes, fills, outlines = [], [], []
    for (group, pairs), of_group in bins.sort_values("low").groupby(["group", "pairs"]):
        low, high, share = (of_group[column].to_numpy() for column in ("low", "high", "share"))
        high = np.where(high > low, high, low + least)
        density = share / (high - low)
        top, ground = density / density.max(), np.zeros(len(low))
        outline = np.column_stack([low, ground, low, top, high, top, high, ground]).reshape(-1, 4, 2)
        # Neighbouring bins need not return to the ground between them.
        apart = low[1:] > high[:-1]
        every = np.ones(len(low), bool)
        corners = outline[np.column_stack([[True, *apart], every, every, [*apart, True]])]
        shapes.append(corners * (1, -_PEAK) + (0, places[group] + _GROUND))
        fills.append(to_rgba(colours[group], _OPACITY[pairs]))
        outlines.append(to_rgba(colours[group], 0.7))
    # The outline keeps a shape in view when a method squeezes its scores into a spike.
    axes.add_collection(PolyCollection(shapes, facecolors=fills, edgecolors=outlines, linewidths=0.6))


def _draw_whiskers(axes: Axes, quantiles: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw a line over the middle 99.8% of each group's impostor scores, and of its genuine scores.

    The errors lie in the tails, where a histogram is too thin to see.
    """
    places = {group: place for place, group in enumerate(colours)}
    wanted = quantiles["group"].isin(places) & quantiles["quantile"].round(6).isin(_WHISKER_ENDS)
    ends = quantiles[wanted].groupby(["group", "pairs"])["score"].agg(["min", "max"])
    lines, tints = [], []
    for (group, pairs), low, high in ends.itertuples():
        lines.append([(end, places[group] + _WHISKER_PLACE[pairs]) for end in (low, high)])
        tints.append(to_rgba(colours[group], 0.45 if pairs == "impostor" else 1))
    axes.add_collection(LineCollection(lines, colors=tints, linewidths=1.3 if len(colours) <= 16 else 0.7))


def det_curves(case: CaseView) -> Chart | None:
    """Draw each group's FNMR against its FMR over all thresholds, before and after normalization."""
    case = case.over_pairs  # as the curves are
    shown, named = case.worst_served(), case.worst_served(len(names.COLOURS))
    stages = [case.rows("det", method) for method in case.compared]
    # A rate of zero has no place on a log axis: a curve ends at its last error.
    stages = [rows[rows["group"].isin(shown) & (rows["fmr"] > 0) & (rows["fnmr"] > 0)] for rows in stages]
    if all(rows.empty for rows in stages):
        return None
    styles, labels = names.styles(case), names.of_groups(case, named)
    # Where the shared threshold puts each group on its curve.
    points = [rates.loc[named].query("fmr > 0 and fnmr > 0") for rates in case.rates.values()]
    notes = [names.note(case, shown)]
    if len(named) < len(shown):
        notes.append(f"The {len(named)} worst-served groups are in colour, the others in grey.")
    if any(rows["exact"].eq(False).any() for rows in stages):
        notes.append("Thin stretches are estimated from a sample of the pairs.")
    if any(len(marked) < len(named) for marked in points):
        notes.append("A group with no errors of one kind has no marker, and may have no curve.")
    legend = [key(label, markersize=5, **styles[group]) for label, group in zip(labels, named, strict=True)]
    figure, row = panels(
        names.stage_titles(case),
        2.5,
        gap=0.65,
        legend=legend,
        legend_columns=3 if names.margin(labels) > 1.4 else 4,
        note=" ".join(filter(None, notes)),
    )
    drawn = pd.concat([rows[["fmr", "fnmr"]] for rows in [*stages, *points] if len(rows)])
    for axes, rows, marked in zip(row, stages, points, strict=True):
        log_axis(axes, "x", log_limits(drawn["fmr"]), most=4)
        log_axis(axes, "y", log_limits(drawn["fnmr"]), most=6)
        axes.set_xlabel(case.long_label("fmr"))
        curves = dict(iter(rows.sort_values(["fmr", "fnmr"], ascending=[True, False]).groupby("group")))
        others = [curve[["fmr", "fnmr"]].to_numpy() for group, curve in curves.items() if group not in named]
        axes.add_collection(LineCollection(others, colors=FAINT, linewidths=0.5), autolim=False)
        for group in named:
            if group in curves:
                curve, exact = curves[group], curves[group]["exact"].eq(True)
                line = {name: styles[group][name] for name in ("color", "linestyle")}
                if not exact.all():
                    axes.plot(curve["fmr"], curve["fnmr"], linewidth=0.8, **line)
                axes.plot(curve["fmr"], curve["fnmr"].where(exact), linewidth=1.6, **line)
            if group in marked.index:
                point = marked.at[group, "fmr"], marked.at[group, "fnmr"]
                dot = {name: styles[group][name] for name in ("color", "marker")}
                axes.plot(*point, linestyle="none", markersize=7, markeredgecolor="white", zorder=4, **dot)
    row[0].set_ylabel(case.long_label("fnmr"))
    return figure
