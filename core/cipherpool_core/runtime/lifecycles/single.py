"""The usual study: each party contributes once, collection closes, and there is one release."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from cipherpool_core.errors import ForbiddenError, StateError
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import AT_WORK, Effects, Lifecycle, absent
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import EVERYONE, GATEWAY, HOST, OPEN, PARTY, PROPOSER, SERVER, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.text import counted

CLOCK_SKEW = timedelta(minutes=5)
LIFETIME = timedelta(days=90)
COPY_LIFETIME = timedelta(days=30)
"""How long the gateway holds a recipient's copy of a result, once the recipient has read and kept it."""

GRACE = timedelta(days=7)
"""The time after a study's deadline at which a server gives it up, by its own clock. `LIFETIME` applies without one."""

WITHDRAWAL = Kind("withdrawal", Note, (PARTY,), EVERYONE, (Status.COLLECTING,), "that a party withdrew")
CLOSE = Kind("close", Note, (PROPOSER,), EVERYONE, (Status.COLLECTING,), "that collection is over")
DEADLINE = Kind("deadline", Note, (GATEWAY,), EVERYONE, OPEN, "that the deadline has passed")
FINISHED = Kind("finished", Note, (SERVER,), EVERYONE, (Status.EVALUATING,), "that a server has done its part")


class Single(Lifecycle):
    def effects(self) -> Effects:
        own = {WITHDRAWAL: self.withdraw, CLOSE: self.close, DEADLINE: self.time_up, FINISHED: self.finish}
        return {**super().effects(), **own}

    def check(self, scope: Scope, kind: Kind[Any], progress: Progress, envelope: Envelope, now: datetime) -> None:
        super().check(scope, kind, progress, envelope, now)
        if kind is DEADLINE and (scope.study.deadline is None or now + CLOCK_SKEW < scope.study.deadline):
            raise StateError("The gateway ended collection before the study's deadline.")

    def contribute(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        progress = super().contribute(scope, progress, envelope)
        return self.all_in(progress) if len(progress.counted) == len(scope.study.parties) else progress

    def all_in(self, progress: Progress) -> Progress:
        """Returns the progress once every party has contributed."""
        return progress.but(status=Status.EVALUATING)

    def withdraw(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.sender not in progress.counted:
            raise StateError(f"{envelope.sender} has no contribution to withdraw.")
        others = {party: part for party, part in progress.counted.items() if party != envelope.sender}
        return self.revise(progress, envelope).but(counted=others)

    def has_enough(self, scope: Scope, progress: Progress) -> bool:
        return len(progress.counted) >= scope.study.quorum

    def close(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        self.check_enough(scope, progress)
        return progress.but(status=Status.EVALUATING)

    def check_enough(self, scope: Scope, progress: Progress) -> None:
        if not self.has_enough(scope, progress):
            raise StateError(
                f"The study needs {scope.study.quorum} contributions and has {len(progress.counted)}.",
                f"It is waiting for {absent(scope.study.parties, progress.counted)}.",
            )

    def time_up(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        return progress.but(status=Status.EVALUATING if self.has_enough(scope, progress) else Status.EXPIRED)

    def finish(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        finished = (*progress.finished, envelope.sender)
        everyone = set(finished) >= set(scope.names(*scope.protocol.servers, HOST))
        return progress.but(finished=finished, status=Status.RELEASED if everyone else Status.EVALUATING)

    def expires(self, study: Study, now: float) -> float:
        return study.deadline.timestamp() + GRACE.total_seconds() if study.deadline else now + LIFETIME.total_seconds()

    def collection_text(self, study: Study) -> str:
        early = f", or when its proposer closes it with {counted(study.quorum, 'contribution')} or more"
        return "It closes when every party has contributed" + early * (study.quorum < len(study.parties))

    def deadline_text(self) -> str:
        return "it closes if it has enough, and otherwise expires"

    def closing(self, terms: Terms) -> str:
        text, deadline = self.collection_text(terms.study), terms.study.deadline
        if deadline:
            return f"{text}. At {deadline:%Y-%m-%d %H:%M} UTC {self.deadline_text()}."
        return f"{text}. If it is not over in {LIFETIME.days} days, the servers give it up."

    def gateway_power(self) -> str:
        return (
            "The gateway passes every message on. It can forge none. It could hide a withdrawal, a replacement or a "
            "cancellation, or leave out the parties that min_parties can do without, but its receipt would prove that."
        )

    def status_text(self, scope: Scope, progress: Progress, log: Sequence[Message]) -> str:
        return self.collecting_text(scope, progress) if progress.status is Status.COLLECTING else AT_WORK

    def collecting_text(self, scope: Scope, progress: Progress) -> str:
        return f"waiting for {absent(scope.study.parties, progress.counted)} to contribute"


class Granting(Single):
    """A study whose rounds open to the servers only by its members' signatures."""

    has_rounds = True

    def check(self, scope: Scope, kind: Kind[Any], progress: Progress, envelope: Envelope, now: datetime) -> None:
        super().check(scope, kind, progress, envelope, now)
        if kind.per is Per.ROUND and scope.holds(envelope.sender, SERVER) and envelope.round not in progress.granted:
            raise ForbiddenError(f"The {envelope} is about a question that has not been approved, or an open round.")
