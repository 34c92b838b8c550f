"""BFV with proxy re-encryption. Only this module and deep_bfv.py call OpenFHE.

A malformed blob can abort the process, and a call cannot be interrupted, so servers use it in workers only.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, wraps
from typing import Any, NewType, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from cipherpool_core.errors import UnavailableError, VerificationError

Slots = NDArray[np.int64]
Ciphertext = NewType("Ciphertext", object)
PublicKey = NewType("PublicKey", object)
SecretKey = NewType("SecretKey", object)
ReKey = NewType("ReKey", object)
Given = ParamSpec("Given")
Made = TypeVar("Made")

RING = 16384
_HEADER = 8192
_LOCK = threading.RLock()
"""OpenFHE releases the GIL, but does not guard what the process shares: its contexts, tables and evaluation keys."""


def _locked(function: Callable[Given, Made]) -> Callable[Given, Made]:
    @wraps(function)
    def alone(*arguments: Given.args, **named: Given.kwargs) -> Made:
        with _LOCK:
            return function(*arguments, **named)

    return alone


def one_thread_at_a_time(cls: type[Made]) -> type[Made]:
    """Makes each method of a class hold the lock on OpenFHE."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method):
            setattr(cls, name, _locked(method))
    return cls


@dataclass(frozen=True)
class Suite:
    """A set of parameters. Each has a test that measures the noise left by the worst circuit that it admits."""

    ring: int
    towers: int
    """The number of primes in the ciphertext modulus."""

    tower_bits: int
    depth: int
    """The multiplicative depth that OpenFHE is asked for, so that it picks this ring and these towers."""

    floods: bool = True
    """Whether OpenFHE's noise flooding is on. Flooding noise fills all the towers but one."""

    packs_slots: bool = True
    """Whether vectors are packed in slots. If not, they are polynomial coefficients, and products are convolutions."""

    def build(self, prime: int) -> "Context":
        return Context(prime, self)

    def polynomials(self, count: int, towers: int | None = None) -> int:
        """Returns the largest size, in bytes, of a serialised object of `count` polynomials."""
        return count * self.ring * (towers or self.towers) * 8 + _HEADER

    @property
    def ciphertext_bytes(self) -> int:
        """The largest size of a ciphertext, in bytes. A public key has the same size."""
        return self.polynomials(2)

    @property
    def switching_key_bytes(self) -> int:
        return self.polynomials(2 * self.towers)


BY_DEPTH = {depth: Suite(RING, 3 + depth, 60, depth) for depth in range(1, 5)}
"""The suites by depth: the number of multiplications in a row, by a ciphertext or by a plain vector."""

POOLED = BY_DEPTH[2]
"""The suite for pooled totals. One level is for re-encryption's noise, for which OpenFHE's estimate leaves no room."""

CONVOLVING = replace(BY_DEPTH[1], packs_slots=False)

STORED = Suite(8192, 4, 54, 3, floods=False)
"""The suite for stored tables. It does not flood, since only the owner of the inputs decrypts."""

PRIMES = (
    *(2147352577, 2146959361, 2146041857, 2145976321, 2144796673, 2144468993),
    *(2144010241, 2143092737, 2142830593, 2142502913, 2142044161, 2138767361),
)
"""Plaintext moduli: the largest primes below 2^31 that allow packing. Wider ones decrypt wrongly once
flooded, so wide values use several side by side."""

MAX_MODULUS_BITS = {8192: 218, 16384: 438, 32768: 881, 65536: 1747}
"""The largest modulus in bits, by ring degree, for 128-bit classical security with a ternary secret. The figures are
from HomomorphicEncryption.org, except the last, which is from OpenFHE's table."""


@cache
def library() -> Any:
    # Its threads otherwise spin between calls, and starve the other roles on the same machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        import openfhe
    except (ImportError, OSError) as error:
        raise UnavailableError(
            f"OpenFHE does not load in Python {sys.version_info.major}.{sys.version_info.minor} here: {error}",
            "It needs Linux on x86-64 with libgomp, and Python 3.10 (glibc 2.35+) or 3.12 (glibc 2.38+). "
            "The protocols prio and unlynx do without it. "
            "For the others, run the client from Cipherpool's container image, with the same identity folder.",
        ) from None
    return openfhe


def check_security(ring: int, modulus_bits: int) -> None:
    if modulus_bits > MAX_MODULUS_BITS.get(ring, 0):
        raise VerificationError(f"BFV with degree {ring} and a {modulus_bits}-bit modulus is below 128-bit security.")


@one_thread_at_a_time
class Context:
    """BFV modulo one plaintext prime. It is always built here: a blob's own parameters are never adopted."""

    def __init__(self, prime: int, suite: Suite) -> None:
        fhe = library()
        wanted = fhe.CCParamsBFVRNS()
        wanted.SetPlaintextModulus(prime)
        wanted.SetSecurityLevel(fhe.HEStd_128_classic)
        # The default technique drops towers as it sees fit, which spends the room between the noise and the flood.
        wanted.SetMultiplicationTechnique(fhe.HPSPOVERQ)
        wanted.SetScalingModSize(suite.tower_bits)
        wanted.SetMultiplicativeDepth(suite.depth)
        if suite.floods:
            wanted.SetMultipartyMode(fhe.NOISE_FLOODING_MULTIPARTY)
        self.prime, self.suite = prime, suite
        self._choose(wanted)
        self._cc = fhe.GenCryptoContext(wanted)
        for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.PRE, fhe.MULTIPARTY):
            self._cc.Enable(feature)
        ring, (towers, bits) = self._cc.GetRingDimension(), self._modulus()
        check_security(ring, bits)
        if (ring, towers) != (suite.ring, suite.towers):
            raise UnavailableError("This build of OpenFHE picks parameters that Cipherpool has not tested.")

    def _choose(self, wanted: Any) -> None:
        wanted.SetKeySwitchTechnique(library().BV)

    def _modulus(self) -> tuple[int, int]:
        """Returns the number of towers in a ciphertext, and the modulus size in bits that counts for security."""
        bits = int(self._cc.GetModulus()).bit_length()
        return round(bits / self.suite.tower_bits), bits

    def key_pair(self) -> tuple[PublicKey, SecretKey]:
        pair = self._cc.KeyGen()
        return pair.publicKey, pair.secretKey

    def encrypt(self, key: PublicKey | SecretKey, slots: Slots) -> Ciphertext:
        return Ciphertext(self._cc.Encrypt(key, self._plaintext(slots)))

    def decrypt(self, key: SecretKey, ciphertext: Ciphertext) -> Slots:
        plain = self._cc.Decrypt(key, ciphertext)
        values = plain.GetPackedValue() if self.suite.packs_slots else plain.GetCoefPackedValue()
        return np.array(values, dtype=np.int64) % self.prime

    def rekey(self, source: SecretKey, target: PublicKey) -> ReKey:
        """Returns a key that is in effect the source key encrypted to the target, whose holder must never get it."""
        return ReKey(self._cc.ReKeyGen(source, target))

    def reencrypt(self, ciphertext: Ciphertext, key: ReKey) -> Ciphertext:
        return Ciphertext(self._cc.ReEncrypt(ciphertext, key))

    def add(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        return Ciphertext(self._cc.EvalAdd(left, right))

    def accumulate(self, total: Ciphertext | None, term: Ciphertext) -> Ciphertext:
        """Adds `term` to `total` in place and returns `total`, or returns `term` if there is no total yet.

        `add` copies its left operand. For one that stems from a loaded ciphertext, that takes ten times the addition.
        """
        if total is None:
            return term
        self._cc.EvalAddInPlace(total, term)
        return total

    def subtract(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        return Ciphertext(self._cc.EvalSub(left, right))

    def add_plain(self, ciphertext: Ciphertext, slots: Slots) -> Ciphertext:
        return Ciphertext(self._cc.EvalAdd(ciphertext, self._plaintext(slots)))

    def multiply_plain(self, ciphertext: Ciphertext, slots: Slots) -> Ciphertext:
        return Ciphertext(self._cc.EvalMult(ciphertext, self._plaintext(slots)))

    def multiply(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        """Returns a product that, until relinearised, can only be multiplied, added to other products, or decrypted.

        OpenFHE holds it in another form, and aborts the process if it meets a plain vector.
        """
        return Ciphertext(self._cc.EvalMultNoRelin(left, right))

    def relinearisation_key(self, key: SecretKey) -> ReKey:
        self._cc.EvalMultKeyGen(key)
        try:
            return ReKey(self._cc.GetEvalMultKeyVector(tag(key))[0])
        finally:
            library().ClearEvalMultKeys()

    def relinearise(self, product: Ciphertext, key: ReKey) -> Ciphertext:
        """Relinearises `product` in place, and returns it."""
        self._cc.InsertEvalMultKey([key])  # OpenFHE takes it from a map that the whole process shares.
        try:
            self._cc.RelinearizeInPlace(product)
        finally:
            library().ClearEvalMultKeys()
        return product

    def shrink(self, ciphertext: Ciphertext, towers: int = 1) -> Ciphertext:
        """Drops all but `towers` towers, as in PREFHE's dimension reduction. The result can only be decrypted."""
        return Ciphertext(self._cc.Compress(ciphertext, towers))

    def flood(self, ciphertext: Ciphertext, key: PublicKey, mask: Slots | None = None) -> Ciphertext:
        """Hides how a ciphertext was made from whoever decrypts it, and adds `mask`. Only additions may follow.

        Its noise depends on the inputs. OpenFHE has no call that floods BFV, but the partial decryption
        of an all-zero ciphertext, under any key, is pure flooding noise.
        """
        fresh = self.encrypt(key, np.zeros(1, dtype=np.int64) if mask is None else mask)
        noise = self._cc.MultipartyDecryptMain([self.subtract(fresh, fresh)], self._any_key)[0]
        noise.SetKeyTag(tag(fresh))
        return self.accumulate(self.accumulate(fresh, ciphertext), noise)

    @cached_property
    def _any_key(self) -> SecretKey:
        return self.key_pair()[1]

    def uniform(self, count: int, low: int = 0) -> Slots:
        """Returns values uniform in `low..prime - 1`, by rejection sampling from the operating system's randomness."""
        values, spare = np.empty(0, dtype=np.int64), 32 - self.prime.bit_length()
        while len(values) < count:
            drawn = np.frombuffer(os.urandom(4 * count), dtype=np.uint32).astype(np.int64) >> spare
            values = np.concatenate([values, drawn[(drawn >= low) & (drawn < self.prime)]])
        return values[:count]

    def load_public_key(self, blob: bytes) -> PublicKey:
        return PublicKey(self._load(library().DeserializePublicKeyString, blob, "public key"))

    def load_secret_key(self, blob: bytes) -> SecretKey:
        return SecretKey(self._load(library().DeserializePrivateKeyString, blob, "secret key"))

    def load_rekey(self, blob: bytes, target: PublicKey) -> ReKey:
        key = self._load(library().DeserializeEvalKeyString, blob, "switching key")
        if tag(key) != tag(target):
            raise VerificationError("A switching key is not for its recipient.")
        return ReKey(key)

    def load_ciphertext(
        self, blob: bytes, under: PublicKey | SecretKey | Ciphertext | None, factors: int = 1, shrunk: bool = False
    ) -> Ciphertext:
        """Loads and checks a ciphertext, which may be an unrelinearised product of up to `factors` ciphertexts."""
        ciphertext = self._load(library().DeserializeCiphertextString, blob, "ciphertext")
        if (under and tag(ciphertext) != tag(under)) or not 2 <= ciphertext.NumberCiphertextElements() <= factors + 1:
            raise VerificationError("A ciphertext is not under this study's key.")
        if factors == 1 and not shrunk and len(blob) < self.suite.ciphertext_bytes - _HEADER:
            raise VerificationError("A ciphertext has a smaller modulus than this study's.")
        return Ciphertext(ciphertext)

    def _plaintext(self, slots: Slots, level: int = 0) -> Any:
        half = self.prime // 2
        encode = self._cc.MakePackedPlaintext if self.suite.packs_slots else self._cc.MakeCoefPackedPlaintext
        return encode((slots + half) % self.prime - half, 1, level)

    def _load(self, parse: Any, blob: bytes, what: str) -> Any:
        fhe = library()
        fhe.DisablePrecomputeCRTTablesAfterDeserializaton()  # This context has its tables already.
        try:
            loaded = parse(blob, fhe.BINARY)
            # A re-encryption key does not show its context. OpenFHE compares it on use.
            if not hasattr(loaded, "GetCryptoContext") or loaded.GetCryptoContext() is self._cc:
                return loaded
        except (RuntimeError, ValueError, MemoryError):
            pass
        finally:
            fhe.EnablePrecomputeCRTTablesAfterDeserializaton()
        # OpenFHE has cached the foreign context without tables, and would hand it out later.
        fhe.ReleaseAllContexts()
        context.cache_clear()
        raise VerificationError(f"A {what} is malformed, or was not made with this study's parameters.")


@cache
def context(prime: int, suite: Suite = POOLED) -> Context:
    """Returns a cached context. All suites share the cache, since a blob with foreign parameters voids them all."""
    return suite.build(prime)


@_locked
def dump(item: Ciphertext | PublicKey | ReKey) -> bytes:
    return bytes(library().Serialize(item, library().BINARY))


@_locked
def dump_secret_key(key: SecretKey) -> bytes:
    return bytes(library().Serialize(key, library().BINARY))


def tag(item: Any) -> str:
    return str(item.GetKeyTag())
