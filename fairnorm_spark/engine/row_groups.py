"""Columns of ids that tasks read straight from Parquet files. Spark would hand them over row by row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.formats.parquet import footers
from fairnorm_spark.storage.files import Location

_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class RowGroups:
    columns: Mapping[str, str]  # fairnorm's name -> the files'
    places: list[tuple[Location, int]]
    sizes: list[int]

    @classmethod
    def of(cls, files: Sequence[Location], columns: Mapping[str, str]) -> RowGroups | None:
        """None unless all the files hold these columns in one type, whose text is the same in Spark."""
        found = footers(files)
        for name in columns.values():
            kinds = {footer.schema.field(name).type for footer in found}
            if len(kinds) > 1 or not _is_plain(kinds.pop()):
                return None
        places = [(footer.file, index) for footer in found for index in range(len(footer.sizes))]
        return cls(columns, places, [size for footer in found for size in footer.sizes])

    def read(self, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        for file, index in (self.places[number] for number in numbers):
            try:
                yield from self._read(file, index)
            except (pa.ArrowException, OSError) as error:
                # In Spark's own words for it, which the driver looks for.
                raise OSError(
                    f"Encountered error while reading file {quote(file.spark_path, safe=':/')}. {error}"
                ) from error

    def _read(self, file: Location, index: int) -> Iterator[pa.RecordBatch]:
        wanted = list(set(self.columns.values()))
        with file.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=1 << 20, page_checksum_verification=True)
            for batch in parquet.iter_batches(_BATCH_ROWS, [index], wanted, use_threads=False):
                texts = [batch[name].cast(pa.string()) for name in self.columns.values()]
                yield pa.record_batch(texts, list(self.columns))


def _is_plain(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.DictionaryType):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string()) or bool(pa.types.is_integer(kind))
