"""`InputError`, raised for bad input or settings, and helpers that word its messages."""

import difflib
from collections.abc import Iterable
from itertools import islice

EXAMPLES = 5


class InputError(ValueError):
    """Bad input or config. The message names the table, the cause and, where it can, the fix."""


class EmptyTableError(InputError):
    """The `InputError` for an input table that has no rows."""


def examples(values: Iterable[object], limit: int = EXAMPLES) -> str:
    """Join the first `limit` values as text for a message, as in `'a', 'b', ...`.

    Each is quoted, so that spaces and control characters show, and is cut to 80 characters.
    """
    shown = [repr(str(value)[:80]) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 pair` and `1,200 pairs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known word closest to a mistyped one, or "" if none is close."""
    lowered = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), lowered, 1)
    return f" Did you mean {lowered[close[0]]!r}?" if close else ""
