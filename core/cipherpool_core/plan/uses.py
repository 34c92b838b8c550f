"""What a plan uses each of a party's columns for. An owner's policy is checked against this, and not against SQL.

A column is followed through subqueries, and through the equalities of joins, since showing either side shows both.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, get_args

from cipherpool_core.plan.expr.expression import ARGUED, COMPARISONS, ONE_PER_KEY, TESTS, Expr
from cipherpool_core.plan.model.analyses import Analyses, Curve, Observed
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.layout import Layout, Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.ranked import Ranked
from cipherpool_core.plan.model.views import Defined, Extended, Filtered, Grouped, Paired, View

Use = Literal["join", "group", "aggregate", "filter", "list"]
Need = tuple[Use, ...]
"""Uses of which the owner must allow at least one."""
Needs = dict[tuple[str, str], set[Need]]
"""The needs of each column, by its table's name and its own."""

JOIN: Need = ("join",)
GROUP: Need = ("group",)
AGGREGATE: Need = ("aggregate",)
FILTER: Need = ("filter",)
LIST: Need = ("list",)
COUNTED: Need = ("aggregate", "join")
"""The column's distinct values are counted."""
GATHERED: Need = ("group", "join")
"""A subquery groups by the column, on its owner's machine."""
PRESENT: Need = get_args(Use)
"""The column is only tested for NULL, as every aggregate of it does."""

_ARITHMETIC = ("+", "-", "*", "negate", "cast", "coalesce")
_TRUTHS = (*COMPARISONS, "and", "or", "not", "like", "ilike")


class _Tracer:
    def __init__(self, compiled: Plan | Analyses, party: str) -> None:
        self.needs: Needs = defaultdict(set)
        self._table, view = compiled.table_of(party), compiled.view_of(party)
        self._scans = {scan.name: scan.table for scan in view.scans} if view else None
        self._own: frozenset[str] | None = None
        self._defined: dict[Expr, Defined] = {}
        self._marks: set[Expr] = set()
        self._twins: dict[Expr, set[Expr]] = defaultdict(set)
        self._seen: set[tuple[Expr, Need]] = set()
        if isinstance(compiled, Plan) and compiled.join and compiled.joins_tables:
            self._own = compiled.join.source_of(party).names
            self._equate(compiled.join.keys)
        for step in view.steps if view else ():
            if isinstance(step, Extended):
                self._defined |= {x.column: x for x in step.columns}
            elif isinstance(step, Paired):
                self._equate(test.args for test in step.equalities)
                self._marks.update(step.defined)
        for step in view.steps if view else ():
            self._step(step)

    def plan(self, plan: Plan) -> None:
        keys = [column for part in (plan.join.keys if plan.join else ()) for column in part]
        self.note(keys, JOIN if plan.joins_tables else GROUP if plan.labels else COUNTED)
        self.note(filter(None, [plan.filter]), FILTER)
        self.note((key.expression for key in plan.keys), GROUP)
        if plan.listed is not None:  # Each row that is listed shows that its key has a match, whatever its columns.
            self.note([*plan.listed, *keys], LIST)
        for layout in plan.layouts:
            self._layout(layout, opens_bins=not plan.garbled)

    def observed(self, work: Observed) -> None:
        self.note(work.where, FILTER)
        for x in work.variables:
            self.note([x.value], GROUP if x.key or (isinstance(work, Curve) and x is work.time) else AGGREGATE)

    def note(self, nodes: Iterable[Expr], need: Need) -> None:
        for node in nodes:
            if (node, need) not in self._seen:
                self._seen.add((node, need))
                self.note(self._twins.get(node, ()), need)
                (self._column if node.op == "column" else self._operation)(node, need)

    def _equate(self, classes: Iterable[tuple[Expr, ...]]) -> None:
        for equal in classes:
            for node in equal:
                self._twins[node].update(equal)

    def _step(self, step: View) -> None:
        if isinstance(step, Filtered):
            self.note([step.condition], FILTER)
        elif isinstance(step, Grouped):
            self.note((x.value for x in step.keys), GATHERED)
        elif isinstance(step, Paired):
            self.note((arg for test in step.equalities for arg in test.args), JOIN)
            self.note(step.conditions, FILTER)

    def _layout(self, layout: Layout, opens_bins: bool) -> None:
        self.note(layout.conditions, FILTER)
        if isinstance(layout, Sums):
            self.note(layout.summands, AGGREGATE)
        elif isinstance(layout, Ranked):
            self.note([layout.value], AGGREGATE)
        elif isinstance(layout, Extremum):
            self.note([layout.ranked], AGGREGATE)
            if layout.total.op in ARGUED:
                self.note([layout.ranked], FILTER)
                self.note([layout.shown], GROUP)
        else:
            value, asked = layout.key.expression, {total.op for total in layout.totals}
            self.note([value], COUNTED if asked == {"distinct"} else AGGREGATE)
            if asked & {"union", "intersection"} or (opens_bins and layout.form not in ("up to", "from")):
                self.note([value], GROUP)

    def _column(self, column: Expr, need: Need) -> None:
        if how := self._defined.get(column):
            self.note(filter(None, [how.condition]), FILTER)
            self.note([how.value], {"count": PRESENT, "count distinct": COUNTED}.get(how.function, need))
        elif column not in self._marks and (self._own is None or column.table in self._own):
            table = self._table if self._scans is None else self._scans[column.table]
            self.needs[table, str(column.value)].add(need)

    def _operation(self, node: Expr, need: Need) -> None:
        """A function that is more than arithmetic can pick out rows, as LEAST(ABS(x - 7), 1) does. So it filters."""
        if node.op in ("is null", "is not null"):
            self.note(node.args, PRESENT)
        elif node.op in TESTS:
            self.note(node.args[:1], FILTER)
            self.note(node.args[1:], JOIN)
        elif node.op == ONE_PER_KEY:
            self.note(node.args, COUNTED)
        elif need in (GROUP, FILTER, LIST) or node.op in _ARITHMETIC or (node.op == "/" and node.args[1].constant):
            self.note(node.args, need)
        elif node.op == "case":
            self.note(node.args[:-1:2], FILTER)
            self.note(node.outcomes, need)
        else:
            self.note(node.args, FILTER)
            self.note(() if node.op in _TRUTHS else node.args, need)


def needs_of(compiled: Plan | Analyses, party: str) -> Needs:
    """Returns what the party's columns are used for. The built-in column `party` is among them if it is read."""
    tracer = _Tracer(compiled, party)
    for work in [compiled] if isinstance(compiled, Plan) else [item.work for item in compiled.items]:
        if isinstance(work, Plan):
            tracer.plan(work)
        else:
            tracer.observed(work)
    return dict(tracer.needs)
