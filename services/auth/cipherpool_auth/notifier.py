"""Wakes the calls that wait for a study's log to grow, on every replica."""

import asyncio
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice

import sqlalchemy as sa

from cipherpool_core.crypto.identity import MEMBER, Card
from cipherpool_core.runtime.scope import Scope
from cipherpool_service.storage.database import Database

_CHANNEL = "cipherpool_news"


def topic_of(card: Card) -> str:
    """Returns one topic for all of a participant's studies. A clash wakes both.

    It is short, so that those of a study's 2,100 possible members fit an 8,000-byte NOTIFY.
    """
    return card.root[: 1 if card.role == MEMBER else 4].hex()


def _topics(scope: Scope, roles: Collection[str]) -> str:
    return " ".join([scope.id, *{topic_of(scope.cards[name]) for name in scope.names(*roles)}])


class Notifier:
    """Wake-ups by topic. A wake-up can be lost, so a waiting call must also poll now and then."""

    def __init__(self, database: Database, loop: asyncio.AbstractEventLoop) -> None:
        self._database, self._loop = database, loop
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self.count = 0
        """The number of wake-ups so far, on any topic."""

        self._latest: deque[tuple[str, ...]] = deque(maxlen=256)

    def woken_since(self, count: int, topic: str) -> bool:
        """Returns whether the topic may have had a wake-up since there had been `count` in all."""
        since = self.count - count
        return since > len(self._latest) or any(topic in topics for topics in islice(reversed(self._latest), since))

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

    def on_commit(self, connection: sa.Connection, scope: Scope, roles: Collection[str]) -> None:
        """Wakes the calls that wait for this study, and those with which the `roles` follow all their studies."""
        if self._database.shared:
            connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, _topics(scope, roles))))

    def committed(self, scope: Scope, roles: Collection[str]) -> None:
        if not self._database.shared:
            self._tell(_topics(scope, roles))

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
        self._latest.append(topics)
        for topic in topics:
            for listener in self._waiting.get(topic, ()):
                listener.set()
