"""Parses dates and times in the many ways that people write them, and finds the day or instant that they mean."""

import re
from datetime import date, datetime
from typing import NamedTuple

from cipherpool._internal.readers.cells.labels import fold
from cipherpool._internal.readers.findings import Unfit
from cipherpool._internal.readers.settings import AS_WRITTEN, setting
from cipherpool_core.study import clock
from cipherpool_core.study.columns import EPOCH

ORDERS = ("dmy", "mdy", "ymd")

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?[.,]? ")
_TIME = re.compile(
    r"(?:t|,? (?:at )?|(?<=\d{4}):)([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d|60)(?:[.,](\d+))?)?(?: ?([ap])\.?m\.?)?"
    r" ?(z|utc|gmt)?(?:([-+])([01]\d)(?::?([0-5]\d))?)?$"
)
_PACKED_TIME = re.compile(r"(?<=\dt\d\d)(\d\d)(\d\d)")
_NUMERIC = re.compile(r"(\d{1,4})([-/. ]) ?(\d{1,2})\2 ?(\d{1,4})\.?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})\u5e74?(\d\d|\d(?=\u6708))\u6708?(\d\d|\d(?=\u65e5))\u65e5?", re.ASCII)
_WORD = re.compile(r"([0-9]{1,4})(?:st|nd|rd|th)?|([a-z]+)")


class Day(NamedTuple):
    year: int
    month: int
    day: int
    short: bool = False
    """Whether the year was written without its century."""
    seconds: int = 0
    """The time of day, in seconds since midnight."""
    offset: int | None = None
    """The seconds ahead of UTC, if that is written."""
    fraction: bool = False
    """Whether a fraction of a second was dropped."""

    @classmethod
    def of(cls, day: date) -> "Day":
        if not isinstance(day, datetime):
            return cls(day.year, day.month, day.day)
        seconds, ahead = 3600 * day.hour + 60 * day.minute + day.second, day.utcoffset()
        offset = None if ahead is None else int(ahead.total_seconds())
        return cls(day.year, day.month, day.day, False, seconds, offset, bool(day.microsecond))

    def code(self, century: int = 0) -> int | None:
        try:
            return (date(century + self.year, self.month, self.day) - EPOCH).days
        except ValueError:
            return None

    def codes_within(self, low: int, high: int) -> list[int]:
        """Returns the codes from `low` to `high` that this date can have, given that its year has no century."""
        first, last = (date.fromordinal(EPOCH.toordinal() + code).year // 100 for code in (low, high))
        codes = (self.code(100 * century) for century in range(first, last + 1))
        return [code for code in codes if code is not None and low <= code <= high]


def _day(year: str, month: str | int, day: str) -> Day | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    found = Day(int(year), int(month), int(day), len(year) == 2)
    return found if found.code(2000 if found.short else 0) is not None else None


def read_date(text: str, pattern: str | None = None, year_first: bool = False) -> dict[str, Day]:
    """Returns the day under each order of day, month and year that can read the text."""
    if pattern:
        try:
            day = Day.of(datetime.strptime(text, pattern))  # noqa: DTZ007
        except ValueError:
            return {}
        day = day._replace(offset=0) if pattern.endswith(("Z", "UTC", "GMT")) else day
        return dict.fromkeys(ORDERS, day._replace(year=day.year % 100, short=True) if "%y" in pattern else day)
    if len(text) > 80:
        return {}
    text, *time = _TIME.split(_PACKED_TIME.sub(r":\1:\2", _WEEKDAY.sub("", fold(text))))
    days: list[Day | None]
    if match := _NUMERIC.fullmatch(text):
        a, _, b, c = match.groups()
        days = [_day(a, b, c)] * 3 if len(a) == 4 else [_day(c, b, a), _day(c, a, b), _day(a, b, c)]
    elif match := _YEAR_FIRST.fullmatch(text):
        days = [_day(*match.groups())] * 3
    else:
        days = _named_month(text.replace(" of ", " "), year_first)
    return {order: _at(day, time) if time else day for order, day in zip(ORDERS, days, strict=False) if day}


def _at(day: Day, time: list[str]) -> Day:
    hour, minute, second, fraction, half, utc, sign, hours, minutes, _ = time
    since = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
    seconds = 3600 * since + 60 * int(minute) + min(int(second or 0), 59)
    offset = int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0)) if sign else 0 if utc else None
    return day._replace(seconds=seconds, offset=offset, fraction=bool(int(fraction or 0)))


def _named_month(text: str, year_first: bool) -> list[Day | None]:
    words = _WORD.findall(text)
    numbers = [number for number, _ in words if number]
    names = [name for _, name in words if name]
    if len(numbers) != 2 or len(names) != 1 or names[0] not in _MONTHS or _WORD.sub("", text).strip(" ,./-'"):
        return []
    first, second = numbers
    year, day = (first, second) if len(first) == 4 or (year_first and len(second) < 4) else (second, first)
    return [_day(year, _MONTHS[names[0]], day)] * 3


def on_the_clock(text: str) -> int | None:
    """Parses a date or a time as a study or a mapping writes it, into seconds since 1970 and in no zone."""
    day, *others = set(read_date(text).values()) or [None]
    return (day.code() or 0) * clock.DAY + day.seconds if day and not (others or day.short) else None


def local_day(day: Day, days: int, zone: str | None) -> int:
    """Returns the code for a date column. One instant must not fall on two days at two parties."""
    if day.offset is None or zone == AS_WRITTEN:
        return days
    instant = days * clock.DAY + day.seconds - day.offset
    if not zone and instant // clock.DAY != days:
        hint = "Agree on a zone with the other parties, and set " + setting("timezone: UTC", f"timezone: {AS_WRITTEN}")
        raise Unfit("falls on another day in UTC", hint)
    return (instant + clock.offset(instant, zone)) // clock.DAY if zone else days


def instant_of(day: Day, days: int, zone: str, repeated: str | None) -> int:
    """Returns the code for a timestamp column."""
    wall = days * clock.DAY + day.seconds
    found = clock.instants(wall, zone) if day.offset is None else [wall - day.offset]
    if not day.seconds and day.offset is None:
        return clock.day_start(days, zone)
    if not found:
        raise Unfit(f"is a time that the clocks of {zone} skip", "For another zone, set " + setting("timezone: NAME"))
    if found[1:] and not repeated:
        hint = "Write its offset, or set " + setting("repeated_hour: first", "repeated_hour: second")
        raise Unfit(f"is a time that the clocks of {zone} show twice", hint)
    return found[-1 if repeated == "second" else 0]
