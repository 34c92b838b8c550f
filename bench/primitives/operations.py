"""Figures 4 to 6 of the paper on a bank's transactions: each operation on whole columns, beside TenSEAL and NumPy."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tenseal

from bench.measure import medians, on_one_core
from bench.studies.stored import BATCH, DEGREE, HIGH, PLAIN_MODULUS, ROWS
from cipherpool_core.crypto import bfv
from harness.report import Row, figure, report


def each(operation: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    return list(map(operation, *columns))


def measure() -> None:
    context = bfv.context(bfv.PRIMES[0], bfv.STORED)
    peer = tenseal.context(tenseal.SCHEME_TYPE.BFV, DEGREE, PLAIN_MODULUS, n_threads=1)
    public, secret = context.key_pair()
    square = context.relinearisation_key(secret)
    plain = np.random.default_rng(0).integers(HIGH + 1, size=(2, ROWS))
    slots = [np.split(column, range(context.suite.ring, ROWS, context.suite.ring)) for column in plain]
    batches = [[batch.tolist() for batch in np.split(column, range(BATCH, ROWS, BATCH))] for column in plain]
    encrypt, peer_encrypt = partial(context.encrypt, public), partial(tenseal.bfv_vector, peer)
    decrypt, peer_decrypt = partial(context.decrypt, secret), operator.methodcaller("decrypt")
    ours, theirs = [each(encrypt, x) for x in slots], [each(peer_encrypt, x) for x in batches]

    def multiply(left: bfv.Ciphertext, right: bfv.Ciphertext) -> bfv.Ciphertext:
        return context.relinearise(context.multiply(left, right), square)

    def row(name: str, *rivals: Callable[[], object]) -> Row:
        mine, other, *clear = (x * 1e3 for x in medians(*rivals, warm=False))
        in_the_clear = f"{clear[0]:.3f} ms" if clear else ""
        return name, f"{figure(mine)} ms", f"{figure(other)} ms", figure(mine / other), in_the_clear

    rows = [row("Encrypt", partial(each, encrypt, slots[0]), partial(each, peer_encrypt, batches[0]))]
    for name, operation, rule, second in (
        ("Add", context.add, operator.add, 1),
        ("Subtract", context.subtract, operator.sub, 1),
        ("Multiply", multiply, operator.mul, 1),
        ("Square", multiply, operator.mul, 0),
    ):
        mine, other = partial(each, operation, ours[0], ours[second]), partial(each, rule, theirs[0], theirs[second])
        clear = partial(rule, plain[0], plain[second])
        assert np.array_equal(np.concatenate(each(decrypt, mine()))[:ROWS], clear() % context.prime)
        assert np.array_equal(np.concatenate(each(peer_decrypt, other())), clear())
        rows.append(row(name, mine, other, clear))
    rows.append(row("Decrypt", partial(each, decrypt, ours[0]), partial(each, peer_decrypt, theirs[0])))
    report("operations", ("Operation", "Cipherpool", "TenSEAL", "Ratio", "NumPy, in the clear"), rows)


def main() -> None:
    on_one_core(measure)
