"""A table that is stored encrypted: the vectors that it is kept as, and a question as formulas over them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import PARTY, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import Atom, Monomial, Polynomial
from cipherpool_core.plan.lower.totals import polynomials
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.study import Table

MAX_DEGREE = 6
MAX_TERMS = 600
_CATEGORIES = ("category", "boolean")


class Wire(NamedTuple):
    """A stored vector. By `form`, a row has 1, the column's code or 0, whether it has one, or whether it is `code`."""

    form: Literal["present", "value", "valid", "is"]
    column: str = ""
    code: int | None = None


def wires_of(table: Table) -> list[Wire]:
    """Returns the wires that a table is stored as. Their order is part of the stored format."""
    wires = [Wire("present")]
    for name, column in table.columns.items():
        if column.type in _CATEGORIES:
            wires += [Wire("is", name, code) for code in (*range(column.high + 1), None)]
        else:
            wires += [Wire("value", name), Wire("valid", name)]
    return wires


Factor = tuple[tuple[int, int], ...]
"""Wires by number, each with the sign that it is added with. The first sign is +1."""

Term = tuple[int, tuple[Factor, ...]]
"""A coefficient, times some factors."""

PRESENT: Factor = ((0, 1),)


class Formula(NamedTuple):
    """What a row adds to one of the plan's totals, or shows in one of its cells."""

    terms: tuple[Term, ...]
    bounds: Bounds

    @property
    def constant(self) -> int | None:
        """The formula's value if that is the same in every row, and otherwise None."""
        return sum(weight for weight, _ in self.terms) if all(x == (PRESENT,) for _, x in self.terms) else None


def _refusal(node: Expr) -> Refusal:
    return Refusal(
        f"{describe(node)} cannot be computed on a stored table",
        "Numbers can be added, subtracted and multiplied, and tested for NULL. Filters and groups take category and "
        "boolean columns, so declare a column with few values as a category, or store a column of bands.",
    )


class _Translator:
    """Turns polynomials into terms. A function of one category column is a sum of its wires, and needs no product."""

    def __init__(self, plan: Plan, table: Table) -> None:
        self._table, self._owner = table, plan.parties[0]
        self._numbers = {wire: number for number, wire in enumerate(wires_of(table))}
        self.lowering = Lowering(self._side_of, plan.ranks, _refusal)
        self._outcomes = cache(self._by_category)

    def terms(self, polynomial: Polynomial) -> tuple[Term, ...]:
        gathered: dict[tuple[Factor, ...], int] = {}
        for monomial, weight in polynomial.terms:
            for choice in itertools.product(*self._choices(monomial)):
                factors = tuple(sorted(x for _, own in choice for x in own)) or (PRESENT,)
                gathered[factors] = gathered.get(factors, 0) + weight * math.prod(own for own, _ in choice)
                if len(factors) > MAX_DEGREE or len(gathered) > MAX_TERMS:
                    raise Refusal(
                        "the query multiplies too much for a stored table",
                        f"A total may have {MAX_TERMS} terms of {MAX_DEGREE} factors. Each column in a filter, a group "
                        "or an aggregate is one factor, and a number in a variance is two.",
                    )
        return tuple((weight, factors) for factors, weight in gathered.items() if weight)

    def _is_category(self, name: str) -> bool:
        return name == PARTY or self._table.columns[name].type in _CATEGORIES

    def _side_of(self, node: Expr) -> str | None:
        name, *others = [str(column.value) for column in node.columns] or [""]
        return name if name and not others and (node.op == "column" or self._is_category(name)) else None

    def _choices(self, monomial: Monomial) -> Iterator[list[Term]]:
        """Yields, for each column, terms whose sum is the product of its atoms."""
        for name, atoms in itertools.groupby(monomial, lambda atom: atom.side):
            if not self._is_category(name):
                yield [(1, tuple(map(self._numeric, atoms)))]
                continue
            weights = list(map(math.prod, zip(*map(self._outcomes, atoms), strict=True)))
            if len(set(weights)) == 1:
                yield [(weights[0], ())]
            else:
                yield [(x, (self._among(name, [x == y for y in weights]),)) for x in dict.fromkeys(weights) if x]

    def _numeric(self, atom: Atom) -> Factor:
        assert atom.expression is not None
        if atom.form != "value" and atom.form != "valid":
            raise Refusal(f"a stored table cannot be grouped by {atom.side}", _refusal(atom.expression).hint)
        return ((self._numbers[Wire(atom.form, atom.side)], 1),)

    def _by_category(self, atom: Atom) -> list[int]:
        node = atom.expression
        assert node is not None
        (column,) = node.columns
        values = [self._owner] if atom.side == PARTY else [*(column.labels or (0, 1)), None]
        found = [evaluate(node, {column: value}) for value in values]
        if atom.form == "valid":
            return [int(value is not None) for value in found]
        codes = [self.lowering.code(node, value) for value in found]
        return [code or 0 if atom.form == "value" else int(code == atom.code) for code in codes]

    def _among(self, name: str, chosen: Sequence[bool]) -> Factor:
        numbered = list(enumerate(chosen, self._numbers[Wire("is", name, 0)]))
        if 2 * sum(chosen) <= len(chosen) + 1:
            return tuple((number, 1) for number, taken in numbered if taken)
        return (*PRESENT, *((number, -1) for number, taken in numbered if not taken))


def formulas(plan: Plan, table: Table) -> list[Formula]:
    """Returns a formula for each of the plan's totals, or for each slot of a listed row."""
    translator = _Translator(plan, table)
    blocks = plan.circuit.blocks
    bounds = plan.listing.bounds if plan.listing else [slot.bounds for block in blocks for slot in block.slots(1)]
    groups = polynomials(plan, translator.lowering)
    return [Formula(translator.terms(x), own) for group in groups for x, own in zip(group, bounds, strict=True)]


def narrowed(plan: Plan, table: Table, most_bits: int) -> Plan:
    """Makes the plan list each cell's largest parts that can be computed encrypted. The owner finishes the rest."""

    def parts(nodes: Iterable[Expr]) -> Iterator[Expr]:
        for node in (node for node in nodes if not node.constant):
            try:
                fits = node.op == "column" or bits_of(formulas(replace(plan, listed=(node,)), table)) <= most_bits
            except Refusal:
                fits = False
            yield from [node] if fits else parts(node.args)

    return plan if plan.listed is None else replace(plan, listed=tuple(dict.fromkeys(parts(plan.listed))))


def bits_of(found: Iterable[Formula]) -> int:
    return max((x.bounds.high - x.bounds.low).bit_length() for x in found)
