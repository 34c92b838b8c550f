"""Signs a study together with everyone's keys, and verifies one that was signed. This is a stored format."""

import json
import secrets
import zlib
from collections.abc import Mapping, Sequence

from cipherpool_core.crypto.identity import MEMBER, Card, Identity, fingerprint_bytes, verify
from cipherpool_core.errors import InputError, ParkedError, StudyError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import defaults
from cipherpool_core.runtime.roles import HOLDER
from cipherpool_core.runtime.scope import MAX_MANIFEST, PARKED_HINT, Manifest, Scope, SignedStudy, server_refs
from cipherpool_core.runtime.terms import MAX_PLAN, ProtocolSpec, Terms
from cipherpool_core.study import Study
from cipherpool_core.text import printable

MANIFEST_VERSION = 1
"""The version of the signed format. Release 0.1.0 takes part in a study of version 1, and plans it by itself.
Raise this if a study's plan or parameters differ from what 0.1.0 would find: it notices only some differences."""


class _Versioned(Record):
    version: int = 1


def _canonical(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()


def check_pins(study: Study, card: Card) -> None:
    """Raises `StudyError` unless a server's card has the operator and fingerprint that the study file pins."""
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


def _check_cards(study: Study, protocol: ProtocolSpec, cards: Sequence[Card], proposer: str) -> None:
    """Checks that the cards are those of the participants that the study's own text names."""
    for card in cards:
        card.check()
    if not len(cards) == len({card.name.casefold() for card in cards}) == len({card.root for card in cards}):
        raise VerificationError("The study gives one name or one key to two of its participants.")
    custodians = {card.operator for card in cards if card.role == HOLDER}
    if {card.name for card in cards if card.role == MEMBER} != {*study.members, *custodians}:
        raise VerificationError("The study's keys are not those of its parties and recipients.")
    if proposer not in study.members:
        raise study.error(("recipients",), f"{proposer} cannot propose a study without being a party or recipient")
    if protocol.subject.has_owner and study.parties != (proposer,):
        raise study.error(("parties",), "a stored table or a secret has one owner, and only its owner can propose it")
    servers = [card for card in cards if card.role != MEMBER]
    named = protocol.named_servers(study)
    roles = [card.role for card in servers if card.name not in named]
    if (
        set(roles) != set(protocol.server_counts)
        or any(roles.count(role) > 1 for role, wanted in protocol.server_counts.items() if wanted == range(1, 2))
        or {card.name: card.role for card in servers if card.name in named} != named
    ):
        raise VerificationError("The study's servers are not those that its protocol needs.")
    for card in servers:
        if not card.operator:
            raise VerificationError(f"The server {card.name} does not say who operates it.")
        check_pins(study, card)


def sign_under(
    protocol: ProtocolSpec, study: Study, cards: Sequence[Card], proposer: str, identity: Identity, repeats: str = ""
) -> SignedStudy:
    _check_cards(study, protocol, cards, proposer)
    protocol.check(terms := Terms(study, protocol, server_refs(cards)), signing=True)
    manifest = Manifest(
        version=MANIFEST_VERSION,
        nonce=secrets.token_bytes(32),
        proposer=proposer,
        repeats=repeats,
        study=defaults.to_sign(study, protocol),
        cards=list(cards),
        plan=protocol.subject.plan_digest(study, terms.compiled),
        release=RELEASE,
        compiled=terms.plan_text and zlib.compress(terms.plan_text),
        terms=terms.digest,
    )
    text = _canonical(manifest.model_dump(mode="json"))
    if len(text) > MAX_MANIFEST or len(terms.plan_text) > MAX_PLAN:
        raise InputError(f"With its keys and its plan, the study is larger than the limit of {MAX_MANIFEST:,} bytes.")
    return SignedStudy(manifest=text, signature=identity.sign("proposal", text))


def _read(signed: SignedStudy) -> Manifest:
    try:
        if _Versioned.model_validate_json(signed.manifest).version > MANIFEST_VERSION:
            raise ParkedError(f"The study is in a newer format than release {RELEASE} reads.", PARKED_HINT)
        manifest = Manifest.model_validate_json(signed.manifest)
        # With a repeated key, two readers could see two studies in one text.
        if _canonical(json.loads(signed.manifest)) != signed.manifest or (manifest.compiled and not manifest.terms):
            raise ValueError
        return manifest
    except ValueError:
        raise VerificationError("The signed study is malformed.") from None


def protocol_in(signed: SignedStudy) -> str:
    """Returns the name of the study's protocol, which nothing has verified yet."""
    return defaults.protocol_in(_read(signed).study)


def open_under(protocols: Mapping[str, ProtocolSpec], signed: SignedStudy) -> Scope:
    """Raises `VerificationError` if the study is forged, and `ParkedError` if this release cannot read it."""
    manifest = _read(signed)
    cards = {card.name: card for card in manifest.cards}
    proposer = cards.get(manifest.proposer)
    if proposer is None or not verify(proposer.root, signed.signature, "proposal", signed.manifest):
        raise VerificationError("The study does not bear its proposer's signature.")
    try:
        if not (protocol := protocols.get(name := defaults.protocol_in(manifest.study))):
            raise StudyError(f"Its protocol, {printable(name[:80])}, is unknown.")
        protocol = protocol.for_analyses or protocol if manifest.study.get("analyses") else protocol
        study = defaults.as_signed(manifest.study, protocol)
    except StudyError as error:
        problem = f"Release {RELEASE} cannot read this study of {manifest.release}. {error.message}"
        raise ParkedError(problem, PARKED_HINT) from None
    _check_cards(study, protocol, manifest.cards, manifest.proposer)
    return Scope(
        study, protocol, server_refs(manifest.cards), signed.id, signed, manifest, cards, stored_plan=manifest.compiled
    )
