"""Text keys. Two parties' keys match only if they come out of here the same."""

import re

import numpy as np
import pyarrow as pa

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.arrays import Integers
from cipherpool._internal.tables.cells import Field, is_null_word, tidy
from cipherpool._internal.tables.findings import Findings, Flawed, Unfit
from cipherpool._internal.tables.settings import setting
from cipherpool._internal.tables.source import RawColumn

MAX_LENGTH = 1000

_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0")
_SHORTENED = re.compile(r"-?[0-9][.,][0-9]+[eE]\+[0-9]+|[0-9]E\+[0-9]{2}")


class KeyConverter:
    def __init__(self, field: Field, findings: Findings) -> None:
        self.nulls = 0
        self._field = field
        self._findings = findings
        self._codes = {str(own): key for own, key in field.settings.codes.items()}
        self._missing = set(map(str, (*field.column.missing, *field.settings.missing)))

    def convert(self, cells: RawColumn, positions: Integers) -> pa.Array:
        values, index = arrays.distinct(cells, np.arange(len(cells)))
        read = self._findings.each(self._field.name, self._read, values, index, positions)
        keys = [key.encode(errors="replace") if key else None for key in read]
        column = arrays.from_bytes([keys[number] for number in index.tolist()])
        self.nulls += column.null_count
        return column

    def _read(self, cell: object) -> str:
        """Empty for NULL."""
        if isinstance(cell, Flawed):
            raise Unfit(cell.reason, cell.hint)
        if isinstance(cell, float) and abs(cell) >= 2**53:
            raise Unfit("is too large for a float to hold exactly", "Keep the column as text.")
        if isinstance(cell, bytes):
            raise Unfit("is not text", "Write the column as text, in the same way as the other parties.")
        text = "" if cell is None else tidy(str(cell))
        if whole := _AS_FLOAT.fullmatch(text):  # A column of whole numbers with a gap is often saved like this.
            text = whole[1]
        if text in self._codes:
            text = "" if self._codes[text] is None else str(self._codes[text])
        elif text in self._missing or is_null_word(text):
            return ""
        if _SHORTENED.fullmatch(text) and not self._field.settings.exact_exponents:
            hint = "Export the column as text. If this is the key as it stands, set " + setting("exact_exponents: true")
            raise Unfit("may have lost its last digits", hint)
        if len(text) > MAX_LENGTH or "\0" in text:
            raise Unfit(f"is not a key of up to {MAX_LENGTH:,} characters")
        return self._field.column.normalised(text)
