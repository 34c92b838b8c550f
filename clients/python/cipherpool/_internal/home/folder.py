"""One member's folder: its key, its gateway, the fingerprints it has confirmed, and its per-study keys."""

import os
import secrets
import unicodedata
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from pydantic import Field

from cipherpool._internal.home.store import File, Store
from cipherpool_core.crypto.identity import (
    Identity,
    checked_name,
    digest,
    fingerprint,
    fingerprint_bytes,
    fingerprint_text,
)
from cipherpool_core.errors import InputError, TrustError
from cipherpool_core.record import Bytes32, Record

Passphrase = str | Callable[[], str] | None


class Lock(Record):
    """The parameters for deriving a passphrase's key: Argon2id, with the second setting that RFC 9106 recommends."""

    salt: Bytes32
    memory_kib: Annotated[int, Field(ge=32, le=1 << 22)] = 1 << 16
    iterations: Annotated[int, Field(ge=1, le=100)] = 3

    @classmethod
    def new(cls) -> "Lock":
        return cls(salt=secrets.token_bytes(32))

    def cipher(self, passphrase: str) -> AESGCM:
        kdf = Argon2id(salt=self.salt, length=32, iterations=self.iterations, lanes=4, memory_cost=self.memory_kib)
        return AESGCM(kdf.derive(unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")))


class _IdentityFile(File):
    root: Bytes32
    seed: bytes
    lock: Lock | None = None


class Profile(File):
    url: str
    name: str
    gateway: str
    root: str = ""
    """The gateway's root certificate as PEM text, if no public authority issues its certificates."""


class _Kept(File):
    sealed: bytes


class _Seen(File):
    revision: int


class _Trusted(File):
    name: str
    fingerprint: str


NONCE = bytes(12)  # A fresh salt makes each key single-use.


class Home:
    """A member's folder. By default it is `$CIPHERPOOL_HOME`, or else `~/.config/cipherpool`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
        self.path = Path(path or os.environ.get("CIPHERPOOL_HOME") or config / "cipherpool").expanduser()
        self._store = Store(self.path)

    def create_identity(self, passphrase: str | None = None) -> str:
        """Makes a random key, and returns its fingerprint. An existing key is never replaced."""
        return self.adopt(Identity(), passphrase)

    def adopt(self, identity: Identity, passphrase: str | None) -> str:
        seed, lock = identity.export_secret_seed(), None
        if passphrase:
            lock = Lock.new()
            seed = lock.cipher(passphrase).encrypt(NONCE, seed, identity.root)
        if not self._store.write(
            "identity.json", _IdentityFile(root=identity.root, seed=seed, lock=lock), replace=False
        ):
            raise InputError(f"{self.path} already holds an identity.", "For another one, choose another --home.")
        return fingerprint(identity.root)

    @property
    def has_identity(self) -> bool:
        return (self.path / "identity.json").exists()

    @property
    def is_locked(self) -> bool:
        return self._identity_file().lock is not None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self._identity_file().root)

    def trust(self, name: str, fingerprint: str, replace: bool = False) -> None:
        """Records that `name` has confirmed this fingerprint to you, by some way other than the gateway."""
        entry = _Trusted(name=checked_name(name), fingerprint=fingerprint_text(fingerprint_bytes(fingerprint)))
        if not replace and self.trusted().get(name.lower(), entry.fingerprint) != entry.fingerprint:
            raise TrustError(
                f"Another fingerprint is already confirmed for {name}.",
                f"If {name} tells you that its key has changed, add --replace.",
            )
        self._store.write(f"trust/{name.lower()}.json", entry)

    def trusted(self) -> dict[str, str]:
        """Returns the confirmed fingerprints, by name in lower case."""
        entries = (self._store.read(f"trust/{path.name}", _Trusted) for path in sorted(self.path.glob("trust/*.json")))
        return {entry.name.lower(): entry.fingerprint for entry in entries if entry}

    def unlock(self, passphrase: Passphrase = None) -> Identity:
        """Returns the secret key. A callable `passphrase` is called only if CIPHERPOOL_PASSPHRASE gives none."""
        stored = self._identity_file()
        seed = stored.seed
        if stored.lock:
            text = passphrase if isinstance(passphrase, str) else os.environ.get("CIPHERPOOL_PASSPHRASE")
            if not text and callable(passphrase):
                text = passphrase()
            if not text:
                raise InputError("This identity is locked.", "Give its passphrase in CIPHERPOOL_PASSPHRASE.")
            try:
                seed = stored.lock.cipher(text).decrypt(NONCE, seed, stored.root)
            except InvalidTag:
                raise InputError("The passphrase is wrong.") from None
        identity = Identity(seed)
        if identity.root != stored.root:
            raise InputError(f"{self.path / 'identity.json'} is damaged.", "Restore it from a backup.")
        return identity

    def profile(self) -> Profile | None:
        return self._store.read("profile.json", Profile)

    def save_profile(self, profile: Profile) -> None:
        self._store.write("profile.json", profile)

    def keep(self, identity: Identity, scope: str, step: str, state: bytes) -> bytes:
        """Stores what a step made, sealed to the identity. The first state to be stored wins, and is returned."""
        sealed = identity.card("self").seal(state, digest("kept", scope, step))
        first = self._store.write(f"studies/{scope}/{step}.json", _Kept(sealed=sealed), replace=False)
        return state if first else self.kept(identity, scope, step) or state

    def drop(self, scope: str, step: str) -> None:
        (self.path / f"studies/{scope}/{step}.json").unlink(missing_ok=True)

    def forget(self, scope: str, *but: str) -> None:
        """Deletes what is kept for a study, except under names that match these patterns."""
        for path in self.path.glob(f"studies/{scope}/*.json"):
            if not any(fnmatchcase(path.stem, pattern) for pattern in but):
                path.unlink(missing_ok=True)

    def kept(self, identity: Identity, scope: str, step: str) -> bytes | None:
        stored = self._store.read(f"studies/{scope}/{step}.json", _Kept)
        return identity.unseal(stored.sealed, digest("kept", scope, step)) if stored else None

    def releases_read(self, scope: str) -> int:
        """Returns how many releases a study had when this machine last read its result."""
        seen = self._store.read(f"read/{scope}.json", _Seen)
        return seen.revision if seen else 0

    def note_read(self, scope: str, releases: int) -> None:
        if releases > self.releases_read(scope):
            self._store.write(f"read/{scope}.json", _Seen(revision=releases))

    def revision(self, table: str) -> int:
        """Returns the latest revision of a stored table that this machine has seen."""
        seen = self._store.read(f"tables/{table}.json", _Seen)
        return seen.revision if seen else 0

    def note_revision(self, table: str, revision: int) -> None:
        self._store.write(f"tables/{table}.json", _Seen(revision=revision))

    def is_spoilt(self, table: str) -> bool:
        """Returns whether a result has failed its checks under this stored table's key."""
        return self._store.read(f"tables/{table}.spoilt.json", File) is not None

    def note_spoilt(self, table: str) -> None:
        self._store.write(f"tables/{table}.spoilt.json", File())

    def __repr__(self) -> str:
        return f"Home({str(self.path)!r})"

    def _identity_file(self) -> _IdentityFile:
        stored = self._store.read("identity.json", _IdentityFile)
        if stored is None:
            raise InputError(f"There is no identity in {self.path}.", "Make one with: cipherpool identity new")
        return stored
