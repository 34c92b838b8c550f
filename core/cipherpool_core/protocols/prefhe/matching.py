"""Giving slots to keys that have none of their own, so that equal keys get the same one.

The parties hash their keys under a secret that no server has. The evaluator deals the slots out in a secret
random order, one to each pseudonym that it has not seen before. So a party's slots are uniform whichever of its
keys match, and it need not wait for the others.
"""

import hashlib
import secrets

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import DataError, VerificationError
from cipherpool_core.plan.model.program import Overlap
from cipherpool_core.protocols.prefhe.messages import (
    EVALUATOR,
    KEY_SECRET,
    PSEUDONYM_BYTES,
    PSEUDONYMS,
    SLOTS,
    Pseudonyms,
    Secret,
    Slots,
    quotas_of,
)
from cipherpool_core.protocols.prefhe.shares import permutation
from cipherpool_core.runtime.protocol import PARTY, Need, Outcome, Status, StepContext, step
from cipherpool_core.text import counted

_NAME = np.dtype(f"S{PSEUDONYM_BYTES}")


@step(PARTY, Status.PROPOSED, emits=(KEY_SECRET,))
def share_secret(ctx: StepContext) -> Outcome:
    return Outcome(send=[KEY_SECRET(Secret(value=secrets.token_bytes(32)))])


def _pseudonyms(ctx: StepContext) -> bytes:
    assert ctx.rows.keyed is not None
    shares = ctx.all(KEY_SECRET)
    secret = digest("prefhe-pseudonym", ctx.scope.id, *(shares[party].value for party in ctx.scope.study.parties))
    return b"".join(hashlib.blake2b(x, key=secret, digest_size=PSEUDONYM_BYTES).digest() for x in ctx.rows.keyed.keys)


@step(PARTY, Status.COLLECTING, needs={KEY_SECRET: Need.EACH}, emits=(PSEUDONYMS,))
def send_pseudonyms(ctx: StepContext) -> Outcome:
    """Padded and sorted, so that they show neither the number of keys nor their order."""
    real = _pseudonyms(ctx)
    padding = secrets.token_bytes(quotas_of(ctx.scope)[ctx.me] * PSEUDONYM_BYTES - len(real))
    return Outcome(send=[PSEUDONYMS(Pseudonyms(names=np.sort(np.frombuffer(real + padding, _NAME)).tobytes()))])


@step(EVALUATOR, Status.COLLECTING, when=SLOTS.used)
def order_slots(ctx: StepContext) -> Outcome:
    return Outcome(keep=Secret(value=secrets.token_bytes(32)))


def _dealt(ctx: StepContext) -> dict[str, bfv.Slots]:
    """For each party in the inbox, the slots of its pseudonyms."""
    quotas, lists = quotas_of(ctx.scope), ctx.all(PSEUDONYMS)
    for party, own in lists.items():
        if len(own.names) != quotas[party] * PSEUDONYM_BYTES:
            raise VerificationError(f"{party} did not send as many pseudonyms as its max_rows.")
    names = np.frombuffer(b"".join(own.names for own in lists.values()), _NAME)
    _, firsts, which = np.unique(names, return_index=True, return_inverse=True)
    # A pseudonym gets the slot of the place where it first stands.
    slots = permutation(ctx.state(order_slots, Secret).value, sum(quotas.values()))[firsts[which]]
    return dict(zip(lists, np.split(slots, np.cumsum([quotas[party] for party in lists])), strict=False))


@step(
    EVALUATOR,
    Status.COLLECTING,
    needs={PSEUDONYMS: Need.SO_FAR},
    after=(order_slots,),
    emits=(SLOTS,),
    parts=lambda terms: range(len(terms.study.parties)),
)
def assign_slots(ctx: StepContext) -> Outcome:
    party = ctx.scope.study.parties[ctx.part]
    slots = _dealt(ctx)[party].astype("<u4").tobytes()
    return Outcome(send=[SLOTS(Slots(names=ctx.all(PSEUDONYMS)[party].names, slots=slots), to=party)])


def overlap(ctx: StepContext, wire: Overlap) -> bfv.Slots:
    dealt, everywhere = _dealt(ctx), np.ones(sum(quotas_of(ctx.scope).values()), np.int64)
    for owners in wire.tables:
        held = np.concatenate([np.zeros(0, np.int64), *(dealt[party] for party in owners if party in dealt)])
        everywhere *= np.bincount(held, minlength=len(everywhere)) > 0
    return np.repeat(everywhere, wire.repeats)


def own_slots(ctx: StepContext) -> bfv.Slots:
    """The slot of each of this party's keys."""
    dealt, quotas = ctx.one(SLOTS), quotas_of(ctx.scope)
    if (len(dealt.names), len(dealt.slots)) != (quotas[ctx.me] * PSEUDONYM_BYTES, quotas[ctx.me] * 4):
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
