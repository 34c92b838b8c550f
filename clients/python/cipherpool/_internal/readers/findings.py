"""What one pass over a table finds: problems, and notes on how it was read."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from cipherpool._internal.readers.arrays import Integers
from cipherpool_core.errors import DataError
from cipherpool_core.text import counted, printable

Read = TypeVar("Read")

LISTED = 5
"""The number of places that an error lists for each column and kind of problem."""


class Unfit(Exception):
    """A cell cannot be converted. The reason completes a sentence that starts with the cell, and never quotes it."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        self.reason, self.hint = reason, hint


@dataclass(frozen=True, repr=False)
class Flawed:
    """A cell that its source already knows to have no value, such as a spreadsheet's #DIV/0!."""

    text: str
    reason: str
    hint: str | None = None

    def __str__(self) -> str:
        return self.text


class Summary(NamedTuple):
    """A row of totals that was skipped, and its cells in the declared number columns."""

    position: int
    label: str
    cells: dict[str, str]
    certain: bool


def quoted(cell: object) -> str:
    text = str(cell)
    return '"' + printable(text if len(text) <= 60 else text[:57] + "...").replace("\n", "\\n") + '"'


@dataclass(repr=False)
class _Kind:
    count: int = 0
    places: list[tuple[int, str]] = field(default_factory=list)


class Findings:
    def __init__(self, name: str, unit: str) -> None:
        self.parts = [(0, name)]
        """For each file of the table, the number of rows in the files before it, and its name."""
        self._unit = unit
        self._kinds: dict[tuple[str | None, str], _Kind] = {}
        self.hints: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.skipped: Counter[str] = Counter()
        self.nulls: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each column, how many cells of each spelling were read as NULL."""
        self.summaries: deque[Summary] = deque()

    @property
    def failed(self) -> bool:
        return bool(self._kinds)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def row(self, position: int, reason: str, hint: str | None = None) -> None:
        self._add(None, Unfit(reason, hint), 1, [(position, f": {reason}")])

    def cells(self, column: str, unfit: Unfit, count: int, first: Iterable[tuple[int, object]]) -> None:
        """Records `count` cells that share a problem, given the positions and values of the first few."""
        places = [(at, f", column {printable(column)}: {quoted(cell)} {unfit.reason}") for at, cell in first]
        self._add(column, unfit, count, places)

    def each(
        self, column: str, read: Callable[[object], Read | None], values: list[object], index: Integers, at: Integers
    ) -> list[Read | None]:
        """Reads a column's distinct `values`, giving None for a NULL or unfit one. `index` maps rows to values."""
        outcomes: list[Read | None] = []
        problems: dict[str, tuple[Unfit, list[int]]] = {}
        for number, (cell, count) in enumerate(zip(values, np.bincount(index).tolist(), strict=True)):
            try:
                if (outcome := read(cell)) is None:
                    self.nulls[column]["" if cell is None else str(cell).strip()] += count
                outcomes.append(outcome)
            except Unfit as unfit:
                outcomes.append(None)
                problems.setdefault(unfit.reason, (unfit, []))[1].append(number)
        for problem, numbers in problems.values():
            rows = np.flatnonzero(np.isin(index, numbers))
            self.cells(column, problem, len(rows), [(int(at[row]), values[index[row]]) for row in rows[:LISTED]])
        return outcomes

    def misfits(self) -> set[int]:
        """Returns the first few positions of the cells that are not of their column's type at all."""
        return {at for (_, why), kind in self._kinds.items() if why.startswith("is not") for at, _ in kind.places}

    def error(self) -> DataError:
        lines = []
        for (column, _), kind in sorted(self._kinds.items(), key=lambda item: item[1].places[0][0]):
            for at, text in kind.places:
                before, name = next(part for part in reversed(self.parts) if part[0] < at)
                lines.append(f"{name}, {self._unit} {at - before}{text}.")
            if rest := kind.count - len(kind.places):
                where = f" in column {printable(column)}" if column else ""
                lines.append(f"... and {counted(rest, 'more ' + self._unit)} like that{where}.")
        return DataError("\n".join(lines), "\n".join(self.hints) or None)

    def _add(self, column: str | None, unfit: Unfit, count: int, places: list[tuple[int, str]]) -> None:
        kind = self._kinds.setdefault((column, unfit.reason), _Kind())
        kind.count += count
        kind.places = sorted(kind.places + places)[:LISTED]
        if unfit.hint:
            self.hints[unfit.hint] = None
