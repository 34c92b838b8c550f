"""The packing of the parties' AES blocks into batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.circuit import Grid


class Run(NamedTuple):
    """A party's blocks in one batch."""

    party: str
    places: range
    first: int
    """The index of the run's first block among the party's own blocks."""


@dataclass(frozen=True)
class Packing:
    """A party has the same places in each of its batches, side by side in one half. Its enrolment is made for them."""

    grid: Grid
    lengths: dict[str, int]
    """The length of each party's contribution, in bytes."""

    @cached_property
    def run(self) -> int:
        return min(range(1, self.grid.columns + 1), key=lambda run: len(self._batches(run)))

    @cached_property
    def batches(self) -> list[list[Run]]:
        return self._batches(self.run)

    def last_place(self, party: str) -> int:
        return self._places(list(self.lengths).index(party), self.run)[-1]

    def arrange(self, batch: int, by_party: Mapping[str, Table], otherwise: int) -> Table:
        """Returns an array indexed by the batch's blocks, filled from arrays indexed by each party's own blocks."""
        shape = next(iter(by_party.values())).shape[1:]
        found = np.full((self.grid.blocks, *shape), otherwise, np.int64)
        for party, places, first in self.batches[batch]:
            own = by_party[party][first : first + len(places)]
            found[places.start : places.start + len(own)] = own
        return found

    def locate(self, party: str, byte: int) -> tuple[int, int, int]:
        """Returns the batch, the half and the slot that hold one byte of a party's contribution."""
        for batch, runs in enumerate(self.batches):
            for run in runs:
                if run.party == party and 0 <= byte // 16 - run.first < len(run.places):
                    return (batch, *self.grid.of_byte(run.places[byte // 16 - run.first], byte % 16))
        raise IndexError(byte)

    def _places(self, number: int, run: int) -> range:
        half, place = divmod(number % self._together(run), self._together(run) // 2)
        return range(start := half * self.grid.columns + place * run, start + run)

    def _together(self, run: int) -> int:
        return 2 * (self.grid.columns // run)

    def _batches(self, run: int) -> list[list[Run]]:
        batches: dict[tuple[int, int], list[Run]] = {}
        for number, (party, length) in enumerate(self.lengths.items()):
            for first in range(0, -(-length // 16), run):
                sharing = batches.setdefault((number // self._together(run), first), [])
                sharing.append(Run(party, self._places(number, run), first))
        return list(batches.values())
