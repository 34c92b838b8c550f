"""The turns in which the two servers make a schedule's products, one layer for each exchange.

The key server leads. In turn n it finishes layer n - 1 and makes its offer for layer n. The evaluator then finishes
layer n - 1 too, replies to that offer, and makes its own. The evaluator's message is numbered n + 1, after the key
server's turn that reads it. A turn's keys and masks are committed together with its message, so a retry reuses none.
"""

import hashlib
import secrets
from collections.abc import Mapping, Sequence

from cipherpool_core.crypto import pads
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.model.program import Node
from cipherpool_core.protocols.shares import messages as m
from cipherpool_core.protocols.shares.products import Shares
from cipherpool_core.protocols.shares.schedule import Schedule
from cipherpool_core.record import Record
from cipherpool_core.runtime.envelope import Message
from cipherpool_core.runtime.kind import Kind
from cipherpool_core.runtime.need import Candidates, Need
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER
from cipherpool_core.runtime.step import Outcome, StepContext

ByLane = Sequence[Mapping[Node, Residues]]


class Held(Record):
    """What a server keeps from one step for the next."""

    checks: list[int]
    """The sum of its shares of the check values of all the pieces that it has read."""
    lanes: list[list[tuple[int, bytes]]]
    """Its shares that are still needed, by the number of their node."""
    slots: int = 1
    seed: bytes = b""
    keys: Sequence[tuple[bytes, bytes]] = ()
    """For each lane, the secret key of the offer that awaits a reply, and the digest of its public key."""
    pairing: m.Pairing | None = None
    labels: bytes = b""
    """Its share of the label of each slot or, in a join, of each label's number."""

    def holding(self, primes: Sequence[int], shares: ByLane, **changes: object) -> "Held":
        lanes = [[(x.number, pads.pack(own[x], prime)) for x in own] for prime, own in zip(primes, shares, strict=True)]
        return self.model_copy(update={"lanes": lanes, **changes})

    def shares(self, primes: Sequence[int], schedules: Sequence[Schedule]) -> ByLane:
        found = []
        for prime, schedule, kept in zip(primes, schedules, self.lanes, strict=True):
            nodes = {node.number: node for node in (*schedule.leaves, *schedule.inner)}
            found.append({nodes[at]: pads.unpack(blob, prime).reshape(nodes[at].size, -1) for at, blob in kept})
        return found


@Need
def other_turn(at: Candidates) -> list[Message] | None:
    """Waits for the other server's message, which every turn has but the key server's first."""
    if at.scope.holds(at.me, KEYSERVER) and not at.unit.part:
        return []
    return [message for message in at.of_unit if message.envelope.sender != at.me] or None


def take_turn(
    ctx: StepContext, kind: Kind[m.Turn], schedules: Sequence[Schedule], held: Held, inputs: ByLane = ()
) -> Outcome:
    """Takes one turn. `inputs` are leaves that `held` lacks. The key server draws its pads again, and so keeps none."""
    turn, leads, primes = ctx.part, ctx.scope.holds(ctx.me, KEYSERVER), m.layout_of(ctx.scope).primes
    seed, last = held.seed if turn else secrets.token_bytes(32), turn == max(x.depth for x in schedules)
    theirs = (
        ctx.one(kind) if ctx.all(kind) else m.Turn(replies=[m.Reply()] * len(primes), offers=[m.Offer()] * len(primes))
    )
    if not len(theirs.replies) == len(theirs.offers) == len(primes):
        raise VerificationError("The other server's turn does not have the lanes that the study needs.")
    ours, keys, kept = m.Turn(replies=[], offers=[]), [], []
    for lane, (prime, schedule, known) in enumerate(
        zip(primes, schedules, held.shares(primes, schedules), strict=True)
    ):
        given = inputs[lane] if inputs else {}
        shares = Shares(prime, held.slots, leads, seed, {**known, **given})
        before, layer = schedule.layer(turn - 1), schedule.layer(turn)
        if leads:
            ours.replies.append(shares.multiply(before, theirs.offers[lane]))
        if turn:
            shares.absorb(before, *held.keys[lane], theirs.replies[lane])
        if not leads:
            ours.replies.append(shares.multiply(layer, theirs.offers[lane]))
        secret, offer = shares.offer(layer)
        ours.offers.append(offer)
        keys.append((secret, hashlib.sha256(offer.key).digest()))
        live = (x for x, until in schedule.last_use.items() if x in shares.known and until >= turn + (not leads))
        kept.append({x: shares.of(x) for x in (schedule.roots if last else live) if last or not (leads and x in given)})
    (other,) = ctx.scope.names(EVALUATOR if leads else KEYSERVER)
    send = [kind(ours, other, turn + (not leads))] if leads or not last else []
    return Outcome(send=send, keep=held.holding(primes, kept, seed=seed, keys=keys))
