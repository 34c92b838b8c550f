"""A study of 100 parties, and 100 studies at once, each beside the same with 10. Every answer is checked."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.measure import cpu_seconds, largest_server, servers_of
from cipherpool import Client
from cipherpool._internal.local.stack import Stack
from harness.backends import Backends
from harness.report import Row, report, verdict

FEW, MANY = 10, 100
ROWS, ROUNDS = 100, 3
WAIT = 1800
_MEASURES = {"Time": "s", "The servers' CPU": "s", "Largest server process": "MB"}


def run_study(parties: Sequence[Client], number: int) -> None:
    """The parties work at the same time. The first is the one recipient."""
    draw, first = random.Random(number), parties[0]
    values = [draw.choices(range(1000), k=ROWS) for _ in parties]
    study = {
        "name": f"study-{number}",
        "parties": [party.name for party in parties],
        "recipients": [first.name],
        "tables": {"t": {"max_rows": ROWS, "columns": {"x": {"type": "integer", "min": 0, "max": 1000 + number}}}},
        "query": "SELECT COUNT(*), SUM(x) FROM t",
    }
    study_id = first.propose(study)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda party: party.approve(study_id), parties))
        list(threads.map(lambda party, own: party.contribute(study_id, [{"x": x} for x in own]), parties, values))
    assert first.result(study_id, wait=WAIT).rows == ((ROWS * len(parties), sum(map(sum, values))),)


def many_parties(stack: Stack, count: int) -> Callable[[], object]:
    return partial(run_study, list(stack.enrol([f"p{at}" for at in range(count)]).values()), 1)


def many_studies(stack: Stack, count: int) -> Callable[[], object]:
    parties = list(stack.enrol(["north", "south", "west"]).values())

    def run() -> None:
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(partial(run_study, parties), range(1, count + 1)))

    return run


def measure(prepare: Callable[[Stack, int], Callable[[], object]], count: int) -> tuple[float, float, float]:
    """Returns the seconds, the servers' CPU seconds, and the largest server's peak memory, on new servers."""
    with (
        Backends(fsync=True) as backends,
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), servers_of("shares"), settings=backends.settings) as stack,
    ):
        stack.connect()
        run_study(list(stack.enrol(["first", "second"]).values()), 0)  # The workers load what they need.
        run = prepare(stack, count)
        before, started = cpu_seconds(stack), time.perf_counter()
        run()
        return time.perf_counter() - started, cpu_seconds(stack) - before, largest_server(stack)


def main() -> None:
    rows: list[Row] = []
    for load, prepare in {"Parties in one study": many_parties, "Studies at once": many_studies}.items():
        runs = [(*measure(prepare, FEW), *measure(prepare, MANY)) for _ in range(ROUNDS)]
        middle = [statistics.median(column) for column in zip(*runs, strict=True)]
        figures = zip(middle[: len(_MEASURES)], middle[len(_MEASURES) :], strict=True)
        for (what, unit), (few, many) in zip(_MEASURES.items(), figures, strict=True):
            rows.append((load, what, f"{few:.1f} {unit}", f"{many:.1f} {unit}", *verdict(many / few, MANY / FEW)))
    report("scale", ("Load", "Measure", f"With {FEW}", f"With {MANY}", "Ratio", "Target"), rows)
