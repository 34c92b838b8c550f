"""Where each slot of a circuit sits in BFV plaintexts, so that no total can wrap.

A lane is one plaintext prime with its own keys. A slot is computed in as many lanes as its largest possible total
needs, and is put together again by the Chinese remainder theorem. A lane is cut into pages of one plaintext each. Every
page starts with check slots, to which each party adds values that anyone can derive: noise overflow, corruption or a
wrong set of contributions then gives an error, never a number.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache, cached_property

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.circuit import Circuit

ROOM = bfv.RING - CHECKS


@dataclass(frozen=True)
class Page:
    number: int
    lane: int
    positions: bfv.Slots
    """The indices of the vector's entries that this page holds after its check slots."""

    suite: bfv.Suite = bfv.POOLED

    @property
    def context(self) -> bfv.Context:
        return bfv.context(bfv.PRIMES[self.lane], self.suite)

    @property
    def used(self) -> int:
        return CHECKS + len(self.positions)

    def checks(self, scope: str, party: str, revision: int) -> bfv.Slots:
        seed = digest("prefhe-check", scope, party, revision, self.number)
        return np.frombuffer(seed, dtype="<u4")[:CHECKS].astype(np.int64)

    def expected(self, scope: str, counted: Mapping[str, int]) -> bfv.Slots:
        return sum((self.checks(scope, *revision) for revision in counted.items()), np.zeros(CHECKS, np.int64))

    def check(self, plaintext: bfv.Slots, scope: str, counted: Mapping[str, int]) -> None:
        if ((plaintext[:CHECKS] - self.expected(scope, counted)) % bfv.PRIMES[self.lane]).any():
            raise VerificationError("The result fails its check: it is not made from the signed contributions.")


class Pages(ABC):
    """The lanes of a study, and the ciphertexts of its result."""

    @property
    @abstractmethod
    def suites(self) -> list[bfv.Suite]:
        """Returns the BFV parameters of each lane."""

    @property
    @abstractmethod
    def pages(self) -> list[Page]: ...

    @abstractmethod
    def upload_bytes(self, party: str) -> int: ...

    @abstractmethod
    def unpack(self, plaintexts: Sequence[bfv.Slots], scope: str, counted: Mapping[str, int]) -> list[int]:
        """Returns the totals, with 0 or 1 for each zero test."""

    def description(self) -> list[object]:
        """Returns what the layout adds to the study's digest."""
        pages = [(page.lane, page.used) for page in self.pages]
        return [bfv.PRIMES[: self.lanes], list(map(astuple, self.suites)), CHECKS, pages]

    @property
    def lanes(self) -> int:
        return len(self.suites)

    @property
    def contexts(self) -> list[bfv.Context]:
        return [bfv.context(prime, suite) for prime, suite in zip(bfv.PRIMES, self.suites, strict=False)]

    @cached_property
    def result_bytes(self) -> int:
        return sum(page.suite.ciphertext_bytes for page in self.pages)

    def each(self, blobs: Sequence[bytes]) -> Iterator[tuple[Page, bytes]]:
        return zip(self.pages, exactly(len(self.pages), blobs), strict=True)


def exactly(count: int, blobs: Sequence[bytes]) -> Sequence[bytes]:
    if len(blobs) != count:
        raise VerificationError("A message does not have the number of ciphertexts that the study needs.")
    return blobs


@dataclass(frozen=True)
class Layout(Pages):
    """The layout of a pooled sum, in which each contribution has the same pages as the result."""

    circuit: Circuit
    parties: int
    noise: Noise | None = None

    def bounds(self, contributors: int) -> list[Bounds]:
        """Returns the bounds of each total of a group, with room for any noise."""
        return self.circuit.summed(contributors, self.noise.widened if self.noise else None)

    @cached_property
    def widths(self) -> list[int]:
        """Returns how many lanes each slot of a group needs."""
        return list(map(cache(lanes.width), self.bounds(self.parties)))

    @cached_property
    def suites(self) -> list[bfv.Suite]:
        return [bfv.POOLED] * max(self.widths)

    @cached_property
    def pages(self) -> list[Page]:
        widths = np.tile(self.widths, self.circuit.groups)
        pages: list[Page] = []
        for lane in range(self.lanes):
            positions = np.flatnonzero(widths > lane)
            for start in range(0, len(positions), ROOM):
                pages.append(Page(len(pages), lane, positions[start : start + ROOM]))
        return pages

    @cached_property
    def zero_tests(self) -> np.typing.NDArray[np.bool_]:
        return np.tile([slot.zero_test for slot in self.circuit.group_slots], self.circuit.groups)

    def description(self) -> list[object]:
        return [*super().description(), self.widths]

    def upload_bytes(self, party: str) -> int:
        return self.result_bytes

    def pack(self, page: Page, vector: Sequence[int], scope: str, party: str, revision: int) -> bfv.Slots:
        return np.concatenate([page.checks(scope, party, revision), self.residues(page, vector)[CHECKS:]])

    def residues(self, page: Page, vector: Sequence[int]) -> bfv.Slots:
        """Returns the page's entries of the vector modulo its prime, after zeros in the check slots."""
        prime = bfv.PRIMES[page.lane]
        return np.array([0] * CHECKS + [vector[position] % prime for position in page.positions.tolist()])

    def unpack(self, plaintexts: Sequence[bfv.Slots], scope: str, counted: Mapping[str, int]) -> list[int]:
        slots = self.circuit.group_slots * self.circuit.groups
        totals = np.array([bounds.low for bounds in self.bounds(self.parties)] * self.circuit.groups, object)
        for page, plaintext in zip(self.pages, plaintexts, strict=True):
            page.check(plaintext, scope, counted)
            totals[page.positions] = lanes.lift(totals[page.positions], plaintext[CHECKS : page.used], page.lane)
        found = zip(slots, totals.tolist(), self.bounds(len(counted)) * self.circuit.groups, strict=True)
        return [int(total != 0) if slot.zero_test else lanes.within(total, bounds) for slot, total, bounds in found]
