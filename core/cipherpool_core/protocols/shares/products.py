"""One server's shares of a program's nodes in one lane, and its side of each product.

With x = x1 + x2 and y = y1 + y2, each server multiplies its own two shares. For the cross terms, each encrypts its
share of x under a fresh key of its own, and the other multiplies that by its share of y and masks the result. To blind
x, each server draws a non-zero r and takes r times its share of x as one factor and r as the other. The cross terms
alone then add up to r1 r2 x, whose blind is never zero and is known to neither server.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from cipherpool_core import _native
from cipherpool_core.crypto import pads
from cipherpool_core.crypto.identity import digest
from cipherpool_core.crypto.pads import Residues
from cipherpool_core.crypto.products import scheme, times, words
from cipherpool_core.errors import VerificationError
from cipherpool_core.plan.model.program import Node, reachable
from cipherpool_core.protocols.shares.messages import Offer, Reply
from cipherpool_core.protocols.shares.schedule import Factor, Layer, Product, Totals

_MOST_WEIGHT = 2**14
"""A weight below this, times a residue, fits 64 bits. Only the constants of an outer join are larger."""


@contextmanager
def _from_other_server() -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise VerificationError("The other server's ciphertexts are not those that this turn needs.") from None


class Shares:
    """Each share has a row for each entry of its node, and a column for each slot. By itself it is uniform."""

    def __init__(self, prime: int, slots: int, leads: bool, seed: bytes, known: Mapping[Node, Residues]) -> None:
        """`leads` is true for the key server, whose share includes every constant. `seed` gives the server's blinds."""
        self._prime, self._slots, self._leads, self._seed = prime, slots, leads, seed
        self.known = dict(known)

    def of(self, node: Node) -> Residues:
        """Returns the share of a node. Every product that it depends on must have been made."""
        for needed in reachable([node], self.known):
            self.known[needed] = self._linear(needed, [self.known[arg] for arg in needed.args])
        return self.known[node]

    def offer(self, layer: Layer) -> tuple[bytes, Offer]:
        """Returns a fresh secret key, and this server's first factors encrypted under it."""
        if not layer:
            return b"", Offer()
        bfv = scheme(self._prime)
        secret, public = bfv.key_pair()
        entrywise = bfv.encrypt(secret, b"".join(words(self._first(x.encrypted)) for x in layer.entrywise), True)
        totals = [[bfv.encrypt(secret, words(self._first(x)), False) for x in own.by_factor] for own in layer.totals]
        return secret, Offer(key=public, entrywise=entrywise, totals=totals)

    def multiply(self, layer: Layer, offer: Offer) -> Reply:
        """Multiplies the other server's offer by this one's second factors. The masks become part of its own shares."""
        if not layer:
            return Reply()
        with _from_other_server():
            seconds = b"".join(words(self.of(x.plain)) for x in layer.entrywise)
            entrywise, masks = scheme(self._prime).multiply(offer.key, offer.entrywise, seconds)
            for product, mask in self._split(layer.entrywise, masks):
                first, blind = product.encrypted
                own = 0 if blind else times(self.of(first), self.of(product.plain), self._prime)
                self.known[product.node] = (own - mask) % self._prime
            totals = [self._inner(x, offer.key, blobs) for x, blobs in zip(layer.totals, offer.totals, strict=True)]
        return Reply(key=hashlib.sha256(offer.key).digest(), entrywise=entrywise, totals=totals)

    def absorb(self, layer: Layer, secret: bytes, asked: bytes, reply: Reply) -> None:
        """Completes the layer's shares with the reply to this server's offer, whose key has the digest `asked`."""
        if not layer:
            return
        if reply.key != asked:
            raise VerificationError("The other server answered another offer than the one that this server made.")
        bfv = scheme(self._prime)
        with _from_other_server():
            found: list[tuple[Product, Residues | int]] = [
                *self._split(layer.entrywise, bfv.decrypt(secret, reply.entrywise))
            ]
            for own, results in zip(layer.totals, reply.totals, strict=True):
                products = [product for _, sheet in own.sheets(self._slots) for product in sheet]
                found += zip(products, bfv.decrypt_inner(secret, results, own.size * self._slots), strict=True)
        for product, value in found:
            self.known[product.node] = (self.known[product.node] + value) % self._prime

    def _first(self, factor: Factor) -> Residues:
        share = self.of(factor.node)
        return times(share, self.of(factor.blind), self._prime) if factor.blind else share

    def _split(self, products: Sequence[Product], packed: bytes) -> Iterator[tuple[Product, Residues]]:
        values = np.frombuffer(packed, "<i8")
        for product in products:
            own, values = np.split(values, [product.node.size * self._slots])
            yield product, own.reshape(product.node.size, self._slots)

    def _inner(self, totals: Totals, key: bytes, blobs: list[list[bytes]]) -> list[tuple[bytes, list[int]]]:
        grouped = totals.sheets(self._slots)
        products = [product for _, sheet in grouped for product in sheet]
        plain = {node: words(self.of(node)) for node in dict.fromkeys(x.plain for x in products)}
        numbers, sheets = {node: number for number, node in enumerate(plain)}, dict[tuple[int, ...], int]()
        pairs = [(at, sheets.setdefault(tuple(numbers[x.plain] for x in own), len(sheets))) for at, own in grouped]
        results, masks = scheme(self._prime).inner_products(key, blobs, [*plain.values()], [*sheets], pairs)
        firsts = {x: words(self.of(x.node)) for x in totals.by_factor if not x.blind}
        for product, mask in zip(products, masks, strict=True):
            first = firsts.get(product.encrypted)
            own = _native.dot(self._prime, first, plain[product.plain]) if first else 0
            self.known[product.node] = np.array([[(own - mask) % self._prime]])
        return results

    def _linear(self, node: Node, args: list[Residues]) -> Residues:
        prime, shape = self._prime, (node.size, self._slots)
        if node.op == "sum":
            total = np.full(args[0].shape if args else shape, node.constant * self._leads % prime)
            for weight, arg in zip(node.weights, args, strict=True):
                term = (
                    weight * arg if abs(weight) < _MOST_WEIGHT else times(arg, np.full_like(arg, weight % prime), prime)
                )
                total = (total + term) % prime
            return total
        if node.op == "secret":
            key = digest("shares-blind", self._seed, prime, node.number)
            return pads.uniform(key, prime, node.size * self._slots, low=1).reshape(shape)
        if node.op == "total":
            return np.array([[_native.dot(prime, words(args[0]), words(np.ones_like(args[0])))]])
        if node.op == "spread":
            return np.broadcast_to(args[0], shape)
        if node.op == "stack":
            return np.concatenate(args)
        if node.op == "rows":
            return args[0].reshape(len(args[0]) * len(node.weights) // node.size, -1)[list(node.weights)].reshape(shape)
        if node.op == "shift":
            runs, by = args[0].reshape(node.size, -1, node.weights[0]), node.constant
            padded = np.pad(runs, ((0, 0), (0, 0), (max(-by, 0), max(by, 0))))
            return padded[:, :, max(by, 0) :][:, :, : node.weights[0]].reshape(shape)
        assert node.op == "shuffle"  # The slots of all shards are shuffled together, at the release.
        return args[0]
