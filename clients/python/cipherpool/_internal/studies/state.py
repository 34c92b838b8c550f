"""A study's state, as the SDK shows it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal

from cipherpool._internal.connection.holdups import Holdup
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.crypto.identity import Card
from cipherpool_core.errors import NotFoundError
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.extensions.custody import CustodyState
from cipherpool_core.runtime.lifecycles.questions import QUESTION, QuestionsState
from cipherpool_core.runtime.lifecycles.rounds import Rounds
from cipherpool_core.runtime.protocol import having
from cipherpool_core.runtime.roles import Status
from cipherpool_core.study import Study
from cipherpool_core.text import counted


@dataclass(frozen=True)
class Event:
    """One message of a study's log. `show` leaves out others' batches of reports, and queries that are over."""

    time: datetime
    kind: str
    sender: str
    readers: tuple[str, ...]
    size: int
    reveals: str
    sealed: bool = False


@dataclass(frozen=True)
class Asked:
    """A question to a study's records."""

    number: int
    sql: str
    asker: str
    status: Literal["waiting for approval", "superseded", "approved", "answered"]


@dataclass(frozen=True, repr=False)
class StudyState:
    """A study's state, derived on this machine from the signed study and the signed messages."""

    id: str
    study: Study
    status: Status
    detail: str
    """What the study is waiting for, or why it ended."""

    proposer: str
    cards: tuple[Card, ...]
    approved: tuple[str, ...]
    contributed: tuple[str, ...]
    events: tuple[Event, ...]
    questions: tuple[Asked, ...] = ()
    cleared: tuple[str, ...] = ()
    """The custodians who have approved the release."""

    round: int | None = None
    """The round that is open, counted from 1, in a study with several `rounds`."""

    holdups: tuple[Holdup, ...] = ()
    """The servers and keys that block the study. `detail` describes them too."""

    releases: dict[str, str] = field(default_factory=dict)
    """The release that each participant last logged in with, as far as the gateway knows."""

    disclosed: tuple[str, ...] = ()
    """The servers that have sent part of a release. A recipient may then have an answer, whatever the status."""

    def __repr__(self) -> str:
        return f"StudyState({self.id[:12]}, {self.study.name!r}, {self.status})"


def question_of(log: StudyLog, round: int) -> Asked:
    progress, count = log.progress, QuestionsState.of(log.progress).asked
    if not 0 <= round < count:
        raise NotFoundError(f"The study has had {counted(count, 'question')}, and so no number {round + 1}.")
    message = log.of_kind(QUESTION)[round]
    asked = log.try_read(message, QUESTION)  # One malformed question must not hide the other questions.
    facts = (round + 1, asked.sql if asked else "", message.envelope.sender)
    if round in progress.granted:
        return Asked(*facts, "answered" if log.is_answered(round) else "approved")
    waits = round == count - 1 and progress.status is Status.COLLECTING
    return Asked(*facts, "waiting for approval" if waits else "superseded")


def events_of(log: StudyLog) -> Iterator[Event]:
    for message in log.messages:
        envelope, kind = message.envelope, fold.kinds(log.scope)[message.envelope.kind]
        readers = (envelope.to,) if envelope.to else tuple(log.scope.names(*kind.readers))
        moment = datetime.fromtimestamp(message.received, timezone.utc)
        yield Event(moment, kind.name, envelope.sender, readers, envelope.size, kind.reveals, kind.sealed)


def state_of(log: StudyLog) -> StudyState:
    scope, progress, rounds = log.scope, log.progress, having(log.scope, Rounds)
    held_up, releases = log.standing()
    return StudyState(
        id=scope.id,
        study=scope.study,
        status=progress.status,
        detail=log.status_text(held_up, releases),
        proposer=scope.proposer,
        cards=tuple(scope.cards.values()),
        approved=progress.approved,
        contributed=tuple(progress.counted),
        events=tuple(events_of(log)),
        questions=tuple(question_of(log, round) for round in range(QuestionsState.of(progress).asked)),
        cleared=tuple(scope.custodians[holder] for holder in CustodyState.of(progress).cleared),
        round=rounds.open_round(progress) if rounds else None,
        holdups=held_up,
        releases=releases,
        disclosed=progress.disclosed,
    )
