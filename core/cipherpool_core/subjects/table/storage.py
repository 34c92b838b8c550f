"""How a table is laid out in ciphertexts. This is a stored format.

Each put or append adds a segment, cut into pages of rows. A piece is one ciphertext: one wire of one page, in
one lane. Its first slots hold values that only the owner can derive, and the rest hold the rows, and then zeros.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.crypto.identity import digest
from cipherpool_core.plan.lower.stored import Wire
from cipherpool_core.record import Bytes32, Count, Record

PAGE_ROWS = bfv.STORED.ring - lanes.CHECKS
MAX_PAGES = 64
"""The most pages that the evaluator adds up at once. The lanes need no room for more."""


class Segment(Record):
    first: Count
    """The part number of the segment's first piece."""

    rows: int
    nonce: Bytes32


class Contents(Record):
    segments: tuple[Segment, ...] = ()

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)


class Page(NamedTuple):
    segment: Segment
    start: int

    @property
    def rows(self) -> int:
        return min(PAGE_ROWS, self.segment.rows - self.start)


def pages_of(*segments: Segment) -> list[Page]:
    return [Page(segment, start) for segment in segments for start in range(0, segment.rows, PAGE_ROWS)]


def lanes_for(bounds: Bounds) -> int:
    return lanes.width(bounds.times(MAX_PAGES))


@dataclass(frozen=True)
class Storage:
    wires: tuple[Wire, ...]
    max_bits: int
    stride: int
    """The difference between the part numbers of consecutive pieces."""

    @property
    def lanes(self) -> int:
        return lanes_for(Bounds(0, 2**self.max_bits - 1))

    @property
    def contexts(self) -> list[bfv.Context]:
        return [bfv.context(prime, bfv.STORED) for prime in bfv.PRIMES[: self.lanes]]

    def pieces(self, rows: int) -> int:
        return -(-rows // PAGE_ROWS) * len(self.wires) * self.lanes

    def part(self, page: Page, wire: int, lane: int) -> int:
        return page.segment.first + self.stride * (self.pieces(page.start) + wire * self.lanes + lane)

    def parts(self, contents: Contents) -> Iterator[int]:
        for segment in contents.segments:
            yield from range(segment.first, segment.first + self.stride * self.pieces(segment.rows), self.stride)


def checks(page: Page, wire: int, lane: int) -> bfv.Slots:
    seed = digest("stored checks", page.segment.nonce, page.start, wire, lane)
    drawn = np.frombuffer(hashlib.shake_256(seed).digest(8 * lanes.CHECKS), "<u8")
    return np.asarray(drawn % np.uint64(bfv.PRIMES[lane]), np.int64)
