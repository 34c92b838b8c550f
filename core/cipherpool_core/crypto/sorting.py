"""Order inside a garbled circuit. Sorting is by the bitonic network of Batcher's "Sorting Networks" (1968)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.crypto.garbling import Labels
from cipherpool_core.crypto.words import Word, choose, count_true, end_to_end


class Network:
    """Sorts by keys that are not negative, and then moves any payload as it has moved the first `count` of them."""

    def __init__(self, keys: Word, count: int) -> None:
        self._gates, self._exchanges = keys.gates, list[tuple[NDArray[np.intp], NDArray[np.intp], Labels]]()
        self._order = self._sort(keys.wires.copy(), keys.width, count)

    def sorted(self, payloads: Labels) -> Labels:
        rows = payloads.copy()
        for exchange in self._exchanges:
            self._swap(rows, *exchange)
        return rows[self._order]

    def unsorted(self, payloads: Labels) -> Labels:
        """The inverse of `sorted`, where all the rows were sorted."""
        rows = payloads[np.argsort(self._order)]
        for exchange in reversed(self._exchanges):
            self._swap(rows, *exchange)
        return rows

    def _swap(self, rows: Labels, a: NDArray[np.intp], b: NDArray[np.intp], swaps: Labels) -> None:
        change = self._gates.both(*np.broadcast_arrays(swaps, rows[a] ^ rows[b]))
        rows[a] ^= change
        rows[b] ^= change

    def _sort(self, rows: Labels, width: int, count: int) -> NDArray[np.intp]:
        size, kept = (1 << (max(n, 1) - 1).bit_length() for n in (len(rows), min(count, len(rows))))
        order = np.where(np.arange(size) < len(rows), np.arange(size), -1)  # -1 is past any row, and takes no gate.

        def exchange(order: NDArray[np.intp], mask: int) -> None:
            """Puts the smaller row first, in each pair of places that differ by these bits."""
            first = np.flatnonzero(np.arange(len(order)) < np.arange(len(order)) ^ mask)
            empty = first[order[first] < 0]
            order[empty], order[empty ^ mask] = order[empty ^ mask], -1
            first = first[order[first ^ mask] >= 0]
            a, b = order[first], order[first ^ mask]
            left, right = (Word(self._gates, rows[at], 0, 2**width - 1) for at in (a, b))
            self._exchanges.append((a, b, (right < left).bits(1)))
            self._swap(rows, *self._exchanges[-1])

        for power in range(1, kept.bit_length()):
            for mask in (2**power - 1, *_halvings(2 ** (power - 1))):
                exchange(order, mask)
        while len(order) > kept:
            exchange(order, 2 * kept - 1)
            order = order.reshape(-1, 2, kept)[:, 0].flatten()
            for mask in _halvings(kept):
                exchange(order, mask)
        return order[: min(count, len(rows))]


def smallest(keys: Word, payloads: Labels, count: int) -> Labels:
    """Returns the payloads of the `count` rows with the smallest keys, in order. The keys must not be negative."""
    return Network(keys, count).sorted(payloads)


def ranked(values: Word, taken: Word, rank: Word) -> Word:
    """Returns the value that has `rank` others before it, among those along the last axis that are taken.

    It fixes one bit at a time, from the top, at three gates for each value and bit. Past the last, all bits are 1.
    """
    digits: list[Labels] = []
    for at in reversed(range(values.width)):
        lower = taken & ~values.bit(at)
        rest = rank - count_true(lower)
        rank = choose(rest.negative, rank, rest).within(0, rank.high)
        digits.insert(0, np.broadcast_to((~rest.negative).bits(1), (*taken.shape[:-1], 1, values.wires.shape[-1])))
        taken = replace(lower, wires=lower.wires ^ (taken & ~rest.negative[None]).bits(1))
    return Word(values.gates, end_to_end(digits), 0, 2**values.width - 1) if digits else values.like(0)


def _halvings(size: int) -> Iterator[int]:
    while size := size // 2:
        yield size
