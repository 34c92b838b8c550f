"""Each aggregate as a formula over totals that can be added up across parties."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import NUMBERS, STRICT, Expr, Refusal
from cipherpool_core.plan.expr.operators import divide, multiply, subtract

MAX_VARIABLES = 10

_MOST_ROWS = 2**64
"""A row count above any study's limit. It only sizes the formulas: the circuit's bounds use the real limit."""

_ZERO, _ONE = ops.number("0"), ops.number("1")


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.args if condition.op == "and" else (condition,)


def presence(node: Expr) -> frozenset[Expr]:
    """Returns conditions that all hold in exactly those rows where `node` is not NULL."""
    if not node.nullable:
        return frozenset()
    if node.op in STRICT:
        return frozenset().union(*map(presence, node.args))
    if node.op == "case" and node.args[2:] == (ops.NULL,):
        when, then, _ = node.args
        return presence(then).union(conjuncts(when))
    return frozenset({ops.null_test(node, negated=True)})


def _uncast(x: Expr) -> Expr:
    """Strips a cast to numeric. A whole number has the same totals with or without it, so the two share slots."""
    return x.args[0] if (x.op, x.kind) == ("cast", "decimal") else x


@dataclass(frozen=True)
class Rows:
    """The rows of a group that one aggregate sees, and the totals that can be taken over them."""

    conditions: tuple[Expr, ...] = ()
    descending: bool = False
    """Whether WITHIN GROUP sorts the rows in descending order."""

    def where(self, conditions: Iterable[Expr]) -> "Rows":
        return replace(self, conditions=tuple(sorted({*self.conditions, *conditions}, key=lambda x: x.identity)))

    def valued(self, args: Iterable[Expr]) -> "Rows":
        return self.where(condition for arg in args for condition in presence(arg))

    def count(self) -> Expr:
        return Expr("count", "integer", (_ONE, *self.conditions), high=_MOST_ROWS)

    def exist(self) -> Expr:
        return Expr("any", "boolean", (_ONE, *self.conditions), high=1)

    def total(self, x: Expr) -> Expr:
        """Returns the sum of x, which is zero over no rows."""
        if _uncast(x) is not x:
            return ops.cast(self.total(_uncast(x)), "decimal")
        most = _MOST_ROWS * x.magnitude
        kind = x.kind if x.kind in NUMBERS else "integer"
        return Expr("sum", kind, (x, *self.conditions), None, -most, most, x.denominator)

    def products(self, x: Expr, y: Expr) -> Expr:
        return self.total(multiply(_uncast(x), _uncast(y)))

    def spread(self, x: Expr, y: Expr) -> Expr:
        """Returns the count times the sum of the products of deviations from the means."""
        return subtract(multiply(self.count(), self.products(x, y)), multiply(self.total(x), self.total(y)))

    def pick(self, op: str, x: Expr) -> Expr:
        """Returns a total that picks one of the values of x, found from its bins."""
        return replace(x, op=op, args=(_uncast(x), *self.conditions), value=None, nullable=True, table="")


class Aggregated(NamedTuple):
    """A query's call of an aggregate."""

    formula: Expr
    rows: tuple[Expr, ...]
    """The conditions that its own rows meet."""

    is_count: bool = False
    witnesses: tuple[Expr, ...] = ()
    """The conditions that pick out the rows behind each branch of a value that a subquery has computed."""


def _sum(rows: Rows, x: Expr) -> Expr:
    return ops.case([(rows.exist(), rows.total(x))])


def _mean(rows: Rows, x: Expr) -> Expr:
    return divide(rows.total(x), rows.count())


def _covariance(sample: bool, rows: Rows, *args: Expr) -> Expr:
    """Returns the covariance, or one argument's variance. With too few rows the divisor is zero, which gives NULL."""
    n = rows.count()
    return divide(rows.spread(args[0], args[-1]), multiply(n, subtract(n, _ONE) if sample else n))


def _deviation(sample: bool, rows: Rows, x: Expr) -> Expr:
    return ops.root(_covariance(sample, rows, x))


def _correlation(rows: Rows, y: Expr, x: Expr) -> Expr:
    return divide(rows.spread(x, y), ops.root(multiply(rows.spread(x, x), rows.spread(y, y))))


def _intercept(rows: Rows, y: Expr, x: Expr) -> Expr:
    above = subtract(multiply(rows.total(y), rows.products(x, x)), multiply(rows.total(x), rows.products(x, y)))
    return divide(above, rows.spread(x, x))


def _determination(rows: Rows, y: Expr, x: Expr) -> Expr:
    """Returns R squared. As in PostgreSQL, it is NULL if x is constant, and otherwise 1 if y is."""
    xx, xy, yy = rows.spread(x, x), rows.spread(x, y), rows.spread(y, y)
    return ops.case([(ops.compare("<>", xx, _ZERO), ops.coalesce(divide(multiply(xy, xy), multiply(xx, yy)), _ONE))])


def _quantifier(decisive: bool, rows: Rows, x: Expr) -> Expr:
    """Builds BOOL_OR or BOOL_AND from two zero tests, which show whether it is true, false or NULL, and no more."""
    deciding = rows.where(conjuncts(x if decisive else ops.logic("not", x)))
    return ops.case([(deciding.exist(), ops.boolean(decisive)), (rows.exist(), ops.boolean(not decisive))])


def _fraction(q: Expr) -> Fraction:
    if not (q.constant and q.kind in NUMBERS and not q.nullable and 0 <= q.low <= 1):
        raise Refusal("the fraction of a percentile must be a constant from 0 to 1")
    return Fraction(q.low)


def _continuous(rows: Rows, x: Expr, q: Expr) -> Expr:
    fraction = 1 - _fraction(q) if rows.descending else _fraction(q)
    denominator = x.denominator * fraction.denominator
    leaf = rows.pick("interpolated", x)
    return replace(leaf, kind="decimal", value=fraction, denominator=denominator, labels=(), nonzero=False)


def _discrete(rows: Rows, x: Expr, q: Expr) -> Expr:
    return replace(rows.pick("from the top" if rows.descending else "from the bottom", x), value=_fraction(q))


def _set(op: str, rows: Rows, x: Expr) -> Expr:
    return Expr(op, "set", (_uncast(x), *rows.conditions))


def _argued(op: str, rows: Rows, shown: Expr, ranked: Expr) -> Expr:
    return replace(rows.pick(op, shown), args=(_uncast(ranked), _uncast(shown), *rows.conditions))


def _distinct(rows: Rows, x: Expr) -> Expr:
    return replace(_set("distinct", rows, x), kind="integer", high=_MOST_ROWS)


@dataclass(frozen=True)
class Aggregate:
    formula: Callable[..., Expr]
    """The function that builds the formula. It takes the rows in which no argument is NULL, then the arguments."""

    arity: int = 1
    kinds: tuple[str, ...] | None = NUMBERS


AGGREGATES = {
    "COUNT": Aggregate(lambda rows, x: rows.count(), kinds=None),
    "SUM": Aggregate(_sum),
    "AVG": Aggregate(_mean),
    **dict.fromkeys(("VARIANCE", "VAR_SAMP"), Aggregate(partial(_covariance, True))),
    "VAR_POP": Aggregate(partial(_covariance, False)),
    **dict.fromkeys(("STDDEV", "STDDEV_SAMP"), Aggregate(partial(_deviation, True))),
    "STDDEV_POP": Aggregate(partial(_deviation, False)),
    "COVAR_SAMP": Aggregate(partial(_covariance, True), 2),
    "COVAR_POP": Aggregate(partial(_covariance, False), 2),
    "CORR": Aggregate(_correlation, 2),
    "REGR_SLOPE": Aggregate(lambda rows, y, x: divide(rows.spread(x, y), rows.spread(x, x)), 2),
    "REGR_INTERCEPT": Aggregate(_intercept, 2),
    "REGR_R2": Aggregate(_determination, 2),
    "REGR_COUNT": Aggregate(lambda rows, y, x: rows.count(), 2),
    "REGR_AVGX": Aggregate(lambda rows, y, x: _mean(rows, x), 2),
    "REGR_AVGY": Aggregate(lambda rows, y, x: _mean(rows, y), 2),
    "REGR_SXX": Aggregate(lambda rows, y, x: divide(rows.spread(x, x), rows.count()), 2),
    "REGR_SXY": Aggregate(lambda rows, y, x: divide(rows.spread(x, y), rows.count()), 2),
    "REGR_SYY": Aggregate(lambda rows, y, x: divide(rows.spread(y, y), rows.count()), 2),
    "BOOL_OR": Aggregate(partial(_quantifier, True), kinds=("boolean",)),
    **dict.fromkeys(("BOOL_AND", "EVERY"), Aggregate(partial(_quantifier, False), kinds=("boolean",))),
    "MIN": Aggregate(lambda rows, x: rows.pick("min", x), kinds=None),
    "MAX": Aggregate(lambda rows, x: rows.pick("max", x), kinds=None),
    "ARG_MAX": Aggregate(partial(_argued, "arg max"), 2, None),
    "ARG_MIN": Aggregate(partial(_argued, "arg min"), 2, None),
    "MEDIAN": Aggregate(partial(_continuous, q=ops.number("0.5"))),
    **dict.fromkeys(("PERCENTILE_CONT", "QUANTILE_CONT"), Aggregate(_continuous, 2)),
    **dict.fromkeys(("PERCENTILE_DISC", "QUANTILE_DISC"), Aggregate(_discrete, 2, None)),
    "MODE": Aggregate(lambda rows, x: rows.pick("last mode" if rows.descending else "first mode", x), kinds=None),
    **dict.fromkeys(("SET_UNION", "ARRAY_AGG"), Aggregate(partial(_set, "union"), kinds=None)),
    "SET_INTERSECTION": Aggregate(partial(_set, "intersection"), kinds=None),
}
WITH_DISTINCT = {"COUNT": Aggregate(_distinct, kinds=None), "ARRAY_AGG": AGGREGATES["ARRAY_AGG"]}
LEAST_SQUARES = "LEAST_SQUARES"
"""The name of the regression aggregate. It is not among `AGGREGATES`, because it gives several columns."""


def least_squares(rows: Rows, args: Sequence[Expr]) -> dict[str, Expr]:
    """Returns the columns of LEAST_SQUARES by name suffix. They carry no bounds, as no formula can use them."""
    if not 2 <= len(args) <= MAX_VARIABLES + 1:
        raise Refusal(f"{LEAST_SQUARES} takes y, and then from 1 to {MAX_VARIABLES} variables")
    ops.expect(NUMBERS, LEAST_SQUARES, *args)
    y, *xs = map(_uncast, args)
    products = itertools.starmap(rows.products, itertools.combinations_with_replacement([*xs, y], 2))
    fit = Expr("fit", "set", (rows.count(), *map(rows.total, [*xs, y]), *products))
    *estimates, r2 = (Expr("item", "ratio", (fit,), at, nullable=True) for at in range(2 * len(args) + 1))
    columns = [*estimates[: len(args)], *map(ops.root, estimates[len(args) :]), r2, rows.count()]

    def endings(variables: Iterable[str]) -> list[str]:
        terms = ["intercept", *variables]
        return [*terms, *(f"{term}_se" for term in terms), "r2", "n"]

    numbered = [f"x{at}" for at in range(1, len(args))]
    names = endings(str(x.value) if x.op == "column" else name for x, name in zip(xs, numbered, strict=True))
    return dict(zip(names if len(set(names)) == len(names) else endings(numbered), columns, strict=True))
