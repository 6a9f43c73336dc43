"""The one error that means "fix the input", and the wording that its messages share."""

from collections.abc import Callable, Iterable
from itertools import islice

Warn = Callable[[str], None]

EXAMPLES = 5


class InputError(ValueError):
    """Bad input or config. The message names the table, the cause and, where it can, the fix."""


class EmptyTableError(InputError):
    """A table has no rows."""


def examples(values: Iterable[object], limit: int = EXAMPLES) -> str:
    """The first few values, quoted, so that spaces and control characters show."""
    shown = [repr(str(value)[:80]) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def counted(count: int, noun: str) -> str:
    """`1 pair`, `1,200 pairs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
