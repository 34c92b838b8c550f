"""Sends each notice once to each destination, through Apprise, and keeps those that could not be sent yet."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from cipherpool._internal.home.folder import Home
from cipherpool._internal.home.store import File, Store
from cipherpool._internal.notices.awaiting import Notice
from cipherpool_core.api.session import waiting
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import CipherpoolError, InputError
from cipherpool_core.record import Record

if TYPE_CHECKING:
    from apprise import Apprise

RETRY_SECONDS = 60.0
MAX_UNSENT = 1000
_FILE = "notices.json"


class _Letter(Record):
    destination: str
    """A digest of the URL, which may hold a password."""

    body: str


class _State(File):
    since: float
    """The gateway's time up to which every study that has ended has been looked at."""

    told: tuple[str, ...] = ()
    unsent: tuple[_Letter, ...] = ()


def destinations(urls: Sequence[str]) -> "dict[str, Apprise]":
    """Returns a sender for each of these URLs, and of those in $CIPHERPOOL_NOTIFY. An error never quotes one."""
    if not (urls := [*urls, *os.environ.get("CIPHERPOOL_NOTIFY", "").split()]):
        return {}
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True  # Its messages may quote a URL, or a server's reply.
    found = {}
    for number, url in enumerate(urls, 1):
        found[digest("destination", url).hex()] = sender = Apprise()
        if not sender.add(url):
            hint = "Write it like mailtos://USER:PASSWORD@HOST, slack://TOKEN/CHANNEL or jsons://HOST/PATH."
            raise InputError(f"Address {number} to notify is not a URL that Apprise knows.", hint)
    return found


class Outbox:
    def __init__(self, home: Home, me: str, urls: Sequence[str], sent: Callable[[bool], None]) -> None:
        """`sent` is told of each attempt, and whether it succeeded."""
        self._store, self._title, self._sent = Store(home.path), f"Cipherpool: a notice for {me}", sent
        self._destinations = destinations(urls)
        self._state = self._store.read(_FILE, _State) or _State(since=time.time())
        self._lock, self._posted = threading.Lock(), threading.Event()
        if self._destinations:  # A URL that has been corrected has another digest, and still gets what it missed.
            unsent = (
                _Letter(destination=destination, body=x.body)
                for x in self._state.unsent
                for destination in ([x.destination] if x.destination in self._destinations else self._destinations)
            )
            self._save(unsent=tuple(unsent)[-MAX_UNSENT:])

    @property
    def since(self) -> float:
        return self._state.since

    def post(self, notice: Notice) -> bool:
        """Queues a notice, on the disk. Returns False if it has been posted before."""
        with self._lock:
            if notice.key in (state := self._state).told:
                return False
            letters = (*state.unsent, *(_Letter(destination=x, body=notice.message) for x in self._destinations))
            self._save(told=(*state.told, notice.key), unsent=letters[-MAX_UNSENT:])
        self._posted.set()
        return True

    def advance(self, since: float, current: Collection[str]) -> None:
        """Forgets what was told of the studies that are no longer `current`, since they will not be looked at again."""
        with self._lock:
            told = tuple(key for key in self._state.told if key.split()[0] in current or key.split()[1] == "key")
            self._save(since=since, told=told)

    def deliver(self, stop: threading.Event) -> None:
        """Sends what is queued until told to stop. A destination that fails holds up no other, and is tried again."""
        rest: dict[str, float] = {}
        while not stop.is_set():
            for letter in self._state.unsent if self._destinations else ():
                if time.monotonic() >= rest.get(letter.destination, 0) and not self._send(letter):
                    rest[letter.destination] = time.monotonic() + RETRY_SECONDS
            self._posted.wait(1)
            self._posted.clear()

    def _send(self, letter: _Letter) -> bool:
        self._sent(
            done := bool(self._destinations[letter.destination].notify(letter.body, self._title, body_format="text"))
        )
        if not done:
            number = list(self._destinations).index(letter.destination) + 1
            waiting.warning("A notice to address %d could not be sent. It will be tried again.", number)
            return False
        with self._lock:
            try:
                self._save(unsent=tuple(x for x in self._state.unsent if x is not letter))
            except CipherpoolError as error:
                waiting.warning("%s", error.message)
        return True

    def _save(self, **changes: object) -> None:
        self._state = self._state.model_copy(update=changes)
        self._store.write(_FILE, self._state)
