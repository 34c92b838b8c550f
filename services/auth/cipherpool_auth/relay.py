"""Each study's log: the gateway puts signed messages in order, and hands bodies to their readers only."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.registry import check_participant, mailbox_for
from cipherpool_auth.schema import feeds, studies
from cipherpool_core.api import messages as m
from cipherpool_core.errors import ForbiddenError, NotFoundError, StateError, VerificationError
from cipherpool_core.identity import Identity
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.protocol import OPEN, RECIPIENT, SERVER, Status
from cipherpool_service import blobs
from cipherpool_service.database import Database
from cipherpool_service.logs import log
from cipherpool_service.mailbox import Mailbox, read_log
from cipherpool_service.schema import chunks, messages


class _BadChunks(VerificationError):
    pass


class Relay:
    def __init__(self, database: Database, identity: Identity, announce: Callable[[str], None]) -> None:
        """`announce` is told a study's id once its log has grown."""
        self._database = database
        self._identity = identity
        self._announce = announce

    def post(self, caller: Caller, request: m.PostRequest) -> m.PostReply:
        scope_id, sequences, missing = request.postings[0].envelope.scope, [], []
        try:
            with self._database.write() as connection:
                mailbox = mailbox_for(connection, caller, scope_id, lock=True)
                head = mailbox.head
                for posting in request.postings:
                    envelope = posting.envelope
                    if not (sequence := self._standing(mailbox, caller, envelope)):
                        if not posting.body and (missing := blobs.missing(connection, envelope)):
                            break
                        self._store(mailbox, envelope, posting.body)
                    sequences.append(sequence or mailbox.head)
                if mailbox.head > head:
                    self._feed_servers(mailbox)
        except _BadChunks as fault:
            with self._database.write() as connection:  # So that the sender can upload them afresh.
                blobs.delete(connection, chunks.c.envelope == envelope.id)
            raise VerificationError(fault.message) from None
        if mailbox.head > head:
            self._announce(scope_id)
        return m.PostReply(sequences=sequences, missing=missing)

    def put_chunk(self, caller: Caller, request: m.PutChunkRequest) -> m.Empty:
        with self._database.write() as connection:
            mailbox = mailbox_for(connection, caller, request.envelope.scope, lock=True)
            if not self._standing(mailbox, caller, request.envelope):
                blobs.put_chunk(connection, request.envelope, request.index, request.data)
        return m.Empty()

    def fetch(self, caller: Caller, request: m.FetchRequest) -> m.Messages:
        page = messages.c.sequence.between(request.after + 1, request.after + m.PAGE + 1)
        with self._database.read() as connection:
            check_participant(connection, caller, request.scope)
            found = read_log(connection, request.scope, page)
        return m.Messages(messages=found[: m.PAGE], more=len(found) > m.PAGE)

    def get_chunk(self, caller: Caller, request: m.GetChunkRequest) -> m.Chunk:
        with self._database.read() as connection:
            scope = mailbox_for(connection, caller, request.scope).scope
            for message in read_log(connection, scope.id, messages.c.sequence == request.sequence):
                if not lifecycle.may_read(scope, message.envelope, caller.card.name):
                    raise ForbiddenError(f"The {message.envelope} is not for {caller.card.name}.")
                if data := blobs.get_chunk(connection, message.envelope, request.index):
                    return m.Chunk(data=data)
        raise NotFoundError("There is no such chunk. A body is deleted once its study no longer needs it.")

    def feed(self, caller: Caller, request: m.FeedRequest) -> m.Cursors:
        mine = feeds.c.root == caller.card.root
        if request.stored:
            with self._database.write() as connection:
                for cursor in request.stored:
                    stored = (feeds.c.scope == cursor.scope, feeds.c.head <= cursor.sequence)
                    connection.execute(feeds.delete().where(mine, *stored))
        with self._database.read() as connection:
            rows = connection.execute(sa.select(feeds).where(mine).limit(m.PAGE))
            return m.Cursors(cursors=[m.Cursor(scope=row.scope, sequence=row.head) for row in rows])

    def enforce_deadlines(self) -> None:
        with self._database.read() as connection:
            late = connection.scalars(sa.select(studies.c.id).where(studies.c.deadline <= time.time())).all()
        for scope_id in late:
            with self._database.write() as connection:
                mailbox = Mailbox.find(connection, scope_id, lock=True)
                assert mailbox is not None
                if mailbox.progress.status in OPEN:
                    draft = lifecycle.DEADLINE(lifecycle.Note())
                    ((envelope, body),) = steps.wrap(mailbox.scope, self._identity, mailbox.progress, draft)
                    self._store(mailbox, envelope, body)
                    self._feed_servers(mailbox)
                connection.execute(studies.update().where(studies.c.id == scope_id).values(deadline=None))
            self._announce(scope_id)

    def _standing(self, mailbox: Mailbox, caller: Caller, envelope: Envelope) -> int | None:
        """The message's place if it is in the log already, or None if the caller may add it now."""
        if envelope.sender != caller.card.name or envelope.scope != mailbox.scope.id:
            raise ForbiddenError(f"{caller.card.name} cannot send a message as {envelope.sender} in this study.")
        if sequence := mailbox.sequence_of(envelope):
            return sequence
        mailbox.after(envelope)
        deadline = mailbox.scope.study.deadline
        late = deadline is not None and deadline.timestamp() <= time.time() and mailbox.progress.status in OPEN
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
        mailbox.append(envelope, time.time())
        self._purge(mailbox, envelope)
        facts = envelope.model_dump(include={"scope", "kind", "sender", "to", "size"})
        log.info("message", **facts, status=mailbox.progress.status.value)

    def _feed_servers(self, mailbox: Mailbox) -> None:
        scope = mailbox.scope
        roots = [scope.cards[name].root for name in scope.names(SERVER)]
        mailbox.connection.execute(feeds.delete().where(feeds.c.root.in_(roots), feeds.c.scope == scope.id))
        rows = [{"root": root, "scope": scope.id, "head": mailbox.head} for root in roots]
        mailbox.connection.execute(feeds.insert(), rows)

    def _purge(self, mailbox: Mailbox, envelope: Envelope) -> None:
        """Deletes a contribution once it is replaced or withdrawn, and all but the result at the end."""
        kinds, status = lifecycle.kinds(mailbox.scope), mailbox.progress.status
        here = chunks.c.scope == envelope.scope
        if lifecycle.is_revision(kinds[envelope.kind]):
            inputs = chunks.c.kind.in_([name for name, kind in kinds.items() if kind.contribution])
            older = (chunks.c.sender == envelope.sender, chunks.c.envelope != envelope.id)
            blobs.delete(mailbox.connection, here, inputs, *older)
        if status.ended:
            kept = [
                name
                for name, kind in kinds.items()
                if RECIPIENT in kind.readers and (status is Status.RELEASED or not kind.sealed)
            ]
            blobs.delete(mailbox.connection, here, chunks.c.kind.not_in(kept))
