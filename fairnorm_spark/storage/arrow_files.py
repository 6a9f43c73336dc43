"""Save arrays, and the package's dataclasses that hold them, as Arrow. Loading one runs no stored code.

A value is one Arrow IPC stream: each array is a column, and JSON in the metadata says how they nest.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from fairnorm_spark.stats.sums import ByKey
from fairnorm_spark.storage.files import Location

_COLLECTIONS = {"list": list, "tuple": tuple, "dict": dict, "ByKey": ByKey}
_PACKAGE_CLASS = re.compile(r"(fairnorm_spark(?:\.[a-z]\w*)+):(\w+)")
# Inside `one_file_per_folder`: what closes the files, and each folder's file with its open stream.
_open_files: ContextVar[tuple[ExitStack, dict[Location, Any]] | None] = ContextVar("files", default=None)
_may_map: ContextVar[bool] = ContextVar("may_map", default=False)


def as_batch(value: object) -> pa.RecordBatch:
    """Serialize a value as an Arrow record batch of one row, with a list column for each array in it.

    The metadata holds its scalars and its nesting as JSON. The value may be built of scalars, arrays, tables,
    CSR matrices, lists, tuples, dictionaries and dataclasses. Anything else raises `TypeError`.
    """
    arrays: list[pa.Array] = []
    layout = json.dumps(_flatten(value, arrays))
    columns = [pa.LargeListArray.from_arrays(np.array([0, len(array)]), array) for array in arrays]
    return pa.record_batch(columns, [str(n) for n in range(len(columns))], metadata={"layout": layout})


def encode(value: object) -> pa.Buffer:
    """Serialize a value, or the record batch that `as_batch` made of one, as bytes that `decode` reads."""
    sink = pa.BufferOutputStream()
    _write(value, sink)
    return sink.getvalue()


def _write(value: object, sink: pa.NativeFile) -> None:
    batch = value if isinstance(value, pa.RecordBatch) else as_batch(value)
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)


def decode(content: pa.Buffer | bytes) -> Any:
    """Rebuild the value that `encode` or `save` serialized. Its arrays are read-only views of `content`."""
    batch = pa.ipc.open_stream(content).read_next_batch()
    return _rebuild(json.loads(batch.schema.metadata[b"layout"]), [column.values for column in batch.columns])


def _flatten(value: Any, arrays: list[pa.Array]) -> Any:
    """Append a value's arrays to `arrays`, and return its layout, which JSON can hold.

    A scalar is its own layout. Any other is a list: the kind of value, and then the layouts of its parts.
    Raise `TypeError` for a type that cannot be saved.
    """
    kind = type(value).__name__
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        arrays.append(pa.array(value.ravel()))
        return ["numpy", len(arrays) - 1, value.shape]
    if isinstance(value, pa.Array | pa.ChunkedArray):
        arrays.append(value.combine_chunks() if isinstance(value, pa.ChunkedArray) else value)
        return ["arrow", len(arrays) - 1]
    parts: Iterable[Any]
    if isinstance(value, pa.Table):
        kind = "table"
        parts = [value.columns, value.column_names]
    elif isinstance(value, sparse.csr_matrix):
        kind = "sparse"
        parts = [(value.data, value.indices, value.indptr), value.shape]
    elif is_dataclass(value):
        kind = f"{type(value).__module__}:{kind}"
        parts = [getattr(value, field.name) for field in fields(value)]
    elif kind in _COLLECTIONS:
        parts = value.items() if isinstance(value, dict) else value
    else:
        raise TypeError(f"A {kind} cannot be saved. Use arrays, lists, dictionaries and dataclasses.")
    return [kind, *(_flatten(part, arrays) for part in parts)]


def _rebuild(layout: Any, arrays: list[pa.Array]) -> Any:
    """Rebuild a value from the JSON `layout` and the `arrays` into which `_flatten` split it."""
    if not isinstance(layout, list):
        return layout
    kind, *items = layout
    if kind in ("arrow", "numpy"):
        array = arrays[items[0]]
        return array if kind == "arrow" else array.to_numpy(zero_copy_only=False).reshape(items[1])
    items = [_rebuild(item, arrays) for item in items]
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](items)
    if kind == "table":
        columns, names = items
        return pa.table(columns, names=names)
    if kind == "sparse":
        compressed_rows, shape = items
        return sparse.csr_matrix(compressed_rows, shape=shape, copy=True)
    return _rebuild_dataclass(kind, items)


def _rebuild_dataclass(kind: str, items: list[Any]) -> Any:
    """Build the dataclass that `kind` names as `module:Class` from its field values, skipping `__init__`.

    Raise `ValueError` if it is not one of this package's dataclasses, so that a file cannot run other code.
    """
    named = _PACKAGE_CLASS.fullmatch(kind)
    cls: Any = named and getattr(import_module(named[1]), named[2], None)
    if not (isinstance(cls, type) and is_dataclass(cls) and cls.__module__ == kind.partition(":")[0]):
        raise ValueError(f"A file in scratch names {kind!r}, which is not one of fairnorm's dataclasses.")
    value = object.__new__(cls)
    vars(value).update(zip((field.name for field in fields(cls)), items, strict=True))
    return value


@dataclass(frozen=True)
class Saved:
    """The file and the range of bytes that hold a saved value."""

    file: Location
    start: int
    size: int

    def load(self) -> Any:
        """Read the value into memory or, inside `mapping_files`, map it from a local file."""
        with self.file.open() as stream:
            stream.seek(self.start)
            return decode(stream.read_buffer(self.size) if _may_map.get() else stream.read(self.size))


@contextmanager
def mapping_files() -> Iterator[None]:
    """Within this `with` block, let `Saved.load` return views of memory-mapped files, which saves a copy.

    Only a Spark task may do this. The driver keeps values after their files are deleted, and on a mounted
    object store a deleted file cannot be read, even if it is still mapped.
    """
    token = _may_map.set(True)
    try:
        yield
    finally:
        _may_map.reset(token)


def save(value: object, folder: Location) -> Saved:
    """Write a value to an Arrow file in `folder`, and return the `Saved` that can load it.

    The value may also be what `as_batch` made of one.
    """
    if not (opened := _open_files.get()):
        with one_file_per_folder():
            return save(value, folder)
    stack, files = opened
    if folder not in files:
        # A new name each time, since another attempt of the same task may be running too.
        file = folder / f"{uuid.uuid4().hex}.arrows"
        files[folder] = file, stack.enter_context(file.create())
    file, stream = files[folder]
    start = stream.tell()
    _write(value, stream)
    return Saved(file=file, start=start, size=stream.tell() - start)


@contextmanager
def one_file_per_folder() -> Iterator[None]:
    """Within this `with` block, make `save` append to one file per folder, not write a file per value.

    The values can be loaded only after the block ends, which closes the files.
    """
    with ExitStack() as stack:
        token = _open_files.set((stack, {}))
        stack.callback(_open_files.reset, token)
        yield
