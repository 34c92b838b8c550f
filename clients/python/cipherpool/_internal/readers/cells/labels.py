"""Looks a cell up among declared spellings: categories, missing codes and a party's own codes."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

NULL_WORDS = ("", "na", "n/a", "#n/a", "null", "nan", "?")
"""The words that mean NULL, in the form that `fold` returns."""

_INVISIBLE = "\ufeff\u200b\u200e\u200f"
_FOLDS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---", _INVISIBLE)
_SPREADSHEET_TEXT = re.compile(r"=\"(.*)\"|'([-+0-9][^']*)")


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip().strip(_INVISIBLE).strip()
    wrapped = _SPREADSHEET_TEXT.fullmatch(text)
    return (wrapped[1] or wrapped[2] or "") if wrapped else text


def fold(text: str) -> str:
    """Returns the text with its case, spacing, Unicode form and typographic punctuation normalised."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_FOLDS).casefold().split())


class Labels(Generic[T]):
    """Lookup tables for labels: by exact text, by folded text and by value. Each omits keys with several meanings."""

    def __init__(self, pairs: Iterable[tuple[str, T]], value: Callable[[str], Hashable | None]) -> None:
        self.exact = dict(pairs)
        self.folded = self._by(fold)
        self.by_value = self._by(value)

    def override(self, other: "Labels[T]") -> None:
        """Adds the spellings of `other`, which replace existing ones even if they differ in case."""
        self.exact = {key: value for key, value in self.exact.items() if fold(key) not in other.folded}
        self.exact |= other.exact
        self.folded |= other.folded
        self.by_value |= other.by_value

    def _by(self, key: Callable[[str], Hashable | None]) -> dict[Hashable, T]:
        meanings: dict[Hashable, set[T]] = {}
        for label, meaning in self.exact.items():
            meanings.setdefault(key(label), set()).add(meaning)
        return {at: found.pop() for at, found in meanings.items() if len(found) == 1 and at is not None}
