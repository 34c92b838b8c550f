"""A noisy study through real servers, and an owner's ledger."""

import csv
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from cipherpool import Budgets, Client
from cipherpool.errors import InputError, LimitError
from support import cli, study, write_csv

ROWS = [{"g": "a", "x": 1}] * 100
CRASH = """
import os, signal, sys
from cipherpool import Client

def crash(stage, fraction):
    if stage == "Uploading":
        os.kill(os.getpid(), signal.SIGKILL)

Client(sys.argv[1]).contribute(sys.argv[2], [{"g": "a", "x": 1}] * 100, progress=crash)
"""


@pytest.fixture
def owner(stack, new_name):
    (client,) = stack.enrol([new_name()]).values()
    return client


def approved(owner, epsilon, **changes):
    study_id = owner.propose(study(parties=[owner.name], privacy={"epsilon": epsilon} if epsilon else {}, **changes))
    owner.approve(study_id)
    return study_id


def test_the_command_line_debits_a_budget_and_prints_intervals(owner, tmp_path):
    def command(*arguments, status=0):
        return cli("--home", owner.home.path, *arguments, status=status)

    data, first = write_csv(tmp_path / "rows.csv", [("a", 1)] * 100), approved(owner, 0.7)
    command("budget", "set", "visits", "1")
    assert "--dataset" in command("study", "contribute", first, "--data", data, status=2)
    command("study", "contribute", first, "--data", data, "--dataset", "visits")
    header, *rows = csv.reader(command("study", "result", first, "--format", "csv").splitlines())
    assert header == ["g", "n", "n_low", "n_high", "total", "total_low", "total_high"]
    group, n, low, high = rows[0][:4]
    assert (group, float(low) < int(n) < float(high), abs(int(n) - 100) < 100) == ("a", True, True)
    assert command("budget", "list").splitlines()[-1].split()[:4] == ["visits", "1", "0.7", "0.3"]


def test_a_ledger_survives_a_crash_in_mid_upload_and_is_never_overdrawn(owner):
    budgets, first = Budgets(owner.home), approved(owner, 0.6, protocol="prefhe")  # Its upload is large.
    budgets.set("t", 1)
    crashed = subprocess.run([sys.executable, "-c", CRASH, owner.home.path, first], check=False)
    assert (crashed.returncode, owner.show(first).contributed) == (-signal.SIGKILL, ())
    assert budgets.list()[0].spent == Decimal("0.6")
    owner.contribute(first, ROWS)
    assert budgets.list()[0].studies == (first,)

    def contributes(study_id):
        try:
            return Client(owner.home).contribute(study_id, ROWS).rows
        except LimitError:
            return len(owner.show(study_id).contributed)

    rivals = [approved(owner, 0.4, protocol="prio") for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(contributes, rivals)) == [0, 0, 100]
    assert (budgets.set("T", "1.5").left, budgets.list()[0].spent) == (Decimal("0.5"), 1)
    with pytest.raises(LimitError, match="exact"):
        owner.contribute(exact := approved(owner, None), ROWS)
    owner.contribute(exact, ROWS, dataset=False)
    with pytest.raises(LimitError, match="takes epsilon 2"):
        owner.submission_token(approved(owner, 2, protocol="prio", open={"window": "1 day"}))
    budgets.set("other", 0)
    with pytest.raises(InputError, match="budgets for other and T"):
        owner.contribute(approved(owner, 0.1), ROWS)
    (owner.home.path / "budgets/t.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        owner.contribute(approved(owner, 0.1), ROWS)
