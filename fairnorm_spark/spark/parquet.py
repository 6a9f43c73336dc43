"""Parquet files, as Spark reads them and as tasks read them for themselves.

Spark hands a table to Python row by row. Tasks that read its row groups with pyarrow are several times
faster on a whole audit, as docs/performance.md records, so they do wherever the columns are plain.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql.types import StructType

from fairnorm_spark.errors import InputError
from fairnorm_spark.pairs.texts import as_categories
from fairnorm_spark.stats.arrays import Floats, in_batches
from fairnorm_spark.storage.files import Location

RowGroups = list[tuple[Location, int, int]]  # each is a file, the group's number in it, and its row count

_BATCH_BYTES = 1 << 25
_READ_OPTIONS = {"buffer_size": 1 << 20, "pre_buffer": False}
if int(pa.__version__.split(".")[0]) >= 15:
    _READ_OPTIONS["page_checksum_verification"] = True
# How Spark's versions, and `ParquetColumns.read`, name a file that they cannot read.
_UNREADABLE = re.compile(
    r"(?:while reading file|read footer for file:?|while reading) (?:\S*path=)?(\w+:/[^\s;]+?)\.?[\s;]"
)
# The error that a column's expression raises, in spark/columns.py, for a value that it will not convert.
_REFUSED = re.compile(r"fairnorm refuses .+?\. Save [^.]+\.", re.DOTALL)
# The last line of the traceback that Spark passes on, when Python code in a query refuses a value.
_RAISED_IN_QUERY = re.compile(r"^fairnorm_spark\.errors\.InputError: (.+)$", re.MULTILINE)


def read_parquet(spark: SparkSession, where: Location, schema: StructType | None = None) -> DataFrame:
    """Open a Parquet file or folder as a Spark DataFrame, escaping any glob characters in its path."""
    reader = spark.read.schema(schema) if schema else spark.read
    return reader.parquet(re.sub(r"([\\*?\[\]{}])", r"\\\1", where.spark_path))


def frame_writer(frame: DataFrame, folder: Location) -> DataFrameWriter:
    """Return `frame.write`, with open file permissions if `folder` is scratch that several users share.

    The driver and the executors may run as different users. Every write by Spark starts here.
    """
    if not folder.is_shared_scratch:
        return frame.write
    # Hadoop sets modes by a umask of its own, which would keep the driver and the executors out of each
    # other's folders. A cached file system would ignore the option.
    return frame.write.option("fs.permissions.umask-mode", "000").option("fs.file.impl.disable.cache", "true")


def write_table(table: pa.Table, folder: Location) -> Location:
    """Write an Arrow table to `table.parquet` in `folder`, and return that file.

    This is how the driver hands data to Spark, since a Spark Connect message has a limit on its size.
    """
    file = folder / "table.parquet"
    rows_per_group = max(_BATCH_BYTES * len(table) // (table.nbytes + 1), 1)
    with file.create() as stream:
        pq.write_table(table, stream, row_group_size=rows_per_group)
    return file


def in_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather batches into tables of a few tens of megabytes."""
    gathered = in_batches(filter(len, batches), _BATCH_BYTES, lambda rows: max(rows.nbytes, 32 * len(rows)))
    return map(pa.Table.from_batches, gathered)


@dataclass(frozen=True)
class ParquetColumns:
    """Chosen columns of a Parquet table, with its row groups, for tasks to read directly with pyarrow.

    `names` maps fairnorm's name for each column to its name in the files.
    """

    names: Mapping[str, str]  # fairnorm's name -> the files'
    row_groups: RowGroups

    @property
    def rows(self) -> int:
        return sum(rows for _, _, rows in self.row_groups)

    def select(self, names: Iterable[str]) -> ParquetColumns:
        return replace(self, names={name: self.names[name] for name in names})

    def seconds(self) -> Floats:
        """Estimate how long each row group takes to read and process."""
        per_row = 1e-5 if "embedding" in self.names else 1e-7 * len(self.names)
        return np.array([rows * per_row for _, _, rows in self.row_groups])

    def read(self, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the row groups at these places in `row_groups`, under fairnorm's names."""
        metadata = lru_cache(maxsize=1)(_metadata)
        for file, number, _ in (self.row_groups[place] for place in numbers):
            try:
                yield from self._read(file, metadata(file), number)
            except (pa.ArrowException, OSError) as error:
                # Spark retries this, and words its own failures the same way.
                raise OSError(
                    f"Error while reading file {quote(file.spark_path, safe=':/')}. {error}"
                ) from error

    def _read(self, file: Location, metadata: pq.FileMetaData, number: int) -> Iterator[pa.RecordBatch]:
        group = metadata.row_group(number)
        wanted = list(set(self.names.values()))
        chunks = (group.column(place) for place in range(group.num_columns))
        text_encodings = {
            chunk.path_in_schema: chunk.encodings for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"
        }
        # Text is fastest as a dictionary, but pyarrow cannot read the delta encodings as one.
        as_dictionary = [
            name for name in wanted if name in text_encodings and "DELTA" not in str(text_encodings[name])
        ]
        batch_rows = min(group.num_rows * _BATCH_BYTES // (4 * group.total_byte_size + 1) + 1, 1 << 20)
        with file.open() as stream:
            parquet = pq.ParquetFile(
                stream, metadata=metadata, read_dictionary=as_dictionary, **_READ_OPTIONS
            )
            batches = parquet.iter_batches(
                batch_size=batch_rows, row_groups=[number], columns=wanted, use_threads=False
            )
            for batch in batches:
                columns = [
                    as_categories(batch[name]) if name in text_encodings else batch[name]
                    for name in self.names.values()
                ]
                yield pa.record_batch(columns, names=list(self.names))


def _metadata(file: Location) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)


@contextmanager
def naming_bad_input(scratch: Location | None) -> Iterator[None]:
    """Raise a short `InputError` in place of a Spark error that a damaged file or a bad value caused.

    A damaged file in `scratch` is not the user's input, so its error passes unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if refused := _REFUSED.search(str(error)):
            raise InputError(refused[0].removeprefix("fairnorm refuses ")) from None
        if raised := _RAISED_IN_QUERY.search(str(error)):
            raise InputError(raised[1]) from None
        file = _UNREADABLE.search(str(error))
        if not file or (scratch and scratch.path in unquote(file[1])):
            raise
        raise InputError(
            f"{unquote(file[1])} cannot be read: it is damaged. Copy or write it again."
        ) from None
