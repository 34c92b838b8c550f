"""The request handler that REST and gRPC share."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from cipherpool_auth.admission import Admission, Admitted, Call
from cipherpool_auth.capacity import TRIM_SECONDS, Bodies, Connections, Places
from cipherpool_auth.copies import Copies
from cipherpool_auth.feed import Feed
from cipherpool_auth.group_commit import GroupCommit
from cipherpool_auth.identities import Caller, Identities
from cipherpool_auth.intake import Intake
from cipherpool_auth.journal import Journal
from cipherpool_auth.limits import Quotas, Rates
from cipherpool_auth.notifier import Notifier, topic_of
from cipherpool_auth.presence import Presence
from cipherpool_auth.publications import Publications
from cipherpool_auth.registry import Registry
from cipherpool_auth.relay import Relay
from cipherpool_auth.schema import ADDED
from cipherpool_auth.settings import GatewaySettings
from cipherpool_auth.submission_tokens import SubmissionTokens
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.operations import Operation
from cipherpool_core.errors import CipherpoolError, RateError, UnavailableError
from cipherpool_core.record import Record
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.reports import SubmissionToken
from cipherpool_service import shared_redis
from cipherpool_service.jobs.parking import SURVEY_SECONDS, Parking
from cipherpool_service.loops import Loops
from cipherpool_service.monitor import Monitor
from cipherpool_service.security.credentials import Credentials
from cipherpool_service.security.peers import Peers
from cipherpool_service.storage import blobs
from cipherpool_service.storage.database import MAILBOX, Database
from cipherpool_service.telemetry import metrics
from cipherpool_service.telemetry.logs import describe, log

MIGRATIONS = (MAILBOX, Path(__file__).parent / "migrations")
_RECHECK, _RECHECKS_PER_SECOND = 2.0, 10
"""How often one waiting call looks again, in case a wake-up was lost, and how often all of them together may."""


class _Submission(NamedTuple):
    call: Call
    parse: Callable[[], Any]


def open_database(settings: GatewaySettings, own: Credentials) -> Database:
    database = Database(settings.database_url, MIGRATIONS, settings.plain_backends, ADDED)
    database.check_owner(own.card.fingerprint)
    return database


class Gateway:
    def __init__(self, settings: GatewaySettings, own: Credentials, hosts: list[str]) -> None:
        self._database = database = open_database(settings, own)
        self._loops, self._beat = Loops(), time.monotonic()
        self._own, self.card = own, own.card
        self.peers = Peers(settings.peer_folder)
        self.identities = Identities(database, own, hosts, self.peers if settings.secure else None)
        self.identities.note_install(settings.install)
        self.monitor = Monitor(
            database, lambda: self._loops.alive() and time.monotonic() - self._beat < 60, self._measure
        )
        rates = Rates(shared_redis.watched(settings, self.monitor), shared_redis.namespace(own.card))
        self._quotas = Quotas(settings)
        self.connections, self._waits = Connections(settings.connections), Places("wait", settings.waiting_calls)
        self.public_bodies, self._bodies = Bodies(64, seconds=10), Bodies(512, seconds=120)
        self._parking = Parking(database)
        self._presence = Presence(database, self._parking)
        self._notifier, self._feed = Notifier(database, asyncio.get_running_loop()), Feed(database, self._presence)
        journal = Journal(database, own.identity, self._notifier, self._parking)
        tokens = SubmissionTokens(database, own.identity)
        self._admission = Admission(settings, self.identities, tokens, rates, self.connections, self._presence)
        self._intake = Intake(database, journal, self._quotas)
        self._submissions = GroupCommit(self._submit, most=m.CHUNK, most_waiting=16 * m.MAX_REQUEST)
        self._relay = Relay(database, journal, self._intake, self._quotas, self._presence)
        registry, self._copies = Registry(database, own.card, self._quotas, self._notifier), Copies(database)
        publications = Publications(database)
        self._handlers: dict[Operation[Any, Any], Callable[[Any, Any], Record]] = {
            op.CHALLENGE: lambda call, request: self.identities.challenge(request),
            op.LOGIN: lambda call, request: self.identities.login(request, call.certificate),
            op.INVITE: lambda caller, request: self.identities.invite(caller.card.name, request),
            op.REVOKE: self.identities.revoke,
            op.REINSTATE: self.identities.reinstate,
            op.LIST_IDENTITIES: lambda caller, request: self.identities.directory(),
            op.ENDORSE: self.identities.endorse,
            op.GET_STATUS: self._status,
            op.PROPOSE: registry.propose,
            op.GET_STUDY: registry.get,
            op.LIST_STUDIES: registry.list,
            op.LIST_CHANGES: registry.changes,
            op.REFER: self._relay.refer,
            op.PUBLISH: publications.put,
            op.LIST_PUBLICATIONS: publications.list,
            op.POST: self._relay.post,
            op.PUT_CHUNK: self._relay.put_chunk,
            op.FETCH: self._relay.fetch,
            op.GET_CHUNK: self._relay.get_chunk,
            op.EXPIRE: self._copies.expire,
            op.FEED: self._feed.read,
            op.GET_CHECKPOINT: journal.checkpoint,
            op.GET_TOKEN: tokens.get,
            op.REPLACE_TOKEN: tokens.replace,
            op.GET_COLLECTION: self._intake.collection,
        }

    async def handle(
        self,
        operation: Operation[Any, Any],
        call: Call,
        read: Callable[[int], Awaitable[bytes]] | None,
        parse: Callable[[bytes], Record],
    ) -> Record:
        """Answers a request, raising only `CipherpoolError`. It admits the caller before it reads a bounded body."""

        def answer() -> tuple[Any, Any, Record]:
            caller = self._admission.confirm(operation, call)
            request = parse(body)
            return caller, request, self._handlers[operation](caller, request)

        code, started, body = "ok", time.monotonic(), b""
        try:
            try:
                recognised = self._admission.recognise(operation, call)
                admitted = recognised or await asyncio.to_thread(self._admission.admit, operation, call)
                if read:
                    checked = time.monotonic()
                    body = await self._read(admitted, read)
                    started += time.monotonic() - checked  # Upload time is not the gateway's latency.
                if operation is op.SUBMIT:
                    assert isinstance(admitted, SubmissionToken)
                    return await self._submissions.join(admitted, _Submission(call, partial(parse, body)), len(body))
                heard = self._notifier.count
                caller, request, reply = await asyncio.to_thread(answer)
            finally:
                metrics.REQUEST_SECONDS.labels(operation.name).observe(time.monotonic() - started)
            if getattr(request, "wait", 0) and _is_empty(reply):
                empty = None if self._notifier.woken_since(heard, _topic(caller, request)) else reply
                return await self._await_messages(operation, caller, request, started, empty)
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

    async def allows_origin(self, call: Call, origin: str) -> bool:
        """Returns whether the call's study lists this web origin. Anyone may ask, at a stranger's rate."""

        def look_up() -> bool:
            self._admission.count_stranger(call)
            return origin in self._intake.origins(m.StudyRequest(scope=call.study).scope)

        with contextlib.suppress(CipherpoolError, ValidationError):
            return await asyncio.to_thread(look_up)
        return False

    async def keep_house(self) -> None:
        """Runs the background loops until cancelled. Every replica does so, and changes a study only under its lock."""
        self._loops.repeat(self._relay.enforce_deadlines, rest=0.5)
        self._loops.repeat(self._own.refresh)
        self._loops.repeat(self._intake.tick, rest=0.5)
        self._loops.repeat(lambda: self._relay.expire(time.time()), rest=60)
        self._loops.repeat(lambda: self._copies.sweep(time.time()), rest=600)
        self._loops.repeat(self.identities.sweep, rest=600)
        self._loops.repeat(self._parking.survey, rest=SURVEY_SECONDS)
        self._loops.repeat(self._database.shrink)
        self._loops.repeat(self.connections.trim, rest=TRIM_SECONDS)
        if self._database.shared:
            self._loops.repeat(self._notifier.follow)
        while True:
            self._beat = time.monotonic()
            await asyncio.sleep(1)

    def drain(self) -> None:
        """Stops the background loops, and lets every waiting call return."""
        self.monitor.draining = True
        self._loops.stop()
        self._notifier.wake_all()

    def _submit(self, token: SubmissionToken, group: Sequence[_Submission]) -> list[m.SubmitReply | Exception]:
        """The group's requests all have this token, so one confirmation serves for them all."""
        self._admission.confirm(op.SUBMIT, group[0].call, len(group))
        return self._intake.submit(token.scope, [submission.parse for submission in group])

    async def _read(self, caller: Admitted, read: Callable[[int], Awaitable[bytes]]) -> bytes:
        if isinstance(caller, Call):
            return await self.public_bodies.read(self._admission.owner(caller), read(m.MAX_PUBLIC_REQUEST))
        return await self._bodies.read(self._admission.owner(caller), read(m.MAX_REQUEST))

    async def _await_messages(
        self, operation: Operation[Any, Any], caller: Caller, request: Any, started: float, reply: Record | None
    ) -> Record:
        """Long-polls for messages. `reply` is the empty reply just computed, or None if it may be out of date."""
        until = started + request.wait
        if isinstance(request, m.FeedRequest):
            until = min(until, started + m.HEARTBEAT)
            request = m.FeedRequest(stored=[], parked=[], release=request.release)
        notifier = asyncio.Event()

        def answer_now() -> None:
            nonlocal until
            until = 0
            notifier.set()

        with self._waits.hold(self._admission.owner(caller), answer_now):
            while True:
                # Subscribe before querying, so that a message cannot slip in between.
                with self._notifier.listening(_topic(caller, request)) as notifier:
                    reply = reply or await asyncio.to_thread(self._handlers[operation], caller, request)
                    if self.monitor.draining or (left := until - time.monotonic()) <= 0 or not _is_empty(reply):
                        return reply
                    pause = max(_RECHECK, self._waits.count / _RECHECKS_PER_SECOND)
                    try:
                        await asyncio.wait_for(notifier.wait(), min(left, pause))
                    except asyncio.TimeoutError:
                        if left <= pause:  # The caller's next call finds any message whose wake-up was lost.
                            return reply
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
            version=RELEASE,
            time=time.time(),
            redis=redis,
            servers=self._presence.servers(),
            stored_bytes=stored,
            storage_limit=self._quotas.most_bytes,
            trouble=self._presence.trouble,
            parked=len(self._parking.reasons),
        )

    def _measure(self) -> None:
        metrics.SILENCE.clear()
        for server in sorted(self._presence.servers(), key=lambda server: server.silent_seconds):
            metrics.SILENCE.labels(server.role).set(server.silent_seconds)


def _topic(caller: Caller, request: Any) -> str:
    return str(getattr(request, "scope", topic_of(caller.card)))


def _is_empty(reply: Any) -> bool:
    if isinstance(reply, m.Changes):
        return not reply.changed
    return not (reply.cursors if isinstance(reply, m.Cursors) else reply.messages)
