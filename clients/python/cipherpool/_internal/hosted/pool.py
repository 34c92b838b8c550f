"""A client's Paillier key, and its precomputed encryptions of zero (Subramaniam et al., section 3.3).

An encryption that was used twice would show the host the difference of two selections. So a block is deleted, durably,
before any of it is used. A block that is restored from a backup has a new change time, and is discarded.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cipherpool._internal.home.folder import Home
from cipherpool_core.crypto import paillier
from cipherpool_core.crypto.identity import Identity, digest
from cipherpool_core.errors import VerificationError
from cipherpool_core.files import sync_folder, write_private, writing_in
from cipherpool_core.record import Record

BLOCK = 1024


class _Block(Record):
    noises: bytes


class Pool:
    def __init__(self, home: Home, identity: Identity, bits: paillier.Bits, wanted: int = 0) -> None:
        """`wanted` is how many encryptions the caller will take in all."""
        place = (identity, "paillier", f"key-{bits}")
        secret = home.kept(*place) or home.keep(*place, paillier.SecretKey.generate(bits).export_secret())
        self.key = paillier.SecretKey.load(secret)
        self._identity, self._wanted, self._spare = identity, wanted, b""
        self._folder = home.path / "precomputed" / str(bits)

    def __len__(self) -> int:
        return sum(int(path.stem.rpartition("-")[2]) for path in self._folder.glob("*.block"))

    def fill(self, count: int, progress: Callable[[float], None] | None = None) -> None:
        for done in range(0, count, BLOCK):
            size = min(BLOCK, count - done)
            path = self._folder / f"{secrets.token_hex(16)}-{size}.block"
            block = _Block(noises=self.key.noises(size, count)).pack()
            with writing_in(self._folder):
                write_private(path, self._identity.card("self").seal(block, self._context(path)))
                write_private(path.with_suffix(".born"), _birth(path))
            if progress:
                progress((done + size) / count)

    def take(self, count: int) -> bytes:
        """Returns `count` encryptions of zero: stored ones while they last, and then fresh ones."""
        width, blocks = self.key.public.width, self._folder.glob("*.born")
        while len(self._spare) < count * width and (born := next(blocks, None)):
            self._spare += self._claim(born.with_suffix(".block"))
        taken, self._spare = self._spare[: count * width], self._spare[count * width :]
        self._wanted -= count
        lacking = count - len(taken) // width
        return taken + self.key.noises(lacking, lacking + self._wanted) if lacking else taken

    def _claim(self, path: Path) -> bytes:
        """Deletes a block and returns its encryptions. If processes race, only the one that deletes it gets them."""
        with suppress(OSError, VerificationError):
            sealed, original = path.read_bytes(), _birth(path) == path.with_suffix(".born").read_bytes()
            path.unlink()
            path.with_suffix(".born").unlink()
            sync_folder(self._folder)
            return _Block.unpack(self._identity.unseal(sealed, self._context(path))).noises if original else b""
        return b""

    def _context(self, path: Path) -> bytes:
        return digest("precomputed", paillier.to_bytes(self.key.public.n), path.name)


def _birth(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_ino} {status.st_ctime_ns}".encode()
