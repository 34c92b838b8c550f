"""A question that needs only tests of equality between encrypted cells, and sums of whole columns."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

from sqlglot import exp

from cipherpool_core.plan.compiler import about_the_query, compile_plan
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import Datum, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.layout import Layout, Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.sql.syntax import parse
from cipherpool_core.study import Column, Study
from cipherpool_core.study.columns import MAX_CATEGORIES
from cipherpool_core.text import printable

Test = tuple[Expr, Datum]
"""A column, and a value that it may equal. None stands for NULL."""


def compile_with_text(study: Study) -> Plan:
    """Compiles a study of records. A text column is treated as a category of the query's strings, plus two dummies."""
    if len(study.tables) > 1:
        raise study.error(("tables",), "a study of records has one table")
    if "epsilon" in study.privacy:
        problem = "records show the exact size of each group, and may have groups that nobody declared"
        raise study.error(
            ("privacy", "epsilon"), f"{problem}, so no noise can protect them", "Leave out records: true."
        )
    ((name, table),) = study.tables.items()
    with about_the_query(study):
        literals = [x.this for x in parse(study.query).find_all(exp.Literal) if x.is_string]
    labels = dict.fromkeys(["a", "b", *(unicodedata.normalize("NFC", text).strip() for text in literals)])
    if len(labels) > MAX_CATEGORIES:
        raise study.error(("query",), f"a question to records may have at most {MAX_CATEGORIES - 2:,} different texts")
    texts = {key: Column(type="category", values=tuple(labels)) for key, x in table.columns.items() if not x.has_code}
    declared = study.model_copy(update={"tables": {name: table.model_copy(update={"columns": table.columns | texts})}})
    plan = replace(compile_plan(declared), undeclared=tuple(texts))
    # The filter's constants are normalised when they become tokens. These are compared with keys in the clear.
    for node in walk(plan.formulas):
        keys = [table.columns[str(x.value)] for x in node.args if x.op == "column" and x.value in texts]
        for text in (x.value for x in node.args if x.op == "literal" and isinstance(x.value, str)):
            if node.kind == "boolean" and keys and (normal := keys[0].normalised(text)) != text:
                raise study.error(("query",), printable(f"keys are normalised, so write '{text}' as '{normal}'"))
    return plan


def _unfit(what: str) -> Refusal:
    return Refusal(
        f"{what} cannot be computed on records",
        "Use COUNT, SUM and AVG of plain columns, GROUP BY on plain columns, and a filter of =, IN and IS NULL "
        "joined by AND and OR.",
    )


def _tests(node: Expr) -> list[Test]:
    """Returns the tests of which one must hold, for a part of the filter that is not AND or OR."""
    if (node.op, node.kind) == ("column", "boolean"):
        return [(node, 1)]
    column, *values = node.args[::-1] if node.op == "=" and node.args[0].constant else node.args or [node]
    if node.op not in ("=", "in", "is null") or column.op != "column" or not all(x.constant for x in values):
        raise _unfit(describe(node))
    found = [evaluate(x, {}) for x in values]
    return [(column, None)] if node.op == "is null" else [(column, value) for value in found if value is not None]


def _column_of(layout: Layout) -> Expr | None:
    """Returns the column whose values a block counts, and perhaps adds, or None if the block counts every row."""
    if not isinstance(layout, Sums):
        raise _unfit("MIN, MAX, a quantile or a set")
    tested = [x.args[0] for x in layout.conditions if x.op == "is not null" and x.args[0].op == "column"]
    if len(layout.conditions) > len(tested[:1]):
        raise _unfit(f"an aggregate over the rows where {' AND '.join(map(describe, layout.conditions))}")
    for summand in layout.summands:
        if summand not in tested:
            raise _unfit(f"the sum of {describe(summand)}")
    return next(iter(tested), None)


@dataclass(frozen=True)
class Equalities:
    plan: Plan

    def __post_init__(self) -> None:
        if self.plan.reads_party:
            raise Refusal("records are shuffled so that none shows its party, and party has no value")
        for x in self.keys:
            if x.op != "column":
                raise _unfit(f"GROUP BY {describe(x)}")
        _ = self.tests, self.blocks

    @property
    def keys(self) -> list[Expr]:
        return [key.expression for key in self.plan.keys]

    @cached_property
    def tests(self) -> list[Test]:
        found: list[Test] = []
        self.passes(lambda test: found.append(test) or False)  # type: ignore[func-returns-value]
        return list(dict.fromkeys(found))

    @cached_property
    def tagged(self) -> list[Expr]:
        """The columns whose cells are compared."""
        return list(dict.fromkeys([*self.keys, *(column for column, _ in self.tests)]))

    @cached_property
    def blocks(self) -> list[tuple[Sums, Expr | None]]:
        """The blocks with their columns, in the order in which the query first mentions each. A later question's plan
        is not signed, so the positions of its sums must follow from its text, not from how a release lays out a vector.
        """
        plan = self.plan
        places = {node: place for place, node in enumerate(walk(plan.formulas))}
        columns = map(_column_of, plan.layouts)
        blocks = [(x, column) for x, column in zip(plan.layouts, columns, strict=True) if isinstance(x, Sums)]
        return sorted(blocks, key=lambda block: min(map(places.__getitem__, block[0].totals), default=0))

    def passes(self, holds: Callable[[Test], Any]) -> Any:
        """Evaluates the filter. `holds` gives each test's result: a truth value, or an array with one for each row."""

        def truth(node: Expr) -> Any:
            if node.op == "and":
                return reduce(lambda a, b: a & b, map(truth, node.args))
            parts = map(truth, node.args) if node.op == "or" else map(holds, _tests(node))
            return reduce(lambda a, b: a | b, parts, False)

        return truth(self.plan.filter) if self.plan.filter else True
