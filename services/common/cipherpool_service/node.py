"""The loop that every computing server runs: verify, authorise, store, run the steps that are ready, send.

A server calls the gateway and takes no calls itself, so its operator opens no port to the others.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.over_grpc import GrpcTransport
from cipherpool_core.api.session import Session
from cipherpool_core.errors import (
    CipherpoolError,
    InputError,
    LimitError,
    LoginError,
    NotFoundError,
    TrustError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.files import write_private
from cipherpool_core.login import Invite
from cipherpool_core.record import Record
from cipherpool_core.runtime import steps
from cipherpool_core.runtime.lifecycle import FAILURE
from cipherpool_service import process
from cipherpool_service.database import Database
from cipherpool_service.keyring import Keyring
from cipherpool_service.ledger import FORKED, Job, Ledger
from cipherpool_service.logs import describe, log
from cipherpool_service.settings import NodeSettings
from cipherpool_service.worker import Worker, WorkerError

MAX_ATTEMPTS = 5
IDLE = 1.0

# These say nothing about a study, so they never fail one.
_OUTAGES = (UnavailableError, LoginError, TrustError)
_REFUSALS = (InputError, VerificationError)


class Enrolment(Record):
    name: str
    gateway: str


class Node:
    def __init__(self, session: Session, ledger: Ledger, settings: NodeSettings) -> None:
        self._session = session
        self._ledger = ledger
        self._settings = settings
        self._stuck: set[str] = set()
        self._stored: list[m.Cursor] = []
        # After a restore, the gateway's feed does not know that this server has fallen behind.
        self._behind = dict.fromkeys(ledger.open_scopes(), 0)
        self.work = threading.Event()
        self.mail = threading.Event()

    def receive(self) -> bool:
        request = m.FeedRequest(stored=self._stored[: m.PAGE], wait=0 if self._behind else m.MAX_WAIT)
        self._behind |= {cursor.scope: cursor.sequence for cursor in self._session.call(op.FEED, request).cursors}
        self._stored = []
        for scope_id, announced in list(self._behind.items()):
            try:
                self._stored.append(m.Cursor(scope=scope_id, sequence=max(announced, self._sync(scope_id))))
                del self._behind[scope_id]
            except _OUTAGES as error:
                log.warning("study postponed", scope=scope_id, reason=error.message)
        return not self._behind

    def run_job(self, worker: Worker) -> bool:
        job = self._ledger.claim(self._settings.lease_seconds)
        if job is None:
            return False
        entry = log.bind(scope=job.scope.id, step=job.step.name, attempt=job.attempt)
        started = time.monotonic()
        try:
            if job.attempt > MAX_ATTEMPTS:
                raise CipherpoolError(f"The step {job.step.name} crashed {MAX_ATTEMPTS} times.")
            if self._ledger.complete(job, self._execute(job, worker)):
                entry.info("step done", seconds=round(time.monotonic() - started, 3))
        except _OUTAGES as error:
            entry.warning("step postponed", reason=error.message)
            self._ledger.postpone(job, IDLE, excused=True)
        except CipherpoolError as error:
            self._fail(job.scope.id, error.message, job)
        except WorkerError as error:
            entry.error("step crashed", reason=str(error))
            self._ledger.postpone(job, 0.1 * 2**job.attempt)
        self.mail.set()
        return True

    def send(self) -> bool:
        waiting = self._ledger.outgoing(skip=self._stuck)
        if not waiting:
            self._stuck.clear()
            return False
        parcels = list(waiting.values())
        envelope, _ = parcels[0]
        try:
            self._session.post(parcels)
        except _OUTAGES as error:
            log.warning("message postponed", scope=envelope.scope, reason=error.message)
            self._stuck.add(envelope.scope)  # The other studies go first.
            return True
        except _REFUSALS as error:
            if envelope.kind != FAILURE.name:
                self._fail(envelope.scope, f"The gateway refused a message from {envelope.sender}. {error.message}")
        self._ledger.discard(waiting)
        return True

    def sweep(self) -> bool:
        self._ledger.sweep(time.time())
        return False

    def _sync(self, scope_id: str) -> int:
        """Brings one study up to date, and returns how far its log is stored."""
        tip = self._ledger.tip(scope_id)
        try:
            scope = self._session.scope(scope_id) if tip is None else None
            if scope:
                scope.check_names(self._session.card)
            head, chain = tip or (0, b"")
            incoming = self._session.fetch(scope_id, max(head - 1, 0))
            if head and getattr(next(incoming, None), "chain", None) != chain:
                raise VerificationError(FORKED)
            while page := list(itertools.islice(incoming, m.PAGE)):
                self._ledger.receive(scope_id, scope, page)
                head = page[-1].sequence
                self.work.set()
        except _OUTAGES:
            raise
        except _REFUSALS as error:
            self._fail(scope_id, error.message)
            return 0
        return head

    def _execute(self, job: Job, worker: Worker) -> steps.Done:
        lease, limit = self._settings.lease_seconds, self._settings.step_seconds
        interval = lease / 3
        started = renewed = time.monotonic()

        def heartbeat() -> None:
            nonlocal renewed
            if time.monotonic() - started > limit:
                raise LimitError(f"The step {job.step.name} ran past this server's limit of {limit:g} seconds.")
            if time.monotonic() - renewed >= interval:
                self._ledger.postpone(job, lease)
                renewed = time.monotonic()

        inbox = []
        for message in job.inbox:
            try:
                inbox.append((message.envelope, self._session.download(message)))
            except NotFoundError:
                raise VerificationError(FORKED) from None
            heartbeat()
        return worker.run(job.task(inbox), heartbeat, interval)

    def _fail(self, scope_id: str, reason: str, job: Job | None = None) -> None:
        log.warning("study refused", scope=scope_id, reason=reason)
        self._ledger.fail(scope_id, reason, job)
        self.mail.set()


def _repeat(action: Callable[[], bool], wake: threading.Event, stop: threading.Event, rest: float = IDLE) -> None:
    """Calls `action` on a thread until `stop`, and rests when it finds nothing to do or fails."""

    def loop() -> None:
        while not stop.is_set():
            wake.clear()
            try:
                if not action():
                    wake.wait(rest)
            except Exception as error:
                if not stop.wait(IDLE):
                    log.error("retrying", reason=describe(error))

    threading.Thread(target=loop, daemon=True).start()


def connect(role: str, settings: NodeSettings, keyring: Keyring) -> Session:
    """Logs in, by invite the first time and from then on to the gateway that the invite pinned."""
    url = GatewayUrl.parse(settings.gateway)
    if not url.is_grpc:
        raise InputError(f"A server reaches the gateway over gRPC, and {url} is a REST address.")
    path = keyring.folder / "enrolment"
    if path.exists():
        enrolment, secret = Enrolment.unpack(path.read_bytes()), b""
    elif settings.invite:
        invite = Invite.parse(settings.invite.get_secret_value())
        enrolment, secret = Enrolment(name=invite.name, gateway=invite.gateway), invite.secret
    else:
        raise InputError(
            "This server is not enrolled.", f"Set CIPHERPOOL_INVITE, from: cipherpool invite NAME --role {role}"
        )
    card = keyring.identity.card(enrolment.name, role, settings.operator)
    session = Session(GrpcTransport(url), url, keyring.identity, card, enrolment.gateway)
    session.login(secret)
    write_private(path, enrolment.pack(), replace=False)
    return session


def main(role: str) -> None:
    @contextmanager
    def running(settings: NodeSettings) -> Iterator[Mapping[str, str]]:
        keyring = Keyring(settings.keys)
        workers = [Worker(keyring.identity) for _ in range(settings.workers)]
        stop = threading.Event()
        try:
            session = connect(role, settings, keyring)
            ledger = Ledger(Database(settings.database), keyring, session.card.name)
            node = Node(session, ledger, settings)
            _repeat(node.receive, threading.Event(), stop)
            _repeat(node.sweep, threading.Event(), stop, rest=60)
            _repeat(node.send, node.mail, stop)
            for worker in workers:
                _repeat(partial(node.run_job, worker), node.work, stop)
            yield {"name": session.card.name, "fingerprint": session.card.fingerprint}
            stop.set()
            session.transport.close()
        finally:
            for worker in workers:
                worker.stop()

    process.main(role, NodeSettings, running)
