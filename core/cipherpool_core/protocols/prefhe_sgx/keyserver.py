"""The changes to PREFHE's steps for a key server in an enclave, which keeps its state only in memory."""

from dataclasses import replace

from cipherpool_core.protocols.custody import KEY_SHARE, lost, recover_key
from cipherpool_core.protocols.prefhe.keys import make_common_key
from cipherpool_core.protocols.prefhe.messages import KINDS
from cipherpool_core.runtime.extensions.enclave import ATTESTATION, Evidence
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext

VOUCHED = (*KINDS, KEY_SHARE)
"""The kinds that the enclave signs with its inner key. The others must outlive a restart, which loses that key."""

_INSIDE = {KEYSERVER, EVALUATOR}


def _make_key_and_attest(ctx: StepContext) -> Outcome:
    """Sends the quote last, so a quote in the log means that an earlier enclave made the key and sent all of it."""
    if ctx.all(ATTESTATION):
        if ctx.scope.options.custody is None:
            raise lost(ctx)
        return Outcome()
    made, card = make_common_key.run(ctx), ctx.equipment.inner(ctx.scope.id).card(ctx.me)
    return replace(made, send=[*made.send, ATTESTATION(Evidence(card=card))])


def _deals_with_enclave(step: Step) -> bool:
    reads = any(kind in VOUCHED and _INSIDE & set(kind.senders) for kind in step.needs)
    return reads or any(kind.sealed and _INSIDE & set(kind.readers) for kind in step.emits)


def adapt(step: Step) -> Step:
    if step is make_common_key:
        return replace(step, run=_make_key_and_attest, needs={ATTESTATION: Need.ALL}, emits=(*step.emits, ATTESTATION))
    if step.role == EVALUATOR and step.status is Status.EVALUATING:
        # After a restart, only the recovered inner keys open the contributions.
        step = replace(step, after=(*step.after, recover_key))
    if step.role != KEYSERVER and _deals_with_enclave(step):
        step = replace(step, needs={ATTESTATION: Need.ONE, **step.needs})
    return step
