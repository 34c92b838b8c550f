"""Turns what was opened of the items into each analysis's findings."""

import itertools
from collections.abc import Sequence

from cipherpool_core.plan.decode import curves, models, summary
from cipherpool_core.plan.decode.findings import Findings, Opened, why_withheld, withheld
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.fit.newton import Fit
from cipherpool_core.plan.model.analyses import Curve, Model
from cipherpool_core.plan.model.plan import Plan


def _findings(first: Opened, rest: Sequence[Opened], safe: bool) -> Findings:
    work, content = first.item.work, first.content
    if isinstance(work, Plan) and not rest:
        if first.failed:  # As for a small group, the answer has no row.
            return Findings(Answer(work.columns, work.kinds, ()), [" ".join(why_withheld(first.failed, "The answer"))])
        assert isinstance(content, Answer)
        return Findings(content)
    if first.failed:
        return withheld(first.failed)
    if isinstance(work, Model) and isinstance(content, Fit):
        return models.findings_of(work, content, first)
    if isinstance(work, Curve) and isinstance(content, list):
        return curves.findings_of(work, content, first)
    return summary.findings_of(first, rest, safe)


def findings_of(opened: Sequence[Opened], safe: bool) -> dict[str, Findings]:
    by_name = ((name, list(own)) for name, own in itertools.groupby(opened, lambda x: x.item.analysis))
    return {name: _findings(first, rest, safe) for name, (first, *rest) in by_name}
