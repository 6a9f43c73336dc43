"""Reading the rows of a CSV."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow.csv import InvalidRow, ParseOptions

from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.formats import frte
from fairnorm_spark.formats.cells import BLANK, parse_cells
from fairnorm_spark.formats.headers import (
    Header,
    check_above_header,
    column_names,
    find_header,
    no_header,
    refuse_other_layouts,
)
from fairnorm_spark.formats.notices import RepeatedHeader, UnnamedColumn
from fairnorm_spark.formats.numbers import first_true, null_where
from fairnorm_spark.formats.request import Request
from fairnorm_spark.formats.text import HEAD_LINES, NOT_UTF8, Block, Split, Where, blocks, head


def read_csv(split: Split, request: Request) -> Iterator[pa.Table]:
    """Yield a CSV's rows as tables, with scores and embeddings as numbers and all else as text.

    The header and the delimiter are detected, and the columns of NIST's FRTE logs and bob's scores get
    fairnorm's names. Raise `InputError` if there is no header or a row is malformed.
    """
    if not (lines := head(split.file, split.content)):
        return
    if (header := find_header(lines, request)) is None:
        refuse_other_layouts(lines, request)
        raise no_header(lines, request)
    names = column_names(header, request)
    if split.index == 0:
        check_above_header(lines, header, split.file.name, request)
    if header.end == len(lines) < HEAD_LINES and not lines[-1].endswith(("\n", "\r")):
        return  # pyarrow cannot skip a last line that has no end
    # Spreadsheets put semicolons between cells where the comma is the decimal mark.
    request.numbers.expected = "," if header.delimiter == ";" else "."

    text_blocks = _text_blocks(split, header, names, request)
    if frte.is_comparison_log(names, request):
        text_blocks = frte.comparisons(text_blocks, request)
    elif frte.is_search_log(names, request):
        if split.count > 1:
            raise InputError("A 1:N log cannot be split, since a search spans several rows.")
        text_blocks = frte.searches(text_blocks, request)
    elif request.kind == "scores" and not request.find("score", names) and "score" not in request.columns:
        refuse_other_layouts(lines[header.start :], request)
    for cells, where in text_blocks:
        yield parse_cells(cells, where, request)


@dataclass
class _WrongWidth:
    """pyarrow's handler for CSV rows with too few or too many cells.

    It skips a blank row and records its number. For any other, it keeps an error message in `fault` and makes
    the parsing fail.
    """

    header: Header
    blank_rows: list[int] = field(default_factory=list)
    fault: str | None = None

    def __call__(self, row: InvalidRow) -> str:
        if not row.text.strip(BLANK + self.header.delimiter):
            self.blank_rows.append(row.number)
            return "skip"
        self.fault = (
            f"Row {row.number} has {counted(row.actual_columns, 'cell')}, and the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. Complete or remove the row, and put quotes around "
            f"any cell that holds {self.header.delimiter!r}."
        )
        return "error"

    @contextmanager
    def raising_its_fault(self) -> Iterator[None]:
        """Within the block, replace pyarrow's parse error with an `InputError` of the message in `fault`.

        The message describes a row of the wrong width, or says that such a row is not UTF-8. If none was
        recorded, pyarrow's error is raised unchanged.
        """
        previous_hook = sys.unraisablehook

        def hook(event: "sys.UnraisableHookArgs") -> None:
            # pyarrow decodes a row before it calls the handler, and would only print a failure to do so.
            if event.object is self and event.exc_type is UnicodeDecodeError:
                self.fault = NOT_UTF8
            else:
                previous_hook(event)

        sys.unraisablehook = hook
        try:
            yield
        except pa.ArrowInvalid as error:
            if self.fault:
                raise InputError(self.fault) from error
            raise
        finally:
            sys.unraisablehook = previous_hook

    def locate(self, indices: NDArray[np.int64], index: int) -> str:
        """Return text such as `Row 7` that locates the cell at `index` of a block, for an error message.

        `indices` numbers the block's rows among those that were parsed. The header and the skipped blank rows
        are added, so that the number is the one that a spreadsheet shows.
        """
        number = self.header.end + 1 + int(indices[index % len(indices)])
        for blank_row in self.blank_rows:
            if blank_row <= number:
                number += 1
        return f"Row {number}"


def _check_quotes(cells: pa.Array, header: Header, where: Where) -> None:
    """Raise `InputError` if a cell spans several lines and has enough delimiters to hold a whole row.

    That is the sign of a stray quote, which joins the rows after it into one cell of a file that still
    parses. A vector in square brackets may span lines.
    """
    content = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    if not ((content == ord("\n")) | (content == ord("\r"))).any():
        return
    holds_a_row = pc.greater_equal(pc.count_substring(cells, header.delimiter), len(header.names) - 1)
    is_vector = pc.match_substring_regex(cells, r"^\s*\[[^\]]*\]\s*$")
    swallowed = pc.and_not(pc.and_(pc.match_substring_regex(cells, r"[\r\n]"), holds_a_row), is_vector)
    if (index := first_true(swallowed)) is not None:
        raise InputError(
            f"{where(index)}: a quoted cell runs over several lines and seems to hold other rows. "
            "Close its quote, or remove its line breaks."
        )


def _text_blocks(split: Split, header: Header, names: list[str], request: Request) -> Iterator[Block]:
    """Yield a CSV's rows in blocks, as text columns by name, with a function that gives a row's number.

    Cells are trimmed, and null if empty. Empty rows, repeats of the header and unnamed columns are left out.
    """
    wrong_width = _WrongWidth(header)
    options = ParseOptions(
        delimiter=header.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=wrong_width,
    )
    width = len(names)
    rows_seen = 0
    file = split.file.name
    unnamed = [index for index, name in enumerate(names) if not name]
    with wrong_width.raising_its_fault():
        for cells in blocks(split, width=width, skip=header.end, options=options):
            count = len(cells) // width
            indices = np.arange(rows_seen, rows_seen + count)
            rows_seen += count
            _check_quotes(cells, header, partial(wrong_width.locate, indices))
            cells = pc.utf8_trim(cells, BLANK)
            filled = pc.binary_length(cells).to_numpy().reshape(width, count) > 0
            is_header = _is_header(cells, header, count)
            keep = filled.any(axis=0) & ~is_header
            request.note(RepeatedHeader(file=file, count=int(is_header.sum())))
            request.note(UnnamedColumn(file=file, count=int(filled[unnamed].sum())))
            if not filled.all():
                cells = null_where(pa.array(~filled.ravel()), cells)
            if not keep.all():
                cells = cells.filter(pa.array(np.tile(keep, width)))
                count = int(keep.sum())
            if count:
                columns = {name: cells.slice(i * count, count) for i, name in enumerate(names) if name}
                yield columns, partial(wrong_width.locate, indices[keep])


def _is_header(cells: pa.Array, header: Header, count: int) -> NDArray[np.bool_]:
    """Return a mask of the block's `count` rows, true for each row that repeats the header.

    Such rows occur in files that were joined end to end. `cells` holds one column after another.
    """
    same = np.ones(count, bool)
    for index, name in enumerate(header.names):
        same &= pc.equal(cells.slice(index * count, count), name).to_numpy(zero_copy_only=False)
        if not same.any():
            break
    return same
