"""The thresholds of a plan whose rows meet by key, where what is counted is a subset's distinct keys."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cipherpool_core.plan.expr import operators as ops
from cipherpool_core.plan.expr.aggregates import Aggregated
from cipherpool_core.plan.expr.expression import KEY_SETS, ONE_PER_KEY, PARTY, Expr
from cipherpool_core.plan.lower.subsets import subset
from cipherpool_core.plan.model.join import Join
from cipherpool_core.plan.model.policy import Policy, Threshold


def by_key(policy: Policy, join: Join, aggregates: Sequence[Aggregated]) -> Policy:
    """Adds the tests that counts of distinct keys need, and makes each viewer's test a subset of its own."""
    least, guards = max(test.least for test in policy.tests), dict(policy.guards)
    distinct = {x.formula: x.rows for x in aggregates if any(test.op == ONE_PER_KEY for test in x.formula.args)}
    # Two such counts differ by the keys that only one of them has, which may have rows in both subsets.
    for (_, first), (later, second) in itertools.combinations(distinct.items(), 2):
        guards[later] += tuple(_between("keys only in", *pair, least) for pair in ((first, second), (second, first)))

    def for_viewers(tests: Iterable[Threshold]) -> tuple[Threshold, ...]:
        return tuple(_without(test, _others(join, viewer)) for test in tests for viewer in policy.viewers)

    guards = {formula: for_viewers(tests) for formula, tests in guards.items()}
    # A party knows its own keys. It learns how many are new to it and, from a count of rows too, how many it shares.
    learnt = KEY_SETS if any(x.is_count and x.formula not in distinct for x in aggregates) else KEY_SETS[:1]
    for (formula, rows), viewer in itertools.product(distinct.items(), filter(None, policy.viewers)):
        (other,) = _others(join, viewer)
        own = (*rows, ops.logic("not", other))
        guards[formula] += tuple(_between(op, (*rows, other), own, least) for op in learnt)
    return replace(policy, thresholds=for_viewers(policy.thresholds), guards=tuple(guards.items()), viewers=("",))


def _all(conditions: Iterable[Expr]) -> Expr:
    return ops.logic("and", ops.boolean(True), *subset(conditions))


def _between(op: str, first: Iterable[Expr], second: Iterable[Expr], least: int) -> Threshold:
    return Threshold((Expr(op, "boolean", (_all(first), _all(second)), high=1),), least, True)


def _others(join: Join, viewer: str) -> Iterator[Expr]:
    """Yields the condition that a row is not the viewer's, unless the viewer has no rows."""
    if viewer:
        (source,), ((key, *_), *_) = join.sources, join.keys
        other = ops.compare("<>", ops.category(PARTY, source.owners), ops.text(viewer))
        yield Expr("exists", "boolean", (other, key), high=1) if source.role == "tested" else other


def _without(test: Threshold, conditions: Iterable[Expr]) -> Threshold:
    more = list(conditions)
    if test.subset and (sets := test.subset[0]).op in KEY_SETS:
        return _between(sets.op, [sets.args[0], *more], [sets.args[1], *more], test.least)
    return test._replace(subset=subset([*test.subset, *more]))
