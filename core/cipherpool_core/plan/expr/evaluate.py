"""The exact value of an expression, in Python: for constants, group keys and the final answer."""

import bisect
import math
import operator
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr import dates, regression, strings
from cipherpool_core.plan.expr.expression import ROUNDINGS, STRICT, Datum, Expr, Number

ROOT_SCALE = 10**60
MAX_LOGARITHM = 100
"""EXP and POWER are NULL where the result's natural logarithm is further from zero than this."""

_WORKING, _SHOWN = Context(prec=50), Context(prec=20)


def rounded(op: str, number: Number, places: int) -> Number:
    """ROUND takes a half away from zero, as PostgreSQL does for `numeric`."""
    unit = Fraction(10) ** -places
    steps = number / unit
    if op == "round":
        steps += Fraction(1 if steps > 0 else -1, 2)
    return unit * (math.floor(steps) if op == "floor" else math.ceil(steps) if op == "ceil" else int(steps))


def bucket(number: Number, start: Number, end: Number, count: int) -> int:
    return int(min(max((number - start) * count // (end - start) + 1, 0), count + 1))


def _extreme(pick: Callable[..., Datum]) -> Callable[..., Datum]:
    return lambda *values: pick((value for value in values if value is not None), default=None)


def square_root(number: Number) -> Fraction:
    """Returns the square root, exactly if it is rational, and otherwise to 60 significant digits."""
    if number < 0:
        raise VerificationError("The totals give a negative variance, which no rows can have.")
    scale = number.denominator * ROOT_SCALE
    return Fraction(math.isqrt(number.numerator * scale * ROOT_SCALE), scale)


def _decimal(number: Number) -> Decimal:
    return _WORKING.divide(number.numerator, number.denominator)


def _logarithm(number: Number) -> Fraction | None:
    return Fraction(_SHOWN.ln(_decimal(number))) if number > 0 else None


def _exponential(number: Number) -> Fraction | None:
    return Fraction(_SHOWN.exp(_decimal(number))) if -MAX_LOGARITHM <= number <= MAX_LOGARITHM else None


def _power(base: Number, exponent: Number) -> Number | None:
    if base > 0:
        return _exponential(exponent * Fraction(_WORKING.ln(_decimal(base))))
    return 1 if not exponent else 0 if not base and exponent > 0 else None


def _connective(decisive: bool) -> Callable[..., Datum]:
    return lambda *values: decisive if decisive in values else None if None in values else not decisive


def _case(*values: Datum) -> Datum:
    return next((then for when, then in zip(values[::2], values[1::2], strict=False) if when), values[-1])


_MEANINGS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: Fraction(a, b) if b else None,
    "quotient": lambda a, b: int(Fraction(a, b)) if b else None,
    "%": lambda a, b: a - b * int(Fraction(a, b)) if b else None,
    "negate": operator.neg,
    "abs": abs,
    "sqrt": square_root,
    "ln": _logarithm,
    "exp": _exponential,
    "power": _power,
    "cast": operator.pos,
    "written": lambda computed, subject: computed,
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "and": _connective(False),
    "or": _connective(True),
    "in": lambda a, *listed: None if a is None else a in listed or (None if None in listed else False),
    "is null": lambda a: a is None,
    "is not null": lambda a: a is not None,
    "case": _case,
    "coalesce": lambda *values: next((value for value in values if value is not None), None),
    "nullif": lambda a, b: None if a == b else a,
    "greatest": _extreme(max),
    "least": _extreme(min),
    "width_bucket": bucket,
    "fit": regression.solve,
    **strings.MEANINGS,
}

_WITH_A_VALUE: dict[str, Callable[[Any, Any], Any]] = {
    "date_trunc": lambda unit, days: dates.truncated(unit, int(days)),
    "date_part": lambda field, days: dates.extracted(field, int(days)),
    "add_months": lambda count, days: dates.months_later(count, int(days)),
    "shift": lambda table, x: x + table[1][bisect.bisect_right(table[0], x)],
    "item": lambda at, fit: fit[at],
}
"""The operators that take the node's own `value`, and then its one argument."""


def apply(node: Expr, values: Sequence[Any]) -> Any:
    """Returns the value of a node whose arguments have these values."""
    if node.op == "literal":
        return node.value
    if node.op in STRICT and any(value is None for value in values):
        return None
    if node.op in ROUNDINGS:
        assert isinstance(node.value, int)
        return rounded(node.op, values[0], node.value)
    if node.op in _WITH_A_VALUE:
        return _WITH_A_VALUE[node.op](node.value, values[0])
    return _MEANINGS[node.op](*values)


def evaluate(node: Expr, known: dict[Expr, Datum]) -> Any:
    """Returns the node's value, as a `Datum` of its kind. `known` holds a group's keys and totals."""
    if node in known:
        return known[node]
    value = apply(node, [evaluate(arg, known) for arg in node.args])
    if node.op == "fit":
        known[node] = value  # Solved once, for all its columns.
    return value
