"""One sharing of a secret, as a member reads it from its log."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal, cast

from cipherpool._internal.connection.study_log import StudyLog
from cipherpool_core.errors import StateError, UnavailableError, VerificationError
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.study.custody import Custody
from cipherpool_core.subjects.secret import messages as m
from cipherpool_core.subjects.secret import owner
from cipherpool_core.text import listing


@dataclass(frozen=True)
class SecretRequest:
    id: str
    secret: str
    owner: str
    purpose: m.Purpose
    asker: str
    reason: str
    until: datetime
    status: Literal["waiting", "approved", "denied", "expired"]
    threshold: int
    approved: tuple[str, ...]
    denied: dict[str, str]
    """The reason of each custodian who denied the request."""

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
    sound: dict[str, m.Answer]
    wrong: list[str]
    refused: dict[str, str]


class SharedSecret:
    def __init__(self, log: StudyLog) -> None:
        self.log, self.scope, self.custody = log, log.scope, cast(Custody, log.scope.options.custody)
        self.name, self.owner = log.scope.study.name.removeprefix(log.scope.protocol.subject.label), log.scope.proposer

    @property
    def whole(self) -> bool:
        """Whether the sharing is complete. The owner sends the encrypted file last, once every holder has its share."""
        return bool(self.log.progress.counted)

    def sharing(self) -> m.Sharing:
        if self.owner not in (sent := self.log.sent(m.SHARING)):
            raise VerificationError("The secret's log has no commitments.")
        return self.log.read(sent[self.owner], m.SHARING)

    def ciphertext(self) -> m.Ciphertext:
        return self.log.read(self.log.sent(m.CIPHERTEXT)[self.owner], m.CIPHERTEXT)

    def commit(self, ciphertext: m.Ciphertext, wait: float) -> None:
        def silent() -> list[str]:
            return [name for name in self.custody.holders if name not in self.log.sent(m.HELD)]

        self.log.wait_for(silent, wait, lambda why: StateError(f"The shares were not taken. {why}"))
        self.log.send(m.CIPHERTEXT(ciphertext))

    def ask(self, request: m.Request) -> Message:
        self.log.send(m.REQUEST(request, part=(part := self.log.next_batch(m.REQUEST))))
        return self.log.sent(m.REQUEST, part)[self.log.me]

    def requests(self, prefix: str = "", asker: str = "") -> Iterator[tuple[Message, m.Request]]:
        """Yields the requests, newest first. A malformed one is skipped, so that it does not hide the others."""
        for message in self.log.messages[::-1]:
            envelope = message.envelope
            wanted = asker in ("", envelope.sender) and envelope.id.hex().startswith(prefix.lower())
            if envelope.kind == m.REQUEST.name and wanted and (request := self.log.try_read(message, m.REQUEST)):
                yield message, request

    def decide(self, message: Message, approved: bool, reason: str = "") -> None:
        verdict = m.Verdict(request=message.envelope.digest, approved=approved, reason=reason)
        self.log.send(m.VERDICT(verdict, part=message.envelope.part))

    def describe(self, message: Message, request: m.Request) -> SecretRequest:
        envelope, approved, denied = message.envelope, [], {}
        for custodian, said in self.log.sent(m.VERDICT, envelope.part).items():
            if not (verdict := self.log.try_read(said, m.VERDICT)) or verdict.request != envelope.digest:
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
        """Waits for `needed` valid answers to a request, and gives up once that many can no longer come."""
        part, commitments = message.envelope.part, self.sharing().commitments
        found = Gathered({}, [], dict.fromkeys(without, "you left it out."))

        def short() -> bool:
            for holder, sent in self.log.sent(m.ANSWER, part).items():
                if holder not in (*found.sound, *found.wrong, *without):
                    answer = self.log.try_read(sent, m.ANSWER)
                    if answer and owner.is_sound(answer, commitments, self.custody.index(holder), new):
                        found.sound[holder] = answer
                    else:
                        found.wrong.append(holder)
            found.refused.update(self.log.refusals(part) | found.refused)
            asked = self.describe(message, self.log.read(message, m.REQUEST))
            willing = {h for h, custodian in self.scope.custodians.items() if custodian in asked.approved}
            return len(found.sound) < needed <= len(willing - {*found.wrong, *found.refused} | found.sound.keys())

        self.log.wait_while(short, wait)
        if len(found.sound) < needed:
            raise self._shortfall(message, needed, found)
        return found

    def _shortfall(self, message: Message, needed: int, found: Gathered) -> Exception:
        asked = self.describe(message, self.log.read(message, m.REQUEST))
        answered = (*found.sound, *found.wrong, *found.refused)
        silent = [h for h, who in self.scope.custodians.items() if who in asked.approved and h not in answered]
        facts = [f"It takes {needed} shares, and {len(found.sound)} good ones have come."]
        facts += [f"{listing(found.wrong)} returned a wrong share."] * bool(found.wrong)
        facts += [f"Nothing from {holder}: {reason}" for holder, reason in found.refused.items()]
        facts += [f"There is no word from {listing(silent)}."] * bool(silent)
        hint = f"{listing(asked.undecided, 'or', most=10)} can still approve." if asked.undecided else None
        late = len(found.sound) + len(silent) >= needed
        return (VerificationError if found.wrong else UnavailableError if late else StateError)(" ".join(facts), hint)
