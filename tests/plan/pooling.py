"""Runs a plan with no protocol: encodes each party's rows, adds the vectors and decodes the totals."""

from datetime import date
from fractions import Fraction
from typing import Any

import pyarrow as pa

from cipherpool_core.plan.compiler import compile_plan
from cipherpool_core.plan.encode import encode
from cipherpool_core.plan.plan import Plan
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
    return Study.from_data({"name": "test", "parties": ["north", "east"], "tables": tables, "query": query})


def plan_of(query: str, **table: Any) -> Plan:
    return compile_plan(study_of(query, **table))


def _code(column: Column, value: Any) -> int | None:
    if value is None:
        return None
    if column.type == "category":
        return column.categories.index(value)
    return (value - date(1970, 1, 1)).days if column.type == "date" else int(Fraction(value) * column.scale)


def batches(study: Study, rows: list[dict[str, Any]], size: int = 7) -> list[pa.Table]:
    columns = {
        name: pa.array([_code(column, row.get(name)) for row in rows], pa.int64())
        for name, column in study.tables["t"].columns.items()
        if column.has_code
    }
    return [pa.table(columns).slice(start, size) for start in range(0, len(rows), size)]


def totals(study: Study, plan: Plan, rows: dict[str, list[dict[str, Any]]]) -> list[int]:
    vectors = [encode(plan, party, batches(study, own)) for party, own in rows.items()]
    slots = plan.circuit.group_slots * plan.circuit.groups
    added = []
    for slot, *entries in zip(slots, *vectors, strict=True):
        assert slot.bounds.low <= min(entries) <= max(entries) <= slot.bounds.high
        added.append(int(any(entries)) if slot.zero_test else sum(entries))
    return added
