"""The servers' secrets for one study, which are destroyed with the release. Parties seal their seeds to the key."""

import secrets

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.protocols.custody import KEY_SHARE, LOCKED_KEY, Keys, deposit, recover_key
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


@step(KEYSERVER, Status.COLLECTING, emits=(m.STUDY_KEY, LOCKED_KEY, KEY_SHARE), when=lambda terms: True)
def make_study_key(ctx: StepContext) -> Outcome:
    key = Identity()
    secret, drafts = Keys(lanes=[key.export_secret_seed()]), [m.STUDY_KEY(key.card(ctx.me))]
    if ctx.scope.options.custody:  # Nobody contributes before the shares are in the log.
        return Outcome(send=[*deposit(ctx, secret), *drafts])
    return Outcome(send=drafts, keep=secret)


KEYED = (make_study_key, recover_key)
"""The steps that make or recover the key. Any step that uses the key comes after them."""


def study_key(ctx: StepContext) -> Identity:
    return Identity(ctx.state(recover_key if ctx.scope.options.custody else make_study_key, Keys).lanes[0])


@step(EVALUATOR, Status.COLLECTING, emits=(m.COMMON_SEED,))
def draw_common_seed(ctx: StepContext) -> Outcome:
    seed = Secret(value=secrets.token_bytes(32))
    return Outcome(send=[m.COMMON_SEED(seed)], keep=seed)


def common_seed(ctx: StepContext) -> bytes:
    """Returns the seed that both servers have, and no recipient, for blinding pooled zero tests and for shuffling."""
    return (ctx.one(m.COMMON_SEED) if ctx.scope.holds(ctx.me, KEYSERVER) else ctx.state(draw_common_seed, Secret)).value
