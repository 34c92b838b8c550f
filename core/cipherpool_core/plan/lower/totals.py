"""What each row adds to each of a plan's totals, as polynomials."""

import itertools
from collections.abc import Sequence

from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.lower.lowering import Lowering
from cipherpool_core.plan.lower.polynomial import Polynomial, product_of
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import too_large

MAX_TOTALS = 10_000
_MAX_TERMS = 50_000


def polynomials(plan: Plan, lowering: Lowering, listed: Sequence[Expr] = ()) -> list[list[Polynomial]]:
    """Returns a polynomial for each slot of each group. A listing has one group, with the slots of a row."""
    kept = lowering.holds(filter(None, [plan.filter]))
    if plan.listing:
        cells = [kept]
        for x in listed or plan.listing.columns:
            valid = kept * lowering.valid(x)
            cells += [valid] * x.nullable + [valid * lowering.value(x)]
        return [cells]
    if len(plan.circuit) > MAX_TOTALS:
        raise Refusal(f"the query has more than the limit of {MAX_TOTALS:,} totals", "Use fewer groups or aggregates.")
    slots = []
    for layout in plan.layouts:
        assert isinstance(layout, Sums)
        rows = kept * lowering.holds(layout.conditions)
        slots += [rows, *(rows * lowering.value(x) for x in layout.summands)]
    groups, terms = [], 0
    for members in itertools.product(*([lowering.has_code(k.expression, code) for code in k.codes] for k in plan.keys)):
        member = product_of(members)
        groups.append([member * slot for slot in slots])
        if (terms := terms + sum(len(x.terms) for x in groups[-1])) > _MAX_TERMS:
            raise too_large()
    return groups
