"""Finding a CSV's header, and with it the delimiter."""

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.headers import header_key
from fairnorm_spark.formats.request import Request

_HEADER_WITHIN_LINES = 100
_DELIMITERS = ",;\t| "
# As common in a row of data as in a header.
_ALSO_VALUES = {"genuine", "role"}


@dataclass(frozen=True)
class Header:
    names: list[str]  # "" for a column with no name
    delimiter: str
    start: int  # the number of lines above it
    end: int  # the number of lines above the data


def _row_at(lines: list[str], start: int, delimiter: str) -> Header:
    reader = csv.reader(lines[start:], delimiter=delimiter)
    try:
        cells = next(reader)
    except csv.Error:  # a cell too long for any header
        cells = []
    names = [cell.strip().removeprefix("# ") for cell in cells]  # numpy.savetxt starts a header so
    return Header(names, delimiter, start, start + reader.line_num)


def find_header(lines: list[str], request: Request) -> Header | None:
    """The line, and the delimiter, that yield the most of the names that the table should have.

    Those names are better evidence than a sniffer has: decimal commas, titles and vectors all mislead it.
    """
    own = [name for name in request.own_columns if name not in _ALSO_VALUES]
    wanted = [*own, *request.attributes, *request.columns.values(), "bio_ref_subject_id"]
    keys = {header_key(name) for name in wanted} - _ALSO_VALUES
    best, most = None, 0.0
    for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        line_key = header_key(line)
        if not any(key in line_key for key in keys):
            continue
        for delimiter in _DELIMITERS:
            row = _row_at(lines, start, delimiter)
            known = len(keys.intersection(map(header_key, row.names)))
            if delimiter == " ":  # any title splits into words, so this takes more evidence
                known -= 1
            evidence = known + (0.5 if known > 0 and len(row.names) > 1 and delimiter != " " else 0)
            if evidence > most:
                best, most = row, evidence
    return best


def no_header(lines: list[str], request: Request) -> InputError:
    first = next(line.strip() for line in lines if line.strip())[:1000]
    cells = [first]
    with suppress(csv.Error):
        cells = next(csv.reader([first], csv.Sniffer().sniff(first, _DELIMITERS)))
    expected = [request.columns.get(name, name) for name in request.own_columns if name not in _ALSO_VALUES]
    return InputError(
        f"No header was found: no line at the top names a column like {examples(expected)}. "
        f"The first line holds {examples(cells, 12)}.\n"
        "Add a header, map its names with `columns`, or name the file's `format`."
    )


def title_lines(lines: list[str], header: Header) -> int:
    """Check the header and what lies above it, and count the lines of text there."""
    counts = Counter(header_key(name) for name in header.names if name)
    if repeated := [name for name in header.names if counts[header_key(name)] > 1]:
        raise InputError(f"The header repeats a name: {examples(repeated)}. Give each column its own.")
    above = [_row_at(lines[: header.start], start, header.delimiter) for start in range(header.start)]
    for row in above:
        # Two cells, like `Exported,2024`, are a title even over two columns.
        if len(row.names) == len(header.names) > 2 and all(row.names) and header.delimiter != " ":
            raise InputError(
                f"Line {row.start + 1} is a full row, but lies above the header on line {header.start + 1}. "
                "Move it below the header, or remove it."
            )
    return sum(any(row.names) for row in above)
