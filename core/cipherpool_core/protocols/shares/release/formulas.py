"""The value of a query's formula inside the circuit. It mirrors `plan/expr/evaluate.py`, for all groups at once."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache, cached_property, partial, reduce
from typing import Any

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.crypto.words import Word, look_up
from cipherpool_core.plan.expr import dates
from cipherpool_core.plan.expr.evaluate import apply, evaluate
from cipherpool_core.plan.expr.expression import COMPARISONS, ROUNDINGS, TOTALS, Datum, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.protocols.shares.release import logarithms
from cipherpool_core.protocols.shares.release.values import Value, add, compare, divide, multiply, rounded, select


def _connective(decisive: bool, *args: Value) -> Value:
    decided = reduce(Word.__or__, ((x.top if decisive else ~x.top) & x.valid for x in args))
    return Value.of(decided if decisive else ~decided, decided | reduce(Word.__and__, (x.valid for x in args)))


def _case(*args: Value) -> Value:
    found = args[-1]
    for when, then in reversed(list(zip(args[::2], args[1::2], strict=False))):
        found = select(when.true, then, found)
    return found


def extreme(op: str, *args: Value) -> Value:
    return reduce(lambda a, b: select(~b.valid | compare(op, a, b).true, a, b), args)


def _bucket(x: Value, start: Value, end: Value, count: Value) -> Value:
    before = rounded("floor", divide(multiply(add(x, start, subtract=True), count), add(end, start, subtract=True)))
    none, one = Value.of(x.top.like(0)), Value.of(x.top.like(1))
    return extreme("<", extreme(">", add(before, one), none), add(count, one))._replace(valid=x.valid)


_MEANINGS: dict[str, Callable[..., Value]] = {
    "+": add,
    "-": partial(add, subtract=True),
    "*": multiply,
    "/": divide,
    "%": lambda a, b: add(a, multiply(b, rounded("trunc", divide(a, b))), subtract=True),
    "negate": lambda a: a._replace(top=-a.top),
    "abs": lambda a: a._replace(top=abs(a.top)),
    "sqrt": lambda a: a.plain()._replace(rooted=True),
    "ln": logarithms.ln,
    "exp": logarithms.exp,
    "power": logarithms.power,
    "cast": lambda a: a,
    "written": lambda computed, subject: computed,
    **{op: partial(compare, op) for op in COMPARISONS},
    "not": lambda a: a._replace(top=~a.top),
    "and": partial(_connective, False),
    "or": partial(_connective, True),
    "in": lambda a, *listed: _connective(True, *(compare("=", a, x) for x in listed)),
    "is null": lambda a: Value.of(~a.valid),
    "is not null": lambda a: Value.of(a.valid),
    "case": _case,
    "coalesce": lambda *args: reduce(lambda a, b: select(a.valid, a, b), args),
    "nullif": lambda a, b: a._replace(valid=a.valid & ~compare("=", a, b).true),
    "greatest": partial(extreme, ">"),
    "least": partial(extreme, "<"),
    "width_bucket": _bucket,
}


def stepwise(x: Word, starts: Sequence[int], table: Sequence[int]) -> Word:
    """Returns the table's first entry below the first of `starts`, its second from there to the next, and so on."""
    return look_up((~(x[None] < Word.known(x.gates, starts))).spread((*x.shape, len(starts))), table)


def _calendar(node: Expr, days: Word) -> Word:
    def of_month(function: Callable[[int], int]) -> Word:
        ends = (dates.truncated("month", int(end)) for end in (node.args[0].low, node.args[0].high))
        runs = [(value, next(months)) for value, months in itertools.groupby(dates.periods("month", *ends), function)]
        return stepwise(days, [start for _, start in runs[1:]], [value for value, _ in runs])

    if node.value in ("dow", "week"):  # Day 0 was a Thursday.
        since = (days + (3 if node.value == "week" else 4) - 7 * (days.low // 7)).within(0, days.high - days.low + 11)
        weekday = (since - since // 7 * 7).within(0, 6)
        return days - weekday if node.value == "week" else weekday
    if node.value == "day":
        return (days - of_month(int) + 1).within(1, 31)
    return of_month(lambda day: int(apply(node, [day])))


def _is_mean(node: Expr) -> bool:
    if node.op != "/" or [arg.op for arg in node.args] != ["sum", "count"]:
        return False
    return node.args[0].args[1:] == node.args[1].args[1:]


class Formulas:
    def __init__(
        self, plan: Plan, gates: Gates, ranks: Mapping[int | str, int], total: Callable[[Expr], Value]
    ) -> None:
        """`total` gives the value of a total or of a window function."""
        self._plan, self._gates, self._ranks, self._total = plan, gates, ranks, total
        self.value = cache(self._value)

    @cached_property
    def keys(self) -> list[dict[Expr, Datum]]:
        return list(map(self._plan.keys_of, range(self._plan.circuit.groups)))

    def _value(self, node: Expr) -> Value:
        if node.op in (*TOTALS, "window"):
            return self._total(node)
        if not node.pooled and any(part.opaque for part in walk([node])):
            raise Refusal(f"the servers cannot compute with the free text in {describe(node)}", "Put it in WHERE.")
        if not node.pooled and node.op != "sqrt":
            return self._public(node, (evaluate(node, keys) for keys in ([{}] if node.constant else self.keys)))
        if node.op == "item":
            raise Refusal("the servers cannot sort or choose groups by a column of LEAST_SQUARES")
        args = list(map(self.value, node.args))
        if node.op in ROUNDINGS:
            assert isinstance(node.value, int)
            return rounded(node.op, args[0], node.value)
        if node.op == "shift":
            table: Any = node.value
            return args[0]._replace(top=args[0].top + stepwise(args[0].top, *table))
        if node.op in ("date_trunc", "date_part"):
            return args[0]._replace(top=_calendar(node, args[0].top))
        if node.op not in _MEANINGS:
            what = "add months to" if node.op == "add_months" else f"apply {node.op.upper()} to"
            raise Refusal(f"the servers cannot {what} an aggregate", "Do that inside the aggregate.")
        value = _MEANINGS[node.op](*args)
        return value._replace(most=math.ceil(node.args[0].args[0].magnitude)) if _is_mean(node) else value

    def _public(self, node: Expr, values: Iterable[Any]) -> Value:
        """Returns a constant, or a function of the groups' keys."""
        found = list(values)
        exact = [Fraction(self._ranks[x] if isinstance(x, str) else x or 0) for x in found]
        bottoms = [x.denominator if node.kind == "ratio" else node.denominator for x in exact]
        tops = [int(x * bottom) for x, bottom in zip(exact, bottoms, strict=True)]
        valid = [int(x is not None) for x in found]
        top, bottom, present = (Word.known(self._gates, x if len(set(x)) > 1 else x[0]) for x in (tops, bottoms, valid))
        return Value(top, bottom, present)
