"""Turns the polynomials of a join into nodes. Each term is a product of one input for each table.

A table that an outer join may leave out has one more row for each key that it lacks, which is all NULL. A table that is
only tested has no rows of its own in the join: it gives each key a flag for each test.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import TESTS, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower import comparison
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import ONE, ZERO, Atom, Monomial, Polynomial, factorise, rectangles
from cipherpool_core.plan.lower.wires import KeyFlag, KeyMax, TableFlag, Wire
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import Builder, Node, Overlap

_MOST_OF_WHOLE_TABLES = 6
"""Each test of a whole table doubles the products."""

Factor = tuple[str, Polynomial]


def _refusal(node: Expr) -> Refusal:
    return Refusal(
        f"{describe(node)} cannot be computed between parties",
        "Across tables, values can be added, subtracted, multiplied and chosen between. Sums of each table's own "
        "values can be compared, but not products or choices that span tables. Anything goes within one table.",
    )


def lowering_of(plan: Plan, join: Join) -> Lowering:
    @cache
    def side_of(node: Expr) -> str | None:
        source = join.holding(node)
        is_test = source and source.role == "tested" and any(part.op in TESTS for part in walk([node]))
        return source.name if source and not is_test else None

    return Lowering(side_of, plan.ranks, _refusal)


class Terms:
    def __init__(
        self, join: Join, lowering: Lowering, by_row: bool, per_slot: bool, checks_flags: bool = False
    ) -> None:
        """With `checks_flags`, the outputs are noise unless every party's flags are 0 or 1."""
        if by_row and (optional := [source.name for source in join.sources if source.role == "optional"]):
            raise Refusal(
                f"a comparison between tables, a list of rows or a quantile of a wide column needs a row of "
                f"{optional[0]}, which this outer join may leave out",
                "Write an inner JOIN.",
            )
        self.build = Builder()
        self._sources, self._lowering = {source.name: source for source in join.sources}, lowering
        self._by_row, self._per_slot, self._checks_flags = by_row, per_slot, checks_flags
        # The check doubles the cost, and a table of many rows can be crafted to the same effect with sound bits.
        self._checks_bits = not per_slot or any(source.max_rows == 1 for source in join.sources)
        self._repeats = any(join.multiplicity(source, by_row) > 1 for source in join.sources)
        self.pairings = math.prod(join.pairings) if by_row else 1
        self.slots = 1 if per_slot else join.slots * self.pairings
        # Without this, a party that wrote in slots that it was not assigned would match every row of the others.
        overlap = Overlap(tuple(source.owners for source in join.sources), self.pairings)
        assigned = join.quotas and join.is_inner and not per_slot
        self._overlap = [self.build.input("", overlap, self.slots)] if assigned else []

    def total(self, polynomial: Polynomial, by_slot: Callable[[Polynomial], Node]) -> Node:
        """Returns the total of `by_slot(polynomial)`. For a test of a whole table, it chooses between two totals."""
        build, tests = self.build, _of_whole_tables(polynomial)
        if not tests:
            return (build.total_by_terms if self._per_slot else build.total)(by_slot(polynomial))
        if len(tests) > _MOST_OF_WHOLE_TABLES:
            raise Refusal("the query has too many subqueries of NOT IN", "Write NOT EXISTS.")
        yes, no = (self.total(polynomial.given(tests[0], value), by_slot) for value in (1, 0))
        wire, owners = TableFlag(self._condition(tests[0])), self._sources[tests[0].side].owners
        holds = build.either([build.total(build.input(party, wire, self.slots)) for party in owners])
        return build.sum([no, build.product([holds, build.sum([yes, no], [1, -1])])])

    def node(self, polynomial: Polynomial) -> Node:
        """Returns, in each slot, the sum of the polynomial over the joined rows."""
        by_tests: dict[Monomial, list[tuple[Monomial, int]]] = {}
        for monomial, weight in polynomial.terms:
            tests = tuple(atom for atom in monomial if atom.addends)
            by_tests.setdefault(tests, []).append((monomial[len(tests) :], weight))
        parts = []
        for tests, terms in by_tests.items():
            products = factorise(Polynomial.of(terms), self._sources)
            local = self.build.sum([self._product(self._input, *x.items()) for x in products])
            local = self.build.product([local, *self._overlap])
            parts.append(
                self.build.product([self.build.product(list(map(self._test, tests))), local]) if tests else local
            )
        found = self.build.sum(parts) if parts else self._input((next(iter(self._sources)), ZERO))
        return self._of_real_keys(found)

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
        ways = [self._product(self._flag, *x.items()) for x in rectangles(test, list(self._sources))]
        return self._of_real_keys(build.product([build.either(ways), *self._overlap])) if ways else self.node(ZERO)

    def bests(self, test: Polynomial, score: Polynomial) -> Iterator[Node]:
        """Yields nodes whose largest entry is the largest score of a joined row that passes the test, or else zero."""
        if self._by_row:
            yield self.node(test * score)
            return
        side = next((atom.side for atom in score.atoms), next(iter(self._sources)))
        for way in rectangles(test, list(self._sources)):
            own = way[side] * score
            bests = [self.build.input(party, KeyMax(own), self.slots) for party in self._sources[side].owners]
            for best in (self._with_null_row(bests[0], (side, own)), *bests[1:]):
                flags = self._factors(self._flag, *(factor for factor in way.items() if factor[0] != side))
                yield self._of_real_keys(self.build.product([best, *flags, *self._overlap]))

    def _factors(self, make: Callable[[Factor], Node], *factors: Factor) -> list[Node]:
        return [make(x) for x in factors if x[1] != ONE or self._sources[x[0]].role != "tested"]

    def _product(self, make: Callable[[Factor], Node], *factors: Factor) -> Node:
        return self.build.product(self._factors(make, *factors) or [self.build.constant(1, self.slots)])

    def _flag(self, factor: Factor) -> Node:
        side, test = factor
        if self._sources[side].role == "tested":
            return self._input(factor)
        return self._with_null_row(self._has_row(side, test), factor)

    def _has_row(self, side: str, test: Polynomial = ONE) -> Node:
        flags = [self.build.input(party, KeyFlag(test), self.slots) for party in self._sources[side].owners]
        return self.build.either(list(map(self.build.bits, flags)) if self._checks_flags else flags)

    def _input(self, factor: Factor, bits: int = 0) -> Node:
        (side, polynomial), build = factor, self.build
        if self._sources[side].role != "tested":
            wire, size = Wire(polynomial, bits, self._by_row), self.slots * max(bits, 1)
            own = build.sum([build.input(party, wire, size) for party in self._sources[side].owners])
            return self._with_null_row(own, factor)
        _check_by_key(polynomial)
        terms = [term for term in polynomial.terms if term[0]]
        constant = sum(weight for monomial, weight in polynomial.terms if not monomial)
        flags = [build.product([self._has_row(side, self._condition(x)) for x in monomial]) for monomial, _ in terms]
        return (
            build.sum(flags, [weight for _, weight in terms], constant)
            if flags
            else build.constant(constant, self.slots)
        )

    def _condition(self, test: Atom) -> Polynomial:
        assert test.expression is not None
        return self._lowering.holds(test.expression.args[:1])

    def _with_null_row(self, node: Node, factor: Factor) -> Node:
        side, polynomial = factor
        if self._sources[side].role != "optional" or not (value := self._at_null(polynomial)):
            return node
        return self.build.sum([node, self._has_row(side)], [1, -value], value)

    def _of_real_keys(self, node: Node) -> Node:
        """In a full join, a slot that neither table has would otherwise pair their two rows of NULLs."""
        outer = [source.name for source in self._sources.values() if source.role == "optional"]
        if not outer or any(source.role == "kept" for source in self._sources.values()):
            return node
        return self.build.product([node, self.build.either(list(map(self._has_row, outer)))])

    def _at_null(self, polynomial: Polynomial) -> int:
        def value(atom: Atom) -> int:
            node = atom.expression
            assert node is not None
            found = 0 if node.op == "label" else evaluate(node, dict.fromkeys(node.columns))
            if atom.form == "valid" or found is None:
                return found is not None
            code = self._lowering.code(node, found) or 0
            return code if atom.form == "value" else code == atom.code

        return sum(weight * math.prod(map(value, monomial)) for monomial, weight in polynomial.terms)

    def _test(self, atom: Atom) -> Node:
        circuit = comparison.is_negative if atom.form == "negative" else comparison.is_minus_one
        addends = (self._input(x, atom.code) for x in atom.addends)
        return circuit(self.build, list(map(self.build.bits, addends) if self._checks_bits else addends), self.slots)


def _of_whole_tables(polynomial: Polynomial) -> list[Atom]:
    return [atom for atom in polynomial.atoms if atom.expression and atom.expression.op == "some"]


def _check_by_key(polynomial: Polynomial) -> None:
    if _of_whole_tables(polynomial):
        hint = "Write NOT EXISTS, which differs only where a key is NULL."
        raise Refusal("NOT IN does not go with a list of rows, or with an extreme or a quantile of a wide column", hint)
