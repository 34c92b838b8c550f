"""Lowers an expression over several sides to a polynomial in values that each side can compute alone.

A side is a table of a join, or a column of a stored table.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache

from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import COMPARISONS, STRICT, TESTS, Expr, Refusal, digest
from cipherpool_core.plan.lower.polynomial import ONE, Atom, Monomial, Polynomial, lone, product_of, sum_of, whole

_NOUGHT = Expr("literal", "integer", (), 0)


class Lowering:
    def __init__(
        self, side_of: Callable[[Expr], str | None], ranks: Mapping[int | str, int], refusal: Callable[[Expr], Refusal]
    ) -> None:
        """`side_of` names the side that can compute a node alone. `refusal` says why nobody can compute one."""
        self._side_of, self._ranks, self._refusal = side_of, ranks, refusal
        self.value, self.valid, self.equals = cache(self._value), cache(self._valid), cache(self._equals)

    def holds(self, conditions: Iterable[Expr]) -> Polynomial:
        return product_of(self.equals(condition, 1) for condition in conditions)

    def has_code(self, node: Expr, code: int | str | None) -> Polynomial:
        """Returns whether a row belongs to one value of a GROUP BY key."""
        if code is None:
            return ONE - self.valid(node)
        return self.equals(node, self._ranks[code] if isinstance(code, str) else code)

    def code(self, node: Expr, value: object) -> int | None:
        """Returns the numerator or rank of one of the node's values."""
        if isinstance(value, str):
            return self._ranks[value]
        return int(value * node.denominator) if isinstance(value, int | Fraction) else None

    def _value(self, node: Expr) -> Polynomial:
        """Returns the numerator or rank. Where the node is NULL it may be anything, so multiply it by `valid`."""
        op, args = node.op, node.args
        if node.kind == "ratio" or node.opaque:
            raise self._refusal(node)
        if node.constant:
            return whole(self.code(node, evaluate(node, {})) or 0)
        if node.kind == "boolean":
            return self.equals(node, 1)
        if side := self._side_of(node):
            return lone(Atom(side, node.identity, "value", 0, node))
        if op in ("+", "-"):
            left, right = (self._scaled(arg, node.denominator) for arg in args)
            return left + right if op == "+" else left - right
        if op == "*":
            return product_of(map(self.value, args))
        if op in ("cast", "nullif", "negate"):
            return self.value(args[0]).times(-1 if op == "negate" else 1)
        if op == "/":
            return self.value(args[0]).times(int(Fraction(node.denominator, args[0].denominator * args[1].low)))
        if op == "abs":
            return self.value(args[0]) * (ONE - self._compare(node, "<", args[0], _NOUGHT).times(2))
        return sum_of(chosen * self._scaled(x, node.denominator) for chosen, x in self._outcomes(node))

    def _valid(self, node: Expr) -> Polynomial:
        if node.constant:
            return whole(int(evaluate(node, {}) is not None))
        if not node.nullable:
            return ONE
        if side := self._side_of(node):
            return lone(Atom(side, node.identity, "valid", 0, node))
        if node.op in STRICT:
            return product_of(map(self.valid, node.args))
        if node.kind == "boolean":
            return self.equals(node, 1) + self.equals(node, 0)
        if node.op == "nullif":
            return self.valid(node.args[0]) - self._true(node, "=", *node.args)
        return sum_of(chosen * self.valid(x) for chosen, x in self._outcomes(node))

    def _equals(self, node: Expr, code: int) -> Polynomial:
        """Returns whether the numerator or rank is `code`, which it never is where the node is NULL."""
        op, args = node.op, node.args
        if node.kind == "boolean" and code not in (0, 1):
            return whole(0)
        if node.constant:
            return whole(int(self.code(node, evaluate(node, {})) == code))
        if op in TESTS:
            flag = lone(Atom(self._side_of(args[1]) or "", node.identity, "is", 1, node))
            return flag if code else ONE - flag
        if op in ("is null", "is not null"):
            return self.valid(args[0]) if (op == "is not null") == code else ONE - self.valid(args[0])
        if op in ("and", "or") and (op == "and") == code:
            return product_of(self.equals(arg, code) for arg in args)
        if side := self._side_of(node):
            return lone(Atom(side, node.identity, "is", code, node))
        if op in ("and", "or"):
            return ONE - product_of(ONE - self.equals(part, code) for part in self._gathered(node))
        if op == "not":
            return self.equals(args[0], 1 - code)
        if op == "cast" or (op, node.kind) == ("written", "boolean"):
            return self.equals(args[0], code)
        if op in COMPARISONS:
            true = self._true(node, op, *args)
            return true if code else product_of(map(self.valid, args)) - true
        if op == "in":
            equalities = tuple(Expr("=", "boolean", (args[0], arg), high=1, nullable=True) for arg in args[1:])
            return self.equals(Expr("or", "boolean", equalities, high=1, nullable=True), code)
        if op == "nullif":
            return self.equals(args[0], code) * (ONE - self._true(node, "=", *args))
        parts = ((chosen, x, Fraction(code * x.denominator, node.denominator)) for chosen, x in self._outcomes(node))
        return sum_of(chosen * self.equals(x, int(own)) for chosen, x, own in parts if own.denominator == 1)

    def _gathered(self, node: Expr) -> list[Expr]:
        """Returns the arguments of AND or OR, with those of each side merged into one."""
        by_side: dict[object, list[Expr]] = {}
        for at, arg in enumerate(node.args):
            by_side.setdefault(self._side_of(arg) or at, []).append(arg)
        joined = [Expr(node.op, "boolean", tuple(args), high=1, nullable=True) for args in by_side.values()]
        return [part for x in joined for part in ([x] if x.args[1:] and self._side_of(x) else x.args)]

    def _outcomes(self, node: Expr) -> Iterator[tuple[Polynomial, Expr]]:
        """Yields each argument that the node may take as its value, preceded by the test of whether it does."""
        args, undecided = node.args, ONE
        if node.op in ("greatest", "least"):
            for at, arg in enumerate(args):
                sign = ">" if node.op == "greatest" else "<"
                beaten = (self._true(node, sign + "=" * (n < at), x, arg) for n, x in enumerate(args) if n != at)
                yield self.valid(arg) * product_of(ONE - part for part in beaten), arg
        elif node.op in ("case", "coalesce"):
            tests = map(self.valid, args[:-1]) if node.op == "coalesce" else (self.equals(x, 1) for x in args[:-1:2])
            for test, outcome in zip([*tests, ONE], node.outcomes, strict=True):
                yield undecided * test, outcome
                undecided *= ONE - test
        else:
            raise self._refusal(node)

    def _scaled(self, node: Expr, denominator: int) -> Polynomial:
        return self.value(node).times(denominator // node.denominator)

    def _true(self, user: Expr, op: str, left: Expr, right: Expr) -> Polynomial:
        alone = Expr(op, "boolean", (left, right), high=1, nullable=True)
        if alone.constant or self._side_of(alone):
            return self.equals(alone, 1)
        return self.valid(left) * self.valid(right) * self._compare(user, op, left, right)

    def _compare(self, user: Expr, op: str, left: Expr, right: Expr) -> Polynomial:
        """Returns whether the comparison holds. The result may be anything where either operand is NULL."""
        if op in (">", ">="):
            op, left, right = op.replace(">", "<"), right, left
        denominator = math.lcm(left.denominator, right.denominator)
        difference = self._scaled(left, denominator) - self._scaled(right, denominator) - whole(op != "<")
        sides = sorted({(column.table and self._side_of(column)) or "" for column in left.columns | right.columns})
        tests = any(atom.expression and atom.expression.op in TESTS for atom in difference.atoms)
        if len(sides) < 2 or tests or not all(_one_side(monomial, sides) for monomial, _ in difference.terms):
            raise self._refusal(user)
        addends = tuple(
            (side, Polynomial.of(x for x in difference.terms if (x[0][0].side if x[0] else sides[0]) == side))
            for side in sides
        )
        most = max(left.high - right.low, right.high - left.low) * denominator
        bits = max(math.ceil(len(self._ranks) if "text" in (left.kind, right.kind) else most), 1).bit_length() + 1
        identity = digest(repr(addends)).hex()
        test = lone(Atom("", identity, "negative" if "<" in op and op != "<>" else "minus one", bits, None, addends))
        return ONE - test if op == "<>" else test


def _one_side(monomial: Monomial, sides: Sequence[str]) -> bool:
    return any(all(atom.side == side for atom in monomial) for side in sides)
