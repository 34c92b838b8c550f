"""Where each slot of a circuit sits in BFV plaintexts, so that no total can wrap.

A lane is one plaintext prime with its own keys. A slot rides in as many lanes as its largest possible
total needs, and is put together again by the Chinese remainder theorem. A lane is cut into pages of one
plaintext each. Every page starts with check slots, to which each party adds values that anyone can
derive: noise overflow, corruption or a wrong set of contributions then gives an error, never a number.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cipherpool_core import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.identity import digest
from cipherpool_core.plan.circuit import Circuit, Slot

CHECKS = 5  # Five 31-bit values match by chance once in 2^155.
_ROOM = bfv.RING - CHECKS


@dataclass(frozen=True)
class Page:
    number: int
    lane: int
    positions: bfv.Slots
    """The places in the circuit's vector that follow the check slots."""

    @property
    def context(self) -> bfv.Context:
        return bfv.context(bfv.PRIMES[self.lane])

    @property
    def used(self) -> int:
        return CHECKS + len(self.positions)

    def checks(self, scope: str, party: str, revision: int) -> bfv.Slots:
        seed = digest("prefhe-check", scope, party, revision, self.number)
        return np.frombuffer(seed, dtype="<u4")[:CHECKS].astype(np.int64)


@dataclass(frozen=True)
class Layout:
    circuit: Circuit
    parties: int

    @cached_property
    def widths(self) -> list[int]:
        """How many lanes each slot of a group needs."""
        needed = {slot: self._width(slot) for slot in set(self.circuit.group_slots)}
        return [needed[slot] for slot in self.circuit.group_slots]

    @property
    def lanes(self) -> int:
        return max(self.widths)

    @property
    def contexts(self) -> list[bfv.Context]:
        return [bfv.context(prime) for prime in bfv.PRIMES[: self.lanes]]

    @cached_property
    def pages(self) -> list[Page]:
        widths = np.tile(self.widths, self.circuit.groups)
        pages: list[Page] = []
        for lane in range(self.lanes):
            positions = np.flatnonzero(widths > lane)
            for start in range(0, len(positions), _ROOM):
                pages.append(Page(len(pages), lane, positions[start : start + _ROOM]))
        return pages

    @cached_property
    def zero_tests(self) -> np.typing.NDArray[np.bool_]:
        return np.tile([slot.zero_test for slot in self.circuit.group_slots], self.circuit.groups)

    def each(self, blobs: Sequence[bytes]) -> Iterator[tuple[Page, bytes]]:
        if len(blobs) != len(self.pages):
            raise VerificationError("A message does not have the number of ciphertexts that the study needs.")
        return zip(self.pages, blobs, strict=True)

    def pack(self, page: Page, vector: Sequence[int], scope: str, party: str, revision: int) -> bfv.Slots:
        prime = bfv.PRIMES[page.lane]
        residues = [vector[position] % prime for position in page.positions.tolist()]
        return np.concatenate([page.checks(scope, party, revision), residues])

    def unpack(self, plaintexts: Sequence[bfv.Slots], scope: str, counted: Mapping[str, int]) -> list[int]:
        """The totals, with 0 or 1 for each zero test."""
        slots = self.circuit.group_slots * self.circuit.groups
        totals = [slot.bounds.low * self.parties for slot in slots]
        for page, plaintext in zip(self.pages, plaintexts, strict=True):
            prime = bfv.PRIMES[page.lane]
            expected = sum(page.checks(scope, party, revision) for party, revision in counted.items())
            if ((plaintext[:CHECKS] - expected) % prime).any():
                raise VerificationError("The result fails its check: it is not the sum of the signed contributions.")
            # Garner's method: each lane corrects the total by a multiple of the lanes before it.
            stride = math.prod(bfv.PRIMES[: page.lane])
            inverse = pow(stride, -1, prime)
            for position, residue in zip(page.positions.tolist(), plaintext[CHECKS : page.used].tolist(), strict=True):
                totals[position] += (residue - totals[position]) * inverse % prime * stride
        return [self._checked(slot, total, len(counted)) for slot, total in zip(slots, totals, strict=True)]

    def _width(self, slot: Slot) -> int:
        span, lanes = (slot.bounds.high - slot.bounds.low) * self.parties, 1
        while lanes <= len(bfv.PRIMES) and math.prod(bfv.PRIMES[:lanes]) <= span:
            lanes += 1
        return lanes

    @staticmethod
    def _checked(slot: Slot, total: int, contributors: int) -> int:
        if slot.zero_test:
            return int(total != 0)
        if not slot.bounds.low * contributors <= total <= slot.bounds.high * contributors:
            raise VerificationError("A total is outside the study's bounds, so a contribution was not honest.")
        return total
