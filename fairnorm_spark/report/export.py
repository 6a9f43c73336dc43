"""Export a result's tables as CSV, Markdown and LaTeX files."""

import csv
import hashlib
import io
import re
from collections.abc import Callable, Iterable, Sequence

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.report import markup, tables
from fairnorm_spark.report.cases import CaseView, Row, by_protocol, cases_of
from fairnorm_spark.report.tables import Cell, DisplayTable, estimate
from fairnorm_spark.report.wording import decimal, hundredths, percent, significant, visible
from fairnorm_spark.results.result import AuditResult
from fairnorm_spark.results.schema import MAIN_TABLES
from fairnorm_spark.results.storing import as_arrow, of_task
from fairnorm_spark.storage.files import Location
from fairnorm_spark.vocabulary import VOCABULARIES, Vocabulary

SUFFIXES = {"csv": "csv", "markdown": "md", "latex": "tex"}
PAPER_PLACES = 4

_WRITERS: dict[str, Callable[[DisplayTable], str]] = {"markdown": markup.markdown, "latex": markup.latex}
_COMPARED = ["tmr", "tmr_low", "tmr_high", "werm", "werm_low", "werm_high", "werm_noise_floor"]
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")


def export_tables(result: AuditResult, folder: Location, formats: Sequence[str]) -> list[Location]:
    """Write the result's main tables to `folder` in each format, and return the files.

    They are `summary`, `groups` and, for each protocol, `table4-PROTOCOL`, which compares the methods as the
    paper's Table 4 does.
    """
    if unknown := [name for name in formats if name not in SUFFIXES]:
        raise InputError(
            f"There is no table format {examples(unknown)}. Choose from csv, markdown and latex."
        )
    folder.make_folder()
    written = []
    for name in dict.fromkeys(formats):
        texts = _as_csv(result) if name == "csv" else _as_markup(result, _WRITERS[name])
        for stem, text in texts.items():
            written.append(folder / f"{stem}.{SUFFIXES[name]}")
            written[-1].write_bytes(text.encode())
    return written


def _comparison_stem(protocol: str) -> str:
    """Return `table4-PROTOCOL` as a file name, without suffix, that any file system takes.

    If the protocol's name had to change, even in letter case, a hash is added so that no two names collide.
    """
    safe = re.sub(r"[^a-z0-9_]+", "-", protocol.lower())[:60].strip("-")
    if safe == protocol:
        return f"table4-{safe}"
    return f"table4-{safe}-{hashlib.sha256(protocol.encode()).hexdigest()[:8]}"


def _as_csv(result: AuditResult) -> dict[str, str]:
    """Return the CSV text of each table to export, by its file's name without the suffix."""
    texts = {
        _comparison_stem(protocol): _comparison_csv(points)
        for protocol, points in by_protocol(cases_of(result)).items()
    }
    for name in (name for name in MAIN_TABLES if len(result.tables.get(name, ()))):
        table = as_arrow(name, result.tables[name])
        texts[name] = _csv([table.column_names, *zip(*table.to_pydict().values(), strict=True)])
    return texts


def _comparison_csv(points: dict[float | None, list[CaseView]]) -> str:
    """Return one protocol's TMR and WERM as CSV text: a row for each target and method, columns by system."""
    rows: dict[tuple[float | None, str], Row] = {}
    for target, systems in points.items():
        for case in systems:
            for method, row in case.over_pairs.methods.items():
                wide = rows.setdefault(
                    (target, method), {case.vocabulary.column("target_fmr"): target, "method": method}
                )
                wide.update(
                    {f"{case.system} {case.vocabulary.column(column)}": row[column] for column in _COMPARED}
                )
    header = list(dict.fromkeys(column for row in rows.values() for column in row))
    return _csv([header, *([row.get(column) for column in header] for row in rows.values())])


def _csv(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as CSV text, leaving NaN empty and escaping text that a spreadsheet would run."""

    def field(value: object) -> object:
        if isinstance(value, str):  # an apostrophe keeps a spreadsheet from running text as a formula
            return f"'{visible(value)}" if _FORMULA.match(value) else visible(value)
        return None if value != value else value  # NaN is written as a null is: empty

    text = io.StringIO()
    # A spreadsheet set to split at semicolons must not find a formula after one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(field, row) for row in rows)
    return text.getvalue()


def _as_markup(result: AuditResult, write: Callable[[DisplayTable], str]) -> dict[str, str]:
    """Render each table to export with `write`, and return the texts by file name, without the suffix."""
    texts = {
        _comparison_stem(protocol): "\n".join(
            write(tables.comparison(systems, PAPER_PLACES)) for systems in points.values()
        )
        for protocol, points in by_protocol(cases_of(result)).items()
    }
    for vocabulary in VOCABULARIES.values():
        if len(of_task(result.tables, "summary", vocabulary)):
            texts[vocabulary.table("summary")] = write(_summary(result, vocabulary))
            texts[vocabulary.table("groups")] = write(_groups(result, vocabulary))
    return texts


def _records(result: AuditResult, name: str, vocabulary: Vocabulary) -> list[tuple[list[Cell], Row]]:
    """List (cells, row) for each row of a task's result table `name`.

    The four cells give the row's system, protocol, method and target, ready to begin a displayed row.
    """
    records = []
    for row in as_arrow(name, of_task(result.tables, name, vocabulary)).to_pandas().to_dict("records"):
        target = f"{significant(100 * row['target_fmr'], 6)}%" if row["target_fmr"] >= 0 else "fixed"
        keys = [row["system"], row["protocol"], row["method"], target]
        records.append(([Cell(visible(key)) for key in keys], row))
    return records


def _key_titles(vocabulary: Vocabulary) -> list[str]:
    return ["System", "Protocol", "Method", f"Target {vocabulary.column('fmr').upper()}"]


def _summary(result: AuditResult, vocabulary: Vocabulary) -> DisplayTable:
    """Tabulate one task's `summary` for export: each method's finding, FMR, TMR, WERM and noise floor."""
    rows = [
        [
            *keys,
            Cell(row["finding"] if isinstance(row["finding"], str) else ""),
            Cell(percent(row["fmr"])),
            estimate(row, "tmr", hundredths),
            estimate(row, "werm", decimal),
            Cell(decimal(row["werm_noise_floor"])),
        ]
        for keys, row in _records(result, "summary", vocabulary)
    ]
    fmr = vocabulary.column("fmr").upper()
    header = [*_key_titles(vocabulary), "Finding", fmr, f"{vocabulary.accuracy} %", "WERM", "Noise floor"]
    return DisplayTable("Accuracy and fairness of each method", header, rows, labels=5)


def _groups(result: AuditResult, vocabulary: Vocabulary) -> DisplayTable:
    """Tabulate one task's `groups` for export: each group's error counts and rates under each method."""
    rows = [
        [
            *keys,
            Cell(visible(row["group"]), tables.SET_ASIDE if row["too_small"] else ""),
            *tables.rate_cells([row], vocabulary.errors),
        ]
        for keys, row in _records(result, "groups", vocabulary)
    ]
    rates = [title for words in vocabulary.errors.values() for title in ("Count", words.rate)]
    return DisplayTable("Rates of each group", [*_key_titles(vocabulary), "Group", *rates], rows, labels=5)
