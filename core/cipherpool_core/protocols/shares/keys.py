"""The key server's key for one study. The parties seal their seeds to it, and it is destroyed with the release."""

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.protocols.custody import KEY_SHARE, LOCKED_KEY, Keys, deposit, recover_key
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.runtime.roles import KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

_COMMON = "shares-common-seed"


@step(KEYSERVER, Status.COLLECTING, emits=(m.STUDY_KEY, m.COMMON_SEED, LOCKED_KEY, KEY_SHARE), when=lambda terms: True)
def make_study_key(ctx: StepContext) -> Outcome:
    key = Identity()
    secret, drafts = Keys(lanes=[key.export_secret_seed()]), [m.STUDY_KEY(key.card(ctx.me))]
    if m.COMMON_SEED.used(ctx.scope):
        drafts.insert(0, m.COMMON_SEED(Secret(value=key.derive(_COMMON))))
    if ctx.scope.options.custody:  # Nobody contributes before the shares are in the log.
        return Outcome(send=[*deposit(ctx, secret), *drafts])
    return Outcome(send=drafts, keep=secret)


KEYED = (make_study_key, recover_key)
"""The steps that make or recover the key. Any step that uses the key comes after them."""


def study_key(ctx: StepContext) -> Identity:
    return Identity(ctx.state(recover_key if ctx.scope.options.custody else make_study_key, Keys).lanes[0])


def common_seed(ctx: StepContext) -> bytes:
    """Returns the seed that both servers have, and no recipient, for blinding pooled zero tests and for shuffling."""
    return study_key(ctx).derive(_COMMON) if ctx.scope.holds(ctx.me, KEYSERVER) else ctx.one(m.COMMON_SEED).value
