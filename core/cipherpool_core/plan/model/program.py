"""What a protocol computes where one party's numbers meet another's: sums and products of whole vectors.

A program is exact over the integers. It never divides, so it is also right modulo any prime.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.expr.expression import Refusal, digest

MAX_NODES = 60_000

Op = Literal["input", "secret", "sum", "product", "total", "stack", "rows", "spread", "shuffle", "shift"]


@dataclass(frozen=True, eq=False)
class Node:
    """A vector of `size` integers. By `op`, it is:

    input:   what `party` computes from its own table, as `wire` describes it. Zeros, if the party stays away.
             With no party, it is the `Overlap`
    secret:  random and not zero, and known to no recipient
    sum:     each argument times its weight, plus `constant`
    product: two arguments, entry by entry
    total:   the sum of its argument's entries
    stack:   its arguments, end to end
    rows:    the rows of its argument that `weights` names, all of one length
    spread:  its argument's one entry, repeated
    shuffle: its argument in a secret order, which is the same throughout the program
    shift:   its argument in runs of `weights[0]` slots, each moved towards its start by `constant`, filled with zeros
    """

    number: int
    """The node's number, which is above those of its arguments."""

    op: Op
    size: int
    args: tuple["Node", ...] = field(repr=False)
    weights: tuple[int, ...] = ()
    constant: int = 0
    party: str = ""
    wire: Any = None


class Overlap(NamedTuple):
    """An input of 1 in each slot that was assigned to a party of every table, else 0. The key matcher knows it."""

    tables: tuple[tuple[str, ...], ...]
    repeats: int


@dataclass(frozen=True)
class Output:
    node: Node
    bounds: Bounds
    zero_test: bool = False
    """If set, the node is blinded, and stands for 1 unless it is zero."""

    each: bool = False
    """If set, the node is not a total: it has rows of slots, which all go into the release step."""


@dataclass(frozen=True)
class Program:
    outputs: tuple[Output, ...]
    groups: int
    """The number of groups. Each output holds the same number of entries for each group, group after group."""

    gate: Node | None = None
    """The node that multiplies every output. It is zero for a group that is withheld, and otherwise random."""

    quotas: Mapping[str, int] = field(default_factory=dict)
    """The most keys that each party may have, if the keys have no slots of their own and must be matched first."""
    per_slot: bool = False
    """Whether a join's nodes describe one slot. The servers then run it for as many slots as the real keys need: an
    input has an entry for each of them, and a total adds up over all of them."""

    @cached_property
    def nodes(self) -> list[Node]:
        return reachable([*(output.node for output in self.outputs), *filter(None, [self.gate])])

    @cached_property
    def shuffles(self) -> bool:
        return any(node.op == "shuffle" for node in self.nodes)

    @cached_property
    def digest(self) -> str:
        nodes = [
            [x.number, x.op, x.size, [arg.number for arg in x.args], x.weights, x.constant, x.party, repr(x.wire)]
            for x in self.nodes
        ]
        outputs = [[x.node.number, x.bounds.low, x.bounds.high, x.zero_test] for x in self.outputs]
        return digest([nodes, outputs, self.groups, self.gate and self.gate.number, dict(self.quotas)]).hex()

    def arrange(self, values: Sequence[Sequence[int]]) -> list[int]:
        """Returns the plan's totals, given the value of each output."""
        widths = [output.node.size // self.groups for output in self.outputs]
        stride, start = sum(widths), 0
        totals = [0] * (stride * self.groups)
        for width, entries in zip(widths, values, strict=True):
            for offset in range(width):
                totals[start + offset :: stride] = entries[offset::width]
            start += width
        return totals


def reachable(roots: Sequence[Node], known: Mapping[Node, object] | frozenset[Node] = frozenset()) -> list[Node]:
    """Returns the roots and all the nodes that they depend on, arguments first. The search stops at `known` nodes."""
    seen: set[Node] = set()
    waiting = list(roots)
    while waiting:
        if (node := waiting.pop()) not in seen and node not in known:
            seen.add(node)
            waiting += node.args
    return sorted(seen, key=lambda node: node.number)


class Builder:
    """Builds the nodes of a program, making each distinct node once."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self.claimed_bits: dict[Node, None] = {}

    def input(self, party: str, wire: Hashable, size: int) -> Node:
        return self._node("input", size, (), party=party, wire=wire)

    def bits(self, node: Node) -> Node:
        """Records that parties should have put only 0 and 1 in the node, and returns it."""
        self.claimed_bits[node] = None
        return node

    def constant(self, value: int, size: int) -> Node:
        return self._node("sum", size, (), constant=value)

    def sum(self, args: Sequence[Node], weights: Sequence[int] = (), constant: int = 0) -> Node:
        weights = tuple(weights) or (1,) * len(args)
        if weights == (1,) and not constant:
            return args[0]
        return self._node("sum", args[0].size, tuple(args), weights=weights, constant=constant)

    def complement(self, bits: Node) -> Node:
        return self.sum([bits], [-1], 1)

    def product(self, args: Sequence[Node]) -> Node:
        """Multiplies the nodes as a balanced tree, which has the least depth."""
        if len(args) == 1:
            return args[0]
        half = (len(args) + 1) // 2
        return self._node("product", args[0].size, (self.product(args[:half]), self.product(args[half:])))

    def blind(self, node: Node) -> Node:
        return self.product([node, self._node("secret", node.size, (), constant=node.number)])

    def total(self, node: Node) -> Node:
        return self._node("total", 1, (node,))

    def total_by_terms(self, node: Node) -> Node:
        """Totals each term of a sum by itself, because the total of a product is far cheaper than the product."""
        if node.op == "sum" and node.args and not node.constant:
            return self.sum(list(map(self.total_by_terms, node.args)), node.weights)
        return self.total(node)

    def stack(self, args: Sequence[Node]) -> Node:
        return args[0] if len(args) == 1 else self._node("stack", sum(arg.size for arg in args), tuple(args))

    def rows(self, node: Node, length: int, picked: Sequence[int]) -> Node:
        if list(picked) == list(range(node.size // length)):
            return node
        return self._node("rows", length * len(picked), (node,), weights=tuple(picked))

    def product_of_rows(self, node: Node, length: int) -> Node:
        while (count := node.size // length) > 1:
            pairs = self.product([self.rows(node, length, range(start, count - 1 + start, 2)) for start in (0, 1)])
            node = self.stack([pairs, self.rows(node, length, [count - 1])]) if count % 2 else pairs
        return node

    def spread(self, entry: Node, like: Node) -> Node:
        """Repeats `entry` to the size of `like`. Each `like` gets its own node, and so its own secret if blinded."""
        return self._node("spread", like.size, (entry,), constant=like.number)

    def either(self, bits: Sequence[Node]) -> Node:
        """Returns the OR of vectors of bits."""
        if len(bits) == 1:
            return bits[0]
        pair = [self.either(bits[: len(bits) // 2]), self.either(bits[len(bits) // 2 :])]
        return self.sum([*pair, self.product(pair)], [1, 1, -1])

    def shift(self, node: Node, run: int, by: int) -> Node:
        return self._node("shift", node.size, (node,), weights=(run,), constant=by)

    def shuffle(self, node: Node) -> Node:
        return self._node("shuffle", node.size, (node,))

    def _node(self, op: Op, size: int, args: tuple[Node, ...], **facts: Any) -> Node:
        key = (op, size, args, *facts.items())
        if key not in self._nodes:
            if len(self._nodes) >= MAX_NODES:
                raise too_large()
            self._nodes[key] = Node(len(self._nodes), op, size, args, **facts)
        return self._nodes[key]


def too_large() -> Refusal:
    return Refusal("the query needs too many operations between the parties", "Use fewer groups or aggregates.")
