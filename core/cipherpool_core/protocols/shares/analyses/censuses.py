"""The tests of the censuses inside the circuit. Python's cost is by the operation, so like tests are made at once."""

import itertools
import math
from functools import cache

import numpy as np

from cipherpool_core.crypto.garbling import Gates
from cipherpool_core.crypto.words import Word, any_of, choose, fold
from cipherpool_core.plan.model.analyses import Analyses, Census, Clause
from cipherpool_core.plan.model.policy import LEAST_SAFE
from cipherpool_core.protocols.shares.release.inputs import Shared


def saturated(counts: Word) -> Word:
    """Returns counts as far as a set can be small, which takes two bits."""
    return choose(counts < LEAST_SAFE, counts, counts.like(LEAST_SAFE)).within(0, LEAST_SAFE)


class Censuses:
    def __init__(self, analyses: Analyses, gates: Gates, leads: bool, sizes: Shared) -> None:
        """`sizes` has a row for each viewer, with the sets of all the censuses end to end."""
        self._censuses, lengths = analyses.censuses, [math.prod(census.shape) for census in analyses.censuses]
        ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        self._places = {x: np.arange(*own).reshape(x.shape) for x, own in zip(self._censuses, ends, strict=True)}
        self._counts = counts = sizes.word(gates, leads)
        few = counts < Word.known(gates, np.repeat([census.least for census in self._censuses], lengths))
        self._few, self._small = self._for_any_viewer(few), self._for_any_viewer(few & counts.nonzero)
        self._compared = cache(self._compare)

    def holds(self, clause: Clause) -> Word:
        """Returns whether the clause holds in each group of its common keys."""
        census, test = clause
        places = self._places[census]
        if census.second:
            lines, near, covered = self._compared(census.shape[2])
            return any_of((near if test == "near" else covered)[lines[census]])
        found = any_of((self._few if test == "few" else self._small)[places.reshape(len(places), -1)])
        if test == "nearly constant":  # No bit is often 0 and often 1.
            return found & ~any_of(~any_of(self._few[places]))
        return ~found if test == "not small" else found

    @staticmethod
    def _for_any_viewer(flags: Word) -> Word:
        return any_of(Word(flags.gates, flags.bits(1).swapaxes(0, 1), 0, 1))

    def _compare(self, width: int) -> tuple[dict[Census, np.typing.NDArray[np.int64]], Word, Word]:
        """Tests every line of this many sets. Returns each census's lines, and which lines are near and covered.

        The nearest union takes each group of the first side that has more rows inside the second's group than outside.
        """
        alike = [x for x in self._censuses if x.second and x.shape[2] == width]
        ends = itertools.pairwise(itertools.accumulate((math.prod(x.shape[:2]) for x in alike), initial=0))
        lines = {x: np.arange(*own).reshape(x.shape[:2]) for x, own in zip(alike, ends, strict=True)}
        sets = saturated(self._counts[np.concatenate([self._places[x].reshape(-1, width) for x in alike])])
        inside, outside = sets[: width // 2 - 1], sets[width // 2 - 1 : -2]
        (apart,) = fold([choose(inside < outside, inside, outside)], lambda a, b: [saturated(a[0] + b[0])])
        apart += sets[width - 2]
        covered = (apart < LEAST_SAFE) & ~(sets[width - 1] < LEAST_SAFE)
        return lines, self._for_any_viewer(covered & apart.nonzero), self._for_any_viewer(covered)
