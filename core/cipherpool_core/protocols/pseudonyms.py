"""The secret under which the parties of a join make pseudonyms of their keys. No server has it."""

import secrets

from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.pads import Secret
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.roles import OPEN, PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.terms import Terms


def matches_keys(terms: Terms) -> bool:
    return bool(terms.plan.program and terms.plan.program.quotas)


KEY_SECRET = Kind(
    "key-secret", Secret, (PARTY,), (PARTY,), OPEN,
    reveals="a part of the secret from which pseudonyms are made",
    sealed=True, used=matches_keys,
)  # fmt: skip


@step(PARTY, Status.PROPOSED, emits=(KEY_SECRET,))
def share_secret(ctx: StepContext) -> Outcome:
    return Outcome(send=[KEY_SECRET(Secret(value=secrets.token_bytes(32)))])


def parties_key(ctx: StepContext, purpose: str) -> bytes:
    """Returns a key that every party has, and to which each of them has contributed."""
    parts = ctx.all(KEY_SECRET)
    return digest(purpose, ctx.scope.id, *(parts[party].value for party in ctx.scope.study.parties))
