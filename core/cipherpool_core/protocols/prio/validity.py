"""The affine-aggregatable encoding of a row, and its validity circuit (sections 3.5 and 5.4).

Both are derived from the plan's circuit. A valid report is in at most one group, its factors are within
their bounds, and its squares and products are those of its factors. So it moves each total by no more
than one row could. Nothing ties one block to another: SUM(x) and MAX(x) may be told different values.
"""

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.model.circuit import Bins, Circuit, Moments, Row

Form = tuple[int, Sequence[tuple[int, int]]]
"""An affine form: a constant, and (wire, weight) pairs."""

Place = tuple[int, int, int]
"""A block, a group and a bin."""

ONE: Form = (1, ())


@dataclass(frozen=True)
class Range:
    weights: Sequence[int]


@dataclass(frozen=True)
class OneHot:
    choices: int


@dataclass(frozen=True)
class Product:
    left: Form
    right: Form


def _wire(index: int) -> Form:
    return (0, ((index, 1),))


def _weights(span: int) -> list[int]:
    """Returns bit weights that can make exactly the numbers up to `span`. All but the last are powers of two."""
    powers = [1 << bit for bit in range(span.bit_length() - 1)]
    return [*powers, span - sum(powers)] if span else []


def free_factors(block: Moments) -> dict[int, Bounds]:
    """Returns the factors that a sender chooses, with their bounds. The others are products of these."""
    derived = {index for index, _, _ in block.products}
    return {index: bounds for index, bounds in enumerate(block.factors) if index not in derived}


class Validity:
    """`parts` and `zeros` describe the circuit to the native code, and `numbers` describes a row to it."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.parts: list[Range | OneHot | Product] = []
        self.zeros: list[Form] = []
        self.wires = 0
        # The last choice is no group: a row that the filter drops adds zero to every total.
        self._in_group = self._add(OneHot(circuit.groups + 1), circuit.groups + 1)[:-1]
        self._blocks = [block for block in circuit.blocks if isinstance(block, Moments | Bins)]
        assert len(self._blocks) == len(circuit.blocks), "admission refuses a contest"
        by_block = [
            self._moments(block, every_row=not at) if isinstance(block, Moments) else self._bins(block)
            for at, block in enumerate(self._blocks)
        ]
        self.outputs = [wire for group in zip(*by_block, strict=True) for wires in group for wire in wires]
        """The wire that adds to each slot of the circuit."""

    @property
    def counters(self) -> list[range]:
        """The slots of a group that count rows: first all the rows, and then those of each block that has values."""
        spans = list(zip(self._blocks, self.circuit.spans, strict=True))
        sums = [
            span[:1] for at, (block, span) in enumerate(spans) if isinstance(block, Moments) and (block.terms or not at)
        ]
        return sums + [span for block, span in spans if isinstance(block, Bins) and block.form != "lacking"]

    def numbers(self, row: Row, held: Set[Place] | None) -> Iterator[int]:
        """Yields a number for each `Range` and `OneHot`. A sender's last report also marks the bins not in `held`."""
        groups = self.circuit.groups
        yield groups if row.group is None else row.group
        for at, block in enumerate(self._blocks):
            values = None if row.group is None else row.blocks[at]
            if isinstance(block, Moments):
                if at:
                    yield values is not None
                for index, bounds in free_factors(block).items():
                    yield 0 if values is None else values[index] - bounds.low
            elif block.form == "lacking":
                for group, bin in itertools.product(range(groups), range(block.size)):
                    yield held is not None and (at, group, bin) not in held
            else:
                yield values is not None
                yield groups * block.size if values is None else (row.group or 0) * block.size + values[0]

    def places(self, row: Row) -> Iterator[Place]:
        """Yields the bins that the row fills, among those whose absence the query asks about."""
        for at, (block, values) in enumerate(zip(self.circuit.blocks, row.blocks, strict=False)):
            if isinstance(block, Bins) and block.form == "lacking" and values and row.group is not None:
                yield at, row.group, values[0]

    def slots(self, sums: Sequence[int]) -> list[int]:
        """Maps the sums of the `outputs` linearly to the circuit's slots, with a count in each zero test."""
        slots = list(sums)
        for start in range(0, len(slots), len(self.circuit.group_slots)):
            for block, span in zip(self.circuit.blocks, self.circuit.spans, strict=True):
                if isinstance(block, Bins) and block.form in ("up to", "from"):
                    for before, at in itertools.pairwise(span if block.form == "up to" else span[::-1]):
                        slots[start + at] += slots[start + before]
        return slots

    def _add(self, part: Range | OneHot | Product, wires: int) -> range:
        self.parts.append(part)
        self.wires += wires
        return range(self.wires - wires, self.wires)

    def _times(self, left: int, right: int) -> int:
        return self._add(Product(_wire(left), _wire(right)), 1)[0]

    def _bit(self) -> int:
        return self._add(Range([1]), 1)[0]

    def _seen(self) -> list[int]:
        """Returns a wire for each group, which is 1 if the row is in that group and the block counts the row."""
        flag = self._bit()
        return [self._times(member, flag) for member in self._in_group]

    def _bounded(self, bounds: Bounds) -> int:
        weights = _weights(bounds.high - bounds.low)
        bits = self._add(Range(weights), len(weights))
        return self._add(Product((bounds.low, list(zip(bits, weights, strict=True))), ONE), 1)[0]

    def _moments(self, block: Moments, every_row: bool) -> list[list[int]]:
        counts = self._in_group if every_row else self._seen()
        factors = {index: self._bounded(bounds) for index, bounds in free_factors(block).items()}
        for index, left, right in block.products:
            factors[index] = self._times(factors[left], factors[right])
        groups = []
        for count in counts:
            products: dict[tuple[int, ...], int] = {(): count}
            for prefix in (term[:length] for term in block.terms for length in range(1, len(term) + 1)):
                if prefix not in products:
                    products[prefix] = self._times(products[prefix[:-1]], factors[prefix[-1]])
            groups.append([count, *(products[term] for term in block.terms)])
        return groups

    def _bins(self, block: Bins) -> list[list[int]]:
        if block.form == "lacking":
            return [[self._bit() for _ in range(block.size)] for _ in self._in_group]
        seen, choices = self._seen(), self.circuit.groups * block.size + 1
        cells = self._add(OneHot(choices), choices)
        groups = [list(cells[start : start + block.size]) for start in range(0, choices - 1, block.size)]
        for bins, wire in zip(groups, seen, strict=True):
            self.zeros.append((0, [(wire, -1), *((cell, 1) for cell in bins)]))
        return groups
