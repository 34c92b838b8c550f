"""Tells each server which studies have messages that it has not stored."""

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.presence import Presence
from cipherpool_auth.schema import feeds, participants
from cipherpool_core.api import messages as m
from cipherpool_core.runtime.roles import SERVER
from cipherpool_service.storage.database import Database, insert
from cipherpool_service.storage.mailbox import UNENDED, Mailbox
from cipherpool_service.storage.schema import scopes

_PENDING = sa.select(feeds).where(feeds.c.root == sa.bindparam("root")).limit(m.PAGE)
_STORED = feeds.delete().where(*(column == sa.bindparam(column.name) for column in feeds.c))


def announce(mailbox: Mailbox) -> None:
    scope = mailbox.scope
    roots = sorted(scope.cards[name].root for name in scope.names(SERVER))
    rows = insert(mailbox.connection, feeds)
    upsert = rows.on_conflict_do_update(index_elements=["root", "scope"], set_={"chain": rows.excluded.chain})
    mailbox.connection.execute(upsert, [{"root": root, "scope": scope.id, "chain": mailbox.chain} for root in roots])


class Feed:
    def __init__(self, database: Database, presence: Presence) -> None:
        self._database, self._presence = database, presence

    def read(self, caller: Caller, request: m.FeedRequest) -> m.Cursors:
        root = caller.card.root
        # Troubles are recorded first, so that a parked study never appears acknowledged but not parked.
        self._presence.report(caller.card, request)
        if request.stored or request.resend:
            with self._database.write() as connection:
                for cursor in sorted(request.stored, key=lambda cursor: cursor.scope):
                    connection.execute(_STORED, {"root": root, "scope": cursor.scope, "chain": cursor.chain})
                if request.resend:
                    theirs = sa.select(participants.c.root, scopes.c.id, scopes.c.chain).order_by(scopes.c.id)
                    theirs = theirs.where(participants.c.root == root, participants.c.scope == scopes.c.id, UNENDED)
                    connection.execute(
                        insert(connection, feeds).from_select(feeds.c.keys(), theirs).on_conflict_do_nothing()
                    )
        with self._database.read() as connection:
            rows = connection.execute(_PENDING, {"root": root})
            return m.Cursors(cursors=[m.Cursor(scope=row.scope, chain=row.chain) for row in rows])
