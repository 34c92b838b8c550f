"""The one handler behind REST and gRPC."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cipherpool_auth.feed import Feed
from cipherpool_auth.identities import Caller, Identities
from cipherpool_auth.intake import Intake
from cipherpool_auth.journal import Journal
from cipherpool_auth.limits import Quotas, Rates
from cipherpool_auth.news import News, topic_of
from cipherpool_auth.registry import Registry
from cipherpool_auth.relay import Relay
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.operations import Access, Operation
from cipherpool_core.errors import CipherpoolError, ForbiddenError, LoginError, RateError, UnavailableError
from cipherpool_core.identity import MEMBER
from cipherpool_core.record import Record
from cipherpool_service import blobs, metrics, shared_redis
from cipherpool_service.credentials import Credentials
from cipherpool_service.database import MAILBOX, Database
from cipherpool_service.logs import describe, log
from cipherpool_service.loops import Loops
from cipherpool_service.monitor import Monitor
from cipherpool_service.peers import Peers

MIGRATIONS = (MAILBOX, Path(__file__).parent / "migrations")
_RECHECK = 2.0


@dataclass(frozen=True)
class Call:
    """What the connection says about a request."""

    authorization: str = field(repr=False)
    address: str
    forwarded_for: str
    certificate: bytes = b""


def open_database(settings: GatewaySettings, own: Credentials) -> Database:
    database = Database(settings.database_url, MIGRATIONS, settings.plain_backends)
    database.check_owner(own.card.fingerprint)
    return database


class Gateway:
    def __init__(self, settings: GatewaySettings, own: Credentials, hosts: list[str]) -> None:
        self._settings, self._database = settings, (database := open_database(settings, own))
        self._loops, self._beat = Loops(), time.monotonic()
        self._own, self.card = own, own.card
        self.peers = Peers(settings.peer_folder)
        self.identities = Identities(database, own, hosts, self.peers if settings.secure else None)
        self.monitor = Monitor(
            database, lambda: self._loops.alive() and time.monotonic() - self._beat < 60, self._measure
        )
        self._rates = Rates(shared_redis.watched(settings, self.monitor), shared_redis.namespace(own.card))
        self._quotas = Quotas(settings)
        self._news, self._feed = News(database, asyncio.get_running_loop()), Feed(database)
        journal = Journal(database, own.identity, self._news)
        self._intake = Intake(database, own.identity, journal, self._quotas)
        self._relay = Relay(database, journal, self._intake, self._quotas)
        registry = Registry(database, own.card, self._quotas)
        self._handlers: dict[Operation[Any, Any], Callable[[Any, Any], Record]] = {
            op.CHALLENGE: lambda call, request: self.identities.challenge(request),
            op.LOGIN: lambda call, request: self.identities.login(request, call.certificate),
            op.INVITE: lambda caller, request: self.identities.invite(caller.card.name, request),
            op.REVOKE: self.identities.revoke,
            op.LIST_IDENTITIES: lambda caller, request: self.identities.directory(),
            op.GET_STATUS: self._status,
            op.PROPOSE: registry.propose,
            op.GET_STUDY: registry.get,
            op.LIST_STUDIES: registry.list,
            op.POST: self._relay.post,
            op.PUT_CHUNK: self._relay.put_chunk,
            op.FETCH: self._relay.fetch,
            op.GET_CHUNK: self._relay.get_chunk,
            op.FEED: self._feed.read,
            op.GET_CHECKPOINT: journal.checkpoint,
            op.GET_TOKEN: self._intake.token,
            op.GET_COLLECTION: self._intake.collection,
            op.SUBMIT: self._intake.submit,
        }

    async def handle(self, operation: Operation[Any, Any], call: Call, parse: Callable[[], Record]) -> Record:
        """Raises nothing but `CipherpoolError`. The request is parsed only for a caller who may make it."""

        def attempt() -> tuple[Any, Any, Record]:
            caller = self._admit(operation, call)
            request = parse()
            return caller, request, self._handlers[operation](caller, request)

        code, started, heard = "ok", time.monotonic(), self._news.count
        try:
            try:
                caller, request, reply = await asyncio.to_thread(attempt)
            finally:
                metrics.REQUEST_SECONDS.labels(operation.name).observe(time.monotonic() - started)
            if getattr(request, "wait", 0) and _is_empty(reply):
                empty = reply if self._news.count == heard else None
                return await self._await_news(operation, caller, request, started + request.wait, empty)
            return reply
        except CipherpoolError as error:
            code = error.code
            if not isinstance(error, RateError):
                log.info("refused", operation=operation.name, code=code)
            raise
        except Exception as error:
            code = CipherpoolError.code
            log.error("request failed", operation=operation.name, reason=describe(error))
            raise CipherpoolError("The gateway failed on this request.", "Its log has the place.") from None
        finally:
            metrics.REQUESTS.labels(operation.name, code).inc()

    async def keep_house(self) -> None:
        """Runs until cancelled. Every replica does this, under the lock of each study."""
        self._loops.repeat(self._relay.enforce_deadlines, rest=0.5)
        self._loops.repeat(self._own.refresh)
        self._loops.repeat(self._intake.tick, rest=0.5)
        self._loops.repeat(lambda: self._relay.expire(time.time()), rest=60)
        self._loops.repeat(self.identities.sweep, rest=600)
        if self._database.shared:
            self._loops.repeat(self._news.follow)
        while True:
            self._beat = time.monotonic()
            await asyncio.sleep(1)

    def drain(self) -> None:
        """Lets every waiting call return."""
        self.monitor.draining = True
        self._loops.stop()
        self._news.wake_all()

    def _admit(self, operation: Operation[Any, Any], call: Call) -> Call | Caller | str:
        """Who calls: anyone, an identity, or the id of the study whose token the caller holds."""
        rate, bulk_rate = self._settings.rate, self._settings.bulk_rate
        address = (self._settings.behind_proxy and call.forwarded_for.rpartition(",")[2].strip()[:64]) or call.address
        if operation.access is Access.PUBLIC:
            self._rates.spend(address, rate)
            return call
        scheme, _, token = call.authorization.partition(" ")
        token = token if scheme.lower() == "bearer" else ""
        try:
            if operation.access is Access.TOKEN:
                self._rates.spend(scope_id := self._intake.authenticate(token), bulk_rate)
                return scope_id
            caller = self.identities.authenticate(token, call.certificate)
        except LoginError:
            self._rates.spend(address, rate)
            raise
        member = caller.card.role == MEMBER
        self._rates.spend(caller.card.fingerprint, rate if member else bulk_rate)
        if not {Access.ADMIN: caller.admin, Access.SERVER: not member}.get(operation.access, True):
            raise ForbiddenError(f"Only {operation.access.value} may call {operation.name}.")
        return caller

    async def _await_news(
        self, operation: Operation[Any, Any], caller: Caller, request: Record, until: float, reply: Record | None
    ) -> Record:
        """`reply` is the empty one that the caller has just had, if there has been no news since."""
        if isinstance(request, m.FeedRequest):
            request = m.FeedRequest(stored=[])
        caller = replace(caller, seen=time.time())
        while True:
            # Listening starts before looking, so that news cannot slip in between.
            with self._news.listening(getattr(request, "scope", topic_of(caller.card))) as news:
                reply = reply or await asyncio.to_thread(self._handlers[operation], caller, request)
                if self.monitor.draining or (left := until - time.monotonic()) <= 0 or not _is_empty(reply):
                    return reply
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(news.wait(), min(left, _RECHECK))
            reply = None

    def _status(self, caller: Caller, request: m.Empty) -> m.GatewayStatus:
        redis = "unused"
        if ping := self.monitor.optional.get("redis"):
            redis = "down"
            with contextlib.suppress(UnavailableError):
                ping()
                redis = "up"
        with self._database.read() as connection:
            stored = blobs.stored_by(connection, caller.card.name)
        return m.GatewayStatus(
            version=version("cipherpool"),
            time=time.time(),
            redis=redis,
            servers=self._feed.servers(),
            stored_bytes=stored,
            storage_limit=self._quotas.most_bytes,
        )

    def _measure(self) -> None:
        metrics.SILENCE.clear()
        for server in sorted(self._feed.servers(), key=lambda server: server.silent_seconds):
            metrics.SILENCE.labels(server.role).set(server.silent_seconds)


def _is_empty(reply: Any) -> bool:
    return not (reply.cursors if isinstance(reply, m.Cursors) else reply.messages)
