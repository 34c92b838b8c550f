"""Vectors modulo a prime of 33 to 48 bits: pads and orders that follow from a seed, and how vectors are packed."""

import hashlib

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Bytes32, Record

Residues = NDArray[np.int64]


class Secret(Record):
    value: Bytes32


def xor_stream(key: bytes, data: bytes, number: int = 0) -> bytes:
    """Hides or recovers data with one of a 256-bit key's streams, by AES in counter mode."""
    counter = modes.CTR(number.to_bytes(8, "big") + bytes(8))
    return Cipher(algorithms.AES256(key), counter).encryptor().update(data)


def stream(key: bytes, length: int, number: int = 0) -> bytes:
    return xor_stream(key, bytes(length), number)


def uniform(key: bytes, prime: int, count: int, low: int = 0) -> Residues:
    """Returns residues from `low` up. One that falls outside is drawn again, so that they are exactly uniform."""

    def draw(count: int, number: int) -> Residues:
        return np.asarray(np.frombuffer(stream(key, 8 * count, number), "<i8") & (2 ** prime.bit_length() - 1))

    values, attempt = draw(count, 0), 0
    while len(outside := np.flatnonzero((values < low) | (values >= prime))):
        values[outside] = draw(len(outside), attempt := attempt + 1)
    return values


def permutation(seed: bytes, size: int) -> Residues:
    """Returns a permutation derived from the seed. It sorts by 128 random bits per place, so ties are negligible."""
    return np.asarray(np.lexsort(np.frombuffer(hashlib.shake_256(seed).digest(16 * size), "<u8").reshape(2, size)))


def packed_bytes(prime: int) -> int:
    return -(-prime.bit_length() // 8)


def pack(values: Residues, prime: int) -> bytes:
    """Returns the low 32 bits of every value, and then the remaining one or two bytes of every value."""
    return values.astype("<u4").tobytes() + (values >> 32).astype(f"<u{packed_bytes(prime) - 4}").tobytes()


def unpack(blob: bytes, prime: int, count: int | None = None) -> Residues:
    width = packed_bytes(prime)
    count = len(blob) // width if count is None else count
    if len(blob) != count * width:
        raise VerificationError("It does not have the number of values that the study needs.")
    values = np.frombuffer(blob, f"<u{width - 4}", offset=4 * count).astype(np.int64) << 32
    values |= np.frombuffer(blob, "<u4", count)
    if values.max(initial=0) >= prime:
        raise VerificationError("It holds a value that is not a residue.")
    return values
