"""Histogram reports through the gateway and two aggregators, beside the `prio` and `hpke` crates alone."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa

from bench.measure import example, largest_server, medians, table, verdict
from cipherpool import Client, Device
from cipherpool._internal.stack import Stack
from cipherpool_core.runtime.terms import Seat, declared_seats
from cipherpool_core.study import Study
from harness.backends import Backends

BINS = 100
SIZES = (25_000, 100_000)
CORES = len(os.sched_getaffinity(0))
STUDY = {
    "name": "bench",
    "protocol": "prio",
    "parties": ["vendor"],
    "open": {"window": "90 days"},
    "tables": {"t": {"columns": {"bin": {"type": "category", "values": list(range(BINS))}}}},
    "query": "SELECT bin, COUNT(*) FROM t GROUP BY bin ORDER BY bin",
}


def bins(reports: int) -> list[int]:
    return [number * number % BINS for number in range(reports)]


def report(url: str, token: str, values: list[int]) -> None:
    """Runs in a process of its own."""
    with Device(url, token) as device:
        device.submit(pa.table({"bin": values}))


def measure(client: Client, url: str, reports: int) -> list[float]:
    """From the proposal to the decoded answer. The devices' work is included, as it is in the peer."""
    values, program = bins(reports), example("bare_prio")

    def ours() -> None:
        study_id = client.propose(STUDY)
        client.approve(study_id)
        token = client.submission_token(study_id)
        list(devices.map(report, [url] * CORES, [token] * CORES, [values[at::CORES] for at in range(CORES)]))
        client.close(study_id)
        assert [row[1:] for row in client.result(study_id).rows] == sorted(Counter(values).items())

    def bare() -> None:
        subprocess.run([program, str(reports), str(CORES)], check=True, stdout=subprocess.DEVNULL)

    with ProcessPoolExecutor(CORES, get_context("spawn")) as devices:
        return medians(ours, bare, rounds=1, warm=reports == SIZES[0])


def series(label: str, settings: Callable[[Seat], Mapping[str, str]]) -> Iterator[tuple[str, ...]]:
    seats = declared_seats(Study.from_data(STUDY))
    with tempfile.TemporaryDirectory() as name, Stack(Path(name), seats, settings=settings) as stack:
        stack.connect()
        client = stack.enrol(["vendor"])["vendor"]
        for reports in SIZES:
            ours, bare = measure(client, stack.urls["grpc"], reports)
            share = verdict(bare / ours, 0.4, at_least=True) if reports == SIZES[-1] else f"{bare / ours:.2f}"
            rates = (f"{reports / seconds:,.0f}/s" for seconds in (ours, bare))
            yield (label, f"{reports:,}", *rates, share, f"{largest_server(stack):.0f} MB")


def main() -> None:
    with Backends(fsync=True) as backends:
        rows = [*series("SQLite", lambda seat: {}), *series("PostgreSQL and Redis", backends.settings)]
    table(
        "Histogram(100) reports",
        ("On", "Reports", "Cipherpool", "Bare crates", "Ratio", "Largest server process"),
        rows,
    )
