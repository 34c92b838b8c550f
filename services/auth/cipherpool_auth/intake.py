"""Open collection: reports are stored as they arrive, and their shares are sent to the servers in batches."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache

import sqlalchemy as sa

from cipherpool_auth.journal import Journal
from cipherpool_auth.limits import Quotas
from cipherpool_auth.registry import existing_mailbox
from cipherpool_auth.schema import windows
from cipherpool_auth.waiting_reports import PLACEHOLDERS, WaitingReports
from cipherpool_core.api import messages as m
from cipherpool_core.errors import CipherpoolError, InputError, LimitError, StateError, UnavailableError
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.kind import Note
from cipherpool_core.runtime.lifecycles.base import APPROVAL
from cipherpool_core.runtime.lifecycles.windowed import WINDOW, Windowed
from cipherpool_core.runtime.need import WHOLE, Unit
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.reports import Report, SubmissionToken, deal
from cipherpool_core.runtime.roles import GATEWAY, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.storage import blobs, claims
from cipherpool_service.storage.database import Database, matching
from cipherpool_service.storage.mailbox import Mailbox
from cipherpool_service.storage.schema import scopes
from cipherpool_service.telemetry import metrics

LINGER = 10.0
"""How many seconds a report waits for a batch to fill."""


class _NoPlaceholder(Exception):
    pass


@dataclass
class _Window:
    """A row of `windows`. `reports` and `waiting` include all the room that is set aside for placeholders."""

    scope: str
    round: int
    reports: int = 0
    waiting: int = 0
    batches: int = 0
    due: float = 0

    def count(self, reports: int) -> None:
        self.reports += reports
        self.waiting += reports


class Intake:
    def __init__(self, database: Database, journal: Journal, quotas: Quotas) -> None:
        self._database = database
        self._journal = journal
        self._quotas = quotas
        self._scope = lru_cache(maxsize=128)(self._read_scope)

    def collection(self, token: SubmissionToken, request: m.Empty) -> m.Collection:
        with self._database.read() as connection:
            mailbox = existing_mailbox(connection, token.scope)
            envelopes = _keys(mailbox, _collecting(mailbox))
            approvals = [message.envelope for message in mailbox.of_kind(APPROVAL, WHOLE)]
            keys = [m.Posting(envelope=e, body=b"".join(blobs.read(connection, e))) for e in envelopes]
        return m.Collection(study=mailbox.scope.signed, keys=keys, approvals=approvals)

    def origins(self, scope_id: str) -> Sequence[str]:
        windowed = having(self._scope(scope_id), Windowed)
        return windowed.origins if windowed else ()

    def submit(
        self, scope_id: str, parsers: Sequence[Callable[[], m.SubmitRequest]]
    ) -> list[m.SubmitReply | Exception]:
        """Parses a group of requests, stores their reports, and returns each one's reply or refusal."""
        sizes = list(_windowed(scope := self._scope(scope_id)).share_bytes(scope))
        parsed = [_checked(parse, sizes) for parse in parsers]
        requests = [request for request in parsed if isinstance(request, m.SubmitRequest)]
        replies = iter(self._together(scope, requests) if requests else ())
        return [request if isinstance(request, Exception) else next(replies) for request in parsed]

    def tick(self) -> None:
        """Batches the reports that have waited long enough, and ends the windows that are over."""
        self._journal.tend(sa.select(windows.c.scope).where(windows.c.due <= time.time()).distinct(), self.flush)

    def flush(self, mailbox: Mailbox, closing: bool = False) -> None:
        """Batches all waiting reports. It must run before a study closes, so that no acknowledged report is lost."""
        if not (windowed := having(mailbox.scope, Windowed)):
            return
        open_windows = sa.select(windows).filter_by(scope=mailbox.scope.id).order_by(windows.c.round)
        for row in mailbox.connection.execute(open_windows).all():
            window = _Window(**row._asdict())
            self._deal(mailbox, windowed, window, _close_placeholders(mailbox, windowed, window), short=True)
            window.due = windowed.start_of(window.round + 1).timestamp()
            over = window.due <= time.time()
            if over:
                self._journal.say(mailbox, WINDOW(Note()), Unit(window.round))
            _save(mailbox.connection, window, keep=not (over or closing))

    def _read_scope(self, scope_id: str) -> Scope:
        with self._database.read() as connection:
            return existing_mailbox(connection, scope_id).scope

    def _together(self, scope: Scope, requests: Sequence[m.SubmitRequest]) -> list[m.SubmitReply | Exception]:
        """Stores the requests in one transaction. If the window has no room for them all, each is tried alone."""
        try:
            return [*self._submit(scope, requests)]
        except (LimitError, StateError) as error:  # A closed study, too, still acknowledges a retry.
            return [error] if len(requests) == 1 else [self._together(scope, [request])[0] for request in requests]

    def _submit(self, scope: Scope, requests: Sequence[m.SubmitRequest]) -> list[m.SubmitReply]:
        offered = {report.id: report for request in reversed(requests) for report in reversed(request.reports)}
        seen, replies = self._store(scope, offered), []
        for request in requests:
            fresh = {report.id for report in request.reports} - seen
            seen |= fresh
            replies.append(m.SubmitReply(accepted=len(fresh), repeated=len(request.reports) - len(fresh)))
        metrics.REPORTS.labels("stored").inc(sum(reply.accepted for reply in replies))
        metrics.REPORTS.labels("repeated").inc(sum(reply.repeated for reply in replies))
        return replies

    def _store(self, scope: Scope, offered: dict[bytes, Report]) -> set[bytes]:
        """Returns the ids that were stored before. A retry is acknowledged even once the study has closed."""

        def claim(connection: sa.Connection) -> tuple[set[bytes], list[Report]]:
            seen = claims.claim(connection, scope.id, offered)
            return seen, [report for report in offered.values() if report.id not in seen]

        windowed = _windowed(scope)
        if len(offered) <= _placeholder_size(scope, windowed):
            with suppress(_NoPlaceholder), self._database.write() as connection:
                seen, fresh = claim(connection)
                if fresh and not _fill_placeholder(connection, scope, windowed, fresh):
                    raise _NoPlaceholder  # This takes the claims back.
                return seen
        with self._journal.locked(scope.id) as mailbox:
            seen, fresh = claim(mailbox.connection)
            # Another replica may have opened placeholders while this one waited for the lock.
            if fresh and not _fill_placeholder(mailbox.connection, scope, _collecting(mailbox), fresh):
                self._take(mailbox, windowed, fresh)
        return seen

    def _take(self, mailbox: Mailbox, windowed: Windowed, reports: list[Report]) -> None:
        """Stores reports under the study's lock. After a small request, it opens placeholders for those that follow."""
        scope, now = mailbox.scope, time.time()
        batch, room = windowed.batch(scope), _placeholder_size(scope, windowed)
        place = {"scope": scope.id, "round": max(windowed.round_at(now), mailbox.progress.round)}
        row = matching(mailbox.connection, windows, lock=False, **place).first()
        if row is None:
            _keys(mailbox, windowed)  # A server refuses a window from before it joined the study.
        window = _Window(**(row._asdict() if row else place))
        end = windowed.start_of(window.round + 1)
        if row is None and not scope.study.deadline:
            expires = mailbox.connection.execute(sa.select(scopes.c.expires).filter_by(id=scope.id)).scalar_one()
            if end.timestamp() > expires:
                raise StateError("The study will be given up before this window ends.", "Its proposer can repeat it.")
        if idle := not window.waiting:
            window.due = min(now + LINGER, end.timestamp())
        small, reports = len(reports) <= room, _close_placeholders(mailbox, windowed, window) + reports
        if window.reports + len(reports) > (most := scope.plan.circuit.max_rows):
            raise LimitError(
                f"A window takes at most max_rows reports, which is {most:,}.",
                f"The next window begins at {end:%Y-%m-%d %H:%M:%S} UTC.",
            )
        if idle or window.waiting + len(reports) >= batch:  # This holds once or twice per batch.
            self._quotas.check_backlog(mailbox.connection, scope.id)
        if window.waiting + len(reports) >= batch:
            reports = self._deal(mailbox, windowed, window, reports, short=False)
        waiting = WaitingReports(mailbox.connection, scope.id, window.round)
        if reports:
            window.count(len(reports))
            waiting.add(window.reports, reports)
        if small and window.reports + PLACEHOLDERS * room <= most and waiting.open_placeholders():
            window.count(PLACEHOLDERS * room)
        _save(mailbox.connection, window)

    def _deal(
        self, mailbox: Mailbox, windowed: Windowed, window: _Window, new: list[Report], short: bool
    ) -> list[Report]:
        """Sends the waiting and `new` reports in batches, and returns the remainder. With `short`, it sends all."""
        scope, size = mailbox.scope, windowed.batch(mailbox.scope)
        reports = WaitingReports(mailbox.connection, scope.id, window.round).take_all() + new
        window.count(-window.waiting)
        while len(reports) >= (1 if short else size):
            batch, reports = reports[:size], reports[size:]
            part = scope.batches(GATEWAY)[window.batches]
            for draft in deal(windowed.kind, scope.names(*windowed.kind.readers), batch, part):
                self._journal.say(mailbox, draft, Unit(window.round))
            window.batches += 1
            window.reports += len(batch)
        return reports


def _checked(parse: Callable[[], m.SubmitRequest], sizes: list[int]) -> m.SubmitRequest | Exception:
    try:
        request = parse()
    except CipherpoolError as error:
        return error
    if any([len(share) for share in report.shares] != sizes for report in request.reports):
        return InputError(f"A report of this study has shares of {', '.join(map(str, sizes))} bytes.")
    return request


def _windowed(scope: Scope) -> Windowed:
    windowed = having(scope, Windowed)
    assert windowed, "only an open collection has a token"
    return windowed


def _placeholder_size(scope: Scope, windowed: Windowed) -> int:
    return max(windowed.batch(scope) // PLACEHOLDERS, 1)


def _fill_placeholder(connection: sa.Connection, scope: Scope, windowed: Windowed, reports: list[Report]) -> bool:
    if len(reports) > _placeholder_size(scope, windowed) or scope.study.is_overdue(time.time()):
        return False
    return WaitingReports(connection, scope.id, windowed.round_at(time.time())).fill_placeholder(reports)


def _close_placeholders(mailbox: Mailbox, windowed: Windowed, window: _Window) -> list[Report]:
    """Gives the placeholders' room back to the window, and returns their reports, which the window has yet to count."""
    placeholders, reports = WaitingReports(mailbox.connection, window.scope, window.round).close_placeholders()
    window.count(-placeholders * _placeholder_size(mailbox.scope, windowed))
    return reports


def _collecting(mailbox: Mailbox) -> Windowed:
    scope, status = mailbox.scope, mailbox.progress.status
    if status is not Status.COLLECTING:
        raise StateError(f"The study is {status}, so it takes no reports.")
    if scope.study.is_overdue(time.time()):
        raise StateError("The study's deadline has passed.")
    return _windowed(scope)


def _keys(mailbox: Mailbox, windowed: Windowed) -> list[Envelope]:
    envelopes = [message.envelope for message in mailbox.of_kind(windowed.keys, WHOLE)]
    if len(envelopes) < len(mailbox.scope.names(*windowed.keys.senders)):
        raise UnavailableError("a server has yet to make its key for the study", "Try again later.")
    return envelopes


def _save(connection: sa.Connection, window: _Window, keep: bool = True) -> None:
    connection.execute(windows.delete().filter_by(scope=window.scope, round=window.round))
    if keep:
        connection.execute(windows.insert(), asdict(window))
