"""The primes of a study, and what each party uploads and each server computes modulo each of them.

A lane is one prime. A total is computed in as many lanes as its bounds need, and is put together again by the Chinese
remainder theorem, so that nothing wraps.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial

import numpy as np

from cipherpool_core.bounds import Bounds
from cipherpool_core.crypto import lanes
from cipherpool_core.crypto.pads import Residues, packed_bytes
from cipherpool_core.crypto.products import DEGREE, NARROW, WIDE, modulus_sizes
from cipherpool_core.plan.lower.pooling import Integers
from cipherpool_core.plan.model.budget import Noise
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Policy
from cipherpool_core.plan.model.program import Node, Output, Program
from cipherpool_core.plan.model.tally import Tally
from cipherpool_core.protocols.shares.schedule import Layer, Schedule

_TEST_LANES = 2
"""The lanes of a pooled zero test. Parties' random entries cancel in both once in 2^96."""
_SLACK = 2
"""A total enters the release step cheaply if its range is less than half its modulus."""


class Layout(ABC):
    primes: Sequence[int]
    widths: Sequence[int]
    """How many lanes each slot of a group, or each output of a program, needs."""

    @abstractmethod
    def heights(self, party: str) -> list[int]:
        """Returns how many values a party uploads in each lane: for its whole table, or in a join for each key."""

    @property
    @abstractmethod
    def released(self) -> list[int]:
        """How many values a server releases in each lane. A listing has this many for each slot."""

    def description(self) -> list[object]:
        """Returns what the layout adds to the study's digest."""
        return [self.primes, self.widths, lanes.CHECKS]

    def bytes_of(self, counts: Sequence[int]) -> int:
        return sum(counts) * packed_bytes(self.primes[0])


class Vectors(Layout):
    """The layout of a pooled study in which the servers make no products."""

    def __init__(self, groups: int, widths: Sequence[int]) -> None:
        self._groups, self.widths, self.primes = groups, widths, WIDE[: max(widths)]

    @cached_property
    def positions(self) -> list[Residues]:
        """The entries of a party's vector that each lane holds."""
        widths = np.tile(self.widths, self._groups)
        return [np.flatnonzero(widths > lane) for lane in range(len(self.primes))]

    def residues(self, vector: Sequence[int]) -> list[Residues]:
        values = np.array(vector, object)
        return [lanes.residues(values[at], prime) for at, prime in zip(self.positions, self.primes, strict=True)]

    def heights(self, party: str) -> list[int]:
        return self.released

    @property
    def released(self) -> list[int]:
        return list(map(len, self.positions))


class Unopened(Vectors):
    """The layout of a pooled study whose totals go into the release step.

    After a group's slots comes the size of each subset that has a threshold. A party counts no further than the
    threshold, which keeps the circuit small.
    """

    def __init__(self, plan: Plan, policy: Policy) -> None:
        self._plan, self._counts = plan, [plan.count_slots[subset] for subset in policy.subsets]
        self._enough, slots = max((x.least for x in policy.tests), default=0), len(plan.circuit.group_slots)
        self.bounds = [slot.bounds for slot in plan.counting.circuit.group_slots[:slots]]
        self.bounds += [Bounds(0, self._enough)] * len(self._counts)
        """The bounds of one party's entry in each slot."""
        room = [_room(x) for x, span in zip(plan.layouts, plan.circuit.spans, strict=True) for _ in span]
        width = cache(lambda bounds, room: lanes.width(bounds.times(len(plan.parties) * room), WIDE))
        super().__init__(plan.circuit.groups, list(map(width, self.bounds, room + [_SLACK] * len(self._counts))))

    def residues(self, vector: Sequence[int]) -> list[Residues]:
        values = np.array(vector, object).reshape(self._groups, -1)
        own, counts = values[:, : len(self._plan.circuit.group_slots)], values[:, self._counts]
        return super().residues(np.hstack([own, np.minimum(counts, self._enough)]).reshape(-1).tolist())

    def combined(self, residues: Sequence[Residues], slots: Sequence[int]) -> Integers:
        """Returns these slots of every group, each modulo the product of its own primes."""
        values, widths = np.zeros((self._groups, len(slots)), object), np.array(self.widths)
        for lane, found in enumerate(residues):
            held = widths[slots] > lane
            columns = found.reshape(self._groups, -1)[:, (np.cumsum(widths > lane) - 1)[slots][held]]
            values[:, held] = lanes.lift(values[:, held], columns, lane, self.primes)
        return values


def _room(layout: object) -> int:
    """Returns how much wider than a block's totals their modulus must be, for the sums that are taken of its shares."""
    if not isinstance(layout, Tally):
        return _SLACK
    quantiles = [total.value.denominator for total in layout.totals if isinstance(total.value, Fraction)]
    return _SLACK * max([*quantiles, layout.block.size if layout.form == "each" else 1])


class Sums(Vectors):
    """The layout of a pooled study whose recipients open the sum of the parties' vectors."""

    def __init__(self, plan: Plan, noise: Noise | None) -> None:
        self._circuit, self._noise, self._parties = plan.circuit, noise, len(plan.parties)
        slots, width = plan.circuit.group_slots, cache(partial(lanes.width, primes=WIDE))
        bounded = zip(slots, self._bounds(self._parties), strict=True)
        super().__init__(plan.circuit.groups, [_TEST_LANES if x.zero_test else width(bounds) for x, bounds in bounded])

    @cached_property
    def zero_tests(self) -> list[np.typing.NDArray[np.bool_]]:
        """Whether each entry of each lane is a zero test."""
        tests = np.tile([slot.zero_test for slot in self._circuit.group_slots], self._circuit.groups)
        return [tests[positions] for positions in self.positions]

    def totals(self, residues: Sequence[Residues], contributors: int) -> list[int]:
        """Returns the plan's totals from the released values of each lane, with 0 or 1 for each zero test."""
        groups = self._circuit.groups
        totals = np.array([bounds.low for bounds in self._bounds(self._parties)] * groups, object)
        for lane, (at, found) in enumerate(zip(self.positions, residues, strict=True)):
            totals[at] = lanes.lift(totals[at], found, lane, self.primes)
        each = zip(
            self._circuit.group_slots * groups, totals.tolist(), self._bounds(contributors) * groups, strict=True
        )
        return [int(total != 0) if slot.zero_test else lanes.within(total, bounds) for slot, total, bounds in each]

    def _bounds(self, contributors: int) -> list[Bounds]:
        return self._circuit.summed(contributors, self._noise.widened if self._noise else None)


@dataclass(frozen=True, eq=False)
class Lane:
    """The part of a program that is computed modulo one prime."""

    by_slot: Schedule
    """What is computed for each slot of a join, shard by shard. It is empty in a pooled study."""
    overall: Schedule
    """What is computed once, from the totals of all shards or from the parties' vectors."""

    @cached_property
    def inputs(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.by_slot.leaves or self.overall.leaves:
            found.setdefault(node.party, []).append(node)
        return found


class Staged(Layout):
    """The layout of a study that has a program, and so needs products."""

    def __init__(self, plan: Plan, program: Program, noise: Noise | None = None) -> None:
        self._plan, self._program, self._noise = plan, program, noise
        self._each = {output.node for output in program.outputs if output.each}
        self._bounds = [noise.widened(x.bounds, at) if noise else x.bounds for at, x in enumerate(program.outputs)]
        # The gate tests the counts, which are not all among the outputs.
        counts = Bounds(0, plan.circuit.max_rows * len(plan.parties) * bool(program.gate))
        bounds = [
            own.times(_SLACK * room if plan.garbled else 1)
            for own, room in zip(self._bounds, self._rooms, strict=False)
        ]
        primes = [NARROW] if all(lanes.width(x, [NARROW]) == 1 for x in (counts, *bounds)) else WIDE
        self.widths = [lanes.width(x, primes) for x in bounds]
        self.primes = primes[: max(self.widths)]

    @property
    def _rooms(self) -> Iterator[int]:
        """For each output, the further factor that the release step's sums of its shares need."""
        placed = zip(self._plan.layouts, self._plan.circuit.spans, strict=True)
        return itertools.chain((_room(layout) // _SLACK for layout, span in placed for _ in span), itertools.repeat(1))

    def keeps_slots(self, node: Node) -> bool:
        """Returns whether a result of the shards has an entry for each slot, and is not a total."""
        return bool(self._plan.listing) or node in self._each

    def with_noise(self, shares: Sequence[Mapping[Node, Residues]], drawn: Sequence[int]) -> list[Residues]:
        """Returns a server's shares of the totals with its noise. Each has its own, even if two have one node."""
        assert self._noise is not None
        outputs, needed = self._program.outputs, [moves is not None for moves in self._noise.budget.sensitivities]
        noise = np.array(drawn, object).reshape(-1, len(outputs)).T
        return [
            np.concatenate(
                [
                    (known[output.node].reshape(-1) + lanes.residues(noise[at], prime)) % prime * needed[at]
                    for at, output in enumerate(outputs)
                    if self.widths[at] > lane
                ]
            )
            for lane, (prime, known) in enumerate(zip(self.primes, shares, strict=True))
        ]

    @cached_property
    def lanes(self) -> list[Lane]:
        outputs, made = list(zip(self._program.outputs, self.widths, strict=True)), cache(self._lane)
        return [made(tuple(x for x, width in outputs if width > lane)) for lane in range(len(self.primes))]

    @cached_property
    def depth(self) -> int:
        """The number of layers of products that are computed once."""
        return max(lane.overall.depth for lane in self.lanes)

    @cached_property
    def slot_depth(self) -> int:
        """The number of layers of products that are computed for each slot."""
        return max(lane.by_slot.depth for lane in self.lanes)

    @cached_property
    def by_row(self) -> bool:
        """Whether each pairing of a key's rows takes a slot of its own."""
        return any(node.wire.by_row for node in self.lanes[0].by_slot.leaves)

    @property
    def pairings(self) -> int:
        """The number of slots that one key takes."""
        return math.prod(self._plan.join.pairings) if self._plan.join and self.by_row else 1

    def heights(self, party: str) -> list[int]:
        join = self._plan.join
        rows = join.depth(join.source_of(party)) if join and self.by_row else 1
        return [rows * sum(node.size for node in lane.inputs.get(party, ())) for lane in self.lanes]

    @cached_property
    def released(self) -> list[int]:
        if self._noise:
            return [self._program.groups * sum(x > lane for x in self.widths) for lane in range(len(self.primes))]
        return [sum(root.size for root in lane.overall.roots) for lane in self.lanes]

    def traffic(self, keys: int | None) -> int:
        """Returns a bound on the bytes of one turn: of a shard with this many keys, or else of the overall part."""
        slots, schedules = keys * self.pairings if keys else 1, [x.by_slot if keys else x.overall for x in self.lanes]

        def largest(size: Callable[[Layer, int, int], int]) -> int:
            lanes, depth = list(zip(schedules, self.primes, strict=True)), max(x.depth for x in schedules)
            return max((sum(size(x.layer(at), slots, prime) for x, prime in lanes) for at in range(depth)), default=0)

        return largest(Layer.offer_bytes) + largest(Layer.reply_bytes)

    def description(self) -> list[object]:
        return [*super().description(), DEGREE, modulus_sizes(self.primes[0])]

    def totals(self, residues: Sequence[Residues], contributors: int) -> list[int]:
        program, known = self._program, []
        if self._noise:
            by_lane = [iter(found.reshape(-1, program.groups)) for found in residues]
            each = zip(self.widths, self._bounds, strict=True)
            return program.arrange(
                [lanes.combine(list(map(next, by_lane[:width])), own, self.primes) for width, own in each]
            )
        for lane, found, size in zip(self.lanes, residues, self.released, strict=True):
            roots = lane.overall.roots
            rows = np.split(found.reshape(size, -1), np.cumsum([root.size for root in roots])[:-1])
            known.append({root: own.reshape(-1) for root, own in zip(roots, rows, strict=True)})
        if gate := program.gate:
            shown = np.all([lane[gate] != 0 for lane in known], axis=0)
            for own, prime in zip(known, self.primes, strict=True):
                inverses = np.array([pow(x or 1, -1, prime) for x in own[gate].tolist()], object) * shown
                own |= {root: (values * inverses % prime).astype(np.int64) for root, values in own.items()}
        values = []
        for output, width in zip(program.outputs, self.widths, strict=True):
            found_in = [lane[output.node] for lane in known[:width]]
            tested = np.any(found_in, axis=0).astype(np.int64).tolist()
            values.append(tested if output.zero_test else lanes.combine(found_in, output.bounds, self.primes))
        if self._plan.listing:
            return [cell for row in zip(*values, strict=True) for cell in row]
        return program.arrange(values)

    def _lane(self, outputs: Sequence[Output]) -> Lane:
        roots = [*(output.node for output in outputs), *filter(None, [self._program.gate])]
        if not self._plan.join:
            return Lane(Schedule((), _is_input), Schedule(roots, _is_input))
        overall = Schedule(roots, lambda node: self.keeps_slots(node) or node.op == "total")
        return Lane(Schedule(overall.leaves, _is_input), overall)


def _is_input(node: Node) -> bool:
    return node.op == "input"
