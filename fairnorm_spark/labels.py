"""How demographic labels become groups."""

import unicodedata
from collections.abc import Iterable

EVERYONE = "all"
SEPARATOR = " / "


def fold(label: str) -> str:
    """Labels that differ only in letter case, surrounding spaces or Unicode form fold to the same text."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", label.strip()).casefold())


def group_name(labels: Iterable[str]) -> str:
    """The name of the intersection of one label for each attribute; `all` for no attribute."""
    return SEPARATOR.join(label.strip() for label in labels) or EVERYONE
