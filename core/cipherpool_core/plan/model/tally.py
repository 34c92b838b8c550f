"""Aggregates that are read from bins: extremes, sets and quantiles."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.expr.aggregates import presence
from cipherpool_core.plan.expr.expression import Datum, Expr, Form
from cipherpool_core.plan.expr.wording import describe, rows_that
from cipherpool_core.plan.model.circuit import Bins
from cipherpool_core.plan.model.groups import Key
from cipherpool_core.text import counted

_PHRASES: dict[Form, str] = {
    "counts": "the whole histogram of {x}{among}: the number of rows with each of its {values}",
    "up to": "the smallest value of {x}{among}",
    "from": "the largest value of {x}{among}",
    "each": "the set of all values of {x} that occur{among}",
    "lacking": "the set of values of {x} that every contributing party has{among}",
}


@dataclass(frozen=True)
class Tally:
    """The meaning of one `Bins` block."""

    conditions: tuple[Expr, ...]
    """A row falls in a bin only if all these hold. They rule out NULL."""

    key: Key
    """A row falls in the bin that has the position of its value among the key's codes."""

    form: Form
    totals: tuple[Expr, ...]
    """The leaves of the query's formulas that the block supplies."""

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """The expressions that the block computes from a row."""
        return (*self.conditions, self.key.expression)

    @cached_property
    def block(self) -> Bins:
        return Bins(len(self.key.codes), self.form)

    def description(self) -> list[object]:
        """Returns the block's part of the plan's digest."""
        return ["bins", [x.identity for x in self.expressions], self.form, self.key.codes]

    def revealed(self) -> list[str]:
        """Returns one phrase for what all the slots reveal."""
        x = self.key.expression
        others = [test for test in self.conditions if test not in presence(x)]
        among = f" among the rows that {rows_that(others)}" if others else ""
        values = counted(self.block.size, "possible value")
        return [_PHRASES[self.form].format(x=describe(x), among=among, values=values)]

    def read(self, slots: Sequence[int]) -> dict[Expr, Datum]:
        """Returns the value of each total, given the block's slots in one group."""
        if self.form in ("up to", "from") and list(slots) != self.block.entries(slots):
            raise VerificationError("The totals give no single extreme, which no rows can do.")
        marked = [at for at, slot in enumerate(slots) if bool(slot) != (self.form == "lacking")]
        running = list(itertools.accumulate(slots)) if self.form == "counts" else []
        return {total: self._statistic(total, slots, marked, running) for total in self.totals}

    def _statistic(self, total: Expr, slots: Sequence[int], marked: list[int], running: list[int]) -> Datum:
        op, value = total.op, self.key.value
        if op in ("union", "intersection"):
            return tuple(map(value, marked))
        if op == "distinct":
            return len(marked)
        if not marked:
            return None
        if op in ("min", "max"):
            return value(marked[0 if op == "min" else -1])
        if op in ("first mode", "last mode"):
            return value(max(marked if op == "first mode" else reversed(marked), key=slots.__getitem__))

        def ranked(rank: int) -> Datum:
            """Returns the value of the row that has this many rows before it."""
            return value(bisect.bisect_right(running, rank))

        assert isinstance(total.value, Fraction)
        rows = running[-1]
        if op != "interpolated":
            passed = max(math.ceil(total.value * rows) - 1, 0)
            return ranked(passed if op == "from the bottom" else rows - 1 - passed)
        place = total.value * (rows - 1)
        below, above = ranked(math.floor(place)), ranked(math.ceil(place))
        assert isinstance(below, int | Fraction)
        assert isinstance(above, int | Fraction)
        return below + (above - below) * (place % 1)
