"""A result as text for a terminal or a log."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fairnorm_spark.report import findings, tables
from fairnorm_spark.report.cases import CaseView, Row, cases_of
from fairnorm_spark.report.wording import decimal, hundredths, visible
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import REPORT

MAX_CHECKS = 20
OUTCOME_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def print_result(result: AuditResult, console: Console) -> None:
    """Print the findings, then what should stay on the screen: the tables, the verdict and the advice."""
    cases = cases_of(result)
    if title := result.manifest["config"].get("title"):
        _say(console, visible(title), "bold")
    for case in cases:
        _print_findings(case, console, name_case=len(cases) > 1)
    for case in cases:
        _print_tables(case, console)
    if verdict := result.manifest["verdict"]:
        _print_verdict(verdict, console, name_cases=len(cases) > 1)
    for case in cases:
        for advice in case.recommendations:
            subject = f" for {case.name}" if len(cases) > 1 else ""
            console.print()
            _say(console, f"Recommendation{subject}: {findings.advice_headline(advice)}", "bold")
            _say(console, findings.advice_reasons(advice), lead="  ")
    if result.out:
        console.print()
        console.print(Text(f"Report: {visible(result.out.rstrip('/'))}/{REPORT}"), soft_wrap=True)


def _say(console: Console, text: str, style: str = "", lead: str = "") -> None:
    # As Text, never str: rich would read "[red]" and ":smile:" in a name as markup.
    for line in Text(text, style).wrap(console, console.width - len(lead)):
        _print_line(console, Text(lead) + line)
        lead = " " * len(lead)


def _print_line(console: Console, line: Text) -> None:
    line.rstrip()
    console.print(line, soft_wrap=True)


def _print_findings(case: CaseView, console: Console, name_case: bool) -> None:
    console.print()
    if name_case:
        _say(console, case.heading, "bold")
    if case.group_count > 1:
        _say(console, findings.HEADLINES[findings.gap(case.baseline)], "bold")
    for sentence in [*findings.sentences(case), *findings.cautions(case)]:
        _say(console, sentence, lead="- ")


def _print_tables(case: CaseView, console: Console) -> None:
    for target in case.summary:
        point = case.at(target)
        console.print()
        _say(console, f"{case.heading}, at {point.point}", "bold")
        _print_methods(point, console)
        if repeats := tables.repeats(point):
            _say(console, repeats.caption)
            _print_grid(console, repeats.header, [[Text(cell.text) for cell in row] for row in repeats.rows])


def _print_methods(case: CaseView, console: Console) -> None:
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
    """Print a table without its empty columns. One that is too wide runs on, so that no number is cut."""
    filled = [place for place in range(len(header)) if any(row[place].plain for row in rows)]
    lines = [[Text(name, "bold") for name in header], *rows]
    for place in filled:
        width = max(line[place].cell_len for line in lines)
        for line in lines:
            line[place].align("right" if place else "left", width)
    head, *body = (Text("   ").join(line[place] for place in filled) for line in lines)
    rule = Text(("-" if console.options.ascii_only else "─") * head.cell_len)
    for text in (head, rule, *body):
        _print_line(console, text)


def _print_verdict(verdict: Row, console: Console, name_cases: bool) -> None:
    console.print()
    _say(console, f"Verdict: {verdict['outcome'].upper()}", OUTCOME_STYLES[verdict["outcome"]])
    _say(console, findings.verdict_sentence(verdict), lead="  ")
    rules = findings.failures_first(verdict)
    for rule in rules[:MAX_CHECKS]:
        where = f" ({rule['system']}, {rule['protocol']})" if name_cases else ""
        _say(console, visible(f"{rule['outcome']}{where}: {rule['text']}"), lead="- ")
    if len(rules) > MAX_CHECKS:
        _say(console, f"The other {len(rules) - MAX_CHECKS:,} checks are in manifest.json.", lead="  ")
