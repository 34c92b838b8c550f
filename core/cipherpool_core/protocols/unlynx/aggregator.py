"""An aggregator's part of UnLynx. It applies a secret to nothing until it has checked all that came before."""

from cipherpool_core.protocols.aggregators import AGGREGATOR
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.messages import (
    BLINDED,
    KEY,
    OPENED,
    RECIPIENT_KEY,
    SHUFFLED,
    SWITCHED,
    UPLOAD,
    VERDICT,
    Published,
    Secret,
    has_records,
    has_totals,
)
from cipherpool_core.protocols.unlynx.records import RecordsBoard
from cipherpool_core.protocols.unlynx.totals import TotalsBoard
from cipherpool_core.runtime.lifecycle import QUESTION
from cipherpool_core.runtime.protocol import Need, Needs, Outcome, Per, Status, StepContext, step
from cipherpool_core.runtime.terms import Terms

_UPLOADS: Needs = {KEY: Need.EACH, UPLOAD: Need.QUORUM}
_VERDICTS: Needs = {**_UPLOADS, VERDICT: Need.EACH}
_RESULT: Needs = {KEY: Need.EACH, VERDICT: Need.EACH, SHUFFLED: Need.EACH, BLINDED: Need.EACH, RECIPIENT_KEY: Need.ALL}
_SHUFFLES: Needs = {KEY: Need.EACH, QUESTION: Need.ONE, SHUFFLED: Need.EACH}


@step(AGGREGATOR, Status.COLLECTING, emits=(KEY,))
def make_key(ctx: StepContext) -> Outcome:
    """The collective key is the sum of these. Each serves one study."""
    board = Board(ctx)
    secret, published = board.group.key_pair(board.context(KEY, ctx.me))
    return Outcome(send=[KEY(Published(key=published, signatures=board.group.sign_digits()))], keep=Secret(key=secret))


def _judge(ctx: StepContext) -> Outcome:
    board = Board(ctx)
    unproven = (party for party in board.charges_of(ctx.me) if not board.is_proven(party))
    return Outcome(send=[board.signed(VERDICT, board.verdict(ctx.me, unproven))])


def _has_noise(terms: Terms) -> bool:
    return terms.noise is not None


def _shuffle(board: TotalsBoard | RecordsBoard) -> Outcome:
    board.check_shuffled(board.aggregators[: board.aggregators.index(board.ctx.me)])
    return Outcome(send=[board.signed(SHUFFLED, board.shuffle())])


def _check_later_shuffles(board: TotalsBoard | RecordsBoard) -> None:
    board.check_shuffled(board.aggregators[board.aggregators.index(board.ctx.me) + 1 :])


def _confirm(board: Board) -> None:
    board.check_verdicts(board.others, proofs=not board.parameters.trusted)
    board.check_quorum()


@step(AGGREGATOR, Status.COLLECTING, {KEY: Need.EACH, SHUFFLED: Need.BEFORE}, emits=(SHUFFLED,), when=_has_noise)
def shuffle_noise(ctx: StepContext) -> Outcome:
    """Distributed results obfuscation. It needs no contribution, so it runs while the parties are awaited."""
    return _shuffle(TotalsBoard(ctx))


@step(AGGREGATOR, Status.EVALUATING, needs=_UPLOADS, emits=(VERDICT,), when=has_totals)
def check_and_add(ctx: StepContext) -> Outcome:
    """Collective aggregation: each aggregator checks the proofs of its own parties, and adds them up."""
    return _judge(ctx)


@step(AGGREGATOR, Status.EVALUATING, needs={**_VERDICTS, SHUFFLED: Need.EACH}, emits=(BLINDED,), when=has_totals)
def blind_counts(ctx: StepContext) -> Outcome:
    _confirm(board := TotalsBoard(ctx))
    if ctx.scope.noise:
        _check_later_shuffles(board)
    return Outcome(send=[board.signed(BLINDED, board.blind())])


@step(
    AGGREGATOR,
    Status.EVALUATING,
    _RESULT,
    after=(make_key, blind_counts),
    emits=(SWITCHED,),
    last=True,
    when=has_totals,
)
def switch_totals(ctx: StepContext) -> Outcome:
    board = TotalsBoard(ctx)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(SWITCHED, board.switch(ctx.state(make_key, Secret).key))])


@step(AGGREGATOR, Status.COLLECTING, needs={**_UPLOADS, QUESTION: Need.ONE}, emits=(VERDICT,))
def check_records(ctx: StepContext) -> Outcome:
    """The first question fixes the records."""
    return _judge(ctx)


@step(AGGREGATOR, Status.COLLECTING, needs=_VERDICTS, after=(check_records,), when=has_records)
def confirm_records(ctx: StepContext) -> Outcome:
    _confirm(Board(ctx))
    return Outcome()


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_VERDICTS, QUESTION: Need.ONE, SHUFFLED: Need.BEFORE},
    after=(confirm_records,),
    emits=(SHUFFLED,),
    per=Per.ROUND,
)
def shuffle(ctx: StepContext) -> Outcome:
    """The aggregators take turns, so one secret order among them hides whose row is which."""
    return _shuffle(RecordsBoard(ctx))


@step(AGGREGATOR, Status.COLLECTING, needs=_SHUFFLES, after=(shuffle,), emits=(BLINDED,), per=Per.ROUND)
def tag(ctx: StepContext) -> Outcome:
    """Distributed deterministic tagging, first half: multiply each compared column by a secret."""
    _check_later_shuffles(board := RecordsBoard(ctx))
    return Outcome(send=[board.signed(BLINDED, board.blind())])


@step(AGGREGATOR, Status.COLLECTING, {**_SHUFFLES, BLINDED: Need.EACH}, (make_key, tag), (OPENED,), Per.ROUND)
def open_tags(ctx: StepContext) -> Outcome:
    """Second half: decrypt the products together."""
    board = RecordsBoard(ctx)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(OPENED, board.open_tags(ctx.state(make_key, Secret).key))])


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_RESULT, **_SHUFFLES, OPENED: Need.EACH},
    after=(make_key, open_tags),
    emits=(SWITCHED,),
    per=Per.ROUND,
)
def switch_groups(ctx: StepContext) -> Outcome:
    board = RecordsBoard(ctx)
    board.check_opened(board.others)
    return Outcome(send=[board.signed(SWITCHED, board.switch(ctx.state(make_key, Secret).key))])


@step(AGGREGATOR, Status.EVALUATING, after=(make_key, switch_groups), last=True, when=has_records)
def finish(ctx: StepContext) -> Outcome:
    return Outcome()
