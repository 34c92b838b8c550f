"""Wakes the calls that wait for a study's log to grow, on every replica."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from cipherpool_service.database import Database

ANY_STUDY = ""
_CHANNEL = "cipherpool_news"


class News:
    """A wake-up can be lost, so whoever waits also looks again now and then."""

    def __init__(self, database: Database, loop: asyncio.AbstractEventLoop) -> None:
        self._database, self._loop = database, loop
        self._waiting: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def listening(self, topic: str) -> Iterator[asyncio.Event]:
        event, listeners = asyncio.Event(), self._waiting.setdefault(topic, set())
        listeners.add(event)
        try:
            yield event
        finally:
            listeners.discard(event)
            if not listeners:
                del self._waiting[topic]

    def on_commit(self, connection: sa.Connection, scope_id: str) -> None:
        if self._database.shared:
            connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, scope_id)))

    def committed(self, scope_id: str) -> None:
        if not self._database.shared:
            self._tell(scope_id)

    def follow(self) -> None:
        """Passes PostgreSQL's notifications on, until the connection breaks."""
        with self._database.engine.connect() as connection:
            driver = connection.connection.driver_connection
            assert driver
            connection.detach()
            try:
                driver.execute(f"LISTEN {_CHANNEL}")
                driver.commit()
                for notice in driver.notifies():
                    self._tell(notice.payload)
            finally:
                connection.invalidate()

    def wake_all(self) -> None:
        self._wake(*self._waiting)

    def _tell(self, scope_id: str) -> None:
        self._loop.call_soon_threadsafe(self._wake, scope_id, ANY_STUDY)

    def _wake(self, *topics: str) -> None:
        for topic in topics:
            for listener in self._waiting.get(topic, ()):
                listener.set()
