"""A party's part: it pads its values for the evaluator, and seals the pad's seed for the key server."""

import itertools
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cipherpool_core.crypto import lanes, pads
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.protocols.pseudonyms import KEY_SECRET
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.layout import Sums, Unopened
from cipherpool_core.protocols.shares.matching import arrange
from cipherpool_core.protocols.shares.uploads import bits_key, names_key, pad, seed_context
from cipherpool_core.runtime.kind import Draft
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import PARTY, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

if TYPE_CHECKING:
    from cipherpool_core.plan.encode.keyed import KeyedRows


class _Plain(NamedTuple):
    """A piece before it is padded."""

    lanes: list[Residues]
    names: bytes | None = None
    bits: bytes = b""


def _pooled(ctx: StepContext) -> _Plain:
    if isinstance(layout := m.layout_of(ctx.scope), Sums):
        found = layout.residues(ctx.rows.vector)
        # A yes is a random number, so that even a server that helps a recipient cannot count the parties that say it.
        for values, tests, prime in zip(found, layout.zero_tests, layout.primes, strict=True):
            values[tests] *= pads.uniform(secrets.token_bytes(32), prime, int(tests.sum()), low=1)
    elif isinstance(layout, Unopened):
        found = layout.residues(ctx.rows.vector)
        if ctx.rows.samples:
            return _Plain([values[:, None] for values in found], bits=samples.pack(ctx.scope.plan, ctx.rows.samples))
    else:
        vector, groups = np.array(ctx.rows.vector, object), ctx.scope.plan.circuit.groups
        found = [
            lanes.residues(
                np.concatenate([vector[:0], *(x.wire.of(vector, groups) for x in lane.inputs.get(ctx.me, ()))]), prime
            )
            for lane, prime in zip(m.staged(ctx.scope).lanes, layout.primes, strict=True)
        ]
    return _Plain([values[:, None] for values in found])


def _keyed(ctx: StepContext, table: "KeyedRows") -> Iterator[_Plain]:
    layout, sharding = m.staged(ctx.scope), m.sharding_of(ctx.scope)
    names, places, sizes = None, table.index, sharding.pieces(ctx.me, len(table.distinct[1]))
    if sharding.join.quotas:
        names, place_of_key = arrange(ctx, table.distinct, sizes)
        places = place_of_key[places]
    labels, by_place = ctx.scope.plan.labels, None
    if labels and not labels.holder:
        by_place = np.zeros((sum(sizes), labels.width), np.uint8)
        by_place[place_of_key] = np.frombuffer(b"".join(table.labels), np.uint8).reshape(-1, labels.width)
    piece_of_row = np.repeat(np.arange(len(sizes), dtype=np.uint16), sizes)[places]
    ends = np.cumsum(np.bincount(piece_of_row, minlength=len(sizes)))
    by_piece = np.split(np.argsort(piece_of_row, kind="stable"), ends[:-1])
    inputs = [lane.inputs.get(ctx.me, []) for lane in layout.lanes]
    for rows, (start, end) in zip(by_piece, itertools.pairwise(itertools.accumulate(sizes, initial=0)), strict=True):
        wires = table.by_key([node.wire for node in inputs[0]], rows, places[rows] - start, end - start)
        values = {node: np.concatenate(x.transpose(0, 2, 1)) for node, x in zip(inputs[0], wires, strict=True)}
        none = np.zeros((0, end - start), np.int64)
        found = [
            np.concatenate([none, *(lanes.residues(values[node], prime) for node in own)])
            for own, prime in zip(inputs, layout.primes, strict=True)
        ]
        bits = b"".join(table.labels) * (not start) if by_place is None else by_place[start:end].tobytes()
        yield _Plain(found, None if names is None else names[start:end].tobytes(), bits)


def _drafts(ctx: StepContext) -> Iterator[Draft]:
    scope, seed, tag = ctx.scope, secrets.token_bytes(32), secrets.token_bytes(32)
    context, primes = seed_context(scope, ctx.me, ctx.progress.next_revision(ctx.me), tag), m.layout_of(scope).primes
    parts, keys = [], []
    for number, plain in enumerate(_keyed(ctx, ctx.rows.keyed) if ctx.rows.keyed else [_pooled(ctx)]):
        parts.append(ctx.part + number * scope.batches(ctx.me).step)
        keys.append(plain.lanes[0].shape[1])
        own = pad(scope, ctx.me, seed, context, number, keys[-1])
        padded = [pads.pack((x - y) % p, p) for x, y, p in zip(plain.lanes, own.lanes, primes, strict=True)]
        if plain.names is not None:
            names = pads.xor_stream(names_key(seed, context), plain.names, number)
            yield m.NAMES(m.Names(tag=tag, number=number, names=names), part=parts[-1])
        checks = (-own.checks % primes[0]).tolist()
        bits = pads.xor_stream(bits_key(seed, context), plain.bits, number)
        yield m.VALUES(m.Values(tag=tag, number=number, checks=checks, lanes=padded, bits=bits), part=parts[-1])
    sealed, rows = ctx.one(m.STUDY_KEY).seal(seed, context), ctx.rows.samples
    count = samples.padded(len(rows.groups)) if rows else 0
    yield m.CONTRIBUTION(m.Contribution(seed=sealed, tag=tag, parts=parts, keys=keys, samples=count))


@step(
    PARTY,
    Status.COLLECTING,
    needs={m.STUDY_KEY: Need.ONE, KEY_SECRET: Need.EACH},
    emits=(m.NAMES, m.VALUES, m.CONTRIBUTION),
    when=lambda terms: True,
)
def pad_values(ctx: StepContext) -> Outcome:
    """Sends the table piece by piece, under a fresh seed. Nothing of it counts until the contribution follows."""
    return Outcome(send=_drafts(ctx))
