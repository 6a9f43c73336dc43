"""Render an audit's result as report.html, or as the shorter HTML that a notebook shows."""

import uuid
from collections.abc import Callable
from itertools import count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairnorm_spark.report import (
    advice,
    caveats,
    differences,
    findings,
    measures,
    opening,
    provenance,
    searches,
    tables,
    why,
    wording,
)
from fairnorm_spark.report.cases import by_protocol, cases_of
from fairnorm_spark.report.charts import canvas, groups, methods, ranks, scores
from fairnorm_spark.report.charts import why as why_charts
from fairnorm_spark.report.exclusions import exclusion
from fairnorm_spark.report.tasks import prose_of
from fairnorm_spark.results.result import AuditResult

MAX_CASES_IN_DETAIL = 30
SYSTEMS_PER_TABLE = 5

TEMPLATES = Environment(
    loader=PackageLoader("fairnorm_spark.report"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(visible=wording.visible, thousands=wording.count)
TEMPLATES.globals.update(
    advice=advice,
    caveats=caveats,
    differences=differences,
    findings=findings,
    measures=measures,
    opening=opening,
    provenance=provenance,
    searches=searches,
    tables=tables,
    why=why,
    exclusion=exclusion,
    prose_of=prose_of,
    group_charts=groups,
    method_charts=methods,
    rank_charts=ranks,
    score_charts=scores,
    why_charts=why_charts,
    max_in_detail=MAX_CASES_IN_DETAIL,
    systems_per_table=SYSTEMS_PER_TABLE,
)


def render(result: AuditResult) -> str:
    """Return an audit's whole report as the text of an HTML page that runs no script and fetches nothing."""
    return _fill("report.html.j2", result, salt="report")


def notebook_html(result: AuditResult) -> str:
    """Render a short HTML report for a notebook: the findings, the comparison of methods and one figure.

    Its styles affect nothing else on the page.
    """
    return _fill("notebook.html.j2", result, salt=uuid.uuid4().hex)  # a notebook may show several results


def _fill(template: str, result: AuditResult, salt: str) -> str:
    """Render a Jinja template with an audit's result. `salt` keeps the ids in its SVG figures distinct."""
    numbers = count(1)

    def draw(chart: Callable[[Any], canvas.Chart | None], subject: object) -> tuple[int, Markup] | None:
        """Call `chart(subject)`, and return the next figure number with the figure as inline SVG.

        Return None, and use up no number, if the chart has nothing to show.
        """
        with canvas.style():
            figure = chart(subject)
        if figure is None:
            return None
        number = next(numbers)
        return number, Markup(canvas.svg(figure, f"{salt}-{number}"))  # matplotlib has escaped its text

    cases = cases_of(result)
    return TEMPLATES.get_template(template).render(
        manifest=result.manifest,
        title=wording.visible(result.manifest["config"].get("title") or "Demographic fairness audit"),
        cases=cases,
        conclusions=[opening.conclusion(case) for case in cases],
        has_werm=any(case.has_werm for case in cases),
        points=[case.at(target) for case in cases for target in case.summary],
        protocols=by_protocol(cases),
        has_intervals=result.has_intervals,
        tasks={case.record.task for case in cases},
        has_differences=any(len(case.tables["system_differences"]) for case in cases),
        draw=draw,
    )
