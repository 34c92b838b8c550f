"""The key server's part of PREFHE.

The runtime starts a step only once this server's own fold of the signed envelopes reaches the step's
status. So it makes a key only for a study that its parties signed, and uses it only after they closed it.
"""

from cipherpool_core import bfv
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.prefhe.messages import (
    COMMON_KEY,
    KEYSERVER,
    MASKED_RESULT,
    MASKED_TOTALS,
    RECIPIENT_KEY,
    REENCRYPTION_KEYS,
    Half,
    ReKeys,
    SecretKeys,
    layout_of,
    make_keys,
)
from cipherpool_core.runtime.protocol import Need, Outcome, Status, Turn, step


@step(KEYSERVER, Status.COLLECTING, emits=(COMMON_KEY,))
def make_common_key(turn: Turn) -> Outcome:
    """Step 1."""
    public, secret = make_keys(layout_of(turn.scope))
    return Outcome(send=[COMMON_KEY(public)], keep=secret)


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={MASKED_RESULT: Need.ONE},
    after=(make_common_key,),
    emits=(MASKED_TOTALS,),
    last=True,
)
def decrypt_masked(turn: Turn) -> Outcome:
    """In place of step 7: decrypt one masked result, for the recipients alone."""
    layout, result = layout_of(turn.scope), turn.one(MASKED_RESULT)
    if result.counted != turn.progress.counted:
        raise VerificationError("The evaluator did not use the contributions that the parties signed.")
    keys = turn.state(make_common_key, SecretKeys).load(layout)
    pages = []
    for page, blob in layout.each(result.pages):
        slots = page.context.decrypt(keys[page.lane], page.context.load_ciphertext(blob, keys[page.lane]))
        pages.append(slots[: page.used].astype("<u4").tobytes())
    return Outcome(send=[MASKED_TOTALS(Half(pages=pages))])


@step(
    KEYSERVER,
    Status.EVALUATING,
    needs={RECIPIENT_KEY: Need.ALL},
    after=(make_common_key,),
    emits=(REENCRYPTION_KEYS,),
    last=True,
)
def make_reencryption_keys(turn: Turn) -> Outcome:
    """Step 7, for the key of each recipient that signed the study."""
    layout = layout_of(turn.scope)
    common = turn.state(make_common_key, SecretKeys).load(layout)
    recipients = {}
    for name, keys in turn.all(RECIPIENT_KEY).items():
        if name in turn.progress.approved:
            with blame(f"key from {name}"):
                lanes = zip(layout.contexts, common, keys.load(layout), strict=True)
            recipients[name] = [bfv.dump(context.rekey(source, target)) for context, source, target in lanes]
    return Outcome(send=[REENCRYPTION_KEYS(ReKeys(recipients=recipients))])
