"""A comparison of two results as text for a terminal or a log."""

import math

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairnorm_spark.errors import counted
from fairnorm_spark.report.terminal import OUTCOME_STYLES
from fairnorm_spark.report.wording import decimal, visible
from fairnorm_spark.verdict.compare import Comparison

MAX_CHANGES = 40  # in each table
_CHANGES = {"worse": "Worse, beyond the noise", "better": "Better, beyond the noise", "unknown": "Not judged"}


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print how two audits differ: tables of the worse, better and unjudged figures, notes and a conclusion.

    Each table shows at most `MAX_CHANGES` rows. Everything is printed as `Text`, so that rich reads no name
    as markup.
    """
    figures = comparison.figures
    for change, heading in _CHANGES.items():
        rows = figures[figures["change"] == change]
        if len(rows):
            console.print(Text(heading, "bold"))
            console.print(_changes_table(rows.head(MAX_CHANGES)))
            more = len(rows) - MAX_CHANGES
            console.print(Text(f"... and {more:,} more.\n" if more > 0 else ""))
    for note in comparison.notes:
        console.print(Text(visible(note)))
    worse = (figures["change"] == "worse").sum()
    how_many = f"{worse:,}" if worse else "None"
    conclusion = f"{how_many} of {counted(len(figures), 'figure')} got worse beyond the noise."
    if comparison.outcome == "fail" and not worse:
        conclusion += " But the verdict became fail."
    if comparison.outcome == "inconclusive":
        conclusion = "Cannot tell: not everything in the old run could be compared."
    console.print(Text(conclusion, OUTCOME_STYLES[comparison.outcome]))


def _changes_table(rows: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in (
        "System",
        "Protocol",
        "Method",
        "Target" if "target_fpir" in rows else "At FMR",
        "Group",
        "Figure",
    ):
        table.add_column(header, overflow="fold")
    for header in ("Old", "New"):
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows.itertuples():
        target = getattr(row, "target_fpir", math.nan) if pd.isna(row.target_fmr) else row.target_fmr
        point = "fixed" if pd.isna(target) else f"{100 * target:g}%"
        group = "(overall)" if pd.isna(row.group) else row.group
        values = (_figure_text(row.figure, value) for value in (row.old, row.new))
        cells = row.system, row.protocol, row.method, point, group, _figure_name(row.figure), *values
        table.add_row(*(Text(visible(cell)) for cell in cells))
    return table


def _figure_name(column: str) -> str:
    """Turn a column's name into a label: `fnmr_per_person` into "FNMR per person".

    The first word is put in capitals, unless "rate" follows it, as in "failure rate".
    """
    first, *rest = column.split("_")
    return " ".join([first if rest[:1] == ["rate"] else first.upper(), *rest])


def _figure_text(figure: str, value: float) -> str:
    return decimal(value) if figure == "werm" or math.isnan(value) else f"{100 * value:.4g}%"
