"""The registry of studies and their participants."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.limits import Quotas
from cipherpool_auth.notifier import Notifier
from cipherpool_auth.schema import identities, participants, studies
from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import Card, digest
from cipherpool_core.errors import ForbiddenError, InputError, NotFoundError, ParkedError, StudyError, VerificationError
from cipherpool_core.registry import open_scope, subject_of
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import MEMBERS, Status
from cipherpool_core.runtime.scope import Scope, SignedStudy
from cipherpool_core.text import printable
from cipherpool_service.storage.database import Database, matching
from cipherpool_service.storage.mailbox import UNENDED, Mailbox
from cipherpool_service.storage.schema import messages, scopes
from cipherpool_service.telemetry.logs import log

_ENDED_EARLY = scopes.c.status.in_([status.value for status in Status if status.ended_early])
_SUMMARIES = (
    sa.select(studies, scopes.c.status, scopes.c.head, sa.case((_ENDED_EARLY, scopes.c.progress)).label("progress"))
    .join(scopes, scopes.c.id == studies.c.id)
    .join(participants, participants.c.scope == studies.c.id)
    .where(participants.c.root == sa.bindparam("root"))
    .order_by(studies.c.created.desc(), studies.c.id)
)
_PAGE = (
    _SUMMARIES.where(participants.c.scope.between(sa.bindparam("first"), sa.bindparam("last")))
    .offset(sa.bindparam("offset"))
    .limit(m.PAGE + 1)
)
_LAST = (messages.c.scope == scopes.c.id) & (messages.c.sequence == scopes.c.head)
_CURRENT = _SUMMARIES.outerjoin(messages, _LAST).where(UNENDED | (messages.c.received > sa.bindparam("since")))
_OWN = (
    sa.select(scopes)
    .join(participants, participants.c.scope == scopes.c.id)
    .where(participants.c.root == sa.bindparam("root"), scopes.c.id == sa.bindparam("scope"))
)
_OWN_LOCKED = _OWN.with_for_update(of=scopes)


def _disclosed(row: sa.Row[Any]) -> bool:
    with suppress(VerificationError):  # A later release may have written it.
        return bool(row.progress and Progress.unpack(row.progress).disclosed)
    return False


def _own_study(connection: sa.Connection, caller: Caller, scope_id: str, lock: bool = False) -> sa.Row[Any]:
    """Raises `NotFoundError` unless the study names the caller, so an outsider cannot tell whether it exists."""
    row = connection.execute(_OWN_LOCKED if lock else _OWN, {"root": caller.card.root, "scope": scope_id}).first()
    if row is None:
        raise NotFoundError(f"No study {scope_id[:12]} names this identity.")
    return row


def existing_mailbox(connection: sa.Connection, scope_id: str, lock: bool = False) -> Mailbox:
    mailbox = Mailbox.find(connection, scope_id, lock)
    if mailbox is None:
        raise NotFoundError(f"There is no study {scope_id[:12]}.")
    return mailbox


def mailbox_for(connection: sa.Connection, caller: Caller, scope_id: str, lock: bool = False) -> Mailbox:
    return Mailbox.of(connection, _own_study(connection, caller, scope_id, lock))


def _admitted(signed: SignedStudy, caller: Caller) -> Scope:
    try:
        scope = open_scope(signed, signed.id)
        if scope.cards[scope.proposer].root != caller.card.root:
            raise ForbiddenError("A study must be proposed by the member who signed it.")
        scope.admit()
    except (ParkedError, StudyError) as error:
        problem = f"The gateway runs release {RELEASE}, and does not take this study. {error.message}"
        hint = error.hint if isinstance(error, StudyError) else "Upgrade the gateway first."
        raise InputError(problem, hint) from None
    return scope


class Registry:
    def __init__(self, database: Database, card: Card, quotas: Quotas, notifier: Notifier) -> None:
        self._database = database
        self._notifier = notifier
        self._quotas = quotas
        self._card = card
        self._subject = lru_cache(maxsize=50_000)(self._read_subject)

    def propose(self, caller: Caller, signed: SignedStudy) -> m.StudySummary:
        """Admits and registers a study, unless it is registered already, and returns its summary."""
        if not self.list(caller, m.ListRequest(prefix=signed.id)).studies:
            scope = _admitted(signed, caller)
            with self._database.write() as connection:
                if Mailbox.find(connection, scope.id) is None:
                    self._register(connection, scope)
                    self._notifier.on_commit(connection, scope, MEMBERS)
            self._notifier.committed(scope, MEMBERS)
        return self.list(caller, m.ListRequest(prefix=signed.id)).studies[0]

    def get(self, caller: Caller, request: m.StudyRequest) -> SignedStudy:
        with self._database.glance() as connection:
            return SignedStudy.unpack(_own_study(connection, caller, request.scope).signed)

    def list(self, caller: Caller, request: m.ListRequest) -> m.StudyList:
        first, last = request.prefix.ljust(64, "0"), request.prefix.ljust(64, "f")
        rows = self._rows(caller, _PAGE, first=first, last=last, offset=request.offset)
        return m.StudyList(studies=[*map(self._summary, rows[: m.PAGE])], more=len(rows) > m.PAGE)

    def changes(self, caller: Caller, request: m.ChangesRequest) -> m.Changes:
        now = time.time()
        rows = self._rows(caller, _CURRENT, since=request.since)
        mark = digest("changes", *(part for row in rows for part in (row.id, row.head))).hex()
        changed = mark != request.seen
        return m.Changes(mark=mark, changed=changed, studies=[*map(self._summary, rows if changed else ())], time=now)

    def _rows(self, caller: Caller, query: sa.Select[Any], **values: object) -> Sequence[sa.Row[Any]]:
        with self._database.glance() as connection:
            return connection.execute(query, {"root": caller.card.root, **values}).all()

    def _summary(self, row: sa.Row[Any]) -> m.StudySummary:
        return m.StudySummary(**row._mapping, subject=self._subject(row.id), disclosed=_disclosed(row))

    def _read_subject(self, scope_id: str) -> str:
        with self._database.glance() as connection:
            return subject_of(SignedStudy.unpack(matching(connection, scopes, id=scope_id).one().signed))

    def _register(self, connection: sa.Connection, scope: Scope) -> None:
        names = [name.lower() for name in scope.cards]
        enrolled = [row.card for row in matching(connection, identities, name=names)]
        cards = {card.name: card for card in (self._card, *map(Card.unpack, enrolled))}
        for name, card in scope.cards.items():
            if name not in cards or not cards[name].same_as(card):
                raise ForbiddenError(f"The study's key for {name} is not the one enrolled at this gateway.")
        if scope.study.is_overdue(time.time()):
            raise InputError("The study's deadline has passed.")
        self._quotas.check_studies(connection, scope.proposer)
        Mailbox.create(connection, scope)
        row = {
            "name": printable(scope.study.name),
            "proposer": scope.proposer,
            "created": time.time(),
            "deadline": scope.study.deadline.timestamp() if scope.study.deadline else None,
        }
        connection.execute(studies.insert(), {"id": scope.id, **row})
        connection.execute(participants.insert(), [{"root": c.root, "scope": scope.id} for c in scope.cards.values()])
        log.info("proposed", scope=scope.id, proposer=scope.proposer)
