"""The key server's part of a release.

The runtime starts a step only once this server's own fold of the signed envelopes reaches the step's
status. So it makes a key only for a study that its parties signed, and uses it only after they closed it.
"""

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import blame
from cipherpool_core.protocols.prefhe import messages as m
from cipherpool_core.protocols.prefhe.keys import KEYED, common_secret, make_common_key
from cipherpool_core.protocols.prefhe.messages import layout_of
from cipherpool_core.protocols.prefhe.stages import decrypt_shares
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={m.MASKED_RESULT: Need.ONE},
    after=KEYED,
    emits=(m.MASKED_TOTALS,),
    last=True,
)
def decrypt_masked(ctx: StepContext) -> Outcome:
    """Replaces step 7: decrypts one masked result, and sends it to the recipients alone."""
    layout, result = layout_of(ctx.scope), ctx.one(m.MASKED_RESULT)
    result.check_counted(ctx)
    keys = common_secret(ctx)
    pages = []
    for page, blob in layout.each(result.pages):
        slots = page.context.decrypt(keys[page.lane], page.context.load_ciphertext(blob, keys[page.lane], shrunk=True))
        pages.append(slots[: page.used].astype("<u4").tobytes())
    return Outcome(send=[m.MASKED_TOTALS(m.Half(pages=pages))])


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={m.RECIPIENT_KEY: Need.ALL},
    after=(make_common_key, decrypt_shares),
    emits=(m.REENCRYPTION_KEYS,),
    last=True,
)
def make_reencryption_keys(ctx: StepContext) -> Outcome:
    """Step 7: makes a re-encryption key for each recipient that signed the study."""
    layout = layout_of(ctx.scope)
    common = common_secret(ctx)
    recipients = {}
    for name, keys in ctx.all(m.RECIPIENT_KEY).items():
        if name in ctx.progress.approved:
            with blame(f"key from {name}"):
                lanes = zip(layout.contexts, common, keys.load(layout), strict=True)
            recipients[name] = [bfv.dump(context.rekey(source, target)) for context, source, target in lanes]
    return Outcome(send=[m.REENCRYPTION_KEYS(m.ReKeys(recipients=recipients))])
