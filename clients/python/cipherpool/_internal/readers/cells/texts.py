"""Reads a column of free text. A cell keeps its spelling, less the spaces around it."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.cells.keys import UNDECODED, KeyConverter, canonical
from cipherpool._internal.readers.cells.labels import NULL_WORDS, fold, tidy
from cipherpool._internal.readers.findings import Flawed, Unfit
from cipherpool._internal.readers.settings import setting
from cipherpool_core.study.columns import MAX_TEXT

_PLAIN = f"^[0-9A-Za-z][ -~]{{3,{MAX_TEXT - 2}}}[!-~]$"
"""ASCII that `_read` would return as it is. It is too long to be a mark for a missing value."""

_AMBIGUOUS = Unfit(
    "may be text, or a mark for a missing value",
    f"If it stands for no value, set {setting('missing: [VALUE]')}\n"
    f"If it is text, set {setting('verbatim_keys: true')}",
)


class TextConverter(KeyConverter):
    def review(self) -> None:
        """Text is not a number, so it has no digits to lose."""

    def _plain(self, cells: pa.Array) -> arrays.Mask:
        plain = pc.and_kleene(pc.match_substring_regex(cells, _PLAIN), cells.is_valid())
        marked: arrays.Mask = arrays.values(plain.cast(pa.uint8()), np.uint8) == 1
        return marked & self._unlisted(cells)

    def _read(self, cell: object) -> str | None:
        if cell is None or (isinstance(cell, float | Decimal) and Decimal(cell).is_nan()):
            return None
        if (text := tidy(str(cell))) in self._own:
            return None if self._own[text] is None else str(self._own[text])
        if isinstance(cell, Flawed):
            raise Unfit(cell.reason, cell.hint)
        if not isinstance(cell, str):
            text = str(cell).lower() if isinstance(cell, bool) else canonical(cell, self._settings)
        if "\ufffd" in text:
            raise Unfit(UNDECODED.reason, UNDECODED.hint)
        if len(text) > MAX_TEXT or "\0" in text:
            raise Unfit(f"is not text of up to {MAX_TEXT:,} characters")
        if text and fold(text) in (*NULL_WORDS, "\\n") and not self._settings.verbatim_keys:
            raise Unfit(_AMBIGUOUS.reason, _AMBIGUOUS.hint)
        return text or None
