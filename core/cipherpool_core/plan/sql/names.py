"""The names that a query can use: the study's tables, and the columns of the items of one FROM."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import PARTY, Expr, Refusal, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Scan
from cipherpool_core.plan.sql.syntax import line_of, unknown
from cipherpool_core.study import Column, Study
from cipherpool_core.study.columns import MAX_CODE
from cipherpool_core.text import listing, printable, suggestion

MAX_ITEMS = 100
"""The most tables and subqueries that a query may read, counting one of WITH each time that it is used."""


def matching(name: str, names: Iterable[str]) -> list[str]:
    """Returns the names that match `name`. Case is ignored, unless there is an exact match."""
    near = [known for known in names if folded(known) == folded(name)]
    return [name] if name in near else near


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def unused(name: str, taken: set[str]) -> str:
    """Returns the name, with a number if it is taken, and takes it."""
    found = next(x for n in range(1, len(taken) + 2) if (x := name + f"_{n}" * (n > 1)) not in taken)
    taken.add(found)
    return found


class Item(NamedTuple):
    """A table or a subquery of FROM. A column's expression is made only if the query uses it."""

    name: str
    columns: Mapping[str, Callable[[], Expr]]
    is_table: bool = False


class Catalogue:
    """The tables that one query reads, and what the study declares of the columns that it makes from them."""

    def __init__(self, study: Study, qualifies: bool) -> None:
        """`qualifies` is false for a query of one table, whose columns need no table name."""
        self.study, self._qualifies = study, qualifies
        self.declared: dict[Expr, Column] = {}
        self.origins: dict[Expr, str] = {}
        """The study's table that a column comes from unchanged."""
        self.parties: set[Expr] = set()
        """The columns that are the built-in `party`."""
        self.witnesses: dict[Expr, list[Expr]] = {}
        """For a view's column that rests on a condition, the columns that say whether a row behind it met that,
        and whether one did not. `reveal: safe` counts those rows as it does the branches of a CASE."""
        self.zones: list[str] = []
        self._taken: set[str] = set()

    def alias(self, name: str) -> str:
        if len(self._taken) >= MAX_ITEMS:
            raise Refusal(f"the query reads more than {MAX_ITEMS} tables and subqueries when written out")
        return unused(name, self._taken)

    def scan(self, node: exp.Table, nullable: bool) -> tuple[Item, Scan, tuple[str, ...]]:
        """Returns a table's item, its rows and its owners. `nullable` says that an outer join may put NULLs for it."""
        study = self.study
        for table in matching(node.name, study.tables):
            declared, owners = study.tables[table], tuple(x for x in study.parties if x in study.owners(table))
            scan = Scan(table, self.alias(node.alias or table) if self._qualifies else "", declared.max_rows)
            self.zones += [column.zone for column in declared.columns.values() if column.type == "timestamp"]
            columns = {x: cache(partial(self._column, scan, x, owners, nullable)) for x in (*declared.columns, PARTY)}
            return Item(node.alias or table, columns, True), scan, owners
        raise Refusal(f"the study declares no table {node.name}", suggestion(node.name, study.tables), line_of(node))

    def _column(self, scan: Scan, name: str, owners: tuple[str, ...], nullable: bool) -> Expr:
        if declared := self.study.tables[scan.table].columns.get(name):
            column = replace(ops.column(name, declared), table=scan.name)
            self.declared[column], self.origins[column] = declared, scan.table
        else:
            self.parties.add(column := replace(ops.category(PARTY, owners), table=scan.name, nullable=nullable))
        return column

    def branches(self, value: Expr, condition: Expr | None = None) -> list[Expr]:
        """Returns the tests of a row that a view's column must have witnesses of."""
        if self.study.reveal != "safe":
            return []
        nodes = list(walk([value]))
        tests = [when for node in nodes if node.op == "case" for when in node.args[:-1:2]]
        tests += [node.args[0] for node in nodes if node.op == "cast" and node.args[0].kind == "boolean"]
        met = [ops.coalesce(x, ops.boolean(False)) for x in (*tests, *filter(None, [condition])) if not x.constant]
        return list(dict.fromkeys([*met, *(ops.logic("not", x) for x in met), *self.behind([value])]))

    def behind(self, values: Iterable[Expr]) -> list[Expr]:
        return [witness for node in walk(values) for witness in self.witnesses.get(node, ())]

    def derived(self, value: Expr, name: str, table: str, nullable: bool = False) -> Expr:
        """Returns a view's column that holds `value`."""
        if value.kind in ("ratio", "null") or (value.kind == "text" and not (value.opaque or value.labels)):
            raise Refusal(
                f"a subquery cannot give {describe(value)}", "Put a ratio inside ROUND, and give NULL a type."
            )
        if max(-value.bounds.low, value.bounds.high) > MAX_CODE:
            raise Refusal(
                f"the column {name} of a subquery could need more than 63 bits", "Lower max_rows or the bounds."
            )
        nullable = nullable or value.nullable or name == PARTY  # A `party` that is never NULL is not read.
        column = replace(value, op="column", args=(), value=name, table=table, nullable=nullable)
        if value in self.declared:
            self.declared[column] = self.declared[value]
        elif value.opaque:
            self.declared[column] = Column(type="text")
        if value in self.origins:
            self.origins[column] = self.origins[value]
        if value in self.parties:
            self.parties.add(column)
        return column


class Names:
    """Resolves the columns of one FROM and, in a subquery, of those around it."""

    def __init__(self, items: Sequence[Item], outer: "Names | None" = None) -> None:
        self.items, self.outer = items, outer
        self.columns = list(dict.fromkeys(name for item in items for name in item.columns))
        self._shared: set[tuple[str, str]] = set()
        self._merged: dict[tuple[str, str], Expr] = {}
        self._certain: dict[Expr, Expr] = {}

    def share(self, name: str, at: int, side: str) -> tuple[Expr, Expr]:
        """Applies USING, after which the bare name means one value. Returns the two columns that must be equal."""
        (first, column), (second, own) = self._find(name, self.items[:at]), self._find(name, self.items[at : at + 1])
        left, right = self._merged.get((first.name, column)) or first.columns[column](), second.columns[own]()
        self._shared.add((second.name, own))
        if side == "RIGHT":
            self._merged[first.name, column] = right
        elif side == "FULL":
            either = replace(left, op="coalesce", args=(left, right), value=None, table="")
            self._merged[first.name, column] = either if left.is_text_key else ops.coalesce(left, right)
        return left, right

    def tables_of(self, name: str, at: int) -> tuple[str, str]:
        """Returns the names of the two items whose columns USING sets equal."""
        return self._find(name, self.items[:at])[0].name, self.items[at].name

    def matched(self, column: Expr) -> Expr:
        """Marks a column of an inner join's key as never NULL, which holds in every joined row, and returns it."""
        self._certain[column] = replace(column, nullable=False)
        return self._certain[column]

    def column(self, node: exp.Column) -> Expr:
        if not isinstance(node.this, exp.Identifier):
            raise unknown(node.this)
        if self.outer and not (self._tables(node.table) if node.table else matching(node.name, self.columns)):
            return self.outer.column(node)
        item, name = self._find(node.name, self._named(node.table), node.this.quoted)
        return self._value(item, name, bool(node.table))

    def star(self, table: str) -> list[tuple[str, Expr]]:
        """Returns what `*` or `table.*` stands for. That is not the built-in `party`, which would make rows differ."""
        return [
            (name, self._value(item, name, bool(table)))
            for item in self._named(table)
            for name in item.columns
            if not (item.is_table and name == PARTY) and (table or (item.name, name) not in self._shared)
        ]

    def _value(self, item: Item, name: str, qualified: bool) -> Expr:
        found = (not qualified and self._merged.get((item.name, name))) or item.columns[name]()
        return self._certain.get(found, found)

    def _tables(self, table: str) -> list[Item]:
        names = matching(table, [item.name for item in self.items])
        return [item for item in self.items if item.name in names]

    def _named(self, table: str) -> Sequence[Item]:
        if table and not self._tables(table):
            hint = suggestion(table, [item.name for item in self.items])
            raise Refusal(f"there is no table {printable(table)} here", hint)
        return self._tables(table) if table else self.items

    def _find(self, name: str, items: Sequence[Item], quoted: bool = False) -> tuple[Item, str]:
        found = [(item, column) for item in items for column in matching(name, item.columns)[:1]]
        if len(found) > 1:
            found = [(item, column) for item, column in found if (item.name, column) not in self._shared]
        if len(found) > 1:
            choices = listing((f"{item.name}.{column}" for item, column in found), "or", most=5)
            raise Refusal(f"the column {printable(name)} is in several tables", f"Write {choices}.")
        if not found:
            hint = suggestion(name, [column for item in items for column in item.columns])
            tables = all(item.is_table for item in items)
            where = f" in {listing((item.name for item in items), 'or')}" if self.items[1:] or not tables else ""
            hint += " Text takes single quotes." if quoted else ""
            raise Refusal(f"{'the study declares' if tables else 'there is'} no column {printable(name)}{where}", hint)
        return found[0]
