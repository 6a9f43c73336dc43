"""Save arrays, and the package's dataclasses that hold them, as Arrow. Loading one runs no stored code.

A value is one Arrow IPC stream: each array is a column, and JSON in the metadata says how they nest.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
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
_OWN_CLASS = re.compile(r"(fairnorm_spark(?:\.[a-z]\w*)+):(\w+)")
_open_files: ContextVar[tuple[ExitStack, dict[Location, Any]] | None] = ContextVar("files", default=None)


def as_batch(value: object) -> pa.RecordBatch:
    arrays: list[pa.Array] = []
    layout = json.dumps(_flatten(value, arrays))
    columns = [pa.LargeListArray.from_arrays(np.array([0, len(array)]), array) for array in arrays]
    return pa.record_batch(columns, [str(n) for n in range(len(columns))], metadata={"layout": layout})


def encode(value: object) -> pa.Buffer:
    _write(value, sink := pa.BufferOutputStream())
    return sink.getvalue()


def _write(value: object, sink: pa.NativeFile) -> None:
    batch = value if isinstance(value, pa.RecordBatch) else as_batch(value)
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)


def decode(content: pa.Buffer | bytes) -> Any:
    """Rebuild a value. Its arrays are read-only views of `content`."""
    batch = pa.ipc.open_stream(content).read_next_batch()
    return _rebuild(json.loads(batch.schema.metadata[b"layout"]), [column.values for column in batch.columns])


def _flatten(value: Any, arrays: list[pa.Array]) -> Any:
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
    if isinstance(value, pa.Table):
        kind, value = "table", (value.columns, value.column_names)
    elif isinstance(value, sparse.csr_matrix):
        kind, value = "sparse", ((value.data, value.indices, value.indptr), value.shape)
    elif is_dataclass(value):
        kind, value = f"{type(value).__module__}:{kind}", [getattr(value, f.name) for f in fields(value)]
    elif kind not in _COLLECTIONS:
        raise TypeError(f"A {kind} cannot be saved. Use arrays, lists, dictionaries and dataclasses.")
    return [kind, *(_flatten(item, arrays) for item in (value.items() if isinstance(value, dict) else value))]


def _rebuild(layout: Any, arrays: list[pa.Array]) -> Any:
    if not isinstance(layout, list):
        return layout
    kind, *items = layout
    if kind in ("arrow", "numpy"):
        array = arrays[items[0]]
        return array if kind == "arrow" else array.to_numpy(zero_copy_only=False).reshape(items[1])
    items = [_rebuild(item, arrays) for item in items]
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](items)
    if kind in ("table", "sparse"):
        return pa.table(*items) if kind == "table" else sparse.csr_matrix(*items, copy=True)
    # Only this package's dataclasses are rebuilt, and no constructor is called.
    named = _OWN_CLASS.fullmatch(kind)
    cls: Any = named and getattr(import_module(named[1]), named[2], None)
    if not (isinstance(cls, type) and is_dataclass(cls) and cls.__module__ == kind.partition(":")[0]):
        raise ValueError(f"A file in scratch names {kind!r}, which is not one of fairnorm's dataclasses.")
    value = object.__new__(cls)
    vars(value).update(zip((field.name for field in fields(cls)), items, strict=True))
    return value


@dataclass(frozen=True)
class Saved:
    """Where a saved value lies."""

    file: Location
    start: int
    size: int

    def load(self) -> Any:
        with self.file.open() as stream:
            stream.seek(self.start)
            return decode(stream.read_buffer(self.size))


def save(value: object, folder: Location) -> Saved:
    """Save a value, or what `as_batch` made of one."""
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
    return Saved(file, start, stream.tell() - start)


@contextmanager
def one_file_per_folder() -> Iterator[None]:
    """Put all that is saved to a folder in one file, which can be read once the block ends."""
    with ExitStack() as stack:
        stack.callback(_open_files.reset, _open_files.set((stack, {})))
        yield
