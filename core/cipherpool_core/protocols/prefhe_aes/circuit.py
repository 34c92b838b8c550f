"""AES-128 under encryption, a round at a time, on one ciphertext that holds a batch of blocks.

A slot is (half, u, place, column): character u of one of a block's 16 bytes, where the half and the column name the
block. u changes slowest, so a rotation shifts it cyclically. ShiftRows moves nothing: it changes which byte is at which
place.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np

from cipherpool_core.crypto.deep_bfv import SQUARE, SWAP, KeyName
from cipherpool_core.protocols.prefhe_aes import characters as aes
from cipherpool_core.protocols.prefhe_aes.characters import LOG_OF_TWO, ROUNDS, Table

Vector = Any
"""A ciphertext."""

_U = np.arange(256)
_BABY_STEPS = [*range(0, 9 * LOG_OF_TWO, LOG_OF_TWO), *range(1, 7 * LOG_OF_TWO, LOG_OF_TWO)]
"""The S-box's baby steps, one for each residue modulo 16. Each key switch gives two, with MixColumns's own keys."""


class Machine(Protocol):
    """The operations of `DeepContext` that the circuit uses."""

    def rotate(self, vector: Vector, steps: Sequence[int], /) -> list[Vector]: ...
    def swap(self, vector: Vector, /) -> Vector: ...
    def add(self, left: Vector, right: Vector, /) -> Vector: ...
    def accumulate(self, total: Vector | None, term: Vector, /) -> Vector: ...
    def add_plain(self, vector: Vector, slots: Table, /) -> Vector: ...
    def multiply_plain(self, vector: Vector, slots: Table, /) -> Vector: ...
    def sum_of_products(self, pairs: Sequence[tuple[Vector, Vector]], /) -> Vector: ...
    def lower(self, vector: Vector, noise_bits: float, /) -> Vector: ...


def places(round: int) -> Table:
    """Returns the place of each byte of the state after `round` applications of ShiftRows."""
    column, row = np.divmod(np.arange(16), 4)
    return np.asarray(4 * row + (column + (round + 2) * row) % 4)


@dataclass(frozen=True)
class Grid:
    """The layout of AES blocks in the slots. Blocks are numbered through the first half, and then the second."""

    ring: int
    prime: int

    @property
    def columns(self) -> int:
        return self.ring // (2 * 256 * 16)

    @property
    def blocks(self) -> int:
        return 2 * self.columns

    @property
    def stride(self) -> int:
        """Returns the distance in slots from one character to the next."""
        return 16 * self.columns

    @property
    def steps(self) -> list[int]:
        """Returns the rotations that have a key. Each further key would take 280 MB."""
        by_place, by_character = (-4, -1, 12), (1, 16, LOG_OF_TWO)
        return sorted({1, *(self.columns * x for x in by_place), *(self.stride * x for x in by_character)})

    @property
    def keys(self) -> list[KeyName]:
        return [SQUARE, SWAP, *self.steps]

    def slots(self, values: Any) -> Table:
        """Returns the slots for an array indexed by block, u and place, or one that broadcasts to that shape."""
        by_block = np.broadcast_to(values, (self.blocks, 256, 16)).reshape(2, self.columns, 256, 16)
        return by_block.transpose(0, 2, 3, 1).reshape(-1).astype(np.int64)

    def by_character(self, values: Table) -> Table:
        return np.tile(np.repeat(values, self.stride), 2)

    def of_bits(self, values: Table, otherwise: int) -> Table:
        """Spreads values indexed by block, bit and byte over the slots that add up to each bit after the last round."""
        by_place = values[:, _U % 8][..., np.argsort(places(ROUNDS))]
        return self.slots(np.where(_U[:, None] % 16 < 8, by_place, otherwise))

    def of_byte(self, block: int, byte: int) -> tuple[int, int]:
        """Returns the half that holds a byte after the last round, and the byte's slot there for u = 0."""
        half, column = divmod(block, self.columns)
        return half, int(places(ROUNDS)[byte]) * self.columns + column

    @property
    def enrolled_vectors(self) -> int:
        return -(-(ROUNDS + 1) // self.blocks)

    def stowed(self, round: int, slots: Table) -> Table:
        """Moves a round key to its place in the enrolment. A swap and some rotations by one slot move it back."""
        turns, swapped = divmod(round % self.blocks, 2)
        return np.roll(slots.reshape(2, -1), (swapped, turns), (0, 1)).reshape(-1)

    def only(self, block: int) -> Table:
        return self.slots((np.arange(self.blocks) == block)[:, None, None])

    def enrolment(self, key: bytes, block: int) -> list[Table]:
        """Returns vectors that hold all eleven round keys, for a party whose last block in each batch is `block`."""
        vectors: list[Table] = [np.zeros(self.ring, np.int64) for _ in range(self.enrolled_vectors)]
        for round, round_key in enumerate(aes.round_keys(key)):
            signs = aes.bit_signs()[_U % 8] if round == ROUNDS else aes.characters()
            own = self.slots(signs[:, round_key[np.argsort(places(round))]]) * self.only(block)
            vectors[round // self.blocks] += self.stowed(round, own)
        return vectors


class Circuit:
    def __init__(self, machine: Machine, grid: Grid, unused_bits: int = 0) -> None:
        """`unused_bits` is noise budget that nothing after AES needs. Dropping it first makes every round cheaper."""
        self.machine, self.grid = machine, grid
        # Low estimates of how many bits of noise each kind of product adds.
        self.plain_bits = math.log2(grid.prime * grid.ring**0.5) - 2
        self.product_bits = math.log2(grid.prime * grid.ring) - 1.5
        self._start = 8 + 2 * self.plain_bits + unused_bits

    def noise(self, round: int) -> float:
        """Returns the estimated bits of noise after that round's S-box."""
        return self._start + round * (self.plain_bits + 4) + (round - 1) * 3 * self.product_bits

    def round_key(self, round: int, enrolled: Iterable[tuple[int, Vector]], run: int) -> Vector:
        """Returns each block's key, from each party's last block and enrolled vector. A party has `run` blocks."""
        machine, grid = self.machine, self.grid
        key = self.total(machine.multiply_plain(x, grid.stowed(round, grid.only(block))) for block, x in enrolled)
        key = machine.lower(key, self.noise(round) - self.plain_bits - 10 if round else 0)
        turns, swapped = divmod(round % grid.blocks, 2)
        key = machine.swap(key) if swapped else key
        return reduce(machine.add, self.rotations(key, range(turns, turns + run)))

    def begin(self, key: Vector, counters: Table) -> Vector:
        """Applies the first AddRoundKey. The counter blocks are public."""
        signs = aes.characters()[:, counters[:, np.argsort(places(0))]].transpose(1, 0, 2)
        return self.machine.lower(self.machine.multiply_plain(key, self.grid.slots(signs)), self._start)

    def round(self, round: int, state: Vector, key: Vector) -> Vector:
        """Runs one of rounds 1 to 9. A byte of MixColumns is 2a + 3b + c + d: a product of four bytes and the key."""
        machine, grid, noise = self.machine, self.grid, self.noise(round)
        boxed = machine.lower(self._sub_bytes(state), noise)
        moves = [self._moves(round, below) for below in (1, 2, 3)]
        doublings = [LOG_OF_TWO * grid.stride, (LOG_OF_TWO + 1) * grid.stride]
        offsets = [*doublings, *itertools.chain(*moves)]
        moved = dict(zip(offsets, self.rotations(boxed, offsets), strict=True))
        # There are 255 characters in 256 places, so those that wrap round come from one further on.
        wraps = grid.by_character(np.where(255 - LOG_OF_TWO < _U, 1, 0))
        parts = (machine.multiply_plain(key, mask) for mask in (1 - wraps, wraps))
        factors = [machine.sum_of_products([(moved[x], part) for x, part in zip(doublings, parts, strict=True)])]
        factors += [self.total(machine.multiply_plain(moved[x], mask) for x, mask in move.items()) for move in moves]
        del moved
        while len(factors) > 1:
            noise += self.product_bits
            factors = [machine.lower(factor, noise) for factor in factors]
            factors = [machine.sum_of_products([pair]) for pair in zip(factors[::2], factors[1::2], strict=True)]
        return machine.lower(factors[0], noise + self.product_bits)

    def last_round(self, state: Vector, key: Vector, weights: Table) -> Vector:
        """Returns the keystream: the slots whose u is i modulo 16 add up to the sign of bit i, times its weight.

        The weights are indexed by block, bit and byte. Slots whose u is 8 to 15 modulo 16 are left zero.
        """
        machine, grid = self.machine, self.grid
        matrix = np.vstack([aes.after_sbox(aes.bit_signs(), grid.prime), np.zeros((8, 256), np.int64)])
        turned = self.rotations(state, range(0, 16 * grid.stride, grid.stride))
        diagonals = (grid.by_character(matrix[_U % 16, (_U + step) % 256]) for step in range(16))
        boxed = machine.lower(self.total(map(machine.multiply_plain, turned, diagonals)), self.noise(ROUNDS))
        weighted = machine.multiply_plain(key, grid.of_bits(weights, 0))
        return machine.lower(machine.sum_of_products([(boxed, weighted)]), self.noise(ROUNDS) + self.product_bits)

    def total(self, terms: Iterable[Vector]) -> Vector:
        """Returns the sum of the terms. It may modify the first term in place."""
        return reduce(self.machine.accumulate, terms, None)

    def rotations(self, vector: Vector, offsets: Iterable[int]) -> list[Vector]:
        """Returns the vector rotated by each offset, chaining the few keyed rotations and reusing earlier results."""
        wanted, children = list(offsets), defaultdict(list)
        for offset, (source, step) in _routes(self.grid.steps, wanted).items():
            children[source].append((offset, step))
        found, waiting = {0: vector}, [0]
        while waiting:
            if branches := children[source := waiting.pop()]:
                reached, steps = zip(*branches, strict=True)
                found.update(zip(reached, self.machine.rotate(found[source], steps), strict=True))
                waiting += reached
            if source not in wanted:
                del found[source]
        return [found[offset] for offset in wanted]

    @cached_property
    def _sbox(self) -> Table:
        return aes.after_sbox(aes.characters(), self.grid.prime)

    def _sub_bytes(self, state: Vector) -> Vector:
        """Applies the S-box matrix, diagonal by diagonal, in baby steps and giant steps."""
        machine, grid = self.machine, self.grid
        babies, total = self.rotations(state, (step * grid.stride for step in _BABY_STEPS)), None
        for giant in range(240, -1, -16):
            total = total if total is None else machine.rotate(total, [16 * grid.stride])[0]
            for step, baby in zip(_BABY_STEPS, babies, strict=True):
                diagonal = grid.by_character(self._sbox[(_U - giant) % 256, (_U + step) % 256])
                total = machine.accumulate(total, machine.multiply_plain(baby, diagonal))
        return total

    def _moves(self, round: int, below: int) -> dict[int, Table]:
        """Returns rotations and masks that bring to each byte the one `below` rows down, times 3 if `below` is 1."""
        grid, here = self.grid, places(round)
        distances = np.zeros(16, np.int64)
        distances[here] = np.roll(here.reshape(4, 4), -below, 1).reshape(-1) - here
        tripled = grid.stride * (below == 1)
        return {grid.columns * x + tripled: grid.slots(distances == x) for x in set(distances.tolist())}


def _routes(steps: Sequence[int], wanted: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Maps each offset to compute to its source offset and rotation step. The nearest wanted offset is routed first."""
    routes: dict[int, tuple[int, int]] = {}
    while left := set(wanted) - {0, *routes}:
        paths: dict[int, dict[int, tuple[int, int]]] = {offset: {} for offset in (0, *routes)}
        while not (reached := left & paths.keys()):
            for (source, path), step in itertools.product(list(paths.items()), steps):
                paths.setdefault(source + step, path | {source + step: (source, step)})
        routes |= paths[min(reached, key=abs)]
    return routes
