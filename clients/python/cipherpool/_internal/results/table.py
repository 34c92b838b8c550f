"""The fields of an answer, from which each format is written."""

from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal

from cipherpool_core.plan.expr.answer import CellKind
from cipherpool_core.plan.expr.expression import NUMBERS

Scalar = int | Decimal | float | str | bool | date
Cell = Scalar | tuple[Scalar, ...] | None


@dataclass(frozen=True)
class Window:
    """One round of an open collection."""

    start: datetime
    end: datetime
    reports: int
    rejected: int
    withheld: bool
    """Whether the answer omits the window: it missed `min_batch` or `max_rejected`, or its totals failed a check."""


@dataclass(frozen=True)
class ResultTable:
    columns: tuple[str, ...]
    kinds: tuple[CellKind, ...]
    rows: tuple[tuple[Cell, ...], ...] = field(repr=False)
    contributors: tuple[str, ...]
    """The parties whose rows are in the answer."""

    notes: tuple[str, ...] = ()
    """What a reader should know before using the answer."""

    reports: int | None = None
    """The number of valid reports in the answer, if each row is sent as a report."""

    rejected: int = 0
    """How many reports failed their checks, and are left out."""

    windows: tuple[Window, ...] = ()
    intervals: tuple[tuple[tuple[float, float] | None, ...], ...] = field(default=(), repr=False)
    """Under `epsilon`, a 95% confidence interval for each cell that is a noisy number. An end may be infinite."""

    keys: tuple[str, ...] = ()
    """In the answer to a query, the columns that say which group or row this is, and hold no aggregate."""

    @property
    def measures(self) -> tuple[str, ...]:
        """The other columns that are numbers."""
        named = zip(self.columns, self.kinds, strict=True)
        return tuple(name for name, kind in named if kind in NUMBERS and name not in self.keys)
