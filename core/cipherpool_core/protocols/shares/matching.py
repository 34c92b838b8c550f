"""The matching of text keys by pseudonyms, which the parties make under a secret that no server has.

A party sends its keys in the order of their pseudonyms, among two sorts of dummies whose values are all zero. Those
that all parties have in common blur the size of the overlap, and a party's own pad its table to a coarse size.
"""

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.errors import VerificationError, blame
from cipherpool_core.protocols.pseudonyms import parties_key
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.uploads import PIECES, Upload, piece_of, uploads
from cipherpool_core.runtime.lifecycles.sharded import MAX_SHARDS, SHARDS
from cipherpool_core.runtime.need import Need
from cipherpool_core.runtime.roles import EVALUATOR, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step

_NAME = np.dtype([("head", "<u8"), ("tail", "<u8")])
Pseudonyms = np.typing.NDArray[np.void]


def _placed(names: Pseudonyms, count: int) -> Residues:
    """Returns the number of each pseudonym's piece or shard, among `count` of them."""
    return (names["head"] >> np.uint64(65 - MAX_SHARDS.bit_length())).astype(np.int64) * count // MAX_SHARDS


def arrange(ctx: StepContext, keys: tuple[bytes, Residues]) -> tuple[Pseudonyms, Residues, list[int]]:
    """Returns a party's pseudonyms in order, the place of each real key among them, and where each piece begins."""
    assert ctx.identity
    sharding, (text, ends) = m.sharding_of(ctx.scope), keys
    padded = sharding.padded(ctx.me, len(ends))
    common = int.from_bytes(parties_key(ctx, "shares-dummy-count"), "big") % (sharding.dummies + 1)
    made = (
        _native.pseudonyms(parties_key(ctx, "shares-pseudonym"), text, ends.astype("<u8").tobytes()),
        pads.stream(parties_key(ctx, "shares-dummies"), common * _NAME.itemsize),
        # These are the same in a replacement. If they alone changed, the evaluator could tell them from real keys.
        pads.stream(
            ctx.identity.derive(f"shares-fillers {ctx.scope.id}"), (padded - common - len(ends)) * _NAME.itemsize
        ),
    )
    names = np.frombuffer(b"".join(made), _NAME)
    order = np.argsort(np.ascontiguousarray(names["head"]))
    places = np.empty(padded, np.int64)
    places[order] = np.arange(padded)
    names, count = names.take(order), sharding.pieces(padded)
    return names, places[: len(ends)], np.searchsorted(_placed(names, count), np.arange(count + 1)).tolist()


def _in_shard(upload: Upload, shard: int, shards: int) -> tuple[Residues, bytes]:
    """Returns the places, within their piece, of a party's pseudonyms of this shard, and those pseudonyms."""
    number = piece_of(upload.signed, shard, shards)
    with blame(f"contribution from {upload.party}"):
        packed = upload.cited(m.NAMES, number).names
        if len(packed) != upload.signed.keys[number] * _NAME.itemsize:
            raise VerificationError("It does not have a pseudonym for each key.")
    names = np.frombuffer(packed, _NAME)
    places = np.flatnonzero(_placed(names, shards) == shard)
    return places, names.take(places).tobytes()


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs={SHARDS: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.NAMES: PIECES},
    emits=(m.PAIRING,),
    per=Per.SHARD,
)
def match_keys(ctx: StepContext) -> Outcome:
    """Finds the pseudonyms that every table has, and tells the key server which rows they are."""
    found = {x.party: _in_shard(x, ctx.round, ctx.one(SHARDS).count) for x in uploads(ctx)}
    numbers = np.frombuffer(_native.number_pseudonyms(b"".join(names for _, names in found.values())), "<i8")
    count, rows = numbers.max(initial=-1) + 1, {}
    for party, (places, _) in found.items():
        own, numbers = np.split(numbers, [len(places)])
        rows[party] = np.full(count, -1, "<i4")
        rows[party][own] = places
        if np.count_nonzero(rows[party] >= 0) < len(places):
            raise VerificationError(f"The contribution from {party} has one pseudonym twice.")
    tables = m.sharding_of(ctx.scope).join.sources
    matched = np.all([np.any([rows[party] >= 0 for party in table.owners], axis=0) for table in tables], axis=0)
    pairing = m.Pairing(rows=[own[matched].tobytes() for own in rows.values()])
    return Outcome(send=[m.PAIRING(pairing)], keep=pairing)


def paired(ctx: StepContext, pairing: m.Pairing, keys: list[int]) -> list[Residues]:
    """Returns each party's row for each match, then -1 up to a coarse number: all members see the messages' sizes."""
    sizes = set(map(len, pairing.rows))
    if len(pairing.rows) == len(keys) and len(sizes) == 1 and not (size := sizes.pop()) % 4:
        rows = [np.frombuffer(own, "<i4").astype(np.int64) for own in pairing.rows]
        if size // 4 <= sum(keys) and all(((own >= -1) & (own < n)).all() for own, n in zip(rows, keys, strict=True)):
            spare = m.sharding_of(ctx.scope).coarse(size // 4) - size // 4
            return [np.pad(own, (0, spare), constant_values=-1) for own in rows]
    raise VerificationError("The evaluator's pairing names rows that the parties did not send.")
