"""An aggregator's part of UnLynx. It applies a secret to nothing until it has checked all that came before."""

from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.records import RecordsBoard
from cipherpool_core.protocols.unlynx.totals import TotalsBoard
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.need import Candidates, Need, Needs
from cipherpool_core.runtime.roles import Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

_UPLOADS: Needs = {m.KEY: Need.EACH, m.UPLOAD: Need.QUORUM}
_VERDICTS: Needs = {**_UPLOADS, m.VERDICT: Need.EACH}
_RESULT: Needs = {
    m.KEY: Need.EACH,
    m.VERDICT: Need.EACH,
    m.SHUFFLED: Need.EACH,
    m.BLINDED: Need.EACH,
    m.RECIPIENT_KEY: Need.ALL,
}
_SHUFFLES: Needs = {m.KEY: Need.EACH, m.QUESTION: Need.ONE, m.SHUFFLED: Need.EACH}


@step(AGGREGATOR, Status.COLLECTING, emits=(m.KEY,))
def make_key(ctx: StepContext) -> Outcome:
    """Makes this aggregator's key, for this study alone. The collective key is the sum of all the aggregators' keys."""
    board = Board(ctx)
    secret, published = board.group.key_pair(board.context(m.KEY, ctx.me))
    return Outcome(
        send=[m.KEY(m.Published(key=published, signatures=board.group.sign_digits()))], keep=m.Secret(key=secret)
    )


def _judge(ctx: StepContext) -> Outcome:
    board = Board(ctx)
    unproven = (party for party in board.charges_of(ctx.me) if not board.is_proven(party))
    return Outcome(send=[board.signed(m.VERDICT, board.verdict(ctx.me, unproven))])


@Need
def _from_those_before(at: Candidates) -> list[Message] | None:
    """Waits for a message from each aggregator that comes before this one, in the study's order."""
    senders = at.scope.names(*at.kind.senders)
    return at.from_each(senders[: senders.index(at.me)])


def _shuffle(board: TotalsBoard | RecordsBoard) -> Outcome:
    board.check_shuffled(board.aggregators[: board.aggregators.index(board.ctx.me)])
    return Outcome(send=[board.signed(m.SHUFFLED, board.shuffle())])


def _check_later_shuffles(board: TotalsBoard | RecordsBoard) -> None:
    board.check_shuffled(board.aggregators[board.aggregators.index(board.ctx.me) + 1 :])


def _confirm(board: Board) -> None:
    board.check_verdicts(board.others, proofs=not board.parameters.trusted)
    board.check_quorum()


@step(
    AGGREGATOR,
    Status.COLLECTING,
    {m.KEY: Need.EACH, m.SHUFFLED: _from_those_before},
    emits=(m.SHUFFLED,),
    when=lambda terms: terms.noise is not None,
)
def shuffle_noise(ctx: StepContext) -> Outcome:
    """Shuffles the noise (distributed results obfuscation). It needs no contribution, so it runs during collection."""
    return _shuffle(TotalsBoard(ctx))


@step(AGGREGATOR, Status.EVALUATING, needs=_UPLOADS, emits=(m.VERDICT,), when=m.has_totals)
def check_and_add(ctx: StepContext) -> Outcome:
    """Collective aggregation: each aggregator checks the proofs of its own parties, and adds them up."""
    return _judge(ctx)


@step(AGGREGATOR, Status.EVALUATING, needs={**_VERDICTS, m.SHUFFLED: Need.EACH}, emits=(m.BLINDED,), when=m.has_totals)
def blind_counts(ctx: StepContext) -> Outcome:
    _confirm(board := TotalsBoard(ctx))
    if ctx.scope.noise:
        _check_later_shuffles(board)
    return Outcome(send=[board.signed(m.BLINDED, board.blind())])


@step(
    AGGREGATOR,
    Status.EVALUATING,
    _RESULT,
    after=(make_key, blind_counts),
    emits=(m.SWITCHED,),
    last=True,
    when=m.has_totals,
)
def switch_totals(ctx: StepContext) -> Outcome:
    board = TotalsBoard(ctx)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(m.SWITCHED, board.switch(ctx.state(make_key, m.Secret).key))])


@step(AGGREGATOR, Status.COLLECTING, needs={**_UPLOADS, m.QUESTION: Need.ONE}, emits=(m.VERDICT,))
def check_records(ctx: StepContext) -> Outcome:
    """Checks the proofs of this aggregator's own parties, once the first question has fixed the set of records."""
    return _judge(ctx)


@step(AGGREGATOR, Status.COLLECTING, needs=_VERDICTS, after=(check_records,), when=m.has_records)
def confirm_records(ctx: StepContext) -> Outcome:
    _confirm(Board(ctx))
    return Outcome()


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_VERDICTS, m.QUESTION: Need.ONE, m.SHUFFLED: _from_those_before},
    after=(confirm_records,),
    emits=(m.SHUFFLED,),
    per=Per.ROUND,
)
def shuffle(ctx: StepContext) -> Outcome:
    """Shuffles the records. The aggregators take turns, so one secret permutation hides whose row is which."""
    return _shuffle(RecordsBoard(ctx))


@step(AGGREGATOR, Status.COLLECTING, needs=_SHUFFLES, after=(shuffle,), emits=(m.BLINDED,), per=Per.ROUND)
def tag(ctx: StepContext) -> Outcome:
    """Multiplies each compared column by a secret, as the first half of distributed deterministic tagging."""
    _check_later_shuffles(board := RecordsBoard(ctx))
    return Outcome(send=[board.signed(m.BLINDED, board.blind())])


@step(AGGREGATOR, Status.COLLECTING, {**_SHUFFLES, m.BLINDED: Need.EACH}, (make_key, tag), (m.OPENED,), Per.ROUND)
def open_tags(ctx: StepContext) -> Outcome:
    """Sends this aggregator's share of the products' joint decryption, as the second half of tagging."""
    board = RecordsBoard(ctx)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(m.OPENED, board.open_tags(ctx.state(make_key, m.Secret).key))])


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_RESULT, **_SHUFFLES, m.OPENED: Need.EACH},
    after=(make_key, open_tags),
    emits=(m.SWITCHED,),
    per=Per.ROUND,
)
def switch_groups(ctx: StepContext) -> Outcome:
    board = RecordsBoard(ctx)
    board.check_opened(board.others)
    return Outcome(send=[board.signed(m.SWITCHED, board.switch(ctx.state(make_key, m.Secret).key))])


@step(AGGREGATOR, Status.EVALUATING, after=(make_key, switch_groups), last=True, when=m.has_records)
def finish(ctx: StepContext) -> Outcome:
    return Outcome()
