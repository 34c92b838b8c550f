"""The DuckDB in which a party evaluates a plan's expressions. It is in memory, and can reach nothing outside it."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cipherpool_core.errors import DataError
from cipherpool_core.plan.encode.batch_sql import MAX_BATCH
from cipherpool_core.plan.encode.scalar_sql import BIGINT, Translator
from cipherpool_core.plan.expr.expression import PARTY, Expr
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.plan import Plan

_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # With no directory to spill to, rows never reach the disk.
    "temp_directory": "",
    "memory_limit": "4GB",
    # A batch is too small to split between threads, and the reader needs the other cores.
    "threads": 1,
}
MAX_TEXT_BYTES = 1_000_000_000
"""The most that one computed text may take over all the rows."""
_TEXT_ROWS = 20_000
_TOO_MUCH = "The query needs more memory than it may take on this machine."
_LESS = "Ask for a query that keeps fewer rows, columns or texts in its subqueries."
OUTSIDE = "A value lies outside the bounds that the study declares."

Evaluated = tuple[NDArray[Any], NDArray[np.bool_]]
"""An expression's code in each row, which is 0 for NULL and for free text, and where it is not NULL."""


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config=_CONFIG) as database:
        # The statement's arithmetic is safe as written. A rewritten one has bounds that nobody derived.
        database.execute("PRAGMA disable_optimizer; SET enable_progress_bar = false; SET lock_configuration = true")
        try:
            yield database
        except (duckdb.DataError, pa.ArrowIndexError):
            # These errors' messages would quote the private value.
            raise DataError(OUTSIDE) from None
        except duckdb.OutOfMemoryException:
            raise DataError(_TOO_MUCH, _LESS) from None


def offer(database: duckdb.DuckDBPyConnection, table: pa.Table) -> None:
    """Makes the table `batch`, for one scan. Given the table itself, DuckDB would import pandas."""
    database.from_arrow(table.__arrow_c_stream__()).create_view("batch")


def fetch(result: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
    if not {str(kind) for kind in result.types} <= {"BIGINT", "HUGEINT"}:
        raise TypeError("DuckDB would give a total that is not an integer")
    while rows := result.fetchmany(10_000):
        yield from rows


def integers(values: Iterable[int]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than encoding a million rows."""
    data = array("q", values)
    return pa.Array.from_buffers(pa.int64(), len(data), [None, pa.py_buffer(data)])


def _lookup(column: Expr, ranks: Mapping[int | str, int]) -> pa.Array | None:
    """Returns what each code of a category stands for in a statement, or None if that is the code itself."""
    values = [ranks[label] if isinstance(label, str) else label for label in column.labels]
    return None if values == list(range(len(values))) else integers(values)


def translated(
    batches: Iterable[pa.Table], columns: Sequence[Expr], ranks: Mapping[int | str, int], party: str
) -> Iterator[list[pa.Array]]:
    """Yields these columns of each batch of a table that was read, as a statement takes them, or else one of NULLs."""
    lookups = {column: _lookup(column, ranks) for column in columns}

    def of(batch: pa.Table, column: Expr) -> pa.Array:
        if column.value == PARTY:
            return integers([ranks[party]] * batch.num_rows)
        codes, lookup = batch.column(str(column.value)), lookups[column]
        if not (column.opaque or codes.type == pa.int64()):
            raise TypeError(f"the column {column.value} must hold int64 codes")
        return codes if lookup is None else lookup.take(codes)

    for batch in batches:
        yield [of(batch, column) for column in columns] or [pa.nulls(batch.num_rows, pa.int64())]


def inputs(
    plan: Plan | Analyses, party: str, translator: Translator, batches: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """Yields a party's rows in the form that a statement reads, and enforces max_rows.

    The batches of a view have that form already, with each column under its identity.
    """
    name, most, rows, wanted = plan.table_of(party), plan.max_rows_of(party), 0, translator.inputs
    if plan.view_of(party):
        found: Iterator[list[pa.Array]] = (
            [x.column(column.identity) for column in wanted] or x.columns[:1] for x in batches
        )
    else:
        found = translated(batches, wanted, translator.ranks, party)
    for columns in found:
        table = pa.Table.from_arrays(columns, [f"c{index}" for index in range(len(columns))])
        if (rows := rows + table.num_rows) > most:
            raise DataError(
                f"{party} has more rows than the study's max_rows, {most:,}.",
                f"Raise tables.{name}.max_rows in the study.",
            )
        for offset in range(0, table.num_rows, MAX_BATCH):
            yield table.slice(offset, MAX_BATCH)


def evaluate_rows(
    plan: Plan | Analyses, party: str, wanted: Sequence[Expr], tables: Sequence[pa.Table]
) -> dict[Expr, Evaluated]:
    translator, results = Translator(wanted, party, plan.ranks), []
    for node in wanted:
        code = "0::BIGINT" if node.opaque else f"coalesce({translator.value(node)}, 0)"
        wide = not node.opaque and translator.number(node).magnitude > BIGINT
        results.append(f"{code}{'::VARCHAR' * wide}, {translator.value(node)} IS NOT NULL")
    parts: list[list[NDArray[Any]]] = [[np.zeros(0, kind)] for _ in wanted for kind in (np.int64, np.bool_)]
    with connect() as database:
        for table in inputs(plan, party, translator, tables):
            if not wanted:
                continue
            offer(database, table)
            names = ", ".join(f"r{at}" for at in range(len(parts)))
            found = database.sql(f"SELECT * FROM (SELECT {', '.join(results)} FROM batch) AS t({names})").fetchnumpy()
            for part, values in zip(parts, map(np.asarray, found.values()), strict=True):
                part.append(np.array(list(map(int, values)), object) if values.dtype == object else values)
    joined = map(np.concatenate, parts)
    return {x: (next(joined), next(joined)) for x in wanted}


def evaluate_text(plan: Plan, party: str, text: Expr, tables: Sequence[pa.Table]) -> pa.Array:
    """Returns the UTF-8 of a text key, or of free text, in each row."""
    translator = Translator([text], party, plan.ranks)
    chunks, size = [pa.nulls(0, pa.large_binary())], 0
    with connect() as database:
        for table in inputs(plan, party, translator, tables):
            if text.op == "column":
                chunks += [chunk.cast(pa.large_binary()) for chunk in table.column(0).chunks]
                continue
            for start in range(0, table.num_rows, _TEXT_ROWS):
                offer(database, table.slice(start, _TEXT_ROWS))
                made = pa.table(database.sql(f"SELECT {translator.text(text)} FROM batch")).column(0)
                chunks += [chunk.cast(pa.large_binary()) for chunk in made.chunks]
                if (size := size + made.nbytes) > MAX_TEXT_BYTES:
                    raise DataError(_TOO_MUCH, _LESS)
    return pa.concat_arrays(chunks)
