"""Sorts rows inside a garbled circuit, by the bitonic network of Batcher's "Sorting Networks" (1968)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.crypto.garbling import Labels
from cipherpool_core.crypto.words import Word, end_to_end


def smallest(keys: Word, payloads: Labels, count: int) -> Labels:
    """Returns the payloads of the `count` rows with the smallest keys, in order. The keys must not be negative."""
    rows, gates, width = end_to_end([keys.wires, payloads]), keys.gates, keys.width
    size, kept = (1 << (max(n, 1) - 1).bit_length() for n in (len(rows), min(count, len(rows))))
    order = np.where(np.arange(size) < len(rows), np.arange(size), -1)  # -1 is larger than any row, and takes no gate.

    def exchange(order: NDArray[np.intp], mask: int) -> None:
        """Puts the smaller row first, in each pair of places that differ by these bits."""
        first = np.flatnonzero(np.arange(len(order)) < np.arange(len(order)) ^ mask)
        empty = first[order[first] < 0]
        order[empty], order[empty ^ mask] = order[empty ^ mask], -1
        first = first[order[first ^ mask] >= 0]
        a, b = order[first], order[first ^ mask]
        left, right = (Word(gates, rows[at, :width], 0, 2**width - 1) for at in (a, b))
        change = gates.both(*np.broadcast_arrays((right < left).bits(1), rows[a] ^ rows[b]))
        rows[a] ^= change
        rows[b] ^= change

    for power in range(1, kept.bit_length()):
        for mask in (2**power - 1, *_halvings(2 ** (power - 1))):
            exchange(order, mask)
    while len(order) > kept:
        exchange(order, 2 * kept - 1)
        order = order.reshape(-1, 2, kept)[:, 0].flatten()
        for mask in _halvings(kept):
            exchange(order, mask)
    return rows[order[: min(count, len(rows))], width:]


def _halvings(size: int) -> Iterator[int]:
    while size := size // 2:
        yield size
