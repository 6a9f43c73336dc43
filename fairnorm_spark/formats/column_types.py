"""Which Arrow types Spark reads from Parquet, and how the others become such types."""

from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.numbers import check_length, first_true, vectors_from_text
from fairnorm_spark.labels import SPACES, WHOLE_NUMBER

_READABLE = (
    pa.bool_(),
    pa.int8(),
    pa.int16(),
    pa.int32(),
    pa.int64(),
    pa.float32(),
    pa.float64(),
    pa.string(),
    pa.large_string(),
    pa.binary(),
    pa.large_binary(),
    pa.date32(),
)
# What Spark finds in Parquet for these types. They go by name, since old versions of pyarrow lack some.
_STORED_AS = {
    "uint8": pa.int16(),
    "uint16": pa.int32(),
    "uint32": pa.int64(),
    "large_string": pa.string(),
    "string_view": pa.string(),
    "large_binary": pa.binary(),
    "binary_view": pa.binary(),
    "date64[ms]": pa.date32(),
}
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0  # the `type` of a Spark ML vector
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_spark_readable(kind: pa.DataType) -> bool:
    """Tell whether every supported Spark has this type, and reads it from Parquet without loss."""
    if pa.types.is_list(kind) or pa.types.is_dictionary(kind):
        return is_spark_readable(kind.value_type)
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return all(is_spark_readable(kind.field(index).type) for index in range(kind.num_fields))
    if pa.types.is_timestamp(kind):
        return bool(kind.unit != "ns")
    return pa.types.is_decimal128(kind) or kind in _READABLE


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Return the type that Spark sees once a column is in Parquet: a dictionary of text is just text."""
    if pa.types.is_dictionary(kind):
        return stored_type(kind.value_type)
    if isinstance(kind, _LISTS):
        return pa.list_(stored_type(kind.value_type))
    return _STORED_AS.get(str(kind), kind)


def with_plain_lists(schema: pa.Schema) -> pa.Schema:
    """Return the schema with its fixed-size and large lists as plain lists, which is how Spark sees them."""
    fields = [
        field.with_type(pa.list_(field.type.value_type)) if isinstance(field.type, _LISTS) else field
        for field in schema
    ]
    return pa.schema(fields, metadata=schema.metadata)


def spark_readable(table: pa.Table) -> pa.Table:
    """Convert each column that Spark cannot read from Parquet: numbers to a wider type, the rest to text."""
    for index, column in enumerate(table.columns):
        if not is_spark_readable(column.type):
            chunks = column.chunks or [pa.nulls(0, column.type)]
            table = table.set_column(index, table.field(index).name, pa.chunked_array(map(readable, chunks)))
    return table


def readable(values: pa.Array) -> pa.Array:
    """Convert an array to a type that Spark reads from Parquet, or return it as it is if it has one.

    For example, float16 becomes float32, uint64 a decimal, and a time of day text. The new type depends only
    on the old type, never on the values.
    """
    kind = values.type
    if is_spark_readable(kind):
        return values
    if pa.types.is_dictionary(kind):
        return readable(values.dictionary).take(values.indices)
    if isinstance(kind, _LISTS):
        offsets = pa.array(np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0))), pa.int32())
        return pa.ListArray.from_arrays(offsets, readable(values.flatten()), mask=values.is_null())
    if pa.types.is_float16(kind):  # pyarrow casts it only from version 16
        halves = values.view(pa.uint16()).fill_null(0).to_numpy().view(np.float16)
        return pa.array(halves.astype(np.float32), mask=values.is_null().to_numpy(zero_copy_only=False))
    if pa.types.is_uint64(kind):
        return values.cast(pa.decimal128(20))
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_decimal(kind):
        return _without_zeros(values)
    if pa.types.is_duration(kind) or getattr(kind, "extension_name", "").startswith("pandas."):
        # Nulls are left out, or pandas would write the interval (0, 18] as (0.0, 18.0].
        text = pa.array(map(str, values.drop_null().to_pandas() if len(values) else []), pa.string())
        return pc.replace_with_mask(pa.nulls(len(values), pa.string()), values.is_valid(), text)
    if isinstance(kind, pa.BaseExtensionType):
        return readable(values.storage)
    if stored_type(kind) != kind:
        return values.cast(stored_type(kind))
    if kind == pa.binary(16):
        return pa.array([value and str(UUID(bytes=value)) for value in values.to_pylist()], pa.string())
    if pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def _without_zeros(values: pa.Array) -> pa.Array:
    """Convert decimals or times to text without trailing zeros in the fraction: `1.500` becomes `1.5`."""
    return pc.replace_substring_regex(values.cast(pa.string()), r"(?:(\.\d*[1-9])|\.)0*(\D|$)", r"\1\2")


def canonical_text(values: pa.Array) -> pa.Array:
    """Convert ids or labels of any type to trimmed text, with `17.0` as `17`, as `labels.canonical` does.

    A float NaN becomes null. Raise `InputError` for a float that is too large to be an exact whole number.
    """
    values = readable(values)
    values = values.cast(stored_type(values.type))
    if pa.types.is_floating(values.type):
        exact_below = 2.0 ** (24 if pa.types.is_float32(values.type) else 53)
        if (index := first_true(pc.greater_equal(pc.abs(values), exact_below))) is not None:
            raise InputError(f"{values[index]} is too large to be exact as a float. Save it as text.")
        codes = pc.dictionary_encode(values)
        floats = codes.dictionary.to_numpy()
        texts = [None if np.isnan(value) else np.format_float_positional(value, trim="0") for value in floats]
        values = pa.array(texts, pa.string()).take(codes.indices)
    elif pa.types.is_decimal(values.type) or pa.types.is_timestamp(values.type):
        values = _without_zeros(values)
    return pc.replace_substring_regex(pc.utf8_trim(values.cast(pa.string()), SPACES), WHOLE_NUMBER, r"\1\2")


def is_spark_vector(kind: pa.DataType) -> bool:
    """Tell whether this is the struct in which Parquet holds a Spark ML vector."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR_FIELDS


def is_encoded_vector(kind: pa.DataType) -> bool:
    """Tell whether embeddings of this type must be decoded into lists: text, or Spark ML vectors."""
    return is_spark_vector(kind) or stored_type(kind) == pa.string()


def decoded_vectors(values: pa.Array) -> pa.Array:
    """Turn embeddings that are text or Spark ML vectors into lists of float64."""
    if not is_spark_vector(values.type):
        return vectors_from_text(values)
    vectors = [None if vector is None else _dense(vector) for vector in values.to_pylist()]
    return pa.array(vectors, pa.list_(pa.float64()))


def _dense(vector: dict[str, Any]) -> NDArray[np.float64]:
    """Return the values of a sparse or dense Spark ML vector as a dense array."""
    values = np.array(vector["values"] or [], np.float64)
    if vector["type"] != _SPARSE:
        check_length(len(values))
        return values
    size = vector["size"] or 0
    indices = np.array(vector["indices"] or [], np.int64)
    check_length(size)
    if size < 0 or len(indices) != len(values) or ((indices < 0) | (indices >= size)).any():
        raise InputError("a sparse vector's indices do not fit its size or its values. Write it again.")
    dense = np.zeros(size)
    dense[indices] = values
    return dense
