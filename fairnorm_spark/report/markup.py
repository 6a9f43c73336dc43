"""Write a table as Markdown or LaTeX, escaping whatever in its text would act as markup."""

import re

from fairnorm_spark.report.tables import Cell, DisplayTable

# Also what would start a link on its own: "://", "www." and "@".
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|~$#!@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*`"},  # after a row's \\, these would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "{''}",
    }
)


def _legend(table: DisplayTable) -> str:
    """Join a table's caption, the key to its bold type and its ranges, and its note into one text."""
    cells = [cell for row in table.rows for cell in row]
    ranked = " Bold: best; italic: runner-up." if any(cell.rank for cell in cells) else ""
    spans = " Ranges are 95% intervals." if any(" to " in cell.detail for cell in cells) else ""
    return f"{table.caption}.{ranked}{spans} {table.note}".rstrip()


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES)


def _markdown_cell(cell: Cell) -> str:
    stars = ("", "**", "*")[cell.rank]
    return f"{stars}{_markdown_text(cell.text)}{stars}" + (f" ({cell.detail})" if cell.detail else "")


def markdown(table: DisplayTable) -> str:
    lines = [
        [_markdown_text(title) for title in table.flat_header],
        ["---" if place < table.labels else "---:" for place in range(len(table.header))],
        *([_markdown_cell(cell) for cell in row] for row in table.rows),
    ]
    grid = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{_markdown_text(_legend(table))}\n\n{grid}"


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_row(row: list[Cell]) -> str:
    """Write one row of a LaTeX table, with the best cell in bold and the runner-up in italics.

    Any intervals go on a second line in small type, to keep the table narrow.
    """
    values = " & ".join(("%s", r"\textbf{%s}", r"\textit{%s}")[c.rank] % _latex_text(c.text) for c in row)
    if not any(cell.detail for cell in row):
        return rf"{values} \\"
    details = " & ".join(rf"{{\tiny {_latex_text(cell.detail)}}}" if cell.detail else "" for cell in row)
    return f"{values} \\\\*[-2pt]\n{details.replace(' to ', '--')} \\\\"


def latex(table: DisplayTable) -> str:
    spans = " & ".join(
        rf"\multicolumn{{{width}}}{{c}}{{{_latex_text(title)}}}" for title, width in table.spans
    )
    lines = [
        r"% Needs \usepackage{booktabs,longtable}",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        rf"\caption[]{{{_latex_text(_legend(table))}}} \\",
        r"\toprule",
        *([rf"{spans} \\"] if spans else []),
        _latex_row([Cell(title) for title in table.header]),
        r"\midrule",
        r"\endhead",
        *map(_latex_row, table.rows),
        r"\bottomrule",
        r"\end{longtable}}",
    ]
    return "\n".join(lines) + "\n"
