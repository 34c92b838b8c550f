"""The matching of text keys by pseudonyms, which the parties make under a secret that no server has.

A party sends its keys in the order of their pseudonyms, among two sorts of dummies whose values are all zero. Those
that parties have in common blur the sizes of their overlaps, and a party's own pad its table to a coarse size.
"""

import secrets

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.errors import LimitError, VerificationError, blame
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
    finest: Residues = (names["head"] >> np.uint64(65 - MAX_SHARDS.bit_length())).astype(np.int64)
    return finest * count // MAX_SHARDS


def _common_dummies(ctx: StepContext) -> bytes:
    """Returns a secret number of pseudonyms for each set of parties that this party is in."""
    sharding, key = m.sharding_of(ctx.scope), parties_key(ctx, "shares-dummies")
    own = [digest("dummies", key, *parties) for parties in sharding.blurred if ctx.me in parties]
    counts = (int.from_bytes(pads.stream(x, 32, 1), "big") % (sharding.dummies // len(own) + 1) for x in own)
    return b"".join(pads.stream(x, count * _NAME.itemsize) for x, count in zip(own, counts, strict=True))


def arrange(ctx: StepContext, keys: tuple[bytes, Residues], sizes: list[int]) -> tuple[Pseudonyms, Residues]:
    """Returns a party's pseudonyms in order, in pieces of these sizes, and the place of each real key among them."""
    text, ends = keys
    real = _native.pseudonyms(parties_key(ctx, "shares-pseudonym"), text, ends.astype("<u8").tobytes())
    names, count = np.frombuffer(real + _common_dummies(ctx), _NAME), len(sizes)
    if (lacking := sizes - np.bincount(_placed(names, count), minlength=count)).min() < 0:
        raise LimitError(f"By a rare chance, the keys of {ctx.me} do not fit their pieces.", "Repeat the study.")
    fillers = np.frombuffer(secrets.token_bytes(int(lacking.sum()) * _NAME.itemsize), _NAME).copy()
    if count > 1:
        span = np.uint64(2**64 // count)
        fillers["head"] = np.repeat(np.arange(count, dtype=np.uint64), lacking) * span + fillers["head"] % span
    names = np.concatenate([names, fillers])
    order = np.argsort(np.ascontiguousarray(names["head"]))
    places = np.empty(len(names), np.int64)
    places[order] = np.arange(len(names))
    return names.take(order), places[: len(ends)]


def _in_shard(upload: Upload, shard: int, shards: int) -> tuple[Residues, bytes]:
    """Returns the places, within their piece, of a party's pseudonyms of this shard, and those pseudonyms."""
    number = piece_of(upload.signed, shard, shards)
    with blame(f"contribution from {upload.party}"):
        packed = upload.cited(m.NAMES, number).names
        if len(packed) != upload.signed.keys[number] * _NAME.itemsize:
            raise VerificationError("It does not have a pseudonym for each key.")
        if (key := upload.ctx.one(m.NAME_KEYS).keys.get(upload.party)) is None:
            raise VerificationError("The key server sent no key for its pseudonyms.")
    names = np.frombuffer(pads.xor_stream(key, packed, number), _NAME)
    places = np.flatnonzero(_placed(names, shards) == shard)
    return places, names.take(places).tobytes()


@step(
    EVALUATOR,
    Status.EVALUATING,
    needs={SHARDS: Need.ONE, m.NAME_KEYS: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.NAMES: PIECES},
    emits=(m.PAIRING,),
    per=Per.SHARD,
)
def match_keys(ctx: StepContext) -> Outcome:
    """Finds the pseudonyms that take a slot, and tells the key server which rows they are."""
    found = {x.party: _in_shard(x, ctx.round, ctx.one(SHARDS).count) for x in uploads(ctx)}
    numbers = np.frombuffer(_native.number_pseudonyms(b"".join(names for _, names in found.values())), "<i8")
    count, rows = numbers.max(initial=-1) + 1, {}
    for party, (places, _) in found.items():
        own, numbers = np.split(numbers, [len(places)])
        rows[party] = np.full(count, -1, "<i4")
        rows[party][own] = places
        if np.count_nonzero(rows[party] >= 0) < len(places):
            raise VerificationError(f"The contribution from {party} has one pseudonym twice.")
    sharding = m.sharding_of(ctx.scope)
    in_table = [np.any([rows[party] >= 0 for party in table.owners], axis=0) for table in sharding.join.required]
    matches = np.flatnonzero(np.all([np.ones(count, np.bool_), *in_table], axis=0))
    # Every member sees the sizes of the messages, and the parties know how many dummies they have in common.
    spare = sharding.coarse(len(matches) + secrets.randbelow(sharding.dummies + 1)) - len(matches)
    pairing = m.Pairing(rows=[np.pad(own[matches], (0, spare), constant_values=-1).tobytes() for own in rows.values()])
    return Outcome(send=[m.PAIRING(pairing)], keep=pairing)


def paired(ctx: StepContext, pairing: m.Pairing, keys: list[int]) -> list[Residues]:
    """Returns each party's row for each of a shard's keys, given how many rows each party's piece has."""
    sizes, most = set(map(len, pairing.rows)), 4 * m.sharding_of(ctx.scope).most_keys
    if len(pairing.rows) == len(keys) and len(sizes) == 1 and sizes.pop() in range(4, most + 1, 4):
        rows = [np.frombuffer(own, "<i4").astype(np.int64) for own in pairing.rows]
        if all(((own >= -1) & (own < count)).all() for own, count in zip(rows, keys, strict=True)):
            return rows
    raise VerificationError("The evaluator's pairing names rows that the parties did not send.")
