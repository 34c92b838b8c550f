"""Runs one step for any role: it opens the inbox, calls the step, then seals and signs what the step sends."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.record import Record
from cipherpool_core.registry import open_scope
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Message, Parcel
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.single import FINISHED
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import step_named
from cipherpool_core.runtime.scope import Scope, SignedStudy
from cipherpool_core.runtime.sealing import Stowed, open_channel, unwrap, wrap
from cipherpool_core.runtime.step import Release, Step, StepContext


class _Opened(Mapping[str, Record]):
    """The messages of one kind. One whose body is on disk is opened afresh each time, and not held."""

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
    """A step with all its input, in a form that can cross to a worker process. `StepContext` describes the fields."""

    study: SignedStudy
    step: str
    unit: Unit
    progress: Progress
    inbox: Sequence[Stowed]
    kept: Mapping[str, Mapping[int, bytes | None]] = field(default_factory=dict)
    replayed: Collection[bytes] = ()
    more: bool = False
    now: float = 0
    rows: Rows | None = None
    equipment: object = None
    """An enclave's `Platform`, a table host's `TableReader`, or another role's way to verify a quote."""


@dataclass(frozen=True, repr=False)
class Done:
    outbox: Iterable[Parcel]
    keep: bytes | None = None
    claims: Sequence[bytes] = ()
    release: Release | None = None
    verdicts: Mapping[bool, int] = field(default_factory=dict)
    again: bool = False


def fetch_inbox(
    scope: Scope,
    step: Step,
    unit: Unit,
    identity: Identity,
    inbox: Sequence[Message],
    download: Callable[[Sequence[Message]], Sequence[bytes | Callable[[], bytes]]],
) -> list[Stowed]:
    """Returns a step's inbox with its bodies. Messages that are not awaited come last, after `Need.narrow`."""

    def read(kind: Kind[Any]) -> list[Record]:
        return [body for x in parcels if x[0].kind == kind.name and (body := unwrap(scope, identity, x))]

    def fetch(messages: Sequence[Message]) -> list[Stowed]:
        return [(message.envelope, body) for message, body in zip(messages, download(messages), strict=True)]

    later = {kind.name: need for kind, need in step.needs.items() if not need.awaited}
    parcels = fetch([m for m in inbox if m.envelope.kind not in later])
    narrowed = (need.narrow([m for m in inbox if m.envelope.kind == name], unit, read) for name, need in later.items())
    return parcels + fetch([m for messages in narrowed for m in messages])


def run(task: Task, identity: Identity) -> Done:
    """Runs a task's step. The returned outbox is lazy: each message is sealed and signed as it is read."""
    scope = open_scope(task.study, task.study.id)
    fold.check_opens(scope, task.progress)
    step, name, kinds = step_named(scope, task.step), scope.name_of(identity), fold.kinds(scope)
    readable = [(kinds[x[0].kind], x[0], partial(unwrap, scope, None, x)) for x in task.inbox]
    channel = open_channel(scope, name, readable, task.equipment)
    inbox = {kind.name: _Opened() for kind in step.needs}
    by_part = {kind.name for kind, need in step.needs.items() if need.by_part}
    digests: dict[str, dict[str, bytes]] = {kind.name: {} for kind in step.needs}
    for envelope, body in task.inbox:
        key = str(envelope.part) if envelope.kind in by_part else envelope.sender
        digests[envelope.kind][key] = envelope.digest
        opening: Any = partial(unwrap, scope, identity, (envelope, body), channel)
        if (record := opening if callable(body) else opening()) is not None:
            inbox[envelope.kind].bodies[key] = record
    given = (task.kept, task.replayed, task.more, task.now, identity, task.rows or task.equipment)
    outcome = step.run(StepContext(scope, task.progress, name, inbox, digests, task.unit.round, task.unit.part, *given))

    def outbox() -> Iterator[Parcel]:
        for draft in itertools.chain(outcome.send, [FINISHED(Note())] if step.ends(scope) else []):
            if draft.kind not in (*step.emits, FINISHED):
                raise RuntimeError(f"{step.name} sent {draft.kind.name}, which it does not declare")
            yield from wrap(scope, identity, task.progress, draft, task.unit, channel)

    keep = outcome.keep.pack() if outcome.keep else None
    return Done(outbox(), keep, outcome.claims, outcome.release, outcome.verdicts, outcome.again)
