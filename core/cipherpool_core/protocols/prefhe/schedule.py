"""How a program runs: what the evaluator computes under encryption, and in which stages the rest is done.

Sums and products of the parties' inputs, slot by slot, are the paper's step 6. If the answer is those, or their
totals, nothing else is needed: the schedule is direct, and the result is released as a pooled one is.

Comparisons and group minimums also move values between slots, and are deep. Rotation keys and parameters for
that would take gigabytes. Instead the evaluator masks what it has, and the key server decrypts it, so that each
holds an additive share. Moving and adding is then free, and each layer of products takes one stage (`shares`).
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cipherpool_core.crypto import bfv, lanes
from cipherpool_core.crypto.lanes import CHECKS
from cipherpool_core.plan.model.program import Node, Output, Program, reachable
from cipherpool_core.protocols.prefhe.layout import ROOM, Page, Pages

MAX_DEPTH = max(bfv.BY_DEPTH) - 1
"""The greatest multiplicative depth under encryption. It leaves one level for blinding."""

Bundle = tuple[Node, ...]
"""Nodes of one size and form. They are concatenated in the same ciphertexts, and are computed together."""


def cut(values: bfv.Slots) -> list[bfv.Slots]:
    """Splits the values into plaintexts, each with zeros in its check slots."""
    return [np.concatenate([np.zeros(CHECKS, np.int64), values[at : at + ROOM]]) for at in range(0, len(values), ROOM)]


def pages_for(nodes: Sequence[Node]) -> int:
    return math.ceil(sum(node.size for node in nodes) / ROOM)


def _blinded(node: Node) -> bool:
    return node.op == "product" and node.args[1].op == "secret" and node.args[0].op == "total"


def _source(node: Node) -> Node:
    """Returns the node that a total or a blinded total adds up, and any other node unchanged."""
    node = node.args[0] if _blinded(node) else node
    return node.args[0] if node.op == "total" else node


@dataclass(frozen=True, eq=False)
class Sheet:
    """Ciphertexts that carry some nodes. A total is carried as the entries that add up to it."""

    nodes: tuple[Node, ...]
    totalled: bool = False

    @cached_property
    def sources(self) -> Bundle:
        return tuple(map(_source, self.nodes)) if self.totalled else self.nodes

    @cached_property
    def lengths(self) -> list[int]:
        """Returns how many slots each node takes. A long total takes one page, as its pages are added up first."""
        return [min(source.size, ROOM) if self.totalled else source.size for source in self.sources]

    @property
    def blinded(self) -> list[bool]:
        return [self.totalled and _blinded(node) for node in self.nodes]

    @cached_property
    def used(self) -> list[int]:
        """Returns how many slots of each page are used after its check slots."""
        return [min(ROOM, sum(self.lengths) - at) for at in range(0, sum(self.lengths), ROOM)]

    def read(self, plaintexts: Iterator[bfv.Slots], prime: int) -> dict[Node, bfv.Slots]:
        """Takes this sheet's pages from the iterator, and returns the value of each node."""
        slots = np.concatenate([np.zeros(0, np.int64), *(next(plaintexts)[CHECKS : CHECKS + n] for n in self.used)])
        parts = np.split(slots % prime, list(itertools.accumulate(self.lengths))[:-1]) if self.nodes else []
        values = (part.sum(keepdims=True) % prime if self.totalled else part for part in parts)
        return dict(zip(self.nodes, values, strict=True))


@dataclass(frozen=True, eq=False)
class Lane:
    """The part of a program that is computed modulo one prime."""

    roots: tuple[Node, ...]
    encrypted: tuple[Sheet, ...]
    """The sheets that the evaluator computes from the contributions alone."""

    layers: tuple[Sheet, ...]
    """The products of each stage."""

    depth: int

    @cached_property
    def suite(self) -> bfv.Suite:
        return bfv.BY_DEPTH[max(1, self.depth + any(any(sheet.blinded) for sheet in self.encrypted))]

    @cached_property
    def uploads(self) -> dict[str, list[Bundle]]:
        found: dict[str, list[Bundle]] = {}
        seen, waiting = set(), [sheet.sources for sheet in reversed(self.encrypted)]
        while waiting:
            if (bundle := waiting.pop()) not in seen:
                seen.add(bundle)
                waiting += reversed(arguments(bundle))
                if bundle[0].op == "input":
                    found.setdefault(bundle[0].party, []).append(bundle)
        return found

    def layer(self, stage: int) -> Sheet:
        return self.layers[stage] if stage < len(self.layers) else Sheet(())

    def carried(self, stage: int) -> Sequence[Sheet]:
        """Returns the sheets that the key server decrypts in a stage."""
        return [self.layer(stage - 1)] if stage else self.encrypted


def arguments(bundle: Bundle) -> list[Bundle]:
    return list(zip(*(node.args for node in bundle), strict=True))


class Schedule(Pages):
    def __init__(self, program: Program) -> None:
        self.program = program
        self._depths: dict[Node, int] = {}
        self._forms: dict[Node, int] = {}
        forms: dict[Hashable, int] = {}
        for node in program.nodes:
            if (depth := self._depth(node)) is not None:
                form = (node.op, node.size, node.party, node.weights, *(self._forms[arg] for arg in node.args))
                self._depths[node], self._forms[node] = depth, forms.setdefault(form, len(forms))
        pieces = (
            x for output in program.outputs for x in (output.node.args if output.node.op == "stack" else [output.node])
        )
        self.direct = program.gate is None and all(_source(piece) in self._depths for piece in pieces)
        self._widths = [lanes.width(output.bounds) for output in program.outputs]

    @cached_property
    def by_lane(self) -> list[Lane]:
        made: dict[int, Lane] = {}
        riders = [
            [x for x, width in zip(self.program.outputs, self._widths, strict=True) if width > lane]
            for lane in range(max(self._widths))
        ]
        for outputs in riders:
            if len(outputs) not in made:
                made[len(outputs)] = self._lane(outputs)
        return [made[len(outputs)] for outputs in riders]

    @property
    def suites(self) -> list[bfv.Suite]:
        return [lane.suite for lane in self.by_lane]

    @property
    def stages(self) -> int:
        return max(len(lane.layers) for lane in self.by_lane)

    @cached_property
    def results(self) -> list[Sequence[Sheet]]:
        """Returns the sheets that carry the result, for each lane."""
        return [lane.encrypted if self.direct else [Sheet(lane.roots)] for lane in self.by_lane]

    @cached_property
    def pages(self) -> list[Page]:
        places = [(lane, used) for lane, sheets in enumerate(self.results) for sheet in sheets for used in sheet.used]
        everything, suites = np.arange(ROOM), self.suites
        return [Page(number, lane, everything[:used], suites[lane]) for number, (lane, used) in enumerate(places)]

    def description(self) -> list[object]:
        def numbers(bundles: Iterable[Bundle]) -> list[list[int]]:
            return [[node.number for node in bundle] for bundle in bundles]

        sheets = [numbers(sheet.nodes for sheet in (*lane.encrypted, *lane.layers)) for lane in self.by_lane]
        uploads = [{party: numbers(own) for party, own in lane.uploads.items()} for lane in self.by_lane]
        return [*super().description(), self.direct, self._widths, sheets, uploads]

    def upload_bytes(self, party: str) -> int:
        return sum(x.suite.ciphertext_bytes * sum(map(pages_for, x.uploads.get(party, ()))) for x in self.by_lane)

    @cached_property
    def stage_bytes(self) -> list[int]:
        """Returns the bytes that the key server decrypts in each stage. Before each stage but the first, it sends the
        evaluator twice as many.
        """
        if self.direct:
            return []
        return [
            sum(lane.suite.ciphertext_bytes * len(sheet.used) for lane in self.by_lane for sheet in lane.carried(stage))
            for stage in range(self.stages + 1)
        ]

    def unpack(self, plaintexts: Sequence[bfv.Slots], scope: str, counted: Mapping[str, int]) -> list[int]:
        for page, plaintext in zip(self.pages, plaintexts, strict=True):
            page.check(plaintext, scope, counted)
        waiting, program = iter(plaintexts), self.program
        known = [
            {node: value for sheet in sheets for node, value in sheet.read(waiting, prime).items()}
            for sheets, prime in zip(self.results, bfv.PRIMES, strict=False)
        ]
        factors = [np.ones(1, np.int64)] * len(known)
        if gate := program.gate:
            shown = np.all([lane[gate] != 0 for lane in known], axis=0)
            inverses = (
                [pow(x or 1, -1, p) for x in lane[gate].tolist()] for lane, p in zip(known, bfv.PRIMES, strict=False)
            )
            factors = [shown * np.array(inverse) for inverse in inverses]
        values = []
        for output, width in zip(program.outputs, self._widths, strict=True):
            node, residues = output.node, []
            for lane, factor, prime in zip(known[:width], factors, bfv.PRIMES, strict=False):
                residues.append(
                    (lane[node] if node in lane else np.concatenate([lane[x] for x in node.args])) * factor % prime
                )
            tested = np.any(residues, axis=0).astype(np.int64).tolist()
            values.append(tested if output.zero_test else lanes.combine(residues, output.bounds))
        return program.arrange(values)

    def _depth(self, node: Node) -> int | None:
        """Returns the node's multiplicative depth, or None if it cannot be computed under encryption."""
        if node.op == "input":
            return 0
        if not node.args or any(arg not in self._depths for arg in node.args):
            return None
        depth = max(self._depths[arg] for arg in node.args) + (node.op == "product")
        plain_sum = node.op == "sum" and not node.constant and node.weights[0] == 1 and set(node.weights) <= {1, -1}
        # A sum of very many terms is noisy, and is not multiplied again.
        fits = node.op == "product" and depth <= MAX_DEPTH and all(len(arg.args) <= 32 for arg in node.args)
        return depth if plain_sum or fits else None

    def _lane(self, outputs: Sequence[Output]) -> Lane:
        roots = tuple(dict.fromkeys([*(output.node for output in outputs), *filter(None, [self.program.gate])]))
        carried = {
            x: None for x in self.program.nodes if _source(x) in self._depths and (self.direct or not _blinded(x))
        }
        rest = reachable(roots, carried)
        needed = dict.fromkeys(x for x in (*roots, *(arg for node in rest for arg in node.args)) if x in carried)
        alike: dict[tuple[int, bool], list[Node]] = {}
        for node in sorted(needed, key=lambda node: node.number):
            alike.setdefault((self._forms[_source(node)], _source(node) is not node), []).append(node)
        encrypted = []
        for (_, totalled), nodes in alike.items():
            side_by_side = max(1, ROOM // _source(nodes[0]).size)
            encrypted += [
                Sheet(tuple(nodes[at : at + side_by_side]), totalled) for at in range(0, len(nodes), side_by_side)
            ]
        stages: dict[Node, int] = {}
        layers: dict[int, list[Node]] = {}
        for node in rest:
            stages[node] = max((stages.get(arg, 0) for arg in node.args), default=0) + (node.op == "product")
            if node.op == "product":
                layers.setdefault(stages[node], []).append(node)
        depth = max(self._depths[_source(node)] for node in needed)
        return Lane(roots, tuple(encrypted), tuple(Sheet(tuple(layers[stage])) for stage in sorted(layers)), depth)
