"""Deleting a recipient's copy of a result. Only the recipient can ask for that, so nothing unread is ever deleted."""

import time

import sqlalchemy as sa

from cipherpool_auth.identities import Caller
from cipherpool_auth.registry import mailbox_for
from cipherpool_auth.schema import expiries
from cipherpool_core.api import messages as m
from cipherpool_core.errors import ForbiddenError
from cipherpool_core.runtime import fold
from cipherpool_service.storage import blobs
from cipherpool_service.storage.database import Database, insert, matching
from cipherpool_service.storage.mailbox import in_order
from cipherpool_service.storage.schema import chunks, messages


class Copies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def expire(self, caller: Caller, request: m.ExpiryRequest) -> m.Empty:
        """Deletes the bodies, or sets their time. The first time stands, so reading again extends nothing."""
        with self._database.write() as connection:
            scope = mailbox_for(connection, caller, request.scope).scope
            found = in_order(matching(connection, messages, scope=scope.id, sequence=request.sequences))
            for envelope in (message.envelope for message in found):
                if envelope.to != caller.card.name or envelope.kind not in fold.result_kinds(scope):
                    raise ForbiddenError(f"The {envelope} is not {caller.card.name}'s copy of a result.")
            ids = [message.envelope.id for message in found]
            if not request.seconds:
                blobs.delete(connection, chunks.c.envelope.in_(ids))
            elif ids:
                rows = [{"envelope": x, "expires": time.time() + request.seconds} for x in ids]
                connection.execute(insert(connection, expiries).on_conflict_do_nothing(), rows)
        return m.Empty()

    def sweep(self, now: float) -> None:
        with self._database.write() as connection:
            due = expiries.c.expires < now
            blobs.delete(connection, chunks.c.envelope.in_(sa.select(expiries.c.envelope).where(due)))
            connection.execute(expiries.delete().where(due))
