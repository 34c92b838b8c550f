"""Report ids, each of which may count only once in a study."""

from collections.abc import Collection

import sqlalchemy as sa

from cipherpool_service.storage.schema import report_ids


def _key(scope_id: str) -> bytes:
    return bytes.fromhex(scope_id)[:16]


def claim(connection: sa.Connection, scope_id: str, ids: Collection[bytes]) -> set[bytes]:
    """Records the ids, and returns those that were recorded already."""
    scope = _key(scope_id)
    if connection.dialect.name == "postgresql":  # The ids are sorted, so that two claims cannot deadlock.
        statement = (
            "WITH offered AS (SELECT unnest(%(ids)b::bytea[]) AS id), fresh AS ("
            "INSERT INTO report_ids SELECT %(scope)b, id FROM offered ON CONFLICT DO NOTHING RETURNING id"
            ") SELECT id FROM offered EXCEPT SELECT id FROM fresh"
        )
        return set(connection.exec_driver_sql(statement, {"scope": scope, "ids": sorted(ids)}).scalars())
    known = sa.select(report_ids.c.id).where(report_ids.c.scope == scope, report_ids.c.id.in_(ids))
    seen = set(connection.scalars(known))
    if fresh := sorted(set(ids) - seen):
        connection.exec_driver_sql("INSERT INTO report_ids VALUES (?, ?)", [(scope, report) for report in fresh])
    return seen


def forget(connection: sa.Connection, scope_id: str) -> None:
    connection.execute(report_ids.delete().where(report_ids.c.scope == _key(scope_id)))
