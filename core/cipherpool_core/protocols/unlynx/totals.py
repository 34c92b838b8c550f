"""Section 6.2: each party sends its own totals, and the aggregators add them up."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.board import Board


class TotalsBoard(Board):
    @cached_property
    def _total(self) -> "np.typing.NDArray[np.void]":
        total = self.add((verdict.total for verdict in self.turn.all(m.VERDICT).values()), self.vector_bytes)
        return np.frombuffer(total, f"V{self.parameters.ciphertext_bytes}")

    @cached_property
    def zero_tests(self) -> list[bool]:
        """For each ciphertext."""
        circuit = self.scope.plan.circuit
        slots = zip(circuit.group_slots * circuit.groups, self.parameters.limbs, strict=True)
        return [slot.zero_test for slot, limbs in slots for _ in limbs.weights]

    @cached_property
    def to_blind(self) -> Sequence[bytes]:
        """A count times a secret factor shows only whether it is zero."""
        return [self._total[self.zero_tests].tobytes()]

    @cached_property
    def totals(self) -> m.Totals:
        result = self._total.copy()
        result[self.zero_tests] = np.frombuffer(self.blinded[0], result.dtype)
        return m.Totals(parties=self.parties, ciphertexts=result.tobytes())
