"""Charts that explain a gap: how errors are spread over people and strata, and the adjusted rates."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from fairnorm_spark.report import why
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import FAINT, MUTED, NOISE, Chart, as_rows, key, label_rows, panels
from fairnorm_spark.report.charts.scales import bars, log_axis, log_limits
from fairnorm_spark.report.why import ERRORS, RATES
from fairnorm_spark.results.schema import COUNTS_OF

MAX_STRATA, MAX_GROUPS_BY_STRATUM = 15, 6


def _height(rows: int) -> float:
    """Return the height in inches of a panel with so many rows."""
    return max(0.7, rows * (0.42 if rows <= 8 else 0.21))


def _colours(case: CaseView, groups: list[str]) -> np.ndarray:
    styles = names.styles(case)
    return np.array([FAINT if group in case.set_aside else styles[group]["color"] for group in groups])


def _ruled(axes: Axes, rows: int) -> None:
    """Set up axes for this many horizontal rows, with faint lines that separate neighbouring rows."""
    as_rows(axes, rows)
    axes.hlines(np.arange(1, rows) - 0.5, *axes.get_xlim(), colors=NOISE, linewidth=0.6, zorder=0)


def _share_axis(axes: Axes, most: float, steps: int) -> None:
    """Make the x axis show percentages, from 0 to the fraction `most`."""
    axes.set_xlim(0, most)
    axes.locator_params(axis="x", nbins=steps, steps=[1, 2, 2.5, 5, 10])
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if most > 0.1 else 1))


def _rate_axis(axes: Axes, values: np.ndarray, most: int = 5) -> None:
    """Make the x axis a log scale that holds these error rates."""
    low, high = log_limits(values)
    # Room at the left, so that no errors are not taken for the lowest rate.
    log_axis(axes, "x", (low / 2 if (values == 0).any() else low, high), most=most)


def _dots(
    axes: Axes, rates: np.ndarray, places: np.ndarray, edges: np.ndarray, faces: np.ndarray, marker: str
) -> None:
    """Draw a marker for each rate in its row. A rate of zero becomes a `<` at the left edge."""
    for shape, which in ((marker, rates > 0), ("<", rates == 0)):
        if which.any():
            axes.scatter(
                np.maximum(rates[which], axes.get_xlim()[0]),
                places[which],
                s=24,
                marker=shape,
                edgecolors=list(edges[which]),
                facecolors=faces[which],
                linewidths=1.1,
                zorder=3,
                clip_on=False,
            )


def concentration(case: CaseView) -> Chart | None:
    """Draw the share of a group's errors made on its 5% most error-prone people, beside the share by chance.

    There is a panel for each kind of error, and a row for each worst-served group. Return None if `explain`
    was not run, or no group has enough errors.
    """
    found = why.explanation(case)
    if not found or all(rows["errors"].lt(why.FEW_ERRORS).all() for rows in found.spread.values()):
        return None
    shown = found.case.worst_served()
    labels, colours = names.of_groups(case, shown), _colours(case, shown)
    figure, row = panels(
        [ERRORS[rate].capitalize() for rate in RATES],
        _height(len(shown)),
        left=names.margin(labels),
        legend=[key("Measured", marker="o"), key("By chance alone", MUTED, marker="|", markersize=10)],
        note=f"For {found.setting}. {names.note(case, shown)}",
    )
    for axes, rate in zip(row, RATES, strict=True):
        rows = found.spread[rate].reindex(shown)
        enough, places = rows["errors"].ge(why.FEW_ERRORS).to_numpy(), np.arange(len(shown))
        top, chance = (rows[column].to_numpy(float)[enough] for column in ("top_share", "chance_share"))
        _share_axis(axes, 1, steps=4)
        _ruled(axes, len(shown))
        axes.set_xlabel(f"Share that the top {why.TOP} of people have")
        if enough.any():
            axes.hlines(places[enough], chance, top, colors=colours[enough], linewidth=1.3)
            axes.scatter(chance, places[enough], s=110, marker="|", color=MUTED, zorder=4, clip_on=False)
            axes.scatter(top, places[enough], s=34, color=colours[enough], zorder=3, clip_on=False)
        for place in places[~enough]:
            axes.text(0.02, place, "too few errors to tell", color=MUTED, va="center")
    label_rows(row[0], labels)
    return figure


def adjusted_rates(case: CaseView) -> Chart | None:
    """Draw the worst-served groups' FMR and FNMR with intervals, as measured and as adjusted by `adjust_for`.

    Return None if the case has no strata, or neither rate could be adjusted.
    """
    found = why.adjustment(case)
    if not found or len(found.untold) == len(RATES):
        return None
    shown = case.worst_served()
    labels, colours, rows = names.of_groups(case, shown), _colours(case, shown), found.groups.loc[shown]
    columns = {rate: [rate] if rate in found.untold else [rate, f"{rate}_adjusted"] for rate in RATES}
    legend = [key("As measured", marker="o", markerfacecolor="white"), key("Among like pairs", marker="D")]
    if any(rows[drawn].eq(0).any(axis=None) for drawn in columns.values()):
        legend.append(key("No errors seen", marker="<", markerfacecolor="white"))
    figure, row = panels(
        ["False match rate (FMR)", "False non-match rate (FNMR)"],
        _height(len(shown)),
        left=names.margin(labels),
        legend=legend,
        note=f"For {found.setting}. {names.note(case, shown)}",
    )
    looks = [(-0.2, np.full(len(shown), "white"), "o"), (0.2, colours, "D")]
    for axes, rate in zip(row, RATES, strict=True):
        ends = [f"{column}{end}" for column in columns[rate] for end in ("", "_low", "_high")]
        _rate_axis(axes, rows[ends].to_numpy(float))
        _ruled(axes, len(shown))
        untold = rate in found.untold
        axes.set_xlabel(
            "Not adjusted: the strata overlap too little" if untold else "Lower is better (log scale)"
        )
        for column, (shift, faces, marker) in zip(columns[rate], looks, strict=False):
            places = np.arange(len(shown)) + shift
            bars(
                axes, "x", places, rows[f"{column}_low"], rows[f"{column}_high"], list(colours), linewidth=1.3
            )
            _dots(axes, rows[column].to_numpy(float), places, colours, faces, marker)
    label_rows(row[0], labels)
    return figure


def rates_by_stratum(case: CaseView) -> Chart | None:
    """Draw the worst-served groups' FMR and FNMR by stratum, beside the share of their pairs in each.

    A stratum is the pairs that are alike in the attributes of `adjust_for`, and only the largest are drawn.
    Return None if the case has no strata.
    """
    if not (found := why.adjustment(case)):
        return None
    shown, styles = case.worst_served(MAX_GROUPS_BY_STRATUM), names.styles(case)
    rows = found.strata.assign(stratum=found.strata["stratum"].fillna(""))
    sizes = rows.groupby("stratum", sort=False)[["impostors", "genuines"]].sum()
    largest = (sizes / sizes.sum()).sum(axis=1).nlargest(MAX_STRATA).index
    strata = sorted(
        sizes.index[sizes.index.isin(largest)],
        key=lambda stratum: (not stratum, [_rank(found, value) for value in _values(found, stratum)]),
    )
    labels, note = _stratum_labels(found, strata, len(sizes))
    colours = _colours(case, shown)
    legend = [
        key(label, colour, marker=styles[group]["marker"])
        for group, label, colour in zip(shown, names.of_groups(case, shown), colours, strict=True)
    ]
    figure, row = panels(
        ["Impostor pairs", "FMR", "Genuine pairs", "FNMR"],
        max(0.7, len(strata) * max(0.36, 0.1 + 0.07 * len(shown))),
        left=names.margin([line for label in labels for line in label.splitlines()]),
        gap=0.3,
        legend=legend,
        legend_columns=3,
        note=f"For {found.setting}. {note} {names.note(case, shown)}",
    )
    grid = rows.set_index(["group", "stratum"]).reindex(pd.MultiIndex.from_product([shown, strata]))
    for mix, axes, rate in zip(row[::2], row[1::2], RATES, strict=True):
        errors, pairs, rates = (
            grid[column].to_numpy(float).reshape(len(shown), -1) for column in (*COUNTS_OF[rate], rate)
        )
        shares = pairs / found.groups.loc[shown, [COUNTS_OF[rate].trials]].clip(lower=1).to_numpy(float)
        _share_axis(mix, min(1.1 * np.nan_to_num(shares).max(), 1) or 1, steps=3)
        _rate_axis(axes, rates, most=3)
        for panel, label in ((mix, "Share in the stratum"), (axes, "Log scale")):
            _ruled(panel, len(strata))
            panel.set_xlabel(label)
        step = 0.76 / len(shown)
        for number, (group, colour) in enumerate(zip(shown, colours, strict=True)):
            places = np.arange(len(strata)) + step * (number - (len(shown) - 1) / 2)
            mix.barh(places, np.nan_to_num(shares[number]), 0.85 * step, color=colour, linewidth=0)
            faces = np.where(errors[number] < why.FEW_ERRORS, "white", colour)
            _dots(axes, rates[number], places, np.full(len(strata), colour), faces, styles[group]["marker"])
    label_rows(row[0], labels)
    for text in row[0].texts:
        text.set_verticalalignment("center")  # of both lines
    return figure


def _rank(found: why.Adjustment, value: str) -> int:
    """Return a sort key for an attribute's value: bands from low to high, and other values last."""
    return found.bands.index(value) if value in found.bands else len(found.bands)


def _values(found: why.Adjustment, stratum: str) -> list[str]:
    """Split a stratum's name, such as "a × b", into its two samples' values, lower band first."""
    return sorted(stratum.split(" × ", 1), key=lambda value: _rank(found, value))


def _stratum_labels(found: why.Adjustment, strata: list[str], total: int) -> tuple[list[str], str]:
    """Return (a chart label for each stratum, the chart's footnote).

    A label has † or ‡ if the adjusted FMR or FNMR leaves that stratum out. The footnote explains these marks,
    and says if fewer than the `total` strata are shown.
    """
    marks = {"†": "fmr", "‡": "fnmr"}
    left_out = {mark: set(strata) - found.counted_strata(rate) for mark, rate in marks.items()}
    # A line for each sample's value, since cutting out the middle of a name would lose one of them.
    values = list(dict.fromkeys(value for stratum in strata for value in _values(found, stratum)))
    brief = [value.replace(" to under ", "–") if found.bands else value for value in values]
    short = dict(zip(values, names.short(brief), strict=True)) | {"": "(no value)"}
    labels = [
        "\n× ".join(short[value] for value in _values(found, stratum))
        + "".join(f" {mark}" for mark in marks if stratum in left_out[mark])
        for stratum in strata
    ]
    notes = [f"{mark} Not in the adjusted {marks[mark].upper()}." for mark in marks if left_out[mark]]
    if len(strata) < total:
        notes.append(f"Shows only the {len(strata)} largest of {total:,} strata.")
    return labels, " ".join(notes)
