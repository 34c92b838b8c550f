"""A clean room's everyday questions under the default settings, beside plain DuckDB on the same files."""

import tempfile
from pathlib import Path
from typing import Any

import duckdb

from bench.measure import medians
from bench.studies.join import Cost, joining
from harness.report import report, verdict

ROWS = 1_000_000
FEW_ROWS = 1_000
"""A comparison between the sides is slow, so it runs on this many rows and on ten times as many."""

_JOINED = "FROM a JOIN b USING (id)"
QUESTIONS = {
    "Overlap": (f"SELECT COUNT(DISTINCT id) {_JOINED}", ROWS // 10),
    "Reach by campaign": (f"SELECT campaign, COUNT(DISTINCT id) {_JOINED} GROUP BY 1 ORDER BY 1", ROWS // 10),
    "Attribution in 7 days": (
        f"SELECT campaign, COUNT(*), SUM(amount) {_JOINED} WHERE b.ts BETWEEN a.ts AND a.ts + INTERVAL '7 days' "
        "GROUP BY 1 ORDER BY 1",
        FEW_ROWS,
    ),
}


def study(query: str, rows: int) -> dict[str, Any]:
    common = {"id": {"type": "key"}, "ts": {"type": "timestamp", "min": "2026-01-01", "max": "2026-04-01"}}
    own: dict[str, dict[str, Any]] = {
        "a": {"campaign": {"type": "category", "values": ["brand", "spring", "video"]}},
        "b": {"amount": {"type": "integer", "min": 0, "max": 1000}},
    }
    tables = {x: {"from": [x], "max_rows": rows, "max_per_key": 2, "columns": common | own[x]} for x in own}
    return {"name": "bench", "parties": list(own), "tables": tables, "query": query, "privacy": {"trust": list(own)}}


def write_files(folder: Path, rows: int) -> list[str]:
    """Each key has two rows, and each file has half of the other's keys."""
    values = {
        "a": "['brand', 'spring', 'video'][1 + (hash(i, 1) % 3)::INT] AS campaign",
        "b": "hash(i, 2) % 1001 AS amount",
    }
    duckdb.sql("SET enable_progress_bar = false")
    for start, (party, value) in zip((0, rows // 2), values.items(), strict=True):
        moment = f"TIMESTAMP '2026-01-01' + to_seconds(hash(i, '{party}') % (89 * 86400))"
        duckdb.sql(
            f"SELECT 'customer-' || (i // 2) AS id, {moment} AS ts, {value} "
            f"FROM range({start}, {start + rows}) AS t(i) ORDER BY hash(i, {start})"
        ).write_csv(str(folder / f"{party}.csv"))
    return [str(folder / f"{party}.csv") for party in values]


def measure(query: str, rows: int) -> tuple[float, float, Cost]:
    """Returns our seconds and DuckDB's, and our cost."""
    with tempfile.TemporaryDirectory() as name, joining(Path(name) / "stack") as answer:
        paths, cost, answers = write_files(Path(name), rows), Cost(), []

        def plain() -> None:
            with duckdb.connect() as database:
                database.execute("SET enable_progress_bar = false")
                from_files = query.replace("a JOIN b", "read_csv(?) AS a JOIN read_csv(?) AS b")
                answers.append(tuple(database.execute(from_files, paths).fetchall()))

        answer(study(query, 100), write_files(Path(tempfile.mkdtemp(dir=name)), 100), Cost())  # It starts the workers.
        ours, theirs = medians(
            lambda: answers.append(answer(study(query, rows), paths, cost)), plain, rounds=1, warm=False
        )
    assert len(set(answers)) == 1
    return ours, theirs, cost


def main() -> None:
    lines = []
    for name, (query, rows) in QUESTIONS.items():
        small, (ours, theirs, cost) = measure(query, rows)[0], measure(query, 10 * rows)
        times = (f"{ours:.1f} s", f"{theirs:.2f} s", *verdict(ours / theirs, 20))
        lines.append(
            (name, f"{10 * rows:,}", *times, *verdict(ours / small, 12), f"{max(cost.party, cost.server):,.0f} MB")
        )
    header = ("Question", "Rows a side", "Cipherpool", "DuckDB", "Ratio", "Target")
    report("campaign", (*header, "Times a tenth of the rows", "Target", "Largest process (target: 1,500 MB)"), lines)
