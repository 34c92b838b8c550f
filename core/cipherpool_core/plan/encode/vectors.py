"""A party's rows in the circuit's terms: added up into one vector, or one by one."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from cipherpool_core.errors import DataError, InputError
from cipherpool_core.plan.encode.batch_sql import Statement
from cipherpool_core.plan.encode.database import OUTSIDE, connect, evaluate_rows, fetch, inputs, offer
from cipherpool_core.plan.model.circuit import DROPPED, Entry, Row
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.ranked import Samples
from cipherpool_core.plan.model.tally import Tally

_BACKLOG = 250_000
"""How many counts a `_Counter` may gain, beyond doubling, before it adds up those of the same bin."""


def encode(plan: Plan, party: str, batches: Iterable[pa.Table]) -> list[int]:
    """Returns a party's vector. Each batch has a nullable int64 column of validated codes for each declared column."""
    statement = _statement(plan, party)
    positions = [positions_of(key, plan.ranks) for key in plan.keys]
    slots, labels = plan.circuit.group_slots, list(plan.ranks)
    vector = [0] * len(plan.circuit)
    with connect() as database:
        counters = [_Counter(database, f"tally{at}", sql) for at, (*_, sql) in enumerate(statement.tallies)]
        for table in inputs(plan, party, statement.translator, batches):
            offer(database, table)
            for result in fetch(database.sql(statement.sql)):
                start = _place(positions, result) * len(slots)
                for (slot, shift), part in zip(statement.destinations, result[len(positions) :], strict=True):
                    vector[start + slot] += (part or 0) << shift
            for counter in counters:
                counter.add(table)
            for extremum, span, sql in statement.extrema:
                offer(database, table)
                for *codes, ranked, shown in fetch(database.sql(sql)):
                    pairs = ((extremum.ranked, ranked), (extremum.shown, shown))
                    entry = extremum.entry(*(labels[code] if x.kind == "text" else code for x, code in pairs))
                    start = _place(positions, tuple(codes)) * len(slots) + span.start
                    vector[start : start + 2] = max(vector[start : start + 2], list(entry))
        for (layout, span, _), counter in zip(statement.tallies, counters, strict=True):
            bins = [positions_of(layout.key, plan.ranks)]
            for result in counter.results():
                vector[_place(positions, result) * len(slots) + span[_place(bins, result[-2:])]] += result[-1]
    _roll_up(plan, vector)
    for layout, span, _ in statement.tallies:
        for start in range(span.start, len(vector), len(slots)):
            vector[start : start + len(span)] = layout.block.entries(vector[start : start + len(span)])
    vector = [min(entry, 1) if slot.zero_test else entry for entry, slot in zip(vector, itertools.cycle(slots))]
    if not plan.fits(vector):
        raise DataError(OUTSIDE)
    return vector


def _roll_up(plan: Plan, vector: list[int]) -> None:
    """Fills in the groups of the further grouping sets from those of all the keys."""
    width = len(plan.circuit.group_slots)
    for fine, coarse in (pair for targets in plan.rollups for pair in enumerate(targets)) if plan.sets else ():
        for block, span in zip(plan.circuit.blocks, plan.circuit.spans, strict=True):
            own, into = (slice(group * width + span.start, group * width + span.stop) for group in (fine, coarse))
            both = vector[own], vector[into]
            vector[into] = max(both) if isinstance(block, Entry) else map(operator.add, *both)


def encode_samples(plan: Plan, party: str, tables: Sequence[pa.Table]) -> Samples:
    """Returns the rows that any of the plan's samples takes."""
    kept = list(filter(None, [plan.filter]))
    wanted = [
        *kept,
        *(key.expression for key in plan.keys),
        *(x for sample in plan.samples for x in sample.expressions),
    ]
    found = evaluate_rows(plan, party, list(dict.fromkeys(wanted)), tables)
    every = np.ones(sum(table.num_rows for table in tables), np.bool_)
    taken = [np.all([every, *(found[x][0] == 1 for x in (*kept, *own.conditions))], axis=0) for own in plan.samples]
    rows = np.flatnonzero(np.any(taken, axis=0))
    positions = [positions_of(key, plan.ranks) for key in plan.keys]
    keys = (zip(*(part[rows].tolist() for part in found[key.expression]), strict=True) for key in plan.keys)
    codes = [[code if valid else None for code, valid in own] for own in keys]
    groups = np.array(
        [_place(positions, own) for own in zip(*codes, strict=True)] if codes else [0] * len(rows), np.int64
    )
    values = [
        (found[x.value][0][rows].astype(object) - x.value.bounds.low) * own[rows]
        for x, own in zip(plan.samples, taken, strict=True)
    ]
    if any(((own < 0) | (own > sample.span)).any() for sample, own in zip(plan.samples, values, strict=True)):
        raise DataError(OUTSIDE)
    return Samples(groups, [own[rows] for own in taken], values)


def encode_rows(plan: Plan, party: str, batches: Iterable[pa.Table]) -> Iterator[Row]:
    """Yields each row by itself, for a protocol that sends rows one by one. The batches are as for `encode`."""
    statement = _statement(plan, party)
    ranks, sql = plan.ranks, statement.by_row(plan)
    positions = [positions_of(key, ranks) for key in plan.keys]
    bins = [positions_of(layout.key, ranks) if isinstance(layout, Tally) else None for layout in plan.layouts]
    widths = [1 + (len(layout.factors) if isinstance(layout, Sums) else 1) for layout in plan.layouts]
    edges = list(itertools.pairwise(itertools.accumulate(widths, initial=len(positions))))
    with connect() as database:
        for table in inputs(plan, party, statement.translator, batches):
            dropped = table.num_rows
            offer(database, table)
            for result in fetch(database.sql(sql)):
                blocks: list[Sequence[int] | None] = []
                for (start, end), codes in zip(edges, bins, strict=True):
                    values = result[start + 1 : end]
                    blocks.append((values if codes is None else [_place([codes], values)]) if result[start] else None)
                yield Row(_place(positions, result), blocks)
                dropped -= 1
            yield from itertools.repeat(DROPPED, dropped)


def _statement(plan: Plan, party: str) -> Statement:
    if party not in plan.parties:
        raise InputError(f"{party} is not a party of this study.")
    return Statement(plan, party)


class _Counter:
    """Keeps the counts of bins inside DuckDB until the end: a batch may fill as many bins as it has rows."""

    def __init__(self, database: duckdb.DuckDBPyConnection, name: str, sql: str) -> None:
        self._database, self._name, self._sql = database, name, sql
        self._started = False
        self._held = self._merged = 0

    def add(self, table: pa.Table) -> None:
        offer(self._database, table)
        into = f"INSERT INTO {self._name}" if self._started else f"CREATE TABLE {self._name} AS"
        self._held += self._write(f"{into} {self._sql}")
        self._started = True
        if self._held > 2 * self._merged + _BACKLOG:
            self._held = self._merged = self._write(f"CREATE OR REPLACE TABLE {self._name} AS {self._totals}")

    def results(self) -> Iterable[tuple[Any, ...]]:
        return fetch(self._database.sql(self._totals)) if self._started else ()

    @property
    def _totals(self) -> str:
        return f"SELECT * EXCLUDE (n), sum(n)::BIGINT AS n FROM {self._name} GROUP BY ALL"

    def _write(self, sql: str) -> int:
        ((rows,),) = self._database.execute(sql).fetchall()
        return int(rows)


def positions_of(key: Key, ranks: Mapping[int | str, int]) -> dict[int | None, int]:
    return {ranks[code] if isinstance(code, str) else code: at for at, code in enumerate(key.codes)}


def _place(positions: list[dict[int | None, int]], result: tuple[Any, ...]) -> int:
    """Returns the number of the group, or of the bin, that the first codes of the result stand for."""
    group = 0
    for position, code in zip(positions, result, strict=False):
        if code not in position:
            raise DataError(OUTSIDE)
        group = group * len(position) + position[code]
    return group
