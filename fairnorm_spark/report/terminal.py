"""A result as text for a terminal or a log."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fairnorm_spark.report import advice, caveats, differences, opening, tables, why
from fairnorm_spark.report.cases import CaseView, Row, cases_of
from fairnorm_spark.report.wording import decimal, hundredths, visible
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import REPORT

MAX_CHECKS = 20
OUTCOME_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def print_result(result: AuditResult, console: Console) -> None:
    """Print an audit's result: the detailed tables first, and the finding, advice and verdict last."""
    cases, verdict = cases_of(result), result.manifest["verdict"]
    conclusions = [opening.conclusion(case) for case in cases]
    if title := result.manifest["config"].get("title"):
        _say(console, visible(title), "bold")
    for case in cases:
        _print_detail(case, console)
    if note := tables.ranking_note([case.at(target) for case in cases for target in case.summary]):
        console.print()
        _say(console, note)
    if verdict:
        _print_checks(verdict, console, name_cases=len(cases) > 1)
    if len(cases) == 1:
        _print_conclusion(conclusions[0], console)
    else:
        for conclusion in conclusions:
            _print_conclusion(conclusion, console, lead=f"{conclusion.case.name}: ")
        _print_digests(conclusions, console)
    if verdict:
        console.print()
        _say(console, f"Verdict: {verdict['outcome'].upper()}", OUTCOME_STYLES[verdict["outcome"]])
        _say(console, advice.verdict_sentence(verdict))
    if warning := caveats.biometric_data(cases):
        console.print()
        _say(console, warning)
    if private := why.files_with_ids(cases):
        console.print()
        _say(console, private)
    if result.out:
        console.print()
        console.print(Text(f"Report: {visible(result.out.rstrip('/'))}/{REPORT}"), soft_wrap=True)


def _say(console: Console, text: str, style: str = "", lead: str = "") -> None:
    """Print text wrapped to the console's width, with `lead` before the first line and the rest indented."""
    # As Text, never str: rich would read "[red]" and ":smile:" in a name as markup.
    for line in Text(text, style).wrap(console, console.width - len(lead)):
        _print_line(console, Text(lead) + line)
        lead = " " * len(lead)


def _print_line(console: Console, line: Text) -> None:
    line.rstrip()
    console.print(line, soft_wrap=True)


def _print_conclusion(conclusion: opening.Conclusion, console: Console, lead: str = "") -> None:
    console.print()
    _say(console, lead + conclusion.headline, "bold")
    _say(console, conclusion.scope)
    _say(console, " ".join([*(one.text for one in conclusion.lead), f"({conclusion.setting}.)"]))
    for title, sentences in conclusion.sections.items():
        _say(console, f"{title}:", "bold")
        for sentence in sentences:
            _say(console, sentence, lead="- ")


def _print_digests(conclusions: Sequence[opening.Conclusion], console: Console) -> None:
    """Print the summary of an audit of several cases, each of which is one system under one protocol.

    An overall headline comes first, and then each case's headline and a few lines, the worst case first.
    """
    cases = [conclusion.case for conclusion in conclusions]
    console.print()
    _say(console, opening.headline(cases), "bold")
    for paragraph in opening.preamble(cases):
        _say(console, paragraph)
    for conclusion in opening.gravest_first(conclusions):
        _say(console, f"{conclusion.case.name}: {conclusion.headline}", "bold", lead="- ")
        for line in conclusion.digest:
            _say(console, line, lead="  ")


def _print_detail(case: CaseView, console: Console) -> None:
    """Print the detailed results of one case, which is one system under one protocol.

    The tables of error rates and methods at each target FMR come first. Then come the differences from other
    systems, the overall rates, the recommendations and the explanations of gaps.
    """
    for target in case.summary:
        point = case.at(target)
        console.print()
        _say(console, f"{case.heading}, at {point.point}", "bold")
        if rates := tables.highest_rates(point):
            _print_with_details(rates, console)
            _say(console, rates.note)
        if point.has_werm:
            _print_methods(point.over_pairs, console)
        else:
            _print_with_details(tables.group_rates(point), console)
        if repeats := tables.repeats(point):
            _say(console, repeats.caption)
            _print_grid(console, repeats.header, [[Text(cell.text) for cell in row] for row in repeats.rows])
    for table in differences.tables(case):
        console.print()
        _say(console, table.caption, "bold")
        _print_with_details(table, console)
        _say(console, table.note)
    console.print()
    for sentence in opening.background(case):
        _say(console, sentence)
    for entry in case.recommendations:
        _say(console, f"Recommendation: {advice.recommendation(entry)}")
    for title, sentences in why.lines(case):
        console.print()
        _say(console, title, "bold")
        for sentence in sentences:
            _say(console, sentence, lead="- ")


def _print_with_details(table: tables.DisplayTable, console: Console) -> None:
    """Print a table with each row's intervals on a line under it, which keeps it narrow."""
    lines = [line for row in table.rows for line in ([c.text for c in row], [c.detail for c in row])]
    _print_grid(console, table.flat_header, [[Text(text) for text in line] for line in lines if any(line)])


def _print_methods(case: CaseView, console: Console) -> None:
    """Print a table of each method's TMR and WERM, with their 95% intervals and WERM's noise floor.

    The best TMR and the best WERM are in bold, and a harmful method is marked.
    """
    best = {column: tables.ranks(case, column) for column in ("tmr", "werm")}
    rows = []
    for method, row in case.methods.items():
        cells = [Text(visible(method) + (f" {tables.HARM_MARK}" if method in case.harmful else ""))]
        for column, write in (("tmr", hundredths), ("werm", decimal)):
            cell = tables.estimate(row, column, write)
            cells += [Text(cell.text, "bold" if best[column][method] == 1 else ""), Text(cell.detail)]
        rows.append([*cells, Text(decimal(row["werm_noise_floor"]) if cells[-1].plain else "")])
    _print_grid(
        console,
        ["Method", f"{case.vocabulary.accuracy} %", "95% interval", "WERM", "95% interval", "Noise floor"],
        rows,
    )


def _print_grid(console: Console, header: Sequence[str], rows: list[list[Text]]) -> None:
    """Print a header, a rule and rows in aligned columns, leaving out the columns that are empty in all rows.

    A table wider than the console is not wrapped or cropped, so that no number is cut.
    """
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


def _print_checks(verdict: Row, console: Console, name_cases: bool) -> None:
    console.print()
    _say(console, "The policy's checks", "bold")
    rules = advice.failures_first(verdict)
    for rule in rules[:MAX_CHECKS]:
        where = f" ({rule['system']}, {rule['protocol']})" if name_cases else ""
        _say(console, visible(f"{rule['outcome']}{where}: {rule['text']}"), lead="- ")
    if len(rules) > MAX_CHECKS:
        _say(console, f"The other {len(rules) - MAX_CHECKS:,} checks are in manifest.json.", lead="  ")
