"""Timestamps, which are encoded as seconds since 1970 in UTC, and the time zones that people read them in."""

import re
from datetime import datetime, timedelta, timezone
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from cipherpool_core.text import printable

UTC = "UTC"
DAY = 86_400
MAX_SPAN = 400 * 366 * DAY
"""The longest time over which a zone's changes of offset are listed."""

_START = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SECOND = timedelta(seconds=1)
# Python's calendar less a few days at each end, so that every zone can show them.
FIRST, LAST = ((datetime(*day, tzinfo=timezone.utc) - _START) // _SECOND for day in ((1, 1, 5), (9999, 12, 27)))
# Newer versions of Python read more spellings, and every party must agree on what is valid.
_WRITTEN = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d)?(Z|[-+]\d\d(:\d\d)?)?)?", re.ASCII)


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime", "Factory"}


def is_zone(name: str) -> bool:
    return name == UTC or name in _zones()


def checked_zone(name: str) -> str:
    if not is_zone(name):
        raise ValueError("must be a time zone like UTC or Europe/Berlin")
    return name


def shown(seconds: int, zone: str) -> datetime:
    return (_START + seconds * _SECOND).astimezone(timezone.utc if zone == UTC else ZoneInfo(zone))


def offset(seconds: int, zone: str) -> int:
    """Returns how many seconds the zone's clocks are ahead of UTC at that time."""
    return (shown(min(max(seconds, FIRST), LAST), zone).utcoffset() or timedelta()) // _SECOND


def instants(wall: int, zone: str) -> list[int]:
    """Returns when the zone's clocks show `wall`, in order: twice if they repeat it, and never if they skip it."""
    candidates = {wall - offset(wall + margin, zone) for margin in (-DAY, DAY)}
    return sorted(seconds for seconds in candidates if seconds + offset(seconds, zone) == wall)


def day_start(days: int, zone: str) -> int:
    """Returns the first instant of a day: midnight or, where the clocks skip it, the time that they skip to."""
    return min(instants(days * DAY, zone), default=days * DAY - offset((days - 1) * DAY, zone))


@lru_cache(maxsize=64)
def offsets(low: int, high: int, zone: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the instants at which the offset changes between two times, and the offsets before, between and after."""
    changes, values = [], [offset(low, zone)]
    for before in range(low, high, DAY) if zone != UTC else ():
        after = min(before + DAY, high)
        if offset(after, zone) != values[-1]:
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if offset(middle, zone) == values[-1] else (before, middle)
            changes.append(after)
            values.append(offset(after, zone))
    return tuple(changes), tuple(values)


def parse(text: str, zone: str) -> int:
    """Parses a timestamp bound or literal into seconds since 1970, or raises a `ValueError` that says what is wrong."""
    match, name = _WRITTEN.fullmatch(text), printable(text[:50])
    try:
        whole = text.replace("Z", "+00:00") + (":00" if match and re.search(r":\d\d[-+]\d\d$", text) else "")
        moment = datetime.fromisoformat(whole if match else "")
    except ValueError:
        raise ValueError(f"{name} is not a timestamp like 2026-01-31 17:00:00") from None
    wall = (moment.replace(tzinfo=moment.tzinfo or timezone.utc) - _START) // _SECOND
    if not FIRST + DAY <= wall <= LAST - DAY:
        raise ValueError(f"{name} is too near the end of the years 1 to 9999")
    if match and not match["time"]:
        return day_start(wall // DAY, zone)
    found = [wall] if moment.tzinfo else instants(wall, zone)
    if len(found) != 1:
        raise ValueError(f"the clocks of {zone} {'repeat' if found else 'skip'} {name}, so write its offset too")
    return found[0]
