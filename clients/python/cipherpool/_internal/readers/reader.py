"""One pass over a party's table, from any source."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from cipherpool._internal.readers import arrays
from cipherpool._internal.readers.cells.keys import KeyConverter
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.cells.texts import TextConverter
from cipherpool._internal.readers.columns.conventions import Conventions
from cipherpool._internal.readers.columns.convert import Converter
from cipherpool._internal.readers.columns.totals import Totals
from cipherpool._internal.readers.findings import Findings, quoted
from cipherpool._internal.readers.formats.rows import further_headers
from cipherpool._internal.readers.opening import Data, open_source
from cipherpool._internal.readers.settings import ReadSettings
from cipherpool._internal.readers.source import BATCH_ROWS, Source
from cipherpool_core.errors import DataError
from cipherpool_core.study import Table
from cipherpool_core.text import counted, listing, printable, suggestion

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Report:
    """A summary of a table that fits the study. Each mapping counts cells, for every column that was read."""

    rows: int
    nulls: Mapping[str, int]
    clipped: Mapping[str, int]
    rounded: Mapping[str, int]
    notes: tuple[str, ...]
    null_spellings: Mapping[str, Mapping[str, int]] = field(default_factory=dict, repr=False)

    @classmethod
    def of_all(cls, reports: "Mapping[str, Report]") -> "Report":
        """Returns one report on a party's tables. Where there are several, a column has its table's name too."""
        if len(reports) == 1:
            return next(iter(reports.values()))

        def merged(part: str) -> dict[str, Any]:
            return {f"{table}.{name}": x for table, own in reports.items() for name, x in getattr(own, part).items()}

        notes = (
            " ".join([printable(f"{table} has {counted(x.rows, 'row')}."), *x.notes]) for table, x in reports.items()
        )
        counts = {part: merged(part) for part in ("nulls", "clipped", "rounded", "null_spellings")}
        return cls(rows=sum(x.rows for x in reports.values()), notes=tuple(notes), **counts)

    def spelled(self, column: str) -> str:
        """Returns a list, as text, of the ways in which the column's NULLs were written."""
        spellings = sorted(self.null_spellings.get(column, {}).items(), key=lambda item: -item[1])
        return listing((f"{count:,} {quoted(text) if text else 'empty'}" for text, count in spellings), most=20)

    def __str__(self) -> str:
        changes = [f"{name} has {counted(n, 'NULL')}: {self.spelled(name)}." for name, n in self.nulls.items() if n]
        for verb, counts in (("clipped", self.clipped), ("rounded", self.rounded)):
            changes += [f"{counted(count, 'value')} of {name} {verb}." for name, count in counts.items() if count]
        return " ".join([f"{counted(self.rows, 'row')}.", *self.notes, *map(printable, changes)])


def read_table(
    data: Data,
    table: Table,
    settings: ReadSettings | None = None,
    progress: Progress | None = None,
    finished: Callable[[Report], None] | None = None,
    keys: Collection[str] = (),
    alone: bool = False,
) -> Iterator[pa.Table]:
    """Yields batches with a nullable int64 column of codes for each declared column that has a code,
    and a column of strings for each text key or free text among `keys`. `alone` means that no other rows will be
    pooled with these.

    One `DataError` lists every problem at the end, so no batch may be trusted until the iterator is exhausted.
    """
    settings = settings or ReadSettings()
    for name in sorted(settings.columns.keys() - table.columns.keys()):
        problem = f"The mapping has settings for {printable(name)}, which is not a column of the study."
        raise DataError(problem, printable(suggestion(name, table.columns)))
    signs: list[str] | None = [] if alone else None
    fields = {name: Field(name, x, settings.of(name), name in keys, signs) for name, x in table.columns.items()}
    with open_source(data, settings) as source:
        reading = _Reading(source, fields, table.max_rows, settings)
        yield from reading.tables(progress)
    if finished:
        finished(reading.report())


def check_table(
    data: Data,
    table: Table,
    settings: ReadSettings | None = None,
    progress: Progress | None = None,
    alone: bool = False,
) -> Report:
    """Reads the whole table as `read_table` does, and returns its report."""
    reports: list[Report] = []
    for _ in read_table(data, table, settings, progress, reports.append, alone=alone):
        pass
    return reports[0]


class _Reading:
    def __init__(self, source: Source, fields: Mapping[str, Field], max_rows: int, settings: ReadSettings) -> None:
        self._source, self._fields, self._max_rows, self._rows = source, fields, max_rows, 0
        self._findings = findings = Findings(source.name, source.unit)
        self._conventions = conventions = Conventions(source, fields, max_rows, findings)
        self._converters = {
            name: Converter(x, conventions, findings) for name, x in fields.items() if x.column.has_code
        }
        keys = (x for x in fields.values() if x.is_read and not x.column.has_code)
        self._keys = {
            x.name: (TextConverter if x.column.type == "text" else KeyConverter)(x.name, x.column, x.settings, findings)
            for x in keys
        }
        self._totals = None if settings.total_rows == "keep" else Totals(fields, settings, findings)

    def tables(self, progress: Progress | None) -> Iterator[pa.Table]:
        findings = self._findings
        waiting: list[pa.Table] = []
        top: list[int] = []
        batch = None
        for batch in self._source.batches(self._fields, findings):
            self._rows += len(at := batch.positions)
            top += at[: 5 - len(top)].tolist()
            if self._rows > self._max_rows:
                reason = f"the table has more than the study's limit of {counted(self._max_rows, 'row')}"
                findings.row(int(at[self._max_rows - self._rows]), reason, "The study's author can raise max_rows.")
                raise findings.error()
            columns = {name: converter.convert(batch.columns[name], at) for name, converter in self._converters.items()}
            keys = {name: converter.convert(batch.columns[name], at) for name, converter in self._keys.items()}
            if self._totals:
                self._totals.add(columns, at)
            if progress:
                progress(batch.fraction)
            if not findings.failed:
                waiting.append(_table(columns, len(at), keys))
                if sum(map(len, waiting)) >= BATCH_ROWS:
                    yield _joined(waiting)
                    waiting = []
        self._conventions.review()
        for name in (*self._converters, *self._keys):
            (self._converters.get(name) or self._keys[name]).review()
        if self._totals:
            ending, last = (batch.ending, int(batch.positions[-1])) if batch else ([], 0)
            self._totals.review(ending, last, self._source.laid_out)
        if findings.failed:
            fitting = [at for at in top if at not in findings.misfits()]
            if self._source.laid_out and fitting and fitting[0] != top[0]:
                findings.hints[further_headers(fitting[0])] = None
            raise findings.error()
        if progress:
            progress(1.0)
        if waiting:
            yield _joined(waiting)

    def report(self) -> Report:
        converters, nulls = self._converters.items(), self._findings.nulls
        skipped = [f"Skipped {counted(count, what)}." for what, count in self._findings.skipped.items()]
        return Report(
            self._rows,
            nulls={name: nulls[name].total() for name in (*self._converters, *self._keys)},
            clipped={name: converter.clipped for name, converter in converters},
            rounded={name: converter.rounded for name, converter in converters},
            notes=tuple(map(printable, [*self._findings.notes, *skipped])),
            null_spellings={name: dict(spellings) for name, spellings in nulls.items()},
        )


def _table(
    columns: Mapping[str, tuple[arrays.Integers, arrays.Mask]], rows: int, keys: Mapping[str, pa.Array]
) -> pa.Table:
    if not (columns or keys):  # The row count survives only if a column is dropped, not if there never was one.
        return pa.table({"": pa.nulls(rows)}).select([])
    coded = {name: arrays.build(pa.int64(), valid, codes) for name, (codes, valid) in columns.items()}
    return pa.table({**coded, **keys})


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables) if tables[0].num_columns else _table({}, sum(map(len, tables)), {})
