"""The tables that describe a protocol. Permissions, scheduling and `explain` all read them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Record

if TYPE_CHECKING:
    from cipherpool_core.plan.plan import Plan
    from cipherpool_core.runtime.lifecycle import Progress
    from cipherpool_core.runtime.scope import Scope
    from cipherpool_core.runtime.terms import Seat, Terms
    from cipherpool_core.study import Study

PARTY = "party"
RECIPIENT = "recipient"
PROPOSER = "proposer"
SERVER = "server"  # Any server that computes, which the gateway does not.
GATEWAY = "auth"
EVERYONE = (PARTY, RECIPIENT, SERVER, GATEWAY)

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

    def __str__(self) -> str:
        return self.value


OPEN = (Status.PROPOSED, Status.COLLECTING)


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

    def __call__(self, body: Body, to: str | None = None) -> Draft:
        """A message for one reader, or for all of them."""
        return Draft(self, body, to)


@dataclass(frozen=True)
class Draft:
    kind: Kind[Any]
    body: Record
    to: str | None


class Need(Enum):
    ONE = "one"
    """Wait for the message."""

    ALL = "all"
    """One from each who has sent it by the time that the step's status begins."""

    QUORUM = "quorum"
    """The contributions that counted when the study closed."""


Needs = Mapping[Kind[Any], Need]


@dataclass(frozen=True, repr=False)
class Turn:
    """All that a step may look at."""

    scope: Scope
    progress: Progress
    me: str
    inbox: Mapping[str, Mapping[str, Record]]
    kept: Mapping[str, bytes]
    vector: Sequence[int] = ()
    """A party's encoded rows."""

    def all(self, kind: Kind[Body]) -> Mapping[str, Body]:
        """The messages of a kind, by sender."""
        return self.inbox[kind.name]  # type: ignore[return-value]

    def one(self, kind: Kind[Body]) -> Body:
        (body,) = self.all(kind).values()
        return body

    def state(self, step: Step, form: type[Body]) -> Body:
        """What an earlier step of this role kept."""
        if step.name not in self.kept:
            raise VerificationError(
                f"{self.me} no longer has the keys that it made for this study.",
                "They are kept out of backups on purpose. Propose the study again.",
            )
        return form.unpack(self.kept[step.name])


@dataclass(frozen=True, repr=False)
class Outcome:
    send: Sequence[Draft] = ()
    keep: Record | None = None
    totals: Sequence[int] = ()
    """The circuit's output, at a recipient."""


Run = Callable[[Turn], Outcome]


@dataclass(frozen=True, eq=False)
class Step:
    """A pure function that a role runs once, when the study has `status` and the needs are met.

    A server runs its steps unasked. A member's wait for the command that matches their status:
    approve, contribute or result.
    """

    name: str
    role: str
    status: Status
    run: Run
    needs: Needs = field(default_factory=dict)
    after: tuple[Step, ...] = ()
    emits: tuple[Kind[Any], ...] = ()
    last: bool = False
    """The role's part ends here: all that it kept is destroyed before the outbox leaves."""

    def used(self, terms: Terms) -> bool:
        return all(kind.used(terms) for kind in (*self.needs, *self.emits))


def step(
    role: str,
    status: Status,
    needs: Needs | None = None,
    after: tuple[Step, ...] = (),
    emits: tuple[Kind[Any], ...] = (),
    last: bool = False,
) -> Callable[[Run], Step]:
    return lambda run: Step(run.__name__, role, status, run, needs or {}, after, emits, last)


@dataclass(frozen=True)
class Account:
    """A protocol's own part of `explain`."""

    summary: str
    upload_bytes: int
    conditions: Sequence[str]
    """Who must not collude, and whatever else privacy and the answer rest on."""

    warnings: Sequence[str]


@dataclass(frozen=True)
class Protocol:
    name: str
    servers: Mapping[str, range]
    """How many servers of each role take part, besides the gateway."""

    kinds: tuple[Kind[Any], ...]
    steps: tuple[Step, ...]
    admit: Callable[[Study, Plan, Sequence[Seat]], Any]
    """Derives the protocol's parameters, or refuses the study."""

    explain: Callable[[Terms], Account]
    must_approve: Callable[[Terms], Sequence[str]] = lambda terms: ()
    """Members without whom collection cannot begin, even if there is a quorum."""
