"""A recipient's part of PREFHE."""

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import VerificationError
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.layout import Pages
from cipherpool_core.protocols.prefhe.messages import layout_of
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import RECIPIENT, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step


def _residues(layout: Pages, half: m.Half) -> list[bfv.Slots]:
    if any(len(blob) != 4 * page.used for page, blob in layout.each(half.pages)):
        raise VerificationError("A half of the result has the wrong length.")
    return [np.frombuffer(blob, dtype="<u4").astype(np.int64) for blob in half.pages]


@step(RECIPIENT, Status.RELEASED, needs={m.MASK: Need.ONE, m.MASKED_TOTALS: Need.ONE})
def unmask(ctx: StepContext) -> Outcome:
    """Replaces step 9: subtracts the mask from the masked totals. It does not need OpenFHE."""
    layout = layout_of(ctx.scope)
    halves = zip(_residues(layout, ctx.one(m.MASKED_TOTALS)), _residues(layout, ctx.one(m.MASK)), strict=True)
    plaintexts = [masked - mask for masked, mask in halves]
    return Outcome(release=Release(layout.unpack(plaintexts, ctx.scope.id, ctx.progress.counted)))


@step(RECIPIENT, Status.PROPOSED, emits=(m.RECIPIENT_KEY,))
def make_recipient_key(ctx: StepContext) -> Outcome:
    """Steps 3 and 4: makes a key pair that is independent of the other members' and serves this study alone."""
    public, secret = m.make_keys(layout_of(ctx.scope))
    return Outcome(send=[m.RECIPIENT_KEY(public)], keep=secret)


@step(RECIPIENT, Status.RELEASED, needs={m.RESULT: Need.ONE}, after=(make_recipient_key,))
def decrypt(ctx: StepContext) -> Outcome:
    """Step 9: decrypts the result with the recipient's own key."""
    layout = layout_of(ctx.scope)
    keys = ctx.state(make_recipient_key, m.SecretKeys).load(layout)
    plaintexts = [
        page.context.decrypt(keys[page.lane], page.context.load_ciphertext(blob, keys[page.lane], shrunk=True))
        for page, blob in layout.each(ctx.one(m.RESULT).pages)
    ]
    return Outcome(release=Release(layout.unpack(plaintexts, ctx.scope.id, ctx.progress.counted)))
