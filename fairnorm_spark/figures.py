"""The report's figures, each as a function of an audit's result that returns a matplotlib figure.

`system`, `protocol` and `target_fmr` default to the first of the audit. `method` is the one to show beside
the baseline, and defaults to the report's choice. Nothing here uses pyplot or changes matplotlib's settings.
"""

from collections.abc import Callable
from typing import Protocol

from matplotlib.figure import Figure

from fairnorm_spark.errors import InputError
from fairnorm_spark.report.cases import CaseView, select
from fairnorm_spark.report.charts import groups, methods, ranks, scores
from fairnorm_spark.report.charts.canvas import style
from fairnorm_spark.results.result import AuditResult

__all__ = [
    "cross_group",
    "delta_by_method",
    "det_curves",
    "group_rates",
    "rates_by_rank",
    "score_distributions",
    "werm_across_points",
    "werm_against_tmr",
]


class FigureFunction(Protocol):
    def __call__(
        self,
        result: AuditResult,
        *,
        system: str | None = None,
        protocol: str | None = None,
        method: str | None = None,
        target_fmr: float | None = None,
    ) -> Figure: ...


def _public(draw: Callable[[CaseView], Figure | None], needs: str) -> FigureFunction:
    """Wrap a function that draws one case's chart as a public function of an audit's result.

    If there is nothing to draw, the wrapper raises an `InputError` that says what the figure `needs`.
    """

    def figure(
        result: AuditResult,
        *,
        system: str | None = None,
        protocol: str | None = None,
        method: str | None = None,
        target_fmr: float | None = None,
    ) -> Figure:
        case = select(result, system, protocol, method, target_fmr)[0]
        with style():
            drawn = draw(case)
        if drawn is None:
            raise InputError(f"There is no {draw.__name__} figure for {case.name}: it needs {needs}.")
        return drawn

    figure.__name__ = figure.__qualname__ = draw.__name__
    figure.__doc__ = draw.__doc__
    return figure


_WERM = "two or more groups, and errors of both kinds"

group_rates = _public(groups.group_rates, "groups")
cross_group = _public(groups.cross_group, "pairs across groups (cross_group: true)")
werm_against_tmr = _public(methods.werm_against_tmr, _WERM)
werm_across_points = _public(methods.werm_across_points, f"{_WERM} at two or more operating points")
det_curves = _public(scores.det_curves, "a threshold at which a group has errors of both kinds")
rates_by_rank = _public(ranks.rates_by_rank, "mated searches (task: identification)")
score_distributions = _public(scores.score_distributions, "the histograms table")


def delta_by_method(
    result: AuditResult,
    *,
    system: str | None = None,
    protocol: str | None = None,
    method: str | None = None,
    target_fmr: float | None = None,
) -> Figure:
    """Draw the distribution of δ for each method. Here a choice left out means all, not the first."""
    cases = select(result, system, protocol, method, target_fmr)
    points = [case.at(target) for case in cases for target in case.summary if target_fmr in (None, target)]
    with style():
        drawn = methods.delta_by_method(points, only=method)
    if drawn is None:
        raise InputError(f"There is no delta_by_method figure: it needs {_WERM}.")
    return drawn
