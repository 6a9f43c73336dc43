"""Telling which format a file or folder has, and choosing its reader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from fairnorm_spark.errors import EmptyTableError, InputError, examples
from fairnorm_spark.formats import frte
from fairnorm_spark.formats.arrays import read_matrix
from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.folders import Read, list_files, read_parts, spark_reads_all, visible
from fairnorm_spark.formats.headers import MATRIX_ADVICE, find_header
from fairnorm_spark.formats.ijb import is_image_list, is_pair_list
from fairnorm_spark.formats.json_lines import is_json, read_json_lines
from fairnorm_spark.formats.lists import LAYOUTS, best_layouts, read_list
from fairnorm_spark.formats.parquet import check_parquet, common_fields, read_converted, spark_reads_columns
from fairnorm_spark.formats.request import FileError, Request, reading
from fairnorm_spark.formats.sample_files import array_files, read_sample_files
from fairnorm_spark.formats.text import Split, head, signature
from fairnorm_spark.formats.workbook import is_workbook, read_workbook
from fairnorm_spark.storage.files import Location

ARRAY_FORMATS = ("npy", "sample-files")
_LIST_FORMATS = tuple(dict.fromkeys(layout.format for layout in LAYOUTS))
# bob's CSV and FRTE's logs are CSV files, which that reader knows by their headers.
_TABLE_READERS: dict[str, Read] = {
    "csv": read_csv,
    "bob-csv": read_csv,
    "frte": read_csv,
    "jsonl": read_json_lines,
    "workbook": read_workbook,
}
FORMATS = ("parquet", *_TABLE_READERS, *_LIST_FORMATS, *ARRAY_FORMATS)
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Source:
    """A table's location and format, from which it can be read.

    It holds no list of files, so that it is cheap to send to tasks.
    """

    location: Location
    format: str
    fields: dict[str, pa.Field] = field(default_factory=dict)  # the types that Parquet's columns are given
    spark_reads_it: bool = False  # as it is, so that it needs no copy

    def read(self, splits: Sequence[Split], request: Request) -> Iterator[pa.Table]:
        """Yield the rows of the given files or parts of files as Arrow tables, by this format's reader."""
        if self.format == "npy":
            return read_matrix(splits[0].file, request)
        if self.format == "sample-files":
            return read_sample_files(self.location, [split.file for split in splits], request)
        read: Read
        if self.format == "parquet":
            read = partial(read_converted, fields=self.fields)
        elif self.format in _LIST_FORMATS:
            read = partial(read_list, format=self.format)
        else:
            read = _TABLE_READERS[self.format]
        return read_parts(self.location, splits, read, request)

    def read_all(self, files: list[Location], request: Request) -> Iterator[pa.Table]:
        """Yield every row of the `files`, as Arrow tables.

        At the end, raise `FileError` if there was no row, or if a comma or point in the numbers could mark
        either decimals or thousands.
        """
        count = 0
        with reading(self.location):
            for rows in self.read(list(map(Split, files)), request):
                count += len(rows)
                yield rows
            request.numbers.finish()
        if not count:
            raise FileError(f"{self.location} is empty: it has no rows.") from EmptyTableError()


def detect(source: Location, request: Request, format: str | None) -> tuple[Source, list[Location]]:
    """Return a `Source` with the table's format, which is detected unless given, and the table's data files.

    Raise `InputError` for faults that show before any row is read, such as an unknown format, arrays given as
    scores, or Parquet files that are damaged or differ in their columns.
    """
    if format not in (None, *FORMATS):
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    all_files = list_files(source)
    format, files = _format_and_files(source, all_files, request, format)
    if format in ARRAY_FORMATS and request.kind in ("pairs", "scores"):
        fault = f"{source} holds arrays, which are read as embeddings, not as {request.kind}."
        if request.kind == "scores":
            fault += f" Is it a score matrix? {MATRIX_ADVICE}"
        raise InputError(fault)
    if format not in ARRAY_FORMATS and request.metadata:
        raise InputError(f"{source} has format {format}. `metadata` goes only with .npy and .h5 files.")
    if format != "parquet":
        return Source(source, format), files
    schemas = check_parquet(source, files, request)
    with reading(source):
        spark_reads_it = spark_reads_all(source, all_files) and spark_reads_columns(schemas, request)
        fields = common_fields(schemas, request)
    return Source(source, format, fields=fields, spark_reads_it=spark_reads_it), files


def _format_and_files(
    source: Location, all_files: list[Location], request: Request, format: str | None
) -> tuple[str, list[Location]]:
    """Return the name of a table's format, detected unless it is given, and the files that hold its data.

    Raise `InputError` if there are no such files.
    """
    files = visible(source, all_files)
    is_folder = all_files != [source]
    parquet = [file for file in files if file.name.lower().endswith(_PARQUET_SUFFIXES)]
    arrays = array_files(source, all_files) if is_folder else []
    if arrays and (format in ("npy", "sample-files") or (format is None and len(arrays) > len(parquet))):
        return "sample-files", arrays
    if format == "sample-files" or (format == "npy" and is_folder):
        raise InputError(f"{source} is not a folder with .npy or .h5 files in it.")
    if not files:
        raise InputError(f"{source} is empty: the folder has no data files.")
    if format:
        return format, files
    if parquet:
        return "parquet", files
    for file in files:  # Spark leaves empty parts
        with reading(file):
            if detected := _by_content(file, request):
                return detected, files
    raise InputError(f"{source} is empty.")


def _by_content(file: Location, request: Request) -> str | None:
    """Name a file's format, such as `parquet` or `kaldi`, from its name and first bytes or lines.

    Return None if it is empty, and `csv` for text that fits nothing else. Raise `InputError` if it fits
    several formats, or cannot be the requested table, as with a lone .h5 file.
    """
    start = signature(file)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"\x93NUMPY") or file.name.lower().endswith(".npy"):
        return "npy"
    if start.startswith(b"\x89HDF"):
        raise InputError("An .h5 file is read as one sample's embedding. Give the folder of all such files.")
    if is_workbook(file):
        return "workbook"
    if not (lines := head(file)):
        return None
    if is_json(lines):
        return "jsonl"
    data = [line for line in lines if not line.startswith("#")]  # a list's comment may name its fields
    if header := find_header(data, request):
        is_frte = frte.is_comparison_log(header.names, request) or frte.is_search_log(header.names, request)
        return "frte" if is_frte else "csv"
    if is_pair_list(file.name):
        return "ijb"
    if is_image_list(file):
        raise InputError("This is IJB's list of images. Give it as the `metadata` of their .npy features.")
    formats = list(dict.fromkeys(layout.format for layout in best_layouts(lines, request.kind)))
    if len(formats) > 1:
        raise InputError(f"Its first lines fit the formats {examples(formats)}. Name one as `format`.")
    if formats:
        return formats[0]
    if not find_header(lines, replace(request, kind=None)) and (others := best_layouts(lines, None)):
        raise InputError(
            f"This looks like a list of {others[0].kind} (format {others[0].format}), not of {request.kind}. "
            "If it is a CSV, give it a header."
        )
    return "csv"
