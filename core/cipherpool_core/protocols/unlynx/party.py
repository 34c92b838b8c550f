"""A party's part of UnLynx."""

from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.messages import KEY, UPLOAD, Upload
from cipherpool_core.runtime.protocol import PARTY, Need, Outcome, Status, Turn, step


@step(PARTY, Status.COLLECTING, needs={KEY: Need.EACH}, emits=(UPLOAD,))
def encrypt(turn: Turn) -> Outcome:
    """Taking the collective key checks each aggregator's proof and all its signatures, whatever the values are."""
    board = Board(turn)
    parameters, group, key = board.parameters, board.group, board.key
    context = board.context(UPLOAD, turn.me, turn.progress.next_revision(turn.me))
    if parameters.selection:
        plain, values = parameters.cells.encode(turn.rows.batches)
    else:
        plain, values = (
            b"",
            [x for limbs, own in zip(parameters.limbs, turn.rows.vector, strict=True) for x in limbs.of(own)],
        )
    (numbers, coins), (points, more) = group.encrypt(key, values), group.encrypt_points(key, plain)
    proven = parameters.range_proof != "none"
    upload = Upload(
        numbers=numbers,
        ranges=group.prove_ranges(board.claims(turn.me, numbers), (values, coins), context) if proven else b"",
        points=points,
        coins=group.prove_coins(points + numbers, more + coins, context) if parameters.selection else b"",
    )
    return Outcome(send=[board.signed(UPLOAD, upload)])
