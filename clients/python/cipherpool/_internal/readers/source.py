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
"""A column's cells, as text or typed values. A list holds Python values of mixed types."""


@dataclass(frozen=True, repr=False)
class Batch:
    columns: Mapping[str, RawColumn]
    positions: Integers
    fraction: float
    """How much of the source has been read, or 0 if that is unknown."""
    ending: Sequence[str]
    """Every cell of the batch's last row, including those of undeclared columns."""


class Source(ABC):
    name: str
    unit = "row"
    """What a position counts: line or row."""
    favours_point = True
    """Whether the format itself suggests that a point is a decimal mark."""
    laid_out = False
    """Whether the source may have titles, notes and totals around its rows. `batches` leaves them out."""

    @abstractmethod
    def headers(self) -> list[str]:
        """Returns the header, as far as it can be told without a study."""

    @abstractmethod
    def batches(self, fields: Mapping[str, Field], findings: Findings) -> Iterator[Batch]:
        """Yields one pass over the rows, in batches that are never empty. Several passes may be open at once."""


Part: TypeAlias = tuple[Mapping[str, RawColumn], Iterable[object]]
"""The declared columns of some rows, and every cell of the last of those rows."""


def numbered(parts: Iterable[Part], rows: int = 0) -> Iterator[Batch]:
    """Yields the parts as batches with consecutive row numbers, for a source in which every row is data."""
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
    """Normalises a header. It keeps each word break, since q1_1 is not Q11, and any hyphen that may be a minus."""
    text = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header) if at_capitals else header)
    text = re.sub(r"(?<=[^\W_])(?:[ _]+(?=[^\W_])| ?- ?(?=[^\W\d_]))|(?<=\d)-(?=\d)", " ", text)
    return re.sub(r"(?<=\d) (?=[^\W\d])|(?<=[^\W\d]) (?=\d)", "", text)


def matches(found: Sequence[str], fields: Mapping[str, Field]) -> dict[str, list[int]]:
    """Returns, for each declared column, the positions of the headers that match it most closely."""
    result: dict[str, list[int]] = {name: [] for name in fields}
    for key in (str.strip, fold, _words, partial(_words, at_capitals=True)):
        index: dict[str, list[int]] = {}
        for position, header in enumerate(found):
            index.setdefault(key(header), []).append(position)
        # A header that matches one column closely is not given to another column by a looser match.
        taken = {position for positions in result.values() for position in positions}
        for name, field in fields.items():
            result[name] = result[name] or [at for at in index.get(key(field.header), ()) if at not in taken]
    return result


def locate(found: Sequence[str], fields: Mapping[str, Field], place: str, findings: Findings) -> dict[str, int]:
    """Returns the position of each declared column. Raises if one matches no header, or several."""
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
