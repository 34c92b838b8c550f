"""A server's durable job store. Each change is one transaction, so a crash loses nothing and repeats nothing."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from cipherpool_core import runner
from cipherpool_core.api.messages import CHUNK, PAGE
from cipherpool_core.api.tracing import REQUEST_ID
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ParkedError, StudyFailedError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.registry import HEAVY_STEPS
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Address, Envelope, Message, Parcel
from cipherpool_core.runtime.kind import MAX_REASON, Note
from cipherpool_core.runtime.lifecycles.base import FAILURE
from cipherpool_core.runtime.lifecycles.persistent import REFUSAL, Persistent
from cipherpool_core.runtime.lifecycles.single import LIFETIME
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import having, step_named
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.sealing import Stowed
from cipherpool_core.runtime.step import Step
from cipherpool_service.jobs.parking import Parking
from cipherpool_service.jobs.scheduler import Scheduler
from cipherpool_service.storage import blobs, claims
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.keyring import Keyring, unwrap, wrap
from cipherpool_service.storage.mailbox import Mailbox
from cipherpool_service.storage.schema import chunks, jobs, messages, outbox, scopes

FORKED = "The gateway's log is not the one that it gave before. It may have been restored from a backup."
PAGE_BYTES = 8 << 20
"""The approximate number of bytes of its batches' states that a step is given at once."""

_KEPT = jobs.c.kept.is_not(None)

# Building a statement takes longer than running it, so those that every message or job runs are built once.
_TIP = sa.select(scopes.c.head, scopes.c.chain, scopes.c.done, scopes.c.releases).where(
    scopes.c.id == sa.bindparam("id")
)
_CHANGE = jobs.update().where(jobs.c.id == sa.bindparam("job"))
_END_JOBS = jobs.update().where(jobs.c.scope == sa.bindparam("study"))
_END_SCOPE = scopes.update().where(scopes.c.id == sa.bindparam("study"))
_ENQUEUE = outbox.insert()
_OLDEST = sa.select(outbox).where(outbox.c.scope.not_in(sa.bindparam("skip"))).order_by(outbox.c.id).limit(1)
_WAITING = sa.select(outbox).where(outbox.c.scope == sa.bindparam("scope")).order_by(outbox.c.id).limit(PAGE)
_SENT = outbox.delete().where(outbox.c.id.in_(sa.bindparam("ids"))).returning(outbox.c.id)


@dataclass(frozen=True, repr=False)
class Job:
    """A claim on a step. It holds until its lease runs out and someone else claims the step."""

    id: int
    fence: int
    attempt: int
    scope: Scope
    step: Step
    unit: Unit
    progress: Progress
    inbox: Sequence[Message]
    kept: dict[str, dict[int, bytes | None]]
    replayed: set[bytes]
    request: str
    page_end: int | None
    """The last batch whose state is in `kept`, if there are more."""

    def task(self, inbox: Sequence[Stowed]) -> runner.Task:
        given = (self.progress, inbox, self.kept, self.replayed)
        return runner.Task(
            self.scope.signed, self.step.name, self.unit, *given, more=self.page_end is not None, now=time.time()
        )

    @property
    def claimed(self) -> sa.ColumnElement[bool]:
        # The id alone is not enough, because SQLite reuses the ids of deleted jobs.
        same = (jobs.c.id == self.id) & (jobs.c.scope == self.scope.id) & (jobs.c.part == self.unit.part)
        return same & (jobs.c.fence == self.fence) & jobs.c.due.is_not(None)


class _Ids(Record):
    ids: list[bytes]


def _is_runnable(heavy: bool) -> sa.ColumnElement[bool]:
    pool = jobs.c.step.in_(HEAVY_STEPS) if heavy else jobs.c.step.not_in(HEAVY_STEPS)
    return pool & (jobs.c.due <= sa.bindparam("at")) & jobs.c.scope.not_in(sa.bindparam("parked"))


@cache
def _due(heavy: bool) -> sa.Select[Any]:
    return sa.select(jobs.c.id).where(_is_runnable(heavy)).order_by(jobs.c.id).limit(sa.bindparam("most"))


@cache
def _claimable(heavy: bool, by_id: bool) -> sa.Select[Any]:
    chosen = jobs.c.id == sa.bindparam("job") if by_id else sa.true()
    oldest = sa.select(jobs).where(_is_runnable(heavy), chosen).order_by(jobs.c.id).limit(1)
    return oldest.with_for_update(skip_locked=True)


def _label(step: str, round: int, part: int) -> str:
    return f"{step}/{round}/{part}"


def _page_end(connection: sa.Connection, where: sa.ColumnElement[bool]) -> int | None:
    sizes = sa.select(jobs.c.part, sa.func.length(jobs.c.kept)).where(where).order_by(jobs.c.part)
    rows, total = connection.execute(sizes.limit(PAGE + 1)).all(), 0
    for count, (part, size) in enumerate(rows[:-1], 1):
        if ((total := total + size) >= PAGE_BYTES or count == PAGE) and part:
            return int(part)
    return None


def _retire(connection: sa.Connection, scope_id: str) -> None:
    ended = {"due": None, "over": True, "kept": None, "replayed": None}
    connection.execute(_END_JOBS, {"study": scope_id, **ended})
    claims.forget(connection, scope_id)
    connection.execute(_END_SCOPE, {"study": scope_id, "done": True})


def _lasts(scope: Scope) -> bool:
    return having(scope, Persistent) is not None


def _holds_data(connection: sa.Connection, scope_id: str) -> bool:
    """Returns whether the scope is a stored table or a secret that holds data.

    Raises `ParkedError` if this release cannot open the study, since it then cannot tell what may be destroyed.
    """
    if (mailbox := Mailbox.find(connection, scope_id)) is None:
        return False
    fold.check_opens(mailbox.scope, mailbox.progress)
    return _lasts(mailbox.scope) and (bool(mailbox.progress.counted) or _keeps(connection, scope_id))


def _keeps(connection: sa.Connection, scope_id: str) -> bool:
    return bool(connection.execute(sa.select(jobs.c.id).where(jobs.c.scope == scope_id, _KEPT).limit(1)).first())


def _rewind(connection: sa.Connection, scope_id: str) -> None:
    """Deletes a log so that it is read afresh. Shares are kept, as the gateway may no longer have their source."""
    mailbox = Mailbox.find(connection, scope_id)
    if mailbox and mailbox.progress.counted:
        mailbox.count_release()  # A persistent scope counts no real releases, so this marks that it was complete.
    connection.execute(jobs.delete().where(jobs.c.scope == scope_id, ~_KEPT))
    connection.execute(messages.delete().where(messages.c.scope == scope_id))
    start = {
        "head": 0,
        "chain": bytes.fromhex(scope_id),
        "progress": Progress().pack(),
        "status": Status.PROPOSED.value,
    }
    change = scopes.update().values(start) if _keeps(connection, scope_id) else scopes.delete()
    connection.execute(change.where(scopes.c.id == scope_id))


class JobStore:
    def __init__(self, database: Database, keyring: Keyring, identity: Identity, name: str) -> None:
        self._database = database
        self._keyring = keyring
        self._identity = identity
        self._name = name
        self.parking = Parking(database)
        self.announce: Callable[[Sequence[int]], None] = lambda ready: None
        """A callback that gets the ids of the jobs that have become due, once that is committed."""

    @property
    def disk_full(self) -> bool:
        return bool(self._database.full_since or self._keyring.database.full_since)

    def tip(self, scope_id: str) -> tuple[int, bytes] | None:
        """Returns the sequence number and chain value of the last stored message, or None for an unknown study."""
        with self._database.glance() as connection:
            row = connection.execute(_TIP, {"id": scope_id}).first()
        return (row.head, row.chain) if row else None

    def open_scopes(self) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(scopes.c.id).where(~scopes.c.done)))

    def receive(self, scope_id: str, new: Scope | None, messages: Sequence[Message]) -> None:
        """Verifies and stores envelopes, and marks the jobs that they make ready as due.

        If this release cannot open the study, nothing is stored unless these messages end it.
        """
        with self._database.write() as connection:
            mailbox = Mailbox.find(connection, scope_id, lock=True)
            if mailbox is None:
                assert new is not None
                mailbox = Mailbox.create(connection, new)
                Scheduler(mailbox, self._name).begin()
            ready = []
            for message in messages:
                if message.sequence == mailbox.head + 1:
                    mailbox.append(message.envelope, message.received, message.request)
                    if mailbox.chain != message.chain:
                        raise VerificationError(FORKED)
            if _lasts(mailbox.scope) and mailbox.releases and mailbox.progress.status is Status.FAILED:
                raise VerificationError(FORKED)
            if mailbox.progress.status.ended or self._name in mailbox.progress.finished:
                mailbox.done = True
                _retire(connection, scope_id)
            if mailbox.appended and not mailbox.done:
                fold.check_opens(mailbox.scope, mailbox.progress)
                ready = Scheduler(mailbox, self._name).receive(mailbox.appended, messages[-1].request)
        self.announce(ready)
        if mailbox.done:
            self._keyring.destroy(scope_id)
        if mailbox.appended:
            self.parking.clear(scope_id)

    def due(self, before: float, most: int, heavy: bool = False) -> list[int]:
        with self._database.glance() as connection:
            return list(connection.scalars(_due(heavy), {**self._runnable(before), "most": most}))

    def backlog(self, heavy: bool = False) -> tuple[int, float]:
        """Returns how many of one pool's jobs are due, and how many seconds the oldest has been due."""
        now = time.time()
        with self._database.read() as connection:
            query = sa.select(sa.func.count(), sa.func.min(jobs.c.due)).where(_is_runnable(heavy))
            count, oldest = connection.execute(query, self._runnable(now)).one()
            return count, now - (oldest or now)

    def unsent(self) -> int:
        with self._database.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(outbox)) or 0

    def claim(self, lease: float, job_id: int | None = None, heavy: bool = False) -> Job | None:
        """Claims the given job if it is due, or by default the oldest, so that a batch finishes before later ones."""
        while True:
            with suppress(ParkedError):  # That study's jobs are left out of the next try.
                return self._claim(lease, job_id, heavy)

    def _runnable(self, at: float) -> dict[str, object]:
        return {"at": at, "parked": list(self.parking.reasons)}

    def _claim(self, lease: float, job_id: int | None, heavy: bool) -> Job | None:
        chosen = {**self._runnable(time.time()), "job": job_id}
        with self._database.write() as connection:
            row = connection.execute(_claimable(heavy, job_id is not None), chosen).first()
            if row is None:
                return None
            fence, attempt = row.fence + 1, row.attempts + 1
            lent = {"due": time.time() + lease, "fence": fence, "attempts": attempt}
            connection.execute(_CHANGE, {"job": row.id, **lent})
            with self.parking.noting(row.scope):
                mailbox = Mailbox.find(connection, row.scope)
                assert mailbox is not None
                fold.check_opens(mailbox.scope, mailbox.progress)
                step, unit = step_named(mailbox.scope, row.step), Unit(row.round, row.part)
            scope, scheduler = mailbox.scope, Scheduler(mailbox, self._name)
            inbox = scheduler.inbox(step, unit)
            assert inbox is not None
            earlier, page_end = [row] if row.kept else [], None
            if step.per in (Per.STAGE, Per.SHARD):
                earlier += connection.execute(sa.select(jobs).where(scheduler.earlier_turns(step, unit), _KEPT))
            for before in step.after:
                where = scheduler.earlier(before, step, unit) & _KEPT
                if (before.per, step.per) == (Per.BATCH, Per.ROUND) and (page_end := _page_end(connection, where)):
                    where &= jobs.c.part <= page_end
                earlier += connection.execute(sa.select(jobs).where(where))
            key = self._keyring.key(scope.id) if earlier else None  # An outage here must undo the claim.
        job = Job(row.id, fence, attempt, scope, step, unit, mailbox.progress, inbox, {}, set(), row.request, page_end)
        sharded = {before.name for before in step.after if before.per is Per.SHARD}
        for old in earlier:
            state = unwrap(key, _label(old.step, old.round, old.part), old.kept)
            job.kept.setdefault(old.step, {})[old.round if old.step in sharded else old.part] = state
            job.replayed.update(_Ids.unpack(old.replayed).ids if old.replayed else ())
        return job

    def postpone(self, job: Job, seconds: float, excused: bool = False) -> None:
        """Extends the lease, or sets the time of the next attempt. An excused attempt is not counted."""
        values = {"due": time.time() + seconds, "attempts": job.attempt - excused}
        with self._database.write() as connection:
            connection.execute(jobs.update().where(job.claimed).values(values))

    def complete(self, job: Job, done: runner.Done) -> bool:
        """Commits the state, the outbox and the end of the job together, unless the claim has lapsed."""
        with self._database.write() as connection:
            mailbox = Mailbox.find(connection, job.scope.id, lock=True)
            if mailbox and done.again:
                return self._await_more(mailbox, job)
            then = {"due": time.time(), "attempts": 0} if job.page_end else {"due": None, "over": True}
            finish = jobs.update().where(job.claimed).values(fence=job.fence + bool(job.page_end), **then)
            if mailbox is None or not connection.execute(finish).rowcount:
                return False
            if job.step.releases and not _lasts(job.scope):
                if self._keyring.releases(job.scope.id) > mailbox.releases:
                    raise StudyFailedError(f"{self._name} was restored from a backup older than its last release.")
                mailbox.count_release()
            self._keep(connection, job, done)
            self._enqueue(connection, done.outbox)
            if job.step.ends(job.scope):
                _retire(connection, job.scope.id)
                return True
            scheduler = Scheduler(mailbox, self._name)
            for before in job.step.after:
                if before.per is not Per.STUDY:
                    used = scheduler.earlier(before, job.step, job.unit)
                    used &= jobs.c.part <= job.page_end if job.page_end else sa.true()
                    connection.execute(jobs.update().where(used).values(kept=None, replayed=None))
            if job.step.per is Per.SHARD:
                connection.execute(jobs.update().where(scheduler.earlier_turns(job.step, job.unit)).values(kept=None))
            ready = scheduler.wake(None if job.step.per is Per.STUDY else [job.unit], job.request)
        self.announce([job.id] if job.page_end else ready)
        return True

    def fail(self, scope_id: str, reason: str, job: Job | None = None, expired: bool = False) -> bool:
        """Fails a study, unless the claim has lapsed. The reason replaces the messages that were still to be sent.

        A stored table or a secret never fails: one request to it is refused, or else its log is read afresh.
        Raises `ParkedError` if this release cannot open the study, unless it has `expired`, which those two never do.
        """
        body = Note(reason=reason[:MAX_REASON]).pack()
        address = Address(scope=scope_id, kind=FAILURE.name, sender=self._name)
        with self._database.write() as connection:
            connection.execute(sa.select(scopes.c.id).where(scopes.c.id == scope_id).with_for_update())
            if job and not connection.execute(sa.select(jobs.c.id).where(job.claimed)).first():
                return False
            table = not expired and _holds_data(connection, scope_id)
            if table and job and job.step.per is Per.BATCH:
                connection.execute(jobs.update().where(job.claimed).values(due=None, over=True))
                address = address.model_copy(update={"kind": REFUSAL.name, "part": job.unit.part})
            else:
                (_rewind if table else _retire)(connection, scope_id)
                connection.execute(outbox.delete().where(outbox.c.scope == scope_id))
                blobs.delete(connection, chunks.c.scope == scope_id)
                if table:
                    return True
            self._enqueue(connection, [(address.signed(self._identity, body), body)])
        return True

    def outgoing(self, skip: Collection[str] = ()) -> tuple[dict[int, Parcel], str]:
        """Returns the next messages of the longest-waiting study that is not in `skip`, and their request's id."""
        parcels: dict[int, Parcel] = {}
        with self._database.read() as connection:
            first = connection.execute(_OLDEST, {"skip": list(skip)}).first()
            if first is None:
                return {}, ""
            for row in connection.execute(_WAITING, {"scope": first.scope}).all():
                envelope = Envelope.unpack(row.envelope)
                parcels[row.id] = (envelope, b"".join(blobs.read(connection, envelope)))
                if sum(len(body) for _, body in parcels.values()) > 8 * CHUNK:
                    break
        # A release must not leave while the key that made it could still make another.
        self._settle_keys(first.scope)
        return parcels, first.request

    def discard(self, parcels: Mapping[int, Parcel]) -> None:
        with self._database.write() as connection:
            gone = connection.scalars(_SENT, {"ids": list(parcels)}).all()
            blobs.delete_bodies(connection, [parcels[parcel_id][0] for parcel_id in gone])

    def sweep(self, now: float) -> None:
        """Destroys the keys of ended and expired studies, whatever the gateway says or withholds."""
        with self._database.read() as connection:
            overdue = connection.scalars(sa.select(scopes.c.id).where(~scopes.c.done, scopes.c.expires < now)).all()
        for scope_id in overdue:
            self.fail(scope_id, "The study was not over in time, so its keys are destroyed.", expired=True)
        for scope_id in self._keyring.scopes():
            self._settle_keys(scope_id)
        # A study that the database does not know is not given up at once: a restore may be under way.
        for scope_id in self._keyring.scopes(before=now - LIFETIME.total_seconds()):
            if self.tip(scope_id) is None:
                self._keyring.destroy(scope_id)

    def _await_more(self, mailbox: Mailbox, job: Job) -> bool:
        """Leaves the job waiting for the next message, or makes it due at once if one came while it ran."""
        now = (mailbox.progress, Scheduler(mailbox, self._name).inbox(job.step, job.unit))
        values = {"due": None if now == (job.progress, job.inbox) else time.time(), "attempts": 0}
        return bool(mailbox.connection.execute(jobs.update().where(job.claimed).values(values)).rowcount)

    def _settle_keys(self, scope_id: str) -> None:
        """Updates the keyring, which no backup holds, to match what the main database has committed."""
        with self._database.glance() as connection:
            row = connection.execute(_TIP, {"id": scope_id}).first()
        if row and row.done:
            self._keyring.destroy(scope_id)
        elif row and row.releases:
            self._keyring.note_releases(scope_id, row.releases)

    def _keep(self, connection: sa.Connection, job: Job, done: runner.Done) -> None:
        values = {}
        if done.keep is not None:
            key = self._keyring.make_key(job.scope.id, lasting=_lasts(job.scope))
            values["kept"] = wrap(key, _label(job.step.name, *job.unit), done.keep)
        if done.claims and (replayed := claims.claim(connection, job.scope.id, done.claims)):
            values["replayed"] = _Ids(ids=list(replayed)).pack()
        if values:
            connection.execute(_CHANGE, {"job": job.id, **values})

    def _enqueue(self, connection: sa.Connection, parcels: Iterable[Parcel]) -> None:
        for envelope, body in parcels:
            row = {"scope": envelope.scope, "envelope": envelope.pack(), "request": REQUEST_ID.get()}
            connection.execute(_ENQUEUE, row)
            blobs.put(connection, envelope, body)
