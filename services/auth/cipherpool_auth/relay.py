"""Each study's log: the gateway puts signed messages in order, and hands bodies to their readers only."""

import sys
import time
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.intake import Intake
from cipherpool_auth.journal import Journal, evidence_of
from cipherpool_auth.limits import Quotas
from cipherpool_auth.presence import Presence
from cipherpool_auth.registry import mailbox_for
from cipherpool_auth.schema import referrals, studies
from cipherpool_core.api import messages as m
from cipherpool_core.audit.receipt import gets_receipt
from cipherpool_core.errors import ForbiddenError, InputError, NotFoundError, StateError, VerificationError
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.base import CANCEL, FAILURE
from cipherpool_core.runtime.lifecycles.single import CLOSE, DEADLINE
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.roles import OPEN, PARTY, SERVER
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.storage import blobs
from cipherpool_service.storage.database import Database, matching
from cipherpool_service.storage.mailbox import UNENDED, Mailbox, in_order
from cipherpool_service.storage.schema import chunks, messages, scopes
from cipherpool_service.telemetry import metrics

_PAGE = (
    sa.select(messages)
    .where(messages.c.scope == sa.bindparam("scope"), messages.c.sequence > sa.bindparam("after"))
    .order_by(messages.c.sequence)
    .limit(m.PAGE + 1)
)


class _BadChunks(VerificationError):
    pass


def _brief_page(scope: Scope, name: str) -> sa.Select[Any]:
    """Returns a query that gives a member a batch's message only if it sent or may read it and the batch is open."""
    kinds = fold.kinds(scope)
    others = tuple(kind for kind in fold.batch_kinds(scope) if not scope.holds(name, *kinds[kind].readers))
    return _page_without(others, tuple((x, tuple(gone)) for x, gone in lifecycle_of(scope).discards().items()))


@lru_cache(maxsize=256)
def _page_without(others: tuple[str, ...], discards: tuple[tuple[str, tuple[str, ...]], ...]) -> sa.Select[Any]:
    wanted = messages.c.kind.not_in(others) | (messages.c.sender == sa.bindparam("name"))
    for cause, discarded in discards:
        if cause in discarded:
            end = messages.alias()
            same = (end.c[column] == messages.c[column] for column in ("scope", "round", "part"))
            wanted &= messages.c.kind.not_in(discarded) | ~sa.exists().where(end.c.kind == cause, *same)
    return _PAGE.where(wanted)


def _small_bodies(connection: sa.Connection, envelopes: Iterable[Envelope | None]) -> list[bytes]:
    """Returns bodies in order, up to the first that is missing or would take the total past one chunk."""
    wanted, room = [], m.CHUNK
    for envelope in envelopes:
        if envelope is None or (room := room - envelope.size) < 0:
            break
        wanted.append(envelope)
    bodies = list(takewhile(bool, blobs.first_chunks(connection, wanted))) if wanted else []
    for envelope, body in zip(wanted, bodies, strict=False):
        metrics.MESSAGE_BYTES.labels(envelope.kind, "out").inc(len(body))
    return bodies


def _delete_evidence(mailbox: Mailbox) -> None:
    scope, connection = mailbox.scope, mailbox.connection
    blobs.delete(connection, chunks.c.scope == scope.id, chunks.c.kind.in_(evidence_of(scope)))
    connection.execute(scopes.update().where(scopes.c.id == scope.id).values(expires=sys.float_info.max))


class Relay:
    def __init__(
        self, database: Database, journal: Journal, intake: Intake, quotas: Quotas, presence: Presence
    ) -> None:
        self._database = database
        self._journal = journal
        self._intake = intake
        self._quotas = quotas
        self._presence = presence

    def post(self, caller: Caller, request: m.PostRequest) -> m.PostReply:
        sequences, missing = [], []
        try:
            with self._journal.locked(request.postings[0].envelope.scope, caller) as mailbox:
                for posting in request.postings:
                    envelope = posting.envelope
                    if not (sequence := self._standing(mailbox, caller, envelope)):
                        if not posting.body and (missing := blobs.missing(mailbox.connection, envelope)):
                            lacking = sum(min(m.CHUNK, envelope.size - number * m.CHUNK) for number in missing)
                            self._charge(mailbox, envelope, lacking)
                            break
                        self._charge(mailbox, envelope, len(posting.body))
                        self._store(mailbox, envelope, posting.body)
                    sequences.append(sequence or mailbox.head)
        except _BadChunks as fault:
            with self._database.write() as connection:  # Delete the chunks, so that they can be uploaded afresh.
                blobs.delete(connection, chunks.c.envelope == envelope.id)
            raise VerificationError(fault.message) from None
        placed = zip((posting.envelope for posting in request.postings), sequences, strict=False)
        receipts = [self._journal.receipt(*each) for each in placed if gets_receipt(mailbox.scope, each[0])]
        return m.PostReply(sequences=sequences, missing=missing, most_chunks=m.MAX_RUN, receipts=receipts)

    def put_chunk(self, caller: Caller, request: m.PutChunkRequest) -> m.Empty:
        with self._journal.locked(request.envelope.scope, caller) as mailbox:
            if not self._standing(mailbox, caller, request.envelope):
                self._charge(mailbox, request.envelope, len(request.data))
                blobs.put(mailbox.connection, request.envelope, request.data, request.index)
        return m.Empty()

    def refer(self, caller: Caller, request: m.ReferRequest) -> m.Empty:
        """A referral is kept beside the log, since a role of release 0.1.0 gives up a log that has an unknown kind."""
        with self._journal.locked(request.scope, caller) as mailbox:
            if not mailbox.scope.holds(caller.card.name, PARTY):
                raise ForbiddenError(f"{caller.card.name} is not a party of this study.")
            own = {"scope": request.scope, "root": caller.card.root}
            mailbox.connection.execute(referrals.delete().filter_by(**own))
            if request.reason and not mailbox.progress.status.ended:
                row = {**own, "reason": request.reason.replace("\0", ""), "since": time.time()}
                mailbox.connection.execute(referrals.insert().values(**row))
        return m.Empty()

    def fetch(self, caller: Caller, request: m.FetchRequest) -> m.Messages:
        with self._database.glance() as connection:
            scope = mailbox_for(connection, caller, request.scope).scope
            brief = request.brief and fold.batch_kinds(scope)
            page = {"scope": scope.id, "after": request.after, "name": caller.card.name}
            found = in_order(connection.execute(_brief_page(scope, caller.card.name) if brief else _PAGE, page))
            standings = self._presence.standings(connection, scope) if request.standings else []
        return m.Messages(messages=found[: m.PAGE], more=len(found) > m.PAGE, standings=standings)

    def get_chunk(self, caller: Caller, request: m.GetChunkRequest) -> m.Chunk:
        with self._database.read() as connection:
            scope = mailbox_for(connection, caller, request.scope).scope
            found = in_order(matching(connection, messages, scope=scope.id, sequence=[request.sequence, *request.also]))
            envelopes = {message.sequence: message.envelope for message in found}
            for envelope in envelopes.values():
                if not fold.may_read(scope, envelope, caller.card.name):
                    raise ForbiddenError(f"The {envelope} is not for {caller.card.name}.")
            if first := envelopes.get(request.sequence):
                numbers = range(request.index, min(request.index + request.further + 1, m.chunk_count(first.size)))
                if data := b"".join(blobs.get_chunk(connection, first, number) or b"" for number in numbers):
                    metrics.MESSAGE_BYTES.labels(first.kind, "out").inc(len(data))
                    return m.Chunk(data=data, others=_small_bodies(connection, map(envelopes.get, request.also)))
        raise NotFoundError("There is no such chunk. A body is deleted once its study no longer needs it.")

    def enforce_deadlines(self) -> None:
        self._journal.tend(sa.select(studies.c.id).where(studies.c.deadline <= time.time()), self._time_up)

    def expire(self, now: float) -> None:
        """Ends the studies that have expired, even if their servers are not there to end them.

        It also deletes expired transcripts. A transcript has its own expiry time, which is set when its study ends.
        """
        self._journal.tend(sa.select(scopes.c.id).where(UNENDED, scopes.c.expires < now), self._give_up)
        self._journal.tend(sa.select(scopes.c.id).where(~UNENDED, scopes.c.expires < now), _delete_evidence)

    def _time_up(self, mailbox: Mailbox) -> None:
        if mailbox.progress.status in OPEN:
            self._intake.flush(mailbox, closing=True)
            self._journal.say(mailbox, DEADLINE(Note()))
        mailbox.connection.execute(studies.update().where(studies.c.id == mailbox.scope.id).values(deadline=None))

    def _give_up(self, mailbox: Mailbox) -> None:
        if not mailbox.progress.status.ended:
            self._journal.say(mailbox, FAILURE(Note(reason="It was not over in time.")))

    def _charge(self, mailbox: Mailbox, envelope: Envelope, size: int) -> None:
        """Checks the sender's quota. Servers are exempt, as are notes, so a member can always withdraw or cancel."""
        note = fold.kinds(mailbox.scope)[envelope.kind].body is Note
        if size and not note and not mailbox.scope.holds(envelope.sender, SERVER):
            self._quotas.check_storage(mailbox.connection, envelope.sender, size)

    def _standing(self, mailbox: Mailbox, caller: Caller, envelope: Envelope) -> int | None:
        """Returns the message's sequence number if it is in the log already, or None if the caller may add it now."""
        if envelope.sender != caller.card.name or envelope.scope != mailbox.scope.id:
            raise ForbiddenError(f"{caller.card.name} cannot send a message as {envelope.sender} in this study.")
        if sequence := mailbox.sequence_of(envelope):
            return sequence
        if envelope.kind != CANCEL.name:  # A study can be cancelled even while it is parked.
            mailbox.scope.check_opens()
        mailbox.after(envelope)
        if not envelope.size:
            raise InputError(f"The {envelope} has no body.")
        late = mailbox.scope.study.is_overdue(time.time()) and mailbox.progress.status in OPEN
        if late and not mailbox.scope.holds(envelope.sender, SERVER):
            raise StateError("The study's deadline has passed.")
        return None

    def _store(self, mailbox: Mailbox, envelope: Envelope, inline: bytes) -> None:
        if inline:
            envelope.check_body([inline])
            blobs.put(mailbox.connection, envelope, inline)
        else:
            try:
                envelope.check_body(blobs.read(mailbox.connection, envelope))
            except VerificationError as error:
                raise _BadChunks(error.message) from None
        if envelope.kind == CLOSE.name:
            self._intake.flush(mailbox, closing=True)
        self._journal.append(mailbox, envelope)
