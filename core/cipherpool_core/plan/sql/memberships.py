"""EXISTS, IN and the set operations. Over a party's own tables they are joins on its machine. Across parties, the other
table becomes a side that is only tested, key by key.
"""

from collections.abc import Sequence
from dataclasses import replace

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.expression import Expr, Refusal, substituted
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Filtered, Paired, Scan
from cipherpool_core.plan.sql.sides import Rows, Side, all_of
from cipherpool_core.plan.sql.syntax import unsupported
from cipherpool_core.text import listing

Pairs = Sequence[tuple[Expr, Expr]]
"""Values of the outer query, each with the value of the subquery that must equal it."""


def only_side(inner: Rows) -> Side:
    if inner.sides[1:] or inner.sides[0].role != "kept":
        hint = "Write a test for each party's table, and combine them with AND or OR."
        raise unsupported("a subquery of EXISTS, IN or a set operation that spans parties", hint=hint)
    return inner.sides[0]


def membership(rows: Rows, inner: Rows, compared: tuple[Expr, Expr] | None) -> Expr:
    """Returns EXISTS of the inner rows or, given the outer and the inner value, IN."""
    side = only_side(inner)
    own = [*side.unfiltered(), *(x for x in inner.conditions if side.holds(x))]
    mixed = [x for x in inner.conditions if not side.holds(x)]
    if compared and not side.holds(compared[1]):
        raise Refusal("the subquery of IN must give one of its own values")
    home = next((x for x in rows.sides if x.owners == side.owners and x.role != "tested"), None)

    def found(pairs: Pairs, conditions: Sequence[Expr] = ()) -> Expr:
        if home:
            return _mark(rows, home, side, [*inner.correlations, *pairs], [*own, *conditions], mixed)
        if mixed or (compared and inner.correlations):
            raise Refusal(
                "a subquery on another party's table may use only the key of the query around it",
                "JOIN the tables with the whole condition, and count with COUNT(DISTINCT key).",
            )
        key = _key(rows, side, [compared] if compared else inner.correlations)
        test = has_row(rows, side, key, all_of([*own, *conditions]), "exists" if pairs or not compared else "some")
        outer = [x for x, _ in (*inner.correlations, *pairs)]
        absent = [x for x in outer if (holder := rows.side_of(x)) and holder.role == "optional"]
        return all_of([test, *(ops.null_test(x, negated=True) for x in absent)])

    if not compared:
        return found([])
    unknown = ops.logic("or", found([], [ops.null_test(compared[1])]), all_of([ops.null_test(compared[0]), found([])]))
    decided = ops.case([(found([compared]), ops.boolean(True)), (unknown, ops.NULL)], ops.boolean(False))
    where = f" WHERE {describe(all_of(own))}" * bool(own)
    shown = f"({describe(compared[0])} IN (SELECT {describe(compared[1])}{where}))"
    return ops.written(shown.replace("{", "{{").replace("}", "}}"), decided, decided, "boolean")


def _mark(rows: Rows, home: Side, inner: Side, pairs: Pairs, own: Sequence[Expr], mixed: Sequence[Expr]) -> Expr:
    pairs = [(_at_home(rows, home, outer), value) for outer, value in pairs]
    both = Side(Paired(home.view, inner.view, (), ()), home.owners)
    if home.role != "kept" or not all(map(both.holds, [*mixed, *(outer for outer, _ in pairs)])):
        hint = f"Put it in a subquery of FROM that reads only {home.view.label}."
        raise unsupported("a subquery on a party's own table that depends on another party's", hint=hint)
    if home.owners[1:] and not any(rows.catalogue.parties.issuperset(pair) for pair in pairs):
        raise Refusal(
            f"the subquery looks at the rows of {listing(home.owners, most=5)} together, which none can do alone",
            "Count a set of keys with INTERSECT or EXCEPT. Or, to test each party's own rows, match party too.",
        )
    mark = Expr("column", "boolean", (), "found", high=1, table=rows.catalogue.alias(inner.view.label))
    right = Filtered(inner.view, all_of(own)) if own else inner.view
    home.view = Paired(home.view, right, tuple(rows.equal(*pair) for pair in pairs), tuple(mixed), mark=mark)
    return mark


def _at_home(rows: Rows, home: Side, value: Expr) -> Expr:
    """Returns this side's own column in place of another's that an inner join sets equal to it."""
    side = rows.side_of(value)
    return home.key[side.key.index(value)] if side and side.role == "kept" and value in side.key else value


def _key(rows: Rows, inner: Side, pairs: Pairs) -> list[Expr]:
    """Returns the subquery's columns in the order of the join's key. If there is no key yet, these become it."""
    first = rows.sides[0]
    if all(x.op == "column" and x in rows.catalogue.declared for pair in pairs for x in pair):
        if not (first.key or rows.sides[1:]) and all(first.holds(outer) for outer, _ in pairs):
            first.key = list(dict.fromkeys(outer for outer, _ in pairs))
        places = {x: at for side in rows.sides if side.role != "tested" for at, x in enumerate(side.key)}
        placed = sorted(((places.get(outer, -1), value) for outer, value in set(pairs)), key=lambda pair: pair[0])
        if pairs and [at for at, _ in placed] == list(range(len(first.key))):
            for pair in pairs:
                rows.check_alike(pair)
            return [value for _, value in placed]
    raise Refusal(
        f"a subquery on {inner.view.label} must be matched on the key by which all the parties' tables meet",
        "Write WHERE EXISTS (SELECT 1 FROM b WHERE b.key = a.key), with the key of every JOIN and COUNT(DISTINCT).",
    )


def has_row(rows: Rows, inner: Side, key: list[Expr], condition: Expr, op: str = "exists") -> Expr:
    """Returns whether a row of the inner side meets the condition, and adds that side if the rows do not have it."""
    for side in rows.sides:
        if side.role == "tested" and side.view == inner.view and side.key == key:
            break
        if side.role == "tested" and _same_table(side, inner) and side.key == [_moved(x, side) for x in key]:
            condition = _moved(condition, side)
            break
    else:
        rows.check_unshared(inner.owners, inner.view.label)
        rows.sides.append(side := Side(inner.view, inner.owners, "tested", key))
    return Expr(op, "boolean", (condition, side.key[0]), high=1)


def _same_table(a: Side, b: Side) -> bool:
    return isinstance(a.view, Scan) and isinstance(b.view, Scan) and a.view.table == b.view.table


def _moved(node: Expr, side: Side) -> Expr:
    """Returns an expression of one table over another reading of that table."""
    return substituted(node, {column: replace(column, table=side.view.label) for column in node.columns})
