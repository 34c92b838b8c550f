"""A recipient's part: it puts the servers' shares of the release step together, and takes the parties' fits."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.decode.findings import Opened
from cipherpool_core.plan.expr.answer import Answer
from cipherpool_core.plan.fit.newton import Fit
from cipherpool_core.plan.model.analyses import Curve, Model
from cipherpool_core.protocols.shares.analyses import messages as m
from cipherpool_core.protocols.shares.analyses.uploads import FROM_COUNTED
from cipherpool_core.protocols.shares.release.reading import MALFORMED, answer_of, joined
from cipherpool_core.protocols.shares.totals import counted_digest
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import RECIPIENT, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step


def _fits(ctx: StepContext) -> list[Fit | None]:
    """Returns the fits, on which all parties must agree. So one honest party is enough for them to be right."""
    reports = [report.fits for report in ctx.all(m.FITS).values()] or [[]]
    if any(fits != reports[0] or len(fits) != len(ctx.scope.analyses.models) for fits in reports):
        raise VerificationError("The parties have not sent the same fits, so none of them is shown.")
    return reports[0]


def _opened(ctx: StepContext) -> Iterator[Opened]:
    analyses, (first, second) = ctx.scope.analyses, ctx.all(m.OPENING).values()
    if {first.counted, second.counted} != {counted_digest(ctx.progress.counted)}:
        raise VerificationError("The result fails its check: it is not made from the signed contributions.")
    if not len(first.tables) == len(second.tables) == len(analyses.plans):
        raise VerificationError(MALFORMED)
    width, omissions = m.layout_of(ctx.scope).most_rows.bit_length(), len(analyses.omissions)
    flags = iter(joined(first.flags, second.flags, omissions + sum(len(item.checks) for item in analyses.items)))
    bits = joined(first.counts, second.counts, width * (omissions + sum(math.prod(x.shape) for x in analyses.curves)))
    counts = iter((bits.reshape(-1, width) @ (1 << np.arange(width))).tolist())
    tables, fits = map(answer_of, analyses.plans, first.tables, second.tables), iter(_fits(ctx))
    for item in analyses.items:
        failed = next(iter([check for check in item.checks if next(flags)]), None)
        hidden, omitted = (next(flags), next(counts)) if item.omitted else (False, 0)
        content: Answer | Fit | list[list[list[int]]] | None
        if isinstance(work := item.work, Curve):
            content = np.reshape(list(itertools.islice(counts, math.prod(work.shape))), work.shape).tolist()
        else:
            content = next(fits) if isinstance(work, Model) else next(tables)
        if isinstance(work, Model) and (content is None) != bool(failed):
            raise VerificationError("The servers did not tell the parties and the recipients the same of a model.")
        yield Opened(item, failed, None if hidden else omitted, content)


@step(RECIPIENT, Status.RELEASED, {m.OPENING: Need.EACH, m.FITS: FROM_COUNTED}, when=m.always)
def open_analyses(ctx: StepContext) -> Outcome:
    from cipherpool_core.plan.decode.analyses import findings_of  # SciPy is slow to import, and no server needs it.

    return Outcome(release=Release(None, findings=findings_of(list(_opened(ctx)), bool(ctx.scope.analyses.viewers))))
