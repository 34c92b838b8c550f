"""A recipient's part: it adds the two servers' halves."""

from collections.abc import Sequence

import numpy as np

from cipherpool_core.crypto import pads
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.layout import Staged, Sums
from cipherpool_core.protocols.shares.release.reading import answer_of
from cipherpool_core.protocols.shares.totals import counted_digest
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import RECIPIENT, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step


def _check(ctx: StepContext, halves: Sequence[m.Released]) -> None:
    unmatched = np.sum([half.checks for half in halves], axis=0) % m.layout_of(ctx.scope).primes[0]
    if unmatched.any() or any(half.counted != counted_digest(ctx.progress.counted) for half in halves):
        raise VerificationError("The result fails its check: it is not made from the signed contributions.")


@step(RECIPIENT, Status.RELEASED, needs={m.OPENING: Need.EACH})
def open_answer(ctx: StepContext) -> Outcome:
    _check(ctx, halves := list(ctx.all(m.OPENING).values()))
    return Outcome(release=Release(None, answer=answer_of(ctx.scope.plan, *halves)))


@step(RECIPIENT, Status.RELEASED, needs={m.HALF: Need.EACH})
def add_halves(ctx: StepContext) -> Outcome:
    layout, halves, counted = m.layout_of(ctx.scope), list(ctx.all(m.HALF).values()), ctx.progress.counted
    assert isinstance(layout, Sums | Staged)
    _check(ctx, halves)
    with blame("result"):
        if any(len(half.lanes) != len(layout.primes) for half in halves):
            raise VerificationError("It does not have the number of values that the study needs.")
        slots = len(halves[0].lanes[0]) // layout.bytes_of(layout.released[:1]) if ctx.scope.plan.listing else 1
        residues = [
            np.sum([pads.unpack(half.lanes[lane], prime, count * max(slots, 1)) for half in halves], axis=0) % prime
            for lane, (prime, count) in enumerate(zip(layout.primes, layout.released, strict=True))
        ]
    return Outcome(release=Release(layout.totals(residues, len(counted))))
