"""A query as it is signed, and the work that follows from it. None of this depends on the selection."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import bfv, lanes, paillier
from cipherpool_core.study import Section
from cipherpool_core.study.fields import Name
from cipherpool_core.subjects.hosted.facts import Epsilon, Magnitude, Places, Right, RowCount, TableFacts, Version
from cipherpool_core.subjects.hosted.noise import Laplace

MAX_TABLES = 32
MAX_CLIENTS = 32
LIMB = 32
"""Under oblivious transfer, a number is stored in words of this many bits."""

MAX_WEIGHT = 2**paillier.WEIGHT_BITS - 1

Scheme = Literal["ot", "paillier", "bfv"]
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


class Guard(Section):
    """The rules that a table's host enforces under oblivious transfer."""

    min_values: RowCount
    low: int
    high: int
    epsilon: Epsilon | None = None
    """It is None where the answer is exact."""


class Hosted(Section):
    """A table as its host described it. The host refuses the query if that is not so."""

    host: Name
    table: Name
    version: Version
    rows: RowCount
    places: Places
    bits: Magnitude
    guard: Guard | None = None


def described(table: TableFacts, column: str, scheme: str, exact: bool) -> dict[str, object]:
    """Returns the fields of `Hosted` that follow from the table. The client signs them, and the host compares."""
    facts, bounds = table.columns[column], table.columns[column].bounds
    guard: dict[str, object] = {"min_values": table.rules.min_values, "low": bounds.low, "high": bounds.high}
    guard |= {} if exact else {"epsilon": table.rules.epsilon}
    fields = {"version": table.version, "rows": table.rows, "places": facts.places, "bits": facts.bits}
    return fields | ({"guard": guard} if scheme == "ot" else {})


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
    def is_oblivious(self) -> bool:
        return self.query.scheme == "ot"

    @property
    def chunk_rows(self) -> int:
        return {"ot": 2**17, "paillier": 4096, "bfv": 2 * bfv.RING}[self.query.scheme]

    def right_for(self, table: Hosted) -> Right | None:
        """Returns what the table's host must have granted to each client, if anything."""
        if self.query.scheme == "ot":
            return None if table.guard and table.guard.epsilon else "exact"
        return "weights" if any(self.vectors) and self.query.scheme == "paillier" else self.query.scheme

    def tables_at(self, host: str) -> list[int]:
        return [number for number, table in enumerate(self.query.hosted) if table.host == host]

    def scale(self, table: Hosted) -> int:
        return int(10 ** (self.places - table.places))

    def bounds(self, total: Total) -> Bounds:
        most = sum(t.rows * ((2**t.bits - 1) * self.scale(t)) ** total.power for t in self.query.hosted)
        most *= MAX_WEIGHT if total.weighted else 1
        room = sum(noise.reach for noise in self.noises(total))
        return Bounds((0 if total in (COUNT, SQUARES) else -most) - room, most + room)

    def noise(self, table: Hosted, total: Total) -> Laplace | None:
        """Returns the noise that hides, in this total, the replacement of one value by another or by NULL."""
        if not (table.guard and table.guard.epsilon):
            return None
        ends = [0, *((x * self.scale(table)) ** total.power for x in (table.guard.low, table.guard.high))]
        return Laplace(max(ends) - min(ends), Fraction(table.guard.epsilon) / len(self.totals))

    def noises(self, total: Total) -> list[Laplace]:
        return [noise for table in self.query.hosted if (noise := self.noise(table, total))]

    def primes(self, total: Total) -> tuple[int, ...]:
        return bfv.PRIMES[: lanes.width(self.bounds(total))]

    def modulus(self, total: Total) -> int:
        """Returns the paper's M. It is the same for all clients, whatever their keys, and exceeds the total's range."""
        if self.is_oblivious:
            bounds = self.bounds(total)
            return 1 << LIMB * math.ceil((bounds.high - bounds.low).bit_length() / LIMB)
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
