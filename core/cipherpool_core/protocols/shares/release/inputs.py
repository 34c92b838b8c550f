"""One server's additive shares of the totals, and how they enter the circuit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import lanes
from cipherpool_core.crypto.garbling import Bits, Gates
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.crypto.words import Word, bits_of, width_of
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.model.circuit import Bins, Entry
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Subset
from cipherpool_core.plan.model.program import Node
from cipherpool_core.protocols.shares import samples
from cipherpool_core.protocols.shares.layout import Staged, Unopened


@dataclass(frozen=True, repr=False)
class Shared:
    """An array of shares, with a row for each group. Sums of them cost no gates, so they are taken first."""

    values: Integers
    modulus: int
    bounds: Bounds

    def of(self, values: Integers, low: int, high: int) -> "Shared":
        return replace(self, values=values, bounds=Bounds(low, high))

    def word(self, gates: Gates, leads: bool, plus: int = 0) -> Word:
        """Adds the two servers' shares in the circuit, and `plus`. `leads` is true for exactly one of the servers.

        Less its lower bound, the number is below half the modulus. So the shares' sum has passed the modulus exactly if
        either share is in its upper half, and each server can subtract that for its own share.
        """
        low, high = self.bounds.low + plus, self.bounds.high + plus
        assert 2 * (high - low) < self.modulus
        if low == high:
            return Word.known(gates, low).spread(self.values.shape)
        width, own = width_of(low, high), (self.values - leads * self.bounds.low) % self.modulus
        upper = 2 * own > self.modulus
        bits = bits_of(np.where(upper, own - self.modulus, own) + leads * low, width)
        first, second = gates.inputs(np.concatenate([bits, upper[..., None].astype(np.uint8)], -1))
        twice = Word(gates, gates.both(first[..., width:, :], second[..., width:, :]), 0, 1)
        wires = gates.add(first[..., :width, :], second[..., :width, :], twice.wires)
        if rest := (self.modulus - 1) % 2**width:  # The carry has given back 1 of the modulus that was taken twice.
            start = (rest & -rest).bit_length() - 1
            more = (twice.like(rest >> start) & twice).bits(width - start)
            higher = gates.add(wires[..., start:, :], more, np.zeros_like(twice.wires))
            wires = np.concatenate([wires[..., :start, :], higher], -2)
        return Word(gates, wires, low, high)


@dataclass(frozen=True, repr=False)
class SharedBits:
    """An array of numbers whose bits lie along the last axis, and are the XOR of the two servers'."""

    bits: Bits

    def word(self, gates: Gates, leads: bool) -> Word:
        first, second = gates.inputs(np.ascontiguousarray(self.bits))
        return Word(gates, first ^ second, 0, 2 ** self.bits.shape[-1] - 1)


class Inputs(NamedTuple):
    blocks: Sequence[Sequence[Shared]]
    """Each block's totals: one for each slot of `Moments`, one with a column for each bin, or the scores and the
    prizes of `Entry`, with a column for each party."""

    counts: Mapping[Subset, Shared]
    """The size of each subset, with a column for each viewer."""

    samples: Sequence[Sequence[Shared | SharedBits]] = ()
    """For each `Ranked` block, each group's scores, or each group's flags and then the values that they are for."""

    labels: Bits | None = None
    """The bytes of each group's label."""

    size: int = 0
    """How many rows or slots the circuit takes in, if that depends on the parties' tables."""


def pooled(
    plan: Plan, layout: Unopened, uploads: Iterable[tuple[str, Sequence[Residues]]] = (), rows: bytes = b""
) -> Inputs:
    """Adds up a server's share of each party's upload. With no uploads, it gives zeros of the right shape.

    `rows` is its share of all the parties' samples.
    """
    assert plan.policy is not None
    policy, circuit = plan.policy, plan.circuit
    placed = list(zip(circuit.blocks, circuit.spans, strict=True))
    entries = [at for block, span in placed if isinstance(block, Entry) for at in span]
    counted = list(range(len(circuit.group_slots), len(layout.widths)))
    entered = np.zeros((circuit.groups, len(entries), len(plan.parties)), object)
    left_out = np.zeros((circuit.groups, len(counted), len(policy.viewers)), object)
    sums = [np.zeros((count, 1), np.int64) for count in layout.released]
    for party, own in uploads:
        sums = [(x + y) % prime for x, y, prime in zip(sums, own, layout.primes, strict=True)]
        entered[:, :, plan.parties.index(party)] = layout.combined(own, entries)
        if party in policy.viewers:
            left_out[:, :, policy.viewers.index(party)] = layout.combined(own, counted)
    totals = layout.combined(sums, range(len(layout.widths)))

    def shared(values: Integers, slot: int, parties: int = len(plan.parties)) -> Shared:
        return Shared(values, math.prod(layout.primes[: layout.widths[slot]]), layout.bounds[slot].times(parties))

    blocks = []
    for block, span in placed:
        if isinstance(block, Entry):
            blocks.append([shared(entered[:, entries.index(at)], at, 1) for at in span])
        elif isinstance(block, Bins):
            blocks.append([shared(totals[:, span], span.start)] if span else [])
        else:
            blocks.append([shared(totals[:, at], at) for at in span])
    counts = [shared(totals[:, at, None] - left_out[:, number], at) for number, at in enumerate(counted)]
    found = Inputs(blocks, dict(zip(policy.subsets, counts, strict=True)))
    if not plan.samples:
        return found
    parts = samples.unpack(plan, rows)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return found._replace(samples=[(SharedBits(x.T[..., None]), SharedBits(y)) for x, y in pairs], size=len(parts[0]))


def joined(
    plan: Plan,
    layout: Staged,
    known: Sequence[Mapping[Node, Residues]],
    labels: bytes = b"",
    order: Residues | None = None,
) -> Inputs:
    """Takes a server's share of each output of a join in each lane. `order` shuffles the labels, with their groups."""
    assert plan.program is not None
    assert plan.policy is not None
    groups, found, size = plan.circuit.groups, [], 0
    for output, width in zip(plan.program.outputs, layout.widths, strict=True):
        values: Integers = np.zeros(known[0][output.node].size, object)
        for lane, shares in enumerate(known[:width]):
            values = lanes.lift(values, shares[output.node].reshape(-1), lane, layout.primes)
        size = max(size, len(values) // output.node.size * output.each)
        found.append(Shared(values, math.prod(layout.primes[:width]), output.bounds))

    def by_group(shared: Shared) -> Shared:
        """Returns an output with a row for each group."""
        values = shared.values.reshape(groups, -1)
        if plan.labels and order is not None:
            by_label = values.reshape(plan.labels.count, groups // plan.labels.count, -1)
            if not plan.labels.holder:  # Each slot is a label.
                by_label = values.reshape(groups, -1, len(order)).transpose(2, 0, 1)
            values = by_label[order].reshape(-1, by_label.shape[-1])
        return replace(shared, values=values)

    outputs, blocks = iter(found), []
    for block, span in zip(plan.circuit.blocks, plan.circuit.spans, strict=True):
        own = [by_group(next(outputs)) for _ in span]
        if isinstance(block, Bins):
            blocks.append([replace(own[0], values=np.hstack([x.values for x in own]))] if own else [])
        else:
            blocks.append([replace(x, values=x.values[:, 0]) for x in own])
    taken = [[by_group(next(outputs)), *([] if x.extreme else [next(outputs)])] for x in plan.samples]
    inputs = Inputs(blocks, dict(zip(plan.policy.subsets, map(by_group, outputs), strict=True)), taken, None, size)
    if not plan.labels:
        return inputs
    shuffled = np.frombuffer(labels, np.uint8).reshape(-1, plan.labels.width)[order]
    each = np.repeat(shuffled, groups // plan.labels.count, axis=0)
    return inputs._replace(labels=each, size=size if plan.labels.holder else len(shuffled))
