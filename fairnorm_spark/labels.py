"""How demographic labels become groups."""

from collections.abc import Iterable

EVERYONE = "all"
SEPARATOR = " / "


def fold(label: str) -> str:
    """Labels that differ only in letter case or surrounding spaces fold to the same text."""
    return label.strip().casefold()


def group_name(labels: Iterable[str]) -> str:
    """The name of the intersection of one label for each attribute; `all` for no attribute."""
    return SEPARATOR.join(label.strip() for label in labels) or EVERYONE
