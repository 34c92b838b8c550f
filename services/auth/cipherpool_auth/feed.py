"""Tells each server which studies have messages that it has not stored."""

from collections.abc import Collection
from contextlib import suppress

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.presence import Presence
from cipherpool_auth.schema import feeds, participants
from cipherpool_core.api import messages as m
from cipherpool_core.errors import VerificationError
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import Protocol
from cipherpool_core.runtime.roles import MEMBERS, SERVER
from cipherpool_service.storage.database import Database, insert
from cipherpool_service.storage.mailbox import UNENDED, Mailbox, in_order
from cipherpool_service.storage.schema import messages, scopes

_TAIL, _TAILS = 7, 50
"""How many of a log's last messages go with its cursor, and for how many logs."""

_PENDING = sa.select(feeds).where(feeds.c.root == sa.bindparam("root")).limit(m.PAGE)
_STORED = feeds.delete().where(*(column == sa.bindparam(column.name) for column in feeds.c))
_LATEST = (
    sa.select(messages)
    .join(scopes, (scopes.c.id == messages.c.scope) & (messages.c.sequence > scopes.c.head - _TAIL))
    .where(scopes.c.id.in_(sa.bindparam("scopes")))
)
_ANNOUNCE = sa.text(
    "INSERT INTO feeds (root, scope, chain) VALUES (:root, :scope, :chain) "
    "ON CONFLICT (root, scope) DO UPDATE SET chain = excluded.chain"
)


def announce(mailbox: Mailbox) -> None:
    scope = mailbox.scope
    roots = sorted(scope.cards[name].root for name in scope.names(SERVER))
    mailbox.connection.execute(_ANNOUNCE, [{"root": root, "scope": scope.id, "chain": mailbox.chain} for root in roots])


def concerned(mailbox: Mailbox, before: Progress) -> Collection[str]:
    """Returns the roles to wake for a transaction's messages. Other servers find them when they next read their feeds.

    The first message concerns every server, because each checks a study when it first hears of it.
    """
    progress = mailbox.progress
    if progress.status is not before.status:
        return {SERVER, *MEMBERS}
    tallies = {name: getattr(before, name) for name in ("approved", "replanned", "counted", "revisions")}
    if mailbox.head == len(mailbox.appended) or progress.but(**tallies) != before:
        return {SERVER}
    kinds = {envelope.kind for envelope in mailbox.appended}
    steps = (step for step in Protocol.of(mailbox.scope).steps if progress.status.has_reached(step.status))
    return {step.role for step in steps if any(kind.name in kinds for kind in step.needs)}.difference(MEMBERS)


class Feed:
    def __init__(self, database: Database, presence: Presence) -> None:
        self._database, self._presence = database, presence

    def read(self, caller: Caller, request: m.FeedRequest) -> m.Cursors:
        root = caller.card.root
        # Troubles are recorded first, so that a parked study never appears acknowledged but not parked.
        self._presence.report(caller.card, request)
        if request.stored or request.resend:
            with self._database.write() as connection:
                if stored := sorted(request.stored, key=lambda cursor: cursor.scope):
                    connection.execute(_STORED, [{"root": root, "scope": x.scope, "chain": x.chain} for x in stored])
                if request.resend:
                    theirs = sa.select(participants.c.root, scopes.c.id, scopes.c.chain).order_by(scopes.c.id)
                    theirs = theirs.where(participants.c.root == root, participants.c.scope == scopes.c.id, UNENDED)
                    connection.execute(
                        insert(connection, feeds).from_select(feeds.c.keys(), theirs).on_conflict_do_nothing()
                    )
        # A log may grow between these two queries. Its server then stores more than the cursor says, as after a Fetch.
        with self._database.glance() as connection:
            cursors = [m.Cursor(scope=x.scope, chain=x.chain) for x in connection.execute(_PENDING, {"root": root})]
            if ids := [cursor.scope for cursor in cursors[:_TAILS]]:
                with suppress(VerificationError):  # One unreadable log must not hide the other studies from a server.
                    return m.Cursors(cursors=cursors, latest=in_order(connection.execute(_LATEST, {"scopes": ids})))
        return m.Cursors(cursors=cursors)
