"""The one rule by which ids and labels are read, and how labels become groups."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

EVERYONE = "all"
NO_LABEL = "(no label)"  # of a gallery sample that a search keeps, although it has none
SEPARATOR = " / "
SIDES = ("gallery", "probe")
PAIR_IDS = ["gallery_id", "probe_id"]
# How pandas, Spark and databases write a missing value as text. In any letter case, these are no label.
MISSING_LABELS = ("nan", "<na>", "null")
# What `str.strip` removes. It is spelled out so that Arrow and Spark can trim the very same characters.
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Text such as `17.0` or `-0.0`, which is how a whole number looks once its column has held a null.
WHOLE_NUMBER = r"^(?:-?(0)|(-?[1-9][0-9]*))[.]0$"
# An id that was once a float with too few digits to hold it: `1.2345e+17`, or `.0` after about 2⁵³.
ROUNDED_ID = r"^-?([0-9]([.][0-9]+)?[eE][+][0-9]+|(9[0-9]{15}|[1-9][0-9]{16,})[.]0)$"
ROUNDED_ID_ADVICE = "a float that is too large to be an exact id. Save the ids as text or as integers."


def canonical(text: str) -> str:
    """Trim an id or a label, and read `17.0` as `17`. Other text, such as `007` or `1.10`, stays as it is."""
    return re.sub(WHOLE_NUMBER, r"\1\2", text.strip())


def is_missing(label: str | None) -> bool:
    """Tell whether a trimmed label is None, empty, or `nan`, `<na>` or `null` in any letter case.

    The texts `NA`, `None` and `unknown` are real labels.
    """
    return not label or label.lower() in MISSING_LABELS


def fold(label: str) -> str:
    """Return the key by which labels are compared: trimmed, `17.0` as `17`, case-folded, in Unicode NFC."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", canonical(label)).casefold())


def group_name(labels: Iterable[str]) -> str:
    """Join one label for each attribute into a group's name, such as `female / Asian`, or `all` if none."""
    return SEPARATOR.join(label.strip() for label in labels) or EVERYONE


def has_no_label(group: str) -> bool:
    """Tell whether a group's name starts with `(no label)`, as that of a search's unlabelled gallery does."""
    return group.startswith(NO_LABEL)


def label_columns(attributes: int, prefix: str = "") -> list[str]:
    """Name the columns that hold a table's labels inside fairnorm: `label_0`, `label_1` and so on."""
    return [f"{prefix}label_{index}" for index in range(attributes)]


def band_names(edges: Sequence[float]) -> list[str]:
    """Name the ranges that rising edges cut a number into.

    The edges 18 and 40 give `under 18`, `18 to under 40` and `40 or more`.
    """
    ends = [f"{edge:.15g}" for edge in edges]
    return [f"under {ends[0]}", *(f"{a} to under {b}" for a, b in pairwise(ends)), f"{ends[-1]} or more"]


def banded(label: str, edges: Sequence[float]) -> str:
    """Return the name of the range that a numeric label falls in, such as `18 to under 40` for `25`.

    A label that is not a number, or any label if there are no `edges`, is returned as it is.
    """
    with suppress(ValueError):
        if edges and not math.isnan(number := float(label)):
            return band_names(edges)[bisect_right(edges, number)]
    return label
