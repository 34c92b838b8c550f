"""The tables of a join, and the key on which their rows meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cipherpool_core.plan.expr.expression import Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.views import View
from cipherpool_core.study import Table
from cipherpool_core.text import listing

Role = Literal["kept", "optional", "tested"]
"""Whether every joined row has a row of the table, or may have NULLs in its place, or the query only asks whether the
table has a row for a key."""


@dataclass(frozen=True)
class Source:
    name: str
    """The name by which the query refers to the table."""

    table: str
    declared: Table
    owners: tuple[str, ...]
    view: View | None = None
    """What each owner works out from its tables, if not simply `table`. That is then the one that has the key."""

    role: Role = "kept"

    @property
    def max_rows(self) -> int:
        return self.view.most_rows if self.view else self.declared.max_rows

    @property
    def names(self) -> frozenset[str]:
        """The table names that its columns have."""
        return frozenset([self.name, "", *(self.view.names if self.view else ())])


MAX_RANGE = 2**21
"""A key with more possible values than this is matched by pseudonyms, as text is."""


@dataclass(frozen=True)
class Join:
    """Rows that meet by key. With one source, it is a pooled table whose parties' keys must be matched."""

    sources: tuple[Source, ...]
    keys: tuple[tuple[Expr, ...], ...]
    """For each part of the key, its column in each table."""

    everywhere: bool = False
    """Whether every key of every table takes a slot, even one that a kept table lacks."""

    null_is_a_key: bool = False
    """Whether NULL matches NULL, as it does in a set of keys and in GROUP BY."""

    bounded: bool = False
    """Whether noise rests on `max_per_key`, which is then 1 by default."""

    @property
    def is_inner(self) -> bool:
        """Whether only the keys that all of several tables have matter."""
        return len(self.sources) > 1 and len(self.required) == len(self.sources)

    @property
    def required(self) -> list[Source]:
        """The tables that must all have a key for it to take a slot."""
        return [] if self.everywhere else [source for source in self.sources if source.role == "kept"]

    def holding(self, node: Expr) -> Source | None:
        """Returns the table that has all the node's columns, if one has."""
        tables = {column.table for column in node.columns}
        return next((source for source in self.sources if tables and tables <= source.names), None)

    def source_of(self, party: str) -> Source:
        return next(source for source in self.sources if party in source.owners)

    def key_of(self, source: Source) -> list[Expr]:
        return [columns[self.sources.index(source)] for columns in self.keys]

    @cached_property
    def ranges(self) -> list[Sequence[int | str]] | None:
        """The values that each part of the key may have in every table, if they are few enough to be slots."""
        if not self.is_inner or any(columns[0].opaque for columns in self.keys):
            return None
        ranges: list[Sequence[int | str]] = []
        for columns in self.keys:
            low, high = max(x.bounds.low for x in columns), min(x.bounds.high for x in columns)
            if all(x.labels for x in columns):
                ranges.append(sorted(set[int | str](columns[0].labels).intersection(*(x.labels for x in columns))))
            elif high - low >= MAX_RANGE:
                return None
            else:
                ranges.append(range(low, high + 1))
            if not ranges[-1]:
                raise Refusal(f"{listing(map(describe, columns))} have no value in common, so no rows can match")
        return ranges if math.prod(map(len, ranges)) <= MAX_RANGE else None

    @property
    def quotas(self) -> dict[str, int]:
        return {} if self.ranges is not None else {p: x.max_rows for x in self.sources for p in x.owners}

    @property
    def slots(self) -> int:
        return sum(self.quotas.values()) if self.ranges is None else math.prod(map(len, self.ranges))

    def repeats(self, source: Source, by_row: bool) -> int:
        """Returns the most rows that one party may have for one key. `by_row` is whether each takes its own slot."""
        if not self.keys or source.role == "tested" or self.null_is_a_key:
            return source.max_rows
        counts_texts = not self.sources[1:] and self.keys[0][0].opaque and not self.keys[0][0].is_text_key
        if counts_texts and not (by_row or self.bounded):  # max_per_key speaks of the table's key, and not of these.
            return source.max_rows
        return min(source.declared.max_per_key or (1 if by_row or self.bounded else source.max_rows), source.max_rows)

    def depth(self, source: Source) -> int:
        """Returns how many values of a wire a party has for one key, where each row takes a slot."""
        return 1 if source.role == "tested" else self.repeats(source, True)

    def multiplicity(self, source: Source, by_row: bool) -> int:
        """Returns the most joined rows that a table can make of one row of the others."""
        return 1 if source.role == "tested" else self.repeats(source, by_row) * len(source.owners)

    @property
    def rows_per_key(self) -> int:
        return math.prod(self.multiplicity(source, False) for source in self.sources)

    @property
    def pairings(self) -> list[int]:
        """For each table, how many rows of one key its owners may have between them, where each row takes a slot."""
        return [self.multiplicity(source, True) for source in self.sources]

    def most_rows(self, by_row: bool = False) -> int:
        repeats = [self.multiplicity(source, by_row) for source in self.sources]
        each = math.prod(repeats)
        held = [
            (x.role, each // own * x.max_rows * len(x.owners)) for x, own in zip(self.sources, repeats, strict=True)
        ]
        kept = [rows for role, rows in held if role == "kept"]
        return min(each * self.slots, *(kept or [sum(rows for _, rows in held)]))

    def shown_by(self, columns: Sequence[Expr]) -> bool:
        return all(set(part) & set(columns) for part in self.keys)

    def text(self) -> str:
        tables = listing(source.name for source in self.sources)
        keys = " AND ".join(" = ".join(map(describe, columns)) for columns in self.keys)
        optional = listing((source.name for source in self.sources if source.role == "optional"), "or")
        outer = f" (with NULLs where {optional} has no row)" * bool(optional)
        return f"{tables}, joined on {keys}{outer}" if keys else f"{tables}, each row with each"
