"""Telling which format a file or folder has, and choosing its reader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from fairnorm_spark.errors import EmptyTableError, InputError, examples
from fairnorm_spark.formats.arrays import read_matrix
from fairnorm_spark.formats.csv_table import find_header, read_csv
from fairnorm_spark.formats.folders import Read, list_files, read_parts, spark_reads_all, visible
from fairnorm_spark.formats.ijb import is_image_list, is_pair_list
from fairnorm_spark.formats.lists import LAYOUTS, best_layouts, read_list
from fairnorm_spark.formats.parquet import check_parquet, common_fields, read_converted, spark_reads_columns
from fairnorm_spark.formats.request import FileError, Request, reading
from fairnorm_spark.formats.sample_files import array_files, read_sample_files
from fairnorm_spark.formats.text import Split, head, signature
from fairnorm_spark.storage.files import Location

ARRAY_FORMATS = ("npy", "sample-files")
FORMATS = ("parquet", "csv", "bob-csv", *dict.fromkeys(layout.format for layout in LAYOUTS), *ARRAY_FORMATS)
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Source:
    """How to read a table. It holds no list of files, so that it is cheap to send to tasks."""

    location: Location
    format: str
    fields: dict[str, pa.Field] = field(default_factory=dict)  # to which Parquet's columns are converted
    spark_reads_it: bool = False

    def read(self, splits: Sequence[Split], request: Request) -> Iterator[pa.Table]:
        if self.format == "npy":
            return read_matrix(splits[0].file, request)
        if self.format == "sample-files":
            return read_sample_files(self.location, [split.file for split in splits], request)
        read: Read = partial(read_list, format=self.format)
        if self.format == "parquet":
            read = partial(read_converted, fields=self.fields)
        return read_parts(self.location, splits, read_csv if "csv" in self.format else read, request)

    def read_all(self, files: list[Location], request: Request) -> Iterator[pa.Table]:
        """Yield every row, then make the checks that need the whole table."""
        count = 0
        with reading(self.location):
            for rows in self.read(list(map(Split, files)), request):
                count += len(rows)
                yield rows
            request.numbers.finish()
        if not count:
            raise FileError(f"{self.location} is empty: it has no rows.") from EmptyTableError()


def detect(source: Location, request: Request, format: str | None) -> tuple[Source, list[Location]]:
    """Find a table's format and its files, and check what can be checked before any row is read."""
    if format not in (None, *FORMATS):
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    everything = list_files(source)
    format, files = _format_and_files(source, everything, request, format)
    if format in ARRAY_FORMATS and request.kind in ("pairs", "scores"):
        raise InputError(f"{source} holds arrays, which are read as embeddings, not as {request.kind}.")
    if format not in ARRAY_FORMATS and request.metadata:
        raise InputError(f"{source} has format {format}. `metadata` goes only with .npy and .h5 files.")
    if format != "parquet":
        return Source(source, format), files
    schemas = check_parquet(source, files, request)
    with reading(source):
        as_it_is = spark_reads_all(source, everything) and spark_reads_columns(schemas, request)
        return Source(source, format, common_fields(schemas, request), as_it_is), files


def _format_and_files(
    source: Location, everything: list[Location], request: Request, format: str | None
) -> tuple[str, list[Location]]:
    files, is_folder = visible(source, everything), everything != [source]
    parquet = [file for file in files if file.name.lower().endswith(_PARQUET_SUFFIXES)]
    arrays = array_files(source, everything) if is_folder else []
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
            if found := _by_content(file, request):
                return found, files
    raise InputError(f"{source} is empty.")


def _by_content(file: Location, request: Request) -> str | None:
    start = signature(file)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"\x93NUMPY") or file.name.lower().endswith(".npy"):
        return "npy"
    if start.startswith(b"\x89HDF"):
        raise InputError("An .h5 file is read as one sample's embedding. Give the folder of all such files.")
    if not (lines := head(file)):
        return None
    data = [line for line in lines if not line.startswith("#")]  # a list's comment may name its fields
    if find_header(data, request):
        return "csv"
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
