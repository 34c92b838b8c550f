"""The key server's steps. Each large key is a job and a message of its own, so that memory holds one at a time."""

from cipherpool_core.crypto import bfv
from cipherpool_core.errors import blame
from cipherpool_core.protocols.prefhe_aes import messages as m
from cipherpool_core.protocols.prefhe_aes.members import decrypt_sums
from cipherpool_core.protocols.prefhe_aes.messages import context_of, parameters_of
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import KEYSERVER, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


@step(KEYSERVER, Status.COLLECTING, emits=(m.COMMON_KEY,))
def make_deep_key(ctx: StepContext) -> Outcome:
    """Step 1: makes the study's common key."""
    public, secret = context_of(ctx).key_pair()
    return Outcome([m.COMMON_KEY(m.Key(blob=bfv.dump(public)))], keep=m.Key(blob=bfv.dump_secret_key(secret)))


def _secret(ctx: StepContext) -> bfv.SecretKey:
    return context_of(ctx).load_secret_key(ctx.state(make_deep_key, m.Key).blob)


@step(
    KEYSERVER, Status.COLLECTING, after=(make_deep_key,), emits=(m.EVALUATION_KEY,), per=Per.STAGE,
    parts=lambda terms: range(m.evaluation_keys(terms)),
)  # fmt: skip
def make_evaluation_key(ctx: StepContext) -> Outcome:
    name = parameters_of(ctx.scope).encoding.grid.keys[ctx.part]
    return Outcome([m.EVALUATION_KEY(m.Key(blob=context_of(ctx).make_key(_secret(ctx), name)))])


@step(
    KEYSERVER, Status.COLLECTING, {m.RECIPIENT_KEY: Need.EACH}, (make_deep_key,), (m.REENCRYPTION_KEY,), Per.STAGE,
    parts=lambda terms: range(len(terms.study.recipients)),
)  # fmt: skip
def make_reencryption_key(ctx: StepContext) -> Outcome:
    """Step 7: makes the re-encryption key for one recipient."""
    context, name = context_of(ctx), ctx.scope.study.recipients[ctx.part]
    with blame(f"key from {name}"):
        target = context.load_public_key(ctx.all(m.RECIPIENT_KEY)[name].blob)
    return Outcome([m.REENCRYPTION_KEY(m.Key(blob=bfv.dump(context.rekey(_secret(ctx), target))))])


@step(KEYSERVER, Status.COLLECTING, {m.MASKED_RESULT: Need.ONE}, (make_deep_key,), (m.MASKED_TOTALS,), Per.ROUND)
def decrypt_round(ctx: StepContext) -> Outcome:
    """Decrypts the masked result, once for each round to which every party has contributed."""
    (result := ctx.one(m.MASKED_RESULT)).check(ctx)
    return Outcome([m.MASKED_TOTALS(m.OutputSums.of(ctx, decrypt_sums(ctx, ctx.state(make_deep_key, m.Key), result)))])


@step(KEYSERVER, Status.EVALUATING, after=(make_evaluation_key, make_reencryption_key, decrypt_round), last=True)
def destroy_key(ctx: StepContext) -> Outcome:
    return Outcome()
