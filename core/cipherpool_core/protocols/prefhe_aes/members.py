"""The parties' and the recipients' steps. Only enrolment and re-encryption need OpenFHE."""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.identity import digest
from cipherpool_core.protocols.prefhe.layout import exactly
from cipherpool_core.protocols.prefhe.messages import Ciphertexts
from cipherpool_core.protocols.prefhe_aes import messages as m
from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.messages import context_of, parameters_of
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import PARTY, RECIPIENT, Per, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step


def _commitment(ctx: StepContext, key: bytes) -> bytes:
    return digest("aes-key", ctx.scope.id, ctx.me, key)


@step(PARTY, Status.COLLECTING, {m.COMMON_KEY: Need.ONE}, emits=(m.ENROLMENT,))
def enrol(ctx: StepContext) -> Outcome:
    """Steps 2 to 4, once: encrypts the round keys directly under the common key, sparing a 280 MB re-encryption key."""
    context, encoding, key = context_of(ctx), parameters_of(ctx.scope).encoding, secrets.token_bytes(16)
    common = context.load_public_key(ctx.one(m.COMMON_KEY).blob)
    vectors = encoding.grid.enrolment(key, encoding.packing.last_place(ctx.me))
    pages = [bfv.dump(context.encrypt(common, vector)) for vector in vectors]
    return Outcome([m.ENROLMENT(m.Enrolment(pages=pages, commitment=_commitment(ctx, key)))], keep=m.Key(blob=key))


@step(PARTY, Status.COLLECTING, after=(enrol,), emits=(m.CONTRIBUTION,), per=Per.ROUND)
def encrypt_with_aes(ctx: StepContext) -> Outcome:
    """The nonce is random, so no crash or restored backup can cause a counter block to be reused."""
    key, nonce = ctx.state(enrol, m.Key).blob, secrets.token_bytes(m.NONCE_BYTES)
    cipher = Cipher(algorithms.AES128(key), modes.CTR(nonce.ljust(16, b"\0"))).encryptor()
    ciphertext = cipher.update(parameters_of(ctx.scope).encoding.pack(ctx.me, ctx.rows)) + cipher.finalize()
    return Outcome([m.CONTRIBUTION(m.Upload(nonce=nonce, ciphertext=ciphertext, commitment=_commitment(ctx, key)))])


def decrypt_sums(ctx: StepContext, secret: m.Key, result: Ciphertexts) -> Table:
    context, encoding = context_of(ctx), parameters_of(ctx.scope).encoding
    key, blobs = context.load_secret_key(secret.blob), exactly(len(encoding.owners()), result.pages)
    return encoding.add_up([context.decrypt(key, context.load_own(blob, key)) for blob in blobs])


def _release(ctx: StepContext, masked: Table) -> Outcome:
    (mask := ctx.one(m.MASK)).check(ctx)
    return Outcome(release=Release(parameters_of(ctx.scope).encoding.unmask(masked, mask.values)))


@step(RECIPIENT, Status.RELEASED, {m.MASK: Need.ONE, m.MASKED_TOTALS: Need.ONE}, per=Per.ROUND)
def unmask(ctx: StepContext) -> Outcome:
    return _release(ctx, ctx.one(m.MASKED_TOTALS).values)


@step(RECIPIENT, Status.PROPOSED, emits=(m.RECIPIENT_KEY,))
def make_recipient_key(ctx: StepContext) -> Outcome:
    public, secret = context_of(ctx).key_pair()
    return Outcome([m.RECIPIENT_KEY(m.Key(blob=bfv.dump(public)))], keep=m.Key(blob=bfv.dump_secret_key(secret)))


@step(RECIPIENT, Status.RELEASED, {m.MASK: Need.ONE, m.RESULT: Need.ONE}, (make_recipient_key,), per=Per.ROUND)
def decrypt(ctx: StepContext) -> Outcome:
    """Step 9: decrypts the result with the recipient's own key, and removes the mask."""
    return _release(ctx, decrypt_sums(ctx, ctx.state(make_recipient_key, m.Key), ctx.one(m.RESULT)))
