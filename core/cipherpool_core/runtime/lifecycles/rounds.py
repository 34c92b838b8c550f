"""A study to which every party contributes round after round, with a release for each round."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import InputError, StateError
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import Effects, no_effect
from cipherpool_core.runtime.lifecycles.single import Granting
from cipherpool_core.runtime.progress import Progress, State
from cipherpool_core.runtime.roles import EVERYONE, RECIPIENT, SERVER, UNDER_WAY, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.study import Study

PROGRESS = Kind("progress", Note, (SERVER,), EVERYONE, UNDER_WAY, "that a stage of the work is done", per=Per.STAGE)


class RoundsState(State):
    closed: tuple[bytes, ...] = ()
    """The digest of the revisions that counted in each closed round."""


@dataclass(frozen=True)
class Rounds(Granting):
    count: int
    stages: int
    """The number of stages in which the servers report their work on a round. The last is its release."""

    def effects(self) -> Effects:
        return {**super().effects(), PROGRESS: no_effect}

    def contribute(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.round != progress.round:
            raise StateError(f"The study is at round {progress.round + 1}, and the {envelope} is for another.")
        return super().contribute(scope, progress, envelope)

    def all_in(self, progress: Progress) -> Progress:
        inputs = digest("round", *(x for pair in sorted(progress.counted.items()) for x in pair))
        closed, granted = (*RoundsState.of(progress).closed, inputs), (*progress.granted, progress.round)
        progress = progress.but(round=progress.round + 1, granted=granted, closed=closed)
        return super().all_in(progress) if progress.round == self.count else progress.but(counted={})

    def check_contribution(self, progress: Progress, round: int | None) -> None:
        """Requires the open round, so that a late table, or one resent after a lost reply, cannot enter another."""
        now = progress.round + 1
        if self.count > 1 and round is None:
            hint = f"Round {now} is open: add --round {now}, if it is that."
            raise InputError("Say which round this table is for.", hint)
        if round is not None and round != now:
            state = "has closed, with your last contribution to it" if 1 <= round < now else "is not open"
            raise StateError(f"Round {round} {state}. The study is at round {now}.")

    def has_enough(self, scope: Scope, progress: Progress) -> bool:
        return bool(progress.granted)

    def keeps_results(self, progress: Progress) -> bool:
        return True

    def open_round(self, progress: Progress) -> int | None:
        """Returns the round that takes contributions, counted from 1, if the study has several."""
        return progress.round + 1 if self.count > 1 and progress.status is Status.COLLECTING else None

    def stages_done(self, scope: Scope, log: Sequence[Message]) -> int:
        released = {message.envelope.round for message in log if scope.holds(message.envelope.to, RECIPIENT)}
        return sum(message.envelope.kind == PROGRESS.name for message in log) + len(released)

    def collection_text(self, study: Study) -> str:
        each = f" to each of its {self.count} rounds, one after another. Each round has an answer"
        return super().collection_text(study) + each * (self.count > 1)

    def status_text(self, scope: Scope, progress: Progress, log: Sequence[Message]) -> str:
        facts = []
        if progress.status is Status.COLLECTING:
            facts.append(self.collecting_text(scope, progress) + f" to round {progress.round + 1}" * (self.count > 1))
        if (done := self.stages_done(scope, log)) < (due := self.stages * len(progress.granted)) or not facts:
            facts.append(f"the servers have done {done} of {due} stages")
        return ", and ".join(facts)

    def done_parties(self, progress: Progress) -> Collection[str]:
        return ()
