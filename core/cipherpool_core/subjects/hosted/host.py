"""The table host's steps: Figure 1 of the paper, a chunk at a time, with the blinds of its section 3.5."""

import secrets
from collections import defaultdict

from cipherpool_core.crypto.paillier import from_bytes, to_bytes
from cipherpool_core.errors import VerificationError
from cipherpool_core.record import Record
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import HOST, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.terms import Terms
from cipherpool_core.subjects.hosted.facts import TableReader
from cipherpool_core.subjects.hosted.messages import (
    BLIND,
    CHUNK,
    KEY,
    REPLY,
    Chunk,
    Encrypted,
    Reply,
    Residues,
    is_oblivious,
    work_of,
)
from cipherpool_core.subjects.hosted.schemes import Values, counted_out, scheme_of


class Running(Record):
    """One client's product so far."""

    chunks: int
    key: Encrypted
    totals: list[Encrypted | None]


class Products(Record):
    clients: dict[str, Running]


def shares(value: int, modulus: int, count: int) -> list[int]:
    drawn = [secrets.randbelow(modulus) for _ in range(count - 1)]
    return [*drawn, (value - sum(drawn)) % modulus]


@step(HOST, Status.COLLECTING, emits=(BLIND,))
def deal_blinds(ctx: StepContext) -> Outcome:
    """Deals shares of zero to the hosts. A host's blind is the sum of those it receives, so all the blinds cancel."""
    work = work_of(ctx.scope)
    dealt = zip(*(shares(0, work.modulus(total), len(work.hosts)) for total in work.totals), strict=True)
    return Outcome(
        [BLIND(Residues(values=list(map(to_bytes, own))), to) for to, own in zip(work.hosts, dealt, strict=True)]
    )


def own_blinds(ctx: StepContext, count: int) -> list[tuple[int, ...]]:
    """Splits this host's blind into `count` shares, each of which has a number for each total."""
    work = work_of(ctx.scope)
    dealt = [counted_out(residues.values, len(work.totals)) for residues in ctx.all(BLIND).values()]
    sums = (sum(from_bytes(values[at]) for values in dealt) for at in range(len(work.totals)))
    return list(zip(*(shares(x, work.modulus(t), count) for x, t in zip(sums, work.totals, strict=True)), strict=True))


def read_chunk(ctx: StepContext) -> tuple[str, int, Chunk, Values]:
    """Returns a chunk's client and number, the chunk, and its rows' values. The number fixes the rows."""
    reader: TableReader = ctx.equipment
    work, ((client, chunk),) = work_of(ctx.scope), ctx.all(CHUNK).items()
    number, pieces = ctx.scope.batches(client).index(ctx.part), work.pieces[client]
    if number >= len(pieces) or (table := work.query.hosted[pieces[number].table]).host != ctx.me:
        raise VerificationError(f"{client} sent {ctx.me} a chunk that is not for it.")
    values = reader.values(table.table, table.version, work.query.column, pieces[number].rows)
    return client, number, chunk, values


def check_complete(ctx: StepContext, client: str, chunks: int) -> None:
    work = work_of(ctx.scope)
    if chunks != sum(work.query.hosted[piece.table].host == ctx.me for piece in work.pieces[client]):
        raise VerificationError(f"{ctx.me} did not get all the chunks of {client}.")


def _homomorphic(terms: Terms) -> bool:
    return not is_oblivious(terms)


@step(HOST, Status.COLLECTING, {CHUNK: Need.ONE}, per=Per.BATCH, when=_homomorphic)
def fold_chunk(ctx: StepContext) -> Outcome:
    """Multiplies a chunk by the table's values."""
    work, (client, number, chunk, values) = work_of(ctx.scope), read_chunk(ctx)
    piece = work.pieces[client][number]
    table, totals = work.query.hosted[piece.table], [x for x in work.totals if x.weighted == piece.weighted]
    found = dict(zip(totals, scheme_of(work).fold(chunk.key, chunk.ciphertexts, table, values, totals), strict=True))
    running = Running(chunks=1, key=chunk.key, totals=[found.get(total) for total in work.totals])
    return Outcome(keep=Products(clients={client: running}))


@step(HOST, Status.EVALUATING, after=(fold_chunk,), per=Per.ROUND, when=_homomorphic)
def add_chunks(ctx: StepContext) -> Outcome:
    work, gathered = work_of(ctx.scope), defaultdict(list)
    for _, kept in (*ctx.states(add_chunks, Products), *ctx.states(fold_chunk, Products)):
        for client, running in kept.clients.items():
            gathered[client].append(running)
    clients = {}
    for client, parts in gathered.items():
        if any(part.key != parts[0].key for part in parts):
            raise VerificationError(f"{client} sent chunks under different keys.")
        columns = ([x for part in parts if (x := part.totals[at])] for at in range(len(work.totals)))
        sums = [
            scheme_of(work).add(parts[0].key, x, t) if x else None for x, t in zip(columns, work.totals, strict=True)
        ]
        clients[client] = Running(chunks=sum(part.chunks for part in parts), key=parts[0].key, totals=sums)
    return Outcome(keep=Products(clients=clients))


@step(
    HOST, Status.EVALUATING, {KEY: Need.QUORUM, BLIND: Need.EACH}, (add_chunks,), (REPLY,), Per.ROUND,
    last=True, when=_homomorphic,
)  # fmt: skip
def reply(ctx: StepContext) -> Outcome:
    work, products = work_of(ctx.scope), ctx.state(add_chunks, Products).clients
    replies = []
    for client, own in zip(work.clients, own_blinds(ctx, len(work.clients)), strict=True):
        key = ctx.all(KEY)[client].key
        running = products.get(client) or Running(chunks=0, key=[], totals=[None] * len(work.totals))
        check_complete(ctx, client, running.chunks)
        if running.key not in ([], key):
            raise VerificationError(f"{client} sent chunks under another key than its own.")
        totals = [scheme_of(work).finish(key, *parts) for parts in zip(running.totals, work.totals, own, strict=True)]
        replies.append(REPLY(Reply(totals=totals), client))
    return Outcome(replies)
