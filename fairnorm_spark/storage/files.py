"""Paths and URIs, through pyarrow.fs, so that nothing assumes a local disk."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage.uris import is_uri, without_credentials

# Hadoop's names for stores that pyarrow knows by another.
_ARROW_SCHEMES = {"s3a": "s3", "s3n": "s3"}
# Here a file appears whole when it is closed, and a rename is a copy.
_OBJECT_STORES = {"s3", "gcs", "abfs"}


@lru_cache(maxsize=64)
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    if not is_uri(root):
        return fs.LocalFileSystem(use_mmap=True), root
    scheme, rest = root.split(":", 1)
    if scheme == "dbfs":
        mounted = "/" + rest.lstrip("/")
        return fs.LocalFileSystem(), mounted if mounted.startswith("/Volumes/") else "/dbfs" + mounted
    try:
        filesystem, path = fs.FileSystem.from_uri(f"{_ARROW_SCHEMES.get(scheme, scheme)}:{rest}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(without_credentials(f"pyarrow.fs cannot open {root} ({error})")) from None
    return filesystem, path


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds only text, so it travels to executors, who open it themselves."""

    root: str
    parts: tuple[str, ...] = ()

    @classmethod
    def of(cls, where: str | Path | Location) -> Location:
        if isinstance(where, Location):
            return where
        text = str(where)
        return cls(text.rstrip("/") if is_uri(text) else str(Path(text).expanduser().absolute()))

    def __truediv__(self, name: str) -> Location:
        return Location(self.root, (*self.parts, name))

    def __str__(self) -> str:
        return posixpath.join(without_credentials(self.root), *self.parts)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def parent(self) -> Location:
        if self.parts:
            return Location(self.root, self.parts[:-1])
        base, mark, query = self.root.partition("?") if is_uri(self.root) else (self.root, "", "")
        return Location(posixpath.dirname(base) + mark + query)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open_root(self.root)[0]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return posixpath.join(_open_root(self.root)[1], *self.parts)

    @property
    def spark_path(self) -> str:
        """The name for Spark, whose default file system may be another than the local one."""
        if self.filesystem.type_name != "local" or self.root.startswith("dbfs:"):
            return str(self)
        return self.path if self.path.startswith("/Volumes/") else f"file://{self.path}"

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def _listing(self, recursive: bool) -> list[tuple[Location, fs.FileInfo]]:
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        found = sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)
        inside = [tuple(posixpath.relpath(info.path, self.path).split("/")) for info in found]
        return [
            (Location(self.root, self.parts + parts), info) for parts, info in zip(inside, found, strict=True)
        ]

    def children(self) -> list[Location]:
        return [child for child, _ in self._listing(recursive=False)]

    def files(self) -> list[Location]:
        """This file, or every file below this folder, sorted."""
        if self.info().is_file:
            return [self]
        return [child for child, info in self._listing(recursive=True) if info.is_file]

    def make_folder(self) -> None:
        self.filesystem.create_dir(self.path, recursive=True)

    def open(self) -> pa.NativeFile:
        """Open for random access. A local file is mapped into memory, not read."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Write the file, in an existing folder, so that a reader sees all of it or none."""
        # A stream cannot be aborted, only closed, so it never writes over an object.
        direct = self.filesystem.type_name in _OBJECT_STORES and not self.exists()
        target = self if direct else self.parent / f".{uuid.uuid4().hex}.part"
        try:
            with target.filesystem.open_output_stream(target.path, compression=None) as stream:
                yield stream
            if not direct:
                self.filesystem.move(target.path, self.path)
        except BaseException:
            with suppress(OSError):
                target.delete()
            raise

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        with self.create() as stream:
            stream.write(content)

    def move_to(self, target: Location) -> None:
        """Move a file, making the folders that it needs."""
        target.parent.make_folder()
        self.filesystem.move(self.path, target.path)

    def delete(self) -> None:
        """Remove the file, or the folder with all that it holds, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def delete_if_empty(self) -> None:
        if self.filesystem.type_name == "local":
            with suppress(OSError):  # unlike a look and a delete, this cannot race with another run
                Path(self.path).rmdir()
        elif self.is_folder() and not self.children():
            self.delete()
