"""Closed ranges of integers, from which every parameter is derived."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bounds:
    """A closed range of integers."""

    low: int
    high: int

    def __mul__(self, other: "Bounds") -> "Bounds":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Bounds(min(corners), max(corners))

    def times(self, count: int) -> "Bounds":
        return Bounds(self.low * count, self.high * count)
