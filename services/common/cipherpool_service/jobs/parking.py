"""The stored studies that this release cannot open. None of their data is deleted, and their jobs wait.

The list is kept only in memory: another release, or another replica, finds out for itself.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from cipherpool_core.errors import ParkedError
from cipherpool_core.runtime import fold
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.mailbox import UNENDED, Mailbox
from cipherpool_service.storage.schema import scopes
from cipherpool_service.telemetry import metrics
from cipherpool_service.telemetry.logs import log

SURVEY_SECONDS = 60.0
_FORGET_SECONDS = 2.5 * SURVEY_SECONDS
"""A study that has not been found parked again for this long has ended, or is worth another try."""


class Parking:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._parked: dict[str, tuple[str, float]] = {}
        self._opened: set[str] = set()

    @property
    def reasons(self) -> dict[str, str]:
        """Returns the reason why each study is parked, by study id."""
        with self._lock:
            return {scope_id: reason for scope_id, (reason, _) in self._parked.items()}

    def park(self, scope_id: str, error: ParkedError) -> None:
        with self._lock:
            if scope_id not in self._parked:
                log.error("study parked", scope=scope_id, reason=error.message)
            self._parked[scope_id] = (error.message, time.monotonic())
            self._opened.discard(scope_id)
            metrics.PARKED.set(len(self._parked))

    def clear(self, scope_id: str) -> None:
        with self._lock:
            self._parked.pop(scope_id, None)
            metrics.PARKED.set(len(self._parked))

    @contextmanager
    def noting(self, scope_id: str) -> Iterator[None]:
        try:
            yield
        except ParkedError as error:
            self.park(scope_id, error)
            raise

    def survey(self) -> None:
        """Opens each unended study once, so that an operator learns of every parked one right after an upgrade."""
        with self._database.read() as connection:
            live = set(connection.scalars(sa.select(scopes.c.id).where(UNENDED, ~scopes.c.done)))
        self._opened &= live
        for scope_id in live - self._opened:
            with suppress(ParkedError), self.noting(scope_id):
                with self._database.read() as connection:
                    mailbox = Mailbox.find(connection, scope_id)
                if mailbox:
                    fold.check_opens(mailbox.scope, mailbox.progress)
                self._opened.add(scope_id)
        with self._lock:
            stale = [x for x, (_, found) in self._parked.items() if time.monotonic() - found > _FORGET_SECONDS]
        for scope_id in stale:
            self.clear(scope_id)
