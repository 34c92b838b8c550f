"""The one handler behind REST and gRPC."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cipherpool_auth.identities import Caller, Identities
from cipherpool_auth.intake import Intake
from cipherpool_auth.journal import Journal
from cipherpool_auth.registry import Registry
from cipherpool_auth.relay import Relay
from cipherpool_auth.settings import GatewaySettings
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.operations import Access, Operation
from cipherpool_core.errors import CipherpoolError, ForbiddenError
from cipherpool_core.record import Record
from cipherpool_core.runtime.protocol import GATEWAY
from cipherpool_service.database import Database
from cipherpool_service.keyring import Keyring
from cipherpool_service.logs import describe, log

MIGRATIONS = Path(__file__).parent / "migrations"
_ANY_STUDY = ""
_RECHECK = 2.0


class Gateway:
    def __init__(self, settings: GatewaySettings, loop: asyncio.AbstractEventLoop) -> None:
        identity = Keyring(settings.keys).identity
        database = Database(settings.database, MIGRATIONS)
        self.card = identity.card(GATEWAY, GATEWAY, settings.operator)
        hosts = [host.strip().lower() for host in settings.hosts.split(",")]
        self.identities = Identities(database, identity, self.card, hosts)
        self._loop = loop
        journal = Journal(database, identity, self._announce)
        self._intake = Intake(database, identity, journal)
        self._relay = Relay(database, journal, self._intake)
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._closing = False
        registry = Registry(database, self.card)
        self._handlers: dict[Operation[Any, Any], Callable[[Any, Any], Record]] = {
            op.CHALLENGE: lambda nobody, request: self.identities.challenge(request),
            op.LOGIN: lambda nobody, request: self.identities.login(request),
            op.INVITE: lambda caller, request: self.identities.invite(caller.card.name, request),
            op.REVOKE: self.identities.revoke,
            op.LIST_IDENTITIES: lambda caller, request: self.identities.directory(),
            op.PROPOSE: registry.propose,
            op.GET_STUDY: registry.get,
            op.LIST_STUDIES: registry.list,
            op.POST: self._relay.post,
            op.PUT_CHUNK: self._relay.put_chunk,
            op.FETCH: self._relay.fetch,
            op.GET_CHUNK: self._relay.get_chunk,
            op.FEED: self._relay.feed,
            op.GET_TOKEN: self._intake.token,
            op.GET_COLLECTION: self._intake.collection,
            op.SUBMIT: self._intake.submit,
        }

    async def handle(self, operation: Operation[Any, Any], authorization: str, parse: Callable[[], Record]) -> Record:
        """Raises nothing but `CipherpoolError`. The request is parsed only for a caller who may make it."""

        def attempt() -> tuple[Record, Record]:
            caller = self._admit(operation, authorization)
            request = parse()
            return request, self._handlers[operation](caller, request)

        try:
            if operation in (op.FETCH, op.FEED):
                return await self._until_news(attempt)
            return (await asyncio.to_thread(attempt))[1]
        except CipherpoolError as error:
            log.info("refused", operation=operation.name, code=error.code)
            raise
        except Exception as error:
            log.error("request failed", operation=operation.name, reason=describe(error))
            raise CipherpoolError("The gateway failed on this request.", "Its log has the place.") from None

    async def keep_time(self) -> None:
        """Runs until cancelled."""
        swept = 0.0
        while True:
            try:
                await asyncio.to_thread(self._relay.enforce_deadlines)
                await asyncio.to_thread(self._intake.tick)
                if time.time() - swept > 600:
                    await asyncio.to_thread(self.identities.sweep)
                    swept = time.time()
            except Exception as error:
                log.error("housekeeping failed", reason=describe(error))
            await asyncio.sleep(0.5)

    def close(self) -> None:
        """Lets every waiting call return."""
        self._closing = True
        self._wake(*self._waiting)

    def _admit(self, operation: Operation[Any, Any], authorization: str) -> Caller | str | None:
        """Who calls: an identity, or the id of the study whose token the caller holds."""
        if operation.access is Access.PUBLIC:
            return None
        scheme, _, token = authorization.partition(" ")
        token = token if scheme.lower() == "bearer" else ""
        if operation.access is Access.TOKEN:
            return self._intake.authenticate(token)
        caller = self.identities.authenticate(token)
        if operation.access is Access.ADMIN and not caller.admin:
            raise ForbiddenError(f"Only an administrator may {operation.name.lower()}.")
        return caller

    async def _until_news(self, attempt: Callable[[], tuple[Any, Any]]) -> Record:
        started, topic = time.monotonic(), _ANY_STUDY
        while True:
            # Listening starts before looking, so that news cannot slip in between.
            news = asyncio.Event()
            listeners = self._waiting.setdefault(topic, set())
            listeners.add(news)
            try:
                request, reply = await asyncio.to_thread(attempt)
                left = started + request.wait - time.monotonic()
                if self._closing or left <= 0 or (reply.cursors if isinstance(reply, m.Cursors) else reply.messages):
                    return reply  # type: ignore[no-any-return]
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(news.wait(), min(left, _RECHECK))
            finally:
                listeners.discard(news)
                if not listeners:
                    del self._waiting[topic]
            topic = getattr(request, "scope", _ANY_STUDY)

    def _announce(self, scope_id: str) -> None:
        self._loop.call_soon_threadsafe(self._wake, scope_id, _ANY_STUDY)

    def _wake(self, *topics: str) -> None:
        for topic in topics:
            for listener in self._waiting.get(topic, ()):
                listener.set()
