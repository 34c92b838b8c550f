"""One sharing of a secret, as a member reads it from its log."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.errors import StateError, UnavailableError, VerificationError
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.lifecycle import APPROVAL, CANCEL, REFUSAL, Note, holds_data
from cipherpool_core.runtime.protocol import Draft
from cipherpool_core.study.custody import Custody
from cipherpool_core.subjects.secret import owner
from cipherpool_core.subjects.secret.messages import (
    ANSWER,
    CIPHERTEXT,
    HELD,
    REQUEST,
    SHARING,
    VERDICT,
    Answer,
    Ciphertext,
    Purpose,
    Request,
    Sharing,
    Verdict,
)
from cipherpool_core.text import listing

PREFIX = "secret "


@dataclass(frozen=True)
class SecretRequest:
    id: str
    secret: str
    owner: str
    purpose: Purpose
    asker: str
    reason: str
    until: datetime
    status: Literal["waiting", "approved", "denied", "expired"]
    threshold: int
    approved: tuple[str, ...]
    denied: dict[str, str]
    """Each such custodian's reason."""

    undecided: tuple[str, ...]

    @property
    def detail(self) -> str:
        lines = [f"The request is {self.status}, with {len(self.approved)} of the {self.threshold} approvals it needs."]
        lines += [f"{name} says no: {reason or 'no reason given'}" for name, reason in self.denied.items()]
        if self.status == "waiting":
            lines.append(f"{listing(self.undecided, 'or', most=10)} can run: cipherpool secret approve {self.id[:12]}")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Gathered:
    sound: dict[str, Answer]
    wrong: list[str]
    refused: dict[str, str]


class SharedSecret:
    def __init__(self, log: StudyLog) -> None:
        assert log.scope.custody
        self.log, self.scope, self.custody = log, log.scope, log.scope.custody
        self.name, self.owner = log.scope.study.name.removeprefix(PREFIX), log.scope.proposer

    @property
    def whole(self) -> bool:
        """The owner sends the encrypted file last, once every holder has its share."""
        return holds_data(self.scope, self.log.progress)

    def sharing(self) -> Sharing:
        if self.owner not in (sent := self.log.sent(SHARING)):
            raise VerificationError("The secret's log has no commitments.")
        return self.log.read(sent[self.owner], SHARING)

    def ciphertext(self) -> Ciphertext:
        return self.log.read(self.log.sent(CIPHERTEXT)[self.owner], CIPHERTEXT)

    def join(self) -> None:
        if self.log.me not in self.log.progress.approved:
            self.say(APPROVAL(Note()))

    def say(self, *drafts: Draft) -> None:
        self.log.say(*drafts)
        self.log.refresh()

    def commit(self, ciphertext: Ciphertext, wait: float) -> None:
        def silent() -> list[str]:
            return [name for name in self.custody.holders if name not in self.log.sent(HELD)]

        self.log.wait_while(lambda: bool(silent()), wait)
        if self.log.progress.status.ended:
            raise StateError(f"The shares were not taken. {self.log.detail()}")
        if silent():
            raise UnavailableError(f"There is no word from {listing(silent(), most=10)}.", "See: cipherpool status")
        self.say(CIPHERTEXT(ciphertext))

    def drop(self) -> None:
        self.log.refresh()
        if not self.log.progress.status.ended:
            self.say(CANCEL(Note()))

    def ask(self, request: Request) -> Message:
        self.join()
        self.say(REQUEST(request, part=(part := self.log.next_batch(REQUEST))))
        return self.log.sent(REQUEST, part)[self.log.me]

    def requests(self, prefix: str = "", asker: str = "") -> Iterator[tuple[Message, Request]]:
        """Newest first. One member's nonsense does not hide the others' requests."""
        for message in self.log.messages[::-1]:
            envelope = message.envelope
            wanted = asker in ("", envelope.sender) and envelope.id.hex().startswith(prefix.lower())
            if envelope.kind == REQUEST.name and wanted and (request := self.log.try_read(message, REQUEST)):
                yield message, request

    def decide(self, message: Message, approved: bool, reason: str = "") -> None:
        verdict = Verdict(request=message.envelope.digest, approved=approved, reason=reason)
        self.say(VERDICT(verdict, part=message.envelope.part))

    def describe(self, message: Message, request: Request) -> SecretRequest:
        envelope, approved, denied = message.envelope, [], {}
        for custodian, said in self.log.sent(VERDICT, envelope.part).items():
            if not (verdict := self.log.try_read(said, VERDICT)) or verdict.request != envelope.digest:
                denied[custodian] = "Its verdict is not on this request."
            elif verdict.approved:
                approved.append(custodian)
            else:
                denied[custodian] = verdict.reason
        export = request.purpose == "export"
        deciding, needed = (
            ([envelope.sender], 1) if export else (self.scope.custodians.values(), self.custody.threshold)
        )
        undecided = tuple(name for name in deciding if name not in (*approved, *denied))
        status: Literal["waiting", "approved", "denied", "expired"] = "waiting"
        if len(approved) >= needed:
            status = "approved"
        elif len(approved) + len(undecided) < needed:
            status = "denied"
        elif time.time() > request.until:
            status = "expired"
        asked = (request.purpose, envelope.sender, request.reason, datetime.fromtimestamp(request.until, timezone.utc))
        return SecretRequest(
            envelope.id.hex(), self.name, self.owner, *asked, status, needed, tuple(approved), denied, undecided
        )

    def gather(
        self, message: Message, needed: int, wait: float, new: Custody | None = None, without: Sequence[str] = ()
    ) -> Gathered:
        """Waits for enough sound answers to a request, for as long as there can still be so many."""
        part, commitments, found = message.envelope.part, self.sharing().commitments, Gathered({}, [], {})

        found.refused.update(dict.fromkeys(without, "you left it out."))

        def short() -> bool:
            for holder, sent in self.log.sent(ANSWER, part).items():
                if holder not in (*found.sound, *found.wrong, *without):
                    answer = self.log.try_read(sent, ANSWER)
                    if answer and owner.is_sound(answer, commitments, self.custody.index(holder), new):
                        found.sound[holder] = answer
                    else:
                        found.wrong.append(holder)
            for holder, sent in self.log.sent(REFUSAL, part).items():
                if holder not in found.refused:
                    found.refused[holder] = (self.log.try_read(sent, REFUSAL) or Note()).reason
            asked = self.describe(message, self.log.read(message, REQUEST))
            willing = {h for h, custodian in self.scope.custodians.items() if custodian in asked.approved}
            return len(found.sound) < needed <= len(willing - {*found.wrong, *found.refused} | found.sound.keys())

        self.log.wait_while(short, wait)
        if len(found.sound) < needed:
            raise self._shortfall(message, needed, found)
        return found

    def _shortfall(self, message: Message, needed: int, found: Gathered) -> Exception:
        asked = self.describe(message, self.log.read(message, REQUEST))
        answered = (*found.sound, *found.wrong, *found.refused)
        silent = [h for h, who in self.scope.custodians.items() if who in asked.approved and h not in answered]
        facts = [f"It takes {needed} shares, and {len(found.sound)} good ones have come."]
        facts += [f"{listing(found.wrong)} returned a wrong share."] * bool(found.wrong)
        facts += [f"Nothing from {holder}: {reason}" for holder, reason in found.refused.items()]
        facts += [f"There is no word from {listing(silent)}."] * bool(silent)
        hint = f"{listing(asked.undecided, 'or', most=10)} can still approve." if asked.undecided else None
        late = len(found.sound) + len(silent) >= needed
        return (VerificationError if found.wrong else UnavailableError if late else StateError)(" ".join(facts), hint)
