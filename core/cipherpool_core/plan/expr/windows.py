"""Window functions over the rows of an answer. They see the rows that HAVING keeps and that are not withheld."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple, cast

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import NUMBERS, Datum, Expr, Refusal, walk

MAX_OFFSET = 30
"""The most rows by which LAG, LEAD and a frame may reach from their own."""

RANKINGS = ("row_number", "rank", "dense_rank")
_MOST_ROWS = 2**20
Known = dict[Expr, Datum]
Frame = Literal["partition", "peers", "row"]
"""Where a frame that starts with its partition ends: with the partition, the row's last peer, or the row itself."""


@dataclass(frozen=True)
class Ordering:
    expression: Expr
    descending: bool
    nulls_first: bool


def in_order(rows: Iterable[Known], order: Sequence[Ordering]) -> list[Known]:
    """Sorts stably, by each key from the last to the first."""
    found = list(rows)
    for ordering in reversed(order):

        def rank(known: Known, by: Ordering = ordering) -> tuple[bool, Datum]:
            value = evaluate(by.expression, known)
            return (value is None) == (by.nulls_first == by.descending), value

        found.sort(key=rank, reverse=ordering.descending)
    return found


class Window(NamedTuple):
    partition: tuple[Expr, ...]
    order: tuple[Ordering, ...]

    @property
    def sorting(self) -> list[Ordering]:
        return [*(Ordering(x, False, False) for x in self.partition), *self.order]

    def node(self, function: str, value: Expr, frame: Frame = "row", **facts: Any) -> Expr:
        directions = tuple((int(x.descending), int(x.nulls_first)) for x in self.order)
        args = (value, *self.partition, *(x.expression for x in self.order))
        if value.opaque or any(arg.kind == "set" for arg in args):
            raise Refusal("a window function takes neither a set nor, as its value, free text")
        like = {"low": value.low, "high": value.high, "denominator": value.denominator, "labels": value.labels}
        like |= {"zones": value.zones, "nullable": True}
        return ops.build("window", value.kind, args, value=(function, frame, directions), **like | facts)

    def ranking(self, function: str) -> Expr:
        return self.node(function, ops.number("1"), high=_MOST_ROWS, nullable=False)

    def shifted(self, function: str, value: Expr, offset: int) -> Expr:
        return reduce(lambda x, _: self.node(function, x), range(offset), value)

    def aggregate(self, function: str, value: Expr, frame: Frame | int) -> Expr:
        """A `frame` that is a number starts this many rows before the row, and ends with it."""
        if function in ("sum", "avg"):
            ops.expect(NUMBERS, function.upper(), value)
        if function == "avg":
            return ops.divide(self.aggregate("sum", value, frame), self.aggregate("count", value, frame))
        if function == "count":
            counted = self.aggregate("sum", ops.cast(ops.null_test(value, negated=True), "integer"), frame)
            return ops.coalesce(counted, ops.number("0"))
        if isinstance(frame, int):
            values = [self.shifted("lag", value, offset) for offset in range(frame + 1)]
            if function != "sum":
                return ops.choice({"min": "least", "max": "greatest"}[function], value.kind, values, values, True)
            total = reduce(ops.add, (ops.coalesce(x, ops.number("0")) for x in values))
            return ops.case([(ops.null_test(ops.coalesce(*values), negated=True), total)])
        most = value.magnitude * _MOST_ROWS
        return self.node(
            function, value, frame, **({"low": -most, "high": most, "labels": ()} if function == "sum" else {})
        )


class Applied(NamedTuple):
    """The parts of a node whose operator is "window"."""

    function: str
    value: Expr
    window: Window
    frame: Frame

    @classmethod
    def of(cls, node: Expr) -> "Applied":
        function, frame, directions = cast("tuple[str, Frame, tuple[tuple[int, int], ...]]", node.value)
        first = len(node.args) - len(directions)
        order = (Ordering(x, bool(a), bool(b)) for x, (a, b) in zip(node.args[first:], directions, strict=True))
        return cls(function, node.args[0], Window(node.args[1:first], tuple(order)), frame)


def windows_in(formulas: Iterable[Expr]) -> list[Expr]:
    """Returns the window functions, each after those that it uses."""
    return sorted((node for node in walk(formulas) if node.op == "window"), key=lambda node: node.depth)


def fill_in(formulas: Iterable[Expr], rows: Sequence[Known]) -> None:
    """Adds the value of each window function to each row."""
    for node in windows_in(formulas):
        applied = Applied.of(node)
        for partition in _runs(in_order(rows, applied.window.sorting), applied.window.partition):
            for known, value in zip(partition, _values(applied, partition), strict=True):
                known[node] = value


def _runs(rows: Sequence[Known], by: Sequence[Expr]) -> Iterator[list[Known]]:
    return (list(run) for _, run in itertools.groupby(rows, lambda known: [evaluate(x, known) for x in by]))


def _values(applied: Applied, rows: Sequence[Known]) -> Sequence[Datum]:
    values = [evaluate(applied.value, known) for known in rows]
    if applied.function in ("lag", "lead"):
        return [None, *values[:-1]] if applied.function == "lag" else [*values[1:], None]
    sizes = list(map(len, _runs(rows, [x.expression for x in applied.window.order])))
    peers = [
        (at, end - size, end) for at, (size, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True))
    ]
    places = [(row, at, start, end) for at, start, end in peers for row in range(start, end)]
    if applied.function in RANKINGS:
        return [
            1 + {"row_number": row, "rank": start, "dense_rank": at}[applied.function] for row, at, start, _ in places
        ]
    merge = cast("Callable[[Any], Datum]", {"sum": sum, "min": min, "max": max}[applied.function])
    running: list[Datum] = list(
        itertools.accumulate(values, lambda a, b: b if a is None else a if b is None else merge((a, b)))
    )
    return [running[{"partition": -1, "peers": end - 1, "row": row}[applied.frame]] for row, _, _, end in places]
