"""The chart of each group's rate over time, with its interval, its reference level and its alarms."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairnorm_spark.report.charts import names
from fairnorm_spark.report.charts.canvas import INK, MUTED, WIDTH, Chart, key
from fairnorm_spark.report.wording import percent, significant

_COLUMNS, _PANEL, _LEGEND = 4, 1.45, 0.35  # the last two in inches
_LINE, _ALARM = names.COLOURS[0], names.COLOURS[1]


def small_multiples(rows: pd.DataFrame, alarms: pd.DataFrame, groups: list[str]) -> Chart:
    """Draw one rate or ratio over time, in a grid with a panel for each of `groups`, all on one scale.

    `rows` are the trend's rows for one figure and operating point. A panel shows the values with their
    interval, the reference level and the group's `alarms`.
    """
    columns = min(len(groups), _COLUMNS)
    lines = math.ceil(len(groups) / columns)
    height = lines * _PANEL + _LEGEND
    figure, width = Chart(figsize=(WIDTH, height)), (WIDTH - 0.1) / columns
    rows = rows[rows["group"].isin(groups)]
    is_gap = rows["figure"].iloc[0].endswith("_versus_rest")
    # One very wide band must not flatten the rest.
    top = 1.1 * max(rows["value"].max(), min(rows["high"].fillna(0).max(), 1.5 * rows["value"].max())) or 0.01
    periods = rows.drop_duplicates("period")
    ticks = periods.iloc[np.unique(np.linspace(0, len(periods) - 1, 2 if columns > 2 else 4).astype(int))]
    for place, (group, label) in enumerate(
        zip(groups, names.short([g or "Everyone" for g in groups]), strict=True)
    ):
        line, column = divmod(place, columns)
        left, bottom = column * width + 0.55, _LEGEND + (lines - 1 - line) * _PANEL + 0.25
        axes = figure.add_axes(
            (left / WIDTH, bottom / height, (width - 0.55) / WIDTH, (_PANEL - 0.55) / height)
        )
        axes.set_title(label, fontsize=8.5)
        _draw_series(axes, rows[rows["group"] == group], alarms[alarms["group"] == group])
        days = _days(periods)
        margin = 0.04 * (days[-1] - days[0]) or 1
        axes.set(xlim=(days[0] - margin, days[-1] + margin), ylim=(0, top))
        axes.set_xticks(_days(ticks), list(ticks["period"]), fontsize=7)
        for text, side in zip(
            axes.get_xticklabels()[:: max(len(ticks) - 1, 1)], ("left", "right"), strict=False
        ):
            text.set_horizontalalignment(side)  # type: ignore[arg-type]
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_formatter(
            lambda value, _: f"{significant(value)}×" if is_gap else percent(value)
        )
        axes.grid(True, axis="y")
    legend = [
        key("Each period, with its 95% interval", _LINE, linestyle="-"),
        key("Reference", INK, linestyle="--", linewidth=0.9),
        *([key("Alarm, shaded from when the rise began", _ALARM, marker="v")] if len(alarms) else []),
    ]
    figure.legend(handles=legend, loc="lower center", ncols=3, frameon=False, fontsize=8)
    return figure


def _days(rows: pd.DataFrame) -> np.ndarray:
    """Return the rows' dates as days since 1970, for the time axis."""
    return np.asarray(rows["day"].to_numpy("datetime64[D]"), float)


def _draw_series(axes: Axes, rows: pd.DataFrame, alarms: pd.DataFrame) -> None:
    """Draw one group's values over time, with their interval, their reference level and any alarms."""
    for number, (_, spell) in enumerate(rows.groupby("spell")):
        days = _days(spell)
        axes.fill_between(days, spell["low"], spell["high"], color=_LINE, alpha=0.18, linewidth=0)
        axes.plot(
            days,
            spell["value"],
            color=_LINE,
            linewidth=1.2,
            marker="o" if len(rows) <= 36 else "",
            markersize=2.2,
        )
        axes.plot(days, spell["reference"], color=INK, linestyle="--", linewidth=0.8)
        if number:
            axes.axvline(days[0], color=MUTED, linestyle=":", linewidth=0.9)
    by_period = rows.set_index("period")
    for alarm in alarms.itertuples():
        since, raised = _days(by_period.loc[[alarm.since, alarm.period]])
        axes.axvspan(since, _days(rows)[-1] if alarm.active else raised, color=_ALARM, alpha=0.1, linewidth=0)
        axes.plot(raised, 0.96, "v", color=_ALARM, markersize=6, transform=axes.get_xaxis_transform())
