"""The typed tree that a query is reduced to. Nothing after the compiler sees the user's SQL."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

from cipherpool_core.bounds import Bounds

Kind = Literal["integer", "decimal", "ratio", "text", "boolean", "date", "timestamp", "set", "null"]
"""An integer or a decimal has a constant denominator, and a ratio does not. A bare NULL fits any kind."""

Number = int | Fraction
Datum = Number | str | tuple["Datum", ...] | None
"""An expression's value. A boolean is 0 or 1, a date is its days since 1970, and a timestamp its seconds."""

NUMBERS = ("integer", "decimal", "ratio")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
ROUNDINGS = ("round", "floor", "ceil", "trunc")
ON_TEXT = ("lower", "upper", "btrim", "ltrim", "rtrim", "substring", "length", "||", "like", "ilike")
TRANSCENDENTAL = ("ln", "exp", "power")
STRICT = (
    *("+", "-", "*", "/", "quotient", "%", "negate", "abs", "sqrt", "cast", "not"),
    *("date_trunc", "date_part", "width_bucket", "shift", "written", "add_months"),
    *ON_TEXT,
    *TRANSCENDENTAL,
    *COMPARISONS,
    *ROUNDINGS,
)
"""Operators that give NULL if an argument is NULL. Within a row, they never do otherwise."""

Form = Literal["counts", "up to", "from", "each", "lacking"]
BINNED: dict[str, Form] = {
    "min": "up to",
    "max": "from",
    "union": "each",
    "distinct": "each",
    "intersection": "lacking",
    "interpolated": "counts",
    "from the bottom": "counts",
    "from the top": "counts",
    "first mode": "counts",
    "last mode": "counts",
}
"""Totals that are read from bins, each with the form that reveals the least and still gives it."""

ARGUED = ("arg max", "arg min")
"""Totals that rank rows by their first argument, and show their second."""

TOTALS = ("count", "any", "sum", *BINNED, *ARGUED)
"""Leaves that are read from the vector. Their arguments are an expression of a row, and then the
conditions that a row must meet to be included."""

TESTS = ("exists", "some")
"""Whether a row of another party's table meets a condition: a row with the same key, or any row at all. Their arguments
are the condition and that table's key."""

ONE_PER_KEY = "one per key"
"""A condition that turns a count of rows into a count of their distinct keys. Its argument is the key."""

KEY_SETS = ("keys only in", "keys in both")
"""Conditions that only a threshold counts: the keys that have a row that meets the first argument, and that have no
row, or also a row, that meets the second."""


class Refusal(Exception):
    """A fault in the query. The compiler turns it into an error that points into the study file."""

    def __init__(self, message: str, hint: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.line = line


@dataclass(frozen=True, eq=False)
class Expr:
    """One node, built by `operators`. Two nodes are equal if they have the same `identity`."""

    op: str
    kind: Kind
    args: tuple["Expr", ...] = field(default=(), repr=False)
    value: Datum = None
    """A literal's value, a column's name, the places of a rounding, a unit of time or a quantile's fraction."""

    low: Number = 0
    high: Number = 0
    """The largest value or, for free text, the most characters."""

    denominator: int = 1
    """The value times this is whole. For a ratio, this is only the largest possible denominator."""

    labels: tuple[int, ...] | tuple[str, ...] = field(default=(), repr=False)
    """A category's values, in the order of their codes; for other text, all that it may be."""

    nullable: bool = False
    nonzero: bool = False
    """Whether the value is known not to be zero, even if zero lies between the bounds."""

    table: str = ""
    """For a column in a join, the name by which the query refers to its table."""

    zones: tuple[str, ...] = ()
    """For a timestamp, the time zones of the columns that it may come from."""

    @cached_property
    def identity(self) -> str:
        """A digest of what the node means. It is signed into studies, so it must never change."""
        parts = [arg.identity for arg in self.args]
        if self.op in ("+", "*"):
            parts.sort()
        value = None if self.value is None else str(self.value)
        return digest([self.op, self.kind, self.denominator, value, parts, *filter(None, [self.table])]).hex()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def operands(self) -> tuple["Expr", ...]:
        """The arguments that are evaluated along with this node."""
        return () if self.op in TOTALS else self.args

    @cached_property
    def pooled(self) -> bool:
        """Whether the expression involves an aggregate or a window function."""
        return self.op in (*TOTALS, "window") or any(arg.pooled for arg in self.args)

    @cached_property
    def constant(self) -> bool:
        return self.op not in ("column", "window", *TOTALS) and all(arg.constant for arg in self.args)

    @cached_property
    def columns(self) -> frozenset["Expr"]:
        return frozenset([self]) if self.op == "column" else frozenset().union(*(arg.columns for arg in self.args))

    @cached_property
    def label_set(self) -> frozenset[int | str]:
        return frozenset(self.labels)

    @property
    def opaque(self) -> bool:
        """Whether the node is text whose values nobody declared, and which therefore has no code."""
        return (
            self.kind == "text"
            and not self.labels
            and (self.op in ("column", "member") or self.high > 0 or self._of_keys)
        )

    @property
    def _of_keys(self) -> bool:
        """Whether the node is the key of a full join, which is that of either table."""
        return self.op == "coalesce" and self.args[0].opaque

    @property
    def is_text_key(self) -> bool:
        """Whether the node can be matched, counted and shown, and nothing else."""
        return self.opaque and not self.high

    @cached_property
    def size(self) -> int:
        """The number of nodes, with a shared one counted each time that it is used."""
        return 1 + sum(arg.size for arg in self.operands)

    @cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.operands), default=0)

    @property
    def magnitude(self) -> Number:
        return max(-self.low, self.high)

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high and not self.nonzero

    @property
    def bounds(self) -> Bounds:
        """The bounds of the numerator, which is the value times `denominator`."""
        return Bounds(math.ceil(self.low * self.denominator), math.floor(self.high * self.denominator))

    @property
    def outcomes(self) -> tuple["Expr", ...]:
        """The possible results of a CASE, whose arguments are (when, then, ..., else), COALESCE, GREATEST or LEAST."""
        return (*self.args[1::2], self.args[-1]) if self.op == "case" else self.args

    def over(self, numerator: int) -> Number:
        """Returns the value that has this numerator."""
        return numerator if self.denominator == 1 else Fraction(numerator, self.denominator)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Yields each distinct node once, from left to right, without looking inside totals."""
    seen = set()
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack.extend(reversed(node.operands))


def ranks_of(expressions: Iterable[Expr]) -> dict[int | str, int]:
    """Maps each label that the expressions can meet to its rank in sorted order. Text is computed on as ranks."""
    texts = (node for node in walk(expressions) if node.kind == "text")
    return {label: rank for rank, label in enumerate(sorted({label for text in texts for label in text.labels}))}


def substituted(node: Expr, known: dict[Expr, Expr]) -> Expr:
    """Returns the node with each part that is in `known` replaced by another of the same kind and bounds."""
    if node not in known:
        known[node] = replace(node, args=tuple(substituted(arg, known) for arg in node.args))
    return known[node]


def digest(description: object) -> bytes:
    return hashlib.sha256(json.dumps(description, separators=(",", ":")).encode()).digest()


PARTY = "party"
"""The name of the built-in column that says which party holds a row."""
