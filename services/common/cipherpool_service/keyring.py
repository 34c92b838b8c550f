"""A server's keys, in files apart from its database.

What a step keeps is stored in the database under a wrapping key of its study. Destroying that key voids
every copy, backups included, so a restored database cannot give a second release.
"""

import os
import secrets
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cipherpool_core.files import sync_folder, write_private
from cipherpool_core.identity import Identity
from cipherpool_core.record import Bytes32, Record

_NONCE = 12


class KeyFile(Record):
    secret: Bytes32


class Wrapped(Record):
    nonce: bytes
    ciphertext: bytes


def _secret(path: Path) -> bytes:
    """The secret in a file, made on first use."""
    if not path.exists():
        write_private(path, KeyFile(secret=secrets.token_bytes(32)).pack(), replace=False)
    return KeyFile.unpack(path.read_bytes()).secret


class Keyring:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.identity = Identity(_secret(folder / "identity"))
        self._studies = folder / "studies"

    def wrap(self, scope: str, label: str, state: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE)
        ciphertext = AESGCM(_secret(self._studies / scope)).encrypt(nonce, state, label.encode())
        return Wrapped(nonce=nonce, ciphertext=ciphertext).pack()

    def unwrap(self, scope: str, label: str, packed: bytes) -> bytes | None:
        """None once the study's key is gone."""
        wrapped = Wrapped.unpack(packed)
        try:
            key = KeyFile.unpack((self._studies / scope).read_bytes()).secret
            return AESGCM(key).decrypt(wrapped.nonce, wrapped.ciphertext, label.encode())
        except (FileNotFoundError, InvalidTag):
            return None

    def scopes(self) -> list[str]:
        return sorted({path.stem for path in self._studies.glob("[0-9a-f]*")})

    def releases(self, scope: str) -> int:
        """How many releases have left. A database that knows of fewer has been rolled back."""
        return max((int(path.suffix[1:]) for path in self._studies.glob(f"{scope}.*")), default=0)

    def note_releases(self, scope: str, count: int) -> None:
        """The count is in a file's name, so a replica that is late cannot lower it."""
        if count > (before := self.releases(scope)):
            write_private(self._studies / f"{scope}.{count}", b"")
            (self._studies / f"{scope}.{before}").unlink(missing_ok=True)

    def destroy(self, scope: str) -> None:
        self._erase(scope)
        for path in self._studies.glob(f"{scope}.*"):
            path.unlink(missing_ok=True)

    def _erase(self, scope: str) -> None:
        path = self._studies / scope
        try:
            with path.open("r+b") as file:
                path.unlink()
                file.write(bytes(os.fstat(file.fileno()).st_size))
                file.flush()
                os.fsync(file.fileno())
        except FileNotFoundError:
            return
        sync_folder(self._studies)
