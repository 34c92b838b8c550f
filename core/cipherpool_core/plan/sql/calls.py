"""The parts of a call, as it is written: NAME(DISTINCT ...) WITHIN GROUP (ORDER BY ...) FILTER (WHERE ...)."""

from dataclasses import dataclass

from sqlglot import exp

from cipherpool_core.plan.expr.aggregates import AGGREGATES, LEAST_SQUARES, WITH_DISTINCT
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.sql.syntax import only, own_nodes, unsupported
from cipherpool_core.text import counted

_ORDERED = ("PERCENTILE_CONT", "PERCENTILE_DISC", "MODE")


@dataclass(frozen=True)
class Call:
    name: str
    args: list[exp.Expr]
    """The arguments. The expression that WITHIN GROUP sorts by comes first."""

    distinct: bool
    descending: bool
    filter: exp.Expr | None

    def expect_arguments(self, fewest: int, most: int | None) -> None:
        if not fewest <= len(self.args) <= (most or len(self.args)):
            wanted = counted(fewest, "argument")
            if most != fewest:
                wanted = f"{fewest} or {most} arguments" if most else f"at least {wanted}"
            raise Refusal(f"{self.name} takes {wanted}{', counting its ORDER BY' if self.name in _ORDERED else ''}")


def called(node: exp.Expr) -> str | None:
    """Returns the function's name, or None if the node is not a call."""
    while isinstance(node, exp.Filter | exp.WithinGroup):
        node = node.this
    return node.name.upper() if isinstance(node, exp.Anonymous) else None


def is_aggregate(node: exp.Expr) -> bool:
    return called(node) in (*AGGREGATES, LEAST_SQUARES)


def has_aggregate(select: exp.Select) -> bool:
    return any(isinstance(node, exp.Anonymous) and is_aggregate(node) for node in own_nodes(select))


def read_call(node: exp.Expr) -> Call:
    condition = order = None
    if isinstance(node, exp.Filter | exp.WithinGroup) and not is_aggregate(node):
        raise Refusal("FILTER and WITHIN GROUP go only directly after an aggregate")
    if isinstance(node, exp.Filter):
        only(node, ("this", "expression"))
        node, condition = node.this, node.expression.this
    if isinstance(node, exp.WithinGroup):
        only(node, ("this", "expression"))
        node, order = node.this, _one_key(node.expression)
    only(node, ("this", "expressions"))
    name, args = node.name.upper(), list(node.expressions)
    if order and name not in _ORDERED:
        raise unsupported(f"WITHIN GROUP after {name}")
    if not order and name.startswith("PERCENTILE"):
        raise Refusal(f"{name} needs WITHIN GROUP", f"Write {name}(0.5) WITHIN GROUP (ORDER BY x).")
    if name == "ARRAY_AGG":
        args = [_already_sorted(arg) for arg in args]
    distinct = len(args) == 1 and isinstance(args[0], exp.Distinct) and name in WITH_DISTINCT
    if distinct:
        only(args[0], ("expressions",))
        args = list(args[0].expressions)
    elif name == "ARRAY_AGG":
        raise unsupported("ARRAY_AGG without DISTINCT", hint="It would reveal rows.")
    descending = bool(order and order.args.get("desc"))
    return Call(name, [order.this, *args] if order else args, distinct, descending, condition)


def _one_key(order: exp.Expr | None) -> exp.Expr:
    if not isinstance(order, exp.Order) or len(order.expressions) != 1:
        raise Refusal("an aggregate's ORDER BY takes one expression")
    key: exp.Expr = order.expressions[0]
    only(key, ("this", "desc", "nulls_first"))
    return key


def _already_sorted(arg: exp.Expr) -> exp.Expr:
    """A set is ascending anyway, so DISTINCT x ORDER BY x is DISTINCT x."""
    if isinstance(arg, exp.Order) and isinstance(arg.this, exp.Distinct):
        key = _one_key(arg)
        if arg.this.expressions == [key.this] and not key.args.get("desc"):
            return arg.this
    if isinstance(arg, exp.Order):
        raise unsupported("ARRAY_AGG in any order but that of its distinct values")
    return arg
