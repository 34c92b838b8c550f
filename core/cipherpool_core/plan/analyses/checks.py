"""`reveal: safe` for analyses: the checks of each item by itself, and against those before it.

Each item is described by its `Totals`. Totals of two items can be subtracted if they add up one column, or if both
count rows. Where that would isolate a small set of rows, the later item is withheld as a whole. Withholding only a cell
would not do, since the margins of a third item could give that cell away.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from cipherpool_core.plan.encode.scalar_sql import HUGEINT
from cipherpool_core.plan.expr.expression import Expr, Refusal, walk
from cipherpool_core.plan.lower.subsets import (
    Part,
    all_but_one,
    differs,
    disjoint,
    fails,
    left_over,
    subset,
    sums_among,
    terms_of,
)
from cipherpool_core.plan.model.analyses import Census, Check, Clause, Curve, Item, Model, Rule, Side, Variable
from cipherpool_core.plan.model.groups import Key, enumerate_keys
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE, Subset
from cipherpool_core.study import Study

MAX_CHECKS = 5000


class Totals(NamedTuple):
    """Sums that an item opens for each group of its keys."""

    rows: frozenset[Expr]
    keys: tuple[Key, ...]
    columns: frozenset[Expr]
    counts: Literal["no", "incidentally", "yes"] = "incidentally"
    """Whether they include the count of the rows. An incidental count may tell how many values are missing."""

    guards: tuple[Subset, ...] = ()
    """The sets of rows that withhold a group where they are small, although the item is shown."""

    @property
    def part(self) -> Part:
        return Part((), self.rows)


def _columns(values: Iterable[Expr]) -> frozenset[Expr]:
    return frozenset().union(*(x.columns for x in values))


def _is_discrete(x: Variable) -> bool:
    return bool(x.key) or x.value.bounds.high - x.value.bounds.low <= 1


def _flat(conditions: Iterable[Expr]) -> Iterator[Expr]:
    for test in conditions:
        if test.op == "and":
            yield from _flat(test.args)
        elif not (test.constant and test.low):
            yield test


def _filter_of(plan: Plan) -> frozenset[Expr]:
    return frozenset(_flat(filter(None, [plan.filter])))


def _of_query(plan: Plan) -> Iterator[Totals]:
    assert plan.policy is not None
    where = _filter_of(plan)
    for formula, tests in plan.policy.guards:
        guards = tuple(subset([*where, *test.subset]) for test in (*plan.policy.thresholds, *tests))
        for total in (x for x in walk([formula]) if x.op in ("count", "sum")):
            for factors, conditions in terms_of(total.args[0]):
                rows = where.union(conditions, total.args[1:])
                found = Totals(rows, plan.keys, _columns(factors), "no" if factors else "yes", guards)
                yield found._replace(counts="incidentally") if total.op == "count" and total != formula else found


def _totals(study: Study, item: Item) -> list[Totals]:
    work = item.work
    if isinstance(work, Model):
        columns, discrete = _columns(x.value for x in work.variables), filter(_is_discrete, work.variables)
        return [Totals(work.rows, keys, columns) for keys in ((), *(enumerate_keys([x.value], 1) for x in discrete))]
    if isinstance(work, Curve):
        event, keys = differs(work.outcome.value, 0), enumerate_keys([x.value for x in work.predictors], 1)
        guards = tuple(subset([*work.rows, test]) for test in (event, fails(event)))
        return [Totals(work.rows, keys, _columns(x.value for x in work.variables[-2:]), guards=guards)]
    if study.analyses[item.analysis].type == "sql":
        return list(dict.fromkeys(_of_query(work)))
    by, rows = work.keys[: bool(study.analyses[item.analysis].by)], _filter_of(work)
    own = [item.variable.value] if item.variable and item.variable.value not in (x.expression for x in by) else []
    levels = [Totals(rows, work.keys, _columns(own))] * (work.keys != by)
    return [Totals(rows, by, _columns(own), guards=(subset(rows),)), *levels]


def _small(rule: Rule, names: Sequence[str], rows: Iterable[Expr], *keys: Key, least: int = LEAST_SAFE) -> Check:
    return Check(rule, tuple(names), (Clause(Census((), Side(keys, subset(rows)), least=least), "small"),))


def _of_model(model: Model) -> Iterator[Check]:
    """A sum of products with a variable that picks out a few rows, as a rare value does, is a sum over those rows."""
    rows, variables = model.rows, (*model.predictors, *model.summed)
    yield _small("parameters", (), rows, least=LEAST_SAFE * (1 if model.family == "log_rank" else model.parameters))
    keys, numbers = {}, [x for x in variables if not _is_discrete(x)]
    for x in filter(_is_discrete, variables):
        keys[x.name] = x.key or Key(x.value, (*dict.fromkeys([x.value.bounds.low, x.value.bounds.high]),))
        yield _small("small", [x.name], rows, keys[x.name])
    for x in numbers:
        yield Check(
            "small", (x.name,), (Clause(Census((), Side((), subset(rows)), number=x.value), "nearly constant"),)
        )
        for tests in (part.conditions for part in terms_of(x.value) if part.conditions):
            yield _small("small", [x.name], [*rows, *tests])
    for a, b in itertools.combinations([x for x in variables if not x.key], 2):
        widest = max(a.value.magnitude, b.value.magnitude) * math.lcm(a.value.denominator, b.value.denominator)
        if (a in numbers or b in numbers) and widest <= HUGEINT:  # Otherwise their scales are too far apart.
            yield _small("alike", [a.name, b.name], [*rows, differs(a.value, b.value)])
    for (first, own), (second, other) in itertools.permutations(keys.items(), 2):
        if first < second or len(own.codes + other.codes) > 4:  # For two flags, either order gives the same.
            census = Census((), Side((own,), subset(rows)), Side((other,), subset(rows)))
            yield Check("alike", (first, second), (Clause(census, "near"),))


def _alone(item: Item, first: Item) -> Iterator[Check]:
    """`first` is the first item of the same analysis, which in a summary counts each group's rows."""
    work, whole = item.work, first.work
    if isinstance(work, Model):
        yield from _of_model(work)
    elif isinstance(work, Plan) and isinstance(whole, Plan) and item.variable and work.keys != whole.keys:
        # A level that is left out must mean that no row has it, and the group's count would give a small one away.
        levels = Census(whole.keys, Side(work.keys[-1:], subset(_filter_of(work))))
        group = Census(whole.keys, Side((), subset(_filter_of(whole))))
        yield Check("small", (item.variable.name,), (Clause(levels, "small"), Clause(group, "not small")))


def _withheld_groups(totals: Totals, common: tuple[Key, ...]) -> Iterator[Clause]:
    """Yields the clauses that one of the groups within a group of the common keys is withheld."""
    if own := tuple(key for key in totals.keys if key not in common):
        yield from (Clause(Census(common, Side(own, guard)), "small") for guard in totals.guards)


def _side(totals: Totals, other: Totals, common: tuple[Key, ...], apart: Iterable[Expr]) -> Side:
    """Keeps the keys whose columns the other totals are split by too. Groups of any other match only by chance."""
    splits = [
        *(key.expression for key in other.keys if key not in common),
        *(x for x in apart if x.op != "is not null"),
    ]
    keys = (key for key in totals.keys if key not in common and key.expression.columns & _columns(splits))
    return Side(tuple(keys), subset(totals.rows))


def _subtractions(first: Totals, second: Totals) -> Iterator[tuple[Clause, ...]]:
    """Yields the ways in which a group of the second, less some groups of the first, could be a small set."""
    shared, counts = first.columns & second.columns, (first.counts, second.counts)
    if (not shared and "no" in counts) or disjoint(first.part, second.part):
        return
    common = tuple(key for key in first.keys if key in second.keys)
    apart = first.rows ^ second.rows
    own, other = (_side(a, b, common, apart) for a, b in ((first, second), (second, first)))
    census = Census(common, own, other)
    summed = shared.difference(key.expression for key in common)  # Within a group, its key's sum is only a count.
    counts_nulls = not summed and "incidentally" in counts and all(x.op == "is not null" for x in apart)
    if (apart or (own.keys and other.keys)) and not counts_nulls:
        yield (Clause(census, "near"),)
    yield from ((Clause(census, "covered"), withheld) for withheld in _withheld_groups(first, common))


def _left_overs(items: Sequence[Item], totals: Sequence[Sequence[Totals]]) -> Iterator[Check]:
    """Yields the checks of the last item against what is left of a total once several parts are taken from it."""
    placed = [(at, x) for at, own in enumerate(totals) for x in own]
    columns = sorted(frozenset().union(*(x.columns for x in totals[-1])), key=lambda x: x.identity)
    families = [[(at, x) for at, x in placed if column in x.columns] for column in columns]
    for family in (*families, [(at, x) for at, x in placed if x.counts == "yes"]):
        for whole, pieces in sums_among(list(dict.fromkeys(x.part for _, x in family))):
            involved = [(at, x) for at, x in family if x.part in (whole, *pieces)]
            if not involved[0][0] < involved[-1][0] == len(totals) - 1:
                continue
            names = tuple(dict.fromkeys(items[at].analysis for at, _ in involved if at < len(totals) - 1))
            for _, total in ((at, x) for at, x in involved if x.part == whole):
                keys = tuple(k for k in total.keys if {x.part for _, x in involved if k in x.keys} >= set(pieces))
                for taken in (pieces, *all_but_one(pieces)):
                    yield _small("subtracted", names, left_over(whole, taken), *keys)
                nothing_left = Clause(Census(keys, Side((), left_over(whole, pieces))), "few")
                for withheld in (clause for _, x in involved for clause in _withheld_groups(x, keys)):
                    yield Check("subtracted", names, (nothing_left, withheld))


def _check_times(items: Sequence[Item], totals: Sequence[Sequence[Totals]]) -> None:
    """Refuses an item that cuts a curve's time at other points, since the difference could be one event."""
    for item, (other, own) in itertools.product(items, zip(items, totals, strict=True)):
        if not isinstance(curve := item.work, Curve) or other is item or curve.time is None:
            continue
        for x in (x for x in own if not disjoint(Part((), curve.rows), x.part)):
            cuts = [*(key.expression for key in x.keys), *(t for t in x.rows - curve.rows if t.op != "is not null")]
            cuts += [other.work.time.value] if isinstance(other.work, Curve) and other.work.time else []
            if _columns(cuts) & curve.time.value.columns:
                raise Refusal(
                    f"{item.analysis} and {other.analysis} both count rows by {curve.time.name}, and subtracting them "
                    "could show a single event",
                    "Keep one of them. Or, if every party accepts that, add privacy: {reveal: answer}.",
                )


def guarded(study: Study, items: Sequence[Item]) -> tuple[Item, ...]:
    """Returns the items with their checks."""
    totals, found, room = [_totals(study, item) for item in items], [], MAX_CHECKS
    _check_times(items, totals)
    for last, item in enumerate(items):
        pairs = (
            Check("subtracted", (items[at].analysis,), clauses, at)
            for at in range(last)
            for pair in itertools.product(totals[at], totals[last])
            for clauses in (*_subtractions(*pair), *_subtractions(*reversed(pair)))
        )
        first = next(x for x in items if x.analysis == item.analysis)
        checks: dict[Check, None] = {}
        for check in itertools.chain(_alone(item, first), pairs, _left_overs(items, totals[: last + 1])):
            checks[check] = None
            if len(checks) > room:
                hint = "Use fewer analyses, variables or conditions."
                raise Refusal(f"they would need more than {MAX_CHECKS:,} checks for small groups", hint)
        room -= len(checks)
        found.append(replace(item, checks=tuple(checks)))
    return tuple(found)
