"""Identities and their cards. Each has a root key that signs, and a key to which others seal."""

import hashlib
import secrets
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from cipherpool_core._native import SchnorrKey, schnorr_verify
from cipherpool_core.crypto import codes
from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.study.fields import NAME_PATTERN, check_name

MEMBER = "member"
"""The role on the card of every party and recipient. Any other role is a server's."""

SEAL_OVERHEAD = 48
FINGERPRINT_BYTES = 20

WireName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
OptionalName = Annotated[str, Field(pattern=f"^({NAME_PATTERN})?$")]
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]
Fields = tuple[bytes | str | int, ...]

_HPKE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_sealer = lru_cache(maxsize=256)(X25519PublicKey.from_public_bytes)


def checked_name(name: str) -> str:
    try:
        return check_name(name)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _statement(fields: Fields) -> list[bytes]:
    return [field if isinstance(field, bytes) else str(field).encode() for field in fields]


def digest(*fields: bytes | str | int) -> bytes:
    """Returns the SHA-256 digest of the fields, each prefixed with its length. The first field names the purpose."""
    return hashlib.sha256(b"".join(len(f).to_bytes(8, "big") + f for f in _statement(fields))).digest()


def verify(root: bytes, signature: bytes, *fields: bytes | str | int) -> bool:
    return schnorr_verify(root, _statement(fields), signature)


@lru_cache(maxsize=4096)
def fingerprint(root: bytes, role: str = MEMBER, operator: str = "") -> str:
    """Returns a digest of the key, role and operator, so that a confirmed evaluator cannot pose as a key server."""
    return fingerprint_text(digest("fingerprint", root, role, operator)[:FINGERPRINT_BYTES])


def fingerprint_text(raw: bytes) -> str:
    return codes.encode("cp1", raw, group=5)


def fingerprint_bytes(text: str) -> bytes:
    return codes.decode("cp1", text, "a fingerprint")


class Card(Record):
    """The public side of an identity, signed by its root key."""

    name: WireName
    role: WireName
    operator: OptionalName = ""
    root: Bytes32
    seal_key: Bytes32
    signature: Signature

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.root, self.role, self.operator)

    def same_as(self, other: "Card") -> bool:
        """Compares two cards, ignoring the randomised signature and a server's sealing key, which rotates."""
        varying = {"signature"} if self.role == MEMBER else {"signature", "seal_key"}
        return self.model_dump(exclude=varying) == other.model_dump(exclude=varying)

    def check(self) -> None:
        if not verify(self.root, self.signature, "card", self.name, self.role, self.operator, self.seal_key):
            raise VerificationError(f"The card of {self.name} is not signed by its own key.")

    def seal(self, plain: bytes, context: bytes) -> bytes:
        try:
            return _HPKE.encrypt(plain, _sealer(self.seal_key), info=context)
        except ValueError:
            raise VerificationError(f"The sealing key of {self.name} is unusable.") from None

    def __repr__(self) -> str:
        return f"Card({self.name}, {self.role}, {self.fingerprint})"


class Identity:
    """The secret side of an identity. All keys derive from one random seed, except a server's rotating sealing keys."""

    def __init__(self, seed: bytes | None = None, sealing: Sequence[bytes] = ()) -> None:
        """The first key of `sealing` goes on the card. The others still open what was sealed to them."""
        self._seed = seed or secrets.token_bytes(32)
        self._sealing = tuple(sealing)
        self._signer = SchnorrKey(self.derive("root"))
        self.root = self._signer.public

    def export_secret_seed(self) -> bytes:
        return self._seed

    def export_secrets(self) -> tuple[bytes, Sequence[bytes]]:
        return self._seed, self._sealing

    def derive(self, purpose: str) -> bytes:
        return HKDF(hashes.SHA256(), 32, b"cipherpool/1", purpose.encode()).derive(self._seed)

    def sign(self, *fields: bytes | str | int) -> bytes:
        """Returns a Schnorr proof bound to `fields`, of which the first names the purpose."""
        return self._signer.prove(_statement(fields))

    def card(self, name: str, role: str = MEMBER, operator: str = "") -> Card:
        seal_key = self.seal_keys[0]
        signature = self.sign("card", name, role, operator, seal_key)
        return Card(name=name, role=role, operator=operator, root=self.root, seal_key=seal_key, signature=signature)

    def unseal(self, sealed: bytes, context: bytes) -> bytes:
        for opener in self._openers:
            try:
                return _HPKE.decrypt(sealed, opener, info=context)
            except (InvalidTag, ValueError):
                continue
        raise VerificationError("A sealed message was not sealed to this identity.")

    @property
    def seal_keys(self) -> list[bytes]:
        return [opener.public_key().public_bytes_raw() for opener in self._openers]

    @cached_property
    def _openers(self) -> list[X25519PrivateKey]:
        return [X25519PrivateKey.from_private_bytes(secret) for secret in self._sealing or [self.derive("seal")]]

    def __repr__(self) -> str:
        return f"Identity(root={self.root.hex()})"
