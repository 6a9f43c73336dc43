"""Embeddings as one .npy matrix, whose rows are those of a metadata table."""

from collections.abc import Iterator
from posixpath import splitext

import pyarrow as pa

from fairnorm_spark.errors import InputError, counted
from fairnorm_spark.formats.arrays import NpyFile, vector_length
from fairnorm_spark.formats.metadata import read_metadata
from fairnorm_spark.formats.numbers import as_lists
from fairnorm_spark.formats.request import Request, reading
from fairnorm_spark.storage.files import Location

VALUES_AT_ONCE = 1 << 20


def read_matrix(file: Location, request: Request) -> Iterator[pa.Table]:
    with reading(file), file.open() as stream:
        matrix = NpyFile.of(stream)
        if len(matrix.shape) < 2 or 0 in matrix.shape:
            raise InputError(f"It has shape {matrix.shape}. Save a matrix with a row for each sample.")
        total, step = matrix.shape[0], VALUES_AT_ONCE // vector_length(matrix.shape[1:])
        metadata = request.metadata or file.parent / f"{splitext(file.name)[0]}.csv"
        if not metadata.exists():
            raise InputError(
                f"Its metadata, {metadata}, does not exist. Put a CSV there with sample_id, subject_id and "
                "the labels of each row of the matrix, or name one as `metadata`."
            )
        seen = 0
        for block in read_metadata(metadata, request):
            for first in range(0, len(block), step):
                rows = block.slice(first, step)
                if seen + len(rows) <= total:
                    yield rows.append_column("embedding", as_lists(matrix.rows(seen, len(rows))))
                seen += len(rows)
        if seen != total:
            raise InputError(
                f"It has {counted(total, 'row')}, but {metadata} has {seen:,}. "
                "They must list the same samples, in the same order."
            )
