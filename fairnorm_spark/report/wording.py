"""How numbers and users' names are written, the same in the page, the terminal and the exports."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Format = Callable[[float], str]

UNDEFINED = "n/a"
NAMES_LISTED = 4

# Control characters, line separators, overrides of the writing direction, and what XML or UTF-8 forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LEFT_TO_RIGHT_MARK = "\u200e"


@dataclass(frozen=True)
class Statement:
    """A message of the report, as its full `text` and a `short` form for the top of the page.

    With no short form, it is not shown at the top.
    """

    text: str
    short: str = ""


def visible(text: object) -> str:
    """Escape the control and other unprintable characters in a user's text, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def quoted(name: str) -> str:
    """Put a user's name for something in double quotes, with unprintable characters escaped.

    A name written right to left is followed by a left-to-right mark, so that it cannot reorder the next
    number.
    """
    backwards = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in name)
    return f'"{visible(name)}"{_LEFT_TO_RIGHT_MARK if backwards else ""}'


def joined(parts: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def listed(names: Sequence[str]) -> str:
    """Quote and join the first few names, and count the rest, as in `"a", "b", "c", "d" and 2 more`."""
    shown = [quoted(name) for name in names[:NAMES_LISTED]]
    if len(names) > NAMES_LISTED:
        shown.append(f"{len(names) - NAMES_LISTED:,} more")
    return joined(shown)


def significant(value: float, digits: int = 3) -> str:
    """Write a number to this many significant digits, with no exponent, or `n/a` for NaN."""
    if math.isnan(value):
        return UNDEFINED
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")


def exact(value: float) -> str:
    """Write a float with all its digits, so that a threshold reads back exactly, or `n/a` for NaN."""
    return UNDEFINED if math.isnan(value) else repr(float(value))


def decimal(value: float, places: int = 3) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{places}f}"


def signed(value: float, places: int = 3) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:+.{places}f}"


def count(value: float) -> str:
    """Write a whole number with thousands separators, or `n/a` for NaN."""
    return UNDEFINED if math.isnan(value) else f"{int(value):,}"


def people(number: float, kind: str = "") -> str:
    """Write a number of people, as in `1 person` and `1,200 people`, with any `kind` before the noun."""
    return " ".join(filter(None, [count(number), kind, "person" if number == 1 else "people"]))


def times(ratio: float) -> str:
    """Write a ratio with two decimal places if it is under 2, one if under 20, and otherwise none."""
    if ratio == math.inf:
        return "unbounded"
    return UNDEFINED if math.isnan(ratio) else f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"


def hundredths(share: float) -> str:
    """Write a fraction as a percentage with two decimals and no % sign, as in `99.25`.

    More decimals are added if a value strictly between 0 and 1 would round to 0 or 100.
    """
    places = 2
    while 0 < share < 1 and round(100 * share, places) in (0, 100) and places < 12:
        places += 1
    return decimal(100 * share, places)


def points(difference: float) -> str:
    """Write a difference of two fractions in percentage points, signed and to two decimals, as in `+1.25`."""
    return signed(100 * difference, 2)


def percent(rate: float) -> str:
    """Write an error rate, which may be very small, in percent to three significant digits."""
    if math.isnan(rate):
        return UNDEFINED
    return f"{hundredths(rate) if 0.999 < rate < 1 else significant(100 * rate)}%"


def interval(low: float, high: float, write: Format) -> str:
    """Write an interval as `1.2 to 1.9`, with each end formatted by `write`, or no text if both ends are NaN.

    An open interval is written as `at least 1.2`, `at most 1.9` or `unbounded`.
    """
    if math.isnan(low) and math.isnan(high):
        return ""
    if not math.isfinite(high):
        return f"at least {write(low)}" if math.isfinite(low) else "unbounded"
    return f"{write(low)} to {write(high)}" if math.isfinite(low) else f"at most {write(high)}"


def with_interval(row: Mapping[str, float], column: str, write: Format, unit: str = "") -> str:
    """Write the figure in `row[column]` with its interval, as in `1.5 (95% interval 1.2 to 1.9)`."""
    span = interval(row[f"{column}_low"], row[f"{column}_high"], write)
    return f"{write(row[column])}{unit}" + (f" (95% interval {span})" if span else "")


def rounded_up(estimate: float) -> int:
    """Round an estimate up to two significant digits."""
    step = 10 ** max(len(str(int(estimate))) - 2, 0)
    return int(math.ceil(estimate / step) * step)


def about(estimate: float) -> str:
    """Write an estimated count rounded up to two significant digits, as in `1,300` and `56 million`."""
    number = rounded_up(estimate)
    for size, name in ((10**12, "trillion"), (10**9, "billion"), (10**6, "million")):
        if number >= size:
            return f"{number / size:,g} {name}"
    return count(number)


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
