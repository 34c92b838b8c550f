"""Small helpers for text that people read and write."""

import difflib
from collections.abc import Iterable
from datetime import datetime, timezone


def listing(items: Iterable[object], word: str = "and", most: int | None = None) -> str:
    """Joins items as `a, b and c`, cutting the list short after `most` of them."""
    names = [str(item) for item in items]
    if most is not None and len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a hint that names the closest choice, or lists the choices if none is close."""
    known = list(choices)
    near = difflib.get_close_matches(word[:100], known, n=1)
    return f"Did you mean {near[0]}?" if near else f"The choices are {listing(known, most=20)}."


def printable(text: str) -> str:
    """Escapes characters that could control a terminal or reorder a line. Use it to show anyone else's text."""
    return "".join(c if c.isprintable() or c in "\n\u00a0" else ascii(c)[1:-1] for c in text)


def decoded(content: bytes) -> str:
    """Decodes UTF-8, or what a byte order mark says: Windows editors write one, and PowerShell's `>` writes UTF-16."""
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return content.decode("utf-32" if content[2:4] == b"\0\0" else "utf-16")
    return content.decode("utf-8-sig")


def size(byte_count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count} B"


UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def duration(seconds: int) -> str:
    return next(counted(seconds // length, unit) for unit, length in UNITS.items() if seconds % length == 0)


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
