"""The servers' work on a join. Each shard of the keys is a chain of jobs, which any worker of any replica can take."""

from collections.abc import Sequence

import numpy as np

from cipherpool_core.crypto.pads import Residues
from cipherpool_core.errors import LimitError, VerificationError
from cipherpool_core.plan.lower.wires import in_pairings
from cipherpool_core.plan.model.program import Node
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.admission import check_listing_fits
from cipherpool_core.protocols.shares.keys import KEYED
from cipherpool_core.protocols.shares.matching import match_keys, paired
from cipherpool_core.protocols.shares.release.rehearsal import check_slots
from cipherpool_core.protocols.shares.turns import ByLane, Held, other_turn, take_turn
from cipherpool_core.protocols.shares.uploads import PIECES, Upload, names_key, piece_of, uploads
from cipherpool_core.runtime.lifecycles.sharded import SHARDS, Shards
from cipherpool_core.runtime.need import Need, Needs
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Per, Status
from cipherpool_core.runtime.step import Outcome, StepContext, step
from cipherpool_core.runtime.terms import Terms


def _shard_count(found: Sequence[Upload]) -> int:
    return max(len(upload.signed.parts) for upload in found)


@step(KEYSERVER, Status.EVALUATING, {m.CONTRIBUTION: Need.QUORUM}, KEYED, (m.NAME_KEYS, SHARDS), when=m.is_join)
def open_shards(ctx: StepContext) -> Outcome:
    found = uploads(ctx)
    keys = m.NameKeys(keys={upload.party: names_key(*upload.opened_seed()) for upload in found})
    return Outcome(send=[*[m.NAME_KEYS(keys)] * m.NAME_KEYS.used(ctx.scope), SHARDS(Shards(count=_shard_count(found)))])


def _inputs(ctx: StepContext, pairing: m.Pairing | None) -> tuple[Held, ByLane]:
    """Returns this server's state before its first turn at a shard, and its share of each input in every slot."""
    layout, join, found = m.staged(ctx.scope), m.sharding_of(ctx.scope).join, uploads(ctx)
    if (shards := ctx.one(SHARDS).count) != _shard_count(found):
        raise VerificationError("The key server did not open the shards that the contributions need.")
    numbers = [piece_of(upload.signed, ctx.round, shards) for upload in found]
    keys = [upload.signed.keys[number] for upload, number in zip(found, numbers, strict=True)]
    rows = paired(ctx, pairing, keys) if pairing else None
    inputs, checks = [dict[Node, Residues]() for _ in layout.lanes], []
    for at, (upload, number) in enumerate(zip(found, numbers, strict=True)):
        share = upload.share(number)
        checks.append(share.checks)
        depth = join.depth(join.source_of(upload.party)) if layout.by_row else 1
        for lane, values, known in zip(layout.lanes, share.lanes, inputs, strict=True):
            if rows:  # The place -1 picks the column of zeros that is added here.
                values = np.pad(values, ((0, 0), (0, 1))).take(rows[at], axis=1)
            for node in lane.inputs.get(upload.party, ()):
                known[node], values = np.split(values, [node.size * depth])
                if layout.by_row:
                    by_key = known[node].reshape(node.size, depth, -1).transpose(0, 2, 1)
                    known[node] = in_pairings(by_key, join, upload.party)
    slots = (len(rows[0]) if rows else keys[0]) * layout.pairings
    check_listing_fits(ctx.scope, slots * shards // 2, LimitError)  # Shards are of about one size, so this fails early.
    check_slots(ctx.scope, max(slots, slots * shards // 2))
    summed = (np.sum(checks, axis=0) % layout.primes[0]).tolist()
    return Held(checks=summed, lanes=[[]] * len(inputs), slots=slots, labels=_labels(ctx, found, numbers, rows)), inputs


def _labels(
    ctx: StepContext, found: Sequence[Upload], numbers: Sequence[int], rows: Sequence[Residues] | None
) -> bytes:
    """Returns this server's share of a shard's labels. Every party that has a pooled label has sent the same one."""
    if not (labels := ctx.scope.plan.labels):
        return b""
    if labels.holder:
        return b"".join(
            x.bits(labels.count * labels.width) for x in found if x.party == labels.holder and not ctx.round
        )
    assert rows is not None
    shares = np.zeros((len(rows[0]), labels.width), np.uint8)
    for upload, number, own in zip(found, numbers, rows, strict=True):
        piece = np.frombuffer(upload.bits(upload.signed.keys[number] * labels.width, number), np.uint8)
        shares[own >= 0] = piece.reshape(-1, labels.width)[own[own >= 0]]
    return shares.tobytes()


def _turn(ctx: StepContext, held: Held, inputs: ByLane) -> Outcome:
    return take_turn(ctx, m.SHARD_TURN, [lane.by_slot for lane in m.staged(ctx.scope).lanes], held, inputs)


def _turns(terms: Terms) -> range:
    return range(m.staged(terms).slot_depth + 1)


_NEEDS: Needs = {SHARDS: Need.ONE, m.CONTRIBUTION: Need.QUORUM, m.SHARD_TURN: other_turn}
_EACH_SHARD = {"emits": (m.SHARD_TURN,), "per": Per.SHARD, "parts": _turns, "when": m.is_join}
_AT_FIRST_TURN = Need(lambda at: [] if at.unit.part else at.of_unit or None)


@step(KEYSERVER, Status.EVALUATING, {**_NEEDS, m.PAIRING: _AT_FIRST_TURN}, after=KEYED, **_EACH_SHARD)
def lead_shard(ctx: StepContext) -> Outcome:
    if not ctx.part:
        pairing = ctx.one(m.PAIRING) if m.PAIRING.used(ctx.scope) else None
        held, inputs = _inputs(ctx, pairing)
        return _turn(ctx, held.model_copy(update={"pairing": pairing}), inputs)
    held, schedules = ctx.state(lead_shard, Held), [lane.by_slot for lane in m.staged(ctx.scope).lanes]
    needed = any(x.last_use[leaf] >= ctx.part - 1 for x in schedules for leaf in x.leaves)
    return _turn(ctx, held, _inputs(ctx, held.pairing)[1] if needed else ())


@step(EVALUATOR, Status.EVALUATING, {**_NEEDS, m.VALUES: PIECES}, after=(match_keys,), **_EACH_SHARD)
def follow_shard(ctx: StepContext) -> Outcome:
    if ctx.part:
        return _turn(ctx, ctx.state(follow_shard, Held), ())
    return _turn(ctx, *_inputs(ctx, ctx.state(match_keys, m.Pairing) if m.PAIRING.used(ctx.scope) else None))
