"""One stored table at the gateway: adding rows to it, and asking the evaluator about it."""

import secrets
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from cipherpool._internal.connection.connection import Connection
from cipherpool._internal.connection.step_runner import SERVER_WAIT
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.offline import OnProgress, stage
from cipherpool._internal.results.result import Result
from cipherpool_core.errors import (
    CipherpoolError,
    InputError,
    StateError,
    StudyFailedError,
    UnavailableError,
    VerificationError,
)
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.runtime.envelope import Parcel
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.lifecycles.base import MAX_REVISIONS
from cipherpool_core.runtime.lifecycles.persistent import REFUSAL
from cipherpool_core.runtime.roles import SERVER
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.subjects.table import messages as m
from cipherpool_core.subjects.table.admission import formulate
from cipherpool_core.subjects.table.inquiry import Inquiry, QueryChunk
from cipherpool_core.subjects.table.owner import encrypt_rows
from cipherpool_core.subjects.table.storage import Contents, Storage

_AHEAD = 4
"""How many chunks may be with the evaluator at once."""

_STALE = 24 * 3600
"""A query that has had no receipt for this many seconds was left by a client that is gone."""


class StoredTableSession:
    def __init__(self, connection: Connection, log: StudyLog) -> None:
        self._connection, self._home, self.log = connection, connection.home, log
        self.id, self.name, self._owner = log.scope.id, m.table_name(log.scope), log.me

    @property
    def _storage(self) -> Storage:
        """The table's storage layout. It is computed lazily, so that the owner can drop the table under any release."""
        return m.storage_of(self.log.scope)

    @property
    def filled(self) -> bool:
        return self._owner in self.log.progress.counted

    @property
    def changed(self) -> datetime:
        return datetime.fromtimestamp(self.log.of_kind(m.CONTENTS)[-1].received, timezone.utc)

    def contents(self) -> Contents:
        return self.log.read(self.log.of_kind(m.CONTENTS)[-1], m.CONTENTS) if self.filled else Contents()

    def stored_bytes(self) -> int:
        abandoned = self._parts(m.ABANDON)
        return sum(x.envelope.size for x in self.log.of_kind(m.PIECE) if x.envelope.part not in abandoned)

    def add(self, rows: Rows, progress: OnProgress | None) -> None:
        self._check_key()
        self._check_current()
        self._await(lambda: self.log.sent(m.READY))
        report, total = stage(progress, "Storing"), self._storage.pieces(sum(map(len, rows.batches))) + 1
        sent: set[bytes] = set()

        def watched(outbox: Iterable[Parcel]) -> Iterator[Parcel]:
            for parcel in outbox:
                sent.add(parcel[0].id)
                yield parcel
                if report:
                    report(len(sent) / total)

        outbox = self._connection.runner(self.log).play(encrypt_rows, rows).outbox
        try:
            self._connection.session.post(watched(outbox))
        except UnavailableError as error:
            hint = (
                "The rows are in the table whole or not at all. Before you send them again, see: cipherpool table list"
            )
            raise UnavailableError(error.message, hint) from None
        except InputError as refusal:  # The contents were not taken, so what was sent only takes up space.
            with suppress(CipherpoolError):
                self.log.refresh()
                self._abandon(x.envelope.part for x in self.log.of_kind(m.PIECE) if x.envelope.id in sent)
            if isinstance(refusal, StateError) and not self.log.progress.status.ended:
                raise StateError("Another command changed the table meanwhile, so no rows were added.") from None
            raise
        with suppress(UnavailableError):  # The rows are in, and to say otherwise would get them added twice.
            self._check_current()
            end = max((segment.first for segment in self.contents().segments), default=0)
            self._abandon(part for part in self._parts(m.PIECE) if part < end)  # Nothing can commit these now.

    def drop(self) -> None:
        self.log.cancel("the table was dropped")
        self._home.note_revision(self.id, MAX_REVISIONS + 1)

    def terms_for(self, sql: str) -> Terms:
        return self.log.scope.asking(sql, f"the table {self.name}")

    def ask(self, terms: Terms, progress: OnProgress | None) -> Result:
        """Answers a question. After a failed check it goes on as before, so that the servers see no change."""
        asked, failures = formulate(terms), list[VerificationError]()
        self._check_key()
        self._check_current()
        (key,) = self.log.of_kind(m.TABLE_KEY)
        inquiry = Inquiry(self._storage, asked, self.contents(), self.log.read(key, m.TABLE_KEY).load(self._storage))
        report, chunks = stage(progress, "Asking"), deque(inquiry.chunks)
        away: deque[tuple[QueryChunk, list[int]]] = deque()
        unsettled = {x.envelope.part for x in self.log.of_kind(m.QUERY) if x.received < time.time() - _STALE}
        try:
            while chunks or away:
                while chunks and len(away) < _AHEAD:
                    chunk = chunks.popleft()
                    away.append((chunk, [self._send(query, unsettled) for query in chunk.queries]))
                chunk, parts = away.popleft()
                answers = list(map(self._answer, parts))
                try:
                    inquiry.take(chunk, answers)
                except VerificationError as failure:
                    failures.append(failure)
                    with suppress(InputError):  # A folder that cannot be written to must not change what is sent.
                        self._home.note_spoilt(self.id)
                self._settle(parts, unsettled)
                if report:
                    report(1 - (len(chunks) + len(away)) / len(inquiry.chunks))
        finally:
            with suppress(CipherpoolError):
                self._settle(list(unsettled), unsettled)
            if failures:
                raise VerificationError(failures[0].message, self._remedy)
        return Result.of(asked.plan.decode(inquiry.totals()), (self._owner,), ())

    @property
    def _remedy(self) -> str:
        return (
            "This machine will not use the table's key again, since an evaluator that crafts results could work it out "
            "from which of them are accepted. Stop using it on your other machines too. Store the table again from its "
            "files, under a new key and if you can with another evaluator: "
            f"cipherpool table put {shlex.quote(self.name)} --replace --columns FILE --data FILE"
        )

    def _check_key(self) -> None:
        if self._home.is_spoilt(self.id):
            raise StateError(f"An earlier result from the table {self.name} failed its checks.", self._remedy)

    def _send(self, query: m.Query, unsettled: set[int], tries: int = 3) -> int:
        """Sends a query and returns its batch number, which is random so that several commands can ask at once."""
        part = secrets.choice(self.log.scope.batches(self._owner))
        try:
            self.log.say(m.QUERY(query, part=part))
        except StateError:
            if not tries:
                raise
            return self._send(query, unsettled, tries - 1)
        unsettled.add(part)
        return part

    def _answer(self, part: int) -> m.Answer:
        self._await(lambda: self.log.sent(m.ANSWER, part) or self.log.sent(REFUSAL, part))
        for server, reason in self.log.refusals(part).items():
            raise StudyFailedError(f"{server} could not answer: {reason}", "The table is unchanged.")
        return self.log.read(self.log.sent(m.ANSWER, part).popitem()[1], m.ANSWER)

    def _settle(self, parts: list[int], unsettled: set[int]) -> None:
        self.log.say(*(m.RECEIPT(Note(), part=part) for part in parts))
        unsettled.difference_update(parts)

    def _abandon(self, parts: Iterable[int]) -> None:
        unused = set(parts).difference(self._parts(m.ABANDON), self._storage.parts(self.contents()))
        self.log.say(*(m.ABANDON(Note(), part=part) for part in unused))

    def _await(self, answered: Callable[[], object]) -> None:
        def gone(why: str) -> Exception:
            return StudyFailedError(f"The table {self.name} is gone: {why}")

        self.log.wait_for(lambda: () if answered() else self.log.scope.names(SERVER), SERVER_WAIT, gone)

    def _parts(self, kind: Kind[Any]) -> set[int]:
        return {message.envelope.part for message in self.log.of_kind(kind)}

    def _check_current(self) -> None:
        """Raises if the log is older than one seen before: a hidden append would silently give a wrong answer."""
        seen = self._home.revision(self.id)
        self.log.refresh()
        revision = self.log.progress.counted.get(self._owner, 0)
        if revision < seen:
            raise VerificationError(
                f"The gateway has an older state of the table {self.name} than this machine has seen.",
                "It may have been restored from a backup. Store the table again with --replace. To go on with "
                f"what it has, delete {self._home.path / 'tables' / self.id}.json.",
            )
        if revision > seen:
            self._home.note_revision(self.id, revision)
