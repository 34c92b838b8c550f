"""Reads and writes files that hold secrets, for callers that own a folder. No protocol calls this."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cipherpool_core.errors import InputError


def read_limited(path: str | os.PathLike[str], limit: int) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    return content


def write_private(path: Path, content: bytes | Iterable[bytes], replace: bool = True) -> bool:
    """Writes an owner-only file atomically and durably. Returns False if it exists and must not be replaced."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        return False
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)
    return True


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turns an `OSError` into an `InputError`, since the user can mend a full disk or a wrong permission."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
