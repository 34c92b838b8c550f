"""How a party encodes its input as bytes, and how the evaluator computes on them once it has removed AES.

The result is some pages, in which each slot belongs to one output or to none. An output is the sum of its slots. The
evaluator masks every slot and reveals only the sums of its masks, so adding up needs no rotation.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto.lanes import within
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.circuit import Circuit, Grid, Vector
from cipherpool_core.protocols.prefhe_aes.packing import Packing

CHECKS = 8
"""The number of slots in each page that must be zero. After a noise overflow, they all are with probability 2^-156."""

NONE = -1


def nonzero(prime: int) -> int:
    return 1 + secrets.randbelow(prime - 1)


def in_blocks(by_bit: Table, otherwise: int) -> Table:
    """Reshapes one entry for each bit of a contribution, lowest bit first, into an array by block, bit and byte."""
    whole = np.pad(by_bit, (0, -len(by_bit) % 128), constant_values=otherwise)
    return whole.reshape(-1, 16, 8).transpose(0, 2, 1)


def bits_of(data: bytes) -> Table:
    return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").astype(np.int64)


@dataclass(frozen=True)
class Encoding(ABC):
    plan: Plan
    grid: Grid

    @property
    @abstractmethod
    def packing(self) -> Packing: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def pack(self, party: str, rows: Rows) -> bytes: ...

    @abstractmethod
    def owners(self) -> list[Table]:
        """Returns, for each page, the output to which each slot belongs, or `NONE`."""

    @abstractmethod
    def evaluate(self, last_round: "LastRound", ciphertexts: Mapping[str, bytes]) -> tuple[list[Vector], Table]:
        """Returns the pages of the result, and a number to add to each output."""

    @abstractmethod
    def totals(self, outputs: Sequence[int]) -> list[int]: ...

    @cached_property
    def sums(self) -> int:
        return self.outputs + CHECKS * len(self.owners())

    def add_up(self, pages: Sequence[Table]) -> Table:
        """Returns the sum of each output's slots, followed by the check slots."""
        outputs, checks = np.zeros(self.outputs + 1, np.int64), []
        for page, owners in zip(pages, self.owners(), strict=True):
            np.add.at(outputs, owners, page)
            checks.append(page[owners == NONE][-CHECKS:])
        return np.asarray(np.concatenate([outputs[:-1], *checks]) % self.grid.prime)

    def unmask(self, masked: Table, mask: Table) -> list[int]:
        if not len(masked) == len(mask) == self.sums:
            raise VerificationError("A half of the result has the wrong length.")
        plain = (masked - mask) % self.grid.prime
        if plain[self.outputs :].any():
            raise VerificationError("The result fails its check: a key or an enrolment was malformed.")
        return self.totals(plain[: self.outputs].tolist())


@dataclass(frozen=True)
class LastRound:
    circuit: Circuit
    packing: Packing
    states: Sequence[Vector]
    keys: Sequence[Vector]

    def weighed(self, ciphertexts: Mapping[str, bytes], weights: Mapping[str, Table]) -> Iterator[Vector]:
        """Yields, for each batch, slots that add up to (b - 1/2) times the weight of each plaintext bit b."""
        prime, factors = self.circuit.grid.prime, {}
        for party, data in ciphertexts.items():
            factors[party] = in_blocks((2 * bits_of(data) - 1) * weights[party] * ((prime + 1) // 2) % prime, 0)
        for batch, pair in enumerate(zip(self.states, self.keys, strict=True)):
            yield self.circuit.last_round(*pair, self.packing.arrange(batch, factors, 0))


@dataclass(frozen=True)
class Sums(Encoding):
    """A pooled vector, packed bitwise. A wide total is split into limbs, whose sums over the parties fit a slot."""

    @cached_property
    def limb_bits(self) -> int:
        return ((self.grid.prime - 1) // len(self.plan.parties) + 1).bit_length() - 1

    @cached_property
    def widths(self) -> list[int]:
        """Returns the width in bits of each slot of one group."""
        return [(slot.bounds.high - slot.bounds.low).bit_length() for slot in self.plan.circuit.group_slots]

    @property
    def length(self) -> int:
        return -(-sum(self.widths) * self.plan.circuit.groups // 8)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.grid, dict.fromkeys(self.plan.parties, self.length))

    @cached_property
    def _limbs(self) -> list[tuple[int, int, int]]:
        """Returns each limb as the index of its entry in the vector, its lowest bit in that entry, and its width."""
        widths, most = self.widths * self.plan.circuit.groups, self.limb_bits
        return [(at, low, min(most, width - low)) for at, width in enumerate(widths) for low in range(0, width, most)]

    @property
    def outputs(self) -> int:
        return len(self._limbs)

    def pack(self, party: str, rows: Rows) -> bytes:
        packed = used = 0
        slots = zip(self.plan.circuit.group_slots, self.widths, strict=True)
        for entry, (slot, width) in zip(rows.vector, list(slots) * self.plan.circuit.groups, strict=True):
            packed |= within(entry, slot.bounds) - slot.bounds.low << used
            used += width
        return packed.to_bytes(self.length, "little")

    def owners(self) -> list[Table]:
        by_bit = in_blocks(np.repeat(np.arange(self.outputs), [width for *_, width in self._limbs]), NONE)
        everyone, batches = dict.fromkeys(self.plan.parties, by_bit), range(len(self.packing.batches))
        return [self.grid.of_bits(self.packing.arrange(batch, everyone, NONE), NONE) for batch in batches]

    def evaluate(self, last_round: LastRound, ciphertexts: Mapping[str, bytes]) -> tuple[list[Vector], Table]:
        """A secret factor turns any count of parties but zero into a uniform number."""
        prime, slots = self.grid.prime, self.plan.circuit.group_slots
        factors = [nonzero(prime) if slots[at % len(slots)].zero_test else 1 for at, *_ in self._limbs]
        limbs = [factor << np.arange(width) for factor, (*_, width) in zip(factors, self._limbs, strict=True)]
        weights = np.pad(joined := np.concatenate(limbs), (0, 8 * self.length - len(joined)))
        halves = np.array([limb.sum() * len(ciphertexts) % prime * ((prime + 1) // 2) for limb in limbs])
        return list(last_round.weighed(ciphertexts, dict.fromkeys(ciphertexts, weights))), halves

    def totals(self, outputs: Sequence[int]) -> list[int]:
        slots, parties = self.plan.circuit.group_slots * self.plan.circuit.groups, len(self.plan.parties)
        totals = [slot.bounds.low * parties for slot in slots]
        for (at, low, width), limb in zip(self._limbs, outputs, strict=True):
            totals[at] += (
                bool(limb) if slots[at].zero_test else within(limb, Bounds(0, parties * (2**width - 1))) << low
            )
        return totals
