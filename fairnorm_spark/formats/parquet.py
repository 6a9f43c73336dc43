"""Checking, reading and writing Parquet files."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from fairnorm_spark.errors import EmptyTableError, InputError
from fairnorm_spark.formats.column_types import (
    canonical_text,
    decoded_vectors,
    is_encoded_vector,
    is_spark_readable,
    readable,
    stored_type,
    with_plain_lists,
)
from fairnorm_spark.formats.folders import different_columns
from fairnorm_spark.formats.request import FileError, Request, reading
from fairnorm_spark.formats.text import Split
from fairnorm_spark.stats.arrays import in_batches
from fairnorm_spark.storage.files import Location

ROW_GROUP_BYTES = 32 << 20
_BATCH_BYTES = 8 << 20
_FOOTER_THREADS = 16
# Marks a column that was widened, so that a fixed threshold can still be rounded as its scores were.
_WAS_FLOAT16 = {b"float16": b""}


@dataclass(frozen=True)
class Footer:
    """A Parquet file's schema and the sizes of its row groups, as its footer gives them."""

    file: Location
    arrow_schema: pa.Schema
    sizes: list[int]  # the number of rows in each row group

    @property
    def schema(self) -> pa.Schema:
        """Return the file's schema, with fixed-size and large lists as the plain lists that Spark sees."""
        return with_plain_lists(self.arrow_schema)


@cache
def _register_pandas_types() -> None:
    """Make pandas register its Arrow types. Until then, intervals read as structs and periods as integers."""
    import pandas as pd

    pa.array(pd.arrays.IntervalArray.from_breaks([0, 1]))


def _footer(file: Location) -> Footer:
    with reading(file), file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            return Footer(
                file=file, arrow_schema=parquet.schema_arrow, sizes=[group.num_rows for group in groups]
            )
        except (pa.ArrowException, OSError) as error:
            fault = (
                f"{file} is not a whole Parquet file: it is cut short, damaged or of another format. "
                "Copy or write it again."
            )
            if pa.__version__.startswith("14."):
                fault += " Or it is sound but has a float16 column, which needs pyarrow 15 or later, not 14."
            raise FileError(fault) from error


def footers(files: Sequence[Location]) -> list[Footer]:
    """Return each Parquet file's schema and row group sizes, in order, reading several files at a time.

    Raise `FileError` for a file that is damaged or is not Parquet.
    """
    _register_pandas_types()
    with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
        return list(pool.map(_footer, files))


def check_parquet(source: Location, files: list[Location], request: Request | None = None) -> list[pa.Schema]:
    """Check the footers of a table's Parquet files, and return their distinct schemas.

    Raise `InputError` if a file is damaged, if the files differ in their column names, or if none has a row.
    With `request.used_only`, only the columns that an audit reads must agree.
    """
    all_footers = footers(files)
    by_layout = {
        tuple((str(field), _is_float16(field)) for field in footer.arrow_schema): footer
        for footer in all_footers
    }
    distinct = list(by_layout.values())
    with reading(source):
        if request and request.used_only:
            names = [request.used(footer.schema.names) for footer in distinct]
        else:
            names = [set(footer.schema.names) for footer in distinct]
    for footer, part_names in zip(distinct, names, strict=True):
        if part_names != names[0]:
            raise different_columns(
                first=distinct[0].file, first_names=names[0], other=footer.file, other_names=part_names
            )
    if not any(sum(footer.sizes) for footer in all_footers):
        raise EmptyTableError(f"{source} is empty: it has no rows.")
    return [footer.arrow_schema for footer in distinct]


def spark_reads_columns(schemas: list[pa.Schema], request: Request) -> bool:
    """Tell whether Spark can read the columns that an audit uses straight from files with these schemas.

    Each column needs the same type in every file, one that Spark supports, and a name that is unique when
    case is ignored. Embeddings that are stored as text or as Spark ML vectors must be converted first.
    """
    layouts = []
    for schema in map(with_plain_lists, schemas):
        used = request.used(schema.names)
        fields = [field for field in schema if field.name in used]
        layouts.append({field.name: (stored_type(field.type), _is_float16(field)) for field in fields})
        lowered = set(map(str.lower, used))
        has_twin = sum(name.lower() in lowered for name in schema.names) > len(lowered)
        if has_twin or not all(is_spark_readable(field.type) for field in fields):
            return False
        embedding = _embedding_column(schema.names, request)
        if any(field.name == embedding and is_encoded_vector(field.type) for field in fields):
            return False
    return all(layout == layouts[0] for layout in layouts)


def _is_float16(field: pa.Field) -> bool:
    """Tell whether a column is float16, or was so before fairnorm widened it."""
    return bool(pa.types.is_float16(field.type) or field.metadata == _WAS_FLOAT16)


def _embedding_column(names: Sequence[str], request: Request) -> str | None:
    return request.find("embedding", names) if "embedding" in request.standard_columns else None


def common_fields(schemas: list[pa.Schema], request: Request) -> dict[str, pa.Field]:
    """Map column names to the Arrow field that each is converted to, so that Spark reads all the files alike.

    It covers the columns that an audit uses, and any other kept column whose type differs among the
    `schemas`.
    """
    names = request.distinct(schemas[0].names)
    used = request.used(names)
    embedding = _embedding_column(names, request)
    numeric = {request.find("score", names), request.find("embedding", names), *request.dimensions(names)}
    fields_by_name = [dict(zip(request.distinct(schema.names), schema, strict=True)) for schema in schemas]
    chosen = {}
    for name in request.kept(names):
        versions = [fields.get(name, pa.field(name, pa.null())) for fields in fields_by_name]
        if name not in used and all(field.type == versions[0].type for field in versions):
            continue
        versions = [field for field in versions if not pa.types.is_null(field.type)]
        kinds = {_converted_type(field.type, is_embedding=name == embedding) for field in versions}
        kind = _common_type(name, kinds, is_numeric=name in numeric)
        was_float16 = bool(versions) and all(map(_is_float16, versions))
        chosen[name] = pa.field(name, kind, metadata=_WAS_FLOAT16 if was_float16 else None)
    return chosen


def _converted_type(kind: pa.DataType, is_embedding: bool) -> pa.DataType:
    """Return the type that a column of type `kind` has after conversion for Spark, as float32 for float16.

    An embedding that is stored as text or as a Spark ML vector becomes a list of float64.
    """
    if is_embedding and is_encoded_vector(kind):
        return pa.list_(pa.float64())
    return stored_type(readable(pa.nulls(0, kind)).type)


def _common_type(name: str, kinds: set[pa.DataType], is_numeric: bool) -> pa.DataType:
    """Choose one type for the column `name`, which has the types `kinds` in different files.

    If they differ, a score or embedding (`is_numeric`) becomes float64 or a list of it, and any other column
    text. Raise `InputError` if that cannot be done, as for nested types.
    """
    if len(kinds) == 1:
        return next(iter(kinds))
    if is_numeric and all(map(_is_number, kinds)):
        return pa.float64()
    if is_numeric and all(pa.types.is_list(kind) and _is_number(kind.value_type) for kind in kinds):
        return pa.list_(pa.float64())
    if is_numeric or any(map(pa.types.is_nested, kinds)):
        shown = " and as ".join(sorted(map(str, kinds)))
        raise InputError(f"Its parts hold {name!r} as {shown}. Write them with one type.")
    return pa.string()


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _converted(name: str, values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert the column `name` to the type `kind`, or raise `InputError` if that would lose data."""
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    try:
        if pa.types.is_list(kind) and is_encoded_vector(values.type):
            return decoded_vectors(values)
        values = readable(values)
        if kind == pa.string() and stored_type(values.type) != pa.string():
            return canonical_text(values)
        return values.cast(kind)
    except InputError as error:
        raise InputError(f"In the column {name!r}, {str(error)[:1].lower()}{str(error)[1:]}") from error
    except pa.ArrowException as error:
        raise InputError(
            f"The column {name!r} holds {values.type} here, which cannot become the {kind} of the "
            "other parts without loss. Write them with one type."
        ) from error


def read_converted(split: Split, request: Request, fields: Mapping[str, pa.Field]) -> Iterator[pa.Table]:
    """Yield the rows of a Parquet file, or part of one, with the columns in `fields` cast to those types."""
    for rows in read_parquet(split.file, split, request):
        columns = dict(zip(request.distinct(rows.column_names), rows.to_batches()[0].columns, strict=True))
        for name, values in columns.items():
            if name in fields:
                columns[name] = _converted(name, values, fields[name].type)
        schema = pa.schema(fields.get(name, (name, values.type)) for name, values in columns.items())
        yield pa.table(columns, schema=schema)


def read_parquet(
    file: Location, split: Split | None = None, request: Request | None = None
) -> Iterator[pa.Table]:
    """Yield a Parquet file's rows as tables of a few megabytes each.

    With `split`, read only that share of its row groups. With `request.used_only`, read only the columns that
    an audit needs.
    """
    _register_pandas_types()
    split = split or Split(file)
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        names = request.kept(parquet.schema_arrow.names) if request and request.used_only else None
        first = parquet.num_row_groups * split.index // split.count
        end = parquet.num_row_groups * (split.index + 1) // split.count
        for index in range(first, end):
            group = parquet.metadata.row_group(index)
            # Dictionaries make rows look smaller than they are, hence the cap.
            size = min(1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1 << 16)
            for batch in filter(len, parquet.iter_batches(size, row_groups=[index], columns=names)):
                yield pa.Table.from_batches([batch]).replace_schema_metadata()


def write_parquet(pieces: Iterator[pa.Table], out: Location) -> int:
    """Write the tables to `out` as one Parquet file, whole or not at all, and return the number of rows.

    If there are no rows, no file is written.
    """
    pieces = filter(len, pieces)
    if (first := next(pieces, None)) is None:
        return 0
    count = 0
    text_columns = [field.name for field in first.schema if pa.types.is_string(field.type)]
    options = {"use_dictionary": text_columns, "dictionary_pagesize_limit": 2 * ROW_GROUP_BYTES}
    out.parent.make_folder()
    with out.create() as stream, pq.ParquetWriter(stream, first.schema, **options) as writer:
        for group in map(pa.concat_tables, in_batches(chain([first], pieces), ROW_GROUP_BYTES)):
            writer.write_table(group, row_group_size=len(group))
            count += len(group)
    return count
