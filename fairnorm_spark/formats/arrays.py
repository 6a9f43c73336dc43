"""Reading .npy and .h5 files, and their metadata. Nothing is unpickled, and shapes are checked first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from posixpath import splitext
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError, counted, examples
from fairnorm_spark.formats.csv_table import read_csv
from fairnorm_spark.formats.folders import Read, list_files, read_parts, visible
from fairnorm_spark.formats.ijb import is_image_list, read_images
from fairnorm_spark.formats.json_lines import is_json, read_json_lines
from fairnorm_spark.formats.numbers import as_lists, check_length
from fairnorm_spark.formats.parquet import check_parquet, common_fields, read_converted
from fairnorm_spark.formats.request import FileError, Request, reading
from fairnorm_spark.formats.text import Split, head, signature
from fairnorm_spark.formats.workbook import is_workbook, read_workbook
from fairnorm_spark.storage.files import Location

ARRAY_SUFFIXES = (".npy", ".h5", ".hdf5")
VALUES_AT_ONCE = 1 << 20
_DATASET_NAMES = ("embedding", "array", "data")  # `array` is bob's


def _check_type(dtype: np.dtype[Any]) -> None:
    """Raise `InputError` unless an array's type is a float or an integer of at most 64 bits."""
    if dtype.kind not in "fiu" or dtype.itemsize > 8:
        held = "pickled objects, which are never loaded" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"It holds {held}. Save a plain array of float32 or float64.")


class NpyFile:
    """A reader of parts of an open .npy file, which does not load the whole array.

    Creating one raises `InputError` unless the header is valid, has a numeric type and fits the file's size.
    """

    def __init__(self, stream: pa.NativeFile) -> None:
        try:
            version = npy.read_magic(stream)
            read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            self.shape, self.by_column, self.dtype = read_header(stream)
        except (ValueError, SyntaxError, TokenError) as error:
            raise InputError("This is not a .npy file. Write it with numpy.save.") from error
        _check_type(self.dtype)
        self.stream = stream
        self.start = stream.tell()
        needed = prod(self.shape) * self.dtype.itemsize
        held = stream.size() - self.start
        if held != needed or min(self.shape, default=0) < 0:
            raise InputError(
                f"An array of shape {self.shape} takes {needed:,} bytes, but the file holds {held:,}. "
                "It is cut short, or holds several arrays. Save it again, as one."
            )

    def values(self, first: int, count: int) -> NDArray[Any]:
        """Read `count` values as a flat array, in the order in which they are stored, from index `first`."""
        size = self.dtype.itemsize
        return np.frombuffer(self.stream.read_at(count * size, self.start + first * size), self.dtype)

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """Read `count` rows from row `first`, as a matrix of float32, or float64 if the values need it."""
        total = self.shape[0]
        length = prod(self.shape[1:])
        if self.by_column:
            block = np.stack([self.values(index * total + first, count) for index in range(length)], axis=1)
        else:
            block = self.values(first * length, count * length).reshape(count, length)
        return block.astype(np.result_type(self.dtype, np.float32), copy=False)


def vector_length(shape: tuple[int, ...]) -> int:
    """Return the number of values in one embedding of this shape: 512 for (512,), (1, 512) or (512, 1, 1).

    Raise `InputError` if the shape is not that of one vector, or the vector is longer than the limit.
    """
    length: int = prod(shape)
    if not shape or (length > 0 and sum(size > 1 for size in shape) > 1):
        raise InputError(f"A sample has shape {shape}, which is not one vector. Save one embedding for each.")
    check_length(length)
    return length


def read_vector(file: Location) -> NDArray[np.float64]:
    """Read the one embedding in a .npy or .h5 file."""
    with reading(file), file.open() as stream:
        if file.name.lower().endswith(".npy"):
            array = NpyFile(stream)
            return array.values(first=0, count=vector_length(array.shape)).astype(np.float64)
        return _read_h5(stream)


def _read_h5(stream: pa.NativeFile) -> NDArray[np.float64]:
    import h5py  # slow to import, and seldom needed

    with h5py.File(stream, "r") as content:
        names: list[str] = []
        content.visit(names.append)  # follows no link out of the file
        datasets = [name for name in names if isinstance(content[name], h5py.Dataset)]
        chosen = datasets if len(datasets) == 1 else [name for name in datasets if name in _DATASET_NAMES]
        if len(chosen) != 1:
            raise InputError(
                f"Its datasets are: {examples(datasets) or 'none'}. Keep one, or name one 'embedding'."
            )
        dataset = content[chosen[0]]
        if dataset.external or dataset.is_virtual:
            raise InputError("Its data lies in other files. Save the embedding in the file itself.")
        _check_type(dataset.dtype)
        vector_length(dataset.shape or ())
        return np.asarray(dataset[()], np.float64).ravel()


def read_metadata(source: Location, request: Request) -> Iterator[pa.Table]:
    """Yield the ids and labels that go with embeddings kept in arrays, from a table or from IJB's lists.

    The table may be CSV, Parquet, JSON Lines or a workbook. Raise `FileError` if it does not exist or has an
    `embedding` column of its own.
    """
    if not source.exists() or not (files := visible(source, list_files(source))):
        raise FileError(f"The metadata, {source}, does not exist or is an empty folder.")
    if is_image_list(source):
        yield read_images(source, request)
        return
    samples = replace(request, kind="samples")
    read: Read = read_csv
    with reading(source):
        if signature(files[0]).startswith(b"PAR1"):
            fields = common_fields(check_parquet(source, files, samples), samples)
            read = partial(read_converted, fields=fields)
        elif is_workbook(files[0]):
            read = read_workbook
        elif is_json(head(files[0])):
            read = read_json_lines
    for rows in read_parts(source, list(map(Split, files)), read, samples):
        if name := request.find("embedding", rows.column_names):
            raise FileError(f"The metadata, {source}, has a column {name!r} of its own. Remove or rename it.")
        yield rows


def read_matrix(file: Location, request: Request) -> Iterator[pa.Table]:
    """Read a .npy matrix of embeddings, and yield tables of each sample's ids, labels and `embedding`.

    The ids and labels come row by row from `request.metadata`, or else from the CSV of the same name beside
    the file. Raise `InputError` if that table is missing or has another number of rows.
    """
    with reading(file), file.open() as stream:
        matrix = NpyFile(stream)
        if len(matrix.shape) < 2 or 0 in matrix.shape:
            raise InputError(f"It has shape {matrix.shape}. Save a matrix with a row for each sample.")
        total = matrix.shape[0]
        step = VALUES_AT_ONCE // vector_length(matrix.shape[1:])
        metadata = request.metadata or file.parent / f"{splitext(file.name)[0]}.csv"
        if not metadata.exists():
            raise InputError(
                f"Its metadata, {metadata}, does not exist. Put a CSV there with sample_id, subject_id and "
                "the labels of each row of the matrix, or name one as `metadata`."
            )
        seen = 0
        for block in read_metadata(metadata, request):
            for first in range(0, len(block), step):
                rows = block.slice(first, step)
                if seen + len(rows) <= total:
                    yield rows.append_column("embedding", as_lists(matrix.rows(first=seen, count=len(rows))))
                seen += len(rows)
        if seen != total:
            raise InputError(
                f"It has {counted(total, 'row')}, but {metadata} has {seen:,}. "
                "They must list the same samples, in the same order."
            )
