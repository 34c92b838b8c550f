"""The data provider's part of Prio, for a named party and for a device alike (section 5.4.1)."""

import itertools
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence

from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.model.circuit import DROPPED
from cipherpool_core.protocols.prio import messages as m
from cipherpool_core.protocols.prio.messages import parameters_of
from cipherpool_core.protocols.prio.validity import Place, Validity
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.reports import ID_BYTES, Report, deal
from cipherpool_core.runtime.roles import PARTY, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.step import Outcome, StepContext, step


def _describe(validity: Validity, rows: Rows) -> Iterator[bytes]:
    """Yields the numbers of each row. A table with no rows gives one dropped row, so that its owner still counts."""
    held: set[Place] = set()
    each = iter(rows.each)
    for row, following in itertools.pairwise(itertools.chain([next(each, DROPPED)], each, [None])):
        assert row is not None
        held.update(validity.places(row))
        yield array("Q", validity.numbers(row, held if following is None else None)).tobytes()


def seal(
    scope: Scope, keys: Mapping[str, m.StudyKey], ids: Sequence[bytes], shares: Sequence[Sequence[bytes]]
) -> list[Report]:
    names = parameters_of(scope).aggregators
    return [
        Report(
            id=report,
            shares=[
                keys[name].card.seal(share, m.share_context(scope.id, report, name))
                for name, share in zip(names, own, strict=True)
            ],
        )
        for report, own in zip(ids, shares, strict=True)
    ]


def make_reports(scope: Scope, keys: Mapping[str, m.StudyKey], rows: Rows) -> Iterator[list[Report]]:
    """Encodes, proves, shares and seals each row, a packet at a time."""
    parameters = parameters_of(scope)
    prio, described = parameters.prio(scope.id), _describe(parameters.validity, rows)
    while packet := list(itertools.islice(described, parameters.packet)):
        ids = [os.urandom(ID_BYTES) for _ in packet]
        shares = prio.shard(prio.encode(b"".join(packet)), ids, os.urandom(len(packet) * prio.coin_bytes))
        yield seal(scope, keys, ids, shares)


@step(PARTY, Status.COLLECTING, needs={m.STUDY_KEY: Need.EACH}, emits=(m.REPORTS, m.UPLOAD))
def upload(ctx: StepContext) -> Outcome:
    """Uploads the reports. No batch counts until the last message names it, so a partial upload is ignored."""
    scope = ctx.scope

    def drafts() -> Iterator[Draft]:
        parts, last, checksum = itertools.count(ctx.part, scope.batches(ctx.me).step), ctx.part, b""
        made = itertools.chain.from_iterable(make_reports(scope, ctx.all(m.STUDY_KEY), ctx.rows))
        while reports := list(itertools.islice(made, parameters_of(scope).batch)):
            last = next(parts)
            yield from deal(m.REPORTS, parameters_of(scope).aggregators, reports, last)
            checksum = m.chained(checksum, m.batch_checksum(report.id for report in reports))
        yield m.UPLOAD(m.Upload(first=ctx.part, last=last, checksum=checksum))

    return Outcome(send=drafts())
