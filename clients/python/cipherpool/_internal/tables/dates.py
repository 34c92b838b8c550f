"""The ways that people write a date."""

import re
from datetime import date, datetime
from typing import NamedTuple

from cipherpool._internal.tables.labels import fold
from cipherpool_core.study.columns import EPOCH

ORDERS = ("dmy", "mdy", "ymd")

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?[.,]? ")
_TIME = re.compile(
    r"(?:(?:t|,? (?:at )?)(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?|t[0-2]\d{5})"
    r" ?(?:z|utc|gmt)?(?:[-+]\d\d(?::?\d\d)?)?$"
)
_NUMERIC = re.compile(r"(\d{1,4})([-/. ]) ?(\d{1,2})\2 ?(\d{1,4})\.?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})\u5e74?(\d\d|\d(?=\u6708))\u6708?(\d\d|\d(?=\u65e5))\u65e5?", re.ASCII)
_WORD = re.compile(r"([0-9]{1,4})(?:st|nd|rd|th)?|([a-z]+)")


class Day(NamedTuple):
    year: int
    month: int
    day: int
    short: bool = False
    """The year was written without its century."""

    def code(self, century: int = 0) -> int | None:
        try:
            return (date(century + self.year, self.month, self.day) - EPOCH).days
        except ValueError:
            return None

    def codes_within(self, low: int, high: int) -> list[int]:
        """What a short year can mean between two codes."""
        first, last = (date.fromordinal(EPOCH.toordinal() + code).year // 100 for code in (low, high))
        codes = (self.code(100 * century) for century in range(first, last + 1))
        return [code for code in codes if code is not None and low <= code <= high]


def _day(year: str, month: str | int, day: str) -> Day | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    found = Day(int(year), int(month), int(day), len(year) == 2)
    return found if found.code(2000 if found.short else 0) is not None else None


def read_date(text: str, pattern: str | None = None, year_first: bool = False) -> dict[str, Day]:
    """The day under each order that can read the text. A time of day is dropped."""
    if pattern:
        try:
            moment = datetime.strptime(text, pattern)  # noqa: DTZ007
        except ValueError:
            return {}
        short = "%y" in pattern
        year = moment.year % 100 if short else moment.year
        return dict.fromkeys(ORDERS, Day(year, moment.month, moment.day, short))
    if len(text) > 80:
        return {}
    text = _TIME.sub("", _WEEKDAY.sub("", fold(text)))
    days: list[Day | None]
    if match := _NUMERIC.fullmatch(text):
        a, _, b, c = match.groups()
        days = [_day(a, b, c)] * 3 if len(a) == 4 else [_day(c, b, a), _day(c, a, b), _day(a, b, c)]
    elif match := _YEAR_FIRST.fullmatch(text):
        days = [_day(*match.groups())] * 3
    else:
        days = _named_month(text.replace(" of ", " "), year_first)
    return {order: day for order, day in zip(ORDERS, days, strict=False) if day}


def _named_month(text: str, year_first: bool) -> list[Day | None]:
    words = _WORD.findall(text)
    numbers = [number for number, _ in words if number]
    names = [name for _, name in words if name]
    if len(numbers) != 2 or len(names) != 1 or names[0] not in _MONTHS or _WORD.sub("", text).strip(" ,./-'"):
        return []
    first, second = numbers
    year, day = (first, second) if len(first) == 4 or (year_first and len(second) < 4) else (second, first)
    return [_day(year, _MONTHS[names[0]], day)] * 3


def iso_code(text: str) -> int | None:
    """A date as a study or a mapping writes it."""
    days = set(read_date(text).values())
    day = days.pop() if len(days) == 1 else None
    return day.code() if day and not day.short else None
