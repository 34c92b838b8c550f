"""A study's log in a role's database. Nothing enters it without passing the lifecycle's checks."""

import sys
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import sqlalchemy as sa

from cipherpool_core.errors import StateError
from cipherpool_core.runtime import lifecycle
from cipherpool_core.runtime.envelope import Envelope, Message, link
from cipherpool_core.runtime.lifecycle import Progress
from cipherpool_core.runtime.protocol import Kind, Per
from cipherpool_core.runtime.scope import Scope, SignedStudy, open_scope
from cipherpool_core.runtime.steps import Unit
from cipherpool_service.schema import messages, scopes


@dataclass
class Mailbox:
    """One study, within one transaction."""

    connection: sa.Connection
    scope: Scope
    progress: Progress
    head: int
    chain: bytes
    done: bool
    releases: int = 0

    @classmethod
    def find(cls, connection: sa.Connection, scope_id: str, lock: bool = False) -> "Mailbox | None":
        query = sa.select(scopes).where(scopes.c.id == scope_id)
        row = connection.execute(query.with_for_update() if lock else query).first()
        if row is None:
            return None
        scope = open_scope(SignedStudy.unpack(row.signed), scope_id)
        return cls(connection, scope, Progress.unpack(row.progress), row.head, row.chain, row.done, row.releases)

    @classmethod
    def create(cls, connection: sa.Connection, scope: Scope) -> "Mailbox":
        # Each window that this role did not live through would be one more release for a dishonest gateway.
        first = scope.series.round_at(time.time() - lifecycle.CLOCK_SKEW.total_seconds()) if scope.series else 0
        mailbox = cls(connection, scope, Progress(round=first), 0, bytes.fromhex(scope.id), False)
        deadline = scope.study.deadline
        lifetime = lifecycle.GRACE if deadline else lifecycle.LIFETIME
        expires = (deadline.timestamp() if deadline else time.time()) + lifetime.total_seconds()
        expires = sys.float_info.max if scope.protocol.stores else expires
        row = {"id": scope.id, "signed": scope.signed.pack(), "expires": expires, **mailbox._state()}
        connection.execute(scopes.insert().values(row))
        return mailbox

    def sequence_of(self, envelope: Envelope) -> int | None:
        """Where this very message already stands. Another one at its address is refused."""
        at = (messages.c[column] == value for column, value in _address(envelope).items())
        row = self.connection.execute(sa.select(messages.c.sequence, messages.c.envelope).where(*at)).first()
        if row and Envelope.unpack(row.envelope).id != envelope.id:
            raise StateError(f"The study already has another {envelope}.")
        return row.sequence if row else None

    def after(self, envelope: Envelope) -> Progress:
        return lifecycle.advance(self.scope, self.progress, envelope, datetime.now(timezone.utc))

    def append(self, envelope: Envelope, received: float, request: str) -> None:
        if self.sequence_of(envelope):
            raise StateError(f"The {envelope} came twice.")
        self.progress = self.after(envelope)
        self.head += 1
        self.chain = link(self.chain, envelope, received)
        place = {"sequence": self.head, "received": received, "chain": self.chain, "request": request}
        self.connection.execute(messages.insert(), {**_address(envelope), **place, "envelope": envelope.pack()})
        self._save()

    def count_release(self) -> None:
        self.releases += 1
        self._save()

    def of_kind(self, kind: Kind[Any], unit: Unit | None, *where: sa.ColumnElement[bool]) -> list[Message]:
        """The messages of this unit, or of all. A kind that is sent once for the study belongs to every unit."""
        if unit is not None and kind.per is not Per.STUDY:
            round, part = unit.within(kind.per)
            where = (*where, messages.c.round == round, sa.true() if kind.contribution else messages.c.part == part)
        return read_log(self.connection, self.scope.id, messages.c.kind == kind.name, *where)

    def _state(self) -> dict[str, object]:
        progress = {"progress": self.progress.pack(), "status": self.progress.status.value}
        return {**progress, "head": self.head, "chain": self.chain, "done": self.done, "releases": self.releases}

    def _save(self) -> None:
        self.connection.execute(scopes.update().where(scopes.c.id == self.scope.id).values(self._state()))


def read_log(
    connection: sa.Connection, scope_id: str, *where: sa.ColumnElement[bool], limit: int | None = None
) -> list[Message]:
    query = sa.select(messages).where(messages.c.scope == scope_id, *where)
    # Asked for an order, SQLite walks the whole log in that order rather than use the index of addresses.
    rows = connection.execute(query.order_by(messages.c.sequence).limit(limit) if limit else query)
    return [
        Message.model_validate({**row._mapping, "envelope": Envelope.unpack(row.envelope)})
        for row in sorted(rows, key=lambda row: row.sequence)
    ]


def _address(envelope: Envelope) -> dict[str, object]:
    return {**envelope.model_dump(include={"scope", "kind", "round", "part", "sender"}), "reader": envelope.to}
