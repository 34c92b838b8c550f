"""What several test files share."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cipherpool_core.study import Study
from cipherpool_core.study.model import Agreement

COMMAND = str(Path(sys.executable).with_name("cipherpool"))
ROWS = {
    "north": [("a", 7001), ("b", 13), ("a", None)],
    "south": [("a", 900), ("b", -40)],
    "west": [("b", 555_555)],
}


def cli(*arguments, status=0, shown=False):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert status != 2 or done.stdout == ""
    return done.stderr if status and not shown else done.stdout


def shared(name):
    """A file of the test data that is kept beside the checkout."""
    path = Path(__file__).parents[3] / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not there")
    return path


def study(**changes):
    """A study that opens every total, unless `privacy` is given: few of the tests' groups have three rows."""
    if len(changes.get("tables", ())) > 1:
        trust = {"trust": changes.get("parties", list(ROWS))}
        changes["privacy"] = trust | changes.get("privacy", {"reveal": "totals"})
    return {
        "name": "totals",
        "parties": list(ROWS),
        "tables": {
            "t": {
                "max_rows": 100,
                "columns": {
                    "g": {"type": "category", "values": ["a", "b"]},
                    "x": {"type": "integer", "min": -1000, "max": 1_000_000},
                },
            }
        },
        "query": "SELECT g, COUNT(*) AS n, SUM(x) AS total FROM t GROUP BY g ORDER BY g",
        "privacy": {"reveal": "totals"},
        **changes,
    }


def under_prefhe(**changes):
    return study(**{"protocol": "prefhe", **changes})


def open_collection(member, **changes):
    """The id and the token of a study that takes reports."""
    study_id = member.propose(
        study(**{"protocol": "prio", "parties": [member.name], "open": {"window": "90 days"}, **changes})
    )
    member.approve(study_id)
    return study_id, member.submission_token(study_id)


def one_to_a_request(device, values):
    """A request's body for each value of x."""
    sealed = (json.loads(body)["reports"] for body in device.seal([{"g": "a", "x": x} for x in values]))
    return [json.dumps({"reports": [report]}) for reports in sealed for report in reports]


def roomy(max_rows):
    """The tables of a collection whose windows take this many reports."""
    return {"t": {**study()["tables"]["t"], "max_rows": max_rows}}


def pool(members, files, **changes):
    """Takes a study through to its last contribution, and returns its id."""
    study_id = members["north"].propose(study(**changes))
    for party in ROWS:
        members[party].approve(study_id)
    for party in ROWS:
        members[party].contribute(study_id, files[party])
    return study_id


def expected(rows):
    """The answer to `study`'s query, for rows by party."""
    pooled = [row for own in rows.values() for row in own]
    groups = {g: [x for group, x in pooled if group == g] for g, _ in sorted(pooled, key=lambda row: row[0])}
    return tuple((g, len(xs), sum(x for x in xs if x is not None)) for g, xs in groups.items())


def write_csv(path, rows, header=("g", "x")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < until, "it never happened"
        time.sleep(0.05)
    return found


def written(data):
    """A study, or the terms of a secret or of a hosted query, which have no tables."""
    return (Study if "tables" in data else Agreement).from_data(data)


def propose(member, terms):
    """Proposes a log of any subject, as that subject's own client would."""
    return member._connection.propose(member._connection.sign(terms))
