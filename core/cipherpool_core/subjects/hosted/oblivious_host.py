"""The table host's steps under oblivious transfer."""

import secrets
from collections import Counter, defaultdict

from cipherpool_core.record import Bytes32, Record
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import HOST, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.subjects.hosted import messages as m
from cipherpool_core.subjects.hosted.host import check_complete, own_blinds, read_chunk
from cipherpool_core.subjects.hosted.messages import is_oblivious, work_of
from cipherpool_core.subjects.hosted.schemes import counted_out
from cipherpool_core.subjects.hosted.transfer import Lanes, Sender


class _Seed(Record):
    seed: Bytes32


class _Piece(Record):
    """What the host keeps of a chunk that it has answered."""

    client: str
    table: int
    values: int
    first: list[bytes]
    second: list[bytes]


class _Pieces(Record):
    pieces: list[_Piece]


def _sender(ctx: StepContext, seed: _Seed) -> Sender:
    return Sender(Lanes(work_of(ctx.scope)), ctx.scope.id, seed.seed)


@step(HOST, Status.COLLECTING, emits=(m.OFFERS,))
def offer_transfers(ctx: StepContext) -> Outcome:
    work, seed = work_of(ctx.scope), _Seed(seed=secrets.token_bytes(32))
    sender, own = _sender(ctx, seed), work.tables_at(ctx.me)
    offers = {
        client: [sender.offer(client, number) for number, piece in enumerate(pieces) if piece.table in own]
        for client, pieces in work.pieces.items()
    }
    return Outcome([m.OFFERS(m.Offers(offers=each), client) for client, each in offers.items()], keep=seed)


@step(HOST, Status.COLLECTING, {m.CHUNK: Need.ONE}, (offer_transfers,), (m.CORRECTIONS,), Per.BATCH)
def correct_chunk(ctx: StepContext) -> Outcome:
    sender, (client, number, chunk, values) = _sender(ctx, ctx.state(offer_transfers, _Seed)), read_chunk(ctx)
    done = sender.correct(client, number, counted_out(chunk.ciphertexts, 1)[0], values)
    first, second = map(sender.lanes.pack, (done.first, done.second))
    table = work_of(ctx.scope).pieces[client][number].table
    kept = _Pieces(pieces=[_Piece(client=client, table=table, values=done.values, first=first, second=second)])
    return Outcome([m.CORRECTIONS(m.Corrections(packed=done.corrections), client)], keep=kept)


@step(HOST, Status.EVALUATING, after=(correct_chunk,), per=Per.ROUND, when=is_oblivious)
def gather_pads(ctx: StepContext) -> Outcome:
    kept = (*ctx.states(gather_pads, _Pieces), *ctx.states(correct_chunk, _Pieces))
    return Outcome(keep=_Pieces(pieces=[piece for _, page in kept for piece in page.pieces]))


@step(
    HOST, Status.EVALUATING, {m.KEY: Need.QUORUM, m.BLIND: Need.EACH}, (offer_transfers, gather_pads), (m.REPLY,),
    Per.ROUND, last=True, when=is_oblivious,
)  # fmt: skip
def lock_masks(ctx: StepContext) -> Outcome:
    """Adds the noise and a blind to each table's mask, and locks it. All the clients get the same locks."""
    work, sender = work_of(ctx.scope), _sender(ctx, ctx.state(offer_transfers, _Seed))
    pieces, lanes, tables = ctx.state(gather_pads, _Pieces).pieces, sender.lanes, work.tables_at(ctx.me)
    chunks, by_table = Counter(piece.client for piece in pieces), defaultdict(list)
    for client in work.clients:
        check_complete(ctx, client, chunks[client])
    for piece in pieces:
        by_table[piece.table].append(piece)
    locks = []
    for table, blinds in zip(tables, own_blinds(ctx, len(tables)), strict=True):
        noises = (work.noise(work.query.hosted[table], total) for total in work.totals)
        offsets = [blind + (noise.draw() if noise else 0) for blind, noise in zip(blinds, noises, strict=True)]
        first = lanes.total(lanes.unpack(piece.first) for piece in by_table[table])
        second = lanes.total(lanes.unpack(piece.second) for piece in by_table[table])
        locks.append(sender.lock(table, sum(piece.values for piece in by_table[table]), first, second, offsets))
    return Outcome([m.REPLY(m.Reply(totals=locks))])


STEPS = (offer_transfers, correct_chunk, gather_pads, lock_masks)
