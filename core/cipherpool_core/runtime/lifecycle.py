"""The life of a study, as a fold over its envelopes.

The gateway folds to decide what it accepts. Every other role folds the same envelopes again, checking
each signature, so nobody takes the gateway's word for who approved, contributed or closed.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Any, TypeVar

from pydantic import Field

from cipherpool_core.crypto.identity import SEAL_OVERHEAD, digest
from cipherpool_core.errors import ForbiddenError, InputError, LimitError, ParkedError, StateError
from cipherpool_core.record import Record
from cipherpool_core.runtime.enclave import EVIDENCE_BYTES, VOUCHER, Evidence
from cipherpool_core.runtime.envelope import MAX_MESSAGE, Envelope
from cipherpool_core.runtime.protocol import (
    CUSTODIAN,
    EVERYONE,
    GATEWAY,
    HOLDER,
    HOST,
    MEMBERS,
    OPEN,
    PARTY,
    PROPOSER,
    RECIPIENT,
    SERVER,
    UNDER_WAY,
    Kind,
    Per,
    Status,
)
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.study.model import MAX_QUERY
from cipherpool_core.text import listing

CLOCK_SKEW = timedelta(minutes=5)
LIFETIME = timedelta(days=90)
GRACE = timedelta(days=7)
"""By its own clock, a server gives a study up this long after its deadline, or else after `LIFETIME`."""

MAX_REVISIONS = 1000
MAX_QUESTIONS = 200
MAX_STAGES = 200
MAX_REASON = 500

Found = TypeVar("Found")


class Note(Record):
    reason: Annotated[str, Field(max_length=MAX_REASON)] = ""


class Approval(Note):
    replanned: bool = True
    """Its signer has planned the query itself, and found the plan that the study stores. Release 0.1.0 does not."""


_REPLANNED = hashlib.sha256(Approval().pack()).digest()


def checked_reason(reason: str) -> str:
    if len(reason) > MAX_REASON:
        raise InputError(f"A reason may have at most {MAX_REASON} characters.")
    return reason.encode(errors="replace").decode()


def _closes(terms: Terms) -> bool:
    return not terms.protocol.stores


APPROVAL = Kind("approval", Note, MEMBERS, EVERYONE, OPEN, "a signature on the study")
WITHDRAWAL = Kind("withdrawal", Note, (PARTY,), EVERYONE, (Status.COLLECTING,), "that a party withdrew", used=_closes)
CLOSE = Kind("close", Note, (PROPOSER,), EVERYONE, (Status.COLLECTING,), "that collection is over", used=_closes)
DEADLINE = Kind("deadline", Note, (GATEWAY,), EVERYONE, OPEN, "that the deadline has passed", used=_closes)
CANCEL = Kind("cancel", Note, (PROPOSER, PARTY), EVERYONE, OPEN, "that the study is cancelled, and why")
WINDOW = Kind(
    "window", Note, (GATEWAY,), EVERYONE, (Status.COLLECTING,), "that a window is over",
    per=Per.ROUND, used=lambda terms: terms.series is not None,
)  # fmt: skip
FINISHED = Kind(
    "finished", Note, (SERVER,), EVERYONE, (Status.EVALUATING,), "that a server has done its part", used=_closes
)
FAILURE = Kind("failure", Note, (SERVER, GATEWAY), EVERYONE, (*OPEN, Status.EVALUATING), "why the study failed")
REFUSAL = Kind(
    "refusal", Note, (SERVER,), MEMBERS, (Status.COLLECTING,), "why a request failed",
    per=Per.BATCH, used=lambda terms: terms.protocol.stores,
)  # fmt: skip
PROGRESS = Kind(
    "progress", Note, (SERVER,), EVERYONE, UNDER_WAY, "that a stage of the work is done",
    per=Per.STAGE, used=lambda terms: bool(terms.protocol.stages),
)  # fmt: skip


class Question(Record):
    sql: Annotated[str, Field(max_length=MAX_QUERY)]


QUESTION = Kind(
    "question", Question, (RECIPIENT,), EVERYONE, (Status.COLLECTING,), "a query",
    max_bytes=lambda terms: 4 * MAX_QUERY + 64, per=Per.ROUND, used=lambda terms: terms.takes_questions,
    untrusted=True,
)  # fmt: skip
CONSENT = replace(QUESTION, name="consent", senders=(PARTY,), reveals="a signature on a query")


ATTESTATION = Kind(
    "attestation", Evidence, (SERVER,), EVERYONE, UNDER_WAY, "the enclave's quote, which binds its keys to the study",
    max_bytes=lambda terms: EVIDENCE_BYTES, used=lambda terms: terms.enclave is not None, vouched=False,
)  # fmt: skip


class Inputs(Record):
    """A set of contributions: the digest of each party's."""

    digests: dict[str, bytes]


def is_guarded(terms: Terms) -> bool:
    """Whether a release waits for custodians."""
    return terms.custody is not None and _closes(terms)


CLEARANCE = Kind(
    "clearance", Inputs, (CUSTODIAN,), EVERYONE, (Status.EVALUATING,), "a signature on the set of contributions",
    max_bytes=lambda terms: 128 * len(terms.study.parties) + 64, used=is_guarded,
)  # fmt: skip
VETO = Kind("veto", Note, (CUSTODIAN,), EVERYONE, (Status.EVALUATING,), "that a custodian says no", used=is_guarded)


class Progress(Record):
    status: Status = Status.PROPOSED
    approved: tuple[str, ...] = ()
    replanned: tuple[str, ...] = ()
    """Those of them who checked the stored plan."""

    revisions: dict[str, int] = Field(default_factory=dict)
    """The number of each party's last contribution or withdrawal."""

    counted: dict[str, int] = Field(default_factory=dict)
    """The revision that counts, for each party that has one."""

    finished: tuple[str, ...] = ()
    round: int = 0
    """In a series, the rounds before this one are closed."""

    asked: int = 0
    """How many questions there have been. Each has a round of its own, and only the last can still get consent."""

    question: bytes = b""
    """The digest of the last one."""

    consents: tuple[str, ...] = ()
    granted: tuple[int, ...] = ()
    """The rounds whose questions may be answered, or to which every party has contributed."""

    closed: tuple[bytes, ...] = ()
    """Where parties contribute to each round: a digest of the revisions that counted in it."""

    digests: dict[str, bytes] = Field(default_factory=dict)
    """Under custody, of each party's last contribution."""

    cleared: tuple[str, ...] = ()
    """The holders whose custodians have approved the release."""

    lost: tuple[str, ...] = ()
    """The holders that have failed, or whose custodians have said no."""

    @property
    def inputs(self) -> Inputs:
        return Inputs(digests={party: self.digests[party] for party in sorted(self.counted)})

    def has_closed(self, round: int) -> bool:
        return round < self.round or self.status not in OPEN

    def next_revision(self, party: str) -> int:
        return self.revisions.get(party, 0) + 1

    def but(self, **changes: object) -> "Progress":
        return self.model_copy(update=changes)


def _approve(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if envelope.sender in progress.approved:
        raise StateError(f"{envelope.sender} has already approved this study.")
    approved = (*progress.approved, envelope.sender)
    quorum = len(set(approved) & set(scope.study.parties)) >= scope.study.quorum
    ready = quorum and set(scope.protocol.must_approve(scope)) <= set(approved)
    replanned = (*progress.replanned, envelope.sender) if envelope.digest == _REPLANNED else progress.replanned
    return progress.but(approved=approved, replanned=replanned, status=Status.COLLECTING if ready else Status.PROPOSED)


def check_opens(scope: Scope, progress: Progress) -> None:
    """A stored plan is trusted because those who approved the study checked it. Otherwise it is checked now."""
    scope.check_opens(replan=not progress.approved or progress.replanned != progress.approved)


def _unless_parked(rule: Callable[[Terms], Found], terms: Terms, otherwise: Found) -> Found:
    """Without the plan, a log is held to all the rules that do not need it."""
    try:
        return rule(terms)
    except ParkedError:
        return otherwise


def check_revisable(progress: Progress) -> None:
    if progress.asked:
        raise StateError("The records are fixed, because a question has been asked of them.")


def _revise(progress: Progress, envelope: Envelope) -> Progress:
    check_revisable(progress)
    if envelope.part != progress.next_revision(envelope.sender):
        raise StateError(f"The {envelope} does not follow that party's last one.", "Run the command again.")
    return progress.but(revisions={**progress.revisions, envelope.sender: envelope.part})


def _check_approved(progress: Progress, envelope: Envelope) -> None:
    if envelope.sender not in progress.approved:
        raise StateError(f"{envelope.sender} has not approved this study.")


def _contribute(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if scope.series:
        raise ForbiddenError("This study takes reports by its submission token only.")
    _check_approved(progress, envelope)
    if envelope.part > MAX_REVISIONS:
        raise LimitError(f"A party may revise its contribution at most {MAX_REVISIONS} times.")
    counted = {**progress.counted, envelope.sender: envelope.part}
    if scope.rounds:
        if envelope.round != progress.round:
            raise StateError(f"The study is at round {progress.round + 1}, and the {envelope} is for another.")
        if len(counted) == len(scope.study.parties):
            closed = (*progress.closed, digest("round", *(x for pair in sorted(counted.items()) for x in pair)))
            progress = progress.but(
                round=progress.round + 1, granted=(*progress.granted, progress.round), closed=closed
            )
            counted = counted if progress.round == scope.rounds else {}
    closes = _closes(scope) and not scope.takes_questions and len(counted) == len(scope.study.parties)
    status = Status.EVALUATING if closes else Status.COLLECTING
    digests = {**progress.digests, envelope.sender: envelope.digest} if is_guarded(scope) else {}
    return _revise(progress, envelope).but(counted=counted, status=status, digests=digests)


def _withdraw(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if envelope.sender not in progress.counted:
        raise StateError(f"{envelope.sender} has no contribution to withdraw.")
    counted = {party: part for party, part in progress.counted.items() if party != envelope.sender}
    return _revise(progress, envelope).but(counted=counted)


def _enough(scope: Scope, progress: Progress) -> bool:
    if scope.rounds:
        return bool(progress.granted)
    return progress.status is Status.COLLECTING if scope.series else len(progress.counted) >= scope.study.quorum


def _check_enough(scope: Scope, progress: Progress) -> None:
    if not _enough(scope, progress):
        absent = listing((party for party in scope.study.parties if party not in progress.counted), most=10)
        raise StateError(
            f"The study needs {scope.study.quorum} contributions and has {len(progress.counted)}.",
            f"It is waiting for {absent}.",
        )


def _close(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    _check_enough(scope, progress)
    return progress.but(status=Status.EVALUATING)


def _grant(progress: Progress) -> Progress:
    return progress.but(round=progress.asked, granted=(*progress.granted, progress.asked - 1))


def _ask(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    _check_approved(progress, envelope)
    _check_enough(scope, progress)
    if envelope.round != progress.asked:
        raise StateError("Another question was asked meanwhile.", "Run the command again.")
    if progress.asked >= MAX_QUESTIONS:
        raise LimitError(f"A study takes at most {MAX_QUESTIONS} questions.")
    progress = progress.but(asked=progress.asked + 1, question=envelope.digest, consents=())
    standing = (hashlib.sha256(Question(sql=sql).pack()).digest() for sql in scope.protocol.standing(scope) or ())
    return _grant(progress) if envelope.digest in standing else progress


def _consent(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    """A consent repeats the question, so that it is good for no other."""
    if (envelope.round, envelope.digest) != (progress.asked - 1, progress.question) or progress.round == progress.asked:
        raise StateError("That question is not waiting for approval.")
    if envelope.sender not in progress.counted:
        raise StateError(f"{envelope.sender} has no records in this study.")
    progress = progress.but(consents=(*progress.consents, envelope.sender))
    return _grant(progress) if progress.counted.keys() <= set(progress.consents) else progress


def _time_up(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    return progress.but(status=Status.EVALUATING if _enough(scope, progress) else Status.EXPIRED)


def _end_window(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if progress.has_closed(envelope.round):
        raise StateError("That window is over already.")
    return progress.but(round=envelope.round + 1)


def _open_batch(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if not scope.series:
        _check_approved(progress, envelope)
        most = _unless_parked(kinds(scope)[envelope.kind].most_batches, scope, 2**31)
        if scope.batches(envelope.sender).index(envelope.part) >= most:
            raise LimitError(f"A party may send at most {most:,} batches in this study.")
    if progress.has_closed(envelope.round):
        raise StateError("That window is over, so it takes no more reports.")
    return progress


def _cancel(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if envelope.sender != scope.proposer and scope.study.quorum < len(scope.study.parties):
        raise ForbiddenError(
            f"Only {scope.proposer} may cancel this study, since it can go on without any one party.",
            "To stay out of it, do not contribute, or withdraw.",
        )
    return progress.but(status=Status.CANCELLED)


def _finish(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    finished = (*progress.finished, envelope.sender)
    everyone = set(finished) >= set(scope.names(*scope.protocol.servers, HOST))
    return progress.but(finished=finished, status=Status.RELEASED if everyone else Status.EVALUATING)


def holds_data(scope: Scope, progress: Progress) -> bool:
    """Whether the scope is a table or a secret that has been stored, which only its owner may end."""
    return scope.protocol.stores and bool(progress.counted)


def _deciding(scope: Scope, progress: Progress, envelope: Envelope) -> str:
    (holder,) = (holder for holder, custodian in scope.custodians.items() if custodian == envelope.sender)
    if holder in (*progress.cleared, *progress.lost):
        raise StateError(f"{envelope.sender} has decided already, or {holder} has left the study.")
    return holder


def _clear(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if envelope.digest != hashlib.sha256(progress.inputs.pack()).digest():
        raise StateError(f"{envelope.sender} approved another set of contributions than the study has.")
    return progress.but(cleared=(*progress.cleared, _deciding(scope, progress, envelope)))


def _lose(scope: Scope, progress: Progress, holder: str) -> Progress:
    assert scope.custody
    lost = (*progress.lost, holder)
    enough = len(set(scope.custody.holders) - set(lost)) >= scope.custody.threshold
    return progress.but(lost=lost, status=progress.status if enough else Status.FAILED)


def _attest(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if not (scope.enclave and envelope.sender == scope.enclave.server):
        raise ForbiddenError(f"{envelope.sender} is not the study's enclave.")
    return progress


def _fail(scope: Scope, progress: Progress, envelope: Envelope) -> Progress:
    if holds_data(scope, progress):
        raise ForbiddenError("Only its owner may end a stored table or a secret.")
    if is_guarded(scope) and scope.holds(envelope.sender, HOLDER):
        return _lose(scope, progress, envelope.sender)
    return progress.but(status=Status.FAILED)


_EFFECTS: dict[Kind[Any], Callable[[Scope, Progress, Envelope], Progress]] = {
    APPROVAL: _approve,
    WITHDRAWAL: _withdraw,
    CLOSE: _close,
    DEADLINE: _time_up,
    WINDOW: _end_window,
    QUESTION: _ask,
    CONSENT: _consent,
    CANCEL: _cancel,
    FINISHED: _finish,
    FAILURE: _fail,
    CLEARANCE: _clear,
    VETO: lambda scope, progress, envelope: _lose(scope, progress, _deciding(scope, progress, envelope)),
    ATTESTATION: _attest,
    REFUSAL: lambda scope, progress, envelope: progress,
    PROGRESS: lambda scope, progress, envelope: progress,
}


def kinds(terms: Terms) -> dict[str, Kind[Any]]:
    return {kind.name: kind for kind in (*_EFFECTS, *terms.protocol.kinds) if _unless_parked(kind.used, terms, True)}


def batch_kinds(terms: Terms) -> list[str]:
    return [name for name, kind in kinds(terms).items() if kind.per is Per.BATCH]


def is_revision(kind: Kind[Any]) -> bool:
    return kind.contribution or kind is WITHDRAWAL


def may_read(scope: Scope, envelope: Envelope, name: str) -> bool:
    return envelope.to == name if envelope.to else scope.holds(name, *kinds(scope)[envelope.kind].readers)


def _in_place(scope: Scope, kind: Kind[Any], envelope: Envelope) -> bool:
    has_rounds = kind.per is not Per.STUDY and (scope.series or scope.grants_rounds)
    if envelope.scope != scope.id or (envelope.round and not has_rounds):
        return False
    if kind.opens_batch:
        dealers = scope.names(GATEWAY) if scope.series else scope.names(*set(kind.senders) - {GATEWAY})
        return envelope.sender in dealers and envelope.part in scope.batches(envelope.sender)
    if kind.per is Per.STAGE:
        return envelope.part <= MAX_STAGES
    return not envelope.part or is_revision(kind) or kind.per is Per.BATCH


def authorise(scope: Scope, envelope: Envelope) -> Kind[Any]:
    """The checks that do not depend on how far the study has come."""
    kind = kinds(scope).get(envelope.kind)
    if kind is None or not _in_place(scope, kind, envelope):
        raise ForbiddenError(f"The {envelope} has no place in this study.")
    if not scope.holds(envelope.sender, *kind.senders):
        raise ForbiddenError(f"Only the study's {listing(kind.senders, 'or')} may send a {kind.name} message.")
    envelope.check_signature(scope.cards[envelope.sender])
    if not (scope.holds(envelope.to, *kind.readers) if kind.sealed else envelope.to == ""):
        raise ForbiddenError(f"The {envelope} is addressed to someone who must not receive it.")
    limit = _unless_parked(kind.max_bytes, scope, MAX_MESSAGE) + SEAL_OVERHEAD + VOUCHER * bool(scope.enclave)
    if envelope.size > limit:
        raise LimitError(f"The {envelope} is larger than its limit of {limit:,} bytes.")
    return kind


def advance(scope: Scope, progress: Progress, envelope: Envelope, now: datetime) -> Progress:
    """The progress after one more envelope, or the reason why that envelope is refused."""
    kind = authorise(scope, envelope)
    if progress.status not in kind.during:
        raise StateError(f"The study is {progress.status}, so it takes no {kind.name} message.")
    if kind is DEADLINE and (scope.study.deadline is None or now + CLOCK_SKEW < scope.study.deadline):
        raise StateError("The gateway ended collection before the study's deadline.")
    if kind is WINDOW and scope.series and now + CLOCK_SKEW < scope.series.start(envelope.round + 1):
        raise StateError("The gateway ended a window early.")
    if kind.with_approval and envelope.sender in progress.approved:
        raise StateError(f"The {envelope} comes after that member's approval.")
    answers = scope.grants_rounds and kind.per is Per.ROUND and scope.holds(envelope.sender, SERVER)
    if answers and envelope.round not in progress.granted:
        raise ForbiddenError(f"The {envelope} is about a question that has not been approved, or an open round.")
    effect = _contribute if kind.contribution else _open_batch if kind.opens_batch else _EFFECTS.get(kind)
    return effect(scope, progress, envelope) if effect else progress
