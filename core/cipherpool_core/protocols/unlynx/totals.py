"""Section 6.2: each party sends its own totals, and the aggregators add them up."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.runtime.extensions.transcript import CheatError


class TotalsBoard(Board):
    @cached_property
    def _total(self) -> "np.typing.NDArray[np.void]":
        total = self.add((verdict.total for verdict in self.ctx.all(m.VERDICT).values()), self.vector_bytes)
        return np.frombuffer(total, f"V{self.parameters.ciphertext_bytes}")

    @cached_property
    def zero_tests(self) -> list[bool]:
        """Returns, for each ciphertext, whether it belongs to a zero test."""
        circuit = self.scope.plan.circuit
        slots = zip(circuit.group_slots * circuit.groups, self.parameters.limbs, strict=True)
        return [slot.zero_test for slot, limbs in slots for _ in limbs.weights]

    @cached_property
    def to_blind(self) -> Sequence[bytes]:
        """Returns the zero tests' ciphertexts. A count times a secret factor shows only whether it is zero."""
        return [self._total[self.zero_tests].tobytes()]

    @cached_property
    def totals(self) -> m.Totals:
        result = self._total.copy()
        result[self.zero_tests] = np.frombuffer(self.blinded[0], result.dtype)
        if noise := self.parameters.noise:
            lists, size = iter(self.ctx.all(m.SHUFFLED)[self.aggregators[-1]].lists), result.itemsize
            for at, (coins, released) in enumerate(zip(self.parameters.coins, noise.budget.released, strict=True)):
                terms = [result[at].tobytes(), *itertools.islice(lists, len(coins))]
                result[at] = self.add(terms if released else [], size)
        return m.Totals(parties=self.parties, ciphertexts=result.tobytes())

    def _to_shuffle(self, name: str) -> Iterator[tuple[bytes, bytes]]:
        """Yields each noise list with its proof context: the public list, or the previous aggregator's shuffle."""
        at, multiples = self.aggregators.index(name), self.group.multiples
        before = self.ctx.all(m.SHUFFLED)[self.aggregators[at - 1]].lists if at else None
        for number, coin in enumerate(itertools.chain(*self.parameters.coins)):
            public = multiples([0, coin.value]) * coin.ones + multiples([0, 0]) * coin.zeros
            yield before[number][: len(public)] if before else public, self.in_round(m.SHUFFLED, name) + b"%d" % number

    def shuffle(self) -> m.Made:
        return m.Made(
            lists=[self.group.shuffle(self.key, x, 1, context) for x, context in self._to_shuffle(self.ctx.me)]
        )

    def check_shuffled(self, names: Iterable[str]) -> None:
        for name in names:
            made = self.said(m.SHUFFLED, name).lists
            pairs = zip(self._to_shuffle(name), made, strict=True)
            checks = (self.group.check_shuffled(self.key, given, 1, own, context) for (given, context), own in pairs)
            if len(made) != sum(map(len, self.parameters.coins)) or None in checks:
                raise CheatError.by(name, "its shuffle does not hold the noise that it was given")
