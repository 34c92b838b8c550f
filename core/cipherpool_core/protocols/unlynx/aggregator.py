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
from cipherpool_core.runtime.protocol import Need, Needs, Outcome, Per, Status, Turn, step
from cipherpool_core.runtime.terms import Terms

_UPLOADS: Needs = {KEY: Need.EACH, UPLOAD: Need.QUORUM}
_VERDICTS: Needs = {**_UPLOADS, VERDICT: Need.EACH}
_RESULT: Needs = {KEY: Need.EACH, VERDICT: Need.EACH, SHUFFLED: Need.EACH, BLINDED: Need.EACH, RECIPIENT_KEY: Need.ALL}
_SHUFFLES: Needs = {KEY: Need.EACH, QUESTION: Need.ONE, SHUFFLED: Need.EACH}


@step(AGGREGATOR, Status.COLLECTING, emits=(KEY,))
def make_key(turn: Turn) -> Outcome:
    """The collective key is the sum of these. Each serves one study."""
    board = Board(turn)
    secret, published = board.group.key_pair(board.context(KEY, turn.me))
    return Outcome(send=[KEY(Published(key=published, signatures=board.group.sign_digits()))], keep=Secret(key=secret))


def _judge(turn: Turn) -> Outcome:
    board = Board(turn)
    unproven = (party for party in board.charges_of(turn.me) if not board.is_proven(party))
    return Outcome(send=[board.signed(VERDICT, board.verdict(turn.me, unproven))])


def _has_noise(terms: Terms) -> bool:
    return terms.noise is not None


def _shuffle(board: TotalsBoard | RecordsBoard) -> Outcome:
    board.check_shuffled(board.aggregators[: board.aggregators.index(board.turn.me)])
    return Outcome(send=[board.signed(SHUFFLED, board.shuffle())])


def _check_later_shuffles(board: TotalsBoard | RecordsBoard) -> None:
    board.check_shuffled(board.aggregators[board.aggregators.index(board.turn.me) + 1 :])


def _confirm(board: Board) -> None:
    board.check_verdicts(board.others, proofs=not board.parameters.trusted)
    board.check_quorum()


@step(AGGREGATOR, Status.COLLECTING, {KEY: Need.EACH, SHUFFLED: Need.BEFORE}, emits=(SHUFFLED,), when=_has_noise)
def shuffle_noise(turn: Turn) -> Outcome:
    """Distributed results obfuscation. It needs no contribution, so it runs while the parties are awaited."""
    return _shuffle(TotalsBoard(turn))


@step(AGGREGATOR, Status.EVALUATING, needs=_UPLOADS, emits=(VERDICT,), when=has_totals)
def check_and_add(turn: Turn) -> Outcome:
    """Collective aggregation: each aggregator checks the proofs of its own parties, and adds them up."""
    return _judge(turn)


@step(AGGREGATOR, Status.EVALUATING, needs={**_VERDICTS, SHUFFLED: Need.EACH}, emits=(BLINDED,), when=has_totals)
def blind_counts(turn: Turn) -> Outcome:
    _confirm(board := TotalsBoard(turn))
    if turn.scope.noise:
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
def switch_totals(turn: Turn) -> Outcome:
    board = TotalsBoard(turn)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(SWITCHED, board.switch(turn.state(make_key, Secret).key))])


@step(AGGREGATOR, Status.COLLECTING, needs={**_UPLOADS, QUESTION: Need.ONE}, emits=(VERDICT,))
def check_records(turn: Turn) -> Outcome:
    """The first question fixes the records."""
    return _judge(turn)


@step(AGGREGATOR, Status.COLLECTING, needs=_VERDICTS, after=(check_records,), when=has_records)
def confirm_records(turn: Turn) -> Outcome:
    _confirm(Board(turn))
    return Outcome()


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_VERDICTS, QUESTION: Need.ONE, SHUFFLED: Need.BEFORE},
    after=(confirm_records,),
    emits=(SHUFFLED,),
    per=Per.ROUND,
)
def shuffle(turn: Turn) -> Outcome:
    """The aggregators take turns, so one secret order among them hides whose row is which."""
    return _shuffle(RecordsBoard(turn))


@step(AGGREGATOR, Status.COLLECTING, needs=_SHUFFLES, after=(shuffle,), emits=(BLINDED,), per=Per.ROUND)
def tag(turn: Turn) -> Outcome:
    """Distributed deterministic tagging, first half: multiply each compared column by a secret."""
    _check_later_shuffles(board := RecordsBoard(turn))
    return Outcome(send=[board.signed(BLINDED, board.blind())])


@step(AGGREGATOR, Status.COLLECTING, {**_SHUFFLES, BLINDED: Need.EACH}, (make_key, tag), (OPENED,), Per.ROUND)
def open_tags(turn: Turn) -> Outcome:
    """Second half: decrypt the products together."""
    board = RecordsBoard(turn)
    board.check_blinded(board.others)
    return Outcome(send=[board.signed(OPENED, board.open_tags(turn.state(make_key, Secret).key))])


@step(
    AGGREGATOR,
    Status.COLLECTING,
    needs={**_RESULT, **_SHUFFLES, OPENED: Need.EACH},
    after=(make_key, open_tags),
    emits=(SWITCHED,),
    per=Per.ROUND,
)
def switch_groups(turn: Turn) -> Outcome:
    board = RecordsBoard(turn)
    board.check_opened(board.others)
    return Outcome(send=[board.signed(SWITCHED, board.switch(turn.state(make_key, Secret).key))])


@step(AGGREGATOR, Status.EVALUATING, after=(make_key, switch_groups), last=True, when=has_records)
def finish(turn: Turn) -> Outcome:
    return Outcome()
