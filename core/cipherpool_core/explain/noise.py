"""The part of `explain` that is about noise."""

from cipherpool_core.plan.decode.estimates import threshold
from cipherpool_core.plan.decode.intervals import deviation, half_width
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.text import counted, figure, listing


def guarantee(noise: Noise) -> str:
    return f"epsilon {float(noise.budget.epsilon):g}" + (f" and delta {noise.delta:.1e}" if noise.delta else "")


def expected_errors(plan: Plan, noise: Noise) -> list[str]:
    """Returns a phrase for each released total, which states its expected error."""
    phrases = []
    for layout, span in zip(plan.layouts, plan.circuit.spans, strict=True):
        sums = isinstance(layout, Sums)
        units = [1, *(x.denominator for x in layout.summands)] if isinstance(layout, Sums) else [1]
        totals = layout.revealed(noisy=True) if isinstance(layout, Sums) else layout.revealed()
        for phrase, at, unit in zip(totals, span, units, strict=False):
            error = (
                f"{'' if sums else 'each '}with noise of standard deviation {figure(deviation(noise, at) / unit)}, "
                f"within {figure(half_width(noise, at) / unit)} either way 95 times in 100"
            )
            if noise.budget.sensitivities[at] is not None:
                phrases.append(f"{phrase}, {error if noise.scales[at] else 'exactly, as no replaced row changes it'}")
    return phrases


def consequences(plan: Plan, noise: Noise) -> list[str]:
    unit, limits = "any one row", "The number of rows is not hidden, someone who has several rows"
    if plan.join:
        key = listing(describe(columns[0]) for columns in plan.join.keys)
        unit = f"all the rows of any one {key}, which make up to {counted(plan.join.rows_per_key, 'row')} of the query"
        limits = "A table without that key is a lookup and is not protected, someone who has several keys"
    lines = [
        f"The release is differentially private, with {guarantee(noise)}, for the replacement of {unit}. That is "
        f"split evenly between {counted(noise.budget.shares, 'total')}. {limits} "
        "is protected that many times less, and the budgets of several studies add up.",
        "The error of a mean is about that of its sum, divided by its number of rows.",
    ]
    if plan.keys:
        lines.append(f"A group is shown if its noisy count is {threshold(noise):,} or more.")
    return lines
