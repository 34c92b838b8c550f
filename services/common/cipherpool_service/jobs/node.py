"""The loop that every computing server runs: verify, authorise, store, run the steps that are ready, send.

A server calls the gateway and takes no calls from other roles. Its replicas all run this loop on one database.
"""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from cipherpool_core import runner
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.session import Session
from cipherpool_core.api.tracing import traced
from cipherpool_core.errors import (
    CipherpoolError,
    InputError,
    LimitError,
    LoginError,
    NotFoundError,
    ParkedError,
    TrustError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.lifecycles.base import FAILURE
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.jobs.heavy import Spool
from cipherpool_service.jobs.store import FORKED, Job, JobStore
from cipherpool_service.jobs.worker import Worker, WorkerError
from cipherpool_service.loops import IDLE
from cipherpool_service.settings import NodeSettings
from cipherpool_service.telemetry import metrics
from cipherpool_service.telemetry.logs import log

MAX_ATTEMPTS = 5
RESEND = 60.0
"""The seconds between comparisons of all open studies with the gateway: after a restore, neither knows it is behind."""

_UNKNOWN = "the gateway does not know the study"

# Outages say nothing about a study, so they never fail one.
_OUTAGES = (UnavailableError, LoginError, TrustError)
_REFUSALS = (InputError, VerificationError)


def _admit(scope: Scope) -> None:
    """Admits a study, or else parks it rather than fail it, because parties may have contributed to it already."""
    try:
        lifecycle_of(scope).admit(scope)
    except InputError as error:
        raise ParkedError(f"Release {RELEASE} does not admit this study. {error.message}") from None


class Node:
    def __init__(
        self,
        session: Session,
        store: JobStore,
        settings: NodeSettings,
        workers: Sequence[Worker],
        check_served: Callable[[Scope], None],
    ) -> None:
        self._session = session
        self._store = store
        self._settings = settings
        self._check_served = check_served
        self._stuck: set[str] = set()
        self._stored: list[m.Cursor] = []
        self._behind: dict[str, m.Cursor | None] = {}
        self._resend = 0.0
        self._held: dict[tuple[int, int], Job] = {}
        self._renewing = threading.Lock()
        self._excused: list[Job] = []
        """The attempts that an outage cut short, until the database has been told that they do not count."""

        self._retrying: set[tuple[int, int]] = set()
        """The running jobs that were claimed while the disk was full."""

        self.idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self.idle.put(worker)
        self.mail = threading.Event()
        self.draining = False

    def receive(self) -> bool:
        if resend := time.monotonic() >= self._resend:
            self._behind = {**dict.fromkeys(self._store.open_scopes()), **self._behind}
        parked = itertools.islice(self._store.parking.reasons.items(), m.PAGE)
        request = m.FeedRequest(
            stored=self._stored[: 2 * m.PAGE],
            wait=0 if self._behind else m.HEARTBEAT,
            resend=resend,
            release=RELEASE,
            disk_full=self._store.disk_full or bool(self._retrying),
            parked=[m.Parked(scope=scope_id, reason=reason[: m.MAX_DETAIL]) for scope_id, reason in parked],
        )
        feed = self._session.call(op.FEED, request)
        self._behind |= {cursor.scope: cursor for cursor in feed.cursors}
        self._stored, self._resend = [], time.monotonic() + RESEND if resend else self._resend
        for scope_id, announced in list(self._behind.items()):
            try:
                latest = [message for message in feed.latest if message.envelope.scope == scope_id]
                self._stored += filter(None, {announced, self._sync(scope_id, announced, latest)})
                del self._behind[scope_id]
            except ParkedError as error:  # The study is tried again at its next message, and at each resend.
                self._store.parking.park(scope_id, error)
                self._stored += filter(None, [announced])
                del self._behind[scope_id]
            except _OUTAGES as error:
                log.warning("study postponed", scope=scope_id, reason=error.message)
        return not self._behind

    def run_job(self, job_id: int | None) -> bool:
        worker = self.idle.get()
        try:
            return self.run_on(worker, None, job_id)
        finally:
            self.idle.put(worker)

    def run_on(self, worker: Worker, spool: Spool | None, job_id: int | None = None) -> bool:
        """Claims and runs one job on `worker`, and returns whether there was one. With a spool, the job is heavy."""
        self._excuse()  # Before the claim, or a full disk would use up a job's attempts and fail its study.
        job = None if self.draining else self._store.claim(self._settings.lease_seconds, job_id, spool is not None)
        if job:
            with traced(job.request), metrics.BUSY_WORKERS.track_inprogress():
                metrics.STEPS.labels(job.scope.protocol.name, job.step.name, self._attempt(job, worker, spool)).inc()
            self.mail.set()
        return job is not None

    @property
    def busy(self) -> bool:
        return bool(self._held) or self.idle.qsize() < self._settings.workers

    def renew_leases(self) -> None:
        """Extends the running jobs' leases. It needs its own thread, as a job's may be waiting on a hung gateway."""
        self._excuse()
        with self._renewing:
            for job in self._held.values():
                self._store.postpone(job, self._settings.lease_seconds)

    def send(self) -> bool:
        waiting, request = self._store.outgoing(skip=self._stuck)
        if not waiting:
            self._stuck.clear()
            return False
        parcels = list(waiting.values())
        envelope, _ = parcels[0]
        with traced(request):
            try:
                self._session.post(parcels)
            except _OUTAGES as error:
                log.warning("message postponed", scope=envelope.scope, reason=error.message)
                self._stuck.add(envelope.scope)  # The other studies go first.
                return True
            except _REFUSALS as error:
                reason = f"The gateway refused a message from {envelope.sender}. {error.message}"
                unknown = isinstance(error, NotFoundError)
                if envelope.kind != FAILURE.name and (unknown or not self._fail_unless_parked(envelope.scope, reason)):
                    self._stuck.add(envelope.scope)
                    return True
        self._store.discard(waiting)
        for envelope, _ in parcels:
            metrics.MESSAGE_BYTES.labels(envelope.kind, "out").inc(envelope.size)
        return True

    def _sync(self, scope_id: str, announced: m.Cursor | None, latest: Sequence[Message]) -> m.Cursor | None:
        """Brings one study up to date, and returns how far its log is stored. The log ends with `latest`, if any."""
        tip = self._store.tip(scope_id)
        head, chain = tip or (0, bytes.fromhex(scope_id))
        if tip and announced and announced.chain == chain:
            return announced
        try:
            if scope := self._session.scope(scope_id) if tip is None else None:
                scope.check_names(self._session.card, self._session.identity)
                self._check_served(scope)
                _admit(scope)
            incoming = self._after(scope_id, max(head - 1, 0), latest)
            if head and getattr(next(incoming, None), "chain", None) != chain:
                raise VerificationError(FORKED)
            # A parked study is stored only if it has ended, which the last message tells.
            size = None if scope_id in self._store.parking.reasons else m.PAGE
            while page := list(itertools.islice(incoming, size)):
                self._store.receive(scope_id, scope, page)
                chain = page[-1].chain
        except _OUTAGES:
            raise
        except NotFoundError:
            log.warning("study postponed", scope=scope_id, reason=_UNKNOWN)
            return None
        except _REFUSALS as error:
            self._fail(scope_id, error.message)
            forgotten = head and not (self._store.tip(scope_id) or (0,))[0]
            return self._sync(scope_id, announced, ()) if forgotten else None
        return m.Cursor(scope=scope_id, chain=chain)

    def _after(self, scope_id: str, after: int, latest: Sequence[Message]) -> Iterator[Message]:
        """Returns the log past `after`. It is fetched unless `latest` follows on from there with no gap."""
        rest = [message for message in latest if message.sequence > after]
        follows = rest and all(x.sequence == at for at, x in enumerate(rest, after + 1))
        return iter(rest) if follows else self._session.fetch(scope_id, after)

    def _attempt(self, job: Job, worker: Worker, spool: Spool | None) -> str:
        """Runs one attempt at a job, and returns its outcome as a label for the metrics."""
        entry = log.bind(scope=job.scope.id, step=job.step.name, part=job.unit.part, attempt=job.attempt)
        entry.info("step started")
        started = time.monotonic()
        try:
            if job.attempt > MAX_ATTEMPTS:
                raise CipherpoolError(f"The step {job.step.name} crashed {MAX_ATTEMPTS} times.")
            with self._holding(job):
                done = self._execute(job, worker, spool)
            if not self._store.complete(job, done):
                return "overtaken"
        except _OUTAGES as error:
            entry.warning("step postponed", reason=error.message)
            if isinstance(error, ParkedError):
                self._store.parking.park(job.scope.id, error)
            self._excused.append(job)
            self._excuse()
            return "postponed"
        except CipherpoolError as error:
            return "failed" if self._fail_unless_parked(job.scope.id, error.message, job) else "postponed"
        except WorkerError as error:
            entry.error("step handed back" if self.draining else "step crashed", reason=str(error))
            self._store.postpone(job, 0 if self.draining else 0.1 * 2**job.attempt, excused=self.draining)
            return "postponed" if self.draining else "crashed"
        entry.info("step waits" if done.again else "step done", seconds=round(time.monotonic() - started, 3))
        for valid, count in done.verdicts.items():
            metrics.REPORTS.labels("valid" if valid else "rejected").inc(count)
        return "done"

    def _excuse(self) -> None:
        for job in list(self._excused):
            self._store.postpone(job, IDLE, excused=True)
            with suppress(ValueError):  # Another thread may have excused the job too, which does no harm.
                self._excused.remove(job)

    @contextmanager
    def _holding(self, job: Job) -> Iterator[None]:
        with self._renewing:
            self._held[job.id, job.fence] = job
            if self._store.disk_full:  # Until this job's result is stored, nothing shows that there is room again.
                self._retrying.add((job.id, job.fence))
        try:
            yield
        finally:
            with self._renewing:
                del self._held[job.id, job.fence]
                self._retrying.discard((job.id, job.fence))

    def _check_known(self, scope_id: str) -> None:
        """Raises `UnavailableError` if the gateway lacks the study, so that a wrong database there destroys no keys."""
        try:
            self._session.call(op.GET_CHECKPOINT, m.StudyRequest(scope=scope_id))
        except NotFoundError:
            raise UnavailableError(_UNKNOWN) from None

    def _execute(self, job: Job, worker: Worker, spool: Spool | None) -> runner.Done:
        limit, started = self._settings.step_seconds, time.monotonic()

        def check_time() -> None:
            if time.monotonic() - started > limit:
                raise LimitError(f"The step {job.step.name} ran past this server's limit of {limit:g} seconds.")

        def download(messages: Sequence[Message]) -> list[bytes | Callable[[], bytes]]:
            stowed = {x.sequence: spool.stow(x) for x in messages if spool and x.envelope.size > m.CHUNK}
            bodies = iter(self._session.download_all([x for x in messages if x.sequence not in stowed]))
            return [stowed.get(message.sequence) or next(bodies) for message in messages]

        try:
            inbox = runner.fetch_inbox(job.scope, job.step, job.unit, self._session.identity, job.inbox, download)
        except NotFoundError:
            self._check_known(job.scope.id)
            raise VerificationError(FORKED) from None
        for envelope, body in inbox:
            metrics.MESSAGE_BYTES.labels(envelope.kind, "in").inc(0 if callable(body) else envelope.size)
        with metrics.STEP_SECONDS.labels(job.scope.protocol.name, job.step.name).time():
            return worker.run(job.task(inbox), self._session.identity, check_time, IDLE)

    def _fail_unless_parked(self, scope_id: str, reason: str, job: Job | None = None) -> bool:
        with suppress(ParkedError), self._store.parking.noting(scope_id):
            self._fail(scope_id, reason, job)
            return True
        return False

    def _fail(self, scope_id: str, reason: str, job: Job | None = None) -> None:
        if self._store.fail(scope_id, reason, job):
            log.warning("study refused", scope=scope_id, reason=reason)
            self.mail.set()
