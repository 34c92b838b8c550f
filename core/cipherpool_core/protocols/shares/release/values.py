"""SQL's values inside the circuit: exact fractions and their square roots, with NULL."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cipherpool_core.crypto.words import Word, choose


class Value(NamedTuple):
    """The fraction `top` / `bottom` for each group. Text is its rank, and a set has a bit for each possible member."""

    top: Word
    bottom: Word
    """It is positive wherever the value is not NULL."""

    valid: Word
    rooted: bool = False
    """Whether the value is the root of the fraction's magnitude, with its sign. Products and comparisons stay exact."""

    most: int | None = None
    """A bound on the fraction's magnitude, where one is known that its terms do not show."""

    @classmethod
    def of(cls, top: Word, valid: Word | None = None, bottom: int = 1) -> "Value":
        return cls(top, top.like(bottom), top.like(1) if valid is None else valid)

    @property
    def true(self) -> Word:
        return self.top & self.valid

    def plain(self) -> "Value":
        """Returns the value as a fraction. A root is exact if it is rational, and otherwise cut to 20 digits or more.

        Either way the result depends only on the value, and not on the terms of its fraction.
        """
        if not self.rooted:
            return self
        scale = 10 ** (20 + len(str(self.bottom.high)) // 2)
        size = abs(self.top)
        cut, product = Value.of((size * scale**2 // self.bottom).root(), self.valid, scale), size * self.bottom
        whole = product.root()
        found = select((whole * whole).equals(product), Value(whole, self.bottom, self.valid), cut)
        return found._replace(top=found.top.negated_if(self.top.negative))

    def squared(self) -> "Value":
        """Returns the same value in the form of a root."""
        return self if self.rooted else Value(self.top * abs(self.top), self.bottom * self.bottom, self.valid, True)

    def fixed_point(self, places: int) -> Word:
        """Returns the fraction times 2^places, cut towards zero. Unlike its two terms, that tells only its value."""
        scaled = abs(self.top) << places
        quotient = scaled.over(self.bottom, scaled.high if self.most is None else self.most << places)
        return quotient.negated_if(self.top.negative)


def _alike(*values: Value) -> Sequence[Value]:
    return [x.squared() for x in values] if any(x.rooted for x in values) else values


def _crossed(a: Value, b: Value) -> tuple[Word, Word]:
    """Returns the two numerators over a common denominator."""
    if a.bottom is b.bottom:
        return a.top, b.top
    if a.bottom.fixed and b.bottom.fixed:
        common = math.gcd(a.bottom.low, b.bottom.low) or 1
        return a.top * (b.bottom.low // common), b.top * (a.bottom.low // common)
    return a.top * b.bottom, b.top * a.bottom


def _common(a: Word, b: Word) -> Word:
    return a if a is b else a.like(math.lcm(a.low, b.low)) if a.fixed and b.fixed else a * b


def add(a: Value, b: Value, subtract: bool = False) -> Value:
    a, b = a.plain(), b.plain()
    left, right = _crossed(a, b)
    return Value(left - right if subtract else left + right, _common(a.bottom, b.bottom), a.valid & b.valid)


def multiply(a: Value, b: Value) -> Value:
    a, b = _alike(a, b)
    return Value(a.top * b.top, a.bottom * b.bottom, a.valid & b.valid, a.rooted)


def divide(a: Value, b: Value) -> Value:
    return multiply(a, Value(b.bottom.negated_if(b.top.negative), abs(b.top), b.valid & b.top.nonzero, b.rooted))


def rounded(op: str, a: Value, places: int = 0) -> Value:
    a = multiply(a, Value.of(a.top.like(10 ** max(places, 0)), None, 10 ** max(-places, 0))).plain()
    size, bottom, negative = abs(a.top), a.bottom, a.top.negative
    away = {"floor": negative, "ceil": ~negative}.get(op, a.top.like(0))
    extra = bottom >> 1 if op == "round" else (bottom - 1).within(0, max(bottom.high - 1, 0)) & away
    steps = ((size + extra) // bottom).negated_if(negative)
    return Value.of(steps * 10 ** max(-places, 0), a.valid, 10 ** max(places, 0))


def compare(op: str, a: Value, b: Value) -> Value:
    left, right = _crossed(*_alike(a, b))
    holds = left.equals(right) if op in ("=", "<>") else left < right if op in ("<", ">=") else right < left
    return Value.of(~holds if op in ("<>", "<=", ">=") else holds, a.valid & b.valid)


def select(flag: Word, yes: Value, no: Value) -> Value:
    valid = choose(flag, yes.valid, no.valid)
    for null, other in ((no, yes), (yes, no)):
        if not null.valid.high:
            return other._replace(valid=valid)
    yes, no = _alike(yes, no)
    if yes.bottom.fixed and no.bottom.fixed:
        return Value(choose(flag, *_crossed(yes, no)), _common(yes.bottom, no.bottom), valid, yes.rooted)
    return Value(choose(flag, yes.top, no.top), choose(flag, yes.bottom, no.bottom), valid, yes.rooted)
