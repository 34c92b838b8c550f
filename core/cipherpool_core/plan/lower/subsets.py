"""The subsets of a group that an answer tells about, directly or once one aggregate is subtracted from another.

An aggregate is taken apart into parts. A part is the count, or the sum of one product of values, over one subset. Two
parts with the same factors can be subtracted, and the difference tells about the rows that are in only one of them.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.aggregates import Aggregated, conjuncts, presence
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Expr, Refusal, walk
from cipherpool_core.plan.model.policy import Subset

MAX_SUBSETS = 500
_MAX_TERMS = 1000
"""A product that would have more terms than this when multiplied out is taken as one factor."""

Conditions = frozenset[Expr]


class Part(NamedTuple):
    factors: tuple[Expr, ...]
    conditions: Conditions


def subset(conditions: Iterable[Expr]) -> Subset:
    return tuple(sorted(set(conditions), key=lambda x: x.identity))


def _all(conditions: Iterable[Expr]) -> Expr:
    first, *others = subset(conditions)
    return ops.logic("and", first, *others) if others else first


def _fails(test: Expr) -> Expr:
    """Returns a condition that holds where the test is false or NULL."""
    return ops.logic("not", ops.coalesce(test, ops.boolean(False)) if test.nullable else test)


def _terms(x: Expr) -> list[Part]:
    if x.constant:
        return [Part((), frozenset())] if evaluate(x, {}) else []
    if x.kind == "boolean":
        return [Part((), frozenset(conjuncts(x)))]
    if x.op in ("cast", "negate") or (x.op == "/" and x.args[1].constant):
        return _terms(x.args[0])
    if x.op in ("+", "-"):
        return list(dict.fromkeys(_terms(x.args[0]) + _terms(x.args[1])))
    if x.op == "*":
        left, right = map(_terms, x.args)
        if len(left) * len(right) <= _MAX_TERMS:
            products = ((a.factors + b.factors, a.conditions | b.conditions) for a in left for b in right)
            return list(dict.fromkeys(Part(tuple(sorted(own, key=lambda x: x.identity)), at) for own, at in products))
    if x.op in ("case", "coalesce"):
        tests = x.args[:-1:2] if x.op == "case" else [ops.null_test(arg, negated=True) for arg in x.args[:-1]]
        return [
            Part(part.factors, part.conditions.union(*map(conjuncts, tests[at : at + 1]), map(_fails, tests[:at])))
            for at, outcome in enumerate(x.outcomes)
            for part in _terms(outcome)
        ]
    return [Part((x,), frozenset())]


@dataclass(frozen=True)
class Dissection:
    """The parts of a query's aggregates, in the order in which the query mentions them."""

    parts: dict[Expr, list[Part]]
    incidental: frozenset[Part]
    """The counts that only stand behind a mean or the like, and that the query does not ask for."""

    @classmethod
    def of(cls, aggregates: Iterable[Aggregated]) -> "Dissection":
        parts, asked = dict[Expr, list[Part]](), set[Part]()
        for formula, rows, is_count in aggregates:
            own, whole = parts.setdefault(formula, []), Part((), frozenset(rows))
            for total in (x for x in walk([formula]) if x.op in ("count", "sum")):
                own += [Part(x.factors, x.conditions | whole.conditions) for x in _terms(total.args[0])]
            asked.update(part for part in own if is_count or part != whole)
        return cls(parts, frozenset(itertools.chain(*parts.values())) - asked)

    def families(self, aggregates: Iterable[Expr]) -> list[list[Part]]:
        """Returns the parts of these aggregates that can be subtracted from each other."""
        found: dict[tuple[Expr, ...], dict[Part, None]] = {}
        for part in (part for formula in aggregates for part in self.parts[formula]):
            found.setdefault(part.factors, {})[part] = None
        return [list(family) for family in found.values() if len(family) > 1]

    def differences(self, family: Sequence[Part]) -> Iterator[tuple[Part, Subset]]:
        """Yields each subset that a subtraction isolates, after the part that is withheld if the subset is small."""
        for a, b in itertools.combinations(family, 2):
            if not (self._only_counts_nulls(a, b) or _disjoint(a, b) or _disjoint(b, a)):
                yield (a if a.conditions > b.conditions else b), _in_one(a.conditions, b.conditions)
        asked = [part for part in family if part not in self.incidental]
        for whole in asked:
            inner = [part for part in asked if part.conditions > whole.conditions]
            if inner[1:]:
                tests = [_all(part.conditions - whole.conditions) for part in inner]
                alone = (_all([test, *(_fails(x) for x in tests if x != test)]) for test in tests)
                yield inner[-1], subset([*whole.conditions, _fails(ops.logic("or", *alone))])

    def cells(self, family: Sequence[Part]) -> Iterator[Subset]:
        """Yields subsets such that any weighted sum of the parts is a sum over some of them."""
        asked = [part.conditions for part in family if part not in self.incidental]
        if len(asked) == 2:
            yield _in_one(*asked)
        elif asked[2:]:
            common = frozenset.intersection(*asked)
            tests = subset(frozenset.union(*asked) - common)
            if 2 ** len(tests) > MAX_SUBSETS:
                raise too_many("Use fewer aggregates of one column over different rows.")
            for met in itertools.product((True, False), repeat=len(tests)):
                if any(own <= common.union(itertools.compress(tests, met)) for own in asked):
                    yield subset([*common, *(x if yes else _fails(x) for x, yes in zip(tests, met, strict=True))])

    def weighted(self) -> Iterator[Subset]:
        """Yields the rows that a factor picks out of a product, as a column of 0 and 1 does in SUM(x * flag)."""
        for part in itertools.chain(*self.parts.values()):
            for x in dict.fromkeys(part.factors) if len(set(part.factors)) > 1 else ():
                for value in sorted({x.low, x.high, *[0] * x.may_be_zero}):
                    literal = Expr("literal", x.kind, (), value, value, value, x.denominator)
                    yield subset([*part.conditions, *presence(x), ops.build("<>", "boolean", (x, literal), high=1)])

    def _only_counts_nulls(self, a: Part, b: Part) -> bool:
        """A mean beside COUNT(*) is not withheld for a missing value. Its count tells only how many are missing."""
        return not self.incidental.isdisjoint((a, b)) and all(
            x.op == "is not null" for x in a.conditions ^ b.conditions
        )


def too_many(hint: str) -> Refusal:
    return Refusal(f"the aggregates tell about more than {MAX_SUBSETS} subsets of a group, each to be counted", hint)


def _in_one(a: Conditions, b: Conditions) -> Subset:
    """Returns the rows that are in exactly one of two subsets."""
    ways = [_all([*(own - other), _fails(_all(other - own))]) for own, other in ((a, b), (b, a)) if other - own]
    return subset([*(a & b), ops.logic("or", *ways) if ways[1:] else ways[0]])


def _disjoint(a: Part, b: Part) -> bool:
    """Returns whether the conditions plainly exclude each other. The difference is then no smaller than either part."""
    pinned = {x.args[0]: x.args[1] for x in a.conditions if x.op == "=" and x.args[1].constant}
    for x in b.conditions:
        if x.op == "=" and x.args[1].constant and x.args[0] in pinned:
            if evaluate(x.args[1], {}) != evaluate(pinned[x.args[0]], {}):
                return True
        elif x.op == "not" and x in map(_fails, a.conditions):
            return True
    return False
