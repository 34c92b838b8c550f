"""Turns the rows that a client picks, in a file or in a program, into positions in the hosted tables."""

import csv
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from cipherpool._internal.offline import FilePath, read_document
from cipherpool_core.errors import DataError, InputError
from cipherpool_core.study import document
from cipherpool_core.subjects.hosted.client import Selection
from cipherpool_core.subjects.hosted.query import MAX_WEIGHT
from cipherpool_core.text import printable

MAX_FILE = 200 * 10**6

Key = TypeVar("Key", int, str)
Picks = Iterable[Key] | Mapping[Key, int]
"""The picked rows' numbers or ids, or a mapping from each to its weight."""

_WHOLE = re.compile(r"([-+]?[0-9]{1,18})(?:\.0{1,2})?").fullmatch  # 1.000 could be a thousand.
_ROW_HEADER = re.compile(r"(rows?|line)?[ _]?(s|numbers?|num|no\.?|n|index|id|#)?", re.IGNORECASE).fullmatch
_WEIGHT_HEADER = re.compile(r"w|weights?", re.IGNORECASE).fullmatch
_GROUPED = re.compile(r"[0-9]{1,3}(,[0-9]{3})+").fullmatch


class _Lines(list[Any]):
    """Picks that were read from a file. Only the table can tell whether the first line is a header or an id."""


def _whole(text: str) -> int | None:
    match = _WHOLE(text.replace("\u2212", "-"))
    return int(match[1]) if match else None


def _cells(line: str, weighted: bool) -> list[str]:
    if not weighted and '"' not in line:
        return [line.rstrip(",;").strip()]
    delimiter = next((mark for mark in "\t;," if mark in line), " " if weighted else ",")
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_picks(path: FilePath, by_id: bool, weighted: bool) -> Any:
    return parse_picks(document.decode(read_document(path, MAX_FILE), str(path)), str(path), by_id, weighted)


def parse_picks(text: str, path: str, by_id: bool, weighted: bool) -> Any:
    """Parses lines that each hold a row's number or id, and then its weight if `weighted`. There may be a header."""
    found: dict[int | str, int] = {}
    lines = re.split(r"\r\n?|\n", text)
    filled = ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip(' \t\xa0,;"'))
    for at, (number, line) in enumerate(filled):

        def wrong(what: str, hint: str | None = None) -> DataError:
            return DataError(printable(f"{path}, line {number}: {what}."), hint)  # noqa: B023

        try:
            cells = _cells(line, weighted)
        except csv.Error:
            raise wrong("this cannot be read") from None
        if len(cells) != 1 + weighted:
            raise wrong("a line must have a row and its weight" if weighted else "a line must have one row")
        key, weight = cells[0] if by_id else _whole(cells[0]), _whole(cells[1]) if weighted else 1
        if at == 0 and (_WEIGHT_HEADER(cells[1]) if weighted else not by_id and _ROW_HEADER(cells[0])):
            continue
        if not by_id and _GROUPED(line) and (not weighted or cells[1].startswith("0")):
            raise wrong(f"{line[:40]!r} looks like a number with a thousands separator", "Write only its digits.")
        if key is None:
            raise wrong(f"{cells[0][:40]!r} is not a row number", "For ids use --ids, and for weights add --weights.")
        if weight is None:
            raise wrong(f"the weight {cells[1][:40]!r} is not a whole number")
        if key in found:
            raise wrong(f"{str(key)[:40]} is picked twice", "To count a row twice, give it a weight.")
        found[key] = weight
    if not found:
        raise DataError(printable(f"{path} picks no rows."))
    return found if weighted else _Lines(found)


def _integers(values: Iterable[object], what: str) -> list[int]:
    try:
        listed = list(values)
        if any(isinstance(value, bool | np.bool_) for value in listed):
            raise TypeError
        return list(map(operator.index, listed))  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"Each {what} must be a whole number.") from None


def _selection(rows: Sequence[int], weights: Sequence[int]) -> Selection:
    if max(map(abs, weights), default=0) > MAX_WEIGHT:
        raise InputError(f"A weight must be from -{MAX_WEIGHT:,} to {MAX_WEIGHT:,}.")
    places, order = np.array(rows, np.int64), np.argsort(rows)
    if (np.diff(places[order]) == 0).any():
        raise InputError("A row is picked twice.", "To count a row twice, give it a weight.")
    return Selection(places[order], np.array(weights, np.int64)[order])


def _split(picks: Picks[Key]) -> tuple[list[Key], list[int]]:
    if isinstance(picks, str | bytes) or hasattr(picks, "columns"):
        raise InputError("Give the picked rows as a list, or as a mapping to their weights.")
    keys = list(picks)
    return keys, _integers(picks.values(), "weight") if isinstance(picks, Mapping) else [1] * len(keys)


def by_number(picks: Picks[int], count: int) -> Selection:
    keys, weights = _split(picks)
    rows = _integers(keys, "row number")
    if (outside := next((row for row in rows if not 1 <= row <= count), None)) is not None:
        raise InputError(f"There is no row {outside}: rows are counted from 1 to {count:,}.")
    return _selection([row - 1 for row in rows], weights)


def by_id(picks: Picks[str], sizes: Sequence[int], ids_of: Callable[[int], tuple[str, Sequence[str]]]) -> Selection:
    """Selects each id's row in every table that has it. `ids_of` gives the name of a table's id column, and its ids."""
    keys, weights = _split(picks)
    texts = [unicodedata.normalize("NFC", str(key)).strip() for key in keys]
    if len(wanted := dict(zip(texts, weights, strict=True))) < len(texts):
        raise InputError("An id is picked twice.", "To count a row twice, give it a weight.")
    found: dict[int, int] = {}
    unknown, headers = dict(wanted), {"id"}
    for table, start in enumerate([0, *accumulate(sizes[:-1])]):
        header, ids = ids_of(table)
        headers.add(header.casefold())
        for row, text in enumerate(ids, start):
            if text in wanted:
                found[row] = wanted[text]
                unknown.pop(text, None)
    if isinstance(picks, _Lines) and texts[0].casefold() in headers:
        if unknown.pop(texts[0], None) is None:
            raise InputError("The first line could be a header, or an id.", "Remove it, or move it further down.")
        if len(texts) == 1:
            raise InputError("The file has a header, and picks no rows.")
    if unknown:
        first = printable(repr(next(iter(unknown))[:80]))
        raise InputError(f"No table has the id {first}{f', nor {len(unknown) - 1:,} more' * (len(unknown) > 1)}.")
    return _selection(list(found), list(found.values()))
