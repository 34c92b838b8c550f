"""The signed study: the only authority. Every role opens and checks it for itself."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field

from cipherpool_core.errors import InputError, VerificationError
from cipherpool_core.identity import (
    MEMBER,
    Card,
    Identity,
    Signature,
    WireName,
    digest,
    fingerprint_bytes,
    verify,
)
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.protocol import CUSTODIAN, GATEWAY, HOLDER, PARTY, PROPOSER, RECIPIENT, SERVER
from cipherpool_core.runtime.terms import Seat, Terms, admit, named_servers, protocol_of, server_counts
from cipherpool_core.study import Study

MAX_MANIFEST = 2_000_000


class Manifest(Record):
    version: Literal[1] = 1
    nonce: Bytes32
    proposer: WireName
    study: dict[str, Any]
    cards: list[Card]
    plan: Bytes32
    """The plan's digest. Releases that would lay a vector out differently refuse, and never mis-add."""

    repeats: Annotated[str, Field(pattern="^([0-9a-f]{64})?$")] = ""


class SignedStudy(Record):
    manifest: Annotated[bytes, Field(max_length=MAX_MANIFEST)]
    signature: Signature

    @property
    def id(self) -> str:
        return digest("study", self.manifest).hex()


@dataclass(frozen=True, repr=False)
class Scope(Terms):
    id: str
    signed: SignedStudy
    proposer: str
    repeats: str
    """The id of the study that this one repeats, if any."""

    cards: Mapping[str, Card]

    def names(self, *roles: str) -> list[str]:
        """Those who hold any of these roles."""
        return list(dict.fromkeys(name for role in roles for name in self._holders.get(role, ())))

    def holds(self, name: str, *roles: str) -> bool:
        return any(name in self._holders.get(role, ()) for role in roles)

    def batches(self, sender: str) -> range:
        """The numbers that a sender may give its batches. No two senders share one."""
        return range(list(self.cards).index(sender), 2**31, len(self.cards))

    def name_of(self, identity: Identity) -> str:
        for card in self.cards.values():
            if card.root == identity.root:
                return card.name
        raise VerificationError("The study does not name this identity's key.")

    def check_names(self, card: Card, identity: Identity) -> None:
        """The study must describe this participant as it describes itself."""
        theirs = self.cards.get(card.name)
        # A stored table outlives its servers' sealing keys, and seals nothing to them.
        sealed_to = any(kind.sealed and self.holds(card.name, *kind.readers) for kind in self.protocol.kinds)
        if not (theirs and theirs.same_as(card) and (theirs.seal_key in identity.seal_keys or not sealed_to)):
            raise VerificationError(f"The study does not hold the card that {card.name} has now.")

    @cached_property
    def _holders(self) -> dict[str, Sequence[str]]:
        return {
            **{seat.role: [s.name for s in self.seats if s.role == seat.role] for seat in self.seats},
            **({role: [self.enclave.server] for role in self.enclave.takes_over} if self.enclave else {}),
            PARTY: self.study.parties,
            RECIPIENT: self.study.recipients,
            CUSTODIAN: list(self.custodians.values()),
            PROPOSER: [self.proposer],
            SERVER: [seat.name for seat in self.seats if seat.role != GATEWAY],
        }


def _canonical(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()


def seats_of(cards: Sequence[Card]) -> list[Seat]:
    return [Seat(card.name, card.role, card.operator) for card in cards if card.role != MEMBER]


def check_pins(study: Study, card: Card) -> None:
    """A server must be what the study file says that it is."""
    for key in {card.name, card.role} & study.servers.keys():
        wanted = study.servers[key]
        if wanted.operator not in (None, card.operator):
            raise study.error(("servers", key, "operator"), f"{card.name} is operated by {card.operator}")
        try:
            pinned = wanted.fingerprint is None or fingerprint_bytes(wanted.fingerprint)
        except InputError as error:
            raise study.error(("servers", key, "fingerprint"), error.message) from None
        if pinned not in (True, fingerprint_bytes(card.fingerprint)):
            raise study.error(("servers", key, "fingerprint"), f"{card.name} has {card.fingerprint}")


def _admit_with(study: Study, cards: Sequence[Card], proposer: str) -> Terms:
    for card in cards:
        card.check()
    if not len(cards) == len({card.name.casefold() for card in cards}) == len({card.root for card in cards}):
        raise VerificationError("The study gives one name or one key to two of its participants.")
    custodians = {card.operator for card in cards if card.role == HOLDER}
    if {card.name for card in cards if card.role == MEMBER} != {*study.members, *custodians}:
        raise VerificationError("The study's keys are not those of its parties and recipients.")
    if proposer not in study.members:
        raise study.error(("recipients",), f"{proposer} cannot propose a study without being a party or recipient")
    if protocol_of(study).stores and proposer not in study.parties:
        raise study.error(("parties",), "only its owner can propose a stored table or a secret")
    servers = [card for card in cards if card.role != MEMBER]
    named, wanted = named_servers(study), server_counts(study)
    roles = [card.role for card in servers if card.name not in named]
    if (
        set(roles) != set(wanted)
        or any(roles.count(role) not in wanted[role] for role in wanted)
        or {card.name: card.role for card in servers if card.name in named} != named
    ):
        raise VerificationError("The study's servers are not those that its protocol needs.")
    for card in servers:
        if not card.operator:
            raise VerificationError(f"The server {card.name} does not say who operates it.")
        check_pins(study, card)
    terms = admit(study, seats_of(cards))
    if terms.enclave and not (terms.enclave.policy.measurement or terms.enclave.policy.simulated):
        raise study.error(
            ("enclave", "measurement"),
            "is required, or attestation would pass any program",
            "Build the key server's image yourself, and run: make sgx-measurement",
        )
    return terms


def sign_study(
    study: Study, cards: Sequence[Card], proposer: str, identity: Identity, repeats: str = ""
) -> SignedStudy:
    manifest = Manifest(
        nonce=secrets.token_bytes(32),
        proposer=proposer,
        repeats=repeats,
        study=study.to_data(),
        cards=list(cards),
        plan=_admit_with(study, cards, proposer).plan_digest,
    )
    text = _canonical(manifest.model_dump(mode="json"))
    if len(text) > MAX_MANIFEST:
        raise InputError(f"With its keys, the study is larger than the limit of {MAX_MANIFEST:,} bytes.")
    return SignedStudy(manifest=text, signature=identity.sign("proposal", text))


def open_scope(signed: SignedStudy, expected_id: str) -> Scope:
    if signed.id != expected_id:
        raise VerificationError("The study was altered: its text does not match its id.")
    return _open(signed)


@lru_cache(maxsize=64)
def _open(signed: SignedStudy) -> Scope:
    try:
        manifest = Manifest.model_validate_json(signed.manifest)
        # With a repeated key, two readers could see two studies in one text.
        if _canonical(json.loads(signed.manifest)) != signed.manifest:
            raise ValueError
    except ValueError:
        raise VerificationError("The signed study is malformed, or in a newer format.") from None
    cards = {card.name: card for card in manifest.cards}
    proposer = cards.get(manifest.proposer)
    if proposer is None or not verify(proposer.root, signed.signature, "proposal", signed.manifest):
        raise VerificationError("The study does not bear its proposer's signature.")
    terms = _admit_with(Study.from_data(manifest.study), manifest.cards, manifest.proposer)
    if terms.plan_digest != manifest.plan:
        raise VerificationError(
            "This release of Cipherpool plans the query differently from the proposer's.",
            "Use the same release everywhere.",
        )
    own = {field.name: getattr(terms, field.name) for field in fields(terms)}
    return Scope(**own, id=signed.id, signed=signed, proposer=manifest.proposer, repeats=manifest.repeats, cards=cards)
