"""What FROM names: tables, subqueries and those of WITH. It also reads the subqueries of an expression."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Defined, Extended, Paired
from cipherpool_core.plan.sql.binder import Binder, of_a_row
from cipherpool_core.plan.sql.calls import has_aggregate
from cipherpool_core.plan.sql.joins import Joins, kind_of
from cipherpool_core.plan.sql.measures import Columns, Grouping
from cipherpool_core.plan.sql.memberships import has_row, membership, only_side
from cipherpool_core.plan.sql.names import Catalogue, Item, Names, folded, matching
from cipherpool_core.plan.sql.outputs import read_outputs
from cipherpool_core.plan.sql.sides import Rows, Side, all_of
from cipherpool_core.plan.sql.syntax import line_of, only, own_nodes, parse, unsupported
from cipherpool_core.study import Study
from cipherpool_core.text import suggestion

_MAX_DEPTH = 20


def table_named_in(sql: str) -> str:
    """Returns the name of the one table that a query reads."""
    select = parse(sql)
    if select.args.get("joins"):
        raise unsupported("a JOIN of stored tables", hint="Join them before you store them.")
    if not select.args.get("from_"):
        raise Refusal("the query needs FROM and a table's name")
    if not _is_table(node := select.args["from_"].this) or select.args.get("with_"):
        raise unsupported("FROM anything but a table's name", line_of(node))
    return str(node.name)


def tables_named_in(sql: str) -> list[str]:
    """Returns the names of the tables that a query reads, less those of WITH."""
    select = parse(sql)
    own = {folded(definition.alias) for definition in select.find_all(exp.CTE)}
    names = {folded(x.name): x.name for x in select.find_all(exp.Table) if _is_table(x)}
    if not (found := [name for key, name in names.items() if key not in own]):
        raise Refusal("the query needs FROM and a table's name", "A name of WITH must differ from every table's.")
    return found


def _is_table(node: exp.Expr) -> bool:
    return type(node) is exp.Table and isinstance(node.this, exp.Identifier)


class _Named(NamedTuple):
    """A subquery of WITH, and those that it can use."""

    definition: exp.CTE
    visible: "Visible"


Visible = Mapping[str, _Named]


def _with(query: exp.Expr, visible: Visible) -> Visible:
    if clause := query.args.get("with_"):
        only(clause, ("expressions",))
        for definition in clause.expressions:
            only(definition, ("this", "alias", "materialized"))
            visible = {**visible, folded(definition.alias): _Named(definition, visible)}
    return visible


def _unwrapped(query: exp.Expr) -> exp.Expr:
    while isinstance(query, exp.Subquery):
        only(query, ("this",))
        query = query.this
    return query


class Reader:
    """Reads one query's FROM, and all its subqueries."""

    def __init__(self, study: Study, select: exp.Select, matches_keys: bool) -> None:
        nested = len(list(select.find_all(exp.Table, exp.Select))) > 2
        self._catalogue, self._matches_keys, self._depth = Catalogue(study, nested), matches_keys, 0

    def read(
        self, select: exp.Select, visible: Visible | None = None, outer: Names | None = None
    ) -> tuple[Rows, Binder]:
        """Returns the rows of FROM with the conditions of WHERE, and a binder for the other clauses."""
        if not select.args.get("from_"):
            raise Refusal("the query needs FROM", suggestion("", self._catalogue.study.tables), line_of(select))
        visible, joins = _with(select, visible or {}), select.args.get("joins") or []
        kinds, parts = ["INNER", *map(kind_of, joins)], list[tuple[Item, Rows]]()
        for at, node in enumerate([select.args["from_"].this, *(join.this for join in joins)]):
            nullable = kinds[at] in ("LEFT", "FULL") or not {"RIGHT", "FULL"}.isdisjoint(kinds[at + 1 :])
            item, own = self._item(node, visible, nullable, alone=not joins)
            if matching(item.name, [other.name for other, _ in parts]):
                raise Refusal(f"two tables are called {item.name}", line=line_of(node))
            parts.append((item, own))
        rows, where = replace(parts[0][1], names=Names([item for item, _ in parts], outer)), select.args.get("where")
        if joins or outer:
            Joins(rows, select).read([own.sides[0] for _, own in parts] if joins else [])
        elif where:
            rows.unread = [where.this]
        binder = Binder(rows, partial(self._subquery, rows, visible))
        rows.conditions += [binder.bind_condition(x, "WHERE") for x in rows.unread]
        rows.unread = []
        return rows, binder

    def _rows(self, sides: list[Side]) -> Rows:
        return Rows(self._catalogue, Names([]), sides, self._matches_keys)

    def _item(self, node: exp.Expr, visible: Visible, nullable: bool, alone: bool) -> tuple[Item, Rows]:
        if not (_is_table(node) or isinstance(node, exp.Subquery)):
            raise unsupported("FROM anything but a table's name or a subquery", line_of(node))
        only(node, ("this", "alias"))
        named, alias = visible.get(folded(node.name)) if _is_table(node) else None, node.args.get("alias")
        if isinstance(node, exp.Table) and not named:
            only(alias or exp.TableAlias(), ("this",))
            item, scan, owners = self._catalogue.scan(node, nullable)
            return item, self._rows([Side(scan, owners)])
        name = node.alias or (node.name if named else "subquery")
        rows, columns = self._query(
            named.definition.this if named else node.this, named.visible if named else visible, name
        )
        for renaming in filter(None, [named and named.definition.args["alias"], alias]):
            if len(given := [x.name for x in renaming.args.get("columns") or ()]) > len(columns):
                raise Refusal(f"{name} names more columns than its subquery has", line=line_of(node))
            columns = [*zip(given, (value for _, value in columns), strict=False), *columns[len(given) :]]
        if len({folded(own) for own, _ in columns}) < len(columns):
            raise Refusal(f"two columns of {name} have the same name", "Give them aliases.", line_of(node))
        if not alone:
            if rows.sides[1:] or rows.sides[0].role != "kept":
                hint = "Join all the tables in one FROM."
                raise unsupported(f"a JOIN with {name}, which spans parties,", line_of(node), hint)
            rows.sides[0].keep(rows.conditions)
            rows.conditions = []
            columns = self._nullable(rows.sides[0], columns, name) if nullable else columns
        return Item(name, {own: _given(value) for own, value in columns}), rows

    def _nullable(self, side: Side, columns: Columns, name: str) -> Columns:
        """Computes a subquery's values before an outer join, which must be able to put NULL for each of them."""
        table = self._catalogue.alias(name)
        made = {
            value: self._catalogue.derived(value, own, table, nullable=True)
            for own, value in columns
            if not (value.op == "column" and value.nullable)
        }
        for value, column in list(made.items()):
            tests = self._catalogue.branches(value)
            made |= {x: self._catalogue.derived(x, describe(x), table, nullable=True) for x in tests if x not in made}
            self._catalogue.witnesses[column] = [made[x] for x in tests]
        if made:
            side.view = Extended(side.view, tuple(Defined(column, value) for value, column in made.items()))
        return [(own, made.get(value, value)) for own, value in columns]

    def _query(
        self, query: exp.Expr, visible: Visible, name: str, outer: Names | None = None, as_set: bool = False
    ) -> tuple[Rows, Columns]:
        """Reads a subquery. `as_set` says that repeated rows make no difference to its user."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Refusal(f"subqueries nest more than {_MAX_DEPTH} deep")
        query = _unwrapped(query)
        if isinstance(query, exp.SetOperation):
            found = self._set_of_keys(query, visible)
        elif isinstance(query, exp.Select):
            found = self._select(query, visible, name, outer, as_set)
        else:
            raise unsupported("anything but a SELECT in a subquery", line_of(query))
        self._depth -= 1
        return found

    def _select(
        self, select: exp.Select, visible: Visible, name: str, outer: Names | None, as_set: bool
    ) -> tuple[Rows, Columns]:
        line, distinct = line_of(select), select.args.get("distinct")
        if any(isinstance(x, exp.Window | exp.Limit | exp.Fetch | exp.Offset) for x in own_nodes(select)):
            hint = "Use it in the outer query. For each key's first or last value, use MIN or MAX with GROUP BY."
            raise unsupported("LIMIT, OFFSET or a window function in a subquery", line, hint)
        if select.args.get("order"):
            raise unsupported("ORDER BY in a subquery", line, "Order the outer query.")
        only(select, ("expressions", "from_", "joins", "where", "group", "having", "distinct", "with_"))
        only(distinct or exp.Distinct(), ())
        rows, binder = self.read(select, visible, outer)
        if has_aggregate(select) or select.args.get("group") or select.args.get("having"):
            columns = Grouping(rows, name, line).by_clause(select, binder)
        else:
            columns = [(x.name, of_a_row(x.expression, "a subquery", x.source)) for x in read_outputs(select, binder)]
        if not distinct or as_set:
            return rows, columns
        if len(rows.sides) == len(columns) == 1 and rows.sides[0].owners[1:]:
            keys = self._rows([])
            return self._members(keys, columns[0][0], self._branch(keys, rows, columns))
        return rows, Grouping(rows, name, line).distinct(columns)

    def _set_of_keys(self, query: exp.SetOperation, visible: Visible) -> tuple[Rows, Columns]:
        keys, names = self._rows([]), list[str]()

        def test(node: exp.Expr, visible: Visible) -> Expr:
            if not isinstance(node := _unwrapped(node), exp.SetOperation):
                rows, columns = self._query(node, visible, "keys", as_set=True)
                names.append(columns[0][0])
                return self._branch(keys, rows, columns)
            visible, chain = _with(node, visible), list[exp.Expr]()
            while isinstance(node, exp.SetOperation):
                if not node.args.get("distinct"):
                    hint = "Leave out ALL. To pool rows, declare one table with all its parties under from."
                    raise unsupported(f"{node.key.upper()} ALL", line_of(node), hint)
                only(node, ("this", "expression", "distinct", "with_"))
                chain, node = [node, *chain], node.this
            terms = [("union", test(node, visible))]
            for link in chain:  # The parser takes the operators in order, though INTERSECT binds the tightest.
                own = test(link.expression, visible)
                terms.append(
                    (terms[-1][0], all_of([terms.pop()[1], own])) if link.key == "intersect" else (link.key, own)
                )
            return reduce(
                lambda a, b: ops.logic("or", a, b[1]) if b[0] == "union" else all_of([a, ops.logic("not", b[1])]),
                terms[1:],
                terms[0][1],
            )

        member = test(query, visible)
        return self._members(keys, names[0], member)

    def _branch(self, keys: Rows, rows: Rows, columns: Columns) -> Expr:
        side, column = only_side(rows), columns[0][1]
        if columns[1:] or column.op != "column" or column not in self._catalogue.declared:
            raise Refusal("a set of keys across parties has one plain column", "Select only the key.")
        keys.check_alike([column, *(x.key[0] for x in keys.sides)])
        return has_row(keys, side, [column], all_of([*side.unfiltered(), *rows.conditions]))

    def _members(self, keys: Rows, name: str, test: Expr) -> tuple[Rows, Columns]:
        valued = [has_row(keys, x, x.key, ops.null_test(x.key[0], negated=True)) for x in keys.sides]
        member = Expr("member", "text", (reduce(partial(ops.logic, "or"), valued),), name, nullable=True)
        return replace(keys, conditions=[test], null_is_a_key=True), [(name, member)]

    def _subquery(self, rows: Rows, visible: Visible, binder: Binder, node: exp.Expr) -> Expr:
        only(node, ("this", "query"))
        is_value, query = isinstance(node, exp.Subquery), node.args.get("query") or node.this
        if binder.measure:
            raise unsupported("a subquery among another's aggregates", hint="Put it in WHERE, or join it in FROM.")
        inner, columns = self._query(query, visible, "subquery", rows.names, as_set=not is_value)
        if isinstance(node, exp.Exists):
            return membership(rows, inner, None)
        if len(columns) != 1:
            raise Refusal("this subquery must give one column")
        if not is_value:
            return membership(rows, inner, (binder.bind_row(node.this, "IN"), columns[0][1]))
        home = next((x for x in rows.sides if x.owners == inner.sides[0].owners and x.role == "kept"), None)
        side = inner.sides[0]
        if not home or home.owners[1:] or inner.sides[1:] or side.view.most_rows > 1 or inner.correlations:
            hint = "Group the other table by its key in a subquery of FROM, and join that."
            raise unsupported("a subquery as a value, unless it is one aggregate of a party's own table,", hint=hint)
        if not all(map(side.holds, [*inner.conditions, columns[0][1]])):
            raise Refusal("a subquery that is a value must use its own columns, and no others")
        side.keep(inner.conditions)
        mean = columns[0][1].kind == "ratio" and not inner.conditions  # A ratio can have no column of its own.
        ((_, value),) = columns if mean else self._nullable(side, columns, "subquery")
        home.view = Paired(home.view, side.view, (), (), "LEFT")
        return value


def _given(value: Expr) -> Callable[[], Expr]:
    return lambda: value
