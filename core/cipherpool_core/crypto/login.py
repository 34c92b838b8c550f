"""What both sides of a login must agree on: the invite, and the statement that the proof is bound to."""

import secrets
from dataclasses import dataclass, field

from cipherpool_core.crypto import codes
from cipherpool_core.crypto.identity import FINGERPRINT_BYTES, Fields, digest, fingerprint_bytes, fingerprint_text
from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.record import Record

_PREFIX, _WITH_ADDRESS = "cpinvite1", "cpinvite2"
_SECRET_BYTES = 16


class Entrance(Record):
    """Where a gateway is, and its root certificates in DER if no public authority issues its own."""

    url: str
    roots: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Invite:
    """A code that enrols one name, once. It carries the gateway's fingerprint, so it also pins the gateway."""

    name: str
    gateway: str
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(_SECRET_BYTES), repr=False)
    entrance: Entrance | None = None
    """The administrator's client adds this. The gateway does not know by which address others reach it."""

    @property
    def code(self) -> str:
        raw = self.secret + fingerprint_bytes(self.gateway) + self.name.encode()
        if self.entrance:
            return codes.encode(_WITH_ADDRESS, raw + b"\0" + self.entrance.pack())
        return codes.encode(_PREFIX, raw)

    @classmethod
    def parse(cls, code: str) -> "Invite":
        raw = codes.decode(_WITH_ADDRESS if _WITH_ADDRESS in code.lower() else _PREFIX, code, "an invite")
        secret, rest = raw[:_SECRET_BYTES], raw[_SECRET_BYTES:]
        gateway, (name, _, entrance) = rest[:FINGERPRINT_BYTES], rest[FINGERPRINT_BYTES:].partition(b"\0")
        if not name or not name.isascii():
            raise InputError("This invite names nobody.")
        try:
            return cls(
                name.decode(), fingerprint_text(gateway), secret, Entrance.unpack(entrance) if entrance else None
            )
        except VerificationError:
            raise InputError("This invite's address cannot be read.", "Ask for a new one.") from None


def invite_context(root: bytes) -> bytes:
    """Returns the context that seals an invite to the gateway for one key, so that an impostor gains nothing."""
    return digest("enrol", root)


def statement(gateway: str, host: str, challenge: str, invite: bytes) -> Fields:
    """Returns the fields that a login proof is bound to. The proof itself adds the public key and the commitment.

    The audience is the gateway's fingerprint and the host name that the client dialled, so a gateway
    cannot pass on another's challenge and log in there as its visitor.
    """
    return ("login", gateway, host, challenge, invite)
