"""Checking, reading and writing Parquet files."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.folders import different_columns
from fairnorm_spark.formats.request import FileError
from fairnorm_spark.stats.arrays import in_batches
from fairnorm_spark.storage.files import Location

ROW_GROUP_BYTES = 32 << 20
_BATCH_BYTES = 8 << 20
_FOOTER_THREADS = 16


@dataclass(frozen=True)
class Footer:
    file: Location
    schema: pa.Schema
    sizes: list[int]  # of its row groups


def _footer(file: Location) -> Footer:
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            return Footer(file, parquet.schema_arrow, [group.num_rows for group in groups])
    except (pa.ArrowException, OSError) as error:
        raise FileError(
            f"{file} is not a whole Parquet file: it is cut short, damaged or of another format. "
            f"Copy or write it again. ({error})"
        ) from error


def footers(files: Sequence[Location]) -> list[Footer]:
    with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
        return list(pool.map(_footer, files))


def check_parquet(source: Location, files: list[Location]) -> None:
    """Refuse what Spark would meet with a stack trace, or with a column of nulls."""
    found = footers(files)
    for footer in found:
        if set(footer.schema.names) != set(found[0].schema.names):
            raise different_columns(files[0], found[0].schema.names, footer.file, footer.schema.names)
    if not any(sum(footer.sizes) for footer in found):
        raise InputError(f"{source} is empty: it has no rows.")


def read_parquet(file: Location) -> Iterator[pa.Table]:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            # Dictionaries make rows look smaller than they are, hence the cap.
            size = min(1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1 << 16)
            for batch in parquet.iter_batches(size, row_groups=[index]):
                yield pa.Table.from_batches([batch]).replace_schema_metadata()


def write_parquet(source: Location, pieces: Iterator[pa.Table], out: Location) -> int:
    """Write the rows read from `source` as one file, whole or not at all, and count them."""
    pieces = filter(len, pieces)
    first = next(pieces, None)
    if first is None:
        raise InputError(f"{source} is empty: it has no rows.")
    schema = pa.schema([field.with_nullable(True) for field in first.schema])

    def conformed(piece: pa.Table) -> pa.Table:
        for ours, theirs in zip(schema, piece.schema, strict=True):
            if ours.type != theirs.type:
                raise InputError(
                    f"The parts of {source} hold {ours.name!r} both as {ours.type} and as {theirs.type}. "
                    "Write them with one type."
                )
        return pa.Table.from_arrays(piece.columns, schema=schema)

    count = 0
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    out.parent.make_folder()
    with out.create() as stream, pq.ParquetWriter(stream, schema, use_dictionary=text) as writer:
        for group in map(
            pa.concat_tables, in_batches(map(conformed, chain([first], pieces)), ROW_GROUP_BYTES)
        ):
            writer.write_table(group, row_group_size=len(group))
            count += len(group)
    return count
