"""The order in which the servers compute a part of a program. Linear nodes are free, and products come in layers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cipherpool_core.crypto.products import DEGREE, fresh_bytes, reply_bytes
from cipherpool_core.plan.model.program import Node


def factors(node: Node) -> tuple[Node, ...]:
    """Returns the two factors of a product or of its total, and nothing for a linear node."""
    product = node.args[0] if node.op == "total" else node
    return product.args if product.op == "product" else ()


def operands(node: Node) -> tuple[Node, ...]:
    return factors(node) or node.args


class Factor(NamedTuple):
    """What a server encrypts for a product: its share of `node`, times its own part of `blind` if there is one."""

    node: Node
    blind: Node | None


class Product(NamedTuple):
    node: Node
    encrypted: Factor
    plain: Node


@dataclass(frozen=True)
class Totals:
    """The inner products of one layer whose vectors have one size. One encrypted vector serves all that use it."""

    size: int
    by_factor: dict[Factor, list[Product]]

    def sheets(self, slots: int) -> list[tuple[int, Sequence[Product]]]:
        """Groups the products that share a reply, each group with the number of its encrypted vector."""
        fit = max(1, DEGREE // (self.size * slots))
        uses = enumerate(self.by_factor.values())
        return [(number, own[at : at + fit]) for number, own in uses for at in range(0, len(own), fit)]


class Layer:
    """Products that do not depend on each other. They take one exchange between the servers."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        pairs = {node: factors(node) for node in nodes}
        uses = Counter(factor for pair in pairs.values() for factor in pair)
        self.entrywise: list[Product] = []
        by_size: dict[int, dict[Factor, list[Product]]] = {}
        for node, (left, right) in pairs.items():
            blind = right if right.op == "secret" else None
            if not blind and uses[right] > uses[left]:
                left, right = right, left
            product = Product(node, Factor(left, blind), right)
            if node.op == "total":
                by_size.setdefault(left.size, {}).setdefault(product.encrypted, []).append(product)
            else:
                self.entrywise.append(product)
        self.totals = [Totals(size, by_factor) for size, by_factor in by_size.items()]

    def __bool__(self) -> bool:
        return bool(self.entrywise or self.totals)

    def offer_bytes(self, slots: int, prime: int) -> int:
        vectors = sum(len(x.by_factor) * math.ceil(x.size * slots / DEGREE) for x in self.totals)
        return (bool(self) + self._blocks(slots) + vectors) * fresh_bytes(prime)

    def reply_bytes(self, slots: int, prime: int) -> int:
        return (2 * self._blocks(slots) + sum(len(x.sheets(slots)) for x in self.totals)) * reply_bytes(prime)

    def _blocks(self, slots: int) -> int:
        return math.ceil(sum(x.node.size for x in self.entrywise) * slots / DEGREE)


class Schedule:
    """The way from some leaves, of which the servers already hold shares, to shares of the `roots`."""

    def __init__(self, roots: Iterable[Node], is_leaf: Callable[[Node], bool]) -> None:
        self.roots = tuple(dict.fromkeys(roots))
        seen, waiting = set[Node](), list(self.roots)
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += () if is_leaf(node) else operands(node)
        nodes = sorted(seen, key=lambda node: node.number)
        self.leaves = [node for node in nodes if is_leaf(node)]
        self.inner = [node for node in nodes if not is_leaf(node)]
        depths = dict.fromkeys(self.leaves, 0)
        for node in self.inner:
            depths[node] = max((depths[arg] for arg in operands(node)), default=0) + bool(factors(node))
        self._layer_of = {node: depths[node] - 1 for node in self.inner if factors(node)}
        self.depth = max(depths.values(), default=0)

    @cached_property
    def _layers(self) -> list[Layer]:
        return [Layer(x for x, own in self._layer_of.items() if own == number) for number in range(self.depth)]

    def layer(self, number: int) -> Layer:
        return self._layers[number] if 0 <= number < self.depth else Layer(())

    @cached_property
    def last_use(self) -> dict[Node, float]:
        """For each leaf and product, the last layer that needs it. It is infinite for one that a root needs."""
        last = dict.fromkeys(self.roots, math.inf)
        for node in reversed(self.inner):
            for arg in operands(node):
                last[arg] = max(last.get(arg, 0), self._layer_of.get(node, last[node]))
        return {node: last[node] for node in (*self.leaves, *self._layer_of)}

    @property
    def entries(self) -> int:
        """How many values a server holds for each slot, at most, beside those of linear nodes."""
        return sum(node.size for node in self.last_use if node.op != "total")
