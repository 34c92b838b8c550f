"""What a study withholds from its recipients, and who withholds it. It follows from `privacy` and from the query."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from cipherpool_core.plan.expr.expression import TOTALS, Expr, walk

LEAST_SAFE = 3
"""The fewest rows, or keys of a join, that `reveal: safe` shows anything about."""

Subset = tuple[Expr, ...]
"""The rows of a group that meet all these conditions."""


class Threshold(NamedTuple):
    """A test that a subset is not small. A join counts its distinct keys, and a pooled study counts its rows."""

    subset: Subset
    least: int
    may_be_empty: bool

    @property
    def failing(self) -> range:
        return range(self.may_be_empty, self.least)


class Field(NamedTuple):
    """A value that is opened for each row of the answer. Where a threshold fails, it is NULL or else zero."""

    node: Expr
    thresholds: tuple[Threshold, ...]
    nullable: bool


def aggregates_in(node: Expr, aggregates: Collection[Expr]) -> Iterator[Expr]:
    if node in aggregates:
        yield node
    elif node.pooled:
        for operand in node.operands:
            yield from aggregates_in(operand, aggregates)


@dataclass(frozen=True)
class Policy:
    enforcer: Literal["circuit", "gate", "parties"]
    """The release step's garbled circuit, the gate of a program, or each party, by refusing to contribute."""

    thresholds: tuple[Threshold, ...]
    """The tests that a group must pass to be shown."""

    guards: tuple[tuple[Expr, tuple[Threshold, ...]], ...]
    """Each aggregate, with its further tests. If one fails, every formula that uses the aggregate is NULL."""

    viewers: tuple[str, ...]
    """Each test is made once for each of these parties, without its rows. An empty name leaves out no rows."""

    opened: tuple[Expr, ...] = ()
    """The aggregates, keys and whole columns from which a recipient works out a row of the answer."""

    sorts: bool = False
    """Whether the servers sort and cut the rows. If not, each group keeps its place, which tells its keys."""

    beyond: str = ""
    """What the plan's totals would show beyond the answer, in words. It is empty if they would show nothing more."""

    @cached_property
    def tests(self) -> tuple[Threshold, ...]:
        return tuple(dict.fromkeys([*self.thresholds, *(test for _, own in self.guards for test in own)]))

    @cached_property
    def subsets(self) -> tuple[Subset, ...]:
        return tuple(dict.fromkeys(test.subset for test in self.tests))

    def guards_of(self, node: Expr) -> tuple[Threshold, ...]:
        return tuple(dict.fromkeys(test for x in aggregates_in(node, self._guards) for test in self._guards[x]))

    def totals_behind(self, node: Expr) -> list[Expr]:
        """Returns the totals that are opened in place of a mean, deviation, correlation or fit. Zeros give NULL."""
        return [x for x in walk([node]) if x.op in TOTALS] if node.kind == "ratio" and node in self._guards else []

    def fields_of(self, node: Expr) -> list[Field]:
        tests = self.guards_of(node)
        return [Field(total, tests, False) for total in self.totals_behind(node)] or [Field(node, tests, True)]

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(field for node in self.opened for field in self.fields_of(node)))

    @cached_property
    def _guards(self) -> dict[Expr, tuple[Threshold, ...]]:
        return dict(self.guards)
