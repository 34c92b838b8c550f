"""The parties' and the recipients' steps. Only enrolment and re-encryption need OpenFHE."""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cipherpool_core import bfv
from cipherpool_core.identity import digest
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
from cipherpool_core.runtime.protocol import PARTY, RECIPIENT, Need, Outcome, Per, Release, Status, Turn, step


def _commitment(turn: Turn, key: bytes) -> bytes:
    return digest("aes-key", turn.scope.id, turn.me, key)


@step(PARTY, Status.COLLECTING, {COMMON_KEY: Need.ONE}, emits=(ENROLMENT,))
def enrol(turn: Turn) -> Outcome:
    """Steps 2 to 4, once. It encrypts straight to the common key, which spares a re-encryption key of 280 MB."""
    context, encoding, key = context_of(turn), parameters_of(turn.scope).encoding, secrets.token_bytes(16)
    common = context.load_public_key(turn.one(COMMON_KEY).blob)
    vectors = encoding.grid.enrolment(key, encoding.seating.last_seat(turn.me))
    pages = [bfv.dump(context.encrypt(common, vector)) for vector in vectors]
    return Outcome([ENROLMENT(Enrolment(pages=pages, commitment=_commitment(turn, key)))], keep=Key(blob=key))


@step(PARTY, Status.COLLECTING, after=(enrol,), emits=(CONTRIBUTION,), per=Per.ROUND)
def encrypt_with_aes(turn: Turn) -> Outcome:
    """The nonce is random, so no crash or restored backup can make a counter come round again."""
    key, nonce = turn.state(enrol, Key).blob, secrets.token_bytes(NONCE_BYTES)
    cipher = Cipher(algorithms.AES128(key), modes.CTR(nonce.ljust(16, b"\0"))).encryptor()
    ciphertext = cipher.update(parameters_of(turn.scope).encoding.pack(turn.me, turn.rows)) + cipher.finalize()
    return Outcome([CONTRIBUTION(Upload(nonce=nonce, ciphertext=ciphertext, commitment=_commitment(turn, key)))])


def decrypt_sums(turn: Turn, secret: Key, result: Ciphertexts) -> Table:
    context, encoding = context_of(turn), parameters_of(turn.scope).encoding
    key, blobs = context.load_secret_key(secret.blob), exactly(len(encoding.owners()), result.pages)
    return encoding.add_up([context.decrypt(key, context.load_own(blob, key)) for blob in blobs])


def _release(turn: Turn, masked: Table) -> Outcome:
    (mask := turn.one(MASK)).check(turn)
    return Outcome(release=Release(parameters_of(turn.scope).encoding.unmask(masked, mask.values)))


@step(RECIPIENT, Status.RELEASED, {MASK: Need.ONE, MASKED_TOTALS: Need.ONE}, per=Per.ROUND)
def unmask(turn: Turn) -> Outcome:
    return _release(turn, turn.one(MASKED_TOTALS).values)


@step(RECIPIENT, Status.PROPOSED, emits=(RECIPIENT_KEY,))
def make_recipient_key(turn: Turn) -> Outcome:
    public, secret = context_of(turn).key_pair()
    return Outcome([RECIPIENT_KEY(Key(blob=bfv.dump(public)))], keep=Key(blob=bfv.dump_secret_key(secret)))


@step(RECIPIENT, Status.RELEASED, {MASK: Need.ONE, RESULT: Need.ONE}, (make_recipient_key,), per=Per.ROUND)
def decrypt(turn: Turn) -> Outcome:
    """Step 9."""
    return _release(turn, decrypt_sums(turn, turn.state(make_recipient_key, Key), turn.one(RESULT)))
