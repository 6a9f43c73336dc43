"""Reading UTF-8 text, perhaps compressed, a block at a time."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location

BLOCK_BYTES = 2 << 20
HEAD_LINES = 5_000  # past the genuine pairs that open an LFW or RFW list
_HEAD_BYTES = 1 << 20
NOT_UTF8 = "This is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: as 'CSV UTF-8'), or as Parquet."
# How these start: zip (.xlsx and .npz too), .xls, 7z, RAR, xz, Parquet or .npy within gzip, and tar.
_ARCHIVE = re.compile(
    rb"PK\x03\x04|\xd0\xcf\x11\xe0|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|PAR1\x15|\x93NUMPY|(?s:.{257})ustar *\0"
)

# From the index of a value in an array to the words that locate it in the file: "Row 7".
Where = Callable[[int], str]
# Some rows, as columns of text by name, and the way to locate one of them.
Block = tuple[dict[str, pa.Array], Where]


@dataclass(frozen=True)
class Split:
    """Part number `index` of a file that is cut into `count` parts. By default it is the whole file.

    A part holds whole lines of text, or whole row groups of Parquet, so that a task can read it alone.
    """

    file: Location
    index: int = 0
    count: int = 1
    content: bytes | None = None  # text to read in place of the file's bytes: a workbook's sheet, as CSV


def signature(file: Location) -> bytes:
    """Return a file's first 8 bytes, which tell many formats apart, as `PAR1` does Parquet."""
    with file.open() as stream:
        return bytes(stream.read(8))


def _open(file: Location, content: bytes | None = None) -> pa.NativeFile:
    """Open a file as a stream that decompresses it if need be, or open `content` in its place."""
    if content is not None:
        return pa.BufferReader(content)
    compression = "gzip" if signature(file).startswith(b"\x1f\x8b") else "detect"
    return file.filesystem.open_input_stream(file.path, compression=compression)


def is_compressed(file: Location) -> bool:
    with _open(file) as stream:
        return isinstance(stream, pa.CompressedInputStream)


def _open_split(split: Split) -> pa.NativeFile:
    """Open the part of a file that a split covers, cut at line ends.

    Every split but the first starts with the line feed that ends the split before it.
    """
    if split.count == 1:
        return _open(split.file, split.content)
    stream = split.file.open()

    def line_feed(index: int) -> int:
        start: int = stream.size() * index // split.count
        if (offset := bytes(stream.read_at(BLOCK_BYTES, start)).find(b"\n")) < 0:
            raise InputError("The file has no line feed at which to split it.")
        return start + offset

    first = line_feed(split.index) if split.index else 0
    end = line_feed(split.index + 1) + 1 if split.index + 1 < split.count else stream.size()
    return stream.get_stream(first, end - first)


def head(file: Location, content: bytes | None = None) -> list[str]:
    """Return up to 5,000 of a text file's first lines, with their line ends, or [] if they are all blank.

    `content`, if given, is read in place of the file. Raise `InputError` for an archive such as a zip file,
    or for text that is not UTF-8.
    """
    with _open(file, content) as stream:
        start = stream.read(_HEAD_BYTES)
    if _ARCHIVE.match(start):
        raise InputError(
            "This is an archive, or a workbook that is not named like one. Unpack the archive and give "
            "the table in it, or set `format: workbook`."
        )
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)  # `start` may end inside a letter
    except UnicodeDecodeError as error:
        raise InputError(NOT_UTF8) from error
    if "\0" in text:
        raise InputError(f"It holds NUL characters. {NOT_UTF8}")
    return list(islice(io.StringIO(text, newline=""), HEAD_LINES)) if text.strip() else []


def blocks(split: Split, width: int, skip: int, options: csv.ParseOptions) -> Iterator[pa.Array]:
    """Parse delimited text of `width` columns below the file's first `skip` lines, and yield it in blocks.

    A block is one array of text: all the cells of its first column, then those of the second, and so on.
    Raise `InputError` for text that is not UTF-8, an overlong row, or a split that ends inside quotes.
    """
    names = [str(index) for index in range(width)]
    skip = 1 if split.index else skip
    # One thread, because pyarrow numbers the rows only then.
    read_options = csv.ReadOptions(
        column_names=names, skip_rows=skip, block_size=BLOCK_BYTES, use_threads=False
    )
    convert_options = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    last_cell = ""
    try:
        with (
            _open_split(split) as stream,
            csv.open_csv(
                stream, read_options=read_options, parse_options=options, convert_options=convert_options
            ) as reader,
        ):
            for batch in filter(len, reader):
                last_cell = batch.columns[-1][-1].as_py()
                yield pa.concat_arrays(batch.columns)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise InputError(NOT_UTF8) from error
        if "straddl" in str(error):
            raise InputError(
                f"A row is longer than {BLOCK_BYTES >> 20} MB. Look for a quote that is never closed."
            ) from error
        raise
    # A split that ends inside quotes has a short last row, or else its final line feed in its last cell.
    # If no split does, then each starts where a row starts, since the first one does.
    if split.index + 1 < split.count and last_cell.endswith("\n"):
        raise InputError("The file cannot be split inside a quoted cell.")


def line_blocks(split: Split) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
    """Yield blocks of trimmed lines that are not blank, with their line numbers."""
    whole_lines = csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False)
    lines_seen = 0
    for lines in blocks(split, width=1, skip=0, options=whole_lines):
        lines = pc.utf8_trim_whitespace(pc.utf8_ltrim(lines, "\ufeff"))
        filled = pc.not_equal(lines, "").to_numpy(zero_copy_only=False)
        if filled.any():
            yield lines.filter(pa.array(filled)), lines_seen + 1 + np.flatnonzero(filled)
        lines_seen += len(lines)


def locate_line(line_numbers: NDArray[np.int64], index: int) -> str:
    """Return text such as `Line 7`, for an error message about the line at `index` of a block."""
    return f"Line {line_numbers[index]}"
