"""What runs inside a Spark task: receive values by key, do some work, and send values by key."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.arrow_files import (
    Saved,
    as_batch,
    decode,
    encode,
    mapping_files,
    one_file_per_folder,
    save,
)
from fairnorm_spark.storage.files import Location

Batches = Iterable[pa.RecordBatch]
Keyed = Iterable[tuple[int, Any]]  # values, each with its key
Merge = Callable[[int, Iterator[Any]], Any]  # makes one value from a key and all its values

# What tasks send. A value's `position` is its task's number, shifted by 32 bits, plus its place in the task.
SENT = "key long, position long, saved boolean, value binary"
# Bad input travels as a message under this key, or Spark would retry it and bury it in a stack trace.
ERROR = -(2**62)
# An earlier step's error sorts first, since a later step's errors may only follow from it.
_EARLIER_ERROR = ERROR - 1
# A larger value goes to scratch, and Spark shuffles only its address.
_INLINE_BYTES = 1 << 15


def run_task(
    work: Callable[[Batches], Keyed],
    folder: Location | None,
    done: Callable[[int], None] | None,
    batches: Batches,
) -> Iterator[pa.RecordBatch]:
    """Run `work` inside a Spark task, and yield each (key, value) that it makes as a serialized `SENT` row.

    Large values are saved in `folder`, and only their address is sent. An `InputError` is sent as a row too,
    so that Spark does not retry the task. At the end, `done` is called with the task's number.
    """
    context = TaskContext.get()
    task = context.partitionId() if context else 0

    def row(key: int, place: int, value: object) -> pa.RecordBatch:
        batch = as_batch(value)
        is_saved = bool(folder) and key > ERROR and batch.nbytes > _INLINE_BYTES
        content = encode(save(batch, folder) if folder and is_saved else batch)
        columns = {
            "key": [key],
            "position": [task << 32 | place],
            "saved": [is_saved],
            "value": pa.array([content.to_pybytes()], pa.binary()),
        }
        return pa.RecordBatch.from_pydict(columns)

    _freeze_modules(len(sys.modules))
    with one_file_per_folder(), mapping_files():
        try:
            for place, (key, value) in enumerate(work(batches)):
                yield row(key, place, value)
        except InputError as error:  # the files stay, since rows that were sent point into them
            error_key = _EARLIER_ERROR if isinstance(error, _EarlierError) else ERROR
            yield row(key=error_key, place=0, value=str(error))
    if done:
        done(task)
    for _ in batches:  # Spark reuses a Python worker only if it has read all its input
        pass


class _EarlierError(InputError):
    """An `InputError` that a task of an earlier step of the same Spark job sent on as a value.

    It is reported ahead of a later step's own errors, which may only follow from it.
    """


@cache
def _freeze_modules(module_count: int) -> None:
    """Hide the loaded modules from the garbage collector, which Spark runs after every task.

    It does so once for each `module_count`, and so again when a task has loaded more, such as Numba's.
    """
    gc.collect()
    gc.freeze()


def received(key: int, saved: bool, content: pa.Buffer | bytes) -> Any:
    """Decode the value in a row that a task sent, loading it from scratch if it was `saved` there.

    If the row carries an error message, raise it as an `InputError`.
    """
    value = decode(content)
    if key <= ERROR:
        raise _EarlierError(value)
    return value.load() if saved and isinstance(value, Saved) else value


def by_key(batches: Batches) -> Iterator[tuple[int, Iterator[Any]]]:
    """Group a task's incoming rows, which are sorted by key, and yield (key, iterator of decoded values).

    Values are loaded one at a time. A row that carries an earlier task's error raises `InputError`.
    """
    rows = (
        row
        for batch in batches
        for row in zip(batch["key"].to_pylist(), batch["saved"].to_pylist(), batch["value"], strict=True)
    )
    for key, key_rows in groupby(rows, itemgetter(0)):
        values = (received(key, saved, content.as_py()) for key, saved, content in key_rows)
        if key <= ERROR:
            next(values)  # raises the error, even if the caller would never read this key
        yield key, values


def merged(merge: Merge, batches: Batches) -> Keyed:
    """Reduce a task's incoming rows, which are sorted by key: yield (key, `merge` of that key's values)."""
    return ((key, merge(key, values)) for key, values in by_key(batches))


def merged_at_once(work: Callable[[Any], Keyed], merge: Merge, pieces: object) -> Keyed:
    """Map and reduce in one task, with no shuffle: run `work` on `pieces`, and yield (key, merged values)."""
    for key, keyed_values in groupby(sorted(work(pieces), key=itemgetter(0)), itemgetter(0)):
        yield key, merge(key, (value for _, value in keyed_values))


def numbers(batches: Batches) -> Iterator[int]:
    """Yield the numbers that a task gets from `spark.range`."""
    return (number for batch in batches for number in batch.column(0).to_pylist())
