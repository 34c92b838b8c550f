"""An aggregator's part of Prio. There is no leader: each receives every check, and decides for itself."""

import hashlib
import itertools
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cipherpool_core.crypto.identity import Identity, digest
from cipherpool_core.errors import StudyFailedError, VerificationError
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.noise import drawing, drawn
from cipherpool_core.protocols.prio import messages as m
from cipherpool_core.protocols.prio import minimum
from cipherpool_core.protocols.prio.messages import parameters_of
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind, Note
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.text import counted, listing


class _States(Record):
    """A batch under verification."""

    ids: list[bytes]
    states: list[bytes]


class _Dealt(Need):
    def opens_batch(self, scope: Scope, me: str, kind: Kind[Any], batch: Sequence[Message]) -> bool:
        """A batch opens once every aggregator has been sent its shares. They all read one log, and so agree."""
        return len(batch) == len(scope.names(*kind.readers))


class _Sum(Record):
    """The counts and the summed shares of one batch, or of several batches from one sender."""

    valid: int = 0
    rejected: int = 0
    dealt: bytes = b""
    """The checksum of all the reports' ids, or empty unless every aggregator received the same ids."""

    checksum: bytes = b""
    elements: bytes = b""

    def plus(self, other: "_Sum") -> "_Sum":
        columns = itertools.zip_longest(
            m.unpack_elements(self.elements), m.unpack_elements(other.elements), fillvalue=0
        )
        return _Sum(
            valid=self.valid + other.valid,
            rejected=self.rejected + other.rejected,
            dealt=m.chained(self.dealt, other.dealt),
            checksum=m.chained(self.checksum, other.checksum),
            elements=m.pack_elements(map(sum, columns)),
        )


class _Sums(Record):
    by_sender: dict[str, _Sum]


class _Tallied(m.Share):
    secret: bytes = b""
    """The blinding factor of the test of `min_batch`."""


def _always(terms: Terms) -> bool:
    return True


draw_noise = drawing(AGGREGATOR, Per.ROUND)


@step(AGGREGATOR, Status.COLLECTING, emits=(m.STUDY_KEY, m.SEED))
def make_keys(ctx: StepContext) -> Outcome:
    """Shares are sealed to a key of this study alone. Once it is destroyed, no copy of them can be opened."""
    key = Identity()
    return Outcome(
        send=[m.SEED(m.Seed(seed=secrets.token_bytes(32))), m.STUDY_KEY(m.StudyKey(card=key.card(ctx.me)))],
        keep=m.Seed(seed=key.export_secret_seed()),
    )


@step(AGGREGATOR, Status.COLLECTING, needs={m.SEED: Need.EACH})
def agree_secret(ctx: StepContext) -> Outcome:
    """Derives the aggregators' common secret. It fixes where proofs are tested, so no client may ever learn it."""
    seeds = (ctx.all(m.SEED)[name].seed for name in parameters_of(ctx.scope).aggregators)
    return Outcome(keep=m.Seed(seed=digest("prio-secret", ctx.scope.id, *seeds)))


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={m.REPORTS: _Dealt(Need.ONE.select)},
    after=(make_keys, agree_secret),
    emits=(m.QUERIES,),
    per=Per.BATCH,
)
def query(ctx: StepContext) -> Outcome:
    """Sections 5.4.2 and 5.4.3: opens this aggregator's shares, and evaluates them at a secret point."""
    parameters, key = parameters_of(ctx.scope), Identity(ctx.state(make_keys, m.Seed).seed)
    dealt = [pair for shares in ctx.all(m.REPORTS).values() for pair in shares.reports][: parameters.batch]
    opened, ids = [], set()
    for report, sealed in dealt:
        try:
            share = b"" if report in ids else key.unseal(sealed, m.share_context(ctx.scope.id, report, ctx.me))
        except VerificationError:
            share = b""
        opened.append((report, share))
        ids.add(report)
    verify_key = digest("prio-verify", ctx.state(agree_secret, m.Seed).seed)
    states, messages = parameters.prio(ctx.scope.id).query(parameters.aggregators.index(ctx.me), verify_key, opened)
    kept = _States(ids=[report for report, _ in dealt], states=states)
    return Outcome(send=[m.QUERIES(_broadcast(kept, messages))], keep=kept, claims=list(ids))


@step(AGGREGATOR, Status.COLLECTING, needs={m.QUERIES: Need.EACH}, after=(query,), emits=(m.RESPONSES,), per=Per.BATCH)
def respond(ctx: StepContext) -> Outcome:
    """Section 5.4.4: answers the queries, and refuses a report whose id this aggregator has seen in another batch."""
    parameters, batch = parameters_of(ctx.scope), ctx.state(query, _States)
    fresh = [b"" if report in ctx.replayed else state for report, state in zip(batch.ids, batch.states, strict=True)]
    heard = _about(ctx, batch, ctx.all(m.QUERIES))
    states, messages = parameters.prio(ctx.scope.id).respond(parameters.aggregators.index(ctx.me), fresh, heard)
    return Outcome(send=[m.RESPONSES(_broadcast(batch, messages))], keep=_States(ids=batch.ids, states=states))


@step(AGGREGATOR, Status.COLLECTING, needs={m.RESPONSES: Need.EACH}, after=(respond,), emits=(m.SUMMED,), per=Per.BATCH)
def aggregate(ctx: StepContext) -> Outcome:
    """Section 5.4.5: adds up the batch's valid reports. From here on only their sum is kept."""
    parameters, batch, responses = parameters_of(ctx.scope), ctx.state(respond, _States), ctx.all(m.RESPONSES)
    verdicts, wires = parameters.prio(ctx.scope.id).aggregate(batch.states, _about(ctx, batch, responses))
    valid = [report for report, verdict in zip(batch.ids, verdicts, strict=True) if verdict]
    dealt = {m.batch_checksum(report for report, _ in broadcast.reports) for broadcast in responses.values()}
    kept = _Sum(
        valid=len(valid),
        rejected=max(len(broadcast.reports) for broadcast in responses.values()) - len(valid),
        dealt=dealt.pop() if len(dealt) == 1 else b"",
        checksum=m.batch_checksum(valid),
        elements=m.pack_elements(wires[at] for at in parameters.validity.outputs) if valid else b"",
    )
    return Outcome(send=[m.SUMMED(Note())], keep=kept, verdicts={True: kept.valid, False: kept.rejected})


@step(AGGREGATOR, Status.COLLECTING, {m.UPLOAD: Need.QUORUM}, (aggregate,), (m.TALLY, m.PROBE), Per.ROUND, when=_always)
def tally(ctx: StepContext) -> Outcome:
    """Adds up the batches that count. One that would take its sender past max_rows is rejected whole."""
    scope, uploads, senders = ctx.scope, ctx.all(m.UPLOAD), list(ctx.scope.cards)
    sums = dict(ctx.state(tally, _Sums).by_sender) if tally.name in ctx.kept else {}
    for part, batch in ctx.states(aggregate, _Sum):
        sender = senders[part % len(senders)]
        if scope.options.open or (sender in uploads and uploads[sender].first <= part <= uploads[sender].last):
            so_far = sums.get(sender, _Sum())
            if so_far.valid + batch.valid > scope.plan.circuit.max_rows:
                batch = _Sum(rejected=batch.valid + batch.rejected, dealt=batch.dealt)
            sums[sender] = so_far.plus(batch)
    if ctx.more:
        return Outcome(keep=_Sums(by_sender=sums))
    # Were part of an upload enough, the gateway could hide all batches but one, and so single it out.
    whole = (
        p for p in scope.study.parties if p in sums and not scope.options.open and sums[p].dealt == uploads[p].checksum
    )
    # The limit is for each party, or a recipient could pad the study with its own rows and have the others' rejected.
    parties = tuple(p for p in whole if parameters_of(scope).tolerates(sums[p].valid, sums[p].rejected))
    total = _Sum()
    for sender, own in sorted(sums.items()):
        total = total.plus(own if scope.options.open or sender in parties else _Sum(rejected=own.valid + own.rejected))
    checksum = digest("prio-tally", ctx.round, total.checksum)
    counts = m.Tally(valid=total.valid, rejected=total.rejected, checksum=checksum, parties=parties)
    kept = _Tallied(tally=counts, elements=total.elements, secret=secrets.token_bytes(minimum.SECRET_BYTES))
    probes = minimum.probes(ctx, kept.elements, kept.secret) if m.PROBE.used(scope) else ()
    return Outcome(send=[m.TALLY(counts), *probes], keep=kept)


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={m.TALLY: Need.EACH, m.COMPARISON: Need.ONE},
    after=(agree_secret, tally, draw_noise),
    emits=(m.AGGREGATE_SHARE,),
    per=Per.ROUND,
    when=_always,
)
def release(ctx: StepContext) -> Outcome:
    """Gives the recipients this aggregator's share, if all counted the same reports and there are enough."""
    parameters, own = parameters_of(ctx.scope), ctx.state(tally, _Tallied)
    if any(theirs != own.tally for theirs in ctx.all(m.TALLY).values()):
        raise VerificationError("The aggregators disagree on which reports count.")
    if objection := _objection(ctx, own.tally, own.secret):
        if not ctx.scope.options.open:
            raise StudyFailedError(objection)
        return Outcome(send=[m.AGGREGATE_SHARE(m.Share(tally=own.tally, elements=b""))])
    circuit = ctx.scope.plan.circuit
    slots = parameters.validity.slots(m.unpack_elements(own.elements))
    if parameters.noise:
        noisy = zip(slots, drawn(ctx, draw_noise), parameters.noise.budget.released, strict=True)
        slots = [(share + noise) * released for share, noise, released in noisy]
    blinds = _blinds(digest("prio-blinds", ctx.state(agree_secret, m.Seed).seed, ctx.round), len(slots))
    hidden = (
        share * blind if slot.zero_test else share
        for share, blind, slot in zip(slots, blinds, circuit.group_slots * circuit.groups, strict=True)
    )
    return Outcome(send=[m.AGGREGATE_SHARE(m.Share(tally=own.tally, elements=m.pack_elements(hidden)))])


@step(AGGREGATOR, Status.EVALUATING, after=(make_keys, minimum.compare, release), last=True)
def finish(ctx: StepContext) -> Outcome:
    """Waits for `compare` too: this aggregator can release without it, but the one before it cannot."""
    return Outcome()


def _objection(ctx: StepContext, counts: m.Tally, secret: bytes) -> str | None:
    parameters, study = parameters_of(ctx.scope), ctx.scope.study
    if not ctx.scope.options.open and len(counts.parties) < study.quorum:
        broken = listing((party for party in ctx.progress.counted if party not in counts.parties), most=5)
        limit = f", or over {parameters.rejected_percent}% of it was rejected" * (
            parameters.rejected_percent is not None
        )
        return f"The upload of {broken} did not reach every aggregator whole{limit}, which leaves too few parties."
    if counts.valid < parameters.min_batch:
        return f"The study has {counted(counts.valid, 'valid report')}, and its min_batch is {parameters.min_batch:,}."
    if parameters.min_rows and minimum.has_too_few(ctx, secret):
        return f"Fewer than {counted(parameters.min_rows, 'row')} count towards an aggregate, which misses min_batch."
    over = parameters.max_rejected is not None and counts.rejected > parameters.max_rejected
    if over or (ctx.scope.options.open and not parameters.tolerates(counts.valid, counts.rejected)):
        return f"The study has {counted(counts.rejected, 'rejected report')}, which is more than its max_rejected."
    return None


def _broadcast(batch: _States, messages: list[bytes]) -> m.Broadcast:
    return m.Broadcast(reports=list(zip(batch.ids, messages, strict=True)))


def _about(ctx: StepContext, batch: _States, broadcasts: Mapping[str, m.Broadcast]) -> list[list[bytes]]:
    """Returns every aggregator's message about each report. One that lists another id in that place has refused it."""
    lists = [broadcasts[name].reports for name in parameters_of(ctx.scope).aggregators]
    return [
        [said[at][1] if at < len(said) and said[at][0] == report else b"" for said in lists]
        for at, report in enumerate(batch.ids)
    ]


def _blinds(seed: bytes, count: int) -> Iterator[int]:
    """Yields non-zero factors that all aggregators derive alike. A count times one shows only whether it is zero."""
    stream = hashlib.shake_256(seed).digest(32 * count)
    return (1 + int.from_bytes(stream[at : at + 32], "little") % (m.MODULUS - 1) for at in range(0, len(stream), 32))
