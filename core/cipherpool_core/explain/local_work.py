"""The part of `explain` that says which part of a query runs where."""

from cipherpool_core.plan.expr.aggregates import conjuncts
from cipherpool_core.plan.expr.expression import TESTS, walk
from cipherpool_core.plan.expr.wording import describe
from cipherpool_core.plan.model.join import Join, Source
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.text import listing


def local_work(plan: Plan) -> list[str]:
    """Returns a sentence for each table's parties, and one for the servers. A plain pooled study needs neither."""
    if not plan.join:
        if not plan.view:
            return []
        steps = [step.wording() for step in plan.view.steps]
        return [_sentence("Each party", [*steps, "adds up the rows of each group"]), "The servers add up those totals."]
    keys = listing(map(describe, (columns[0] for columns in plan.join.keys)))
    matching = f"match the parties' rows by {keys}, and " * bool(keys)
    return [
        *(_of_source(plan, plan.join, x) for x in plan.join.sources),
        f"The servers {matching}compute the rest on shares.",
    ]


def _of_source(plan: Plan, join: Join, source: Source) -> str:
    steps = [step.wording() for step in source.view.steps] if source.view else [f"reads {source.table}"]
    if source.role == "tested":
        tests = (x.args[0] for x in walk(plan.row_expressions) if x.op in TESTS and join.holding(x) == source)
        conditions = listing(dict.fromkeys(describe(x) for x in tests if not x.constant), "or")
        steps.append("notes which keys it has" + f", and which have a row where {conditions}" * bool(conditions))
    else:
        own = [x for x in (conjuncts(plan.filter) if plan.filter else ()) if join.holding(x) == source]
        steps += [f"tests {' AND '.join(map(describe, own))}"] * bool(own)
        steps.append("computes the query's values for each key")
    return _sentence(("Each of " if source.owners[1:] else "") + listing(source.owners, most=10), steps)


def _sentence(who: str, steps: list[str]) -> str:
    return f"{who} {'; '.join(steps[:-1])}; and then {steps[-1]}."
