"""Runs a plan with no protocol: encodes each party's rows, adds the vectors and decodes the totals."""

import operator
from datetime import date
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.encode.rows import Rows, prepare
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import Program
from cipherpool_core.study import Column, Study

WIDEST = 2**63 - 1
COLUMNS = {
    "age": {"type": "integer", "min": 0, "max": 120},
    "chol": {"type": "integer", "min": 0, "max": 700},
    "oldpeak": {"type": "decimal", "places": 1, "min": -10, "max": 10},
    "sex": {"type": "category", "values": [1, 0]},
    "island": {"type": "category", "values": ["Dream", "Biscoe", "anvers"]},
    "smoker": {"type": "boolean"},
    "seen": {"type": "date", "min": "2026-01-01", "max": "2026-12-31"},
    "Body Mass": {"type": "integer", "min": 1, "max": 9000},
    "big": {"type": "integer", "min": -WIDEST, "max": WIDEST},
    "id": {"type": "key"},
}


def study_of(query: str, **table: Any) -> Study:
    tables = {"t": {"columns": COLUMNS, **table}}
    data = {"name": "test", "parties": ["north", "east"], "tables": tables, "query": query}
    return Study.from_data(data | {"privacy": {"reveal": "totals"}})


def plan_of(query: str, **table: Any) -> Plan:
    return compile_plan(study_of(query, **table))


def _code(column: Column, value: Any) -> int | None:
    if value is None:
        return None
    if column.type == "category":
        return column.categories.index(value)
    return (value - date(1970, 1, 1)).days if column.type == "date" else int(Fraction(value) * column.scale)


def batches(study: Study, rows: list[dict[str, Any]], size: int = 7, table: str = "t") -> list[pa.Table]:
    columns = {
        name: pa.array([_code(column, row.get(name)) for row in rows], pa.int64())
        if column.has_code
        else pa.array([row.get(name) for row in rows], pa.string())
        for name, column in study.tables[table].columns.items()
    }
    return [pa.table(columns).slice(start, size) for start in range(0, len(rows), size)]


def prepared(study: Study, plan: Plan, party: str, rows: list[dict[str, Any]]) -> Rows:
    given = rows if isinstance(rows, dict) else {plan.table_of(party): rows}
    return prepare(
        plan, party, {table: batches(study, own, max(7, len(own) // 10), table) for table, own in given.items()}, False
    )


def totals(study: Study, plan: Plan, rows: dict[str, list[dict[str, Any]]]) -> list[int]:
    tables = {party: prepared(study, plan, party, own) for party, own in rows.items()}
    if plan.program:
        return plan.program.arrange(interpret(plan.program, tables))
    slots = plan.circuit.group_slots * plan.circuit.groups
    added = []
    for slot, *entries in zip(slots, *(table.vector for table in tables.values()), strict=True):
        assert slot.bounds.low <= min(entries) <= max(entries) <= slot.bounds.high
        added.append(int(any(entries)) if slot.zero_test else sum(entries))
    return added


def slots_of(tables: dict[str, Rows]) -> dict[bytes, int]:
    return {key: at for at, key in enumerate(sorted({key for x in tables.values() if x.keyed for key in x.keyed.keys}))}


def interpret(program: Program, tables: dict[str, Rows]) -> list[list[int]]:
    """Each output, computed over the integers, where nothing wraps."""
    places = slots_of(tables)

    def given(node):
        if not node.party:
            held = [{key for party in owners for key in tables[party].keyed.keys} for owners in node.wire.tables]
            slots = [places[key] for key in set.intersection(*held)]
            return np.isin(np.arange(node.size) // node.wire.repeats, slots).astype(int)
        table = tables[node.party]
        if not table.keyed:
            return node.wire.of(np.array(table.vector, object), program.groups)
        slots = np.array([places[key] for key in table.keyed.keys], np.int64) if program.quotas else None
        return table.keyed.wire(node.wire, slots)

    meanings = {
        "input": given,
        "secret": lambda node: np.full(node.size, 7),
        "sum": lambda node, *args: sum(
            map(operator.mul, args, node.weights), np.full(node.size, node.constant, object)
        ),
        "product": lambda node, a, b: a * b,
        "total": lambda node, a: np.array([sum(a)], object),
        "stack": lambda node, *args: np.concatenate(args),
        "rows": lambda node, a: a.reshape(-1, node.size // len(node.weights))[list(node.weights)].reshape(-1),
        "spread": lambda node, a: np.repeat(a, node.size),
        "shift": lambda node, a: np.array(
            [
                run[at + node.constant] if 0 <= at + node.constant < len(run) else 0
                for run in a.reshape(-1, *node.weights)
                for at in range(len(run))
            ]
        ),
        "shuffle": lambda node, a: a[::-1],
    }
    known = {}
    for node in program.nodes:
        known[node] = meanings[node.op](node, *(known[arg] for arg in node.args)).astype(object)
    values = []
    for output in program.outputs:
        own = known[output.node]
        if program.gate:
            assert not own[known[program.gate] == 0].any()
            own = own // np.where(known[program.gate] == 0, 1, known[program.gate])
        values.append([int(x != 0) if output.zero_test else x for x in own])
        assert all(output.bounds.low <= x <= output.bounds.high for x in values[-1])
    return values
