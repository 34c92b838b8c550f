"""What a protocol computes for a pooled study. A protocol sees a `Circuit` or a `Program`, and never SQL.

Each party encodes its rows as one vector of integers. The vectors are added slot by slot, and each
slot's total is then revealed, whole or only as zero or not. A vector is `groups` copies of the same
blocks, one copy after the other.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.expression import Form


@dataclass(frozen=True)
class Slot:
    """One entry of a party's vector."""

    bounds: Bounds
    """The bounds of any one party's entry. They always include zero."""

    zero_test: bool = False
    """If set, a party's entry is 0 or 1, and recipients learn only whether the total is zero."""


ANY = Slot(Bounds(0, 1), zero_test=True)


@dataclass(frozen=True)
class Moments:
    """A block over the rows of a group that meet one condition. It holds their count, then a total for each term.

    Each such row has one integer for each factor. A term names one factor, or two to multiply.
    """

    factors: tuple[Bounds, ...]
    terms: tuple[tuple[int, ...], ...]
    counted: bool
    """Whether the rows are counted. If not, the answer needs only to know whether there is any such row."""

    products: tuple[tuple[int, int, int], ...] = ()
    """Each factor that is the product of two others, followed by those two. The smaller products come first."""

    def slots(self, max_rows: int) -> list[Slot]:
        rows = Bounds(0, max_rows)
        slots = [Slot(rows) if self.counted else ANY]
        for term in self.terms:
            total = rows
            for index in term:
                total *= self.factors[index]
            slots.append(Slot(total))
        return slots


@dataclass(frozen=True)
class Bins:
    """Each row of a group falls in at most one of `size` bins, and each bin has one slot.

    By `form`, slot j is:
        counts:  the number of rows in bin j
        up to:   whether any row is in bin j or an earlier one
        from:    whether any row is in bin j or a later one
        each:    whether any row is in bin j
        lacking: whether this party has no row in bin j, which holds too where it has no row in the group
    """

    size: int
    form: Form

    def slots(self, max_rows: int) -> list[Slot]:
        return [Slot(Bounds(0, max_rows)) if self.form == "counts" else ANY] * self.size

    def entries(self, counts: Sequence[int]) -> list[int]:
        """Returns a party's slots, given its number of rows in each bin."""
        if self.form == "counts":
            return list(counts)
        bits = [int(bool(count) != (self.form == "lacking")) for count in counts]
        if self.form == "from":
            return list(itertools.accumulate(reversed(bits), max))[::-1]
        return list(itertools.accumulate(bits, max)) if self.form == "up to" else bits


@dataclass(frozen=True)
class Entry:
    """A party's best row in a group, as a score that ranks it and a prize that encodes the value to show.

    The two run from 1 up to `score` and `prize`, or are both zero if the party has no row.

    Entries are not added. The highest score wins, and only its prize is revealed, so this needs a `Program`.
    """

    score: int
    prize: int

    def slots(self, max_rows: int) -> list[Slot]:
        return [Slot(Bounds(0, self.score)), Slot(Bounds(0, self.prize))]


@dataclass(frozen=True)
class Sample:
    """Single values, which have no slots. Shares of them all go into the release step, which picks one by its rank."""

    def slots(self, max_rows: int) -> list[Slot]:
        return []


Block = Moments | Bins | Entry | Sample


@dataclass(frozen=True)
class Circuit:
    groups: int
    blocks: tuple[Block, ...]
    """The blocks of one group. The first is always `Moments` over every row that passes the filter."""

    max_rows: int
    """The most rows that each party may have."""

    @cached_property
    def group_slots(self) -> tuple[Slot, ...]:
        """The slots of one group."""
        return tuple(slot for block in self.blocks for slot in block.slots(self.max_rows))

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """Where each block lies within a group."""
        ends = itertools.accumulate((len(block.slots(self.max_rows)) for block in self.blocks), initial=0)
        return tuple(itertools.starmap(range, itertools.pairwise(ends)))

    def summed(self, contributors: int, widened: Callable[[Bounds, int], Bounds] | None = None) -> list[Bounds]:
        """Returns the bounds of each total of a group. `widened` gives a slot's bounds with room for noise."""
        sums = {slot: slot.bounds.times(contributors) for slot in set(self.group_slots)}
        exact = [sums[slot] for slot in self.group_slots]
        return list(map(widened, exact, range(len(exact)))) if widened else exact

    def __len__(self) -> int:
        return self.groups * len(self.group_slots)


class Row(NamedTuple):
    """One row, in the circuit's terms."""

    group: int | None
    """The number of the row's group, or None if the filter drops the row."""

    blocks: Sequence[Sequence[int] | None]
    """The row's factors or its one bin for each block, or None where the block does not include the row."""

    def __repr__(self) -> str:
        return "Row(...)"


DROPPED = Row(None, ())
