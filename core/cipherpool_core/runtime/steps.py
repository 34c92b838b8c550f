"""Running a step: pick its inbox, open it, call the step, then seal and sign what it sends."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import ParkedError, StudyFailedError, TrustError, VerificationError, blame
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.record import Record
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import lifecycle
from cipherpool_core.runtime.enclave import Channel, Evidence, Platform, Verify, report_data
from cipherpool_core.runtime.envelope import Address, Envelope, Message, Parcel
from cipherpool_core.runtime.lifecycle import ATTESTATION, FINISHED, Note, Progress
from cipherpool_core.runtime.protocol import Draft, Kind, Need, Per, Release, Status, Step, StepContext
from cipherpool_core.runtime.scope import Scope, SignedStudy, open_scope
from cipherpool_core.subjects.hosted.facts import TableReader


class Unit(NamedTuple):
    """Which round and batch a run of a step is for."""

    round: int = 0
    part: int = 0

    def within(self, per: Per) -> "Unit":
        return self if per in (Per.BATCH, Per.STAGE) else Unit(self.round if per is Per.ROUND else 0)


WHOLE = Unit()

Stowed = tuple[Envelope, bytes | Callable[[], bytes]]
"""A bulky body may be left where it is, with a way to read it."""


class _Opened(Mapping[str, Record]):
    """The messages of one kind. A bulky one is opened afresh each time, and not held."""

    def __init__(self) -> None:
        self.bodies: dict[str, Record | Callable[[], Record]] = {}

    def __getitem__(self, key: str) -> Record:
        return body if isinstance(body := self.bodies[key], Record) else body()

    def __contains__(self, key: object) -> bool:
        return key in self.bodies

    def __iter__(self) -> Iterator[str]:
        return iter(self.bodies)

    def __len__(self) -> int:
        return len(self.bodies)


@dataclass(frozen=True, repr=False)
class Task:
    """A step with all its input, in a form that can cross to a worker process."""

    study: SignedStudy
    step: str
    unit: Unit
    progress: Progress
    inbox: Sequence[Stowed]
    kept: Mapping[str, Mapping[int, bytes | None]] = field(default_factory=dict)
    replayed: Collection[bytes] = ()
    rows: Rows | None = None
    more: bool = False
    now: float = 0
    platform: Platform | None = None
    verify: Verify | None = None
    shelf: TableReader | None = None


@dataclass(frozen=True, repr=False)
class Done:
    outbox: Iterable[Parcel]
    keep: bytes | None = None
    claims: Sequence[bytes] = ()
    release: Release | None = None
    verdicts: Mapping[bool, int] = field(default_factory=dict)
    again: bool = False


def steps_of(scope: Scope, name: str, status: Status | None = None) -> list[Step]:
    steps = (step for step in scope.protocol.steps if status in (None, step.status))
    return [step for step in steps if scope.holds(name, step.role) and step.used(scope)]


def step_named(scope: Scope, name: str) -> Step:
    for step in scope.protocol.steps:
        if step.name == name:
            return step
    raise ParkedError(f"Release {RELEASE} has no step {name}.")


def select_inbox(
    scope: Scope, step: Step, unit: Unit, name: str, progress: Progress, log: Iterable[Message]
) -> list[Message] | None:
    """The messages that a step needs, or None while one of them has yet to come."""
    mine = [message for message in log if message.envelope.to in ("", name)]
    inbox = []
    for kind, need in step.needs.items():
        found = [m for m in mine if m.envelope.kind == kind.name]
        if not kind.used(scope):
            continue
        if need is Need.SO_FAR:
            senders = [m.envelope.sender for m in found]
            if (party := scope.study.parties[unit.part]) not in senders:
                return None
            found = found[: senders.index(party) + 1]
        elif need is Need.PARTS:
            found = [m for m in found if m.envelope.round == 0 and m.envelope.part < kind.slices(scope)]
            if len(found) < kind.slices(scope):
                return None
        elif need is Need.QUORUM and kind.per is Per.ROUND:
            found = list({m.envelope.sender: m for m in found if m.envelope.round == unit.round}.values())
        elif need is Need.QUORUM:
            slices = kind.slices(scope)
            dealt = set(scope.study.parties[unit.part % slices :: slices]) & progress.counted.keys()
            latest = {(party, progress.counted[party]) for party in dealt}
            found = [m for m in found if (m.envelope.sender, m.envelope.part) in latest]
        elif need is not Need.CITED:
            found = [m for m in found if (m.envelope.round, m.envelope.part) == unit.within(kind.per)]
        senders = scope.names(*kind.senders)
        if need is Need.BEFORE:
            senders = senders[: senders.index(name)]
            found = [m for m in found if m.envelope.sender in senders]
        elif need is Need.CUSTODIAN and all(m.envelope.sender != scope.custodians[name] for m in found):
            return None
        if len(found) < {Need.ONE: 1, Need.EACH: len(senders), Need.BEFORE: len(senders)}.get(need, 0):
            return None
        inbox += found
    return inbox


def fetch_inbox(
    scope: Scope,
    step: Step,
    identity: Identity,
    inbox: Sequence[Message],
    download: Callable[[Message], bytes | Callable[[], bytes]],
) -> list[Stowed]:
    """The bodies of a selected inbox. Of the messages that may be cited, only those that are."""
    kinds = lifecycle.kinds(scope)
    citable = {kind.name for kind, need in step.needs.items() if need is Need.CITED}
    parcels = [(m.envelope, download(m)) for m in inbox if m.envelope.kind not in citable]
    cited: set[int] = set()
    for parcel in parcels:
        if (cites := kinds[parcel[0].kind].cites) and (body := unwrap(scope, identity, parcel)):
            cited.update(cites(body))
    return parcels + [
        (m.envelope, download(m)) for m in inbox if m.envelope.kind in citable and m.envelope.part in cited
    ]


def _is_enclave(scope: Scope, name: str) -> bool:
    return scope.enclave is not None and scope.enclave.server == name


def _is_vouched(scope: Scope, kind: Kind[Any], sender: str) -> bool:
    return _is_enclave(scope, sender) and kind.vouched and kind in scope.protocol.kinds


def _attested(channel: Channel | None) -> Channel:
    if channel is None:
        raise VerificationError("The enclave has given no attestation.")
    return channel


def wrap(
    scope: Scope,
    identity: Identity,
    progress: Progress,
    draft: Draft,
    unit: Unit = WHOLE,
    channel: Channel | None = None,
) -> list[Parcel]:
    """One parcel, or one for each reader where the kind is sealed."""
    kind, sender, body = draft.kind, scope.name_of(identity), draft.body.pack()
    round, part = unit.within(kind.per)
    if lifecycle.is_revision(kind):
        part = progress.next_revision(sender)
    elif draft.part is not None:
        part = draft.part
    readers = [""] if not kind.sealed else [draft.to] if draft.to else scope.names(*kind.readers)
    parcels = []
    for reader in readers:
        address = Address(scope=scope.id, round=round, kind=kind.name, part=part, sender=sender, to=reader)
        content = _attested(channel).vouch(address, body) if _is_vouched(scope, kind, sender) else body
        if isinstance(draft.body, Evidence) and scope.enclave and channel and channel.platform:
            quote = channel.platform.quote(scope.enclave.policy, report_data(address, draft.body.card))
            content = Evidence(card=draft.body.card, quote=quote).pack()
        if reader:
            card = _attested(channel).card if _is_enclave(scope, reader) else scope.cards[reader]
            content = card.seal(content, address.seal_context)
        envelope = address.signed(identity, content)
        lifecycle.authorise(scope, envelope)
        parcels.append((envelope, content))
    return parcels


def unwrap(scope: Scope, identity: Identity | None, parcel: Stowed, channel: Channel | None = None) -> Record | None:
    """None if the kind is untrusted and its sender signed a body that cannot be read."""
    envelope, body = parcel[0], parcel[1]() if callable(parcel[1]) else parcel[1]
    kind = lifecycle.authorise(scope, envelope)
    envelope.check_body([body])
    opener = _attested(channel).identity if _is_enclave(scope, envelope.to) else identity
    try:
        with blame(str(envelope)):
            plain = opener.unseal(body, envelope.seal_context) if opener and kind.sealed else body
            plain = _attested(channel).check(envelope, plain) if _is_vouched(scope, kind, envelope.sender) else plain
            record: Record = kind.body.unpack(plain)
    except VerificationError:
        if kind.untrusted:
            return None
        raise
    return record


def open_channel(scope: Scope, name: str, task: Task) -> Channel | None:
    """The enclave goes by its own keys, and never by the log. All but its operator's servers verify each quote."""
    if scope.enclave is None:
        return None
    if name == scope.enclave.server:
        if task.platform is None:
            raise StudyFailedError(f"{name} does not run in an enclave, and so can give no attestation.")
        inner = task.platform.inner(scope.id)
        return Channel(inner.card(name), inner, task.platform)
    channel = None
    for envelope, body in task.inbox:
        if lifecycle.kinds(scope)[envelope.kind].body is Evidence:
            evidence = unwrap(scope, None, (envelope, body))
            assert isinstance(evidence, Evidence)
            if not scope.holds(name, *scope.protocol.servers):
                if task.verify is None:
                    raise TrustError(f"{name} has no way to check the enclave's attestation.")
                task.verify(scope.enclave.policy, evidence.quote, report_data(envelope, evidence.card))
            channel = Channel(evidence.card) if envelope.kind == ATTESTATION.name else channel
    return channel


def run(task: Task, identity: Identity) -> Done:
    """The outbox is sealed and signed as it is read."""
    scope = open_scope(task.study, task.study.id)
    lifecycle.check_opens(scope, task.progress)
    step, name = step_named(scope, task.step), scope.name_of(identity)
    channel = open_channel(scope, name, task)
    inbox = {kind.name: _Opened() for kind in step.needs}
    numbered = {kind.name for kind, need in step.needs.items() if need in (Need.CITED, Need.PARTS)}
    bulky = {kind.name for kind in step.needs if kind.bulky}
    digests: dict[str, dict[str, bytes]] = {kind.name: {} for kind in step.needs}
    for envelope, body in task.inbox:
        key = str(envelope.part) if envelope.kind in numbered else envelope.sender
        digests[envelope.kind][key] = envelope.digest
        opening: Any = partial(unwrap, scope, identity, (envelope, body), channel)
        if (record := opening if envelope.kind in bulky else opening()) is not None:
            inbox[envelope.kind].bodies[key] = record
    given = (task.kept, task.replayed, *task.unit, task.rows, task.more, digests, task.now, identity)
    outcome = step.run(StepContext(scope, task.progress, name, inbox, *given, task.platform, task.shelf))

    def outbox() -> Iterator[Parcel]:
        for draft in itertools.chain(outcome.send, [FINISHED(Note())] if step.ends(scope) else []):
            if draft.kind not in (*step.emits, FINISHED):
                raise RuntimeError(f"{step.name} sent {draft.kind.name}, which it does not declare")
            yield from wrap(scope, identity, task.progress, draft, task.unit, channel)

    keep = outcome.keep.pack() if outcome.keep else None
    return Done(outbox(), keep, outcome.claims, outcome.release, outcome.verdicts, outcome.again)
