"""Runs a member's steps, as a server runs its own."""

from collections.abc import Callable
from contextlib import suppress

from cipherpool._internal.connection.attesting import PINNED, pinning
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool._internal.offline import OnProgress, stage
from cipherpool_core import runner
from cipherpool_core.api.pccs import Verifier
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import InputError, NotFoundError, StateError, UnavailableError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.record import Record
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.lifecycles.single import COPY_LIFETIME
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import PARTY, Per, Status
from cipherpool_core.runtime.step import Release, Step
from cipherpool_core.text import listing

SERVER_WAIT = 600.0
"""How many seconds a call waits by default for servers that have all their inputs."""


class _Made(Record):
    """A step's secret and its messages. They are stored together, so that those of two runs are never mixed."""

    keep: bytes
    outbox: list[Parcel]


class _Totals(Record):
    hexadecimal: list[str]


class _Copy(Record):
    """The bodies of a release that were sealed to this recipient, by their envelopes' ids."""

    bodies: list[tuple[bytes, bytes]]


class StepRunner:
    def __init__(self, session: Session, home: Home, log: StudyLog, verifier: Verifier) -> None:
        self._verifier = verifier
        self._session = session
        self._home = home
        self._log = log
        self._place = (session.identity, log.scope.id)
        self.secured: list[Message] = []
        """The messages of the releases that this machine has opened and kept."""

    def run(self, step: Step, rows: Rows | None = None, progress: OnProgress | None = None) -> None:
        """Runs a step and posts its messages. A once-per-study message that an earlier try sent is not sent again."""
        streamed = rows and (rows.each or (rows.keyed and any(kind.opens_batch for kind in step.emits)))
        if rows and not streamed and any(kind.contribution for kind in step.emits):
            return self._upload(step, rows, progress)
        once = {kind.name for kind in step.emits if kind.per is Per.STUDY and not kind.contribution}
        own = (message.envelope for message in self._log.messages if message.envelope.sender == self._log.me)
        if sent := {envelope.id for envelope in own if envelope.kind in once}:
            kept = self._home.kept(*self._place, step.name)
            if kept and not any(envelope.id in sent for envelope, _ in _Made.unpack(kept).outbox):
                self._home.drop(self._log.scope.id, step.name)  # Another machine's try is the one that counts.
            return None
        done = self.play(step, rows)
        outbox = done.outbox
        if done.keep is not None:
            made = _Made(keep=done.keep, outbox=list(outbox))
            outbox = _Made.unpack(self._home.keep(*self._place, step.name, made.pack())).outbox
        return self._session.post(outbox, stage(progress, "Uploading") if done.keep else None)

    def play(self, step: Step, rows: Rows | None = None) -> runner.Done:
        """Runs a step, and leaves its outbox to the caller."""
        return self._run(step, Unit(part=self._log.next_batch(*step.emits)), rows)

    def take_turn(self, step: Step, unit: Unit, rows: Rows, download: Callable[[Message], bytes]) -> None:
        """Runs a party's step for one stage, and posts those of its messages that an earlier try did not."""
        sent = {message.envelope.fields for message in self._log.messages}
        self._session.post(x for x in self._run(step, unit, rows, download).outbox if x[0].fields not in sent)

    def _upload(self, step: Step, rows: Rows, progress: OnProgress | None) -> None:
        """Uploads a contribution. If interrupted, it is kept, and a rerun on the same table sends only the rest."""
        scope_id, revision = self._log.scope.id, self._log.progress.next_revision(self._log.me)
        round = self._log.progress.round
        mark = digest("upload", revision, round, rows.mark)
        packed = self._home.kept(*self._place, step.name)
        if not packed or (made := _Made.unpack(packed)).keep != mark:
            self._home.drop(scope_id, step.name)
            unit = Unit(round, self._log.next_batch(*step.emits))
            made = _Made(keep=mark, outbox=list(self._run(step, unit, rows).outbox))
        try:
            self._session.post(made.outbox, stage(progress, "Uploading"))
        except (UnavailableError, KeyboardInterrupt, SystemExit):
            self._home.keep(*self._place, step.name, made.pack())
            raise
        self._home.drop(scope_id, step.name)

    def release(self, round: int = 0) -> Release:
        """Opens a round's release, and keeps it. A key that opens a single release gives way to the totals."""
        step, name = self._log.opening_step, self.totals_name(round)
        if not (step.after and (step.per is Per.STUDY or having(self._log.scope, Rounds))):
            return self._open_copy(step, round)
        if (packed := self._home.kept(*self._place, name)) is None:
            release = self._run(step, Unit(round), download=self._download_result).release
            assert release is not None
            totals = _Totals(hexadecimal=list(map(hex, release.totals or ())))
            packed = self._home.keep(*self._place, name, totals.pack())
        if step.per is Per.STUDY:
            self._home.forget(self._log.scope.id, name, PINNED)
        self.secured += self.copies(round)
        return Release([int(total, 16) for total in _Totals.unpack(packed).hexadecimal])

    def note_read(self) -> None:
        """Notes that the result has been read. A read-only folder must not cost the reader its answer."""
        self._log.let_go(self.secured, int(COPY_LIFETIME.total_seconds()))
        with suppress(InputError):
            self._home.note_read(self._log.scope.id, self._log.releases())

    def copies(self, round: int) -> list[Message]:
        """Returns the messages of a round's release that are this recipient's own."""
        log = self._log
        inbox = log.inbox(log.opening_step, Unit(round)) or ()
        return [x for x in inbox if x.envelope.to == log.me and x.envelope.kind in fold.result_kinds(log.scope)]

    def _open_copy(self, step: Step, round: int) -> Release:
        packed = self._home.kept(*self._place, name := self.totals_name(round))
        bodies = dict(_Copy.unpack(packed).bodies) if packed else {}

        def body_of(message: Message) -> bytes:
            return bodies.get(key := message.envelope.id) or bodies.setdefault(key, self._download_result(message))

        release = self._run(step, Unit(round), download=body_of).release
        assert release is not None
        with suppress(InputError):  # The folder may be read-only. The gateway's copy then stays.
            if (copies := self.copies(round)) and not packed:
                self._home.keep(*self._place, name, _Copy(bodies=[(x.envelope.id, body_of(x)) for x in copies]).pack())
            self.secured += copies
        return release

    def _download_result(self, message: Message) -> bytes:
        try:
            return self._log.download(message)
        except NotFoundError:
            raise NotFoundError(
                f"The gateway no longer has your copy of this result, and {self._home.path} has none.",
                f"A copy is deleted when you ask, or {COPY_LIFETIME.days} days after you read it. The folder that "
                "read it has its own.",
            ) from None

    def totals_name(self, round: int) -> str:
        return self._log.opening_step.name + f"-{round}" * bool(round)

    def _run(
        self, step: Step, unit: Unit, rows: Rows | None = None, download: Callable[[Message], bytes] | None = None
    ) -> runner.Done:
        inbox = [(x.envelope, (download or self._log.download)(x)) for x in self._await_inbox(step, unit)]
        earlier = {before.name: self._home.kept(*self._place, before.name) for before in step.after}
        if step.per is Per.ROUND and not all(earlier.values()) and step.role == PARTY:
            raise StateError(
                f"{self._home.path} lacks the key that was enrolled.", "Copy the whole folder that enrolled."
            )
        kept = {name: {0: _Made.unpack(made).keep} for name, made in earlier.items() if made}
        verify = pinning(self._verifier, self._home, *self._place, reading=step.status is Status.RELEASED)
        task = runner.Task(
            self._log.scope.signed, step.name, unit, self._log.progress, inbox, kept, rows=rows, equipment=verify
        )
        return runner.run(task, self._session.identity)

    def _await_inbox(self, step: Step, unit: Unit) -> list[Message]:
        log, name = self._log, self._log.me
        log.wait_while(lambda: log.inbox(step, unit) is None, SERVER_WAIT)
        if (messages := log.inbox(step, unit)) is not None:
            return messages
        raise StateError(
            f"The study is {log.progress.status}, and has no {listing(k.name for k in step.needs)} message for {name}.",
            "Under release: reencrypt, a recipient must approve before the study closes."
            if log.progress.status is Status.RELEASED
            else f"See: cipherpool study show {log.scope.id[:12]}",
        )
