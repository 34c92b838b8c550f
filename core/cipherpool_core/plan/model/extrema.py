"""MIN, MAX and ARG_MAX over a wide range: each party enters its own best row, and only the winner is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cipherpool_core.plan.expr.aggregates import presence
from cipherpool_core.plan.expr.expression import ARGUED, Datum, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe, rows_that
from cipherpool_core.plan.model.circuit import Entry

MAX_ENTRANTS = 32


def _choices(x: Expr) -> int:
    return len(x.labels) if x.kind == "text" else x.bounds.high - x.bounds.low + 1


def _position(x: Expr, code: int | str) -> int:
    return code - x.bounds.low if isinstance(code, int) else sorted(map(str, x.labels)).index(code)


@dataclass(frozen=True)
class Extremum:
    """The meaning of one `Entry` block. Among rows that tie, the one with the least shown value wins."""

    total: Expr

    def __post_init__(self) -> None:
        for x in (self.ranked, self.shown):
            if x.kind == "ratio":
                raise Refusal(f"cannot rank rows by the ratio {describe(x)}", "Put it inside ROUND or FLOOR.")

    @property
    def ranked(self) -> Expr:
        return self.total.args[0]

    @property
    def shown(self) -> Expr:
        return self.total.args[self.total.op in ARGUED]

    @property
    def largest(self) -> bool:
        return self.total.op.endswith("max")

    @property
    def conditions(self) -> tuple[Expr, ...]:
        return self.total.args[1 + (self.total.op in ARGUED) :]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """The expressions that the block computes from a row."""
        return self.total.args

    @cached_property
    def block(self) -> Entry:
        return Entry(_choices(self.ranked) * self._ties, _choices(self.shown))

    def entry(self, ranked: int | str, shown: int | str) -> tuple[int, int]:
        """Returns a row's score and prize, given its numerators or labels."""
        place, prize = _position(self.ranked, ranked), _position(self.shown, shown)
        merit = place if self.largest else _choices(self.ranked) - 1 - place
        return (merit + 1) * self._ties - prize % self._ties, prize + 1

    def description(self) -> list[object]:
        """Returns the block's part of the plan's digest."""
        return ["contest", self.total.identity, self.block.score, self.block.prize]

    def revealed(self) -> list[str]:
        others = [test for test in self.conditions if test not in presence(self.ranked) | presence(self.shown)]
        among = f" among the rows that {rows_that(others)}" if others else ""
        best = f"the {'largest' if self.largest else 'smallest'} value of {describe(self.ranked)}{among}"
        return [f"{describe(self.shown)} in the row with {best}" if self.total.op in ARGUED else best]

    def read(self, slots: Sequence[int]) -> dict[Expr, Datum]:
        x, prize = self.shown, slots[1] - 1
        if prize < 0:
            return {self.total: None}
        return {self.total: sorted(map(str, x.labels))[prize] if x.kind == "text" else x.over(x.bounds.low + prize)}

    @property
    def _ties(self) -> int:
        return _choices(self.shown) if self.total.op in ARGUED else 1
