"""Decides which jobs a study gives a server, and when each is ready. The caller holds the study's lock.

A job is added as soon as it is known to be needed, so that a later step can tell what it must wait for.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope, Message
from cipherpool_core.runtime.lifecycles.persistent import Persistent
from cipherpool_core.runtime.lifecycles.sharded import SHARDS, ShardedState
from cipherpool_core.runtime.need import WHOLE, Unit
from cipherpool_core.runtime.protocol import having, lifecycle_of, steps_of
from cipherpool_core.runtime.roles import Per
from cipherpool_core.runtime.step import Step
from cipherpool_service.storage.database import insert
from cipherpool_service.storage.mailbox import Mailbox
from cipherpool_service.storage.schema import jobs

_WAITING = (
    sa.select(jobs.c.id, jobs.c.step, jobs.c.round, jobs.c.part)
    .where(jobs.c.scope == sa.bindparam("scope"), jobs.c.step.in_(sa.bindparam("steps")))
    .where(~jobs.c.over, jobs.c.due.is_(None))
    .order_by(jobs.c.part)
)
_NARROWED = {
    Per.BATCH: _WAITING.where(jobs.c.part.in_(sa.bindparam("parts"))),
    Per.SHARD: _WAITING.where(jobs.c.round.in_(sa.bindparam("rounds"))),
}
_MAKE_DUE = jobs.update().where(jobs.c.id.in_(sa.bindparam("ids")))


class Scheduler:
    def __init__(self, mailbox: Mailbox, name: str) -> None:
        self._mailbox = mailbox
        self._connection = mailbox.connection
        self._scope = mailbox.scope
        self._name = name
        self._steps = {step.name: step for step in steps_of(mailbox.scope, name)}
        self._here = jobs.c.scope == mailbox.scope.id

    def begin(self) -> None:
        steps = (step for step in self._steps.values() if step.per in (Per.STUDY, Per.STAGE))
        self._add_jobs((step, Unit(part=part)) for step in steps for part in step.parts(self._scope))
        if not lifecycle_of(self._scope).has_rounds:
            self._add(Per.ROUND, WHOLE)

    def receive(self, envelopes: Sequence[Envelope], request: str) -> list[int]:
        """Adds the jobs that these messages call for, and returns those that have become due."""
        kinds = fold.kinds(self._scope)
        opened = {(kinds[e.kind], Unit(e.round, e.part)): None for e in envelopes if kinds[e.kind].opens_batch}
        needs = {kind: need for step in self._steps.values() for kind, need in step.needs.items() if need.awaited}
        for kind, unit in opened:
            if kind in needs and needs[kind].opens_batch(
                self._scope, self._name, kind, self._mailbox.of_kind(kind, unit)
            ):
                self._add(Per.BATCH, unit)
                self._add(Per.ROUND, unit.within(Per.ROUND))
        for round in {envelope.round for envelope in envelopes}.intersection(self._mailbox.progress.granted):
            self._add(Per.ROUND, Unit(round))
        if any(envelope.kind == SHARDS.name for envelope in envelopes):
            self._add_shards()
        if having(self._scope, Persistent):
            self._drop_settled(envelopes)
        general = any(kinds[envelope.kind].per is Per.STUDY for envelope in envelopes)
        return self.wake(None if general else {Unit(e.round, e.part) for e in envelopes}, request)

    def wake(self, units: Collection[Unit] | None, request: str) -> list[int]:
        """Marks the ready jobs as due, and returns their ids. Given `units`, it skips other batches and shards."""
        progress, ready, blocked = self._mailbox.progress, [], set()
        for job, name, round, part in self._waiting(units):
            step = self._steps[name]
            if name in blocked:
                continue
            if (step.per is not Per.ROUND or progress.has_closed(round)) and self._ready(step, Unit(round, part)):
                ready.append(job)
            elif step.per is Per.STAGE:  # Stages come in order, so the later ones need not be looked at.
                blocked.add(name)
        if ready:
            self._connection.execute(_MAKE_DUE, {"ids": ready, "due": time.time(), "request": request})
        return sorted(ready)

    def inbox(self, step: Step, unit: Unit, awaited_only: bool = False) -> list[Message] | None:
        mine = ["", self._name]
        log = [
            message
            for kind, need in step.needs.items()
            if need.awaited or not awaited_only
            for message in self._mailbox.of_kind(kind, None if need.by_part else unit, reader=mine)
        ]
        return step.inbox(self._scope, unit, self._name, self._mailbox.progress, log)

    def earlier(self, before: Step, step: Step, unit: Unit) -> sa.ColumnElement[bool]:
        """Returns a filter for the jobs of `before` that must precede this run of `step`."""
        where = self._here & (jobs.c.step == before.name)
        if Per.STUDY not in (before.per, step.per):
            where &= jobs.c.round == unit.round
        return where & (jobs.c.part == unit.part) if before.per is step.per is Per.BATCH else where

    def earlier_turns(self, step: Step, unit: Unit) -> sa.ColumnElement[bool]:
        return self.earlier(step, step, unit) & (jobs.c.part < unit.part)

    def _waiting(self, units: Collection[Unit] | None) -> Iterator[sa.Row[Any]]:
        """Yields the jobs that wait, of the steps whose status the study has reached. Each step's come by part."""
        names = defaultdict(list)
        for step in self._steps.values():
            if self._mailbox.progress.status.has_reached(step.status):
                names[_WAITING if units is None else _NARROWED.get(step.per, _WAITING)].append(step.name)
        within = {"rounds": [*{unit.round for unit in units or ()}], "parts": [*{unit.part for unit in units or ()}]}
        for query, steps in names.items():
            yield from self._connection.execute(query, {"scope": self._scope.id, "steps": steps, **within}).all()

    def _ready(self, step: Step, unit: Unit) -> bool:
        unfinished = (sa.select(jobs.c.id).where(self.earlier(b, step, unit), ~jobs.c.over) for b in step.after)
        waits = any(self._connection.execute(query.limit(1)).first() for query in unfinished)
        return not waits and self.inbox(step, unit, awaited_only=True) is not None

    def _drop_settled(self, envelopes: Sequence[Envelope]) -> None:
        """Ends the jobs of requests that are withdrawn, or already answered in a log that is being read afresh."""
        kinds, discards = fold.kinds(self._scope), lifecycle_of(self._scope).discards()
        settled = [
            e.part
            for e in envelopes
            if kinds[e.kind].per is Per.BATCH and (e.sender == self._name or e.kind in discards.get(e.kind, ()))
        ]
        batched = jobs.c.step.in_([step.name for step in self._steps.values() if step.per is Per.BATCH])
        if settled:
            where = (self._here, batched, jobs.c.part.in_(settled))
            self._connection.execute(jobs.update().where(*where).values(due=None, over=True))

    def _add(self, per: Per, unit: Unit) -> None:
        self._add_jobs((step, unit) for step in self._steps.values() if step.per is per)

    def _add_shards(self) -> None:
        """Adds every turn of every shard. The oldest job runs first, so one shard tends to end before the next."""
        steps = [step for step in self._steps.values() if step.per is Per.SHARD]
        turns = [(step, part) for step in steps for part in step.parts(self._scope)]
        shards = range(ShardedState.of(self._mailbox.progress).shards)
        self._add_jobs((step, Unit(shard, part)) for shard in shards for step, part in turns)

    def _add_jobs(self, runs: Iterable[tuple[Step, Unit]]) -> None:
        fresh = {"scope": self._scope.id, "over": False, "fence": 0, "attempts": 0}
        if rows := [{**fresh, **unit._asdict(), "step": step.name} for step, unit in runs]:
            self._connection.execute(insert(self._connection, jobs).on_conflict_do_nothing(), rows)
