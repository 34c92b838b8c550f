"""Settles cells that can be read in two ways, such as 1,234 and 03/04/2026, by what the other cells show."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.columns.plain import is_text, plain_dates, plain_numbers
from cipherpool._internal.readers.findings import Findings, Unfit
from cipherpool._internal.readers.settings import setting
from cipherpool._internal.readers.source import Source

Clue = frozenset[str]
"""The conventions that can read a cell. It is empty for a cell like 1.234, which shows nothing."""

_OPEN: Clue = frozenset()
_NOTES = {
    "point": "the decimal mark is a point",
    "comma": "the decimal mark is a comma",
    "dmy": "dates are day first",
    "mdy": "dates are month first",
    "ymd": "dates are year first",
}


class Conventions:
    def __init__(self, source: Source, fields: Mapping[str, Field], max_rows: int, findings: Findings) -> None:
        self._source, self._fields, self._max_rows, self._findings = source, fields, max_rows, findings
        self.settled: dict[str, Clue] = {}
        self.assumed: set[str] = set()
        """Columns in which 1.234 was taken for a decimal without looking ahead. `review` checks them."""
        self.saw_comma = False

    def assumes_point(self, field: Field, thousands: Any = None) -> bool:
        """Returns whether to read a cell like 1.234 as a decimal. `thousands` is its other reading, or None for any."""
        column = field.column
        if self._source.favours_point and (column.places or 0) >= 3:
            return True
        if thousands is None:
            return not column.clip and max(-column.low, column.high) < 1000 * column.scale
        return not column.clip and not column.low <= int(thousands) * column.scale <= column.high

    def choose(self, field: Field, readings: Mapping[str, Any]) -> Any:
        if len(set(readings.values())) > 1:
            grouped = field.is_number and abs(readings["comma"]) > abs(readings["point"])
            if grouped and self.assumes_point(field, readings["comma"]):
                self.assumed.add(field.name)
                return readings["point"]
            readings = {key: readings[key] for key in self._settle(field) if key in readings}
            if len(set(readings.values())) != 1:
                raise self._ambiguous(field)
        self.saw_comma |= readings.keys() == {"comma"}
        return next(iter(readings.values()))

    def review(self) -> None:
        """Refuses the cells taken for decimals, if the file has turned out to use decimal commas."""
        for name in sorted(self.assumed) if self.saw_comma else ():
            if self._settle(self._fields[name]) != {"point"}:
                self._findings.cells(name, self._ambiguous(self._fields[name]), 1, [self._clues[name][_OPEN]])

    def _settle(self, field: Field) -> Clue:
        if field.name not in self.settled:
            clues = self._evidence(field)
            self.settled[field.name] = left = frozenset.intersection(*clues) if clues else frozenset(_NOTES)
            if len(left) == 1:
                self._findings.note(f"In {field.name}, {_NOTES[min(left)]}, as other cells show.")
        return self.settled[field.name]

    def _evidence(self, field: Field) -> dict[Clue, int]:
        """Returns where each clue first occurs in the column. A number column with none uses the others' clues."""
        others = [name for name in self._clues if field.is_number and self._fields[name].is_number]
        for names in ([field.name], others):
            found = {clue: at for name in names for clue, (at, _) in self._clues[name].items() if clue}
            if found:
                break
        return found

    def _ambiguous(self, field: Field) -> Unfit:
        if field.is_date:
            reason = "can be read with the day, month and year in more than one order"
            hint = setting("date_order: dmy", "date_order: mdy")
        else:
            reason = "can be read with a decimal mark or with a thousands separator"
            hint = setting("decimal_mark: point", "decimal_mark: comma")
        clues = self._evidence(field)
        clash = sorted(sorted((clues[a], clues[b])) for a in clues for b in clues if not a & b)
        if clash:
            reason += f", and {self._source.unit}s {clash[0][0]} and {clash[0][1]} disagree on which"
        return Unfit(reason, "Set " + hint)

    @cached_property
    def _clues(self) -> dict[str, dict[Clue, tuple[int, object]]]:
        """The first cell that gives each clue in each column, found in a separate pass over the whole source."""
        fields = [field for field in self._fields.values() if field.is_number or field.is_date]
        found: dict[str, dict[Clue, tuple[int, object]]] = {field.name: {} for field in fields}
        rows = 0
        for batch in self._source.batches(self._fields, Findings(self._source.name, self._source.unit)):
            for field in fields:
                for row, clue, cell in sorted(_first_clues(field, batch.columns[field.name])):
                    found[field.name].setdefault(clue, (int(batch.positions[row]), cell))
            rows += len(batch.positions)
            if rows > self._max_rows:
                break
        return found


def _first_clues(field: Field, cells: pa.Array) -> Iterator[tuple[int, Clue, object]]:
    if field.convention or not (is_text(cells) or isinstance(cells, list)):
        return
    plain = plain_dates(cells, field) if field.is_date else plain_numbers(cells, 0)
    # A missing code such as -99.9 is copied from a manual, so it says nothing about the file.
    if any("." in label or "," in label for label in field.labels.exact):
        plain.done[:] = False
    for mark, marked in plain.marks.items():
        for clue, mask in ((frozenset([mark]), ~plain.two_way), (_OPEN, plain.two_way)):
            for row in np.flatnonzero(plain.done & marked & mask)[:1].tolist():
                yield row, clue, cells[row].as_py()
    rows = np.flatnonzero(~plain.done)
    if not len(rows):
        return
    values, index = arrays.distinct(cells, rows)
    seen = set()
    for number, cell in enumerate(values):
        readings = field.readings(cell) if isinstance(cell, str) else {}
        fits_all = len(readings) == (3 if field.is_date else 2)
        if not readings or (fits_all and len(set(readings.values())) == 1):
            continue
        if (clue := _OPEN if fits_all else frozenset(readings)) not in seen:
            seen.add(clue)
            yield int(rows[np.argmax(index == number)]), clue, cell
