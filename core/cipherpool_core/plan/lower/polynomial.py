"""Polynomials in atoms: numbers that one side of a query can work out from a row by itself."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Literal

from cipherpool_core.plan.expr.expression import Expr, Refusal

MAX_TERMS = 2000
_MAX_RECTANGLES = 256


@dataclass(frozen=True, order=True)
class Atom:
    """A variable of a polynomial. By `form`, it is:

    value: the expression's numerator or rank, and 0 where it is NULL
    valid: whether the expression is not NULL
    is:    whether its numerator or rank is `code`
    negative, minus one: whether the sum of `addends` is negative, or is -1. Only these involve several sides
    """

    side: str
    identity: str
    form: Literal["value", "valid", "is", "negative", "minus one"]
    code: int = 0
    expression: Expr | None = field(default=None, compare=False, repr=False)
    addends: tuple[tuple[str, "Polynomial"], ...] = field(default=(), compare=False, repr=False)
    """Each side's own part of the sum that is tested. `code` is then a number of bits that holds the sum."""


Monomial = tuple[Atom, ...]


def _times(a: Monomial, b: Monomial) -> Monomial | None:
    """Multiplies two monomials. Returns None if the product is always zero."""
    values = [atom for atom in a + b if atom.form == "value"]
    flags = {atom for atom in a + b if atom.form != "value"}
    pinned = [atom.identity for atom in flags if atom.form == "is"]
    if len(set(pinned)) < len(pinned):
        return None
    implied = {*pinned, *(atom.identity for atom in values)}
    return tuple(sorted([*values, *(x for x in flags if x.form != "valid" or x.identity not in implied)]))


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()
    """The monomials with their coefficients, sorted, and none with the coefficient zero."""

    @classmethod
    def of(cls, terms: Iterable[tuple[Monomial, int]]) -> "Polynomial":
        gathered: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            gathered[monomial] = gathered.get(monomial, 0) + coefficient
            if len(gathered) > MAX_TERMS:
                raise Refusal(
                    f"an expression has more than {MAX_TERMS:,} terms when multiplied out",
                    "Use fewer conditions and factors that span several tables or columns.",
                )
        return cls(tuple(sorted(term for term in gathered.items() if term[1])))

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return self.of(self.terms + other.terms)

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other.times(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        if len(self.terms) * len(other.terms) > 20 * MAX_TERMS:
            raise Refusal("an expression is too large when multiplied out")
        products = ((_times(a, b), x * y) for a, x in self.terms for b, y in other.terms)
        return self.of((monomial, coefficient) for monomial, coefficient in products if monomial is not None)

    def times(self, factor: int) -> "Polynomial":
        return Polynomial(tuple((monomial, factor * weight) for monomial, weight in self.terms) if factor else ())

    def given(self, flag: Atom, value: int) -> "Polynomial":
        """Returns the polynomial in which a flag is known to be 0 or 1."""
        kept = (term for term in self.terms if value or flag not in term[0])
        return self.of((tuple(x for x in monomial if x != flag), weight) for monomial, weight in kept)

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))


def whole(number: int) -> Polynomial:
    return Polynomial.of([((), number)])


def lone(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


ZERO, ONE = whole(0), whole(1)


def sum_of(parts: Iterable[Polynomial]) -> Polynomial:
    return Polynomial.of(term for part in parts for term in part.terms)


def product_of(parts: Iterable[Polynomial]) -> Polynomial:
    """Multiplies polynomials. Those of one term go in one step, or a long chain of AND would take quadratic time."""
    parts = list(parts)
    terms = [part.terms[0] for part in parts if len(part.terms) == 1]
    common = _times((), tuple(atom for monomial, _ in terms for atom in monomial))
    first = ZERO if common is None else Polynomial.of([(common, math.prod(weight for _, weight in terms))])
    return reduce(Polynomial.__mul__, (part for part in parts if len(part.terms) != 1), first)


Factors = Mapping[str, Polynomial]
"""A product, with one factor for each side."""


def factorise(polynomial: Polynomial, sides: Iterable[str]) -> list[Factors]:
    """Rewrites the polynomial as a sum of few products: terms that differ on one side only are added by that side."""
    sides = list(sides)
    terms = [
        (weight, tuple(Polynomial(((tuple(x for x in monomial if x.side == side), 1),)) for side in sides))
        for monomial, weight in polynomial.terms
    ]
    for at in range(len(sides)):
        alike: dict[tuple[Polynomial, ...], list[tuple[int, Polynomial]]] = {}
        for weight, factors in terms:
            alike.setdefault(factors[:at] + factors[at + 1 :], []).append((weight, factors[at]))
        terms = []
        for others, own in alike.items():
            weight, factor = (1, sum_of(x.times(w) for w, x in own)) if own[1:] else own[0]
            terms.append((weight, (*others[:at], factor, *others[at:])))
    return [dict(zip(sides, (first.times(weight), *rest), strict=True)) for weight, (first, *rest) in terms]


def rectangles(test: Polynomial, sides: Sequence[str]) -> list[Factors]:
    """Rewrites a polynomial that is always 0 or 1 as a sum of products whose factors are each always 0 or 1."""
    side, *others = sides
    if not (others and test.terms):
        return [{side: test}] * bool(test.terms)

    @cache
    def split(rest: Polynomial) -> dict[Polynomial, Polynomial]:
        """Maps each test that can be left for the other sides to the test of this side's row that leaves it."""
        atom = next((x for x in rest.atoms if x.side == side), None)
        if atom is None:
            return {rest: ONE} if rest.terms else {}
        found: dict[Polynomial, Polynomial] = {}
        for choice, cofactor in ((lone(atom), rest.given(atom, 1)), (ONE - lone(atom), rest.given(atom, 0))):
            for left, own in split(cofactor).items():
                found[left] = found.get(left, ZERO) + choice * own
        if len(found) > _MAX_RECTANGLES:
            raise Refusal("a condition mixes the tables in too many ways for its keys to be counted")
        return found

    return [{side: own, **x} for left, own in split(test).items() if own.terms for x in rectangles(left, others)]
