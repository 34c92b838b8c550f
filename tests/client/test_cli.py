"""The installed command, as a user runs it."""

import csv
import json
import os
import pty
import re
import signal
import statistics
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import openpyxl
import psutil
import pytest

import cipherpool
from cipherpool._internal.readers import reader
from support import COMMAND, ROWS, cli, expected, pool, study, wait_for, write_csv

EXAMPLE = Path(__file__).parents[2] / "examples/clinics"
ANSWER = "g,n,total\n" + "".join(f"{g},{n},{total}\n" for g, n, total in expected(ROWS))


@pytest.fixture
def study_file(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(study()))
    return tmp_path / "study.yaml"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder of the commands, by which their processes can be found too."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def running(scratch):
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if p.pid != os.getpid() and (p.info["environ"] or {}).get("TMPDIR") == str(scratch)]


def data(files):
    return [f"--data={party}={file}" for party, file in files.items()]


@pytest.fixture
def no_openfhe(tmp_path, monkeypatch):
    """For the commands and their servers, it is installed and does not load, as on too old a glibc."""
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/openfhe.py").write_text("raise ImportError('GLIBC_2.38 not found')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)


@pytest.mark.lengthy
def test_the_demo_answers_its_example_and_needs_no_openfhe(no_openfhe):
    rows = [row for file in EXAMPLE.glob("*.csv") for row in csv.DictReader(file.read_text().splitlines())]
    treated = [row for row in rows if row["treatment"] == "drug" and int(row["age"]) >= 40]
    pressures = [int(row["systolic"]) for row in treated if row["systolic"]]
    shown = cli("demo")
    line = next(line for line in shown.splitlines() if line.startswith("drug"))
    wanted = [len(treated), statistics.mean(pressures), statistics.stdev(pressures)]
    assert [float(cell) for cell in line.split()[1:]] == pytest.approx(wanted, rel=1e-10)
    assert re.search("Protocol shares.*could see.*auth: .*keyserver: .*evaluator: ", shown, re.DOTALL)


@pytest.mark.lengthy
def test_without_openfhe_a_join_runs_and_prefhe_says_why_it_does_not(no_openfhe):
    folder = EXAMPLE.parent / "vote"
    command = ["run", folder / "study.yaml", *data({party: folder / f"{party}.csv" for party in ROWS})]
    assert cli(*command, "--format=csv").split()[1] == "true"
    said = cli(*command, "--protocol=prefhe", status=1)
    assert re.search("(?s)prefhe cannot run.*GLIBC_2.38 not found.*Python 3.10.*add --protocol shares\\.", said)


@pytest.mark.lengthy
def test_run_prints_the_answer_and_leaves_nothing(study_file, files, scratch):
    assert cli("run", study_file, *data(files), "--format", "csv", "--set", "release=reencrypt") == ANSWER
    assert (running(scratch), list(scratch.iterdir())) == ([], [])


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.lengthy
def test_a_killed_run_leaves_no_server(study_file, files, scratch, how):
    process = subprocess.Popen([COMMAND, "run", study_file, *data(files)], stderr=subprocess.DEVNULL)
    wait_for(lambda: list(scratch.glob("*/evaluator/peers/auth.json")))
    assert len(running(scratch)) > 3
    process.send_signal(how)
    process.wait()
    wait_for(lambda: not running(scratch))


@pytest.mark.parametrize("command", ["run", "demo", "select", "up"])
@pytest.mark.lengthy
def test_closing_the_terminal_leaves_no_server_and_no_key(study_file, files, scratch, tmp_path, command):
    (tmp_path / "rows").write_text("1\n")
    arguments = {
        "run": [study_file, *data(files)],
        "select": ["--local", files["north"], "--column", "x", "--rows", tmp_path / "rows"],
        "up": ["--dir", tmp_path / "kept", "--port", "0"],
    }
    ours, terminal = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", COMMAND, command, *arguments.get(command, [])],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    os.set_blocking(ours, False)

    def has_keys():
        with suppress(BlockingIOError):
            os.read(ours, 1 << 16)
        return list(tmp_path.rglob("secrets/auth"))

    wait_for(has_keys)
    os.close(ours)
    assert process.wait() > 0  # It exits by itself, and is not killed by the signal.
    assert (running(scratch), list(scratch.iterdir())) == ([], [])


@pytest.mark.lengthy
def test_an_answer_that_cannot_be_written_is_a_plain_error_and_can_be_read_again(members, files, tmp_path):
    command = ["--home", members["south"].home.path, "study", "result", pool(members, files)]
    for form in ("table", "csv"):
        with open("/dev/full", "w") as full:
            done = subprocess.run([COMMAND, *command, "--format", form], stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 2)
        assert done.stderr.startswith("Error: Cannot write to standard output: No space left on device.")
    assert "Cannot write /dev/full: No space left" in cli(*command, "--output", "/dev/full", status=2)
    assert cli(*command, "--format", "csv") == ANSWER


@pytest.mark.lengthy
def test_run_reports_every_partys_problems(study_file, files):
    write_csv(files["north"], [("c", 1)])
    write_csv(files["west"], [("a", 1), ("a", 7_000_000)])
    assert re.search(
        r"(?s)north\.csv, line 2.*west\.csv, line 3.*7000000", cli("run", study_file, *data(files), status=2)
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.yaml", "--data", "a=b"], "Cannot read absent.yaml"),
        (["run", "{study}", "--data", "north"], "PARTY=FILE"),
        (["run", "{study}", "--data", "nort=x.csv"], "Did you mean north?"),
        (["run", "{study}", "--data", "north=x.csv"], "no data for south and west"),
        (["explain", "{study}", "--set", "query=DROP TABLE t"], "DROP"),
        (["check", "{study}", "--data", "absent.csv"], "absent.csv"),
        (["study", "list"], "cipherpool join"),
        (["login", "http://localhost:1", "--invite", "x"], "not an invite"),
        (["trust", "add", "north", "cp1-aaaaa"], "mistyped"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(study_file, arguments, words):
    assert words in cli(*(argument.format(study=study_file) for argument in arguments), status=2)


@pytest.mark.lengthy
def test_check_and_explain_work_offline(study_file, files):
    assert cli("check", study_file, "--data", files["north"]).startswith("3 rows, and no problems")
    assert "the sum of x" in cli("explain", study_file)


@pytest.mark.lengthy
def test_two_organisations_in_their_own_terminals(tmp_path, study_file, files):
    def up(*options):
        process = subprocess.Popen(
            [COMMAND, "up", "--dir", tmp_path / "up", "--port", "0", *options], stdout=subprocess.PIPE, text=True
        )
        banner = ""
        while "invite NAME" not in banner:
            banner += process.stdout.readline() or pytest.fail(banner)
        return process, banner, dict(re.findall(r"(REST|gRPC) +(\S+)", banner))

    def as_(name, *arguments, status=0):
        return cli("--home", tmp_path / name, *arguments, status=status)

    process, banner, urls = up()
    try:
        fingerprints = dict(re.findall(r"trust add (\S+) (\S+)", banner))
        pair = {"north": "REST", "south": "gRPC"}
        for name, way in pair.items():
            fingerprints[name] = as_(name, "identity", "new").strip()
            as_(name, "login", urls[way], "--invite", as_("up/admin", "invite", name).strip())
        study_id = as_("north", "study", "propose", study_file, "--set", "parties=[north, south]").strip()
        assert fingerprints["keyserver"] in as_("south", "study", "approve", study_id[:12], status=2)
        for name in pair:
            for other in fingerprints.keys() - {name}:
                as_(name, "trust", "add", other, fingerprints[other])
            as_(name, "study", "approve", "totals")
        as_("north", "study", "contribute", study_id, "--data", files["north"])

        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        process, banner, urls = up()
        for name, way in pair.items():
            as_(name, "login", urls[way])
        assert "waiting for south to contribute" in as_("south", "study", "show", "totals", "--messages")
        as_("south", "study", "contribute", study_id, "--data", files["south"])
        rows = json.loads(as_("north", "study", "result", study_id, "--format", "json"))["rows"]
        assert tuple(map(tuple, rows)) == expected({name: ROWS[name] for name in pair})
        assert "released" in as_("south", "study", "list")
    finally:
        process.terminate()
        process.wait()


@pytest.mark.lengthy
def test_a_drafted_study_runs_and_saves_a_workbook(tmp_path):
    sample, drafted = EXAMPLE / "north.csv", tmp_path / "drafted.yaml"
    cli("study", "init", sample, "--party", "north", "-o", drafted)
    assert "File exists" in cli("study", "init", sample, "-o", drafted, status=2)
    assert cli("run", drafted, f"--data=north={sample}", "-o", tmp_path / "answer.xlsx") == ""
    treated = sample.read_text().count(",drug,")
    assert list(openpyxl.load_workbook(tmp_path / "answer.xlsx").active.values)[1][:2] == ("drug", treated)


@pytest.mark.lengthy
def test_the_notebook_runs(tmp_path):
    # Its last cell compares the answers with pandas on the pooled rows.
    done = subprocess.run(
        [sys.executable, EXAMPLE.parent / "notebook.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "The answers match" in done.stdout


@pytest.mark.lengthy
def test_the_telemetry_example_between_a_vendor_and_its_devices(stack, tmp_path):
    folder, url, home = EXAMPLE.parent / "telemetry", stack.urls["http"], stack.enrol(["vendor"])["vendor"].home.path
    study_id = cli("--home", home, "study", "propose", folder / "study.yaml", "--set", "open.window=90 days").strip()
    cli("--home", home, "study", "approve", study_id)
    token = cli("--home", home, "study", "token", study_id).strip()
    cli("submit", url, "--token", token, "--data", folder / "devices.csv")
    cli("submit", url, "--token", token, "--value=platform=web", "--value=start_ms=99999", "--value=crashed=true")
    assert "start_ms" in cli("submit", url, "--token", token, "--value=platform=web", status=2)
    subprocess.run([sys.executable, folder / "app.py", url, token], cwd=tmp_path, check=True)
    cli("--home", home, "study", "close", study_id)

    web = [row for row in csv.reader((folder / "devices.csv").read_text().splitlines()) if row[0] == "web"]
    web += [["web", "10000", "true"], ["web", "840", "false"]]
    *_, last = csv.reader(cli("--home", home, "study", "result", study_id, "--format", "csv").splitlines())
    wanted = [len(web), statistics.mean(int(row[1]) for row in web), sum(row[2] == "true" for row in web)]
    assert list(map(float, last[2:])) == pytest.approx(wanted)


@pytest.mark.lengthy
def test_approve_warns_where_openfhe_does_not_load(members, no_openfhe):
    study_id, home = members["north"].propose(study(protocol="prefhe")), members["north"].home.path
    assert members["north"].obstacle(study_id) is None
    command = [COMMAND, "--home", home, "study", "approve", study_id]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=True)
    assert "will not be able to contribute" in done.stderr
    assert "container image" in done.stderr


@pytest.mark.lengthy
def test_contribute_without_openfhe_says_so_before_it_reads_the_table(members, no_openfhe):
    study_id, home = members["north"].propose(study(protocol="prefhe")), members["north"].home.path
    for party in ROWS:
        members[party].approve(study_id)
    assert "OpenFHE does not load" in cli(
        "--home", home, "study", "contribute", study_id, "--data=absent.csv", status=1
    )


@pytest.mark.lengthy
def test_a_rehearsal_reads_each_file_once(files, monkeypatch):
    monkeypatch.setattr(reader, "open_source", opened := Mock(wraps=reader.open_source))
    assert cipherpool.run(study(), files).rows == expected(ROWS)
    assert opened.call_count == len(files)
