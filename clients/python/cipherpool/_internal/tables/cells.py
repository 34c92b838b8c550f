"""The one definition of what a cell means in a declared column."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from cipherpool._internal.tables.dates import Day, iso_code, read_date
from cipherpool._internal.tables.findings import Flawed, Unfit, quoted
from cipherpool._internal.tables.labels import Labels, fold
from cipherpool._internal.tables.numbers import plain_value, read_number, scaled
from cipherpool._internal.tables.settings import ColumnSettings, setting
from cipherpool_core.errors import DataError
from cipherpool_core.study import Column
from cipherpool_core.text import counted, listing, printable

NULL_WORDS = ("", "NA", "N/A", "#N/A", "NULL", "NaN", "?")
_BOOLEANS = (
    ("false", "f", "no", "n", "0", "off", "falsch", "faux", "falso", "nein", "non"),
    ("true", "t", "yes", "y", "1", "on", "wahr", "vrai", "verdadero", "ja", "oui"),
)
_FOLDED_NULLS = frozenset(map(fold, NULL_WORDS))
_SPREADSHEET_TEXT = re.compile(r"=\"(.*)\"|'([-+0-9][^']*)")
_INVISIBLE = "\ufeff\u200b\u200e\u200f"
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_IF_MISSING = "If a value stands for no value, set " + setting("missing: [VALUE]")

Choose = Callable[[Mapping[str, Any]], Any]
"""Picks one of a cell's readings, which are keyed by convention, or raises `Unfit`."""


class Outcome(NamedTuple):
    code: int | None
    clipped: bool = False
    rounded: bool = False
    currency: str = ""


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip().strip(_INVISIBLE).strip()
    wrapped = _SPREADSHEET_TEXT.fullmatch(text)
    return (wrapped[1] or wrapped[2] or "") if wrapped else text


def is_null_word(text: str) -> bool:
    return len(text) < 8 and fold(text) in _FOLDED_NULLS


class Field:
    """A declared column, as one party spells it."""

    def __init__(self, name: str, column: Column, settings: ColumnSettings, matched: bool = False) -> None:
        self.is_read = column.has_code or matched
        """A text key is read only if the query joins on it."""
        self.name = name
        self.column = column
        self.settings = settings
        self.header = settings.source or column.source or name
        self.is_date = column.type == "date"
        self.is_number = column.has_code and column.type in ("integer", "decimal", "key")
        self.convention = settings.date_order if self.is_date else settings.decimal_mark
        declared: dict[str, int | None] = {str(label): code for code, label in enumerate(column.categories)}
        if column.type == "boolean":
            declared = {word: code for code, words in enumerate(_BOOLEANS) for word in words}
        declared |= dict.fromkeys(map(str, column.missing))
        self.labels = Labels(declared.items(), self._label_value)
        own = dict.fromkeys(map(str, settings.missing)) | {
            str(code): self._target(value) for code, value in settings.codes.items()
        }
        self.labels.override(Labels(own.items(), self._value))

    def read(self, cell: object, choose: Choose) -> Outcome:
        """The code of a cell, which is text or a typed value. Raises `Unfit`."""
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return Outcome(None)
        if isinstance(cell, Flawed):
            raise Unfit(cell.reason, cell.hint)
        if isinstance(cell, date) and self.is_date:
            return self._date(Day(cell.year, cell.month, cell.day))
        if isinstance(cell, float) and self.is_number and 2**53 <= abs(cell) < math.inf:
            raise Unfit("is too large for a float to hold exactly", "Keep the column as integers or text.")
        text = tidy(str(cell))
        if text in self.labels.exact:
            return Outcome(self.labels.exact[text])
        folded = fold(text)
        if text not in NULL_WORDS and folded in self.labels.folded:
            return Outcome(self.labels.folded[folded])
        if folded in _FOLDED_NULLS:
            return Outcome(None)
        typed = not isinstance(cell, str)
        if self.is_date:
            return self._date(self._choose(text, choose))
        if not self.is_number:
            return self._category(text, typed)
        number = read_number(text)
        if typed and "point" in number.readings:
            return self._number(number.readings["point"])
        if number.shortened and not self.settings.exact_exponents:
            hint = "Export the column with all its digits. If none are lost, set "
            raise Unfit("may have lost its last digits", hint + setting("exact_exponents: true"))
        return self._number(self._choose(text, choose, number.readings), number.currency)

    def readings(self, text: str) -> Mapping[str, Any]:
        """A number's or a date's value under each convention that can read it."""
        text = tidy(text)
        if text in self.labels.exact:
            return {}
        if not self.is_date:
            return read_number(text).readings
        days = read_date(text, self.settings.date_format, self.convention == "ymd")
        # Nearly any date with a short year can be read year first, so that rare order must fit the bounds.
        rare = days.get("ymd")
        doubtful = rare and rare.short and len(set(days.values())) > 1 and not self.convention
        if rare and doubtful and not rare.codes_within(self.column.low, self.column.high):
            del days["ymd"]
        return days

    def recognises(self, text: str) -> bool:
        """Whether the text is of this column's kind, in bounds or not."""
        try:
            self.read(text, lambda readings: next(iter(readings.values())))
        except Unfit:
            return (self.is_number or self.is_date) and bool(self.readings(text))
        return True

    def _choose(self, text: str, choose: Choose, readings: Mapping[str, Any] | None = None) -> Any:
        readings = self.readings(text) if readings is None else readings
        if not readings and self.is_date:
            form = self.settings.date_format
            hint = "For another way of writing dates, set " + setting('date_format: "%d/%m/%Y"')
            raise Unfit("is not a date" + (f" of the form {form}" if form else ""), hint)
        if not readings:
            raise Unfit("is not a number", _IF_MISSING)
        if self.convention is None:
            return choose(readings)
        if self.convention not in readings:
            key = "date_order" if self.is_date else "decimal_mark"
            raise Unfit(f"does not fit the mapping's {key}: {self.convention}")
        return readings[self.convention]

    def _number(self, value: Decimal, currency: str = "") -> Outcome:
        if value in self.labels.by_value:
            return Outcome(self.labels.by_value[value])
        code, exact = scaled(value, self.column.scale)
        if exact and self.column.value(code) in self.labels.by_value:
            return Outcome(self.labels.by_value[self.column.value(code)])
        if not exact and not self.column.round:
            places = self.column.places
            reason = f"has more than {counted(places, 'decimal place')}" if places else "is not a whole number"
            raise Unfit(reason, "The study can allow more places, or set `round: true` on the column.")
        return self._bounded(code, not exact, currency)

    def _date(self, day: Day) -> Outcome:
        column = self.column
        codes = day.codes_within(column.low, column.high) if day.short else [day.code() or 0]
        if day.short and (len(codes) > 1 or column.clip):
            raise Unfit("has a two-digit year that the bounds do not settle", "Write the years in full.")
        if not codes:
            raise Unfit(f"is not between {column.min} and {column.max} in any century")
        if codes[0] in self.labels.by_value:
            return Outcome(self.labels.by_value[codes[0]])
        return self._bounded(codes[0])

    def _bounded(self, code: int, rounded: bool = False, currency: str = "") -> Outcome:
        column = self.column
        nearest = min(max(code, column.low), column.high)
        if nearest != code and not column.clip:
            bound = f"below the minimum, {column.min}" if code < nearest else f"above the maximum, {column.max}"
            hint = "Correct the value, or have the study widen the bounds or set `clip: true` on the column."
            raise Unfit(f"is {bound}", hint)
        return Outcome(nearest, nearest != code, rounded, currency)

    def _category(self, text: str, typed: bool) -> Outcome:
        number = read_number(text)
        readings = number.readings
        if typed or ("," not in text and readings.get("comma") not in self.labels.by_value):
            readings = {"point": readings["point"]} if "point" in readings else readings
        values = {value for mark, value in readings.items() if typed or self.convention in (None, mark)}
        if len(values) == 1 and values <= self.labels.by_value.keys() and not number.currency:
            return Outcome(self.labels.by_value[values.pop()])
        choices = listing(map(quoted, self.column.categories), "or", most=8) or "true or false"
        hint = "To translate your own codes, set " + setting("columns: {NAME: {codes: {YOURS: THE STUDY'S}}}")
        if not text.isascii():
            hint = "If letters look wrong, set " + setting("encoding: NAME") + "\n" + hint
        raise Unfit(f"is not {choices}", hint)

    def _value(self, label: str) -> Decimal | int | None:
        return iso_code(label) if self.is_date else plain_value(label)

    def _label_value(self, label: str) -> Decimal | int | None:
        """Categories such as 250.0 and 007 are names, which match only as text."""
        named = not _WHOLE.fullmatch(label) and self.column.values and label not in self.column.missing
        return None if named else self._value(label)

    def _target(self, value: int | str | None) -> int | None:
        """The code of a study value to which the mapping translates."""
        if value is None or not self.column.has_code:
            return None
        number = plain_value(str(value)) if self.is_number else None
        try:
            return self.read(str(value) if number is None else number, _same).code
        except Unfit as unfit:
            place = f"The mapping's codes for {printable(self.name)}"
            raise DataError(f"{place}: {quoted(value)} {unfit.reason}.") from None


def _same(readings: Mapping[str, Any]) -> Any:
    if len(set(readings.values())) > 1:
        raise Unfit("can be read in two ways")
    return next(iter(readings.values()))
