"""Report ids, each of which may count only once in a study. The caller holds the study's lock."""

from collections.abc import Collection

import sqlalchemy as sa

from cipherpool_service.schema import report_ids


def _key(scope_id: str) -> bytes:
    return bytes.fromhex(scope_id)[:16]


def claim(connection: sa.Connection, scope_id: str, ids: Collection[bytes]) -> set[bytes]:
    """Records the ids, and returns those that were recorded already."""
    scope = _key(scope_id)
    known = sa.select(report_ids.c.id).where(report_ids.c.scope == scope, report_ids.c.id.in_(ids))
    seen = set(connection.scalars(known))
    if fresh := sorted(set(ids) - seen):
        connection.execute(report_ids.insert(), [{"scope": scope, "id": report} for report in fresh])
    return seen


def forget(connection: sa.Connection, scope_id: str) -> None:
    connection.execute(report_ids.delete().where(report_ids.c.scope == _key(scope_id)))
