"""The study's common key, which the key server makes and holds."""

from cipherpool_core import bfv
from cipherpool_core.protocols.prefhe.custody import KEY_SHARE, LOCKED_KEY, deposit, recover_key
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.messages import (
    COMMON_KEY,
    KEYSERVER,
    NOISE,
    RELINEARISATION_KEYS,
    Ciphertexts,
    SecretKeys,
    layout_of,
    make_keys,
    schedule_of,
)
from cipherpool_core.runtime.protocol import Draft, Outcome, Status, Turn, step


@step(
    KEYSERVER,
    Status.COLLECTING,
    emits=(COMMON_KEY, RELINEARISATION_KEYS, NOISE, LOCKED_KEY, KEY_SHARE),
    when=lambda terms: True,
)
def make_common_key(turn: Turn) -> Outcome:
    """Step 1. The key server sees no result that it could add its noise to, so that goes now, as one more input."""
    public, secret = make_keys(layout_of(turn.scope))
    drafts: list[Draft] = [COMMON_KEY(public)]
    if RELINEARISATION_KEYS.used(turn.scope):
        schedule = schedule_of(turn.scope)
        lanes = zip(schedule.by_lane, schedule.contexts, secret.load(schedule), strict=True)
        keys = [bfv.dump(context.relinearisation_key(key)) if lane.depth else b"" for lane, context, key in lanes]
        drafts.append(RELINEARISATION_KEYS(Ciphertexts(pages=keys)))
    if isinstance(layout := layout_of(turn.scope), Layout) and layout.noise:
        drawn, common = layout.noise.draw(), public.load(layout)
        pages = (page.context.encrypt(common[page.lane], layout.residues(page, drawn)) for page in layout.pages)
        drafts.append(NOISE(Ciphertexts(pages=list(map(bfv.dump, pages)))))
    if turn.scope.custody:  # Nobody encrypts before the shares are in the log.
        return Outcome(send=[*deposit(turn, secret), *drafts])
    return Outcome(send=drafts, keep=secret)


KEYED = (make_common_key, recover_key)
"""A step that uses the secret key comes after these."""


def common_secret(turn: Turn) -> list[bfv.SecretKey]:
    return turn.state(recover_key if turn.scope.custody else make_common_key, SecretKeys).load(layout_of(turn.scope))
