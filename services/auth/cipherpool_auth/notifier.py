"""Wakes the calls that wait for a study's log to grow, on every replica."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from cipherpool_core.crypto.identity import Card
from cipherpool_core.runtime.roles import SERVER
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.storage.database import Database

_CHANNEL = "cipherpool_news"


def topic_of(server: Card) -> str:
    """Returns one topic for all of a server's studies. It is short to fit an 8,000-byte NOTIFY; a clash wakes both."""
    return server.root[:4].hex()


def _topics(scope: Scope) -> str:
    return " ".join([scope.id, *(topic_of(scope.cards[name]) for name in scope.names(SERVER))])


class Notifier:
    """Wake-ups by topic. A wake-up can be lost, so a waiting call must also poll now and then."""

    def __init__(self, database: Database, loop: asyncio.AbstractEventLoop) -> None:
        self._database, self._loop = database, loop
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self.count = 0
        """The number of wake-ups so far, on any topic."""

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

    def on_commit(self, connection: sa.Connection, scope: Scope) -> None:
        if self._database.shared:
            connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, _topics(scope))))

    def committed(self, scope: Scope) -> None:
        if not self._database.shared:
            self._tell(_topics(scope))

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

    def _tell(self, topics: str) -> None:
        self._loop.call_soon_threadsafe(self._wake, *topics.split())

    def _wake(self, *topics: str) -> None:
        self.count += 1
        for topic in topics:
            for listener in self._waiting.get(topic, ()):
                listener.set()
