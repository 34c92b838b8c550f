import hashlib

import pytest

from cipherpool_core._native import SchnorrKey, schnorr_verify
from support import ristretto as r

KEY = SchnorrKey(bytes(range(32)))
STATEMENT = [b"login", b"audience", b"challenge"]


def challenge(public, statement, commitment):
    fields = [b"cipherpool/1/schnorr", public, *statement, r.encode(commitment)]
    digest = hashlib.sha512(b"".join(len(f).to_bytes(8, "big") + f for f in fields)).digest()
    return int.from_bytes(digest, "little") % r.ORDER


def proof_of(c, m):
    return c.to_bytes(32, "little") + m.to_bytes(32, "little")


def scalars(proof):
    return int.from_bytes(proof[:32], "little"), int.from_bytes(proof[32:], "little")


def prove(secret, nonce=12345):
    public = r.encode(r.times(secret, r.BASE))
    c = challenge(public, STATEMENT, r.times(nonce, r.BASE))
    return public, proof_of(c, (nonce + c * secret) % r.ORDER)


def test_an_independent_verifier_accepts_our_proof():
    c, m = scalars(KEY.prove(STATEMENT))
    commitment = r.add(r.times(m, r.BASE), r.times(-c, r.decode(KEY.public)))
    assert challenge(KEY.public, STATEMENT, commitment) == c


def test_we_accept_an_independent_provers_proof():
    public, proof = prove(secret=2**200 + 7)
    assert schnorr_verify(public, STATEMENT, proof)


def test_each_proof_has_a_fresh_nonce():
    assert KEY.prove(STATEMENT) != KEY.prove(STATEMENT)


def test_any_flipped_bit_is_refused():
    both = KEY.public + KEY.prove(STATEMENT)
    assert schnorr_verify(both[:32], STATEMENT, both[32:])
    for bit in range(8 * len(both)):
        altered = (int.from_bytes(both, "little") ^ 1 << bit).to_bytes(len(both), "little")
        assert not schnorr_verify(altered[:32], STATEMENT, altered[32:])


@pytest.mark.parametrize(
    "statement",
    [
        [b"envelope", b"audience", b"challenge"],
        [b"login", b"another", b"challenge"],
        [b"login", b"audience", b"another"],
        [b"login", b"audiencec", b"hallenge"],
        [*STATEMENT, b""],
    ],
)
def test_a_proof_holds_for_its_own_statement_only(statement):
    assert not schnorr_verify(KEY.public, statement, KEY.prove(STATEMENT))


def test_a_proof_cannot_be_shifted_to_a_related_key():
    """This works against the printed protocol, whose hash omits the public key."""
    c, m = scalars(KEY.prove(STATEMENT))
    related = r.encode(r.add(r.decode(KEY.public), r.BASE))
    assert not schnorr_verify(related, STATEMENT, proof_of(c, (m + c) % r.ORDER))


def test_the_identity_is_no_key():
    public, proof = prove(secret=0)
    assert not schnorr_verify(public, STATEMENT, proof)


def test_a_proof_has_one_encoding():
    proof = KEY.prove(STATEMENT)
    c, m = scalars(proof)
    for other in (proof_of(c, m + r.ORDER), proof_of(c + r.ORDER, m), proof + b"\0", proof[:-1], b""):
        assert not schnorr_verify(KEY.public, STATEMENT, other)
