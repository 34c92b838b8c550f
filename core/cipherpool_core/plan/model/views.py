"""A view: rows that one party works out alone from its own tables, before anything is encrypted.

Every column has a table name of its own, so a view has all the columns of its inputs unless it groups them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from cipherpool_core.plan.expr.expression import Expr
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.text import listing


class Defined(NamedTuple):
    """A column that a view adds. In a `Grouped` view, `function` is the aggregate, and is empty for a key."""

    column: Expr
    value: Expr
    function: Literal["", "count", "count distinct", "sum", "min", "max"] = ""
    condition: Expr | None = None


class View:
    @property
    def inputs(self) -> tuple["View", ...]:
        return ()

    @property
    def defined(self) -> tuple[Expr, ...]:
        return ()

    @property
    def computed(self) -> tuple[Expr, ...]:
        """The expressions that this step evaluates."""
        return ()

    @property
    def most_rows(self) -> int:
        return max(view.most_rows for view in self.inputs)

    def wording(self) -> str:
        """Returns what this step does, as a phrase that follows a party's name."""
        raise NotImplementedError

    @cached_property
    def steps(self) -> tuple["View", ...]:
        """This view and those that it is made from, each after its inputs."""
        return (*{id(step): step for view in self.inputs for step in view.steps}.values(), self)

    @cached_property
    def names(self) -> frozenset[str]:
        """The table names of the columns of all its steps."""
        return frozenset([*(scan.name for scan in self.scans), *(x.table for step in self.steps for x in step.defined)])

    @property
    def scans(self) -> list["Scan"]:
        return [step for step in self.steps if isinstance(step, Scan)]

    @property
    def expressions(self) -> Iterator[Expr]:
        return (x for step in self.steps for x in (*step.computed, *step.defined))

    @property
    def label(self) -> str:
        return self.inputs[0].label


@dataclass(frozen=True)
class Scan(View):
    table: str
    name: str
    max_rows: int

    @property
    def most_rows(self) -> int:
        return self.max_rows

    @property
    def label(self) -> str:
        return self.name or self.table

    def wording(self) -> str:
        return f"reads {self.table}" + f" as {self.name}" * (self.name not in ("", self.table))


@dataclass(frozen=True)
class Filtered(View):
    rows: View
    condition: Expr

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.rows,)

    @property
    def computed(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def wording(self) -> str:
        return f"keeps the rows of {self.label} where {describe(self.condition)}"


@dataclass(frozen=True)
class Extended(View):
    rows: View
    columns: tuple[Defined, ...]

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.rows,)

    @property
    def defined(self) -> tuple[Expr, ...]:
        return tuple(x.column for x in self.columns)

    @property
    def computed(self) -> tuple[Expr, ...]:
        return tuple(part for x in self.columns for part in (x.value, x.condition) if part)

    def wording(self) -> str:
        return f"computes {listing(f'{describe(x.value)} as {describe(x.column)}' for x in self.columns)}"


@dataclass(frozen=True)
class Grouped(Extended):
    @property
    def keys(self) -> list[Defined]:
        return [x for x in self.columns if not x.function]

    @property
    def most_rows(self) -> int:
        return self.rows.most_rows if self.keys else 1

    @property
    def label(self) -> str:
        return self.columns[0].column.table

    def wording(self) -> str:
        keys = listing(describe(x.value) for x in self.keys) or "nothing"
        totals = listing(describe(x.column) for x in self.columns if x.function)
        return f"groups {self.rows.label} by {keys} into {self.label}" + f", with {totals}" * bool(totals)


@dataclass(frozen=True)
class Paired(View):
    """A join of two of a party's own views. With `mark`, it has the rows of `left`, and says which have a partner."""

    left: View
    right: View
    equalities: tuple[Expr, ...]
    conditions: tuple[Expr, ...]
    kind: Literal["INNER", "LEFT", "RIGHT", "FULL"] = "INNER"
    mark: Expr | None = None

    @property
    def inputs(self) -> tuple[View, ...]:
        return self.left, self.right

    @property
    def defined(self) -> tuple[Expr, ...]:
        return (self.mark,) if self.mark else ()

    @property
    def computed(self) -> tuple[Expr, ...]:
        return self.equalities + self.conditions

    @property
    def most_rows(self) -> int:
        return self.left.most_rows if self.mark else max(self.left.most_rows, self.right.most_rows)

    def wording(self) -> str:
        on = " AND ".join(map(describe, self.computed))
        if self.mark:
            return f"notes as {describe(self.mark)} whether {self.right.label} has a row" + f" where {on}" * bool(on)
        return f"makes the {self.kind.lower()} join of {self.left.label} and {self.right.label}" + f" on {on}" * bool(
            on
        )
