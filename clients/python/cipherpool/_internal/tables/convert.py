"""Turns one column's raw cells into codes, batch after batch, and keeps its counts."""

from decimal import Decimal
from functools import partial

import numpy as np

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.arrays import Integers, Mask
from cipherpool._internal.tables.cells import Field, Outcome
from cipherpool._internal.tables.conventions import Conventions
from cipherpool._internal.tables.findings import Findings, Unfit
from cipherpool._internal.tables.numbers import scaled
from cipherpool._internal.tables.plain import Plain, is_text, plain_dates, plain_numbers
from cipherpool._internal.tables.source import RawColumn

MEMO_SIZE = 50_000


class Converter:
    def __init__(self, field: Field, conventions: Conventions, findings: Findings) -> None:
        self.field = field
        self.nulls = self.clipped = self.rounded = 0
        self._conventions = conventions
        self._findings = findings
        self._choose = partial(conventions.choose, field)
        self._memo: dict[str, Outcome] = {}
        self._currency = ""
        # Codes that a missing code, or one of the party's own, may come out as.
        labels = [label for label in field.labels.by_value if isinstance(label, int | Decimal)]
        codes = [scaled(Decimal(label), field.column.scale)[0] for label in labels]
        self._reserved = [code for code in codes if abs(code) < 2**63]

    def convert(self, cells: RawColumn, positions: Integers) -> tuple[Integers, Mask]:
        """The codes, and which of them are not NULL."""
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
            if self.field.column.clip or self.field.column.round:
                counts = np.bincount(index)
                self.clipped += int(counts[[outcome.clipped for outcome in outcomes]].sum())
                self.rounded += int(counts[[outcome.rounded for outcome in outcomes]].sum())
            self.nulls += len(valid) - int(np.count_nonzero(valid))
        return codes, valid

    def _plain(self, cells: RawColumn) -> Plain:
        field, column = self.field, self.field.column
        if field.is_number:
            plain = plain_numbers(cells, column.places or 0)
        elif field.is_date and not (field.settings.date_format and is_text(cells)):
            plain = plain_dates(cells)
        else:
            return Plain.nothing(len(cells))
        if self._reserved:
            plain.done &= ~np.isin(plain.codes, self._reserved)
        for mark, marked in plain.marks.items():
            self._admit(plain, mark, marked)
        outside = (plain.codes < column.low) | (plain.codes > column.high)
        if not column.round:
            plain.done &= ~plain.rounded
        if column.clip:
            self.clipped += int(np.count_nonzero(outside & plain.done))
            plain.codes = plain.codes.clip(column.low, column.high)
        else:
            plain.done &= ~outside
        self.rounded += int(np.count_nonzero(plain.rounded & plain.done))
        return plain

    def _admit(self, plain: Plain, mark: str, marked: Mask) -> None:
        """Keeps the cells in which `mark` is known to be the decimal mark."""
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

    def _read(self, cell: object) -> Outcome:
        if isinstance(cell, str) and cell in self._memo:
            return self._memo[cell]
        outcome = self.field.read(cell, self._choose)
        self._currency = self._currency or outcome.currency
        if outcome.currency not in ("", self._currency):
            raise Unfit(f"is not in {self._currency}, as the cells above are", "Convert them to one currency.")
        if isinstance(cell, str) and len(self._memo) < MEMO_SIZE and len(cell) < 200:
            self._memo[cell] = outcome
        return outcome
