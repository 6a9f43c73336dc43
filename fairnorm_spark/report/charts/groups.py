"""Charts of the error rates of each group, and of the FMR between each two groups."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import (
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
from fairnorm_spark.report.charts.scales import bars, log_axis, log_limits
from fairnorm_spark.report.wording import significant

MATRIX_GROUPS, MATRIX_GROUPS_WITH_NUMBERS = 12, 6


def group_rates(case: CaseView) -> Chart:
    """Draw each group's FMR and FNMR as dots with intervals, before and after normalization.

    Each rate has a panel on a log scale, with a row for each group and a dashed line at the overall rate. Of
    many groups, only the worst served are shown.
    """
    shown, styles = case.worst_served(), names.styles(case)
    labels = names.of_groups(case, shown)
    colours = [FAINT if group in case.set_aside else styles[group]["color"] for group in shown]
    stages = [rates.loc[shown] for rates in case.rates.values()]
    titles = names.stage_titles(case)
    legend = [key(titles[0], marker="o", markerfacecolor="white")]
    legend += [key(titles[1], marker="o")] if case.after else []
    everyone = "Everyone" if case.is_per_person else f"All {case.vocabulary.trials}"
    legend.append(
        key(f"{everyone}, before" if case.after else everyone, MUTED, linestyle="--", linewidth=0.9)
    )
    if any(stage[["fmr", "fnmr"]].eq(0).any(axis=None) for stage in stages):
        legend.append(
            key("No errors seen" if "fmr" in case.words else "None seen", marker="<", markerfacecolor="white")
        )
    figure, row = panels(
        [case.long_label(rate) for rate in case.measured_rates],
        max(0.7, len(shown) * (0.42 if len(shown) <= 8 else 0.21)),
        left=names.margin(labels),
        legend=legend,
        note=names.note(case, shown),
    )
    overall = {"fmr": case.baseline["fmr"], "fnmr": 1 - case.baseline["tmr"]}
    for axes, rate in zip(row, case.measured_rates, strict=True):
        values = pd.concat(stages)[[rate, f"{rate}_low", f"{rate}_high"]].to_numpy(float)
        low, high = log_limits([*values.ravel(), overall[rate]])
        # Room at the left, so that a group with no errors is not taken for the lowest rate.
        log_axis(axes, "x", (low / 2 if (values[:, 0] == 0).any() else low, high))
        as_rows(axes, len(shown))
        axes.set_xlabel("Lower is better (log scale)")
        between = np.arange(1, len(shown)) - 0.5
        axes.hlines(between, *axes.get_xlim(), colors=NOISE, linewidth=0.6, zorder=0)
        if overall[rate] > 0:
            axes.axvline(overall[rate], color=MUTED, linestyle="--", linewidth=0.9)
        for stage, shift in zip(stages, (-0.2, 0.2) if case.after else (0.0,), strict=True):
            _draw_rates(axes, stage, rate, shift, np.array(colours))
        in_row = axes.get_yaxis_transform()
        for place in np.flatnonzero(stages[0][rate].isna()).tolist():
            axes.text(
                0.02, place, f"no such {case.vocabulary.trials}", transform=in_row, color=MUTED, va="center"
            )
    label_rows(row[0], labels)
    return figure


def _draw_rates(axes: Axes, stage: pd.DataFrame, rate: str, shift: float, colours: np.ndarray) -> None:
    """Draw the column `rate` of `stage`, which has a row for each group, as dots with interval bars.

    The dots lie `shift` below the middle of their rows, and are filled if it is positive (after
    normalization). A rate of 0 is drawn as an arrowhead at the left edge.
    """
    places, values = np.arange(len(stage)) + shift, stage[rate].to_numpy(float)
    bars(axes, "x", places, stage[f"{rate}_low"], stage[f"{rate}_high"], list(colours), linewidth=1.3)
    for marker, which in (("o", values > 0), ("<", values == 0)):
        if which.any():
            axes.scatter(
                np.maximum(values[which], axes.get_xlim()[0]),
                places[which],
                s=34 if len(stage) <= 8 else 18,
                marker=marker,
                edgecolors=colours[which],
                facecolors=colours[which] if shift > 0 else "white",
                linewidths=1.2,
                zorder=3,
                clip_on=False,
            )


def cross_group(case: CaseView) -> Chart | None:
    """Draw heat maps of the FMR by gallery group and probe group, before and after normalization.

    At most the `MATRIX_GROUPS` worst-served groups are shown. Return None if the case has no cross-group
    rates.
    """
    stages = [case.rows("cross_group", method) for method in case.compared]
    if stages[0].empty:
        return None
    shown = case.worst_served(MATRIX_GROUPS)
    labels = names.of_groups(case, shown)
    grids = [
        stage[stage["gallery_group"].isin(shown) & stage["probe_group"].isin(shown)]
        .pivot(index="gallery_group", columns="probe_group", values="fmr")
        .reindex(index=shown, columns=shown)
        .to_numpy(float)
        for stage in stages
    ]
    # Names too wide to head a column stand once, beside the rows, with a number for the column.
    columns = labels
    if len(shown) * (names.margin(labels) - 0.25) > 2.8:
        columns = [str(place + 1) for place in range(len(shown))]
        labels = [f"{number}: {label}" for label, number in zip(labels, columns, strict=True)]
    legend = ["0: no false match was seen."] if (np.array(grids) == 0).any() else []
    legend += ["A dash: no such pairs were compared."] if np.isnan(grids).any() else []
    figure, row = panels(
        names.stage_titles(case),
        min(2.4, 0.5 + 0.35 * len(shown)),
        left=names.margin(labels) + 0.15,
        right=0.95 if case.after else 3.0,
        gap=0.2,
        note=" ".join([*legend, names.note(case, shown)]),
    )
    limits = log_limits(grids)
    scale = LogNorm(*limits)
    edges = np.arange(len(shown) + 1) - 0.5
    for axes, grid in zip(row, grids, strict=True):
        cells = np.ma.masked_where(~(grid > 0), grid)
        mesh = axes.pcolormesh(
            edges, edges, cells, norm=scale, cmap="Purples", edgecolors=NOISE, linewidth=0.3
        )
        axes.set(ylim=edges[[-1, 0]], yticks=[], xlabel="Group of the probe")
        axes.set_xticks(range(len(shown)), columns, color=INK)
        for (gallery, probe), fmr in np.ndenumerate(grid):
            if len(shown) <= MATRIX_GROUPS_WITH_NUMBERS or not fmr > 0:
                text = f"{significant(100 * fmr, 2)}%" if fmr > 0 else "0" if fmr == 0 else "–"
                colour = "white" if fmr > 0 and scale(fmr) > 0.6 else INK
                size = 8 if len(shown) <= 4 else 6
                axes.text(
                    probe, gallery, text, ha="center", va="center_baseline", color=colour, fontsize=size
                )
    label_rows(row[0], labels)
    box = row[-1].get_position()
    figure.text(0.01, box.y0 + box.height / 2, "Group of the gallery", rotation=90, va="center")
    bar = figure.colorbar(mesh, cax=figure.add_axes((box.x1 + 0.015, box.y0, 0.015, box.height)))
    log_axis(bar.ax, "y", limits)
    bar.ax.grid(False)
    bar.ax.set_title("FMR", fontweight="normal", fontsize=8.5)
    return figure
