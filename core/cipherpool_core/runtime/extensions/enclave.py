"""A server in an enclave, whose operator is the adversary.

The operator holds the server's own keys, so those prove nothing. For each study the enclave makes inner keys, which
never leave it, and a quote binds them to the study. What is sealed to the server is sealed to those, and they sign
what it sends.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from cipherpool_core.crypto.attestation import MAX_QUOTE, Policy
from cipherpool_core.crypto.identity import Card, Identity, digest, verify
from cipherpool_core.errors import ForbiddenError, StudyFailedError, TrustError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Address, Envelope
from cipherpool_core.runtime.extensions.base import Channel, Extension, Readable
from cipherpool_core.runtime.kind import Draft, Kind
from cipherpool_core.runtime.lifecycles.base import Effects
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import EVERYONE, SERVER, UNDER_WAY
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms

VOUCHER = 64
EVIDENCE_BYTES = MAX_QUOTE + 1024
_UNATTESTED = "The enclave has given no attestation."

Verify = Callable[[Policy, bytes, bytes], None]
"""Raises unless the quote meets the policy, and has that report data."""


class Evidence(Record):
    card: Card
    quote: Annotated[bytes, Field(max_length=MAX_QUOTE)] = b""
    """The quote, which the runtime fills in. It is empty outside an enclave, and in a simulated one."""


ATTESTATION = Kind(
    "attestation", Evidence, (SERVER,), EVERYONE, UNDER_WAY, "the enclave's quote, which binds its keys to the study",
    max_bytes=lambda terms: EVIDENCE_BYTES,
)  # fmt: skip


def report_data(address: Address, card: Card) -> bytes:
    return digest("enclave", address.scope, address.kind, card.root, card.seal_key).ljust(64, b"\0")


@dataclass(repr=False)
class Platform:
    """The resources that only a process in an enclave has: a way to make quotes, and each study's inner keys."""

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


@dataclass(frozen=True)
class Enclave(Extension):
    overhead = VOUCHER

    server: str
    policy: Policy
    takes_over: tuple[str, ...]
    """The roles whose steps the enclave runs too. Their own servers do nothing."""

    vouched: Collection[Kind[Any]]
    """The kinds that the enclave signs with its attested key too."""

    def effects(self, inherited: Effects) -> Effects:
        return {ATTESTATION: self._attest}

    def check_signable(self, terms: Terms) -> None:
        if not (self.policy.measurement or self.policy.simulated):
            raise terms.study.error(
                ("enclave", "measurement"),
                "is required, or attestation would pass any program",
                "Build the key server's image yourself, and run: make sgx-measurement",
            )

    def delegates(self) -> Mapping[str, str]:
        return dict.fromkeys(self.takes_over, self.server)

    def channel(self, plain: Channel, me: str, inbox: Readable, equipment: object) -> Channel:
        """Returns a channel that uses the enclave's inner keys.

        The enclave uses its own keys, and never those in the log. Every other role verifies each quote, except the
        servers of the enclave's operator.
        """
        scope, card = plain.scope, None
        if me == self.server:
            if not isinstance(equipment, Platform):
                raise StudyFailedError(f"{me} does not run in an enclave, and so can give no attestation.")
            return AttestedChannel(scope, self, equipment.inner(scope.id).card(me), equipment)
        for envelope, evidence in ((envelope, read()) for kind, envelope, read in inbox if kind.body is Evidence):
            if not scope.holds(me, *scope.protocol.servers):
                if not callable(equipment):
                    raise TrustError(f"{me} has no way to check the enclave's attestation.")
                equipment(self.policy, evidence.quote, report_data(envelope, evidence.card))
            card = evidence.card if envelope.kind == ATTESTATION.name else card
        return AttestedChannel(scope, self, card)

    def _attest(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.sender != self.server:
            raise ForbiddenError(f"{envelope.sender} is not the study's enclave.")
        return progress


@dataclass(frozen=True, repr=False)
class AttestedChannel(Channel):
    """Uses the enclave's inner keys in place of its server's own. Outside the enclave, only their card is known."""

    enclave: Enclave
    card: Card | None
    platform: Platform | None = None

    def pack(self, draft: Draft, address: Address) -> bytes:
        body = draft.body.pack()
        if isinstance(draft.body, Evidence) and self.platform:
            quote = self.platform.quote(self.enclave.policy, report_data(address, draft.body.card))
            return Evidence(card=draft.body.card, quote=quote).pack()
        if self._is_vouched(draft.kind, address):
            return self._inner().sign("vouched", *address.fields, hashlib.sha256(body).digest()) + body
        return body

    def card_of(self, reader: str) -> Card:
        if reader != self.enclave.server:
            return super().card_of(reader)
        if self.card is None:
            raise VerificationError(_UNATTESTED)
        return self.card

    def opener(self, envelope: Envelope, identity: Identity | None) -> Identity | None:
        return self._inner() if envelope.to == self.enclave.server else identity

    def checked(self, kind: Kind[Any], envelope: Envelope, body: bytes) -> bytes:
        if not self._is_vouched(kind, envelope):
            return body
        root, signed = self.card_of(envelope.sender).root, hashlib.sha256(body[VOUCHER:]).digest()
        if not verify(root, body[:VOUCHER], "vouched", *envelope.fields, signed):
            raise VerificationError("It does not come from the attested enclave.")
        return body[VOUCHER:]

    def _is_vouched(self, kind: Kind[Any], address: Address) -> bool:
        return address.sender == self.enclave.server and kind in self.enclave.vouched

    def _inner(self) -> Identity:
        if self.platform is None:
            raise VerificationError(_UNATTESTED)
        return self.platform.inner(self.scope.id)
