"""Each study's log: the gateway puts signed messages in order, and hands bodies to their readers only."""

import time

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.intake import Intake
from cipherpool_auth.journal import Journal
from cipherpool_auth.registry import mailbox_for
from cipherpool_auth.schema import feeds, studies
from cipherpool_core.api import messages as m
from cipherpool_core.errors import ForbiddenError, NotFoundError, StateError, VerificationError
from cipherpool_core.runtime import lifecycle
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.protocol import OPEN, SERVER
from cipherpool_service import blobs
from cipherpool_service.database import Database
from cipherpool_service.mailbox import Mailbox, read_log
from cipherpool_service.schema import chunks, messages


class _BadChunks(VerificationError):
    pass


class Relay:
    def __init__(self, database: Database, journal: Journal, intake: Intake) -> None:
        self._database = database
        self._journal = journal
        self._intake = intake

    def post(self, caller: Caller, request: m.PostRequest) -> m.PostReply:
        sequences, missing = [], []
        try:
            with self._journal.locked(request.postings[0].envelope.scope, caller) as mailbox:
                for posting in request.postings:
                    envelope = posting.envelope
                    if not (sequence := self._standing(mailbox, caller, envelope)):
                        if not posting.body and (missing := blobs.missing(mailbox.connection, envelope)):
                            break
                        self._store(mailbox, envelope, posting.body)
                    sequences.append(sequence or mailbox.head)
        except _BadChunks as fault:
            with self._database.write() as connection:  # So that the sender can upload them afresh.
                blobs.delete(connection, chunks.c.envelope == envelope.id)
            raise VerificationError(fault.message) from None
        return m.PostReply(sequences=sequences, missing=missing)

    def put_chunk(self, caller: Caller, request: m.PutChunkRequest) -> m.Empty:
        with self._journal.locked(request.envelope.scope, caller) as mailbox:
            if not self._standing(mailbox, caller, request.envelope):
                blobs.put_chunk(mailbox.connection, request.envelope, request.index, request.data)
        return m.Empty()

    def fetch(self, caller: Caller, request: m.FetchRequest) -> m.Messages:
        wanted = messages.c.sequence > request.after
        with self._database.read() as connection:
            scope = mailbox_for(connection, caller, request.scope).scope
            if request.brief:
                wanted &= messages.c.kind.not_in(lifecycle.batch_kinds(scope)) | (messages.c.sender == caller.card.name)
            found = read_log(connection, scope.id, wanted, limit=m.PAGE + 1)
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
            with self._journal.locked(scope_id) as mailbox:
                if mailbox.progress.status in OPEN:
                    self._intake.flush(mailbox, closing=True)
                    self._journal.say(mailbox, lifecycle.DEADLINE(lifecycle.Note()))
                mailbox.connection.execute(studies.update().where(studies.c.id == scope_id).values(deadline=None))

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
        if envelope.kind == lifecycle.CLOSE.name:
            self._intake.flush(mailbox, closing=True)
        self._journal.append(mailbox, envelope)
