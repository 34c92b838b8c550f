"""The study's common key, which the key server makes and holds."""

from cipherpool_core.crypto import bfv
from cipherpool_core.protocols.custody import KEY_SHARE, LOCKED_KEY, deposit, recover_key
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.layout import Layout
from cipherpool_core.protocols.prefhe.messages import layout_of, schedule_of
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.roles import KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


@step(
    KEYSERVER,
    Status.COLLECTING,
    emits=(m.COMMON_KEY, m.RELINEARISATION_KEYS, m.NOISE, LOCKED_KEY, KEY_SHARE),
    when=lambda terms: True,
)
def make_common_key(ctx: StepContext) -> Outcome:
    """Step 1: makes the common key. The key server sees no result to which it could add its noise, so it encrypts the
    noise now, as one more input.
    """
    public, secret = m.make_keys(layout_of(ctx.scope))
    drafts: list[Draft] = [m.COMMON_KEY(public)]
    if m.RELINEARISATION_KEYS.used(ctx.scope):
        schedule = schedule_of(ctx.scope)
        lanes = zip(schedule.by_lane, schedule.contexts, secret.load(schedule), strict=True)
        keys = [bfv.dump(context.relinearisation_key(key)) if lane.depth else b"" for lane, context, key in lanes]
        drafts.append(m.RELINEARISATION_KEYS(m.Ciphertexts(pages=keys)))
    if isinstance(layout := layout_of(ctx.scope), Layout) and layout.noise:
        drawn, common = layout.noise.draw(), public.load(layout)
        pages = (page.context.encrypt(common[page.lane], layout.residues(page, drawn)) for page in layout.pages)
        drafts.append(m.NOISE(m.Ciphertexts(pages=list(map(bfv.dump, pages)))))
    if ctx.scope.options.custody:  # Nobody encrypts before the shares are in the log.
        return Outcome(send=[*deposit(ctx, secret), *drafts])
    return Outcome(send=drafts, keep=secret)


KEYED = (make_common_key, recover_key)
"""The steps that make or recover the secret key. Any step that uses the key comes after them."""


def common_secret(ctx: StepContext) -> list[bfv.SecretKey]:
    keeper = recover_key if ctx.scope.options.custody else make_common_key
    return ctx.state(keeper, m.SecretKeys).load(layout_of(ctx.scope))
