"""Runs a member's steps, as a server runs its own."""

from cipherpool._internal.connection.attesting import PINNED, pinning
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.home.folder import Home
from cipherpool._internal.offline import OnProgress, stage
from cipherpool_core import runner
from cipherpool_core.api.pccs import Verifier
from cipherpool_core.api.session import Session
from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import StateError, UnavailableError
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.lifecycles.rounds import Rounds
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


class StepRunner:
    def __init__(self, session: Session, home: Home, log: StudyLog, verifier: Verifier) -> None:
        self._verifier = verifier
        self._session = session
        self._home = home
        self._log = log
        self._place = (session.identity, log.scope.id)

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
        """Opens a round's release. A key that opens a single release is used once, and the totals are kept instead."""
        step = self._log.opening_step
        once = bool(step.after) and (step.per is Per.STUDY or having(self._log.scope, Rounds) is not None)
        name = self.totals_name(round)
        packed = self._home.kept(*self._place, name) if once else None
        if packed is None:
            release = self._run(step, Unit(round)).release
            assert release is not None
            if not once:
                return release
            totals = _Totals(hexadecimal=list(map(hex, release.totals or ())))
            packed = self._home.keep(*self._place, name, totals.pack())
        if step.per is Per.STUDY:
            self._home.forget(self._log.scope.id, name, PINNED)
        return Release([int(total, 16) for total in _Totals.unpack(packed).hexadecimal])

    def totals_name(self, round: int) -> str:
        return self._log.opening_step.name + f"-{round}" * bool(round)

    def _run(self, step: Step, unit: Unit, rows: Rows | None = None) -> runner.Done:
        inbox = [(message.envelope, self._log.download(message)) for message in self._await_inbox(step, unit)]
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
