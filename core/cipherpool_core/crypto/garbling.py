"""The gates of a garbled circuit, on whole arrays of wires. `garbling.rs` and `transfer.rs` do the cryptography.

A circuit is an ordinary function that calls these gates. It is run three times: as a rehearsal, which measures it and
collects the evaluator's input bits, then by the garbler, and then by the evaluator.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from cipherpool_core import _native
from cipherpool_core.errors import LimitError

Bits = NDArray[np.uint8]
Labels = NDArray[np.uint64]
"""Wires, in any shape. The last axis holds a label's two halves, and in a rehearsal it is empty."""

_GATE_BYTES, _TRANSFER_BYTES = 32, 16


class Gates:
    """A rehearsal, which computes nothing."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        self.one: Labels = np.zeros(0, np.uint64)
        """The label of a wire that everyone knows to be 1. XOR with it is NOT."""
        self.choices: list[Bits] = [np.zeros(0, np.uint8)]
        self.traffic = 0
        self.shape = hashlib.sha256()
        """A digest of the gates, by which two servers see that they have built the same circuit."""
        self._most_bytes = most_bytes

    def known(self, bits: Bits) -> Labels:
        """Returns wires for bits that the garbler knows. The evaluator's label is zero whatever they are."""
        return bits[..., None] * self.one

    def inputs(self, bits: Bits) -> tuple[Labels, Labels]:
        """Returns wires for the garbler's bits and for the evaluator's. Each side passes its own."""
        self.choices.append(bits.reshape(-1))
        self._count("inputs", bits.shape, _TRANSFER_BYTES * bits.size)
        return self.known(bits), self.known(bits)

    def both(self, left: Labels, right: Labels) -> Labels:
        """Returns the AND of two arrays of wires of one shape."""
        self._count("and", left.shape[:-1], _GATE_BYTES * math.prod(left.shape[:-1]))
        return left

    def add(self, left: Labels, right: Labels, carry: Labels) -> Labels:
        """Adds numbers whose bits lie along the last axis of wires, lowest first. The last carry is dropped."""
        *rows, width, _ = left.shape
        self._count("add", left.shape[:-1], _GATE_BYTES * math.prod(rows) * (width - 1))
        return left

    def _count(self, what: str, shape: tuple[int, ...], traffic: int) -> None:
        self.shape.update(f"{what}{shape}".encode())
        self.traffic += traffic
        if self.traffic > self._most_bytes:
            raise LimitError("The circuit is too large.")


class Wired(Gates):
    """One side of a circuit. `labels` are those of the evaluator's inputs, in order, from oblivious transfer."""

    def __init__(self, native: _native.Gates, labels: bytearray, offset: bytes = bytes(16)) -> None:
        """Only the garbler has an `offset`."""
        super().__init__()
        self.native, self.one = native, np.frombuffer(offset, np.uint64)
        self._labels = np.frombuffer(labels, np.uint64)

    def inputs(self, bits: Bits) -> tuple[Labels, Labels]:
        taken, self._labels = np.split(self._labels, [2 * bits.size])
        return self.known(bits), taken.reshape(*bits.shape, 2)

    def both(self, left: Labels, right: Labels) -> Labels:
        return np.frombuffer(self.native.both(left.tobytes(), right.tobytes()), np.uint64).reshape(left.shape)

    def add(self, left: Labels, right: Labels, carry: Labels) -> Labels:
        if not left.size:
            return left
        sums = self.native.add(left.tobytes(), right.tobytes(), carry.tobytes())
        return np.frombuffer(sums, np.uint64).reshape(left.shape)


def shares_of(wires: Labels) -> Bits:
    """Returns one side's share of each wire's value. The XOR of the two sides' shares is the value."""
    return (wires[..., :1] & np.uint64(1)).astype(np.uint8).reshape(-1)
