"""A server in an enclave, whose operator is the adversary.

The operator holds the server's own keys, so those prove nothing. For each study the enclave makes inner keys, which
never leave it, and a quote binds them to the study. What is sealed to the server is sealed to those, and they sign
what it sends.
"""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from cipherpool_core.crypto.attestation import MAX_QUOTE, Policy
from cipherpool_core.crypto.identity import Card, Identity, digest, verify
from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Address

VOUCHER = 64
EVIDENCE_BYTES = MAX_QUOTE + 1024

Verify = Callable[[Policy, bytes, bytes], None]
"""Raises unless the quote meets the policy, and has that report data."""


class Evidence(Record):
    card: Card
    quote: Annotated[bytes, Field(max_length=MAX_QUOTE)] = b""
    """The runtime fills it in. It is empty outside an enclave, and in a simulated one."""


def report_data(address: Address, card: Card) -> bytes:
    return digest("enclave", address.scope, address.kind, card.root, card.seal_key).ljust(64, b"\0")


@dataclass(repr=False)
class Platform:
    """What only a process in an enclave has."""

    quote: Callable[[Policy, bytes], bytes]
    _inner: dict[str, Identity] = field(default_factory=dict)

    def inner(self, scope_id: str) -> Identity:
        return self._inner.setdefault(scope_id, Identity())

    def adopt(self, scope_id: str, seed: bytes) -> None:
        """Takes over the inner keys of an earlier enclave, which the share holders have given back."""
        self._inner[scope_id] = Identity(seed)

    def keep_only(self, scope_ids: Callable[[], Collection[str]]) -> None:
        for scope_id in set(self._inner) - set(scope_ids()):
            del self._inner[scope_id]


@dataclass(frozen=True, repr=False)
class Channel:
    """The inner keys of one study: their card, and inside the enclave the rest."""

    card: Card
    identity: Identity | None = None
    platform: Platform | None = None

    def vouch(self, address: Address, body: bytes) -> bytes:
        assert self.identity
        return self.identity.sign("vouched", *address.fields, hashlib.sha256(body).digest()) + body

    def check(self, address: Address, vouched: bytes) -> bytes:
        body = vouched[VOUCHER:]
        if not verify(self.card.root, vouched[:VOUCHER], "vouched", *address.fields, hashlib.sha256(body).digest()):
            raise VerificationError("It does not come from the attested enclave.")
        return body
