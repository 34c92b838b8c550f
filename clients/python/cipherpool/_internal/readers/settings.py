"""A party's private mapping: how its own file spells what the study declares."""

import io
from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from cipherpool_core.study import Section, clock, document
from cipherpool_core.study.columns import Label
from cipherpool_core.study.fields import Flag

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
AS_WRITTEN = "as written"


def setting(*choices: str) -> str:
    """Returns the end of a hint that names mapping settings, to follow the word "set"."""
    return " or ".join(f"`{choice}`" for choice in choices) + " in a mapping file (--mapping FILE)."


def _date_format(pattern: str) -> str:
    sample = datetime(2013, 11, 25, tzinfo=timezone.utc)
    try:
        if "%Z" not in pattern and datetime.strptime(sample.strftime(pattern), pattern).date() == sample.date():  # noqa: DTZ007
            return pattern
    except Exception:  # A repeated directive raises re.error, an unknown one ValueError.
        pass
    raise ValueError('must give the day, the month and the year, like "%d/%m/%Y", and a zone only as %z')


class _Spelling(Section):
    """The settings that apply to the whole file, and that a column may override."""

    decimal_mark: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    date_format: Annotated[str, AfterValidator(_date_format)] | None = None
    date_cells: Literal["keep", "swap"] | None = None
    timezone: Annotated[str, AfterValidator(lambda x: x if x == AS_WRITTEN else clock.checked_zone(x))] | None = None
    repeated_hour: Literal["first", "second"] | None = None
    exact_exponents: Flag = False
    verbatim_keys: Flag = False
    missing: tuple[Label, ...] = ()

    @field_validator("decimal_mark", mode="before")
    @classmethod
    def _named_mark(cls, mark: object) -> object:
        return {".": "point", "dot": "point", ",": "comma"}.get(str(mark), mark)


class ColumnSettings(_Spelling):
    source: str | None = None
    currency: str | None = None
    codes: dict[Label, Label | None] = Field(default_factory=dict)


class ReadSettings(_Spelling):
    query: str | None = None
    sheet: Label | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: Literal["double", "single", "none"] = "double"
    header_line: int | None = Field(None, ge=1)
    first_line: int | None = Field(None, ge=2)
    last_line: int | None = Field(None, ge=1)
    blank_rows: Literal["skip", "keep"] | None = None
    total_rows: Literal["skip", "keep"] | None = None
    total_labels: tuple[Label, ...] = ()
    short_rows: Literal["fill"] | None = None
    multiline_cells: Flag = False
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | bytes, name: str = "the mapping") -> "ReadSettings":
        """Reads the text of a mapping file."""
        if isinstance(text, bytes):
            text = document.decode(text, name)
        data, source = document.parse(text, name)
        return source.validate(cls, {} if data is None else data)

    def of(self, column: str) -> ColumnSettings:
        """Returns a column's settings, with the file's settings as defaults."""
        own = self.columns.get(column, ColumnSettings())
        given = own.model_fields_set
        shared = {key: getattr(self, key) for key in _Spelling.model_fields if key not in given}
        if "date_order" in given:
            shared.pop("date_format", None)
        return own.model_copy(update=shared | {"missing": self.missing + own.missing})

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except (LookupError, ValueError):
            raise ValueError("must be an encoding, like utf-8, utf-16 or windows-1250") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, name: str) -> str:
        delimiter = DELIMITERS.get(name, {"\\t": "\t", "space": " "}.get(name, name))
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter.isalnum() or delimiter in "\"'\r\n\0":
            raise ValueError("must be comma, semicolon, tab, pipe, space or one punctuation mark")
        return delimiter
