"""BFV at the depth of AES: a large ring, rotations, and a modulus that shrinks as the noise grows.

With bfv.py, this is all that calls OpenFHE. Evaluation keys live in maps that the whole process shares.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np

from cipherpool_core.crypto import bfv
from cipherpool_core.crypto.bfv import Ciphertext, PublicKey, SecretKey, Slots
from cipherpool_core.errors import VerificationError

SWAP, SQUARE = "swap", "square"
KeyName = int | str
"""The name of an evaluation key: a rotation's number of slots, `SWAP` for the two halves, or `SQUARE` for products."""

ENVIRONMENT = {"GOMP_SPINCOUNT": "500000", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""The environment in which to start a dedicated process: threads spin briefly before sleeping, and pages are huge."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FLOOR_BITS = 16
"""The bits of noise that dropping a tower leaves, with some to spare."""

_FLOOD_SPARE_BITS = 8


@dataclass(frozen=True)
class DeepSuite(bfv.Suite):
    prime: int = 786433
    digits: int = 9
    special_towers: int = 3
    """The number of extra towers that key switching uses. They count towards the modulus for security."""

    def build(self, prime: int) -> "DeepContext":
        return DeepContext(self)

    @property
    def switching_key_bytes(self) -> int:
        return self.polynomials(2 * self.digits, self.towers + self.special_towers) + 2**16

    @property
    def ciphertext_bytes(self) -> int:
        return self.polynomials(2) + 2**16

    @property
    def public_key_bytes(self) -> int:
        return self.polynomials(2, self.towers + self.special_towers) + 2**16

    @property
    def shrunk_bytes(self) -> int:
        return self.polynomials(2, 1) + 2**16


DEEP = DeepSuite(65536, 27, 58, 39, floods=False)


@bfv.one_thread_at_a_time
class DeepContext(bfv.Context):
    suite: DeepSuite

    def __init__(self, suite: DeepSuite) -> None:
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            # Each operation makes and frees hundreds of towers, which would otherwise be faulted in afresh.
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)
            mallopt(_M_MMAP_THRESHOLD, 1 << 23)
        super().__init__(suite.prime, suite)
        self._swap: Any = None
        self.installed: object = None
        """The caller's name for the evaluation keys that it has installed. They take seconds to load."""

    def _choose(self, wanted: Any) -> None:
        fhe = bfv.library()
        wanted.SetRingDim(self.suite.ring)
        wanted.SetKeySwitchTechnique(fhe.HYBRID)
        wanted.SetNumLargeDigits(self.suite.digits)
        wanted.SetPREMode(fhe.INDCPA)

    def _modulus(self) -> tuple[int, int]:
        """Counts the towers from the size of a public key, which has them all: OpenFHE's float modulus overflows."""
        suite = self.suite
        towers = len(bfv.dump(self.key_pair()[0])) // (16 * suite.ring) - suite.special_towers
        return towers, towers * suite.tower_bits + 60 * suite.special_towers

    # Evaluation keys

    def make_key(self, secret: SecretKey, name: KeyName) -> bytes:
        try:
            if name == SQUARE:
                return bfv.dump(self.relinearisation_key(secret))
            return bfv.dump(self._cc.EvalAutomorphismKeyGen(secret, [self._automorphism(name)]))
        finally:
            self.forget_keys()

    def install_key(self, name: KeyName, blob: bytes, under: PublicKey) -> None:
        if name == SQUARE:
            self._cc.InsertEvalMultKey([self.load_rekey(blob, under)])
        else:
            keys = self._load(bfv.library().DeserializeEvalKeyMapString, blob, "rotation key")
            self._cc.InsertEvalAutomorphismKey(keys, bfv.tag(under))
            self._swap = keys if name == SWAP else self._swap

    def forget_keys(self) -> None:
        self._swap = self.installed = None
        bfv.library().ClearEvalMultKeys()
        self._cc.ClearEvalAutomorphismKeys()

    def _automorphism(self, name: KeyName) -> int:
        order = 2 * self.suite.ring
        return pow(5, name, order) if isinstance(name, int) else order - 1

    # Operations for the circuit. A vector has two halves, and a rotation moves each to the left.

    def rotate(self, ciphertext: Ciphertext, steps: Sequence[int]) -> list[Ciphertext]:
        """Returns a rotation by each of `steps`. The rotations share the costly first half of key switching."""
        digits, order = self._cc.EvalFastRotationPrecompute(ciphertext), 2 * self.suite.ring
        return [self._cc.EvalFastRotation(ciphertext, step % (order // 4), order, digits) for step in steps]

    def swap(self, ciphertext: Ciphertext) -> Ciphertext:
        return Ciphertext(self._cc.EvalAutomorphism(ciphertext, self._automorphism(SWAP), self._swap))

    def multiply_plain(self, ciphertext: Ciphertext, slots: Slots) -> Ciphertext:
        return Ciphertext(self._cc.EvalMult(ciphertext, self._plaintext(slots, _level(ciphertext))))

    def add_plain(self, ciphertext: Ciphertext, slots: Slots) -> Ciphertext:
        return Ciphertext(self._cc.EvalAdd(ciphertext, self._plaintext(slots, _level(ciphertext))))

    def sum_of_products(self, pairs: Sequence[tuple[Ciphertext, Ciphertext]]) -> Ciphertext:
        level = max(_level(x) for pair in pairs for x in pair)  # Factors at two levels would give garbage.
        products = (self.multiply(self._at(left, level), self._at(right, level)) for left, right in pairs)
        return Ciphertext(self._cc.Relinearize(reduce(self.add, products)))

    def lower(self, ciphertext: Ciphertext, noise_bits: float) -> Ciphertext:
        """Drops the towers that hold only noise, which makes all that follows cheaper."""
        return self._at(ciphertext, min(self.suite.towers - 2, int(noise_bits - _FLOOR_BITS) // self.suite.tower_bits))

    def _at(self, ciphertext: Ciphertext, level: int) -> Ciphertext:
        if level <= _level(ciphertext):
            return ciphertext
        lowered: Any = self.shrink(ciphertext, self.suite.towers - level)
        lowered.SetLevel(level)  # OpenFHE's compression does not set the level under BFV.
        return Ciphertext(lowered)

    def flood(self, ciphertext: Ciphertext, key: PublicKey, mask: Slots | None = None) -> Ciphertext:
        """Floods with noise that is made from plaintexts, since OpenFHE's flooding mode does not build at this depth.

        Adding a plaintext m adds [-Qm]_t / t modulo Q. Times t, that leaves a polynomial whose coefficients are uniform
        below t if m is uniform. Horner's rule makes those the digits of noise that is uniform below a power of t.
        """
        ring, room = self.suite.ring, (self.suite.towers - _level(ciphertext)) * self.suite.tower_bits
        noise = self.subtract(ciphertext, ciphertext)
        for _ in range(int((room - _FLOOD_SPARE_BITS) / np.log2(self.prime)) - 1):
            noise = self._times_prime(self.add_plain(noise, self.uniform(ring)))
        fresh = self._at(self.encrypt(key, np.zeros(ring, np.int64) if mask is None else mask), _level(ciphertext))
        return self.add(self.add(ciphertext, fresh), noise)

    def _times_prime(self, ciphertext: Ciphertext) -> Ciphertext:
        product = ciphertext
        for bit in f"{self.prime:b}"[1:]:
            product = self.add(product, product)
            product = self.add(product, ciphertext) if bit == "1" else product
        return product

    def load_own(self, blob: bytes, under: PublicKey | SecretKey) -> Ciphertext:
        """Loads a ciphertext at any level."""
        return self.load_ciphertext(blob, under, shrunk=True)

    def load_fresh(self, blob: bytes, under: PublicKey) -> Ciphertext:
        if _level(ciphertext := self.load_own(blob, under)) or len(blob) < self.suite.polynomials(2) - 2**14:
            raise VerificationError("A ciphertext has a smaller modulus than this study's.")
        return ciphertext


def _level(ciphertext: Any) -> int:
    return int(ciphertext.GetLevel())


def context(suite: DeepSuite) -> DeepContext:
    return cast(DeepContext, bfv.context(suite.prime, suite))
