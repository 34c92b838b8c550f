"""UnLynx's record pipeline on a running stack: one upload, and then a question that shuffles and tags every row."""

import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import largest_server, medians
from bench.primitives.ranges import Claim
from bench.studies.pooled import contribute
from cipherpool._internal.local.stack import Stack
from cipherpool_core.protocols.unlynx.messages import parameters_of
from cipherpool_core.registry import admit, declared_servers
from cipherpool_core.study import Study
from harness.report import report

PARTIES = ("north", "south")
SIZES = (12_500, 100_000)
PROVEN = 1_000
TOWNS = 20
COLUMNS = {
    "town": {"type": "key"},
    "kind": {"type": "category", "values": ["a", "b"]},
    "x": {"type": "integer", "min": 0, "max": 1000},
}


class Cost(NamedTuple):
    upload: float
    question: float
    party_megabytes: float
    server_megabytes: float


def study(rows: int, proof: str) -> dict[str, Any]:
    return {
        "name": "bench",
        "protocol": "unlynx",
        "records": True,
        "privacy": {"reveal": "totals"},
        "range_proof": proof,
        "text_bytes": 16,
        "parties": PARTIES,
        "tables": {"t": {"max_rows": rows // len(PARTIES), "columns": COLUMNS}},
        "query": "SELECT town, SUM(x) FROM t WHERE kind = 'a' GROUP BY town",
    }


def write_file(path: Path, rows: int) -> Counter[str]:
    """Returns the file's part of the answer."""
    draw, sums = random.Random(path.name), Counter[str]()
    with path.open("w") as file:
        print(*COLUMNS, sep=",", file=file)
        for _ in range(rows):
            town, kind, x = f"town-{draw.randrange(TOWNS)}", draw.choice("ab"), draw.randint(0, 1000)
            print(town, kind, x, sep=",", file=file)
            if kind == "a":
                sums.update({town: x})
    return sums


def measure(rows: int) -> Cost:
    """On new processes, so that the peaks are of this size alone. The parties upload at the same time."""
    data, wanted = study(rows, "none"), Counter[str]()
    with tempfile.TemporaryDirectory() as name, Stack(Path(name), declared_servers(Study.from_data(data))) as stack:
        paths = [Path(name, f"{party}.csv") for party in PARTIES]
        for path in paths:
            wanted.update(write_file(path, rows // len(PARTIES)))
        stack.connect()
        clients = list(stack.enrol(PARTIES).values())
        study_id = clients[0].propose(data)
        for client in clients:
            client.approve(study_id)
        homes = [client.home.path for client in clients]
        with ProcessPoolExecutor(len(clients), get_context("spawn")) as parties:
            started = time.perf_counter()
            peak = max(parties.map(contribute, homes, [study_id] * len(homes), map(str, paths)))
            uploaded = time.perf_counter()
        asked = time.perf_counter()
        answer = clients[0].result(study_id, question=clients[0].ask(study_id), wait=3600)
        answered = time.perf_counter()
        assert sorted(answer.rows) == sorted(wanted.items()), (answer.rows, answer.notes, wanted)
        return Cost(uploaded - started, answered - asked, peak, largest_server(stack))


def cells(rows: int, cost: Cost) -> tuple[str, ...]:
    times = (f"{cost.upload:.1f} s", f"{cost.question:.1f} s", f"{cost.question / rows * 1e3:.2f} ms")
    return f"{rows:,}", *times, f"{cost.party_megabytes:,.0f} MB", f"{cost.server_megabytes:,.0f} MB"


def per_value() -> None:
    """The proofs of a small upload alone. Its party makes them, and each aggregator checks them all."""
    parameters = parameters_of(admit(Study.from_data(study(PROVEN, "bulletproofs"))))
    highs = [high - low for low, high in parameters.ranges] * (PROVEN // len(PARTIES))
    claim = Claim(False, highs)
    seconds = medians(claim.prove, claim.verify, rounds=3, warm=False, clock=time.process_time)
    each = [x / len(highs) for x in seconds]
    scaled = (f"{x * len(parameters.ranges) * SIZES[-1]:,.0f} s" for x in each)
    report(
        "records/proofs",
        ("Prove a value", "Verify it", "Its bytes", f"Scaled to {SIZES[-1]:,} rows: all parties", "Each aggregator"),
        [(*(f"{x * 1e3:.2f} ms" for x in each), f"{len(claim.proof) / len(highs):.0f}", *scaled)],
    )


def main() -> None:
    per_value()
    header = ("Rows", "Upload", "Question", "Question, per row", "Party's peak", "Largest server process")
    report("records", header, [cells(rows, measure(rows)) for rows in SIZES])
