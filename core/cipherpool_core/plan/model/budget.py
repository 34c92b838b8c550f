"""`privacy: {epsilon: e}`: how far one row can move each total, and the noise for that.

Two inputs are neighbours if one row is replaced by another, so the number of rows is public. Where rows meet by key,
they are neighbours if all the rows of one key, in every table, are added, removed or replaced.
"""

import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from cipherpool_core._native import laplace
from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.model.layout import Layout, Sums

MAX_SCALE = 2**80
TAIL = 90
"""One draw is more than this many scales from zero once in 2^129."""


@dataclass(frozen=True)
class Budget:
    epsilon: Fraction
    groups: int
    sensitivities: tuple[int | None, ...]
    """The sensitivity of each slot of a group: how far one row can move that total, added over all groups and, for a
    bin, over its whole histogram. It is None for a total that the answer does not need, which is not released.
    """

    shares: int
    """How many totals and histograms the budget is split between, evenly."""

    @property
    def each(self) -> Fraction:
        return self.epsilon / max(self.shares, 1)

    @property
    def scales(self) -> tuple[Fraction, ...]:
        """For each slot of a group, the scale of discrete Laplace noise that is enough for its share of epsilon."""
        return tuple((moves or 0) / self.each for moves in self.sensitivities)

    @property
    def released(self) -> list[bool]:
        """Whether each slot of the circuit is released."""
        return [moves is not None for moves in self.sensitivities] * self.groups


@dataclass(frozen=True)
class Noise:
    """The noise that a protocol adds to each total: the sum of `draws` samples of the discrete Laplace distribution."""

    budget: Budget
    scales: tuple[Fraction, ...]
    draws: int
    slack: float = 1
    """The largest factor by which an outcome can be more likely than under the exact distribution."""

    delta: float = 0

    def description(self) -> list[object]:
        """Returns the noise's part of the study's digest. `slack` and `delta` follow from it, up to rounding."""
        return [list(map(str, self.scales)), self.draws, TAIL]

    def widened(self, bounds: Bounds, slot: int) -> Bounds:
        """Returns the slot's bounds, with room for the tails of the noise."""
        room = math.ceil(self.draws * TAIL * self.scales[slot % len(self.scales)])
        return Bounds(bounds.low - room, bounds.high + room)

    def draw(self) -> list[int]:
        """Draws one server's noise for each slot of the circuit."""
        noisy = {at: scale.as_integer_ratio() for at, scale in enumerate(self.scales) if scale}
        drawn = [0] * (len(self.scales) * self.budget.groups)
        for at, own in zip(noisy, laplace(secrets.token_bytes(32), [*noisy.values()], self.budget.groups), strict=True):
            drawn[at :: len(self.scales)] = own
        return drawn


def split(
    epsilon: Fraction, layouts: Iterable[Layout], groups: int, keyed: bool, filtered: bool, rows: int = 1, sets: int = 1
) -> Budget:
    """A row is in one group of each of `sets` grouping sets at most, so in each a replacement changes one total, or
    takes from one and adds to another. One person has up to `rows` rows.
    """

    def moves(bounds: Bounds, places: int) -> int:
        return bounds.high - bounds.low if places == 1 else 2 * max(-bounds.low, bounds.high)

    sensitivities: list[int | None] = []
    shares = 0
    for number, layout in enumerate(layouts):
        slots = layout.block.slots(1)
        if isinstance(layout, Sums):
            own: list[int | None] = [moves(slot.bounds, groups) for slot in slots]
            if not (layout.counted or (keyed and not number)):
                own[0] = None
            elif not (number or keyed or filtered):
                own[0] = 0  # The number of rows.
            shares += sum(map(bool, own))
        else:
            own, shares = [moves(Bounds(0, 1), groups * len(slots))] * len(slots), shares + 1
        times = sets * (min(rows, groups) if isinstance(layout, Sums) and layout.counts_keys else rows)
        sensitivities += [x and x * times for x in own]
    budget = Budget(epsilon, groups, tuple(sensitivities), shares)
    if any(scale > MAX_SCALE or scale.numerator >= 2**128 for scale in budget.scales):
        raise Refusal("a total's noise would have more than 80 bits", "Narrow the declared bounds, or raise epsilon.")
    return budget
