"""The assignment of slots to join keys that have no fixed slot, so that equal keys get the same one.

The parties hash their keys under a secret that no server has. The evaluator assigns the slots in a secret random order,
one to each pseudonym that it has not seen before. So a party's slots are uniform whichever of its keys match, and it
need not wait for the others.
"""

import hashlib
import secrets

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.pads import Secret, permutation
from cipherpool_core.errors import DataError, VerificationError
from cipherpool_core.plan.model.program import Overlap
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.messages import quotas_of
from cipherpool_core.protocols.pseudonyms import KEY_SECRET, parties_key
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.need import Candidates, Need
from cipherpool_core.runtime.roles import EVALUATOR, PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.text import counted

_NAME = np.dtype(f"S{m.PSEUDONYM_BYTES}")


def _pseudonyms(ctx: StepContext) -> bytes:
    assert ctx.rows.keyed is not None
    secret = parties_key(ctx, "prefhe-pseudonym")
    return b"".join(hashlib.blake2b(x, key=secret, digest_size=m.PSEUDONYM_BYTES).digest() for x in ctx.rows.keyed.keys)


@step(PARTY, Status.COLLECTING, needs={KEY_SECRET: Need.EACH}, emits=(m.PSEUDONYMS,))
def send_pseudonyms(ctx: StepContext) -> Outcome:
    """Sends the party's pseudonyms padded and sorted, so that they show neither the number of keys nor their order."""
    real = _pseudonyms(ctx)
    padding = secrets.token_bytes(quotas_of(ctx.scope)[ctx.me] * m.PSEUDONYM_BYTES - len(real))
    return Outcome(send=[m.PSEUDONYMS(m.Pseudonyms(names=np.sort(np.frombuffer(real + padding, _NAME)).tobytes()))])


@step(EVALUATOR, Status.COLLECTING, when=m.SLOTS.used)
def order_slots(ctx: StepContext) -> Outcome:
    return Outcome(keep=Secret(value=secrets.token_bytes(32)))


@Need
def _so_far(at: Candidates) -> list[Message] | None:
    """Waits for the message of the party whose index is the step's part, and returns all messages up to that one."""
    senders, party = [message.envelope.sender for message in at.messages], at.scope.study.parties[at.unit.part]
    return at.messages[: senders.index(party) + 1] if party in senders else None


def _dealt(ctx: StepContext) -> dict[str, bfv.Slots]:
    """Returns the slots of the pseudonyms of each party in the inbox."""
    quotas, lists = quotas_of(ctx.scope), ctx.all(m.PSEUDONYMS)
    for party, own in lists.items():
        if len(own.names) != quotas[party] * m.PSEUDONYM_BYTES:
            raise VerificationError(f"{party} did not send as many pseudonyms as its max_rows.")
    names = np.frombuffer(b"".join(own.names for own in lists.values()), _NAME)
    _, firsts, which = np.unique(names, return_index=True, return_inverse=True)
    # A pseudonym gets the slot of the place where it first stands.
    slots = permutation(ctx.state(order_slots, Secret).value, sum(quotas.values()))[firsts[which]]
    return dict(zip(lists, np.split(slots, np.cumsum([quotas[party] for party in lists])), strict=False))


@step(
    EVALUATOR,
    Status.COLLECTING,
    needs={m.PSEUDONYMS: _so_far},
    after=(order_slots,),
    emits=(m.SLOTS,),
    parts=lambda terms: range(len(terms.study.parties)),
)
def assign_slots(ctx: StepContext) -> Outcome:
    party = ctx.scope.study.parties[ctx.part]
    slots = _dealt(ctx)[party].astype("<u4").tobytes()
    return Outcome(send=[m.SLOTS(m.Slots(names=ctx.all(m.PSEUDONYMS)[party].names, slots=slots), to=party)])


def overlap(ctx: StepContext, wire: Overlap) -> bfv.Slots:
    dealt, everywhere = _dealt(ctx), np.ones(sum(quotas_of(ctx.scope).values()), np.int64)
    for owners in wire.tables:
        held = np.concatenate([np.zeros(0, np.int64), *(dealt[party] for party in owners if party in dealt)])
        everywhere *= np.bincount(held, minlength=len(everywhere)) > 0
    return np.repeat(everywhere, wire.repeats)


def own_slots(ctx: StepContext) -> bfv.Slots:
    """Returns the slot of each of this party's keys."""
    dealt, quotas = ctx.one(m.SLOTS), quotas_of(ctx.scope)
    if (len(dealt.names), len(dealt.slots)) != (quotas[ctx.me] * m.PSEUDONYM_BYTES, quotas[ctx.me] * 4):
        raise VerificationError("The evaluator did not give a slot to each pseudonym.")
    names, slots = np.frombuffer(dealt.names, _NAME), np.frombuffer(dealt.slots, "<u4").astype(np.int64)
    if len(np.unique(slots)) < len(slots) or slots.max() >= sum(quotas.values()):
        raise VerificationError("The evaluator gave two keys one slot, or a slot that the study does not have.")
    wanted = np.frombuffer(_pseudonyms(ctx), _NAME)
    at = np.searchsorted(names, wanted).clip(max=len(names) - 1)
    if new := int(np.count_nonzero(names[at] != wanted)):
        raise DataError(
            f"This table has {counted(new, 'key')} that the first one did not have, and keys are matched only once.",
            "A replacement may change values and leave rows out. To add keys, repeat the study.",
        )
    return np.asarray(slots[at])
