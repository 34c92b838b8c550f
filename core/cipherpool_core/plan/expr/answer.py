"""The answer to a study's question."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Literal

from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.study import clock
from cipherpool_core.study.columns import EPOCH

Cell = int | Decimal | Fraction | str | bool | date | tuple["Cell", ...] | None
"""A set is a tuple in ascending order, with no NULL."""

CellKind = Literal["integer", "decimal", "ratio", "text", "boolean", "date", "timestamp", "set"]


@dataclass(frozen=True)
class Answer:
    columns: tuple[str, ...]
    kinds: tuple[CellKind, ...]
    rows: tuple[tuple[Cell, ...], ...] = field(repr=False)
    intervals: tuple[tuple[tuple[float, float] | None, ...], ...] = field(default=(), repr=False)
    """Under noise, a confidence interval for each cell that is a noisy number. An end may be infinite."""

    keys: tuple[str, ...] = ()
    """The columns that say which group or row this is, and hold no aggregate."""


def _places(denominator: int) -> int | None:
    """Returns the decimal places needed to write any multiple of 1/denominator, or None if the digits never end."""
    return next((n for n in range(denominator.bit_length()) if 10**n % denominator == 0), None)


def kind_of(node: Expr) -> CellKind:
    if node.kind == "null":
        return "text"
    if node.kind != "decimal":
        return node.kind
    places = _places(node.denominator)
    return "ratio" if places is None else "decimal" if places else "integer"


def cell(node: Expr, value: Datum) -> Cell:
    """Converts a value of `node` to the Python type of its `kind_of`."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return tuple(cell(node.args[0], member) for member in value)
    kind = kind_of(node)
    if kind == "decimal":
        places = _places(node.denominator) or 0
        # Made from text, because arithmetic on a Decimal rounds to the context's precision.
        return Decimal(f"{int(value * 10**places)}e-{places}")
    if kind == "date":
        return EPOCH + timedelta(days=int(value))
    if kind == "timestamp":
        return clock.shown(int(value), node.zones[0] if len(node.zones) == 1 else clock.UTC)
    return Fraction(value) if kind == "ratio" else bool(value) if kind == "boolean" else int(value)
