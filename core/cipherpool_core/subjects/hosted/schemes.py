"""The host's arithmetic, under each homomorphic scheme. The client's is in client.py."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.crypto import bfv, paillier
from cipherpool_core.crypto.paillier import from_bytes
from cipherpool_core.errors import VerificationError
from cipherpool_core.subjects.hosted.facts import NULL
from cipherpool_core.subjects.hosted.query import Hosted, Total, Work

Item = TypeVar("Item")
Values = NDArray[np.int64]
TARGET = bfv.RING - 1
"""The coefficient of a product that is the inner product, if one factor is reversed."""


def counted_out(items: list[Item], count: int) -> list[Item]:
    if len(items) != count:
        raise VerificationError("A message has the wrong number of ciphertexts or keys.")
    return items


@dataclass(frozen=True)
class Paillier:
    work: Work

    @property
    def total_bytes(self) -> int:
        return self.work.query.key_bits // 4

    @property
    def chunk_bytes(self) -> int:
        return self.work.chunk_rows * self.total_bytes

    def upload_bytes(self, rows: int, weighted: bool) -> int:
        return rows * self.total_bytes

    def fold(
        self, key: list[bytes], chunk: list[bytes], table: Hosted, values: Values, totals: Sequence[Total]
    ) -> list[list[bytes]]:
        """Returns the paper's product of E(I_i)^x_i, for each total."""
        public, (packed,) = self._public(key), counted_out(chunk, 1)
        if len(packed) != len(values) * public.width:
            raise VerificationError("A chunk does not have one ciphertext for each of its rows.")
        plain = values.tolist()
        vectors = [([0 if x == NULL else x**t.power for x in plain], max(1, table.bits * t.power)) for t in totals]
        products = zip(public.inner_products(packed, vectors), totals, strict=True)
        return [[public.dump(pow(x, self.work.scale(table) ** t.power, public.square))] for x, t in products]

    def add(self, key: list[bytes], parts: Sequence[list[bytes]], total: Total) -> list[bytes]:
        public = self._public(key)
        return [public.dump(reduce(lambda x, part: x * from_bytes(part[0]) % public.square, parts, 1))]

    def finish(self, key: list[bytes], part: list[bytes] | None, total: Total, blind: int) -> list[bytes]:
        """Re-randomises, blinds modulo M, and fills the rest of the plaintext with a random multiple of M.

        The part may be negative, and is smaller in size than M, so the sum stays between 0 and n.
        """
        public, modulus = self._public(key), self.work.modulus(total)
        filling = modulus * (1 + secrets.randbelow(public.n // modulus - 3))
        return [public.dump((from_bytes(part[0]) if part else 1) * public.encrypt(blind + filling) % public.square)]

    def _public(self, key: list[bytes]) -> paillier.PublicKey:
        return paillier.PublicKey(from_bytes(counted_out(key, 1)[0]), self.work.query.key_bits)


@dataclass(frozen=True)
class Bfv:
    work: Work

    @property
    def total_bytes(self) -> int:
        return max(len(self.work.lanes(vector)) for vector in self.work.vectors) * bfv.CONVOLVING.ciphertext_bytes

    @property
    def chunk_bytes(self) -> int:
        return self.work.chunk_rows // bfv.RING * self.total_bytes

    def upload_bytes(self, rows: int, weighted: bool) -> int:
        return -(-rows // bfv.RING) * len(self.work.lanes(weighted)) * bfv.CONVOLVING.ciphertext_bytes

    def fold(
        self, key: list[bytes], chunk: list[bytes], table: Hosted, values: Values, totals: Sequence[Total]
    ) -> list[list[bytes]]:
        """Returns each total's inner product. A chunk has, prime by prime, a ciphertext for each `bfv.RING` rows."""
        primes, rings = self.work.lanes(totals[0].weighted), -(-len(values) // bfv.RING)
        blobs = iter(counted_out(chunk, len(primes) * rings))
        backwards = np.pad(values, (0, -len(values) % bfv.RING), constant_values=NULL).reshape(rings, -1)[:, ::-1]
        found: list[list[bytes]] = [[] for _ in totals]
        for prime in primes:
            context = bfv.context(prime, bfv.CONVOLVING)
            picks = [context.load_ciphertext(next(blobs), None)]
            picks += [context.load_ciphertext(next(blobs), picks[0]) for _ in range(1, rings)]
            scaled = backwards % prime * (self.work.scale(table) % prime) % prime
            for total, lanes in zip(totals, found, strict=True):
                if prime in self.work.primes(total):
                    factors = np.where(backwards == NULL, 0, scaled**total.power % prime)
                    lanes.append(bfv.dump(reduce(context.add, map(context.multiply_plain, picks, factors))))
        return found

    def add(self, key: list[bytes], parts: Sequence[list[bytes]], total: Total) -> list[bytes]:
        sums = []
        for lane, prime in enumerate(self.work.primes(total)):
            context = bfv.context(prime, bfv.CONVOLVING)
            first = context.load_ciphertext(parts[0][lane], None)
            sums.append(
                bfv.dump(reduce(context.add, (context.load_ciphertext(x[lane], first) for x in parts[1:]), first))
            )
        return sums

    def finish(self, key: list[bytes], part: list[bytes] | None, total: Total, blind: int) -> list[bytes]:
        """Blinds the target coefficient and masks the others, which are inner products too, with the rows shifted."""
        lanes = []
        counted_out(key, max(len(self.work.lanes(vector)) for vector in self.work.vectors))
        for lane, prime in enumerate(self.work.primes(total)):
            context = bfv.context(prime, bfv.CONVOLVING)
            public, mask = context.load_public_key(key[lane]), context.uniform(bfv.RING)
            mask[TARGET] = blind % prime
            own = context.load_ciphertext(part[lane], public) if part else context.encrypt(public, 0 * mask)
            lanes.append(bfv.dump(context.flood(own, public, mask)))
        return lanes


def scheme_of(work: Work) -> Paillier | Bfv:
    return Paillier(work) if work.query.scheme == "paillier" else Bfv(work)
