"""Turns one column's raw cells into codes, batch after batch, and counts those clipped or rounded."""

from datetime import date
from decimal import Decimal
from functools import partial

import numpy as np

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.arrays import Integers, Mask
from cipherpool._internal.readers.cells.dates import ORDERS, read_date
from cipherpool._internal.readers.cells.keys import KEPT_DIGITS
from cipherpool._internal.readers.cells.labels import NULL_WORDS, fold
from cipherpool._internal.readers.cells.meaning import VALUE_OR_NULL, Field, Outcome
from cipherpool._internal.readers.cells.numbers import scaled
from cipherpool._internal.readers.columns.conventions import Conventions
from cipherpool._internal.readers.columns.plain import Plain, is_text, plain_dates, plain_numbers
from cipherpool._internal.readers.findings import Findings, Unfit
from cipherpool._internal.readers.settings import setting
from cipherpool._internal.readers.source import RawColumn
from cipherpool_core.study.clock import DAY

MEMO_SIZE = 50_000


class Converter:
    def __init__(self, field: Field, conventions: Conventions, findings: Findings) -> None:
        self.field, self._conventions, self._findings = field, conventions, findings
        self.clipped = self.rounded = 0
        self._choose = partial(conventions.choose, field)
        self._memo: dict[str, Outcome] = {}
        # The fast path must skip these codes: a missing code, or one of the party's own, may convert to them.
        labels = [label for label in field.labels.by_value if isinstance(label, int | Decimal)]
        codes = [scaled(Decimal(label), field.column.scale)[0] for label in labels]
        self._reserved = [code for code in codes if abs(code) < 2**63]
        values = set(map(str, field.column.categories)) - {*map(str, (*field.settings.codes, *field.settings.missing))}
        self._null_like = {value for value in values if value and fold(value) in NULL_WORDS}
        self._first: dict[str, tuple[int, object]] = {}
        """The position and value of the first cell of each kind that `review` checks."""

    def convert(self, cells: RawColumn, positions: Integers) -> tuple[Integers, Mask]:
        """Returns the codes, and a mask of those that are not NULL."""
        plain = self._plain(cells)
        codes, valid = plain.codes, plain.done
        rows = np.flatnonzero(~valid)
        if len(rows):
            values, index = arrays.distinct(cells, rows)
            read = self._findings.each(self.field.name, self._read, values, index, positions[rows])
            outcomes = [outcome or Outcome(None) for outcome in read]
            where = rows if len(rows) < len(codes) else slice(None)
            codes[where] = np.array([outcome.code or 0 for outcome in outcomes], np.int64)[index]
            valid[where] = np.array([outcome.code is not None for outcome in outcomes])[index]
            if self.field.is_number or self.field.is_date:
                counts = np.bincount(index)
                self.clipped += int(counts[[outcome.clipped for outcome in outcomes]].sum())
                self.rounded += int(counts[[outcome.rounded for outcome in outcomes]].sum())
            if self._null_like or (self.field.is_date and isinstance(cells, list)):
                for number, cell in enumerate(values):
                    if (kind := self._kind(cell)) not in self._first:
                        self._first[kind] = int(positions[rows[np.argmax(index == number)]]), cell
        return codes, valid

    def review(self) -> None:
        """Refuses the cells that the rest of the table puts in doubt."""
        name, first = self.field.name, self._first
        for value in self._null_like & first.keys():
            if any(value in spellings for spellings in self._findings.nulls.values()):
                self._findings.cells(name, VALUE_OR_NULL, 1, [first[value]])
        # Excel makes dates of the cells that fit its own order, and leaves those with a day past 12 as text.
        if {"swappable", "text"} <= first.keys() and "late" not in first and not self.field.settings.date_cells:
            reason = "is a date cell among dates in text, so its day and month may have been swapped"
            hint = "Look at the original, and set " + setting("date_cells: keep", "date_cells: swap")
            self._findings.cells(name, Unfit(reason, hint), 1, [first["swappable"]])

    def _kind(self, cell: object) -> str:
        if not self.field.is_date:
            return text if (text := str(cell).strip()) in self._null_like else ""
        if isinstance(cell, date):
            return "late" if cell.day > 12 else "swappable" if cell.day != cell.month else ""
        return "text" if "text" in self._first or 0 < len(read_date(str(cell).strip())) < len(ORDERS) else ""

    def _plain(self, cells: RawColumn) -> Plain:
        field, column = self.field, self.field.column
        if field.is_number:
            plain = plain_numbers(cells, column.places or 0)
        elif field.is_date and not (field.settings.date_format if is_text(cells) else field.settings.date_cells):
            plain = plain_dates(cells, field)
        else:
            return Plain.nothing(len(cells))
        for code in self._reserved:
            plain.done &= np.abs(plain.codes - code) > DAY if field.is_timestamp else plain.codes != code
        for mark, marked in plain.marks.items():
            self._admit(plain, mark, marked)
            if column.type == "key":
                plain.done &= ~marked | (np.abs(plain.codes) < 10**KEPT_DIGITS)
        outside = (plain.codes < column.low) | (plain.codes > column.high)
        if not (column.round or field.is_timestamp):
            plain.done &= ~plain.rounded
        if column.clip:
            self.clipped += int(np.count_nonzero(outside & plain.done))
            plain.codes = plain.codes.clip(column.low, column.high)
        else:
            plain.done &= ~outside
        self.rounded += int(np.count_nonzero(plain.rounded & plain.done))
        return plain

    def _admit(self, plain: Plain, mark: str, marked: Mask) -> None:
        """Leaves a cell that contains `mark` on the fast path only if `mark` is known to be its decimal mark."""
        field, conventions = self.field, self._conventions
        if field.convention:
            plain.done &= ~marked | (field.convention == mark)
            return
        two_way = plain.done & marked & plain.two_way
        if mark == "point" and conventions.assumes_point(field):
            if two_way.any():
                conventions.assumed.add(field.name)
        elif conventions.settled.get(field.name) != frozenset([mark]):
            plain.done &= ~two_way
        conventions.saw_comma |= mark == "comma" and bool((plain.done & marked).any())

    def _read(self, cell: object) -> Outcome | None:
        outcome = (isinstance(cell, str) and self._memo.get(cell)) or self.field.read(cell, self._choose)
        if isinstance(cell, str) and len(self._memo) < MEMO_SIZE and len(cell) < 200:
            self._memo[cell] = outcome
        return None if outcome.code is None else outcome
