"""Table 2 of the PREFHE paper: what one multiplication costs each role, beside the bare OpenFHE calls.

The question is how many keys two tables share, which is one product of two ciphertexts and nothing else.
"""

import random
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from bench.solo import Solo
from bench.studies.join import COLUMNS, study
from cipherpool._internal.offline import read_rows
from cipherpool_core.crypto import bfv
from cipherpool_core.plan.encode.rows import Rows
from cipherpool_core.protocols.prefhe import evaluator, keys, keyserver, party, recipient
from cipherpool_core.protocols.prefhe.layout import ROOM
from cipherpool_core.protocols.prefhe.messages import schedule_of
from cipherpool_core.runtime.roles import EVALUATOR, KEYSERVER
from harness.report import report, verdict

ROUNDS = 21
PAPER = {
    "a": ("Client", 24.9),
    EVALUATOR: ("Server 1, the evaluator", 19.2),
    KEYSERVER: ("Server 2, the key server", 27.7),
}


class Clock:
    """Seconds by role, over one run of the protocol."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = dict.fromkeys((*COLUMNS, EVALUATOR, KEYSERVER), 0.0)

    @contextmanager
    def __call__(self, role: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[role] += time.perf_counter() - started


def real_steps(solo: Solo, rows: Mapping[str, Rows], wanted: int) -> Clock:
    clock = Clock()
    solo.restart()
    for name in COLUMNS:
        with clock(name):
            solo.run(name, recipient.make_recipient_key)
    solo.approve()
    for name, step in (
        (KEYSERVER, keys.make_common_key),
        *((name, party.encrypt) for name in COLUMNS),
        (KEYSERVER, keyserver.make_reencryption_keys),
        (EVALUATOR, evaluator.evaluate_and_reencrypt),
        *((name, recipient.decrypt) for name in COLUMNS),
    ):
        with clock(name):
            release = solo.run(name, step, rows.get(name))
        assert step is not recipient.decrypt or (release and release.totals == [wanted])
    return clock


def bare_calls(cc: Any, vectors: Mapping[str, bfv.Slots], spare_key: Any, wanted: int) -> Clock:
    """Each role serialises what it sends or keeps between its steps, as it must. Nothing is sealed or checked."""
    fhe, clock, prime = bfv.library(), Clock(), cc.GetPlaintextModulus()
    masks = np.random.default_rng().integers(prime, size=ROOM)
    masks[0] -= masks.sum()
    masks, zero = (masks + prime // 2) % prime - prime // 2, np.zeros(1, np.int64)
    public, secret, uploads, rekeys, results = {}, {}, [], {}, {}

    def dump(item: Any) -> Any:
        return fhe.Serialize(item, fhe.BINARY)

    def load(what: str, blob: bytes) -> Any:
        return getattr(fhe, f"Deserialize{what}String")(blob, fhe.BINARY)

    fhe.DisablePrecomputeCRTTablesAfterDeserializaton()
    for name in (*COLUMNS, KEYSERVER):
        with clock(name):
            pair = cc.KeyGen()
            public[name], secret[name] = dump(pair.publicKey), dump(pair.secretKey)
    with clock(KEYSERVER):
        cc.EvalMultKeyGen(pair.secretKey)
        square = dump(cc.GetEvalMultKeyVector(pair.secretKey.GetKeyTag())[0])
        fhe.ClearEvalMultKeys()
    for name, vector in vectors.items():
        with clock(name):
            uploads.append(dump(cc.Encrypt(load("PublicKey", public[KEYSERVER]), cc.MakePackedPlaintext(vector))))
    with clock(KEYSERVER):
        common = load("PrivateKey", secret[KEYSERVER])
        for name in COLUMNS:
            rekeys[name] = dump(cc.ReKeyGen(common, load("PublicKey", public[name])))
    with clock(EVALUATOR):
        cc.InsertEvalMultKey([load("EvalKey", square)])
        product = cc.EvalMult(*(load("Ciphertext", blob) for blob in uploads))
        fhe.ClearEvalMultKeys()
        product = cc.EvalAdd(product, cc.MakePackedPlaintext(masks))
        for name in COLUMNS:
            result = cc.ReEncrypt(product, load("EvalKey", rekeys[name]))
            noise = cc.MultipartyDecryptMain([cc.EvalSub(result, result)], spare_key)[0]
            noise.SetKeyTag(result.GetKeyTag())
            fresh = cc.Encrypt(load("PublicKey", public[name]), cc.MakePackedPlaintext(zero))
            results[name] = dump(cc.EvalAdd(cc.EvalAdd(result, fresh), noise))
    for name in COLUMNS:
        with clock(name):
            slots = cc.Decrypt(load("PrivateKey", secret[name]), load("Ciphertext", results[name])).GetPackedValue()
        assert sum(slots) % prime == wanted
    fhe.EnablePrecomputeCRTTablesAfterDeserializaton()
    return clock


def main() -> None:
    privacy = {"trust": list(COLUMNS), "reveal": "answer"}  # PREFHE cannot withhold the small groups of a join.
    solo = Solo(study(ROOM, "COUNT(*)") | {"protocol": "prefhe", "release": "reencrypt", "privacy": privacy})
    schedule = schedule_of(solo.scope)
    (context,) = schedule.contexts
    assert {schedule.upload_bytes(name) for name in COLUMNS} == {context.suite.ciphertext_bytes}
    held = {name: random.Random(name).sample(range(ROOM), ROOM // 2) for name in COLUMNS}
    wanted = len(set(held["a"]) & set(held["b"]))
    data = {name: pa.table({"id": own, COLUMNS[name]: [0] * len(own)}) for name, own in held.items()}
    rows = {name: read_rows(solo.scope, name, own, None, None)[0] for name, own in data.items()}
    vectors = {name: np.bincount(own, minlength=ROOM) for name, own in held.items()}
    cc, spare_key = context._cc, context.key_pair()[1]  # The very context, so that the parameters cannot differ.
    runs = [(real_steps(solo, rows, wanted), bare_calls(cc, vectors, spare_key, wanted)) for _ in range(ROUNDS + 1)]
    lines = []
    for role, (label, paper) in PAPER.items():
        ours, bare = (statistics.median(x.seconds[role] for x in side) * 1e3 for side in zip(*runs[1:], strict=True))
        lines.append((label, f"{ours:.1f} ms", f"{bare:.1f} ms", *verdict(ours / bare, 1.5), f"{paper} ms"))
    report("multiplication", ("Role", "Cipherpool", "Bare OpenFHE", "Ratio", "Target", "The paper"), lines)
