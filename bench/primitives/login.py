"""One login proof made and checked, beside one HS256 JWT made and checked."""

import secrets

import jwt

from bench.measure import medians
from cipherpool_core.crypto import login
from cipherpool_core.crypto.identity import Identity, verify
from harness.report import report, verdict


def main() -> None:
    identity, key = Identity(), secrets.token_bytes(32)
    claims = {"aud": "challenge", "sub": identity.root.hex(), "jti": secrets.token_hex(16), "exp": 2**33}
    statement = login.statement(identity.card("auth").fingerprint, "localhost", jwt.encode(claims, key), b"")

    def proof() -> None:
        assert verify(identity.root, identity.sign(*statement), *statement)

    def token() -> None:
        assert jwt.decode(jwt.encode(claims, key), key, ["HS256"], audience="challenge") == claims

    ours, theirs = medians(proof, token, repeat=2000)
    row = (f"{ours * 1e6:.0f} µs", f"{theirs * 1e6:.0f} µs", *verdict(ours / theirs, 5))
    report("login", ("Schnorr proof", "HS256 JWT (PyJWT)", "Ratio", "Target"), [row])
