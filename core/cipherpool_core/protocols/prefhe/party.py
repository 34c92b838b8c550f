"""A party's part of PREFHE."""

from collections.abc import Iterator

import numpy as np

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.model.program import Node
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.matching import own_slots
from cipherpool_core.protocols.prefhe.messages import layout_of, schedule_of
from cipherpool_core.protocols.prefhe.schedule import cut
from cipherpool_core.protocols.pseudonyms import KEY_SECRET
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


def _vector(ctx: StepContext, layout: Layout, common: list[bfv.PublicKey]) -> Iterator[bfv.Ciphertext]:
    """Yields the pooled vector's pages, encrypted under a temporary key and re-encrypted to the common key. The key
    server could open the re-encryption key, so both keys live for this call only.
    """
    own = [context.key_pair() for context in layout.contexts]
    rekeys = [context.rekey(own[lane][1], common[lane]) for lane, context in enumerate(layout.contexts)]
    vector, revision = ctx.rows.vector, ctx.progress.next_revision(ctx.me)
    for page in layout.pages:
        slots = layout.pack(page, vector, ctx.scope.id, ctx.me, revision)
        yield page.context.reencrypt(page.context.encrypt(own[page.lane][0], slots), rekeys[page.lane])


def _wires(ctx: StepContext, common: list[bfv.PublicKey]) -> Iterator[bfv.Ciphertext]:
    """Yields the party's wires, encrypted directly under the common key. The paper's intermediate key of the party's
    own hides nothing more, and its noise costs a level.
    """
    schedule, keyed = schedule_of(ctx.scope), ctx.rows.keyed
    slots = own_slots(ctx) if m.SLOTS.used(ctx.scope) else None
    vector = np.array(ctx.rows.vector, object)

    def values(node: Node) -> Integers:
        return keyed.wire(node.wire, slots) if keyed else node.wire.of(vector, schedule.program.groups)

    for lane, context, key in zip(schedule.by_lane, schedule.contexts, common, strict=True):
        for bundle in lane.uploads.get(ctx.me, ()):
            for plaintext in cut(np.concatenate([lanes.residues(values(node), context.prime) for node in bundle])):
                yield context.encrypt(key, plaintext)


@step(
    PARTY,
    Status.COLLECTING,
    needs={m.COMMON_KEY: Need.ONE, KEY_SECRET: Need.EACH, m.SLOTS: Need.ONE},
    emits=(m.CONTRIBUTION,),
    when=lambda terms: True,
)
def encrypt(ctx: StepContext) -> Outcome:
    """Steps 2 to 6: checks the parameters, encrypts under the party's own key, and re-encrypts to the common key."""
    layout = layout_of(ctx.scope)
    common = ctx.one(m.COMMON_KEY).load(layout)
    ciphertexts = _vector(ctx, layout, common) if isinstance(layout, Layout) else _wires(ctx, common)
    return Outcome(send=[m.CONTRIBUTION(m.Ciphertexts(pages=list(map(bfv.dump, ciphertexts))))])
