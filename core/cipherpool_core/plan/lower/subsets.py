"""The subsets of a group that an answer tells about, directly or once one aggregate is subtracted from another.

An aggregate is taken apart into parts. A part is the count, or the sum of one product of values, over one subset. Two
parts with the same factors can be subtracted, and the difference tells about the rows that are in only one of them.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.aggregates import Aggregated, conjuncts
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Expr, Number, Refusal, walk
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


def fails(test: Expr) -> Expr:
    """Returns a condition that holds where the test is false or NULL."""
    return ops.logic("not", ops.coalesce(test, ops.boolean(False)) if test.nullable else test)


def terms_of(x: Expr) -> list[Part]:
    if x.constant:
        return [Part((), frozenset())] if evaluate(x, {}) else []
    if x.kind == "boolean":
        return [Part((), frozenset(conjuncts(x)))]
    if x.op in ("cast", "negate") or (x.op == "/" and x.args[1].constant):
        return terms_of(x.args[0])
    if x.op in ("+", "-"):
        return list(dict.fromkeys(terms_of(x.args[0]) + terms_of(x.args[1])))
    if x.op == "*":
        left, right = map(terms_of, x.args)
        if len(left) * len(right) <= _MAX_TERMS:
            products = ((a.factors + b.factors, a.conditions | b.conditions) for a in left for b in right)
            return list(dict.fromkeys(Part(tuple(sorted(own, key=lambda x: x.identity)), at) for own, at in products))
    if x.op in ("case", "coalesce"):
        tests = x.args[:-1:2] if x.op == "case" else [ops.null_test(arg, negated=True) for arg in x.args[:-1]]
        return [
            Part(part.factors, part.conditions.union(*map(conjuncts, tests[at : at + 1]), map(fails, tests[:at])))
            for at, outcome in enumerate(x.outcomes)
            for part in terms_of(outcome)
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
        for formula, rows, is_count, _ in aggregates:
            own, whole = parts.setdefault(formula, []), Part((), frozenset(rows))
            for total in (x for x in walk([formula]) if x.op in ("count", "sum")):
                terms = [Part(x.factors, x.conditions | whole.conditions) for x in terms_of(total.args[0])]
                only_counts = is_count or (total.op == "sum" and not any(part.factors for part in terms))
                asked.update(part for part in terms if only_counts or part != whole)
                own += terms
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
            if not (self._only_counts_nulls(a, b) or disjoint(a, b)):
                yield (a if a.conditions > b.conditions else b), _in_one(a.conditions, b.conditions)
        sums = list(sums_among([part for part in family if part not in self.incidental]))
        for whole, pieces in sums:
            yield pieces[-1], left_over(whole, pieces)
            for others in all_but_one(pieces):  # A piece that is withheld is the whole less the others.
                if (whole, others) not in sums:
                    yield whole, left_over(whole, others)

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
                    yield subset([*common, *(x if yes else fails(x) for x, yes in zip(tests, met, strict=True))])

    def weighted(self) -> Iterator[Subset]:
        """Yields the rows that factors pick out of a product, as a column of 0 and 1 does in SUM(x * flag)."""
        parts = [part for part in dict.fromkeys(itertools.chain(*self.parts.values())) if part.factors[1:]]
        if any(x.op == "*" for part in itertools.chain(*self.parts.values()) for x in part.factors):
            raise Refusal(f"under min_group a sum may have at most {_MAX_TERMS:,} terms when multiplied out")
        for part in (part for part in parts if len(set(part.factors)) > 1):
            yield subset([*part.conditions, *(differs(x, 0) for x in part.factors)])
            for x in dict.fromkeys(part.factors):
                yield from (subset([*part.conditions, differs(x, end)]) for end in (x.low, x.high))
        for a, b in itertools.combinations(parts, 2):
            apart = [list((Counter(x.factors) - Counter(y.factors)).elements()) for x, y in ((a, b), (b, a))]
            if list(map(len, apart)) == [1, 1]:
                first, second = subset(apart[0] + apart[1])
                if first.table == second.table:
                    yield subset([*(a.conditions & b.conditions), differs(first, second)])
        for total in (x for x in walk(self.parts) if x.op == "sum"):
            terms, tables = terms_of(total.args[0]), {column.table for column in total.args[0].columns}
            if len(tables) == 1 and terms[1:] and any(len(set(part.factors)) > 1 for part in terms):
                yield subset([*total.args[1:], differs(total.args[0], 0)])

    def _only_counts_nulls(self, a: Part, b: Part) -> bool:
        """A mean beside COUNT(*) is not withheld for a missing value. Its count tells only how many are missing."""
        return not self.incidental.isdisjoint((a, b)) and all(
            x.op == "is not null" for x in a.conditions ^ b.conditions
        )


def too_many(hint: str) -> Refusal:
    return Refusal(f"the aggregates tell about more than {MAX_SUBSETS} subsets of a group, each to be counted", hint)


def _in_one(a: Conditions, b: Conditions) -> Subset:
    """Returns the rows that are in exactly one of two subsets."""
    ways = [_all([*(own - other), fails(_all(other - own))]) for own, other in ((a, b), (b, a)) if other - own]
    return subset([*(a & b), ops.logic("or", *ways) if ways[1:] else ways[0]])


def differs(x: Expr, other: Expr | Number) -> Expr:
    value = other if isinstance(other, Expr) else Expr("literal", x.kind, (), other, other, other, x.denominator)
    return ops.build("<>", "boolean", (x, value), high=1)


def _breakdowns(parts: Sequence[Part]) -> list[tuple[Part, ...]]:
    """Returns the sets of parts that may add up to another: all that are narrower than the widest, those that test the
    same columns, and those that plainly exclude each other.
    """
    common = frozenset.intersection(*(part.conditions for part in parts)) if parts else frozenset()
    narrower = [part for part in parts if part.conditions != common]
    by_columns: dict[frozenset[Expr], list[Part]] = {}
    exclusive: list[list[Part]] = []
    for part in narrower:
        by_columns.setdefault(frozenset().union(*(x.columns for x in part.conditions - common)), []).append(part)
        if (own := next((x for x in exclusive if all(disjoint(part, other) for other in x)), None)) is None:
            exclusive.append(own := [])
        own.append(part)
    return list(dict.fromkeys(map(tuple, [narrower, *by_columns.values(), *exclusive])))


def sums_among(parts: Sequence[Part]) -> Iterator[tuple[Part, list[Part]]]:
    """Yields each part with each set of two or more others that may add up to it."""
    for pieces in _breakdowns(parts):
        for whole in parts:
            inner = [part for part in pieces if part != whole]
            inside = (not (part.conditions < whole.conditions or disjoint(part, whole)) for part in inner)
            if inner[1:] and all(inside):
                yield whole, inner


def all_but_one(pieces: Sequence[Part]) -> list[list[Part]]:
    """Returns three or more pieces without each in turn. Pieces that lie within each other are no breakdown."""
    if not pieces[2:] or any(itertools.starmap(_nested, itertools.combinations(pieces, 2))):
        return []
    return [[part for part in pieces if part != hidden] for hidden in pieces]


def _nested(a: Part, b: Part) -> bool:
    """Returns whether two parts differ only in how far they bound one value from one side."""
    apart = a.conditions ^ b.conditions
    if len(apart) != 2 or len(a.conditions) != len(b.conditions):
        return False
    x, y = apart
    return (
        x.op == y.op in ("<", "<=", ">", ">=") and x.args[0] == y.args[0] and x.args[1].constant and y.args[1].constant
    )


def left_over(total: Part, parts: Sequence[Part]) -> Subset:
    """Returns the rows that do not cancel when the parts are subtracted from the total."""
    whole, pieces = total.conditions, [part.conditions for part in parts]
    common = whole.intersection(*pieces)

    def count(own: Sequence[Conditions]) -> tuple[Expr, Expr]:
        """Returns the conditions that a row is in any of the pieces, and that it is in exactly one."""
        if len(own) == 1:
            return (_all(own[0] - common),) * 2
        (left, one_left), (right, one_right) = count(own[: len(own) // 2]), count(own[len(own) // 2 :])
        one = ops.logic("or", _all([one_left, fails(right)]), _all([one_right, fails(left)]))
        return ops.logic("or", left, right), one

    some, one = count(pieces)
    if whole == common:
        return subset([*common, fails(one)])
    inside = _all(whole - common)
    return subset([*common, ops.logic("or", _all([inside, fails(one)]), _all([fails(inside), some]))])


def disjoint(a: Part, b: Part) -> bool:
    """Returns whether the conditions plainly exclude each other. The difference is then no smaller than either part."""
    return any(_excludes(x, y) or _excludes(y, x) for x in a.conditions for y in b.conditions)


def _excludes(x: Expr, y: Expr) -> bool:
    """Returns whether y is the opposite of x, or x keeps a value below where y keeps it."""
    if y.op == "not":
        return y == fails(x)
    if not (x.op in ("<", "<=", "=") and y.op in (">", ">=", "=") and x.args[0] == y.args[0]):
        return False
    most, least = (test.args[1].value if test.args[1].op == "literal" else None for test in (x, y))
    if most is None or least is None:
        return False
    return bool(most < least or (most == least and (x.op == "<" or y.op == ">")))  # type: ignore[operator]
