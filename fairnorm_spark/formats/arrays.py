"""Numbers in .npy and .h5 files. Nothing here unpickles, and shapes are checked before data is read."""

from dataclasses import dataclass
from math import prod
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.formats.headers import check_length
from fairnorm_spark.formats.request import reading
from fairnorm_spark.storage.files import Location

ARRAY_SUFFIXES = (".npy", ".h5", ".hdf5")
_DATASET_NAMES = ("embedding", "array", "data")  # `array` is bob's


def _check_type(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fiu" or dtype.itemsize > 8:
        held = "pickled objects, which are never loaded" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"It holds {held}. Save a plain array of float32 or float64.")


@dataclass(frozen=True)
class NpyFile:
    stream: pa.NativeFile
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    start: int

    @classmethod
    def of(cls, stream: pa.NativeFile) -> "NpyFile":
        try:
            version = npy.read_magic(stream)
            read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            shape, by_column, dtype = read_header(stream)
        except (ValueError, SyntaxError, TokenError) as error:
            raise InputError(f"This is not a .npy file as numpy.save writes it: {error}") from error
        _check_type(dtype)
        needed, held = prod(shape) * dtype.itemsize, stream.size() - stream.tell()
        if held != needed or min(shape, default=0) < 0:
            raise InputError(
                f"An array of shape {shape} takes {needed:,} bytes, but the file holds {held:,}. "
                "It is cut short, or holds several arrays. Save it again, as one."
            )
        return cls(stream, shape, by_column, dtype, stream.tell())

    def values(self, first: int, count: int) -> NDArray[Any]:
        size = self.dtype.itemsize
        return np.frombuffer(self.stream.read_at(count * size, self.start + first * size), self.dtype)

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """Rows of a matrix, in the narrower of float32 and float64 that holds them."""
        total, length = self.shape[0], prod(self.shape[1:])
        if self.by_column:
            block = np.stack([self.values(index * total + first, count) for index in range(length)], axis=1)
        else:
            block = self.values(first * length, count * length).reshape(count, length)
        return block.astype(np.result_type(self.dtype, np.float32), copy=False)


def vector_length(shape: tuple[int, ...]) -> int:
    """The length of one embedding, which may come as (512,), (1, 512) or (512, 1, 1)."""
    length: int = prod(shape)
    if not shape or (length > 0 and sum(size > 1 for size in shape) > 1):
        raise InputError(f"A sample has shape {shape}, which is not one vector. Save one embedding for each.")
    check_length(length)
    return length


def read_vector(file: Location) -> NDArray[np.float64]:
    with reading(file), file.open() as stream:
        if file.name.lower().endswith(".npy"):
            array = NpyFile.of(stream)
            return array.values(0, vector_length(array.shape)).astype(np.float64)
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
