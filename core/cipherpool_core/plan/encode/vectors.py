"""A party's rows in the circuit's terms: added up into one vector, or one by one."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cipherpool_core.errors import DataError, InputError
from cipherpool_core.plan.encode.batch_sql import MAX_BATCH, Statement
from cipherpool_core.plan.encode.scalar_sql import BIGINT, Translator
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.model.circuit import DROPPED, Row
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.tally import Tally

_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # With no directory to spill to, rows never reach the disk.
    "temp_directory": "",
    # A batch is too small to split between threads, and the reader needs the other cores.
    "threads": 1,
}
_OUTSIDE = "A value lies outside the bounds that the study declares."
_BACKLOG = 250_000
"""How many counts a `_Counter` may gain, beyond doubling, before it adds up those of the same bin."""


def encode(plan: Plan, party: str, batches: Iterable[pa.Table]) -> list[int]:
    """Returns a party's vector. Each batch has a nullable int64 column of validated codes for each declared column."""
    statement = _statement(plan, party)
    positions = [_positions(key, plan.ranks) for key in plan.keys]
    slots, labels = plan.circuit.group_slots, list(plan.ranks)
    vector = [0] * len(plan.circuit)
    with _connect() as database:
        counters = [_Counter(database, f"tally{at}", sql) for at, (*_, sql) in enumerate(statement.tallies)]
        for table in _tables(plan, party, statement.translator, batches):
            _offer(database, table)
            for result in _fetch(database.sql(statement.sql)):
                start = _place(positions, result) * len(slots)
                for (slot, shift), part in zip(statement.destinations, result[len(positions) :], strict=True):
                    vector[start + slot] += (part or 0) << shift
            for counter in counters:
                counter.add(table)
            for extremum, span, sql in statement.extrema:
                _offer(database, table)
                for *codes, ranked, shown in _fetch(database.sql(sql)):
                    pairs = ((extremum.ranked, ranked), (extremum.shown, shown))
                    entry = extremum.entry(*(labels[code] if x.kind == "text" else code for x, code in pairs))
                    start = _place(positions, tuple(codes)) * len(slots) + span.start
                    vector[start : start + 2] = max(vector[start : start + 2], list(entry))
        for (layout, span, _), counter in zip(statement.tallies, counters, strict=True):
            bins = [_positions(layout.key, plan.ranks)]
            for result in counter.results():
                vector[_place(positions, result) * len(slots) + span[_place(bins, result[-2:])]] += result[-1]
            for start in range(span.start, len(vector), len(slots)):
                vector[start : start + len(span)] = layout.block.entries(vector[start : start + len(span)])
    vector = [min(entry, 1) if slot.zero_test else entry for entry, slot in zip(vector, itertools.cycle(slots))]
    if not plan.fits(vector):
        raise DataError(_OUTSIDE)
    return vector


def encode_rows(plan: Plan, party: str, batches: Iterable[pa.Table]) -> Iterator[Row]:
    """Yields each row by itself, for a protocol that sends rows one by one. The batches are as for `encode`."""
    statement = _statement(plan, party)
    ranks, sql = plan.ranks, statement.by_row(plan)
    positions = [_positions(key, ranks) for key in plan.keys]
    bins = [_positions(layout.key, ranks) if isinstance(layout, Tally) else None for layout in plan.layouts]
    widths = [1 + (len(layout.factors) if isinstance(layout, Sums) else 1) for layout in plan.layouts]
    edges = list(itertools.pairwise(itertools.accumulate(widths, initial=len(positions))))
    with _connect() as database:
        for table in _tables(plan, party, statement.translator, batches):
            dropped = table.num_rows
            _offer(database, table)
            for result in _fetch(database.sql(sql)):
                blocks: list[Sequence[int] | None] = []
                for (start, end), codes in zip(edges, bins, strict=True):
                    values = result[start + 1 : end]
                    blocks.append((values if codes is None else [_place([codes], values)]) if result[start] else None)
                yield Row(_place(positions, result), blocks)
                dropped -= 1
            yield from itertools.repeat(DROPPED, dropped)


def evaluate_rows(
    plan: Plan, party: str, coded: Sequence[Expr], tables: Sequence[pa.Table]
) -> tuple[int, dict[Expr, tuple[NDArray[Any], NDArray[np.bool_]]]]:
    """Returns the number of rows, and for each expression its codes (0 for NULL) and where it is not NULL."""
    translator = Translator(coded, party, plan.ranks)
    numbers = list(map(translator.number, coded))
    results = [f"coalesce({x.sql}, 0){'::VARCHAR' * (x.magnitude > BIGINT)}, {x.sql} IS NOT NULL" for x in numbers]
    parts: list[list[NDArray[Any]]] = [[np.zeros(0, kind)] for _ in coded for kind in (np.int64, np.bool_)]
    with _connect() as database:
        for table in _tables(plan, party, translator, tables):
            if not coded:
                continue
            _offer(database, table)
            names = ", ".join(f"r{at}" for at in range(len(parts)))
            found = database.sql(f"SELECT * FROM (SELECT {', '.join(results)} FROM batch) AS t({names})").fetchnumpy()
            for part, values in zip(parts, map(np.asarray, found.values()), strict=True):
                part.append(np.array(list(map(int, values)), object) if values.dtype == object else values)
    joined = map(np.concatenate, parts)
    return sum(table.num_rows for table in tables), {x: (next(joined), next(joined)) for x in coded}


def _statement(plan: Plan, party: str) -> Statement:
    if party not in plan.parties:
        raise InputError(f"{party} is not a party of this study.")
    return Statement(plan, party)


def _tables(plan: Plan, party: str, translator: Translator, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the batches in the form that the statement reads, and enforces max_rows."""
    lookups = {column: _lookup(column, translator.ranks) for column in translator.inputs}
    name, most = plan.table_of(party), plan.max_rows_of(party)
    rows = 0
    for batch in batches:
        rows += batch.num_rows
        if rows > most:
            raise DataError(
                f"{party} has more rows than the study's max_rows, {most:,}.",
                f"Raise tables.{name}.max_rows in the study.",
            )
        for offset in range(0, batch.num_rows, MAX_BATCH):
            yield _inputs(batch.slice(offset, MAX_BATCH), lookups)


class _Counter:
    """Keeps the counts of bins inside DuckDB until the end: a batch may fill as many bins as it has rows."""

    def __init__(self, database: duckdb.DuckDBPyConnection, name: str, sql: str) -> None:
        self._database, self._name, self._sql = database, name, sql
        self._started = False
        self._held = self._merged = 0

    def add(self, table: pa.Table) -> None:
        _offer(self._database, table)
        into = f"INSERT INTO {self._name}" if self._started else f"CREATE TABLE {self._name} AS"
        self._held += self._write(f"{into} {self._sql}")
        self._started = True
        if self._held > 2 * self._merged + _BACKLOG:
            self._held = self._merged = self._write(f"CREATE OR REPLACE TABLE {self._name} AS {self._totals}")

    def results(self) -> Iterable[tuple[Any, ...]]:
        return _fetch(self._database.sql(self._totals)) if self._started else ()

    @property
    def _totals(self) -> str:
        return f"SELECT * EXCLUDE (n), sum(n)::BIGINT AS n FROM {self._name} GROUP BY ALL"

    def _write(self, sql: str) -> int:
        ((rows,),) = self._database.execute(sql).fetchall()
        return int(rows)


@contextmanager
def _connect() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config=_CONFIG) as database:
        # The statement's arithmetic is safe as written. A rewritten one has bounds that nobody derived.
        database.execute("PRAGMA disable_optimizer; SET enable_progress_bar = false; SET lock_configuration = true")
        try:
            yield database
        except (duckdb.DataError, pa.ArrowIndexError):
            # These errors' messages would quote the private value.
            raise DataError(_OUTSIDE) from None


def _lookup(column: Expr, ranks: Mapping[int | str, int]) -> pa.Array | None:
    """Returns what each code of a category stands for in the statement, or None if that is the code itself."""
    values = [ranks[label] if isinstance(label, str) else label for label in column.labels]
    if values == list(range(len(values))):
        return None
    # `pa.array` would import pandas, which takes longer than encoding a million rows.
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(array("q", values))])


def _inputs(batch: pa.Table, lookups: Mapping[Expr, pa.Array | None]) -> pa.Table:
    columns = []
    for column, lookup in lookups.items():
        codes = batch.column(str(column.value))
        if codes.type != pa.int64():
            raise TypeError(f"the column {column.value} must hold int64 codes")
        columns.append(codes if lookup is None else lookup.take(codes))
    columns = columns or [pa.nulls(batch.num_rows, pa.int64())]
    return pa.Table.from_arrays(columns, [f"c{index}" for index in range(len(columns))])


def _offer(database: duckdb.DuckDBPyConnection, table: pa.Table) -> None:
    """Makes the table `batch`, for one scan. Given the table itself, DuckDB would import pandas."""
    database.from_arrow(table.__arrow_c_stream__()).create_view("batch")


def _fetch(result: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
    if not {str(kind) for kind in result.types} <= {"BIGINT", "HUGEINT"}:
        raise TypeError("DuckDB would give a total that is not an integer")
    while rows := result.fetchmany(10_000):
        yield from rows


def _positions(key: Key, ranks: Mapping[int | str, int]) -> dict[int | None, int]:
    return {ranks[code] if isinstance(code, str) else code: at for at, code in enumerate(key.codes)}


def _place(positions: list[dict[int | None, int]], result: tuple[Any, ...]) -> int:
    """Returns the number of the group, or of the bin, that the first codes of the result stand for."""
    group = 0
    for position, code in zip(positions, result, strict=False):
        if code not in position:
            raise DataError(_OUTSIDE)
        group = group * len(position) + position[code]
    return group
