"""The inputs of a join's program: what a party works out for each of its keys."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cipherpool_core.plan.lower.polynomial import Atom, Polynomial
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.plan import Plan


class Wire(NamedTuple):
    """An input of a join: in each slot, the sum of a polynomial over a party's rows."""

    polynomial: Polynomial
    bits: int = 0
    """If not zero, the wire holds this many bits of that sum, with a row of slots for each bit."""

    by_row: bool = False

    def largest(self, plan: Plan, rows: int) -> int:
        """Returns a bound on the magnitude of the wire's sum over this many rows."""

        def of(atom: Atom) -> int:
            if atom.form != "value" or atom.expression is None:
                return 1
            return max(-atom.expression.bounds.low, atom.expression.bounds.high, len(plan.ranks), 1)

        return rows * sum(abs(weight) * math.prod(map(of, monomial)) for monomial, weight in self.polynomial.terms)


@dataclass(frozen=True)
class _OfKey:
    polynomial: Polynomial
    bits: ClassVar[int] = 0
    by_row: ClassVar[bool] = False

    def largest(self, plan: Plan, rows: int) -> int:
        return Wire(self.polynomial).largest(plan, 1)


class KeyFlag(_OfKey):
    """In each slot, whether any of a party's rows passes a test."""


class KeyMax(_OfKey):
    """In each slot, the largest value over a party's rows of a polynomial that is never negative."""


class TableFlag(_OfKey):
    """It is 1 in a single slot if any row of the party's whole table passes a test, and 0 everywhere else."""


AnyWire = Wire | KeyFlag | KeyMax | TableFlag


def in_pairings(own: Integers, join: Join, party: str) -> Integers:
    """Spreads a party's rows of each key over that key's slots, where each pairing of the tables' rows has a slot.

    Each table has an axis for its rows of a key, and is repeated along the axes of the others.
    """
    source, (bits, keys, depth) = join.source_of(party), own.shape
    if source.role == "tested":  # Its value is the key's, and holds for every pairing.
        return np.repeat(own.reshape(bits, keys), math.prod(join.pairings), axis=1)
    table = np.zeros((bits, keys, len(source.owners), depth), own.dtype)
    table[:, :, source.owners.index(party)] = own
    axes = [length if other is source else 1 for other, length in zip(join.sources, join.pairings, strict=True)]
    return np.broadcast_to(table.reshape(bits, keys, *axes), (bits, keys, *join.pairings)).reshape(bits, -1)
