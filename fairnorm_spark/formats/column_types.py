"""Which Arrow types Spark reads from Parquet, and how the others become such types."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_READABLE = (
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.date32()),
)
# What Spark finds in Parquet for these types. They go by name, since old versions of pyarrow lack some.
_STORED_AS = {
    **{f"uint{bits}": pa.type_for_alias(f"int{2 * bits}") for bits in (8, 16, 32)},
    **dict.fromkeys(("large_string", "string_view"), pa.string()),
    **dict.fromkeys(("large_binary", "binary_view"), pa.binary()),
    "date64[ms]": pa.date32(),
}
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
    """Return the type that Spark finds in a Parquet column, without Arrow's choice of layout."""
    if pa.types.is_dictionary(kind):
        return stored_type(kind.value_type)
    if isinstance(kind, _LISTS):
        return pa.list_(stored_type(kind.value_type))
    return _STORED_AS.get(str(kind), kind)


def spark_readable(table: pa.Table) -> pa.Table:
    """Convert each column that Spark cannot read from Parquet: numbers to a wider type, the rest to text."""
    for index, column in enumerate(table.columns):
        if not is_spark_readable(column.type):
            chunks = column.chunks or [pa.nulls(0, column.type)]
            table = table.set_column(index, table.field(index).name, pa.chunked_array(map(_readable, chunks)))
    return table


def _readable(values: pa.Array) -> pa.Array:
    kind = values.type
    if is_spark_readable(kind):
        return values
    if pa.types.is_dictionary(kind):
        return _readable(values.dictionary).take(values.indices)
    if isinstance(kind, _LISTS):
        offsets = pa.array(np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0))), pa.int32())
        return pa.ListArray.from_arrays(offsets, _readable(values.flatten()), mask=values.is_null())
    if pa.types.is_float16(kind):  # pyarrow casts it only from version 16
        halves = values.view(pa.uint16()).fill_null(0).to_numpy().view(np.float16)
        return pa.array(halves.astype(np.float32), mask=values.is_null().to_numpy(zero_copy_only=False))
    if pa.types.is_uint64(kind):
        return values.cast(pa.decimal128(20))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):  # without the zeros that the unit adds
        return pc.replace_substring_regex(values.cast(pa.string()), r"(?:(\.\d*[1-9])|\.)0*(\D|$)", r"\1\2")
    if pa.types.is_duration(kind) or getattr(kind, "extension_name", "").startswith("pandas."):
        # Nulls are left out, or pandas would write the interval (0, 18] as (0.0, 18.0].
        text = pa.array(map(str, values.drop_null().to_pandas() if len(values) else []), pa.string())
        return pc.replace_with_mask(pa.nulls(len(values), pa.string()), values.is_valid(), text)
    if isinstance(kind, pa.BaseExtensionType):
        return _readable(values.storage)
    if stored_type(kind) != kind:
        return values.cast(stored_type(kind))
    if kind == pa.binary(16):
        return pa.array([value and str(UUID(bytes=value)) for value in values.to_pylist()], pa.string())
    if pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
