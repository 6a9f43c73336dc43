"""How a group looks in every figure: its colour, its line, and its name cut to fit."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rich.cells import cell_len

from fairnorm_spark.config.policy import BASELINE
from fairnorm_spark.report.cases import CaseView
from fairnorm_spark.report.wording import visible
from fairnorm_spark.vocabulary import VOCABULARIES

# Okabe and Ito's colours for colour-blind readers, without the yellow, which is faint on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)), (0, (2.5, 2.5)), (0, (10, 2)))
_MARKERS = "osD^vP"
_LETTER = 0.066  # inches
_ROOM = 30  # letters


def styles(case: CaseView) -> dict[str, dict[str, Any]]:
    """Map each group's name to its matplotlib `color`, `linestyle` and `marker`.

    The style follows from the group's place in the whole result, so a group looks the same in every figure.
    """
    tables = [case.result.table(vocabulary.table("groups")) for vocabulary in VOCABULARIES.values()]
    return {
        group: {
            "color": COLOURS[place % len(COLOURS)],
            "linestyle": _DASHES[place // len(COLOURS) % len(_DASHES)],
            "marker": _MARKERS[place % len(_MARKERS)],
        }
        for place, group in enumerate(
            dict.fromkeys(group for rows in tables for group in rows["group"].unique())
        )
    }


def _width(text: str) -> float:
    """Estimate a text's width in average letters."""
    return sum(
        1.7 if letter in "MWmw@%" else 1.2 if letter.isupper() else cell_len(letter) for letter in text
    )


def _start(text: str, room: float) -> str:
    """Return the longest prefix of a text that fits a width of `room` average letters."""
    return text[: sum(used <= room for used in accumulate(map(_width, text)))]


def _shorten(name: str) -> str:
    """Cut the middle out of a long name, since intersections often differ only at one end."""
    text = visible(name)
    if _width(text) <= _ROOM:
        return text
    return f"{_start(text, _ROOM / 2)}…{_start(text[::-1], _ROOM / 2 - 2)[::-1]}"


def short(names: Sequence[str]) -> list[str]:
    """Make chart labels of names, cutting the middle out of long ones.

    Labels that come out the same get a number to tell them apart: the name's place in sorted order.
    """
    labels = [_shorten(name) for name in names]
    repeated, order = Counter(labels), sorted(names)
    return [
        f"{label} ({order.index(name) + 1})" if repeated[label] > 1 else label
        for name, label in zip(names, labels, strict=True)
    ]


def of_groups(case: CaseView, groups: Sequence[str]) -> list[str]:
    """Return a short chart label for each group, with `*` on those set aside for having too few people."""
    aside = set(case.set_aside)
    return [
        f"{label} *" if group in aside else label for group, label in zip(groups, short(groups), strict=True)
    ]


def note(case: CaseView, shown: Sequence[str]) -> str:
    """Write a chart's footnote, which explains the `*` on groups set aside and says if groups are omitted."""
    mark = (
        "* Too few people: set aside, and in no fairness figure." if set(shown) & set(case.set_aside) else ""
    )
    return f"{mark} {case.omission_note(shown)}".strip()


def margin(labels: Sequence[str]) -> float:
    """Estimate the margin, in inches, that the widest of these labels needs beside an axis."""
    return 0.25 + _LETTER * max(map(_width, labels), default=0)


def stage_titles(case: CaseView) -> list[str]:
    """Return a chart's panel titles: before and after normalization, or one if no method is compared."""
    if not case.after:
        return ["No normalization" if case.first_method == BASELINE else "As shipped"]
    return ["Before: no normalization", f"After: {_shorten(case.after[0])}"]
