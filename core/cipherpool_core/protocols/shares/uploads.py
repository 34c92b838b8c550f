"""A party's upload as two additive shares: a pad for the key server, and the values less that for the evaluator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.keys import study_key
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.lifecycles.sharded import MAX_SHARDS, SHARDS
from cipherpool_core.runtime.need import Need, Read, Unit
from cipherpool_core.runtime.roles import KEYSERVER
from cipherpool_core.runtime.scope import Scope
from cipherpool_core.runtime.step import StepContext

Cited = TypeVar("Cited", bound=m.Piece)


class Share(NamedTuple):
    """One server's share of a piece. Each lane has a row for each value of a key, and a column for each key."""

    checks: Residues
    lanes: Sequence[Residues]

    def __repr__(self) -> str:
        return "Share(...)"


def seed_context(scope: Scope, party: str, revision: int, tag: bytes) -> bytes:
    """Returns what a seed is sealed under, so that it opens for one upload of one party and for nothing else."""
    return digest("shares-seed", scope.id, party, revision, tag)


def pad(scope: Scope, party: str, seed: bytes, context: bytes, number: int, keys: int) -> Share:
    """Returns the pad of one piece. It depends on the context too, so even a seed that is used twice gives two pads."""
    layout, key = m.layout_of(scope), digest("shares-pad", seed, context, number)
    lanes = [
        pads.uniform(digest("lane", key, prime), prime, height * keys).reshape(height, keys)
        for prime, height in zip(layout.primes, layout.heights(party), strict=True)
    ]
    return Share(pads.uniform(digest("checks", key), layout.primes[0], CHECKS), lanes)


def bits_key(seed: bytes, context: bytes) -> bytes:
    return digest("shares-bits", seed, context)


def names_key(seed: bytes, context: bytes) -> bytes:
    """Returns the key that hides an upload's pseudonyms from the evaluator until the key server has seen it counted.

    The evaluator could otherwise compare a replacement with what it replaced, and see which of the changed keys match.
    """
    return digest("shares-names", seed, context)


def piece_of(contribution: m.Contribution, shard: int, shards: int) -> int:
    """Returns the number of the piece that holds a shard's keys. A small table's piece serves several shards."""
    return shard * len(contribution.parts) // shards


class _Pieces(Need):
    by_part, awaited = True, False

    def narrow(self, messages: list[Message], unit: Unit, read: Read) -> list[Message]:
        if not messages:
            return []
        shards = next((body.count for body in read(SHARDS)), 1)
        cited = {x.parts[piece_of(x, unit.round, shards)] for x in read(m.CONTRIBUTION) if x.parts}
        return [message for message in messages if message.envelope.part in cited]


PIECES = _Pieces(lambda at: [] if at.unit.part else at.messages)
"""Takes the pieces that the counted contributions name: those of the step's shard, and only for its first turn."""
POOLED_PIECES = _Pieces(lambda at: [] if m.is_join(at.scope) else at.messages)


@dataclass(frozen=True, repr=False)
class Upload:
    """A party's counted contribution, as one of the servers reads it."""

    ctx: StepContext
    party: str
    signed: m.Contribution

    def opened_seed(self) -> tuple[bytes, bytes]:
        """Returns the upload's seed and its context, at the key server."""
        context = seed_context(self.ctx.scope, self.party, self.ctx.progress.counted[self.party], self.signed.tag)
        with blame(f"contribution from {self.party}"):
            return study_key(self.ctx).unseal(self.signed.seed, context), context

    def share(self, number: int = 0) -> Share:
        scope, keys = self.ctx.scope, self.signed.keys[number]
        if scope.holds(self.ctx.me, KEYSERVER):
            return pad(scope, self.party, *self.opened_seed(), number, keys)
        with blame(f"contribution from {self.party}"):
            piece, layout = self.cited(m.VALUES, number), m.layout_of(scope)
            if len(piece.lanes) != len(layout.primes):
                raise VerificationError("It does not have the number of values that the study needs.")
            lanes = zip(piece.lanes, layout.primes, layout.heights(self.party), strict=True)
            values = [pads.unpack(blob, prime, rows * keys).reshape(rows, keys) for blob, prime, rows in lanes]
            return Share(np.array(piece.checks), values)

    def bits(self, length: int, number: int = 0) -> bytes:
        """Returns this server's share of a piece's labels or samples. The XOR of the two shares is the party's."""
        if self.ctx.scope.holds(self.ctx.me, KEYSERVER):
            return pads.stream(bits_key(*self.opened_seed()), length, number)
        with blame(f"contribution from {self.party}"):
            if len(found := self.cited(m.VALUES, number).bits) != length:
                raise VerificationError("It does not have the labels or the rows that the study needs.")
            return found

    def cited(self, kind: Kind[Cited], number: int) -> Cited:
        part = self.signed.parts[number]
        piece = self.ctx.cited(kind, part) if part in self.ctx.scope.batches(self.party) else None
        if piece is None or (piece.tag, piece.number) != (self.signed.tag, number):
            raise VerificationError("It names a piece of another upload.")
        return piece


def uploads(ctx: StepContext) -> list[Upload]:
    """Returns the counted contributions, in the study's order of parties."""
    found = ctx.all(m.CONTRIBUTION)
    for party, signed in found.items():
        if len(signed.parts) != len(signed.keys) or not _is_cut_right(ctx.scope, party, signed.keys):
            raise VerificationError(f"The contribution from {party} is not cut into the pieces that the study needs.")
    return [Upload(ctx, party, found[party]) for party in ctx.scope.study.parties if party in found]


def _is_cut_right(scope: Scope, party: str, keys: list[int]) -> bool:
    if not m.is_join(scope):
        return keys == [1]
    sharding = m.sharding_of(scope)
    if not (quota := sharding.join.quotas.get(party)):
        return keys == sharding.pieces(party, sharding.join.slots)
    alike = len(set(keys)) == len(keys).bit_count() == 1 and len(keys) <= MAX_SHARDS
    most = sharding.pieces(party, min(quota, MAX_SHARDS * sharding.room * 3 // 4))
    within_quota = sum(keys) <= sum(most) or len(most) == MAX_SHARDS
    return alike and within_quota and 0 < keys[0] <= sharding.largest_piece
