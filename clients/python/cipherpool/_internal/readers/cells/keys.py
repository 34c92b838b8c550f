"""Normalises join keys. Two parties' keys match only if they normalise to the same text."""

import re
import string
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.cells.labels import NULL_WORDS, fold, tidy
from cipherpool._internal.readers.cells.numbers import read_number
from cipherpool._internal.readers.findings import Findings, Flawed, Unfit
from cipherpool._internal.readers.settings import ColumnSettings, setting
from cipherpool_core.study import Column
from cipherpool_core.study.columns import MAX_TEXT

KEPT_DIGITS = 15
"""The number of digits that survive when a number passes through a spreadsheet or a float."""

UNDECODED = Unfit("has bytes that are not text in the file's encoding", "Set " + setting("encoding: NAME"))
VERBATIM = "If every key is right as it stands, set " + setting("verbatim_keys: true")
_LOST = "may have lost its last digits"
_SCALED = re.compile(r"(-?[0-9]+)[.,]0+")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(?:[.,' ][0-9]{3})+(?:[.,]0{1,2})?")
_EXPONENT = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{1,3}")
_AS_IN_JAVA = re.compile(r"-?[1-9]\.[0-9]+E[0-9]{1,2}")
_OTHERS_NULL = re.compile(
    r"[\W_]+|\.[a-z]|\\n|-9+|#[a-z/0]+[!?]|#nv|#n/.*|k\. ?a\."
    r"|[(<\[]?(?:n\.?a\.?|null|none|nil|nat|missing|unknown|undefined|blank|empty)[)>\]]?"
)
_LONGEST_MARK = 12
"""No mark for a missing key has this many characters."""
_DIGIT, _NEUTRAL, _LETTER, _OTHER = 1, 2, 4, 8
_CLASSES = np.full(256, _OTHER, np.uint8)
_CLASSES[list(string.ascii_letters.encode())] = _LETTER
_CLASSES[list(b"eE+-._@:/")] = _NEUTRAL
_CLASSES[list(string.digits.encode())] = _DIGIT


def canonical(cell: object, settings: ColumnSettings) -> str:
    """Returns the canonical spelling of a key, whatever its source and its type. Raises `Unfit`."""
    if isinstance(cell, bytes):
        raise Unfit("is not text", "Write the column as text, in the same way as the other parties.")
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    if isinstance(cell, float) and abs(cell) >= 10**KEPT_DIGITS:
        raise Unfit("is too large for a float to hold exactly", "Keep the column as text.")
    if isinstance(cell, float | Decimal):
        digits = f"{Decimal(str(cell or 0)):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    text = tidy(str(cell))
    if settings.verbatim_keys or _GROUPED.fullmatch(text):
        return text
    if scaled := _SCALED.fullmatch(text):
        if len(scaled[1]) > KEPT_DIGITS and text.endswith(".0"):  # As a float is written.
            raise Unfit(_LOST, "Export the column as text.")
        return scaled[1]
    if not _EXPONENT.fullmatch(text):
        return canonical(float(text), settings) if _AS_IN_JAVA.fullmatch(text) else text
    number = read_number(text)
    digits = canonical(next(iter(number.readings.values())), settings)
    # R writes an exponent only where that is exact and shorter.
    if not settings.exact_exponents and (number.shortened or "E" in text or len(text) >= len(digits)):
        raise Unfit(_LOST, "Export the column as text. If no digit is lost, set " + setting("exact_exponents: true"))
    return digits


class KeyConverter:
    """Converts the cells of a text key column to normalised strings."""

    def __init__(self, name: str, column: Column, settings: ColumnSettings, findings: Findings) -> None:
        self._name, self._column, self._settings, self._findings = name, column, settings, findings
        self._own = dict.fromkeys(map(str, (*column.missing, *settings.missing)))
        self._own |= {str(own): key for own, key in settings.codes.items()}
        self._cut: list[tuple[int, object]] = []
        """The first few keys that have only zeros after the digits that a spreadsheet keeps."""
        self._uncut = settings.verbatim_keys
        """Whether the mapping, or another long key, shows that no digits are lost."""

    def convert(self, cells: pa.Array | list[object], positions: arrays.Integers) -> pa.Array:
        text = cells.cast(pa.string()) if not isinstance(cells, list) and pa.types.is_integer(cells.type) else cells
        if isinstance(text, list) or text.type != pa.string() or self._column.normalise:
            return self._each(cells, np.arange(len(cells)), positions)
        if not len(rest := np.flatnonzero(~self._plain(text))):
            return text
        order = np.arange(len(cells))
        order[rest] = len(cells) + np.arange(len(rest))
        both = pa.concat_arrays([text, self._each(cells, rest, positions[rest])])
        return both.take(arrays.build(pa.int64(), np.ones(len(order), np.bool_), order))

    def _plain(self, cells: pa.Array) -> arrays.Mask:
        """Marks the cells that `_read` would return as they are: whole numbers, and ASCII that is clearly no number."""
        offsets, data = arrays.text_parts(cells)
        lengths, classes = (
            np.diff(offsets),
            np.bitwise_or.reduceat(np.append(_CLASSES[data], np.uint8(0)), offsets)[:-1],
        )
        whole = (classes == _DIGIT) & ((lengths <= KEPT_DIGITS) | self._uncut)
        worded = (classes & (_LETTER | _OTHER) == _LETTER) & ((classes & _DIGIT > 0) | (lengths >= _LONGEST_MARK))
        plain: arrays.Mask = (whole | worded) & arrays.present(cells) & (lengths > 0) & (lengths <= MAX_TEXT)
        return plain & self._unlisted(cells)

    def _unlisted(self, cells: pa.Array) -> arrays.Mask:
        """Marks the cells that neither the study nor the mapping gives another meaning."""
        if not self._own:
            return np.ones(len(cells), np.bool_)
        listed = pc.is_in(cells, arrays.from_bytes([own.encode(errors="replace") for own in self._own]))
        unlisted: arrays.Mask = arrays.values(listed.cast(pa.uint8()), np.uint8) == 0
        return unlisted

    def _each(self, cells: pa.Array | list[object], rows: arrays.Integers, positions: arrays.Integers) -> pa.Array:
        values, index = arrays.distinct(cells, rows)
        read = self._findings.each(self._name, self._read, values, index, positions)
        for number, key in enumerate(() if self._uncut else read):
            if key and len(key) > KEPT_DIGITS and key.isdecimal():
                if set(key.lstrip("0")[KEPT_DIGITS:]) != {"0"}:
                    self._uncut = True
                elif len(self._cut) < 3:
                    self._cut.append((int(positions[np.argmax(index == number)]), key))
        keys = [key.encode(errors="replace") if key else None for key in read]
        return arrays.from_bytes([keys[number] for number in index.tolist()])

    def review(self) -> None:
        if len(self._cut) == 3 and not self._uncut:
            reason = f"{_LOST}, as every long key has only zeros after its first {KEPT_DIGITS}"
            self._findings.cells(self._name, Unfit(reason, VERBATIM), len(self._cut), self._cut)

    def _read(self, cell: object) -> str | None:
        if cell is None or (isinstance(cell, float | Decimal) and Decimal(cell).is_nan()):
            return None
        text = tidy(str(cell))
        if text not in self._own:
            if isinstance(cell, Flawed):
                raise Unfit(cell.reason, cell.hint)
            text = canonical(cell, self._settings)
        if text in self._own:
            text = "" if self._own[text] is None else str(self._own[text])
        elif "\ufffd" in text:
            raise Unfit(UNDECODED.reason, UNDECODED.hint)
        elif text and not self._settings.verbatim_keys:
            if _GROUPED.fullmatch(text) and isinstance(cell, str) and not self._column.normalised(text).isdigit():
                raise Unfit("may be a number with a thousands separator", f"Export the column without it. {VERBATIM}")
            if len(text) < _LONGEST_MARK and ((word := fold(text)) in NULL_WORDS or _OTHERS_NULL.fullmatch(word)):
                hint = f"If it stands for no key, set {setting('missing: [VALUE]')}\n{VERBATIM}"
                raise Unfit("may be a key, or a mark for a missing one", hint)
        if len(text) > MAX_TEXT or "\0" in text:
            raise Unfit(f"is not a key of up to {MAX_TEXT:,} characters")
        return self._column.normalised(text) or None
