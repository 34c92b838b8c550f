"""What a party uploads for the release step of its analyses, and how a server's shares of that enter the circuit."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.crypto.products import WIDE
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.model.analyses import Analyses
from cipherpool_core.plan.model.policy import LEAST_SAFE
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.layout import Unopened
from cipherpool_core.protocols.shares.release import inputs
from cipherpool_core.protocols.shares.release.inputs import Shared

if TYPE_CHECKING:
    from cipherpool_core.plan.encode.analysed import AnalysedRows

COUNTING = WIDE[0]
"""The prime of the counts that no plan has."""


class Share(NamedTuple):
    """A party's upload, or one server's share of it."""

    lanes: Sequence[Residues]
    samples: Sequence[bytes]
    """The rows of each plan that has a quantile of a wide column."""

    def __repr__(self) -> str:
        return "Share(...)"


class Inputs(NamedTuple):
    plans: Sequence[inputs.Inputs]
    censuses: Shared
    """The sets of all the censuses, end to end, with a row for each viewer."""

    omissions: Shared
    curves: Sequence[tuple[Shared, Shared]]
    """Each curve's running counts, and its counts as far as they are small, with a last axis for the viewers."""


class Layout:
    """The lanes of each plan, then one for the censuses, one for the omissions, and two for each curve."""

    def __init__(self, analyses: Analyses, parties: Sequence[str]) -> None:
        self._analyses, self._parties = analyses, parties
        self.plans = [Unopened(plan, plan.policy) for plan in analyses.plans if plan.policy]
        self.sampled = [plan for plan in analyses.plans if plan.samples]
        self.most_rows = analyses.max_rows * len(parties)
        counts = [sum(math.prod(census.shape) for census in analyses.censuses), len(analyses.omissions)]
        counts += [math.prod(curve.shape) * used for curve in analyses.curves for used in (1, curve.merges)]
        self.lanes = [lane for own in self.plans for lane in zip(own.primes, own.released, strict=True)]
        self.lanes += [(COUNTING, count) for count in counts]
        """The prime and the length of each lane."""

    @property
    def size(self) -> int:
        """The bytes of an upload, without its samples."""
        return sum(count * pads.packed_bytes(prime) for prime, count in self.lanes)

    def sample_bytes(self, rows: Sequence[int]) -> list[int]:
        return [count * samples.row_bytes(plan) for plan, count in zip(self.sampled, rows, strict=True)]

    def plain(self, rows: "AnalysedRows") -> Share:
        none = np.zeros(0, np.int64)
        lanes = [x for layout, vector in zip(self.plans, rows.vectors, strict=True) for x in layout.residues(vector)]
        lanes.append(
            np.concatenate([none, *(np.minimum(x, census.least).ravel() for census, x in rows.censuses.items())])
        )
        lanes.append(np.concatenate([none, *(rows.censuses[census].ravel() for census in self._analyses.omissions)]))
        for curve, counts in zip(self._analyses.curves, rows.curves, strict=True):
            lanes += [
                np.cumsum(counts, axis=2).ravel(),
                np.minimum(counts, LEAST_SAFE).ravel() if curve.merges else none,
            ]
        return Share(lanes, list(map(samples.pack, self.sampled, rows.samples)))

    def blank(self, rows: Sequence[int]) -> Inputs:
        """Returns zeros in the shape of a server's inputs, where the plans' samples have so many rows."""
        zeros = [np.zeros(count, np.int64) for _, count in self.lanes]
        return self.inputs({self._parties[0]: Share(zeros, list(map(bytes, self.sample_bytes(rows))))})

    def inputs(self, shares: Mapping[str, Share]) -> Inputs:
        """Adds up a server's share of each party's upload."""
        analyses, places, found = self._analyses, iter(range(len(self.lanes))), []
        rows = iter(map(b"".join, zip(*(share.samples for share in shares.values()), strict=True)))
        for plan, layout in zip(analyses.plans, self.plans, strict=True):
            own = list(itertools.islice(places, len(layout.primes)))
            uploads = ((party, [share.lanes[at][:, None] for at in own]) for party, share in shares.items())
            found.append(inputs.pooled(plan, layout, uploads, next(rows) if plan.samples else b""))

        def total(at: int, without: str = "") -> Integers:
            lanes = (share.lanes[at] for party, share in shares.items() if party != without)
            return sum(lanes, np.zeros(self.lanes[at][1], np.int64)).astype(object)

        def exact(shape: tuple[int, ...]) -> Shared:
            return Shared(total(next(places)).reshape(shape), COUNTING, Bounds(0, self.most_rows))

        def by_viewer(viewers: Sequence[str], axis: int, shape: tuple[int, ...], least: int) -> Shared:
            at = next(places)
            values = np.stack([total(at, viewer).reshape(shape) for viewer in viewers], axis)
            return Shared(values, COUNTING, Bounds(0, least * len(self._parties)))

        least = max((census.least for census in analyses.censuses), default=0)
        censuses, omissions = by_viewer(analyses.viewers or [""], 0, (-1,), least), exact((-1,))
        everyone = list(dict.fromkeys([*analyses.viewers, ""]))  # A step must also end after a viewer's own rows.
        curves = [
            (exact(x.shape), by_viewer(everyone, -1, x.shape if x.merges else (0,), LEAST_SAFE))
            for x in analyses.curves
        ]
        return Inputs(found, censuses, omissions, curves)
