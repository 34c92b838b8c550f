"""The primes of additive shares, and the BFV parameters with which two servers multiply shares modulo each.

The lattice arithmetic is the `fhe` crate's, through `products.rs`. Only the servers use it.
"""

from functools import cache

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto.pads import Residues

DEGREE = _native.Products.DEGREE
NARROW = 2**40 + 1 - 9 * 2 * DEGREE
"""A prime for the studies that fit one of 40 bits. Like the others, it allows packing in slots."""
WIDE = tuple(2**48 + 1 - k * 2**32 for k in (30, 33, 51, 61, 63, 73, 79, 90))
"""Primes that are 1 modulo 2^32, which makes shares of small numbers cheap to add up in a garbled circuit."""
_SPARE_BITS = 86
"""The bits of the ciphertext modulus beyond twice the prime's. A product of at most 2^25 entries has less than 2^30
times the prime in noise, and the flooding is 2^83 times the prime."""


def modulus_sizes(prime: int) -> list[int]:
    """Returns the bits of each ciphertext modulus. A reply keeps only the first, which has 14 more than the prime."""
    total = 2 * prime.bit_length() + _SPARE_BITS
    first = max(prime.bit_length() + 14, -(-total // 3))
    return [first, (total - first) // 2, (total - first + 1) // 2]


def flood_bits(prime: int) -> int:
    """Returns the size of the flooding noise, which takes a quarter of the room that decryption has."""
    return sum(modulus_sizes(prime)) - prime.bit_length() - 3


def fresh_bytes(prime: int) -> int:
    """Returns about how many bytes a fresh ciphertext takes. Its second half travels as a seed."""
    return DEGREE * sum(modulus_sizes(prime)) // 8


def reply_bytes(prime: int) -> int:
    """Returns about how many bytes each half of a reply takes."""
    return DEGREE * modulus_sizes(prime)[0] // 8


@cache
def scheme(prime: int) -> _native.Products:
    return _native.Products(prime, modulus_sizes(prime), flood_bits(prime))


def words(values: Residues) -> bytes:
    return values.astype("<i8", copy=False).tobytes()


def times(left: Residues, right: Residues, prime: int) -> Residues:
    """Multiplies two plain arrays of one shape, entry by entry."""
    return np.frombuffer(_native.times(prime, words(left), words(right)), "<i8").reshape(left.shape)
