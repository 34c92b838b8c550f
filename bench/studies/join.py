"""Joins of two parties' files on a running stack: an inner product beside MPyC, and a grouped sum beside DuckDB."""

import asyncio
import functools
import random
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from pyarrow import csv

from bench.measure import cpu_seconds, largest_server, medians, peak_megabytes
from bench.studies.pooled import contribute
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool_core.protocols.shares.messages import PAIRING
from harness.report import figure, report, target, verdict

ROWS, HIGH = 1_000_000, 1000
COLUMNS = {"a": "x", "b": "y"}
"""Each party has a table of its own name, with a key and this column."""

SERVERS = {"auth": "Gateway", "keyserver": "Key server", "evaluator": "Evaluator"}
LOOPBACK = "127.0.0.1"
GROUPED = "SELECT region, SUM(amount) FROM a JOIN b USING (id) GROUP BY region ORDER BY region"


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
        "privacy": {"trust": list(COLUMNS)},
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


@dataclass
class Cost:
    """What a join costs besides time. Each peak is the highest since the stack started."""

    party: float = 0
    server: float = 0
    upload: float = 0
    shards: int = 0
    cpu: dict[str, float] = field(default_factory=dict)
    """Each server's seconds, with its workers', in the last study."""

    @property
    def peak(self) -> float:
        return max(self.party, self.server)


@contextmanager
def joining(folder: Path) -> Iterator[Callable[[dict[str, Any], list[str], Cost], Any]]:
    """Starts a stack, and yields a function that runs a study on it from the proposal to the answer's rows."""
    with Stack(folder, every_server()) as stack, ProcessPoolExecutor(len(COLUMNS), get_context("spawn")) as parties:
        stack.connect()
        clients = list(stack.enrol(list(COLUMNS)).values())
        homes = [client.home.path for client in clients]

        def answer(data: dict[str, Any], paths: list[str], cost: Cost) -> Any:
            before = {name: cpu_seconds(stack, name) for name in SERVERS}
            study_id = clients[0].propose(data)
            for client in clients:
                client.approve(study_id)
            cost.party = max(cost.party, *parties.map(contribute, homes, [study_id] * len(homes), paths))
            rows = clients[0].result(study_id).rows
            cost.cpu = {name: cpu_seconds(stack, name) - before[name] for name in SERVERS}
            measured.append((study_id, cost))
            return rows

        measured: list[tuple[str, Cost]] = []
        yield answer
        for study_id, cost in measured:
            sent = clients[0].messages(study_id)
            cost.upload = max(sum(x.size for x in sent if x.sender == party) for party in COLUMNS) / 1e6
            cost.shards = sum(x.kind == PAIRING.name for x in sent)
            cost.server = largest_server(stack)


def inner_product(folder: Path, protocol: str) -> tuple[float, float, Cost, float]:
    """Returns our seconds and MPyC's, our cost, and the peak memory of an MPyC party."""
    (paths, wanted), cost, peaks = write_files(folder), Cost(), [0.0]
    with joining(folder / protocol) as answer, ExitStack() as held:
        peers, ports = (
            [held.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(3)],
            free_ports(3),
        )
        for connected in [peer.submit(connect_peer, index, ports) for index, peer in enumerate(peers)]:
            connected.result()

        def ours() -> None:
            data: dict[str, Any] = study(ROWS, "SUM(a.x * b.y)") | {"protocol": protocol}
            data["privacy"]["reveal"] = "safe" if protocol == "shares" else "answer"
            assert answer(data, paths, cost) == ((wanted,),)

        def theirs() -> None:
            running = [peer.submit(peer_product, path) for peer, path in zip(peers, [*paths, None], strict=True)]
            answers, memory = zip(*(party.result() for party in running), strict=True)
            assert set(answers) == {wanted}
            peaks.extend(memory)

        seconds, peer_seconds = medians(
            ours, theirs, rounds=5 if protocol == "shares" else 3, warm=protocol == "shares"
        )
    return seconds, peer_seconds, cost, max(peaks)


def text_study(rows: int) -> dict[str, Any]:
    columns: dict[str, dict[str, Any]] = {
        "a": {"region": {"type": "category", "values": [f"region-{number}" for number in range(8)]}},
        "b": {"amount": {"type": "integer", "min": 0, "max": HIGH}},
    }
    tables = {
        party: {"from": [party], "max_rows": rows, "max_per_key": 1, "columns": {"id": {"type": "key"}, **own}}
        for party, own in columns.items()
    }
    return {
        "name": "bench",
        "parties": list(COLUMNS),
        "tables": tables,
        "query": GROUPED,
        "privacy": {"trust": list(COLUMNS)},
    }


def write_text_files(folder: Path, rows: int) -> list[str]:
    """Each file has half of the other's keys, in an order of its own."""
    values = {"a": "'region-' || hash(i, 1) % 8 AS region", "b": f"hash(i, 2) % {HIGH + 1} AS amount"}
    duckdb.sql("SET enable_progress_bar = false")
    for start, (party, value) in zip((0, rows // 2), values.items(), strict=True):
        duckdb.sql(
            f"SELECT 'customer-' || i AS id, {value} FROM range({start}, {start + rows}) AS t(i) "
            f"ORDER BY hash(i, {start})"
        ).write_csv(str(folder / f"{party}.csv"))
    return [str(folder / f"{party}.csv") for party in values]


def grouped_sum(folder: Path, rows: int) -> tuple[float, float, Cost]:
    """Returns our seconds and DuckDB's, and our cost."""
    paths, cost, answers = write_text_files(folder, rows), Cost(), []

    def plain() -> None:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            query = GROUPED.replace("a JOIN b", "read_csv(?) AS a JOIN read_csv(?) AS b")
            answers.append(tuple(database.execute(query, paths).fetchall()))

    with joining(folder / str(rows)) as answer:
        small = rows == ROWS
        seconds = medians(
            lambda: answers.append(answer(text_study(rows), paths, cost)), plain, rounds=3 if small else 1, warm=small
        )
    assert len(set(answers)) == 1
    return seconds[0], seconds[1], cost


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        ranged = {protocol: inner_product(Path(name), protocol) for protocol in ("shares", "prefhe")}
        (small, small_peer, small_cost), (large, large_peer, large_cost) = (
            grouped_sum(Path(name), n * ROWS) for n in (1, 10)
        )
    report(
        "join",
        ("Protocol", "Cipherpool", "MPyC", "Ratio", "Target", "A party uploads", "Target", "Our peak", "MPyC's peak"),
        [
            (
                *(f"`{protocol}`", f"{ours:.1f} s", f"{theirs:.1f} s", *verdict(ours / theirs, 1)),
                *(
                    f"{cost.upload:,.0f} MB",
                    target(cost.upload, 20, unit="MB"),
                    f"{cost.peak:,.0f} MB",
                    f"{peak:,.0f} MB",
                ),
            )
            for protocol, (ours, theirs, cost, peak) in ranged.items()
        ],
    )
    # The small join may take 3 times the inner product's time, or 20 times DuckDB's.
    allowed = max(3 * ranged["shares"][0], 20 * small_peer)
    report(
        "join/text",
        (
            "Rows a side",
            "Cipherpool",
            "DuckDB",
            "Ratio",
            "Time allowed",
            "A party uploads",
            "Largest process",
            "Target",
        ),
        [
            (
                *(
                    f"{rows:,}",
                    f"{ours:.1f} s",
                    f"{plain:.2f} s",
                    figure(ours / plain),
                    target(ours, round(most, 1), unit="s"),
                ),
                *(f"{cost.upload:,.0f} MB", f"{cost.peak:,.0f} MB", target(cost.peak, limit, unit="MB")),
            )
            for rows, ours, plain, most, cost, limit in (
                (ROWS, small, small_peer, allowed, small_cost, 1500),
                (10 * ROWS, large, large_peer, 12 * small, large_cost, 4000),
            )
        ],
    )
    report(
        "join/work",
        (
            "Rows a side",
            "Shards",
            *(f"{x}'s CPU" for x in SERVERS.values()),
            "A party's peak",
            "Largest server process",
        ),
        [
            (
                *(f"{rows:,}", cost.shards, *(f"{seconds:.1f} s" for seconds in cost.cpu.values())),
                *(f"{cost.party:,.0f} MB", f"{cost.server:,.0f} MB"),
            )
            for rows, cost in ((ROWS, small_cost), (10 * ROWS, large_cost))
        ],
    )
