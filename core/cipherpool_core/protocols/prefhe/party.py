"""A party's part of PREFHE."""

from cipherpool_core import bfv
from cipherpool_core.protocols.prefhe.messages import COMMON_KEY, CONTRIBUTION, Ciphertexts, layout_of
from cipherpool_core.runtime.protocol import PARTY, Need, Outcome, Status, Turn, step


@step(PARTY, Status.COLLECTING, needs={COMMON_KEY: Need.ONE}, emits=(CONTRIBUTION,))
def encrypt(turn: Turn) -> Outcome:
    """Steps 2 to 6: check the parameters, encrypt under an own key, re-encrypt to the common key.

    The own key and its re-encryption key live for this call only. The key server could open the latter.
    """
    layout = layout_of(turn.scope)
    common = turn.one(COMMON_KEY).load(layout)
    own = [context.key_pair() for context in layout.contexts]
    rekeys = [context.rekey(own[lane][1], common[lane]) for lane, context in enumerate(layout.contexts)]
    vector, revision = turn.rows.vector, turn.progress.next_revision(turn.me)
    pages = []
    for page in layout.pages:
        slots = layout.pack(page, vector, turn.scope.id, turn.me, revision)
        ciphertext = page.context.encrypt(own[page.lane][0], slots)
        pages.append(bfv.dump(page.context.reencrypt(ciphertext, rekeys[page.lane])))
    return Outcome(send=[CONTRIBUTION(Ciphertexts(pages=pages))])
