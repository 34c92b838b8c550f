"""A recipient's part of Prio."""

from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.prio.messages import AGGREGATE_SHARE, ELEMENT, MODULUS, unpack_elements
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import RECIPIENT, Per, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step


@step(RECIPIENT, Status.RELEASED, needs={AGGREGATE_SHARE: Need.EACH}, per=Per.ROUND)
def combine(ctx: StepContext) -> Outcome:
    circuit, shares = ctx.scope.plan.circuit, list(ctx.all(AGGREGATE_SHARE).values())
    tally, length = shares[0].tally, len(shares[0].elements)
    if length not in (0, ELEMENT * len(circuit)) or any((s.tally, len(s.elements)) != (tally, length) for s in shares):
        raise VerificationError("The aggregators' shares are not of the same reports.")
    if not length:
        return Outcome(release=Release(None, tally.valid, tally.rejected))
    half = MODULUS // 2
    sums = (
        (sum(parts) + half) % MODULUS - half
        for parts in zip(*(unpack_elements(s.elements) for s in shares), strict=True)
    )
    slots = circuit.group_slots * circuit.groups
    totals = [int(total != 0) if slot.zero_test else total for total, slot in zip(sums, slots, strict=True)]
    return Outcome(release=Release(totals, tally.valid, tally.rejected, tally.parties))
