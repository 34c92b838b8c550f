"""The program of a pooled study that needs more than a sum: a comparison between parties, or a group minimum."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.lower.comparison import guarded, is_negative
from cipherpool_core.plan.lower.gate import gated, thresholds
from cipherpool_core.plan.model.circuit import Bins, Entry
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.program import Builder, Node, Output, Program

Integers = np.typing.NDArray[Any]
"""An array of integers: of 64 bits where that holds them, and otherwise Python's own."""


class Span(NamedTuple):
    """Some slots of a party's vector, for every group."""

    start: int
    stop: int
    bits: int = 0
    """If not zero, the span holds this many bits of those slots, with a row for each bit."""

    def of(self, vector: Integers, groups: int) -> Integers:
        return in_bits(vector.reshape(groups, -1)[:, self.start : self.stop].reshape(-1), self.bits)


def in_bits(values: Integers, bits: int) -> Integers:
    if not bits:
        return values
    values = values if bits < 64 else values.astype(object)
    return np.concatenate([((values >> bit) & 1).astype(np.int8) for bit in range(bits)])


def _winner(build: Builder, scores: Sequence[Node], prizes: Sequence[Node], groups: int) -> Node:
    """Returns the prize of the highest score. All pairs are compared at once, which takes the fewest rounds."""
    wins: list[list[Node]] = [[] for _ in scores]
    for first, second in itertools.combinations(range(len(scores)), 2):
        # The complement of b is -b - 1, so the sum is negative where a <= b.
        at_most = is_negative(build, [scores[first], build.complement(scores[second])], groups)
        wins[first].append(build.complement(at_most))
        wins[second].append(at_most)
    return build.sum([build.product([*won, prize]) for won, prize in zip(wins, prizes, strict=True)])


def _all_but(build: Builder, nodes: Sequence[Node], at: int) -> list[Node]:
    """Sums all nodes but one, in a few shared parts. Subtracting that one would not undo a malformed ciphertext."""
    if not (half := len(nodes) // 2):
        return []
    if at < half:
        return [build.sum(nodes[half:]), *_all_but(build, nodes[:half], at)]
    return [build.sum(nodes[:half]), *_all_but(build, nodes[half:], at - half)]


def pooled_program(plan: Plan, recipients: Collection[str]) -> Program:
    build, circuit, parties = Builder(), plan.circuit, plan.parties

    def inputs(start: int, width: int = 1, bits: int = 0) -> list[Node]:
        size = circuit.groups * width * max(bits, 1)
        return [build.input(party, Span(start, start + width, bits), size) for party in parties]

    outputs = []
    for block, span in zip(circuit.blocks, circuit.spans, strict=True):
        if isinstance(block, Entry):
            scores = list(map(build.bits, inputs(span.start, bits=block.score.bit_length() + 1)))
            outputs.append(Output(build.constant(0, circuit.groups), Bounds(0, 0)))
            outputs.append(Output(_winner(build, scores, inputs(span[1]), circuit.groups), Bounds(0, block.prize)))
            continue
        width = len(span) if isinstance(block, Bins) else 1
        for start in span[::width] if width else ():
            slot, total = circuit.group_slots[start], build.sum(inputs(start, width))
            node = build.blind(total) if slot.zero_test else total
            outputs.append(Output(node, slot.bounds.times(len(parties)), slot.zero_test))
    program = Program(guarded(build, outputs), circuit.groups)
    if not plan.minimum:
        return program

    # A recipient knows its own rows, and could claim any number of them. So they do not count towards the minimum.
    insiders = [at for at, party in enumerate(parties) if party in recipients]
    counts = []
    for test in thresholds(plan):
        own = inputs(plan.count_slots[test.subset])
        sums = [build.sum(_all_but(build, own, at)) for at in insiders]
        if not insiders or (test.may_be_empty and len(recipients) > len(insiders)):
            sums.append(build.sum(own))
        counts += [(count, test.failing) for count in sums]
    return gated(build, plan, program, counts)
