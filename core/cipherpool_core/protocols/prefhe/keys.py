"""The study's common key, which the key server makes and holds."""

from cipherpool_core.crypto import bfv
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
from cipherpool_core.runtime.protocol import Draft, Outcome, Status, StepContext, step


@step(
    KEYSERVER,
    Status.COLLECTING,
    emits=(COMMON_KEY, RELINEARISATION_KEYS, NOISE, LOCKED_KEY, KEY_SHARE),
    when=lambda terms: True,
)
def make_common_key(ctx: StepContext) -> Outcome:
    """Step 1. The key server sees no result that it could add its noise to, so that goes now, as one more input."""
    public, secret = make_keys(layout_of(ctx.scope))
    drafts: list[Draft] = [COMMON_KEY(public)]
    if RELINEARISATION_KEYS.used(ctx.scope):
        schedule = schedule_of(ctx.scope)
        lanes = zip(schedule.by_lane, schedule.contexts, secret.load(schedule), strict=True)
        keys = [bfv.dump(context.relinearisation_key(key)) if lane.depth else b"" for lane, context, key in lanes]
        drafts.append(RELINEARISATION_KEYS(Ciphertexts(pages=keys)))
    if isinstance(layout := layout_of(ctx.scope), Layout) and layout.noise:
        drawn, common = layout.noise.draw(), public.load(layout)
        pages = (page.context.encrypt(common[page.lane], layout.residues(page, drawn)) for page in layout.pages)
        drafts.append(NOISE(Ciphertexts(pages=list(map(bfv.dump, pages)))))
    if ctx.scope.custody:  # Nobody encrypts before the shares are in the log.
        return Outcome(send=[*deposit(ctx, secret), *drafts])
    return Outcome(send=drafts, keep=secret)


KEYED = (make_common_key, recover_key)
"""A step that uses the secret key comes after these."""


def common_secret(ctx: StepContext) -> list[bfv.SecretKey]:
    return ctx.state(recover_key if ctx.scope.custody else make_common_key, SecretKeys).load(layout_of(ctx.scope))
