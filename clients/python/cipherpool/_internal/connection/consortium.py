"""The roster of a gateway: everyone's fingerprint under one digest, which the members compare in place of each pair."""

from collections.abc import Collection
from dataclasses import dataclass

from cipherpool._internal.connection.connection import Connection
from cipherpool_core.crypto import codes
from cipherpool_core.crypto.identity import Card, digest
from cipherpool_core.errors import TrustError
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.text import listing

_PREFIX = "cproster1"


@dataclass(frozen=True)
class Roster:
    """Who the gateway says is enrolled. This machine has checked its own entry and the gateway's."""

    cards: tuple[Card, ...]
    standing: dict[str, str]
    """Whether each key is `confirmed`, `new` or `changed`, by name."""

    @property
    def digest(self) -> str:
        """It has 256 bits, because a gateway needs only two rosters with one digest to show two members two lies."""
        entries = sorted((card.name, card.fingerprint) for card in self.cards)
        return codes.encode(_PREFIX, digest("roster", *(part for entry in entries for part in entry)), group=5)


def standing_of(card: Card, confirmed: dict[str, str]) -> str:
    known = confirmed.get(card.name.lower())
    return "new" if known is None else "confirmed" if known == card.fingerprint else "changed"


def roster(connection: Connection) -> Roster:
    """Each member vouches for its own entry by this check, so one digest that all of them got vouches for them all."""
    cards, confirmed = connection.identities(), connection.confirmed()
    standing = {card.name: standing_of(card, confirmed) for card in cards}
    if len({card.name.lower() for card in cards}) < len(cards):
        raise TrustError("The gateway lists one name twice.")
    for name in (name for name in (connection.me, GATEWAY) if standing.get(name) != "confirmed"):
        raise TrustError(f"The gateway's roster does not have the true key of {name}.", "Tell the other members.")
    return Roster(tuple(cards), standing)


def confirm(connection: Connection, told: str, replace: Collection[str]) -> Roster:
    """Confirms every key of the roster, or none. Returns the roster as it stood before."""
    wanted = codes.decode(_PREFIX, told, "a roster's digest")
    if codes.decode(_PREFIX, (found := roster(connection)).digest, "a roster's digest") != wanted:
        raise TrustError(
            "The gateway shows you another roster than the one with that digest. Nothing was confirmed.",
            "Someone may have joined or left since. If not, the gateway lies. Compare again: cipherpool roster show",
        )
    accepted = {name.lower() for name in replace}
    if changed := [name for name, is_ in found.standing.items() if is_ == "changed" and name.lower() not in accepted]:
        options = " ".join(f"--replace {name}" for name in changed)
        raise TrustError(
            f"You confirmed another key for {listing(changed)} before. Nothing was confirmed.",
            f"If each has told you itself that it has this digest, add: {options}",
        )
    for card in (card for card in found.cards if found.standing[card.name] != "confirmed"):
        connection.home.trust(card.name, card.fingerprint, replace=True)
    return found
