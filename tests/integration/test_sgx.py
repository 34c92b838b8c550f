"""The key server as it runs in an enclave, through real servers: natively, and under Gramine if that is installed."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cipherpool import Client, run
from cipherpool._internal.local.stack import Stack, every_server, stop
from cipherpool.errors import InputError, StudyFailedError, TrustError
from harness.deployment import Deployment
from support import ROWS, expected, pool, study, wait_for
from support.inside import down, everything

SIMULATED = {"protocol": "prefhe-sgx", "enclave": {"simulated": True}, "evaluate": "enclave"}
MANIFEST = Path(__file__).parents[2] / "deploy/sgx/manifest.py"


def test_a_rehearsal_needs_the_flag():
    with pytest.raises(InputError, match="no attestation"):
        run(study(protocol="prefhe-sgx"), {})


def test_an_enclave_keeps_nothing_on_the_host_and_its_loss_fails_a_study_clearly(tmp_path, settings, files):
    servers = [server for server in every_server() if server.role != "aggregator"]
    with Stack(tmp_path, servers, settings=settings(), simulate_enclave=True) as stack:
        stack.connect()
        members = stack.enrol(list(ROWS))
        north = members["north"]
        study_id = north.propose(study(**SIMULATED))
        with pytest.raises(TrustError, match="simulated"):
            Client(north.home).approve(study_id)
        for member in members.values():
            member.approve(study_id)
        with pytest.raises(TrustError, match="simulated"):
            Client(north.home).contribute(study_id, files["north"])
        north.contribute(study_id, files["north"])
        with down(stack, "keyserver"):
            (stack.roles["keyserver"].folder / "log.jsonl").write_text("")
            assert study_id.encode() not in everything(stack, "keyserver")
        with pytest.raises(StudyFailedError, match="enclave has restarted"):
            north.result(study_id, wait=60)

        study_id = north.repeat(study_id)
        for member in members.values():
            member.approve(study_id)
        for party, member in members.items():
            member.contribute(study_id, files[party])
        result = north.result(study_id)
        assert result.rows == expected(ROWS)
        assert "SIMULATED" in " ".join(result.notes)

        study_id = north.propose(study(protocol="prefhe-sgx", enclave={"measurement": "00" * 32}))
        for member in members.values():
            member.approve(study_id)
        with pytest.raises(StudyFailedError, match="no DCAP attestation"):
            north.result(study_id, wait=60)


@pytest.mark.skipif(not shutil.which("gramine-direct"), reason="Gramine is not installed")
def test_the_manifest_signs_and_runs_a_whole_study_under_gramine(tmp_path, files, capsys):
    def timed():
        started = time.monotonic()
        assert members["north"].result(pool(members, files, **SIMULATED)).rows == expected(ROWS)
        return time.monotonic() - started

    def gramine(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    with Deployment(
        tmp_path / "stack", lambda server: {"simulate_enclave": True} if server.role == "keyserver" else {}
    ) as stack:
        stack.connect()
        members = {name: Client(member.home, simulate_enclave=True) for name, member in stack.enrol(list(ROWS)).items()}
        native = min(timed() for _ in range(3))
        stop([stack.roles.pop("keyserver")], 10)
        folder, secret = stack.place("keyserver")
        shutil.copytree(folder, tmp_path / "config/keys")
        shutil.copytree(folder / "peers", tmp_path / "config/peers")
        (tmp_path / "config/secret").mkdir()
        shutil.copy(secret, tmp_path / "config/secret/secret")
        gramine(sys.executable, MANIFEST, "keyserver.manifest", "--config", "config")
        gramine("gramine-sgx-gen-private-key", "key.pem")
        gramine("gramine-sgx-sign", "--key=key.pem", "--manifest=keyserver.manifest", "--output=keyserver.manifest.sgx")
        signed = json.loads(gramine("gramine-sgx-sigstruct-view", "--output-format=json", "keyserver.sig"))
        assert (len(signed["mr_enclave"]), signed["debug_enclave"]) == (64, False)

        given = {"GATEWAY": stack.urls["peer"], "SERVE": "anyone", "MONITOR_PORT": "0", "GRPC_PORT": "0"}
        given |= {"SIMULATE_ENCLAVE": "true", "DATABASE": f"sqlite:///{tmp_path}/config/host.db"}
        environment = {**os.environ, **{f"CIPHERPOOL_{name}": value for name, value in given.items()}}
        with (log := tmp_path / "log").open("w") as stream:
            command = ["gramine-direct", "keyserver"]  # It sends both of a program's streams to its own output.
            enclave = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=stream, stderr=stream)
        try:
            wait_for(lambda: '"ready"' in log.read_text() or enclave.poll() is not None, 240)
            assert enclave.poll() is None, log.read_text()
            inside = min(timed() for _ in range(3))
            enclave.terminate()
            assert enclave.wait(60) == 0
        finally:
            enclave.kill()
        assert not (tmp_path / "config/host.db").exists()
    with capsys.disabled():
        print(f"\nA study took {inside:.2f} s under gramine-direct, and {native:.2f} s natively: {inside / native:.2f}")
