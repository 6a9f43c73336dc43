"""What a reader is asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from fairnorm_spark.errors import InputError, Warn
from fairnorm_spark.formats.headers import OWN_COLUMNS, Kind, header_key
from fairnorm_spark.storage.files import Location


@dataclass(frozen=True)
class Request:
    kind: Kind | None  # None leaves it to the file
    columns: Mapping[str, str]  # fairnorm's name -> the user's
    warn: Warn
    attributes: Sequence[str] = ()
    metadata: Location | None = None

    @property
    def own_columns(self) -> list[str]:
        kinds = [self.kind] if self.kind else list(OWN_COLUMNS)
        return list(dict.fromkeys(name for kind in kinds for name in OWN_COLUMNS[kind]))

    def find(self, column: str, names: Iterable[str]) -> str | None:
        """Which of a table's `names` is fairnorm's `column`: the one that the user mapped, else its own."""
        by_key = {header_key(name): name for name in names}
        return by_key.get(header_key(self.columns.get(column, column)), by_key.get(header_key(column)))


class FileError(InputError):
    """Bad input, with a message that already names the file."""


@contextmanager
def reading(file: Location) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with it."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{file}: {error}") from error
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{file} cannot be read, and may be damaged or cut short: {error}") from error
