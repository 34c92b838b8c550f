"""The joins of one FROM. Tables with the same owners are joined on their machines, and the rest meet by one key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from sqlglot import exp

from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import Paired
from cipherpool_core.plan.sql.binder import Binder
from cipherpool_core.plan.sql.sides import Rows, Side
from cipherpool_core.plan.sql.syntax import conjuncts, line_of, only, unsupported
from cipherpool_core.text import listing

Kind = Literal["INNER", "LEFT", "RIGHT", "FULL"]


def kind_of(join: exp.Join) -> Kind:
    if join.method or join.kind not in (("", "OUTER") if join.side else ("", "INNER", "CROSS")):
        words = " ".join(filter(None, [join.method, join.side, join.kind]))
        raise unsupported(f"{words} JOIN", line_of(join), "Write JOIN ... USING (key), or JOIN ... ON.")
    only(join, ("this", "side", "kind", "on", "using"))
    return cast("Kind", join.side or "INNER")


@dataclass(eq=False)
class _Condition:
    node: exp.Expr
    at: int | None
    """The position of the item whose ON or USING has it, or None for WHERE."""

    outer: bool = False
    shared: tuple[Expr, Expr] | None = None
    """The two columns of USING."""


class Joins:
    """Fills in `rows` from the sides of its items."""

    def __init__(self, rows: Rows, select: exp.Select) -> None:
        self._rows, self._binder, self._joins = rows, Binder(rows), select.args.get("joins") or []
        self._kinds = ["INNER", *map(kind_of, self._joins)]
        self._conditions = list(self._read_conditions(select))

    def _read_conditions(self, select: exp.Select) -> Iterator[_Condition]:
        for at, join in enumerate(self._joins, 1):
            outer = self._kinds[at] != "INNER"
            for name in join.args.get("using") or ():
                if not isinstance(name, exp.Identifier | exp.Column) or name.args.get("table"):
                    raise Refusal("USING takes the names of columns", line=line_of(join))
                yield _Condition(name, at, outer, self._rows.names.share(name.name, at, self._kinds[at]))
            yield from (_Condition(part, at, outer) for part in conjuncts(join.args.get("on")))
        where = select.args.get("where")
        yield from (_Condition(part, None) for part in conjuncts(where and where.this))

    def read(self, sides: Sequence[Side]) -> None:
        """`sides` has the side of each item. It is empty if there is only one item, whose rows are in place."""
        rows = self._rows
        for at, side in enumerate(sides[1:], 1):
            kind, line = self._kinds[at], line_of(self._joins[at - 1])
            if kind in ("RIGHT", "FULL") and rows.sides[1:]:
                raise unsupported(
                    f"a {kind} JOIN of a third party's table", line, "Put that table first, and LEFT JOIN."
                )
            if own := next((x for x in rows.sides if x.owners == side.owners), None):
                self._join_alone(own, side, at)
            else:
                rows.check_unshared(side.owners, side.view.label, line)
                self._add(side, at)
        if sides and rows.sides[1:]:
            self._find_key()
        if rows.names.outer:
            self._correlate()
        rows.unread = [x.node if x.shared is None else self._written(x) for x in self._conditions]

    def _correlate(self) -> None:
        """Takes out a subquery's equalities with the query around it."""
        rows = self._rows
        own = frozenset[str]().union(*(side.view.names for side in rows.sides))
        for condition in list(self._conditions):
            ends = [x for x in self._ends(condition, plain=False) if x.columns]
            for outer, inner in (ends, ends[::-1]) if ends[1:] else ():
                if rows.side_of(inner) and own.isdisjoint(x.table for x in outer.columns):
                    rows.correlations.append((outer, inner))
                    self._conditions.remove(condition)

    def _written(self, condition: _Condition) -> exp.Expr:
        """Returns a column of USING that is no part of a key as the equality that it stands for."""
        assert condition.at is not None
        left, right = self._rows.names.tables_of(condition.node.name, condition.at)
        return exp.EQ(this=exp.column(condition.node.name, left), expression=exp.column(condition.node.name, right))

    def _ends(self, condition: _Condition, plain: bool = True) -> tuple[Expr, ...]:
        """Returns the two values that a condition equates. Where `plain` is set, both must be columns."""
        node = condition.node
        if condition.shared or not isinstance(node, exp.EQ):
            return condition.shared or ()
        ends = (node.this, node.expression)
        if node.find(exp.Select) or any(isinstance(end, exp.Interval) for end in ends):
            return ()
        if plain and not all(isinstance(end.unnest(), exp.Column) for end in ends):
            return ()
        return tuple(self._binder.bind_row(end, "ON" if condition.at else "WHERE") for end in ends)

    def _take(self, condition: _Condition) -> Expr:
        self._conditions.remove(condition)
        shared = condition.shared
        return self._rows.equal(*shared) if shared else self._binder.bind_condition(condition.node, "ON")

    def _twin(self, column: Expr, side: Side) -> Expr | None:
        """Returns the column of a side that an inner join sets equal to another party's."""
        pairs = (self._ends(x) for x in self._conditions if not x.outer and side.role == "kept")
        return next((x for ends in pairs if column in ends for x in ends if x.columns and side.holds(x)), None)

    def _join_alone(self, own: Side, new: Side, at: int) -> None:
        rows, kind, line = self._rows, self._kinds[at], line_of(self._joins[at - 1])
        borrows = kind == "INNER" and not {"RIGHT", "FULL"}.intersection(self._kinds)
        pairs: list[tuple[Expr, Expr]] = []
        for condition in [x for x in self._conditions if x.at == at or (borrows and not x.outer)]:
            ends = [x for x in self._ends(condition, plain=False) if x.columns]
            for old, added in (ends, ends[::-1]) if ends[1:] else ():
                twin = old if own.holds(old) else self._twin(old, own)
                if twin and new.holds(added):
                    pairs.append((twin, added))
                    self._conditions.remove(condition)
                    break
        if own.owners[1:] and not any(rows.catalogue.parties.issuperset(pair) for pair in pairs):
            raise Refusal(
                f"{listing(own.owners, most=5)} would each hold both {own.view.label} and {new.view.label} of the JOIN",
                "To join each party's tables by themselves, match party too: JOIN ... USING (key, party).",
                line,
            )
        if own.role == "optional" and not (kind == "LEFT" and any(old.op == "column" for old, _ in pairs)):
            hint = "Write LEFT JOIN, or join the two in a subquery."
            raise unsupported(f"an inner join to {own.view.label}, which an outer join may leave out,", line, hint)
        both, conditions = Side(Paired(own.view, new.view, (), ()), own.owners), []
        for condition in [x for x in self._conditions if x.at == at]:
            ends = list(self._ends(condition))
            if ends and not all(map(both.holds, ends)) and not condition.outer:
                continue
            if both.holds(bound := self._take(condition)):
                conditions.append(bound)
            elif condition.outer:
                raise _beside_the_key(bound, line)
            else:
                self._conditions.append(condition)
        equalities = tuple(rows.equal(*pair) for pair in pairs)
        own.view = Paired(own.view, new.view, equalities, tuple(conditions), kind)

    def _add(self, side: Side, at: int) -> None:
        rows, kind, line = self._rows, self._kinds[at], line_of(self._joins[at - 1])
        if rows.sides[0].role == "optional":
            raise unsupported("a third party's table after a RIGHT or FULL JOIN", line, "Start with the table to keep.")
        optional = {"INNER": [], "LEFT": [side], "RIGHT": rows.sides[:1], "FULL": [*rows.sides, side]}[kind]
        kept = [x for x in rows.sides if x.role == "kept"]
        for condition in [x for x in self._conditions if x.at == at and x.outer]:
            ends = self._ends(condition)
            if any(side.holds(x) for x in ends) and any(other.holds(x) for other in kept for x in ends):
                continue
            if ends and all(x.is_text_key for x in ends):
                raise unsupported(
                    "a join to a table that an outer join may leave out", line, "Match the first table's key."
                )
            if not optional[0].holds(bound := self._take(condition)) or kind == "FULL":
                raise _beside_the_key(bound, line)
            optional[0].keep([bound])
        for each in optional:
            each.role = "optional"
        rows.sides.append(side)

    def _classes(self) -> list[tuple[set[Expr], list[_Condition]]]:
        """Takes out the equalities between sides, as sets of columns that must all be equal."""
        rows, classes = self._rows, list[tuple[set[Expr], list[_Condition]]]()
        single = all(side.view.most_rows == 1 and side.role == "kept" for side in rows.sides)
        for condition in list(self._conditions):
            columns = set(self._ends(condition))
            sides = [side for x in columns if (side := rows.side_of(x))]
            keyed = all(x in rows.catalogue.declared if condition.at else rows.is_key(x) for x in columns)
            inner = all(side.role == "kept" for side in sides)
            if len(set(sides)) < 2 or not keyed or not (condition.outer or inner):
                continue
            if single and not any(x.opaque for x in columns):
                continue
            self._conditions.remove(condition)
            met = [known for known in classes if known[0] & columns]
            classes = [known for known in classes if not known[0] & columns]
            classes.append((columns.union(*(x for x, _ in met)), [condition, *(c for _, own in met for c in own)]))
        return classes

    def _find_key(self) -> None:
        rows, sides = self._rows, self._rows.sides
        inner = all(side.role == "kept" for side in sides)
        for columns, conditions in self._classes():
            ordered = [x for side in sides for x in sorted(columns, key=lambda x: x.identity) if side.holds(x)]
            if list(map(rows.side_of, ordered)) == sides:
                rows.check_alike(ordered)
                for side, column in zip(sides, ordered, strict=True):
                    side.key.append(rows.names.matched(column) if inner else column)
            elif any(map(rows.is_key, ordered)) or any(x.outer for x in conditions):
                raise Refusal(
                    f"all the tables must be joined on the same key, with one column each, and "
                    f"{' = '.join(map(describe, ordered))} is not that",
                    line=line_of(conditions[0].node),
                )
            else:
                self._conditions += conditions
        for condition in [x for x in self._conditions if x.outer]:
            raise _beside_the_key(self._take(condition), line_of(condition.node))
        if not sides[0].key and (not inner or sum(side.view.most_rows > 1 for side in sides) > 1):
            raise Refusal(
                f"{listing(side.view.label for side in sides)} need a key to be joined on",
                "Write JOIN ... USING (key). Only tables with max_rows: 1 may be listed with no key.",
                line_of(self._joins[0]),
            )


def _beside_the_key(condition: Expr, line: int | None) -> Refusal:
    return Refusal(
        f"the ON of an outer join across parties takes the key, and conditions on the table that may be left out, and "
        f"not {describe(condition)}",
        "Write an inner JOIN, or move the condition to WHERE or to an aggregate's FILTER.",
        line,
    )
