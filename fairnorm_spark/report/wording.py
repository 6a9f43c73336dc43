"""How numbers and users' names are written, the same in the page, the terminal and the exports."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

Format = Callable[[float], str]

UNDEFINED = "n/a"
NAMES_LISTED = 4

# Control characters, line separators, overrides of the writing direction, and what XML or UTF-8 forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LEFT_TO_RIGHT_MARK = "\u200e"


def visible(text: object) -> str:
    """Spell out each character of a user's text that would act instead of showing, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def quoted(name: str) -> str:
    """Quote a name for a sentence, so that one written right to left does not reorder the next number."""
    backwards = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in name)
    return f'"{visible(name)}"{_LEFT_TO_RIGHT_MARK if backwards else ""}'


def listed(names: Sequence[str]) -> str:
    shown = [quoted(name) for name in names[:NAMES_LISTED]]
    if len(names) > NAMES_LISTED:
        shown.append(f"{len(names) - NAMES_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def significant(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return UNDEFINED
    return np.format_float_positional(value, precision=digits, fractional=False, trim="-")


def exact(value: float) -> str:
    """Write every digit, for a threshold that someone may copy into a system."""
    return UNDEFINED if math.isnan(value) else repr(float(value))


def decimal(value: float, places: int = 3) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{places}f}"


def signed(value: float, places: int = 3) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:+.{places}f}"


def count(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{int(value):,}"


def hundredths(share: float) -> str:
    """Write a share in percent to two places, or as many more as keep it from reading as 0 or 100."""
    places = 2
    while 0 < share < 1 and round(100 * share, places) in (0, 100) and places < 12:
        places += 1
    return decimal(100 * share, places)


def points(difference: float) -> str:
    """Write a difference of two shares in percentage points."""
    return signed(100 * difference, 2)


def percent(rate: float) -> str:
    """Write an error rate, which may be very small, in percent to three significant digits."""
    if math.isnan(rate):
        return UNDEFINED
    return f"{hundredths(rate) if 0.999 < rate < 1 else significant(100 * rate)}%"


def interval(low: float, high: float, write: Format) -> str:
    """Write an interval as `1.2 to 1.9`, or as no text if it was not computed."""
    if math.isnan(low) and math.isnan(high):
        return ""
    if not math.isfinite(high):
        return f"at least {write(low)}" if math.isfinite(low) else "unbounded"
    return f"{write(low)} to {write(high)}" if math.isfinite(low) else f"at most {write(high)}"


def point_name(target_fmr: float | None) -> str:
    return "the fixed threshold" if target_fmr is None else f"target FMR {significant(100 * target_fmr, 6)}%"
