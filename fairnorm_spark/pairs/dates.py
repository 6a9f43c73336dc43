"""Read a column of dates, however it was saved, as the period of each row. Times are taken in UTC."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser  # type: ignore[import-untyped]

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import MISSING_LABELS, SPACES
from fairnorm_spark.periods import Every
from fairnorm_spark.stats.arrays import Ints

UNDATED = -1  # in place of a day
YEAR_LAST = r"^(\d{1,2})[/-](\d{1,2})[/-]\d{2}"  # as in 05/06/2026, which may be in May or in June
_DAY_FIRST = r"^\d{1,2}[.] ?\d{1,2}[.]"  # nobody writes 05.06.2026 for a day in May
_TIME_OF_DAY = r"(?i)[ T,]+\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?$"
_LAST_DAY = 47_482  # 1 January 2100
_ADVICE = "Save the dates as timestamps, or as text like 2026-05-31."


@dataclass(frozen=True, kw_only=True)
class Calendar:
    """Assigns dates to periods, which are days, weeks, months or quarters, as `every` says.

    A period's number is its first day, in days since 1 January 1970. Weeks start on Monday.
    """

    column: str  # the user's name for it
    every: Every
    day_first: bool | None = None  # of dates like 05/06/2026; None if the table showed none

    def periods(self, values: pa.Array | pa.ChunkedArray) -> Ints:
        """Return the first day of each date's period, in days since 1970, or UNDATED for a missing date.

        The dates may be timestamps, dates, text or numbers. Raise `InputError` for one that is unreadable,
        ambiguous or outside 1970 to 2099.
        """
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        days = np.concatenate([np.empty(0, np.int64), *map(self._days, chunks)])
        first_days = np.arange(UNDATED, days.max(initial=0) + 1)  # few, so each is worked out once
        if self.every == "week":
            first_days = first_days - (first_days + 3) % 7  # day 0 was a Thursday
        elif self.every != "day":
            months = first_days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
            months -= months % 3 if self.every == "quarter" else 0
            first_days = months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        first_days[0] = UNDATED
        return np.asarray(first_days.take(days - UNDATED), np.int32)

    def _days(self, values: pa.Array) -> Ints:
        """Convert dates of any column type to days since 1970, with UNDATED for a missing one."""
        kind = values.type
        if values.null_count == len(values):
            return np.full(len(values), UNDATED, np.int64)
        if pa.types.is_dictionary(kind):
            days = np.append(self._days(values.dictionary), UNDATED)
            return np.asarray(days.take(values.indices.fill_null(-1).to_numpy()))
        if pa.types.is_timestamp(kind):
            per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[kind.unit]
            return self._checked(
                values, values.cast(pa.int64()).fill_null(0).to_numpy() // (86_400 * per_second)
            )
        if pa.types.is_date(kind):
            return self._checked(values, values.cast(pa.date32()).cast(pa.int32()).fill_null(0).to_numpy())
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return self._days_of_text(values)
        return self._days_of_numbers(values.cast(pa.float64(), safe=False))

    def _checked(self, values: pa.Array, days: Ints) -> Ints:
        """Return `days` with UNDATED where a value is null, or raise `InputError` for an implausible date.

        A date must lie from 8 January 1970 to the end of 2099, so a zero that stands for "none" raises too.
        """
        is_dated = np.asarray(values.is_valid())
        if len(odd := np.flatnonzero(is_dated & ((days < 7) | (days >= _LAST_DAY)))):
            raise self._error(values[odd[0]].cast(pa.string()), "which is no date from 1970 to 2099")
        return np.where(is_dated, days, UNDATED).astype(np.int64)

    def _days_of_numbers(self, values: pa.Array) -> Ints:
        """Convert numbers like 20260531, or Unix times in seconds or finer, to days since 1970.

        A number's size tells which it is, since the ranges do not overlap after 1973. NaN and null give
        UNDATED. Raise `InputError` for any other number, such as a spreadsheet's day number.
        """
        values = pc.if_else(pc.is_nan(values), None, values)
        numbers = values.fill_null(1e9).to_numpy()
        is_compact = (numbers >= 19_700_101) & (numbers <= 20_991_231)
        if len(odd := np.flatnonzero(~is_compact & ~((numbers >= 1e8) & (numbers < 1e19)))):
            raise self._error(
                f"{numbers[odd[0]]:g}", "which could be a spreadsheet's day number or something else"
            )
        thousands = np.floor(np.log10(np.maximum(numbers / 1e8, 1)) / 3)
        days = (numbers / 1000**thousands // 86_400).astype(np.int64)
        if is_compact.any():
            distinct, places = np.unique(numbers[is_compact].astype(np.int64), return_inverse=True)
            days[is_compact] = np.array([self._day_of(str(number)) for number in distinct])[places]
        return self._checked(values, days)

    def _days_of_text(self, values: pa.Array) -> Ints:
        values = pc.utf8_trim(values.cast(pa.string()), SPACES)
        is_blank = pc.is_in(pc.utf8_lower(values), pa.array(["", "nat", *MISSING_LABELS]))
        values = pc.if_else(is_blank, None, values)
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC"), pa.float64()):  # the quick ways
            with suppress(pa.ArrowInvalid):
                return self._days(values.cast(kind))
        # With no time zone after it, the time of day changes nothing, and few distinct texts remain.
        coded = pc.replace_substring_regex(values, _TIME_OF_DAY, "").dictionary_encode()
        days = np.array([*map(self._day_of, coded.dictionary.to_pylist()), 0])
        return self._checked(values, days.take(coded.indices.fill_null(-1).to_numpy()))

    def _day_of(self, text: str) -> int:
        """Parse one date as days since 1970. Raise `InputError` if it is invalid, ambiguous or too vague."""
        day_first = bool(re.match(_DAY_FIRST, text))
        if re.match(YEAR_LAST, text):
            if self.day_first is None:
                raise self._error(text, "in which the day could be the first number or the second")
            day_first = self.day_first
        try:
            # What a text leaves out comes from the default, so two defaults show whether it is a whole date.
            with warnings.catch_warnings():
                warnings.simplefilter("error", parser.UnknownTimezoneWarning)
                first, second = (
                    parser.parse(text, default=default, dayfirst=day_first)
                    for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
                )
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning):
            raise self._error(text, "which is not a date, or has a time zone that is not an offset") from None
        lacks_day = first.day != second.day and self.every in ("day", "week")
        if lacks_day or (first.year, first.month) != (second.year, second.month):
            raise self._error(text, f"which does not say the {self.every}")
        moment = first.astimezone(timezone.utc) if first.tzinfo else first
        return int(moment.toordinal() - datetime(1970, 1, 1).toordinal())

    def _error(self, value: object, problem: str) -> InputError:
        return InputError(f"{self.column} holds {examples([value])}, {problem}. {_ADVICE}")
