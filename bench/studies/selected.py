"""The selected sum of the paper, 100,000 rows of 32 bits, through real servers, beside python-paillier with gmpy2."""

import io
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import phe
import pyarrow as pa

from bench.measure import largest_server, peak_megabytes
from cipherpool import Client, TableHost
from cipherpool._internal.connection.study_log import StudyLog
from cipherpool._internal.hosted import asking
from cipherpool._internal.local.stack import Stack, every_server, host_servers
from cipherpool_core.crypto import paillier
from cipherpool_core.subjects.hosted import client
from harness.report import Row, figure, report, verdict

ROWS, SAMPLE, BITS, MODEM = 100_000, 100, 3072, 56_000
NAMES = ["c1", "c2", "c3"]


def peer_seconds() -> float:
    """A sample, scaled up, with one decryption."""
    assert phe.util.HAVE_GMP
    public, private = phe.generate_paillier_keypair(n_length=BITS)
    values, picks = [random.getrandbits(32) for _ in range(SAMPLE)], random.choices((0, 1), k=SAMPLE)
    started = time.perf_counter()
    total = sum(public.encrypt(pick) * value for pick, value in zip(picks, values, strict=True))
    folded = time.perf_counter()
    assert private.decrypt(total) == sum(pick * value for pick, value in zip(picks, values, strict=True))
    return (folded - started) * ROWS / SAMPLE + time.perf_counter() - folded


@contextmanager
def timed(spent: Counter[str]) -> Iterator[None]:
    """Adds up the time of every client in each part of its work."""

    def wrap(name: str, function: Callable[..., object]) -> Callable[..., object]:
        def run(*arguments: Any, **named: Any) -> object:
            started = time.perf_counter()
            try:
                return function(*arguments, **named)
            finally:
                spent[name] += round(1000 * (time.perf_counter() - started))

        return run

    parts = [(keys, name, name) for keys in (client.PaillierKeys, client.BfvKeys) for name in ("encrypt", "decrypt")]
    with ExitStack() as patches:
        for owner, method, name in (*parts, (StudyLog, "say", "transfer")):
            patches.enter_context(mock.patch.object(owner, method, wrap(name, getattr(owner, method))))
        yield


@contextmanager
def recorded(noises: io.BytesIO) -> Iterator[None]:
    """Keeps the encryptions of zero that a cold query makes."""
    make = paillier.SecretKey.noises

    def keep(*arguments: Any) -> bytes:
        noises.write(made := make(*arguments))
        return made

    with mock.patch.object(paillier.SecretKey, "noises", keep):
        yield


class Bench:
    def __init__(self, stack: Stack, rows: int) -> None:
        stack.connect()
        self.stack, self.clients, host = stack, list(stack.enrol(NAMES).values()), TableHost(stack.tables_of("host"))
        values = np.random.default_rng(0).integers(2**32, size=rows)
        self.rows = random.Random(0).sample(range(1, rows + 1), ROWS // 2)
        self.wanted = int(values[np.array(self.rows) - 1].sum())
        host.put("t", pa.table({"x": values}), ["x"])
        host.put("warm", [{"x": 1}], ["x"])
        for member in self.clients:
            host.allow(member.name, member.home.fingerprint, 100, tables=["t", "warm"], bfv=True)
        self.clients[0].hosted.select("warm", "x", [1], scheme="bfv")

    def stock(self, noises: io.BytesIO) -> None:
        """Fills the real pool from a recording, since that is not timed and would take as long as a cold query."""
        noises.seek(0)
        with mock.patch.object(paillier.SecretKey, "noises", lambda key, n, total: noises.read(n * key.public.width)):
            assert self.clients[0].hosted.precompute(ROWS) == ROWS

    def run(self, scheme: str = "paillier", streamed: bool = True, clients: int = 1) -> tuple[float, list[str]]:
        """The seconds in all, and the cells of the breakdown."""
        (lead, *partners), ids = self.clients[:clients], []
        spent: Counter[str] = Counter()

        def proposed(query_id: str) -> None:
            ids.append(query_id)
            for partner in partners:
                pool.submit(partner.hosted.join, query_id, self.rows)

        with (
            timed(spent),
            mock.patch.object(asking, "ahead", asking.ahead if streamed else list),
            ThreadPoolExecutor() as pool,
        ):
            started = time.perf_counter()
            names = [partner.name for partner in partners]
            result = lead.hosted.select(
                "t", "x", self.rows, statistics="sum", scheme=scheme, partners=names, proposed=proposed
            )
            seconds = time.perf_counter() - started
        assert result.rows == ((self.wanted,),)
        entries = map(json.loads, self.stack.roles["host"].log.read_text().splitlines())
        spent["host"] = sum(1000 * entry.get("seconds", 0) for entry in entries if entry.get("scope") == ids[0])
        sent = _sent(lead, ids[0])
        parts = (seconds, *(spent[name] / 1000 for name in ("encrypt", "transfer", "host", "decrypt")))
        return seconds, [*(f"{figure(x)} s" for x in parts), f"{sent / 1e6:.0f} MB", f"{8 * sent / MODEM / 60:.0f} min"]


def _sent(member: Client, query_id: str) -> int:
    events = member.show(query_id).events
    return sum(event.size for event in events if member.name == event.sender or member.name in event.readers)


@contextmanager
def started(rows: int) -> Iterator[Bench]:
    with (
        tempfile.TemporaryDirectory() as name,
        Stack(Path(name), [every_server()[0], *host_servers(["host"])]) as stack,
    ):
        yield Bench(stack, rows)


def memory() -> None:
    rows: list[Row] = []
    for count in (ROWS * 3, ROWS * 10):
        with started(count) as bench:
            seconds, _ = bench.run("bfv")
            peaks = (f"{x:.0f} MB" for x in (largest_server(bench.stack), peak_megabytes()))
            rows.append((f"{count:,}", f"{seconds:.1f} s", *peaks))
    report("selected/memory", ("Rows, under BFV", "In all", "Largest server process", "Client's peak"), rows)


def main() -> None:
    memory()
    peer, noises = peer_seconds(), io.BytesIO()
    rows: list[Row] = [("python-paillier, scaled", f"{figure(peer)} s", *[""] * 8)]

    def add(name: str, target: int, seconds: float, cells: list[str]) -> None:
        rows.append((name, *cells, *verdict(peer / seconds, target, at_least=True)))

    with started(ROWS) as bench:
        with recorded(noises):
            add("Paillier, in turn", 15, *bench.run(streamed=False))
        add("Streamed", 15, *bench.run())
        for name, streamed in (("Precomputed", False), ("Both", True)):
            bench.stock(noises)
            add(name, 150, *bench.run(streamed=streamed))
        add("Three clients", 15, *bench.run(clients=3))
        add("BFV", 1000, *bench.run("bfv"))
    header = ("", "In all", "Encrypt", "Transfer", "Host", "Decrypt", "Bytes", "At 56 kbit/s", "Times faster", "Target")
    report("selected", header, rows)
