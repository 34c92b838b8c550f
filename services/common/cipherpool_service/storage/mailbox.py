"""A study's log in a role's database. Nothing enters it without passing the lifecycle's checks."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import sqlalchemy as sa

from cipherpool_core.errors import InputError, ParkedError, StateError, VerificationError
from cipherpool_core.registry import open_scope
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime import fold
from cipherpool_core.runtime.envelope import Envelope, Message, link
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.need import Unit
from cipherpool_core.runtime.progress import Progress
from cipherpool_core.runtime.protocol import lifecycle_of
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.scope import Scope, SignedStudy
from cipherpool_service.storage.database import matching
from cipherpool_service.storage.schema import messages, scopes

UNENDED = scopes.c.status.in_([status.value for status in Status if not status.ended])
_CREATE = scopes.insert()
_APPEND = messages.insert()
_SAVE = scopes.update().where(scopes.c.id == sa.bindparam("scope"))


@dataclass
class Mailbox:
    """One study's log and progress, within one transaction."""

    connection: sa.Connection
    scope: Scope
    progress: Progress
    head: int
    chain: bytes
    done: bool
    releases: int = 0
    appended: list[Envelope] = field(default_factory=list)
    """The envelopes that this transaction has added."""

    @classmethod
    def find(cls, connection: sa.Connection, scope_id: str, lock: bool = False) -> "Mailbox | None":
        row = matching(connection, scopes, lock=lock, id=scope_id).first()
        return cls.of(connection, row) if row else None

    @classmethod
    def of(cls, connection: sa.Connection, row: sa.Row[Any]) -> "Mailbox":
        """Opens a row of `scopes`. Unreadable data raises `ParkedError`, since it was checked on arrival."""
        try:
            scope, progress = open_scope(SignedStudy.unpack(row.signed), row.id), Progress.unpack(row.progress)
        except (InputError, VerificationError) as error:
            raise ParkedError(f"Release {RELEASE} cannot read what is stored of this study. {error.message}") from None
        return cls(connection, scope, progress, row.head, row.chain, row.done, row.releases)

    @classmethod
    def create(cls, connection: sa.Connection, scope: Scope) -> "Mailbox":
        lifecycle, now = lifecycle_of(scope), time.time()
        mailbox = cls(connection, scope, lifecycle.start(now), 0, bytes.fromhex(scope.id), False)
        expires = lifecycle.expires(scope.study, now)
        row = {"id": scope.id, "signed": scope.signed.pack(), "expires": expires, **mailbox._state()}
        connection.execute(_CREATE, row)
        return mailbox

    def sequence_of(self, envelope: Envelope) -> int | None:
        """Returns this message's sequence number, if it is stored. Raises `StateError` if another has its address."""
        row = matching(self.connection, messages, lock=False, **_address(envelope)).first()
        if row and Envelope.unpack(row.envelope).id != envelope.id:
            raise StateError(f"The study already has another {envelope}.")
        return row.sequence if row else None

    def after(self, envelope: Envelope) -> Progress:
        return fold.advance(self.scope, self.progress, envelope, datetime.now(timezone.utc))

    def append(self, envelope: Envelope, received: float, request: str) -> None:
        if self.sequence_of(envelope):
            raise StateError(f"The {envelope} came twice.")
        self.progress = self.after(envelope)
        self.head += 1
        self.chain = link(self.chain, envelope, received)
        place = {"sequence": self.head, "received": received, "chain": self.chain, "request": request}
        self.connection.execute(_APPEND, {**_address(envelope), **place, "envelope": envelope.pack()})
        self.appended.append(envelope)
        self._save()

    def count_release(self) -> None:
        self.releases += 1
        self._save()

    def of_kind(self, kind: Kind[Any], unit: Unit | None, **values: Any) -> list[Message]:
        """Returns a kind's messages in `unit`, or in all units if None. A once-per-study kind is in every unit."""
        if unit is not None and kind.per is not Per.STUDY:
            round, part = unit.within(kind.per)
            values |= {"round": round} if kind.contribution else {"round": round, "part": part}
        return in_order(matching(self.connection, messages, scope=self.scope.id, kind=kind.name, **values))

    def _state(self) -> dict[str, object]:
        progress = {"progress": self.progress.pack(), "status": self.progress.status.value}
        return {**progress, "head": self.head, "chain": self.chain, "done": self.done, "releases": self.releases}

    def _save(self) -> None:
        self.connection.execute(_SAVE, {"scope": self.scope.id, **self._state()})


def in_order(rows: Iterable[sa.Row[Any]]) -> list[Message]:
    """Returns the rows as messages in log order. With ORDER BY, SQLite would walk the log, not the address index."""
    return [
        Message.model_validate({**row._mapping, "envelope": Envelope.unpack(row.envelope)})
        for row in sorted(rows, key=lambda row: row.sequence)
    ]


def _address(envelope: Envelope) -> dict[str, object]:
    return {**envelope.model_dump(include={"scope", "kind", "round", "part", "sender"}), "reader": envelope.to}
