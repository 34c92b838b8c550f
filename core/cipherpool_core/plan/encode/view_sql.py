"""Works out a party's view of its own tables, step by step, as tables of codes in DuckDB.

Every join first counts its pairs, and stops at a limit. So no step takes more time or memory than `max_rows` allows.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa

from cipherpool_core.errors import DataError
from cipherpool_core.plan.encode.database import connect, offer, translated
from cipherpool_core.plan.encode.scalar_sql import Translator
from cipherpool_core.plan.expr.expression import Expr, walk
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.views import Defined, Extended, Filtered, Grouped, Paired, Scan, View

CANDIDATES = 20
"""How many pairs a join may try against its other conditions, for each row that it may give."""


def derive(plan: Plan, party: str, tables: Mapping[str, Sequence[pa.Table]]) -> list[pa.Table]:
    """Returns the rows of the party's view, with each column that the plan uses under its identity."""
    view = plan.view_of(party)
    assert view is not None
    used = [x for x in walk(plan.counting.row_expressions) if x.op == "column" and x.table in view.names]
    translator = Translator([*used, *view.expressions], party, plan.ranks)
    with connect() as database:
        steps = _Steps(database, translator, party, tables)
        results = [f'{translator.value(x)} AS "{x.identity}"' for x in used if x in translator.inputs]
        return [pa.table(database.sql(f"SELECT {', '.join(results) or '1::BIGINT'} FROM {steps.made(view).name}"))]


class _Table(NamedTuple):
    name: str
    columns: Sequence[str]


class _Steps:
    def __init__(
        self, database: duckdb.DuckDBPyConnection, sql: Translator, party: str, tables: Mapping[str, Sequence[pa.Table]]
    ) -> None:
        self._database, self._sql, self._party, self._tables = database, sql, party, tables
        self._made: dict[View, _Table] = {}
        self._count = 0

    def made(self, view: View) -> _Table:
        if view not in self._made:
            self._made[view] = self._make(view, *map(self.made, view.inputs))
        return self._made[view]

    def _make(self, view: View, *given: _Table) -> _Table:
        if isinstance(view, Scan):
            return self._scan(view)
        if isinstance(view, Paired):
            return self._pair(view, *given)
        (rows,) = given
        if isinstance(view, Filtered):
            return self._create(rows.columns, f"FROM {rows.name} WHERE {self._sql.truth(view.condition)}")
        assert isinstance(view, Extended)
        computed = {self._sql.value(x.column): self._defined(x) for x in view.columns}
        if not isinstance(view, Grouped):
            return self._create(rows.columns, f"FROM {rows.name}", computed)
        keys = ", ".join(str(2 + at) for at, x in enumerate(view.columns) if not x.function)
        return self._create((), f"FROM {rows.name}" + f" GROUP BY {keys}" * bool(keys), computed)

    def _create(self, kept: Sequence[str], source: str, computed: Mapping[str, str] | None = None) -> _Table:
        """The first column is a constant, since a table may need no other."""
        computed, self._count = computed or {}, self._count + 1
        table = _Table(f"step{self._count}", [*kept, *computed])
        results = ", ".join([f"1 AS one{self._count}", *kept, *(f"{sql} AS {name}" for name, sql in computed.items())])
        self._database.execute(f"CREATE TABLE {table.name} AS SELECT {results} {source}")
        return table

    def _scan(self, view: Scan) -> _Table:
        columns = [x for x in self._sql.inputs if x.table == view.name]
        names = list(map(self._sql.value, columns))
        types = ("NULL::VARCHAR" if x.opaque else "NULL::BIGINT" for x in columns)
        table = self._create((), "WHERE false", dict(zip(names, types, strict=True)))
        for arrays in translated(self._tables[view.table], columns, self._sql.ranks, self._party):
            offer(self._database, pa.Table.from_arrays(arrays, names or ["nothing"]))
            self._database.execute(f"INSERT INTO {table.name} SELECT {', '.join(['1', *names])} FROM batch")
        return table

    def _defined(self, column: Defined) -> str:
        value = self._sql.value(column.value)
        if not column.function:
            return value
        if column.condition:
            value = f"CASE WHEN {self._sql.truth(column.condition)} THEN {value} END"
        call = f"count(DISTINCT {value})" if column.function == "count distinct" else f"{column.function}({value})"
        return call if column.column.opaque else f"{call}::BIGINT"

    def _all(self, conditions: Iterable[Expr]) -> str:
        return " AND ".join(map(self._sql.truth, conditions)) or "true"

    def _pair(self, view: Paired, left: _Table, right: _Table) -> _Table:
        # An equality that does not read both tables, as that of party with party, would keep DuckDB from a hash join.
        hashed = [x for x in view.equalities if not any(arg.columns.isdisjoint(self._sql.inputs) for arg in x.args)]
        equal, conditions = self._all(hashed), [x for x in view.computed if x not in hashed and not self._is_true(x)]
        a, b = f"{left.name}.rowid", f"{right.name}.rowid"
        if view.mark and not conditions:
            found = f"{a} IN (SELECT {a} FROM {left.name} SEMI JOIN {right.name} ON {equal})"
            found = found if equal != "true" else f"EXISTS (SELECT 1 FROM {right.name})"
        else:
            most, both = view.most_rows * (CANDIDATES if conditions else 1), f"{left.name} JOIN {right.name}"
            holds = {"a": a, "b": b, "holds": self._all(conditions)}
            pairs = self._within(self._create((), f"FROM {both} ON {equal} LIMIT {most + 1}", holds), most, view)
            chosen = f"(SELECT a, b FROM {pairs.name} WHERE holds)"
            found = f"{a} IN (SELECT a FROM {chosen})"
            if not view.mark:
                first = "LEFT" if view.kind in ("LEFT", "FULL") else "INNER"
                source = f"FROM {left.name} {first} JOIN {chosen} ON {a} = a {view.kind} JOIN {right.name} ON b = {b}"
                return self._within(self._create([*left.columns, *right.columns], source), view.most_rows, view)
        return self._create(left.columns, f"FROM {left.name}", {self._sql.value(view.mark): f"({found})::BIGINT"})

    def _is_true(self, test: Expr) -> bool:
        return test.op == "=" and all(arg.op == "column" and arg not in self._sql.inputs for arg in test.args)

    def _within(self, table: _Table, most: int, view: Paired) -> _Table:
        ((rows,),) = self._database.execute(f"SELECT count(*) FROM {table.name}").fetchall()
        if rows > most:
            largest = max(view.scans, key=lambda scan: scan.max_rows).table
            raise DataError(
                f"{self._party}'s join of {view.left.label} and {view.right.label} pairs more than {most:,} rows.",
                f"Look for keys that repeat in both, or raise tables.{largest}.max_rows in the study.",
            )
        return table
