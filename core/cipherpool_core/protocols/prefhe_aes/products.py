"""A join's program, multiplied out into terms that have at most two of the parties' values. Each term gets a slot."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from cipherpool_core.crypto.lanes import within
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.plan.expr.expression import Refusal
from cipherpool_core.plan.model.program import Node, Program
from cipherpool_core.protocols.prefhe_aes.characters import Table
from cipherpool_core.protocols.prefhe_aes.circuit import Circuit, Vector
from cipherpool_core.protocols.prefhe_aes.encoding import NONE, Encoding, LastRound, nonzero
from cipherpool_core.protocols.prefhe_aes.packing import Packing

MAX_TERMS = 4000
_MAX_ENTRIES = 200_000

Entry = tuple[int, int]
"""One entry of an input or a secret: the number of its node, and its index in that node."""

Monomial = tuple[Entry, ...]
Polynomial = dict[Monomial, int]


class Field(NamedTuple):
    """The position of a value among its party's bytes. The value is stored plus `offset`, modulo the prime."""

    party: str
    places: range
    offset: int


def _refusal(what: str) -> Refusal:
    return Refusal(f"prefhe-aes {what}", "Use protocol: prefhe.")


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for count, (monomial, weight) in enumerate(terms):
        total[monomial] += weight
        if count > MAX_TERMS:
            raise _refusal(f"takes at most {MAX_TERMS:,} products")
    return {monomial: weight for monomial, weight in total.items() if weight}


def _expand(node: Node, args: Sequence[list[Polynomial]]) -> list[Polynomial]:
    if node.op in ("input", "secret"):
        return [{((node.number, at),): 1} for at in range(node.size)]
    if node.op == "sum":
        weighed = list(zip(node.weights, args, strict=True))
        entries = ([(m, w * k) for w, arg in weighed for m, k in arg[at].items()] for at in range(node.size))
        return [_sum([((), node.constant), *terms]) for terms in entries]
    if node.op == "product":
        pairs = (itertools.product(left.items(), right.items()) for left, right in zip(*args, strict=True))
        return [_sum((tuple(sorted(a + b)), j * k) for (a, j), (b, k) in pair) for pair in pairs]
    if node.op == "total":
        return [_sum(term for entry in args[0] for term in entry.items())]
    if node.op == "stack":
        return [entry for arg in args for entry in arg]
    raise _refusal("cannot hide the order of rows, so they must show their keys")


@dataclass(frozen=True)
class Products(Encoding):
    @cached_property
    def program(self) -> Program:
        program = self.plan.program
        assert program
        if (
            not self.plan.join
            or program.gate
            or any(x.op == "input" and x.party and x.wire.bits for x in program.nodes)
        ):
            raise _refusal("can add, and multiply two values once. Comparisons, winners and min_group are deeper")
        if program.quotas:
            raise _refusal("joins only on keys that have a range")
        if sum(node.size for node in program.nodes) > _MAX_ENTRIES:
            raise _refusal(f"takes joins whose vectors have at most {_MAX_ENTRIES:,} entries in all")
        if any(output.bounds.high - output.bounds.low >= self.grid.prime for output in program.outputs):
            raise _refusal(f"needs each total of a join to have fewer than {self.grid.prime:,} possible values")
        return program

    @cached_property
    def _inputs(self) -> dict[int, Node]:
        return {node.number: node for node in self.program.nodes if node.op == "input"}

    @cached_property
    def terms(self) -> list[tuple[int, int, Monomial, Monomial]]:
        """Returns each term as its output, its weight, the parties' values in it, and the secrets in it."""
        known: dict[Node, list[Polynomial]] = {}
        for node in self.program.nodes:
            known[node] = _expand(node, [known[arg] for arg in node.args])
        terms = []
        for output, entry in enumerate(entry for each in self.program.outputs for entry in known[each.node]):
            for monomial, weight in entry.items():
                if len(values := tuple(x for x in monomial if x[0] in self._inputs)) > 2:
                    raise _refusal("can multiply two parties' values, and this query multiplies more")
                terms.append((output, weight, values, tuple(x for x in monomial if x not in values)))
        if len(terms) > MAX_TERMS:
            raise _refusal(f"takes at most {MAX_TERMS:,} products")
        return terms

    @cached_property
    def _fields(self) -> dict[Entry, Field]:
        assert self.plan.join
        fields, used = {}, dict.fromkeys(self.plan.parties, 0)
        for entry in sorted({entry for _, _, values, _ in self.terms for entry in values}):
            party, wire = self._inputs[entry[0]].party, self._inputs[entry[0]].wire
            largest = wire.largest(self.plan, self.plan.join.repeats(self.plan.join.source_of(party), wire.by_row))
            width = -(-min(2 * largest, self.grid.prime).bit_length() // 8)
            fields[entry] = Field(party, range(used[party], used[party] + width), largest)
            used[party] += width
        return fields

    @cached_property
    def packing(self) -> Packing:
        lengths = dict.fromkeys(self.plan.parties, 1) | {x.party: max(1, x.places.stop) for x in self._fields.values()}
        return Packing(self.grid, lengths)

    @property
    def outputs(self) -> int:
        return sum(output.node.size for output in self.program.outputs)

    def pack(self, party: str, rows: Rows) -> bytes:
        assert rows.keyed
        wires = {at: rows.keyed.wire(node.wire, None) for at, node in self._inputs.items() if node.party == party}
        packed = b"".join(
            ((int(wires[number][at]) + field.offset) % self.grid.prime).to_bytes(len(field.places), "little")
            for (number, at), field in self._fields.items()
            if field.party == party
        )
        return packed.ljust(self.packing.lengths[party], b"\0")

    def owners(self) -> list[Table]:
        owners = np.full(self.grid.ring, NONE)
        owners[: len(self.terms)] = [output for output, *_ in self.terms]
        return [owners]

    def evaluate(self, last_round: LastRound, ciphertexts: Mapping[str, bytes]) -> tuple[list[Vector], Table]:
        circuit, prime = last_round.circuit, self.grid.prime
        weights = {party: np.tile(1 << np.arange(8), len(data)) for party, data in ciphertexts.items()}
        batches = [self._bytes(circuit, bits) for bits in last_round.weighed(ciphertexts, weights)]
        drawn: dict[Entry, int] = defaultdict(lambda: nonzero(prime))
        factors = [(weight * math.prod(drawn[x] for x in hidden), values) for _, weight, values, hidden in self.terms]
        left = self._gather(circuit, batches, [(weight, values[:1]) for weight, values in factors])
        right = self._gather(circuit, batches, [(1, values[1:]) for _, values in factors])
        return [circuit.machine.sum_of_products([(left, right)])], np.zeros(self.outputs, np.int64)

    def totals(self, outputs: Sequence[int]) -> list[int]:
        residues, values = iter(outputs), []
        for output in self.program.outputs:
            own, low = itertools.islice(residues, output.node.size), output.bounds.low
            exact = (within((x - low) % self.grid.prime + low, output.bounds) for x in own)
            values.append(list(map(int, map(bool, own)) if output.zero_test else exact))
        return self.program.arrange(values)

    def _bytes(self, circuit: Circuit, bits: Vector) -> Vector:
        """Adds up the weighted bits, and returns each byte of the plaintext, repeated at every u."""
        for step in (self.grid.stride, 16 * self.grid.stride):
            bits = reduce(circuit.machine.add, circuit.rotations(bits, range(0, 16 * step, step)))
        return circuit.machine.add_plain(bits, np.full(self.grid.ring, 255 * (self.grid.prime + 1) // 2))

    def _gather(self, circuit: Circuit, batches: Sequence[Vector], factors: Sequence[tuple[int, Monomial]]) -> Vector:
        """Returns a vector with each term's weight in that term's slot, times its value if it has one. Each byte is
        less than a stride from any slot.
        """
        machine, grid = circuit.machine, self.grid
        constants = np.zeros(grid.ring, np.int64)
        moves: dict[tuple[int, int], dict[int, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        for slot, (weight, values) in enumerate(factors):
            field = self._fields[values[0]] if values else Field("", range(0), -1)
            constants[slot] = -weight * field.offset % grid.prime
            for power, byte in enumerate(field.places):
                batch, half, place = self.packing.locate(field.party, byte)
                moves[batch, half][(place - slot) % grid.stride][slot] = weight * 256**power % grid.prime
        total = machine.multiply_plain(batches[0], np.zeros(grid.ring, np.int64))
        for (batch, half), by_offset in moves.items():
            source = machine.swap(batches[batch]) if half else batches[batch]
            for turned, weights in zip(circuit.rotations(source, by_offset), by_offset.values(), strict=True):
                mask = np.zeros(grid.ring, np.int64)
                mask[list(weights)] = list(weights.values())
                total = machine.accumulate(total, machine.multiply_plain(turned, mask))
        return machine.add_plain(total, constants)
