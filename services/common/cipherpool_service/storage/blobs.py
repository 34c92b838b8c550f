"""Message bodies, stored in chunks under their envelope's id, so that nobody can write into another's message."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from cipherpool_core.api.messages import CHUNK, chunk_count
from cipherpool_core.errors import InputError
from cipherpool_core.runtime.envelope import Envelope
from cipherpool_service.storage.database import matching
from cipherpool_service.storage.schema import chunks

_PUT = chunks.insert()
_REPLACED = chunks.delete().where(
    chunks.c.address == sa.bindparam("address"),
    (chunks.c.envelope != sa.bindparam("envelope")) | (chunks.c.number == sa.bindparam("number")),
)
"""An address holds one body, so uploads that were abandoned do not pile up."""

_STORED = sa.select(sa.func.sum(chunks.c.size + 1024)).where(chunks.c.sender == sa.bindparam("sender"))
_BODIES = chunks.delete().where(chunks.c.envelope.in_(sa.bindparam("ids")))


def put_chunk(connection: sa.Connection, envelope: Envelope, number: int, data: bytes) -> None:
    if not data or len(data) != min(CHUNK, envelope.size - number * CHUNK):
        raise InputError(f"Chunk {number} does not fit a message of {envelope.size:,} bytes.")
    place = {"address": envelope.seal_context, "envelope": envelope.id, "number": number}
    connection.execute(_REPLACED, place)
    origin = envelope.model_dump(include={"scope", "kind", "sender"})
    connection.execute(_PUT, {**place, **origin, "size": len(data), "data": data})


def put(connection: sa.Connection, envelope: Envelope, data: bytes, first: int = 0) -> None:
    """Stores a body, or those of its chunks that begin with number `first`."""
    for number in range(max(chunk_count(len(data)), 1)):
        put_chunk(connection, envelope, first + number, data[number * CHUNK : (number + 1) * CHUNK])


def get_chunk(connection: sa.Connection, envelope: Envelope, number: int) -> bytes | None:
    row = matching(connection, chunks, envelope=envelope.id, number=number).first()
    return row.data if row else None


def first_chunks(connection: sa.Connection, envelopes: Sequence[Envelope]) -> list[bytes]:
    """Returns the first chunk of each body, which is empty if it is missing."""
    ids = [envelope.id for envelope in envelopes]
    found = {row.envelope: row.data for row in matching(connection, chunks, envelope=ids, number=0)}
    return [found.get(each, b"") for each in ids]


def read(connection: sa.Connection, envelope: Envelope) -> Iterator[bytes]:
    for number in range(chunk_count(envelope.size)):
        yield get_chunk(connection, envelope, number) or b""


def missing(connection: sa.Connection, envelope: Envelope) -> list[int]:
    held = set(connection.scalars(sa.select(chunks.c.number).where(chunks.c.envelope == envelope.id)))
    return [number for number in range(chunk_count(envelope.size)) if number not in held]


def stored_by(connection: sa.Connection, sender: str, *where: sa.ColumnElement[bool]) -> int:
    """Returns the number of bytes that a sender has stored, including an overhead for each row."""
    return int(connection.scalar(_STORED.where(*where) if where else _STORED, {"sender": sender}) or 0)


def delete(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> None:
    connection.execute(chunks.delete().where(*where))


def delete_bodies(connection: sa.Connection, envelopes: Sequence[Envelope]) -> None:
    if envelopes:
        connection.execute(_BODIES, {"ids": [envelope.id for envelope in envelopes]})
