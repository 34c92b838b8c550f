"""A study whose parties upload whole rows once. Recipients then ask questions, and each has a round of its own."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from cipherpool_core.errors import LimitError, StateError
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.base import Effects, absent, check_approved
from cipherpool_core.runtime.lifecycles.single import Granting
from cipherpool_core.runtime.progress import Progress, State
from cipherpool_core.runtime.roles import EVERYONE, PARTY, RECIPIENT, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.study import Study
from cipherpool_core.study.fields import MAX_QUERY
from cipherpool_core.text import counted, listing

MAX_QUESTIONS = 200


class Question(Record):
    sql: Annotated[str, Field(max_length=MAX_QUERY)]


QUESTION = Kind(
    "question", Question, (RECIPIENT,), EVERYONE, (Status.COLLECTING,), "a query",
    max_bytes=lambda terms: 4 * MAX_QUERY + 64, per=Per.ROUND, untrusted=True,
)  # fmt: skip
CONSENT = replace(QUESTION, name="consent", senders=(PARTY,), reveals="a signature on a query")


class QuestionsState(State):
    asked: int = 0
    """How many questions there have been. Only the last can still get consent."""

    question: bytes = b""
    """The digest of the last question."""

    consents: tuple[str, ...] = ()


def _check_revisable(progress: Progress) -> None:
    if QuestionsState.of(progress).asked:
        raise StateError("The records are fixed, because a question has been asked of them.")


def _grant(progress: Progress, envelope: Envelope) -> Progress:
    return progress.but(round=envelope.round + 1, granted=(*progress.granted, envelope.round))


@dataclass(frozen=True)
class Questions(Granting):
    standing: Sequence[str]
    """The queries that need no further consent."""

    def effects(self) -> Effects:
        return {**super().effects(), QUESTION: self.ask, CONSENT: self.consent}

    def all_in(self, progress: Progress) -> Progress:
        return progress

    def revise(self, progress: Progress, envelope: Envelope) -> Progress:
        _check_revisable(progress)
        return super().revise(progress, envelope)

    def check_contribution(self, progress: Progress, round: int | None) -> None:
        _check_revisable(progress)
        super().check_contribution(progress, round)

    def ask(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        check_approved(progress, envelope)
        self.check_enough(scope, progress)
        if envelope.round != QuestionsState.of(progress).asked:
            raise StateError("Another question was asked meanwhile.", "Run the command again.")
        if envelope.round >= MAX_QUESTIONS:
            raise LimitError(f"A study takes at most {MAX_QUESTIONS} questions.")
        progress = progress.but(asked=envelope.round + 1, question=envelope.digest, consents=())
        standing = (hashlib.sha256(Question(sql=sql).pack()).digest() for sql in self.standing)
        return _grant(progress, envelope) if envelope.digest in standing else progress

    def consent(self, scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
        """Records a party's consent. Its body repeats the question, so that it is valid for no other."""
        own = QuestionsState.of(progress)
        if (envelope.round, envelope.digest) != (own.asked - 1, own.question) or progress.round == own.asked:
            raise StateError("That question is not waiting for approval.")
        if envelope.sender not in progress.counted:
            raise StateError(f"{envelope.sender} has no records in this study.")
        progress = progress.but(consents=(consents := (*own.consents, envelope.sender)))
        return _grant(progress, envelope) if progress.counted.keys() <= set(consents) else progress

    def collection_text(self, study: Study) -> str:
        queries = counted(len(self.standing), "query", "queries")
        return (
            f"The parties upload their rows once. Recipients may then ask the {queries} in the study at any time, and "
            "any other that every contributor approves, until its proposer closes it. The first question fixes the rows"
        )

    def collecting_text(self, scope: Scope, progress: Progress) -> str:
        if (own := QuestionsState.of(progress)).asked > progress.round:
            return f"question {own.asked} is waiting for approval from {absent(progress.counted, own.consents)}"
        if self.has_enough(scope, progress):
            return f"it holds the records of {listing(progress.counted, most=10)}, and takes questions"
        return super().collecting_text(scope, progress)

    def done_parties(self, progress: Progress) -> Collection[str]:
        own = QuestionsState.of(progress)
        return own.consents if own.asked > progress.round else progress.counted.keys()
