"""What a source of rows must offer, and how the declared columns are found among its headers."""

import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from cipherpool._internal.readers.arrays import Integers
from cipherpool._internal.readers.cells.keys import UNDECODED
from cipherpool._internal.readers.cells.labels import fold
from cipherpool._internal.readers.cells.meaning import Field
from cipherpool._internal.readers.findings import Findings, quoted
from cipherpool._internal.readers.settings import setting
from cipherpool_core.errors import DataError
from cipherpool_core.text import printable

BATCH_ROWS = 100_000

RawColumn: TypeAlias = pa.Array | list[object]
"""Text or typed values. A list holds Python values of mixed types."""


@dataclass(frozen=True, repr=False)
class Batch:
    columns: Mapping[str, RawColumn]
    positions: Integers
    fraction: float
    """How much of the source has been read, or 0 if that is unknown."""
    ending: Sequence[str]
    """The whole of the last row."""


class Source(ABC):
    name: str
    unit = "row"
    """What a position counts: line or row."""
    favours_point = True
    """The format itself suggests that a point is a decimal mark."""
    laid_out = False
    """It may have titles, notes and totals around its rows, which `batches` leaves out."""

    @abstractmethod
    def headers(self) -> list[str]:
        """The header, as far as it can be told without a study."""

    @abstractmethod
    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        """One pass, in batches that are never empty. Passes may overlap."""


Part: TypeAlias = tuple[Mapping[str, RawColumn], Iterable[object]]
"""Some rows' declared columns, and the whole of the last row."""


def numbered(parts: Iterable[Part], rows: int = 0) -> Iterator[Batch]:
    """The batches of a source in which every row is data."""
    end = 0
    for columns, last in parts:
        start, end = end, end + len(next(iter(columns.values())))
        ending = ["" if cell is None else str(cell) for cell in last]
        yield Batch(columns, np.arange(start + 1, end + 1), end / rows if rows else 0.0, ending)


class File:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = printable(os.fspath(path))
        self.path = path

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            if not stat.S_ISREG(os.stat(self.path).st_mode):
                raise DataError(f"{self.name} is not a regular file.", "Save it first: it may be read twice.")
            with open(self.path, "rb") as stream:
                yield stream
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror}.") from None


def _words(header: str, at_capitals: bool = False) -> str:
    """Every break between words is kept, since q1_1 is not Q11, and so is a hyphen that may be a minus."""
    text = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header) if at_capitals else header)
    text = re.sub(r"(?<=[^\W_])(?:[ _]+(?=[^\W_])| ?- ?(?=[^\W\d_]))|(?<=\d)-(?=\d)", " ", text)
    return re.sub(r"(?<=\d) (?=[^\W\d])|(?<=[^\W\d]) (?=\d)", "", text)


def matches(found: Sequence[str], fields: Mapping[str, Field]) -> dict[str, list[int]]:
    """For each declared column, the positions of the headers that match it most closely."""
    result: dict[str, list[int]] = {name: [] for name in fields}
    for key in (str.strip, fold, _words, partial(_words, at_capitals=True)):
        index: dict[str, list[int]] = {}
        for position, header in enumerate(found):
            index.setdefault(key(header), []).append(position)
        # A header that is one column's by a closer match is not also another's by a looser one.
        taken = {position for positions in result.values() for position in positions}
        for name, field in fields.items():
            result[name] = result[name] or [at for at in index.get(key(field.header), ()) if at not in taken]
    return result


def locate(found: Sequence[str], fields: Mapping[str, Field], place: str, findings: Findings) -> dict[str, int]:
    """The position of each declared column."""
    result = matches(found, fields)
    problems = []
    for name, positions in result.items():
        header = quoted(fields[name].header) + (f" (for {printable(name)})" if fields[name].header != name else "")
        if not positions:
            problems.append(f"{place}: no column is headed {header}.")
        elif len(positions) > 1:
            first, second = (position + 1 for position in positions[:2])
            problems.append(f"{place}: columns {first} and {second} both match the header {header}.")
        elif found[positions[0]].strip() != fields[name].header:
            findings.note(f"Read the column headed {quoted(found[positions[0]].strip())} as {name}.")
    if problems:
        hint = "Change the header, or set " + setting("columns: {NAME: {source: YOUR HEADER}}")
        raise DataError("\n".join(problems), hint + (f"\n{UNDECODED.hint}" if "\ufffd" in "".join(found) else ""))
    return {name: positions[0] for name, positions in result.items()}
