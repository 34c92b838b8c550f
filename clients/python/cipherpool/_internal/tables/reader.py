"""One pass over a party's table, from any source."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cipherpool._internal.tables import arrays
from cipherpool._internal.tables.arrays import Integers, Mask
from cipherpool._internal.tables.cells import Field
from cipherpool._internal.tables.conventions import Conventions
from cipherpool._internal.tables.convert import Converter
from cipherpool._internal.tables.findings import Findings
from cipherpool._internal.tables.keys import KeyConverter
from cipherpool._internal.tables.opening import Data, open_source
from cipherpool._internal.tables.rows import TOTAL_HINT
from cipherpool._internal.tables.settings import ReadSettings
from cipherpool._internal.tables.source import BATCH_ROWS, Source
from cipherpool_core.errors import DataError
from cipherpool_core.study import Table
from cipherpool_core.text import counted, printable, suggestion

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Report:
    """A table that fits the study. Each mapping counts cells, for every column that was read."""

    rows: int
    nulls: Mapping[str, int]
    clipped: Mapping[str, int]
    rounded: Mapping[str, int]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        changes = (("clipped", self.clipped), ("rounded", self.rounded))
        changed = [
            printable(f"{counted(count, 'value')} of {name} {verb}.")
            for verb, counts in changes
            for name, count in counts.items()
            if count
        ]
        return " ".join([f"{counted(self.rows, 'row')}.", *self.notes, *changed])


def read_table(
    data: Data,
    table: Table,
    settings: ReadSettings | None = None,
    progress: Progress | None = None,
    finished: Callable[[Report], None] | None = None,
    keys: Collection[str] = (),
) -> Iterator[pa.Table]:
    """Yields batches with a nullable int64 column of codes for each declared column that has a code,
    and a column of strings for each text key among `keys`.

    One `DataError` lists every problem at the end, so no batch may be trusted before the last is out.
    """
    settings = settings or ReadSettings()
    with open_source(data, settings) as source:
        reading = _Reading(source, table, settings, keys)
        yield from reading.tables(progress)
    if finished:
        finished(reading.report())


def check_table(
    data: Data, table: Table, settings: ReadSettings | None = None, progress: Progress | None = None
) -> Report:
    """Reads the whole table as `read_table` does, and says what it found."""
    reports: list[Report] = []
    for _ in read_table(data, table, settings, progress, reports.append):
        pass
    return reports[0]


class _Total:
    """Notices that a column's last value is the sum of those above it."""

    def __init__(self) -> None:
        self._sum = self._largest = self._terms = self._last = 0

    def add(self, codes: Integers) -> None:
        above = codes[:-1]
        self._sum += self._last + int(above.sum())
        self._terms += bool(self._last) + int(np.count_nonzero(above))
        self._largest = max(self._largest, abs(self._last), int(np.abs(above).max(initial=0)))
        self._last = int(codes[-1])

    def found(self, likely: bool) -> bool:
        # With few terms, or small ones, a true row matches by chance too often.
        terms, least = (3, max(self._largest, 20)) if likely else (5, max(2 * self._largest, 100))
        return self._last == self._sum and self._terms >= terms and abs(self._sum) > least


class _Reading:
    def __init__(self, source: Source, table: Table, settings: ReadSettings, keys: Collection[str]) -> None:
        for name in sorted(settings.columns.keys() - table.columns.keys()):
            problem = f"The mapping has settings for {printable(name)}, which is not a column of the study."
            raise DataError(problem, printable(suggestion(name, table.columns)))
        fields = {name: Field(name, column, settings.of(name), name in keys) for name, column in table.columns.items()}
        self._rows = 0
        self._max_rows = table.max_rows
        self._source = source
        self._fields = fields
        self._findings = Findings(self._source.name, self._source.unit)
        self._conventions = Conventions(self._source, fields, table.max_rows, self._findings)
        self._converters = {
            name: Converter(field, self._conventions, self._findings)
            for name, field in fields.items()
            if field.column.has_code
        }
        self._keys = {name: KeyConverter(fields[name], self._findings) for name in keys}
        summed = [name for name, field in fields.items() if field.is_number and field.column.type != "key"]
        self._totals = {name: _Total() for name in summed if settings.total_rows != "keep"}

    def tables(self, progress: Progress | None) -> Iterator[pa.Table]:
        findings = self._findings
        waiting: list[pa.Table] = []
        batch = None
        for batch in self._source.batches(self._fields, findings):
            self._rows += len(batch.positions)
            if self._rows > self._max_rows:
                reason = f"the table has more than the study's limit of {counted(self._max_rows, 'row')}"
                hint = "The study's author can raise max_rows."
                findings.row(int(batch.positions[self._max_rows - self._rows]), reason, hint)
                raise findings.error()
            columns = {
                name: converter.convert(batch.columns[name], batch.positions)
                for name, converter in self._converters.items()
            }
            keys = {name: key.convert(batch.columns[name], batch.positions) for name, key in self._keys.items()}
            for name, total in self._totals.items():
                total.add(columns[name][0])
            if progress:
                progress(batch.fraction)
            if not findings.failed:
                waiting.append(_table(columns, len(batch.positions), keys))
                if sum(map(len, waiting)) >= BATCH_ROWS:
                    yield _joined(waiting)
                    waiting = []
        self._conventions.review()
        if batch and any(total.found(batch.may_end_in_total) for total in self._totals.values()):
            findings.row(int(batch.positions[-1]), "the last row is the sum of the rows above it", TOTAL_HINT)
        if findings.failed:
            raise findings.error()
        if progress:
            progress(1.0)
        if waiting:
            yield _joined(waiting)

    def report(self) -> Report:
        converters = self._converters.items()
        skipped = [f"Skipped {counted(count, what)}." for what, count in self._findings.skipped.items()]
        return Report(
            self._rows,
            nulls={name: x.nulls for name, x in converters} | {name: x.nulls for name, x in self._keys.items()},
            clipped={name: converter.clipped for name, converter in converters},
            rounded={name: converter.rounded for name, converter in converters},
            notes=tuple(map(printable, [*self._findings.notes, *skipped])),
        )


def _table(columns: Mapping[str, tuple[Integers, Mask]], rows: int, keys: Mapping[str, pa.Array]) -> pa.Table:
    if not (columns or keys):  # The row count survives only if a column is dropped, not if there never was one.
        return pa.table({"": pa.nulls(rows)}).select([])
    coded = {name: arrays.build(pa.int64(), valid, codes) for name, (codes, valid) in columns.items()}
    return pa.table({**coded, **keys})


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables) if tables[0].num_columns else _table({}, sum(map(len, tables)), {})
