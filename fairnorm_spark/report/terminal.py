"""A result as text for a terminal or a log."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fairnorm_spark.io.result import AuditResult
from fairnorm_spark.report import findings, tables
from fairnorm_spark.report.cases import Case, Row, cases_of
from fairnorm_spark.report.wording import decimal, hundredths, quoted, visible

MAX_CHECKS = 20
_OUTCOME_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def print_result(result: AuditResult, console: Console) -> None:
    """Print each case's methods and findings, then the verdict and the recommendations."""
    cases = cases_of(result)
    if title := result.manifest["config"].get("title"):
        _say(console, visible(title), "bold")
    for case in cases:
        _print_case(case, console)
    if verdict := result.manifest["verdict"]:
        _print_verdict(verdict, console, name_cases=len(cases) > 1)
    for case in cases:
        for advice in case.recommendations:
            subject = f" for {case.name}" if len(cases) > 1 else ""
            console.print()
            _say(console, f"Recommendation{subject}: {findings.advice_headline(advice)}", "bold")
            _say(console, findings.advice_reasons(advice), indent=2)


def _say(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    # As Text, never str: rich would read "[red]" and ":smile:" in a name as markup.
    line = Text(text, style)
    console.print(Padding(line, (0, 0, 0, indent), expand=False) if indent else line)


def _print_case(case: Case, console: Console) -> None:
    for target in case.summary:
        point = case.at(target)
        console.print()
        _say(
            console,
            f"System {quoted(case.system)}, protocol {quoted(case.protocol)}, at {point.point}",
            "bold",
        )
        _print_methods(point, console)
        if repeats := tables.repeats(point):
            _say(console, repeats.caption)
            _print_grid(console, repeats.header, [[Text(cell.text) for cell in row] for row in repeats.rows])
    console.print()
    if case.group_count > 1:
        _say(console, findings.HEADLINES[findings.gap(case.baseline)], "bold")
    for sentence in [*findings.sentences(case), *findings.cautions(case)]:
        _say(console, sentence, indent=2)


def _print_methods(case: Case, console: Console) -> None:
    best = {column: tables.ranks(case, column) for column in ("tmr", "werm")}
    rows = []
    for method, row in case.methods.items():
        cells = [Text(visible(method))]
        for column, write in (("tmr", hundredths), ("werm", decimal)):
            cell = tables.estimate(row, column, write)
            cells += [Text(cell.text, "bold" if best[column][method] == 1 else ""), Text(cell.detail)]
        rows.append([*cells, Text(decimal(row["werm_noise_floor"]) if cells[-1].plain else "")])
    _print_grid(console, ["Method", "TMR %", "95% interval", "WERM", "95% interval", "Noise floor"], rows)


def _print_grid(console: Console, header: Sequence[str], rows: list[list[Text]]) -> None:
    """Leave out empty columns. A table too wide for the console runs on, so that no number is cut."""
    filled = [place for place in range(len(header)) if any(row[place].plain for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    widths = [max(cell_len(header[place]), *(row[place].cell_len for row in rows)) for place in filled]
    table.width = sum(widths) + 3 * (len(widths) - 1)
    for place in filled:
        table.add_column(Text(header[place]), justify="right" if place else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(row[place] for place in filled))
    console.print(table, crop=False)


def _print_verdict(verdict: Row, console: Console, name_cases: bool) -> None:
    console.print()
    _say(console, f"Verdict: {verdict['outcome'].upper()}", _OUTCOME_STYLES[verdict["outcome"]])
    _say(console, findings.verdict_sentence(verdict), indent=2)
    rules = findings.gravest_first(verdict)
    for rule in rules[:MAX_CHECKS]:
        where = f" ({rule['system']}, {rule['protocol']})" if name_cases else ""
        _say(console, visible(f"{rule['outcome']}{where}: {rule['text']}"), indent=2)
    if len(rules) > MAX_CHECKS:
        _say(console, f"The other {len(rules) - MAX_CHECKS:,} checks are in manifest.json.", indent=2)
