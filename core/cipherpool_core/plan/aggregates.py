"""Each aggregate as a formula over totals that can be added up across parties."""

from collections.abc import Callable

from cipherpool_core.plan import operators as ops
from cipherpool_core.plan.expression import NUMBERS, STRICT, Expr
from cipherpool_core.plan.operators import divide, multiply, subtract

_MOST_ROWS = 2**64
"""Above any study's limit. It only sizes the formulas: the circuit's bounds use the real limit."""


def presence(node: Expr) -> frozenset[Expr]:
    """Conditions that all hold in exactly those rows where `node` is not NULL."""
    if not node.nullable:
        return frozenset()
    if node.op in STRICT:
        return frozenset().union(*map(presence, node.args))
    if node.op == "case" and node.args[2:] == (ops.NULL,):
        when, then, _ = node.args
        return presence(then).union(when.args if when.op == "and" else (when,))
    return frozenset({ops.null_test(node, negated=True)})


def _count(x: Expr) -> Expr:
    return Expr("count", "integer", (x,), high=_MOST_ROWS)


def _total(x: Expr) -> Expr:
    """Zero over no rows."""
    if x.op == "cast" and x.kind == "decimal":
        return ops.cast(_total(x.args[0]), "decimal")
    most = _MOST_ROWS * x.magnitude
    return Expr("sum", x.kind if x.kind in NUMBERS else "integer", (x,), None, -most, most, x.denominator)


def _sum(x: Expr) -> Expr:
    return ops.case([(Expr("any", "boolean", (x,), high=1), _total(x))])


def _mean(x: Expr) -> Expr:
    return divide(_total(x), _count(x))


def _variance(x: Expr) -> Expr:
    """Of a sample. With fewer than two rows the divisor is zero, which gives NULL."""
    n, total = _count(x), _total(x)
    spread = subtract(multiply(n, _total(multiply(x, x))), multiply(total, total))
    return divide(spread, multiply(n, subtract(n, ops.number("1"))))


def _of_numbers(name: str, formula: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    def checked(x: Expr) -> Expr:
        ops.expect(NUMBERS, name, x)
        return formula(x)

    return checked


AGGREGATES: dict[str, Callable[[Expr], Expr]] = {
    "COUNT": _count,
    "SUM": _of_numbers("SUM", _sum),
    "AVG": _of_numbers("AVG", _mean),
    "VARIANCE": _of_numbers("VARIANCE", _variance),
    "STDDEV": _of_numbers("STDDEV", lambda x: ops.root(_variance(x))),
}
