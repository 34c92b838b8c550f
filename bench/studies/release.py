"""What the release step adds to a study: the same query under the default, and with every total opened."""

import tempfile
from pathlib import Path
from typing import Any

import duckdb

from bench.measure import medians
from cipherpool import Client
from cipherpool._internal.local.stack import Stack, every_server
from harness.report import figure, report, target

PARTIES, ROWS = ("north", "south", "west"), 30_000
CASES = {
    "A count, mean and deviation for 100 groups": (
        100,
        "COUNT(*), AVG(x), STDDEV(x) FROM t GROUP BY g ORDER BY g",
        0.5,
    ),
    "The top 10 of 1,000 groups by their mean": (1000, "AVG(x) AS m FROM t GROUP BY g ORDER BY m DESC, g LIMIT 10", 5),
    "100 medians of 1,000 bins": (100, "MEDIAN(x) FROM t GROUP BY g ORDER BY g", 5),
}
"""For each case, the number of groups, the query after its key, and the most seconds that the step may add."""


def write_files(folder: Path, groups: int) -> list[str]:
    for seed, party in enumerate(PARTIES):
        rows = f"SELECT i % {groups} AS g, (hash(i, {seed}) % 1000)::INT AS x FROM range({ROWS}) AS t(i)"
        duckdb.sql(rows).write_csv(str(folder / f"{party}.csv"))
    return [str(folder / f"{party}.csv") for party in PARTIES]


def measure(clients: list[Client], paths: list[str], groups: int, query: str) -> tuple[float, float, float]:
    """Returns the seconds under the default and under `reveal: totals`, and the megabytes that the servers exchange."""
    columns = {"g": {"type": "integer", "min": 0, "max": groups - 1}, "x": {"type": "integer", "min": 0, "max": 999}}
    study = {"name": "bench", "parties": PARTIES, "tables": {"t": {"columns": columns}}, "query": query}
    wanted = duckdb.execute(query.replace("FROM t", "FROM read_csv(?)"), [paths]).fetchall()
    ids: dict[str, str] = {}

    def run(reveal: str) -> None:
        study_id = ids[reveal] = clients[0].propose(study | {"privacy": {"reveal": reveal}})
        for client in clients:
            client.approve(study_id)
        for client, path in zip(clients, paths, strict=True):
            client.contribute(study_id, path)
        rows: Any = clients[0].result(study_id).rows
        for got, row in zip(rows, wanted, strict=True):
            assert all(abs(float(a) - b) <= 1e-9 * b for a, b in zip(got, row, strict=True))

    safe, opened = medians(lambda: run("safe"), lambda: run("totals"), rounds=5)
    sent = (event.size for event in clients[0].messages(ids["safe"]) if event.kind in ("choices", "garbled-tables"))
    return safe, opened, sum(sent) / 1e6


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name, Stack(Path(name), every_server()) as stack:
        stack.connect()
        clients = list(stack.enrol(PARTIES).values())
        for case, (groups, query, most) in CASES.items():
            safe, opened, sent = measure(clients, write_files(Path(name), groups), groups, f"SELECT g, {query}")
            times = (f"{safe:.2f} s", f"{opened:.2f} s", figure(safe / opened), f"{safe - opened:.2f} s")
            rows.append((case, *times, target(safe - opened, most, unit="s"), f"{figure(sent)} MB"))
    report("release", ("Query", "`safe`", "`totals`", "Ratio", "Added", "Target", "The servers exchange"), rows)
