"""Finding the files of a table that comes as a folder, and reading them as one."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from fairnorm_spark.errors import examples
from fairnorm_spark.formats.request import FileError, Request, find_name, reading
from fairnorm_spark.formats.text import Split
from fairnorm_spark.storage.files import Location

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_EMR_MARKER = "_$folder$"
# Names that show a folder to be governed by a log. A Hudi partition has a marker of its own.
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    ".hoodie_partition_metadata": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
}
_ICEBERG_LOG = re.compile(r"(^|/)metadata/[^/]+\.metadata\.json(\.gz)?$")
_DATABRICKS_WRITE = re.compile(r"-tid-([0-9]+)-")
_GIVE_A_TABLE = "Give it as table:catalog.schema.name, or in Python as a DataFrame."

Read = Callable[[Split, Request], Iterator[pa.Table]]


def path_within(source: Location, file: Location) -> tuple[str, ...]:
    """Return the names of the folders from `source` down to `file`, and then the file's."""
    return file.parts[len(source.parts) :]


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is by its name not data, as `_SUCCESS`, `.a.crc` or `a_$folder$` are not.

    A name that starts with `_` is still data if it is a partition's, such as `_year=2026`.
    """
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(_EMR_MARKER)


def visible(source: Location, files: Iterable[Location]) -> list[Location]:
    """Leave out the files that are hidden, or lie in a hidden folder of `source`."""
    return [file for file in files if not any(map(is_hidden, path_within(source, file)))]


def partition_values(source: Location, file: Location) -> dict[str, str | None]:
    """Return the partition columns and values that the `key=value` folders above a file stand for."""
    pairs = (folder.split("=", 1) for folder in path_within(source, file)[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def list_files(source: Location) -> list[Location]:
    """List all of a table's files, hidden ones too.

    Raise `FileError` if `source` does not exist, is part of a Delta, Hudi, Iceberg or streaming table, or has
    files that Databricks replaced or never committed. Reading those as plain files could bring back deleted
    rows.
    """
    with reading(source):
        if not source.exists():
            raise FileError(f"{source} does not exist.")
        files = source.files()
        if table_kind := next(_logged_tables(source, files), None):
            raise FileError(
                f"{source} is, holds or lies in {table_kind}, whose folders keep deleted and unfinished "
                f"files that only its log tells from the rest. {_GIVE_A_TABLE}"
            )
        if stale := _uncommitted(source, files):
            raise FileError(
                f"{source} has files that Databricks has replaced or never committed: {examples(stale)}. "
                f"{_GIVE_A_TABLE} Or remove them with VACUUM."
            )
    return files


def _logged_tables(source: Location, files: list[Location]) -> Iterator[str]:
    """Yield a phrase such as `a Delta table` for each sign of a transaction log in or above `source`.

    The logs are those of Delta, Hudi, Iceberg and Spark streams. A folder of plain files yields nothing.
    """
    for names in (path_within(source, file) for file in files):
        yield from (_LOGS[name] for name in names if name in _LOGS)
        if _ICEBERG_LOG.search("/".join(names)):
            yield "an Iceberg table"
    store = source.filesystem
    path = PurePosixPath(os.path.realpath(source.path) if store.type_name == "local" else source.path)
    lineage = [path, *path.parents]
    # Look beside each of these: not beside the root, nor beside a bucket.
    for child in lineage[:-1] if path.is_absolute() else lineage[:-2]:
        for name, table_kind in _LOGS.items():
            with suppress(OSError, pa.ArrowException):  # a role may not see above its own prefix
                if store.get_file_info(str(child.parent / name)).type != fs.FileType.NotFound:
                    yield f"{table_kind} ({child.parent})"
        with suppress(OSError, pa.ArrowException):
            log = fs.FileSelector(str(child.parent / "metadata"), allow_not_found=True)
            if child.name == "data" and any(_ICEBERG_LOG.search(f.path) for f in store.get_file_info(log)):
                yield f"an Iceberg table ({child.parent})"


def _uncommitted(source: Location, files: list[Location]) -> list[str]:
    """List the names of the data files that a Databricks write has replaced, or started and not committed.

    The `_started_` and `_committed_` marker files beside them show which those are.
    """
    parts = visible(source, files)
    if parts == [source] and _DATABRICKS_WRITE.search(source.name):
        with suppress(OSError):
            files = source.parent.children()
    marked_writes = set()
    added = set()
    removed = set()
    for file in files:
        if marker := re.fullmatch(r"_(started|committed)_(\w+)", file.name):
            marked_writes.add((str(file.parent), marker[2]))
            # A marker that is not whole commits nothing.
            with suppress(ValueError, AttributeError, TypeError):
                commit = json.loads(file.read_bytes()) if marker[1] == "committed" else {}
                added |= {str(file.parent / name) for name in commit.get("added", ())}
                removed |= {str(file.parent / name) for name in commit.get("removed", ())}
    for file in parts:
        write = _DATABRICKS_WRITE.search(file.name)
        if write and (str(file.parent), write[1]) in marked_writes and str(file) not in added:
            removed.add(str(file))
    return [file.name for file in parts if str(file) in removed]


def spark_reads_all(source: Location, files: list[Location]) -> bool:
    """Tell whether Spark, given the path `source`, would read all of the `files` that are not hidden.

    It would skip some or fail if they lie in plain subfolders, are partitioned unevenly, or have odd names.
    """
    parts = visible(source, files)
    # It silently skips a part in a plain subfolder, beside `key=value` folders, or with an odd name.
    layouts = {(len(path_within(source, file)[:-1]), *partition_values(source, file)) for file in parts}
    depth, *keys = layouts.pop()
    skips = any(is_hidden(file.name) or file.name.endswith("._COPYING_") for file in parts)
    # It fails on a colon in a file's name, and on EMR's markers between levels of partitions.
    fails = any(":" in file.name for file in parts) or any(
        file.name.endswith(_EMR_MARKER) and len(path_within(source, file)) > 1 for file in files
    )
    return not layouts and depth == len(keys) and not skips and not fails


def different_columns(
    *, first: Location, first_names: Iterable[str], other: Location, other_names: Iterable[str]
) -> FileError:
    """Return the error for two files of one table that have different columns."""
    return FileError(
        f"{other} and {first} differ in the columns {examples(sorted(set(first_names) ^ set(other_names)))}. "
        "A folder must hold only the parts of one table."
    )


def read_parts(source: Location, splits: Sequence[Split], read: Read, request: Request) -> Iterator[pa.Table]:
    """Read each split with `read`, and yield the rows with the first split's column names and order.

    Folders named `key=value` become columns. Raise `FileError` if a file's columns differ from the first's.
    """
    first = source
    names: list[str] = []
    for split in splits:
        with reading(split.file):
            for rows in read(split, request):
                for key, value in partition_values(source, split.file).items():
                    if key not in rows.column_names:
                        rows = rows.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
                kept = request.kept(rows.column_names)
                if not names:
                    first = split.file
                    names = kept
                order = kept if kept == names else [find_name(name, kept) or "" for name in names]
                if sorted(order) != sorted(kept):
                    raise different_columns(
                        first=first, first_names=names, other=split.file, other_names=kept
                    )
                yield rows.select(order).rename_columns(names)
