"""Under SQLite, deleting takes little room and gives the space back."""

import os
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from cipherpool_core.api.messages import CHUNK
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.runtime.envelope import Address
from cipherpool_service.storage import blobs
from cipherpool_service.storage.database import Database
from cipherpool_service.storage.schema import chunks

MEGABYTES = 40


def upload(database, sender, body):
    envelope = Address(scope="0" * 64, kind="contribution", sender=sender).signed(Identity(), body)
    for number in range(len(body) // CHUNK):
        with database.write() as connection:
            blobs.put_chunk(connection, envelope, number, body[number * CHUNK :][:CHUNK])
    return envelope


@pytest.mark.parametrize("made_by_the_first_release", [False, True])
def test_deleted_bodies_leave_the_file_and_those_after_them_stay_whole(tmp_path, made_by_the_first_release):
    def used():
        return sum(path.stat().st_size for path in tmp_path.iterdir())

    url, gone, kept = f"sqlite:///{tmp_path}/db", os.urandom(MEGABYTES * CHUNK), os.urandom(3 * CHUNK)
    database = Database(url)
    upload(database, "north", gone)
    envelope = upload(database, "south", kept)
    if made_by_the_first_release:
        database.engine.dispose()
        with closing(sqlite3.connect(tmp_path / "db")) as old:
            old.executescript("PRAGMA auto_vacuum=NONE; VACUUM")
        database = Database(url)
    sizes = [used()]
    with database.write() as connection:
        blobs.delete(connection, chunks.c.sender == "north")
    while sizes.append(used()) or database.shrink():
        pass
    assert max(sizes) < 1.25 * (len(gone) + len(kept))
    assert used() < len(kept) + CHUNK
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(gone[at : at + 32] in content for at in range(0, len(gone), CHUNK // 4))
    with database.read() as connection:
        assert b"".join(blobs.read(connection, envelope)) == kept
        assert connection.scalar(sa.text("PRAGMA integrity_check")) == "ok"
