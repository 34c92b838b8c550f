"""Appending to a study's log, and deleting the bodies that it no longer needs."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from cipherpool_auth import feed
from cipherpool_auth.identities import Caller
from cipherpool_auth.notifier import Notifier
from cipherpool_auth.registry import existing_mailbox, mailbox_for
from cipherpool_auth.schema import referrals, reservations, submissions, windows
from cipherpool_core.api import messages as m
from cipherpool_core.api.tracing import REQUEST_ID
from cipherpool_core.audit.audit_log import Checkpoint
from cipherpool_core.audit.receipt import Receipt
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import InputError, ParkedError, VerificationError
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Draft, Kind
from cipherpool_core.runtime.lifecycles.single import LIFETIME
from cipherpool_core.runtime.need import WHOLE, Unit
from cipherpool_core.runtime.protocol import Protocol, extensions_of, lifecycle_of
from cipherpool_core.runtime.roles import RECIPIENT, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.sealing import wrap
from cipherpool_service.jobs.parking import Parking
from cipherpool_service.storage import blobs, claims
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.mailbox import Mailbox
from cipherpool_service.storage.schema import chunks, scopes
from cipherpool_service.telemetry import metrics
from cipherpool_service.telemetry.logs import log


class Journal:
    def __init__(self, database: Database, identity: Identity, notifier: Notifier, parking: Parking) -> None:
        self._database = database
        self._identity = identity
        self._notifier = notifier
        self._parking = parking

    @contextmanager
    def locked(self, scope_id: str, caller: Caller | None = None) -> Iterator[Mailbox]:
        """Yields a study's mailbox in one transaction under its lock, and wakes waiting calls if the log has grown."""
        with self._parking.noting(scope_id), self._database.write() as connection:
            if caller:
                mailbox = mailbox_for(connection, caller, scope_id, lock=True)
            else:
                mailbox = existing_mailbox(connection, scope_id, lock=True)
            before = mailbox.progress
            yield mailbox
            if mailbox.appended:
                feed.announce(mailbox)
                self._notifier.on_commit(connection, mailbox.scope, roles := feed.concerned(mailbox, before))
        if mailbox.appended:
            self._notifier.committed(mailbox.scope, roles)
            if mailbox.progress.status.ended and not before.status.ended:
                self._parking.clear(scope_id)
                metrics.ENDINGS.labels(mailbox.scope.protocol.name, mailbox.progress.status.value).inc()

    def tend(self, query: sa.Select[tuple[str]], chore: Callable[[Mailbox], None]) -> None:
        """Runs `chore` on each study whose id `query` selects. One that cannot be opened does not hold up the rest."""
        with self._database.read() as connection:
            scope_ids = connection.scalars(query).all()
        for scope_id in scope_ids:
            try:
                with suppress(ParkedError), self.locked(scope_id) as mailbox:
                    chore(mailbox)
            except (InputError, VerificationError) as error:
                log.error("study skipped", scope=scope_id, reason=error.message)

    def checkpoint(self, caller: Caller, request: m.StudyRequest) -> Checkpoint:
        now = int(time.time())  # Taken first, so that the log holds every message whose receipt is older.
        with self._database.read() as connection:
            mailbox = mailbox_for(connection, caller, request.scope)
        return Checkpoint.signed(self._identity, request.scope, mailbox.head, mailbox.chain, now)

    def receipt(self, envelope: Envelope, sequence: int) -> Receipt:
        """Signs for a message that has been committed."""
        return Receipt.signed(self._identity, envelope, sequence, int(time.time()))

    def say(self, mailbox: Mailbox, draft: Draft, unit: Unit = WHOLE) -> None:
        """Appends a message of the gateway's own."""
        for envelope, body in wrap(mailbox.scope, self._identity, mailbox.progress, draft, unit):
            blobs.put(mailbox.connection, envelope, body)
            self.append(mailbox, envelope)

    def append(self, mailbox: Mailbox, envelope: Envelope) -> None:
        """Appends an envelope whose body has already been stored and checked."""
        mailbox.append(envelope, round(time.time(), 3), REQUEST_ID.get())
        metrics.MESSAGE_BYTES.labels(envelope.kind, "in").inc(envelope.size)
        _delete_superseded(mailbox, envelope)
        if mailbox.progress.status.ended:
            _delete_all_but_results(mailbox)
        if envelope.kind not in fold.batch_kinds(mailbox.scope):
            facts = envelope.model_dump(include={"scope", "kind", "sender", "to", "size"})
            log.info("message", **facts, status=mailbox.progress.status.value)


def _delete_superseded(mailbox: Mailbox, envelope: Envelope) -> None:
    """Deletes a contribution once it is replaced or withdrawn, and a batch's message once its reader has answered."""
    scope, kinds = mailbox.scope, fold.kinds(mailbox.scope)
    unit, gone = Unit(envelope.round, envelope.part), list[Message]()
    if fold.is_revision(kinds[envelope.kind]):
        inputs = chunks.c.kind.in_([name for name, kind in kinds.items() if kind.contribution])
        older = (chunks.c.sender == envelope.sender, chunks.c.envelope != envelope.id)
        closed = (  # Servers may still need the contributions to earlier rounds.
            message.envelope.id
            for kind in kinds.values()
            if kind.contribution and kind.per is Per.ROUND
            for message in mailbox.of_kind(kind, None, sender=envelope.sender)
            if message.envelope.round
            < (envelope.round if kinds[envelope.kind].contribution else mailbox.progress.round)
        )
        blobs.delete(
            mailbox.connection, chunks.c.scope == scope.id, inputs, *older, chunks.c.envelope.not_in([*closed])
        )
        gone += _replaced_pieces(mailbox, envelope)
    sending = (step for step in Protocol.of(scope).steps if kinds[envelope.kind] in step.emits)
    answered = [step for step in sending if scope.holds(envelope.sender, step.role) and step.used(scope)]
    for kind, need in (pair for step in answered for pair in step.needs.items()):
        if kind.per is Per.SHARD:  # The servers take strict turns, so this answers all that its sender has been sent.
            gone += mailbox.of_kind(kind, None, round=envelope.round, reader=envelope.sender)
        elif kind.sealed and kind.per is not Per.STUDY and not need.by_part:
            gone += mailbox.of_kind(kind, unit, reader=envelope.sender)
    for cause, discarded in lifecycle_of(scope).discards().items():  # The two kinds may arrive in either order.
        if envelope.kind in (cause, *discarded) and mailbox.of_kind(kinds[cause], unit):
            gone += [message for name in discarded for message in mailbox.of_kind(kinds[name], unit)]
    blobs.delete_bodies(mailbox.connection, [message.envelope for message in gone])


def _replaced_pieces(mailbox: Mailbox, revision: Envelope) -> list[Message]:
    """Returns the pieces that a party sent before its previous revision, or all of them if it is withdrawing."""
    kinds = fold.kinds(mailbox.scope)

    def own(wanted: Iterable[Kind[Any]]) -> list[Message]:
        return [message for kind in wanted for message in mailbox.of_kind(kind, None, sender=revision.sender)]

    if not (pieces := own(lifecycle_of(mailbox.scope).pieces())):
        return []
    last_stale = revision.part - kinds[revision.kind].contribution
    stale = (x.sequence for x in own(filter(fold.is_revision, kinds.values())) if x.envelope.part == last_stale)
    cutoff = max(stale, default=0)
    return [piece for piece in pieces if piece.sequence < cutoff]


def _delete_all_but_results(mailbox: Mailbox) -> None:
    scope, connection = mailbox.scope, mailbox.connection
    released = lifecycle_of(scope).keeps_results(mailbox.progress)
    disputed = mailbox.progress.status in (Status.RELEASED, Status.FAILED)
    evidence = evidence_of(scope)
    kinds = [kind for kind in fold.kinds(scope).values() if disputed or kind.name not in evidence]
    kept = [kind.name for kind in kinds if RECIPIENT in kind.readers and (released or not kind.sealed)]
    blobs.delete(connection, chunks.c.scope == scope.id, chunks.c.kind.not_in(kept))
    if disputed and evidence:
        until = time.time() + LIFETIME.total_seconds()
        connection.execute(scopes.update().where(scopes.c.id == scope.id).values(expires=until))
    for table in (submissions, reservations, windows, referrals):
        connection.execute(table.delete().where(table.c.scope == scope.id))
    # This comes last, since deleting the placeholders waits for the requests that are filling them.
    claims.forget(connection, scope.id)


def evidence_of(scope: Scope) -> list[str]:
    return [kind.name for extension in extensions_of(scope) for kind in extension.evidence()]
