"""Derives a plan's `Policy`: its thresholds, what is opened of each row, and who can enforce that."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from cipherpool_core.plan.expr.aggregates import Aggregated
from cipherpool_core.plan.expr.evaluate import evaluate
from cipherpool_core.plan.expr.expression import STRICT, Expr, Refusal
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.lower.keyed_tests import by_key
from cipherpool_core.plan.lower.subsets import MAX_SUBSETS, Dissection, Part, subset, too_many
from cipherpool_core.plan.model.extrema import Extremum
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import LEAST_SAFE, Policy, Subset, Threshold, aggregates_in
from cipherpool_core.plan.model.tally import Tally
from cipherpool_core.study import Study
from cipherpool_core.text import listing

_ASK_FOR_ANSWER = "If every party accepts that, add privacy: {reveal: answer}."
_ASK_FOR_TOTALS = "If every party accepts that, add privacy: {reveal: totals}."


def policy_of(plan: Plan, study: Study, aggregates: Sequence[Aggregated], garbles: bool) -> Policy | None:
    """Returns None if opening the plan's totals reveals no more than the study allows.

    `garbles` says that the protocol has a release step. If it has none, only a policy that needs one gets one, and
    admission refuses that.
    """
    safe = study.reveal == "safe" and not (study.has_single_rows or plan.budget)
    if plan.listed is not None:
        _check_listing(plan, study, safe)
        return None
    needs_circuit = bool(study.analyses) or _only_in_the_circuit(plan)
    if study.has_first_minimum or (study.reveal == "totals" and not (plan.minimum or needs_circuit)):
        return None
    if (safe or plan.minimum) and plan.join and not plan.join.keys:
        hint = "Leave out min_group." if plan.minimum else _ASK_FOR_ANSWER
        raise Refusal(
            "a join without a key has no keys to count, so every group of it would be withheld as small", hint
        )
    outsiders = [""] * (len(study.recipients) > len(study.insiders))
    viewers = ("",) if plan.joins_tables else (*study.insiders, *outsiders)
    policy = Policy("gate", (), tuple((x, ()) for x in dict.fromkeys(x.formula for x in aggregates)), viewers)
    if plan.minimum:
        policy = replace(policy, thresholds=_minimum(aggregates, max(plan.minimum, LEAST_SAFE * safe)))
    elif safe and viewers != plan.parties[:1] * (len(plan.parties) == 1):  # An owner that asks alone sees its own rows.
        policy = _safe(policy, plan, aggregates)
    if plan.join and policy.tests:
        policy = by_key(policy, plan.join, aggregates)
    if len(policy.subsets) > MAX_SUBSETS:
        raise too_many(f"Use fewer conditions inside aggregates. {'' if plan.minimum else _ASK_FOR_ANSWER}".strip())
    if study.reveal == "totals" and not needs_circuit:
        return policy
    policy = _opening(policy, plan)
    if plan.budget:
        if policy.beyond:
            raise Refusal(f"under epsilon the recipients open {policy.beyond}, with noise", "Leave out privacy.reveal.")
        return None
    if needs_circuit:
        return replace(policy, enforcer="circuit")
    compares = any(isinstance(layout, Extremum) for layout in plan.layouts)
    if policy.beyond or (garbles and (policy.tests or compares)) or (plan.join and policy.tests and not plan.minimum):
        return replace(policy, enforcer="circuit")
    return replace(policy, enforcer="gate" if plan.minimum else "parties") if policy.tests else None


def _only_in_the_circuit(plan: Plan) -> bool:
    """Returns whether the plan needs the release step whatever `reveal` allows."""
    return bool(plan.labels or plan.samples or (plan.sets and plan.minimum))


def _check_listing(plan: Plan, study: Study, safe: bool) -> None:
    if safe:
        raise Refusal(
            "a SELECT with no aggregate shows single rows, which privacy.reveal: safe withholds", _ASK_FOR_ANSWER
        )
    hidden = plan.cuts or [f"ORDER BY {describe(x)}" for x in plan.listed or () if x not in plan.outputs]
    if hidden and study.reveal != "totals":
        raise Refusal(
            f"the recipients of listed rows apply {hidden[0]} themselves, and so open more than they see",
            _ASK_FOR_TOTALS,
        )


def _minimum(aggregates: Sequence[Aggregated], least: int) -> tuple[Threshold, ...]:
    """Under `min_group` every test withholds the whole group, and covers aggregates that are not shown too."""
    found = Dissection.of(aggregates)
    tests = [Threshold(rows, least, False) for rows in ((), *(x.rows for x in aggregates))]
    derived = itertools.chain(*map(found.cells, found.families(found.parts)), found.weighted())
    return tuple(dict.fromkeys([*tests, *(Threshold(rows, least, True) for rows in derived if least > 1)]))


def _safe(policy: Policy, plan: Plan, aggregates: Sequence[Aggregated]) -> Policy:
    found, group = Dissection.of(aggregates), Threshold((), LEAST_SAFE, not plan.joins_tables)
    shown = dict.fromkeys(x for output in plan.outputs for x in aggregates_in(output, found.parts))
    isolated: dict[Part, list[Subset]] = {}
    distinct: set[Subset] = set()
    for part, rows in itertools.chain.from_iterable(map(found.differences, found.families(shown))):
        isolated.setdefault(part, []).append(rows)
        distinct.add(rows)
        if len(distinct) > MAX_SUBSETS:  # The caller refuses the query, so the rest need not be found.
            break
    guards = {}
    for formula, own, _, witnesses in aggregates:
        parts = found.parts[formula]
        derived = [*(subset(part.conditions) for part in parts), *(x for part in parts for x in isolated.get(part, ()))]
        derived += [subset([*own, witness]) for witness in witnesses]
        tests = [group._replace(subset=own), *(Threshold(rows, LEAST_SAFE, True) for rows in derived if rows != own)]
        guards[formula] = tuple(test for test in dict.fromkeys(tests) if test != group)
    return replace(policy, thresholds=(group,), guards=tuple(guards.items()))


def _shown_in(node: Expr, aggregates: Collection[Expr], rounded: bool = False) -> Iterator[Expr]:
    """Yields the aggregate that a column shows, if it is one: as it is, scaled or moved by a constant, or rounded."""
    inner = [arg for arg in node.args if not arg.constant]
    constants = [evaluate(arg, {}) for arg in node.args if arg.constant]
    if node in aggregates:
        yield from [node] * (node.kind == "ratio" or not rounded)
    elif node.pooled and len(inner) == 1 and all(constants):
        if node.op == "round" and isinstance(node.value, int) and node.value >= 0:
            yield from _shown_in(inner[0], aggregates, True)
        elif (
            node.op in ("cast", "negate", "+", "-")
            or (node.op in ("*", "/") and not rounded)
            or (node.op == "*" and abs(constants[0]) >= 1)
        ):
            yield from _shown_in(inner[0], aggregates, rounded)


def _follows(node: Expr, known: Collection[Expr]) -> bool:
    """Returns whether a recipient can work the node out, and would get NULL wherever a part of it is withheld."""
    if node.constant or node in known:
        return True
    if node.op == "grouping":
        return False
    passes_null = node.op in STRICT or (node.op == "nullif" and not node.args[1].pooled) or not node.pooled
    return passes_null and bool(node.args) and all(_follows(arg, known) for arg in node.args)


def _opening(policy: Policy, plan: Plan) -> Policy:
    aggregates, keys = dict(policy.guards), [key.expression for key in plan.keys]
    keys = [*plan.labels.texts, *keys[1:]] if plan.labels else keys
    known = dict.fromkeys(x for output in plan.outputs for x in _shown_in(output, aggregates))
    known |= dict.fromkeys(key for key in keys if key in plan.outputs)
    columns = [x for x in plan.outputs if not _follows(x, known)]
    order = [x.expression for x in plan.order if not (x.expression in columns or _follows(x.expression, known))]
    unshown = [key for key in keys if key not in known]
    if plan.labels and (unshown or order):
        what = f"its key {describe(unshown[0])}" if unshown else "what it is ordered by"
        raise Refusal(f"an answer that is grouped by free text must show {what}", "Add that to SELECT.")
    sorts = not plan.labels and bool(unshown or (order and keys) or plan.limit is not None or plan.offset)
    opened = tuple(dict.fromkeys(x for x in (*known, *columns) if sorts or x not in keys))
    beyond = [
        *[f"the groups that {listing(plan.cuts)} would drop"] * bool(plan.cuts),
        *["the groups of all the keys together, which no grouping set asks for"] * plan.hides_finest,
        *_histograms(layout for layout in plan.layouts if isinstance(layout, Tally)),
        *(f"the totals behind the column {plan.columns[plan.outputs.index(x)]}" for x in columns if x.pooled),
        *["the totals behind ORDER BY"] * any(x.pooled for x in order),
        *(f"each group's value of {describe(key)}" for key in unshown),
    ]
    return replace(policy, opened=opened, sorts=sorts, beyond=next(iter(beyond), ""))


def _histograms(tallies: Iterable[Tally]) -> Iterator[str]:
    for tally in tallies:
        if tally.form == "counts":
            yield f"the whole histogram of {describe(tally.key.expression)}"
        elif tally.form == "each" and all(total.op != "union" for total in tally.totals):
            yield f"every value of {describe(tally.key.expression)} that occurs"
