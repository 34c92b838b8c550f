"""A server's study keys, in a database of their own that no backup holds.

What a step keeps is stored in the main database under the key of its study. Destroying that key voids
every copy, backups included, so a restored database cannot give a second release.
"""

import math
import secrets
import sys
import time
from typing import Any

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import StudyFailedError
from cipherpool_core.record import Record
from cipherpool_service.storage.database import MIGRATIONS, Database, insert, matching

_NONCE = 12

metadata = sa.MetaData()
study_keys = sa.Table(
    "study_keys",
    metadata,
    sa.Column("scope", sa.String, primary_key=True),
    sa.Column("wrapped", sa.LargeBinary, nullable=False),
    sa.Column("releases", sa.Integer, nullable=False),
    sa.Column("made", sa.Double, nullable=False),
)
_HELD = study_keys.c.wrapped != b""


class Wrapped(Record):
    nonce: bytes
    ciphertext: bytes


def wrap(key: bytes, label: str, plain: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE)
    return Wrapped(nonce=nonce, ciphertext=AESGCM(key).encrypt(nonce, plain, label.encode())).pack()


def unwrap(key: bytes | None, label: str, packed: bytes) -> bytes | None:
    """Returns the plaintext, or None if the key is gone or is not the one that wrapped it."""
    wrapped = Wrapped.unpack(packed)
    try:
        return key and AESGCM(key).decrypt(wrapped.nonce, wrapped.ciphertext, label.encode())
    except InvalidTag:
        return None


class Keyring:
    def __init__(self, url: str, identity: Identity, plain: bool = False) -> None:
        self.database = Database(url, [MIGRATIONS / "keyring"], plain)
        self._master = identity.derive("keyring")

    def key(self, scope: str) -> bytes | None:
        row = self._row(scope)
        return unwrap(self._master, scope, row.wrapped) if row and row.wrapped else None

    def make_key(self, scope: str, lasting: bool = False) -> bytes:
        """Returns the study's key, which is made on first use. A `lasting` key is never swept for its age."""
        if key := self.key(scope):
            return key
        row = {
            "scope": scope,
            "wrapped": wrap(self._master, scope, secrets.token_bytes(32)),
            "releases": 0,
            "made": sys.float_info.max if lasting else time.time(),
        }
        with self.database.write() as connection:
            made = insert(connection, study_keys).values(row)
            first = made.on_conflict_do_update(index_elements=["scope"], set_={"scope": scope})
            wrapped = connection.execute(first.returning(study_keys.c.wrapped)).scalar_one()
        key = unwrap(self._master, scope, wrapped) if wrapped else None
        if key is None:
            raise StudyFailedError("This server has finished with the study before. It was restored from a backup.")
        return key

    def scopes(self, before: float = math.inf) -> list[str]:
        with self.database.read() as connection:
            return sorted(connection.scalars(sa.select(study_keys.c.scope).where(study_keys.c.made < before, _HELD)))

    def releases(self, scope: str) -> int:
        """Returns how many releases have been sent. A main database that knows of fewer has been rolled back."""
        return row.releases if (row := self._row(scope)) else 0

    def note_releases(self, scope: str, count: int) -> None:
        behind = (study_keys.c.scope == scope, study_keys.c.releases < count)
        with self.database.write() as connection:
            connection.execute(study_keys.update().where(*behind).values(releases=count))

    def destroy(self, scope: str) -> None:
        """Erases a study's key. Its row stays, so that a backup from before the study cannot run it again."""
        with self.database.write() as connection:
            gone = connection.execute(
                study_keys.update().where(study_keys.c.scope == scope, _HELD).values(wrapped=b"")
            ).rowcount
        if gone and not (self.database.shared or self.database.in_memory):
            with self.database.engine.connect() as connection:  # The WAL still holds the page with the key.
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _row(self, scope: str) -> sa.Row[Any] | None:
        with self.database.glance() as connection:
            return matching(connection, study_keys, scope=scope).first()
