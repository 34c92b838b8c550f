"""The peers that a server trusts and serves. Each has one file, which holds only public material."""

import time
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from cipherpool_core.crypto.identity import Card, WireName, verify
from cipherpool_core.errors import ForbiddenError, InputError, TrustError
from cipherpool_core.files import write_private
from cipherpool_core.record import Record
from cipherpool_core.runtime.roles import GATEWAY, HOLDER, PROPOSER, RECIPIENT, SERVER
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.text import decoded, listing
from cipherpool_service.security import pki
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.telemetry.logs import log

_FRESH = 1.0


class Peer(Record):
    """A name and its fingerprint. A server's export adds its card and its TLS root, signed."""

    version: Literal[1] = 1
    name: WireName
    fingerprint: str
    card: Card | None = None
    certificate: str = ""
    signature: bytes = b""

    @classmethod
    def of(cls, own: Credentials) -> "Peer":
        card, root = own.card, own.root_certificate
        signature = own.identity.sign("peer", card.name, root)
        return cls(name=card.name, fingerprint=card.fingerprint, card=card, certificate=root, signature=signature)

    @classmethod
    def parse(cls, text: bytes, source: object) -> "Peer":
        try:
            peer = cls.model_validate_json(decoded(text))
        except (ValidationError, UnicodeError):
            raise InputError(f"{source} is not what cipherpool peer export writes.") from None
        if (peer.card or peer.certificate) and not peer._is_signed():
            raise TrustError(f"{source} was altered: it is not what {peer.name} signed.")
        return peer

    def _is_signed(self) -> bool:
        return (
            self.card is not None
            and (self.card.name, self.card.fingerprint) == (self.name, self.fingerprint)
            and verify(self.card.root, self.signature, "peer", self.name, self.certificate)
            and pki.is_root_of(self.certificate, self.fingerprint)
        )


class Peers:
    """The folder of peer files. A change to it takes effect within a second."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parsed: dict[bytes, Peer | None] = {}
        self._peers: dict[str, Peer] = {}
        self._read = -_FRESH

    def all(self) -> dict[str, Peer]:
        """Returns the peers by lower-case name."""
        if time.monotonic() - self._read >= _FRESH:
            self._parsed = dict(map(self._load, sorted(self._folder.glob("*.json"))))
            self._peers = {peer.name.lower(): peer for peer in self._parsed.values() if peer}
            self._read = time.monotonic()
        return self._peers

    def add(self, peer: Peer, replace: bool = False) -> None:
        known = self.all().get(peer.name.lower())
        if known and known.fingerprint != peer.fingerprint and not replace:
            raise TrustError(
                f"{peer.name} is listed with another fingerprint.", "If its key has changed, add --replace."
            )
        if known and known.fingerprint == peer.fingerprint and not peer.card:
            return
        write_private(self._folder / f"{peer.name.lower()}.json", f"{peer.model_dump_json(indent=2)}\n".encode())
        self._read = -_FRESH

    def remove(self, name: str) -> None:
        loaded = ((path, self._load(path)[1]) for path in self._folder.glob("*.json"))
        paths = [path for path, peer in loaded if peer and peer.name.lower() == name.lower()]
        if not paths:
            raise InputError(f"{name} is not a peer.", "See: cipherpool peer list")
        for path in paths:
            path.unlink()

    def find(self, card: Card) -> Peer | None:
        peer = self.all().get(card.name.lower())
        return peer if peer and peer.fingerprint == card.fingerprint else None

    def gateway(self) -> Peer | None:
        return self.all().get(GATEWAY)

    def check_served(self, scope: Scope, me: str) -> None:
        """Raises `ForbiddenError` unless the study's proposer, recipients and other servers are all peers.

        Parties need not be listed, because only those others could learn something from this server. A share holder
        checks only the proposer, because its custodian decides what it releases.
        """
        roles = (PROPOSER,) if scope.holds(me, HOLDER) else (PROPOSER, RECIPIENT, SERVER)
        others = (name for name in scope.names(*roles) if name != me)
        if strangers := [name for name in others if not self.find(scope.cards[name])]:
            raise ForbiddenError(
                f"{me} does not serve {listing(strangers, most=5)}. Its operator can add them as peers."
            )

    def _load(self, path: Path) -> tuple[bytes, Peer | None]:
        text = b""
        try:
            text = path.read_bytes()
            return text, self._parsed[text] if text in self._parsed else Peer.parse(text, path)
        except (OSError, InputError):
            log.error("peer ignored", file=path.name)
            return text, None
