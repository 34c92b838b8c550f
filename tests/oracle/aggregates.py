"""Each aggregate by its textbook definition, over the list of a group's rows."""

import math
import statistics
from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction
from typing import Any

from oracle.terms import Term


def root(square: Any) -> Fraction | None:
    if square is None or square < 0:
        return None
    exact = Fraction(math.isqrt(square.numerator), math.isqrt(square.denominator))
    if exact**2 == square:
        return exact
    context = Context(prec=50)
    return Fraction(context.sqrt(context.divide(square.numerator, square.denominator)))


def _mean(values: Sequence[Any]) -> Fraction:
    return Fraction(sum(values), len(values))


def _dot(a: Sequence[Any], b: Sequence[Any]) -> Fraction:
    return Fraction(sum(x * y for x, y in zip(a, b, strict=True)))


def _scatter(a: Sequence[Any], b: Sequence[Any]) -> Fraction:
    centre_a, centre_b = _mean(a), _mean(b)
    return _dot([x - centre_a for x in a], [y - centre_b for y in b])


def _variance(values: Sequence[Any]) -> Fraction | None:
    return statistics.variance(map(Fraction, values)) if len(values) > 1 else None


def _slope(y: Sequence[Any], x: Sequence[Any]) -> Fraction | None:
    return _scatter(x, y) / _scatter(x, x) if len(set(x)) > 1 else None


def _r2(y: Sequence[Any], x: Sequence[Any]) -> Any:
    return None if len(set(x)) == 1 else 1 if len(set(y)) == 1 else _slope(y, x) * _slope(x, y)


def _correlation(y: Sequence[Any], x: Sequence[Any]) -> Fraction | None:
    return root(_r2(y, x)) * (-1 if _scatter(x, y) < 0 else 1) if len(set(x)) > 1 < len(set(y)) else None


def continuous(ordered: Sequence[Any], q: Fraction) -> Any:
    whole, part = divmod(q * (len(ordered) - 1), 1)
    return ordered[whole] * (1 - part) + ordered[whole + 1] * part if part else ordered[whole]


def discrete(ordered: Sequence[Any], q: Fraction) -> Any:
    return next(value for position, value in enumerate(ordered, 1) if Fraction(position, len(ordered)) >= q)


OF_A_NUMBER: dict[str, Callable[..., Any]] = {
    "COUNT": len,
    "SUM": sum,
    "AVG": _mean,
    **dict.fromkeys(["VARIANCE", "VAR_SAMP"], _variance),
    "VAR_POP": lambda x: statistics.pvariance(map(Fraction, x)),
    **dict.fromkeys(["STDDEV", "STDDEV_SAMP"], lambda x: root(_variance(x))),
    "STDDEV_POP": lambda x: root(statistics.pvariance(map(Fraction, x))),
}
OF_A_PAIR: dict[str, Callable[..., Any]] = {
    "COVAR_POP": lambda y, x: _scatter(x, y) / len(x),
    "COVAR_SAMP": lambda y, x: _scatter(x, y) / (len(x) - 1) if len(x) > 1 else None,
    "CORR": _correlation,
    "REGR_SLOPE": _slope,
    "REGR_INTERCEPT": lambda y, x: _mean(y) - _slope(y, x) * _mean(x) if len(set(x)) > 1 else None,
    "REGR_R2": _r2,
    "REGR_COUNT": lambda y, x: len(x),
    "REGR_AVGX": lambda y, x: _mean(x),
    "REGR_AVGY": lambda y, x: _mean(y),
    "REGR_SXX": lambda y, x: _scatter(x, x),
    "REGR_SXY": lambda y, x: _scatter(x, y),
    "REGR_SYY": lambda y, x: _scatter(y, y),
}
OF_A_CONDITION: dict[str, Callable[..., Any]] = {"BOOL_OR": any, "BOOL_AND": all, "EVERY": all}


def over(sql: str, function: Callable[..., Any], *args: Term, empty: Any = None, whole: bool = False) -> Term:
    """`function` takes a list for each argument, from the rows in which none is NULL, if there are any."""

    def of(rows: list[Any]) -> Any:
        complete = [values for row in rows if None not in (values := [arg.of(row) for arg in args])]
        return function(*zip(*complete, strict=True)) if complete else empty

    return Term(sql, of, whole)


def aggregate(name: str, *args: Term) -> Term:
    function, counts = (OF_A_NUMBER | OF_A_PAIR | OF_A_CONDITION)[name], name.endswith("COUNT")
    sql = f"{name}({', '.join(arg.sql for arg in args)})"
    return over(sql, function, *args, empty=0 if counts else None, whole=counts or (name == "SUM" and args[0].whole))


def filtered(term: Term, condition: Term) -> Term:
    sql = f"{term.sql} FILTER (WHERE {condition.sql})"
    return Term(sql, lambda rows: term.of([row for row in rows if condition.of(row)]), term.whole)


def intersection(x: Term, parties: Sequence[str]) -> Term:
    def of(rows: list[Any]) -> tuple[Any, ...]:
        sets = [{x.of(row) for row in rows if row["party"] == party} - {None} for party in parties]
        return tuple(sorted(set.intersection(*sets)))

    return Term(f"SET_INTERSECTION({x.sql})", of)


def _residual(vector: Sequence[Any], columns: Sequence[Sequence[Any]]) -> list[Any]:
    """The part of the vector at right angles to all the columns, by Gram-Schmidt."""
    if not columns:
        return list(vector)
    first, *rest = columns

    def beside(other: Sequence[Any]) -> list[Any]:
        share = _dot(other, first) / _dot(first, first) if any(first) else 0
        return [a - share * b for a, b in zip(other, first, strict=True)]

    return _residual(beside(vector), [beside(column) for column in rest])


def least_squares(y: Sequence[Any], *xs: Sequence[Any]) -> list[Any]:
    """Coefficients, standard errors, R squared and n. By the Frisch-Waugh-Lovell theorem, a coefficient is
    the slope of y on that part of its variable which the other variables do not explain.
    """
    columns = [[1] * len(y), *xs]
    own = [_residual(column, columns[:at] + columns[at + 1 :]) for at, column in enumerate(columns)]
    if not all(map(any, own)):
        return [None] * (2 * len(columns) + 1) + [len(y)]
    errors, freedom = _residual(y, columns), len(y) - len(columns)
    unexplained = _dot(errors, errors)
    return [
        *(_dot(part, y) / _dot(part, part) for part in own),
        *(root(unexplained / freedom / _dot(part, part)) if freedom else None for part in own),
        1 - unexplained / _scatter(y, y) if len(set(y)) > 1 else 1,
        len(y),
    ]
