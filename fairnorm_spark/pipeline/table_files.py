"""Look at the files of a config's tables before Spark starts."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import CATALOG, Config, TableRef
from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.request import reading
from fairnorm_spark.storage.files import Location


def _tables(config: Config) -> Iterator[tuple[str, TableRef]]:
    for case in cases(config):
        yield from ((key, ref) for key, ref in (*case.system, *case.protocol) if isinstance(ref, TableRef))


def _place(path: str | None) -> Location | None:
    return Location.of(path) if path and not path.startswith(CATALOG) else None


def input_places(config: Config) -> list[Location]:
    """Return the files and folders that the config names as tables, and stop if one does not exist."""
    named = {_place(path): key for key, ref in _tables(config) for path in (ref.path, ref.metadata)}
    for place in filter(None, named):
        with reading(place):
            missing = not place.exists()
        if missing:
            raise InputError(f"{named[place].replace('_', ' ')}: {place} does not exist.")
    return list(filter(None, named))


def input_files(config: Config) -> Iterator[Location]:
    """Yield every file that the tables are read from, including those behind a Spark DataFrame."""
    for place in input_places(config):
        with reading(place):
            yield from place.files()
    for _, ref in _tables(config):
        with suppress(Exception):  # not a Spark DataFrame, or a platform that hides its files
            for uri in ref.frame.inputFiles():
                yield Location.of(uri if uri.startswith("file:") else unquote(uri))
