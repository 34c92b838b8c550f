"""A server's durable work. Each method is one transaction, so a crash loses nothing and repeats nothing."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from cipherpool_core.api.messages import CHUNK, PAGE
from cipherpool_core.runtime import steps
from cipherpool_core.runtime.envelope import Address, Envelope, Message, Parcel
from cipherpool_core.runtime.lifecycle import FAILURE, MAX_REASON, Note, Progress
from cipherpool_core.runtime.protocol import Step
from cipherpool_core.runtime.scope import Scope
from cipherpool_service import blobs
from cipherpool_service.database import Database
from cipherpool_service.keyring import Keyring
from cipherpool_service.mailbox import Mailbox
from cipherpool_service.schema import chunks, jobs, outbox, scopes


@dataclass(frozen=True, repr=False)
class Job:
    """A claim on a step. It holds until its lease runs out and someone else claims the step."""

    id: int
    fence: int
    attempt: int
    scope: Scope
    step: Step
    progress: Progress
    inbox: Sequence[Message]
    kept: dict[str, bytes]

    @property
    def claimed(self) -> sa.ColumnElement[bool]:
        return (jobs.c.id == self.id) & (jobs.c.fence == self.fence) & jobs.c.due.is_not(None)


class Ledger:
    def __init__(self, database: Database, keyring: Keyring, name: str) -> None:
        self._database = database
        self._keyring = keyring
        self._name = name

    def head(self, scope_id: str) -> int | None:
        with self._database.read() as connection:
            return connection.scalar(sa.select(scopes.c.head).where(scopes.c.id == scope_id))

    def open_scopes(self) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(scopes.c.id).where(~scopes.c.done)))

    def receive(self, scope_id: str, new: Scope | None, messages: Sequence[Message]) -> None:
        """Verifies and stores envelopes, and adds a job for each step that they make ready."""
        with self._database.write() as connection:
            mailbox = Mailbox.find(connection, scope_id, lock=True)
            if mailbox is None:
                assert new is not None
                mailbox = Mailbox.create(connection, new)
            for message in messages:
                if message.sequence == mailbox.head + 1:
                    mailbox.append(message.envelope, message.received)
            if mailbox.progress.status.ended or self._name in mailbox.progress.finished:
                self._retire(mailbox)
            self._schedule(mailbox)
        self._destroy_key_if_done(scope_id)

    def claim(self, lease: float) -> Job | None:
        with self._database.write() as connection:
            due = sa.select(jobs).where(jobs.c.due <= time.time()).order_by(jobs.c.due).limit(1)
            while row := connection.execute(due.with_for_update(skip_locked=True)).first():
                mailbox = Mailbox.find(connection, row.scope)
                assert mailbox is not None
                step = steps.step_named(mailbox.scope, row.step)
                inbox = self._inbox(mailbox, step) if step.status is mailbox.progress.status else None
                fence, attempt = row.fence + 1, row.attempts + 1
                lease_end = None if inbox is None else time.time() + lease
                connection.execute(
                    jobs.update().where(jobs.c.id == row.id).values(due=lease_end, fence=fence, attempts=attempt)
                )
                if inbox is not None:
                    kept = self._kept(mailbox, step)
                    return Job(row.id, fence, attempt, mailbox.scope, step, mailbox.progress, inbox, kept)
        return None

    def postpone(self, job: Job, seconds: float, excused: bool = False) -> None:
        """Extends the lease, or sets the time of the next attempt. An excused attempt is not counted."""
        values = {"due": time.time() + seconds, "attempts": job.attempt - excused}
        with self._database.write() as connection:
            connection.execute(jobs.update().where(job.claimed).values(values))

    def complete(self, job: Job, done: steps.Done) -> bool:
        """Commits the state, the outbox and the end of the job together, unless the claim has lapsed."""
        with self._database.write() as connection:
            mailbox = Mailbox.find(connection, job.scope.id, lock=True)
            assert mailbox is not None
            if not connection.execute(jobs.update().where(job.claimed).values(due=None)).rowcount:
                return False
            if done.keep is not None:
                kept = self._keyring.wrap(job.scope.id, job.step.name, done.keep)
                connection.execute(jobs.update().where(jobs.c.id == job.id).values(kept=kept))
            self._enqueue(connection, done.outbox)
            if job.step.last:
                self._retire(mailbox)
            self._schedule(mailbox)
        return True

    def fail(self, scope_id: str, reason: str, job: Job | None = None) -> None:
        """Gives a study up, and tells everyone why in place of whatever was still to be sent."""
        body = Note(reason=reason[:MAX_REASON]).pack()
        address = Address(scope=scope_id, kind=FAILURE.name, sender=self._name)
        with self._database.write() as connection:
            mailbox = Mailbox.find(connection, scope_id, lock=True)
            if job and not connection.execute(sa.select(jobs.c.id).where(job.claimed)).first():
                return
            if mailbox:
                self._retire(mailbox)
            connection.execute(outbox.delete().where(outbox.c.scope == scope_id))
            blobs.delete(connection, chunks.c.scope == scope_id)
            self._enqueue(connection, [(address.signed(self._keyring.identity, body), body)])

    def outgoing(self, skip: Collection[str] = ()) -> dict[int, Parcel]:
        """The next messages of the study that has waited longest, leaving out the studies of `skip`."""
        parcels: dict[int, Parcel] = {}
        oldest = sa.select(outbox).order_by(outbox.c.id)
        with self._database.read() as connection:
            first = connection.execute(oldest.where(outbox.c.scope.not_in(skip)).limit(1)).first()
            if first is None:
                return {}
            for row in connection.execute(oldest.where(outbox.c.scope == first.scope).limit(PAGE)).all():
                envelope = Envelope.unpack(row.envelope)
                parcels[row.id] = (envelope, b"".join(blobs.read(connection, envelope)))
                if sum(len(body) for _, body in parcels.values()) > 8 * CHUNK:
                    break
        # A release must not leave while the key that made it could still make another.
        self._destroy_key_if_done(first.scope)
        return parcels

    def discard(self, parcels: Mapping[int, Parcel]) -> None:
        with self._database.write() as connection:
            for parcel_id, (envelope, _) in parcels.items():
                if connection.execute(outbox.delete().where(outbox.c.id == parcel_id)).rowcount:
                    blobs.delete(connection, chunks.c.envelope == envelope.id)

    def sweep(self, now: float) -> None:
        """Sees to it that no key outlives its study, whatever the gateway says or keeps back."""
        with self._database.read() as connection:
            overdue = connection.scalars(sa.select(scopes.c.id).where(~scopes.c.done, scopes.c.expires < now)).all()
        for scope_id in overdue:
            self.fail(scope_id, "The study was not over in time, so its keys are destroyed.")
        for scope_id in self._keyring.scopes():
            self._destroy_key_if_done(scope_id)

    def _destroy_key_if_done(self, scope_id: str) -> None:
        with self._database.read() as connection:
            done = connection.scalar(sa.select(scopes.c.done).where(scopes.c.id == scope_id))
        if done:
            self._keyring.destroy(scope_id)

    def _retire(self, mailbox: Mailbox) -> None:
        mailbox.connection.execute(jobs.update().where(jobs.c.scope == mailbox.scope.id).values(due=None, kept=None))
        mailbox.mark_done()

    def _enqueue(self, connection: sa.Connection, parcels: Sequence[Parcel]) -> None:
        for envelope, body in parcels:
            connection.execute(outbox.insert().values(scope=envelope.scope, envelope=envelope.pack()))
            blobs.put(connection, envelope, body)

    def _schedule(self, mailbox: Mailbox) -> None:
        if mailbox.done:
            return
        scope = mailbox.scope
        known = set(mailbox.connection.scalars(sa.select(jobs.c.step).where(jobs.c.scope == scope.id)))
        for step in steps.steps_of(scope, self._name, mailbox.progress.status):
            if step.name not in known and self._inbox(mailbox, step) is not None:
                job = {"scope": scope.id, "round": 0, "step": step.name, "part": 0, "due": time.time()}
                mailbox.connection.execute(jobs.insert().values(**job, fence=0, attempts=0))

    def _inbox(self, mailbox: Mailbox, step: Step) -> list[Message] | None:
        log = mailbox.of_kinds(kind.name for kind in step.needs)
        return steps.select_inbox(step, self._name, mailbox.progress, log)

    def _kept(self, mailbox: Mailbox, step: Step) -> dict[str, bytes]:
        scope_id, earlier = mailbox.scope.id, [before.name for before in step.after]
        rows = mailbox.connection.execute(
            sa.select(jobs).where(jobs.c.scope == scope_id, jobs.c.step.in_(earlier), jobs.c.kept.is_not(None))
        )
        states = {row.step: self._keyring.unwrap(scope_id, row.step, row.kept) for row in rows}
        return {name: state for name, state in states.items() if state is not None}
