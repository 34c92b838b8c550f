"""The load test, briefly. Locust monkey-patches, so it runs only in child processes."""

import subprocess
import sys
from pathlib import Path

from loadtest.__main__ import main
from loadtest.plan import USERS, Step

CHEATING = """
import itertools

from cipherpool import Client, Device
from loadtest.locustfile import *
from loadtest.parties import Parties

send, run, sent = Device.send, Parties.run, itertools.count()
Client.studies = lambda client: []
Device.send = lambda device, body: send(device, body) if next(sent) else 1  # One is acknowledged, and lost.
Parties.run = lambda parties, url, protocol, tables: run(parties, url, protocol, [tables[0][1:], *tables[1:]])
"""


def steps(folder):
    return [Step.model_validate_json(line) for line in (folder / "steps.jsonl").read_text().splitlines()]


def test_every_kind_of_user_gets_right_answers(tmp_path):
    command = [sys.executable, "-m", "loadtest", "--seconds", "0.3", "--users", "1", "--reports", tmp_path]
    command += ["--transport", "gRPC"]  # The next test goes over REST.
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert [(step.scenario, step.transport) for step in steps(tmp_path)] == [(scenario, "gRPC") for scenario in USERS]
    html = (tmp_path / "report.html").read_text()
    for step in steps(tmp_path):
        assert step.operations >= 1
        assert step.failures == 0
        assert f"| {step.scenario} | {step.transport} | 1 | {step.operations:,} |" in done.stdout
        assert f"{step.scenario} x1" in html


def test_a_wrong_answer_fails_the_run(tmp_path, capfd):
    locustfile, scenarios = tmp_path / "cheating.py", ["login", "prio", "reports"]
    locustfile.write_text(CHEATING)
    options = ["--scenario", *scenarios, "--transport", "REST", "--seconds", "0.3", "--users", "1"]
    assert main([*options, "--reports", str(tmp_path)], locustfile) == 1
    assert "locust" not in sys.modules
    printed = capfd.readouterr()
    for scenario in scenarios:
        assert f"| {scenario} | REST | every step failed |" in printed.out
    for label in ("login x1", "prio x1", "reports, released totals"):
        assert f"REST {label}: WrongAnswerError" in printed.err
