"""Calendar arithmetic on dates that are given as days since 1970."""

import calendar
from collections.abc import Callable, Iterator
from datetime import date, timedelta

from cipherpool_core.study.columns import EPOCH

FIRST_DAY, LAST_DAY = (date.min - EPOCH).days, (date.max - EPOCH).days

UNITS: dict[str, tuple[Callable[[date], date], int]] = {
    "day": (lambda day: day, 1),
    "week": (lambda day: day - timedelta(day.weekday()), 7),
    "month": (lambda day: day.replace(day=1), 31),
    "quarter": (lambda day: date(day.year, day.month - (day.month - 1) % 3, 1), 92),
    "year": (lambda day: date(day.year, 1, 1), 366),
}
"""Each unit of DATE_TRUNC, with a function from a date to its period's first day, and the most days in a period."""

FIELDS: dict[str, tuple[Callable[[date], int], tuple[int, int] | None]] = {
    "year": (lambda day: day.year, None),
    "quarter": (lambda day: (day.month + 2) // 3, (1, 4)),
    "month": (lambda day: day.month, (1, 12)),
    "day": (lambda day: day.day, (1, 31)),
    "dow": (lambda day: day.isoweekday() % 7, (0, 6)),
}
"""Each field of EXTRACT, with a function that reads it from a date and, if the field repeats, its range."""


def truncated(unit: str, days: int) -> int:
    return (UNITS[unit][0](EPOCH + timedelta(days)) - EPOCH).days


def extracted(field: str, days: int) -> int:
    return FIELDS[field][0](EPOCH + timedelta(days))


def months_later(count: int, days: int) -> int:
    """Keeps the day of the month, or takes the last one of a month that is too short. Raises `ValueError`."""
    day = EPOCH + timedelta(days)
    year, month = divmod(12 * day.year + day.month - 1 + count, 12)
    return (date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1])) - EPOCH).days


def periods(unit: str, first: int, last: int) -> Iterator[int]:
    """Yields each period's first day, from the period that starts on `first` to the one that starts on `last`."""
    while first < last:
        yield first
        first = truncated(unit, first + UNITS[unit][1])
    yield last
