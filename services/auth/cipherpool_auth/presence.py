"""The release that each participant runs and the troubles that hold it up, which explain why a study is stuck."""

import time
from typing import Any

import sqlalchemy as sa

from cipherpool_auth.identities import Caller, note_release
from cipherpool_auth.schema import feeds, identities, referrals, releases, troubles
from cipherpool_core.api import messages as m
from cipherpool_core.crypto.identity import MEMBER, Card
from cipherpool_core.errors import ParkedError, UnavailableError
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.roles import GATEWAY
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.jobs.parking import Parking
from cipherpool_service.storage.database import Database, insert, matching

SILENT_SECONDS = 4 * m.HEARTBEAT
_REPORT_SECONDS = 2.5 * m.HEARTBEAT
"""A trouble is over once its server has gone on calling for this long without repeating it."""

_PEOPLE = sa.select(identities, releases.c.release).outerjoin(releases, releases.c.root == identities.c.root)
_CURRENT = (troubles.c.root == identities.c.root) & (troubles.c.reported > identities.c.seen - _REPORT_SECONDS)
_NAMED = _PEOPLE.add_columns(
    sa.exists().where(feeds.c.root == identities.c.root, feeds.c.scope == sa.bindparam("scope")).label("behind")
).where(identities.c.root.in_(sa.bindparam("roots")))
_SAID = (
    sa.select(troubles)
    .where(_CURRENT, (troubles.c.scope == "") | (troubles.c.scope == sa.bindparam("scope")))
    .order_by(troubles.c.scope)
)


class Presence:
    def __init__(self, database: Database, parking: Parking) -> None:
        self._database, self._parking = database, parking
        self._listening = time.time()
        """The time since which this replica could record every call. Earlier silence is not blamed on a server."""

        self._releases: dict[bytes, str] = {}

    @property
    def trouble(self) -> str:
        """Returns the gateway's own trouble: a full disk, or the empty string."""
        return m.DISK_FULL if self._database.full_since else ""

    def heard(self, server: Caller) -> None:
        if time.time() - (server.seen or 0) > m.HEARTBEAT - 1:
            own = identities.update().where(identities.c.root == server.card.root, identities.c.name.is_not(None))
            try:
                with self._database.write() as connection:
                    connection.execute(own.values(seen=time.time()))
            except UnavailableError:
                self._listening = time.time()

    def report(self, server: Card, request: m.FeedRequest) -> None:
        details = {parked.scope: parked.reason for parked in request.parked} | ({"": ""} if request.disk_full else {})
        if not details and self._releases.get(server.root) == request.release:
            return
        now = time.time()
        rows = [{"scope": scope_id, "detail": detail.replace("\0", "")} for scope_id, detail in sorted(details.items())]
        with self._database.write() as connection:
            note_release(connection, server.root, request.release)
            over = (troubles.c.root == server.root, troubles.c.reported < now - SILENT_SECONDS)
            connection.execute(troubles.delete().where(*over))
            if rows:
                fresh = insert(connection, troubles).values(root=server.root, since=now, reported=now)
                again = {"reported": now, "detail": fresh.excluded.detail}
                connection.execute(fresh.on_conflict_do_update(index_elements=["root", "scope"], set_=again), rows)
        self._releases[server.root] = request.release

    def standings(self, connection: sa.Connection, scope: Scope) -> list[m.Standing]:
        study = {"scope": scope.id, "roots": [card.root for card in scope.cards.values()]}
        people = {row.root: row for row in connection.execute(_NAMED, study)}
        reported = {x.root: x for x in connection.execute(_SAID, study)}  # Parked sorts after disk full, and wins.
        referred = {
            row.root: {"trouble": m.REFERRED, "since": row.since, "detail": row.reason}
            for row in matching(connection, referrals, scope=scope.id)
        }
        found = []
        for card in scope.cards.values():
            if card.role == GATEWAY:
                found.append(m.Standing(name=card.name, release=RELEASE, **self._own_trouble(scope)))
            elif person := people.get(card.root):
                trouble = self._trouble(card, person, reported.get(card.root)) or referred.get(card.root, {})
                found.append(m.Standing(name=card.name, release=person.release or "", behind=person.behind, **trouble))
        return found

    def servers(self) -> list[m.ServerStatus]:
        backlog = sa.select(sa.func.count()).where(feeds.c.root == identities.c.root).scalar_subquery()
        parked = sa.select(sa.func.count()).where(_CURRENT, troubles.c.scope != "").scalar_subquery()
        query = _PEOPLE.add_columns(backlog.label("backlog"), parked.label("parked")).order_by(identities.c.name)
        with self._database.read() as connection:
            rows = connection.execute(query.where(identities.c.name.is_not(None), identities.c.seen.is_not(None))).all()
            full = {x.root: x for x in connection.execute(sa.select(troubles).where(_CURRENT, troubles.c.scope == ""))}
        return [
            m.ServerStatus(
                **card.model_dump(include={"name", "role", "operator"}),
                silent_seconds=max(0, time.time() - row.seen),
                backlog=row.backlog,
                release=row.release or "",
                trouble=self._trouble(card, row, full.get(row.root)).get("trouble", ""),
                parked=row.parked,
            )
            for row in rows
            if (card := Card.unpack(row.card)).role != MEMBER
        ]

    def _trouble(self, card: Card, person: sa.Row[Any], reported: sa.Row[Any] | None) -> dict[str, Any]:
        if person.name is None:
            return {"trouble": m.REVOKED, "since": person.seen or 0}
        if reported and reported.scope:
            return {"trouble": m.PARKED, "since": reported.since, "detail": reported.detail}
        if card.role != MEMBER and time.time() - max(person.seen or 0, self._listening) > SILENT_SECONDS:
            return {"trouble": m.SILENT, "since": person.seen or 0}
        return {"trouble": m.DISK_FULL, "since": reported.since} if reported else {}

    def _own_trouble(self, scope: Scope) -> dict[str, Any]:
        try:
            with self._parking.noting(scope.id):
                scope.check_opens()
        except ParkedError as error:
            return {"trouble": m.PARKED, "detail": error.message[: m.MAX_DETAIL]}
        return {"trouble": self.trouble, "since": self._database.full_since}
