"""The tables of a join, and the key on which their rows meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cipherpool_core.plan.expr.expression import PARTY, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.study import Table
from cipherpool_core.text import listing


@dataclass(frozen=True)
class Source:
    name: str
    """The name by which the query refers to the table."""

    table: str
    declared: Table
    owners: tuple[str, ...]

    @property
    def columns(self) -> list[str]:
        return [*self.declared.columns, PARTY]


MAX_RANGE = 2**21
"""A key with more possible values than this is matched by pseudonyms, as text is."""


@dataclass(frozen=True)
class Join:
    sources: tuple[Source, ...]
    keys: tuple[tuple[Expr, ...], ...]
    """For each part of the key, its column in each table."""

    def source_of(self, party: str) -> Source:
        return next(source for source in self.sources if party in source.owners)

    def key_of(self, source: Source) -> list[Expr]:
        return [columns[self.sources.index(source)] for columns in self.keys]

    @cached_property
    def ranges(self) -> list[Sequence[int | str]] | None:
        """The values that each part of the key may have in every table, if they are few enough to be slots."""
        if any(columns[0].opaque for columns in self.keys):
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
        return {} if self.ranges is not None else {p: x.declared.max_rows for x in self.sources for p in x.owners}

    @property
    def slots(self) -> int:
        return sum(self.quotas.values()) if self.ranges is None else math.prod(map(len, self.ranges))

    def repeats(self, source: Source, by_row: bool) -> int:
        """Returns the most rows that one party may have for one key. `by_row` is whether each takes its own slot."""
        table = source.declared
        return (
            min(table.max_per_key or (1 if by_row else table.max_rows), table.max_rows) if self.keys else table.max_rows
        )

    @property
    def pairings(self) -> list[int]:
        """For each table, how many rows of one key its owners may have between them, where each row takes a slot."""
        return [self.repeats(source, True) * len(source.owners) for source in self.sources]

    def most_rows(self, by_row: bool = False) -> int:
        repeats = [self.repeats(source, by_row) * len(source.owners) for source in self.sources]
        each = math.prod(repeats)
        held = (each // own * x.declared.max_rows * len(x.owners) for x, own in zip(self.sources, repeats, strict=True))
        return min(each * self.slots, *held)

    def shown_by(self, columns: Sequence[Expr]) -> bool:
        return all(set(part) & set(columns) for part in self.keys)

    def text(self) -> str:
        tables = listing(source.name for source in self.sources)
        keys = " AND ".join(" = ".join(map(describe, columns)) for columns in self.keys)
        return f"{tables}, joined on {keys}" if keys else f"{tables}, each row with each"
