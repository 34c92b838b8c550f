"""A digest by which a party recognises its own rows, in whatever order a second reading gives them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def mark_of(columns: Sequence[NDArray[Any]]) -> bytes:
    """Reduces each row to a weighted sum of its codes, and hashes those in order. It guards only against accidents."""
    weights = np.frombuffer(hashlib.shake_128(b"cipherpool mark").digest(8 * len(columns)), "<u8") | np.uint64(1)
    rows = np.zeros(len(columns[0]), "<u8")
    for codes, weight in zip(columns, weights, strict=True):
        rows += (codes % 2**64 if codes.dtype == object else codes).astype(np.uint64) * weight
    return hashlib.sha256(np.sort(rows).tobytes()).digest()
