"""The totals of a query inside the circuit: sums, extremes, quantiles and sets, from the servers' shares."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.crypto.sorting import ranked
from cipherpool_core.crypto.words import Word, choose, count_true, fold, look_up
from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.ranked import Ranked
from cipherpool_core.plan.model.tally import Tally
from cipherpool_core.protocols.shares.release.formulas import stepwise
from cipherpool_core.protocols.shares.release.inputs import Inputs, Shared
from cipherpool_core.protocols.shares.release.values import Value


def _best(words: Sequence[Word], last_wins: bool = False) -> list[Word]:
    """Returns the words at the place, along the last axis, where the first of them is largest."""

    def merge(left: Sequence[Word], right: Sequence[Word]) -> list[Word]:
        later = ~(right[0] < left[0]) if last_wins else left[0] < right[0]
        return [choose(later, b, a) for a, b in zip(left, right, strict=True)]

    return fold(words, merge)


class Statistics:
    def __init__(self, plan: Plan, gates: Gates, leads: bool, inputs: Inputs, ranks: Mapping[int | str, int]) -> None:
        self._plan, self._gates, self._leads, self._inputs, self._ranks = plan, gates, leads, inputs, ranks
        self._slot = cache(lambda block, at: self.word(inputs.blocks[block][at]))
        self._sample = cache(lambda at: [shared.word(gates, leads) for shared in inputs.samples[at]])

    def word(self, shared: Shared, plus: int = 0) -> Word:
        return shared.word(self._gates, self._leads, plus)

    def has_rows(self, block: int = 0) -> Word:
        return self._slot(block, 0).nonzero

    def value(self, total: Expr) -> Value:
        for block, layout in enumerate(self._plan.layouts):
            if isinstance(layout, Extremum):
                if layout.total == total:
                    return self._winner(block, layout.shown)
            elif isinstance(layout, Ranked):
                if total in layout.totals:
                    return self._sampled(layout, total)
            elif total in layout.totals:
                return (
                    self._sum(block, layout, total) if isinstance(layout, Sums) else self._binned(block, layout, total)
                )
        raise KeyError("the plan has no block for a total")

    def _sum(self, block: int, layout: Sums, total: Expr) -> Value:
        if total.op == "sum":
            return Value.of(self._slot(block, 1 + layout.summands.index(total.args[0])), None, total.denominator)
        return Value.of(self.has_rows(block) if total.op == "any" else self._slot(block, 0))

    def _winner(self, block: int, shown: Expr) -> Value:
        _, prize = _best([self._slot(block, 0), self._slot(block, 1)])
        if shown.kind == "text":
            ranks = sorted(self._ranks[label] for label in shown.labels) or [0]
            return Value.of(stepwise(prize, range(2, len(ranks) + 1), ranks), prize.nonzero)
        top = (prize + (shown.bounds.low - 1)).within(shown.bounds.low, shown.bounds.high)
        return Value.of(top, prize.nonzero, shown.denominator)

    def _sampled(self, layout: Ranked, total: Expr) -> Value:
        """Finds an extreme or a quantile among single values."""
        words, bounds = self._sample(self._plan.samples.index(layout)), layout.value.bounds
        if layout.extreme:
            (best,) = _best(words)
            top = best + (bounds.low - 1) if layout.extreme == "max" else best.like(bounds.high + 1) - best
            return Value.of(top.within(bounds.low, bounds.high), best.nonzero, layout.value.denominator)
        taken, values = words
        count = count_true(taken)
        last = (count - 1).within(0, max(count.high - 1, 0)) & count.nonzero

        def at(rank: Word) -> Word:
            return (ranked(values, taken, rank.within(0, last.high)) + bounds.low).within(bounds.low, bounds.high)

        a, b = total.value.as_integer_ratio() if isinstance(total.value, Fraction) else (0, 1)
        if total.op != "interpolated":
            passed = (
                ((count * a - 1).within(0, max(count.high * a - 1, 0)) & count.nonzero) // b if a else count.like(0)
            )
            top = at(last - passed if total.op in ("max", "from the top") else passed)
            return Value.of(top, count.nonzero, layout.value.denominator)
        place = last * a
        rank = place // b
        part = (place - rank * b).within(0, b - 1)
        below = at(rank)
        top = below * b + (at(rank + part.nonzero) - below) * part if b > 1 else below
        return Value.of(top.within(bounds.low * b, bounds.high * b), count.nonzero, layout.value.denominator * b)

    def _binned(self, block: int, tally: Tally, total: Expr) -> Value:
        nothing, op = Word.known(self._gates, 0), total.op
        if not tally.key.codes:
            return Value.of(nothing, nothing if total.nullable else None)
        (bins,) = self._inputs.blocks[block]
        if op in ("union", "intersection", "distinct"):
            empty = self.word(bins, -1).negative.spread(bins.values.shape)
            if op == "distinct":
                return Value.of(fold([~empty], lambda left, right: [left[0] + right[0]])[0])
            members = (empty if op == "intersection" else ~empty).spread(bins.values.shape).bits(1)[..., 0, :]
            return Value.of(Word(self._gates, members, 0, 2 ** len(tally.key.codes) - 1))
        codes = [self._ranks[x] if isinstance(x, str) else x or 0 for x in tally.key.codes]
        bottom = tally.key.expression.denominator
        if op in ("first mode", "last mode"):
            count, code = _best([self._slot(block, 0), Word.known(self._gates, codes)], op == "last mode")
            return Value.of(code, count.nonzero, bottom)
        return self._ranked(total, bins, tally, codes)

    def _ranked(self, total: Expr, bins: Shared, tally: Tally, codes: Sequence[int]) -> Value:
        """Finds an extreme or a quantile, by testing for each bin whether the value lies past it."""
        op, bottom = total.op, tally.key.expression.denominator
        most = bins.bounds.high * (len(codes) if tally.form == "each" else 1)
        if tally.form in ("up to", "from"):
            whole = bins.values[:, -1 if op == "min" else 0]
            so_far, later = bins.values[:, :-1], bins.values[:, 1:]
        else:
            running = np.cumsum(bins.values, axis=1)
            whole, so_far = running[:, -1], running[:, :-1]
            later = whole[:, None] - so_far
        count = self.word(bins.of(whole, 0, most))

        def past(holds: Word) -> Word:
            return look_up(holds.spread(so_far.shape), codes)

        a, b = total.value.as_integer_ratio() if isinstance(total.value, Fraction) else (0, 1)
        if not a:
            if op in ("max", "from the top"):
                top = past(~self.word(bins.of(later, 0, most), -1).negative)
            else:
                top = past(self.word(bins.of(so_far, 0, most), -1).negative)
            return Value.of(top, count.nonzero, bottom)
        rows = later if op == "from the top" else so_far
        excess = bins.of(b * rows - a * whole[:, None], -a * most, (b - a) * most)
        if op != "interpolated":
            short = self.word(excess).negative
            return Value.of(past(~short if op == "from the top" else short), count.nonzero, bottom)
        gap = self.word(excess, a - 1)  # It is negative until the bin of the row at a (count - 1) / b, rounded down.
        below, above, place = past(gap.negative), past(gap < b - 1), count * a + (b - a)
        part = (place - place // b * b).within(0, b - 1)
        top = (below * b + (above - below) * part).within(codes[0] * b, codes[-1] * b)
        return Value.of(top, count.nonzero, bottom * b)
