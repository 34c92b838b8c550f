"""An aggregator's part of Prio. There is no leader: each hears every check, and decides for itself."""

import hashlib
import itertools
import secrets
from collections.abc import Iterator, Mapping

from cipherpool_core.errors import StudyFailedError, VerificationError
from cipherpool_core.identity import Identity, digest
from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.noise import drawing, drawn
from cipherpool_core.protocols.prio.messages import (
    AGGREGATE_SHARE,
    MODULUS,
    QUERIES,
    REPORTS,
    RESPONSES,
    SEED,
    STUDY_KEY,
    SUMMED,
    TALLY,
    UPLOAD,
    Broadcast,
    Seed,
    Share,
    StudyKey,
    Tally,
    batch_checksum,
    chained,
    pack_elements,
    parameters_of,
    share_context,
    unpack_elements,
)
from cipherpool_core.record import Record
from cipherpool_core.runtime.lifecycle import Note
from cipherpool_core.runtime.protocol import Need, Outcome, Per, Status, Turn, step
from cipherpool_core.text import counted, listing


class _States(Record):
    """A batch under verification."""

    ids: list[bytes]
    states: list[bytes]


class _Sum(Record):
    """Of one batch, or of several from one sender."""

    valid: int = 0
    rejected: int = 0
    dealt: bytes = b""
    """A checksum of the ids of all its reports, if every aggregator got the same."""

    checksum: bytes = b""
    elements: bytes = b""

    def plus(self, other: "_Sum") -> "_Sum":
        columns = itertools.zip_longest(unpack_elements(self.elements), unpack_elements(other.elements), fillvalue=0)
        return _Sum(
            valid=self.valid + other.valid,
            rejected=self.rejected + other.rejected,
            dealt=chained(self.dealt, other.dealt),
            checksum=chained(self.checksum, other.checksum),
            elements=pack_elements(map(sum, columns)),
        )


class _Sums(Record):
    by_sender: dict[str, _Sum]


draw_noise = drawing(AGGREGATOR, Per.ROUND)


@step(AGGREGATOR, Status.COLLECTING, emits=(STUDY_KEY, SEED))
def make_keys(turn: Turn) -> Outcome:
    """Shares are sealed to a key of this study alone. Once it is destroyed, no copy of them can be opened."""
    key = Identity()
    return Outcome(
        send=[SEED(Seed(seed=secrets.token_bytes(32))), STUDY_KEY(StudyKey(card=key.card(turn.me)))],
        keep=Seed(seed=key.export_secret_seed()),
    )


@step(AGGREGATOR, Status.COLLECTING, needs={SEED: Need.EACH})
def agree_secret(turn: Turn) -> Outcome:
    """The points at which proofs are tested derive from this, so no client may ever learn it."""
    seeds = (turn.all(SEED)[name].seed for name in parameters_of(turn.scope).aggregators)
    return Outcome(keep=Seed(seed=digest("prio-secret", turn.scope.id, *seeds)))


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={REPORTS: Need.ONE},
    after=(make_keys, agree_secret),
    emits=(QUERIES,),
    per=Per.BATCH,
)
def query(turn: Turn) -> Outcome:
    """Sections 5.4.2 and 5.4.3: open this aggregator's shares, and evaluate them at a secret point."""
    parameters, key = parameters_of(turn.scope), Identity(turn.state(make_keys, Seed).seed)
    dealt = [pair for shares in turn.all(REPORTS).values() for pair in shares.reports][: parameters.batch]
    opened, ids = [], set()
    for report, sealed in dealt:
        try:
            share = b"" if report in ids else key.unseal(sealed, share_context(turn.scope.id, report, turn.me))
        except VerificationError:
            share = b""
        opened.append((report, share))
        ids.add(report)
    verify_key = digest("prio-verify", turn.state(agree_secret, Seed).seed)
    states, messages = parameters.prio(turn.scope.id).query(parameters.aggregators.index(turn.me), verify_key, opened)
    kept = _States(ids=[report for report, _ in dealt], states=states)
    return Outcome(send=[QUERIES(_broadcast(kept, messages))], keep=kept, claims=list(ids))


@step(AGGREGATOR, Status.COLLECTING, needs={QUERIES: Need.EACH}, after=(query,), emits=(RESPONSES,), per=Per.BATCH)
def respond(turn: Turn) -> Outcome:
    """Section 5.4.4. A report whose id this aggregator has seen in another batch is refused here."""
    parameters, batch = parameters_of(turn.scope), turn.state(query, _States)
    fresh = [b"" if report in turn.replayed else state for report, state in zip(batch.ids, batch.states, strict=True)]
    heard = _about(turn, batch, turn.all(QUERIES))
    states, messages = parameters.prio(turn.scope.id).respond(parameters.aggregators.index(turn.me), fresh, heard)
    return Outcome(send=[RESPONSES(_broadcast(batch, messages))], keep=_States(ids=batch.ids, states=states))


@step(AGGREGATOR, Status.COLLECTING, needs={RESPONSES: Need.EACH}, after=(respond,), emits=(SUMMED,), per=Per.BATCH)
def aggregate(turn: Turn) -> Outcome:
    """Section 5.4.5. From here on only the batch's sum is kept."""
    parameters, batch, responses = parameters_of(turn.scope), turn.state(respond, _States), turn.all(RESPONSES)
    verdicts, wires = parameters.prio(turn.scope.id).aggregate(batch.states, _about(turn, batch, responses))
    valid = [report for report, verdict in zip(batch.ids, verdicts, strict=True) if verdict]
    dealt = {batch_checksum(report for report, _ in broadcast.reports) for broadcast in responses.values()}
    kept = _Sum(
        valid=len(valid),
        rejected=max(len(broadcast.reports) for broadcast in responses.values()) - len(valid),
        dealt=dealt.pop() if len(dealt) == 1 else b"",
        checksum=batch_checksum(valid),
        elements=pack_elements(wires[at] for at in parameters.validity.outputs) if valid else b"",
    )
    return Outcome(send=[SUMMED(Note())], keep=kept, verdicts={True: kept.valid, False: kept.rejected})


@step(AGGREGATOR, Status.COLLECTING, needs={UPLOAD: Need.QUORUM}, after=(aggregate,), emits=(TALLY,), per=Per.ROUND)
def tally(turn: Turn) -> Outcome:
    """Adds up the batches that count. One that would take its sender past max_rows is rejected whole."""
    scope, uploads, senders = turn.scope, turn.all(UPLOAD), list(turn.scope.cards)
    sums = dict(turn.state(tally, _Sums).by_sender) if tally.name in turn.kept else {}
    for part, batch in turn.states(aggregate, _Sum):
        sender = senders[part % len(senders)]
        if scope.series or (sender in uploads and uploads[sender].first <= part <= uploads[sender].last):
            so_far = sums.get(sender, _Sum())
            if so_far.valid + batch.valid > scope.plan.circuit.max_rows:
                batch = _Sum(rejected=batch.valid + batch.rejected, dealt=batch.dealt)
            sums[sender] = so_far.plus(batch)
    if turn.more:
        return Outcome(keep=_Sums(by_sender=sums))
    # Were part of an upload enough, the gateway could hide all batches but one, and so single it out.
    parties = tuple(
        p for p in scope.study.parties if p in sums and not scope.series and sums[p].dealt == uploads[p].checksum
    )
    total = _Sum()
    for sender, own in sorted(sums.items()):
        total = total.plus(own if scope.series or sender in parties else _Sum(rejected=own.valid + own.rejected))
    checksum = digest("prio-tally", turn.round, total.checksum)
    counts = Tally(valid=total.valid, rejected=total.rejected, checksum=checksum, parties=parties)
    return Outcome(send=[TALLY(counts)], keep=Share(tally=counts, elements=total.elements))


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={TALLY: Need.EACH},
    after=(agree_secret, tally, draw_noise),
    emits=(AGGREGATE_SHARE,),
    per=Per.ROUND,
)
def release(turn: Turn) -> Outcome:
    """Gives the recipients this aggregator's share, if all counted the same reports and there are enough."""
    parameters, own = parameters_of(turn.scope), turn.state(tally, Share)
    if any(theirs != own.tally for theirs in turn.all(TALLY).values()):
        raise VerificationError("The aggregators disagree on which reports count.")
    if objection := _objection(turn, own.tally):
        if not turn.scope.series:
            raise StudyFailedError(objection)
        return Outcome(send=[AGGREGATE_SHARE(Share(tally=own.tally, elements=b""))])
    circuit = turn.scope.plan.circuit
    slots = parameters.validity.slots(unpack_elements(own.elements))
    if parameters.noise:
        noisy = zip(slots, drawn(turn, draw_noise), parameters.noise.budget.released, strict=True)
        slots = [(share + noise) * released for share, noise, released in noisy]
    blinds = _blinds(digest("prio-blinds", turn.state(agree_secret, Seed).seed, turn.round), len(slots))
    hidden = (
        share * blind if slot.zero_test else share
        for share, blind, slot in zip(slots, blinds, circuit.group_slots * circuit.groups, strict=True)
    )
    return Outcome(send=[AGGREGATE_SHARE(Share(tally=own.tally, elements=pack_elements(hidden)))])


@step(AGGREGATOR, Status.EVALUATING, after=(make_keys, release), last=True)
def finish(turn: Turn) -> Outcome:
    return Outcome()


def _objection(turn: Turn, counts: Tally) -> str | None:
    parameters, study = parameters_of(turn.scope), turn.scope.study
    if not turn.scope.series and len(counts.parties) < study.quorum:
        broken = listing((party for party in turn.progress.counted if party not in counts.parties), most=5)
        return f"The upload of {broken} did not reach every aggregator whole, which leaves too few parties."
    if counts.valid < parameters.min_batch:
        return f"The study has {counted(counts.valid, 'valid report')}, and its min_batch is {parameters.min_batch:,}."
    if parameters.max_rejected is not None and counts.rejected > parameters.max_rejected:
        return f"The study has {counted(counts.rejected, 'rejected report')}, which is more than its max_rejected."
    return None


def _broadcast(batch: _States, messages: list[bytes]) -> Broadcast:
    return Broadcast(reports=list(zip(batch.ids, messages, strict=True)))


def _about(turn: Turn, batch: _States, broadcasts: Mapping[str, Broadcast]) -> list[list[bytes]]:
    """Everyone's message about each report. An aggregator that has another id in that place has refused it."""
    lists = [broadcasts[name].reports for name in parameters_of(turn.scope).aggregators]
    return [
        [said[at][1] if at < len(said) and said[at][0] == report else b"" for said in lists]
        for at, report in enumerate(batch.ids)
    ]


def _blinds(seed: bytes, count: int) -> Iterator[int]:
    """Non-zero factors that every aggregator derives alike. They leave of a count only whether it is zero."""
    stream = hashlib.shake_256(seed).digest(32 * count)
    return (1 + int.from_bytes(stream[at : at + 32], "little") % (MODULUS - 1) for at in range(0, len(stream), 32))
