"""The table of ids and labels that goes with embeddings kept in arrays."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.folders import read_parts, visible
from fairnorm_spark.formats.numbers import Numbers
from fairnorm_spark.formats.parquet import read_parquet
from fairnorm_spark.formats.request import FileError, Request
from fairnorm_spark.formats.text import signature
from fairnorm_spark.storage.files import Location


def read_metadata(source: Location, request: Request) -> Iterator[pa.Table]:
    files = visible(source, source.files())
    if not files:
        raise FileError(f"The metadata, {source}, does not exist or is an empty folder.")
    samples = replace(request, kind="samples")

    def read(file: Location) -> Iterator[pa.Table]:
        is_parquet = signature(file).startswith(b"PAR1")
        return read_parquet(file) if is_parquet else read_csv(file, samples, Numbers())

    for rows in read_parts(source, files, read):
        if name := request.find("embedding", rows.column_names):
            raise FileError(f"The metadata, {source}, has a column {name!r} of its own. Remove or rename it.")
        yield rows
