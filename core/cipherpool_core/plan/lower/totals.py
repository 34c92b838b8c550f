"""What each row adds to each of a plan's totals, as polynomials."""

from collections.abc import Iterable, Sequence

from cipherpool_core.plan.expr.expression import ONE_PER_KEY, Expr, Refusal
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import ONE, Polynomial, product_of
from cipherpool_core.plan.model.layout import Layout, Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import too_large
from cipherpool_core.plan.model.tally import Tally

MAX_TOTALS = 10_000
_MAX_TERMS = 50_000


class Members:
    """The tests of whether a row belongs to each group of a plan."""

    def __init__(self, plan: Plan, lowering: Lowering) -> None:
        if len(plan.circuit) > MAX_TOTALS:
            hint = "Use fewer groups or aggregates."
            raise Refusal(f"the query has more than the limit of {MAX_TOTALS:,} totals", hint)
        self._lowering, self._terms = lowering, 0
        self._kept = lowering.holds(filter(None, [plan.filter]))
        codes = [[lowering.has_code(key.expression, code) for code in key.codes] for key in plan.keys]
        if plan.labels and not plan.labels.holder:  # A slot has the rows of one label.
            codes[0] = [ONE]
        self._groups = [
            product_of(own[at] for own, at in zip(codes, place, strict=True) if at is not None) for place in plan.places
        ]

    def meeting(self, conditions: Iterable[Expr], value: Polynomial = ONE) -> list[Polynomial]:
        """Returns, for each group, the value in those of its rows that meet the conditions."""
        rows = self._kept * self._lowering.holds(x for x in conditions if x.op != ONE_PER_KEY) * value
        found = [member * rows for member in self._groups]
        self._terms += sum(len(x.terms) for x in found)
        if self._terms > _MAX_TERMS:
            raise too_large()
        return found

    def slots(self, layout: Layout) -> list[list[Polynomial]]:
        """Returns what a row adds to each slot of a block, in each group."""
        if isinstance(layout, Sums):
            values = [ONE, *map(self._lowering.value, layout.summands)]
        elif isinstance(layout, Tally):
            values = [self._lowering.has_code(layout.key.expression, code) for code in layout.key.codes]
        else:
            values = []
        return [self.meeting(layout.conditions, value) for value in values]


def cells(plan: Plan, lowering: Lowering, listed: Sequence[Expr]) -> list[Polynomial]:
    """Returns a polynomial for each slot of a listed row."""
    found = [kept := lowering.holds(filter(None, [plan.filter]))]
    for x in listed:
        valid = kept * lowering.valid(x)
        found += [valid] * x.nullable + [valid * lowering.value(x)]
    return found


def polynomials(plan: Plan, lowering: Lowering) -> list[list[Polynomial]]:
    """Returns a polynomial for each slot of each group. A listing has one group, with the slots of a row."""
    if plan.listing:
        return [cells(plan, lowering, plan.listing.columns)]
    members = Members(plan, lowering)
    return list(map(list, zip(*(slot for layout in plan.layouts for slot in members.slots(layout)), strict=True)))
