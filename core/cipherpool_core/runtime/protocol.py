"""The tables that describe a protocol. Permissions, scheduling and `explain` all read them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cipherpool_core.errors import ParkedError, VerificationError
from cipherpool_core.record import Record
from cipherpool_core.study import Section, Study

if TYPE_CHECKING:
    from cipherpool_core.crypto.attestation import Policy
    from cipherpool_core.crypto.identity import Identity
    from cipherpool_core.plan.encode.rows import Rows
    from cipherpool_core.plan.expr.answer import Answer
    from cipherpool_core.plan.model.budget import Noise
    from cipherpool_core.plan.model.plan import Plan
    from cipherpool_core.runtime.enclave import Platform
    from cipherpool_core.runtime.lifecycle import Progress
    from cipherpool_core.runtime.scope import Scope
    from cipherpool_core.runtime.series import Series
    from cipherpool_core.runtime.terms import Terms
    from cipherpool_core.study.custody import Custody
    from cipherpool_core.study.document import Path
    from cipherpool_core.subjects.hosted.facts import TableReader

PARTY = "party"
RECIPIENT = "recipient"
PROPOSER = "proposer"
SERVER = "server"  # Any server that computes, which the gateway does not.
GATEWAY = "auth"
HOLDER = "share-holder"
HOST = "table-host"
CUSTODIAN = "custodian"  # The member that a holder's card names as its operator.
MEMBERS = (PARTY, RECIPIENT, CUSTODIAN)
EVERYONE = (*MEMBERS, SERVER, GATEWAY)

Body = TypeVar("Body", bound=Record)


class Status(str, Enum):
    PROPOSED = "proposed"
    COLLECTING = "collecting"
    EVALUATING = "evaluating"
    RELEASED = "released"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self not in (Status.PROPOSED, Status.COLLECTING, Status.EVALUATING)

    def has_reached(self, other: Status) -> bool:
        order = list(Status)
        return self is other if self.ended else order.index(self) >= order.index(other)

    def __str__(self) -> str:
        return self.value


OPEN = (Status.PROPOSED, Status.COLLECTING)
UNDER_WAY = (Status.COLLECTING, Status.EVALUATING)


class Per(Enum):
    """How often a message is sent or a step is run."""

    STUDY = "study"
    ROUND = "round"
    """There is one release for each round. A study has one round, unless it is a series or takes questions."""

    BATCH = "batch"
    """A party or the gateway opens a batch by dealing one message to each reader. The part numbers it."""

    STAGE = "stage"
    """Servers take turns at one computation. The part numbers the turn, and a step reads what its earlier runs kept."""


@dataclass(frozen=True, eq=False)
class Kind(Generic[Body]):
    """A kind of message: who may send it and when, and who may read it."""

    name: str
    body: type[Body]
    senders: tuple[str, ...]
    readers: tuple[str, ...]
    during: tuple[Status, ...]
    reveals: str
    """What its readers get, in words for `explain`."""

    sealed: bool = False
    max_bytes: Callable[[Terms], int] = lambda terms: 2048
    used: Callable[[Terms], bool] = lambda terms: True
    contribution: bool = False
    """A party's input. Its part numbers the revision, and the latest one counts."""

    slices: Callable[[Terms], int] = lambda terms: 1
    """Contributions are dealt round among this many parts, so that several workers share them. For `Need.PARTS`, it
    is how many there are."""

    per: Per = Per.STUDY
    most_batches: Callable[[Terms], int] = lambda terms: 0
    """How many a party may open with this, over all its revisions."""

    untrusted: bool = False
    """Its sender may cheat. A body that cannot be read is left out of the inbox, and fails nothing."""

    cites: Callable[[Body], Collection[int]] | None = None
    """The parts of the messages that a step which reads this one needs as `Need.CITED`."""

    with_approval: bool = False
    """A member sends it before its approval, or never."""

    evidence: bool = False
    """Only a verifier needs it once the study is over. It is kept for a time, if the study was released or failed."""

    discards: tuple[str, ...] = ()
    """The kinds whose bodies the gateway deletes, for this one's batch. If it names itself too, the batch is over:
    members no longer get any of its messages."""

    vouched: bool = True
    """From an enclave, it is signed with the attested key too."""

    dealt: bool = True
    """If it opens a batch and is sealed, every reader gets one. If not, the batch is for one reader alone."""

    bulky: bool = False
    """A server keeps its body on disk between steps, and opens it only when a step looks at it."""

    @property
    def opens_batch(self) -> bool:
        return self.per is Per.BATCH and PARTY in self.senders

    def __call__(self, body: Body, to: str | None = None, part: int | None = None) -> Draft:
        """A message for one reader, or for all of them. Only one that opens a batch names its part."""
        return Draft(self, body, to, part)


@dataclass(frozen=True)
class Draft:
    kind: Kind[Any]
    body: Record
    to: str | None
    part: int | None


class Need(Enum):
    ONE = "one"
    """Wait for the message."""

    EACH = "each"
    """Wait for one from each who may send it."""

    ALL = "all"
    """One from each who has sent it by the time that the step's status begins."""

    SO_FAR = "so far"
    """Wait for the message of the party that the step's part numbers, and take it last, after all before it."""

    BEFORE = "before"
    """Wait for one from each who may send it and comes before this server, in the study's order."""

    CITED = "cited"
    """Those that another message of the inbox names, by their parts."""

    CUSTODIAN = "custodian"
    """Wait for the one from this holder's own custodian, and take all that have come."""

    PARTS = "parts"
    """Wait for all its parts, which serve every round. They go by their numbers, as those that are cited."""

    QUORUM = "quorum"
    """The contributions that counted when the study or the round closed, in the slice that has the step's part."""


Needs = Mapping[Kind[Any], Need]


@dataclass(frozen=True, repr=False)
class StepContext:
    """All that a step may look at."""

    scope: Scope
    progress: Progress
    me: str
    inbox: Mapping[str, Mapping[str, Record]]
    kept: Mapping[str, Mapping[int, bytes | None]]
    """By step and part. None where the key that wrapped it is gone."""

    replayed: Collection[bytes]
    """Of the ids that the earlier steps of this batch claimed, those that another batch had claimed first."""

    round: int
    part: int
    """The batch's number. For a party, the first number that it has not used."""

    table: Rows | None
    more: bool
    """A step for a round may be given its batches' states a page at a time, in order. If more are to come it
    sends nothing, and is run again with what it keeps now."""

    digests: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    """Of each body that came for the inbox, even one that could not be read, by kind and sender."""

    now: float = 0
    """By this machine's clock."""

    identity: Identity | None = None
    platform: Platform | None = None
    """Inside an enclave."""

    shelf: TableReader | None = None
    """At a table host."""

    def unseal(self, sealed: bytes, context: bytes) -> bytes:
        """Opens what was sealed to this role in another scope, and carried here."""
        assert self.identity
        return self.identity.unseal(sealed, context)

    @property
    def rows(self) -> Rows:
        assert self.table is not None, "only a party's step has rows"
        return self.table

    def all(self, kind: Kind[Body]) -> Mapping[str, Body]:
        """The messages of a kind, by sender, in the log's order."""
        return self.inbox[kind.name]  # type: ignore[return-value]

    def cited(self, kind: Kind[Body], part: int) -> Body:
        if str(part) not in self.all(kind):
            raise VerificationError(f"The log has no {kind.name} message number {part}.")
        return self.all(kind)[str(part)]

    def one(self, kind: Kind[Body]) -> Body:
        (body,) = self.all(kind).values()
        return body

    def state(self, step: Step, form: type[Body]) -> Body:
        """What an earlier step of this role kept."""
        return self._unpack(next(iter(self.kept.get(step.name, {}).values()), None), form)

    def states(self, step: Step, form: type[Body]) -> Iterable[tuple[int, Body]]:
        """The same for each batch of the round, or each earlier stage, by part."""
        return ((part, self._unpack(state, form)) for part, state in sorted(self.kept.get(step.name, {}).items()))

    def _unpack(self, state: bytes | None, form: type[Body]) -> Body:
        if state is None:
            raise VerificationError(
                f"{self.me} no longer has the keys that it made for this study.",
                "They are kept out of backups on purpose. Propose the study again.",
            )
        try:
            return form.unpack(state)
        except VerificationError:  # It was authenticated when it was unwrapped, so it is not an attacker's.
            raise ParkedError(f"Another release wrote what {self.me} keeps for this study.") from None


@dataclass(frozen=True, repr=False)
class Release:
    """A round's outcome, at a recipient."""

    totals: Sequence[int] | None
    """The circuit's output. None if the servers withheld it."""

    reports: int | None = None
    rejected: int = 0
    parties: Sequence[str] | None = None
    """Those whose contributions count, if the servers may have left some out."""

    answer: Answer | None = None
    """In place of the totals, where the groups were not known beforehand."""

    notes: Sequence[str] = ()


@dataclass(frozen=True, repr=False)
class Outcome:
    send: Iterable[Draft] = ()
    """A party's may be lazy, so that a large table streams."""

    keep: Record | None = None
    claims: Sequence[bytes] = ()
    """Ids that may count only once in the study."""

    release: Release | None = None
    verdicts: Mapping[bool, int] = field(default_factory=dict)
    """How many reports it found valid and not, for metrics."""

    again: bool = False
    """What has come is not enough. The step is run afresh when there is more."""


Run = Callable[[StepContext], Outcome]
Gate = Callable[["Scope", "Progress", str], bool]


@dataclass(frozen=True, eq=False)
class Step:
    """A pure function that a role runs once the study has reached `status`, its needs are met, and the
    steps that it comes `after` are over. One for a round also waits for the round to close.

    A server runs its steps unasked. A member's wait for the command that matches their status:
    approve, contribute or result.
    """

    name: str
    role: str
    status: Status
    run: Run
    needs: Needs = field(default_factory=dict)
    after: tuple[Step, ...] = ()
    """It reads what they kept. What was kept for a batch or a round is then deleted."""

    emits: tuple[Kind[Any], ...] = ()
    per: Per = Per.STUDY
    last: bool = False
    """The role's part ends here: all that it kept is destroyed before the outbox leaves."""

    parts: Callable[[Terms], range] = lambda terms: range(1)
    """A step for the study is run once for each of these, side by side. One for a stage is run in their order."""

    when: Callable[[Terms], bool] | None = None
    """By default a step is used if all its kinds are. With this, it goes without those that are not."""

    gate: Gate | None = None
    """A server, whose name it is given, also waits for this to hold."""

    heavy: bool = False
    """It takes minutes and gigabytes, and goes to a pool of its own. No light step may have its name."""

    @property
    def releases(self) -> bool:
        return any(RECIPIENT in kind.readers for kind in self.emits)

    def ends(self, terms: Terms) -> bool:
        """A server that runs another role's steps too ends with its own."""
        return self.last and not (terms.enclave and self.role in terms.enclave.takes_over)

    def used(self, terms: Terms) -> bool:
        return self.when(terms) if self.when else all(kind.used(terms) for kind in (*self.needs, *self.emits))


def step(
    role: str,
    status: Status,
    needs: Needs | None = None,
    after: tuple[Step, ...] = (),
    emits: tuple[Kind[Any], ...] = (),
    per: Per = Per.STUDY,
    last: bool = False,
    parts: Callable[[Terms], range] = lambda terms: range(1),
    when: Callable[[Terms], bool] | None = None,
    gate: Gate | None = None,
    heavy: bool = False,
) -> Callable[[Run], Step]:
    rest = (after, emits, per, last, parts, when, gate, heavy)
    return lambda run: Step(run.__name__, role, status, run, needs or {}, *rest)


@dataclass(frozen=True)
class Disclosure:
    """A protocol's own part of `explain`."""

    summary: str
    upload_bytes: int
    conditions: Sequence[str]
    """Who must not collude, and whatever else privacy and the answer rest on."""

    warnings: Sequence[str]
    upload_unit: str = ""
    """What `upload_bytes` is for, if not for a party's whole table."""

    also_revealed: Sequence[str] = ()
    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """More of them. Where there is no plan to derive it from, who learns what."""


@dataclass(frozen=True)
class Finding:
    """Someone signed a message that breaks the protocol."""

    name: str
    what: str
    certain: bool = True
    """If not, the gateway may have shown it other messages than the log now has."""

    def __str__(self) -> str:
        return f"{self.name}{'' if self.certain else ', or else the gateway,'} cheated: {self.what}."


@dataclass(frozen=True)
class Enclave:
    server: str
    policy: Policy
    takes_over: tuple[str, ...] = ()
    """The roles whose steps it runs too. Their own servers do nothing."""


def _compile(study: Study) -> Plan:
    from cipherpool_core.plan.compiler import compile_plan

    return compile_plan(study)


@dataclass(frozen=True)
class Protocol:
    """`must_approve`, `series`, `standing`, `custody`, `rounds` and `enclave` shape the log, and must not look at the
    plan or the parameters: a release that cannot open those still has to follow the log.
    """

    name: str
    servers: Mapping[str, range]
    """How many servers of each role take part, besides the gateway."""

    kinds: tuple[Kind[Any], ...]
    steps: tuple[Step, ...]
    admit: Callable[[Terms], None]
    """Raises `StudyError` unless this release takes the study. It runs when a study is proposed or approved, and never
    when one is loaded, so a release may tighten it."""

    explain: Callable[[Terms], Disclosure]
    options: type[Section] = Section
    """The keys that the protocol adds to a study."""

    implied: Callable[[Study], Mapping[Path, object]] = lambda study: {}
    """What each of those keys means where a signed study leaves it out. This never changes, though a default may."""

    derive: Callable[[Terms], Any] = lambda terms: None
    """Gives the protocol's parameters. It runs at every load, so it holds no rule, and its result for a study that
    has been signed never changes."""

    agreed: Callable[[Terms], object] = lambda terms: None
    """All of those parameters on which the roles must agree, as JSON, for the study's digest."""

    must_approve: Callable[[Terms], Sequence[str]] = lambda terms: ()
    """Members without whom collection cannot begin, even if there is a quorum."""

    check_party: Callable[[], object] = lambda: None
    """Raises `UnavailableError` if this machine cannot contribute."""

    by_row: bool = False
    """Whether a party sends each row by itself, and not their sum."""

    series: Callable[[Terms], Series | None] = lambda terms: None
    """Set where the study takes reports from devices, and releases once for each window of time."""

    compile: Callable[[Study], Plan | None] = _compile
    standing: Callable[[Terms], Sequence[str] | None] = lambda terms: None
    """Set where the parties upload whole rows once, and recipients then ask one question a round. It gives the
    queries that need no further consent."""

    verify: Callable[[Callable[[int], StepContext]], Iterable[str | Finding]] | None = None
    """Set where anyone can check the servers' work. From each round's messages, what it checked and what it found."""

    noise: Callable[[Terms], Noise | None] = lambda terms: None
    stores: bool = False
    """The scope is one owner's table or secret. It stays open until the owner drops it, whatever else goes wrong."""

    custody: Callable[[Study], Custody | None] = lambda study: None
    """Set where share holders take part, besides `servers`."""

    rounds: Callable[[Terms], int] = lambda terms: 0
    """Set where every party contributes to each of this many rounds, one after another."""

    stages: int = 0
    """Set where a server reports its progress, in this many."""

    hosts: Callable[[Study], Sequence[str]] = lambda study: ()
    """The table hosts that take part, by name."""

    enclave: Callable[[Terms], Enclave | None] = lambda terms: None
