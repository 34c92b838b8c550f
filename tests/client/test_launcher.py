"""A rehearsal's roles are forked from one process, and must stay as separate as if each had been started alone."""

import signal
import subprocess
import sys

import psutil
import pytest

from cipherpool._internal.cli.demo import EXAMPLES
from cipherpool._internal.local import launcher
from cipherpool._internal.local.rehearsal import rehearse
from cipherpool._internal.local.stack import every_server, temporary_stack
from cipherpool._internal.offline import load_study
from cipherpool_core.errors import UnavailableError
from cipherpool_service.settings import NodeSettings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks the roles.")

CLINICS = EXAMPLES / "clinics"
DATA = {party: CLINICS / f"{party}.csv" for party in ("north", "south", "west")}
SERVERS = every_server()[:3]


def test_each_role_has_its_own_process_folder_key_and_pipes():
    with temporary_stack(SERVERS) as stack:
        stack.common["child_workers"] = False
        stack.connect()
        parent = psutil.Process(stack.roles["auth"].process.pid)
        roles = parent.children(recursive=True)
        assert sorted(role.cwd() for role in roles) == sorted(str(role.folder) for role in stack.roles.values())
        assert len({role.facts["fingerprint"] for role in stack.roles.values()}) == len(SERVERS)
        for role in roles:
            assert all(file.path.startswith(f"{role.cwd()}/") for file in role.open_files())
        assert parent.num_fds() == 3
        assert list(stack.urls) == ["grpc"]
    assert not any(process.is_running() for process in (parent, *roles))
    assert not stack.folder.exists()


def test_the_shared_imports_start_no_thread_and_draw_no_randomness():
    script = f"""
import os, random, secrets, sys

def watched(size, draw=os.urandom):
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    assert not frame.f_globals["__name__"].startswith("cipherpool"), frame
    return draw(size)

os.urandom = random._urandom = watched
import {", ".join(launcher._SHARED)}
assert len(os.listdir("/proc/self/task")) == 1
assert not {{"openfhe", "fastapi", "pyarrow", "duckdb"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], env={"OPENBLAS_NUM_THREADS": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_role_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr("cipherpool._internal.local.stack.module_of", lambda role: "cipherpool_absent")
    with temporary_stack(SERVERS) as stack, pytest.raises(UnavailableError, match="No module named cipherpool_absent"):
        stack.connect()


def test_a_launcher_that_died_is_reported():
    with launcher.launched() as dead:
        dead.kill()
        with temporary_stack(SERVERS, launcher=dead) as stack, pytest.raises(UnavailableError, match="did not start"):
            stack.connect()


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("platform", "protocol", "processes"),
    [("linux", "shares", 4), ("linux", "prefhe", 6), ("darwin", "shares", 3)],
)
def test_only_openfhe_gets_worker_processes_and_only_linux_a_launcher(monkeypatch, platform, protocol, processes):
    monkeypatch.setattr(launcher, "sys", type("sys", (), {"platform": platform, "executable": sys.executable}))
    before, started = set(psutil.Process().children(recursive=True)), set()

    def narrate(line):
        if line.startswith("Started"):
            started.update(set(psutil.Process().children(recursive=True)) - before)

    study = load_study(CLINICS / "study.yaml", {"protocol": protocol, "privacy.reveal": "totals"})
    result, _ = rehearse(study, DATA, {}, None, narrate)
    assert [row[:2] for row in result.rows] == [("drug", 143), ("placebo", 130)]
    assert len(started) == processes
    assert not any(process.is_running() for process in started)


@pytest.mark.lengthy
@pytest.mark.parametrize("after", ["north checked", "Started"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_rehearsal_leaves_nothing(tmp_path, monkeypatch, after, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    data = [f"--data={party}={path}" for party, path in DATA.items()]
    command = [sys.executable, "-m", "cipherpool", "run", CLINICS / "study.yaml", *data]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
        assert any(line.startswith(after) for line in client.stderr)
        started = psutil.Process(client.pid).children(recursive=True)
        client.send_signal(ending)
        assert "Traceback" not in client.stderr.read()
    assert client.returncode == 128 + ending
    assert not any(process.is_running() for process in started)
    assert not list(tmp_path.iterdir())


def test_no_variable_takes_a_servers_worker_processes_away(monkeypatch):
    given = {"DIRECTORY": "x", "SECRET_FILE": "x", "GATEWAY": "x", "CHILD_WORKERS": "false"}
    for name, value in given.items():
        monkeypatch.setenv(f"CIPHERPOOL_{name}", value)
    assert NodeSettings.load().child_workers
