"""The rows that a FROM gives, as sides: each is all that one set of parties works out alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.aggregates import conjuncts
from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.groups import MAX_SLOTS
from cipherpool_core.plan.model.join import Join, Role, Source
from cipherpool_core.plan.model.views import Filtered, Scan, View
from cipherpool_core.plan.sql.names import Catalogue, Names
from cipherpool_core.text import listing

_MOST_BINS = 100_000
"""Past this range, a protocol that can match keys counts the distinct ones that way, and not with a bin for each."""


def all_of(conditions: Sequence[Expr]) -> Expr:
    return ops.logic("and", *conditions) if conditions[1:] else next(iter(conditions), ops.boolean(True))


@dataclass(eq=False)
class Side:
    view: View
    owners: tuple[str, ...]
    role: Role = "kept"
    key: list[Expr] = field(default_factory=list)

    def holds(self, node: Expr) -> bool:
        return all(column.table in self.view.names for column in node.columns)

    def keep(self, conditions: Sequence[Expr]) -> None:
        if conditions:
            self.view = Filtered(self.view, all_of(conditions))

    def unfiltered(self) -> list[Expr]:
        """Takes the last filters off the view, and returns their conditions."""
        conditions: list[Expr] = []
        while isinstance(self.view, Filtered):
            conditions, self.view = [*conjuncts(self.view.condition), *conditions], self.view.rows
        return conditions


@dataclass
class Rows:
    catalogue: Catalogue
    names: Names
    sides: list[Side]
    matches_keys: bool
    """Whether the protocol can match the keys of a pooled table."""

    conditions: list[Expr] = field(default_factory=list)
    unread: list[exp.Expr] = field(default_factory=list)
    """The conditions of ON and WHERE that are still to be bound."""

    correlations: list[tuple[Expr, Expr]] = field(default_factory=list)
    """In a subquery, each value of the query around it that must equal one of its own."""

    null_is_a_key: bool = False

    def side_of(self, node: Expr) -> Side | None:
        return next((side for side in self.sides if node.columns and side.holds(node)), None)

    def check_unshared(self, owners: Iterable[str], name: str, line: int | None = None) -> None:
        for side in self.sides:
            if shared := [party for party in owners if party in side.owners]:
                raise Refusal(
                    f"{listing(shared, most=5)} would hold both {side.view.label} and {name}, which span parties",
                    "Give each table its own parties, with from. Or give both the same parties, and match party too.",
                    line,
                )

    def check_alike(self, columns: Sequence[Expr]) -> None:
        declared = (self.catalogue.declared.get(x) for x in columns)
        forms = [
            (x.kind, x.denominator, x.opaque, x.is_text_key, frozenset(own.normalise if own else ()))
            for x, own in zip(columns, declared, strict=True)
        ]
        if len(set(forms)) > 1:
            raise Refusal(
                f"{listing(map(describe, columns))} cannot be matched, as they are declared differently",
                "Give them the same type, places and normalise. A key has a range in every table, or in none.",
            )

    def equal(self, left: Expr, right: Expr) -> Expr:
        """Returns the test that two of a party's own values are equal. They may be text keys."""
        if not (left.is_text_key or right.is_text_key):
            return ops.compare("=", left, right)
        self.check_alike([left, right])
        return Expr("=", "boolean", (left, right), high=1, nullable=True)

    def is_key(self, column: Expr) -> bool:
        return (declared := self.catalogue.declared.get(column)) is not None and declared.type == "key"

    def counts_by_key(self, value: Expr) -> bool:
        keys = {side.key[0] for side in self.sides if len(side.key) == 1}
        if value in keys or (value.op == "coalesce" and keys.issuperset(value.args)):
            return True
        span, noisy = value.bounds.high - value.bounds.low, "epsilon" in self.catalogue.study.privacy
        wide = span >= (_MOST_BINS if self.matches_keys else MAX_SLOTS)
        if not (value.opaque or (self.is_key(value) and (wide or noisy))):
            return False
        if self.sides[1:] or self.sides[0].key:
            raise Refusal(
                f"COUNT(DISTINCT {describe(value)}) needs the rows to meet by that key, and they meet by another",
                "Count the key of the join, and ask for another key's count in a study of its own.",
            )
        self.sides[0].key = [value]
        return True

    def source(self, side: Side) -> Source:
        origins = (self.catalogue.origins[x] for key in side.key for x in key.columns if x in self.catalogue.origins)
        table = next(origins, side.view.scans[0].table)
        view = None if isinstance(side.view, Scan) else side.view
        return Source(side.view.label, table, self.catalogue.study.tables[table], side.owners, view, side.role)

    def join(self) -> Join | None:
        """Returns how the parties' rows meet, or None if they are only pooled."""
        if not (self.sides[1:] or self.sides[0].key):
            return None
        keys = tuple(zip(*(side.key for side in self.sides), strict=True))
        join = Join(tuple(map(self.source, self.sides)), keys, null_is_a_key=self.null_is_a_key)
        return replace(join, bounded="epsilon" in self.catalogue.study.privacy)
