"""Where PREFHE's steps differ when the key server is in an enclave, and has no memory but its own."""

from dataclasses import replace

from cipherpool_core.protocols.prefhe.custody import lost, recover_key
from cipherpool_core.protocols.prefhe.keys import make_common_key
from cipherpool_core.protocols.prefhe.messages import EVALUATOR, KEYSERVER
from cipherpool_core.runtime.enclave import Evidence
from cipherpool_core.runtime.lifecycle import ATTESTATION
from cipherpool_core.runtime.protocol import Need, Outcome, Status, Step, StepContext

_INSIDE = {KEYSERVER, EVALUATOR}


def _make_key_and_attest(ctx: StepContext) -> Outcome:
    """The quote goes last, so one in the log means that an earlier enclave made the key, and sent all of it."""
    if ctx.all(ATTESTATION):
        if ctx.scope.custody is None:
            raise lost(ctx)
        return Outcome()
    assert ctx.platform
    made, card = make_common_key.run(ctx), ctx.platform.inner(ctx.scope.id).card(ctx.me)
    return replace(made, send=[*made.send, ATTESTATION(Evidence(card=card))])


def _deals_with_enclave(step: Step) -> bool:
    reads = any(kind.vouched and _INSIDE & set(kind.senders) for kind in step.needs)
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
