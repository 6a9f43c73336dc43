"""Tables that come as a folder of parts."""

from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

import pyarrow as pa

from fairnorm_spark.errors import examples
from fairnorm_spark.formats.headers import header_key
from fairnorm_spark.formats.request import FileError, reading
from fairnorm_spark.storage.files import Location

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def path_within(source: Location, file: Location) -> tuple[str, ...]:
    return file.parts[len(source.parts) :]


def is_hidden(name: str) -> bool:
    """Spark's rule, which passes over `_SUCCESS`, `_temporary` and checksums."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def visible(source: Location, files: Iterable[Location]) -> list[Location]:
    return [file for file in files if not any(map(is_hidden, path_within(source, file)))]


def partition_values(source: Location, file: Location) -> dict[str, str | None]:
    """The columns that folders named `key=value` stand for."""
    pairs = (folder.split("=", 1) for folder in path_within(source, file)[:-1] if "=" in folder)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def spark_reads_all(source: Location, files: list[Location]) -> bool:
    """Spark passes in silence over a part in a plain subfolder, or beside `key=value` folders.

    So it does over a file with a hidden name, even one that it is given outright.
    """
    layouts = {(len(path_within(source, file)[:-1]), *partition_values(source, file)) for file in files}
    depth, *keys = layouts.pop()
    odd_names = any(is_hidden(file.name) or file.name.endswith("._COPYING_") for file in files)
    return not layouts and depth == len(keys) and not odd_names


def different_columns(
    first: Location, its_names: Iterable[str], file: Location, names: Iterable[str]
) -> FileError:
    return FileError(
        f"{file} and {first} differ in the columns {examples(sorted(set(its_names) ^ set(names)))}. "
        "A folder must hold only the parts of one table."
    )


def read_parts(
    source: Location, files: list[Location], read: Callable[[Location], Iterator[pa.Table]]
) -> Iterator[pa.Table]:
    """The rows of all the files, with the columns in the order and spelling of the first."""
    first, names = files[0], dict[str, str]()
    for file in files:
        with reading(file):
            for rows in read(file):
                for key, value in partition_values(source, file).items():
                    if key not in rows.column_names:
                        rows = rows.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(rows)))
                found = {header_key(name): name for name in rows.column_names}
                if len(found) < rows.num_columns:
                    twins = [name for name in rows.column_names if found[header_key(name)] != name]
                    raise FileError(f"{file} has more than one column like {examples(twins)}. Rename one.")
                if not names:
                    first, names = file, found
                if found.keys() != names.keys():
                    raise different_columns(first, names, file, found)
                yield rows.select([found[key] for key in names]).rename_columns(list(names.values()))
