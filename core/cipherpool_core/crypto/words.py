"""Arrays of integers inside a garbled circuit. Each knows its bounds, so it has just enough bits and never wraps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isqrt
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.garbling import Bits, Gates, Labels


def width_of(low: int, high: int) -> int:
    """Returns the bits of a number within these bounds. It is in two's complement if it may be negative."""
    return high.bit_length() if low >= 0 else max(~low, high).bit_length() + 1


def bits_of(values: ArrayLike, width: int) -> Bits:
    """Returns the lowest bits of each integer along a new last axis."""
    given = np.asarray(values, object)
    limbs = [np.asarray(given >> at & 2**64 - 1, object).astype("<u8") for at in range(0, max(width, 1), 64)]
    return np.unpackbits(np.stack(limbs, -1).view(np.uint8), -1, width, "little")


@dataclass(frozen=True, eq=False, repr=False)
class Word:
    """An array of integers. A truth value is one from 0 to 1, and takes the operators &, | and ~."""

    gates: Gates
    wires: Labels
    """The array's own axes, then the bits from the lowest, then the label."""

    low: int
    high: int

    @classmethod
    def known(cls, gates: Gates, values: ArrayLike) -> "Word":
        given = np.asarray(values, object)
        low, high = int(min(given.flat, default=0)), int(max(given.flat, default=0))
        return cls(gates, gates.known(bits_of(given, width_of(low, high))), low, high)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wires.shape[:-2]

    @property
    def width(self) -> int:
        return int(self.wires.shape[-2])

    @property
    def fixed(self) -> bool:
        return self.low == self.high

    def like(self, other: "Word | int") -> "Word":
        return other if isinstance(other, Word) else Word.known(self.gates, other)

    def spread(self, shape: tuple[int, ...]) -> "Word":
        return replace(self, wires=np.broadcast_to(self.wires, (*shape, *self.wires.shape[-2:])))

    def __getitem__(self, index: int | slice | NDArray[Any] | None) -> "Word":
        """Indexes the array's last axis. None adds one."""
        place: tuple[EllipsisType, Any, slice, slice] = (..., index, slice(None), slice(None))
        return replace(self, wires=self.wires[place])

    def bits(self, width: int) -> Labels:
        """Returns the wires, cut or extended to this many bits."""
        if width <= self.width:
            return self.wires[..., :width, :]
        above = self.wires[..., -1:, :] if self.low < 0 else self.gates.known(np.zeros(1, np.uint8))
        return end_to_end([self.wires, np.broadcast_to(above, (*self.shape, width - self.width, above.shape[-1]))])

    def within(self, low: int, high: int) -> "Word":
        """Returns the same numbers, which are known to be within these bounds."""
        return Word(self.gates, self.bits(width_of(low, high)), low, high)

    def bit(self, at: int) -> "Word":
        return self.like(self.low >> at & 1) if self.fixed else Word(self.gates, self.bits(at + 1)[..., at:, :], 0, 1)

    @property
    def negative(self) -> "Word":
        return self.bit(self.width - 1) if self.low < 0 <= self.high else self.like(int(self.low < 0))

    @property
    def nonzero(self) -> "Word":
        if self.fixed or not self.low <= 0 <= self.high:
            return self.like(int(self.low != 0))
        return any_of(Word(self.gates, self.wires[..., None, :], 0, 1))

    def __invert__(self) -> "Word":
        return self.like(1 - self.low) if self.fixed else replace(self, wires=self.wires ^ self.gates.one)

    def __and__(self, other: "Word") -> "Word":
        """Returns these numbers where the truth value `other` holds, and zero elsewhere."""
        return self if self is other else choose(other, self, self.like(0))

    def __or__(self, other: "Word") -> "Word":
        return ~(~self & ~other)

    def __add__(self, other: "Word | int") -> "Word":
        other = self.like(other)
        for fixed, rest in ((self, other), (other, self)):
            if fixed.fixed and not fixed.low:
                return rest
        return self._plus(other, self.like(0), self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Word | int") -> "Word":
        other = self.like(other)
        if other.fixed:
            return self + -other.low
        return self._plus(other, self.like(1), self.low - other.high, self.high - other.low)

    def __neg__(self) -> "Word":
        return self.like(0) - self

    def negated_if(self, flag: "Word") -> "Word":
        if flag.fixed:
            return -self if flag.low else self
        most = max(-self.low, self.high)
        return self.like(0)._plus(self, flag, -most, most)

    def __abs__(self) -> "Word":
        return self.negated_if(self.negative).within(max(self.low, -self.high, 0), max(-self.low, self.high))

    def __lt__(self, other: "Word | int") -> "Word":
        return (self - other).negative

    def equals(self, other: "Word | int") -> "Word":
        other = self.like(other)
        if (self.fixed and other.fixed) or self.high < other.low or other.high < self.low:
            return self.like(int(self.low == other.low))
        width = width_of(min(self.low, other.low), max(self.high, other.high))
        return ~Word(self.gates, self.bits(width) ^ other.bits(width), 0, 2**width - 1).nonzero

    def __lshift__(self, places: int) -> "Word":
        return self.above(self.like(0), places)

    def __rshift__(self, places: int) -> "Word":
        low, high = self.low >> places, self.high >> places
        return Word(self.gates, self.bits(places + width_of(low, high))[..., places:, :], low, high)

    def above(self, lower: "Word", places: int) -> "Word":
        """Returns these numbers times 2^places, plus others that have no more bits than that."""
        low, high = (self.low << places) + lower.low, (self.high << places) + lower.high
        wires = end_to_end([lower.bits(places), self.bits(self.width + 1)])
        return Word(self.gates, wires[..., : width_of(low, high), :], low, high)

    def __mul__(self, other: "Word | int") -> "Word":
        other = self.like(other)
        bounds = Bounds(self.low, self.high) * Bounds(other.low, other.high)
        if bounds.low == bounds.high:
            return self.like(bounds.low)
        by, factor = sorted((self, other), key=lambda x: (not x.fixed, x.width))
        total, done = self.like(0), []
        for at in range(by.width):
            part = factor & by.bit(at)
            total = total - part if by.low < 0 and at == by.width - 1 else total + part
            done.append(total.bits(1))
            total >>= 1
        width = width_of(bounds.low, bounds.high)
        return Word(self.gates, end_to_end([*done, total.bits(width)])[..., :width, :], bounds.low, bounds.high)

    def __floordiv__(self, other: "Word | int") -> "Word":
        return self.over(self.like(other), self.high)

    def over(self, other: "Word", most: int) -> "Word":
        """Divides numbers that are not negative, whose quotient is at most `most`. A zero divisor gives any number.

        It is the method that does not restore the remainder, and takes one addition for each bit of the quotient.
        """
        assert min(self.low, other.low) >= 0
        if other.fixed and other.low.bit_count() == 1:
            return self >> other.width - 1
        most = min(most, self.high // max(other.low, 1))
        places, fits, digits = most.bit_length(), self.like(1), list[Labels]()
        rest = self >> places
        for at in reversed(range(places)):
            rest = rest.above(self.bit(at), 1)._plus(other, fits, -max(other.high, 1), other.high)
            fits = ~rest.negative
            digits.insert(0, fits.bits(1))
        return Word(self.gates, end_to_end(digits), 0, most) if most else self.like(0)

    def root(self) -> "Word":
        """Returns the whole part of the square root, of numbers that are not negative."""
        found, rest = self.like(0), self.like(0)
        for at in reversed(range(0, self.width, 2)):
            rest = rest.above(self.bit(at + 1).above(self.bit(at), 1), 2)
            less = rest - found.above(self.like(1), 2)
            found = found.above(~less.negative, 1)
            rest = choose(less.negative, rest, less).within(0, 2 * found.high)
        return found.within(0, isqrt(self.high))

    def _plus(self, other: "Word", subtracts: "Word", low: int, high: int) -> "Word":
        if low == high:
            return self.like(low)
        width, flag = width_of(low, high), subtracts.bits(1)
        left, right = np.broadcast_arrays(self.bits(width), other.bits(width) ^ flag)
        return Word(self.gates, self.gates.add(left, right, np.broadcast_to(flag, left[..., :1, :].shape)), low, high)


def end_to_end(parts: Sequence[Labels]) -> Labels:
    """Joins wires along the axis of the bits."""
    shape = np.broadcast_shapes(*(part.shape[:-2] for part in parts))
    return np.concatenate([np.broadcast_to(part, (*shape, *part.shape[-2:])) for part in parts], -2)


def choose(flag: Word, yes: Word, no: Word) -> Word:
    if flag.fixed:
        return yes if flag.low else no
    low, high = min(yes.low, no.low), max(yes.high, no.high)
    if low == high:
        return yes
    width = width_of(low, high)
    if yes.fixed and no.fixed:
        change = flag.wires * bits_of(yes.low ^ no.low, width)[:, None]
    else:
        change = flag.gates.both(*np.broadcast_arrays(flag.wires, yes.bits(width) ^ no.bits(width)))
    return Word(flag.gates, no.bits(width) ^ change, low, high)


def fold(words: Sequence[Word], merge: Callable[[Sequence[Word], Sequence[Word]], Sequence[Word]]) -> list[Word]:
    """Merges neighbours along the last axis, as a balanced tree, until that axis is gone. It must not be empty."""
    *rows, count = np.broadcast_shapes(*(word.shape for word in words))
    words = [word.spread((*rows, count)) for word in words]
    while count > 1:
        pairs, odd = divmod(count, 2)
        merged = merge([x[: 2 * pairs : 2] for x in words], [x[1::2] for x in words])
        words = [appended(x.spread((*rows, pairs)), old[2 * pairs :]) for x, old in zip(merged, words, strict=True)]
        count = pairs + odd
    return [word[0] for word in words]


def any_of(flags: Word) -> Word:
    """Returns whether any flag along the last axis is set."""
    return fold([flags], lambda left, right: [left[0] | right[0]])[0]


def appended(first: Word, last: Word) -> Word:
    """Joins two arrays along their last axis."""
    if not last.shape[-1]:
        return first
    low, high = min(first.low, last.low), max(first.high, last.high)
    return Word(first.gates, np.concatenate([x.bits(width_of(low, high)) for x in (first, last)], -3), low, high)


def look_up(passed: Word, table: Sequence[int]) -> Word:
    """Returns the table's entry whose position is the number of truths along the last axis, which all come first."""
    low, high = min(table), max(table)
    entries, wires = bits_of(table, width_of(low, high)), passed.bits(1)[..., 0, :]
    changes = [
        np.bitwise_xor.reduce(wires[..., flips == 1, :], -2)[..., None, :] for flips in (entries[1:] ^ entries[:-1]).T
    ]
    if not changes:
        return passed.like(low)
    return Word(passed.gates, end_to_end(changes) ^ passed.gates.known(entries[0]), low, high)


def count_true(flags: Word) -> Word:
    """Counts the truths along the last axis. Half of them enter as the carries of the additions of the rest."""
    half, gates = (flags.shape[-1] + 1) // 2, flags.gates
    spare = flags[half:]

    def merge(left: Sequence[Word], right: Sequence[Word]) -> list[Word]:
        nonlocal spare
        (a,), (b,) = left, right
        carries, spare, high = spare[: a.shape[-1]], spare[a.shape[-1] :], a.high + b.high + 1
        return [Word(gates, gates.add(a.bits(high.bit_length()), b.bits(high.bit_length()), carries.bits(1)), 0, high)]

    total = fold([flags[:half]], merge)[0]
    return (total + spare[0] if spare.shape[-1] else total).within(0, flags.shape[-1])
