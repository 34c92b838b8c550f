"""Table I and Figure 7 of the paper on a bank's transactions: keys and ciphertexts by ring degree, beside TenSEAL's."""

import math

import numpy as np
import tenseal

from bench.studies.stored import HIGH, PLAIN_MODULUS
from cipherpool_core.crypto import bfv
from harness.report import Row, figure, report

VALUES = 500_000
PAPER_MEGABYTES = {4096: 8.24, 8192: 69.6, 16384: 568}
SUITES = {suite.ring: suite for suite in (bfv.STORED, bfv.POOLED)}


def megabytes(*sizes: int) -> list[str]:
    return [f"{figure(size / 1e6)} MB" for size in sizes]


def ours(suite: bfv.Suite) -> list[str]:
    context = bfv.context(bfv.PRIMES[0], suite)
    public, secret = context.key_pair()
    keys = len(bfv.dump(public)) + len(bfv.dump(context.relinearisation_key(secret)))
    ciphertext = len(bfv.dump(context.encrypt(public, np.random.default_rng(0).integers(HIGH, size=suite.ring))))
    return megabytes(keys, ciphertext, ciphertext * math.ceil(VALUES / suite.ring))


def theirs(degree: int) -> list[str]:
    context, batch = tenseal.context(tenseal.SCHEME_TYPE.BFV, degree, PLAIN_MODULUS), degree // 2
    context.generate_galois_keys()
    ciphertext = len(tenseal.bfv_vector(context, np.random.default_rng(0).integers(HIGH, size=batch)).serialize())
    return megabytes(len(context.serialize()), ciphertext, ciphertext * math.ceil(VALUES / batch))


def main() -> None:
    rows: list[Row] = []
    for degree, paper in PAPER_MEGABYTES.items():
        rows.append((f"{degree:,}", "TenSEAL", *theirs(degree), f"{paper} MB"))
        if degree in SUITES:
            rows.append((f"{degree:,}", "Cipherpool", *ours(SUITES[degree]), ""))
    report(
        "sizes", ("Degree", "Whose", "Public keys", "One ciphertext", f"{VALUES:,} values", "The paper's keys"), rows
    )
