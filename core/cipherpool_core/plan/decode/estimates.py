"""Turns noisy totals into an answer, with a confidence interval for each number in it."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.intervals import RISK, WHOLE_LINE, Interval, half_width, propagate, running_error
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.expr.expression import NUMBERS, Datum, Expr, walk
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.tally import Tally

_QUANTILES = ("interpolated", "from the bottom", "from the top")


def threshold(noise: Noise) -> int:
    """Returns the noisy count at which a group is shown. The chance that any empty group reaches it is at most RISK."""
    return half_width(noise, 0, 2 * RISK / noise.budget.groups) + 1


def _sums(layout: Sums, slots: Sequence[int]) -> dict[Expr, Datum]:
    """Reads noisy sums so that no count is negative, no sum is NULL, and no variance is negative."""
    count, sums = max(slots[0], 0), dict(zip(layout.summands, slots[1:], strict=True))
    for x in sorted(sums, key=lambda x: x.depth):  # A square may itself be squared.
        if x.op == "*" and x.args[0] == x.args[1] and x.args[0] in sums and count and layout.counted:
            sums[x] = max(sums[x], -(-(sums[x.args[0]] ** 2) // count))
    known = layout.read([count, *sums.values()])
    return known | {total: 1 for total in layout.totals if total.op == "any"}


def _rising(slots: Sequence[int]) -> list[int]:
    """Returns a histogram's running totals, made monotone. Dropping negative bins would inflate the empty ones."""
    total = max(sum(slots), 0)
    return [min(x, total) for x in itertools.accumulate(itertools.accumulate(slots), max, initial=0)]


def _quantile(layout: Tally, total: Expr, slots: Sequence[int], error: float) -> Interval:
    """Returns a quantile's interval, given that every running total, even the last, is within `error` of the truth."""
    if total.op not in _QUANTILES or not isinstance(total.value, Fraction) or total.kind not in NUMBERS:
        return WHOLE_LINE
    running, last = _rising(slots)[1:], len(slots) - 1
    rank = (1 - total.value if total.op == "from the top" else total.value) * running[-1]
    ends = (min(bisect.bisect_left(running, rank + sign * (2 * error + 1)), last) for sign in (-1, 1))
    low, high = (layout.key.value(at) for at in ends)
    assert isinstance(low, int | Fraction)
    assert isinstance(high, int | Fraction)
    return float(low), float(high)


class _Group:
    def __init__(self, plan: Plan, noise: Noise, slots: Sequence[int]) -> None:
        self._noise, self._slots = noise, slots
        self._places: dict[Expr, tuple[Sums | Tally, range]] = {}
        self.known: dict[Expr, Datum] = {}
        for layout, span in zip(plan.layouts, plan.circuit.spans, strict=True):
            if isinstance(layout, Sums | Tally):
                self._places |= dict.fromkeys(layout.totals, (layout, span))
            own = slots[span.start : span.stop]
            if isinstance(layout, Sums):
                self.known |= _sums(layout, own)
            else:
                self.known |= layout.read([b - a for a, b in itertools.pairwise(_rising(own))])

    def interval(self, output: Expr) -> Interval | None:
        """Returns a noisy output's confidence interval. The risk is shared between the totals that it is made from."""
        noisy = [x for x in walk([output]) if x in self._places and x.op != "any" and self._noise.scales[self._slot(x)]]
        if output.kind not in NUMBERS or not noisy:
            return None
        return propagate(output, {total: self._around(total, RISK / len(noisy)) for total in noisy}, self.known)

    def _slot(self, total: Expr) -> int:
        layout, span = self._places[total]
        if isinstance(layout, Sums) and total.op == "sum":
            return span[1 + layout.summands.index(total.args[0])]
        return span[0]

    def _around(self, total: Expr, risk: float) -> Interval:
        (layout, span), at = self._places[total], self._slot(total)
        if isinstance(layout, Tally):
            error = running_error(self._noise, at, len(span), risk)
            return _quantile(layout, total, self._slots[span.start : span.stop], error)
        half = half_width(self._noise, at, risk)
        low, high = ((self._slots[at] + sign * half) / total.denominator for sign in (-1, 1))
        return (max(low, 0), max(high, 0)) if total.op == "count" else (low, high)


def estimate(plan: Plan, noise: Noise, totals: Sequence[int]) -> Answer:
    """Returns the answer with its intervals. It uses only the noisy totals, so it costs no further privacy."""
    slots, parties, least = plan.circuit.group_slots, len(plan.parties), threshold(noise)
    bounds = [noise.widened(slot.bounds.times(parties), at) for at, slot in enumerate(slots)]
    if len(totals) != len(plan.circuit) or not all(
        x.low <= y <= x.high for x, y in zip(itertools.cycle(bounds), totals)
    ):
        raise VerificationError("The totals do not fit the study's bounds, so they are not its answer.")
    groups: dict[int, _Group] = {}
    for number in range(plan.finest * plan.hides_finest, plan.circuit.groups):
        own = totals[number * len(slots) : (number + 1) * len(slots)]
        if not plan.needs_rows(number) or own[0] >= least:
            group = _Group(plan, noise, own)
            group.known |= plan.keys_of(number)
            groups[id(group.known)] = group
    shown = plan.shown(group.known for group in groups.values())
    intervals = tuple(tuple(map(groups[id(known)].interval, plan.outputs)) for known in shown)
    return replace(plan.tabulate(shown), intervals=intervals)
