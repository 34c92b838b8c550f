"""A party's rows as one vector of integers."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from cipherpool_core.errors import DataError, InputError
from cipherpool_core.plan.batch_sql import MAX_BATCH, Statement
from cipherpool_core.plan.expression import Expr
from cipherpool_core.plan.plan import Plan

_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # With no directory to spill to, rows never reach the disk.
    "temp_directory": "",
    # A batch is too small to share out, and the reader wants the other cores.
    "threads": 1,
}
_OUTSIDE = "A value lies outside the bounds that the study declares."


def encode(plan: Plan, party: str, batches: Iterable[pa.Table]) -> list[int]:
    """Each batch has a nullable int64 column of validated codes for each declared column."""
    if party not in plan.parties:
        raise InputError(f"{party} is not a party of this study.")
    statement = Statement(plan, party)
    ranks = statement.translator.ranks
    lookups = {column: _lookup(column, ranks) for column in statement.translator.inputs}
    positions = [
        {ranks[code] if isinstance(code, str) else code: at for at, code in enumerate(key.codes)} for key in plan.keys
    ]
    slots = plan.circuit.group_slots
    vector = [0] * len(plan.circuit)
    rows = 0
    with _connect() as database:
        for batch in batches:
            rows += batch.num_rows
            if rows > plan.circuit.max_rows:
                raise DataError(
                    f"{party} has more rows than the study's max_rows, {plan.circuit.max_rows:,}.",
                    f"Raise tables.{plan.table}.max_rows in the study.",
                )
            for offset in range(0, batch.num_rows, MAX_BATCH):
                for result in _run(database, statement.sql, batch.slice(offset, MAX_BATCH), lookups):
                    start = _group(positions, result) * len(slots)
                    parts = result[len(positions) :]
                    for (slot, shift), part in zip(statement.destinations, parts, strict=True):
                        vector[start + slot] += (part or 0) << shift
    for index, slot_type in enumerate(slots):
        if slot_type.zero_test:
            vector[index :: len(slots)] = [min(count, 1) for count in vector[index :: len(slots)]]
    if not plan.fits(vector):
        raise DataError(_OUTSIDE)
    return vector


def _connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=_CONFIG)
    # The statement's arithmetic is safe as written. A rewritten one has bounds that nobody derived.
    database.execute("PRAGMA disable_optimizer; SET lock_configuration = true")
    return database


def _lookup(column: Expr, ranks: Mapping[int | str, int]) -> pa.Array | None:
    """What each code of a category stands for in the statement, unless that is the code itself."""
    values = [ranks[label] if isinstance(label, str) else label for label in column.labels]
    if values == list(range(len(values))):
        return None
    # `pa.array` would import pandas, which takes longer than encoding a million rows.
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(array("q", values))])


def _run(
    database: duckdb.DuckDBPyConnection, sql: str, batch: pa.Table, lookups: Mapping[Expr, pa.Array | None]
) -> list[tuple[Any, ...]]:
    try:
        columns = []
        for column, lookup in lookups.items():
            codes = batch.column(str(column.value))
            if codes.type != pa.int64():
                raise TypeError(f"the column {column.value} must hold int64 codes")
            columns.append(codes if lookup is None else lookup.take(codes))
        columns = columns or [pa.nulls(batch.num_rows, pa.int64())]
        table = pa.Table.from_arrays(columns, [f"c{index}" for index in range(len(columns))])
        # Given the table itself, DuckDB would import pandas.
        result = database.from_arrow(table.__arrow_c_stream__()).query("batch", sql)
        if not {str(kind) for kind in result.types} <= {"BIGINT", "HUGEINT"}:
            raise TypeError("DuckDB would give a total that is not an integer")
        return result.fetchall()
    except (duckdb.DataError, pa.ArrowIndexError):
        # Their messages quote the value.
        raise DataError(_OUTSIDE) from None


def _group(positions: list[dict[int | None, int]], result: tuple[Any, ...]) -> int:
    group = 0
    for position, code in zip(positions, result, strict=False):
        if code not in position:
            raise DataError(_OUTSIDE)
        group = group * len(position) + position[code]
    return group
