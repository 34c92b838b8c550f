"""A query as it is signed, and the work that follows from it. None of this depends on the selection."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import bfv, lanes, paillier
from cipherpool_core.study import Section
from cipherpool_core.study.fields import Name
from cipherpool_core.subjects.hosted.facts import Magnitude, Places, RowCount, Version

MAX_TABLES = 32
MAX_CLIENTS = 32
MAX_WEIGHT = 2**paillier.WEIGHT_BITS - 1

Scheme = Literal["paillier", "bfv"]
Statistic = Literal["count", "sum", "weighted_sum", "mean", "weighted_mean", "variance"]


class Total(NamedTuple):
    """The sum, over the rows that are not NULL, of the value to this power times the client's entry."""

    weighted: bool
    """Whether the client's entry is the row's weight. If not, the entry is 1 for a row that is picked."""

    power: int


COUNT, SUM, SQUARES = (Total(False, power) for power in range(3))
WEIGHT, WEIGHTED_SUM = (Total(True, power) for power in range(2))
NEEDS: dict[Statistic, tuple[Total, ...]] = {
    "count": (COUNT,),
    "sum": (SUM,),
    "weighted_sum": (WEIGHTED_SUM,),
    "mean": (COUNT, SUM),
    "weighted_mean": (WEIGHT, WEIGHTED_SUM),
    "variance": (COUNT, SUM, SQUARES),
}


class Hosted(Section):
    """A table as its host described it. The host refuses the query if that is not so."""

    host: Name
    table: Name
    version: Version
    rows: RowCount
    places: Places
    bits: Magnitude


class Query(Section):
    hosted: Annotated[tuple[Hosted, ...], Field(min_length=1, max_length=MAX_TABLES)]
    column: Annotated[str, Field(max_length=1000)]
    statistics: Annotated[tuple[Statistic, ...], Field(min_length=1, max_length=len(NEEDS))]
    scheme: Scheme = "paillier"
    key_bits: paillier.Bits = paillier.DEFAULT_BITS


class Piece(NamedTuple):
    """The rows that one chunk covers, counted from 0 in one table."""

    table: int
    weighted: bool
    rows: range


@dataclass(frozen=True)
class Work:
    query: Query
    clients: tuple[str, ...]

    @cached_property
    def totals(self) -> list[Total]:
        return sorted({total for name in self.query.statistics for total in NEEDS[name]})

    @cached_property
    def vectors(self) -> list[bool]:
        """Returns the client's vectors: False for its picks, True for its weights. Each costs one query of budget."""
        return sorted({total.weighted for total in self.totals})

    @cached_property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(table.host for table in self.query.hosted))

    @cached_property
    def places(self) -> int:
        return max(table.places for table in self.query.hosted)

    @cached_property
    def rows(self) -> int:
        return sum(table.rows for table in self.query.hosted)

    @property
    def chunk_rows(self) -> int:
        return 4096 if self.query.scheme == "paillier" else 2 * bfv.RING

    def scale(self, table: Hosted) -> int:
        return int(10 ** (self.places - table.places))

    def bounds(self, total: Total) -> Bounds:
        most = sum(t.rows * ((2**t.bits - 1) * self.scale(t)) ** total.power for t in self.query.hosted)
        most *= MAX_WEIGHT if total.weighted else 1
        return Bounds(0 if total in (COUNT, SQUARES) else -most, most)

    def primes(self, total: Total) -> tuple[int, ...]:
        return bfv.PRIMES[: lanes.width(self.bounds(total))]

    def modulus(self, total: Total) -> int:
        """Returns the paper's M. It is the same for all clients, whatever their keys, and exceeds the total's range."""
        return math.prod(self.primes(total))

    def lanes(self, weighted: bool) -> tuple[int, ...]:
        """Returns the primes under which BFV encrypts a vector."""
        return max(self.primes(total) for total in self.totals if total.weighted == weighted)

    @cached_property
    def pieces(self) -> dict[str, list[Piece]]:
        """Returns each client's pieces, in the order of its batches. Of k clients, each takes a k-th of every table."""
        return {client: list(self._cut(at)) for at, client in enumerate(self.clients)}

    def _cut(self, at: int) -> Iterator[Piece]:
        for number, table in enumerate(self.query.hosted):
            own = range(table.rows * at // len(self.clients), table.rows * (at + 1) // len(self.clients))
            for first in range(0, len(own), self.chunk_rows):
                yield from (Piece(number, vector, own[first : first + self.chunk_rows]) for vector in self.vectors)
