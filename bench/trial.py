"""One side of a comparison between two releases: python bench/trial.py WORK [SCHEME], run by either one's interpreter.

It starts that release's servers. Then, for each line of input, it does the work once and prints the seconds.
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from cipherpool import Client, Device
from cipherpool_core.api.messages import SubmitRequest
from cipherpool_core.api.over_grpc import SERVICE, encode
from harness.backends import Backends

try:
    from cipherpool._internal.local.stack import Stack, every_server

    _TOTALS = {"privacy": {"reveal": "totals"}}
except ImportError:  # Release 0.1.0 has other names, and opens every total without being asked.
    from cipherpool._internal.stack import Stack  # type: ignore[import-not-found, no-redef]
    from cipherpool._internal.stack import every_seat as every_server  # type: ignore[no-redef]

    _TOTALS = {}

PARTIES = ("north", "south", "west")
ROWS, REPORTS, SENDERS = 24, 12_000, 64
_WARM_UP = 200
Work = Callable[[], float]
_TABLES = {
    "t": {
        "max_rows": 1_000_000,
        "columns": {
            "g": {"type": "category", "values": list("abcdefgh")},
            "x": {"type": "integer", "min": 0, "max": 999},
        },
    }
}


@contextmanager
def _stack(**options: Any) -> Iterator[Stack]:
    with tempfile.TemporaryDirectory() as name, Stack(Path(name), every_server(), **options) as stack:
        stack.connect()
        yield stack


def _contribute(home: Path, study_id: str, path: Path) -> None:
    with Client(home) as client:
        client.contribute(study_id, path)


@contextmanager
def small_study() -> Iterator[Work]:
    """A grouped count, mean and deviation of so few rows that they cost nothing, under the default protocol."""
    query = "SELECT g, COUNT(*), AVG(x), STDDEV(x) FROM t GROUP BY g ORDER BY g"

    def work() -> float:
        started = time.perf_counter()
        study_id = clients[0].propose({"name": "bench", "parties": PARTIES, "tables": _TABLES, "query": query})
        for client in clients:
            client.approve(study_id)
        list(parties.map(_contribute, [client.home.path for client in clients], [study_id] * 3, [path] * 3))
        rows = clients[0].result(study_id).rows
        seconds = time.perf_counter() - started
        assert [row[:3] for row in rows] == [(g, 9, at + 8) for at, g in enumerate("abcdefgh")]
        return seconds

    with _stack() as stack, ProcessPoolExecutor(len(PARTIES), get_context("spawn")) as parties:
        clients, path = list(stack.enrol(PARTIES).values()), stack.folder / "t.csv"
        path.write_text("g,x\n" + "".join(f"{'abcdefgh'[x % 8]},{x}\n" for x in range(ROWS)))
        for _ in range(3):
            work()
        yield work


def _over_grpc(address: str, token: str, bodies: list[bytes]) -> None:
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        submit = channel.unary_unary(f"/{SERVICE}/Submit")
        for body in bodies:
            submit(body, metadata=[("authorization", f"Bearer {token}")])


def _over_rest(address: str, token: str, bodies: list[bytes]) -> None:
    with closing(HTTPConnection(address)) as connection:
        for body in bodies:
            connection.request("POST", "/v1/reports", body, {"authorization": f"Bearer {token}"})
            with connection.getresponse() as response:
                assert json.load(response).get("accepted") == 1


@contextmanager
def single_reports(scheme: str = "grpc") -> Iterator[Work]:
    """Reports that were sealed beforehand, one to a request, from the first request to the decoded answer.

    The senders use the bare transports, since real ones would not run on the servers' cores.
    """
    study = {
        "name": "bench",
        "protocol": "prio",
        "parties": ["vendor"],
        "open": {"window": "90 days"},
        "tables": _TABLES,
        "query": "SELECT COUNT(*), SUM(x) FROM t",
        **_TOTALS,
    }

    def work(reports: int = REPORTS) -> float:
        values = random.Random(0).choices(range(1000), k=reports)
        vendor.approve(study_id := vendor.propose(study))
        with Device(stack.urls[scheme], token := vendor.submission_token(study_id)) as device:
            sealed = map(SubmitRequest.model_validate_json, device.seal([{"g": "a", "x": x} for x in values]))
            requests = [SubmitRequest(reports=[report]) for bundle in sealed for report in bundle.reports]
        bodies = [encode(x) if scheme == "grpc" else x.model_dump_json().encode() for x in requests]
        send = partial(_over_grpc if scheme == "grpc" else _over_rest, urlsplit(stack.urls[scheme]).netloc, token)
        started = time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as threads:
            list(threads.map(send, [bodies[at::SENDERS] for at in range(SENDERS)]))
        vendor.close(study_id)
        rows = vendor.result(study_id, wait=60).rows
        seconds = time.perf_counter() - started
        assert [row[1:] for row in rows] == [(reports, sum(values))]
        return seconds

    with Backends(fsync=True) as backends, _stack(settings=backends.settings) as stack:
        vendor = stack.enrol(["vendor"])["vendor"]
        work(_WARM_UP)
        yield work


if __name__ == "__main__":
    works: dict[str, Any] = {"small_study": small_study, "single_reports": single_reports}
    with works[sys.argv[1]](*sys.argv[2:]) as run:
        print("ready", flush=True)
        for _ in sys.stdin:
            print(run(), flush=True)
