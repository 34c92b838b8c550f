"""The hooks of an extension. Each does nothing unless the extension overrides it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cipherpool_core.crypto.identity import Card, Identity
from cipherpool_core.runtime.envelope import Address, Envelope
from cipherpool_core.runtime.kind import Draft, Kind
from cipherpool_core.runtime.lifecycles.base import Effects
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms

Readable = Iterable[tuple[Kind[Any], Envelope, Callable[[], Any]]]
"""The messages of a step's inbox, each with a way to read its body."""


@dataclass(frozen=True, repr=False)
class Channel:
    """How a role packs and seals what it sends, and opens what it receives. This one uses the keys in the study."""

    scope: Scope

    def pack(self, draft: Draft, address: Address) -> bytes:
        return draft.body.pack()

    def card_of(self, reader: str) -> Card:
        return self.scope.cards[reader]

    def opener(self, envelope: Envelope, identity: Identity | None) -> Identity | None:
        return identity

    def checked(self, kind: Kind[Any], envelope: Envelope, body: bytes) -> bytes:
        return body


class Extension:
    overhead: ClassVar[int] = 0
    """How many bytes its channel may add to a body."""

    def effects(self, inherited: Effects) -> Effects:
        """Returns the extension's own kinds of message with their effects, and the effects that it replaces."""
        return {}

    def check_signable(self, terms: Terms) -> None:
        """Raises `StudyError` if the study can be explained and rehearsed, but not signed."""

    def delegates(self) -> Mapping[str, str]:
        return {}

    def channel(self, plain: Channel, me: str, inbox: Readable, equipment: object) -> Channel:
        """Returns the channel for one step of the role `me`, which is empty outside a step."""
        return plain

    def evidence(self) -> Collection[Kind[Any]]:
        """Returns the kinds that the gateway keeps for a time after a release or a failure, and not otherwise."""
        return ()

    def status_text(self, scope: Scope, progress: Progress) -> str | None:
        """Says what the study is waiting for, where the extension knows better than the lifecycle."""
        return None
