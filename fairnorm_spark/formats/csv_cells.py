"""The rows under a CSV's header, as text."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from fairnorm_spark.errors import InputError, Warn, counted
from fairnorm_spark.formats.csv_header import Header
from fairnorm_spark.formats.numbers import first_true, null_where
from fairnorm_spark.formats.text import Where, blocks
from fairnorm_spark.storage.files import Location

_BLANK = " \t\r\n\u00a0\u2007\u202f\u3000\u200b\ufeff"


@dataclass
class _Ragged:
    """Handles rows of the wrong width: passes over the blank ones, and stops at any other."""

    header: Header
    blank: list[int]
    fault: str | None = None

    def __call__(self, row: csv.InvalidRow) -> str:
        if not row.text.strip(_BLANK + self.header.delimiter):
            self.blank.append(row.number)
            return "skip"
        self.fault = (
            f"Row {row.number} has {counted(row.actual_columns, 'cell')}, and the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. Complete or remove the row, and put quotes around "
            f"any cell that holds {self.header.delimiter!r}."
        )
        return "error"

    def locate(self, indices: NDArray[np.int64], index: int) -> str:
        """The row's number as a spreadsheet shows it, from its index among the rows of full width."""
        number = self.header.end + 1 + int(indices[index % len(indices)])
        for blank in self.blank:
            number += blank <= number
        return f"Row {number}"


def _check_quotes(cells: pa.Array, header: Header, where: Where) -> None:
    """A stray quote swallows the rows after it into one cell, and leaves a file that parses."""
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


def read_cells(file: Location, header: Header, warn: Warn) -> Iterator[tuple[dict[str, pa.Array], Where]]:
    """Blocks of named columns, with cells trimmed and null if empty, and with no empty rows."""
    ragged = _Ragged(header, [])
    options = csv.ParseOptions(
        delimiter=header.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=ragged,
    )
    width, seen, repeats = len(header.names), 0, 0
    unnamed, lost = [index for index, name in enumerate(header.names) if not name], False
    try:
        for cells in blocks(file, width, header.end, options):
            count = len(cells) // width
            indices = np.arange(seen, seen + count)
            seen += count
            _check_quotes(cells, header, partial(ragged.locate, indices))
            cells = pc.utf8_trim(cells, _BLANK)
            filled = pc.binary_length(cells).to_numpy().reshape(width, count) > 0
            is_header = _is_header(cells, header, count)
            keep = filled.any(axis=0) & ~is_header
            repeats += int(is_header.sum())
            lost |= bool(filled[unnamed].any())
            if not filled.all():
                cells = null_where(pa.array(~filled.ravel()), cells)
            if not keep.all():
                cells, count = cells.filter(pa.array(np.tile(keep, width))), int(keep.sum())
            if count:
                columns = {name: cells.slice(i * count, count) for i, name in enumerate(header.names) if name}
                yield columns, partial(ragged.locate, indices[keep])
    except pa.ArrowInvalid as error:
        if ragged.fault:
            raise InputError(ragged.fault) from error
        raise
    if repeats:
        warn(f"passed over {counted(repeats, 'repeat')} of the header in {file.name}.")
    if lost:
        warn(f"left out a column of {file.name} that has values but no name.")


def _is_header(cells: pa.Array, header: Header, count: int) -> NDArray[np.bool_]:
    """Which rows repeat the header, as they do in files that were joined end to end."""
    same = np.ones(count, bool)
    for index, name in enumerate(header.names):
        same &= pc.equal(cells.slice(index * count, count), name).to_numpy(zero_copy_only=False)
        if not same.any():
            break
    return same
