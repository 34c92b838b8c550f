"""Runs a member's steps, as a server runs its own."""

from collections.abc import Sequence

from cipherpool._internal.home import Home
from cipherpool._internal.offline import OnProgress, stage
from cipherpool._internal.state import StudyLog
from cipherpool_core.api.session import Session
from cipherpool_core.errors import StateError
from cipherpool_core.record import Record
from cipherpool_core.runtime import steps
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.protocol import Status, Step
from cipherpool_core.text import listing

SERVER_WAIT = 600.0
"""How long a call waits, unasked, for servers that have all that they need."""


class _Made(Record):
    """A secret is stored with the messages that go with it, so no two runs can part them."""

    keep: bytes
    outbox: list[Parcel]


class _Totals(Record):
    hexadecimal: list[str]


class Player:
    def __init__(self, session: Session, home: Home, log: StudyLog) -> None:
        self._session = session
        self._home = home
        self._log = log
        self._place = (session.identity, log.scope.id)

    def run(self, step: Step, vector: Sequence[int] = (), progress: OnProgress | None = None) -> Sequence[int]:
        inbox = [(message.envelope, self._session.download(message)) for message in self._await_inbox(step)]
        earlier = {before.name: self._home.kept(*self._place, before.name) for before in step.after}
        kept = {name: _Made.unpack(made).keep for name, made in earlier.items() if made}
        task = steps.Task(self._log.scope.signed, step.name, self._log.progress, inbox, kept, vector)
        done = steps.run(task, self._session.identity)
        outbox = done.outbox
        if done.keep is not None:
            made = _Made(keep=done.keep, outbox=list(outbox))
            outbox = _Made.unpack(self._home.keep(*self._place, step.name, made.pack())).outbox
        self._session.post(outbox, stage(progress, "Uploading"))
        return done.totals

    def totals(self, step: Step) -> Sequence[int]:
        """A key made for this study serves once. The totals are then kept in its place."""
        if not step.after:
            return self.run(step)
        packed = self._home.kept(*self._place, step.name)
        if packed is None:
            packed = self._home.keep(
                *self._place, step.name, _Totals(hexadecimal=list(map(hex, self.run(step)))).pack()
            )
        self._home.forget(self._log.scope.id, but=step.name)
        return [int(total, 16) for total in _Totals.unpack(packed).hexadecimal]

    def _await_inbox(self, step: Step) -> list[Message]:
        log, name = self._log, self._session.card.name

        def needed() -> list[Message] | None:
            return steps.select_inbox(step, name, log.progress, log.messages)

        log.wait_while(lambda: needed() is None, SERVER_WAIT)
        if (messages := needed()) is not None:
            return messages
        raise StateError(
            f"The study is {log.progress.status}, and has no {listing(k.name for k in step.needs)} message for {name}.",
            "Under release: reencrypt, a recipient must approve before the study closes."
            if log.progress.status is Status.RELEASED
            else f"See: cipherpool study show {log.scope.id[:12]}",
        )
