"""A grouped mean and deviation over three parties' files on a running stack, beside DuckDB on the same files."""

import itertools
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import duckdb

from bench.measure import largest_server, medians, peak_megabytes
from cipherpool import Client
from cipherpool._internal.local.stack import Stack, every_server
from harness.report import figure, report, verdict

PARTIES = ("north", "south", "west")
SIZES = (1_000_000, 10_000_000)
TARGETS = {"shares": (2.5, 1.5), "prefhe": (2, 2)}
"""For each protocol and size, the most time as a multiple of DuckDB's."""
QUERY = "SELECT region, COUNT(*), AVG(amount), STDDEV(amount) FROM sales GROUP BY region ORDER BY region"


def study(rows: int) -> dict[str, Any]:
    columns = {
        "region": {"type": "category", "values": [f"region-{number}" for number in range(8)]},
        "age": {"type": "integer", "min": 0, "max": 120},
        "amount": {"type": "decimal", "places": 2, "min": 0, "max": 10_000},
    }
    return {
        "name": "bench",
        "parties": PARTIES,
        "tables": {"sales": {"max_rows": rows, "columns": columns}},
        "query": QUERY,
    }


def write_files(folder: Path, rows: int) -> list[str]:
    paths = [str(folder / f"{party}.csv") for party in PARTIES]
    duckdb.sql("SET enable_progress_bar = false")
    for seed, path in enumerate(paths):
        duckdb.sql(
            f"""SELECT i AS id, 'region-' || hash(i, {seed}, 1) % 8 AS region, 18 + hash(i, {seed}, 2) % 80 AS age,
            (hash(i, {seed}, 3) % 1000000)::DECIMAL(12, 0) * 0.01 AS amount FROM range({rows}) AS t(i)"""
        ).write_csv(path)
    return paths


def contribute(home: Path, study_id: str, path: str) -> float:
    """Runs in the party's own process, and returns that process's peak memory."""
    with Client(home) as client:
        client.contribute(study_id, path)
    return peak_megabytes()


def measure(clients: list[Client], paths: list[str], rows: int, protocol: str) -> tuple[float, float, float]:
    """From the proposal to the decoded answer. The parties work at the same time, on the servers' cores."""
    answers: dict[str, Any] = {}
    homes = [client.home.path for client in clients]

    def ours() -> None:
        study_id = clients[0].propose(study(rows) | {"protocol": protocol})
        for client in clients:
            client.approve(study_id)
        answers["memory"] = max(parties.map(contribute, homes, [study_id] * len(homes), paths))
        answers["ours"] = clients[0].result(study_id).rows

    def plain() -> None:
        with duckdb.connect() as database:
            database.execute("SET enable_progress_bar = false")
            answers["plain"] = database.execute(QUERY.replace("sales", "read_csv(?)"), [paths]).fetchall()

    with ProcessPoolExecutor(len(clients), get_context("spawn")) as parties:
        seconds = medians(ours, plain, rounds=7 if rows == SIZES[0] else 3)
    for got, wanted in zip(answers["ours"], answers["plain"], strict=True):
        assert got[:2] == wanted[:2]
        assert all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(got[2:], wanted[2:], strict=True))
    return seconds[0], seconds[1], answers["memory"]


def main() -> None:
    results = {}
    with tempfile.TemporaryDirectory() as name, Stack(Path(name), every_server()) as stack:
        stack.connect()
        clients = list(stack.enrol(PARTIES).values())
        for protocol, rows in itertools.product(TARGETS, SIZES):
            results[protocol, rows] = (
                *measure(clients, write_files(Path(name), rows), rows, protocol),
                largest_server(stack),
            )
    report(
        "pooled",
        (
            "Protocol",
            "Rows per party",
            "Cipherpool",
            "DuckDB",
            "Ratio",
            "Target",
            "Client's peak",
            "Largest server process",
        ),
        [
            (
                *(f"`{protocol}`", f"{rows:,}", f"{ours:.2f} s", f"{plain:.2f} s"),
                *(*verdict(ours / plain, TARGETS[protocol][SIZES.index(rows)]), *(f"{x:.0f} MB" for x in peaks)),
            )
            for (protocol, rows), (ours, plain, *peaks) in results.items()
        ],
    )
    (few, many), ((short, _, small, _), (long, _, large, _)) = SIZES, (results["shares", rows] for rows in SIZES)
    fixed = short - (long - short) * few / (many - few)
    report(
        "pooled/growth",
        ("Ten times the rows: time", "Target", "Client's peak", "Target", "Time that does not depend on the rows"),
        [(*verdict(long / short, 11), *verdict(large / small, 2), f"{figure(fixed)} s")],
    )
