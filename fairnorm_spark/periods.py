"""The names of periods: `2026-05-31`, `2026-W22`, `2026-05` and `2026-Q2`. Those of one kind sort by time."""

import re
from datetime import date, timedelta
from typing import Literal

Every = Literal["day", "week", "month", "quarter"]

NO_DATE = "(no date)"  # stands for the period of the rows that have none
_EPOCH = date(1970, 1, 1)
_NAME = re.compile(r"(\d{4})-(?:(\d\d)(?:-(\d\d))?|W(\d\d)|Q([1-4]))")


def period_name(day: int, every: Every) -> str:
    """Name the day, ISO week, month or quarter that holds `day`, a number of days since 1 January 1970.

    The names look like `2026-05-31`, `2026-W22`, `2026-05` and `2026-Q2`.
    """
    moment = _EPOCH + timedelta(days=day)
    if every == "week":
        year, week, _ = moment.isocalendar()
        return f"{year}-W{week:02}"
    if every == "quarter":
        return f"{moment.year}-Q{(moment.month + 2) // 3}"
    return moment.isoformat()[: 10 if every == "day" else 7]


def first_day(name: str) -> date:
    """Return the first day of a period named like `2026-W22`. Raise `ValueError` if `name` names none."""
    if not (found := _NAME.fullmatch(name)):
        raise ValueError("should be a day, week, month or quarter: 2026-05-31, 2026-W22, 2026-05 or 2026-Q2")
    year, month, day, week, quarter = (int(part) if part else None for part in found.groups())
    assert year is not None
    if week is not None:
        return date.fromisocalendar(year, week, 1)
    if quarter is not None:
        return date(year, 3 * quarter - 2, 1)
    assert month is not None
    return date(year, month, 1 if day is None else day)
