"""Finding a CSV's header and delimiter, and saying what a file is if it has none."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats import frte
from fairnorm_spark.formats.notices import RowsAboveHeader, TitleLines
from fairnorm_spark.formats.numbers import NUMBER
from fairnorm_spark.formats.request import INDEX_COLUMN, Request, header_key

HEADER_WITHIN_LINES = 100
MATRIX_ADVICE = (
    "Make a table with a row for each pair: frame.rename_axis('probe_id').reset_index()"
    ".melt('probe_id', var_name='gallery_id', value_name='score'), where the pandas frame has the probes' "
    "ids as its index and the gallery's as its columns. If the matrix is symmetric, keep each pair once."
)
_DELIMITERS = ",;\t| "
# As common in a row of data as in a header.
_ALSO_VALUES = {"genuine", "mated", "role"}
_NARROWEST_MATRIX = 4  # fewer columns of numbers may be a score and its qualities


@dataclass(frozen=True)
class Header:
    """A CSV's header: its column names, its delimiter, and the lines that it takes up."""

    names: list[str]  # "" for a column with no name
    delimiter: str
    start: int  # the number of lines above it
    end: int  # the number of lines above the data


def _as_header(lines: list[str], start: int, delimiter: str) -> Header:
    """Parse the row that begins on line `start` as if it were the header."""
    reader = csv.reader(lines[start:], delimiter=delimiter)
    try:
        cells = next(reader)
    except csv.Error:  # a cell too long for any header
        cells = []
    names = [cell.strip().removeprefix("# ") for cell in cells]  # numpy.savetxt starts a header so
    return Header(names=names, delimiter=delimiter, start=start, end=start + reader.line_num)


def find_header(lines: list[str], request: Request) -> Header | None:
    """Find a CSV's header, as the line and delimiter that give the most of the expected column names.

    Return None if no line has any. Those names are better evidence than a sniffer has: decimal commas, titles
    and vectors all mislead it.
    """
    wanted = [*request.standard_columns, *request.attributes, *request.columns.values(), "bio_ref_subject_id"]
    if request.kind in ("scores", None):
        wanted += frte.HEADER_NAMES
    keys = {header_key(name) for name in wanted if name} - _ALSO_VALUES
    best = None
    most_evidence = 0.0
    for start, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        line_key = header_key(line)
        if not any(key in line_key for key in keys):
            continue
        for delimiter in _DELIMITERS:
            row = _as_header(lines, start, delimiter)
            evidence: float = len(keys.intersection(map(header_key, row.names)))
            if delimiter == " ":
                evidence -= 1  # any title splits into words
            elif evidence and len(row.names) > 1:
                evidence += 0.5  # a row of cells wins over a title that is one such name
            if evidence > most_evidence:
                best = row
                most_evidence = evidence
    return best


def column_names(header: Header, request: Request) -> list[str]:
    """Return the header's column names, made unique.

    An unnamed column becomes `Unnamed: N`, as in pandas, if the user mapped that name or if it is the first
    and no id or score column is found. Otherwise its name is "".
    """
    mapped = {header_key(name or INDEX_COLUMN) for name in request.columns.values()}
    names = list(header.names)
    if not any(request.find(name, names) for name in ("sample_id", "probe_id", "score")):
        mapped.add(header_key(INDEX_COLUMN))  # so that the error about the missing id lists it
    for place, name in enumerate(names):
        if not name and header_key(f"Unnamed: {place}") in mapped:
            names[place] = f"Unnamed: {place}"
    return request.distinct(names)


def check_above_header(lines: list[str], header: Header, file_name: str, request: Request) -> None:
    """Check the lines above a CSV's header, which are skipped, and record a warning for each that has text.

    Raise `InputError` if one fills every one of three or more columns, and so is probably a row of data.
    """
    width = len(header.names)
    for start in range(header.start):
        cells = _as_header(lines[: header.start], start, header.delimiter).names
        filled = sum(map(bool, cells))
        # Two cells, like `Exported,2024`, may be a title even over two columns.
        if len(cells) == filled == width > 2 and header.delimiter != " ":
            raise InputError(
                f"Line {start + 1} is a full row, but lies above the header on line {header.start + 1}. "
                "Move it below the header, or remove it."
            )
        if len(cells) == width and filled > width / 2:
            request.note(RowsAboveHeader(file=file_name))
        elif filled:
            request.note(TitleLines(file=file_name))


def _first_rows(lines: list[str]) -> list[list[str]]:
    """Split a file's first ten non-blank lines into cells by a guessed delimiter, to word an error from."""
    top = [line.strip() for line in lines if line.strip()][:10]
    with suppress(csv.Error):
        return list(csv.reader(top, csv.Sniffer().sniff(top[0][:1000], _DELIMITERS)))
    return [[line] for line in top]


def refuse_other_layouts(lines: list[str], request: Request) -> None:
    """Raise `InputError` if the lines are a score matrix, or one bare score on each line.

    The message says how to make a table of them. Nothing is checked if another kind of table than scores was
    requested.
    """
    if request.kind not in ("scores", None):
        return
    if all(re.fullmatch(NUMBER, line.strip().strip('"')) for line in lines):
        raise InputError(
            "It has one score on each line, and nothing that says which pair it is of. Make a table with "
            "a header, such as `genuine,score`: put 1 beside each genuine score and 0 beside each impostor "
            "score. If the lines follow a list of pairs, put that list's ids beside them instead."
        )
    first, *rows = _first_rows(lines)
    if not rows or min(map(len, rows)) <= _NARROWEST_MATRIX:
        return
    values = [cell.strip() for row in rows for cell in row[1:]]
    fractions = sum("." in value or "," in value for value in values)
    is_numeric = all(re.fullmatch(NUMBER, value) for value in values) and fractions > len(values) / 2
    # Unless it is given as scores, only ids along both edges tell it from a table of embeddings.
    if is_numeric and (request.kind == "scores" or rows[0][0] in first):
        raise InputError(f"This looks like a score matrix, with a column for each sample. {MATRIX_ADVICE}")


def no_header(lines: list[str], request: Request) -> InputError:
    """Return an `InputError` for a file with no header, listing the expected names and its first cells."""
    cells = _first_rows(lines)[0]
    standard = [name for name in request.standard_columns if name not in _ALSO_VALUES]
    expected = [request.columns.get(name, name) for name in standard]
    advice = "Add a header, map its names with `columns`, or name the file's `format`."
    if not cells[0]:
        advice += f" The first column, which has no name, can be mapped as {INDEX_COLUMN!r}."
    return InputError(
        f"No header was found: no line at the top names a column like {examples(expected)}. "
        f"The first line holds {examples(cells, limit=12)}.\n{advice}"
    )
