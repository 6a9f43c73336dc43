"""Turning a block of text cells into a table, by one rule for CSV, JSON Lines and workbooks."""

import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats import bob
from fairnorm_spark.formats.numbers import NUMBER, as_lists, first_true
from fairnorm_spark.formats.request import Request
from fairnorm_spark.formats.text import Where

# Trimmed from both ends of a cell.
BLANK = " \t\r\n\u00a0\u2007\u202f\u3000\u200b\ufeff"


def parse_cells(cells: dict[str, pa.Array], where: Where, request: Request) -> pa.Table:
    """Build a table from columns of trimmed text, with the scores and embeddings parsed as numbers.

    Numbered dimension columns are joined into `embedding`, and bob's columns get fairnorm's names. Raise
    `InputError`, which `where` locates, for a bad number or a spreadsheet's row of totals.
    """
    names = list(cells)
    columns = dict(cells)
    row_count = len(cells[names[0]])
    numbers = request.numbers
    score = request.find("score", names) if "score" in request.standard_columns else None
    vector = request.find("embedding", names) if "embedding" in request.standard_columns else None
    dimensions = request.dimensions(names)

    if score:
        columns[score] = numbers.parse(columns[score], _in_columns(where, [score], row_count))
    if vector:
        columns[vector] = numbers.parse_vectors(columns[vector], where)
    if dimensions:
        text = pa.concat_arrays([columns.pop(name) for name in dimensions])
        values = numbers.parse(text, _in_columns(where, dimensions, row_count))
        columns["embedding"] = as_lists(values.to_numpy(zero_copy_only=False).reshape(-1, row_count).T)
    if score or dimensions:
        _refuse_totals(columns, where)
    if bob.is_bob(names, request):
        columns = bob.from_bob(columns, request)
    return pa.table(columns)


def _refuse_totals(columns: dict[str, pa.Array], where: Where) -> None:
    """Raise `InputError` for a spreadsheet's row of totals, which would pass for a pair or a sample.

    Its first text cell is a word like `Total` or `Mean`, and the others are numbers, with at least one empty.
    """
    text = [values for values in columns.values() if pa.types.is_string(values.type)]
    if not any(values.null_count for values in text[1:]):
        return
    is_total = pc.match_substring_regex(text[0], r"(?i)^(grand |sub)?(totals?|sum|average|mean):?$")
    if first_true(is_total) is None:
        return
    # Such a row has a sum under each column of numbers, ids too, and nothing under the others.
    has_gap = pa.repeat(False, len(is_total))
    for values in text[1:]:
        is_total = pc.and_(is_total, pc.match_substring_regex(values, f"^{NUMBER}$").fill_null(True))
        has_gap = pc.or_(has_gap, values.is_null())
    if (index := first_true(pc.and_(is_total, has_gap))) is not None:
        raise InputError(f"{where(index)} is a row of totals, not of data. Remove it.")


def _in_columns(where: Where, names: list[str], row_count: int) -> Where:
    """Return a function that names the row and column of an index, for error messages.

    The index is into one array that holds the columns `names` one after another.
    """
    return lambda index: f"{where(index % row_count)}, column {names[index // row_count]!r}"
