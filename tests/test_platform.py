"""What a laptop does, with nothing that only Linux has. The release workflow runs this file on each system's wheel."""

import json
import mimetypes
import subprocess
import sys
from unittest.mock import MagicMock

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient

from cipherpool import Budgets, Home
from cipherpool._internal.local.stack import Stack, every_server
from cipherpool_console.app import application
from cipherpool_console.context import PageContext
from harness.agents import agents
from support import study
from support.policies import LISTED, asking, listed_answer, patients, policy, write

PYTHON = [sys.executable, "-m", "cipherpool"]


@pytest.mark.lengthy
def test_a_rehearsal_keeps_every_script_in_a_folder_with_spaces(tmp_path):
    (folder := tmp_path / "Søren's data").mkdir()
    data = study(parties=["north"])
    data["tables"]["t"]["columns"]["g"]["values"] = ["Łódź", "東京"]
    (folder / "study.yaml").write_text(json.dumps(data, ensure_ascii=False), "utf-8", newline="\r\n")
    (folder / "t.csv").write_text("g,x\nŁódź,2\n東京,3\n東京,4\n", "utf-8-sig", newline="\r\n")
    command = [*PYTHON, "run", folder / "study.yaml", f"--data=north={folder / 't.csv'}", "--format=csv"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.stdout.decode() == "g,n,total\nŁódź,1,2\n東京,2,7\n", done.stderr


@pytest.mark.lengthy
def test_an_agent_answers_and_the_console_shows_it(tmp_path):
    with Stack(tmp_path / "stack", every_server()[:3]) as stack:
        stack.connect()
        north, analyst = stack.enrol(["north", "analyst"], "http").values()
        rules = policy(write(tmp_path / "patients.csv", patients("north")), parties=["north"], queries=[LISTED])
        with agents({"north": (north.home, rules)}):
            study_id = analyst.propose(asking(LISTED, ["arm", "cost"], parties=["north"]))
            assert list(analyst.result(study_id, wait=120).rows) == listed_answer([patients("north")])
        command = [*PYTHON, "--home", analyst.home.path, "console", "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as console:
            try:
                page = httpx.get(console.stdout.readline().strip(), follow_redirects=True, trust_env=False, timeout=60)
            finally:
                for process in (*psutil.Process(console.pid).children(recursive=True), console):
                    process.kill()
        assert study_id[:8] in page.text


def test_a_budget_is_set_under_a_lock(tmp_path):
    (home := Home(tmp_path)).create_identity()
    Budgets(home).set("patients", 3)
    assert [(budget.name, budget.left) for budget in Budgets(home).list()] == [("patients", 3)]


def test_the_console_tells_an_opentelemetry_exporter_nothing(tmp_path, monkeypatch):
    provider = MagicMock()
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    with TestClient(application(PageContext(Home(tmp_path), ""))) as client:
        assert client.get("/static/console.js").is_success
    assert provider.mock_calls == []


def test_the_console_serves_scripts_as_scripts_whatever_the_registry_says(tmp_path):
    mimetypes.add_type("text/plain", ".js")
    with TestClient(application(PageContext(Home(tmp_path), ""))) as client:
        assert client.get("/static/console.js").headers["content-type"].startswith("text/javascript")
