"""The signed header of a message. Everyone in a study sees it; only its readers get the body."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from cipherpool_core.crypto.identity import Card, Fields, Identity, OptionalName, Signature, WireName, digest, verify
from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Bytes32, Count, Record

ScopeId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

MAX_MESSAGE = 500_000_000
"""The largest body of a message, in bytes. A protocol refuses a study that would need a larger one."""


class Address(Record):
    """The address of a message. A scope holds at most one message at each address."""

    version: Literal[1] = 1
    scope: ScopeId
    round: Count = 0
    kind: WireName
    part: Count = 0
    sender: WireName
    to: OptionalName = ""
    """The reader to whom the body is sealed. It is empty where the body is not sealed, and so serves all readers."""

    @property
    def fields(self) -> Fields:
        return (self.version, self.scope, self.round, self.kind, self.part, self.sender, self.to)

    @property
    def seal_context(self) -> bytes:
        """The context that ties a sealed body to its address, so that nobody can send it again as their own."""
        return digest("seal", *self.fields)

    def signed(self, sender: Identity, body: bytes) -> "Envelope":
        body_digest = hashlib.sha256(body).digest()
        signature = sender.sign("envelope", *self.fields, len(body), body_digest)
        address = self.model_dump(include=set(Address.model_fields))
        return Envelope(**address, size=len(body), digest=body_digest, signature=signature)


class Envelope(Address):
    size: Count
    digest: Bytes32
    signature: Signature

    @property
    def id(self) -> bytes:
        return digest("envelope", *self.fields, self.size, self.digest)

    def check_signature(self, sender: Card) -> None:
        if not verify(sender.root, self.signature, "envelope", *self.fields, self.size, self.digest):
            raise VerificationError(f"The {self} does not bear its sender's signature.")

    def check_body(self, chunks: Iterable[bytes]) -> None:
        state, size = hashlib.sha256(), 0
        for chunk in chunks:
            state.update(chunk)
            size += len(chunk)
        if (size, state.digest()) != (self.size, self.digest):
            raise VerificationError(f"The {self} was altered: it is not what its sender signed.")

    def __str__(self) -> str:
        return f"{self.kind} from {self.sender}"


class Message(Record):
    """An envelope at its place in a study's log. The place and the time are the gateway's word."""

    sequence: Count
    envelope: Envelope
    received: Annotated[float, Field(ge=0, lt=2**37)]
    chain: Bytes32
    """The hash chain's value, which commits to the whole log up to this message."""

    request: Annotated[str, Field(max_length=64)] = ""
    """The id of the request that brought the message, for the servers' logs."""


def link(chain: bytes, envelope: Envelope, received: float) -> bytes:
    """Returns the hash chain's next value. The chain starts from the study's id."""
    return digest("log", chain, envelope.id, envelope.signature, round(received * 1000))


Parcel = tuple[Envelope, bytes]
