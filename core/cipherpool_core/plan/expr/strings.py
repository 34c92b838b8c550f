"""What the functions of text mean, in Python: for constants, for categories and for the answer."""

import fnmatch
import glob
import re
from collections.abc import Callable
from typing import Any

_PATTERN_PARTS = re.compile(r"\\?.", re.DOTALL)


def lower(text: str) -> str:
    """As in PostgreSQL, a change of case takes each character by itself, and never changes the length."""
    return "".join(character.lower()[0] for character in text)


def upper(text: str) -> str:
    return "".join(next(x for x in (c.upper(), c.title(), c) if len(x) == 1) for c in text)


def translated(pattern: str, any_run: str, any_one: str, escape: Callable[[str], str]) -> str:
    """Rewrites a pattern of LIKE in another syntax."""
    wild = {"%": any_run, "_": any_one}
    return "".join(wild.get(part) or escape(part[-1]) for part in _PATTERN_PARTS.findall(pattern))


def like(text: str, pattern: str) -> bool:
    """`fnmatch` does not backtrack over earlier wildcards, so no pattern takes exponential time."""
    return fnmatch.fnmatchcase(text, translated(pattern, "*", "?", glob.escape))


def substring(text: str, start: int, count: int | None = None) -> str:
    first = int(start) - 1
    return text[max(first, 0) : None if count is None else max(first + int(count), 0)]


MEANINGS: dict[str, Callable[..., Any]] = {
    "lower": lower,
    "upper": upper,
    "btrim": str.strip,
    "ltrim": str.lstrip,
    "rtrim": str.rstrip,
    "substring": substring,
    "length": len,
    "||": str.__add__,
    "like": like,
    "ilike": lambda text, pattern: like(lower(text), lower(pattern)),
}
