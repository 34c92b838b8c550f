"""A small question to three agents, from the command to the answer, beside the same study by hand."""

import csv
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from bench.measure import medians
from cipherpool._internal.local.stack import Stack, every_server
from harness.agents import agents
from harness.report import figure, report, target

PARTIES = ("north", "south", "west")
BY_HAND = tuple(f"{party}-by-hand" for party in PARTIES)
ROWS = 1000
SQL = "SELECT g, COUNT(*), AVG(x) FROM t GROUP BY g ORDER BY g"
COLUMNS: dict[str, dict[str, Any]] = {
    "g": {"type": "category", "values": list("abcd")},
    "x": {"type": "integer", "min": 0, "max": 1000},
}


def policy(data: Path) -> dict[str, Any]:
    people = {"proposers": ["analyst"], "recipients": ["analyst"], "parties": PARTIES}
    columns = {name: column | {"use": ["group", "aggregate"]} for name, column in COLUMNS.items()}
    rules = {"servers": ["keyserver", "evaluator"], "queries": [SQL], "studies_per_day": 100, "publish": True}
    return {"datasets": {"t": {"data": str(data), "max_rows": ROWS, "columns": columns, **people, **rules}}}


def main() -> None:
    draw = random.Random(0)
    tables = [[(draw.choice("abcd"), draw.randrange(1001)) for _ in range(ROWS)] for _ in PARTIES]
    groups = {g: [x for rows in tables for own, x in rows if own == g] for g in "abcd"}
    wanted = [[g, len(values), round(fmean(values), 9)] for g, values in groups.items()]
    with tempfile.TemporaryDirectory() as name, Stack(folder := Path(name), every_server()) as stack:
        stack.connect()
        members = stack.enrol([*PARTIES, *BY_HAND, "analyst"], "http")
        files = [folder / f"{party}.csv" for party in PARTIES]
        for file, rows in zip(files, tables, strict=True):
            with file.open("w", newline="") as stream:
                csv.writer(stream).writerows([COLUMNS, *rows])
        study = {"name": "by hand", "parties": BY_HAND, "recipients": ["analyst"], "query": SQL}
        (folder / "study.yaml").write_text(
            json.dumps(study | {"tables": {"t": {"max_rows": ROWS, "columns": COLUMNS}}})
        )

        def command(member: str, *arguments: object) -> str:
            line = [sys.executable, "-m", "cipherpool", "--home", members[member].home.path, *arguments]
            done = subprocess.run(list(map(str, line)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout.strip()

        def check(answer: str) -> None:
            assert [[g, count, round(mean, 9)] for g, count, mean in json.loads(answer)["rows"]] == wanted

        def by_hand() -> None:
            study_id = command("analyst", "study", "propose", folder / "study.yaml")
            for party in BY_HAND:
                command(party, "study", "approve", study_id)
            for party, file in zip(BY_HAND, files, strict=True):
                command(party, "study", "contribute", study_id, "--data", file)
            check(command("analyst", "study", "result", study_id, "--format", "json"))

        with agents({x: (members[x].home, policy(file)) for x, file in zip(PARTIES, files, strict=True)}):
            asked, typed = medians(
                lambda: check(command("analyst", "query", SQL, "--format", "json")), by_hand, rounds=9
            )
    row = (f"{asked:.2f} s", target(asked, 3, unit="s"), f"{typed:.2f} s", figure(asked / typed))
    report("agents", ("`cipherpool query`", "Target", "By hand, in 8 commands", "Ratio"), [row])
