"""Paillier's cryptosystem, with g = n + 1. The loops over many ciphertexts are in Rust."""

import math
import os
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cipherpool_core import _native
from cipherpool_core.errors import VerificationError

Bits = Literal[2048, 3072, 4096]
DEFAULT_BITS: Bits = 3072
WEIGHT_BITS = 31
"""A plaintext that is encrypted in bulk must have an absolute value below 2 to this power."""

_SMALL = 2**16


def to_bytes(number: int, length: int = 0) -> bytes:
    return number.to_bytes(length or -(-number.bit_length() // 64) * 8 or 8, "little")


def from_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _power(base: int, exponent: int, modulus: int) -> int:
    return from_bytes(_native.Modulus(to_bytes(modulus)).power(to_bytes(base), to_bytes(exponent)))


class PublicKey:
    def __init__(self, n: int, bits: int) -> None:
        if n.bit_length() != bits or n % 2 == 0:
            raise VerificationError(f"A Paillier key is not an odd number of {bits} bits.")
        self.n, self.square, self.width = n, n * n, bits // 4
        self._modulus = _native.Modulus(self.dump(self.square))

    def dump(self, ciphertext: int) -> bytes:
        return to_bytes(ciphertext, self.width)

    def encrypt(self, plain: int) -> int:
        """Encrypts by the textbook method, with a uniform n-th power."""
        return (1 + self.n * plain) * _power(1 + secrets.randbelow(self.n - 1), self.n, self.square) % self.square

    def encrypt_many(self, plains: NDArray[np.int64], noises: bytes) -> bytes:
        """Encrypts each plaintext with its own noise, from `SecretKey.noises`. A noise must be used only once."""
        offset = 2**WEIGHT_BITS
        if np.abs(plains).max(initial=0) >= offset:
            raise ValueError("too large to encrypt in bulk")
        lowest, shifted = self.dump((1 - self.n * offset) % self.square), (plains + offset).astype("<u4")
        return self._modulus.encrypt(self.dump(self.n), lowest, noises, shifted.tobytes())

    def inner_products(self, ciphertexts: bytes, vectors: Sequence[tuple[Sequence[int], int]]) -> list[int]:
        """Returns the encrypted inner product of the ciphertexts with each plain vector.

        Each vector comes with a number of bits, and its entries have absolute values below 2 to that power. The results
        are not re-randomised. The work does not depend on the entries.
        """
        lists = [(b"".join(to_bytes(x + (1 << bits), 16) for x in vector), bits + 1) for vector, bits in vectors]
        try:
            product, *raised = map(from_bytes, self._modulus.products(ciphertexts, lists))
            inverse = pow(product, -1, self.square)  # There is one only if every ciphertext is a unit.
        except ValueError:
            raise VerificationError("A Paillier ciphertext is not a unit modulo the square of its key.") from None
        offsets = (pow(inverse, 1 << bits, self.square) for _, bits in vectors)
        return [total * offset % self.square for total, offset in zip(raised, offsets, strict=True)]


class SecretKey:
    def __init__(self, p: int, q: int) -> None:
        self._p, self._q = sorted((p, q))
        self.public = PublicKey(p * q, 2 * p.bit_length())
        self._tables: dict[int, _native.NoiseTables] = {}

    @classmethod
    def generate(cls, bits: Bits = DEFAULT_BITS) -> "SecretKey":
        return cls(*(from_bytes(_native.random_prime(bits // 2)) for _ in range(2)))

    @classmethod
    def load(cls, data: bytes) -> "SecretKey":
        return cls(from_bytes(data[: len(data) // 2]), from_bytes(data[len(data) // 2 :]))

    def export_secret(self) -> bytes:
        return to_bytes(self._p) + to_bytes(self._q)

    def decrypt(self, ciphertext: int) -> int:
        n, square, order = self.public.n, self.public.square, (self._p - 1) * (self._q - 1)
        if not 0 < ciphertext < square or math.gcd(ciphertext, n) != 1:
            raise VerificationError("A Paillier ciphertext is not a unit modulo the square of its key.")
        return (_power(ciphertext, order, square) - 1) // n * pow(order, -1, n) % n

    def noises(self, count: int, in_all: int = 0) -> bytes:
        """Returns fresh encryptions of zero, for `encrypt_many`. A larger `in_all` builds larger tables."""
        wanted = max(count, in_all)
        width = max([*self._tables, min(range(2, 11), key=lambda width: (wanted + 2**width) / width)])
        if width not in self._tables:
            self._tables = {width: _native.NoiseTables(*self._bases, width)}
        return self._tables[width].draw(count, os.cpu_count() or 1)

    @cached_property
    def _bases(self) -> tuple[tuple[bytes, bytes], tuple[bytes, bytes]]:
        return _base(self._p), _base(self._q)

    def __repr__(self) -> str:
        return f"SecretKey({self.public.n.bit_length()} bits)"


def _base(prime: int) -> tuple[bytes, bytes]:
    """Returns the prime's square, and a random n-th power modulo that square.

    The power's order lacks no small factor of prime - 1, so it nearly always generates all the n-th powers, and
    otherwise a subgroup of them.
    """
    factors: list[int] = []
    for small in range(2, _SMALL):
        if (prime - 1) % small == 0 and all(small % factor for factor in factors):
            factors.append(small)
    while True:
        root = 2 + secrets.randbelow(prime - 2)
        if all(_power(root, (prime - 1) // factor, prime) != 1 for factor in factors):
            return to_bytes(prime**2), to_bytes(_power(root, prime, prime**2), len(to_bytes(prime**2)))
