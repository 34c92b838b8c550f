"""A member's own, verified view of a study."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from cipherpool._internal.connection import holdups
from cipherpool._internal.connection.holdups import Holdup
from cipherpool_core.api import operations as op
from cipherpool_core.api.messages import PAGE, PARKED, ExpiryRequest, Standing
from cipherpool_core.api.session import Session, waiting
from cipherpool_core.errors import (
    CipherpoolError,
    InputError,
    NotFoundError,
    ParkedError,
    StateError,
    StudyFailedError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Body, Draft, Kind, Note, checked_reason
from cipherpool_core.runtime.lifecycles.base import AT_WORK, CANCEL, absent, disclosure_text
from cipherpool_core.runtime.lifecycles.persistent import REFUSAL
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import Protocol, extensions_of, lifecycle_of, steps_of
from cipherpool_core.runtime.roles import Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.sealing import unwrap, wrap
from cipherpool_core.runtime.step import Step
from cipherpool_core.text import listing

_FIRST_LOOK, _LATER_LOOKS = 3.0, 15.0
"""The seconds of quiet before a check for hold-ups. Frequent checks by many would slow a busy gateway further."""


class StudyLog:
    def __init__(self, session: Session, scope: Scope, earlier: "StudyLog | None" = None, brief: bool = True) -> None:
        """Reads the log. It continues from what `earlier` has verified, if the gateway still has that history."""
        self._session, self._brief, self.me, self.scope = session, brief, session.card.name, scope
        self.progress, self.messages = Progress(), list[Message]()
        self._rounds: dict[int, list[Message]] = defaultdict(list)
        self._addresses: set[object] = set()
        self._looked, self._quiet, self._told = time.monotonic(), _FIRST_LOOK, set[tuple[str, str]]()
        self._verified = (self.progress, 0)
        """The progress with its number of messages, as one value, which another thread may read."""

        progress, count = earlier._verified if earlier else self._verified
        known = earlier.messages[:count] if earlier else []
        incoming = session.fetch(scope.id, known[-1].sequence - 1, brief=brief) if known else iter(())
        if known and next(incoming, None) == known[-1]:
            for message in known:
                self._add(message, progress)
            self._take(incoming)
        else:
            self.refresh()

    def refresh(self, wait: float = 0) -> None:
        """Fetches new messages. With `wait`, it blocks until the next check at most, and warns of new hold-ups."""
        if wait and time.monotonic() - self._looked >= self._quiet:
            self._looked, self._quiet, found = time.monotonic(), _LATER_LOOKS, self.standing()[0]
            for holdup in (x for x in found if (x.name, x.cause) not in self._told):
                waiting.warning("Waiting: %s", holdup)
            self._told = {(holdup.name, holdup.cause) for holdup in found}
        after = self.messages[-1].sequence if self.messages else 0
        self._take(self._session.fetch(self.scope.id, after, min(wait, self._quiet), brief=self._brief))

    def _take(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.envelope.fields in self._addresses:
                raise VerificationError(f"The gateway's log holds the {message.envelope} twice.")
            try:
                self._add(
                    message, fold.advance(self.scope, self.progress, message.envelope, datetime.now(timezone.utc))
                )
            except InputError as error:
                raise VerificationError(f"The gateway's log breaks the study's rules. {error.message}") from None

    def _add(self, message: Message, progress: Progress) -> None:
        self._addresses.add(message.envelope.fields)
        self.messages.append(message)
        self._looked = time.monotonic()  # A study that is moving is not held up.
        self._rounds[message.envelope.round].append(message)
        self.progress, self._verified = progress, (progress, len(self.messages))

    def download(self, message: Message) -> bytes:
        """Returns a message's body. The gateway deletes bodies as a study ends, so a missing one prompts a refresh."""
        try:
            return self._session.download(message)
        except NotFoundError:
            self.refresh()
            if self.ended_early and message is not self.messages[-1]:
                raise StudyFailedError(self.summary()) from None
            raise

    def read(self, message: Message, kind: Kind[Body]) -> Body:
        body = unwrap(self.scope, self._session.identity, (message.envelope, self.download(message)))
        if not isinstance(body, kind.body):
            raise VerificationError(f"The {message.envelope} cannot be read.")
        return body

    def try_read(self, message: Message, kind: Kind[Body]) -> Body | None:
        """Returns a message's body, or None if its sender signed a malformed one. One that was altered raises."""
        message.envelope.check_body([content := self.download(message)])
        with suppress(VerificationError):
            if isinstance(body := unwrap(self.scope, self._session.identity, (message.envelope, content)), kind.body):
                return body
        return None

    def say(self, *drafts: Draft, round: int = 0) -> None:
        place = (self.scope, self._session.identity, self.progress)
        self._session.post(x for draft in drafts for x in wrap(*place, draft, Unit(round)))

    def send(self, *drafts: Draft, round: int = 0) -> None:
        """Posts messages, and reads the log again to see their effect."""
        self.say(*drafts, round=round)
        self.refresh()

    def tell(self, kind: Kind[Note], reason: str = "") -> None:
        self.send(kind(Note(reason=checked_reason(reason))))

    def cancel(self, reason: str = "") -> None:
        """Ends the log, unless it has ended."""
        self.refresh()
        if not self.progress.status.ended:
            self.tell(CANCEL, reason)

    def expire(self, copies: Iterable[Message], seconds: int) -> None:
        """Has the gateway delete this member's copies of a result, after so many seconds."""
        places = [message.sequence for message in copies if message.envelope.to == self.me]
        for start in range(0, len(places), PAGE):
            request = ExpiryRequest(scope=self.scope.id, sequences=places[start : start + PAGE], seconds=seconds)
            self._session.call(op.EXPIRE, request)

    def let_go(self, copies: Iterable[Message], seconds: int = 0) -> None:
        """Does the same for what has just been read. A failure to do so must not cost the reader its answer."""
        with suppress(CipherpoolError):
            self.expire(copies, seconds)

    def refusals(self, part: int) -> dict[str, str]:
        """Returns the reason of each server that has refused a request."""
        return {name: (self.try_read(x, REFUSAL) or Note()).reason for name, x in self.sent(REFUSAL, part).items()}

    def wait_for(self, silent: Callable[[], Collection[str]], seconds: float, gone: Callable[[str], Exception]) -> None:
        """Waits until nobody is `silent`. If the log ends without a release, `gone` makes the error from the reason."""
        self.wait_while(lambda: bool(silent()), seconds)
        if self.ended_early:
            raise gone(self.detail())
        if names := silent():
            raise UnavailableError(f"There is no word from {listing(names, most=10)}.", "See: cipherpool status")

    @property
    def ended_early(self) -> bool:
        return self.progress.status.ended_early

    def expect(self, action: str, *statuses: Status) -> None:
        if self.progress.status not in statuses:
            raise StateError(f"You cannot {action} a study that is {self.progress.status}: {self.detail()}.")

    def next_batch(self, *kinds: Kind[Any]) -> int:
        own, names = self.scope.batches(self.me), [kind.name for kind in kinds if kind.opens_batch]
        used = (m.envelope.part for m in self.messages if m.envelope.kind in names and m.envelope.sender == self.me)
        return max((part + own.step for part in used), default=own.start)

    def is_answered(self, round: int) -> bool:
        (step,) = (step for step in Protocol.of(self.scope).steps if step.status is Status.RELEASED)
        return self.inbox(step, Unit(round)) is not None

    def wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        began, self._quiet = time.monotonic(), _FIRST_LOOK
        while condition() and not self.progress.status.ended and (waited := time.monotonic() - began) < seconds:
            self.refresh(seconds - waited)

    @property
    def opening_step(self) -> Step:
        """The step with which this recipient opens a release."""
        (step,) = steps_of(self.scope, self.me, Status.RELEASED)
        return step

    def inbox(self, step: Step, unit: Unit) -> list[Message] | None:
        log = [message for round in {0, unit.round} for message in self._rounds.get(round, ())]
        return step.inbox(self.scope, unit, self.me, self.progress, log)

    def released_rounds(self) -> list[int]:
        step = self.opening_step
        return [round for round in sorted(self._rounds) if self.inbox(step, Unit(round)) is not None]

    def releases(self) -> int:
        """Returns how many releases this recipient can open."""
        has_several = lifecycle_of(self.scope).has_rounds
        return len(self.released_rounds()) if has_several else int(self.progress.status is Status.RELEASED)

    def of_kind(self, kind: Kind[Any]) -> list[Message]:
        return [message for message in self.messages if message.envelope.kind == kind.name]

    def sent(self, kind: Kind[Body], part: int | None = None) -> dict[str, Message]:
        """Returns the last message of a kind from each sender, among those that this member may read."""
        mine = (m for m in self.of_kind(kind) if m.envelope.to in ("", self.me))
        return {m.envelope.sender: m for m in mine if part in (None, m.envelope.part)}

    def await_servers(self, seconds: float) -> None:
        """Raises if a role cannot open the study. It is called before a contribution is sent.

        A server of another release might be unable to, so the first contribution waits until each has read the study.
        """
        until, pause = time.monotonic() + seconds, 0.1
        while not self.progress.status.ended:
            standings = self._session.standings(self.scope.id)
            found, releases = self.standing(standings)
            spared = holdups.spare_holders(self.scope, standings)
            if parked := next((x for x in found if x.cause == PARKED and x.name not in spared), None):
                raise ParkedError(f"Nothing was sent. {parked.problem}.", f"{parked.advice}.")
            unread = [x.name for x in standings if x.behind and x.release != RELEASE and x.name not in spared]
            if self.progress.counted or not unread:
                return
            if time.monotonic() > until:
                problem = f"Nothing was sent, since {listing(unread)} has yet to take the study up."
                raise UnavailableError(problem, f"The releases differ: {holdups.releases_text(releases)}.")
            self.refresh(pause := 2 * min(pause, _FIRST_LOOK))

    def standing(self, standings: list[Standing] | None = None) -> tuple[tuple[Holdup, ...], dict[str, str]]:
        standings = self._session.standings(self.scope.id) if standings is None else standings
        releases = {x.name: x.release for x in standings if x.release and x.name in self.scope.cards}
        releases[self.me] = RELEASE
        return tuple(holdups.find(self.scope, self.progress, self.me, standings, releases)), releases

    def detail(self) -> str:
        return self.status_text(*self.standing())

    def summary(self) -> str:
        return f"The study is {self.progress.status}: {self.detail()}"

    def status_text(self, held_up: Sequence[Holdup], releases: Mapping[str, str]) -> str:
        """Says what the study is waiting for, or why it ended."""
        scope, progress = self.scope, self.progress
        if progress.status is Status.FAILED and len(set(releases.values())) > 1:
            return f"{self._ending().rstrip('.')}. Its participants' releases differ: {holdups.releases_text(releases)}"
        if progress.status.ended:
            return self._ending()
        if progress.status is Status.PROPOSED:
            needed = dict.fromkeys([*scope.study.parties, *scope.protocol.must_approve(scope)])
            text = f"waiting for approval from {absent(needed, progress.approved)}"
        else:
            texts = (extension.status_text(scope, progress) for extension in extensions_of(scope))
            text = next(filter(None, texts), None) or lifecycle_of(scope).status_text(scope, progress, self.messages)
        return ". ".join(["it is held up" if held_up and text == AT_WORK else text, *map(str, held_up)])

    def _ending(self) -> str:
        if self.ended_early and self.progress.disclosed:
            return f"{self._cause().rstrip('.')}. {disclosure_text(self.progress.disclosed)}"
        return self._cause()

    def _cause(self) -> str:
        if self.progress.status is Status.EXPIRED:
            return lifecycle_of(self.scope).expiry_text(self.scope, self.progress)
        if self.ended_early:
            last = self.messages[-1]
            return f"{last.envelope.sender} says: {self.read(last, CANCEL).reason or 'no reason given'}"
        return "its recipients can read the result"
