"""Follows all the studies of a member, and tells it what awaits it and what has happened."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.store import Store
from cipherpool._internal.notices.awaiting import FOLLOWED, Notice, changed_keys, notices_of
from cipherpool._internal.notices.outbox import Outbox
from cipherpool_core.api import messages as m
from cipherpool_core.api import operations as op
from cipherpool_core.api.session import waiting
from cipherpool_core.errors import CipherpoolError, LoginError, ParkedError, UnavailableError, VerificationError
from cipherpool_core.text import printable

_WAIT_SECONDS = 5
_KEYS_SECONDS = 30
_MARGIN_SECONDS = 600
"""A study that has ended stays in the list for this long, which allows for the clocks of the gateway's replicas."""


class Watcher:
    def __init__(self, connection: Connection, notify: Sequence[str], told: Callable[[Notice], None]) -> None:
        """`told` is called with each notice, once."""
        self._connection, self._told, self._notify = connection, told, notify
        self._studies: list[m.StudySummary] = []
        self._mark, self._keys_due = "", 0.0
        self._settled: dict[str, int] = {}
        """The length of each log that needs no further look until it grows."""

        self._troubles: dict[str, str] = {}
        self.connected = False
        self.heartbeat = time.monotonic()

    def run(self, stop: threading.Event | None = None) -> None:
        """Runs until `stop` is set, through any outage. Only one watcher or agent may use a folder at a time."""
        stop, ended, home = stop or threading.Event(), threading.Event(), self._connection.home
        with Store(home.path).locked("watching", busy="An agent, or cipherpool watch, is already running"):
            self._outbox = Outbox(home, self._connection.me, self._notify, self.on_delivery)
            self.on_start()
            (delivery := threading.Thread(target=self._outbox.deliver, args=(ended,), daemon=True)).start()
            try:
                while not stop.is_set():
                    self._turn(stop)
            finally:
                ended.set()
                delivery.join(_WAIT_SECONDS)

    def on_start(self) -> None:
        """Is called once the folder is this watcher's."""

    def on_connect(self) -> None:
        """Is called before the first look, and after each outage."""

    def on_delivery(self, succeeded: bool) -> None:
        """Is called after each attempt to send a notice."""

    def attend(self, log: StudyLog) -> bool:
        """Acts on a log that has changed. Returns whether it needs no further look until it changes again."""
        return True

    def notices(self, log: StudyLog) -> Iterable[Notice]:
        return notices_of(self._connection, log)

    def announce(self, notices: Iterable[Notice]) -> bool:
        """Posts the notices that are due. Returns whether all were."""
        now, found = time.time(), list(notices)
        for notice in found:
            if notice.due <= now and self._outbox.post(notice):
                self._told(notice)
        return all(notice.due <= now for notice in found)

    def _turn(self, stop: threading.Event) -> None:
        self.heartbeat = time.monotonic()
        try:
            if not self.connected:
                self.on_connect()
            self._look()
            self.connected = True
        except UnavailableError as error:
            if self.connected or not self._mark:
                waiting.warning("Still trying. %s", printable(error.message))
            self.connected = False
            stop.wait(1)

    def _look(self) -> None:
        request = m.ChangesRequest(since=self._outbox.since, seen=self._mark, wait=_WAIT_SECONDS * self.connected)
        if (reply := self._connection.session.call(op.LIST_CHANGES, request)).changed:
            self._mark, self._studies = reply.mark, [x for x in reply.studies[::-1] if x.subject in FOLLOWED]
            self._settled = {x.id: x.head for x in self._studies if self._settled.get(x.id) == x.head}
        for summary in (x for x in self._studies if x.id not in self._settled):
            self.heartbeat = time.monotonic()
            if self._visit(summary.id):
                self._settled[summary.id] = summary.head
        if reply.time - self._outbox.since > 2 * _MARGIN_SECONDS:
            self._outbox.advance(reply.time - _MARGIN_SECONDS, {x.id for x in self._studies})
        if time.monotonic() >= self._keys_due:
            self.announce(changed_keys(self._connection))
            self._keys_due = time.monotonic() + _KEYS_SECONDS

    def _visit(self, study_id: str) -> bool:
        """One study that cannot be dealt with must not stop the others."""
        try:
            settled = self.attend(log := self._connection.log(study_id))
            return self.announce(self.notices(log)) and settled
        except CipherpoolError as error:
            final = isinstance(error, ParkedError | VerificationError)
            if isinstance(error, LoginError | UnavailableError) and not final:
                raise
            if self._troubles.get(study_id) != error.message:
                waiting.warning("The study %s cannot be dealt with. %s", study_id[:12], printable(error.message))
            self._troubles[study_id] = error.message
            return final
