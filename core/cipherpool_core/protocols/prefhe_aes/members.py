"""The parties' and the recipients' steps. Only enrolment and re-encryption need OpenFHE."""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.identity import digest
from cipherpool_core.protocols.prefhe.layout import exactly
from cipherpool_core.protocols.prefhe.messages import Ciphertexts
from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.messages import (
    COMMON_KEY,
    CONTRIBUTION,
    ENROLMENT,
    MASK,
    MASKED_TOTALS,
    NONCE_BYTES,
    RECIPIENT_KEY,
    RESULT,
    Enrolment,
    Key,
    Upload,
    context_of,
    parameters_of,
)
from cipherpool_core.runtime.protocol import PARTY, RECIPIENT, Need, Outcome, Per, Release, Status, StepContext, step


def _commitment(ctx: StepContext, key: bytes) -> bytes:
    return digest("aes-key", ctx.scope.id, ctx.me, key)


@step(PARTY, Status.COLLECTING, {COMMON_KEY: Need.ONE}, emits=(ENROLMENT,))
def enrol(ctx: StepContext) -> Outcome:
    """Steps 2 to 4, once. It encrypts straight to the common key, which spares a re-encryption key of 280 MB."""
    context, encoding, key = context_of(ctx), parameters_of(ctx.scope).encoding, secrets.token_bytes(16)
    common = context.load_public_key(ctx.one(COMMON_KEY).blob)
    vectors = encoding.grid.enrolment(key, encoding.packing.last_place(ctx.me))
    pages = [bfv.dump(context.encrypt(common, vector)) for vector in vectors]
    return Outcome([ENROLMENT(Enrolment(pages=pages, commitment=_commitment(ctx, key)))], keep=Key(blob=key))


@step(PARTY, Status.COLLECTING, after=(enrol,), emits=(CONTRIBUTION,), per=Per.ROUND)
def encrypt_with_aes(ctx: StepContext) -> Outcome:
    """The nonce is random, so no crash or restored backup can make a counter come round again."""
    key, nonce = ctx.state(enrol, Key).blob, secrets.token_bytes(NONCE_BYTES)
    cipher = Cipher(algorithms.AES128(key), modes.CTR(nonce.ljust(16, b"\0"))).encryptor()
    ciphertext = cipher.update(parameters_of(ctx.scope).encoding.pack(ctx.me, ctx.rows)) + cipher.finalize()
    return Outcome([CONTRIBUTION(Upload(nonce=nonce, ciphertext=ciphertext, commitment=_commitment(ctx, key)))])


def decrypt_sums(ctx: StepContext, secret: Key, result: Ciphertexts) -> Table:
    context, encoding = context_of(ctx), parameters_of(ctx.scope).encoding
    key, blobs = context.load_secret_key(secret.blob), exactly(len(encoding.owners()), result.pages)
    return encoding.add_up([context.decrypt(key, context.load_own(blob, key)) for blob in blobs])


def _release(ctx: StepContext, masked: Table) -> Outcome:
    (mask := ctx.one(MASK)).check(ctx)
    return Outcome(release=Release(parameters_of(ctx.scope).encoding.unmask(masked, mask.values)))


@step(RECIPIENT, Status.RELEASED, {MASK: Need.ONE, MASKED_TOTALS: Need.ONE}, per=Per.ROUND)
def unmask(ctx: StepContext) -> Outcome:
    return _release(ctx, ctx.one(MASKED_TOTALS).values)


@step(RECIPIENT, Status.PROPOSED, emits=(RECIPIENT_KEY,))
def make_recipient_key(ctx: StepContext) -> Outcome:
    public, secret = context_of(ctx).key_pair()
    return Outcome([RECIPIENT_KEY(Key(blob=bfv.dump(public)))], keep=Key(blob=bfv.dump_secret_key(secret)))


@step(RECIPIENT, Status.RELEASED, {MASK: Need.ONE, RESULT: Need.ONE}, (make_recipient_key,), per=Per.ROUND)
def decrypt(ctx: StepContext) -> Outcome:
    """Step 9."""
    return _release(ctx, decrypt_sums(ctx, ctx.state(make_recipient_key, Key), ctx.one(RESULT)))
