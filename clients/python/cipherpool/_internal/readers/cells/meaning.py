"""The one definition of what a cell means in a declared column."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from cipherpool._internal.readers.cells.dates import Day, instant_of, local_day, on_the_clock, read_date
from cipherpool._internal.readers.cells.keys import UNDECODED, canonical
from cipherpool._internal.readers.cells.labels import NULL_WORDS, Labels, fold, tidy
from cipherpool._internal.readers.cells.numbers import is_single, plain_value, read_number, scaled
from cipherpool._internal.readers.findings import Flawed, Unfit, quoted
from cipherpool._internal.readers.settings import AS_WRITTEN, ColumnSettings, setting
from cipherpool_core.errors import DataError
from cipherpool_core.study import Column, clock
from cipherpool_core.study.currency import fits
from cipherpool_core.text import counted, listing, printable

_BOOLEANS = (
    ("false", "f", "no", "n", "0", "off", "falsch", "faux", "falso", "nein", "non"),
    ("true", "t", "yes", "y", "1", "on", "wahr", "vrai", "verdadero", "ja", "oui"),
)
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_IF_MISSING = "If a value stands for no value, set " + setting("missing: [VALUE]")
_CODES = "To translate your own codes, set " + setting("columns: {NAME: {codes: {YOURS: THE STUDY'S}}}")
_DECLARE = "Declare `currency: CODE` on the column, in the study or, for a hosted table, in the mapping."
VALUE_OR_NULL = Unfit("may be a value, or a mark for a missing one", f"{_IF_MISSING}\n{_CODES}")

Choose = Callable[[Mapping[str, Any]], Any]
"""A function that picks one of a cell's readings, which are keyed by convention, or raises `Unfit`."""


class Outcome(NamedTuple):
    code: int | None
    clipped: bool = False
    rounded: bool = False


class Field:
    """A declared column, as one party spells it."""

    def __init__(
        self, name: str, column: Column, settings: ColumnSettings, matched: bool = False, signs: list[str] | None = None
    ) -> None:
        """`signs` collects the table's currency signs. It is None if other rows may be added to these."""
        self.is_read = column.has_code or matched
        """Whether the column's cells are converted. Text, like a text key, is read only if the query uses it."""
        self.name, self.column, self.settings, self._signs = name, column, settings, signs
        self.header = settings.source or column.source or name
        self.is_timestamp = column.type == "timestamp"
        self.is_date = column.type == "date" or self.is_timestamp
        self.is_number = column.has_code and column.type in ("integer", "decimal", "key")
        self.convention = settings.date_order if self.is_date else settings.decimal_mark
        self.zone = settings.timezone if settings.timezone and settings.timezone != AS_WRITTEN else column.zone
        per_day = clock.DAY if self.is_timestamp else 1
        self._days = ((column.low - per_day + 1) // per_day, -(-column.high // per_day)) if self.is_date else (0, 0)
        if settings.currency not in (None, column.currency):
            raise DataError(printable(f"The mapping's currency for {name} is not one that the study declares."))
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
        """Returns the code of a cell, which is text or a typed value. Raises `Unfit`."""
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return Outcome(None)
        if isinstance(cell, Flawed) and cell.text not in self.labels.exact:
            raise Unfit(cell.reason, cell.hint)
        if isinstance(cell, date) and self.is_date:
            day = Day.of(cell)
            swaps = self.settings.date_cells == "swap" and day.day <= 12
            return self._date(day._replace(day=day.month, month=day.day) if swaps else day)
        if isinstance(cell, float) and self.is_number and 2**53 <= abs(cell) < math.inf:
            raise Unfit("is too large for a float to hold exactly", "Keep the column as integers or text.")
        text = tidy(str(cell))
        if text in self.labels.exact:
            return Outcome(self.labels.exact[text])
        if (folded := fold(text)) in NULL_WORDS:
            return self._null_word(text, folded)
        if folded in self.labels.folded:
            return Outcome(self.labels.folded[folded])
        if "\ufffd" in text:
            raise Unfit(UNDECODED.reason, UNDECODED.hint)
        typed = not isinstance(cell, str)
        if self.is_date:
            return self._date(self._choose(self.readings(text), choose))
        if not self.is_number:
            return self._category(text, typed)
        if self.column.type == "key":
            canonical(cell, self.settings)  # It refuses one that may have lost digits.
        number = read_number(text)
        if typed and "point" in number.readings:
            return self._number(number.readings["point"])
        if number.shortened and not self.settings.exact_exponents:
            hint = "Export the column with all its digits. If none are lost, set "
            raise Unfit("may have lost its last digits", hint + setting("exact_exponents: true"))
        value = self._choose(number.readings, choose)
        self.admit_currency(number.currency)
        return self._number(value)

    def admit_currency(self, sign: str) -> None:
        if sign and (declared := self.column.currency):
            if not fits(sign, declared):
                raise Unfit(f"is not in {declared}, the column's currency", "Convert it first.")
        elif sign:
            if self._signs is None:
                raise Unfit("has a currency sign, but the column declares no currency", _DECLARE)
            self._signs[:] = self._signs or [sign]
            if sign != self._signs[0]:
                raise Unfit(f"is not in {self._signs[0]}, as other cells are", f"Convert it first. {_DECLARE}")

    def _null_word(self, text: str, folded: str) -> Outcome:
        """Reads a word for NULL, unless it may be a category: NA is also sodium (Na), and Namibia's country code."""
        values = list(map(str, self.column.categories))
        among_codes = text == "NA" and values[1:] and all(re.fullmatch("[A-Z]{2}", value) for value in values)
        if text and (among_codes or any(fold(value) == folded for value in values)):
            raise Unfit(VALUE_OR_NULL.reason, VALUE_OR_NULL.hint)
        return Outcome(self.labels.folded.get(folded))

    def readings(self, text: str) -> Mapping[str, Any]:
        """Returns a number's or a date's value under each convention that can read it."""
        text = tidy(text)
        if text in self.labels.exact:
            return {}
        if not self.is_date:
            return read_number(text).readings
        days = read_date(text, self.settings.date_format, self.convention == "ymd")
        # Nearly any date with a short year can be read year first, so that rare order must fit the bounds.
        rare = days.get("ymd")
        doubtful = rare and rare.short and len(set(days.values())) > 1 and not self.convention
        if rare and doubtful and not rare.codes_within(*self._days):
            del days["ymd"]
        return days

    def recognises(self, text: str) -> bool:
        """Returns whether the text is of this column's type, in bounds or not."""
        try:
            self.read(text, lambda readings: next(iter(readings.values())))
        except Unfit:
            return (self.is_number or self.is_date) and bool(self.readings(text))
        return True

    def _choose(self, readings: Mapping[str, Any], choose: Choose) -> Any:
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

    def _number(self, value: Decimal) -> Outcome:
        if value in self.labels.by_value:
            return Outcome(self.labels.by_value[value])
        code, exact = scaled(value, self.column.scale)
        meant = exact or is_single(value, self.column.scale)
        if meant and self.column.value(code) in self.labels.by_value:
            return Outcome(self.labels.by_value[self.column.value(code)])
        if not meant and not self.column.round:
            places = self.column.places
            reason = f"has more than {counted(places, 'decimal place')}" if places else "is not a whole number"
            raise Unfit(reason, "The study can allow more places, or set `round: true` on the column.")
        return self._bounded(code, not exact)

    def _date(self, day: Day) -> Outcome:
        column = self.column
        codes = day.codes_within(*self._days) if day.short else [day.code() or 0]
        if day.short and (len(codes) > 1 or column.clip):
            raise Unfit("has a two-digit year that the bounds do not settle", "Write the years in full.")
        if not codes:
            raise Unfit(f"is not between {column.min} and {column.max} in any century")
        if (written := codes[0] * clock.DAY + day.seconds if self.is_timestamp else codes[0]) in self.labels.by_value:
            return Outcome(self.labels.by_value[written])
        if self.is_timestamp:
            return self._bounded(instant_of(day, codes[0], self.zone, self.settings.repeated_hour), day.fraction)
        return self._bounded(local_day(day, codes[0], self.settings.timezone))

    def _bounded(self, code: int, rounded: bool = False) -> Outcome:
        column = self.column
        nearest = min(max(code, column.low), column.high)
        if nearest != code and not column.clip:
            bound = f"below the minimum, {column.min}" if code < nearest else f"above the maximum, {column.max}"
            hint = "Correct the value, or have the study widen the bounds or set `clip: true` on the column."
            raise Unfit(f"is {bound}", hint)
        return Outcome(nearest, nearest != code, rounded)

    def _category(self, text: str, typed: bool) -> Outcome:
        number = read_number(text)
        readings = number.readings
        if typed or ("," not in text and readings.get("comma") not in self.labels.by_value):
            readings = {"point": readings["point"]} if "point" in readings else readings
        values = {value for mark, value in readings.items() if typed or self.convention in (None, mark)}
        if len(values) == 1 and values <= self.labels.by_value.keys() and not number.currency:
            return Outcome(self.labels.by_value[values.pop()])
        choices = listing(map(quoted, self.column.categories), "or", most=8) or "true or false"
        raise Unfit(f"is not {choices}", _CODES)

    def _value(self, label: str) -> Decimal | int | None:
        if not self.is_date:
            return plain_value(label)
        seconds = on_the_clock(label)
        return seconds if seconds is None or self.is_timestamp else seconds // clock.DAY

    def _label_value(self, label: str) -> Decimal | int | None:
        """Categories such as 250.0 and 007 are names, which match only as text."""
        named = not _WHOLE.fullmatch(label) and self.column.values and label not in self.column.missing
        return None if named else self._value(label)

    def _target(self, value: int | str | None) -> int | None:
        """Returns the code of a study value to which the mapping translates."""
        if value is None or not self.column.has_code:
            return None
        number = plain_value(str(value)) if self.is_number else None
        try:
            return self.read(str(value) if number is None else number, one_reading).code
        except Unfit as unfit:
            place = f"The mapping's codes for {printable(self.name)}"
            raise DataError(f"{place}: {quoted(value)} {unfit.reason}.") from None


def one_reading(readings: Mapping[str, Any]) -> Any:
    if len(set(readings.values())) > 1:
        raise Unfit("can be read in two ways")
    return next(iter(readings.values()))
