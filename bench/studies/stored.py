"""The sum of a stored column, beside TenSEAL used as in section IV of the paper on a bank's transactions."""

import operator
import random
import tempfile
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import pyarrow as pa
import tenseal

from bench.measure import medians
from bench.solo import Solo
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool._internal.offline import read_rows
from cipherpool_core.runtime.roles import EVALUATOR
from cipherpool_core.subjects.table import evaluator, owner
from cipherpool_core.subjects.table.admission import formulate
from cipherpool_core.subjects.table.inquiry import Inquiry
from cipherpool_core.subjects.table.messages import CONTENTS, PIECE, TABLE_KEY, storage_of
from harness.report import figure, report, verdict

ROWS = 90_000
DEGREE, PLAIN_MODULUS, BATCH = 8192, 536_903_681, 4096
HIGH = 2500
"""So that the sum stays below half of TenSEAL's plaintext modulus."""

OWNER, QUERY = "bank", "SELECT SUM(x) FROM t"
TABLE = {"max_rows": ROWS, "columns": {"x": {"type": "integer", "min": 0, "max": HIGH}}}


def in_process(data: pa.Table, wanted: int) -> tuple[Callable[[], None], int]:
    """One question on ciphertexts that are in memory, and the bytes of all the table's keys."""
    solo = Solo({"name": "bench", "protocol": "outsourced", "parties": [OWNER], "tables": {"t": TABLE}, "query": QUERY})
    scope, storage = solo.scope, storage_of(solo.scope)
    solo.run(OWNER, owner.make_table_key)
    solo.approve()
    solo.run(EVALUATOR, evaluator.accept_table)
    solo.run(OWNER, owner.encrypt_rows, read_rows(scope, OWNER, data, None, None)[0], scope.batches(OWNER)[0])
    (table_key,), (contents,) = solo.read(TABLE_KEY, OWNER).values(), solo.read(CONTENTS, OWNER).values()
    keys, context = table_key.load(storage), storage.contexts[0]
    first_lane = list(solo.read(PIECE, EVALUATOR).items())[:: storage.lanes]
    pieces = {part: context.load_ciphertext(piece.ciphertext, None) for part, piece in first_lane}

    asked = formulate(scope)

    def ask() -> None:
        inquiry = Inquiry(storage, asked, contents, keys)
        for chunk in inquiry.chunks:
            (query,) = chunk.queries  # The sum fits the first lane. The others are for products.
            pages = ([pieces[part] for part in page] for page in query.pages)
            inquiry.take(chunk, [evaluator.compute(context, query, pages)])
        assert asked.plan.decode(inquiry.totals()).rows == ((wanted,),)

    return ask, len(table_key.pack())


def main() -> None:
    values = random.Random(0).choices(range(HIGH + 1), k=ROWS)
    data, wanted = pa.table({"x": values}), sum(values)
    ours, key_bytes = in_process(data, wanted)
    context = tenseal.context(tenseal.SCHEME_TYPE.BFV, poly_modulus_degree=DEGREE, plain_modulus=PLAIN_MODULUS)
    context.generate_galois_keys()
    padded = values + [0] * (-ROWS % BATCH)
    batches = [tenseal.bfv_vector(context, padded[at : at + BATCH]) for at in range(0, ROWS, BATCH)]

    def as_in_the_paper() -> None:
        assert reduce(operator.add, (batch.sum() for batch in batches)).decrypt() == [wanted]

    def adding_first() -> None:
        assert reduce(operator.add, batches).sum().decrypt() == [wanted]

    with tempfile.TemporaryDirectory() as name, Stack(Path(name), every_server()) as stack:
        stack.connect()
        tables = stack.enrol([OWNER])[OWNER].tables
        tables.put("t", data, TABLE)

        def through_servers() -> None:
            assert tables.query(QUERY).rows == ((wanted,),)

        paper, alone, tuned, served = medians(as_in_the_paper, ours, adding_first, through_servers, rounds=9)
    rows = [
        ("TenSEAL in one process, as in the paper", paper, "", ""),
        ("Cipherpool in one process", alone, *verdict(paper / alone, 20, at_least=True)),
        ("TenSEAL in one process, adding the batches before one `sum()`", tuned, figure(paper / tuned), ""),
        ("Cipherpool end to end", served, figure(paper / served), ""),
    ]
    header = ("How", "Time", "Times faster than the first", "Target")
    report("stored", header, [(how, f"{time * 1e3:,.0f} ms", gain, goal) for how, time, gain, goal in rows])
    peer_bytes = len(context.serialize())
    sizes = (f"{figure(x / 1e6)} MB" for x in (key_bytes, peer_bytes))
    report(
        "stored/keys",
        ("Cipherpool's secret key", "TenSEAL's public context", "Times smaller", "Target"),
        [(*sizes, *verdict(peer_bytes / key_bytes, 10, at_least=True))],
    )
