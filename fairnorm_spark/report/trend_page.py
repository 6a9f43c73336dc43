"""trend.html: one page for all the periods, which runs no script and fetches nothing."""

from dataclasses import dataclass

import pandas as pd
from markupsafe import Markup

from fairnorm_spark._version import __version__
from fairnorm_spark.report.charts import canvas
from fairnorm_spark.report.charts.trend import small_multiples
from fairnorm_spark.report.page import TEMPLATES
from fairnorm_spark.report.trend import TrendView, figure_name
from fairnorm_spark.report.wording import capitalized
from fairnorm_spark.verdict.trend.series import POINT

MAX_CHARTS, MAX_PANELS = 20, 12


@dataclass(frozen=True)
class _Drawn:
    """One chart of the trend's page, as SVG with its title and note."""

    title: str
    svg: Markup
    note: str


def render(view: TrendView) -> str:
    """Render a trend as one self-contained HTML page, with its findings, its alarms and charts over time."""
    series = _in_order(view)
    charts = [_draw(view, rows, number) for number, rows in enumerate(series[:MAX_CHARTS], 1)]
    page = TEMPLATES.get_template("trend.html.j2")
    return page.render(view=view, charts=charts, not_drawn=len(series) - len(charts), version=__version__)


def _in_order(view: TrendView) -> list[pd.DataFrame]:
    """List the rows of each chart to draw, with the charts that have an active alarm first.

    A chart shows one figure at one operating point. A figure that was always 0 gets none.
    """
    alarmed = list(view.active[[*POINT, "figure"]].itertuples(index=False, name=None))
    series = {
        key: rows for key, rows in view.rows.groupby([*POINT, "figure"], sort=False) if rows["value"].any()
    }
    return [series[key] for key in dict.fromkeys([*alarmed, *series])]


def _draw(view: TrendView, rows: pd.DataFrame, number: int) -> _Drawn:
    """Draw one figure over time, with a panel for each group, preferring those with alarms or large rises."""
    keys = rows.iloc[0].to_dict()
    alarms = view.watched.alarms.merge(rows[[*POINT, "figure"]].head(1))
    latest = rows.drop_duplicates("group", keep="last").set_index("group")
    rising = (latest["value"] / latest["reference"]).sort_values(ascending=False).index
    wanted = list(dict.fromkeys([*alarms.sort_values("active", ascending=False)["group"], *rising]))
    with canvas.style():
        chart = small_multiples(rows, alarms, sorted(wanted[:MAX_PANELS]))
    title = capitalized(figure_name(keys["figure"], keys["task"]))
    note = f"Shows the {MAX_PANELS} of {len(wanted):,} that rose most." if len(wanted) > MAX_PANELS else ""
    svg = Markup(canvas.svg(chart, f"trend-{number}"))  # matplotlib has escaped its text
    return _Drawn(f"{title} ({view.point_name(keys)})" if view.has_several_points else title, svg, note)
