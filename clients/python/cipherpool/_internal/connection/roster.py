"""Chooses the cards that go into a study, and checks that this member has confirmed their keys."""

from collections.abc import Iterable, Mapping, Sequence

from cipherpool_core.api.messages import Directory
from cipherpool_core.crypto.identity import MEMBER, Card, verify
from cipherpool_core.errors import NotFoundError, TrustError
from cipherpool_core.explain.operators import Operators, endorsement_of
from cipherpool_core.runtime.roles import GATEWAY, HOLDER, PARTY, RECIPIENT, SERVER
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import ProtocolSpec
from cipherpool_core.study import Study
from cipherpool_core.text import listing, suggestion


def member_cards(study: Study, directory: Sequence[Card]) -> list[Card]:
    enrolled = {card.name: card for card in directory if card.role == MEMBER}
    for name in study.members:
        if name not in enrolled:
            raise study.error(
                ("parties" if name in study.parties else "recipients",),
                f"{name} is not enrolled at this gateway",
                f"{suggestion(name, enrolled)} An administrator can run: cipherpool invite {name}",
            )
    return [enrolled[name] for name in study.members]


def server_cards(study: Study, protocol: ProtocolSpec, directory: Sequence[Card]) -> list[Card]:
    """Returns for each role the servers that the study names, if they are enough, or else all that the gateway has."""
    chosen = []
    for role, wanted in protocol.server_counts.items():
        cards = [card for card in directory if card.role == role]
        named = [card for card in cards if card.name != role and card.name in study.servers]
        cards = named if len(named) >= wanted.start else cards
        if len(cards) >= wanted.stop and (pin := study.servers.get(role)):
            cards = [card for card in cards if card.fingerprint == pin.fingerprint or card.operator == pin.operator]
        if len(cards) < wanted.start:
            raise study.error(
                ("servers",),
                f"the study needs {wanted.start} of the role {role}, and this gateway has {len(cards)} that fit",
            )
        if len(cards) >= wanted.stop:
            raise study.error(
                ("servers",),
                f"this gateway has more than {wanted[-1]} of the role {role}",
                f"Choose under servers, by name or operator: {listing(map(title, cards), 'or')}.",
            )
        chosen += cards
    for name, role in protocol.named_servers(study).items():
        enrolled = {card.name: card for card in directory if card.role == role}
        if name not in enrolled:
            hint = suggestion(name, enrolled) if enrolled else "Its operator can add one: see the operations manual."
            raise NotFoundError(f"This gateway has no {role} called {name}.", hint)
        chosen.append(enrolled[name])
    return chosen


def all_cards(study: Study, protocol: ProtocolSpec, directory: Sequence[Card]) -> list[Card]:
    members, servers = member_cards(study, directory), server_cards(study, protocol, directory)
    enrolled = {card.name: card for card in directory if card.role == MEMBER}
    for holder in (card for card in servers if card.role == HOLDER):
        if holder.operator not in enrolled:
            raise NotFoundError(
                f"{holder.operator}, the custodian of {holder.name}, is not enrolled at this gateway.",
                f"An administrator can run: cipherpool invite {holder.operator}",
            )
        members += [] if enrolled[holder.operator] in members else [enrolled[holder.operator]]
    return members + servers


def to_confirm(scope: Scope) -> list[str]:
    """Returns all but the custodians: a holder checks its custodian's key, and its fingerprint covers that name."""
    return scope.names(PARTY, RECIPIENT, SERVER, GATEWAY)


def operators(servers: Iterable[Card], directory: Directory, trusted: Mapping[str, str]) -> Operators:
    """Checks the gateway's endorsements of these servers. One counts only if its signer's key is confirmed."""
    members = (card for card in directory.cards if card.role == MEMBER)
    roots = {card.name.lower(): card.root for card in members if trusted.get(card.name.lower()) == card.fingerprint}
    signatures = {tie.server: tie.endorsement for tie in directory.ties if len(tie.endorsement) == 64}
    endorsed = {
        card.name
        for card in servers
        if card.name in signatures
        and (root := roots.get(card.operator.lower()))
        and verify(root, signatures[card.name], *endorsement_of(card))
    }
    return Operators(endorsed, [{tie.server, *tie.installed_with} for tie in directory.ties])


def title(card: Card) -> str:
    return card.name if card.role == MEMBER else f"{card.name} ({card.role}, operated by {card.operator})"


def check_confirmed(cards: Iterable[Card], trusted: Mapping[str, str]) -> None:
    changed, unknown = [], []
    for card in cards:
        confirmed = trusted.get(card.name.lower())
        if confirmed is None:
            unknown.append(f"\n  {title(card)}: {card.fingerprint}")
        elif confirmed != card.fingerprint:
            changed.append(f"\n  {title(card)}: {card.fingerprint}\n    you confirmed {confirmed}")
    if changed:
        raise TrustError(
            f"A fingerprint in this study has changed. Someone may be posing as its owner:{''.join(changed)}",
            "Ask the owner, by some way other than the gateway. If the new one is theirs, run: "
            "cipherpool trust add NAME FINGERPRINT --replace",
        )
    if unknown:
        raise TrustError(
            f"You have not confirmed these fingerprints:{''.join(unknown)}",
            "Get each from its owner, by some way other than the gateway, then run: "
            "cipherpool trust add NAME FINGERPRINT",
        )
