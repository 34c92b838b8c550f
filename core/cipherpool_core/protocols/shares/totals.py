"""Each server's share of the totals: it adds up its shares, makes any products that are left, and releases once.

The runtime starts a step only once a server's own fold of the signed envelopes has closed the study. So each server
takes the contributors from that fold, and not from the other's word.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.crypto.products import times
from cipherpool_core.errors import LimitError
from cipherpool_core.plan.model.program import Node
from cipherpool_core.protocols.noise import drawing, drawn
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.admission import check_listing_fits
from cipherpool_core.protocols.shares.keys import KEYED, common_seed, draw_common_seed
from cipherpool_core.protocols.shares.layout import Sums
from cipherpool_core.protocols.shares.products import Shares
from cipherpool_core.protocols.shares.release.rehearsal import check_slots
from cipherpool_core.protocols.shares.shards import follow_shard, lead_shard
from cipherpool_core.protocols.shares.turns import ByLane, Held, other_turn, take_turn
from cipherpool_core.protocols.shares.uploads import PIECES, uploads
from cipherpool_core.runtime.lifecycles.sharded import SHARDS
from cipherpool_core.runtime.need import Need, Needs
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER, Per, Status
from cipherpool_core.runtime.step import Outcome, Step, StepContext
from cipherpool_core.runtime.terms import Terms

_VECTOR = 0
"""The number under which a server keeps the sum of the parties' vectors, which is not a node of a program."""


def counted_digest(counted: Mapping[str, int]) -> bytes:
    return digest("shares-counted", *(x for pair in sorted(counted.items()) for x in pair))


def _add_vectors(ctx: StepContext) -> Outcome:
    layout, checks = m.layout_of(ctx.scope), np.zeros(CHECKS, np.int64)
    sums = [np.zeros((count, 1), np.int64) for count in layout.released]
    for upload in uploads(ctx):
        share = upload.share()
        checks = (checks + share.checks) % layout.primes[0]
        sums = [(x + y) % prime for x, y, prime in zip(sums, share.lanes, layout.primes, strict=True)]
    lanes = [[(_VECTOR, pads.pack(values, prime))] for values, prime in zip(sums, layout.primes, strict=True)]
    return Outcome(keep=Held(checks=checks.tolist(), lanes=lanes))


def _take_inputs(ctx: StepContext) -> Outcome:
    layout, checks = m.staged(ctx.scope), np.zeros(CHECKS, np.int64)
    inputs: list[dict[Node, Residues]] = [
        {x: np.zeros(x.size, np.int64) for x in lane.overall.leaves} for lane in layout.lanes
    ]
    for upload in uploads(ctx):
        share = upload.share()
        checks = (checks + share.checks) % layout.primes[0]
        for lane, values, known in zip(layout.lanes, share.lanes, inputs, strict=True):
            for node in lane.inputs.get(upload.party, ()):
                known[node], values = np.split(values, [node.size])
    return Outcome(keep=Held(checks=checks.tolist(), lanes=[]).holding(layout.primes, inputs))


def _gather_shards(ctx: StepContext, sharded: Step) -> Outcome:
    """Adds up the shards' totals, and lays end to end the slots of whatever is not added up."""
    layout, checks, slots = m.staged(ctx.scope), np.zeros(CHECKS, np.int64), 0
    schedules, labels = [lane.by_slot for lane in layout.lanes], []
    found: list[dict[Node, list[Residues]]] = [{root: [] for root in schedule.roots} for schedule in schedules]
    for _, held in ctx.states(sharded, Held):
        checks = (checks + held.checks) % layout.primes[0]
        check_listing_fits(ctx.scope, slots := slots + held.slots, LimitError)
        labels.append(held.labels)
        for known, shares in zip(found, held.shares(layout.primes, schedules), strict=True):
            for root, parts in known.items():
                parts.append(shares[root])
    check_slots(ctx.scope, slots)
    whole = [
        {
            root: np.hstack(own) if layout.keeps_slots(root) else np.sum(own, axis=0) % prime
            for root, own in known.items()
        }
        for known, prime in zip(found, layout.primes, strict=True)
    ]
    return Outcome(keep=Held(checks=checks.tolist(), lanes=[], labels=b"".join(labels)).holding(layout.primes, whole))


def _released_sums(ctx: StepContext, layout: Sums, held: Held, noise_step: Step) -> list[Residues]:
    shares = [pads.unpack(dict(kept)[_VECTOR], prime) for kept, prime in zip(held.lanes, layout.primes, strict=True)]
    noise = ctx.scope.noise
    own = layout.residues(drawn(ctx, noise_step)) if noise else []
    for lane, (prime, tests) in enumerate(zip(layout.primes, layout.zero_tests, strict=True)):
        if noise:
            shares[lane] = (shares[lane] + own[lane]) % prime * np.array(noise.budget.released)[layout.positions[lane]]
        if tests.any():  # The blind keeps a party that is a recipient from setting the sum against its own entry.
            blinds = pads.uniform(digest("zero tests", common_seed(ctx), prime), prime, int(tests.sum()), low=1)
            shares[lane][tests] = times(shares[lane][tests], blinds, prime)
    return shares


def outputs_of(ctx: StepContext, held: Held) -> ByLane:
    """Returns the server's share of each of the program's outputs, once every product has been made."""
    layout, leads = m.staged(ctx.scope), ctx.scope.holds(ctx.me, KEYSERVER)
    schedules, found = [lane.overall for lane in layout.lanes], []
    for prime, schedule, known in zip(layout.primes, schedules, held.shares(layout.primes, schedules), strict=True):
        shares = Shares(prime, 1, leads, b"", known)
        found.append({root: shares.of(root) for root in schedule.roots})
    return found


def _released_outputs(ctx: StepContext, held: Held, noise_step: Step) -> list[Residues]:
    shares = outputs_of(ctx, held)
    if ctx.scope.noise:
        return m.staged(ctx.scope).with_noise(shares, drawn(ctx, noise_step))
    found = [np.concatenate(list(lane.values())) for lane in shares]
    if m.COMMON_SEED.used(ctx.scope):
        order = pads.permutation(digest("shuffle", common_seed(ctx)), found[0].shape[1])
        return [values[:, order] for values in found]
    return found


class Server(NamedTuple):
    steps: tuple[Step, ...]
    computing: tuple[Step, ...]
    """The steps after which the server has its shares of a join's totals."""
    latest: Callable[[StepContext], Held]


def _server(role: str, sharded: Step, pooled: Needs, releasing: Needs, secrets: tuple[Step, ...]) -> Server:
    """Returns one server's steps. Each has the role in its name, since a protocol's steps are known by their names."""

    def add_up(ctx: StepContext) -> Outcome:
        return _take_inputs(ctx) if ctx.scope.plan.program else _add_vectors(ctx)

    def latest(ctx: StepContext) -> Held:
        """Returns what the last turn kept, or else what the server added up."""
        return ctx.state(multiply if ctx.kept.get(multiply.name) else gather if m.is_join(ctx.scope) else add, Held)

    def turn(ctx: StepContext) -> Outcome:
        return take_turn(ctx, m.TURN, [lane.overall for lane in m.staged(ctx.scope).lanes], latest(ctx))

    def hand_over(ctx: StepContext) -> Outcome:
        layout, held = m.layout_of(ctx.scope), latest(ctx)
        shares = (
            _released_sums(ctx, layout, held, draw) if isinstance(layout, Sums) else _released_outputs(ctx, held, draw)
        )
        lanes = [pads.pack(values, prime) for values, prime in zip(shares, layout.primes, strict=True)]
        half = m.Half(counted=counted_digest(ctx.progress.counted), checks=held.checks, lanes=lanes)
        return Outcome(send=[m.HALF(half)])

    status = Status.EVALUATING
    draw = drawing(role, Per.STUDY, f"{role}_draw_noise")
    add = Step(f"{role}_add", role, status, add_up, pooled, secrets, when=_adds_first)
    gather = Step(
        f"{role}_gather", role, status, lambda ctx: _gather_shards(ctx, sharded), {SHARDS: Need.ONE}, (sharded,),
        when=m.is_join,
    )  # fmt: skip
    multiply = Step(
        f"{role}_multiply", role, status, turn, {m.TURN: other_turn}, (add, gather), (m.TURN,), Per.STAGE,
        parts=lambda terms: range(m.staged(terms).depth + 1),
    )  # fmt: skip
    release = Step(
        f"{role}_release", role, status, hand_over, releasing, (*secrets, draw, add, gather, multiply), (m.HALF,),
        last=True, when=m.HALF.used,
    )  # fmt: skip
    return Server((draw, add, gather, multiply, release), (gather, multiply), latest)


def _adds_first(terms: Terms) -> bool:
    """The release step reads a pooled study's uploads by itself, since it needs more of them than their sum."""
    return not (m.is_join(terms) or m.is_garbled(terms))


_COUNTED: Needs = {m.CONTRIBUTION: Need.QUORUM}
AT_KEYSERVER = _server(KEYSERVER, lead_shard, _COUNTED, {m.COMMON_SEED: Need.ONE}, KEYED)
AT_EVALUATOR = _server(EVALUATOR, follow_shard, {**_COUNTED, m.VALUES: PIECES}, {}, (draw_common_seed,))
