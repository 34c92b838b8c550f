"""One server's additive share of each node of a program. By itself it is uniform, whatever the inputs are."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.pads import permutation
from cipherpool_core.plan.model.program import Node, reachable
from cipherpool_core.protocols.prefhe.schedule import Lane, Sheet
from cipherpool_core.record import Record


class Held(Record):
    """The state that a server keeps from one stage."""

    lanes: list[bytes]
    """The server's shares of the stage's nodes in each lane, as little-endian 32-bit residues."""

    seed: bytes
    """The seed of the shuffle's permutation."""

    drift: Sequence[Sequence[int]] = ()
    """The sum of the check slots that the key server has decrypted in each lane. It is zero unless a fault occurs."""


def pack(values: Iterable[bfv.Slots]) -> bytes:
    return b"".join(value.astype("<u4").tobytes() for value in values)


class Shares:
    def __init__(self, lane: Lane, number: int, context: bfv.Context, leads: bool, held: Mapping[int, Held]) -> None:
        """`leads` is true for the evaluator, whose share includes all of each constant and secret."""
        self._context, self._leads = context, leads
        self._known: dict[Node, bfv.Slots] = {}
        self._seed, self._orders = b"", dict[int, bfv.Slots]()
        for stage, state in held.items():
            values, start = np.frombuffer(state.lanes[number], "<u4"), 0
            for node in (node for sheet in lane.carried(stage) for node in sheet.nodes):
                self._known[node] = values[start : start + node.size]
                start += node.size
            self._seed = state.seed

    def learn(self, values: Mapping[Node, bfv.Slots], seed: bytes) -> None:
        self._known |= values
        self._seed = seed

    def of(self, nodes: Sequence[Node]) -> bfv.Slots:
        """Returns the nodes' shares, concatenated. The stage of every product that they depend on must have run."""
        for node in reachable(nodes, self._known):
            share = self._linear(node, [self._known[arg].astype(np.int64) for arg in node.args])
            self._known[node] = (share % self._context.prime).astype("<u4")
        return np.concatenate([np.zeros(0, np.int64), *(self._known[node] for node in nodes)])

    def operands(self, layer: Sheet) -> tuple[bfv.Slots, bfv.Slots]:
        return self.of([node.args[0] for node in layer.nodes]), self.of([node.args[1] for node in layer.nodes])

    def _linear(self, node: Node, args: list[bfv.Slots]) -> bfv.Slots:
        prime = self._context.prime
        if node.op == "sum":
            total = np.full(node.size, node.constant * self._leads % prime)
            for weight, arg in zip(node.weights, args, strict=True):
                total += weight % prime * arg % prime
            return total
        if node.op == "secret":  # It is a factor of one product, and so is needed in one stage.
            return self._context.uniform(node.size, low=1) if self._leads else np.zeros(node.size, np.int64)
        if node.op == "total":
            return np.array([args[0].sum()])
        if node.op == "spread":
            return np.repeat(args[0], node.size)
        if node.op == "stack":
            return np.concatenate(args)
        if node.op == "rows":
            return args[0].reshape(-1, node.size // len(node.weights))[list(node.weights)].reshape(-1)
        assert node.op == "shuffle"
        if node.size not in self._orders:
            self._orders[node.size] = permutation(self._seed, node.size)
        return args[0][self._orders[node.size]]
