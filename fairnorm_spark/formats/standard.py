"""Imported rows in fairnorm's own form, so that an audit of them needs no `columns`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.csv_table import embedding_dimensions
from fairnorm_spark.formats.headers import Kind, check_length, header_key
from fairnorm_spark.formats.numbers import as_lists
from fairnorm_spark.formats.request import Request, reading
from fairnorm_spark.storage.files import Location

_REQUIRED: dict[Kind, tuple[str, ...]] = {
    "embeddings": ("sample_id", "subject_id", "embedding"),
    "pairs": ("gallery_id", "probe_id"),
    "scores": ("score",),
    "samples": ("sample_id",),
}
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def standardized(source: Location, pieces: Iterator[pa.Table], request: Request) -> Iterator[pa.Table]:
    with reading(source):
        for rows in pieces:
            columns = _renamed(rows, request)
            if dimensions := embedding_dimensions(list(columns), request):
                columns["embedding"] = _gathered({name: columns.pop(name) for name in dimensions})
            if "embedding" in columns:
                columns["embedding"] = _plain_lists(columns["embedding"])
            _check_required(list(columns), request.kind)
            yield pa.table(columns)


def _renamed(rows: pa.Table, request: Request) -> dict[str, pa.Array]:
    names = rows.column_names
    sources = {own: request.find(own, names) for own in (*request.own_columns, *request.columns)}
    if absent := [theirs for own, theirs in request.columns.items() if not sources[own]]:
        raise InputError(f"It has no column {examples(absent)}. Its columns are {examples(names, 20)}.")
    columns = {own: rows[theirs] for own, theirs in sources.items() if theirs}
    taken = set(map(header_key, columns))
    for name in names:
        if name not in sources.values():
            columns[f"original_{name}" if header_key(name) in taken else name] = rows[name]
    return columns


def _gathered(dimensions: dict[str, pa.Array]) -> pa.Array:
    for name, values in dimensions.items():
        if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
            raise InputError(f"The embedding's column {name!r} holds {values.type}, not numbers.")
    narrow = all(values.type == pa.float32() for values in dimensions.values())
    matrix = np.stack([values.to_numpy() for values in dimensions.values()], axis=1)
    return as_lists(matrix.astype(np.float32 if narrow else np.float64, copy=False))


def _plain_lists(embeddings: pa.Array) -> pa.Array:
    if pa.types.is_list(embeddings.type):
        check_length(pc.max(pc.list_value_length(embeddings)).as_py() or 0)
    if not pa.types.is_struct(embeddings.type) or [f.name for f in embeddings.type] != _SPARK_VECTOR_FIELDS:
        return embeddings
    vectors: list[object] = []
    for vector in embeddings.to_pylist():
        if vector is None:
            vectors.append(None)
            continue
        is_sparse = vector["type"] == 0
        length = vector["size"] if is_sparse else len(vector["values"])
        check_length(length)
        dense = np.zeros(length)
        dense[vector["indices"] if is_sparse else slice(None)] = vector["values"]
        vectors.append(dense)
    return pa.array(vectors, pa.list_(pa.float64()))


def _check_required(names: list[str], kind: Kind | None) -> None:
    needs = {name: needed for name, needed in _REQUIRED.items() if kind in (None, name)}
    if not any(set(needed) <= set(names) for needed in needs.values()):
        wanted = "; ".join(f"{name} need {', '.join(needed)}" for name, needed in needs.items())
        raise InputError(
            f"A column is missing: {wanted}. Its columns are {examples(names, 20)}. Map them with `columns`."
        )
