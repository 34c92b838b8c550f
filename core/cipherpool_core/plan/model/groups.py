"""The values that a GROUP BY key, or an expression with bins, can take. Each gets its slots, used or not."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cipherpool_core.plan.expr import dates
from cipherpool_core.plan.expr.evaluate import apply
from cipherpool_core.plan.expr.expression import ROUNDINGS, STRICT, Datum, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe

MAX_SLOTS = 1_000_000
_EFFORT = 100_000
"""How many values may be tried, over all keys, to find that a key takes fewer than its bounds allow."""


@dataclass(frozen=True)
class Key:
    expression: Expr
    codes: tuple[int | str | None, ...]
    """The key's possible numerators or labels, ascending, with NULL last if it is a group."""

    def value(self, position: int) -> Datum:
        code = self.codes[position]
        return self.expression.over(code) if isinstance(code, int) else code


class Search:
    def __init__(self) -> None:
        self.effort = _EFFORT

    def key(self, node: Expr, most: int, action: str) -> Key | None:
        """Returns the node's key without NULL, or None if there may be more than `most` values."""
        if node.kind == "ratio":
            raise Refusal(f"cannot {action} the ratio {describe(node)}", "Put it inside ROUND or FLOOR.")
        if node.opaque:
            hint = "Group by it, or make it a category with CASE."
            raise Refusal(f"cannot {action} {describe(node)}, which is text that nobody declared", hint)
        codes: Collection[Any] | None = node.labels if node.kind == "text" else self._numerators(node)
        return None if codes is None or len(codes) > most else Key(node, tuple(sorted(codes)))

    def stepped(self, node: Expr, most: int) -> Key | None:
        """Returns the key of a value that is rounded to tens or more, however many values its argument has."""
        if node.op not in ROUNDINGS or not isinstance(node.value, int) or node.value >= 0:
            return None
        low, high, step = node.bounds.low, node.bounds.high, 10**-node.value
        return Key(node, tuple(range(low, high + 1, step))) if (high - low) // step < most else None

    def _numerators(self, node: Expr) -> Collection[int] | None:
        """Returns a superset of the numerators that the node can have, or None if they are too many."""
        if node.kind in ("ratio", "text"):
            return None
        if node.labels:
            return [label for label in node.labels if isinstance(label, int)]
        span = node.bounds.high - node.bounds.low + 1
        everything = range(node.bounds.low, node.bounds.high + 1) if span <= MAX_SLOTS else None
        if span <= 2 or node.op in ("column", "label"):
            return everything
        if node.op == "written":
            return self._numerators(node.args[0]) if node.kind == "timestamp" else everything
        if node.op == "date_trunc":
            return self._periods(node, span) or everything
        found = self._mapped(node, span) if node.op in STRICT else self._chosen(node)
        return everything if found is None else {n for n in found if everything is None or n in everything}

    def _periods(self, node: Expr, span: int) -> list[int] | None:
        unit = str(node.value)
        affordable = self._afford(span // dates.UNITS[unit][1])
        return list(dates.periods(unit, node.bounds.low, node.bounds.high)) if affordable else None

    def _chosen(self, node: Expr) -> set[int] | None:
        found: set[int] = set()
        for outcome in node.args[:1] if node.op == "nullif" else node.outcomes:
            numerators = () if outcome.kind == "null" else self._numerators(outcome)
            if numerators is None or not self._afford(len(numerators)):
                return None
            found.update(n * (node.denominator // outcome.denominator) for n in numerators)
        return found

    def _mapped(self, node: Expr, span: int) -> set[int] | None:
        """Tries every combination of arguments: `age / 10 * 10` has a tenth of the values in its span."""
        domains = [found for arg in node.args if (found := self._numerators(arg)) is not None]
        combinations = math.prod(map(len, domains))
        if len(domains) < len(node.args) or combinations >= span or not self._afford(combinations):
            return None
        choices = [map(arg.over, domain) for arg, domain in zip(node.args, domains, strict=True)]
        values = (apply(node, values) for values in itertools.product(*choices))
        return {int(value * node.denominator) for value in values if value is not None}

    def _afford(self, count: int) -> bool:
        if count > self.effort:
            return False
        self.effort -= count
        return True


def enumerate_keys(expressions: Sequence[Expr], width: int) -> tuple[Key, ...]:
    """Returns a `Key` for each GROUP BY expression. `width` is the number of slots in one group."""
    search = Search()
    keys = []
    slots = width
    for node in expressions:
        key = search.key(node, MAX_SLOTS // slots - node.nullable, "group by")
        if key is None:
            raise Refusal(
                f"grouping by {describe(node)} needs more than the limit of {MAX_SLOTS:,} totals "
                f"({width:,} for each possible group)",
                "Narrow the declared bounds, or group by a bucket such as FLOOR(x / 100).",
            )
        keys.append(Key(node, (*key.codes, None)) if node.nullable else key)
        slots *= len(keys[-1].codes)
    return tuple(keys)


Place = tuple[int | None, ...]
"""A group's position among the codes of each key, or None where its grouping set leaves the key out."""


def places(keys: Sequence[Key], sets: Sequence[Collection[int]]) -> list[Place]:
    """Returns the groups of all the keys, and then those of each further grouping set."""
    return [
        place
        for kept in (range(len(keys)), *sets)
        for place in itertools.product(
            *(range(len(key.codes)) if at in kept else [None] for at, key in enumerate(keys))
        )
    ]


def count_of(keys: Iterable[Key]) -> int:
    """Returns the number of groups that these keys give together."""
    return math.prod(len(key.codes) for key in keys)


def count_groups(keys: Sequence[Key], sets: Sequence[Collection[int]]) -> int:
    return sum(count_of(keys[at] for at in kept) for kept in (range(len(keys)), *sets))


def is_rolled_up(key: Expr) -> Expr:
    """Returns GROUPING of one key."""
    return Expr("grouping", "integer", (key,), high=1)
