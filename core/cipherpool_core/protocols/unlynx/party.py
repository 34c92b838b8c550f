"""A party's part of UnLynx."""

from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.messages import KEY, UPLOAD, Upload
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step


@step(PARTY, Status.COLLECTING, needs={KEY: Need.EACH}, emits=(UPLOAD,))
def encrypt(ctx: StepContext) -> Outcome:
    """Encrypts and proves the party's input. Reading the collective key checks each aggregator's proof and all its
    signatures, whatever the party's values are.
    """
    board = Board(ctx)
    parameters, group, key = board.parameters, board.group, board.key
    context = board.context(UPLOAD, ctx.me, ctx.progress.next_revision(ctx.me))
    if parameters.selection:
        plain, values = parameters.cells.encode(ctx.rows.batches)
    else:
        plain = b""
        values = [x for limbs, own in zip(parameters.limbs, ctx.rows.vector, strict=True) for x in limbs.of(own)]
    (numbers, coins), (points, more) = group.encrypt(key, values), group.encrypt_points(key, plain)
    proven = parameters.range_proof != "none"
    upload = Upload(
        numbers=numbers,
        ranges=group.prove_ranges(board.claims(ctx.me, numbers), (values, coins), context) if proven else b"",
        points=points,
        coins=group.prove_coins(points + numbers, more + coins, context) if parameters.selection else b"",
    )
    return Outcome(send=[board.signed(UPLOAD, upload)])
