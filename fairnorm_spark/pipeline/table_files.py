"""What the files of a config's tables show before Spark starts."""

from collections.abc import Iterator

from fairnorm_spark.config.cases import cases
from fairnorm_spark.config.schema import CATALOG, Config, TableRef
from fairnorm_spark.errors import InputError
from fairnorm_spark.formats.request import reading
from fairnorm_spark.storage.files import Location

_SMALL_BYTES = 1 << 25


def _tables(config: Config) -> Iterator[tuple[str, Location | None]]:
    """Each table's key, and its place unless it is a DataFrame or in a catalog."""
    for case in cases(config):
        for key, ref in (*case.system, *case.protocol):
            if isinstance(ref, TableRef):
                yield key, Location.of(ref.path) if ref.path and not ref.path.startswith(CATALOG) else None


def require_files(config: Config) -> None:
    for key, place in _tables(config):
        if place:
            with reading(place):
                missing = not place.exists()
            if missing:
                raise InputError(f"{key.replace('_', ' ')}: {place} does not exist.")


def is_small(config: Config) -> bool:
    """Whether Spark itself will handle only a few megabytes."""
    size = 0
    for _, place in _tables(config):
        if not place:
            return False
        with reading(place):
            for file in place.files():
                if (size := size + file.info().size) > _SMALL_BYTES:
                    return False
    return not config.write_scores
