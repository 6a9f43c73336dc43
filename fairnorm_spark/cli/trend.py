"""The `trend` command. It imports what it needs only when it runs, so that `--help` answers at once."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from fairnorm_spark.cli.options import JsonLogs
from fairnorm_spark.cli.terminal import command

if TYPE_CHECKING:
    from fairnorm_spark.monitoring import Trend


def trend(
    source: Annotated[
        str,
        typer.Argument(
            help="A history, as a folder or table:name, or an audit with periods.", metavar="SOURCE"
        ),
    ],
    out: Annotated[
        str, typer.Option(help="The folder to write. An earlier trend is replaced.", metavar="DIR")
    ],
    reference_periods: Annotated[
        int, typer.Option(help="The first periods, which are the reference.", metavar="N")
    ] = 3,
    tolerance: Annotated[
        float, typer.Option(help="A rise up to this ratio raises no alarm.", metavar="RATIO")
    ] = 1.1,
    json_logs: JsonLogs = False,
) -> None:
    """Follow each group's rates over time. Exits with 3 on an alarm, and 4 if it is too early to tell."""
    with command(json_logs) as terminal:
        from fairnorm_spark import monitoring

        spark = terminal.spark({}) if source.startswith("table:") else None
        found = monitoring.trend(
            source, out, reference_periods=reference_periods, tolerance=tolerance, spark=spark
        )
    print_trend(found, out)
    raise SystemExit(found.exit_status)


def print_trend(found: "Trend", out: str) -> None:
    """Print a trend's headline, scope, findings and notes, and the path of its page.

    Everything is printed as `Text`, so that rich reads no name as markup.
    """
    from fairnorm_spark.report.terminal import OUTCOME_STYLES

    console, view = Console(), found.view
    console.print(Text(view.headline, OUTCOME_STYLES[view.outcome]))
    for line in (view.scope, *(f"- {sentence}" for sentence in (*view.findings, *view.notes))):
        console.print(Text(line))
    console.print(Text(f"Page: {out.rstrip('/')}/trend.html"), soft_wrap=True)
