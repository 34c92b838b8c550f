"""A declared column, and the integer code that stands for each of its values."""

import unicodedata
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cipherpool_core.study import clock
from cipherpool_core.study.document import Misplaced
from cipherpool_core.study.fields import Flag, Section

EPOCH = date(1970, 1, 1)
MAX_CODE = 2**63 - 1
MAX_CATEGORIES = 10_000
MAX_TEXT = 1000
"""The most characters in a cell of text, or in a text key."""

Value = int | Decimal | str | bool | date


def _label(value: Any) -> Any:
    if value is None:
        raise ValueError("YAML reads this as nothing. To mean the text, put it in quotes")
    if isinstance(value, list | dict):
        raise ValueError("must be text or a number")
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, int) else unicodedata.normalize("NFC", str(value)).strip()


Label = Annotated[int | str, BeforeValidator(_label)]


def _currency(code: str) -> str:
    if not (len(code) == 3 and code.isascii() and code.isalpha() and code.isupper()):
        raise ValueError("must be a currency's code of three capital letters, like EUR")
    return code


Blemish = Literal["case", "spaces", "punctuation", "leading zeros"]

_RANGE = ("min", "max")
KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {  # By type: the required keys, and the optional ones.
    "integer": (_RANGE, ("clip", "round", "currency")),
    "decimal": ((*_RANGE, "places"), ("clip", "round", "currency")),
    "date": (_RANGE, ("clip",)),
    "timestamp": (_RANGE, ("clip", "timezone")),
    "category": (("values",), ()),
    "boolean": ((), ()),
    "key": ((), (*_RANGE, "normalise")),
    "text": ((), ("max_values",)),
}


class Column(Section):
    """A declared column, whose values are encoded as 64-bit codes.

    A code is a number times 10^places, a date's days or a timestamp's seconds since 1970, a boolean's 0 or 1, or a
    category's position in `values`. Text has no code, and nor has a key with no range.
    """

    type: Literal["integer", "decimal", "category", "boolean", "date", "timestamp", "key", "text"]
    min: Label | None = None
    max: Label | None = None
    places: Annotated[int, Field(ge=0, le=18)] | None = None
    values: Annotated[tuple[Label, ...], Field(min_length=1, max_length=MAX_CATEGORIES)] | None = None
    missing: tuple[Label, ...] = ()
    source: str | None = None
    clip: Flag = False
    round: Flag = False
    currency: Annotated[str, AfterValidator(_currency)] | None = None
    timezone: Annotated[str, AfterValidator(clock.checked_zone)] | None = None
    normalise: Annotated[tuple[Blemish, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)] = ()
    """The differences that are ignored when two text keys are compared."""
    max_values: Annotated[int, Field(ge=1, le=MAX_CATEGORIES)] | None = None
    """The most different values that text may have where a join is grouped by it."""

    @model_validator(mode="after")
    def _fits_its_type(self) -> "Column":
        required, optional = KEYS[self.type]
        given = [key for key, field in Column.model_fields.items() if getattr(self, key) is not field.default]
        if self.type == "key" and set(_RANGE) & set(given):
            required = _RANGE
            if self.normalise:
                raise Misplaced(("normalise",), "applies only to a text key, which has no min and max")
        for key in required:
            if key not in given:
                raise ValueError(f"a column of type {self.type} needs {key}")
        for key in given:
            if key not in (*required, *optional, "type", "missing", "source"):
                raise Misplaced((key,), f"does not apply to a column of type {self.type}")
        if self.has_code and self.low > self.high:
            raise Misplaced(("min",), f"{self.min} is above max, {self.max}")
        if self.zone != clock.UTC and self.high - self.low > clock.MAX_SPAN:
            raise Misplaced(("min",), "may be at most 400 years before max in a time zone other than UTC")
        seen = {str(code) for code in self.missing}
        for index, value in enumerate(self.values or ()):
            if str(value) in seen:
                raise Misplaced(("values", index), f"{value} appears twice, or also under missing")
            seen.add(str(value))
        return self

    @property
    def has_code(self) -> bool:
        return self.type not in ("key", "text") or self.min is not None

    @cached_property
    def categories(self) -> tuple[int, ...] | tuple[str, ...]:
        """The `values`, as whole numbers if all of them are, and otherwise as text."""
        values = self.values or ()
        numbers = tuple(value for value in values if isinstance(value, int))
        return numbers if len(numbers) == len(values) else tuple(map(str, values))

    @property
    def zone(self) -> str:
        return self.timezone or clock.UTC

    @property
    def scale(self) -> int:
        """The factor by which a number is multiplied to give its code."""
        return int(10 ** (self.places or 0))

    @cached_property
    def low(self) -> int:
        """The smallest code."""
        return 0 if self.type in ("category", "boolean") else self._bound("min")

    @cached_property
    def high(self) -> int:
        """The largest code."""
        if self.type == "category":
            return len(self.categories) - 1
        return 1 if self.type == "boolean" else self._bound("max")

    def value(self, code: int) -> Value:
        """Returns the value that a code stands for."""
        if self.type == "category":
            return self.categories[code]
        if self.type == "date":
            return EPOCH + timedelta(days=code)
        if self.type == "timestamp":
            return clock.shown(code, self.zone)
        if self.type == "decimal":
            return Decimal(f"{code}e-{self.places}")
        return bool(code) if self.type == "boolean" else code

    def normalised(self, text: str) -> str:
        """Returns a text key without the differences that `normalise` says to ignore."""
        if self.normalise:
            text = unicodedata.normalize("NFKC", text)
        if "case" in self.normalise:
            text = unicodedata.normalize("NFKC", text.casefold())
        if "punctuation" in self.normalise:
            text = "".join(c for c in text if unicodedata.category(c)[0] != "P").strip()
        if "spaces" in self.normalise:
            text = "".join(c for c in text if not c.isspace() and unicodedata.category(c) != "Cf")
        return text.lstrip("0") or text[:1] if "leading zeros" in self.normalise else text

    def _bound(self, key: str) -> int:
        text = str(getattr(self, key))
        if self.type == "date":
            try:
                year, month, day = text.split("-")
                return (date(int(year), int(month), int(day)) - EPOCH).days
            except (ValueError, OverflowError):
                raise Misplaced((key,), f"{text} is not a date like 2026-01-31") from None
        if self.type == "timestamp":
            try:
                return clock.parse(text, self.zone)
            except ValueError as error:
                raise Misplaced((key,), str(error)) from None
        try:
            number = Decimal(text)
        except InvalidOperation:
            number = Decimal("NaN")
        if not number.is_finite():
            raise Misplaced((key,), f"{text} is not a number like 120 or -2.5")
        # The exponent is looked at first: 1e999999999 would take minutes to expand.
        if abs(number.adjusted()) > 40 or abs(code := Fraction(number) * self.scale) > MAX_CODE:
            raise Misplaced((key,), f"{text} is past the limit: with its places, a value must fit 64 bits")
        if code.denominator != 1:
            raise Misplaced((key,), f"{text} has more decimal places than the column")
        return code.numerator
