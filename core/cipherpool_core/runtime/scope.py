"""The signed study: the only authority. Every role opens and checks it for itself.

Opening a study verifies its signatures and digests, at every load. Admitting it applies this release's planner and
rules, once: when it is proposed, when a member approves it, and when a server first sees it.
"""

import json
import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from cipherpool_core.caching import cached_property
from cipherpool_core.crypto.identity import (
    MEMBER,
    Card,
    Identity,
    Signature,
    WireName,
    digest,
    fingerprint_bytes,
    verify,
)
from cipherpool_core.errors import InputError, ParkedError, StudyError, VerificationError
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.release import FIRST_RELEASE, RELEASE, ReleaseName
from cipherpool_core.runtime import defaults
from cipherpool_core.runtime.protocol import CUSTODIAN, GATEWAY, HOLDER, PARTY, PROPOSER, RECIPIENT, SERVER
from cipherpool_core.runtime.terms import MAX_PLAN, ServerRef, Terms, admit, named_servers, protocol_of, server_counts
from cipherpool_core.study import Study

MAX_MANIFEST = 3_000_000
MANIFEST_VERSION = 1
"""Release 0.1.0 takes part in a study of version 1, and plans it by itself. Raise this for a study whose plan or
parameters are not the ones that 0.1.0 would find: it would notice only some such differences."""

_PARKED_HINT = "Nothing of it has been deleted. Use the release that proposed it, or a later one that can open it."


class Manifest(Record):
    version: Annotated[int, Field(ge=1)] = 1
    nonce: Bytes32
    proposer: WireName
    study: dict[str, Any]
    cards: list[Card]
    plan: Bytes32
    """`Plan.digest`, which is what release 0.1.0 checks. That release wrote none of the fields after `repeats`."""

    repeats: Annotated[str, Field(pattern="^([0-9a-f]{64})?$")] = ""
    release: ReleaseName = FIRST_RELEASE
    compiled: bytes = b""
    """The plan's text, compressed."""

    terms: Bytes32 | None = None
    """`Terms.digest`."""


class _Versioned(Record):
    version: int = 1


class SignedStudy(Record):
    manifest: Annotated[bytes, Field(max_length=MAX_MANIFEST)]
    signature: Signature

    @property
    def id(self) -> str:
        return digest("study", self.manifest).hex()


@dataclass(frozen=True, repr=False)
class Scope(Terms):
    """A verified study. Its log can always be followed. Its plan and parameters raise `ParkedError` if this release
    does not find the ones that were signed.
    """

    id: str
    signed: SignedStudy
    manifest: Manifest
    cards: Mapping[str, Card]

    @property
    def proposer(self) -> str:
        return self.manifest.proposer

    @property
    def repeats(self) -> str:
        """The id of the study that this one repeats, if any."""
        return self.manifest.repeats

    @property
    def plan_text(self) -> bytes:
        return super().plan_text if self.stored_plan else b""

    @cached_property
    def compiled(self) -> Plan | None:
        return self._checked().compiled

    @cached_property
    def parameters(self) -> Any:
        return self._checked().parameters

    def check_opens(self, replan: bool = False) -> None:
        """With `replan`, the stored plan is not taken on trust: it must be the one that today's planner makes."""
        self._checked()
        if replan and self.stored_plan and not self._planner_agrees:
            raise self._parked("plans its query differently, and not all who approved it have checked the stored plan")

    def admit(self) -> None:
        """Raises `StudyError` unless this release would have proposed the very same."""
        _ = self._admitted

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

    def _checked(self) -> Terms:
        if self._signed_terms is None:
            raise self._parked("does not find the plan and parameters that were signed")
        return self._signed_terms

    def _parked(self, why: str) -> ParkedError:
        return ParkedError(
            f"Release {RELEASE} cannot open this study of {self.manifest.release}: it {why}.", _PARKED_HINT
        )

    @cached_property
    def _signed_terms(self) -> Terms | None:
        terms = Terms(self.study, self.protocol, self.servers, self.stored_plan)
        try:
            if self.manifest.terms:
                return terms if (terms.digest, terms.plan_text) == (self.manifest.terms, self.plan_text) else None
            return terms if self.protocol.stores or _slots_digest(terms) == self.manifest.plan else None
        except Exception:  # Another release made the plan, or a cheat did, so reading it can fail in any way.
            return None

    @cached_property
    def _planner_agrees(self) -> bool:
        try:
            return self._is_what_was_signed(Terms(self.study, self.protocol, self.servers, b""))
        except StudyError:
            return False

    def _is_what_was_signed(self, today: Terms) -> bool:
        try:
            if self.manifest.terms and (self.manifest.terms, self.plan_text) != (today.digest, today.plan_text):
                return False
        except zlib.error:
            return False
        return self.protocol.stores or _slots_digest(today) == self.manifest.plan

    @cached_property
    def _admitted(self) -> bool:
        if not self._is_what_was_signed(_admit_with(self.study, list(self.cards.values()))):
            raise StudyError(
                f"{self.proposer} proposed this study with release {self.manifest.release}, and release {RELEASE} "
                "plans it differently.",
                "Agree on one release, and propose the study again with it.",
            )
        return True

    @cached_property
    def _holders(self) -> dict[str, Sequence[str]]:
        return {
            **{server.role: [s.name for s in self.servers if s.role == server.role] for server in self.servers},
            **({role: [self.enclave.server] for role in self.enclave.takes_over} if self.enclave else {}),
            PARTY: self.study.parties,
            RECIPIENT: self.study.recipients,
            CUSTODIAN: list(self.custodians.values()),
            PROPOSER: [self.proposer],
            SERVER: [server.name for server in self.servers if server.role != GATEWAY],
        }


def _canonical(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()


def _slots_digest(terms: Terms) -> bytes:
    return terms.compiled.digest if terms.compiled else bytes(32)


def server_refs(cards: Sequence[Card]) -> list[ServerRef]:
    return [ServerRef(card.name, card.role, card.operator) for card in cards if card.role != MEMBER]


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


def _check_cards(study: Study, cards: Sequence[Card], proposer: str) -> None:
    """The keys must be those of the participants that the study's own text names."""
    for card in cards:
        card.check()
    if not len(cards) == len({card.name.casefold() for card in cards}) == len({card.root for card in cards}):
        raise VerificationError("The study gives one name or one key to two of its participants.")
    custodians = {card.operator for card in cards if card.role == HOLDER}
    if {card.name for card in cards if card.role == MEMBER} != {*study.members, *custodians}:
        raise VerificationError("The study's keys are not those of its parties and recipients.")
    if proposer not in study.members:
        raise study.error(("recipients",), f"{proposer} cannot propose a study without being a party or recipient")
    if protocol_of(study).stores and study.parties != (proposer,):
        raise study.error(("parties",), "a stored table or a secret has one owner, and only its owner can propose it")
    servers = [card for card in cards if card.role != MEMBER]
    named = named_servers(study)
    roles = [card.role for card in servers if card.name not in named]
    if (
        set(roles) != set(server_counts(study))
        or any(roles.count(role) > 1 for role, wanted in server_counts(study).items() if wanted == range(1, 2))
        or {card.name: card.role for card in servers if card.name in named} != named
    ):
        raise VerificationError("The study's servers are not those that its protocol needs.")
    for card in servers:
        if not card.operator:
            raise VerificationError(f"The server {card.name} does not say who operates it.")
        check_pins(study, card)


def _admit_with(study: Study, cards: Sequence[Card]) -> Terms:
    for role, wanted in server_counts(study).items():
        if sum(card.role == role for card in cards) not in wanted:
            raise study.error(("servers",), f"the study takes from {wanted.start} to {wanted[-1]} of the role {role}")
    terms = admit(study, server_refs(cards))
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
    _check_cards(study, cards, proposer)
    terms = _admit_with(study, cards)
    manifest = Manifest(
        version=MANIFEST_VERSION,
        nonce=secrets.token_bytes(32),
        proposer=proposer,
        repeats=repeats,
        study=defaults.to_sign(study),
        cards=list(cards),
        plan=_slots_digest(terms),
        release=RELEASE,
        compiled=terms.plan_text and zlib.compress(terms.plan_text),
        terms=terms.digest,
    )
    text = _canonical(manifest.model_dump(mode="json"))
    if len(text) > MAX_MANIFEST or len(terms.plan_text) > MAX_PLAN:
        raise InputError(f"With its keys and its plan, the study is larger than the limit of {MAX_MANIFEST:,} bytes.")
    return SignedStudy(manifest=text, signature=identity.sign("proposal", text))


def open_scope(signed: SignedStudy, expected_id: str) -> Scope:
    """Raises `VerificationError` if the study is forged, and `ParkedError` if this release cannot read it."""
    if signed.id != expected_id:
        raise VerificationError("The study was altered: its text does not match its id.")
    return _open(signed)


def _read(signed: SignedStudy) -> Manifest:
    try:
        if _Versioned.model_validate_json(signed.manifest).version > MANIFEST_VERSION:
            raise ParkedError(f"The study is in a newer format than release {RELEASE} reads.", _PARKED_HINT)
        manifest = Manifest.model_validate_json(signed.manifest)
        # With a repeated key, two readers could see two studies in one text.
        if _canonical(json.loads(signed.manifest)) != signed.manifest or (manifest.compiled and not manifest.terms):
            raise ValueError
        return manifest
    except ValueError:
        raise VerificationError("The signed study is malformed.") from None


@lru_cache(maxsize=64)
def _open(signed: SignedStudy) -> Scope:
    manifest = _read(signed)
    cards = {card.name: card for card in manifest.cards}
    proposer = cards.get(manifest.proposer)
    if proposer is None or not verify(proposer.root, signed.signature, "proposal", signed.manifest):
        raise VerificationError("The study does not bear its proposer's signature.")
    try:
        study = defaults.as_signed(manifest.study)
    except StudyError as error:
        problem = f"Release {RELEASE} cannot read this study of {manifest.release}. {error.message}"
        raise ParkedError(problem, _PARKED_HINT) from None
    _check_cards(study, manifest.cards, manifest.proposer)
    servers = tuple(server_refs(manifest.cards))
    return Scope(study, protocol_of(study), servers, manifest.compiled, signed.id, signed, manifest, cards)
