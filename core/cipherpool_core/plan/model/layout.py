"""Which totals a query needs, and where each lies in the vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cipherpool_core.plan.expr.aggregates import presence
from cipherpool_core.plan.expr.expression import ARGUED, BINNED, ONE_PER_KEY, TOTALS, Datum, Expr, Form, Refusal, walk
from cipherpool_core.plan.expr.wording import describe, rows_that
from cipherpool_core.plan.model.circuit import Moments
from cipherpool_core.plan.model.extrema import MAX_ENTRANTS, Extremum
from cipherpool_core.plan.model.groups import MAX_SLOTS, Search
from cipherpool_core.plan.model.ranked import BY_RANK, Ranked
from cipherpool_core.plan.model.tally import Tally

_IMPLIED_BY: dict[Form, tuple[Form, ...]] = {"up to": ("counts", "each"), "from": ("counts", "each")}
_IMPLIED_BY |= {"each": ("counts",)}
"""Where a query reveals one of these forms anyway, the lesser form needs no slots of its own."""

_MOST_FOR_AN_EXTREME = 250_000
"""Past this many bins, it is cheaper to find a MIN or a MAX by comparing the parties' best rows."""

_MOST_IN_A_CIRCUIT = 20_000
"""The same, where the release step compares."""

_MOST_FOR_A_QUANTILE = 150_000
"""Past this many bins, the release step finds a quantile among the rows themselves."""

_MOST_IN_A_JOIN = 500
"""The same, for extremes too, where each bin of each group takes a product for every key."""


@dataclass(frozen=True)
class Sums:
    """The meaning of one `Moments` block."""

    conditions: tuple[Expr, ...]
    """The block sees the rows where all these hold. In them, no factor is NULL."""

    totals: tuple[Expr, ...]
    """The leaves of the query's formulas that the block supplies."""

    gated: bool = False
    """Whether a group minimum or noise needs a count in place of a zero test, even where the answer does not."""

    @property
    def counted(self) -> bool:
        return any(total.op == "count" for total in self.totals)

    @property
    def counts_keys(self) -> bool:
        return any(test.op == ONE_PER_KEY for test in self.conditions)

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
        """The expressions that the block computes from a row."""
        return self.conditions + self.factors

    @cached_property
    def block(self) -> Moments:
        index = {factor: at for at, factor in enumerate(self.factors)}
        return Moments(
            factors=tuple(factor.bounds for factor in self.factors),
            terms=tuple(tuple(index[factor] for factor in term) for term in self.terms),
            counted=self.counted or self.gated,
            products=tuple(
                (index[x], index[x.args[0]], index[x.args[1]])
                for x in sorted(self.factors, key=lambda x: x.depth)
                if x.op == "*" and index.keys() >= set(x.args)
            ),
        )

    def description(self) -> list[object]:
        """Returns the block's part of the plan's digest."""
        conditions = [condition.identity for condition in self.conditions]
        factors = [[x.identity, x.bounds.low, x.bounds.high] for x in self.factors]
        return ["moments", conditions, self.block.counted, factors, self.block.terms]

    def revealed(self, noisy: bool = False) -> list[str]:
        """Returns a phrase for what each slot reveals. Under noise there are no zero tests."""
        rows = rows_that(self.conditions, plural=self.counted or noisy)
        if self.counts_keys:
            rows = rows_that([test for test in self.conditions if test.op != ONE_PER_KEY])
            return ["the number of distinct keys" + f" among the rows that {rows}" * bool(rows)]
        if self.counted or noisy:
            first = f"the number of rows that {rows}" if rows else "the number of rows"
        else:
            first = f"whether any row {rows}" if rows else "whether there is any row"
        over = f" over the rows that {rows_that(self.conditions)}"
        return [first, *(_sum_phrase(x) + (over if self.restricts(x) else "") for x in self.summands)]

    def restricts(self, summand: Expr) -> bool:
        """Returns whether the block may leave out a row in which the summand has a value."""
        return not presence(summand).issuperset(self.conditions)

    def read(self, slots: Sequence[int]) -> dict[Expr, Datum]:
        """Returns the value of each total, given the block's slots in one group."""
        sums = {x: x.over(slot) for x, slot in zip(self.summands, slots[1:], strict=True)}
        firsts = {"count": slots[0], "any": slots[0] > 0}
        return {total: firsts[total.op] if total.op in firsts else sums[total.args[0]] for total in self.totals}


Layout = Sums | Tally | Extremum | Ranked


def _sum_phrase(x: Expr) -> str:
    if x.op == "*" and x.args[0] == x.args[1]:
        return f"the sum of the squares of {describe(x.args[0])}"
    return f"the sum of {describe(x)}"


class Setting(NamedTuple):
    """What decides how a query's totals are laid out."""

    groups: int
    parties: int
    gated: bool = False
    """Whether a group minimum or noise needs every block's count."""
    noisy: bool = False
    by_key: bool = False
    """Whether the rows meet by key, as in a join."""
    garbled: bool = False


def lay_out(formulas: Iterable[Expr], setting: Setting, sparing: bool = False) -> tuple[Layout, ...]:
    """Returns a block for each set of rows. The first covers every row, and tells whether a group exists.

    `sparing` leaves that block out unless a formula needs it. In a join it costs a product over every key.
    """
    totals = [node for node in walk(formulas) if node.op in TOTALS]
    needed = {(total.args, BINNED[total.op]) for total in totals if total.op in BINNED}
    sums: dict[tuple[Expr, ...], list[Expr]] = {(): []}
    binned: dict[tuple[tuple[Expr, ...], Form], list[Expr]] = {}
    for total in totals:
        if own := BINNED.get(total.op):
            form = next(form for form in (*_IMPLIED_BY.get(own, ()), own) if (total.args, form) in needed)
            binned.setdefault((total.args, form), []).append(total)
        elif total.op not in ARGUED:
            sums.setdefault(total.args[1:], []).append(total)
    if sparing and len(sums) > 1 and not sums[()]:
        del sums[()]

    layouts: list[Layout] = [Sums(conditions, tuple(leaves), setting.gated) for conditions, leaves in sums.items()]
    room = MAX_SLOTS - sum(len(layout.block.slots(1)) for layout in layouts)
    search, extrema = Search(), [total for total in totals if total.op in ARGUED]
    if extrema and setting.parties > MAX_ENTRANTS:
        raise Refusal(f"ARG_MAX and ARG_MIN take at most {MAX_ENTRANTS} parties")
    for ((x, *conditions), form), leaves in binned.items():
        has_extrema = form in ("up to", "from") and setting.parties <= MAX_ENTRANTS and not setting.by_key
        by_rank = all(total.op in BY_RANK for total in leaves) and x.kind != "text" and not setting.noisy
        if has_extrema:
            most = (_MOST_IN_A_CIRCUIT if setting.garbled else _MOST_FOR_AN_EXTREME) // setting.groups
        elif by_rank:
            most = _MOST_IN_A_JOIN if setting.by_key else _MOST_FOR_A_QUANTILE if setting.garbled else room
            most //= setting.groups
        else:
            most = room
        key = search.key(x, most := min(room, most), "list the values of")
        if key := key or (None if has_extrema else search.stepped(x, most)):
            room -= len(key.codes)
            layouts.append(Tally(tuple(conditions), key, "counts" if setting.by_key else form, tuple(leaves)))
        elif has_extrema:
            extrema += leaves
        elif by_rank:
            layouts.append(Ranked(tuple(conditions), x, tuple(leaves)))
        else:
            raise Refusal(
                f"{describe(x)} has too many possible values: a mode, a set, a count of distinct values or a noisy "
                f"quantile needs a total for each, and the limit for a query is {MAX_SLOTS:,} totals",
                "Narrow the declared bounds or places, or use a coarser value such as ROUND(x, -2).",
            )
    return (*layouts, *map(Extremum, extrema))
