"""AES's byte arithmetic, in a form that suits slots.

A byte x is held as its characters chi_u(x) = (-1)^Tr(3^u x), for u from 0 to 254. Then:

    x XOR y    is the product, character by character
    3^k x      is the same characters, k places on
    S(x)       is one public matrix times them
"""

from functools import cache, reduce
from operator import xor

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.int64]

LOG_OF_TWO = 25
"""The logarithm of 2 to base 3 in the AES field: 2 is 3^25."""

ROUNDS = 10


@cache
def _powers() -> Table:
    """Returns the powers of 3, which generates the field's non-zero elements."""
    powers = [1]
    for _ in range(254):
        doubled = powers[-1] << 1
        powers.append(powers[-1] ^ (doubled ^ 0x11B if doubled > 0xFF else doubled))
    return np.array(powers)


@cache
def sbox() -> Table:
    inverses = np.zeros(256, np.int64)
    inverses[_powers()] = _powers()[-np.arange(255)]
    return np.asarray(reduce(xor, ((inverses * 0x101 >> 8 - turn) & 0xFF for turn in range(5))) ^ 0x63)


@cache
def characters() -> Table:
    """Returns chi_u(x), indexed by u and x. Row 255 repeats row 0, so that a shift by one place needs no wrapping."""
    exponents = np.arange(255)
    traces = reduce(xor, (_powers()[(exponents << squarings) % 255] for squarings in range(8)))
    table = np.ones((256, 256), np.int64)
    table[:, _powers()] = 1 - 2 * traces[(np.arange(256)[:, None] + exponents) % 255]
    return table


@cache
def bit_signs() -> Table:
    """Returns signs indexed by bit and x: -1 where that bit of x is set. Each row is one of the characters."""
    return 1 - 2 * (np.arange(256) >> np.arange(8)[:, None] & 1)


def after_sbox(signs: Table, prime: int) -> Table:
    """Returns the matrix that takes x's characters to these signs of S(x): their Fourier coefficients.

    S is a permutation, so they have no constant term.
    """
    matrix = signs[:, sbox()] @ characters().T * pow(256, -1, prime) % prime
    matrix[:, 255] = 0
    return matrix


def round_keys(key: bytes) -> Table:
    """Returns the round keys, by the key expansion of FIPS-197, section 5.2."""
    words, constant = list(np.frombuffer(key, np.uint8).astype(np.int64).reshape(4, 4)), 0
    while len(words) < 4 * (ROUNDS + 1):
        word = words[-1]
        if len(words) % 4 == 0:
            word = sbox()[np.roll(word, -1)] ^ [_powers()[LOG_OF_TWO * constant % 255], 0, 0, 0]
            constant += 1
        words.append(words[-4] ^ word)
    return np.reshape(words, (ROUNDS + 1, 16))
