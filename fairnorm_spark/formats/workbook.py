"""Reading the first sheet of a workbook, by the rules for a CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.headers import HEADER_WITHIN_LINES, Header, find_header
from fairnorm_spark.formats.notices import OtherSheets, SheetsLikeTheFirst
from fairnorm_spark.formats.request import Request, header_key
from fairnorm_spark.formats.text import Split, signature
from fairnorm_spark.storage.files import Location

_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_ROWS = 1 << 20  # that a spreadsheet holds
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits of a number


def is_workbook(file: Location) -> bool:
    """Tell whether a file is an Excel or OpenDocument workbook, by both its suffix and its first bytes.

    The suffix is not enough, since some programs call their CSV `.xls`.
    """
    return file.name.lower().endswith(_SUFFIXES) and signature(file).startswith(_SIGNATURES)


def read_workbook(split: Split, request: Request) -> Iterator[pa.Table]:
    """Yield the rows of a workbook's first visible sheet as `read_csv` would, and warn of unread sheets.

    Raise `InputError` if that sheet is empty, has no header, has merged cells among its data, or is so full
    that it was probably cut short.
    """
    first, *others = _visible_sheets(split.file)
    lines = _as_csv(first)
    if len(lines) == _MOST_ROWS:
        raise InputError(
            f"Its first sheet has {_MOST_ROWS:,} rows, the most that a spreadsheet holds, so it was probably "
            "cut short. Give the file that it was made from."
        )
    if not first.height:
        raise InputError("Its first sheet is empty. Move the sheet with the table to the front.")
    if header := find_header(lines, request):
        _refuse_merged_cells(first, header)
        for sheet in others:
            other = find_header(_as_csv(sheet, HEADER_WITHIN_LINES), request)
            if other and _column_keys(other) == _column_keys(header):
                request.note(SheetsLikeTheFirst(file=split.file.name))
            elif sheet.height:
                request.note(OtherSheets(file=split.file.name))
    elif others:
        raise InputError(
            "No header was found on its first sheet, and no other is read. Move the sheet with the table to "
            "the front, or map its names with `columns`."
        )
    yield from read_csv(Split(split.file, content="".join(lines).encode()), request)


def _visible_sheets(file: Location) -> list[CalamineSheet]:
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        sheets = [
            workbook.get_sheet_by_name(sheet.name)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise InputError(
            "This workbook is damaged or has a password. Save it again, or save the sheet as 'CSV UTF-8'."
        ) from error
    if not sheets:
        raise InputError("This workbook has no visible sheet of cells.")
    return sheets


def _column_keys(header: Header) -> set[str]:
    return {header_key(name) for name in header.names if name}


def _as_text(cell: object) -> str:
    """Write a workbook's cell as one line of text, with no decimal point in a whole number."""
    if isinstance(cell, int | float) and abs(cell) >= _EXACT_BELOW:
        return f"{cell:.16e}"  # in this form it is refused as an id, which may have lost its last digits
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    # A line break in a cell would make lines and rows differ in their numbers.
    return " ".join(str(cell).splitlines())


def _as_line(row: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_as_text, row))
    return line.getvalue()


def _as_csv(sheet: CalamineSheet, most_rows: int | None = None) -> list[str]:
    """Turn a sheet into lines of CSV, keeping the empty rows on top so that row numbers stay the same."""
    if not sheet.height:
        return []
    return [_as_line(row) for row in sheet.to_python(skip_empty_area=False, nrows=most_rows)]


def _refuse_merged_cells(sheet: CalamineSheet, header: Header) -> None:
    """Raise `InputError` for merged cells below a sheet's header, as only the first holds their value."""
    for (top, _), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= header.end:
            rows = f"Row {top + 1} has" if top == bottom else f"Rows {top + 1} to {bottom + 1} have"
            raise InputError(f"{rows} merged cells. Unmerge them, and give each cell its value.")
