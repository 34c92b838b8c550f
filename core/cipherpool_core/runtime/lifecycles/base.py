"""The rules that every log has: approval, contributions, cancellation and failure."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar

from cipherpool_core.errors import ForbiddenError, InputError, LimitError, StateError
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import EVERYONE, GATEWAY, MEMBERS, OPEN, PARTY, PROPOSER, SERVER, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study import Study
from cipherpool_core.text import listing

MAX_REVISIONS = 1000
AT_WORK = "the servers are at work"

Effect = Callable[[Scope, Progress, Envelope], Progress]
Effects = dict[Kind[Any], Effect]


class Approval(Note):
    replanned: bool = True
    """Whether its signer planned the query itself, and found the plan that the study stores. Release 0.1.0 did not."""


_REPLANNED = hashlib.sha256(Approval().pack()).digest()

APPROVAL = Kind("approval", Note, MEMBERS, EVERYONE, OPEN, "a signature on the study")
CANCEL = Kind("cancel", Note, (PROPOSER, PARTY), EVERYONE, OPEN, "that the study is cancelled, and why")
FAILURE = Kind("failure", Note, (SERVER, GATEWAY), EVERYONE, (*OPEN, Status.EVALUATING), "why the study failed")


def no_effect(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    return progress


def absent(needed: Iterable[str], present: Collection[str]) -> str:
    return listing((name for name in needed if name not in present), most=10)


def disclosure_text(servers: Sequence[str]) -> str:
    """Says, of a study that ended early, that part of a release has left these servers."""
    return (
        f"Part of a release had already left {listing(servers, most=5)}, so its recipients may have an answer. "
        "Treat it as released: the answer to a repeat could be subtracted from it"
    )


def check_approved(progress: Progress, envelope: Envelope) -> None:
    if envelope.sender not in progress.approved:
        raise StateError(f"{envelope.sender} has not approved this study.")


class Lifecycle(ABC):
    """The rules of one sort of log. An effect returns the progress after an envelope, or raises why it is refused."""

    has_rounds: ClassVar[bool] = False
    """Whether the log's own messages open its rounds. If not, it has only round 0."""

    # Messages

    def effects(self) -> Effects:
        """Returns the lifecycle's own kinds of message, each with its effect."""
        return {APPROVAL: self.approve, CANCEL: self.cancel, FAILURE: self.fail}

    def start(self, now: float) -> Progress:
        """Returns the progress with which a server that first sees the study at this time begins."""
        return Progress()

    def check(self, scope: Scope, kind: Kind[Any], progress: Progress, envelope: Envelope, now: datetime) -> None:
        """Applies the rules that hold for a message of any kind."""
        if progress.status not in kind.during:
            raise StateError(f"The study is {progress.status}, so it takes no {kind.name} message.")
        if kind.with_approval and envelope.sender in progress.approved:
            raise StateError(f"The {envelope} comes after that member's approval.")

    def admit(self, scope: Scope) -> None:
        """Applies this release's rules to a study that a role is about to join."""
        scope.admit()

    def approve(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.sender in progress.approved:
            raise StateError(f"{envelope.sender} has already approved this study.")
        approved = (*progress.approved, envelope.sender)
        quorum = len(set(approved) & set(scope.study.parties)) >= scope.study.quorum
        ready = quorum and set(scope.protocol.must_approve(scope)) <= set(approved)
        replanned = (*progress.replanned, envelope.sender) if envelope.digest == _REPLANNED else progress.replanned
        status = Status.COLLECTING if ready else Status.PROPOSED
        return progress.but(approved=approved, replanned=replanned, status=status)

    def contribute(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        check_approved(progress, envelope)
        if envelope.part > MAX_REVISIONS:
            raise LimitError(f"A party may revise its contribution at most {MAX_REVISIONS} times.")
        return self.revise(progress, envelope).but(counted={**progress.counted, envelope.sender: envelope.part})

    def revise(self, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.part != progress.next_revision(envelope.sender):
            raise StateError(f"The {envelope} does not follow that party's last one.", "Run the command again.")
        return progress.but(revisions={**progress.revisions, envelope.sender: envelope.part})

    def check_contribution(self, progress: Progress, round: int | None) -> None:
        """Refuses a contribution before the party's table is read. `round` is the round that it names, from 1."""
        if round is not None:
            raise InputError("This study has no rounds.")

    def dealers(self, scope: Scope, kind: Kind[Any]) -> list[str]:
        """Returns those who may open a batch with a message of this kind."""
        return scope.names(*set(kind.senders) - {GATEWAY})

    def check_batch(self, scope: Scope, progress: Progress, envelope: Envelope, most: int) -> None:
        check_approved(progress, envelope)
        if scope.batches(envelope.sender).index(envelope.part) >= most:
            raise LimitError(f"A party may send at most {most:,} batches in this study.")

    def cancel(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        if envelope.sender != scope.proposer and scope.study.quorum < len(scope.study.parties):
            raise ForbiddenError(
                f"Only {scope.proposer} may cancel this study, since it can go on without any one party.",
                "To stay out of it, do not contribute, or withdraw.",
            )
        return progress.but(status=Status.CANCELLED)

    def fail(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        return progress.but(status=Status.FAILED)

    # Retention

    @abstractmethod
    def expires(self, study: Study, now: float) -> float:
        """Returns the time at which a server that first sees the study now gives it up, by its own clock."""

    def keeps_results(self, progress: Progress) -> bool:
        """Says whether the gateway keeps what was sealed to the recipients, now that the log has ended."""
        return progress.status is Status.RELEASED

    def discards(self) -> Mapping[str, Sequence[str]]:
        """Returns, by kind, the kinds whose bodies the gateway deletes from the batch of such a message.

        If a kind names itself too, it ends its batch: members no longer get any of the batch's messages.
        """
        return {}

    def pieces(self) -> Sequence[Kind[Any]]:
        """Returns the kinds of the batches that belong to their sender's next contribution, and are deleted with it."""
        return ()

    # Wording

    @abstractmethod
    def closing(self, terms: Terms) -> str:
        """Says when the log ends, for `explain`."""

    @abstractmethod
    def gateway_power(self) -> str:
        """Says what a dishonest gateway could do, for `explain`."""

    @abstractmethod
    def status_text(self, scope: Scope, progress: Progress, log: Sequence[Message]) -> str:
        """Says what a log that has been approved, and has not ended, is waiting for."""

    def expiry_text(self, scope: Scope, progress: Progress) -> str:
        had = len(progress.counted)
        return f"it had {had} of the {scope.study.quorum} contributions that it needed by its deadline"

    def done_parties(self, progress: Progress) -> Collection[str]:
        """Returns the parties that have nothing more to do while the log is open."""
        return progress.counted.keys()
