"""The key server's steps. Each large key is a job and a message of its own, so that memory holds one at a time."""

from cipherpool_core import bfv
from cipherpool_core.errors import blame
from cipherpool_core.protocols.prefhe.messages import KEYSERVER
from cipherpool_core.protocols.prefhe_aes.members import decrypt_sums
from cipherpool_core.protocols.prefhe_aes.messages import (
    COMMON_KEY,
    EVALUATION_KEY,
    MASKED_RESULT,
    MASKED_TOTALS,
    RECIPIENT_KEY,
    REENCRYPTION_KEY,
    Key,
    OutputSums,
    context_of,
    parameters_of,
)
from cipherpool_core.runtime.protocol import Need, Outcome, Per, Status, Turn, step


@step(KEYSERVER, Status.COLLECTING, emits=(COMMON_KEY,))
def make_deep_key(turn: Turn) -> Outcome:
    """Step 1."""
    public, secret = context_of(turn).key_pair()
    return Outcome([COMMON_KEY(Key(blob=bfv.dump(public)))], keep=Key(blob=bfv.dump_secret_key(secret)))


def _secret(turn: Turn) -> bfv.SecretKey:
    return context_of(turn).load_secret_key(turn.state(make_deep_key, Key).blob)


@step(
    KEYSERVER, Status.COLLECTING, after=(make_deep_key,), emits=(EVALUATION_KEY,), per=Per.STAGE,
    parts=lambda terms: range(EVALUATION_KEY.slices(terms)),
)  # fmt: skip
def make_evaluation_key(turn: Turn) -> Outcome:
    name = parameters_of(turn.scope).encoding.grid.keys[turn.part]
    return Outcome([EVALUATION_KEY(Key(blob=context_of(turn).make_key(_secret(turn), name)))])


@step(
    KEYSERVER, Status.COLLECTING, {RECIPIENT_KEY: Need.EACH}, (make_deep_key,), (REENCRYPTION_KEY,), Per.STAGE,
    parts=lambda terms: range(REENCRYPTION_KEY.slices(terms)),
)  # fmt: skip
def make_reencryption_key(turn: Turn) -> Outcome:
    """Step 7."""
    context, name = context_of(turn), turn.scope.study.recipients[turn.part]
    with blame(f"key from {name}"):
        target = context.load_public_key(turn.all(RECIPIENT_KEY)[name].blob)
    return Outcome([REENCRYPTION_KEY(Key(blob=bfv.dump(context.rekey(_secret(turn), target))))])


@step(KEYSERVER, Status.COLLECTING, {MASKED_RESULT: Need.ONE}, (make_deep_key,), (MASKED_TOTALS,), Per.ROUND)
def decrypt_round(turn: Turn) -> Outcome:
    """Once for each round to which every party has contributed."""
    (result := turn.one(MASKED_RESULT)).check(turn)
    return Outcome([MASKED_TOTALS(OutputSums.of(turn, decrypt_sums(turn, turn.state(make_deep_key, Key), result)))])


@step(KEYSERVER, Status.EVALUATING, after=(make_evaluation_key, make_reencryption_key, decrypt_round), last=True)
def destroy_key(turn: Turn) -> Outcome:
    return Outcome()
