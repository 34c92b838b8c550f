"""A table host's folder: its tables, and its allow-list. The owner's commands write it, and the server reads it.

A table is one file: its values as 64-bit integers, row by row; its ids; its `_Trailer`; and that record's length.
Nothing else in core calls this.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from cipherpool_core.crypto.identity import WireName
from cipherpool_core.errors import InputError, NotFoundError, StateError, VerificationError
from cipherpool_core.files import write_private
from cipherpool_core.record import Count, Record
from cipherpool_core.subjects.hosted.facts import MAX_ID_BYTES, Allowance, Rights, TableFacts

_LENGTH = struct.Struct("<Q")


class Grant(Rights):
    """One client of the allow-list."""

    version: Literal[1, 2] = 2
    """Release 0.1.0 reads only version 1, and so shuts out a client whose limits it would ignore."""

    name: WireName
    fingerprint: str
    queries: Count
    """The client's total budget of queries, including those that it has spent."""


class _Ids(Record):
    ids: list[str]


class _Trailer(Record):
    facts: TableFacts
    id_bytes: Count


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def table_file(self, name: str) -> Path:
        return self.path / f"{name.lower()}.table"

    def grant_file(self, name: str) -> Path:
        return self.path / f"{name.lower()}.client.json"

    def put(
        self, name: str, rows: Iterable[NDArray[np.int64]], end: Callable[[], tuple[TableFacts, list[str]]]
    ) -> None:
        """Writes a table atomically. `end` is called once the rows are read."""

        def content() -> Iterator[bytes]:
            yield from (block.astype("<i8").tobytes() for block in rows)
            facts, ids = end()
            if len(packed := _Ids(ids=ids).pack()) > MAX_ID_BYTES:
                raise InputError(f"A table's ids may take at most {MAX_ID_BYTES:,} bytes.")
            trailer = _Trailer(facts=facts, id_bytes=len(packed)).pack()
            yield from (packed, trailer, _LENGTH.pack(len(trailer)))

        write_private(self.table_file(name), content())

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("*.table"))

    def tables(self) -> list[TableFacts]:
        found = []
        for name in self.names():
            with suppress(NotFoundError):  # It is being dropped.
                found.append(self.facts(name))
        return found

    def facts(self, name: str) -> TableFacts:
        with self._open(name) as (_, trailer):
            return trailer.facts

    def ids(self, table: TableFacts) -> list[str]:
        with self._open(table.name, table.version) as (file, trailer):
            file.seek(8 * table.rows * len(table.columns))
            return _Ids.unpack(file.read(trailer.id_bytes)).ids

    def values(self, table: str, version: str, column: str, rows: range) -> NDArray[np.int64]:
        with self._open(table, version) as (file, trailer):
            names = list(trailer.facts.columns)
            file.seek(8 * len(names) * rows.start)
            block = np.frombuffer(file.read(8 * len(names) * len(rows)), "<i8").reshape(len(rows), len(names))
        return block[:, names.index(column)]

    def allow(self, grant: Grant) -> None:
        write_private(self.grant_file(grant.name), f"{grant.model_dump_json(indent=2)}\n".encode())

    def grant(self, name: str) -> Grant | None:
        try:
            return Grant.model_validate_json(self.grant_file(name).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            raise InputError(f"The host cannot read its allow-list's entry for {name}.") from None

    def grants(self) -> Sequence[Grant]:
        names = (path.name.removesuffix(".client.json") for path in sorted(self.path.glob("*.client.json")))
        return [grant for name in names if (grant := self.grant(name))]

    @contextmanager
    def _open(self, name: str, version: str | None = None) -> Iterator[tuple[BinaryIO, _Trailer]]:
        """Opens a table's file and reads its trailer. The errors go to clients, and so name no path."""
        try:
            with self.table_file(name).open("rb") as file:
                trailer = _read_trailer(file)
                if version not in (None, trailer.facts.version):
                    raise StateError(f"The table {name} has been replaced by a new version.")
                yield file, trailer
        except FileNotFoundError:
            raise NotFoundError(f"The host has no table {name}.") from None
        except (OSError, VerificationError):
            raise InputError(f"The file of the table {name} is unreadable, damaged, or of a newer release.") from None


class HostedFolder(Folder):
    """The folder as one step sees it, together with the client's allowance."""

    def __init__(self, path: Path, allowance: Allowance) -> None:
        super().__init__(path)
        self.allowance = allowance

    def names(self) -> list[str]:
        return list(filter(self.allowance.covers, super().names()))


def _read_trailer(file: BinaryIO) -> _Trailer:
    end = file.seek(-_LENGTH.size, os.SEEK_END)
    (length,) = _LENGTH.unpack(file.read())
    start = file.seek(max(0, end - length))
    trailer = _Trailer.unpack(file.read(end - start))
    if start != 8 * trailer.facts.rows * len(trailer.facts.columns) + trailer.id_bytes:
        raise VerificationError("Its length is wrong.")
    return trailer
