"""Reads and writes the versioned records in a member's folder. Each is written atomically, and is owner-only."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import ValidationError

from cipherpool_core.errors import InputError
from cipherpool_core.files import write_private, writing_in
from cipherpool_core.record import Record


class File(Record):
    version: Literal[1] = 1


Stored = TypeVar("Stored", bound=File)


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, name: str, form: type[Stored]) -> Stored | None:
        path = self._path / name
        try:
            return form.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise InputError(f"{path} is damaged, or was written by a newer release.") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    def write(self, name: str, content: File, replace: bool = True) -> bool:
        """Writes a record. Returns False if it exists and must not be replaced."""
        with writing_in(self._path):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            return write_private(self._path / name, f"{content.model_dump_json(indent=2)}\n".encode(), replace)

    def remove(self, name: str) -> None:
        with writing_in(self._path):
            (self._path / name).unlink(missing_ok=True)

    def names(self, folder: str) -> list[str]:
        """Returns the names of the records in a folder, without their suffix."""
        path = self._path / folder
        try:  # A glob would take a folder that cannot be read for an empty one.
            return sorted(file.stem for file in path.iterdir() if file.suffix == ".json")
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    @contextmanager
    def locked(self, folder: str, busy: str = "") -> Iterator[None]:
        """Keeps other processes out while a record is read and written back. `busy` is said in place of a wait."""
        from filelock import FileLock, Timeout  # It is slow to import, and few commands need it.

        with ExitStack() as held:
            with writing_in(self._path):
                self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(self._path / f"{folder}.lock", 0 if busy else -1, mode=0o600))
                except Timeout:
                    raise InputError(f"{busy} in {self._path}.") from None
            yield
