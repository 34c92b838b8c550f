"""Integers wider than one plaintext prime. Each prime is a lane, and a value is computed in as many as it needs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.bfv import PRIMES, Slots
from cipherpool_core.errors import VerificationError

CHECKS = 5
"""The number of slots with known values that start each plaintext. Five 31-bit values match by chance once in 2^155."""

MOST_BITS = 30 * len(PRIMES)


def width(bounds: Bounds, primes: Sequence[int] = PRIMES) -> int:
    """Returns how many lanes distinguish all values within `bounds`, or `len(primes) + 1` if there are too few."""
    lanes = 1
    while lanes <= len(primes) and math.prod(primes[:lanes]) <= bounds.high - bounds.low:
        lanes += 1
    return lanes


def residues(values: NDArray[Any], prime: int) -> Slots:
    return ((values if values.dtype == object else values.astype(np.int64, copy=False)) % prime).astype(
        np.int64, copy=False
    )


def lift(values: NDArray[Any], found: Slots, lane: int, primes: Sequence[int] = PRIMES) -> NDArray[Any]:
    """Applies one step of Garner's Chinese remainder method to values that start at their lower bound.

    It makes them agree with the residues `found` in this lane, by adding a multiple of the lanes before it.
    """
    prime, stride = primes[lane], math.prod(primes[:lane])
    lifted: NDArray[Any] = (
        values + (found.astype(values.dtype) - values) % prime * pow(stride, -1, prime) % prime * stride
    )
    return lifted


def combine(lanes: Sequence[Slots], bounds: Bounds, primes: Sequence[int] = PRIMES) -> list[int]:
    """Returns the values within `bounds` that have these residues."""
    kind: Any = np.int64 if math.prod(primes[: len(lanes)]) < 2**62 and abs(bounds.low) < 2**61 else object
    values = np.full(len(lanes[0]), bounds.low, kind)
    for lane, found in enumerate(lanes):
        values = lift(values, found, lane, primes)
    within(int(values.max(initial=bounds.low)), bounds)
    return list(values.tolist())


def within(total: int, bounds: Bounds) -> int:
    if not bounds.low <= total <= bounds.high:
        raise VerificationError("A total is outside the study's bounds, so a contribution was not honest.")
    return total
