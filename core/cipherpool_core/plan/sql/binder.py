"""Converts sqlglot's tree to an `Expr`. A node is read only if its type and all its parts are listed here."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr import times
from cipherpool_core.plan.expr.aggregates import (
    AGGREGATES,
    LEAST_SQUARES,
    WITH_DISTINCT,
    Aggregated,
    Rows,
    conjuncts,
    least_squares,
)
from cipherpool_core.plan.expr.expression import NUMBERS, PARTY, Expr, Kind, Refusal
from cipherpool_core.plan.expr.functions import FUNCTIONS, additive, extract, whole_constant
from cipherpool_core.plan.model.join import Source
from cipherpool_core.plan.sql.calls import Call, read_call
from cipherpool_core.plan.sql.syntax import line_of, only, unknown, unsupported
from cipherpool_core.study import Column
from cipherpool_core.text import listing, printable, suggestion

_MAX_WORK = 2_000_000
"""Bounds the sizes of all subexpressions together, and with that the time to compile."""


def _plus(a: Expr) -> Expr:
    ops.expect(NUMBERS, "+", a)
    return a


def _between(a: Expr, low: Expr, high: Expr) -> Expr:
    return ops.logic("and", ops.compare(">=", a, low), ops.compare("<=", a, high))


_ONE, _TWO, _LIST = ("this",), ("this", "expression"), ("this", "expressions")

_OPERATORS: dict[type[exp.Expr], tuple[Callable[..., Expr], tuple[str, ...]]] = {
    exp.Paren: (lambda a: a, _ONE),
    exp.Null: (lambda: ops.NULL, ()),
    exp.Mul: (ops.multiply, _TWO),
    exp.Div: (ops.divide, _TWO),
    exp.Mod: (ops.remainder, _TWO),
    exp.Neg: (ops.negate, _ONE),
    exp.Pos: (_plus, _ONE),
    exp.Floor: (partial(ops.rounding, "floor"), _ONE),
    exp.Ceil: (partial(ops.rounding, "ceil"), _ONE),
    exp.EQ: (partial(ops.compare, "="), _TWO),
    exp.NEQ: (partial(ops.compare, "<>"), _TWO),
    exp.LT: (partial(ops.compare, "<"), _TWO),
    exp.LTE: (partial(ops.compare, "<="), _TWO),
    exp.GT: (partial(ops.compare, ">"), _TWO),
    exp.GTE: (partial(ops.compare, ">="), _TWO),
    exp.In: (partial(ops.compare, "in"), _LIST),
    exp.Between: (_between, ("this", "low", "high")),
    exp.Not: (partial(ops.logic, "not"), _ONE),
}
"""Each type of node, with its typing rule and the parts that become the rule's arguments."""

_DIALECT_FLAGS = ("typed", "date_part", "uses_session_timezone", "zero_based_dow")
"""sqlglot sets these on the divisions and EXTRACTs that it reads as PostgreSQL."""

_CASTS: dict[str, Kind] = {"DECIMAL": "decimal", "DATE": "date", "BOOLEAN": "boolean", "TEXT": "text"}
_CASTS |= dict.fromkeys(("SMALLINT", "INT", "BIGINT"), "integer")
_CASTS |= dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ"), "timestamp")
_CASTS |= dict.fromkeys(("FLOAT", "DOUBLE"), "decimal")


def matching(name: str, names: Iterable[str]) -> list[str]:
    """Returns the names that match `name`. Case is ignored, unless there is an exact match."""
    near = [known for known in names if folded(known) == folded(name)]
    return [name] if name in near else near


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Binder:
    """Reads expressions over the tables of FROM."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.names = list(dict.fromkeys(name for source in sources for name in source.columns))
        self.aggregates: dict[Aggregated, None] = {}
        """The calls of aggregates that have been read, in order."""
        self._columns: dict[tuple[str, str], Expr] = {}
        self._shared: set[tuple[str, str]] = set()
        self._depth = 0
        self._work = 0

    def share(self, name: str, at: int) -> tuple[str, str]:
        """Applies USING: the bare name no longer means the column of table `at`. Returns both tables' names."""
        (left, _), (right, column) = self._find(name, self.sources[:at]), self._find(name, self.sources[at : at + 1])
        self._shared.add((right.name, column))
        return left.name, right.name

    def declared(self, column: Expr) -> Column | None:
        source = next(source for source in self.sources if source.name == column.table)
        return source.declared.columns.get(str(column.value))

    def matched(self, column: Expr) -> Expr:
        """Marks a column of the join's key as never NULL, which holds in every joined row, and returns it."""
        self._columns[column.table, str(column.value)] = certain = replace(column, nullable=False)
        return certain

    def bind(self, node: exp.Expr) -> Expr:
        self._depth += 1
        try:
            if self._depth > ops.MAX_DEPTH:
                raise Refusal(ops.TOO_DEEP)
            bound = self._read(node)
            self._work += bound.size
            if self._work > _MAX_WORK:
                raise Refusal("the query has too many parts when written out")
            return bound
        except Refusal as refusal:
            refusal.line = refusal.line or line_of(node)
            raise
        finally:
            self._depth -= 1

    def bind_row(self, node: exp.Expr, place: str) -> Expr:
        return of_a_row(self.bind(node), place, node)

    def _read(self, node: exp.Expr) -> Expr:
        if type(node) in _OPERATORS:
            rule, parts = _OPERATORS[type(node)]
            only(node, (*parts, *_DIALECT_FLAGS))
            if parts and node.this is None:
                raise Refusal(f"{node.key.upper()} needs an argument")
            if isinstance(node, exp.In) and not node.expressions:
                raise Refusal("IN needs at least one value")
            return rule(*[self.bind(child) for child in _children(node, parts)])
        if type(node) in _READERS:
            reader, parts = _READERS[type(node)]
            only(node, parts)
            return reader(self, node)
        raise unknown(node)

    def bind_fit(self, node: exp.Expr) -> dict[str, Expr]:
        """Returns the columns of LEAST_SQUARES by name suffix."""
        try:
            rows, args = self._inputs(read_call(node))
            columns = least_squares(rows, args)
            self.aggregates.update(dict.fromkeys(Aggregated(x, rows.conditions) for x in columns.values()))
            return columns
        except Refusal as refusal:
            refusal.line = refusal.line or line_of(node)
            raise

    def _call(self, node: exp.Expr) -> Expr:
        call = read_call(node)
        if call.name in FUNCTIONS:
            rule, fewest, most = FUNCTIONS[call.name]
            call.expect_arguments(fewest, most)
            return rule(*map(self.bind, call.args))
        if call.name == LEAST_SQUARES:
            raise Refusal(f"{LEAST_SQUARES} gives several columns, so it must be a whole item of SELECT")
        if call.name not in AGGREGATES:
            raise unsupported(f"the function {call.name[:50]}")
        aggregate = (WITH_DISTINCT if call.distinct else AGGREGATES)[call.name]
        call.expect_arguments(aggregate.arity, aggregate.arity)
        if call.name == "COUNT" and not call.distinct and isinstance(call.args[0], exp.Star):
            only(call.args[0], ())
            call = replace(call, args=[exp.true()])
        elif call.name == "COUNT" and not call.distinct and (x := self.bind(call.args[0])).opaque and not x.nullable:
            call = replace(call, args=[exp.true()])
        rows, args = self._inputs(call)
        if aggregate.kinds:
            ops.expect(aggregate.kinds, call.name, *args)
        formula = aggregate.formula(rows, *args)
        self.aggregates[Aggregated(formula, rows.conditions, formula.op == "count")] = None
        return formula

    def _inputs(self, call: Call) -> tuple[Rows, list[Expr]]:
        args = [self.bind_row(arg, "another aggregate") for arg in call.args]
        rows = Rows(descending=call.descending).valued(args)
        if call.filter is not None:
            condition = self.bind_row(call.filter, "FILTER")
            ops.expect(("boolean",), "FILTER", condition)
            rows = rows.where(conjuncts(condition))
        return rows, args

    def _additive(self, node: exp.Add | exp.Sub) -> Expr:
        op, left, right = "+" if isinstance(node, exp.Add) else "-", node.this, node.expression
        if op == "+" and isinstance(left, exp.Interval):
            left, right = right, left
        if not isinstance(right, exp.Interval):
            return additive(op, self.bind(left), self.bind(right))
        only(right, ("this", "unit"))
        day, unit = ops.read_as("date", self.bind(left)), right.text("unit").lower().removesuffix("s")
        units = ["day", *(reversed(times.SECONDS) if day.kind == "timestamp" else ())]
        if unit not in units or not isinstance(right.this, exp.Literal):
            allowed = listing((f"{unit}s" for unit in units), "or")
            raise unsupported(f"an INTERVAL other than whole {allowed}", hint="Write INTERVAL '30 days'.")
        if day.kind == "timestamp":
            return times.plus(day, op, whole_constant(ops.number(right.name), "an INTERVAL", -(10**12), 10**12), unit)
        ops.expect(("date",), "INTERVAL", day)
        return additive(op, ops.cast(day, "date"), ops.number(right.name))

    def _extract(self, node: exp.Extract) -> Expr:
        field = ops.text(node.name) if isinstance(node.this, exp.Var) else self.bind(node.this)
        return extract(field, self.bind(node.expression))

    def _column(self, node: exp.Column) -> Expr:
        if not isinstance(node.this, exp.Identifier):
            raise unknown(node.this)
        tables = matching(node.table, [source.name for source in self.sources])
        if node.table and not tables:
            hint = suggestion(node.table, [source.name for source in self.sources])
            raise Refusal(f"there is no table {printable(node.table)} here", hint)
        source, name = self._find(
            node.name, [x for x in self.sources if not tables or x.name in tables], node.this.quoted
        )
        if (source.name, name) not in self._columns:
            declared = source.declared.columns.get(name)
            column = ops.column(name, declared) if declared else ops.category(PARTY, source.owners)
            self._columns[source.name, name] = replace(column, table=source.name if self.sources[1:] else "")
        return self._columns[source.name, name]

    def _find(self, name: str, sources: Sequence[Source], quoted: bool = False) -> tuple[Source, str]:
        found = [(source, column) for source in sources for column in matching(name, source.columns)[:1]]
        if len(found) > 1:
            found = [(source, column) for source, column in found if (source.name, column) not in self._shared]
        if len(found) > 1:
            choices = listing((f"{source.name}.{column}" for source, column in found), "or", most=5)
            raise Refusal(f"the column {printable(name)} is in several tables", f"Write {choices}.")
        if not found:
            hint = suggestion(name, [column for source in sources for column in source.columns])
            where = f" in {listing((source.name for source in sources), 'or')}" if self.sources[1:] else ""
            hint += " Text takes single quotes." if quoted else ""
            raise Refusal(f"the study declares no column {printable(name)}{where}", hint)
        return found[0]

    def _literal(self, node: exp.Literal) -> Expr:
        return ops.text(unicodedata.normalize("NFC", node.name)) if node.is_string else ops.number(node.name)

    def _boolean(self, node: exp.Boolean) -> Expr:
        return ops.boolean(node.this)

    def _connective(self, node: exp.And | exp.Or) -> Expr:
        """A chain becomes one node, so that its length does not count as depth."""
        return ops.logic(node.key, *[self.bind(part) for part in node.flatten(unnest=False)])

    def _is(self, node: exp.Is) -> Expr:
        subject, negated = self.bind(node.this), bool(node.args.get("negate"))
        if isinstance(node.expression, exp.Null):
            return ops.null_test(subject, negated)
        if not isinstance(node.expression, exp.Boolean) or negated:
            raise unsupported("IS with anything but NULL, TRUE or FALSE")
        ops.expect(("boolean",), "IS", subject)
        return ops.coalesce(subject if node.expression.this else ops.logic("not", subject), ops.boolean(False))

    def _case(self, node: exp.Case) -> Expr:
        subject = node.this and self.bind(node.this)
        branches = []
        for branch in node.args["ifs"]:
            only(branch, ("this", "true"))
            when = self.bind(branch.this)
            when = ops.compare("=", subject, when) if subject else when
            branches.append((when, self.bind(branch.args["true"])))
        default = node.args.get("default")
        return ops.case(branches, self.bind(default) if default else ops.NULL)

    def _cast(self, node: exp.Cast) -> Expr:
        only(node.to, ("this", "expressions"))
        name = getattr(node.to.this, "name", str(node.to.this))
        sizes = [size.name for size in node.to.expressions]
        if name not in _CASTS or len(sizes) > (2 if name == "DECIMAL" else 0) or not all(map(str.isdigit, sizes)):
            raise unsupported(f"a cast to {name.lower()}")
        value = self.bind(node.this)
        if _CASTS[name] == "timestamp":
            columns = (column for source in self.sources for column in source.declared.columns.values())
            value = ops.as_timestamp(value, (column.zone for column in columns if column.type == "timestamp"))
        elif (value.kind, name) == ("timestamp", "DATE"):
            value = times.date_of(value)
        value = ops.cast(value, _CASTS[name])
        return ops.rounding("round", value, ops.number([*sizes, "0"][1])) if sizes else value


_READERS: dict[type[exp.Expr], tuple[Callable[[Binder, Any], Expr], tuple[str, ...]]] = {
    exp.Column: (Binder._column, ("this", "table")),
    exp.Literal: (Binder._literal, ("this", "is_string")),
    exp.Boolean: (Binder._boolean, _ONE),
    **dict.fromkeys((exp.And, exp.Or), (Binder._connective, _TWO)),
    **dict.fromkeys((exp.Add, exp.Sub), (Binder._additive, _TWO)),
    **dict.fromkeys((exp.Anonymous, exp.Filter, exp.WithinGroup), (Binder._call, (*_TWO, "expressions"))),
    exp.Extract: (Binder._extract, (*_TWO, *_DIALECT_FLAGS)),
    exp.Is: (Binder._is, (*_TWO, "negate")),
    exp.Case: (Binder._case, ("this", "ifs", "default")),
    exp.Cast: (Binder._cast, ("this", "to")),
}


def _children(node: exp.Expr, parts: Iterable[str]) -> list[exp.Expr]:
    found = [node.args.get(part) for part in parts]
    return [child for part in found if part for child in (part if isinstance(part, list) else [part])]


def of_a_row(bound: Expr, place: str, source: exp.Expr) -> Expr:
    if bound.pooled:
        raise Refusal(f"an aggregate is not allowed in {place}", line=line_of(source))
    ops.computable(bound)
    return bound
