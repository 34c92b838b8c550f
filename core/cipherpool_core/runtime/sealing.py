"""Turns a message into a sealed and signed parcel, and back."""

from collections.abc import Callable

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.record import Record
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Address, Envelope, Parcel
from cipherpool_core.runtime.extensions.base import Channel, Readable
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import WHOLE, Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import extensions_of
from cipherpool_core.runtime.scope import Scope

Stowed = tuple[Envelope, bytes | Callable[[], bytes]]
"""A parcel whose body may be left on disk. A function that reads the body then stands in its place."""


def open_channel(scope: Scope, me: str = "", inbox: Readable = (), equipment: object = None) -> Channel:
    channel = Channel(scope)
    for extension in extensions_of(scope):
        channel = extension.channel(channel, me, inbox, equipment)
    return channel


def wrap(
    scope: Scope,
    identity: Identity,
    progress: Progress,
    draft: Draft,
    unit: Unit = WHOLE,
    channel: Channel | None = None,
) -> list[Parcel]:
    """Returns one parcel, or one for each reader where the kind is sealed."""
    kind, sender, channel = draft.kind, scope.name_of(identity), channel or open_channel(scope)
    round, part = unit.within(kind.per)
    if fold.is_revision(kind):
        part = progress.next_revision(sender)
    elif draft.part is not None:
        part = draft.part
    parcels = []
    for reader in [""] if not kind.sealed else [draft.to] if draft.to else scope.names(*kind.readers):
        address = Address(scope=scope.id, round=round, kind=kind.name, part=part, sender=sender, to=reader)
        content = channel.pack(draft, address)
        if reader:
            content = channel.card_of(reader).seal(content, address.seal_context)
        fold.authorise(scope, envelope := address.signed(identity, content))
        parcels.append((envelope, content))
    return parcels


def unwrap(scope: Scope, identity: Identity | None, parcel: Stowed, channel: Channel | None = None) -> Record | None:
    """Returns the body, or None if the kind is untrusted and its sender signed a body that cannot be read."""
    envelope, body = parcel[0], parcel[1]() if callable(parcel[1]) else parcel[1]
    kind, channel = fold.authorise(scope, envelope), channel or open_channel(scope)
    envelope.check_body([body])
    opener = channel.opener(envelope, identity)
    try:
        with blame(str(envelope)):
            plain = opener.unseal(body, envelope.seal_context) if opener and kind.sealed else body
            record: Record = kind.body.unpack(channel.checked(kind, envelope, plain))
    except VerificationError:
        if kind.untrusted:
            return None
        raise
    return record
