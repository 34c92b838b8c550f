"""A study's analyses, compiled: the items of which they consist, and the checks that each item must pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from cipherpool_core.plan.expr.aggregates import presence
from cipherpool_core.plan.expr.answer import Cell, cell
from cipherpool_core.plan.expr.expression import Expr, digest, ranks_of, walk
from cipherpool_core.plan.model.groups import Key, count_of
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE, Subset

Family = Literal["gaussian", "binomial", "poisson", "cox", "log_rank"]
Rule = Literal["parameters", "small", "alike", "subtracted"]
"""Why an item is withheld: it has too few rows for its parameters, a variable rests on a small group, two variables
differ in a small group, or subtracting an earlier item would isolate one."""


class Variable(NamedTuple):
    name: str
    value: Expr
    key: Key | None = None
    """Its levels in their declared order, if it is a category or gives the groups."""

    @property
    def levels(self) -> list[Cell]:
        return [cell(self.value, self.key.value(at)) for at in range(len(self.key.codes))] if self.key else []


@dataclass(frozen=True)
class Observed:
    """The rows that meet `where` and have a value of every variable."""

    where: Subset
    outcome: Variable
    """The outcome or, in a survival analysis, whether the row's time ended in an event."""

    predictors: tuple[Variable, ...]
    time: Variable | None
    """The follow-up time, or the exposure of a Poisson model."""

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (*self.predictors, self.outcome, *filter(None, [self.time]))

    @property
    def rows(self) -> frozenset[Expr]:
        return frozenset(self.where).union(*(presence(x.value) for x in self.variables))


class Term(NamedTuple):
    name: str
    variable: Variable
    level: int | None
    """The position of the level that the term indicates, or None if it is the variable's own value."""


@dataclass(frozen=True)
class Model(Observed):
    """A regression or a test, which the parties work out in rounds."""

    family: Family

    @property
    def has_intercept(self) -> bool:
        return self.family not in ("cox", "log_rank")

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms besides the intercept. A regression leaves out the first level of each category."""
        found = []
        for x in self.predictors:
            levels = [Term(f"{x.name}={level}", x, at) for at, level in enumerate(x.levels)]
            found += levels[self.family != "log_rank" :] if x.key else [Term(x.name, x, None)]
        return tuple(found)

    @property
    def parameters(self) -> int:
        return len(self.terms) + self.has_intercept

    @property
    def summed(self) -> tuple[Variable, ...]:
        """The variables whose sums of products are opened beside those of the terms. A follow-up time is not one."""
        return (self.outcome, *([self.time] if self.time and self.has_intercept else []))


@dataclass(frozen=True)
class Curve(Observed):
    """Kaplan-Meier curves: one for each level of the only predictor, or one for all rows if there is none."""

    step: int
    """Times are rounded up to a multiple of this numerator."""

    merges: bool
    """Whether the release step merges times, so that no step shows a small group."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of its counts: for each group, the events and then the censored rows at each time."""
        assert self.time is not None
        groups = len(self.predictors[0].levels) if self.predictors else 1
        return groups, 2, 1 - -self.time.value.bounds.high // self.step


class Side(NamedTuple):
    keys: tuple[Key, ...]
    rows: Subset


class Census(NamedTuple):
    """Sets of rows that every party counts, as far as `least`, within each group of the `common` keys.

    With only a first side, they are that side's groups. With a second, there is a line of sets for each of its groups
    and for all its rows together: for each group of the first, the rows in both; then the rows in only the first;
    then the rows that are in no group of the first; and last all its rows. With a number, there is a line for each bit
    of its code: the first side's rows in which that bit is 0, and those in which it is 1.
    """

    common: tuple[Key, ...]
    first: Side
    second: Side | None = None
    number: Expr | None = None
    least: int = LEAST_SAFE

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.first, self.second) if self.second else (self.first,)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of common groups, of lines in each, and of sets in a line."""
        groups, own = count_of(self.common), count_of(self.first.keys)
        if self.number:
            return groups, (self.number.bounds.high - self.number.bounds.low).bit_length(), 2
        if self.second:
            return groups, count_of(self.second.keys) + bool(self.second.keys), 2 * own + 2
        return groups, own, 1

    @property
    def expressions(self) -> list[Expr]:
        keys = (*self.common, *(key for side in self.sides for key in side.keys))
        tests = (test for side in self.sides for test in side.rows)
        return [*(key.expression for key in keys), *tests, *filter(None, [self.number])]


class Clause(NamedTuple):
    """A test of a census, which holds if it does for any viewer.

    By `test`:
        small, not small:  any set is small, or none is
        few:               any set is small or empty
        near:              a group of the second side differs by a small set from some groups of the first together
        covered:           the same, or it does not differ from them at all
        nearly constant:   the number has one value in all rows but a few
    """

    census: Census
    test: Literal["small", "not small", "few", "near", "covered", "nearly constant"]


class Check(NamedTuple):
    """An item fails the check if all the clauses hold within some group of their common keys."""

    rule: Rule
    names: tuple[str, ...]
    """The variables or the analyses at fault."""

    clauses: tuple[Clause, ...]
    against: int | None = None
    """The position of an earlier item. If that is withheld, the check passes."""


@dataclass(frozen=True)
class Item:
    """What is shown or withheld as a whole: an analysis, or one variable of a summary."""

    analysis: str
    work: Plan | Model | Curve
    variable: Variable | None = None
    omitted: Census | None = None
    """The rows that are left out for a NULL. Their number is shown unless it is small."""

    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Analyses:
    table: str
    max_rows: int
    items: tuple[Item, ...]
    viewers: tuple[str, ...]
    """As in a `Policy`. It is empty if nothing is withheld."""

    @cached_property
    def plans(self) -> list[Plan]:
        return [item.work for item in self.items if isinstance(item.work, Plan)]

    @cached_property
    def models(self) -> list[Model]:
        return [item.work for item in self.items if isinstance(item.work, Model)]

    @cached_property
    def curves(self) -> list[Curve]:
        return [item.work for item in self.items if isinstance(item.work, Curve)]

    @cached_property
    def omissions(self) -> list[Census]:
        return [item.omitted for item in self.items if item.omitted]

    @cached_property
    def censuses(self) -> list[Census]:
        checked = (clause.census for item in self.items for check in item.checks for clause in check.clauses)
        return list(dict.fromkeys([*self.omissions, *checked]))

    def _expressions(self) -> Iterator[Expr]:
        for observed in (*self.models, *self.curves):
            yield from (*observed.where, *(x.value for x in observed.variables))
        for census in self.censuses:
            yield from census.expressions

    @cached_property
    def row_expressions(self) -> list[Expr]:
        """The expressions that a party computes from a row, apart from those of the plans."""
        return list(dict.fromkeys(self._expressions()))

    @cached_property
    def ranks(self) -> dict[int | str, int]:
        return ranks_of(self.row_expressions)

    @cached_property
    def digest(self) -> bytes:
        own = [x.identity for x in self.row_expressions]
        return digest(["cipherpool analyses 1", own, [plan.digest.hex() for plan in self.plans]])

    # What a party reads, which is asked of a `Plan` in the same words

    def table_of(self, party: str) -> str:
        return self.table

    def tables_of(self, party: str) -> list[str]:
        return [self.table]

    def view_of(self, party: str) -> None:
        return None

    def max_rows_of(self, party: str) -> int:
        return self.max_rows

    def texts_of(self, party: str, table: str) -> list[str]:
        own = (str(x.value) for x in walk(self.row_expressions) if x.op == "column" and x.opaque)
        return [*own, *(name for plan in self.plans for name in plan.texts_of(party, table))]
