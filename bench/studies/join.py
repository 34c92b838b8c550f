"""An inner product of two parties' files on a running stack, beside three MPyC parties on the same files."""

import asyncio
import functools
import random
import socket
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import csv

from bench.measure import largest_server, medians, peak_megabytes
from bench.studies.pooled import contribute
from cipherpool._internal.local.stack import Stack, every_server
from harness.report import report, target, verdict

ROWS, HIGH = 1_000_000, 1000
COLUMNS = {"a": "x", "b": "y"}
"""Each party has a table of its own name, with a key and this column."""

LOOPBACK = "127.0.0.1"
LIMIT_MEGABYTES = 2**31 // 10**6


def study(rows: int, query: str) -> dict[str, Any]:
    key, value = {"type": "integer", "min": 0, "max": rows - 1}, {"type": "integer", "min": 0, "max": HIGH}
    return {
        "name": "bench",
        "parties": list(COLUMNS),
        "tables": {
            party: {"from": [party], "max_rows": rows, "max_per_key": 1, "columns": {"id": key, column: value}}
            for party, column in COLUMNS.items()
        },
        "query": f"SELECT {query} FROM a JOIN b ON a.id = b.id",
    }


def write_files(folder: Path) -> tuple[list[str], int]:
    """Their paths, and the answer. Each has every key, in an order of its own."""
    paths, vectors = [], []
    for party, column in COLUMNS.items():
        draw, path = random.Random(party), folder / f"{party}.csv"
        values = draw.choices(range(HIGH + 1), k=ROWS)
        path.write_text(f"id,{column}\n" + "".join(f"{key},{values[key]}\n" for key in draw.sample(range(ROWS), ROWS)))
        paths.append(str(path))
        vectors.append(values)
    return paths, sum(x * y for x, y in zip(*vectors, strict=True))


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def connect_peer(index: int, ports: list[int]) -> None:
    """Makes this process an MPyC party. MPyC reads its settings from the command line, on import."""
    sys.argv = ["mpyc", "--no-log", f"-I{index}", *(f"-P{LOOPBACK}:{port}" for port in ports)]
    from mpyc.runtime import mpc

    loop: Any = asyncio.get_event_loop()
    loop.create_server = functools.partial(loop.create_server, host=LOOPBACK)  # It would listen on every interface.
    mpc.run(mpc.start())


def peer_product(path: str | None) -> tuple[int, float]:
    """One MPyC party's answer and peak memory. The third has no file."""
    from mpyc.runtime import mpc

    values = np.zeros(ROWS, np.int64)
    if path:
        keys, column = csv.read_csv(path).columns
        values[keys.to_numpy()] = column.to_numpy()
    integer = mpc.SecInt((ROWS * HIGH**2).bit_length() + 1)
    left, right = mpc.input(integer.array(values), senders=[0, 1])
    return int(mpc.run(mpc.output(left @ right))), peak_megabytes()


def main() -> None:
    peaks: dict[str, float] = {}
    studies: list[str] = []
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        stack = held.enter_context(Stack(folder, every_server()))
        paths, wanted = write_files(folder)
        stack.connect()
        clients = list(stack.enrol(list(COLUMNS)).values())
        parties = held.enter_context(ProcessPoolExecutor(len(clients), get_context("spawn")))
        peers, ports = (
            [held.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(3)],
            free_ports(3),
        )
        for connected in [peer.submit(connect_peer, index, ports) for index, peer in enumerate(peers)]:
            connected.result()

        def ours() -> None:
            study_id = clients[0].propose(study(ROWS, "SUM(a.x * b.y)"))
            for client in clients:
                client.approve(study_id)
            homes = [client.home.path for client in clients]
            peak = max(parties.map(contribute, homes, [study_id] * len(homes), paths))
            assert clients[0].result(study_id).rows == ((wanted,),)
            peaks["client"] = max(peak, peaks.get("client", 0))
            peaks["server"] = max(largest_server(stack), peaks.get("server", 0))
            studies.append(study_id)

        def theirs() -> None:
            running = [peer.submit(peer_product, path) for peer, path in zip(peers, [*paths, None], strict=True)]
            answers, memory = zip(*(party.result() for party in running), strict=True)
            assert set(answers) == {wanted}
            peaks["peer"] = max(memory)

        seconds, peer_seconds = medians(ours, theirs, rounds=3, warm=False)
        upload = sum(event.size for event in clients[0].show(studies[-1]).events if event.sender == clients[0].name)
    report(
        "join",
        ("Cipherpool", "MPyC", "Ratio", "Target", "A party uploads"),
        [(f"{seconds:.1f} s", f"{peer_seconds:.1f} s", *verdict(seconds / peer_seconds, 1), f"{upload / 1e6:,.0f} MB")],
    )
    limit = target(max(peaks["client"], peaks["server"]), LIMIT_MEGABYTES, unit="MB")
    party, server, mpyc = (f"{peaks[key]:,.0f} MB" for key in ("client", "server", "peer"))
    header = ("Party's peak", "Largest server process", "Target, 2 GiB", "MPyC party's peak")
    report("join/memory", header, [(party, server, limit, mpyc)])
