"""A member's own, verified view of a study."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

from cipherpool._internal.connection import holdups, status_text
from cipherpool._internal.connection.holdups import Holdup
from cipherpool_core.api.messages import PARKED, Standing
from cipherpool_core.api.session import Session, waiting
from cipherpool_core.crypto.identity import Card
from cipherpool_core.errors import (
    InputError,
    NotFoundError,
    ParkedError,
    StateError,
    StudyFailedError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import lifecycle, steps
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.lifecycle import PROGRESS, QUESTION, Note, Progress
from cipherpool_core.runtime.protocol import Body, Draft, Kind, Status, Step
from cipherpool_core.runtime.steps import Unit
from cipherpool_core.study import Study
from cipherpool_core.text import counted, listing

_LOOK_SECONDS = 3.0
"""How often a wait asks what the study is held up by."""


@dataclass(frozen=True)
class Event:
    """One message of a study's log. Others' batches of reports, and queries that are over, are left out."""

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
    """Derived on this machine from the signed study and the signed messages."""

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
    """In a study with several `rounds`, the one that is open, counted from 1."""

    holdups: tuple[Holdup, ...] = ()
    """The servers and keys that keep it from going on. `detail` tells of them too."""

    releases: dict[str, str] = field(default_factory=dict)
    """The release that each participant last logged in with, as far as the gateway knows."""

    def __repr__(self) -> str:
        return f"StudyState({self.id[:12]}, {self.study.name!r}, {self.status})"


class StudyLog:
    def __init__(self, session: Session, scope_id: str, brief: bool = True) -> None:
        self._brief = brief
        self._session = session
        self.me = session.card.name
        self.scope = session.scope(scope_id)
        self.scope.check_names(session.card, session.identity)
        self.progress = Progress()
        self.messages: list[Message] = []
        self._rounds: dict[int, list[Message]] = defaultdict(list)
        self._addresses: set[object] = set()
        self._looked, self._told = time.monotonic(), set[tuple[str, str]]()
        self.refresh()

    def refresh(self, wait: float = 0) -> None:
        """With `wait`, it returns after a few seconds at most, and logs a warning for each new hold-up."""
        if wait and time.monotonic() - self._looked >= _LOOK_SECONDS:
            self._looked, found = time.monotonic(), self._standing()[0]
            for holdup in (x for x in found if (x.name, x.cause) not in self._told):
                waiting.warning("Waiting: %s", holdup)
            self._told = {(holdup.name, holdup.cause) for holdup in found}
        after = self.messages[-1].sequence if self.messages else 0
        for message in self._session.fetch(self.scope.id, after, min(wait, _LOOK_SECONDS), brief=self._brief):
            envelope = message.envelope
            if envelope.fields in self._addresses:
                raise VerificationError(f"The gateway's log holds the {envelope} twice.")
            try:
                self.progress = lifecycle.advance(self.scope, self.progress, envelope, datetime.now(timezone.utc))
            except InputError as error:
                raise VerificationError(f"The gateway's log breaks the study's rules. {error.message}") from None
            self._addresses.add(envelope.fields)
            self.messages.append(message)
            self._rounds[envelope.round].append(message)

    def download(self, message: Message) -> bytes:
        """The gateway deletes bodies as a study ends, so one that is gone may mean news that has not been fetched."""
        try:
            return self._session.download(message)
        except NotFoundError:
            self.refresh()
            status = self.progress.status
            if status.ended and status is not Status.RELEASED and message is not self.messages[-1]:
                raise StudyFailedError(self.summary()) from None
            raise

    def read(self, message: Message, kind: Kind[Body]) -> Body:
        body = steps.unwrap(self.scope, self._session.identity, (message.envelope, self.download(message)))
        if not isinstance(body, kind.body):
            raise VerificationError(f"The {message.envelope} cannot be read.")
        return body

    def try_read(self, message: Message, kind: Kind[Body]) -> Body | None:
        """None if its sender signed nonsense. A body that the gateway has altered is still an error."""
        message.envelope.check_body([content := self.download(message)])
        with suppress(VerificationError):
            if isinstance(
                body := steps.unwrap(self.scope, self._session.identity, (message.envelope, content)), kind.body
            ):
                return body
        return None

    def say(self, *drafts: Draft, round: int = 0) -> None:
        place = (self.scope, self._session.identity, self.progress)
        self._session.post(x for draft in drafts for x in steps.wrap(*place, draft, Unit(round)))

    def tell(self, kind: Kind[Note], reason: str = "") -> "StudyLog":
        """Sends a note, and reads the log again to see its effect."""
        self.say(kind(Note(reason=lifecycle.checked_reason(reason))))
        self.refresh()
        return self

    def expect(self, action: str, *statuses: Status) -> None:
        if self.progress.status not in statuses:
            raise StateError(f"You cannot {action} a study that is {self.progress.status}: {self.detail()}.")

    def next_batch(self, *kinds: Kind[Any]) -> int:
        own, names = self.scope.batches(self.me), [kind.name for kind in kinds if kind.opens_batch]
        used = (m.envelope.part for m in self.messages if m.envelope.kind in names and m.envelope.sender == self.me)
        return max((part + own.step for part in used), default=own.start)

    def question(self, round: int) -> Asked:
        progress = self.progress
        if not 0 <= round < progress.asked:
            raise NotFoundError(
                f"The study has had {counted(progress.asked, 'question')}, and so no number {round + 1}."
            )
        (message,) = (x for x in self._rounds[round] if x.envelope.kind == QUESTION.name)
        asked = self.try_read(message, QUESTION)  # A recipient's nonsense must not hide the other questions.
        facts = (round + 1, asked.sql if asked else "", message.envelope.sender)
        if round in progress.granted:
            return Asked(*facts, "answered" if self.is_answered(round) else "approved")
        waits = round == progress.asked - 1 and progress.status is Status.COLLECTING
        return Asked(*facts, "waiting for approval" if waits else "superseded")

    def is_answered(self, round: int) -> bool:
        (step,) = (step for step in self.scope.protocol.steps if step.status is Status.RELEASED)
        return self.inbox(step, Unit(round)) is not None

    def wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        until = time.monotonic() + seconds
        while condition() and not self.progress.status.ended and (left := until - time.monotonic()) > 0:
            self.refresh(left)

    @property
    def opening_step(self) -> Step:
        """This recipient's step, which opens a release."""
        (step,) = steps.steps_of(self.scope, self._session.card.name, Status.RELEASED)
        return step

    def inbox(self, step: Step, unit: Unit) -> list[Message] | None:
        log = [message for round in {0, unit.round} for message in self._rounds.get(round, ())]
        return steps.select_inbox(self.scope, step, unit, self._session.card.name, self.progress, log)

    def released_rounds(self) -> list[int]:
        step = self.opening_step
        return [round for round in sorted(self._rounds) if self.inbox(step, Unit(round)) is not None]

    def stages_done(self) -> int:
        """Over all rounds. The last stage of a round is its release."""
        reported = sum(message.envelope.kind == PROGRESS.name for message in self.messages)
        return reported + sum(
            any(m.envelope.kind in self._results for m in self._rounds[round]) for round in self.progress.granted
        )

    @property
    def _results(self) -> set[str]:
        return {
            kind.name for step in self.scope.protocol.steps if step.status is Status.RELEASED for kind in step.needs
        }

    def awaited_custodians(self) -> list[str]:
        """Those who have yet to decide, while too few have approved the release."""
        custody, progress = self.scope.custody, self.progress
        if not custody or progress.status is not Status.EVALUATING or len(progress.cleared) >= custody.threshold:
            return []
        return self.undecided_custodians()

    def undecided_custodians(self) -> list[str]:
        decided = self.progress.cleared + self.progress.lost
        return [who for holder, who in self.scope.custodians.items() if holder not in decided]

    def sent(self, kind: Kind[Body], part: int | None = None) -> dict[str, Message]:
        """The last message of a kind from each sender, among those that this member may read."""
        mine = (m for m in self.messages if m.envelope.kind == kind.name and m.envelope.to in ("", self.me))
        return {m.envelope.sender: m for m in mine if part in (None, m.envelope.part)}

    def await_servers(self, seconds: float) -> None:
        """Before a contribution: raises if a role cannot open the study.

        A server of another release might not, so the first contribution waits until each such has read the study.
        """
        until, pause = time.monotonic() + seconds, 0.1
        while not self.progress.status.ended:
            standings = self._session.standings(self.scope.id)
            found, releases = self._standing(standings)
            spared = holdups.spare_holders(self.scope, standings)
            if parked := next((x for x in found if x.cause == PARKED and x.name not in spared), None):
                raise ParkedError(f"Nothing was sent. {parked.problem}.", f"{parked.advice}.")
            unread = [x.name for x in standings if x.behind and x.release != RELEASE and x.name not in spared]
            if self.progress.counted or not unread:
                return
            if time.monotonic() > until:
                problem = f"Nothing was sent, since {listing(unread)} has yet to take the study up."
                raise UnavailableError(problem, f"The releases differ: {holdups.releases_text(releases)}.")
            self.refresh(pause := 2 * min(pause, _LOOK_SECONDS))

    def releases(self) -> dict[str, str]:
        return self._standing()[1]

    def _standing(self, standings: list[Standing] | None = None) -> tuple[tuple[Holdup, ...], dict[str, str]]:
        standings = self._session.standings(self.scope.id) if standings is None else standings
        releases = {x.name: x.release for x in standings if x.release and x.name in self.scope.cards}
        releases[self.me] = RELEASE
        return tuple(holdups.find(self.scope, self.progress, self.me, standings, releases)), releases

    def detail(self) -> str:
        return status_text.describe(self, *self._standing())

    def summary(self) -> str:
        return f"The study is {self.progress.status}: {self.detail()}"

    def state(self) -> StudyState:
        scope, progress = self.scope, self.progress
        held_up, releases = self._standing()
        return StudyState(
            id=scope.id,
            study=scope.study,
            status=progress.status,
            detail=status_text.describe(self, held_up, releases),
            proposer=scope.proposer,
            cards=tuple(scope.cards.values()),
            approved=progress.approved,
            contributed=tuple(progress.counted),
            events=tuple(map(self._event, self.messages)),
            questions=tuple(map(self.question, range(progress.asked))),
            cleared=tuple(scope.custodians[holder] for holder in progress.cleared),
            round=progress.round + 1 if scope.rounds > 1 and progress.status is Status.COLLECTING else None,
            holdups=held_up,
            releases=releases,
        )

    def _event(self, message: Message) -> Event:
        envelope = message.envelope
        kind = lifecycle.kinds(self.scope)[envelope.kind]
        readers = (envelope.to,) if envelope.to else tuple(self.scope.names(*kind.readers))
        moment = datetime.fromtimestamp(message.received, timezone.utc)
        return Event(moment, kind.name, envelope.sender, readers, envelope.size, kind.reveals, kind.sealed)
