"""The public verifier, which repeats every check of the aggregators and the recipients, and needs no secret."""

from collections.abc import Callable, Iterator
from typing import Any

from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.records import RecordsBoard
from cipherpool_core.protocols.unlynx.totals import TotalsBoard
from cipherpool_core.runtime.extensions.transcript import Finding
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.step import StepContext

Stage = tuple[Kind[Any], Callable[[list[str]], None], str]


def _in_order(board: Board, stages: list[Stage], prefix: str = "") -> Iterator[str]:
    """Checks the stages in order. It checks an incomplete stage as far as it goes, and then stops."""
    for kind, check, what in stages:
        names = [name for name in board.aggregators if name in board.ctx.all(kind)]
        if kind is m.SHUFFLED:  # Each is made from the one before.
            names = [name for name, due in zip(names, board.aggregators, strict=False) if name == due]
        check(names)
        if names:
            yield f"{prefix}{what}, by {len(names)} of the {len(board.aggregators)} aggregators"
        if len(names) < len(board.aggregators):
            return


def _last_stages(board: Board) -> list[Stage]:
    def switched(names: list[str]) -> None:
        for name in names:
            said = board.entitled | board.ctx.all(m.SWITCHED)[name].shares.keys()
            board.check_switched([name], board.totals, {x: key for x, key in board.targets.items() if x in said})

    return [(m.SWITCHED, switched, "the result, and its switch to each recipient's key")]


def verify(context_of_round: Callable[[int], StepContext]) -> Iterator[str | Finding]:
    board = TotalsBoard(context_of_round(0))
    progress, total = board.ctx.progress, len(board.aggregators)
    yield f"the keys of {len(board.keys)} of the {total} aggregators"
    if len(board.keys) < total:
        return
    if board.parameters.noise:
        yield from _in_order(board, [(m.SHUFFLED, board.check_shuffled, "the shuffle of the noise")])
    check = (m.VERDICT, lambda names: board.check_verdicts(names, proofs=True), "the parties' proofs, and their sums")
    yield from _in_order(board, [check])
    for party in board.left_out:
        upload, keys = board.ctx.all(m.UPLOAD).get(party), board.basis(m.UPLOAD, party)[m.KEY.name]
        misled = upload is not None and upload.basis.get(m.KEY.name, keys) != keys
        yield Finding(party, "the proof that goes with its contribution fails", certain=not misled)
    if len(board.ctx.all(m.VERDICT)) < total:
        return
    if len(board.parties) < board.scope.study.quorum:
        rounds = map(context_of_round, progress.granted or [0])
        went_on = {name for ctx in rounds for name in ctx.all(m.BLINDED)}
        yield from (Finding(name, "it went on with fewer parties than the study needs") for name in sorted(went_on))
        return
    if board.parameters.noise and len(board.ctx.all(m.SHUFFLED)) < total:
        return
    if not board.parameters.selection:
        yield from _in_order(board, [(m.BLINDED, board.check_blinded, "the blinding of counts"), *_last_stages(board)])
    for round in progress.granted:
        own = RecordsBoard(context_of_round(round))
        stages: list[Stage] = [
            (m.SHUFFLED, own.check_shuffled, "the shuffle"),
            (m.BLINDED, own.check_blinded, "the blinding of tokens"),
            (m.OPENED, own.check_opened, "the tags"),
        ]
        yield from _in_order(own, [*stages, *_last_stages(own)], f"question {round + 1}: ")
