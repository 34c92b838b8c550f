"""Running a step: pick its inbox, open it, call the step, then seal and sign what it sends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cipherpool_core.errors import blame
from cipherpool_core.identity import Identity
from cipherpool_core.record import Record
from cipherpool_core.runtime import lifecycle
from cipherpool_core.runtime.envelope import Address, Message, Parcel
from cipherpool_core.runtime.lifecycle import FINISHED, Note, Progress
from cipherpool_core.runtime.protocol import Draft, Need, Status, Step, Turn
from cipherpool_core.runtime.scope import Scope, SignedStudy, open_scope


@dataclass(frozen=True, repr=False)
class Task:
    """A step with all its input, in a form that can cross to a worker process."""

    study: SignedStudy
    step: str
    progress: Progress
    inbox: Sequence[Parcel]
    kept: Mapping[str, bytes] = field(default_factory=dict)
    vector: Sequence[int] = ()


@dataclass(frozen=True, repr=False)
class Done:
    outbox: Sequence[Parcel]
    keep: bytes | None
    totals: Sequence[int]


def steps_of(scope: Scope, name: str, status: Status) -> list[Step]:
    steps = scope.protocol.steps
    return [step for step in steps if step.status is status and scope.holds(name, step.role) and step.used(scope)]


def step_named(scope: Scope, name: str) -> Step:
    return next(step for step in scope.protocol.steps if step.name == name)


def select_inbox(step: Step, name: str, progress: Progress, log: Iterable[Message]) -> list[Message] | None:
    """The messages that a step needs, or None while one of them has yet to come."""
    mine = [message for message in log if message.envelope.to in ("", name)]
    inbox = []
    for kind, need in step.needs.items():
        found = [message for message in mine if message.envelope.kind == kind.name]
        if need is Need.QUORUM:
            found = [m for m in found if progress.counted.get(m.envelope.sender) == m.envelope.part]
        if need is Need.ONE and not found:
            return None
        inbox += found
    return inbox


def wrap(scope: Scope, identity: Identity, progress: Progress, draft: Draft) -> list[Parcel]:
    """One parcel, or one for each reader where the kind is sealed."""
    kind, sender, body = draft.kind, scope.name_of(identity), draft.body.pack()
    part = progress.next_revision(sender) if lifecycle.is_revision(kind) else 0
    readers = [""] if not kind.sealed else [draft.to] if draft.to else scope.names(*kind.readers)
    parcels = []
    for reader in readers:
        address = Address(scope=scope.id, kind=kind.name, part=part, sender=sender, to=reader)
        content = scope.cards[reader].seal(body, address.seal_context) if reader else body
        envelope = address.signed(identity, content)
        lifecycle.authorise(scope, envelope)
        parcels.append((envelope, content))
    return parcels


def unwrap(scope: Scope, identity: Identity, parcel: Parcel) -> Record:
    envelope, body = parcel
    kind = lifecycle.authorise(scope, envelope)
    envelope.check_body([body])
    with blame(str(envelope)):
        record: Record = kind.body.unpack(identity.unseal(body, envelope.seal_context) if kind.sealed else body)
    return record


def run(task: Task, identity: Identity) -> Done:
    scope = open_scope(task.study, task.study.id)
    step = step_named(scope, task.step)
    inbox: dict[str, dict[str, Record]] = {kind.name: {} for kind in step.needs}
    for envelope, body in task.inbox:
        inbox[envelope.kind][envelope.sender] = unwrap(scope, identity, (envelope, body))
    outcome = step.run(Turn(scope, task.progress, scope.name_of(identity), inbox, task.kept, task.vector))
    if stray := {draft.kind.name for draft in outcome.send if draft.kind not in step.emits}:
        raise RuntimeError(f"{step.name} sent {stray}, which it does not declare")
    drafts = [*outcome.send, FINISHED(Note())] if step.last else outcome.send
    outbox = [parcel for draft in drafts for parcel in wrap(scope, identity, task.progress, draft)]
    return Done(outbox, outcome.keep.pack() if outcome.keep else None, outcome.totals)
