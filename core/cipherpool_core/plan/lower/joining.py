"""The program of a join. Rows with the same key share a slot, and each term is a product of one input per table.

Sums need no more than that, however often keys repeat: each party first adds up its own rows of a key. A
comparison or a listing looks at single rows, so there each pairing of a key's rows takes a slot of its own.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower import comparison
from cipherpool_core.plan.lower.gate import gated, thresholds
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import ZERO, Atom, Monomial, Polynomial, factorise, rectangles
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.lower.totals import polynomials
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.listing import PIECES
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import Builder, Node, Output, Overlap, Program


class Wire(NamedTuple):
    """An input of a join: in each slot, the sum of a polynomial over a party's rows."""

    polynomial: Polynomial
    bits: int = 0
    """If not zero, the wire holds this many bits of that sum, with a row of slots for each bit."""

    by_row: bool = False

    def largest(self, plan: Plan, rows: int) -> int:
        """Returns a bound on the magnitude of the wire's sum over this many rows."""

        def of(atom: Atom) -> int:
            if atom.form != "value" or atom.expression is None:
                return 1
            return max(-atom.expression.bounds.low, atom.expression.bounds.high, len(plan.ranks), 1)

        return rows * sum(abs(weight) * math.prod(map(of, monomial)) for monomial, weight in self.polynomial.terms)


class KeyFlag(NamedTuple):
    """An input of a join: in each slot, whether any of a party's rows passes a test."""

    polynomial: Polynomial

    @property
    def bits(self) -> int:
        return 0

    @property
    def by_row(self) -> bool:
        return False

    def largest(self, plan: Plan, rows: int) -> int:
        return Wire(self.polynomial).largest(plan, rows)


def in_pairings(own: Integers, join: Join, party: str) -> Integers:
    """Spreads a party's rows of each key over that key's slots, where each pairing of the tables' rows has a slot.

    Each table has an axis for its rows of a key, and is repeated along the axes of the others.
    """
    source, (bits, keys, depth) = join.source_of(party), own.shape
    table = np.zeros((bits, keys, len(source.owners), depth), own.dtype)
    table[:, :, source.owners.index(party)] = own
    axes = [length if other is source else 1 for other, length in zip(join.sources, join.pairings, strict=True)]
    return np.broadcast_to(table.reshape(bits, keys, *axes), (bits, keys, *join.pairings)).reshape(bits, -1)


def _side_of(node: Expr) -> str | None:
    tables = {column.table for column in node.columns}
    return tables.pop() if len(tables) == 1 else None


def _refusal(node: Expr) -> Refusal:
    return Refusal(
        f"{describe(node)} cannot be computed between parties",
        "Across tables, values can be added, subtracted, multiplied and chosen between. Sums of each table's own "
        "values can be compared, but not products or choices that span tables. Anything goes within one table.",
    )


class _Terms:
    """Turns polynomials into nodes."""

    def __init__(self, join: Join, by_row: bool, per_slot: bool) -> None:
        self.build = Builder()
        self._owners = {source.name: source.owners for source in join.sources}
        self._by_row = by_row
        self._repeats = any(join.repeats(source, by_row) * len(source.owners) > 1 for source in join.sources)
        self.pairings = math.prod(join.pairings) if by_row else 1
        self.slots = 1 if per_slot else join.slots * self.pairings
        # Without this, a party that wrote in slots that it was not assigned would match every row of the others.
        overlap = Overlap(tuple(self._owners.values()), self.pairings)
        self._overlap = [self.build.input("", overlap, self.slots)] if join.quotas and not per_slot else []

    def node(self, polynomial: Polynomial) -> Node:
        by_tests: dict[Monomial, list[tuple[Monomial, int]]] = {}
        for monomial, weight in polynomial.terms:
            tests = tuple(atom for atom in monomial if atom.addends)
            by_tests.setdefault(tests, []).append((monomial[len(tests) :], weight))
        parts = []
        for tests, terms in by_tests.items():
            products = factorise(Polynomial.of(terms), self._owners)
            local = self.build.sum([self.build.product(list(map(self._input, x.items()))) for x in products])
            local = self.build.product([local, *self._overlap])
            parts.append(
                self.build.product([self.build.product(list(map(self._test, tests))), local]) if tests else local
            )
        return self.build.sum(parts) if parts else self._input((next(iter(self._owners)), ZERO))

    def keys(self, test: Polynomial) -> Node:
        """Returns a node whose total is the number of distinct keys among the joined rows that pass the test."""
        build = self.build
        if not self._repeats:
            return self.node(test)
        if self._by_row:
            found = self.node(test)
            for step in range((self.pairings - 1).bit_length()):
                found = build.either([found, build.shift(found, self.pairings, 2**step)])
            return build.shift(found, self.pairings, 1 - self.pairings)
        ways = [build.product(list(map(self._flag, x.items()))) for x in rectangles(test, list(self._owners))]
        return build.product([build.either(ways), *self._overlap]) if ways else self.node(ZERO)

    def _flag(self, factor: tuple[str, Polynomial]) -> Node:
        side, test = factor
        return self.build.either([self.build.input(party, KeyFlag(test), self.slots) for party in self._owners[side]])

    def _input(self, factor: tuple[str, Polynomial], bits: int = 0) -> Node:
        side, polynomial = factor
        wire, size = Wire(polynomial, bits, self._by_row), self.slots * max(bits, 1)
        return self.build.sum([self.build.input(party, wire, size) for party in self._owners[side]])

    def _test(self, atom: Atom) -> Node:
        circuit = comparison.is_negative if atom.form == "negative" else comparison.is_minus_one
        return circuit(self.build, [self.build.bits(self._input(x, atom.code)) for x in atom.addends], self.slots)


def piece(key: Expr, number: int) -> Expr:
    """Returns an expression that reads a few bytes of a text key as a number."""
    return Expr("piece", "integer", (key,), number, high=2**24)


def join_program(plan: Plan, per_slot: bool) -> Program:
    assert plan.join is not None
    join, lowering = plan.join, Lowering(_side_of, plan.ranks, _refusal)
    if plan.listing:
        columns = [x for c in plan.listing.columns for x in ([piece(c, n) for n in range(PIECES)] if c.opaque else [c])]
        return _listing(plan, join, polynomials(plan, lowering, columns)[0], per_slot)
    groups = polynomials(plan.counting, lowering)
    by_row = any(atom.addends for x in itertools.chain(*groups) for atom in x.atoms)
    terms, rows = _Terms(join, by_row, per_slot), join.most_rows(by_row)
    build, outputs, by_slot = terms.build, [], list(zip(*groups, strict=True))
    total = build.total_by_terms if per_slot else build.total
    keys = {
        plan.count_slots[subset]: build.stack([total(terms.keys(x)) for x in by_slot[plan.count_slots[subset]]])
        for subset in (plan.policy.subsets if plan.policy else ())
    }
    any_keys, tested = Bounds(0, min(rows, join.slots)), _only_tested(plan) if plan.garbled else ()
    for at, slot in enumerate(slot for block in plan.circuit.blocks for slot in block.slots(rows)):
        if at in tested and at in keys:
            outputs.append(Output(keys[at], any_keys))
            continue
        totals = [total(terms.node(polynomial)) for polynomial in by_slot[at]]
        if at in tested:
            outputs.append(Output(build.stack(totals), Bounds(0, rows)))
        elif slot.zero_test:
            outputs.append(Output(build.stack(list(map(build.blind, totals))), slot.bounds.times(rows), True))
        else:
            outputs.append(Output(build.stack(totals), slot.bounds))
    outputs += [Output(count, any_keys) for count in keys.values() if plan.garbled]
    program = Program(comparison.guarded(build, outputs), len(groups), quotas=join.quotas, per_slot=per_slot)
    if plan.garbled or not plan.minimum:
        return program
    counts = keys or {at: outputs[at].node for at in plan.count_slots.values()}
    return gated(build, plan, program, [(counts[plan.count_slots[x.subset]], x.failing) for x in thresholds(plan)])


def _only_tested(plan: Plan) -> set[int]:
    """Returns the slots of which the answer needs only whether they are zero. The release step takes any count."""
    return {plan.count_slots[x.conditions] for x in plan.layouts if isinstance(x, Sums) and not x.counted}


def _listing(plan: Plan, join: Join, cells: Sequence[Polynomial], per_slot: bool) -> Program:
    """Returns a listing's program. A slot's position reveals its key, so rows are shuffled unless they show it."""
    assert plan.listing is not None
    terms = _Terms(join, True, per_slot)
    nodes = list(map(terms.node, cells))
    # Where only matches have slots, the gaps between the rows that are shown would count the matches that are not.
    only_matches = per_slot and bool(join.quotas)
    if terms.pairings > 1 or only_matches or not (join.shown_by(plan.listing.columns) or join.slots == 1):
        nodes = list(map(terms.build.shuffle, nodes))
    outputs = comparison.guarded(terms.build, list(map(Output, nodes, plan.listing.bounds)))
    return Program(outputs, terms.slots, quotas=join.quotas, per_slot=per_slot)
