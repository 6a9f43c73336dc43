"""Read and write paths and URIs through pyarrow.fs, so that nothing assumes a local disk."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from fairnorm_spark.errors import InputError
from fairnorm_spark.storage import modes
from fairnorm_spark.storage.uris import is_uri, normalized, split_uri, without_credentials

# Hadoop's names for stores that pyarrow knows by another.
_ARROW_SCHEMES = {"s3a": "s3", "s3n": "s3"}
# Here a file appears whole when it is closed, and a rename is a copy.
_OBJECT_STORES = {"s3", "gcs", "abfs"}
# Here pyarrow creates a missing bucket or container when it is asked for a folder inside one.
_BUCKET_NAMES = {"gcs": "bucket", "abfs": "container"}
# ENOSPC and EDQUOT as C and Java word them, and HDFS's quota. A Spark task's error reaches us only as text.
_NO_SPACE = re.compile(r"No space left on device|Dis[ck] quota exceeded|DSQuotaExceededException")
_DISK_FULL = re.compile(r"There is no space left for .+? Free some, or choose another place\.")


class DiskFull(InputError):
    """A write failed because a disk or a quota is full."""


@lru_cache(maxsize=64)
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a path or URI, and the path within it."""
    if not is_uri(root):
        return fs.LocalFileSystem(use_mmap=True), root
    scheme, authority, path, query = split_uri(root)
    if scheme == "dbfs":
        mounted = authority[1:].rstrip("/") + path
        return fs.LocalFileSystem(), mounted if mounted.startswith("/Volumes/") else "/dbfs" + mounted
    if scheme == "hdfs" and not authority[2:]:  # pyarrow does not look up Hadoop's default file system
        fix = f"Name the cluster, as in hdfs://namenode:8020{path}; it is fs.defaultFS in Hadoop's settings."
    elif scheme.startswith("abfs") and not hasattr(fs, "AzureFileSystem"):
        fix = f"Azure needs pyarrow 16 or later, not {pa.__version__}. On Databricks, use a volume."
    else:
        # Spark takes a path literally, and pyarrow decodes it. A URI with a query never goes to Spark.
        uri = f"{_ARROW_SCHEMES.get(scheme, scheme)}:{authority}{path + query if query else quote(path)}"
        with suppress(pa.ArrowException, OSError):
            return tuple(fs.FileSystem.from_uri(uri))
        fix = "Check its spelling and what pyarrow needs for this kind of storage, in docs/deploy.md."
    raise InputError(f"{Location(root)} cannot be opened. {fix}")


@contextmanager
def naming_full_disk(*places: object) -> Iterator[None]:
    """Raise a one-sentence `DiskFull` in place of any error that a full disk or quota caused.

    The message names those of the `places` that the error mentions, or else all of them.
    """
    try:
        yield
    except Exception as error:
        text = str(error)
        if named := _DISK_FULL.search(text):
            raise DiskFull(named[0]) from None
        if not _NO_SPACE.search(text):
            raise
        names = list(dict.fromkeys(map(str, places)))
        where = " or ".join([name for name in names if name in text] or names)
        raise DiskFull(f"There is no space left for {where}. Free some, or choose another place.") from None


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Turn a failure to write inside the block into an `InputError` that names `place` and the cause."""
    try:
        with naming_full_disk(place):
            yield
    except (OSError, NotImplementedError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InputError(f"{place} cannot be written: {reason}.") from None


@dataclass(frozen=True)
class Location:
    """The path or URI of a file or folder, local or remote, with methods to read, write, list and delete it.

    It holds only text, so it can be sent to executors, which open it themselves through pyarrow.
    """

    root: str  # a path or URI, as the user gave it
    parts: tuple[str, ...] = ()  # the names below the root
    # Set for a run's working folder and all that lies in it. `modes.py` says what follows from it.
    scratch_mode: modes.ScratchMode | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, where: str | Path | Location) -> Location:
        return where if isinstance(where, Location) else cls(normalized(str(where)))

    def __truediv__(self, name: str) -> Location:
        return replace(self, parts=(*self.parts, *name.split("/")))

    def __str__(self) -> str:
        root = without_credentials(self.root.partition("?")[0]) if is_uri(self.root) else self.root
        return posixpath.join(root, *self.parts)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def parent(self) -> Location:
        if self.parts:
            leaves_scratch = self.parts[-1].startswith(modes.PREFIX)
            return replace(
                self, parts=self.parts[:-1], scratch_mode=None if leaves_scratch else self.scratch_mode
            )
        base, mark, query = self.root.partition("?") if is_uri(self.root) else (self.root, "", "")
        return Location(posixpath.dirname(base) + mark + query)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _open_root(self.root)[0]

    @property
    def path(self) -> str:
        """The path as pyarrow's `filesystem` takes it, with no scheme: `bucket/key` for `s3://bucket/key`."""
        return posixpath.join(_open_root(self.root)[1], *self.parts)

    @property
    def is_mounted(self) -> bool:
        """Tell whether the operating system opens this place: a local disk, or a mounted share or store."""
        return bool(self.filesystem.type_name == "local")

    @property
    def is_shared_scratch(self) -> bool:
        """Whether this lies in a run's working folder that is shared with a Unix group, on a mounted disk.

        Files there must be open to several users, since the driver and the executors may run as different
        ones.
        """
        return self.scratch_mode == "group" and self.is_mounted

    @property
    def spark_path(self) -> str:
        """The path or URI to give Spark, with `file://` before a local path.

        Spark's default file system may not be the local one. A URI with a `?query` raises `InputError`.
        """
        if is_uri(self.root) and "?" in self.root:
            raise InputError(
                f"{self} has a ?query, which Spark would not apply. Remove it, and give Spark and pyarrow "
                "those settings each in its own way, such as fs.s3a.endpoint and AWS_ENDPOINT_URL."
            )
        if not self.is_mounted or self.root.startswith("dbfs:"):
            return str(self)
        return self.path if self.path.startswith("/Volumes/") else f"file://{self.path}"

    @property
    def resolved(self) -> PurePosixPath:
        """Return a canonical path for comparing locations, with symbolic links followed."""
        if is_uri(self.root) and not self.root.startswith("dbfs:"):
            scheme, rest = str(self).split(":", 1)
            return PurePosixPath(_ARROW_SCHEMES.get(scheme, scheme) + rest)
        return PurePosixPath(os.path.realpath(self.path))

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def _listing(self, recursive: bool) -> list[tuple[Location, fs.FileInfo]]:
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        entries = sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)
        return [(self / posixpath.relpath(info.path, self.path), info) for info in entries]

    def children(self) -> list[Location]:
        return [child for child, _ in self._listing(recursive=False)]

    def files(self) -> list[Location]:
        """List every file at any depth below this folder, sorted by path, or only this if it is a file."""
        if self.info().is_file:
            return [self]
        return [child for child, info in self._listing(recursive=True) if info.is_file]

    def make_folder(self) -> None:
        """Create this folder and any missing ones above it. On S3, which needs no folders, do nothing.

        A missing GCS bucket or Azure container is not created, but raises `InputError`.
        """
        store = self.filesystem.type_name
        if store == "s3":
            return  # S3 needs no folders, and pyarrow would touch each prefix above to imitate them
        if store in _BUCKET_NAMES:
            self._require_bucket()
        with naming_full_disk(Location(self.root)):
            if self.scratch_mode and self.is_mounted:
                modes.make_inner_folder(Path(self.path), self.scratch_mode)
            else:
                self.filesystem.create_dir(self.path, recursive=True)

    def _require_bucket(self) -> None:
        bucket = self.path.partition("/")[0]
        # A role that is limited to objects may not look at their bucket. Nor can it create one.
        with suppress(OSError):
            if self.filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
                kind = _BUCKET_NAMES[self.filesystem.type_name]
                raise InputError(
                    f"{Location(self.root)} cannot be written: there is no {kind} {bucket!r}. "
                    "Check its spelling, or create it."
                )

    def make_working_folder(self, scratch_mode: modes.ScratchMode) -> Location:
        """Create this folder closed to other users, and return it with its `scratch_mode` set.

        pyarrow has no way to set modes on HDFS or an object store, whose own rules then apply.
        """
        if self.is_mounted:
            self.parent.make_folder()
            with naming_full_disk(Location(self.root)):
                modes.make_private_folder(Path(self.path), scratch_mode)
        else:
            self.make_folder()
        return replace(self, scratch_mode=scratch_mode)

    def open(self) -> pa.NativeFile:
        """Open for random access. A local file is mapped into memory, not read."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def sha256(self) -> str:
        """Return the SHA-256 of the file's content in hexadecimal, reading it a piece at a time."""
        digest = hashlib.sha256()
        with self.open() as stream:
            while piece := stream.read(1 << 24):
                digest.update(piece)
        return digest.hexdigest()

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Yield a stream that writes this file, so that a reader sees all of it or none.

        Its folder must exist already.
        """
        with self._draft() as draft, naming_full_disk(Location(self.root)):
            with draft.filesystem.open_output_stream(draft.path, compression=None) as stream:
                yield stream
            if self.is_shared_scratch:
                modes.open_file_to_all(Path(draft.path))
            if draft != self:
                draft._rename(self)

    @contextmanager
    def _draft(self) -> Iterator[Location]:
        """Yield the location to write this file to until it is complete, and delete it after a failure.

        It is a hidden temporary file, which the caller renames. A new object in an object store is its own
        draft, since it appears only once it is whole.
        """
        hidden = self.parent / f".{uuid.uuid4().hex}.part"
        if self.is_mounted and not self.scratch_mode:
            # Outside a working folder, a draft needs a private folder of its own.
            with naming_full_disk(Location(self.root)):
                modes.make_private_folder(Path(hidden.path), "owner")
            try:
                yield hidden / "draft"
            finally:
                with suppress(OSError):
                    hidden.delete()
            return
        # A stream cannot be aborted, only closed, so it never writes over an object.
        is_new_object = self.filesystem.type_name in _OBJECT_STORES and not self.exists()
        draft = self if is_new_object else hidden
        try:
            yield draft
        except BaseException:
            with suppress(OSError):
                draft.delete()
            raise

    def write_bytes(self, content: bytes | pa.Buffer) -> None:
        with self.create() as stream:
            stream.write(content)

    def move_to(self, target: Location) -> None:
        """Move a file, making the folders that it needs."""
        target.parent.make_folder()
        self._rename(target)

    def _rename(self, target: Location) -> None:
        try:
            self.filesystem.move(self.path, target.path)
        except NotImplementedError:  # Azure without a hierarchical namespace
            if int(pa.__version__.split(".")[0]) < 19:  # it could not copy a file of over 256 MiB
                raise NotImplementedError(
                    "without a hierarchical namespace, Azure needs pyarrow 19"
                ) from None
            self.filesystem.copy_file(self.path, target.path)
            self.filesystem.delete_file(self.path)

    def reset_owner_and_mode(self) -> None:
        """Replace a file with a copy of it, which has this process's user and usual mode.

        Only a copy can do that to another user's file.
        """
        copy = self.parent / f".{uuid.uuid4().hex}.part"
        with naming_full_disk(Location(self.root)):
            shutil.copyfile(self.path, copy.path)
        copy._rename(self)

    def delete(self) -> None:
        """Remove the file, or the folder with all that it holds, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def delete_if_empty(self) -> None:
        """Remove this folder if it holds nothing."""
        if self.is_mounted:
            with suppress(OSError):  # unlike a look and a delete, this cannot race with another run
                Path(self.path).rmdir()
        elif self.parts and self.is_folder() and not self.children():
            self.delete()  # never the root, since S3 would then write a marker for the prefix above


def refuse_inside(target: Location, inputs: Iterable[Location]) -> None:
    """Raise `InputError` if the output `target` is one of the `inputs`, or lies inside one that is a folder.

    Writing there would spoil that input for every later reader.
    """
    for source in inputs:
        if target.resolved.is_relative_to(source.resolved):
            relation = "is also" if target.resolved == source.resolved else f"lies inside {source}, which is"
            raise InputError(f"{target} {relation} an input. Choose another place to write to.")
