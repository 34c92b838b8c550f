"""Steps: pure functions from the messages that a role has received to those that it sends."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ParkedError, VerificationError
from cipherpool_core.plan.decode.findings import Findings
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Body, Draft, Kind
from cipherpool_core.runtime.need import Candidates, Needs, Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.roles import RECIPIENT, Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.terms import Terms


@dataclass(frozen=True, repr=False)
class StepContext:
    """All that a step may look at."""

    scope: Scope
    progress: Progress
    me: str
    inbox: Mapping[str, Mapping[str, Record]]
    digests: Mapping[str, Mapping[str, bytes]]
    """The digest of each body that came for the inbox, even one that could not be read, by kind and sender."""

    round: int
    part: int = 0
    """The batch's number. For a party's step, it is the first number that the party has not used."""

    kept: Mapping[str, Mapping[int, bytes | None]] = field(default_factory=dict)
    """What earlier steps kept, by step and then by part or shard. It is None where the key that wrapped it is gone."""

    replayed: Collection[bytes] = ()
    """The ids that the earlier steps of this batch claimed, and that another batch had claimed first."""

    more: bool = False
    """Whether more pages are to come, for a round's step that gets its batches' states a page at a time, in order.
    If so, the step sends nothing, and is run again with what it keeps now."""

    now: float = 0
    """The time by this machine's clock."""

    identity: Identity | None = None
    equipment: Any = None
    """The role's own resource: a party's `Rows`, an enclave's `Platform`, or a table host's `TableReader`."""

    def unseal(self, sealed: bytes, context: bytes) -> bytes:
        """Opens what was sealed to this role in another scope, and carried here."""
        assert self.identity
        return self.identity.unseal(sealed, context)

    @property
    def rows(self) -> Rows:
        assert isinstance(self.equipment, Rows), "only a party's step has rows"
        return self.equipment

    def all(self, kind: Kind[Body]) -> Mapping[str, Body]:
        """Returns the messages of a kind, by sender, in the log's order."""
        return self.inbox[kind.name]  # type: ignore[return-value]

    def cited(self, kind: Kind[Body], part: int) -> Body:
        if str(part) not in self.all(kind):
            raise VerificationError(f"The log has no {kind.name} message number {part}.")
        return self.all(kind)[str(part)]

    def one(self, kind: Kind[Body]) -> Body:
        (body,) = self.all(kind).values()
        return body

    def state(self, step: "Step", form: type[Body]) -> Body:
        """Returns what an earlier step of this role kept. Of a step that takes turns, it is the last turn's."""
        kept = self.kept.get(step.name, {})
        return self._unpack(kept[max(kept)] if kept else None, form)

    def states(self, step: "Step", form: type[Body]) -> Iterable[tuple[int, Body]]:
        """Yields what a step kept for each batch of the round, each earlier stage or each shard, with its number."""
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
    """The circuit's output, or None if the servers withheld it."""

    reports: int | None = None
    rejected: int = 0
    parties: Sequence[str] | None = None
    """The parties whose contributions count, if the servers may have left some out."""

    answer: Answer | None = None
    """The answer, in place of the totals, where the groups were not known beforehand."""

    notes: Sequence[str] = ()
    findings: Mapping[str, Findings] = field(default_factory=dict)
    """What each analysis found, in place of the totals, if the study has analyses."""


@dataclass(frozen=True, repr=False)
class Outcome:
    send: Iterable[Draft] = ()
    """The messages to send. A party's may be lazy, so that a large table streams."""

    keep: Record | None = None
    claims: Sequence[bytes] = ()
    """Ids that may count only once in the study."""

    release: Release | None = None
    verdicts: Mapping[bool, int] = field(default_factory=dict)
    """The number of reports that the step found valid (True) and invalid (False), for metrics."""

    again: bool = False
    """Whether the messages so far are not enough. The step is then run afresh when there are more."""


Run = Callable[[StepContext], Outcome]


@dataclass(frozen=True, eq=False)
class Step:
    """A pure function that a role runs once the study has reached `status`, its needs are met, and the
    steps that it comes `after` are over. One for a round also waits for the round to close.

    A server runs its steps unasked. A member's wait for the command that matches their status:
    approve, contribute or result.
    """

    name: str
    """The name of its function. Servers store it with each job and wrap its state under it, so it never changes."""

    role: str
    status: Status
    run: Run
    needs: Needs = field(default_factory=dict)
    after: tuple["Step", ...] = ()
    """The steps whose state it reads. What they kept for a batch or a round is then deleted."""

    emits: tuple[Kind[Any], ...] = ()
    per: Per = Per.STUDY
    last: bool = False
    """Whether the role's part ends here. All that it kept is then destroyed before the outbox leaves."""

    parts: Callable[[Terms], range] = lambda terms: range(1)
    """Gives the step's part numbers. A step for the study runs for each in parallel, and one for a turn in order."""

    when: Callable[[Terms], bool] | None = None
    """Says whether a study uses the step, which then skips any unused kinds. By default, all its kinds must be used."""

    heavy: bool = False
    """Whether it takes minutes and gigabytes, and so has a pool of its own. No light step may have its name."""

    @property
    def releases(self) -> bool:
        return any(RECIPIENT in kind.readers for kind in self.emits)

    def ends(self, terms: Terms) -> bool:
        """Returns whether the step ends its server's part. The last step of a role that is delegated does not."""
        return self.last and self.role not in terms.protocol.delegates(terms)

    def used(self, terms: Terms) -> bool:
        return self.when(terms) if self.when else all(kind.used(terms) for kind in (*self.needs, *self.emits))

    def inbox(
        self, scope: Scope, unit: Unit, me: str, progress: Progress, log: Iterable[Message]
    ) -> list[Message] | None:
        """Returns the messages that the step needs, or None while one of them has yet to come."""
        mine, inbox = [message for message in log if message.envelope.to in ("", me)], []
        for kind, need in self.needs.items():
            candidates = Candidates(scope, progress, me, unit, kind, [m for m in mine if m.envelope.kind == kind.name])
            if (found := need.select(candidates) if kind.used(scope) else []) is None:
                return None
            inbox += found
        return inbox


def step(role: str, status: Status, needs: Needs | None = None, *rest: Any, **named: Any) -> Callable[[Run], Step]:
    """Makes a function into a `Step`, whose other fields may follow."""
    return lambda run: Step(run.__name__, role, status, run, needs or {}, *rest, **named)
