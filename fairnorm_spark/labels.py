"""The one rule by which ids and labels are read, and how labels become groups."""

import re
import unicodedata
from collections.abc import Iterable

EVERYONE = "all"
SEPARATOR = " / "
# What `str.strip` removes. It is spelled out so that Arrow and Spark can trim the very same characters.
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Text such as `17.0` or `-0.0`, which is how a whole number looks once its column has held a null.
WHOLE_NUMBER = r"^(?:-?(0)|(-?[1-9][0-9]*))\.0$"


def canonical(text: str) -> str:
    """Trim an id or a label, and read `17.0` as `17`. Other text, such as `007` or `1.10`, stays as it is."""
    return re.sub(WHOLE_NUMBER, r"\1\2", text.strip())


def fold(label: str) -> str:
    """Return one text for labels that differ only in letter case, Unicode form or how they were saved."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", canonical(label)).casefold())


def group_name(labels: Iterable[str]) -> str:
    """Name the group that has one label for each attribute. With no attribute, the name is `all`."""
    return SEPARATOR.join(label.strip() for label in labels) or EVERYONE
