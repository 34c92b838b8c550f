"""The tables of the survey that compares PALISADE with SEAL, for OpenFHE beside SEAL, on three vectors."""

import math
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

from tenseal import sealapi

from bench.measure import medians
from cipherpool_core.crypto import bfv
from harness.report import report

SIZES = (500, 1500, 2500, 3500, 4500)
PRIME, DEGREE, TOWERS, TOWER_BITS = 536_903_681, 16384, 4, 60
"""The survey's parameters."""

Rule = Callable[[Sequence[int]], int]
OPERATIONS: dict[str, tuple[str, Rule]] = {
    "Add": ("add", sum),
    "Multiply": ("multiply", math.prod),
    "Multiply, relinearising": ("multiply_and_relinearise", math.prod),
}


class OpenFhe:
    def __init__(self) -> None:
        fhe = bfv.library()
        wanted = fhe.CCParamsBFVRNS()
        wanted.SetPlaintextModulus(PRIME)
        wanted.SetRingDim(DEGREE)
        wanted.SetScalingModSize(TOWER_BITS)
        wanted.SetMultiplicativeDepth(3)
        wanted.SetKeySwitchTechnique(fhe.BV)
        wanted.SetMultiplicationTechnique(fhe.HPSPOVERQ)  # As in Cipherpool. The default would drop towers.
        self._cc = fhe.GenCryptoContext(wanted)
        for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE):
            self._cc.Enable(feature)
        assert round(math.log2(self._cc.GetModulus())) == TOWERS * TOWER_BITS
        self._keys = self._cc.KeyGen()
        self._cc.EvalMultKeyGen(self._keys.secretKey)

    def encode(self, values: list[int]) -> Any:
        return self._cc.MakePackedPlaintext(values)

    def encrypt(self, plaintext: Any) -> Any:
        return self._cc.Encrypt(self._keys.publicKey, plaintext)

    def decrypt(self, ciphertext: Any) -> Any:
        return self._cc.Decrypt(self._keys.secretKey, ciphertext)

    def slots(self, plaintext: Any) -> list[int]:
        return [value % PRIME for value in plaintext.GetPackedValue()]

    def add(self, a: Any, b: Any, c: Any) -> Any:
        total = self._cc.EvalAdd(a, b)
        self._cc.EvalAddInPlace(total, c)
        return total

    def multiply(self, a: Any, b: Any, c: Any) -> Any:
        return self._cc.EvalMultNoRelin(self._cc.EvalMultNoRelin(a, b), c)

    def multiply_and_relinearise(self, a: Any, b: Any, c: Any) -> Any:
        return self._cc.EvalMult(self._cc.EvalMult(a, b), c)


class Seal:
    def __init__(self) -> None:
        wanted = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
        wanted.set_poly_modulus_degree(DEGREE)
        wanted.set_plain_modulus(PRIME)
        # SEAL keeps the last prime for its keys, so ciphertexts have the others.
        wanted.set_coeff_modulus(sealapi.CoeffModulus.Create(DEGREE, [TOWER_BITS] * (TOWERS + 1)))
        context = sealapi.SEALContext(wanted, True, sealapi.SEC_LEVEL_TYPE.TC128)
        keys, public, self._square = sealapi.KeyGenerator(context), sealapi.PublicKey(), sealapi.RelinKeys()
        keys.create_public_key(public)
        keys.create_relin_keys(self._square)
        self._encoder, self._evaluator = sealapi.BatchEncoder(context), sealapi.Evaluator(context)
        self._encryptor = sealapi.Encryptor(context, public)
        self._decryptor = sealapi.Decryptor(context, keys.secret_key())
        assert self.encrypt(self.encode([0])).coeff_modulus_size() == TOWERS

    def encode(self, values: list[int]) -> Any:
        self._encoder.encode(values, plaintext := sealapi.Plaintext())
        return plaintext

    def encrypt(self, plaintext: Any) -> Any:
        self._encryptor.encrypt(plaintext, ciphertext := sealapi.Ciphertext())
        return ciphertext

    def decrypt(self, ciphertext: Any) -> Any:
        self._decryptor.decrypt(ciphertext, plaintext := sealapi.Plaintext())
        return plaintext

    def slots(self, plaintext: Any) -> list[int]:
        return list(self._encoder.decode_uint64(plaintext))

    def add(self, a: Any, b: Any, c: Any) -> Any:
        self._evaluator.add(a, b, total := sealapi.Ciphertext())
        self._evaluator.add_inplace(total, c)
        return total

    def multiply(self, a: Any, b: Any, c: Any) -> Any:
        self._evaluator.multiply(a, b, product := sealapi.Ciphertext())
        self._evaluator.multiply_inplace(product, c)
        return product

    def multiply_and_relinearise(self, a: Any, b: Any, c: Any) -> Any:
        self._evaluator.multiply(a, b, product := sealapi.Ciphertext())
        self._evaluator.relinearize_inplace(product, self._square)
        self._evaluator.multiply_inplace(product, c)
        self._evaluator.relinearize_inplace(product, self._square)
        return product


def checked_calls(library: OpenFhe | Seal, vectors: list[list[int]]) -> list[Callable[[], object]]:
    """One for each column of the table."""
    plaintexts = list(map(library.encode, vectors))
    ciphertexts = list(map(library.encrypt, plaintexts))
    calls = [partial(library.encrypt, plaintexts[0]), partial(library.decrypt, library.add(*ciphertexts))]
    for method, rule in OPERATIONS.values():
        calls.append(partial(getattr(library, method), *ciphertexts))
        wanted = [rule(values) % PRIME for values in zip(*vectors, strict=True)]
        assert library.slots(library.decrypt(calls[-1]()))[: len(wanted)] == wanted
    return [*calls]


def measure() -> list[list[str]]:
    libraries, draw, rows = (OpenFhe(), Seal()), random.Random(0), []
    for size in SIZES:
        vectors = [draw.choices(range(100, 1000), k=size) for _ in range(3)]
        pairs = zip(*(checked_calls(library, vectors) for library in libraries), strict=True)
        times = (medians(*pair, rounds=9) for pair in pairs)
        rows.append([f"{size:,}", *(f"{a * 1e3:.1f} / {b * 1e3:.1f} ({a / b:.2f})" for a, b in times)])
    return rows


def main() -> None:
    # SEAL has one thread. OpenFHE reads its number when it loads, so this takes a new process.
    with patch.dict("os.environ", OMP_NUM_THREADS="1"), ProcessPoolExecutor(1, get_context("spawn")) as process:
        rows = process.submit(measure).result()
    report("libraries", ("Values", "Encrypt", "Decrypt", *OPERATIONS), rows)
