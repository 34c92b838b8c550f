"""The items of SELECT, and the clauses that may refer to them: GROUP BY and ORDER BY."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from cipherpool_core.plan.expr.aggregates import LEAST_SQUARES
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.sql.binder import Binder, of_a_row
from cipherpool_core.plan.sql.calls import called, is_aggregate, read_call
from cipherpool_core.plan.sql.names import folded, matching
from cipherpool_core.plan.sql.syntax import line_of, only

MAX_SETS = 64


@dataclass(frozen=True)
class Output:
    source: exp.Expr
    expression: Expr
    name: str
    """The name by which GROUP BY and ORDER BY may refer to the output."""

    aliased: bool


class Outputs(tuple[Output, ...]):
    def alike(self, name: str) -> dict[str, set[Expr]]:
        """Maps each output name that differs from `name` in case at most to the expressions that have that name."""
        return self._by_name.get(folded(name), {})

    @cached_property
    def _by_name(self) -> dict[str, dict[str, set[Expr]]]:
        found: dict[str, dict[str, set[Expr]]] = {}
        for output in self:
            found.setdefault(folded(output.name), {}).setdefault(output.name, set()).add(output.expression)
        return found


def read_outputs(select: exp.Select, binder: Binder) -> Outputs:
    return Outputs(output for item in select.expressions for output in _outputs(item, binder))


def clause_items(select: exp.Select, clause: str) -> list[exp.Expr]:
    if not (node := select.args.get(clause)):
        return []
    only(node, ("expressions",))
    if not node.expressions:
        raise Refusal(f"not valid SQL: {clause.upper()} BY is empty")
    return list(node.expressions)


def _outputs(item: exp.Expr, binder: Binder) -> list[Output]:
    if item.is_star and isinstance(item, exp.Star | exp.Column):
        only(item, ("this", "table"))
        only(item.args.get("this", item), ())
        return [Output(item, value, name, False) for name, value in binder.names.star(item.text("table"))]
    if called(item.unalias()) != LEAST_SQUARES:
        return [Output(item, binder.bind(item.unalias()), _name(item), isinstance(item, exp.Alias))]
    columns = binder.bind_fit(item.unalias())
    return [Output(item, x, f"{item.alias or 'fit'}_{ending}", True) for ending, x in columns.items()]


def _name(item: exp.Expr) -> str:
    """Returns the name that PostgreSQL would give an output."""
    while isinstance(item, exp.Paren | exp.Cast | exp.Window):
        item = item.this
    if isinstance(item, exp.Alias | exp.Column):
        return item.alias_or_name
    if name := called(item):
        return name.lower()
    return item.key if isinstance(item, exp.Func) and not isinstance(item, exp.Binary) else "value"


def headers_of(outputs: Sequence[Output]) -> tuple[str, ...]:
    """Returns distinct column headers, so that no column is lost where an answer is keyed by name."""
    taken = set()
    for output in outputs:
        if output.aliased:
            if output.name in taken:
                raise Refusal(f"two columns are named {output.name}", line=line_of(output.source))
            taken.add(output.name)
    headers, copies = [], Counter[str]()
    for output in outputs:
        header, source = output.name, output.source
        if not output.aliased:
            args = read_call(source).args if is_aggregate(source) else []
            header = "_".join([header, *(arg.name for arg in args if isinstance(arg, exp.Column))])
            stem = header
            while header in taken:
                copies[stem] += 1
                header = f"{stem}_{copies[stem] + 1}"
            taken.add(header)
        headers.append(header)
    return tuple(headers)


def referenced(item: exp.Expr, clause: str, binder: Binder, outputs: Outputs) -> Expr:
    """Resolves an item of GROUP BY or ORDER BY: a position, an output's name or an expression. As in PostgreSQL, a name
    that is both a column and an output means the column in GROUP BY, and the output in ORDER BY.
    """
    while isinstance(item, exp.Paren):
        item = item.this
    if isinstance(item, exp.Column) and not item.table and isinstance(item.this, exp.Identifier):
        alike = outputs.alike(item.name)
        aliases, columns = matching(item.name, alike), matching(item.name, binder.names.columns)
        prefer_column = clause == "GROUP BY"
        if item.this.quoted and (item.name in aliases) != (item.name in columns):
            prefer_column = item.name in columns
        if aliases and not (columns and prefer_column):
            only(item, ("this",))
            meanings = {expression for alias in aliases for expression in alike[alias]}
            if len(meanings) > 1:
                raise Refusal(f"{clause} {item.name} is ambiguous", "Use distinct aliases.", line_of(item))
            return meanings.pop()
    bound = binder.bind(item)
    if not bound.constant:
        return bound
    if not (isinstance(item, exp.Literal) and bound.kind == "integer" and 1 <= bound.low <= len(outputs)):
        problem = f"{clause} {describe(bound)} is a constant, and not a position from 1 to {len(outputs)}"
        raise Refusal(problem, "A name takes double quotes, or none.", line_of(item))
    return outputs[int(bound.low) - 1].expression


def check_grouped(node: Expr, keys: Collection[Expr], source: exp.Expr) -> None:
    if node in keys:
        return
    if node.op == "grouping" and node.args[0] not in keys:
        raise Refusal(f"GROUPING takes keys of GROUP BY, and {describe(node.args[0])} is not one", line=line_of(source))
    if node.op == "column":
        hint = (
            "Put a subquery's value inside MAX, or ask for it in a study of its own."
            if source.find(exp.Select)
            else None
        )
        raise Refusal(f"{describe(node)} must be in GROUP BY or inside an aggregate", hint, line_of(source))
    for operand in node.operands:
        check_grouped(operand, keys, source)


def read_groups(select: exp.Select, binder: Binder, outputs: Outputs) -> tuple[list[Expr], list[tuple[int, ...]]]:
    """Returns the keys of GROUP BY, and its grouping sets as the positions of their keys."""
    keys: dict[Expr, int] = {}

    def position(item: exp.Expr) -> int:
        return keys.setdefault(of_a_row(referenced(item, "GROUP BY", binder, outputs), "GROUP BY", item), len(keys))

    sets: list[frozenset[int]] = [frozenset()]
    for item in clause_items(select, "group"):
        own = _sets(item, position)
        sets = _few([before | more for before in sets for more in own])
    return list(keys), [tuple(sorted(own)) for own in sets]


def _sets(item: exp.Expr, position: Callable[[exp.Expr], int]) -> list[frozenset[int]]:
    if not isinstance(item, exp.GroupingSets | exp.Rollup | exp.Cube | exp.Tuple):
        return [frozenset([position(item)])]
    only(item, ("expressions",))
    parts = [own for part in item.expressions for own in _sets(part, position)]
    if isinstance(item, exp.GroupingSets) and parts:
        return _few(parts)
    if len(parts) != len(item.expressions) or not (parts or isinstance(item, exp.Tuple)):
        raise Refusal("not valid SQL: ROLLUP, CUBE and GROUPING SETS take keys, or lists of keys", line=line_of(item))
    if isinstance(item, exp.Cube):
        choices = itertools.islice(itertools.product((1, 0), repeat=len(parts)), MAX_SETS + 1)
        return _few([frozenset[int]().union(*itertools.compress(parts, chosen)) for chosen in choices])
    lengths = range(len(parts), -1, -1) if isinstance(item, exp.Rollup) else [len(parts)]
    return _few([frozenset[int]().union(*parts[:length]) for length in lengths[: MAX_SETS + 1]])


def _few(sets: list[frozenset[int]]) -> list[frozenset[int]]:
    if len(sets) > MAX_SETS:
        raise Refusal(f"GROUP BY has more than {MAX_SETS} grouping sets", "Use ROLLUP, or list the sets that you need.")
    return sets
