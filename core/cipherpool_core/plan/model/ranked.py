"""Quantiles of a wide column, and extremes over a join, which the release step finds among single values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.circuit import Sample

EXTREMES = ("min", "max")
BY_RANK = (*EXTREMES, "interpolated", "from the bottom", "from the top")


@dataclass(frozen=True)
class Ranked:
    """The meaning of one `Sample` block."""

    conditions: tuple[Expr, ...]
    value: Expr
    totals: tuple[Expr, ...]

    block = Sample()

    @property
    def extreme(self) -> str | None:
        """The operator, if the block gives only MIN or only MAX. A key's best value then stands for all its rows."""
        first, *others = {total.op for total in self.totals}
        return first if first in EXTREMES and not others else None

    @property
    def span(self) -> int:
        """The largest distance of a numerator from the least."""
        return self.value.bounds.high - self.value.bounds.low

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.conditions, self.value)

    def description(self) -> list[object]:
        return ["ranked", [x.identity for x in self.totals], self.value.bounds.low, self.value.bounds.high]

    def revealed(self) -> list[str]:
        return [f"the extremes or quantiles of {describe(self.value)} that the query asks for"]

    def read(self, slots: Sequence[int]) -> dict[Expr, Datum]:
        raise TypeError("only the release step can read a sample")


@dataclass(frozen=True, repr=False)
class Samples:
    """The rows that one party of a pooled study puts into the release step."""

    groups: np.typing.NDArray[np.int64]
    """Each row's group, among those of all the keys."""

    taken: Sequence[np.typing.NDArray[np.bool_]]
    values: Sequence[np.typing.NDArray[Any]]
    """For each `Ranked` block, whether it takes each row, and how far the row's numerator is above the least."""

    @property
    def columns(self) -> list[np.typing.NDArray[Any]]:
        return [self.groups, *self.taken, *self.values]
