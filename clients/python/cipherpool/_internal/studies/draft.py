"""Drafts a study from a sample table.

What a study declares becomes public, so bounds are round numbers well clear of the sample's extremes, and
columns that could identify a person are left out.
"""

import itertools
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeGuard

from cipherpool._internal.offline import MappingLike, load_mapping
from cipherpool._internal.readers import Data, check_table, read_sample
from cipherpool._internal.readers.cells.dates import Day, read_date
from cipherpool._internal.readers.cells.keys import UNDECODED
from cipherpool._internal.readers.cells.labels import NULL_WORDS, fold
from cipherpool._internal.readers.cells.numbers import is_single, read_number, scaled
from cipherpool_core.errors import DataError, StudyError
from cipherpool_core.registry import admit
from cipherpool_core.study import Study
from cipherpool_core.study.columns import MAX_CODE
from cipherpool_core.study.currency import currencies
from cipherpool_core.text import counted

MAX_CATEGORIES = 50
MAX_PLACES = 6
RARE = 5

PUBLIC = (
    "Every participant and server will see these bounds and categories. They were drawn from your rows: "
    "check that they give nothing away, and that the other parties' values fit them."
)

_IDENTIFIER = re.compile(
    r"(^|_)(id|uuid|mrn|ssn|nhs|iban|phone|email|zip|postcode|surname|(first|last|full)_?name)($|_)"
)


@dataclass(frozen=True, repr=False)
class Draft:
    text: str
    """The YAML text of the study file."""

    warnings: tuple[str, ...]

    @property
    def study(self) -> Study:
        return Study.parse(self.text, "the draft")

    def __str__(self) -> str:
        return self.text


class _LeftOut(Exception):
    pass


def draft_study(
    data: Data, *, name: str | None = None, parties: Sequence[str] = ("us", "them"), mapping: MappingLike | None = None
) -> Draft:
    """Drafts a study from a file or data frame. Read its `warnings` before you show it to anyone."""
    settings = load_mapping(mapping)
    sample = read_sample(data, settings)
    lines: list[str] = []
    columns: dict[str, dict[str, Any]] = {}
    warnings = [PUBLIC]
    for header in sample.headers:
        column = _identifier(header, taken=[*columns, "party"])
        cells = not_null(sample.columns[header])
        try:
            columns[column] = _declare(column, cells, warnings) | ({} if header == column else {"source": header})
            lines.append(f"      {column}: {_flow(columns[column])}")
        except _LeftOut as reason:
            lines.append(f"      # {column} is left out: {reason}.")
    if "\ufffd" in "".join(lines):
        raise DataError(f"{sample.name} {UNDECODED.reason}.", UNDECODED.hint)
    if not columns:
        raise DataError(f"No column of {sample.name} holds numbers, dates, booleans or a few repeated labels.")

    def text(quote: str) -> str:
        head = [
            f"# A draft. {PUBLIC.partition('.')[0]}.",
            f"name: {_flow(name or (Path(data).name.partition('.')[0] if _is_file(data) else '') or 'study')}",
            f"parties: {_flow(list(parties))}",
            *("tables:", "  records:", f"    max_rows: {10**6 if sample.complete else 10**8}", "    columns:"),
        ]
        return "\n".join([*head, *lines, "query: |", *(f"  {line}" for line in _query(columns, quote)), ""])

    try:
        admit(Study.parse(study := text(""), "the draft"))
    except StudyError:  # A column may be named like a word of SQL.
        admit(Study.parse(study := text('"'), "the draft"))
    try:
        check_table(data, Study.parse(study).tables["records"], settings)
    except DataError as error:
        warnings.append(f"The table does not fit the draft yet:\n{error}")
    return Draft(study, tuple(warnings))


def not_null(cells: Sequence[object]) -> list[object]:
    return [cell for cell in cells if cell is not None and fold(str(cell).strip()) not in NULL_WORDS]


def places_of(values: Sequence[Decimal], most: int) -> int | None:
    """Returns the fewest decimal places that hold all the values, or None if more than `most` are needed."""
    fitting = (n for n in range(most + 1) if all(scaled(x, 10**n)[1] or is_single(x, 10**n) for x in values))
    return next(fitting, None)


def _is_file(data: Data) -> TypeGuard[str | Path]:
    return isinstance(data, str | Path) and os.path.exists(data)


def _identifier(header: str, taken: Sequence[str]) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", header) if not unicodedata.combining(c))
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower())
    stem = "_".join(words)[:40].rstrip("_") or "column"
    stem = f"c_{stem}" if stem[0].isdigit() else stem
    return next(name for copy in itertools.count(1) if (name := f"{stem}_{copy}" if copy > 1 else stem) not in taken)


def _declare(name: str, cells: Sequence[object], warnings: list[str]) -> dict[str, Any]:
    if not cells:
        raise _LeftOut("it is empty")
    if _IDENTIFIER.search(name):
        raise _LeftOut("its name suggests an identifier")
    counts = Counter(unicodedata.normalize("NFC", str(cell)).strip() for cell in cells)
    if {text.lower() for text in counts} <= {"true", "false"}:
        return {"type": "boolean"}
    padded = any(re.match(r"0\d+$", text) for text in counts)
    if not padded and (numbers := _agreed([read_number(text).readings for text in counts])):
        declared, signs = _numeric(numbers), {read_number(text).currency for text in counts} - {""}
        currency, *others = {code for sign in signs for code in currencies(sign)} or [None]
        return declared | ({"currency": currency} if currency and not others and "min" in declared else {})
    if days := _agreed([read_date(text) for text in counts]):
        return _dates(days)
    if len(counts) > MAX_CATEGORIES or (len(counts) == len(cells) > 1):
        raise _LeftOut("its values hardly repeat, as with names or free text")
    if rare := sum(count < RARE for count in counts.values()):
        warnings.append(
            f"{name} lists {counted(rare, 'value')} held by fewer than {RARE} rows, which may identify someone."
        )
    return {"type": "category", "values": sorted(counts)}


def _agreed(readings: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Returns the values under the first convention that reads them all. `check_table` reports any ambiguity later."""
    for convention in readings[0]:
        if all(convention in reading for reading in readings):
            return [reading[convention] for reading in readings]
    return []


def _numeric(values: Sequence[Decimal]) -> dict[str, Any]:
    if set(values) == {0, 1}:
        return {"type": "category", "values": [0, 1]}
    places = places_of(values, MAX_PLACES)
    low, high = -_clear_of(-min(values)), _clear_of(max(values)) or int(min(values) >= 0)
    if max(-low, high) * 10 ** (MAX_PLACES if places is None else places) > MAX_CODE:
        raise _LeftOut("its values need more than 64 bits")
    if places is None:
        return {"type": "decimal", "places": MAX_PLACES, "min": low, "max": high, "round": True}
    return {**({"type": "decimal", "places": places} if places else {"type": "integer"}), "min": low, "max": high}


def _clear_of(extreme: Decimal) -> int:
    """Returns the first of 1, 2, 5, 10, 20 and so on that is at least 25% above `extreme`, or 0 if `extreme` <= 0."""
    ladder = (step * 10**power for power in itertools.count() for step in (1, 2, 5))
    return next(bound for bound in ladder if bound >= extreme * Decimal("1.25")) if extreme > 0 else 0


def _dates(days: Sequence[Day]) -> dict[str, Any]:
    if any(day.short for day in days):
        raise _LeftOut("its years have two digits, so declare its bounds yourself")
    years = [day.year for day in days]
    first, last = max((min(years) - 1) // 10 * 10, 1), min((max(years) + 1) // 10 * 10 + 9, 9999)
    if any(day.offset is not None and day.seconds for day in days) and 1 < first < last < 9999:
        return {"type": "timestamp", "min": date(first, 1, 1), "max": date(last + 1, 1, 1)}
    return {"type": "date", "min": date(first, 1, 1), "max": date(last, 12, 31)}


def _query(columns: Mapping[str, Mapping[str, Any]], quote: str) -> list[str]:
    def first(*types: str) -> str | None:
        return next((name for name, column in columns.items() if column["type"] in types), None)

    group, number = first("category", "boolean"), first("integer", "decimal")
    key = f"{quote}{group}{quote}" if group else None
    items = [key, "COUNT(*) AS row_count", number and f"AVG({quote}{number}{quote}) AS mean_{number}"]
    return [f"SELECT {', '.join(filter(None, items))}", "FROM records", *([f"GROUP BY {key}"] if key else [])]


def _flow(value: object) -> str:
    """Returns a value as one line of YAML. Text is quoted unless it is plainly a word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z][\w.-]*", value, re.ASCII) and value.lower() != "null":
        return value
    escaped = (c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))
    return "".join(escaped)
