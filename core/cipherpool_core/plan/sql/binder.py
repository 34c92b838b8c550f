"""Converts sqlglot's tree to an `Expr`. A node is read only if its type and all its parts are listed here."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Protocol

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
from cipherpool_core.plan.expr.expression import NUMBERS, ONE_PER_KEY, Expr, Kind, Refusal, walk
from cipherpool_core.plan.expr.functions import FUNCTIONS, additive, extract
from cipherpool_core.plan.expr.texts import joined, like, substring, trimmed
from cipherpool_core.plan.expr.windows import RANKINGS
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.groups import is_rolled_up
from cipherpool_core.plan.sql.calls import Call, read_call
from cipherpool_core.plan.sql.intervals import Interval, seconds_between
from cipherpool_core.plan.sql.names import Catalogue, Names
from cipherpool_core.plan.sql.overs import read_window
from cipherpool_core.plan.sql.syntax import line_of, only, unknown, unsupported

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
    exp.DPipe: (joined, _TWO),
    exp.Not: (partial(ops.logic, "not"), _ONE),
}
"""Each type of node, with its typing rule and the parts that become the rule's arguments."""

_DIALECT_FLAGS = ("typed", "date_part", "uses_session_timezone", "zero_based_dow", "safe")
"""sqlglot sets these on the divisions, concatenations and EXTRACTs that it reads as PostgreSQL."""

_CASTS: dict[str, Kind] = {"DECIMAL": "decimal", "DATE": "date", "BOOLEAN": "boolean", "TEXT": "text"}
_CASTS |= dict.fromkeys(("SMALLINT", "INT", "BIGINT"), "integer")
_CASTS |= dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ"), "timestamp")
_CASTS |= dict.fromkeys(("FLOAT", "DOUBLE"), "decimal")


class Scope(Protocol):
    """What a binder asks of the FROM whose expressions it reads."""

    names: Names
    catalogue: Catalogue

    def counts_by_key(self, value: Expr) -> bool:
        """Returns whether COUNT(DISTINCT value) counts the keys by which the parties' rows meet."""


class Binder:
    """Reads expressions over the items of one FROM."""

    def __init__(self, scope: Scope, subquery: "Callable[[Binder, exp.Expr], Expr] | None" = None) -> None:
        self.names, self._scope, self._subquery = scope.names, scope, subquery
        self.aggregates: dict[Aggregated, None] = {}
        """The calls of aggregates that have been read, in order."""
        self.measure: Callable[[Call, exp.Expr], Expr] | None = None
        """What reads an aggregate in a subquery, which a party works out alone."""
        self._depth = 0
        self._work = 0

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

    def bind_condition(self, node: exp.Expr, place: str) -> Expr:
        ops.expect(("boolean",), place, condition := self.bind_row(node, place))
        return condition

    def _read(self, node: exp.Expr) -> Expr:
        if isinstance(node, exp.Exists | exp.Subquery) or (isinstance(node, exp.In) and node.args.get("query")):
            if not self._subquery:
                raise unsupported("a subquery here", hint="Put the condition in WHERE.")
            return self._subquery(self, node)
        if type(node) in _OPERATORS:
            rule, parts = _OPERATORS[type(node)]
            only(node, (*parts, *_DIALECT_FLAGS))
            if parts and node.this is None:
                raise Refusal(f"{node.key.upper()} needs an argument")
            if isinstance(node, exp.In) and not node.expressions:
                raise Refusal("IN needs at least one value")
            children = _children(node, parts)
            compares_spans = isinstance(node, exp.Predicate) and any(isinstance(x, exp.Interval) for x in children)
            return rule(*map(self._seconds if compares_spans else self.bind, children))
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
            witnesses = tuple(self._scope.catalogue.behind(args))
            self.aggregates.update(
                dict.fromkeys(Aggregated(x, rows.conditions, False, witnesses) for x in columns.values())
            )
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
        if call.name == "GROUPING":
            call.expect_arguments(1, None)
            bits = [is_rolled_up(self.bind(arg)) for arg in call.args]
            return reduce(lambda high, low: ops.add(ops.multiply(high, ops.number("2")), low), bits)
        if call.name.lower() in (*RANKINGS, "lag", "lead"):
            raise Refusal(f"{call.name} needs OVER")
        if call.name not in AGGREGATES:
            raise unsupported(f"the function {call.name[:50]}")
        if self.measure:
            return self.measure(call, node)
        aggregate = (WITH_DISTINCT if call.distinct else AGGREGATES)[call.name]
        call.expect_arguments(aggregate.arity, aggregate.arity)
        if call.name == "COUNT" and not call.distinct and isinstance(call.args[0], exp.Star):
            only(call.args[0], ())
            call = replace(call, args=[exp.true()])
        rows, args = self._inputs(call)
        if aggregate.kinds:
            ops.expect(aggregate.kinds, call.name, *args)
        if call.name != "COUNT" and (texts := [arg for arg in args if arg.opaque]):
            ops.computable(*texts)
            hint = "Group by it, or make it a category with CASE."
            raise Refusal(f"{call.name} cannot take {describe(texts[0])}, which is text that nobody declared", hint)
        if call.name == "COUNT" and args[0].op == "member":  # A set has no member twice.
            formula = rows.count()
        elif call.name == "COUNT" and call.distinct and self._scope.counts_by_key(args[0]):
            formula = rows.where([Expr(ONE_PER_KEY, "boolean", (args[0],), high=1)]).count()
        else:
            formula = aggregate.formula(rows, *args)
        witnesses = tuple(self._scope.catalogue.behind(args))
        self.aggregates[Aggregated(formula, rows.conditions, formula.op == "count", witnesses)] = None
        return formula

    def _inputs(self, call: Call) -> tuple[Rows, list[Expr]]:
        args = [self.bind_row(arg, "another aggregate") for arg in call.args]
        rows = Rows(descending=call.descending).valued(args)
        if call.filter is not None:
            rows = rows.where(conjuncts(self.bind_condition(call.filter, "FILTER")))
        return rows, args

    def _additive(self, node: exp.Add | exp.Sub) -> Expr:
        op, left, right = "+" if isinstance(node, exp.Add) else "-", node.this, node.expression
        if op == "+" and isinstance(left, exp.Interval):
            left, right = right, left
        if not isinstance(right, exp.Interval):
            return additive(op, self.bind(left), self.bind(right))
        return Interval.read(right).applied(op, self.bind(left), self._scope.catalogue.zones)

    def _seconds(self, node: exp.Expr) -> Expr:
        """Reads an operand of a comparison that has an INTERVAL."""
        while isinstance(node, exp.Paren):
            node = node.this
        if isinstance(node, exp.Interval):
            return Interval.read(node).seconds
        if not isinstance(node, exp.Sub):
            raise Refusal("an INTERVAL can be compared only with one timestamp less another")
        return seconds_between(self.bind(node.this), self.bind(node.expression))

    def _like(self, node: exp.Like | exp.ILike) -> Expr:
        found = like(node.key, self.bind(node.this), self.bind(node.expression))
        return ops.logic("not", found) if node.args.get("negate") else found

    def _trim(self, node: exp.Trim) -> Expr:
        op = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "btrim")
        return trimmed(op, *map(self.bind, _children(node, _TWO)))

    def _substring(self, node: exp.Substring) -> Expr:
        if not node.args.get("start"):
            raise Refusal("SUBSTRING needs a start")
        return substring(*map(self.bind, _children(node, ("this", "start", "length"))))

    def _extract(self, node: exp.Extract) -> Expr:
        field = ops.text(node.name) if isinstance(node.this, exp.Var) else self.bind(node.this)
        return extract(field, self.bind(node.expression))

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
            value = ops.as_timestamp(value, self._scope.catalogue.zones)
        elif (value.kind, name) == ("timestamp", "DATE"):
            value = times.date_of(value)
        value = ops.cast(value, _CASTS[name])
        return ops.rounding("round", value, ops.number([*sizes, "0"][1])) if sizes else value


_READERS: dict[type[exp.Expr], tuple[Callable[[Binder, Any], Expr], tuple[str, ...]]] = {
    exp.Column: (lambda binder, node: binder.names.column(node), ("this", "table")),
    exp.Window: (lambda binder, node: read_window(node, binder.bind), tuple(exp.Window.arg_types)),
    **dict.fromkeys((exp.Like, exp.ILike), (Binder._like, (*_TWO, "negate"))),
    exp.Trim: (Binder._trim, (*_TWO, "position")),
    exp.Substring: (Binder._substring, ("this", "start", "length")),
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
    if bound.pooled or any(node.op == "grouping" for node in walk([bound])):
        what = "a window function" if source.find(exp.Window) else "an aggregate"
        raise Refusal(f"{what} is not allowed in {place}", line=line_of(source))
    return bound
