"""Text files: UTF-8, perhaps compressed, read a block at a time."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import islice

import pyarrow as pa
from pyarrow import csv

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.files import Location

BLOCK_BYTES = 2 << 20
HEAD_LINES = 5_000  # past the genuine pairs that open an LFW or RFW list
_HEAD_BYTES = 1 << 20
_NOT_UTF8 = "This is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: as 'CSV UTF-8'), or as Parquet."

# From the index of a value in an array to the words that locate it in the file: "Row 7".
Where = Callable[[int], str]


def signature(file: Location) -> bytes:
    with file.open() as stream:
        return bytes(stream.read(8))


def _open(file: Location) -> pa.NativeFile:
    compression = "gzip" if signature(file).startswith(b"\x1f\x8b") else "detect"
    return file.filesystem.open_input_stream(file.path, compression=compression)


def head(file: Location) -> list[str]:
    """The first lines, with their line ends."""
    with _open(file) as stream:
        start = stream.read(_HEAD_BYTES)
    if start.startswith(b"PK\x03\x04"):
        raise InputError(
            "This is a workbook or a zip archive. Save the sheet as 'CSV UTF-8', or unpack the archive."
        )
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)  # `start` may end inside a letter
    except UnicodeDecodeError as error:
        raise InputError(_NOT_UTF8) from error
    if "\0" in text:
        raise InputError(_NOT_UTF8)
    return list(islice(io.StringIO(text, newline=""), HEAD_LINES))


def blocks(file: Location, width: int, skip: int, options: csv.ParseOptions) -> Iterator[pa.Array]:
    """The cells of each block of rows, as one array of text that runs column by column."""
    names = [str(index) for index in range(width)]
    # One thread, because pyarrow numbers the rows only then.
    read = csv.ReadOptions(column_names=names, skip_rows=skip, block_size=BLOCK_BYTES, use_threads=False)
    convert = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with _open(file) as stream, csv.open_csv(stream, read, options, convert) as reader:
            for batch in reader:
                yield pa.concat_arrays(batch.columns)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise InputError(_NOT_UTF8) from error
        if "straddl" in str(error):
            raise InputError(
                f"A row is longer than {BLOCK_BYTES >> 20} MB. Look for a quote that is never closed."
            ) from error
        raise
