"""Which totals a query needs, and where each lies in the vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cipherpool_core.plan.aggregates import presence
from cipherpool_core.plan.circuit import Moments
from cipherpool_core.plan.expression import TOTALS, Datum, Expr, walk
from cipherpool_core.plan.wording import describe
from cipherpool_core.text import listing


@dataclass(frozen=True)
class Sums:
    """What one `Moments` block means."""

    conditions: tuple[Expr, ...]
    """The block sees the rows where all these hold. In any other row, each of its terms is NULL."""

    totals: tuple[Expr, ...]
    """The leaves of the query's formulas that the block supplies."""

    @cached_property
    def summands(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(total.args[0] for total in self.totals if total.op == "sum"))

    @cached_property
    def terms(self) -> tuple[tuple[Expr, ...], ...]:
        """The factors of each summand. A product stays whole only if it is itself a factor, as when
        its variance is asked for, so that a sum and its sum of squares speak of the same number.
        """
        products = {x for x in self.summands if x.op == "*" and not any(arg.constant for arg in x.args)}
        factors = {arg for product in products for arg in product.args}
        return tuple(x.args if x in products and x not in factors else (x,) for x in self.summands)

    @cached_property
    def factors(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """All that the block computes from a row."""
        return self.conditions + self.factors

    @cached_property
    def block(self) -> Moments:
        index = {factor: at for at, factor in enumerate(self.factors)}
        return Moments(
            factors=tuple(factor.bounds for factor in self.factors),
            terms=tuple(tuple(index[factor] for factor in term) for term in self.terms),
            counted=any(total.op == "count" for total in self.totals),
        )

    def description(self) -> list[object]:
        """The block's part of the plan's digest."""
        conditions = [condition.identity for condition in self.conditions]
        factors = [[x.identity, x.bounds.low, x.bounds.high] for x in self.factors]
        return ["moments", conditions, self.block.counted, factors, self.block.terms]

    def revealed(self) -> list[str]:
        """A phrase for each slot."""
        valued = sorted(describe(test.args[0]) for test in self.conditions if test.op == "is not null")
        others = sorted(describe(test) for test in self.conditions if test.op != "is not null")
        have, meet = ("have", "meet") if self.block.counted else ("has", "meets")
        clauses = [f"{have} a value of {listing(valued)}"] if valued else []
        rows = " and ".join(clauses + [f"{meet} the condition ({other})" for other in others])
        if self.block.counted:
            first = f"the number of rows that {rows}" if rows else "the number of rows"
        else:
            first = f"whether any row {rows}" if rows else "whether there is any row"
        return [first, *map(_sum_phrase, self.summands)]

    def read(self, slots: Sequence[int]) -> dict[Expr, Datum]:
        """The value of each total, from the block's slots in one group."""
        sums = {x: x.over(slot) for x, slot in zip(self.summands, slots[1:], strict=True)}
        firsts = {"count": slots[0], "any": slots[0] > 0}
        return {total: firsts[total.op] if total.op in firsts else sums[total.args[0]] for total in self.totals}


Layout = Sums


def _sum_phrase(x: Expr) -> str:
    if x.op == "*" and x.args[0] == x.args[1]:
        return f"the sum of the squares of {describe(x.args[0])}"
    return f"the sum of {describe(x)}"


def lay_out(formulas: Iterable[Expr]) -> tuple[Layout, ...]:
    """One block for each set of rows. The first sees every row, and tells whether a group exists."""
    blocks: dict[frozenset[Expr], list[Expr]] = {frozenset(): []}
    for node in walk(formulas):
        if node.op in TOTALS:
            blocks.setdefault(presence(node.args[0]), []).append(node)
    return tuple(
        Sums(tuple(sorted(conditions, key=lambda condition: condition.identity)), tuple(totals))
        for conditions, totals in blocks.items()
    )
