"""A recipient's part of UnLynx. It need check only the last step: one honest aggregator has checked the rest."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple

from cipherpool_core._native import ElGamal
from cipherpool_core.bounds import Bounds
from cipherpool_core.errors import StateError, VerificationError
from cipherpool_core.plan.expr.expression import Datum, Expr
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.cells import Selection
from cipherpool_core.protocols.unlynx.limbs import Range
from cipherpool_core.protocols.unlynx.messages import KEY, QUESTION, RECIPIENT_KEY, SWITCHED, Published, Secret, Totals
from cipherpool_core.protocols.unlynx.records import RecordsBoard
from cipherpool_core.protocols.unlynx.totals import TotalsBoard
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import RECIPIENT, Per, Status
from cipherpool_core.runtime.step import Outcome, Release, StepContext, step
from cipherpool_core.text import counted, listing


@step(RECIPIENT, Status.PROPOSED, emits=(RECIPIENT_KEY,))
def make_recipient_key(ctx: StepContext) -> Outcome:
    board = Board(ctx)
    secret, published = board.group.key_pair(board.context(RECIPIENT_KEY, ctx.me))
    return Outcome(send=[RECIPIENT_KEY(Published(key=published))], keep=Secret(key=secret))


def _logarithms(group: ElGamal, points: Sequence[bytes], bounds: Sequence[Range]) -> Iterator[int]:
    found = group.logarithms(b"".join(points), bounds)
    if None in found:
        raise VerificationError(
            "A total is outside the study's bounds, so a party's values were not within theirs.",
            "If they had range proofs, this shows who let them in: cipherpool study verify",
        )
    return (value for value in found if value is not None)


def _vector(board: TotalsBoard, points: Sequence[bytes], parties: int) -> list[int]:
    zero, cells = board.group.multiples([0]), list(zip(points, board.parameters.ranges, board.zero_tests, strict=True))
    plain = [(point, (low * parties, high * parties)) for point, (low, high), tested in cells if not tested]
    ranges, noise = [bounds for _, bounds in plain], board.parameters.noise
    if noise:  # There are then no limbs and no zero tests.
        ranges = [astuple(noise.widened(Bounds(*own), at)) for at, own in enumerate(ranges)]
    found = _logarithms(board.group, [point for point, _ in plain], ranges)
    values = (int(point != zero) if tested else next(found) for point, _, tested in cells)
    return [
        limbs.total(list(itertools.islice(values, len(limbs.weights))), parties) for limbs in board.parameters.limbs
    ]


def _group(selection: Selection, labels: Iterator[bytes], sums: Iterator[int], size: int) -> dict[Expr, Datum]:
    known: dict[Expr, Datum] = {}
    for block, column in selection.question.blocks:
        slots = [next(sums) if column else size]
        if column and block.summands and (limbs := selection.field(column).limbs):
            slots.append(limbs.total(list(itertools.islice(sums, len(limbs.weights))), size))
        known |= block.read(slots)
    for key in selection.question.keys:
        field = selection.field(key)
        known[key] = field.value_in(key, b"".join(itertools.islice(labels, 1 + field.texts)))
    return known


def _groups(board: RecordsBoard, points: Sequence[bytes], totals: Totals, notes: list[str]) -> Release:
    selection, cells = board.selection, board.selection.cells
    labels, width = len(selection.labels), len(selection.labels) + len(selection.sums)
    rows = [points[group * width : (group + 1) * width] for group in range(len(totals.sizes))]
    ranges = [cells.ranges[at - cells.points] for at in selection.sums]
    bounds = [(low * size, high * size) for size in totals.sizes for low, high in ranges]
    sums = _logarithms(board.group, [point for row in rows for point in row[labels:]], bounds)
    groups, unreadable = [], 0
    for row, size in zip(rows, totals.sizes, strict=True):
        try:
            groups.append(_group(selection, iter(row), sums, size))
        except ValueError:
            unreadable += size
    if unreadable:
        notes.append(f"Left out: {counted(unreadable, 'row')} whose group has a key that is no value of its column.")
    answer = selection.question.plan.present(groups, selection.question.keys)
    return Release(None, parties=totals.parties, answer=answer, notes=notes)


@step(
    RECIPIENT,
    Status.RELEASED,
    needs={KEY: Need.EACH, RECIPIENT_KEY: Need.ALL, QUESTION: Need.ONE, SWITCHED: Need.EACH},
    after=(make_recipient_key,),
    per=Per.ROUND,
    when=lambda terms: True,
)
def decrypt(ctx: StepContext) -> Outcome:
    board, switched = Board(ctx), list(ctx.all(SWITCHED).values())
    totals, group = switched[0].totals, board.group
    if any(other.totals != totals for other in switched):
        raise VerificationError(
            "The aggregators disagree on the result.", "To see who cheated: cipherpool study verify"
        )
    if ctx.me not in board.targets or not (ctx.me in board.entitled or all(ctx.me in x.shares for x in switched)):
        raise StateError(f"This result was not switched to {ctx.me}.", "A recipient must approve before it is made.")
    board.check_switched(board.aggregators, totals, {ctx.me: board.targets[ctx.me]})
    shares = board.add((own.shares[ctx.me] for own in switched), len(totals.ciphertexts))
    opened, size = group.open(totals.ciphertexts, shares, ctx.state(make_recipient_key, Secret).key), group.point_bytes
    points = [opened[at : at + size] for at in range(0, len(opened), size)]
    left_out = [party for party in ctx.progress.counted if party not in totals.parties]
    notes = [f"The proof of {listing(left_out)} failed."] if left_out else []
    if board.parameters.selection:
        return Outcome(release=_groups(RecordsBoard(ctx), points, totals, notes))
    vector = _vector(TotalsBoard(ctx), points, len(totals.parties))
    return Outcome(release=Release(vector, parties=totals.parties, notes=notes))
