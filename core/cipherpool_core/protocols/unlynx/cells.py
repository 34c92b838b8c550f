"""How a record is laid out in ciphertexts, and which of them a question needs.

Each column has a token, which is a point that stands for its value, and a bit that says whether it has one. A text
column also has its text, in points, and a number has its limbs. A row is all its points, and then all its numbers.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cipherpool_core._native import ElGamal
from cipherpool_core.bounds import Bounds
from cipherpool_core.errors import DataError
from cipherpool_core.plan.equalities import Equalities, Test
from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.protocols.unlynx.limbs import Limbs, Range
from cipherpool_core.study import Column, Table
from cipherpool_core.text import printable

if TYPE_CHECKING:
    import pyarrow as pa

POINT = 32
CIPHERTEXT = 2 * POINT
CARRIED = 30
TOTAL_BITS = 40

Cell = int | str | None
"""A cell's value: an integer code, text, or None for NULL."""


def token(cell: Cell) -> bytes:
    """Returns a cell's token: any code in the clear, then a hash, so that no relation between two points is known."""
    shown = b"\0" if cell is None else b"\1" if isinstance(cell, str) else b"\2" + cell.to_bytes(8, "big", signed=True)
    hashed = b"cipherpool token" + shown + (cell.encode() if isinstance(cell, str) else b"")
    return shown + hashlib.shake_256(hashed).digest(CARRIED - len(shown))


def _scrambled(text: bytes, token: bytes) -> bytes:
    """Masks or unmasks text by its token. Two values then share no point, so text tags show no more than token tags."""
    return bytes(
        a ^ b for a, b in zip(text, hashlib.shake_256(b"cipherpool text" + token).digest(len(text)), strict=True)
    )


def carried(points: bytes) -> bytes:
    return b"".join(points[at + 1 : at + 1 + CARRIED] for at in range(0, len(points), POINT))


@dataclass(frozen=True)
class Field:
    name: str
    column: Column
    texts: int
    """The number of points that carry the column's text."""

    limbs: Limbs | None

    @property
    def ranges(self) -> tuple[Range, ...]:
        return ((0, 1), *(self.limbs.ranges if self.limbs else ()))

    def points(self, cell: Cell) -> bytes:
        text = cell.encode() if isinstance(cell, str) else b""
        if len(text) > self.texts * CARRIED:
            raise DataError(
                printable(f"{self.name} has the value {str(cell)[:80]}, of more than {self.texts * CARRIED} bytes."),
                "The study's author can raise text_bytes.",
            )
        return ElGamal.embed(token(cell) + _scrambled(text.ljust(self.texts * CARRIED, b"\0"), token(cell)))

    def numbers(self, cell: Cell) -> list[int]:
        value = self.column.categories[cell] if self.column.values and isinstance(cell, int) else cell
        return [int(cell is not None), *(self.limbs.of(value if isinstance(value, int) else 0) if self.limbs else ())]

    def cell_of(self, node: Expr, value: Datum) -> Cell:
        """Returns the cell for a constant of the query. An impossible number becomes text, which matches no row."""
        if value is None or isinstance(value, tuple):
            return None
        if self.texts:
            return self.column.normalised(str(value))
        if self.column.values:
            return node.labels.index(value) if value in node.labels else ""
        assert not isinstance(value, str)
        code = value * node.denominator
        return int(code) if code == int(code) and self.column.low <= code <= self.column.high else ""

    def value_in(self, node: Expr, points: bytes) -> Datum:
        """Returns the value that the points encode. Raises `ValueError` unless they encode a value of the column."""
        shown = carried(points[:POINT])
        text = _scrambled(carried(points[POINT:]), shown).rstrip(b"\0")
        code = int.from_bytes(shown[1:9], "big", signed=True)
        cell = None if not shown[0] else text.decode() if self.texts else code
        if self.points(cell) != points or (isinstance(cell, int) and not self.column.low <= cell <= self.column.high):
            raise ValueError
        if isinstance(cell, int):
            return node.labels[cell] if self.column.values else node.over(cell)
        return cell


def _limbs(column: Column, rows: int) -> Limbs | None:
    numbers = [x for x in column.categories if isinstance(x, int)]
    if column.type in ("integer", "decimal") or (column.type == "key" and column.has_code):
        numbers = [column.low, column.high]
    return Limbs.within(Bounds(min(0, *numbers), max(0, *numbers)), rows, TOTAL_BITS) if numbers else None


class Cells:
    def __init__(self, table: Table, rows: int, text_bytes: int) -> None:
        """`rows` is the greatest number of rows that the parties can have together."""
        self.fields = {
            name: Field(name, column, 0 if column.has_code else -(-text_bytes // CARRIED), _limbs(column, rows))
            for name, column in table.columns.items()
        }
        counts = [1 + x.texts for x in self.fields.values()] + [len(x.ranges) for x in self.fields.values()]
        spans = list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts, initial=0))))
        self.points_of = dict(zip(self.fields, spans, strict=False))
        self.numbers_of = dict(zip(self.fields, spans[len(self.fields) :], strict=True))
        self.ranges = [x for field in self.fields.values() for x in field.ranges]
        self.width = sum(counts)
        self.points = self.width - len(self.ranges)

    def encode(self, batches: "Sequence[pa.Table]") -> tuple[bytes, list[int]]:
        """Returns the points of every row, and the numbers of every row."""
        points, numbers = [], []
        for batch in batches:
            known: list[dict[Cell, tuple[bytes, list[int]]]] = [{} for _ in self.fields]
            for row in zip(*(batch[name].to_pylist() for name in self.fields), strict=True):
                for field, own, cell in zip(self.fields.values(), known, row, strict=True):
                    if cell not in own:
                        own[cell] = field.points(cell), field.numbers(cell)
                    points.append(own[cell][0])
                    numbers += own[cell][1]
        return b"".join(points), numbers


@dataclass(frozen=True)
class Selection:
    """The ciphertexts of a row that one question uses: the tokens that it compares, the text of its keys, its sums."""

    cells: Cells
    question: Equalities

    def field(self, column: Expr) -> Field:
        return self.cells.fields[str(column.value)]

    @cached_property
    def labels(self) -> list[int]:
        return [at for key in self.question.keys for at in self.cells.points_of[str(key.value)]]

    @cached_property
    def sums(self) -> list[int]:
        blocks = ((self.cells.numbers_of[str(x.value)], block) for block, x in self.question.blocks if x)
        return [at for numbers, block in blocks for at in (numbers if block.summands else numbers[:1])]

    @cached_property
    def tests(self) -> dict[int, list[Test]]:
        """Returns the places to tag, each with its tests. Every point of a group key is tagged, so a party that sends a
        true token with false text makes a group of its own, and spoils nobody's label.
        """
        found: dict[int, list[Test]] = {place: [] for place in self.labels}
        for test in self.question.tests:
            found.setdefault(self._token(test), []).append(test)
        return found

    @cached_property
    def places(self) -> list[int]:
        """Returns the places of the ciphertexts that are shuffled."""
        return [*self.tests, *dict.fromkeys(self.sums)] or [0]  # A bare COUNT(*) needs rows too.

    def description(self) -> list[object]:
        """Returns what the selection adds to the study's digest."""
        fields = [(x.name, x.texts, x.limbs and astuple(x.limbs)) for x in self.cells.fields.values()]
        return [CARRIED, fields, self.labels, self.sums, self.places]

    def pick(self, shuffled: bytes, places: Sequence[int]) -> bytes:
        """Returns the ciphertexts at these places of each shuffled row."""
        rows = np.frombuffer(shuffled, f"V{CIPHERTEXT}").reshape(-1, len(self.places))
        return rows[:, list(map(self.places.index, places))].tobytes()

    def to_tag(self, shuffled: bytes) -> Iterator[bytes]:
        """Yields each tagged place's ciphertexts, followed by the constants' tokens, which need no encryption."""
        for place, tests in self.tests.items():
            cells = (self.field(column).cell_of(column, value) for column, value in tests)
            yield self.pick(shuffled, [place]) + b"".join(bytes(POINT) + ElGamal.embed(token(x)) for x in cells)

    def groups(self, tags: Sequence[bytes], rows: int) -> list[int | None]:
        """Returns each row's group, numbered in order of first appearance, or None for a row that the filter drops."""
        columns = {place: np.frombuffer(own, f"V{POINT}") for place, own in zip(self.tests, tags, strict=True)}

        places = {test: rows + at for tests in self.tests.values() for at, test in enumerate(tests)}

        def holds(test: Test) -> Any:
            column = columns[self._token(test)]
            return column[:rows] == column[places[test]]

        passes = np.broadcast_to(self.question.passes(holds), rows).tolist()
        numbers: dict[tuple[bytes, ...], int] = {}
        keyed = zip(passes, *(columns[place][:rows].tolist() for place in self.labels), strict=True)
        return [numbers.setdefault(tuple(key), len(numbers)) if passed else None for passed, *key in keyed]

    def _token(self, test: Test) -> int:
        return self.cells.points_of[str(test[0].value)][0]
