"""A batch of 16 blocks of AES under encryption, beside a plain implementation of the same method.

The peer is not part of this project. AES_PEER names its file, which has the classes BFV and AES.
"""

import importlib.util
import os
import secrets
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from bench.measure import peak_megabytes
from cipherpool_core.crypto import deep_bfv
from cipherpool_core.protocols.prefhe_aes.circuit import Circuit, Grid
from harness.report import Row, report, verdict

SUITE = deep_bfv.DEEP
KEYS = [secrets.token_bytes(16) for _ in range(2)]
COUNTERS = [secrets.token_bytes(16) for _ in range(16)]
Figures = tuple[float, float, float, float]


def keystream() -> list[list[int]]:
    """Two parties, with eight blocks each."""
    ciphers = [Cipher(algorithms.AES(key), modes.ECB()).encryptor() for key in KEYS]
    return [list(ciphers[at // 8].update(block)) for at, block in enumerate(COUNTERS)]


def ours() -> Figures:
    context, grid = deep_bfv.context(SUITE), Grid(SUITE.ring, SUITE.prime)
    public, secret = context.key_pair()
    blobs = {name: context.make_key(secret, name) for name in grid.keys}
    for name in grid.keys:
        context.install_key(name, blobs.pop(name), public)
    enrolled = [(x, context.encrypt(public, grid.enrolment(key, x)[0])) for x, key in zip((7, 15), KEYS, strict=True)]
    circuit, unpacking = Circuit(context, grid, SUITE.tower_bits), time.perf_counter()
    keys = [circuit.round_key(round, enrolled, 8) for round in range(11)]
    started, used = time.perf_counter(), time.process_time()
    state = circuit.begin(keys[0], np.array(list(map(list, COUNTERS))))
    for round in range(1, 10):
        state = circuit.round(round, state, keys[round])
    state = circuit.last_round(state, keys[10], np.ones((16, 8, 16), np.int64))
    spent = (time.perf_counter() - started, time.process_time() - used, started - unpacking, peak_megabytes())
    signs = np.zeros(16 * 128 + 1, np.int64)
    np.add.at(signs, grid.of_bits(np.arange(16 * 128).reshape(16, 8, 16), -1), context.decrypt(secret, state))
    assert np.packbits(signs[:-1].reshape(16, 8, 16) % grid.prime != 1, 1, "little")[:, 0].tolist() == keystream()
    return spent


def peer(path: str) -> Figures:
    os.environ["OMP_NUM_THREADS"] = "1"
    spec = importlib.util.spec_from_file_location("peer", path)
    assert spec
    assert spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    backend = module.BFV(SUITE.ring, SUITE.prime, SUITE.depth, SUITE.digits, True, SUITE.tower_bits)
    cipher = module.AES(backend)
    backend.keygen(cipher.steps)
    unpacking = time.perf_counter()
    keys = [cipher.unpack([backend.enc(slots) for slots in cipher.key_slots(key)]) for key in KEYS]
    started, used = time.perf_counter(), time.process_time()
    state = cipher.decrypt([(keys[at // 8], block, bytes(16)) for at, block in enumerate(COUNTERS)])
    spent = (time.perf_counter() - started, time.process_time() - used, started - unpacking, peak_megabytes())
    assert cipher.read(backend.dec(state)).tolist() == keystream()
    return spent


def cells(figures: Figures) -> list[str]:
    *times, megabytes = figures
    return [*(f"{x:,.0f} s" for x in times), f"{megabytes / 1e3:.1f} GB"]


def main() -> None:
    with mock.patch.dict(os.environ, deep_bfv.ENVIRONMENT), ProcessPoolExecutor(1, get_context("spawn")) as own:
        mine = own.submit(ours).result()
    ratio: Row = ("unknown", "")
    theirs: Row = ("not run, without `AES_PEER`", "", "", "")
    if path := os.environ.get("AES_PEER"):
        with ProcessPoolExecutor(1, get_context("spawn")) as own:
            found = own.submit(peer, path).result()
        ratio, theirs = verdict(mine[0] / found[0], 0.5), cells(found)
    report(
        "aes",
        ("", "Ten rounds", "CPU time", "Unpacking both parties' keys", "Peak memory", "Ratio", "Target"),
        [("Cipherpool, on every core", *cells(mine), *ratio), ("The peer, on one thread", *theirs, "", "")],
    )
