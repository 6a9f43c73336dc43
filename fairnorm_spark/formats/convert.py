"""From any format to Parquet: for one run, or for keeps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from fairnorm_spark.errors import InputError, Warn
from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.detect import detect
from fairnorm_spark.formats.folders import read_parts, spark_reads_all
from fairnorm_spark.formats.headers import OWN_COLUMNS, Kind
from fairnorm_spark.formats.lists import read_list
from fairnorm_spark.formats.matrix import read_matrix
from fairnorm_spark.formats.numbers import Numbers
from fairnorm_spark.formats.parquet import check_parquet, read_parquet, write_parquet
from fairnorm_spark.formats.request import Request, reading
from fairnorm_spark.formats.sample_files import read_sample_files
from fairnorm_spark.formats.standard import standardized
from fairnorm_spark.formats.target import new_file
from fairnorm_spark.storage.files import Location

_ARRAY_FORMATS = ("npy", "sample-files")


def as_parquet(
    source: Location,
    kind: Kind,
    staging: Location,
    *,
    table: str,
    columns: Mapping[str, str],
    attributes: Sequence[str] = (),
    format: str | None = None,
    metadata: Location | None = None,
    warn: Warn,
) -> Location:
    """`source` if it is sound Parquet, else the folder `staging` with its rows as Parquet.

    A CSV or a metadata table keeps its own column names. The field's formats get fairnorm's.
    """
    request = Request(kind, columns, lambda text: warn(f"{table}: {text}"), attributes, metadata)
    try:
        format, files = _inspect(source, request, format)
        if format == "parquet" and spark_reads_all(source, files):
            return source
        write_parquet(source, _read(source, files, format, request), staging / "part-0.parquet")
    except InputError as error:
        raise InputError(f"{table}: {error}") from error
    return staging


def import_table(
    source: str,
    out: str,
    *,
    kind: Kind | None,
    format: str | None,
    metadata: str | None,
    columns: Mapping[str, str],
    overwrite: bool,
    warn: Warn,
) -> int:
    """Write `source` as one Parquet file with fairnorm's column names, and count its rows."""
    if kind not in (None, *OWN_COLUMNS):
        raise InputError(f"There is no kind of table {kind!r}. Choose from: {', '.join(OWN_COLUMNS)}.")
    origin, labels = Location.of(source), Location.of(metadata) if metadata else None
    target = new_file(out, overwrite, inputs=[origin, labels] if labels else [origin])
    request = Request(kind, columns, warn, metadata=labels)
    format, files = _inspect(origin, request, format)
    if format in _ARRAY_FORMATS:
        request = replace(request, kind=kind or "embeddings")
    pieces = standardized(origin, _read(origin, files, format, request), request)
    try:
        return write_parquet(origin, pieces, target)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error}") from error


def _inspect(source: Location, request: Request, format: str | None) -> tuple[str, list[Location]]:
    format, files = detect(source, request, format)
    if format in _ARRAY_FORMATS and request.kind in ("pairs", "scores"):
        raise InputError(f"{source} holds arrays, which are read as embeddings, not as {request.kind}.")
    if format not in _ARRAY_FORMATS and request.metadata:
        raise InputError(f"{source} has format {format}. `metadata` goes only with .npy and .h5 files.")
    if format == "parquet":
        check_parquet(source, files)
    return format, files


def _read(source: Location, files: list[Location], format: str, request: Request) -> Iterator[pa.Table]:
    numbers = Numbers()
    with reading(source):
        if format == "npy":
            yield from read_matrix(files[0], request)
        elif format == "sample-files":
            yield from read_sample_files(source, files, request)
        elif format == "parquet":
            yield from read_parts(source, files, read_parquet)
        elif format in ("csv", "bob-csv"):
            yield from read_parts(source, files, partial(read_csv, request=request, numbers=numbers))
        else:
            read = partial(read_list, request=request, numbers=numbers, format=format)
            yield from read_parts(source, files, read)
        numbers.finish()
