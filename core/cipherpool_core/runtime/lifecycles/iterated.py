"""A study with one release, whose parties stay after it closes, to fit models in rounds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cipherpool_core.errors import ForbiddenError
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import AT_WORK, CANCEL, Effects, no_effect
from cipherpool_core.runtime.lifecycles.single import Single
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import EVERYONE, OPEN, PARTY, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.study import Study
from cipherpool_core.text import counted, listing

CONCLUDED = Kind("concluded", Note, (PARTY,), EVERYONE, (Status.EVALUATING,), "that a party needs no further round")


@dataclass(frozen=True)
class Iterated(Single):
    """The rounds are the stages of the study's evaluation. The parties that were counted take part in all of them."""

    turn: Kind[Any]
    """The kind of a party's message in a round. Its part numbers the round, from 1."""

    most_rounds: int

    def effects(self) -> Effects:
        return {**super().effects(), CONCLUDED: no_effect}

    def check(self, scope: Scope, kind: Kind[Any], progress: Progress, envelope: Envelope, now: datetime) -> None:
        if progress.status is not Status.EVALUATING or kind is not CANCEL:  # A party may never come back.
            super().check(scope, kind, progress, envelope, now)
        late = progress.status is Status.EVALUATING and scope.holds(envelope.sender, PARTY) and PARTY in kind.senders
        if (
            late
            and envelope.sender not in progress.counted
            and (kind is not CANCEL or envelope.sender != scope.proposer)
        ):
            raise ForbiddenError(f"The study closed without {envelope.sender}, which has no part in its rounds.")
        if kind is self.turn and not 1 <= envelope.part <= self.most_rounds:
            raise ForbiddenError(f"The study allows {self.most_rounds} rounds, and the {envelope} is for another.")

    def cancel(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        """Once the study has closed it cannot go on without any of its parties, so each of them may end it."""
        return (
            super().cancel(scope, progress, envelope)
            if progress.status in OPEN
            else progress.but(status=Status.CANCELLED)
        )

    def done_parties(self, progress: Progress) -> Collection[str]:
        return ()

    def rounds_sent(self, party: str, log: Sequence[Message]) -> int | None:
        """Returns the last round that a party has taken part in, or None once it has concluded."""
        own = [message.envelope for message in log if message.envelope.sender == party]
        if any(envelope.kind == CONCLUDED.name for envelope in own):
            return None
        return max((envelope.part for envelope in own if envelope.kind == self.turn.name), default=0)

    def awaited(self, progress: Progress, log: Sequence[Message]) -> list[str]:
        """Returns the parties that have taken the fewest rounds, once the rounds have begun."""
        sent = {party: self.rounds_sent(party, log) for party in progress.counted if progress.disclosed}
        going = {party: count for party, count in sent.items() if count is not None}
        return [party for party, count in going.items() if count == min(going.values())]

    def collection_text(self, study: Study) -> str:
        rounds = f". Those parties then stay connected for up to {self.most_rounds} rounds"
        return super().collection_text(study) + rounds

    def status_text(self, scope: Scope, progress: Progress, log: Sequence[Message]) -> str:
        if progress.status is Status.COLLECTING:
            return self.collecting_text(scope, progress)
        if not (behind := self.awaited(progress, log)):
            return AT_WORK
        rounds = counted(self.rounds_sent(behind[0], log) or 0, "round")
        return f"waiting for {listing(behind, most=10)} to contribute to the rounds, after {rounds}"
