"""A member's folder as one file under a passphrase, and the way back. This is a stored format."""

import os
import time
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from cryptography.exceptions import InvalidTag
from pydantic import AfterValidator

from cipherpool._internal.home.budgets import RESTORED, UNASSIGNED, Budgets
from cipherpool._internal.home.folder import NONCE, Home, Lock, Passphrase
from cipherpool._internal.home.store import File, Store
from cipherpool_core.crypto.identity import Identity
from cipherpool_core.errors import InputError, LimitError, VerificationError
from cipherpool_core.files import read_limited, write_private, writing_in
from cipherpool_core.record import Bytes32, Record
from cipherpool_core.text import size

LOST = (
    "A new key cannot open the old one's stored tables, results or open studies, cannot act as its custodian, and "
    "starts with no confirmed fingerprints and no record of what its budgets have spent."
)
MIN_PASSPHRASE = 12
MAX_BYTES = 500_000_000
_CONTEXT = b"cipherpool/1/backup"
_MARK = "backup.json"
_FOLDERS = ("trust", "budgets", "decisions", "tables", "studies", "recovery", "receipts", "read")
_KEPT = ("profile.json", RESTORED, UNASSIGNED, *_FOLDERS)
"""Precomputed randomness must never be used twice, so it is not among these."""


def _inside(name: str) -> str:
    parts = PurePosixPath(name).parts
    if not parts or parts[0] not in _KEPT or any(x == ".." or "\\" in x or ":" in x for x in parts):
        raise ValueError("is not a file of a member's folder")
    return name


class _Contents(Record):
    seed: Bytes32
    locked: bool
    made: float
    files: dict[Annotated[str, AfterValidator(_inside)], bytes]


class _Backup(Record):
    kind: Literal["cipherpool backup"]
    lock: Lock
    sealed: bytes


class _Made(File):
    time: float


def is_backed_up(home: Home) -> bool:
    return Store(home.path).read(_MARK, _Made) is not None


def back_up(home: Home, file: str | os.PathLike[str], passphrase: str, *, unlock: Passphrase = None) -> None:
    """Writes the key, the confirmed fingerprints, the budgets and all that is kept for studies to a new file.

    `unlock` is the identity's own passphrase, if it has one.
    """
    if len(passphrase) < MIN_PASSPHRASE:
        hint = "Whoever gets the file can try passphrases without limit. Six random words are enough."
        raise InputError(f"A backup's passphrase needs at least {MIN_PASSPHRASE} characters.", hint)
    seed, made = home.unlock(unlock).export_secret_seed(), time.time()
    try:
        paths = [x for name in _KEPT for x in _files(home.path / name) if not x.name.startswith(".")]
        if (total := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
            problem = f"{home.path} holds {size(total)}, and the limit for a backup is {size(MAX_BYTES)}."
            raise LimitError(problem, "Finish any upload that was interrupted, or delete some results.")
        files = {path.relative_to(home.path).as_posix(): path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    contents, lock = _Contents(seed=seed, locked=home.is_locked, made=made, files=files), Lock.new()
    sealed = lock.cipher(passphrase).encrypt(NONCE, contents.pack(), _CONTEXT)
    if not (target := Path(file).expanduser().absolute()).parent.is_dir():
        raise InputError(f"Cannot write {file}: there is no such folder.")
    with writing_in(target.parent):
        if not write_private(target, _Backup(kind="cipherpool backup", lock=lock, sealed=sealed).pack(), replace=False):
            raise InputError(f"{file} exists, and a backup never replaces a file.")
    Store(home.path).write(_MARK, _Made(time=made))


def _files(path: Path) -> list[Path]:
    """Unlike a glob, this fails at a folder that cannot be read."""
    if path.is_dir():
        return [file for child in path.iterdir() for file in _files(child)]
    return [path] * os.path.lexists(path)


def restore(home: Home, file: str | os.PathLike[str], passphrase: str) -> str:
    """Fills a folder that has no identity, and returns the fingerprint. A key that was locked gets this passphrase."""
    if home.has_identity:
        raise InputError(f"{home.path} already holds an identity.", "Restore into another --home.")
    try:
        outer = _Backup.unpack(read_limited(file, 2 * MAX_BYTES))
        contents = _Contents.unpack(outer.lock.cipher(passphrase).decrypt(NONCE, outer.sealed, _CONTEXT))
    except InvalidTag:
        raise InputError("The passphrase is wrong, or the backup is damaged.") from None
    except VerificationError:
        raise InputError(f"{file} is not a backup, or it is cut short, or a newer release made it.") from None
    with writing_in(home.path):
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in contents.files.items():
            write_private(home.path / name, content)
    Budgets(home).mark_restored(contents.made)
    Store(home.path).write(_MARK, _Made(time=contents.made))
    # The key comes last, so that a restore that is interrupted can be run again.
    return home.adopt(Identity(contents.seed), passphrase if contents.locked else None)
