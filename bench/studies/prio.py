"""Histogram reports through the gateway and two aggregators, beside the `prio` and `hpke` crates alone."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa

from bench.measure import example, largest_server, medians
from cipherpool import Client, Device
from cipherpool._internal.local.stack import Stack
from cipherpool_core.registry import declared_servers
from cipherpool_core.runtime.terms import ServerRef
from cipherpool_core.study import Study
from harness.backends import Backends
from harness.report import figure, report, verdict

BINS = 100
WARM_UP, SIZES = 2_000, (25_000, 100_000)
CORES = len(os.sched_getaffinity(0))
STUDY = {
    "name": "bench",
    "protocol": "prio",
    "parties": ["vendor"],
    "open": {"window": "90 days"},
    "privacy": {"reveal": "totals"},
    "tables": {"t": {"columns": {"bin": {"type": "category", "values": list(range(BINS))}}}},
    "query": "SELECT bin, COUNT(*) FROM t GROUP BY bin ORDER BY bin",
}


def bins(reports: int) -> list[int]:
    return [number * number % BINS for number in range(reports)]


def submit(url: str, token: str, values: list[int]) -> None:
    """Runs in a process of its own."""
    with Device(url, token) as device:
        device.submit(pa.table({"bin": values}))


def collect(client: Client, url: str, devices: ProcessPoolExecutor, reports: int) -> None:
    """From the proposal to the decoded answer. The devices' work is included, as it is in the peer."""
    values, study_id = bins(reports), client.propose(STUDY)
    client.approve(study_id)
    token = client.submission_token(study_id)
    list(devices.map(submit, [url] * CORES, [token] * CORES, [values[at::CORES] for at in range(CORES)]))
    client.close(study_id)
    assert [row[1:] for row in client.result(study_id).rows] == sorted(Counter(values).items())


def bare(program: Path, reports: int) -> None:
    subprocess.run([program, str(reports), str(CORES)], check=True, stdout=subprocess.DEVNULL)


def series(label: str, settings: Callable[[ServerRef], Mapping[str, str]]) -> Iterator[tuple[str, ...]]:
    servers, program = declared_servers(Study.from_data(STUDY)), example("bare_prio")
    with (
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), servers, settings=settings) as stack,
        ProcessPoolExecutor(CORES, get_context("spawn")) as devices,
    ):
        stack.connect()
        run = partial(collect, stack.enrol(["vendor"])["vendor"], stack.urls["grpc"], devices)
        run(WARM_UP)
        for reports in SIZES:
            ours, peer = medians(partial(run, reports), partial(bare, program, reports), rounds=3, warm=False)
            share = verdict(peer / ours, 0.6, at_least=True) if reports == SIZES[-1] else (figure(peer / ours), "")
            rates = (f"{reports / seconds:,.0f}/s" for seconds in (ours, peer))
            yield (label, f"{reports:,}", *rates, *share, f"{largest_server(stack):.0f} MB")


def main() -> None:
    with Backends(fsync=True) as backends:
        rows = [*series("SQLite", lambda server: {}), *series("PostgreSQL and Redis", backends.settings)]
    report("prio", ("On", "Reports", "Cipherpool", "Bare crates", "Ratio", "Target", "Largest server process"), rows)
