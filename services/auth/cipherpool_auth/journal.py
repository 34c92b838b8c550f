"""Appending to a study's log, and deleting the bodies that it no longer needs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cipherpool_auth.identities import Caller
from cipherpool_auth.registry import check_participant
from cipherpool_auth.schema import feeds, submissions, windows
from cipherpool_core.errors import NotFoundError
from cipherpool_core.identity import Identity
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.protocol import RECIPIENT, SERVER, Draft, Per, Status
from cipherpool_core.runtime.steps import WHOLE, Unit
from cipherpool_service import blobs, claims
from cipherpool_service.database import Database
from cipherpool_service.logs import log
from cipherpool_service.mailbox import Mailbox
from cipherpool_service.schema import chunks, messages


class Journal:
    def __init__(self, database: Database, identity: Identity, announce: Callable[[str], None]) -> None:
        """`announce` is told a study's id once its log has grown."""
        self._database = database
        self._identity = identity
        self._announce = announce

    @contextmanager
    def locked(self, scope_id: str, caller: Caller | None = None) -> Iterator[Mailbox]:
        """One transaction on one study."""
        with self._database.write() as connection:
            if caller:
                check_participant(connection, caller, scope_id)
            mailbox = Mailbox.find(connection, scope_id, lock=True)
            if mailbox is None:
                raise NotFoundError(f"There is no study {scope_id[:12]}.")
            head = mailbox.head
            yield mailbox
            if mailbox.head > head:
                _feed_servers(mailbox)
        if mailbox.head > head:
            self._announce(scope_id)

    def say(self, mailbox: Mailbox, draft: Draft, unit: Unit = WHOLE) -> None:
        """Appends a message of the gateway's own."""
        for envelope, body in steps.wrap(mailbox.scope, self._identity, mailbox.progress, draft, unit):
            blobs.put(mailbox.connection, envelope, body)
            self.append(mailbox, envelope)

    def append(self, mailbox: Mailbox, envelope: Envelope) -> None:
        """The body is stored already, and checked."""
        mailbox.append(envelope, time.time())
        _delete_superseded(mailbox, envelope)
        if mailbox.progress.status.ended:
            _delete_all_but_results(mailbox)
        if envelope.kind not in lifecycle.batch_kinds(mailbox.scope):
            facts = envelope.model_dump(include={"scope", "kind", "sender", "to", "size"})
            log.info("message", **facts, status=mailbox.progress.status.value)


def _feed_servers(mailbox: Mailbox) -> None:
    scope = mailbox.scope
    roots = [scope.cards[name].root for name in scope.names(SERVER)]
    mailbox.connection.execute(feeds.delete().where(feeds.c.root.in_(roots), feeds.c.scope == scope.id))
    rows = [{"root": root, "scope": scope.id, "head": mailbox.head} for root in roots]
    mailbox.connection.execute(feeds.insert(), rows)


def _delete_superseded(mailbox: Mailbox, envelope: Envelope) -> None:
    """A contribution goes once it is replaced or withdrawn. A batch's message goes once its reader answers."""
    scope, kinds = mailbox.scope, lifecycle.kinds(mailbox.scope)
    if lifecycle.is_revision(kinds[envelope.kind]):
        inputs = chunks.c.kind.in_([name for name, kind in kinds.items() if kind.contribution])
        older = (chunks.c.sender == envelope.sender, chunks.c.envelope != envelope.id)
        blobs.delete(mailbox.connection, chunks.c.scope == scope.id, inputs, *older)
    answered = [step for step in steps.steps_of(scope, envelope.sender) if kinds[envelope.kind] in step.emits]
    for kind in (kind for step in answered for kind in step.needs if kind.per is not Per.STUDY):
        read = mailbox.of_kind(kind, Unit(envelope.round, envelope.part), messages.c.reader == envelope.sender)
        blobs.delete(mailbox.connection, chunks.c.envelope.in_([message.envelope.id for message in read]))


def _delete_all_but_results(mailbox: Mailbox) -> None:
    """A series keeps the windows that it has released, however it ends."""
    scope, connection = mailbox.scope, mailbox.connection
    released = mailbox.progress.status is Status.RELEASED or scope.series
    kinds = lifecycle.kinds(scope).values()
    kept = [kind.name for kind in kinds if RECIPIENT in kind.readers and (released or not kind.sealed)]
    blobs.delete(connection, chunks.c.scope == scope.id, chunks.c.kind.not_in(kept))
    claims.forget(connection, scope.id)
    for table in (submissions, windows):
        connection.execute(table.delete().where(table.c.scope == scope.id))
