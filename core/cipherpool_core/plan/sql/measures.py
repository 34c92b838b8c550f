"""GROUP BY and DISTINCT in a subquery, which a party works out alone. Each aggregate becomes a column of a view."""

from dataclasses import replace
from typing import Any, cast

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import NUMBERS, Expr, Refusal, substituted
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Defined, Grouped
from cipherpool_core.plan.sql.binder import Binder
from cipherpool_core.plan.sql.calls import Call
from cipherpool_core.plan.sql.names import unused
from cipherpool_core.plan.sql.outputs import check_grouped, read_groups, read_outputs
from cipherpool_core.plan.sql.sides import Rows
from cipherpool_core.plan.sql.syntax import line_of, only, unsupported
from cipherpool_core.text import listing

Columns = list[tuple[str, Expr]]
_FUNCTIONS = {"COUNT": "count", "SUM": "sum", "AVG": "avg", "MIN": "min", "MAX": "max"}
_FUNCTIONS |= {"BOOL_OR": "max", "BOOL_AND": "min", "EVERY": "min"}


class Grouping:
    """Groups the one side of some rows."""

    def __init__(self, rows: Rows, name: str, line: int | None) -> None:
        (side, *others), self._rows, self._line = rows.sides, rows, line
        if others or side.role != "kept" or rows.correlations or not all(map(side.holds, rows.conditions)):
            raise Refusal(
                "a subquery with GROUP BY, DISTINCT or an aggregate may read only one party's own tables",
                "Aggregate in the outer query, as with COUNT(DISTINCT key). Or group each table by its key in a "
                "subquery of its own, and join those.",
                line,
            )
        self._side, self._table, self._taken = side, rows.catalogue.alias(name), set[str]()
        self._columns: dict[tuple[object, ...], Defined] = {}

    def by_clause(self, select: exp.Select, binder: Binder) -> Columns:
        binder.measure = lambda call, node: self._measure(binder, call, node)
        outputs, having = read_outputs(select, binder), select.args.get("having")
        tests = [binder.bind_condition(having.this, "HAVING")] if having else []
        binder.measure = None
        keys, sets = read_groups(select, binder, outputs)
        if sets != [tuple(range(len(keys)))]:
            raise unsupported("ROLLUP, CUBE or GROUPING SETS in a subquery", self._line, "Use it in the outer query.")
        measured = {x.column for x in self._columns.values()}
        if any(key.columns & measured for key in keys):
            raise Refusal("an aggregate is not allowed in GROUP BY", line=self._line)
        for formula, source in [*((x.expression, x.source) for x in outputs), *((x, having) for x in tests)]:
            check_grouped(formula, {*keys, *measured}, cast("exp.Expr", source))
        known = self._group(
            [(next((x.name for x in outputs if x.expression == key), describe(key)), key) for key in keys]
        )
        self._rows.conditions = [substituted(test, known) for test in tests]
        return [(x.name, substituted(x.expression, known)) for x in outputs]

    def distinct(self, columns: Columns) -> Columns:
        known = self._group(columns)
        return [(name, known[value]) for name, value in columns]

    def _group(self, keys: Columns) -> dict[Expr, Expr]:
        rows, side = self._rows, self._side
        if side.owners[1:] and not any(value in rows.catalogue.parties for _, value in keys):
            raise Refusal(
                f"the subquery groups the rows of {listing(side.owners, most=5)} together, which none can do alone",
                "Aggregate in the outer query. Or, to group each party's rows by themselves, add party to GROUP BY.",
                self._line,
            )
        known = {value: self._column(name, value, Defined(value, value)) for name, value in keys}
        if not self._columns or not all(side.holds(x.value) for x in self._columns.values()):
            raise Refusal("a subquery that aggregates must use its own columns, and no others", line=self._line)
        side.keep(rows.conditions)
        side.view, rows.conditions = Grouped(side.view, tuple(self._columns.values())), []
        return known

    def _column(self, name: str, model: Expr, how: Defined, witnessed: bool = True) -> Expr:
        """Returns the view's column that is computed by `how`, and has the kind and bounds of `model`."""
        if how[1:] not in self._columns:
            column = self._rows.catalogue.derived(model, unused(name, self._taken), self._table)
            self._columns[how[1:]] = how._replace(column=column)
            tests = self._rows.catalogue.branches(how.value, how.condition) if witnessed else ()
            self._rows.catalogue.witnesses[column] = [
                self._column(f"any {describe(x)}", replace(x, nullable=True), Defined(x, x, "max"), False)
                for x in tests
            ]
        return self._columns[how[1:]].column

    def _measure(self, binder: Binder, call: Call, node: exp.Expr) -> Expr:
        if not (function := _FUNCTIONS.get(call.name)):
            hint = f"Use {listing(_FUNCTIONS, 'or')} there, or take it in the outer query."
            raise unsupported(f"{call.name} in a subquery", line_of(node), hint)
        call.expect_arguments(1, 1)
        if star := function == "count" and isinstance(call.args[0], exp.Star) and not call.distinct:
            only(call.args[0], ())
        value = ops.boolean(True) if star else binder.bind_row(call.args[0], "another aggregate")
        condition = binder.bind_condition(call.filter, "FILTER") if call.filter else None
        if any(x.table == self._table for part in (value, condition) if part for x in part.columns):
            raise Refusal("an aggregate is not allowed in another aggregate")
        if function != "count":
            ops.computable(value)
            kinds = ("boolean",) if call.name.lower() != function else NUMBERS if function in ("sum", "avg") else None
            ops.expect(kinds or (value.kind,), call.name, value)
        most, alias = self._side.view.most_rows, node.parent.alias if isinstance(node.parent, exp.Alias) else ""

        def total(function: Any, name: str = alias) -> Expr:
            model = Expr(function, value.kind, (value,), None, nullable=True, denominator=value.denominator)
            if function.startswith("count"):
                model = replace(model, kind="integer", high=most, nullable=False, denominator=1)
            elif function == "sum":
                model = replace(model, low=min(value.low, 0) * most, high=max(value.high, 0) * most)
            else:
                model = replace(value, op=function, args=(value,), nullable=True)
            written = f"{function.upper()}({'*' if star else describe(value)})"
            return self._column(name or written, model, Defined(model, value, function, condition))

        if function == "avg":
            mean = ops.divide(ops.cast(total("sum", ""), "decimal"), ops.nullif(total("count", ""), ops.number("0")))
            return replace(mean, low=value.low, high=value.high)
        return total("count distinct" if call.distinct else function)
