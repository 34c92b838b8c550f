"""An expression of a row as DuckDB SQL that holds only numerals, our own words and positional column names.

A number is its numerator, a boolean 0 or 1, a date its day, a timestamp its second, and a category its rank among
all the labels in the plan. Every intermediate carries its largest magnitude, which picks its type, so nothing
overflows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

from cipherpool_core.plan.encode import text_sql
from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import (
    COMPARISONS,
    ON_TEXT,
    PARTY,
    ROUNDINGS,
    TRANSCENDENTAL,
    Expr,
    Refusal,
    walk,
)
from cipherpool_core.plan.expr.functions import buckets_before
from cipherpool_core.plan.expr.texts import by_label, labelled_argument
from cipherpool_core.plan.expr.wording import describe

BIGINT = 2**63 - 1
HUGEINT = 2**127 - 1
MAX_LENGTH = 4_000_000

_PREDICATES = (*COMPARISONS, "in", "and", "or", "not", "is null", "is not null")

# Each template rounds {0} over a positive {1}. DuckDB's // and % truncate toward zero.
_ROUNDING = {
    "trunc": "{0} // {1}",
    "floor": "{0} // {1} - ({0} % {1} < 0)::BIGINT",
    "ceil": "{0} // {1} + ({0} % {1} > 0)::BIGINT",
    "round": "{0} // {1} + ({0} % {1}) // ({1} - {1} // 2)",
}

_EPOCH = "DATE '1970-01-01'"


class _Overflow(Exception):
    pass


@dataclass(frozen=True)
class Integer:
    """SQL of type BIGINT if its `magnitude` allows, and otherwise HUGEINT."""

    sql: str
    magnitude: int

    def __mul__(self, other: "Integer") -> "Integer":
        return compute("{} * {}", self.magnitude * other.magnitude, self, other)

    def times(self, factor: int) -> "Integer":
        return self if factor == 1 else self * constant(factor)


def within_limit(sql: str) -> str:
    if len(sql) > MAX_LENGTH:
        raise Refusal("the query is too large once its expressions are written out", "Nest fewer of them.")
    return sql


def _type(magnitude: int) -> str:
    if magnitude > HUGEINT:
        raise _Overflow
    return "BIGINT" if magnitude <= BIGINT else "HUGEINT"


def constant(value: int | None) -> Integer:
    magnitude = abs(value or 0)
    return Integer(f"({'NULL' if value is None else value})::{_type(magnitude)}", magnitude)


def _as(wanted: str, operand: Integer) -> str:
    return operand.sql if _type(operand.magnitude) == wanted else f"({operand.sql})::{wanted}"


def compute(template: str, magnitude: int, *operands: Integer) -> Integer:
    """Fills in the template with the operands, cast to a type that holds the result and every operand."""
    widest = max(magnitude, *(operand.magnitude for operand in operands))
    sql = template.format(*(_as(_type(widest), operand) for operand in operands))
    return Integer(within_limit(_as(_type(magnitude), Integer(f"({sql})", widest))), magnitude)


def _is_own_name(column: Expr) -> bool:
    """Returns whether a column is the same in every row of a party, as `party` is unless a join may make it NULL."""
    return column.value == PARTY and not column.nullable


class Translator:
    """Translates the expressions of one plan, for one party."""

    def __init__(self, expressions: Sequence[Expr], party: str, ranks: Mapping[int | str, int]) -> None:
        self.ranks = ranks
        self.inputs = [node for node in walk(expressions) if node.op == "column" and not _is_own_name(node)]
        """The columns that are read, as c0, c1 and so on."""
        self._known = {node: Integer(f"c{index}", self._magnitude(node)) for index, node in enumerate(self.inputs)}
        self._party = party

    @classmethod
    def check(cls, expressions: Sequence[Expr], party: str, ranks: Mapping[int | str, int]) -> None:
        """Raises `Refusal` unless a party can compute all the expressions exactly."""
        within_limit("".join(map(cls(expressions, party, ranks).value, expressions)))

    def value(self, node: Expr) -> str:
        """Returns the node's code or, if it has none, its text."""
        return self.text(node) if node.opaque else self.number(node).sql

    def text(self, node: Expr) -> str:
        """Returns any text as SQL of type VARCHAR."""
        if node.constant:
            return text_sql.literal(evaluate(node, {}))
        if not node.opaque:
            labels = {self.ranks[label]: text_sql.literal(str(label)) for label in node.labels}
            return within_limit(_looked_up(self.number(node), labels, "VARCHAR"))
        if node.op == "column":
            return self._known[node].sql
        if node.op == "case":
            pairs = zip(node.args[:-1:2], node.args[1::2], strict=True)
            branches = " ".join(f"WHEN {self.truth(when)} THEN {self.text(then)}" for when, then in pairs)
            return within_limit(f"(CASE {branches} ELSE {self.text(node.args[-1])} END)")
        return within_limit(text_sql.call(node, self.text))

    def number(self, node: Expr) -> Integer:
        if node not in self._known:
            try:
                self._known[node] = self._number(node)
            except _Overflow:
                raise _too_wide(node) from None
        return self._known[node]

    def truth(self, node: Expr) -> str:
        """Returns the node as SQL of type BOOLEAN."""
        op = node.op.upper()
        if node.op not in _PREDICATES or node.constant:
            return f"({self.number(node).sql} = 1)"
        if node.op in ("and", "or"):
            return within_limit(f"({f' {op} '.join(map(self.truth, node.args))})")
        if node.op == "not":
            return f"(NOT {self.truth(node.args[0])})"
        if any(arg.opaque for arg in node.args):
            first, *rest = map(self.text, node.args)
            return within_limit(f"({first} {op} ({', '.join(rest)}))" if rest else f"({first} {op})")
        try:
            operands = self._aligned(_cross_multiplied(node))
            wanted = _type(max(operand.magnitude for operand in operands))
        except _Overflow:
            raise _too_wide(node) from None
        first, *rest = (_as(wanted, operand) for operand in operands)
        return within_limit(f"({first} {op} ({', '.join(rest)}))" if rest else f"({first} {op})")

    def _magnitude(self, node: Expr) -> int:
        return len(self.ranks) if node.kind == "text" else max(-node.bounds.low, node.bounds.high)

    def _aligned(self, nodes: Sequence[Expr]) -> list[Integer]:
        """Returns the nodes' numerators over a common denominator."""
        denominator = math.lcm(*(node.denominator for node in nodes))
        return [self.number(node).times(denominator // node.denominator) for node in nodes]

    def _number(self, node: Expr) -> Integer:
        op, args, magnitude = node.op, node.args, self._magnitude(node)
        if node.kind == "ratio":
            raise _inexact(node)
        if node.opaque:
            raise Refusal(f"{describe(node)} is text that nobody declared, where a category is needed")
        if node.constant or op == "column":
            value = evaluate(node, {}) if node.constant else self._party
            if isinstance(value, str):
                return constant(self.ranks[value])
            return constant(None if value is None else int(value * node.denominator))
        if op in _PREDICATES:
            return Integer(f"{self.truth(node)}::BIGINT", 1)
        if op in ROUNDINGS:
            return self._rounding(node)
        if op in ON_TEXT:
            return Integer(within_limit(self._of_text(node)), magnitude)
        if op == "add_months":
            return compute(
                f"({_EPOCH} + {{}}::INTEGER + to_months({node.value}))::DATE - {_EPOCH}",
                magnitude,
                self.number(args[0]),
            )
        if op in ("date_trunc", "date_part"):
            # The unit is one of our own few words, never the query's text.
            call = f"{op}('{node.value}', {_EPOCH} + {{}}::INTEGER)"
            template = f"{call}::DATE - {_EPOCH}" if op == "date_trunc" else call
            return compute(template, magnitude, self.number(args[0]))
        if op == "width_bucket":
            template = "CASE WHEN {0} < 0 THEN 0 WHEN {0} >= {1} THEN {1} + 1 ELSE {0} + 1 END"
            return compute(template, magnitude, self.number(buckets_before(*args)), constant(int(args[3].low)))
        if op == "cast":
            return self.number(args[0])
        if op == "written":
            return compute("{}", magnitude, self.number(args[0]))
        if op == "shift":
            changes, (*amounts, last) = cast("tuple[tuple[int, ...], tuple[int, ...]]", node.value)
            whens = "".join(f"WHEN {{0}} < {at} THEN {by} " for at, by in zip(changes, amounts, strict=True))
            added = f"CASE {whens}ELSE {last} END" if whens else f"({last})"
            return compute("{0} + " + added, magnitude, self.number(args[0]))
        if op == "/":
            factor = Fraction(node.denominator, args[0].denominator * args[1].low)
            return self.number(args[0]).times(int(factor))
        if op == "*":
            return compute("{} * {}", magnitude, *map(self.number, args))
        if op == "nullif":
            equal = self.truth(Expr("=", "boolean", args))
            return compute(f"CASE WHEN {equal} THEN NULL ELSE {{}} END", magnitude, self.number(args[0]))
        if op == "case":
            branches = " ".join(f"WHEN {self.truth(when)} THEN {{}}" for when in args[:-1:2])
            return compute(f"CASE {branches} ELSE {{}} END", magnitude, *self._aligned(node.outcomes))
        template = {
            **dict.fromkeys(("coalesce", "greatest", "least"), f"{op}({', '.join(['{}'] * len(args))})"),
            "+": "{} + {}",
            "-": "{} - {}",
            "%": "{} % {}",
            "quotient": "{} // {}",
            "negate": "- {}",
            "abs": "abs({})",
        }[op]
        return compute(template, magnitude, *self._aligned(args))

    def _of_text(self, node: Expr) -> str:
        """Returns the code of a function of text. That of a category is looked up."""
        if (subject := labelled_argument(node.args)) is None:
            return f"{text_sql.call(node, self.text)}::BIGINT"
        values = by_label(node.op, node.args).items()
        codes = {self.ranks[label]: str(self.ranks[x] if isinstance(x, str) else int(x)) for label, x in values}
        return _looked_up(self.number(subject), codes, "BIGINT")

    def _rounding(self, node: Expr) -> Integer:
        assert isinstance(node.value, int)
        (arg,) = node.args
        dividend, divisor = arg.args if (arg.op, arg.kind) == ("/", "ratio") else (arg, None)
        scale = Fraction(10) ** node.value * (divisor.denominator if divisor else 1) / dividend.denominator
        above, below = self.number(dividend).times(scale.numerator), constant(scale.denominator)
        if divisor:
            below = self.number(divisor).times(scale.denominator)
            if divisor.low < 0:
                above = compute("{} * sign({})::BIGINT", above.magnitude, above, below)
                below = compute("abs({})", below.magnitude, below)
        unit = 10 ** max(-node.value, 0)
        return compute(_ROUNDING[node.op], self._magnitude(node) // unit, above, below).times(unit)


def _looked_up(rank: Integer, entries: Mapping[int, str], kind: str) -> str:
    first = min(entries, default=0)
    listed = ", ".join(entries.get(at, "NULL") for at in range(first, max(entries, default=0) + 1))
    return f"([{listed}]::{kind}[])[{rank.sql} - {first} + 1]"


def _cross_multiplied(test: Expr) -> Sequence[Expr]:
    """Returns the operands of a test, with a ratio whose divisor is positive compared through its two terms."""
    args = list(test.args)
    for at, arg in enumerate(args if test.op in COMPARISONS else ()):
        if (arg.op, arg.kind) == ("/", "ratio") and arg.args[1].low > 0 and args[1 - at].kind != "ratio":
            args[at], args[1 - at] = arg.args[0], ops.multiply(args[1 - at], arg.args[1])
    return args


def _too_wide(node: Expr) -> Refusal:
    return Refusal(
        f"{describe(node)} could need more than 127 bits in one row",
        "Narrow the declared bounds or places, or round a part of it.",
    )


def _inexact(node: Expr) -> Refusal:
    if root := next((part for part in walk([node]) if part.op in ("sqrt", *TRANSCENDENTAL)), None):
        return Refusal(f"{describe(root)} has no exact value in a row", "Round it, as in ROUND(SQRT(2), 6).")
    division = next(part for part in walk([node]) if (part.op, part.kind) == ("/", "ratio"))
    return Refusal(
        f"{describe(division)} divides a decimal by a column, which has no exact number of places",
        "Put the division directly inside ROUND, FLOOR, CEIL or TRUNC, as in ROUND(a / b, 6).",
    )
