"""The reports that have been acknowledged and wait for a batch, in rows of the table `submissions`.

A *placeholder* is an empty row, which is made under the study's lock and has room set aside in its window. Filling one
locks that row alone, so replicas store reports side by side. Whatever closes a window or ends the study deletes the
window's rows: the deletion waits for a placeholder that is being filled, returns its reports, and leaves none to fill.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from cipherpool_auth.schema import reservations, submissions
from cipherpool_core.record import Record
from cipherpool_core.runtime.reports import Report
from cipherpool_service.storage.database import insert

PLACEHOLDERS = 64
"""How many placeholders a window has, which share the room of one batch. Stored windows depend on this number."""


class _Waiting(Record):
    reports: list[Report]


_EMPTY = _Waiting(reports=[]).pack()
_HERE = (submissions.c.scope == sa.bindparam("study"), submissions.c.round == sa.bindparam("window"))
_IS_PLACEHOLDER = submissions.c.position < 0
_TAKE_ALL = submissions.delete().where(*_HERE).returning(submissions.c.reports)
_TAKE_PLACEHOLDERS = _TAKE_ALL.where(_IS_PLACEHOLDER)
_FREE = (
    sa.select(submissions.c.position)
    .where(*_HERE, _IS_PLACEHOLDER, sa.func.length(submissions.c.reports) == len(_EMPTY))
    .limit(1)
    .with_for_update(skip_locked=True)
    .correlate(None)
)
_FILL = submissions.update().where(*_HERE, submissions.c.position == _FREE.scalar_subquery())


class WaitingReports:
    """Those of one window, within one transaction. All but `fill_placeholder` need the study's lock."""

    def __init__(self, connection: sa.Connection, scope_id: str, round: int) -> None:
        self._connection = connection
        self._place, self._here = {"scope": scope_id, "round": round}, {"study": scope_id, "window": round}

    def add(self, position: int, reports: list[Report]) -> None:
        row = {**self._place, "position": position, "reports": _Waiting(reports=reports).pack()}
        self._connection.execute(submissions.insert(), row)

    def take_all(self) -> list[Report]:
        return _reports(self._connection.scalars(_TAKE_ALL, self._here).all())

    def open_placeholders(self) -> bool:
        """Returns whether it did. It does not if the last placeholders were never closed.

        A replica of release 0.1.0 sends their reports on, but leaves all their room counted. If new ones followed each
        time, a rolling upgrade would soon use up the window's `max_rows`.
        """
        reserve = insert(self._connection, reservations).on_conflict_do_nothing().returning(reservations.c.round)
        if not self._connection.execute(reserve, self._place).first():
            return False
        rows = [{**self._place, "position": -number, "reports": _EMPTY} for number in range(1, PLACEHOLDERS + 1)]
        self._connection.execute(submissions.insert().values(rows))
        return True

    def fill_placeholder(self, reports: list[Report]) -> bool:
        """Stores the reports if a placeholder is free. It never waits, so it cannot deadlock with the study's lock."""
        return bool(
            self._connection.execute(_FILL, {**self._here, "reports": _Waiting(reports=reports).pack()}).rowcount
        )

    def close_placeholders(self) -> tuple[int, list[Report]]:
        """Deletes the placeholders, and returns how many there were, and their reports."""
        if rows := self._connection.scalars(_TAKE_PLACEHOLDERS, self._here).all():
            self._connection.execute(reservations.delete().filter_by(**self._place))
        return len(rows), _reports(rows)


def _reports(rows: Sequence[bytes]) -> list[Report]:
    return [report for packed in rows for report in _Waiting.unpack(packed).reports]
