"""A CSV as a table: text, but for its scores or embeddings."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.formats import bob
from fairnorm_spark.formats.csv_cells import read_cells
from fairnorm_spark.formats.csv_header import find_header, no_header, title_lines
from fairnorm_spark.formats.headers import dimension_columns
from fairnorm_spark.formats.numbers import Numbers, as_lists, first_true
from fairnorm_spark.formats.request import Request
from fairnorm_spark.formats.text import HEAD_LINES, Where, head
from fairnorm_spark.storage.files import Location


def embedding_dimensions(names: list[str], request: Request) -> list[str]:
    """The columns to gather into `embedding`, if the table is one of embeddings and lacks that column."""
    if request.find("embedding", names) or request.kind not in ("embeddings", None):
        return []
    if request.kind is None and not request.find("sample_id", names):
        return []
    labels = {request.find(name, names) for name in (*request.attributes, *request.columns)}
    return dimension_columns(name for name in names if name not in labels)


def read_csv(file: Location, request: Request, numbers: Numbers) -> Iterator[pa.Table]:
    lines = head(file)
    if not any(line.strip() for line in lines):
        return
    header = find_header(lines, request)
    if header is None:
        raise no_header(lines, request)
    names = [name for name in header.names if name]
    dimensions = embedding_dimensions(names, request)
    if titles := title_lines(lines, header):
        request.warn(f"passed over {counted(titles, 'line')} above the header of {file.name}.")
    if header.end == len(lines) < HEAD_LINES and not lines[-1].endswith(("\n", "\r")):
        return  # pyarrow cannot skip a last line that has no end
    # Spreadsheets put semicolons between cells where the comma is the decimal mark.
    numbers.expected = "," if header.delimiter == ";" else "."
    score = request.find("score", names) if "score" in request.own_columns else None
    vector = request.find("embedding", names) if "embedding" in request.own_columns else None

    for columns, where in read_cells(file, header, request.warn):
        if score:
            columns[score] = numbers.parse(columns[score], _in_columns(where, [score], len(columns[score])))
        if vector:
            columns[vector] = numbers.parse_vectors(columns[vector], where)
        if dimensions:
            count = len(columns[dimensions[0]])
            cells = pa.concat_arrays([columns.pop(name) for name in dimensions])
            values = numbers.parse(cells, _in_columns(where, dimensions, count))
            columns["embedding"] = as_lists(values.to_numpy(zero_copy_only=False).reshape(-1, count).T)
        if score or dimensions:
            _refuse_totals(columns, where)
        yield pa.table(bob.from_bob(columns, request) if bob.is_bob(names, request) else columns)


def _refuse_totals(columns: dict[str, pa.Array], where: Where) -> None:
    """A spreadsheet's last row, with `Total` and sums, would pass for a pair or a sample."""
    text = [values for values in columns.values() if pa.types.is_string(values.type)]
    if len(text) < 2 or not all(values.null_count for values in text[1:]):
        return
    is_total = pc.match_substring_regex(text[0], r"(?i)^(grand |sub)?(totals?|sum|average|mean):?$")
    for values in text[1:]:
        is_total = pc.and_(is_total, values.is_null())
    if (index := first_true(is_total)) is not None:
        raise InputError(f"{where(index)} is a row of totals, not of data. Remove it.")


def _in_columns(where: Where, names: list[str], count: int) -> Where:
    return lambda index: f"{where(index % count)}, column {names[index // count]!r}"
