"""Puts a computing server together from its settings, runs it, and drains it."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import grpc

from cipherpool_core.api.address import GatewayUrl
from cipherpool_core.api.operations import Operation, Reply, Request
from cipherpool_core.api.over_grpc import GrpcTransport
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.login import Invite
from cipherpool_core.errors import CipherpoolError, ForbiddenError, InputError, UnavailableError
from cipherpool_core.registry import HEAVY_STEPS
from cipherpool_core.runtime.protocol import steps_of
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.scope import Scope
from cipherpool_service import process, shared_redis
from cipherpool_service.jobs import dispatch
from cipherpool_service.jobs.heavy import HeavyWorker
from cipherpool_service.jobs.node import Node
from cipherpool_service.jobs.parking import SURVEY_SECONDS
from cipherpool_service.jobs.store import JobStore
from cipherpool_service.jobs.worker import ChildWorker, Worker
from cipherpool_service.loops import Loops
from cipherpool_service.monitor import Monitor
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.listening import Listening
from cipherpool_service.security.peers import Peer, Peers
from cipherpool_service.settings import NodeSettings
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.keyring import Keyring
from cipherpool_service.telemetry import metrics


class _Measured(GrpcTransport):
    answering = False

    def call(self, operation: Operation[Request, Reply], request: Request, token: str, timeout: float) -> Reply:
        code, started = "ok", time.monotonic()
        try:
            return super().call(operation, request, token, timeout)
        except CipherpoolError as error:
            code = error.code
            raise
        finally:
            self.answering = code not in ("unavailable", "unauthenticated")
            metrics.CALLS.labels(operation.name, code).inc()
            if not getattr(request, "wait", 0):
                metrics.CALL_SECONDS.labels(operation.name).observe(time.monotonic() - started)

    def check(self) -> None:
        if not self.answering:
            raise UnavailableError("the gateway does not answer")


def _connect(settings: NodeSettings, own: Credentials, peers: Peers, listening: Listening) -> tuple[Session, _Measured]:
    """Returns a session and its transport. It logs in now only to redeem an invite; otherwise the loops do so later."""
    url, gateway, secret = GatewayUrl.parse(settings.gateway), peers.gateway(), b""
    if not url.is_grpc:
        raise InputError(f"A server reaches the gateway over gRPC, and {url} is a REST address.")
    if gateway is None and settings.invite:
        invite = Invite.parse(settings.invite.get_secret_value())
        gateway, secret = Peer(name=GATEWAY, fingerprint=invite.gateway), invite.secret
    if gateway is None or (url.secure and not gateway.certificate):
        raise InputError("This server has no gateway among its peers.", "Run: cipherpool peer add GATEWAY_FILE")
    root = gateway.certificate.encode()
    transport = _Measured(url, lambda: replace(listening.own(), root=root))
    session = Session(transport, url, own.identity, own.card, gateway.fingerprint, patience=3)
    session.installed_with = settings.install
    if secret:
        session.login(secret)
        peers.add(gateway)
    return session, transport


@contextmanager
def running(
    settings: NodeSettings,
    own: Credentials,
    check: Callable[[Scope], object] = lambda scope: None,
    new_worker: Callable[[], Worker] | None = None,
    tidy: Callable[[JobStore], None] | None = None,
    database: Database | None = None,
) -> Iterator[Mapping[str, str]]:
    """Runs a server while the context is entered, yields its addresses, and drains it on exit.

    A role may give a `check` that raises to refuse a scope, a `tidy` that runs every second, and the `database` if it
    has tables of its own.
    """
    with ExitStack() as cleanup:
        new_worker = new_worker or (ChildWorker if settings.child_workers else Worker)
        workers = [new_worker() for _ in range(settings.workers)]
        for worker in workers:
            cleanup.callback(worker.stop)
        keyring = Keyring(settings.key_database_url, own.identity, settings.plain_backends)
        database = database or Database(settings.database_url, plain=settings.plain_backends)
        for opened in (database, keyring.database):
            opened.check_owner(own.card.fingerprint)
        if not settings.dumps_only and (server := database.server_id()) and server == keyring.database.server_id():
            raise InputError(
                "Both databases are on one PostgreSQL server, whose backups would hold the study keys.",
                "Move the key database. If that server is backed up only by pg_dump, set CIPHERPOOL_DUMPS_ONLY=true.",
            )
        store = JobStore(database, keyring, own.identity, own.card.name)
        peers, listening = Peers(settings.peer_folder), Listening(settings, own)
        session, transport = _connect(settings, own, peers, listening)
        cleanup.callback(transport.close)

        def check_served(scope: Scope) -> None:
            if settings.serve == "peers":
                peers.check_served(scope, own.card.name)
            if not settings.takes_heavy and any(step.heavy for step in steps_of(scope, own.card.name)):
                raise ForbiddenError(
                    f"{own.card.name} has no workers for {scope.protocol.name}. Its operator can add some."
                )
            check(scope)

        def rotate() -> None:
            own.refresh()
            session.identity = own.identity
            if session.card.seal_key != own.card.seal_key:
                session.change_card(own.card)

        def send() -> bool:
            with database.one_at_a_time("send"):
                return node.send() or database.shrink()

        def measure() -> None:
            metrics.OUTBOX_DEPTH.set(store.unsent())
            for pool in ("light", "heavy"):
                depth, age = store.backlog(heavy=pool == "heavy")
                metrics.QUEUE_DEPTH.labels(pool).set(depth)
                metrics.QUEUE_AGE.labels(pool).set(age)

        node, loops = Node(session, store, settings, workers, check_served), Loops()
        monitor = Monitor(database, lambda: monitor.draining or (loops.alive() and jobs.alive()), measure)
        monitor.needs["key database"] = keyring.database.ping
        monitor.optional["gateway"] = transport.check
        jobs: dispatch.Polling | dispatch.Queue
        if settings.workers and (client := shared_redis.watched(settings, monitor)):
            name = shared_redis.namespace(own.card)
            jobs = dispatch.Queue(store, node.run_job, settings.workers, node.idle.qsize, client, name)
        else:
            jobs = dispatch.Polling(store, node.run_job, settings.workers)
        health = grpc.server(ThreadPoolExecutor(2), [monitor.grpc_handler()], options=[("grpc.so_reuseport", 0)])
        facts = {"grpc": listening.url("grpc", listening.grpc_port(health, settings.grpc_port))}
        facts["monitor"] = monitor.serve(listening, settings.monitor_port, settings.secure)
        health.start()
        cleanup.callback(health.stop, 0)
        heavy = Loops()
        count = settings.heavy_workers * (own.card.role in HEAVY_STEPS.values())
        heavy_workers = [HeavyWorker(store, session, node.run_on) for _ in range(count)]
        for heavy_worker in heavy_workers:
            cleanup.callback(heavy_worker.stop)
            heavy.repeat(heavy_worker.work)
        loops.repeat(node.receive)
        loops.repeat(node.renew_leases, rest=settings.lease_seconds / 3)
        loops.repeat(rotate)
        if tidy:
            loops.repeat(lambda: tidy(store))
        loops.repeat(lambda: store.sweep(time.time()), rest=60)
        loops.repeat(store.parking.survey, rest=SURVEY_SECONDS)
        loops.repeat(send, node.mail)
        yield facts

        # Steps under way may finish. Any that cannot is handed back, so that another replica takes it at once.
        until = time.monotonic() + settings.drain_seconds
        node.draining = monitor.draining = True
        jobs.stop(settings.drain_seconds)
        heavy.stop(until - time.monotonic())
        for stop in (*(worker.stop for worker in workers), *(heavy_worker.stop for heavy_worker in heavy_workers)):
            stop()
        handed_back = time.monotonic() + 2
        while node.busy and time.monotonic() < handed_back:
            time.sleep(0.02)
        with suppress(CipherpoolError):
            while transport.answering and store.unsent() and time.monotonic() < min(until, handed_back):
                time.sleep(0.05)
        loops.stop()


def main(role: str) -> None:
    process.main(role, NodeSettings, running)
